"""bo.nearest, beside a scan with torch.topk, and beside Spark's cross join with a window.

The cross join gets all the items and a few of the queries, and its time is scaled to all of them.
The torch peer holds the queries on the driver and in each task, which bo.nearest may not.

    python benchmarks/nearest.py [--queries N] [--items N] [--size N] [-k N] [--joined N]
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import as_block, as_lists, race, report, seconds, session  # Sets the thread counts.

# isort: split
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

import bigops as bo


def unit_vectors(spark: SparkSession, folder: Path, rows: int, size: int, seed: int) -> DataFrame:
    rng = np.random.default_rng(seed)
    folder.mkdir()
    for i, ids in enumerate(np.array_split(np.arange(rows), 8)):
        x = rng.standard_normal((len(ids), size), np.float32)
        x /= np.linalg.norm(x, axis=1, keepdims=True)
        table = pa.table({"id": ids, "embedding": as_lists(x)})
        pq.write_table(table, folder / f"{i}.parquet", use_dictionary=False, row_group_size=10_000)
    return spark.read.parquet(str(folder))


def keep_best(pairs: DataFrame, k: int) -> DataFrame:
    rank = F.row_number().over(Window.partitionBy("id").orderBy(F.desc("score"), "item"))
    return pairs.withColumn("rank", rank).where(F.col("rank") <= k)


def as_answers(ranked: DataFrame, k: int) -> DataFrame:
    """Scores by query and rank. Float32 may swap two items whose scores are nearly equal."""
    return ranked.select((F.col("id") * k + F.col("rank")).alias("id"), F.col("score").alias("y"))


def with_torch(queries: DataFrame, items: DataFrame, k: int) -> DataFrame:
    table = queries.toArrow().combine_chunks().to_batches()[0]
    shared = items.sparkSession.sparkContext.broadcast((np.array(table[0]), as_block(table[1])))

    def search(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        import torch

        torch.set_num_threads(1)
        ids, asked = map(torch.tensor, shared.value)
        scores, names = torch.empty(len(ids), 0), torch.empty(len(ids), 0, dtype=torch.int64)
        for batch in batches:
            own = torch.tensor(batch[0].to_numpy())
            offered = torch.tensor(batch[1].flatten().to_numpy()).reshape(len(own), -1)
            found = [(some @ offered.T).topk(min(k, len(own))) for some in asked.split(512)]
            scores = torch.cat([scores, torch.cat([top.values for top in found])], 1)
            names = torch.cat([names, own[torch.cat([top.indices for top in found])]], 1)
            scores, best = scores.topk(min(k, scores.shape[1]))
            names = names.gather(1, best)
        columns = [ids.repeat_interleave(scores.shape[1]), names.ravel(), scores.ravel()]
        yield pa.RecordBatch.from_arrays([x.numpy() for x in columns], ["id", "item", "score"])

    return keep_best(items.mapInArrow(search, "id long, item long, score float"), k)


def with_cross_join(queries: DataFrame, items: DataFrame, k: int) -> DataFrame:
    pairs = items.toDF("item", "other").crossJoin(F.broadcast(queries))
    dot = "aggregate(zip_with(embedding, other, (a, b) -> a * b), 0d, (sum, x) -> sum + x)"
    return keep_best(pairs.select("id", "item", F.expr(dot).alias("score")), k)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--queries", type=int, default=10_000)
    parser.add_argument("--items", type=int, default=500_000)
    parser.add_argument("--size", type=int, default=384, help="of a vector")
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--joined", type=int, default=4, help="queries for the cross join")
    parser.add_argument("--repeats", type=int, default=1)
    args, spark = parser.parse_args(), session()
    with tempfile.TemporaryDirectory() as folder:
        queries = unit_vectors(spark, Path(folder, "queries"), args.queries, args.size, 0)
        items, k = unit_vectors(spark, Path(folder, "items"), args.items, args.size, 1), args.k

        def contenders(queries: DataFrame, items: DataFrame) -> dict:
            return {
                "bigops": lambda: as_answers(bo.nearest(queries, items, k), k),
                "torch.topk": lambda: as_answers(with_torch(queries, items, k), k),
                "cross join": lambda: as_answers(with_cross_join(queries, items, k), k),
            }

        def first(df: DataFrame, count: int) -> DataFrame:
            return df.where(F.col("id") < count)

        race(contenders(first(queries, 8), first(items, 30_000)), 1, every=1, tolerance=1e-5)
        whole = contenders(queries, items)
        del whole["cross join"]
        rounds = [{who: seconds(run) for who, run in whole.items()} for _ in range(args.repeats)]
        times = {who: min(found[who] for found in rounds) for who in whole}
        # The difference leaves out the scan, which more queries would not repeat.
        one, more = (
            seconds(contenders(first(queries, count), items)["cross join"])
            for count in (1, 1 + args.joined)
        )
        times["cross join, scaled"] = one + (more - one) / args.joined * (args.queries - 1)
        report(f"nearest, {args.queries:,} x {args.items:,} x {args.size}", times)


if __name__ == "__main__":
    main()
