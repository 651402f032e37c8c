"""Spark's less usual types and names, which every engine must read alike."""

import math
from decimal import Decimal

import numpy as np
import pytest
from pyspark.sql import functions as F

import bigops as bo
from tests.random_graphs import assert_same
from tests.spark.helpers import ENGINES, cells, configured, frame

BEYOND_SQL = [engine for engine in ENGINES if engine != "catalyst"]
nan = math.nan


def table(spark, **columns):
    """A column for each list of SQL values, in a plan that Spark cannot fold away."""
    (count,) = set(map(len, columns.values()))
    picked = (f"array({', '.join(sql)})[id] AS {name}" for name, sql in columns.items())
    return spark.range(count, numPartitions=1).selectExpr("id AS i", *picked)


def check(graph, df, wanted, **options):
    found = cells(graph.transform(df, **options), "i", *wanted)[1:]
    for name, column in zip(wanted, found, strict=True):
        assert_same(column, wanted[name], name)


def echo(*inputs):
    return bo.Graph(inputs, {f"{x.name}_y": x for x in inputs})


@pytest.mark.parametrize("engine", ENGINES)
def test_a_missing_value_is_nan_element_by_element(spark, engine):
    df = table(
        spark,
        a=["1D", "NULL", "NULL"],
        n=["NULL", f"{2**53 + 1}L", "3L"],
        v=["array(1F, NULL)", "NULL", "array(NULL, NULL)"],
        w=["array(NULL, 2)", "array(3, 4)", "NULL"],
        k=["NULL", "2", "3"],
    )
    inputs = [bo.Input("a", "float32"), bo.Input("n", "float64"), bo.Input("k", "int64")]
    inputs += [bo.Input("v", "float64", (2,)), bo.Input("w", "float32", (2,))]
    wanted = {
        "a_y": [1.0, nan, nan],
        "n_y": [nan, 2.0**53, 3.0],
        "k_y": [None, 2, 3],
        "v_y": [[1.0, nan], None, [nan, nan]],
        "w_y": [[nan, 2.0], [3.0, 4.0], None],
    }
    if engine != "catalyst":
        inputs.append(bo.Input("g", "float32", (2,)))
        wanted["g_y"] = [[1.0, nan], [nan, 2.0], [nan, 3.0]]
    gathered = {"g": ["a", "k"]} if "g_y" in wanted else None
    check(echo(*inputs), df, wanted, inputs=gathered, engine=engine, missing="nan")


@pytest.mark.parametrize("engine", ENGINES)
def test_dates_are_days_and_timestamps_are_seconds_since_1970(spark, engine):
    moments = ["'1970-01-02 00:00:00.25{}'", "'1969-12-31 23:59:59.5{}'"]
    df = table(
        spark,
        day=["DATE'1970-01-11'", "DATE'1969-12-31'", "NULL"],
        days=["array(DATE'1970-01-02')", "array()", "NULL"],
        t=[*(f"TIMESTAMP{moment.format('Z')}" for moment in moments), "NULL"],
        local=[*(f"TIMESTAMP_NTZ{moment.format('')}" for moment in moments), "NULL"],
    )
    graph = echo(
        bo.Input("day", "int64"),
        bo.Input("days", "float32", (None,)),
        bo.Input("t", "float64"),
        bo.Input("whole", "int64"),
        bo.Input("local", "float64"),
    )
    wanted = {"day_y": [10, -1, None], "days_y": [[1.0], [], None], "whole_y": [86400, -1, None]}
    wanted["t_y"] = wanted["local_y"] = [86400.25, -0.5, None]
    with configured(spark, {"spark.sql.session.timeZone": "Asia/Kolkata"}):
        check(graph, df, wanted, inputs={"whole": "t"}, engine=engine)


@pytest.mark.parametrize("engine", BEYOND_SQL)
def test_decimals_become_integers_exactly_or_not_at_all(spark, engine):
    given = [Decimal(2**63 - 1), Decimal("2.5"), Decimal(2**63), None, Decimal(-3)]
    graph, df = echo(bo.Input("x", "int64")), frame(spark, "x decimal(30,2)", given)
    found, errors = cells(graph.transform(df, engine=engine, on_error="null"), "x_y", "_error")
    assert found == [2**63 - 1, None, None, None, -3]
    assert (
        errors[1] == "Column 'x': expected int64, found 2.50, which would overflow or be rounded."
    )
    assert [bool(error) for error in errors] == [False, True, True, False, False]


@pytest.mark.parametrize("engine", BEYOND_SQL)
def test_a_map_feeds_the_input_whose_keys_the_graph_knows(spark, engine):
    df = table(
        spark,
        m=["map('b', 2F, 'other', 9F)", "map()", "NULL", "map('a', NULL, 'b', 1F)"],
        s=["map('a', 'x')", "map('a', 'y', 'b', 'x')", "NULL", "map()"],
    )
    m, s = bo.Input("m", "float64", (2,)), bo.Input("s", "float32", (2,))
    graph = bo.Graph([m, s], {"y": m, "z": s}, keys={"m": ["a", "b"], "s": ["a=x", "a=y"]})
    wanted = {"y": [[0.0, 2.0], [0.0, 0.0], None, [nan, 1.0]]}
    wanted["z"] = [[1.0, 0.0], [0.0, 1.0], None, [0.0, 0.0]]
    check(graph, df, wanted, engine=engine)


