"""Laying out a job by hand: how many tasks fit, which rows each gets, and running all at once."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from bigops.spark.jvm.internals import count_concurrent_tasks
from bigops.spark.session import is_connect, own_errors
from bigops.spark.shipping import portable


def read_setting(spark: SparkSession, name: str) -> str | None:
    """None if it is not set, or the platform hides it."""
    with suppress(PySparkException):
        return spark.conf.get(name, None)
    return None


def count_cores(spark: SparkSession) -> int:
    """A range has a partition for each by default, and Spark Connect has no other way to ask."""
    (last,) = spark.range(1 << 16).select(F.spark_partition_id()).tail(1)
    return int(last[0]) + 1


def count_slots(spark: SparkSession) -> int | None:
    """How many tasks can run at once, if that can be told. A barrier job of more would wait."""
    if not is_connect(spark):
        return count_concurrent_tasks(spark)
    overrides = ("spark.default.parallelism", "spark.sql.leafNodeDefaultParallelism")
    if any(read_setting(spark, name) for name in overrides):
        return None
    return max(1, int(count_cores(spark) // float(read_setting(spark, "spark.task.cpus") or 1)))


def send_rows(df: DataFrame, place: Column, count: int) -> DataFrame:
    """Each row in the partition that `place` numbers, of `count`."""
    if count == 1:
        return df.repartition(1)
    # Spark has no other way to name a partition than by a key that hashes to it.
    tried = df.sparkSession.range(0, 32 * count, 1, 1)
    keys = {row[0]: row[1] for row in tried.selectExpr(f"pmod(hash(id), {count})", "id").collect()}
    listed = F.expr(f"array({', '.join(f'{keys[i]}L' for i in range(count))})")
    return df.repartition(count, listed[place.cast("int")])


def run_together(df: DataFrame, task: Callable[[Iterator[pa.RecordBatch]], Any]) -> list[Any]:
    """What `task` returns for each partition. Spark retries no part of such a job."""
    wrapped = portable(df.sparkSession, functools.partial(_pickle_result, task))
    with own_errors():
        rows = df.mapInArrow(wrapped, "result binary", barrier=True).collect()
    return [pickle.loads(row.result) for row in rows]


def _pickle_result(
    task: Callable[[Iterator[pa.RecordBatch]], Any], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    cell = pa.array([pickle.dumps(task(batches), protocol=5)], pa.binary())
    yield pa.RecordBatch.from_arrays([cell], ["result"])
