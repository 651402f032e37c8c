"""Time to equal held-out accuracy, against MLlib.

The rows are scikit-learn's digits, shifted and with noise; held-out rows come from other images.
MLlib runs for several budgets of iterations. For each, bigops gets the fewest epochs that reach
MLlib's accuracy, and is timed from the same cached DataFrame of vectors, its own packing included.

    python benchmarks/training.py [logistic] [mlp] [memory] [--rows N] [--iterations N ...]
"""

from __future__ import annotations

import argparse
import functools
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import as_lists, report, session  # Sets the thread counts, so it comes first.

# isort: split
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.classification import LogisticRegression, MultilayerPerceptronClassifier
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession
from sklearn.datasets import load_digits

import bigops as bo
from bigops import nn
from bigops.ml import GraphClassifier

HIDDEN = 64
EPOCHS = (1, 2, 3, 4, 6, 8, 12, 16)
TOLERANCE = 0.002  # Accuracies this close count as equal: it is their standard error.


def digits(spark: SparkSession, folder: Path, rows: int, held_out: bool) -> DataFrame:
    rng, known = np.random.default_rng(rows), load_digits()
    images = rng.choice(np.flatnonzero((np.arange(len(known.data)) % 5 == 0) == held_out), rows)
    framed = np.pad(known.images / 16, [(0, 0), (1, 1), (1, 1)]).astype(np.float32)
    shifts = np.lib.stride_tricks.sliding_window_view(framed, (8, 8), (1, 2))
    down, right = rng.integers(3, size=(2, rows))
    pixels = shifts[images, down, right].reshape(rows, 64)
    pixels += 0.2 * rng.standard_normal(pixels.shape, np.float32)
    path = folder / f"{rows}-{held_out}.parquet"
    table = pa.table({"pixels": as_lists(pixels), "label": known.target[images].astype(float)})
    pq.write_table(table, path)
    df = spark.read.parquet(str(path)).select(array_to_vector("pixels").alias("features"), "label")
    df = df.repartition(spark.sparkContext.defaultParallelism).cache()
    df.count()
    return df


def peer(model: str, iterations: int) -> Any:
    if model == "logistic":
        return LogisticRegression(maxIter=iterations)
    return MultilayerPerceptronClassifier(layers=[64, HIDDEN, 10], maxIter=iterations, seed=0)


def ours(model: str, epochs: int) -> GraphClassifier:
    """The same network as the peer's, whose hidden layer is a sigmoid."""
    x, network = bo.Input("features", "float32", 64), nn.Sequential(nn.Linear(64, 10, seed=0))
    if model == "mlp":
        network = nn.Sequential(
            nn.Linear(64, HIDDEN, seed=0), nn.Sigmoid(), nn.Linear(HIDDEN, 10, seed=1)
        )
    graph = bo.Graph([x], {"logits": network(x)})
    return GraphClassifier(graph, maxIter=epochs, batchSize=256, learningRate=0.01)


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def compare(model: str, train: DataFrame, test: DataFrame, budgets: list[int]) -> None:
    evaluator = MulticlassClassificationEvaluator(metricName="accuracy")

    @functools.cache
    def run(make: Callable[[str, int], Any], budget: int) -> tuple[float, float]:
        seconds, fitted = timed(lambda: make(model, budget).fit(train))
        return seconds, evaluator.evaluate(fitted.transform(test))

    for warm_up in (peer(model, 10), ours(model, 2)):
        warm_up.fit(train)
    for iterations in budgets:
        peer_seconds, target = run(peer, iterations)
        epochs = next((n for n in EPOCHS if run(ours, n)[1] >= target - TOLERANCE), EPOCHS[-1])
        seconds, accuracy = run(ours, epochs)
        outcome = "" if accuracy >= target - TOLERANCE else ", NOT REACHED"
        title = f"{model}, {iterations} iterations {target:.2%}, {epochs} epochs {accuracy:.2%}"
        report(title + outcome, {"MLlib": peer_seconds, "bigops": seconds})


def driver_memory(spark: SparkSession, folder: Path, rows: int) -> None:
    for count in (rows // 10, rows // 10, rows):  # The first run also pays for imports.
        df = digits(spark, folder, count, held_out=False)
        tracemalloc.start()
        ours("mlp", 2).fit(df)
        print(f"memory: {count:,} rows, peak {tracemalloc.get_traced_memory()[1] / 1e6:.2f} MB")
        tracemalloc.stop()
        df.unpersist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["logistic", "mlp", "memory"])
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--iterations", type=int, nargs="+", default=[10, 30, 100])
    args, spark = parser.parse_args(), session()
    if unknown := set(args.workloads) - {"logistic", "mlp", "memory"}:
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if models := [model for model in args.workloads if model != "memory"]:
            train, test = (
                digits(spark, folder, args.rows, False),
                digits(spark, folder, 40_000, True),
            )
            for model in models:
                compare(model, train, test, args.iterations)
        if "memory" in args.workloads:
            driver_memory(spark, folder, args.rows)


if __name__ == "__main__":
    main()
