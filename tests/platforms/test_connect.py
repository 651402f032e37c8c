"""Dataset values over Spark Connect, on separate executors."""

import numpy as np
from pyspark.sql import functions as F

import bigops as bo


def by_every_route(spark):
    from unittest import mock

    from bigops.spark.reduce import tables

    i, x = bo.Input("id", "int64"), bo.Input("x", "float64")
    outputs = {
        "median": bo.rows.quantile(x, 0.5),
        "small": bo.rows.sum(x, by=i % 2),
        "window": bo.rows.max(x, by=i % 5),
        "joined": bo.rows.quantile(x, 0.5, by=i % 4),
    }
    df = spark.range(20).repartition("id").withColumn("x", F.col("id") * F.col("id") / 1)
    with mock.patch.object(tables, "MOST_LOOKED_UP", 2):
        rows = bo.Graph([i, x], outputs).transform(df).collect()
    return [row[2:] for row in sorted(rows)]


def test_a_tree_merge_a_lookup_a_window_and_a_join(client):
    x = np.arange(20.0) ** 2
    expected = [
        (np.median(x), x[i % 2 :: 2].sum(), x[i % 5 :: 5].max(), np.median(x[i % 4 :: 4]))
        for i in range(20)
    ]
    assert client(by_every_route) == expected
