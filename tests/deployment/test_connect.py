"""Spark Connect on separate executors. `tests/platforms` has the rest of its tests."""

import numpy as np
from pyspark.sql import functions as F

import bigops as bo
from tests.spark.helpers import ENGINES
from tests.spark.jvm.test_application import COMPILED


def column(df, name="y"):
    return [row[name] for row in df.collect()]


def numbers(spark, count=2, partitions=1):
    return spark.range(1, count + 1, numPartitions=partitions).select((F.col("id") / 1).alias("x"))


def from_a_file(spark, path):
    from pyspark import SparkContext

    graph, df = bo.load(path), numbers(spark)
    path.unlink()  # Only the client ever had it.
    spark.udf.register("twice", graph.udf())
    found = [column(graph.transform(df, engine=engine)) for engine in ENGINES]
    found.append(column(df.selectExpr("twice(x) AS y")))
    return found, SparkContext._gateway, graph.explain(df)


def test_every_engine_and_sql(client, tmp_path):
    x = bo.Input("x", "float64")
    bo.Graph([x], {"y": 2 * x}).save(tmp_path / "model")
    found, gateway, plan = client(from_a_file, tmp_path / "model")
    assert found == [[2, 4]] * 5
    assert gateway is None and "catalyst" in plan.lower()


WEIGHTS = np.random.default_rng(0).normal(size=(512, 1024)).astype("float32") / 100


def in_batches(spark, folder):
    for key, value in COMPILED.items():
        spark.conf.set(key, value)
    x = bo.Input("x", "float32")
    graph = bo.Graph([x], {"y": bo.sum(bo.tanh((x * WEIGHTS[:, 0]) @ WEIGHTS))})
    scored = graph.transform(numbers(spark, 4, partitions=4), engine="jvm")
    numbers(spark).write.parquet(path := str(folder / "rows"))
    stream = graph.transform(spark.readStream.schema("x double").parquet(path), engine="jvm")
    writer = stream.writeStream.option("checkpointLocation", str(folder / "checkpoint"))
    writer.format("memory").queryName("scored").trigger(
        availableNow=True
    ).start().awaitTermination()
    return column(scored), column(spark.table("scored")), scored._explain_string()


def test_java_gets_its_weights_and_batches_also_in_a_stream(client, tmp_path):
    static, streamed, plan = client(in_batches, tmp_path)
    wanted = [np.tanh((x * WEIGHTS[:, 0]) @ WEIGHTS).sum() for x in (1, 2, 3, 4, 1, 2)]
    np.testing.assert_allclose(static + streamed, wanted, atol=1e-4)
    assert "batches of" in plan
