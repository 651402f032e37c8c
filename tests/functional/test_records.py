"""Arrays of structs, out of a graph and into one, against lists written in plain Python."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bigops as bo
from tests.spark.helpers import ENGINES, cells, frame, physical_plan

X, NAMES = bo.Input("x", "float64", (None,)), bo.Input("names", "string", (None,))
GRAPH = bo.Graph([X, NAMES], {"r": bo.records(**{"a b.`c": NAMES, "twice": 2 * X})})
ROWS = {
    "x": [[1.0, 2.0], [], None, [3.0], [4.0], [5.0]],
    "names": [["a", "é🙂"], [], ["b"], None, ["c", "d"], ["e"]],
}
EXPECTED = [
    [{"a b.`c": "a", "twice": 2.0}, {"a b.`c": "é🙂", "twice": 4.0}],
    [],
    *[None] * 3,
    [{"a b.`c": "e", "twice": 10.0}],
]
ERRORS = [*[None] * 4, "records: the fields a b.`c, twice differ in length.", None]
V = bo.Input("v", "float64", (2,))
FIXED = bo.Graph([V], {"r": bo.records(n=[1, 2], v=V + 1)})


def as_dicts(rows):
    return [row and [item.asDict() for item in row] for row in rows]


@pytest.fixture(scope="module")
def df(spark):
    return frame(spark, "x array<double>, names array<string>", *ROWS.values())


def test_run_compile_and_a_saved_or_pickled_graph_give_lists_of_dictionaries(tmp_path):
    GRAPH.save(tmp_path / "graph")
    for graph in (GRAPH, bo.load(tmp_path / "graph"), pickle.loads(pickle.dumps(GRAPH))):
        for found in (graph.run(ROWS, on_error="null"), graph.compile(on_error="null")(ROWS)):
            assert (found["r"].tolist(), found["_error"].tolist()) == (EXPECTED, ERRORS)
    assert GRAPH.run({"x": [], "names": []})["r"].tolist() == []
    assert GRAPH.run({"x": [[], None], "names": [[], []]})["r"].tolist() == [[], None]
    assert GRAPH.run({"x": [None], "names": [None]})["r"].tolist() == [None]


def test_records_pass_through_branches_calls_and_tables():
    pairs = bo.cond(V[0] > 0, lambda: FIXED(V), lambda: bo.records(n=[0, 0], v=V))
    graph = bo.Graph([V], {"t": bo.T(pairs, total=bo.sum(pairs["v"]))})
    found = graph.run({"v": [[1, 2], [0, 5], None]})["t"]
    assert (
        found[1][0]
        == [{"n": 1, "v": 2}, {"n": 2, "v": 3}]
        == FIXED.compile()({"v": [[1, 2]]})["r"][0]
    )
    assert found[1][1:].tolist() == [[{"n": 0, "v": 0}, {"n": 0, "v": 5}], None]
    assert found["total"].tolist() == [5, 5, None]
    assert FIXED.run({"v": [[1, 2], None]})["r"][1] is None


@pytest.mark.parametrize("engine", ["auto", *ENGINES[1:]])
def test_transform_gives_an_array_of_structs(df, engine):
    result = GRAPH.transform(df, engine=engine, on_error="null")
    assert result.schema["r"].dataType.simpleString() == "array<struct<a b.`c:string,twice:double>>"
    found, errors = cells(result, "r", "_error")
    assert (as_dicts(found), errors) == (EXPECTED, ERRORS)


def test_sql_gives_records_and_other_layouts_leave_them_alone(spark):
    df = frame(spark, "v array<double>", [[1.0, 2.0], None])
    found = cells(FIXED.transform(df, engine="catalyst", layout="vector"), "r")
    assert as_dicts(found) == [[{"n": 1, "v": 2}, {"n": 2, "v": 3}], None]
    with pytest.raises(bo.GraphError, match="cannot be packed"):
        FIXED.transform(df, layout="packed")


@pytest.mark.parametrize("engine", ["jvm", "auto", "pandas"])
def test_a_udf_gives_them_too(df, engine):
    udf = GRAPH.udf(engine=engine, on_error="null")
    result = df.select("i", udf("x", "names").alias("y")).select("i", "y.*")
    found, errors = cells(result, "r", "_error")
    assert (as_dicts(found), errors) == (EXPECTED, ERRORS)
    assert engine != "jvm" or "Python" not in physical_plan(result)


def test_as_a_function_of_sql(spark, df):
    spark.udf.register("plain_records", GRAPH.udf())
    GRAPH.register(spark, "own_records")
    calls = (f"{name}_records(x, names) AS {name}" for name in ("plain", "own"))
    for found in cells(df.where("i != 4").selectExpr("i", *calls), "plain", "own"):
        assert as_dicts(found) == EXPECTED[:4] + EXPECTED[5:]


def test_an_array_of_structs_feeds_a_graph(spark):
    rows = [[{"n": 1, "p": 0.5}, {"n": 4, "p": 2.0}], [], None, [{"n": None, "p": 1.0}]]
    n, p = bo.Input("items.n", "float64", (None,)), bo.Input("items.p", "float64", (None,))
    graph, totals = bo.Graph([n, p], {"total": n @ p}), [8.5, 0, None, None]
    for table in ({"items": rows}, pd.DataFrame({"items": rows}), pa.table({"items": rows})):
        assert graph.run(table, on_error="null")["total"].tolist() == totals
    assert graph.compile()([{"items": rows[0]}])["total"].tolist() == [8.5]
    with pytest.raises(bo.GraphError, match="needs the field 'p'"):
        graph.run({"items": [[{"n": 1}]]})
    df = frame(spark, "items array<struct<n: int, p: double>>", rows)
    assert cells(graph.transform(df, on_error="null"), "total") == totals

    class Reverse(bo.Module):
        def build(self, n, p):
            return bo.records(n=n[::-1], p=p[::-1])

    found = cells(Reverse().transform(df, ["items"], ["r"], on_error="null"), "r")
    assert as_dicts(found) == [rows[0][::-1], [], None, None]


def test_fields_that_cannot_line_up_are_refused():
    for fields in ({}, {"a": 1}, {"a": V, "b": np.zeros(3)}, {"a": bo.T(V)}):
        with pytest.raises(bo.GraphError, match="records: "):
            bo.records(**fields)
    with pytest.raises(bo.GraphError, match="cannot be changed"):
        bo.records(a=V)["b"] = X
