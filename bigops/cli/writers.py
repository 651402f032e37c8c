"""Writing scored rows, so that an earlier output stays whole until the new one is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.request import CODECS, Request, extension
from bigops.cli.spark_options import normalise_options
from bigops.cli.targets import check_replaceable
from bigops.core.errors import BigOpsError
from bigops.spark.columns.names import exact_column
from bigops.storage.hadoop import Location, keeping_permissions, swap_into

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


def write(df: DataFrame, target: Location, request: Request) -> None:
    """Parquet and ORC are folders of parts. So is text, unless OUTPUT is named like a file."""
    kind = request.target_format
    options = dict(_DEFAULTS[kind])
    if extension(request.target) == ".tsv":
        options["sep"] = "\t"
    if codec := CODECS.get(PurePosixPath(request.target).suffix):
        options["compression"] = codec
    options |= normalise_options(request.write_options)
    if kind == "csv":
        df = df.select(*(_as_cell(field).alias(field.name) for field in df.schema))
        df = _without_blank_lines(df, options) if len(df.columns) == 1 else df

    def save(rows: DataFrame, folder: Location, **changes: str) -> list[Location]:
        rows.write.save(folder.uri, kind.removesuffix("l"), **{**options, **changes})
        return [folder / name for name in folder.names()] if one_file else []

    one_file = kind in ("csv", "jsonl") and extension(request.target) and request.target[-1] != "/"
    if one_file and (encoding := options.get("encoding", "").upper()) in ("UTF-16", "UTF-32"):
        raise BigOpsError(
            f"{encoding} would put byte-order marks inside the file. Use {encoding}LE instead."
        )
    with _replace_target(target, request.overwrite) as new, keeping_permissions(target, new):
        if not one_file:
            save(df, new)
            return
        # The tasks still write side by side, and only the copying is serial.
        parts = save(df, new.sibling("parts"), header="false")
        if kind == "csv":
            empty = df.sparkSession.range(0).select(*(F.lit("").alias(n) for n in df.columns))
            parts = save(empty, new.sibling("header")) + parts
        new.join(parts)


def _without_blank_lines(df: DataFrame, options: Mapping[str, str]) -> DataFrame:
    """Spark leaves out a line that would be blank. It writes an empty string in quotes."""
    if not options.get("emptyvalue", '""').strip():
        raise BigOpsError(
            "With one column and a blank emptyValue, Spark would drop rows. Leave it out, or "
            "--keep a second column."
        )
    if options.get("nullvalue", "").strip():
        return df
    (name,) = df.columns
    return df.select(F.coalesce(exact_column(name).cast("string"), F.lit("")).alias(name))


def _as_cell(field: st.StructField) -> Column:
    """CSV has no nested values, so they are written as JSON, which `bigops run` reads back."""
    column = exact_column(field.name)
    if isinstance(field.dataType, st.ArrayType | st.MapType | st.StructType):
        return F.to_json(column)
    if isinstance(field.dataType, st.UserDefinedType):
        return F.to_json(F.unwrap_udt(column))
    if isinstance(field.dataType, st.BinaryType):
        return F.regexp_replace(F.base64(column), r"\s", "")
    return column.cast("string") if isinstance(field.dataType, st.NullType) else column


@contextmanager
def _replace_target(target: Location, overwrite: bool) -> Iterator[Location]:
    with swap_into(target) as new:
        yield new
        check_replaceable(target, overwrite)  # Something may have come there meanwhile.
