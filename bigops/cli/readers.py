"""Opening the input with Spark's readers: files of rows, a folder of images, or a table."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Final
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.csv_files import read_csv
from bigops.cli.errors import note
from bigops.cli.images import IMAGE_OPTIONS, check_underscores, read_images
from bigops.cli.json_files import read_json
from bigops.cli.request import Request, format_of, unknown_format
from bigops.cli.rows import Load, OpenInput
from bigops.cli.spark_options import check_read_options, normalise_options
from bigops.cli.tables import Table
from bigops.core.errors import BigOpsError, format_count
from bigops.spark.session import spark_version
from bigops.spark.tables import VersionedTable
from bigops.storage.addresses import find_table_among, find_table_at
from bigops.storage.hadoop import Location, locate, open_location
from bigops.storage.table_formats import VERSIONED

_SCHEME: Final = r"^[^/]*:/+"
_TEXT_SETTINGS: Final = {
    "spark.sql.caseSensitive": "true",  # Otherwise a JSON key in a second spelling is dropped.
    "spark.sql.legacy.javaCharsets": "true",  # Otherwise Spark 4 refuses windows-1252.
    # Spark counts a row's fields only if it parses them all.
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.csv.filterPushdown.enabled": "false",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # id=007 stays 007.
}


def read_table(spark: SparkSession, table: Table, request: Request) -> OpenInput:
    if request.input_format not in (None, "table", table.provider):
        raise BigOpsError("A table has a format of its own. Leave out --input-format.")
    if table.provider in VERSIONED:
        return _read_versioned(spark, VersionedTable(table.provider, str(table)), request)
    if request.checkpoint:
        raise BigOpsError("--checkpoint reads a Delta or Iceberg table, or a folder of files.")
    if request.read_options and table.provider in ("", "hive"):
        raise BigOpsError("Nothing reads --option for a view or a Hive table. Leave it out.")
    check_read_options(table.provider, request.read_options)
    _check_flags("table", request)
    df = spark.read.options(**request.read_options).table(str(table))
    return OpenInput(df, "table", df.columns)


def _read_versioned(spark: SparkSession, table: VersionedTable, request: Request) -> OpenInput:
    _check_flags("table", request)
    options, stream = request.read_options, None
    if request.checkpoint:
        stream = table.load(spark.readStream.options(**options))
    df = table.read_version(spark, options)
    return OpenInput(df, "table", df.columns, stream=stream, table=table)


def read(
    spark: SparkSession,
    sources: Sequence[Location],
    request: Request,
    wanted: Sequence[str],
    takes_bytes: bool,
) -> OpenInput:
    """`wanted` are the columns that feed the model, by which a CSV file's header is known."""
    table = find_table_at(sources[0]) if len(sources) == 1 else None
    if table and table.opens_by_path and request.input_format in (None, table.format.lower()):
        return _read_versioned(spark, VersionedTable.at(table), request)
    paths, options = [source.pattern for source in sources], normalise_options(request.read_options)
    every = list_files(spark, paths, {"recursivefilelookup": "true"})
    if table := find_table_among(sources, every):
        by_name = "name it as table:NAME" + ", with no --input-format" * bool(request.input_format)
        raise BigOpsError(table.explain_misreading(request.source, by_name))
    if request.input_format in VERSIONED:
        raise BigOpsError(f"{request.source} is no {request.input_format} table. Check the path.")
    is_old = spark_version(spark) < (4, 3)
    if is_old and "ignoredpathsegmentregex" in options:
        raise BigOpsError("Nothing reads --option ignoredPathSegmentRegex before Spark 4.3.")
    kind, files = request.input_format or format_of(request.source), []
    if kind == "images" or (takes_bytes and not kind):
        if is_old:
            check_underscores(sources, options)
        if files := list_files(spark, paths, IMAGE_OPTIONS | options):
            kind, options = "images", IMAGE_OPTIONS | options
    files = files or list_files(spark, paths, options)
    if not files:
        raise BigOpsError(
            f"{request.source} is empty, or has only names that start with _ or ., which Spark "
            "passes over. For files in subfolders, pass --option recursiveFileLookup=true."
        )
    kind = kind or _common_format(files, request)
    check_read_options(kind, request.read_options, bool(request.checkpoint))
    _check_flags(kind, request)
    if others := set(every).difference(files):
        note(f"Passed over {format_count(len(others), 'other file')}, such as {min(others)!r}.")
    follow = _follow_files(spark, sources, files, request) if request.checkpoint else None
    if kind == "images":
        return read_images(spark, paths, files, options, follow)
    if kind in ("parquet", "orc"):
        # Spark would take the columns of one file, and drop any that only the others have.
        df = spark.read.options(**{"mergeschema": "true", **options}).load(paths, kind)
        return OpenInput(df, kind, df.columns, stream=follow and follow(kind, options, df.schema))
    for key, value in _TEXT_SETTINGS.items():
        spark.conf.set(key, value)
    if kind == "csv":
        return read_csv(spark, paths, files, options, request, wanted, follow)
    return read_json(spark, paths, open_location(spark, files[0]), options, follow)


def _follow_files(
    spark: SparkSession, sources: Sequence[Location], files: Sequence[str], request: Request
) -> Load:
    """What opens the files as a stream."""
    place = locate(spark, request.source)
    is_folder = place.is_folder()
    if not is_folder and (place.exists() or any(source.is_folder() for source in sources)):
        raise BigOpsError(
            "--checkpoint follows a folder, or a pattern of files. Give one as INPUT."
        )
    # Spark would pass over a file that is dated a week before the newest that it has seen.
    defaults = {"maxfileage": "36500d", **({"basepath": place.uri} if is_folder else {})}

    def follow(kind: str, options: Mapping[str, str], schema: st.StructType) -> DataFrame:
        reader = spark.readStream.options(**{**defaults, **options})
        df = reader.load(place.pattern if is_folder else place.uri, kind, schema)
        if kind in ("parquet", "orc", "binaryFile"):
            return df
        # How text is read follows from the files that were looked at, so no other may slip in.
        path = F.replace(F.col("_metadata.file_path"), F.lit("+"), F.lit("%2B"))
        path = F.regexp_replace(F.url_decode(path), _SCHEME, "")
        late = F.concat(F.lit("BigOpsError: "), path, F.lit(" came just now. Run this again."))
        is_known = path.isin([re.sub(_SCHEME, "", file) for file in files])
        return df.where(F.when(is_known, True).otherwise(F.raise_error(late)))

    return follow


def list_files(spark: SparkSession, paths: list[str], options: Mapping[str, str]) -> list[str]:
    """Listing reads no data, and passes over the files that any reader would."""
    return files_of(spark.read.options(**options).text(paths))


def files_of(df: DataFrame) -> list[str]:
    return sorted(map(unquote, df.inputFiles()))


def _check_flags(kind: str, request: Request) -> None:
    if request.skip_rows and kind != "csv":
        raise BigOpsError("--skip-rows is for CSV. Leave it out.")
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
