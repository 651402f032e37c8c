"""Writes reference.md from signatures and docstrings: ``python docs/reference.py``."""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bigops as bo
import bigops.ml

PAGE = Path(__file__).with_suffix(".md")
# Each section, with the modules whose names it lists. A name goes by the longest match.
SECTIONS = {
    "Graphs and values": "core modules",
    "Loading and importing models": "interop",
    "Spark columns and joins": "spark",
    "After scoring": "monitoring",
    "Branches, loops and nulls": "functional.control",
    "Arithmetic and comparison": "functional.arithmetic",
    "Making tensors": "functional.creation",
    "Shapes and indexing": "functional.manipulation functional.records",
    "Reductions and sorting within a row": "functional.statistics",
    "Searching": "functional.key_search functional.sets",
    "Products, convolution and pooling": "functional.einsum functional.linear functional.windows",
    "Strings": "functional.text",
    "Raw text and images": "functional.media",
    "Random numbers": "functional.random",
    "Reductions over the dataset": "functional.rows",
    "Gradients and explanations": "transforms modules.attributions",
    "Training": "training optim",
    "Layers": "nn",
    "Spark ML stages": "ml",
    "Errors": "core.errors",
    "Further functions": "",
}
INTRODUCTION = """\
# API reference

<!-- Generated from the docstrings by `python docs/reference.py`. -->

Every example assumes `import bigops as bo`, and `spark` is a running SparkSession. A function takes
symbolic values, NumPy arrays or Python data, and gives a symbolic value for one row. `bo.evaluate`
shows a value that depends on no input. BigDL's operations, `bo.ops`, are in
[Operations](operations.md), `bigops.mlflow` is in [MLflow](mlflow.md), and the terms are in
the [glossary](glossary.md)."""


def public() -> Iterator[tuple[str, Any]]:
    """Every public function and class, by the name that a user writes."""
    spaces = {"bo": bo, "bo.rows": bo.rows, "bo.optim": bo.optim, "bo.nn": bo.nn}
    for prefix, space in {**spaces, "bigops.ml": bigops.ml}.items():
        for name in sorted(space.__all__, key=lambda name: (name.islower(), name)):
            item = getattr(space, name)
            if callable(item) and not (space is bo.nn and name in bo.ops.__all__):
                yield f"{prefix}.{name}", item


def members(name: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """The documented methods and properties that one of the main classes defines."""
    if isinstance(kind, type) and name.count(".") == 1 and name.startswith("bo."):
        for own, member in vars(kind).items():
            described = isinstance(member, property) or inspect.isfunction(member)
            if described and member.__doc__ and not own.startswith("_"):
                yield f"{name}.{own}", member


def signature(item: Any) -> str:
    function = item.__init__ if isinstance(item, type) else item
    if not inspect.isfunction(function):
        return ""
    listed = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in listed if p.name != "self"]
    return re.sub(r"<[^<>]+>", "...", str(inspect.Signature(bare))).replace(", /", "")


def markdown(item: Any) -> Iterator[str]:
    """The docstring's paragraphs. Lines such as ``name: what it is`` become a list."""
    for paragraph in filter(None, inspect.cleandoc(item.__doc__ or "").split("\n\n")):
        if paragraph.lstrip().startswith(">>>"):
            yield f"```pycon\n{shown(inspect.cleandoc(paragraph))}\n```"
            continue
        head, *rest = re.split(r"^([a-z_]+(?:, [a-z_]+)*): ", paragraph, flags=re.M)
        pairs = zip(rest[::2], rest[1::2], strict=True)
        lines = [paragraph] if head else [f"- `{name}`: {text}" for name, text in pairs]
        yield "\n".join(" ".join(line.replace("``", "`").split()) for line in lines)


def shown(example: str) -> str:
    """An example without what only its test needs."""
    return re.sub(r">>> import bigops as bo\n| *# doctest: .*", "", example)


def section_of(item: Any) -> str:
    module = f"{item.__module__.removeprefix('bigops.')}."
    matches = (
        (len(prefix), title)
        for title, prefixes in SECTIONS.items()
        for prefix in prefixes.split() or [""]
        if not prefix or module.startswith(f"{prefix}.")
    )
    return max(matches)[1]


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def page() -> str:
    sections = defaultdict(list)
    for name, item in public():
        sections[section_of(item)].append((name, item))
    index, parts = ["| Section | Names |", "| --- | --- |"], []
    for title in filter(sections.__contains__, SECTIONS):
        links = (f"[{name.removeprefix('bo.')}](#{anchor(name)})" for name, _ in sections[title])
        index.append(f"| [{title}](#{anchor(title)}) | {', '.join(links)} |")
        parts.append(f"## {title}")
        modules = {inspect.getmodule(item) for _, item in sections[title]}
        if len(modules) == 1 and "functional" in (module := modules.pop()).__name__:
            parts += markdown(module)
        for name, item in sections[title]:
            for level, (own, part) in enumerate([(name, item), *members(name, item)]):
                parts.append(f"{'####' if level else '###'} {own}")
                if called := signature(part):
                    parts.append(f"`{own.rpartition('.')[2]}{called}`")
                parts += markdown(part)
    return "\n\n".join([INTRODUCTION, "\n".join(index), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
