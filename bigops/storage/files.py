"""Reading and writing a path of either kind through a file on the driver's disk.

A path without a scheme, or with ``file:``, is the driver's own. Only the others load PySpark.
"""

from __future__ import annotations

import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Final

from bigops.core.errors import ModelError
from bigops.storage.permissions import read_permissions, set_permissions
from bigops.storage.uris import SCHEME, decode_uri

if TYPE_CHECKING:
    from bigops.storage.hadoop import Location

AnyPath = str | os.PathLike[str]
_OWN_DISK: Final = re.compile(r"^file:(//(localhost)?)?(?=/([^/]|$))", re.I)


def is_remote(path: AnyPath) -> bool:
    """Whether it takes Spark to reach `path`.

    >>> [is_remote(path) for path in ("hdfs:///m", "dbfs:/m", "file:///m", "C:/m", "12:30.onnx")]
    [True, True, False, False, False]
    """
    return bool(SCHEME.match(_OWN_DISK.sub("", os.fspath(path))))


def own_path(path: AnyPath) -> str:
    """A path on the driver's disk, which may be given as a ``file:`` URI."""
    text = decode_uri(os.fspath(path), lambda uri: os.path.lexists(_OWN_DISK.sub("", uri)))
    return _OWN_DISK.sub("", text)


def _reach_remote(
    path: AnyPath, verb: str, only_reads: bool = False
) -> AbstractContextManager[Location]:
    if isinstance(path, PurePath):
        raise ModelError(
            f"Cannot {verb} {path}: a pathlib path drops one of a URI's slashes. Pass a string."
        )
    from bigops.storage.hadoop import reach_path

    return reach_path(os.fspath(path), verb, only_reads)


def join_path(folder: AnyPath, name: str) -> str:
    """The path of `name` in `folder`. For the folder of a path, use ``os.path.dirname``."""
    if is_remote(folder):
        return f"{os.fspath(folder).removesuffix('/')}/{name}"
    return os.path.join(folder, name)


def exists(path: AnyPath) -> bool:
    if not is_remote(path):
        return os.path.exists(own_path(path))
    with _reach_remote(path, "open") as place:
        return place.exists()


def is_folder(path: AnyPath) -> bool:
    if not is_remote(path):
        return os.path.isdir(own_path(path))
    with _reach_remote(path, "open") as place:
        return place.is_folder()


@contextmanager
def replace_file(path: AnyPath, permissions_of: AnyPath | None = None) -> Iterator[Path]:
    """A scratch file on the driver, which takes the place of `path` once it is written whole.

    It gets the permissions of the earlier file, or of `permissions_of`, which lies beside it.
    """
    try:
        way = _replace_by_upload if is_remote(path) else _replace_by_rename
        with way(path, permissions_of or path) as scratch:
            yield scratch
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


@contextmanager
def _replace_by_rename(path: AnyPath, permissions_of: AnyPath) -> Iterator[Path]:
    target = Path(os.path.realpath(own_path(path)))  # A link goes on pointing to the file.
    earlier = Path(own_path(permissions_of))
    scratch = target.parent / f".bigops-{uuid.uuid4().hex}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(0o600 if earlier.is_file() else 0o666)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if earlier.is_file():
            set_permissions(scratch, read_permissions(earlier))
        scratch.replace(target)
    finally:
        if os.path.exists(scratch):
            scratch.unlink()


@contextmanager
def _replace_by_upload(path: AnyPath, permissions_of: AnyPath) -> Iterator[Path]:
    with (
        _reach_remote(path, "write") as target,
        tempfile.TemporaryDirectory(prefix="bigops-") as folder,
    ):
        if target.is_folder():
            raise ModelError(f"Cannot write {path}: it is a folder. Choose another path.")
        yield (scratch := Path(folder, "new"))
        target.upload(scratch, target.locate(os.fspath(permissions_of)))


@contextmanager
def fetch_local(
    path: AnyPath, beside: Callable[[Path], Iterable[str]] = lambda file: ()
) -> Iterator[Path]:
    """The file or folder `path` on the driver's disk: itself, or a copy that lasts for the block.

    `beside` gets the copy of a file, and names the others that it needs, from its own folder.
    """
    if not is_remote(path):
        yield Path(own_path(path))
        return
    with tempfile.TemporaryDirectory(prefix="bigops-") as folder:
        try:
            with _reach_remote(path, "open", only_reads=True) as source:
                if not source.exists():
                    raise ModelError(f"Cannot open {path}: there is no such file. Check the path.")
                source.download(copy := Path(folder, source.name or "root"))
                for name in set(beside(copy) if copy.is_file() else ()):
                    # The caller reports a name that leads nowhere or outside, as it does on a disk.
                    inside = Path(folder).resolve() in Path(folder, name).resolve().parents
                    if inside and (other := source.sibling(name)).is_file():
                        other.download(Path(folder, name))
            yield copy
        except ModelError as error:
            origin = os.path.dirname(os.fspath(path).rstrip("/"))
            error.args = (str(error).replace(folder, origin),)
            raise
