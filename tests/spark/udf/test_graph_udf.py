import math
import struct

import pandas as pd
import pytest
from pyspark.sql import functions as F

import bigops as bo
from bigops.spark.session import spark_version
from tests.random_graphs import assert_same
from tests.spark.helpers import cells, configured, frame, physical_plan
from tests.spark.relational import REMOVALS, stored

UDF_ENGINES = ["jvm", "pandas", *["arrow"] * hasattr(F, "arrow_udf")]


@pytest.mark.parametrize("engine", UDF_ENGINES)
def test_sql_calls_a_registered_graph(spark, engine):
    v, k = bo.Input("v", "float32", (2,)), bo.Input("k", "int64")
    spark.udf.register("pick", bo.Graph([v, k], {"y": bo.sqrt(v[k])}).udf(engine=engine))
    df = frame(spark, "v array<double>, k int", [[4.0, 9.0], [-1.0, 0.0], None], [1, 0, 0])
    result = spark.sql("SELECT i, pick(v, k) AS y FROM {df}", df=df)
    assert_same(cells(result, "y"), [3.0, math.nan, None])
    assert dict(result.dtypes)["y"] == "float"


@pytest.mark.parametrize("engine", UDF_ENGINES)
def test_several_outputs_are_a_struct_and_bad_rows_get_a_message(spark, engine):
    v, word = bo.Input("v", "int64", (2,)), bo.Input("word", "string")
    outputs = {"twice": 2 * v, "parts": bo.T(bo.sum(v), word), "is a": word == "a"}
    udf = bo.Graph([v, word], outputs).udf(engine=engine, on_error="null")
    df = frame(spark, "v array<long>, word string", [[1, 2], [3], None], ["a", "b", None])
    good, bad, null = cells(df.withColumn("out", udf("v", "word")), "out")
    assert (good.twice, tuple(good.parts), good["is a"], good._error) == (
        [2, 4], (3, "a"), True, None
    )  # fmt: skip
    assert (bad.twice, bad["is a"]) == (None, None)
    assert bad._error == "Column 'v': expected shape [2], found [1]."
    assert (null.twice, tuple(null.parts), null._error) == (None, (None, None), None)


@pytest.mark.parametrize("engine", UDF_ENGINES)
def test_packed_tensors_go_in_and_come_out(spark, engine):
    m = bo.Input("m", "float32", (2, 1))
    udf = bo.Graph([m], {"y": m + 1}).udf(engine=engine, layout="packed")
    df = frame(spark, "m binary", [struct.pack("<2f", 1, 2), None])
    assert cells(df.withColumn("y", udf("m")), "y") == [struct.pack("<2f", 2, 3), None]


@pytest.mark.parametrize("engine", UDF_ENGINES)
def test_large_longs_beside_a_null_are_exact_or_refused(spark, engine):
    n = bo.Input("n", "int64")
    udf = bo.Graph([n], {"y": n + 1}).udf(engine=engine)
    result = frame(spark, "n long", [2**53 + 1, None]).withColumn("y", udf("n"))
    try:
        assert cells(result, "y") == [2**53 + 2, None]
    except AssertionError:
        raise
    except Exception as error:
        assert engine == "pandas" and "pandas rounded the large integers of 'n'" in str(error)


def test_wrong_arguments_are_named(spark):
    x = bo.Input("x", "float64")
    udf, df = bo.Graph([x], {"y": x}).udf(), frame(spark, "x double", [1.0])
    with pytest.raises(Exception, match=r"takes the columns \['x'\], but got 2"):
        df.select(udf("x", "x")).collect()
    bo.Graph([x], {"y": x}).register(spark, "same")
    with pytest.raises(Exception, match=r"takes the columns \['x'\], but got 0"):
        spark.sql("SELECT same()")
    with pytest.raises(Exception, match="Column 'x' holds string, but the input takes float64"):
        df.select(udf(F.lit("text"))).collect()


def test_what_a_udf_cannot_do_points_to_what_can(spark):
    x = bo.Input("x", "float64")
    with pytest.raises(bo.GraphError, match=r"freeze\(df\).udf\(\)"):
        bo.Graph([x], {"y": x - bo.rows.mean(x)}).udf()
    with pytest.raises(bo.GraphError, match="Use transform"):
        bo.Graph([x], {"y": x}).udf(engine="catalyst")


@pytest.mark.parametrize("engine", UDF_ENGINES)
def test_dates_are_days_and_timestamps_seconds(spark, engine):
    day, moment = bo.Input("day", "int32"), bo.Input("moment", "int64")
    udf = bo.Graph([day, moment], {"d": day + 0, "m": moment + 0}).udf(engine=engine)
    then = "61" if engine == "pandas" else "timestamp_micros(61500000)"
    assert spark.range(1).select(udf(F.expr("DATE'1970-02-01'"), F.expr(then))).first()[0] == (
        31,
        61,
    )


