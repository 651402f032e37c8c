"""Opening JSON Lines with Spark's reader, so that nothing is misread silently."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.cli.rows import Load, OpenInput
from bigops.cli.text_files import (
    RAW,
    SAMPLE_BYTES,
    describe_unread,
    find_undecoded,
    is_on,
    read_sample,
)
from bigops.core.errors import BigOpsError
from bigops.spark.columns.names import exact_column
from bigops.storage.hadoop import Location

_LONG_INTEGER: Final = r"(?<![\d.])\d{16,}+(?![.eE])"


def read_json(
    spark: SparkSession,
    paths: list[str],
    first: Location,
    given: Mapping[str, str],
    follow: Load | None,
) -> OpenInput:
    text = read_sample(first, given, SAMPLE_BYTES).lstrip()
    is_array = text.startswith("[")
    options = {"multiline": str(is_array), **given, "columnnameofcorruptrecord": RAW}
    _check_one_object(spark, paths, options)
    df = _keep_long_integers(spark.read.options(**options).json(paths), paths, options)
    problems = find_undecoded([F.to_json(F.struct("*"))], given) if df.columns else []
    if RAW in df.columns and "mode" not in given:
        advice = "For one JSON document over several lines, pass --option multiLine=true."
        problems.append(describe_unread("A line is not a JSON object:", advice))
    names = [name for name in df.columns if name != RAW]
    if not (names or text):
        raise BigOpsError(f"{first} has no rows, so its columns are unknown.")
    if not names:
        raise BigOpsError(
            f"Found no JSON object with a key: the input starts with {text[:40]!r}. "
            "For one JSON document over several lines, pass --option multiLine=true."
        )
    order: list[str] = []
    with suppress(ValueError, TypeError, RecursionError):  # Spark sorts the keys by name.
        order += json.JSONDecoder().raw_decode(text.lstrip("[ \t\r\n"))[0]
    names.sort(key=lambda name: order.index(name) if name in order else len(order))
    stream = follow and follow("json", options, df.schema)
    return OpenInput(df, "jsonl", names, problems, stream=stream)


def _check_one_object(spark: SparkSession, paths: list[str], options: Mapping[str, str]) -> None:
    """Spark reads the first JSON value of a line, or of a file, and drops the others."""
    whole, glued = is_on(options, "multiline"), r"[\]}]\s*[\[{]"
    lines = spark.read.options(**options).text(paths, wholetext=whole)
    without_strings = F.regexp_replace("value", r'"(?:[^"\\]++|\\.)*+"', "")
    if found := lines.where(F.col("value").rlike(glued) & without_strings.rlike(glued)).head():
        advice = "Leave out multiLine." if whole else "Put each on a line of its own."
        raise BigOpsError(f"One JSON value follows another in {found.value[:80]!r}. {advice}")


def _keep_long_integers(df: DataFrame, paths: list[str], options: Mapping[str, str]) -> DataFrame:
    """Spark rounds a key's integers to float64 if it has fractions too. Such a key becomes text."""
    spark = df.sparkSession
    mixed = [field for field in df.schema if _as_text(field.dataType) != field.dataType]
    lines = spark.read.options(**options).text(paths)
    if not (mixed and lines.where(F.col("value").rlike(_LONG_INTEGER)).head()):
        return df

    def read(names: set[str]) -> DataFrame:
        types = {f.name: _as_text(f.dataType) if f.name in names else f.dataType for f in df.schema}
        schema = st.StructType([st.StructField(*pair) for pair in types.items()])
        return spark.read.options(**options).schema(schema).json(paths)

    long = (F.bool_or(exact_column(f.name).cast("string").rlike(_LONG_INTEGER)) for f in mixed)
    (found,) = read({field.name for field in mixed}).select(*long).collect()
    return read({field.name for field, has in zip(mixed, found, strict=True) if has})


def _as_text(kind: st.DataType) -> st.DataType:
    """The type with strings for its doubles."""
    if isinstance(kind, st.StructType):
        return st.StructType([st.StructField(f.name, _as_text(f.dataType)) for f in kind])
    if isinstance(kind, st.ArrayType):
        return st.ArrayType(_as_text(kind.elementType))
    return st.StringType() if isinstance(kind, st.DoubleType) else kind
