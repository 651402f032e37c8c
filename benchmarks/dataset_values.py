"""Dataset values beside Spark's window functions and Spark ML. Each run fits and applies.

python benchmarks/dataset_values.py zscore [--rows N] [--keys N] [--repeats N]
python benchmarks/dataset_values.py pipeline [--rows N] [--repeats N]
"""

from __future__ import annotations

import argparse
import tempfile

import numpy as np
from harness import race, report, seconds, session
from pyspark.ml import Pipeline
from pyspark.ml.feature import QuantileDiscretizer, StandardScaler, StringIndexer, VectorAssembler
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

import bigops as bo

WORDS = {"country": 50, "shop": 2_000, "item": 50_000}  # How many values each column may have.
NUMBERS = ["age", "price", "visits", "score"]
BUCKETS = 10
TOLERANCE = 0.001  # QuantileDiscretizer's default.


def stored(spark: SparkSession, rows: int, columns: dict[str, Column], path: str) -> DataFrame:
    spark.range(rows, numPartitions=2).withColumns(columns).write.parquet(path)
    return spark.read.parquet(path)


def zscore(spark: SparkSession, options: argparse.Namespace, path: str) -> None:
    columns = {"key": F.pmod(F.xxhash64("id"), F.lit(options.keys)), "x": F.randn(1)}
    df = stored(spark, options.rows or 20_000_000, columns, path)
    key, x = bo.Input("key", "int64"), bo.Input("x", "float64")
    graph = bo.Graph([key, x], {"y": bo.rows.standardize(x, by=key)})

    def windows() -> DataFrame:
        window = Window.partitionBy("key")
        centred, spread = F.col("x") - F.avg("x").over(window), F.stddev_pop("x").over(window)
        return df.withColumn("y", F.coalesce(F.try_divide(centred, spread), F.lit(0.0)))

    times = race({"bigops": lambda: graph.transform(df), "windows": windows}, options.repeats)
    report(f"z-score by {options.keys:,} keys", times)


def features(tolerance: float) -> bo.Graph:
    words = [bo.Input(name, "string") for name in WORDS]
    numbers = [bo.Input(name, "float64") for name in NUMBERS]
    made = [
        *map(bo.rows.encode, words),
        *(bo.rows.bucket(x, BUCKETS, tolerance=tolerance) for x in numbers),
        *map(bo.rows.standardize, numbers),
    ]
    return bo.Graph([*words, *numbers], {"y": bo.T(*made)})


def spark_ml(df: DataFrame) -> DataFrame:
    ids, buckets = [f"{name}_id" for name in WORDS], [f"{name}_bucket" for name in NUMBERS]
    stages = [
        StringIndexer(inputCols=list(WORDS), outputCols=ids, handleInvalid="keep"),
        QuantileDiscretizer(inputCols=NUMBERS, outputCols=buckets, numBuckets=BUCKETS),
        VectorAssembler(inputCols=NUMBERS, outputCol="numbers"),
        StandardScaler(inputCol="numbers", outputCol="scaled", withMean=True),
    ]
    made = Pipeline(stages=stages).fit(df).transform(df)
    return made.withColumn("y", F.struct(*ids, *buckets, "scaled"))


def pipeline(spark: SparkSession, options: argparse.Namespace, path: str) -> None:
    columns = {
        name: F.concat(F.lit(f"{name}-"), (F.rand(i) ** 3 * count).cast("int"))
        for i, (name, count) in enumerate(WORDS.items())
    } | {name: F.exp(F.randn(10 + i) / (i + 1)) for i, name in enumerate(NUMBERS)}
    df = stored(spark, options.rows or 5_000_000, columns, path)
    contenders = {
        "bigops": lambda: features(TOLERANCE).transform(df),
        "bigops, exact": lambda: features(0).transform(df),
        "Spark ML": lambda: spark_ml(df),
    }
    *ours, theirs = (
        np.array(
            [
                np.hstack(row.y)
                for row in sorted(run().where("id % 997 = 0").select("id", "y").collect())
            ]
        )
        for run in contenders.values()
    )
    for found in ours:
        ids, buckets, scaled = np.split(found - theirs, [len(WORDS), -len(NUMBERS)], axis=1)
        # Spark ML's edges are approximate, and it divides by the sample's deviation.
        assert not ids.any() and buckets.astype(bool).mean() < 0.02 and abs(scaled).max() < 1e-3
    rounds = [
        {name: seconds(run) for name, run in contenders.items()} for _ in range(options.repeats)
    ]
    report("pipeline", {name: min(times[name] for times in rounds) for name in contenders})


def main() -> None:
    workloads = {"zscore": zscore, "pipeline": pipeline}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=workloads)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--keys", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        workloads[options.workload](session(), options, f"{folder}/rows")


if __name__ == "__main__":
    main()
