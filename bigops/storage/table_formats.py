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
# The formats that bigops opens, and how each names the file that commits a version. An Iceberg
# table that has no such files leaves it to its catalog to say which version counts.
VERSIONED: Final = {"delta": r"(\d{20})\.json", "iceberg": r"v(\d+)(?:\.gz)?\.metadata\.json.*"}
# Spark follows this log when it reads the whole folder, so only writing there does harm.
STREAM_SINK: Final = {"Structured Streaming": ("_spark_metadata", None)}


@dataclass(frozen=True)
class TableFolder:
    """`log` has the names in the folder by which the format is known."""

    format: str
    uri: str
    log: Sequence[str]

    @property
    def versions(self) -> list[int]:
        pattern = VERSIONED.get(self.format.lower(), "(?!)")
        return [int(found[1]) for name in self.log if (found := re.fullmatch(pattern, name))]

    @property
    def opens_by_path(self) -> bool:
        return self.format == "Delta" or bool(self.versions)

    def is_at(self, uri: str) -> bool:
        return self.uri == _shorten(uri)

    def __str__(self) -> str:
        return f"the {self.format} table at {self.uri.removeprefix('file:')}"

    def explain_misreading(self, path: str, by_name: str) -> str:
        other = "Give the table's own folder" if self.opens_by_path else "Give a path apart from it"
        return (
            f"Reading {path} would take the files of {self} as loose files, with the rows that "
            f"the table has deleted or replaced. {other}, or {by_name}."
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
                return TableFolder(kind, folder, names)
        return None

    with ThreadPoolExecutor(16) as pool:
        return next(filter(None, pool.map(look_at, with_parents(map(_shorten, folders)))), None)
