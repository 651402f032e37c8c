"""Generated Java in the life of an application. `tests/deployment` has it on separate executors."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import bigops as bo
from bigops.backends import jvm
from bigops.spark.jvm import application
from bigops.spark.udf import graph_udf
from tests.spark.helpers import configured, physical_plan

x = bo.Input("id", "int64")
# Spark would otherwise hide a class that it cannot see, by interpreting the query.
COMPILED = {"spark.sql.codegen.fallback": False, "spark.sql.codegen.factoryMode": "CODEGEN_ONLY"}


def picking(first):
    return bo.Graph([x], {"y": bo.take(np.arange(first, first + 2000), x)})


def scored(spark, graph):
    return [row.y for row in graph.transform(spark.range(2), engine="jvm").collect()]


def test_any_driver_thread_keeps_generated_code(spark):
    made_here = picking(10).transform(spark.range(2), engine="jvm")
    with configured(spark, COMPILED), ThreadPoolExecutor(3) as pool:
        assert [row.y for row in pool.submit(made_here.collect).result()] == [10, 11]
        found = list(pool.map(lambda first: scored(spark, picking(first)), [20, 20, 30]))
        made_there = pool.submit(picking(40).transform, spark.range(2), engine="jvm").result()
        assert [row.y for row in made_there.collect()] == [40, 41]
    assert found == [[20, 21], [20, 21], [30, 31]]


def test_a_second_session_runs_a_udf_of_the_first(spark):
    udf, other = picking(50).udf(engine="jvm"), spark.newSession()
    assert [row[0] for row in other.range(2).select(udf("id")).collect()] == [50, 51]
    picking(50).register(other, "pick")
    assert other.sql("SELECT sum(pick(id)) FROM range(3) WHERE pick(id) > 50").first()[0] == 103
    assert scored(spark.newSession(), picking(50)) == [50, 51]


@pytest.mark.parametrize("size", [2000, 20_000], ids=["inside the tasks", "broadcast"])
def test_new_weights_add_no_class_and_go_with_their_graph(spark, size):
    def shifted(first):
        return bo.Graph([x], {"y": bo.take(np.arange(first, first + size), x)})

    def count_jars():
        return spark.sparkContext._jsc.sc().listJars().size()

    kept = shifted(0).transform(spark.range(2), engine="jvm")
    before, own = count_jars(), application._application(spark)
    gc.collect()
    held = len(own.functions)
    for first in [*range(100, 105), 100, 101]:
        assert scored(spark, shifted(first)) == [first, first + 1]
    gc.collect()
    spark._jvm.System.gc()
    assert (count_jars(), len(own.functions)) == (before, held)
    assert [row.y for row in kept.collect()] == [0, 1]


def test_a_column_outlives_its_graph(spark):
    column = picking(80).udf()("id")
    gc.collect()
    spark._jvm.System.gc()
    assert spark.range(1).select(column).first()[0] == 80


def test_a_cache_of_a_result_is_found_by_the_same_transform(spark):
    cached = picking(60).transform(spark.range(2), engine="jvm").cache()
    try:
        assert "InMemory" in physical_plan(picking(60).transform(spark.range(2), engine="jvm"))
    finally:
        cached.unpersist()


def test_a_graph_that_does_not_compile_falls_back_to_python(spark, monkeypatch):
    scored(spark, picking(0))
    generate = jvm.generate
    monkeypatch.setattr(
        jvm, "generate", lambda *args: replace(generate(*args), name="g0", source="not Java")
    )
    monkeypatch.setattr(graph_udf, "generate", jvm.generate)
    graph, df = bo.Graph([x], {"y": bo.take(np.arange(70, 200_000), x)}), spark.range(2)
    assert "compiling the graph failed" in graph.explain(df)
    both = graph.transform(df).select("y", graph.udf()("id"))
    assert both.collect() == [(70, 70), (71, 71)]
    with pytest.raises(bo.GraphError, match=r"compiling the graph failed.*auto"):
        graph.transform(df, engine="jvm")


@pytest.mark.parametrize("source", ["parquet", "orc"])
@pytest.mark.parametrize("off_heap", [False, True])
def test_a_null_element_of_a_scan_spoils_its_own_row_only(spark, tmp_path, source, off_heap):
    width = 19  # Flags are read eight at a time.
    holed = [[None if i == hole else 1.0 for i in range(width)] for hole in range(width)]
    rows = [row for each in holed for row in (each, [2.0] * width, None, [3.0] * width, [])]
    table = spark.createDataFrame(list(enumerate(rows)), "id long, v array<double>")
    table.coalesce(1).write.format(source).save(str(tmp_path / "table"))
    v = bo.Input("v", "float64", (width,))
    graph = bo.Graph([v], {"y": bo.sum(v)})
    with configured(spark, {"spark.sql.columnVector.offheap.enabled": off_heap}):
        table = spark.read.format(source).load(str(tmp_path / "table"))
        found = graph.transform(table, engine="jvm", on_error="null").collect()
    assert [row.y for row in found] == [None, 2.0 * width, None, 3.0 * width, None] * width
