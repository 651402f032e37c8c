"""Opening the input with Spark's readers: files of rows, a folder of images, or a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from bigops.cli.errors import counted, note
from bigops.cli.request import IMAGES, Request, format_of, spark_options, unknown_format
from bigops.cli.rows import OpenInput
from bigops.cli.text_files import read_csv, read_json
from bigops.core.errors import BigOpsError
from bigops.spark.session import spark_version
from bigops.storage.hadoop import Location

_TEXT_SETTINGS: Final = {
    "spark.sql.caseSensitive": "true",  # Otherwise a JSON key in a second spelling is dropped.
    "spark.sql.legacy.javaCharsets": "true",  # Otherwise Spark 4 refuses windows-1252.
    # Spark counts a row's fields only if it parses them all.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.csv.filterPushdown.enabled": "false",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # id=007 stays 007.
}
_ANY_CASE: Final = ("".join(f"[{c}{c.upper()}]" for c in suffix[1:]) for suffix in IMAGES)
_IMAGE_NAMES: Final = f"*.{{{','.join(_ANY_CASE)}}}"
_IMAGE_OPTIONS: Final = {
    "recursivefilelookup": "true",
    "pathglobfilter": _IMAGE_NAMES,
    "ignoredpathsegmentregex": r"^\.|^_temporary$",  # Cameras name photos _DSC0001.JPG.
}


def read_table(spark: SparkSession, name: str, request: Request) -> OpenInput:
    _check_options("table", 1, request)
    if not spark.catalog.tableExists(name):
        raise BigOpsError(
            f"There is no table {name}. Check its name, and that --conf names your catalog."
        )
    df = spark.read.options(**request.read_options).table(name)
    return OpenInput(df, "table", df.columns)


def read(
    spark: SparkSession,
    sources: Sequence[Location],
    request: Request,
    wanted: Sequence[str],
    takes_bytes: bool,
) -> OpenInput:
    """`wanted` are the columns that feed the model, by which a CSV file's header is known."""
    paths, options = [source.pattern for source in sources], spark_options(request.read_options)
    kind = request.input_format or format_of(request.source)
    if kind == "images" or (takes_bytes and not kind):
        images = {**_IMAGE_OPTIONS, **options}
        if spark_version(spark) < (4, 3):
            _note_unlisted(sources)
        if files := _listed(spark, paths, images):
            _check_options("images", len(files), request)
            return _read_images(spark, paths, files, images)
    files = _listed(spark, paths, options)
    if not files:
        raise BigOpsError(
            f"{request.source} is empty, or has only names that start with _ or ., which Spark "
            "passes over. For files in subfolders, pass --option recursiveFileLookup=true."
        )
    kind = kind or _common_format(files, request)
    _check_options(kind, len(files), request)
    if kind == "images":
        return _read_images(spark, paths, files, options)
    if kind in ("parquet", "orc"):
        df = spark.read.options(**options).load(paths, kind)
        return OpenInput(df, kind, df.columns)
    for key, value in _TEXT_SETTINGS.items():
        spark.conf.set(key, value)
    if kind == "csv":
        return read_csv(spark, paths, files, options, request, wanted)
    return read_json(spark, paths, Location(spark, files[0]), options)


def _listed(spark: SparkSession, paths: list[str], options: Mapping[str, str]) -> list[str]:
    """Listing reads no data, and passes over the files that any reader would."""
    return files_of(spark.read.options(**options).text(paths))


def files_of(df: DataFrame) -> list[str]:
    return sorted(map(unquote, df.inputFiles()))


def _check_options(kind: str, files: int, request: Request) -> None:
    if request.skip_rows and (kind != "csv" or files > 1):
        raise BigOpsError("--skip-rows is for a single CSV file. Score the files one at a time.")
    if request.thousands == "." and kind != "csv":
        raise BigOpsError(
            "--thousands . is for CSV. Elsewhere it would take the number 1.234 for 1234 too."
        )


def _common_format(files: Sequence[str], request: Request) -> str:
    first = format_of(files[0])
    if first is None and len(files) == 1:
        raise unknown_format(request.source, "--input-format")
    if first is None or any(format_of(file) != first for file in files):
        raise BigOpsError(
            f"The files of {request.source} do not have one known extension. "
            "Pass --input-format, or pick some with a pattern such as 'folder/*.csv'."
        )
    return first


def _note_unlisted(sources: Sequence[Location]) -> None:
    """Before 4.3, Spark cannot be made to read a name that starts with an underscore."""
    folders = (source.pattern for source in sources if source.is_folder())
    patterns = (f"{at}/{'[!.]*/' * depth}_{_IMAGE_NAMES}" for at in folders for depth in range(3))
    found = (file for pattern in patterns for file in sources[0].at(pattern).matches())
    if first := next(found, None):
        note(
            f"Passed over the images whose names start with _, such as {str(first)!r}. "
            "To score them, rename them or use Spark 4.3."
        )


def _read_images(
    spark: SparkSession, paths: list[str], files: Sequence[str], options: Mapping[str, str]
) -> OpenInput:
    """One row for each file: its path, time and length, and its bytes as `content`."""
    others = set(_listed(spark, paths, {**options, "pathglobfilter": "*"})).difference(files)
    if others:
        note(f"Passed over {counted(len(others), 'other file')}, such as {min(others)!r}.")
    df = spark.read.options(**options).load(paths, "binaryFile")
    if df.count() < len(files):  # Spark makes no row of an empty file.
        found = {unquote(row.path) for row in df.select("path").collect()}
        named = (file.replace(":///", ":/", 1) for file in files)
        empty = [(path, 0, b"") for path in named if path not in found]
        blank = spark.createDataFrame(empty, "path string, length long, content binary")
        df = df.unionByName(blank.coalesce(1), allowMissingColumns=True)
    return OpenInput(df, "images", df.columns)
