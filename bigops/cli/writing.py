"""Writing scored rows, so that an earlier output stays whole until the new one is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.request import CODECS, Request, extension, format_of, spark_options
from bigops.core.errors import BigOpsError
from bigops.spark.sources import quoted
from bigops.storage.hadoop import Location, swapping

# Spark's own defaults trim text, escape quotes as no spreadsheet does, and drop microseconds.
_TIMES: Final = {
    "timestampformat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampntzformat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
_DEFAULTS: Final = {
    "parquet": {},
    "csv": {
        "header": "true",
        "escape": '"',
        "ignoreleadingwhitespace": "false",
        "ignoretrailingwhitespace": "false",
        **_TIMES,
    },
    "jsonl": {"ignorenullfields": "false", **_TIMES},
}


def check_target(target: Location, read: Sequence[Location], overwrite: bool) -> None:
    """Refuse an output that would harm what is `read`, or anything else that was not meant."""
    for other in read:
        if target.holds(other) or other.holds(target):
            how = "is" if target.uri == other.uri else "holds" if target.holds(other) else "lies in"
            raise BigOpsError(
                f"The output {target} {how} {other}, which this job reads. Choose another path."
            )
    if not target.exists():
        return
    if not overwrite:
        raise BigOpsError(f"{target} exists. Pass --overwrite to replace it.")
    for name in () if target.is_file() else target.names():
        if not (name.startswith("part-") or "=" in name):
            raise BigOpsError(
                f"The folder {target} holds {name}, so it is no earlier output, and --overwrite "
                "would delete all of it. Remove it yourself, or choose another path."
            )


def write(df: DataFrame, target: Location, request: Request) -> None:
    """Parquet is a folder of parts. So is text, unless OUTPUT is named like a file."""
    kind = request.output_format or format_of(request.target) or "parquet"
    options = dict(_DEFAULTS[kind])
    if extension(request.target) == ".tsv":
        options["sep"] = "\t"
    if codec := CODECS.get(PurePosixPath(request.target).suffix):
        options["compression"] = codec
    options |= spark_options(request.write_options)
    if kind == "csv":
        df = df.select(*(_as_cell(field).alias(field.name) for field in df.schema))

    def save(rows: DataFrame, folder: Location, **changes: str) -> list[Location]:
        rows.write.save(folder.uri, kind.removesuffix("l"), **{**options, **changes})
        return [folder / name for name in folder.names()] if one_file else []

    one_file = kind != "parquet" and extension(request.target) and request.target[-1] != "/"
    if one_file and (encoding := options.get("encoding", "").upper()) in ("UTF-16", "UTF-32"):
        raise BigOpsError(
            f"{encoding} would put byte-order marks inside the file. Use {encoding}LE instead."
        )
    with _replacing(target, request.overwrite) as new:
        if not one_file:
            save(df, new)
            return
        # The tasks still write side by side, and only the copying is serial.
        parts = save(df, new.sibling("parts"), header="false")
        if kind == "csv":
            empty = df.sparkSession.range(0).select(*(F.lit("").alias(n) for n in df.columns))
            parts = save(empty, new.sibling("header")) + parts
        new.join(parts)


def _as_cell(field: st.StructField) -> Column:
    """CSV has no nested values, so they are written as JSON, which `bigops run` reads back."""
    column = quoted(field.name)
    if isinstance(field.dataType, st.ArrayType | st.MapType | st.StructType):
        return F.to_json(column)
    if isinstance(field.dataType, st.UserDefinedType):
        return F.to_json(F.unwrap_udt(column))
    if isinstance(field.dataType, st.BinaryType):
        return F.regexp_replace(F.base64(column), r"\s", "")
    return column.cast("string") if isinstance(field.dataType, st.NullType) else column


@contextmanager
def _replacing(target: Location, overwrite: bool) -> Iterator[Location]:
    with swapping(target) as new:
        yield new
        check_target(target, (), overwrite)  # Something may have come there meanwhile.
