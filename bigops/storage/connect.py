"""The server's files as a Spark Connect client sees them, which is through Spark's readers."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Final
from urllib.parse import unquote

from bigops.storage.hadoop import SPARK_ERRORS, Location
from bigops.storage.uris import SCHEME, escape_pattern, path_of

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_SAMPLE_LINES: Final = 1000
_CHUNK_BYTES: Final = 16 << 20  # A message holds 128 MiB.


class ConnectLocation(Location):
    """It can be listed, once, and read. Links, empty folders and hidden names are not seen."""

    local = False
    over_connect = True

    def __init__(self, spark: SparkSession, path: str, is_pattern: bool = False) -> None:
        self._spark, self._is_pattern = spark, is_pattern
        whole = path if SCHEME.match(path) else os.path.abspath(path)
        self._uri = whole.rstrip("/") if path_of(whole).strip("/") else whole
        self.name = path_of(self._uri).rpartition("/")[2]

    def __str__(self) -> str:
        return self._uri

    @property
    def uri(self) -> str:
        return self._uri

    @property
    def pattern(self) -> str:
        return self._uri if self._is_pattern else escape_pattern(self._uri)

    def at(self, path: str) -> Location:
        return ConnectLocation(self._spark, path)

    @functools.cached_property
    def _files(self) -> list[str] | None:
        """The paths of the files in it, at any depth. A file's own is empty."""
        try:
            found = self._spark.read.text(self.pattern, recursiveFileLookup=True).inputFiles()
        except SPARK_ERRORS as error:
            if "PATH_NOT_FOUND" in str(error):
                return None
            raise
        return [path_of(unquote(file))[len(path_of(self._uri)) :].lstrip("/") for file in found]

    def exists(self) -> bool:
        return self._files is not None

    def is_file(self) -> bool:
        return self._files == [""]

    def is_folder(self) -> bool:
        return not self._is_pattern and self.exists() and not self.is_file()

    def resolve(self) -> Location:
        return self

    def entries(self) -> dict[str, bool]:
        return {file.partition("/")[0]: "/" in file for file in sorted(self._files or ())}

    def matches(self) -> Iterator[Location]:
        found = self if self.exists() else ConnectLocation(self._spark, self._uri, is_pattern=True)
        if found.exists():
            yield found

    def head(self, size: int) -> bytes:
        lines = self._spark.read.text(self.pattern, lineSep="\n")
        rows = lines.selectExpr(f"substring(binary(value), 1, {size})").head(_SAMPLE_LINES)
        return b"".join(row[0] + b"\n" for row in rows)[:size]

    def download(self, copy: Path) -> None:
        for name in self._files or ():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            file = self._spark.read.load((self / name).pattern, "binaryFile")
            starts = f"explode(sequence(1, int(length), {_CHUNK_BYTES})) AS start"
            chunk = f"substring(content, start, {_CHUNK_BYTES})"
            rows = file.selectExpr("content", starts).selectExpr(chunk).collect()
            (copy / name).write_bytes(b"".join(row[0] for row in rows))

    def make_folder(self) -> bool:
        return False
