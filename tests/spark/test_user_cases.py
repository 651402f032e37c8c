"""Faults that people meet when they apply models to DataFrames by hand."""

import math
import os
from decimal import Decimal

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import bigops as bo
from tests.random_graphs import assert_same
from tests.spark.helpers import ENGINES, PYTHON_ENGINES, cells, configured, counted_jobs, frame

BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"


@pytest.fixture
def check(spark):
    """Runs a case in one batch, and with one row per batch in more partitions than rows."""

    def check(graph, schema, columns, wanted, engines=ENGINES, **options):
        for partitions, batch_rows in [(1, 10_000), (len(columns[0]) + 1, 1)]:
            df = frame(spark, schema, *columns, partitions=partitions)
            with configured(spark, {BATCH_ROWS: batch_rows}):
                for engine in engines:
                    result = graph.transform(df, engine=engine, **options)
                    found = cells(result, "i", *wanted)[1:]
                    assert_same(found, list(wanted.values()), engine)
        return result

    return check


def unary(fn, name, dtype, shape=()):
    x = bo.Input(name, dtype, shape)
    return bo.Graph([x], {"y": fn(x)})


def test_a_graph_is_loaded_once_per_worker(spark, tmp_path):
    log = str(tmp_path / "loads")

    class Double:
        def __call__(self, x):
            return 2 * x

        def __getstate__(self):
            return log

        def __setstate__(self, path):
            with open(path, "a") as file:
                print(os.getpid(), file=file)

    graph = unary(bo.numpy_function(Double(), "float64"), "x", "float64")
    df = frame(spark, "x double", [1.0, 2.0, 3.0, 4.0], partitions=4)
    with configured(spark, {BATCH_ROWS: 1}):
        for engine in PYTHON_ENGINES * 4:
            assert cells(graph.transform(df, engine=engine), "y") == [2, 4, 6, 8]
    loads = (tmp_path / "loads").read_text().split()
    assert 0 < len(loads) == len(set(loads)) < 32


def test_a_graph_loaded_from_a_file_transforms(check, tmp_path):
    unary(lambda x: 2 * x, "x", "float64").save(tmp_path / "model")
    check(bo.load(tmp_path / "model"), "x double", [[1.0, 2.0]], {"y": [2.0, 4.0]})


@pytest.mark.parametrize("engine", ENGINES)
def test_a_bad_row_costs_that_row_alone(spark, engine):
    rows = [[1.0, 2.0, 3.0], [1.0, 2.0], [1.0, 2.0, 3.0, 4.0], [4.0, 5.0, 6.0], [1.0, None, 3.0]]
    graph, df = unary(bo.sum, "v", "float64", (3,)), frame(spark, "v array<double>", rows)
    with pytest.raises(Exception, match=r"'v': expected shape \[3\], found \[[24]\]"):
        graph.transform(df.where("i < 4"), engine=engine).collect()
    sums, errors = cells(graph.transform(df, engine=engine, on_error="null"), "y", "_error")
    assert sums == [6, None, None, 15, None]
    assert errors == [
        None,
        "Column 'v': expected shape [3], found [2].",
        "Column 'v': expected shape [3], found [4].",
        None,
        "Column 'v': expected a value in every element, found a null inside an array.",
    ]


def test_outputs_of_higher_rank(check):
    graph = unary(lambda v: v.reshape(1, 2, 2), "v", "float32", (4,))
    rows = [[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, math.nan], None]
    wanted = [[[[1.0, 2.0], [3.0, 4.0]]], [[[5.0, 6.0], [7.0, math.nan]]], None]
    result = check(graph, "v array<float>", [rows], {"y": wanted}, ["jvm", *PYTHON_ENGINES])
    assert dict(result.dtypes)["y"] == "array<array<array<float>>>"