@pytest.mark.parametrize("engine", UDF_ENGINES)
def test_nan_and_null_stay_apart_on_the_oldest_spark_too(spark, engine):
    x, v, nan = bo.Input("x", "float64"), bo.Input("v", "float32", (2,)), math.nan
    outputs = {"x": x + 1, "v": bo.sqrt(v), "nested": bo.T(x, bo.is_null(x))}
    udf = bo.Graph([x, v], outputs).udf(engine=engine, on_error="null")
    bo.Graph([x, v], outputs).register(spark, "apart", engine=engine, on_error="null")
    vectors = [[nan, 4.0], [-1.0, 9.0], None, [None, 1.0]]
    df = frame(spark, "x double, v array<float>", [nan, None, 1.0, 1.0], vectors)
    for call in (udf("x", "v"), F.expr("apart(x, v)")):
        found = cells(df.withColumn("y", call), "y")
        assert [row._error is not None for row in found] == [False, False, False, True]
        assert_same(
            [[row.x, row.v, *row.nested] for row in found[:3]],
            [
                [nan, [nan, 2.0], nan, False],
                [None, [nan, 3.0], None, True],
                [2.0, None, 1.0, False],
            ],
        )


@pytest.mark.skipif(hasattr(F, "arrow_udf"), reason="It is an Arrow UDF here.")
def test_pysparks_own_pandas_udf_refuses_what_it_cannot_tell(spark):
    x = bo.Input("x", "float64")
    plain = bo.Graph([x], {"y": x + 1}).udf(engine="pandas").asNondeterministic()
    assert cells(frame(spark, "x double", [1.0]).withColumn("y", plain("x")), "y") == [2]
    with pytest.raises(Exception, match="cannot tell null from NaN in 'x'"):
        frame(spark, "x double", [math.nan]).select(plain("x")).collect()


@pytest.mark.parametrize("engine", UDF_ENGINES[::2])
def test_a_filter_on_a_udf_stays_above_what_removed_a_bad_row(spark, tmp_path, engine):
    if spark_version(spark) < (4,):
        pytest.skip("Before Spark 4, nothing holds an expression in its place.")
    k = bo.Input("k", "int64")
    udf = bo.Graph([k], {"y": 12 // k}).udf(engine=engine)
    bo.Graph([k], {"y": 12 // k}).register(spark, "share", engine=engine)
    rows = stored(frame(spark, "k long", [3, 0, -4, 6]), tmp_path)
    for step in ("a filter", "a join", "an anti join", "having"):
        df = REMOVALS[step](rows, [1])
        assert cells(df.withColumn("y", udf("k")).where("y > 0 AND y < 9"), "y") == [4, 2], step
        assert cells(df.where("share(k) > 0"), "i") == [0, 3], step
    with configured(spark, {"spark.sql.maxMetadataStringLength": 999}):
        plan = physical_plan(rows.withColumn("y", udf("k")).where("y > 0 AND i > 1"))
    assert "GreaterThan(i,1)" in plan


def test_an_imported_model_gets_the_form_for_its_columns_types(spark):
    scaling = pytest.importorskip("sklearn.preprocessing")
    table = pd.DataFrame({"a": [0.1, 0.7, 3.3], "b": [1.0, 2.0, 7.0]})
    model = scaling.StandardScaler().fit(table)
    graph = bo.import_model(model)
    spark.udf.register("scaled", udf := graph.udf())
    for kind in ("double", "float"):
        df = spark.range(1).selectExpr(f"{kind}(id + 0.3) AS a", f"{kind}(id + 0.9) AS b")
        right = model.transform(df.toPandas())[0].tolist()
        assert df.select(udf("a", "b"), F.expr("scaled(a, b)")).first() == (right, right)
    times = spark.range(1).selectExpr("timestamp_seconds(id) AS a", "timestamp_seconds(id) AS b")
    for each in (graph, graph.specialise(times)):
        assert times.select(each.udf()("a", "b")).first()[0] == graph.transform(times).first()[2]


def test_only_register_keeps_a_graph_in_java(spark):
    x = bo.Input("id", "float64")
    graph = bo.Graph([x], {"y": x / 2, "z": -x})
    graph.register(spark, "in_java", "y")
    spark.udf.register("in_python", graph.udf("y"))
    for name in ("in_java", "in_python"):
        found = spark.range(2).selectExpr(f"{name}(id)")
        assert ("Python" in physical_plan(found)) == (name == "in_python")
        assert found.collect() == [(0,), (0.5,)]


@pytest.mark.parametrize("engine", UDF_ENGINES)
def test_a_column_that_no_output_reads_may_hold_anything(spark, engine):
    x, note = bo.Input("x", "float64"), bo.Input("note", "float64")
    udf = bo.Graph([x, note], {"y": x + 1}).udf(engine=engine)
    assert spark.range(1).select(udf("id", F.lit("text"))).first()[0] == 1
