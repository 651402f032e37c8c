"""The planner's cost model beside measurements, in nanoseconds of one core for one row.

    python benchmarks/costs.py [PROBE ...] [--scale 1.0]

Each probe loads one rate of bigops/planner/costs.py, and runs on each engine that can express it.
The time to read the same cached column is taken off.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness import seconds, session  # isort: skip

import numpy as np
from pyspark.sql import DataFrame, SparkSession

import bigops as bo
from bigops.interop.classical.trees import Tree, tree_scores
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import bind
from bigops.spark.plans import plan_function

CORES, WIDTH, WORDS = 2, 128, 1000
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Probe:
    column: str
    rows: int
    build: Callable[[Any], Any]


def dense(*sizes: int) -> Callable[[Any], Any]:
    def build(x: Any) -> Any:
        for shape in zip((WIDTH, *sizes), sizes, strict=False):
            x = x @ rng.standard_normal(shape, np.float32) + 1
        return bo.max(x)

    return build


def forest(trees: int, depth: int) -> Callable[[Any], Any]:
    def tree() -> Tree:
        places = np.arange(2 ** (depth + 1) - 1)
        left = np.where(places < len(places) // 2, 2 * places + 1, -1)
        tests = rng.integers(WIDTH, size=len(places)), rng.uniform(-2, 2, len(places)).round(2)
        return Tree(left, left + 1, *tests, value=rng.standard_normal(len(places)))

    return lambda x: tree_scores(x, [tree() for _ in range(trees)], 1, "float32")[0]


PROBES = {
    "stage": Probe("number", 4_000_000, lambda x: x + 1),
    "text": Probe(
        "word", 2_000_000, lambda x: bo.lookup(x, np.arange(WORDS).astype(str), range(WORDS), 0)
    ),
    "array in": Probe("array", 300_000, lambda x: x[0]),
    "packed in": Probe("packed", 300_000, lambda x: x[0]),
    "array out": Probe("packed", 300_000, lambda x: x + 1),
    "transcendental": Probe("packed", 300_000, lambda x: bo.max(bo.tanh(x))),
    "small product": Probe("packed", 300_000, dense(256)),
    "middle product": Probe("packed", 100_000, dense(256, 512)),
    "large product": Probe("packed", 20_000, dense(1024, 1024)),
    "small forest": Probe("packed", 300_000, forest(200, 6)),
    "middle forest": Probe("packed", 200_000, forest(200, 9)),
    "large forest": Probe("packed", 100_000, forest(200, 12)),
}


def table(spark: SparkSession, column: str, rows: int) -> tuple[DataFrame, bo.Input]:
    cells = {"number": "float(id)", "word": f"string(id % {WORDS})"}
    array = f"transform(sequence(1, {WIDTH}), i -> float(hash(id, i) / 1e9))"
    df = spark.range(rows, numPartitions=CORES).selectExpr("id", f"{cells.get(column, array)} x")
    df = bo.pack(df, "x", "float32", (WIDTH,)) if column == "packed" else df
    dtype, shape = "string" if column == "word" else "float32", () if column in cells else (WIDTH,)
    return df.cache(), bo.Input("x", dtype, shape)


def measure(spark: SparkSession, probe: Probe, scale: float) -> str:
    df, x = table(spark, probe.column, rows := int(probe.rows * scale))
    graph, found = bo.Graph([x], {"y": probe.build(x)}), []

    def nanoseconds(query: DataFrame) -> float:
        return min(seconds(lambda: query) for _ in range(3)) * CORES / rows * 1e9

    reading = nanoseconds(df.selectExpr("id", "isnull(x) y"))
    for engine in ("jvm", "arrow"):
        sources = bind(graph._signature, df, None)
        plan = plan_function(df, graph._function, sources, Settings(engine=engine)).plan
        taken = nanoseconds(graph.transform(df, engine=engine)) - reading
        found.append(f"{engine} {taken:,.0f} (model {plan.cost:,.0f})")
    df.unpersist()
    return ", ".join(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="PROBE", help=", ".join(PROBES))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    args, spark = parser.parse_args(), session()
    for name in args.names or PROBES:
        print(f"{name}: {measure(spark, PROBES[name], args.scale)}", flush=True)


if __name__ == "__main__":
    main()
