"""Opening a folder of images, as one row for each file."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Final
from urllib.parse import unquote

from pyspark.sql import SparkSession

from bigops.cli.request import IMAGES, format_of
from bigops.cli.rows import Load, OpenInput
from bigops.core.errors import BigOpsError
from bigops.storage.hadoop import Location

_ANY_CASE: Final = ("".join(f"[{c}{c.upper()}]" for c in suffix[1:]) for suffix in IMAGES)
IMAGE_OPTIONS: Final = {
    "recursivefilelookup": "true",
    "pathglobfilter": f"*.{{{','.join(_ANY_CASE)}}}",
    "ignoredpathsegmentregex": r"^\.|^_temporary$",  # Cameras name photos _DSC0001.JPG.
}


def check_underscores(sources: Sequence[Location], given: Mapping[str, str]) -> None:
    """Before 4.3, Spark cannot be made to read a name that starts with an underscore."""
    for source in sources:
        for path in _list_files(source):
            names = path.split("/")
            hidden = any(name.startswith(".") or name == "_temporary" for name in names)
            chosen = fnmatch.fnmatchcase(names[-1], given.get("pathglobfilter", "*"))
            unlisted = any(name.startswith("_") and "=" not in name for name in names)
            if unlisted and chosen and not hidden and format_of(path) == "images":
                raise BigOpsError(
                    f"This Spark passes over names that start with _, so {path!r} of {source} "
                    "would not be scored. Rename such photos and folders, or use Spark 4.3."
                )


def _list_files(source: Location) -> Iterator[str]:
    """Their paths within a folder, or a single file's name."""
    if source.is_file():
        yield source.name
    elif source.local:  # A walk through Py4J takes milliseconds for each file.
        for folder, _, names in os.walk(str(source), followlinks=True):
            yield from (os.path.relpath(os.path.join(folder, name), str(source)) for name in names)
    else:
        yield from (inner.uri.removeprefix(f"{source.uri}/") for inner in source.walk())


def read_images(
    spark: SparkSession,
    paths: list[str],
    files: Sequence[str],
    options: Mapping[str, str],
    follow: Load | None,
) -> OpenInput:
    """The columns are a file's path, time and length, and its bytes as `content`."""
    df = spark.read.options(**options).load(paths, "binaryFile")
    if df.count() < len(files):  # Spark makes no row of an empty file.
        found = {unquote(row.path) for row in df.select("path").collect()}
        named = (file.replace(":///", ":/", 1) for file in files)
        empty = [(path, 0, b"") for path in named if path not in found]
        if follow:
            raise BigOpsError(f"{empty[0][0]} is empty, so a stream would lose it. Remove it.")
        blank = spark.createDataFrame(empty, "path string, length long, content binary")
        df = df.unionByName(blank.coalesce(1), allowMissingColumns=True)
    stream = follow and follow("binaryFile", options, df.schema)
    return OpenInput(df, "images", df.columns, stream=stream)
