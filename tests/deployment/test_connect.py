"""Spark Connect. The client's process has no JVM, so it can have no SparkContext."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import bigops as bo


def column(df, name="y"):
    return [row[name] for row in df.collect()]


def numbers(spark, count=2, partitions=1):
    return spark.range(1, count + 1, numPartitions=partitions).select((F.col("id") / 1).alias("x"))


def from_a_file(spark, path):
    from pyspark import SparkContext

    graph, df = bo.load(path), numbers(spark)
    path.unlink()  # Only the client ever had it.
    spark.udf.register("twice", graph.udf())
    found = [
        column(graph.transform(df, engine=engine)) for engine in ("catalyst", "arrow", "pandas")
    ]
    found.append(column(df.selectExpr("twice(x) AS y")))
    return found, SparkContext._gateway, graph.explain(df)


def test_every_engine_and_sql(client, tmp_path):
    x = bo.Input("x", "float64")
    bo.Graph([x], {"y": 2 * x}).save(tmp_path / "model")
    found, gateway, plan = client(from_a_file, tmp_path / "model")
    assert found == [[2, 4]] * 4
    assert gateway is None and "catalyst" in plan.lower()


def without_java(spark):
    x, df = bo.Input("x", "float64"), numbers(spark)
    graph = bo.Graph([x], {"y": bo.take(np.arange(5000), bo.cast(x, "int64")), "z": x + 1})
    with pytest.raises(bo.GraphError, match="Spark Connect client has no JVM"):
        graph.transform(df, engine="jvm")
    constant = bo.Graph([x], {"y": bo.asarray(7)}).udf()
    scored = graph.transform(df).select("y", "z", constant("x"))
    return list(map(tuple, scored.collect())), graph.explain(df)


def test_auto_falls_back_from_java_and_says_why(client):
    found, plan = client(without_java)
    assert found == [(1, 2, 7), (2, 3, 7)]
    assert "Output z: catalyst" in plan and "Output y: arrow" in plan
    assert "a Spark Connect client has no JVM to compile with" in plan


def past_the_closure_limit(spark, log):
    class Noted:
        def __call__(self, x):
            return x

        def __getstate__(self):
            return log

        def __setstate__(self, path):
            with open(path, "a") as file:
                print(os.getpid(), file=file)

    x, table = bo.Input("x", "int64"), np.arange(17 << 20)  # 136 MiB.
    graph = bo.Graph([x], {"y": bo.take(table, -bo.numpy_function(Noted(), "int64")(x))})
    df = numbers(spark, 4, partitions=4)
    return [column(graph.transform(df)) for _ in range(2)]


def test_a_large_model_is_loaded_once_per_worker(client, tmp_path):
    wanted = [(17 << 20) - n for n in (1, 2, 3, 4)]
    assert client(past_the_closure_limit, str(tmp_path / "loads")) == [wanted, wanted]
    loads = (tmp_path / "loads").read_text().split()
    assert 0 < len(loads) == len(set(loads)) < 8


def dataset_values(spark):
    x = bo.Input("x", "float64")
    graph = bo.Graph(
        [x], {"y": bo.cond(bo.rows.max(x) > 2, lambda: x - bo.rows.mean(x), lambda: x)}
    )
    return [column(graph.transform(numbers(spark, 3), engine=e)) for e in ("catalyst", "arrow")]


def test_dataset_values(client):
    assert client(dataset_values) == [[-1, 0, 1]] * 2


def long_chain(spark):
    y = x = bo.Input("x", "float64")
    for step in range(60):
        y = bo.cond(y > step, lambda y: y + 1, lambda y: y - 1, y)
    return column(bo.Graph([x], {"y": y}).transform(numbers(spark), engine="catalyst"))


def test_a_deep_graph_stays_within_the_limit_on_nested_messages(client):
    assert client(long_chain) == [61, 62]


def bad_row_in_a_pass(spark):
    x = bo.Input("x", "int64")
    bo.Graph([x], {"y": bo.rows.sum(1 // (x - 1))}).transform(numbers(spark), engine="arrow")


def test_errors_come_back_as_bigops_own(client):
    with pytest.raises(RuntimeError, match=r"^BadRowError: [^\n]*zero[^\n]*$"):
        client(bad_row_in_a_pass)


def files(spark, path):
    v = bo.Input("v", "float32", (2,))
    scored = bo.Graph([v], {"y": bo.sum(v)}).transform_files(spark, path, keep=["id"])
    return sorted(map(tuple, scored.collect()))


def test_transform_files(client, tmp_path):
    pq.write_table(pa.table({"id": [1, 2], "v": [[1.0, 2.0], None]}), tmp_path / "rows.parquet")
    assert client(files, tmp_path) == [(1, 3), (2, None)]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "0.json").write_text("{}")
    with pytest.raises(RuntimeError, match="the Delta table at"):
        client(files, tmp_path)


def one_step(spark):
    x = bo.Input("x", "float64")
    df = numbers(spark, 3, partitions=2).withColumn("label", 2 * F.col("x"))
    trained = bo.fit(
        bo.Graph([x], {"y": bo.Parameter(0.0) * x}), df, "mse", "label", bo.optim.SGD(0.1), 1
    )
    return trained.run({"x": [1.0]})["y"][0]


def test_fit(client):
    assert client(one_step) == pytest.approx(28 / 15)
