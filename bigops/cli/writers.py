"""Writing scored rows, so that an earlier output stays whole until the new one is."""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Final

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.errors import note
from bigops.cli.request import CODECS, Request, extension
from bigops.cli.spark_options import normalise_options
from bigops.cli.targets import check_replaceable
from bigops.core.errors import BigOpsError
from bigops.spark.columns.names import exact_column, quote_name
from bigops.storage.addresses import find_table_at
from bigops.storage.hadoop import Location, keeping_permissions, swap_into
from bigops.storage.table_formats import VERSIONED
from bigops.storage.uris import parent_of

# Spark's own defaults trim text, escape quotes as no spreadsheet does, and drop microseconds.
_TIMES: Final = {
    "timestampformat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampntzformat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
_DEFAULTS: Final = {
    "parquet": {},
    "orc": {},
    "csv": {
        "header": "true",
        "escape": '"',
        "ignoreleadingwhitespace": "false",
        "ignoretrailingwhitespace": "false",
        **_TIMES,
    },
    "jsonl": {"ignorenullfields": "false", **_TIMES},
}


def write_files(df: DataFrame, target: Location, request: Request) -> None:
    """Parquet and ORC are folders of parts. So is text, unless OUTPUT is named like a file."""
    kind, parts = request.target_format, list(request.partition_by) or None
    if kind in VERSIONED:
        table = find_table_at(target)
        replaces = request.overwrite and table and table.versions
        options = choose_table_options(kind, request, () if replaces else df.columns)
        writer = df.write.options(**options).mode("overwrite" if replaces else "error")
        if kind == "iceberg" and not replaces:
            writer.saveAsTable(_name_folder(df.sparkSession, target), kind, partitionBy=parts)
        else:
            writer.save(target.resolve().uri, kind, partitionBy=parts)
        return
    df, options = prepare_files(df, request)

    def save(rows: DataFrame, folder: Location, **changes: str) -> Location:
        writer = rows.write.options(**{**options, **changes})
        writer.save(folder.uri, kind.removesuffix("l"), "append", parts)
        return folder

    one_file = kind in ("csv", "jsonl") and extension(request.target) and request.target[-1] != "/"
    if one_file and (parts or target.over_connect):
        one_file = False
        note(f"{request.target} is written as a folder of parts.")
    if one_file and (encoding := options.get("encoding", "").upper()) in ("UTF-16", "UTF-32"):
        raise BigOpsError(
            f"{encoding} would put byte-order marks inside the file. Use {encoding}LE instead."
        )
    if target.over_connect:  # Nothing is there, and Spark shows the parts only once all are whole.
        save(df, target)
        return
    with swap_into(target) as new, keeping_permissions(target, new):
        if one_file:  # The tasks still write side by side, and only the copying is serial.
            folders = [save(df, new.sibling("parts"), header="false")]
            if kind == "csv":
                empty = df.sparkSession.range(0).select(*(F.lit("").alias(n) for n in df.columns))
                folders.insert(0, save(empty, new.sibling("header")))
            new.join([folder / name for folder in folders for name in folder.names()])
        else:
            save(df, new)
        check_replaceable(target, request.overwrite)  # Something may have come there meanwhile.


def _name_folder(spark: SparkSession, folder: Location) -> str:
    """Spark makes an Iceberg table only in a catalog, so the folder above it becomes one."""
    catalog = f"bigops_{uuid.uuid4().hex}"
    spark.conf.set(key := f"spark.sql.catalog.{catalog}", "org.apache.iceberg.spark.SparkCatalog")
    spark.conf.set(f"{key}.type", "hadoop")
    spark.conf.set(f"{key}.warehouse", parent_of(folder.uri))
    return f"{catalog}.{quote_name(folder.name)}"


def choose_table_options(
    kind: str, request: Request, new_columns: Sequence[str] = ()
) -> dict[str, str]:
    """The writer's options for a table, but for its path. A new one has `new_columns`."""
    options = {}
    if kind == "delta":
        options["partitionOverwriteMode"] = "static"  # Whatever the session's is.
        if request.on_error == "null":  # Else one bad row would block a table that lacks _error.
            options["mergeSchema"] = "true"
        if any(re.search(r"[ ,;{}()=\t\n]", name) for name in new_columns):
            options["delta.columnMapping.mode"] = "name"
    return options | {k: text for k, text in request.write_options.items() if k.lower() != "path"}


def prepare_files(df: DataFrame, request: Request) -> tuple[DataFrame, dict[str, str]]:
    """The rows as a format of loose files takes them, and its writer's options."""
    options = dict(_DEFAULTS[request.target_format])
    if extension(request.target) == ".tsv":
        options["sep"] = "\t"
    if codec := CODECS.get(PurePosixPath(request.target).suffix):
        options["compression"] = codec
    options |= normalise_options(request.write_options)
    if request.target_format == "csv":
        df = df.select(*(_as_cell(field).alias(field.name) for field in df.schema))
        cells = [name for name in df.columns if name not in request.partition_by]
        df = _without_blank_lines(df, cells[0], options) if len(cells) == 1 else df
    return df, options


def _without_blank_lines(df: DataFrame, name: str, options: Mapping[str, str]) -> DataFrame:
    """Spark leaves out a line that would be blank. It writes an empty string in quotes."""
    if not options.get("emptyvalue", '""').strip():
        raise BigOpsError(
            "With one column and a blank emptyValue, Spark would drop rows. Leave it out, or "
            "--keep a second column."
        )
    if options.get("nullvalue", "").strip():
        return df
    return df.withColumn(name, F.coalesce(exact_column(name).cast("string"), F.lit("")))


def _as_cell(field: st.StructField) -> Column:
    """CSV has no nested values, so they are written as JSON, which `bigops run` reads back."""
    column = exact_column(field.name)
    if isinstance(field.dataType, st.ArrayType | st.MapType | st.StructType):
        return F.to_json(column, {"ignoreNullFields": "false"})
    if isinstance(field.dataType, st.UserDefinedType):
        return F.to_json(F.unwrap_udt(column))
    if isinstance(field.dataType, st.BinaryType):
        return F.regexp_replace(F.base64(column), r"\s", "")
    return column.cast("string") if isinstance(field.dataType, st.NullType) else column