def test_several_outputs_without_declared_types(spark, check):
    v = bo.Input("v", "float32", (2,))
    graph = bo.Graph([v], {"best": bo.argmax(v), "twice": 2 * v, "big": bo.sum(v) > 5})
    wanted = {"best": [1, 0], "twice": [[2.0, 4.0], [14.0, 6.0]], "big": [False, True]}
    df = check(graph, "v array<float>", [[[1.0, 2.0], [7.0, 3.0]]], wanted, ["auto", "pandas"])
    with counted_jobs(spark) as jobs:
        dtypes = graph.transform(df.select("v")).dtypes
    assert dtypes[1:] == [("best", "bigint"), ("twice", "array<float>"), ("big", "boolean")]
    assert not jobs


def test_large_longs_beside_a_null(check):
    a, b = bo.Input("a", "int64"), bo.Input("b", "int64")
    columns = [[9007199254740993, None, 5], [1, 2, None]]
    wanted = {"p": [9007199254740994, None, 6], "q": [2, 3, None]}
    check(bo.Graph([a, b], {"p": a + 1, "q": b + 1}), "a long, b long", columns, wanted)


def test_nan_is_not_null(spark):
    graph = unary(bo.sqrt, "x", "float64")
    df = frame(spark, "x double", [4.0, math.nan, -1.0, None])
    results = [graph.transform(df, engine=engine) for engine in ENGINES]
    for result in results:
        flags = result.select("i", F.isnan("y").alias("nan"), F.isnull("y").alias("null"))
        assert cells(flags, "nan", "null") == [[False, True, True, False], [False] * 3 + [True]]


def test_decimal_columns_feed_float_inputs(check):
    prices = [Decimal("1.25"), Decimal("-0.50"), None]
    graph = unary(lambda x: 2 * x, "x", "float32")
    result = check(graph, "x decimal(10,2)", [prices], {"y": [2.5, -1.0, None]})
    assert dict(result.dtypes)["y"] == "float"
    graph = unary(lambda x: 2 * x, "x", "float32", (2,))
    check(graph, "x array<decimal(10,2)>", [[prices[:2], None]], {"y": [[2.5, -1.0], None]})


@pytest.mark.parametrize("engine", ENGINES)
def test_narrowing_rounds_floats_and_refuses_integers_that_overflow(spark, engine):
    graph, df = unary(lambda n: n, "n", "int32"), frame(spark, "n long", [7, 2**31 - 1, 2**31])
    with pytest.raises(Exception, match=r"'n': expected int32, found 2147483648.*overflow"):
        graph.transform(df, engine=engine).collect()
    assert cells(graph.transform(df.where("i < 2"), engine=engine), "y") == [7, 2**31 - 1]
    rounded = unary(lambda x: x, "x", "float32").transform(
        frame(spark, "x double", [0.1, 2.5]), engine=engine
    )
    assert cells(rounded, "y") == [float(np.float32(0.1)), 2.5]


