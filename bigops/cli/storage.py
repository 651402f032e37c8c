"""Paths on any file system that Spark reaches, through Hadoop's own interface."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from pyspark.sql import SparkSession

from bigops.core.errors import BigOpsError


class Location:
    """A file or folder. A local one is known by its real path, so that a link cannot hide it."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        self._spark = spark
        self._hadoop: Any = spark._jvm.org.apache.hadoop  # type: ignore[union-attr]
        self._conf = spark._jsc.hadoopConfiguration()
        given = self._hadoop.fs.Path(path)
        self._fs = given.getFileSystem(self._conf)
        self._path = self._fs.makeQualified(given)
        self.local: bool = self._fs.getUri().getScheme() == "file"
        if self.local:
            real = os.path.realpath(given.toUri().getPath())  # Python's folder, not the JVM's.
            self._path = self._hadoop.fs.Path("file", None, real)
            self._fs = self._fs.getRaw()  # Without a checksum file, which an edit would outdate.
        self.name: str = self._path.getName()

    def __str__(self) -> str:
        text: str = self._path.toUri().getPath() if self.local else self._path.toString()
        return text

    @property
    def uri(self) -> str:
        text: str = self._path.toString()
        return text

    @property
    def pattern(self) -> str:
        """The path for Spark's readers, which would take brackets and stars for a pattern."""
        return re.sub(r"([\\*?\[\]{}])", r"\\\1", self.uri)

    def __truediv__(self, name: str) -> Location:
        return Location(self._spark, f"{self.uri.rstrip('/')}/{name}")

    def sibling(self, name: str) -> Location:
        return Location(self._spark, self.uri.removesuffix(self.name) + name)

    def exists(self) -> bool:
        return bool(self._fs.exists(self._path))

    def is_file(self) -> bool:
        return bool(self._fs.isFile(self._path))

    def holds(self, other: Location) -> bool:
        """Whether `other` is this location or lies in it."""
        return f"{other.uri}/".startswith(f"{self.uri.rstrip('/')}/")

    def names(self) -> list[str]:
        """What a folder holds, but for the names that Spark passes over, such as _SUCCESS."""
        found = (status.getPath().getName() for status in self._fs.listStatus(self._path))
        return sorted(name for name in found if not re.match(r"\.|_[^=]*$", name))

    def matches(self) -> Iterator[Location]:
        """This location if it exists, or else those that it matches as a pattern."""
        if self.exists():
            yield self
            return
        for status in self._fs.globStatus(self._path) or ():
            yield Location(self._spark, status.getPath().toString())

    def head(self, size: int) -> bytes:
        """The first bytes of a file, decompressed as Spark would."""
        if self.local and not os.access(str(self), os.R_OK):
            raise BigOpsError(f"Cannot read {self}: permission denied.")
        codec = self._hadoop.io.compress.CompressionCodecFactory(self._conf).getCodec(self._path)
        raw = self._fs.open(self._path)
        with closing(codec.createInputStream(raw) if codec else raw) as stream:
            return bytes(stream.readNBytes(size))

    def join(self, parts: Sequence[Location]) -> None:
        """Write this file as `parts`, end to end."""
        with closing(self._fs.create(self._path)) as stream:
            for part in parts:
                with closing(self._fs.open(part._path)) as source:
                    self._hadoop.io.IOUtils.copyBytes(source, stream, 1 << 20, False)

    def make_folder(self) -> bool:
        return bool(self._fs.mkdirs(self._path))

    def move(self, target: Location) -> bool:
        """Rename it. One local file replaces another in a single step."""
        return bool(self._fs.rename(self._path, target._path))

    def delete(self) -> None:
        self._fs.delete(self._path, True)
