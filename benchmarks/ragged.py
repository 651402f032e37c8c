"""Rows of 599 lengths beside the same items in rows of one length, in memory on one thread.

    python benchmarks/ragged.py [--rows 2995] [--repeats 20]

The rows come as an Arrow table, as they do in a worker.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

import bigops as bo

WORDS = 30_000
rng = np.random.default_rng(0)
TABLE, WEIGHTS = (rng.standard_normal(s, np.float32) for s in [(WORDS, 64), (64, 64)])
ids = bo.Input("ids", "int64", (None,))


def embed() -> Any:
    return bo.take(TABLE, ids, axis=0)


def attend(vectors: Any) -> Any:
    return bo.sum(bo.softmax(vectors @ WEIGHTS[0])[:, None] * vectors, axis=0)


WORKLOADS: dict[str, Callable[[], Any]] = {
    "a sum": lambda: bo.sum(bo.tanh(bo.cast(ids, "float32") / WORDS) * 2 + 1),
    "a lookup": lambda: bo.sum(bo.lookup(ids, np.arange(0, WORDS, 2), TABLE[::2, 0], 0.0)),
    "a mean of embeddings": lambda: bo.mean(embed(), axis=0),
    "a layer and a mean": lambda: bo.mean(bo.relu(embed() @ WEIGHTS), axis=0),
    "attention pooling": lambda: attend(embed()),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=2995)
    parser.add_argument("--repeats", type=int, default=20)
    args = parser.parse_args()
    many = rng.permutation(np.arange(args.rows) % 599 + 1)
    lengths = {"one length": np.full(args.rows, many.sum() // args.rows), "599 lengths": many}
    items = pa.array(rng.integers(WORDS, size=many.sum()))
    tables = {
        name: pa.table({"ids": pa.ListArray.from_arrays(np.append(0, sizes.cumsum()), items)})
        for name, sizes in lengths.items()
    }
    for name, build in WORKLOADS.items():
        graph, best = bo.Graph([ids], {"y": build()}), dict.fromkeys(tables, np.inf)
        for _ in range(args.repeats):
            for kind, table in tables.items():
                start = time.perf_counter()
                graph.run(table, threads=1)
                best[kind] = min(best[kind], 1000 * (time.perf_counter() - start))
        even, ragged = best.values()
        print(
            f"{name}: {even:.1f} ms with one length, {ragged:.1f} ms with 599 ({ragged / even:.2f})"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