@pytest.mark.parametrize(
    ("schema", "dtype", "given", "wanted"),
    [
        (
            "double",
            "int64",
            [3.0, 2.5, math.nan, 2.0**63, -(2.0**63)],
            [3, None, None, None, -(2**63)],
        ),
        ("long", "float32", [2**24, 2**24 + 1, 2**63 - 1, 0], [2.0**24, 2.0**24, 2.0**63, 0.0]),
        ("long", "float64", [2**53, 2**53 + 1, 2**63 - 1], [2.0**53, 2.0**53, 2.0**63]),
        ("int", "uint8", [255, 256, -1], [255, None, None]),
        ("double", "bool", [0.0, 1.0, 2.0, math.nan], [False, True, None, None]),
    ],
)
def test_a_conversion_never_changes_an_integer(spark, schema, dtype, given, wanted):
    df, graph = frame(spark, f"x {schema}", given), unary(lambda x: x, "x", dtype)
    for engine in ("catalyst", "jvm", "arrow"):
        assert_same(cells(graph.transform(df, engine=engine, on_error="null"), "y"), wanted, engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_last_batch_of_one(spark, engine):
    df = frame(spark, "x double, v array<double>", [1.0, 2.0, 3.0], [[1.0], [2.0], [3.0]])
    x, v = bo.Input("x", "float64"), bo.Input("v", "float64", (1,))
    with configured(spark, {BATCH_ROWS: 2}):
        result = bo.Graph([x, v], {"y": x + 1, "w": v + 1}).transform(df, engine=engine)
        assert cells(result, "y", "w") == [[2, 3, 4], [[2], [3], [4]]]


@pytest.mark.parametrize("engine", ENGINES)
def test_empty_partitions_and_empty_frames_keep_the_schema(spark, engine):
    graph = unary(lambda x: x + 1, "x", "float64")
    df = frame(spark, "x double", [1.0, 2.0], partitions=8)
    full, empty = (graph.transform(rows, engine=engine) for rows in (df, df.where("x > 9")))
    assert cells(full, "y") == [2, 3]
    assert (empty.collect(), empty.schema) == ([], full.schema)


@pytest.mark.parametrize("engine", ENGINES)
def test_sparse_and_dense_vectors_share_a_column(spark, engine):
    vectors = [Vectors.dense(1, 0, 2), Vectors.sparse(3, {0: 1, 2: 2}), Vectors.sparse(3, {}), None]
    df = spark.createDataFrame(
        list(enumerate([*vectors, Vectors.sparse(4, {})])), ["i", "features"]
    )
    graph = unary(lambda x: x @ [1, 10, 100], "features", "float64", (3,))
    found, errors = cells(graph.transform(df, engine=engine, on_error="null"), "y", "_error")
    assert found == [201, 201, 0, None, None]
    assert errors == [None] * 4 + ["Column 'features': expected shape [3], found [4]."]


def test_the_branch_not_taken_cannot_spoil_a_row(check):
    graph = unary(lambda k: bo.cond(k < 3, lambda: bo.take([5, 6, 7], k), lambda: -1), "k", "int64")
    check(graph, "k long", [[0, 99, 2, None]], {"y": [5, -1, 7, None]})


@pytest.mark.parametrize(("threads", "wanted"), [(None, 1), (2, 2)])
def test_a_task_uses_one_core_unless_given_threads(spark, threads, wanted):
    def pool_sizes(v):
        import pyarrow
        from threadpoolctl import threadpool_info

        pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
        return np.full(len(v), max([*pools, pyarrow.cpu_count()]))

    v, rows = bo.Input("v", "float32", (2,)), [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]]
    outputs = {"y": v @ np.eye(2, dtype="float32"), "n": bo.numpy_function(pool_sizes, "int64")(v)}
    df = frame(spark, "v array<float>", rows, partitions=4)
    result = bo.Graph([v], outputs).transform(df, threads=threads)
    assert cells(result, "y", "n") == [rows, [wanted] * 4]


def test_column_names_may_hold_dots(check):
    a, b = bo.Input("leaf.width", "float64"), bo.Input("leaf.height", "float64")
    schema = "`leaf.width` double, `leaf.height` double"
    result = check(
        bo.Graph([a, b], {"leaf.sum": a + b}),
        schema,
        [[1.0, 3.0], [2.0, 4.0]],
        {"leaf.sum": [3.0, 7.0]},
    )
    assert result.columns == ["i", "leaf.width", "leaf.height", "leaf.sum"]


def test_column_names_follow_the_sessions_case_rule(spark, check):
    graph = unary(lambda x: x + 1, "Price", "float64")
    df = check(graph, "price double", [[1.0, 2.0]], {"y": [2.0, 3.0]}).select("price")
    with (
        configured(spark, {"spark.sql.caseSensitive": True}),
        counted_jobs(spark) as jobs,
        pytest.raises(bo.GraphError, match=r"no column 'Price'. The columns are 'price'"),
    ):
        graph.transform(df)
    assert not jobs
