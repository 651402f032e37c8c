"""A model gives what its library gives for the table's own types, also once it is saved."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import bigops as bo
from tests.interop.sklearn.tables import assert_same, fitted, own_answers

GRID = pd.DataFrame(np.random.default_rng(3).integers(0, 25, (120, 5)) / 10, columns=list("abcde"))


def reopened(graph, tmp_path):
    graph.save(tmp_path / "model.bigops")
    return [graph, bo.load(tmp_path / "model.bigops"), pickle.loads(pickle.dumps(graph))]


def test_each_group_of_columns_is_scaled_in_its_own_precision(tmp_path):
    model = make_column_transformer((StandardScaler(), ["a", "b"]), (MinMaxScaler(), ["c"]))
    graphs = reopened(bo.import_model(fitted(model, GRID)).select("transformed"), tmp_path)
    answers = []
    for narrow in ("", "ab", "c", "abc", "a"):
        rows = GRID.astype(dict.fromkeys(narrow, "float32"))
        answers.append((wanted := own_answers(model, rows))["transformed"].tobytes())
        for graph in graphs:
            assert_same(graph.run(rows), wanted, 0)
    assert len(set(answers)) == len(answers)


def test_a_mix_that_a_saved_graph_has_no_form_for_is_refused(tmp_path):
    model = make_column_transformer(*((StandardScaler(), [name]) for name in GRID))
    live, saved, _ = reopened(bo.import_model(fitted(model, GRID)), tmp_path)
    rows = GRID.astype({"b": "float32"})
    with pytest.raises(bo.GraphError, match=r"\['b'\].*specialise"):
        saved.run(rows)
    for graph in (live, reopened(live.specialise(rows), tmp_path)[1]):
        assert_same(graph.run(rows), own_answers(model, rows), 0)


def test_float_and_timestamp_columns_on_spark(spark, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    days = pd.date_range("2025-01-01 00:00:00.25", periods=len(GRID), freq="31h")
    rows = GRID.astype("float32").assign(at=days)
    schema = ", ".join(f"{name} float" for name in GRID) + ", at timestamp"
    cells = [(*map(float, row), at.to_pydatetime()) for *row, at in rows.itertuples(index=False)]
    df = spark.createDataFrame([*cells, (*cells[0][:-1], None)], schema).coalesce(1)
    table = df.toPandas()
    columns = make_column_transformer((StandardScaler(), list(GRID)), (MinMaxScaler(), ["at"]))
    model = make_pipeline(columns, xgboost.XGBRegressor(n_estimators=12, max_depth=3))
    fitted(model, table[:-1], GRID.sum(axis=1) + GRID.index / 30)
    for graph in reopened(bo.import_model(model, fallback=False), tmp_path)[:2]:
        found = [row.prediction for row in graph.transform(df).collect()]
        np.testing.assert_allclose(found, model.predict(table), 1e-5)
        np.testing.assert_allclose(graph.run(table)["prediction"], model.predict(table), 1e-5)


def test_a_timestamp_among_numbers_which_the_library_refuses_is_its_seconds():
    rows = pd.DataFrame({"at": pd.date_range("2025-01-01", periods=9), "x": np.arange(9.0) % 4})
    seconds = rows.assign(at=rows["at"].map(pd.Timestamp.timestamp))
    model = fitted(make_pipeline(StandardScaler(), Ridge()), seconds, range(9))
    assert_same(bo.import_model(model).run(rows), own_answers(model, seconds))