@pytest.fixture(scope="module")
def codes(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")
    spark.sql(f"CREATE TABLE codes (i INT, s CHAR(3)) USING parquet LOCATION '{folder}'")
    spark.sql("INSERT INTO codes VALUES (0, 'a'), (1, 'abc')")
    yield spark.table("codes")
    spark.sql("DROP TABLE codes")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_char_column_is_the_padded_text_that_spark_shows(codes, engine):
    s = bo.Input("s", "string")
    graph = bo.Graph([s], {"bare": s == "a", "padded": s == "a  ", "y": s})
    wanted = {"bare": [False, False], "padded": [True, False], "y": ["a  ", "abc"]}
    check(graph, codes, wanted, engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_zero_keeps_its_sign(spark, engine):
    x, v = bo.Input("x", "float64"), bo.Input("v", "float32", (1,))
    chosen = bo.cond(x > 0, lambda: np.float64(0), lambda: -np.float64(0))
    graph = bo.Graph([x, v], {"y": 1 / x, "z": 1 / chosen, "w": 1 / v[0]})
    df = frame(spark, "x double, v array<float>", [-0.0, 0.0, 1.0], [[-0.0], [0.0], [1.0]])
    wanted = {name: [-math.inf, math.inf, 1.0] for name in "yw"}
    check(graph, df, {**wanted, "z": [-math.inf, -math.inf, math.inf]}, engine=engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_text_that_is_not_utf8_spoils_no_row(spark, engine):
    df = table(spark, b=["X'61'", "X'61FF'", "NULL"]).selectExpr("i", "string(b) AS t")
    t = bo.Input("t", "string")
    scored = bo.Graph([t], {"y": t == "a"}).transform(df, engine=engine, on_error="null")
    assert cells(scored.drop("t"), "y", "_error") == [[True, False, None], [None] * 3]


@pytest.mark.parametrize("engine", ENGINES)
def test_names_and_strings_stay_data(spark, engine):
    text = "\"); */ '); DROP -- \\ \\u000a {0} {} ${x} <<v>> NAME é\n"
    names = ["we`ird {} 'name' \"\\", "a${x}", "a", "_bigops", "s.t", "NAME"]
    s, *numbers = (bo.Input(n, "int32" if i else "string") for i, n in enumerate(names))
    checked = bo.check(bo.where(s == text, "same", s), s != "bad", text)
    graph = bo.Graph([s, *numbers], {text: checked, "sum.${x}": sum(numbers)})
    columns = [[text, "v", "bad", ""], *([10**n] * 4 for n in range(4)), [0, 0, 0, 2**31]]
    df = frame(spark, "s string, a long, b long, c long, d long, e long", *columns)
    scored = graph.transform(df.toDF("i", *names), engine=engine, on_error="null")
    assert scored.columns == ["i", *names, text, "sum.${x}", "_error"]
    found, total, errors = cells(scored, text, "sum.${x}", "_error")
    assert (found, total) == (["same", "v", None, None], [1111, 1111, None, None])
    assert errors[:3] == [None, None, text] and errors[3].startswith("Column 'NAME': expected")


@pytest.mark.parametrize("engine", BEYOND_SQL)
def test_gathered_columns_may_differ_in_type_or_be_arrays_or_expressions(spark, engine):
    df = table(
        spark,
        n=[f"{2**53 + 1}L", "NULL"],
        f=["2F", "3F"],
        v=["array(1, 2)", "array(3, 4)"],
        w=["array(0.5D, 6D)", "NULL"],
    )
    graph = echo(bo.Input("exact", "int64", (3,)), bo.Input("rows", "float64", (2, 2)))
    inputs = {"exact": ["n", "f", F.col("f") > 0], "rows": ["v", "w"]}
    wanted = {"exact_y": [[2**53 + 1, 2, 1], None], "rows_y": [[[1.0, 2.0], [0.5, 6.0]], None]}
    check(graph, df, wanted, inputs=inputs, engine=engine)


def test_a_map_without_a_type_of_key_stops_no_imported_model(spark):
    linear_model = pytest.importorskip("sklearn.linear_model")
    graph = bo.import_model(linear_model.LinearRegression().fit([[0.0], [1.0]], [1.0, 3.0]))
    df = spark.sql("SELECT array(2D) AS features, map() AS notes")
    assert graph.transform(df).first().prediction == pytest.approx(5)
    with pytest.raises(bo.GraphError, match="Unsupported tensor type map<void,void>"):
        graph.transform(df, ["notes"])
