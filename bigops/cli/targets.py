"""Refusing an output whose writing would harm what the job reads, or anything else."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Final

from bigops.cli.request import Request
from bigops.core.errors import BigOpsError
from bigops.storage.addresses import find_inside, list_folder, resolve_files
from bigops.storage.hadoop import Location
from bigops.storage.table_formats import FORMATS, STREAM_SINK, VERSIONED, TableFolder, find_table

# What Spark and its committers leave in an output's folder, and what macOS adds to any.
_PART: Final = re.compile(
    r"part-\d+(-[\w-]+)?(\.(c\d+|parquet|orc|csv|json|snappy|gz|bz2|zstd?|lz4\w*|zlib|deflate))*"
    r"|\..+\.crc|_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|\.DS_Store"
)
CONNECT_ADVICE: Final = (
    "a Spark Connect client cannot replace loose files safely. Choose a new OUTPUT, or one in "
    "Delta or Iceberg"
)


def check_target(target: Location, read: Sequence[Location], kind: str, request: Request) -> None:
    """`read` are the files and folders that the job was given, and `kind` is its format."""
    real = target.resolve()
    for other in read:
        if other.is_folder() and find_inside(other, [real.uri]):
            how = "is" if find_inside(real, [other.resolve().uri]) else "lies in"
            raise BigOpsError(
                f"The output {target} {how} {other}, which this job reads. Choose another path."
            )
    if request.may_exist:
        check_spared(target, [other.resolve().uri for other in read])
    formats, list_names = FORMATS | STREAM_SINK, functools.partial(list_folder, real)
    table = find_table([real.uri], list_names, formats)
    if not table and request.overwrite:
        table = find_table([inner.uri for inner in _subfolders(real)], list_names, formats)
    if table:
        _check_committed(table, target, kind, request)
    elif kind in VERSIONED or request.checkpoint or target.over_connect:
        _check_vacant(target, kind, request)
    else:
        check_replaceable(target, request.overwrite)


def _check_committed(table: TableFolder, target: Location, kind: str, request: Request) -> None:
    """A table's folder is written only through its own log."""
    if table.format in STREAM_SINK:
        fits = bool(request.checkpoint) and kind not in VERSIONED
    else:
        fits = table.opens_by_path and table.format.lower() == kind
    if not (fits and table.is_at(target.resolve().uri)):
        own = ", or the table's own folder in its own format" * table.opens_by_path
        raise BigOpsError(
            f"The output {target} would change files of {table} behind its log, which breaks "
            f"the table. Give a path outside it, or table:NAME{own}."
        )
    if table.versions and not request.may_exist:
        raise BigOpsError(f"{target} exists. Pass --overwrite to replace it.")


def _check_vacant(target: Location, kind: str, request: Request) -> None:
    """What is written in place needs a folder to itself, which a failed run may have left."""
    if not target.exists():
        return
    leftovers = {"data", "metadata"} if kind == "iceberg" else set()
    # Spark would commit the tasks of a job that died there, together with those of this one.
    if target.is_file() or set(target.names()) - leftovers or (target / "_temporary").exists():
        if request.checkpoint or kind in VERSIONED:
            why = "is no earlier output of this kind. Remove it yourself, or choose another path"
        else:
            why = CONNECT_ADVICE
        raise BigOpsError(f"{target} exists, and {why}.")


def check_spared(target: Location, files: Sequence[str]) -> None:
    """Refuse an output that holds one of the `files`, which a link, a mount or a table may hide."""
    real = resolve_files(target, files) if target.exists() else []
    if held := find_inside(target, real, may_write=True):
        raise BigOpsError(
            f"The output {target} would replace {held.removeprefix('file:')}, which this job "
            "reads. Choose another path."
        )


def check_replaceable(target: Location, overwrite: bool) -> None:
    if not target.exists():
        return
    if not overwrite:
        raise BigOpsError(f"{target} exists. Pass --overwrite to replace it.")
    if stray := None if target.is_file() else next(_strays(target.resolve()), None):
        raise BigOpsError(
            f"The folder {target} holds {stray}, so it is no earlier output, and --overwrite "
            "would delete all of it. Remove it yourself, or choose another path."
        )


def _subfolders(folder: Location) -> list[Location]:
    """One level tells of a table. Any that lies deeper is refused as a stray."""
    entries = folder.entries() if folder.is_folder() else {}
    return [folder / name for name, is_folder in entries.items() if is_folder]


def _strays(folder: Location) -> Iterator[str]:
    """What no job of Spark's has written, at any depth."""
    for name, is_folder in folder.entries().items():
        if folder.local and os.path.islink(os.path.join(str(folder), name)):
            yield name
        elif is_folder and "=" in name:
            yield from (f"{name}/{inner}" for inner in _strays(folder / name))
        elif name != "_temporary" if is_folder else not _PART.fullmatch(name):
            yield name
