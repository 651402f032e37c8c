import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bigops as bo
from bigops.backends.numba.kernels import Kernel
from bigops.backends.onnx.session import Session
from bigops.primitives.trees.ensemble import tree_ensemble
from bigops.runtime import compiled
from tests.primitives.forests import categories, random_forest, score
from tests.random_graphs import as_cells, assert_same, random_case

x, word = bo.Input("x", "float64"), bo.Input("word", "string")
PRICED = bo.Graph(
    [x, word], {"y": x * bo.lookup(bo.fill_null(word, "b"), ["a", "b"], [2.0, 3.0], 0.0)}
)


def forbid(monkeypatch, *methods):
    for owner, name in methods:
        monkeypatch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"{name} was called"))


@pytest.mark.parametrize(
    "holder", [dict, pd.DataFrame, pa.table, lambda c: pa.table(c).to_pylist()]
)
def test_rows_come_in_any_holder(holder):
    found = PRICED.compile()(holder({"x": [1.0, 2.0, 4.0], "word": ["a", None, "c"]}))
    assert found["y"].tolist() == [2, 6, 0]


def test_a_record_may_mark_a_missing_text_as_pandas_does():
    assert PRICED.compile()([{"x": 1.0, "word": float("nan")}])["y"].tolist() == [3]


def test_plain_rows_take_one_call_and_text_is_compared_whole(monkeypatch):
    run = PRICED.compile()
    assert run([{"x": 1, "word": "a\ud800"}])["y"].tolist() == [0]
    assert run([{"x": 1, "word": "a\0b"}])["y"].tolist() == [0]
    forbid(monkeypatch, (compiled._Form, "run"))
    assert run([{"x": 5, "word": "b"}])["y"].tolist() == [15]


@pytest.mark.parametrize("seed", range(25))
def test_a_random_graph_gives_what_run_gives_and_compiles_nothing_later(seed, monkeypatch):
    graph, data = random_case(random.Random(seed), over_rows=False)
    batches = [data, *({name: rows[i : i + 1] for name, rows in data.items()} for i in range(12))]
    wanted, run = (
        [graph.run(rows, on_error="null") for rows in batches],
        graph.compile(on_error="null"),
    )
    forbid(monkeypatch, (Session, "__init__"), (Kernel, "pay"))
    for rows, right in zip(batches, wanted, strict=True):
        found = run(rows)
        # Of two faults in one row, either may be named.
        assert list(map(bool, found.pop("_error"))) == list(map(bool, right["_error"]))
        for name, column in found.items():
            assert_same(as_cells(column), as_cells(right[name]), name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(1, "sum", False), (2, "max", False), (2, "sum", True)])
def test_trees_add_up_in_their_own_order(dtype, shape):
    rng, v = np.random.default_rng(0), bo.Input("v", dtype, (4,))
    forest = random_forest(rng, dtype, 5, *shape[:2], trees=90, sets=shape[2])
    rows = rng.choice(categories(dtype), (300, 4))
    for each in (forest, {**forest, "column": 0 * forest["column"], "width": shape[0]}):
        run = bo.Graph([v], {"y": tree_ensemble(v, **each)}).compile()
        for count in (1, 9, 300):
            wanted = [score(row, **each) for row in rows[: min(count, 20)]]
            np.testing.assert_array_equal(run({"v": rows[:count]})["y"][:20], wanted)


def test_an_imported_model_follows_its_columns_types_in_every_thread():
    scaling = pytest.importorskip("sklearn.preprocessing")
    table = pd.DataFrame({"a": [0.1, 0.7, 3.3], "b": [1.0, 2.0, 7.0]})
    model = scaling.StandardScaler().fit(table)
    run = bo.import_model(model).compile()
    tables = [table.astype(dtype) for dtype in ("float64", "float32", "int64")] * 20
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda t: run({n: t[n].to_numpy() for n in t})["transformed"], tables)
    for got, rows in zip(found, tables, strict=True):
        np.testing.assert_array_equal(got, model.transform(rows))


def test_records_take_the_examples_types():
    scaling = pytest.importorskip("sklearn.preprocessing")
    table = pd.DataFrame({"a": [0.1, 0.7, 3.3]}, dtype="float32")
    model = scaling.StandardScaler().fit(table)
    found = bo.import_model(model).compile(table)(table.to_dict("records"))["transformed"]
    np.testing.assert_array_equal(found, model.transform(table))


def test_mistakes_are_named_as_by_run():
    with pytest.raises(bo.GraphError, match=r"freeze\(df\).compile\(\)"):
        bo.Graph([x], {"y": x - bo.rows.mean(x)}).compile()
    with pytest.raises(bo.GraphError, match=r"needs the inputs \['word'\]"):
        PRICED.compile()([{"x": 1.0}])
    with pytest.raises(bo.GraphError, match="'x' holds string"):
        PRICED.compile()([{"x": "1", "word": "a"}])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("holder", [np.array, np.ndarray.tolist, pd.Series])
def test_like_work_on_many_columns_keeps_each_rounding(dtype, holder, monkeypatch):
    rng, columns = np.random.default_rng(0), [bo.Input(f"x{i}", dtype) for i in range(70)]
    rows = (rng.normal(size=(70, 3)) * 10.0 ** rng.integers(0, 12, (70, 1))).astype(dtype)
    weights = rng.normal(0, 9, 70).astype(dtype)

    def weigh(values):
        terms = [(value - weight) * weight for value, weight in zip(values, weights, strict=True)]
        return {"all": sum(terms), "some": sum(terms[:5]), "one": terms[7] + terms[2] * values[4]}

    run = bo.Graph(columns, weigh(columns)).compile()
    given = {column.name: holder(row) for column, row in zip(columns, rows, strict=True)}
    assert run(given | {"x69": [None, 1, 1]})["all"].tolist()[0] is None
    with pytest.raises(bo.GraphError, match="same number of rows"):
        run(given | {"x3": holder(rows[3, :2])})
    forbid(monkeypatch, (compiled._Form, "run"))
    for name, wanted in weigh(rows).items():
        np.testing.assert_array_equal(run(given)[name], wanted, strict=True)


def test_a_row_that_a_guard_makes_null_is_null():
    from bigops.interop.classical.features import complete

    run = bo.Graph([x], {"y": complete(x) + 1}).compile()
    assert run({"x": [1.0, np.nan]})["y"].tolist() == [2, None]
    assert run({"x": [1.0]})["y"].tolist() == [2]


def test_sparks_rows_are_records_and_its_dataframe_is_refused(spark):
    df = spark.sql("SELECT 2D AS x, 'a' AS word")
    for call in PRICED.run, PRICED.compile():
        assert call(df.collect())["y"].tolist() == [4]
        with pytest.raises(bo.GraphError, match="Use transform"):
            call(df)
