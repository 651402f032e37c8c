"""bigops over Spark Connect, beside bigops on a classic session.

    python benchmarks/connect.py [WORKLOAD ...] [--scale 0.5] [--repeats 3]

One application serves both, and the client is another process. A time includes building the
query. Both must give the same answers first.
"""

from __future__ import annotations

import argparse
import multiprocessing
import socket
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from harness import Contenders, _sample, seconds, session  # isort: skip

import numpy as np
import pandas as pd
import workloads
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from workloads import OURS, Bench

import bigops as bo

TARGET = 1.2


def on_floats(bench: Bench, rows: int, count: int, fit: Callable[..., Any]) -> Contenders:
    def make(rng: Any, size: int) -> dict[str, Any]:
        return {f"c{i}": rng.standard_normal(size, np.float32) for i in range(count)}

    df, rng = bench.read(bench.parquet(f"floats{count}", rows, make)), np.random.default_rng(0)
    table = pd.DataFrame(make(rng, 5000))
    label = np.sin(table.to_numpy() @ rng.normal(size=(count, 8)) / 3).sum(1) > 0
    graph = bo.import_model(fit(table, label))
    return {OURS: lambda: graph.transform(df).withColumn("y", F.col("probability")[1])}


def forest(bench: Bench) -> Contenders:
    """XGBoost, 200 trees of depth 6, on 2,000,000 rows of 30"""
    from xgboost import XGBClassifier

    return on_floats(bench, 2_000_000, 30, XGBClassifier(n_estimators=200, n_jobs=1).fit)


def sparse(bench: Bench) -> Contenders:
    """A logistic regression that has weights for 20 of 200 columns, on 1,000,000 rows"""
    from sklearn.linear_model import LogisticRegression

    def fit(table: pd.DataFrame, label: Any) -> Any:
        model = LogisticRegression().fit(table, label)
        model.coef_[0, 20:] = 0
        return model

    return on_floats(bench, 1_000_000, 200, fit)


def vocabulary(bench: Bench) -> Contenders:
    """The positions of 10,000,000 strings among 50,000"""
    words, word = np.array([f"word {i}" for i in range(60_000)]), bo.Input("word", "string")
    path = bench.parquet("words", 10_000_000, lambda rng, size: {"word": rng.choice(words, size)})
    df, position = bench.read(path), bo.lookup(word, words[:50_000], np.arange(50_000), -1)
    return {OURS: lambda: bo.Graph([word], {"y": position}).transform(df)}


SHARED = (workloads.pipeline, workloads.mlp, workloads.cascade, workloads.chain)
WORKLOADS = {fn.__name__: fn for fn in (forest, sparse, vocabulary, *SHARED)}
_queries: dict[str, Callable[[], Any]] = {}  # Of this process.


def connect(address: str) -> None:
    SparkSession.builder.remote(address).getOrCreate()


def prepare(name: str, folder: Path, scale: float) -> np.ndarray:
    """Some of the answers. The first process to get here writes the data."""
    _queries[name] = WORKLOADS[name](Bench(SparkSession.active(), folder, scale))[OURS]
    return _sample(_queries[name](), 997)


def time_query(name: str) -> float:
    return seconds(_queries[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serving = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
    }
    spark, spawn = session(**serving), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as client:
        client.submit(connect, f"sc://127.0.0.1:{port}").result()
        for name in args.names or WORKLOADS:
            given = name, Path(folder), args.scale
            wanted = prepare(*given)
            np.testing.assert_allclose(client.submit(prepare, *given).result(), wanted, atol=1e-5)
            rounds = [
                (time_query(name), client.submit(time_query, name).result())
                for _ in range(args.repeats)
            ]
            classic, remote = np.min(rounds, axis=0)
            ratio = f"{remote / classic:.2f}x, target {TARGET}x"
            print(f"{name}: classic {classic:.2f} s, Connect {remote:.2f} s ({ratio})", flush=True)
        client.submit(disconnect).result()
    spark.stop()


def disconnect() -> None:
    SparkSession.active().stop()


if __name__ == "__main__":
    main()
