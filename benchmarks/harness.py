"""What the benchmarks share: one Spark session, interleaved timing, and checked answers."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

# Each builds a DataFrame with the columns `id` and `y`, or computes an array.
Contenders = Mapping[str, Callable[[], Any]]
SCAN, IDLE = "bare scan", "idle Arrow UDF"  # These contenders have no answer to compare.


def session(**settings: str) -> SparkSession:
    builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "6g")
    spark = builder.config(map={"spark.ui.showConsoleProgress": "false", **settings}).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def joined(df: DataFrame) -> DataFrame:
    """`df` joined to a small table, as people's tables are, so that it is no plain scan."""
    shops = F.broadcast(df.sparkSession.range(100).select(F.col("id").alias("shop")))
    return df.join(shops, F.col("id") % 100 == F.col("shop"))


def as_lists(block: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(block.reshape(-1), block.shape[1]).cast(
        pa.list_(pa.from_numpy_dtype(block.dtype))
    )


def as_block(lists: pa.Array) -> np.ndarray:
    return lists.flatten().to_numpy().reshape(len(lists), -1)


def seconds(contender: Callable[[], Any]) -> float:
    """The time to build the query and compute all of its result."""
    start = time.perf_counter()
    result = contender()
    if isinstance(result, DataFrame):
        result.select("id", "y").write.format("noop").mode("overwrite").save()
    return time.perf_counter() - start


def race(
    contenders: Contenders, repeats: int = 3, every: int = 997, tolerance: float = 1e-3
) -> dict[str, float]:
    """Each contender's best time of interleaved runs, once their answers are seen to agree.

    The answers are compared on the rows whose id is a multiple of `every`, which also warms up.
    """
    answers = {
        name: _sample(run(), every) for name, run in contenders.items() if name not in (SCAN, IDLE)
    }
    first = next(iter(answers.values()))
    for name, answer in answers.items():
        if first.dtype.kind == "f":
            np.testing.assert_allclose(answer, first, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(answer, first, err_msg=name)
    rounds = [{name: seconds(run) for name, run in contenders.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in contenders}


def report(workload: str, times: Mapping[str, float]) -> None:
    """Print the times, and each as a multiple of that of the contender called bigops."""
    parts = (f"{who} {s:.2f} s ({s / times['bigops']:.2f}x)" for who, s in times.items())
    print(f"{workload}: {', '.join(parts)}", flush=True)


def _sample(result: Any, every: int) -> np.ndarray:
    if not isinstance(result, DataFrame):
        return np.asarray(result)
    rows = sorted(result.where(f"id % {every} = 0").select("id", "y").collect())
    assert rows, "no row was compared"
    try:
        return np.array([row.y for row in rows])
    except ValueError:  # Ragged answers are compared as text.
        return np.array([str(row.y) for row in rows])
