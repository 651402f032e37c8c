"""Paths on any file system that Spark reaches, through Hadoop's own interface."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import SparkSession

from bigops.core.errors import BigOpsError, ModelError
from bigops.storage.permissions import (
    GROUP_BITS,
    Permissions,
    inherit,
    read_permissions,
    set_permissions,
)
from bigops.storage.uris import decode_uri, escape_pattern, parent_of

SPARK_ERRORS: tuple[type[Exception], ...] = (PySparkException,)
with suppress(ImportError):  # A client for Spark Connect comes without py4j.
    from py4j.protocol import Py4JJavaError

    SPARK_ERRORS += (Py4JJavaError,)


class Location:
    """A file or folder. A local one is known by its real path, so that a link cannot hide it."""

    over_connect = False

    def __init__(self, spark: SparkSession, path: str, conf: Any = None) -> None:
        self._spark = spark
        self._hadoop: Any = spark._jvm.org.apache.hadoop  # type: ignore[union-attr]
        # With the session's own settings, such as its credentials, as Spark's readers have it.
        self._conf = spark._jsparkSession.sessionState().newHadoopConf() if conf is None else conf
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
        return escape_pattern(self.uri)

    def at(self, path: str) -> Location:
        """Another location, reached with the same settings."""
        return Location(self._spark, path, self._conf)

    def locate(self, text: str) -> Location:
        """The same for a path that a user gave, or a catalog: a URI may have escapes."""
        return self.at(decode_uri(text, lambda uri: self.at(uri).exists()))

    def __truediv__(self, name: str) -> Location:
        return self.at(f"{self.uri.rstrip('/')}/{name}")

    def sibling(self, name: str) -> Location:
        return self.at(self.uri.removesuffix(self.name) + name)

    def exists(self) -> bool:
        return bool(self._fs.exists(self._path))

    def is_file(self) -> bool:
        return bool(self._fs.isFile(self._path))

    def is_folder(self) -> bool:
        return bool(self._fs.isDirectory(self._path))

    def resolve(self) -> Location:
        """Where its links and mounts, such as those of viewfs, lead. It need not exist."""
        if self.local or not self.name:
            return self
        if self.exists():
            return self.at(self._fs.resolvePath(self._path).toString())
        return self.at(parent_of(self.uri)).resolve() / self.name

    def entries(self) -> dict[str, bool]:
        """The names in a folder, and whether each is a folder too."""
        found = self._fs.listStatus(self._path)
        return dict(sorted((status.getPath().getName(), status.isDirectory()) for status in found))

    def names(self) -> list[str]:
        """What a folder holds, but for the names that Spark passes over, such as _SUCCESS."""
        return [name for name in self.entries() if not re.match(r"\.|_[^=]*$", name)]

    def visible_names(self) -> list[str] | None:
        """All the names in a folder, or None if there is none that this user can see."""
        with suppress(*SPARK_ERRORS):
            return list(self.entries()) if self.is_folder() else None
        return None

    def walk(self) -> Iterator[Location]:
        """All that a folder holds, at any depth, with each folder after its contents."""
        for name, is_folder in self.entries().items() if self.is_folder() else ():
            inner = self / name
            if is_folder:
                yield from inner.walk()
            yield inner

    def matches(self) -> Iterator[Location]:
        """This location if it exists, or else those that it matches as a pattern."""
        if self.exists():
            yield self
            return
        for status in self._fs.globStatus(self._path) or ():
            yield self.at(status.getPath().toString())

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

    def download(self, copy: Path) -> None:
        """Copy this file or folder to the driver's disk, with no checksum files."""
        self._fs.copyToLocalFile(False, self._path, self._on_disk(copy), True)

    def upload(self, file: Path, permissions_of: Location) -> None:
        """Replace this file by one of the driver's."""
        with swap_into(self) as new, keeping_permissions(permissions_of, new):
            self._fs.copyFromLocalFile(self._on_disk(file), new._path)

    def _on_disk(self, path: Path) -> Any:
        return self._hadoop.fs.Path("file", None, path.absolute().as_posix())

    def read_permissions(self) -> Permissions:
        if self.local:
            return read_permissions(str(self))
        found = self._fs.getFileStatus(self._path)
        acl = self._fs.getAclStatus(self._path).getEntries() if found.hasAcl() else None
        mode = found.getPermission().toShort()
        return Permissions(found.isDirectory(), mode, found.getOwner(), found.getGroup(), acl)

    def set_permissions(self, wanted: Permissions) -> None:
        if self.local:
            set_permissions(str(self), wanted)
            return
        mode, found = wanted.mode, self.read_permissions()
        if found.group != wanted.group:
            try:
                self._fs.setOwner(self._path, None, wanted.group)
            except SPARK_ERRORS:
                mode &= ~GROUP_BITS
        if found.acl:
            self._fs.removeAcl(self._path)
        if wanted.acl:
            entries = [e for e in wanted.acl if found.is_folder or e.getScope().name() == "ACCESS"]
            self._fs.modifyAclEntries(self._path, entries)
        if found.acl or wanted.acl or found.mode != mode:
            bits = self._hadoop.fs.permission.FsPermission(f"{mode:03o}")
            self._fs.setPermission(self._path, bits)
        if found.owner != wanted.owner:
            with suppress(*SPARK_ERRORS):
                self._fs.setOwner(self._path, wanted.owner, None)

    def make_folder(self) -> bool:
        return bool(self._fs.mkdirs(self._path))

    def move(self, target: Location) -> bool:
        """Rename it. One local file replaces another in a single step."""
        return bool(self._fs.rename(self._path, target._path))

    def delete(self) -> None:
        self._fs.delete(self._path, True)


