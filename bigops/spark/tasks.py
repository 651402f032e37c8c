"""Jobs whose tasks all run at once, and whether this Spark can run them."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from bigops.spark.jvm.internals import count_concurrent_tasks
from bigops.spark.session import is_connect, own_errors
from bigops.spark.shipping import portable


def read_setting(spark: SparkSession, name: str) -> str | None:
    """None if it is not set, or the platform hides it."""
    with suppress(PySparkException):
        return spark.conf.get(name, None)
    return None


def count_slots(spark: SparkSession) -> int | None:
    """How many tasks can run at once, if that can be told. A barrier job of more would wait."""
    if not is_connect(spark):
        return count_concurrent_tasks(spark)
    overrides = ("spark.default.parallelism", "spark.sql.leafNodeDefaultParallelism")
    if any(read_setting(spark, name) for name in overrides):
        return None
    # Then a range has a partition for each core.
    places = spark.range(1 << 16).select(F.spark_partition_id().alias("place"))
    ((last,),) = places.agg(F.max("place")).collect()
    return max(1, int((last + 1) // float(read_setting(spark, "spark.task.cpus") or 1)))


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
