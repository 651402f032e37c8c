"""The Java that all generated classes share.

Java has no generics for numbers, so the files use one macro. The lines between
``//each $T $Box: float Float, double Double`` and ``//end`` are repeated for each list of words.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from importlib import resources


@functools.cache
def library_source(*names: str) -> str:
    """One compilation unit without a package, of these files and of the files in these folders.

    The folders are ``"java"``, ``"java/vector"``, which needs the Vector API, ``"java/batches"``,
    and ``"java/driver"``, whose files are compiled one by one, where they are needed.
    """
    entries = [resources.files(__package__) / name for name in names]
    files = [file for entry in entries for file in (entry.iterdir() if entry.is_dir() else [entry])]
    texts = (f.read_text("utf-8") for f in sorted(files, key=lambda f: f.name) if f.is_file())
    lines = list(_expand_macros(iter("\n".join(texts).splitlines())))
    imports = sorted({line for line in lines if line.startswith("import ")})
    return "\n".join([*imports, *(line for line in lines if not line.startswith("import "))])


def _expand_macros(lines: Iterator[str]) -> Iterator[str]:
    """The lines up to the ``//end`` that closes this level."""
    for line in lines:
        if line.strip() == "//end":
            return
        if not (macro := re.fullmatch(r"\s*//each (.*?): (.*)", line)):
            yield line
            continue
        body = "\n".join(_expand_macros(lines))
        for words in macro[2].split(", "):
            text = body
            for name, word in zip(macro[1].split(), words.split(), strict=True):
                text = text.replace(name, word)
            yield text
