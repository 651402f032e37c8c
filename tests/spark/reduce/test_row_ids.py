"""A target encoding's folds on Spark."""

import numpy as np
import pytest
from pyspark.sql import functions as F

import bigops as bo


@pytest.mark.parametrize("engine", ["auto", "arrow"])
def test_equal_rows_keep_their_folds_in_any_partitions_and_the_rows_their_order(spark, engine):
    key, label = bo.Input("key", "int64"), bo.Input("label", "float64")
    graph = bo.Graph([key, label], {"y": bo.rows.target_encode(label, by=key)})
    rows = spark.range(0, 60, 1, 2).selectExpr("id", "id % 3 key", "id % 2 label")
    expected = graph.run({"key": np.arange(60) % 3, "label": np.arange(60) % 2})["y"]
    mixed = rows.repartition(3).sortWithinPartitions(F.hash("id"))
    if engine == "arrow":
        mixed = mixed.withColumn("unsortable", F.create_map("id", "id"))
    found = graph.transform(mixed, engine=engine).collect()
    assert [row.id for row in found] == [row.id for row in mixed.collect()]
    if engine == "auto":
        np.testing.assert_allclose([row.y for row in sorted(found)], expected)
    np.testing.assert_allclose(sorted(row.y for row in found), sorted(expected))
