"""One stage of a plan, as an engine gets it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.data.feeds import Feed
from bigops.planner.plan import Stage
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import Source
from bigops.spark.engines.worker import result_fields


@dataclass(frozen=True)
class Call:
    """operands: the columns that it reads, once there is a frame that has them.
    name: the start of its temporary columns' names.
    isolated: Spark must not copy the stage into a later filter, even if no row can fail.
    """

    spark: SparkSession
    stage: Stage
    feeds: Sequence[Feed]
    settings: Settings
    operands: Sequence[Source] = ()
    name: str = ""
    isolated: bool = False

    @cached_property
    def fields(self) -> st.StructType:
        return result_fields(self.stage.function, self.settings.error_mode, self.stage.packed)


def evaluate_once(df: DataFrame, column: Column | str, name: str) -> DataFrame:
    """`df` plus `column`, which Spark then computes once for each row of `df`, and for no other.

    From a plain projection, it would copy the expression into a later filter, and move that below
    the joins and filters that made `df`. It would move the projection below a limit too.
    """
    if isinstance(column, str):  # As SQL, it takes a fifth of the calls to the JVM.
        return df.selectExpr(f"explode(array({column})) AS {name}", "*")
    return df.select(F.explode(F.array(column)).alias(name), "*")
