"""A step that is unknown, or whose rule disagrees, gives its own library's answers."""

import importlib
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.impute import KNNImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import bigops as bo
from bigops.primitives.control.library import list_library_steps
from tests.interop.sklearn.tables import (
    NUMBERS,
    agree,
    amounts,
    assert_same,
    customers,
    fitted,
    labels,
    own_answers,
    primitives,
    read_by,
)

TRAIN, ROWS = customers(), customers(30, 1, unseen=True)


class Share(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.shares_ = X["city"].value_counts(normalize=True).to_dict()
        return self

    def transform(self, X):
        return X.assign(city=X["city"].map(self.shares_).astype(float).fillna(0))


class Floored(Ridge):
    def predict(self, X):
        return np.maximum(super().predict(X), 3)


def library_steps(graph, rows):
    return [line.partition(":")[0] for line in list_library_steps(graph.specialise(rows)._function)]


def agrees_on_pandas(model, rows, **options):
    graph = bo.import_model(model, **options)
    assert_same(graph.run(rows), own_answers(model, rows))
    return graph.specialise(rows)


def test_what_follows_a_class_of_ones_own_is_compiled_with_no_example():
    columns = [*NUMBERS, "city"]
    trees = HistGradientBoostingRegressor(max_iter=3)
    model = fitted(make_pipeline(Share(), StandardScaler(), trees), TRAIN[columns], amounts(TRAIN))
    graph = bo.import_model(model)
    assert_same(graph.run(ROWS), own_answers(model, ROWS[columns]))  # The others are passed over.
    assert library_steps(graph, ROWS) == ["Share at 'share'"]
    assert "tree_ensemble" in primitives(graph.specialise(ROWS))


def test_a_part_of_a_column_transformer_falls_back_alone():
    columns = make_column_transformer((KNNImputer(), ["age"]), (OneHotEncoder(), ["plan"]))
    model = fitted(make_pipeline(columns, Ridge()), TRAIN, amounts(TRAIN))
    graph = agrees_on_pandas(model, customers(30, 1, 0.2))
    assert read_by(graph) == {"age", "plan"} and "position_in" in primitives(graph)


def test_a_subclass_a_replaced_method_and_a_voter_keep_their_own_ways():
    X, new = TRAIN[NUMBERS], ROWS[NUMBERS]
    agrees_on_pandas(fitted(Floored(), X, amounts(TRAIN)), new)
    strict = fitted(LogisticRegression(), X, labels(TRAIN))
    strict.predict = lambda X: np.where(strict.predict_proba(X)[:, 0] > 0.99, "high", "low")
    agrees_on_pandas(strict, new)
    voters = [("near", KNeighborsClassifier()), ("line", LogisticRegression())]
    model = fitted(VotingClassifier(voters, voting="soft"), X, labels(TRAIN))
    assert library_steps(agrees_on_pandas(model, new), new) == ["KNeighborsClassifier at 'near'"]


def test_a_library_that_changed_under_its_rule_is_found_out(monkeypatch):
    model = fitted(make_pipeline(StandardScaler(), Ridge()), TRAIN[NUMBERS], amounts(TRAIN))
    scale = StandardScaler.transform
    monkeypatch.setattr(StandardScaler, "transform", lambda self, X: scale(self, X).clip(-1, 1))
    graph = agrees_on_pandas(model, ROWS[NUMBERS])
    assert library_steps(graph, ROWS) == ["StandardScaler at 'standardscaler'"]
    with pytest.raises(bo.ModelError, match=r"(?s)fallback=False.*StandardScaler.*differs"):
        bo.import_model(model, fallback=False)


ORDERS = pd.DataFrame(
    {
        "id": 2**61 + np.arange(40),
        "at": pd.date_range("2025-03-01", periods=40, freq="19h"),
        "day": pd.date_range("2025-03-01", periods=40).date,
        "note": ["2025-01-05", "2024-11-30", "2025-06-17", "2023-02-02"] * 10,
        "tags": [["a"], [], ["a", "b"], ["c"]] * 10,
        "basket": [{7: 1.0}, {}, {7: 2.0, 9: 0.0}, {9: 5.0}] * 10,
    }
)
FUNCTIONS = {
    "digits": lambda X: X[["id"]] % 7,
    "hour": lambda X: X["at"].dt.hour.to_frame(),
    "date": lambda X: X["day"].map(lambda day: day.weekday(), na_action="ignore").to_frame(),
    "parsed": lambda X: pd.to_datetime(X["note"], format="%Y-%m-%d").dt.month.to_frame(),
    "list": lambda X: X["tags"].map(len).to_frame(),
    "map": lambda X: X["basket"].map(lambda basket: basket.get(7, -1.0)).to_frame(),
}


def order_model(name):
    return fitted(make_pipeline(FunctionTransformer(FUNCTIONS[name]), Ridge()), ORDERS, range(40))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gets_each_kind_of_column_as_pandas_holds_it(name):
    agrees_on_pandas(order_model(name), ORDERS)


def test_those_columns_on_spark(spark):
    kinds = "long", "timestamp", "date", "string", "array<string>", "map<int, double>"
    schema = ", ".join(f"`{name}` {kind}" for name, kind in zip(ORDERS, kinds, strict=True))
    cells = [(i, at.to_pydatetime(), *rest) for i, at, *rest in ORDERS.itertuples(index=False)]
    df = spark.createDataFrame(cells, schema).coalesce(1)
    every = FunctionTransformer(
        lambda X: np.hstack([f(X) for name, f in FUNCTIONS.items() if name != "parsed"])
    )
    model = fitted(make_pipeline(every, Ridge()), ORDERS, range(40))
    graph = bo.import_model(model)
    found = [row.prediction for row in graph.transform(df).collect()]
    np.testing.assert_allclose(found, model.predict(df.toPandas()))
    assert "FunctionTransformer at 'functiontransformer' [its own library" in graph.explain(df)


def test_wide_sparse_results_and_dictionaries():
    texts = ["red fox", "", "a red red hen", "blue"] * 3
    agree(
        fitted(make_pipeline(HashingVectorizer(n_features=4096), Ridge()), texts, range(12)),
        texts,
        fallback=True,
    )
    rows = [{"tea": 1.0, "shop": "north"}, {"rye": 2.0}, {}, {"tea": 3.0}]
    model = fitted(make_pipeline(DictVectorizer(), KNeighborsRegressor(1)), rows, range(4))
    agree(model, rows, fallback=True)


def test_a_null_that_the_library_refuses_gives_null_and_a_bad_row_stays_alone():
    def weigh(X):
        return X.assign(city=[{"Oslo": 1, "Lima": 2}[city] for city in X["city"]])

    X = pd.DataFrame({"city": ["Oslo", "Lima"] * 3, "n": np.arange(6.0)})
    model = fitted(make_pipeline(FunctionTransformer(weigh), KNeighborsRegressor(1)), X, range(6))
    rows = {"city": ["Oslo", "Rome", "Lima", "Lima"], "n": [2.0, 1.0, None, 5.0]}
    graph = bo.import_model(model, X)
    found = graph.run(rows, on_error="null")
    assert found["prediction"].tolist() == [2, None, None, 5]
    assert [message and "KeyError: 'Rome'" in message for message in found["_error"]] == [
        None,
        True,
        None,
        None,
    ]
    with pytest.raises(bo.BadRowError, match="KeyError: 'Rome'"):
        graph.run(rows)


@pytest.mark.parametrize(
    "function",
    [
        lambda X: X - X.mean(),
        lambda X: X.fillna(X.median()),
        lambda X: X.rank(),
        lambda X: X.diff().fillna(0),
        lambda X: X + np.random.rand(*X.shape),
    ],
)
def test_a_step_that_looks_across_rows_is_refused(function):
    model = make_pipeline(FunctionTransformer(function), Ridge())
    with pytest.raises(bo.ModelError, match="looks across rows"):
        bo.import_model(fitted(model, TRAIN[NUMBERS], amounts(TRAIN)))


def test_dummies_of_the_batchs_own_categories_are_refused():
    model = make_pipeline(FunctionTransformer(pd.get_dummies), Ridge())
    X = TRAIN[["age", "city"]]
    with pytest.raises(bo.ModelError, match="looks across rows"):
        bo.import_model(fitted(model, X, amounts(TRAIN)), X).run(X)


def test_a_model_that_is_fitted_again_leaves_its_graph_as_it_was():
    X = TRAIN[NUMBERS].astype("float32")
    model = fitted(make_pipeline(StandardScaler(), Floored()), X, amounts(TRAIN))
    graph, wanted = bo.import_model(model), own_answers(model, X)
    model.fit(X, -amounts(TRAIN))
    assert_same(graph.run(X), wanted, 1e-6)


def test_it_saves_with_the_code_of_ones_own_module_and_opens_only_on_trust(tmp_path, monkeypatch):
    (folder := tmp_path / "code").mkdir()
    (folder / "our_steps.py").write_text("def halve(X):\n    return X // 2\n")
    monkeypatch.syspath_prepend(folder)
    step = FunctionTransformer(importlib.import_module("our_steps").halve)
    model = fitted(make_pipeline(step, Ridge()), X := pd.DataFrame({"n": [1, 4, 9]}), [0, 1, 3])
    bo.import_model(model).save(path := tmp_path / "model.bigops")
    with pytest.raises(bo.ModelError, match="trust=True"):
        bo.load(path)
    program = (
        "import bigops, sys; print(*bigops.load(sys.argv[1], True).run({'n': [9]})['prediction'])"
    )
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert float(done.stdout or "nan") == pytest.approx(model.predict(X)[2]), done.stderr


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    model = fitted(KNeighborsRegressor(), TRAIN[NUMBERS], amounts(TRAIN))
    bo.import_model(model).save(tmp_path / "model.bigops")
    monkeypatch.setitem(sys.modules, KNeighborsRegressor.__module__, None)
    with pytest.raises(bo.ModelError, match=r"lacks the module sklearn\.neighbors"):
        bo.load(tmp_path / "model.bigops", trust=True)


def test_the_rows_of_an_example_are_not_saved(tmp_path):
    X = pd.DataFrame({"name": ["Secret Person", "Other Person"] * 3})
    lengths = FunctionTransformer(lambda X: X["name"].str.len().to_frame())
    model = fitted(make_pipeline(lengths, Ridge()), X, range(6))
    bo.import_model(model, X).save(path := tmp_path / "model.bigops")
    assert b"Secret" not in path.read_bytes()
    assert_same(bo.load(path, trust=True).run(X), own_answers(model, X))


PRICES = pd.DataFrame({"price": [Decimal("100.10"), Decimal("2.50"), None] * 4})


@pytest.mark.parametrize("first", ["passthrough", FunctionTransformer(lambda X: X.astype(str))])
def test_decimals_reach_the_library_as_decimals(spark, first):
    encoder = OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(first, encoder, LinearRegression()).fit(PRICES, [1, 2, 3] * 4)
    df = spark.createDataFrame([(price,) for price in PRICES["price"]], "price decimal(9,2)")
    graph = bo.import_model(model, fallback=first != "passthrough")
    np.testing.assert_allclose(
        [row.prediction for row in graph.transform(df).collect()], [1, 2, 3] * 4
    )
    np.testing.assert_allclose(graph.run(PRICES)["prediction"], [1, 2, 3] * 4)


def test_a_model_that_refuses_decimals_gets_floats():
    model = FunctionTransformer(lambda X: np.log(X)).fit(PRICES.astype(float))
    found = bo.import_model(model).run(PRICES[:2])["transformed"]
    np.testing.assert_allclose(found, np.log([[100.1], [2.5]]))


def test_a_null_that_changes_how_integers_are_written_is_an_error():
    table = pd.DataFrame({"age": [20, 30, None] * 4})
    as_text, encoder = (
        FunctionTransformer(lambda X: X.astype(str)),
        OneHotEncoder(handle_unknown="ignore"),
    )
    graph = bo.import_model(
        make_pipeline(as_text, encoder, LinearRegression()).fit(table, [1, 2, 3] * 4)
    )
    np.testing.assert_allclose(graph.run(table)["prediction"], [1, 2, 3] * 4)
    with pytest.raises(bo.ModelError, match=r"null in 'age'.*cast the column to double"):
        graph.run({"age": [20, 30, None]}, on_error="null")


@pytest.mark.parametrize("more", [{}, {"band": "low"}])
def test_long_integers_come_back_whole(more):
    class Echo:
        feature_names_in_ = np.array(["id"])

        def predict(self, X):
            return pd.DataFrame({"id": X["id"], "half": 0.5, **more})

    found = bo.import_model(Echo()).run({"id": np.array([2**53 + 1, 3])})["prediction"]
    assert found["id"].tolist() == [2**53 + 1, 3]


def test_a_model_without_names_gets_its_columns_in_its_own_order(spark):
    class Same:
        def fit(self, X, y):
            return self

        def transform(self, X):
            return X

    table = pd.DataFrame({"b": [1.0, 2, 4], "a": [1.0, 0, 1]})
    model = make_pipeline(Same(), LinearRegression()).fit(table, 2 * table["b"])
    graph, rows = bo.import_model(model), table.assign(note="text")[["a", "note", "b"]]
    np.testing.assert_allclose(graph.run(rows)["prediction"], [2, 4, 8])
    with pytest.raises(bo.GraphError, match=r"graph.specialise\(df\)"):
        graph.udf()
