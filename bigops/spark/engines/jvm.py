"""A JVM stage as a SQL call of its generated class."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Final

from pyspark.sql import SparkSession
from pyspark.sql import types as st

from bigops.backends.jvm import JavaClass, generate
from bigops.backends.sql import literal
from bigops.data.feeds import Feed
from bigops.planner.plan import Stage
from bigops.spark.engines.worker import result_fields
from bigops.spark.jvm import application

_BLANKS: Final[dict[str | None, str]] = {
    "bool": "false",
    "int8": "0Y",
    "int16": "0S",
    "int32": "0",
    "int64": "0L",
    "float32": "0F",
    "float64": "0D",
}


def install_stage(
    spark: SparkSession, stage: Stage, feeds: Sequence[Feed], on_error: str
) -> tuple[str, JavaClass]:
    """The stage's function in SQL. It gives its one result, or the struct of `result_fields`."""
    fields = result_fields(stage.function, on_error, stage.packed)
    nesting = None if len(fields) == 1 else [None] * len(stage.packed)
    generated = stage.function.once(
        ("java", tuple(feeds), stage.packed, on_error),
        lambda: generate(stage.function, feeds, stage.packed, on_error, nesting),
    )
    result: st.DataType = fields if nesting else fields[0].dataType
    return application.install(spark, generated, result), generated


def call(function: str, generated: JavaClass, feeds: Sequence[Feed], columns: Sequence[str]) -> str:
    """The SQL that calls it on columns, each of which is SQL too."""

    def argument(form: str, positions: Sequence[int]) -> str:
        if form in ("struct", "types"):
            fields = ", ".join(f"'c{n}', {columns[i]}" for n, i in enumerate(positions))
            return (
                f"named_struct({fields})" if form == "struct" else f"typeof(named_struct({fields}))"
            )
        feed, column = feeds[positions[0]], columns[positions[0]]
        if form == "isnull":
            return f"isnull({column})"
        # Spark would not make the call if a number were null.
        blank = literal(math.nan, str(feed.found)) if feed.nan_in_place else _BLANKS.get(feed.found)
        return f"coalesce({column}, {blank})" if feed.nullable and blank else column

    return f"{function}({', '.join(argument(*each) for each in generated.arguments)})"