def locate(spark: SparkSession, text: str) -> Location:
    """A path or URI that a user gave."""
    return open_location(spark, "file:/").locate(text)


def open_location(spark: SparkSession, uri: str) -> Location:
    """A URI that Spark gave, in which nothing is escaped."""
    from bigops.storage.connect import ConnectLocation

    return (Location if isinstance(spark, SparkSession) else ConnectLocation)(spark, uri)


def describe_error(error: Exception) -> str:
    """The first line of what Py4J, gRPC or PySpark raised."""
    text = str(getattr(error, "java_exception", error))
    details = re.search(r'details = "(.*)"', text)  # How gRPC prints a status.
    return details[1] if details else text.strip().partition("\n")[0][:400]


@contextmanager
def keeping_permissions(earlier: Location, new: Location) -> Iterator[None]:
    """Give `new`, of `swap_into`, the permissions of `earlier`, also while it is being written."""
    if not earlier.exists():
        yield
        return
    earlier, new = earlier.resolve(), new.resolve()
    top = earlier.read_permissions()
    inner = [found.read_permissions() for found in earlier.walk()]
    new.at(parent_of(new.uri)).set_permissions(top.for_folder())
    yield
    for found in new.walk():
        found.set_permissions(inherit(top, inner, found.is_folder()))
    if new.exists():
        # A file in place of a folder is open only to those who passed both.
        alone = [inherit(top, rest, False) for rest in (inner, [])] if new.is_file() else []
        new.set_permissions(inherit(top, alone, new.is_folder()))


@contextmanager
def swap_into(target: Location) -> Iterator[Location]:
    """A path in a hidden folder beside `target`. What is written there then takes its place."""
    scratch = target.sibling(f".{target.name}.{uuid.uuid4().hex[:12]}.tmp")
    if not scratch.make_folder():
        raise ModelError(f"Cannot write beside {target}. Check that folder's permissions.")
    new, earlier = scratch / "new", scratch / "earlier"
    try:
        yield new
        if not new.exists():
            raise ModelError(f"Nothing was written for {target}. Check that Spark can write there.")
    except BaseException:
        scratch.delete()
        raise
    # Onto a file that exists, HDFS refuses to rename and S3A raises.
    in_one_step = target.local and target.is_file() and new.is_file() and _try_move(new, target)
    try:
        if not in_one_step and not (_try_move(target, earlier) and _try_move(new, target)):
            raise ModelError(
                f"Cannot replace {target}. Check its permissions. The new result is whole, at "
                f"{new}. Move it yourself, and delete the folder around it."
            )
    finally:
        if not target.exists():
            _try_move(earlier, target)
    scratch.delete()


def _try_move(source: Location, target: Location) -> bool:
    """Whether `source` is out of the way. File systems differ in how they say that it is not."""
    try:
        return not source.exists() or source.move(target)
    except SPARK_ERRORS:
        return False


@contextmanager
def reach_path(path: str, verb: str, only_reads: bool = False) -> Iterator[Location]:
    """`path` through the running session. Within the block, Java's errors become ModelErrors."""
    try:
        spark = SparkSession.active()
    except PySparkRuntimeError:
        raise ModelError(
            f"Cannot {verb} {path}: a URI is reached through Spark, and no session is running. "
            "Start a SparkSession first, or give a path on this machine."
        ) from None
    if not (only_reads or isinstance(spark, SparkSession)):
        raise ModelError(
            f"Cannot {verb} {path}: a Spark Connect client cannot keep a file on the server. "
            "Give a path on this machine."
        )
    try:
        yield locate(spark, path)
    except SPARK_ERRORS as error:
        raise ModelError(
            f"Cannot {verb} {path}: {describe_error(error)}. Check the path, and that Spark has "
            "the connector and the credentials for it."
        ) from None
