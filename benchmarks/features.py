"""Feature columns against the per-row Python UDF that a user would otherwise write.

python benchmarks/features.py [--rows N] [--repeats N] [WORKLOAD ...]
"""

from __future__ import annotations

import argparse
import bisect
import itertools
import struct
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from harness import IDLE, SCAN, race, report, session
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from bigops import Module, Value, nn, ops

WORDS = [f"tag-{i}" for i in range(0, 5000, 2)]
POSITIONS = {word: i for i, word in enumerate(WORDS)}
EDGES = [10, 18, 25, 30, 35, 40, 45, 50, 55, 60, 65]
SEED = 0xF7CA7FD2


def murmur(text: str, state: int = SEED) -> int:
    """BigDL's hash. No Python package has it, since it reads UTF-16 units in pairs."""
    data = text.encode("utf-16-be")
    for block in struct.unpack_from(f">{len(data) // 4}I", data):
        block = block * 0xCC9E2D51 & 0xFFFFFFFF
        state ^= (block << 15 | block >> 17) * 0x1B873593 & 0xFFFFFFFF
        state = (state << 13 | state >> 19) * 5 + 0xE6546B64 & 0xFFFFFFFF
    if len(data) % 4:
        block = (data[-2] << 8 | data[-1]) * 0xCC9E2D51 & 0xFFFFFFFF
        state ^= (block << 15 | block >> 17) * 0x1B873593 & 0xFFFFFFFF
    state ^= len(data) // 2
    state = (state ^ state >> 16) * 0x85EBCA6B & 0xFFFFFFFF
    state = (state ^ state >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
    return state ^ state >> 16


def bucket(state: int, size: int) -> int:
    return (state - 2 * (state & 0x80000000)) % size


def hashed(cell: str) -> list[int]:
    return [bucket(murmur(token), 1000) for token in cell.split(",")]


def crossed(first: str, second: str) -> list[int]:
    pairs = itertools.product(map(murmur, first.split(",")[::-1]), second.split(","))
    return [bucket(murmur(token, state), 1000) for state, token in pairs]


def looked_up(cell: str) -> list[int]:
    return [POSITIONS[token] for token in cell.split(",") if token in POSITIONS]


def looked_up_or_hashed(cell: str) -> list[int]:
    return [
        POSITIONS[token] if token in POSITIONS else len(WORDS) + bucket(murmur(token), 100)
        for token in cell.split(",")
    ]


def counted(ids: list[int]) -> list[float]:
    dense = [0.0] * 16
    for each in ids:
        dense[each] += 1
    return dense


def parsed(cell: str) -> list[float]:
    dense = [0.0] * 16
    for pair in reversed(cell.split(",")):
        key, value = pair.split(":")
        dense[int(key)] = float(value)
    return dense


def wide_row(tags: str, city: str, age: float) -> list[int]:
    return [*looked_up(tags), *hashed(city), *crossed(tags, city), bisect.bisect(EDGES, age)]


class Wide(Module):
    """The ids of a wide model: a vocabulary, a hash, a cross and a bucket."""

    def build(self, tags: Value, city: Value, age: Value) -> Value:
        return ops.JoinTable(0)(
            ops.CategoricalColVocaList(WORDS)(tags),
            ops.CategoricalColHashBucket(1000)(city),
            ops.CrossCol(1000)(tags, city),
            ops.BucketizedCol(EDGES)(age)[None],
        )


class Workload(NamedTuple):
    module: Module
    inputs: list[Any]
    per_row: Callable[..., Any]
    returns: str


WORKLOADS = {
    "wide": Workload(Wide(), ["tags", "city", "age"], wide_row, "array<int>"),
    "hash": Workload(ops.CategoricalColHashBucket(1000), ["tags"], hashed, "array<int>"),
    "cross": Workload(ops.CrossCol(1000), ["tags", "city"], crossed, "array<int>"),
    "vocabulary": Workload(ops.CategoricalColVocaList(WORDS), ["tags"], looked_up, "array<int>"),
    "vocabulary_oov": Workload(
        ops.CategoricalColVocaList(WORDS, num_oov_buckets=100),
        ["tags"],
        looked_up_or_hashed,
        "array<int>",
    ),
    "bucketize": Workload(ops.BucketizedCol(EDGES), ["age"], partial(bisect.bisect, EDGES), "int"),
    "indicator": Workload(ops.IndicatorCol(16), ["ids"], counted, "array<float>"),
    "pairs": Workload(ops.Kv2Tensor(fea_len=16), ["pairs"], parsed, "array<float>"),
    "join": Workload(ops.MkString(), ["ids"], lambda ids: ",".join(map(str, ids)), "string"),
    "substring": Workload(
        nn.Sequential(lambda x: ops.Substr()(x, 2, 6)),
        ["tags"],
        lambda text: text.encode()[2:8].decode(),
        "string",
    ),
}


def table(spark: SparkSession, rows: int, path: str) -> DataFrame:
    """One to five tags, ids and pairs in each row, as Parquet."""

    def several(item: str) -> str:
        return f"transform(sequence(0, pmod(hash(id), 5)), i -> {item})"

    spark.range(rows, numPartitions=2).selectExpr(
        "id",
        "pmod(hash(id, 1), 9000) / 100 AS age",
        "concat('city-', pmod(hash(id, 2), 300)) AS city",
        "array_join(" + several("concat('tag-', pmod(hash(id, i), 5000))") + ", ',') AS tags",
        several("pmod(hash(i, id), 16)") + " AS ids",
        "array_join("
        + several("concat(pmod(hash(id, i), 16), ':', pmod(hash(i, id), 999) / 8)")
        + ", ',') AS pairs",
    ).write.parquet(path)
    return spark.read.parquet(path)


def measure(df: DataFrame, name: str, repeats: int) -> None:
    module, inputs, per_row, returns = WORKLOADS[name]
    udf = F.udf(per_row, returns)
    ready = df.select(udf(*inputs)).limit(10_000).toArrow()[0].combine_chunks()

    @F.arrow_udf(returns)
    def idle(*columns: pa.Array) -> pa.Array:
        """The cost of the trip to Python and back, with no work done there."""
        return ready[: len(columns[0])]

    contenders = {
        "bigops": lambda: module.transform(df, inputs, ["y"]),
        "Python UDF": lambda: df.withColumn("y", udf(*inputs)),
        IDLE: lambda: df.withColumn("y", idle(*inputs)),
        SCAN: lambda: df.withColumn("y", F.struct(*inputs)),
    }
    report(name, race(contenders, repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        df = table(session(), options.rows, f"{folder}/rows")
        for name in options.workloads:
            measure(df, name, options.repeats)


if __name__ == "__main__":
    main()
