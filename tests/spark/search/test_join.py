import datetime
import decimal

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import bigops as bo
from bigops.spark.search import join
from bigops.spark.session import own_errors
from tests.spark.helpers import configured, frame

NAN = float("nan")


def matches(df, *names):
    found = {}
    for row in df.select("i", "rank", *names).collect():
        found.setdefault(row[0], []).append(row[1:])
    return found


@pytest.mark.parametrize(("metric", "partitions"), [("dot", 1), ("euclidean", 5)])
def test_ties_go_to_the_item_that_sorts_first(spark, metric, partitions, monkeypatch):
    monkeypatch.setattr(join, "_BLOCK_MATCHES", 4 * 8 * partitions // 2)
    monkeypatch.setattr(join, "count_cores", lambda spark: 4)
    rng = np.random.default_rng(0)
    a, b, names = rng.integers(-1, 2, (30, 3)), rng.integers(-1, 2, (99, 3)), rng.permutation(99)
    queries = frame(spark, "embedding array<int>", a.tolist(), partitions=partitions)
    items = frame(
        spark, "name int, embedding array<long>", names.tolist(), b.tolist(), partitions=partitions
    )
    with configured(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": "7"}):
        found = matches(
            bo.nearest(queries, items.drop("i"), 4, metric=metric), "item.name", "score"
        )
    scores = a @ b.T if metric == "dot" else np.linalg.norm(a[:, None] - b, axis=2)
    for i, row in enumerate(scores):
        best = np.lexsort((names, -row if metric == "dot" else row))[:4]
        assert found[i] == [(rank, names[at], row[at]) for rank, at in enumerate(best, 1)]


def test_null_and_bad_vectors_lose_no_query(spark):
    odd = [None, [], [NAN, 1.0], [1.0, None], [float("inf"), 0.0]]
    queries = frame(spark, "v array<float>", [*odd, [0.0, 0.0], [0.0, 2.0], [1.0] * 3])
    items = frame(spark, "v array<double>", [*odd, [3.0, 4.0], [0.0, 0.0], [1.0] * 4])
    found = matches(
        bo.nearest(queries, items, 9, "v", on_error="null"), "item.i", "score", "_error"
    )
    assert found.pop(0) == [(None,) * 4]
    assert found.pop(5) == [(1, 5, 0, None), (2, 6, 0, None)]
    assert found.pop(6) == [(1, 5, 0.8, None), (2, 6, 0, None)]
    causes = {1: "an empty array", 2: "NaN", 3: "a null inside", 4: "infinity", 7: "shape [3]"}
    assert found.keys() == causes.keys()
    for i, ((*nulls, message),) in found.items():
        assert nulls == [None] * 3 and causes[i] in message

    empty = bo.nearest(queries.where("i = 6"), items.where("i < 0"), 2, "v")
    assert matches(empty, "item", "score") == {6: [(None,) * 3]}
    message = r"'items.v': expected shape \[4\], found \[2\] in column 'queries.v'"
    with pytest.raises(bo.BadRowError, match=message), own_errors():
        bo.nearest(queries.where("i = 6"), items.where("i > 4"), 1, "v").collect()


def test_any_vectors_names_and_other_columns(spark):
    vectors = [Vectors.sparse(3, {2: 5.0}), Vectors.dense(2, 0, 0), None]
    when, price = datetime.datetime(2020, 1, 2, 3, 4), decimal.Decimal("1.50")
    rows = [(i, v, {"a": i}, when, price, None if i else 2**62 + 1) for i, v in enumerate(vectors)]
    queries = spark.createDataFrame(rows, ["i", "my.v`", "tags", "id", "query", "step"])
    queries = queries.select("*", F.lit(None).alias("void"), F.col("query").alias("id"))
    items = spark.sql(
        "SELECT *, named_struct('x', array(id)) AS `a.b`, 1 AS score FROM VALUES "
        "(7, map(1, 'x'), array(0, 0, 9)), (8, map(2, 'y'), array(1, 0, 0)) AS t(id, m, `E x`)"
    )
    items = bo.pack(items, "E x", "uint8", (3,)).withMetadata("id", {"unit": "none"})
    found = bo.nearest(queries, items, 1, on=("my.v`", "e X"))
    assert found.columns == [*queries.columns, "item", "score", "rank"]
    assert found.schema["item"].dataType["id"].metadata == {"unit": "none"}
    assert found.schema["item"].dataType.names == ["id", "m", "a.b", "score"]
    got = sorted(found.collect(), key=lambda row: row.i)
    assert [row[:-3] for row in got] == [tuple(row) for row in queries.collect()]
    assert [row[-3:] for row in got] == [
        ((7, {1: "x"}, ([7],), 1), 1, 1),
        ((8, {2: "y"}, ([8],), 1), 1, 1),
        (None, None, None),
    ]


def test_mistakes_are_refused_on_the_driver(spark):
    df = spark.sql("SELECT 1 AS id, array(1f, 2f) AS embedding, 'a' AS text, X'00' AS raw")
    df = df.withColumn("embedding", df.embedding.cast("array<float>"))
    sized = [
        df.withMetadata("embedding", {"bigops": {"version": 1, "dtype": "float32", "shape": [n]}})
        for n in (2, 3)
    ]
    stream = spark.readStream.format("rate").load()
    for message, arguments in {
        "k is how many": (df, df, 0),
        "but got 1.5": (df, df, 1.5),
        "metric='l1'": (df, df, 1, "embedding", "l1"),
        "a pair of names": (df, df, 1, ["a", "b", "c"]),
        "items have no one column 'v'": (df, df, 1, ("embedding", "v")),
        "'text' of the queries is string": (df, df, 1, "text"),
        "'raw' of the items is bytes": (df, df, 1, ("embedding", "raw")),
        "column 'Rank'": (df.withColumn("Rank", df.id), df, 1),
        "no column but": (df, df.select("embedding"), 1),
        "the same model": (*sized, 1),
        "foreachBatch": (stream, df, 1),
        "Expected a Spark DataFrame": (df, [[1.0]], 1),
    }.items():
        with pytest.raises(bo.GraphError, match=message):
            bo.nearest(*arguments)
