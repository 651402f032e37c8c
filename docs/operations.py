"""Writes operations.md from signatures and docstrings: ``python docs/operations.py``."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bigops import Module, ops

PAGE = Path(__file__).with_suffix(".md")
FAMILIES = {
    "Comparison and logic": ops.comparison,
    "Arithmetic": ops.elementwise,
    "Reductions and ranking": ops.reductions,
    "Shapes and indexing": ops.indexing,
    "Networks and images": ops.network,
    "Feature columns and strings": ops.features,
    "Random values": ops.random,
    "Control flow": ops.control,
    "Derivatives": ops.derivatives,
    "Wrappers and your own operations": ops.wrappers,
    "Containers": ops.containers,
    "Table layers": ops.tables,
}
INTRODUCTION = """\
# Operations

<!-- Generated from the docstrings by `python docs/operations.py`. -->

Every class here is in `bigops.ops`. The containers and Table layers are in `bigops.nn` too.
Tensor axes and indices count from 0, and Table keys from 1. [Coming from BigDL](bigdl.md) lists
the differences from BigDL, and has longer examples.

| Call | Runs |
| --- | --- |
| `op.forward(T(a, b))` | at once, on NumPy data |
| `op(x, y)` | in a graph, on symbolic values |
| `op.transform(df, ["a", "b"], ["out"])` | on a DataFrame |
"""


def parameters(function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return re.sub(r"<function \S+ at \w+>", "...", str(inspect.Signature(bare)))


def entries(kind: type[Any]) -> str:
    if kind.apply is not Module.apply:
        return "the input whole"
    shown = re.sub(r"(\w+)=[^,)]+", r"[\1]", parameters(kind.build))
    return f"`T{shown}`" if "," in shown else f"`{shown[1:-1]}`"


def prose(documented: Any) -> list[str]:
    """The docstring's paragraphs in Markdown, without its examples."""
    text = (inspect.getdoc(documented) or "").replace("``", "`").split(">>>")[0]
    return [" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n")]


def section(title: str, family: Any) -> list[str]:
    found = {name: getattr(family, name) for name in family.__all__}
    table = ["| Class | Input | Result |", "| --- | --- | --- |"]
    functions = []
    for name, item in found.items():
        if isinstance(item, type):
            text = " ".join(prose(item)).replace("|", r"\|")
            table.append(f"| `{name}{parameters(item.__init__)}` | {entries(item)} | {text} |")
        else:
            functions += [f"### `{name}{parameters(item)}`", *prose(item)]
    return [f"## {title}", *prose(family), "\n".join(table), *functions]


def page() -> str:
    sections = (part for family in FAMILIES.items() for part in section(*family))
    legend = "The Input column names a Table's entries in order. One in brackets may be left out."
    return "\n\n".join([INTRODUCTION.strip(), legend, *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
