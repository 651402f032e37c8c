"""Knowing the folder of a table whose log or manifests say which of its files count."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Final

from bigops.storage.uris import with_parents

# The names in a folder, or None if there is no such folder.
ListFolder = Callable[[str], Sequence[str] | None]
# For each format, a folder in the table's own, and a name in that where it alone proves nothing.
FORMATS: Final = {
    "Delta": ("_delta_log", None),
    "Iceberg": ("metadata", r".*\.metadata\.json(\.gz)?"),
    "Hudi": (".hoodie", None),
}
# Spark follows this log when it reads the whole folder, so only writing there does harm.
STREAM_SINK: Final = {"Structured Streaming": ("_spark_metadata", None)}


@dataclass(frozen=True)
class TableFolder:
    format: str
    uri: str

    def __str__(self) -> str:
        return f"the {self.format} table at {self.uri.removeprefix('file:')}"

    def explain_misreading(self, path: str) -> str:
        return (
            f"Reading {path} would take the files of {self} as loose files, with the rows that "
            "the table has deleted or replaced."
        )


def _shorten(uri: str) -> str:
    return re.sub("^file:/+", "file:/", uri)


def find_table(
    folders: Iterable[str],
    list_folder: ListFolder,
    formats: Mapping[str, tuple[str, str | None]] = FORMATS,
) -> TableFolder | None:
    """The outermost table whose folder is, or holds, one of `folders`."""

    def look_at(folder: str) -> TableFolder | None:
        for kind, (marker, pattern) in formats.items():
            names = list_folder(posixpath.join(folder, marker))
            if names is not None and (not pattern or any(re.fullmatch(pattern, n) for n in names)):
                return TableFolder(kind, folder)
        return None

    with ThreadPoolExecutor(16) as pool:
        return next(filter(None, pool.map(look_at, with_parents(map(_shorten, folders)))), None)
