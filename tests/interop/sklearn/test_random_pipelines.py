"""Random pipelines and boosters, fitted on random tables, give their library's own answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, linear_model, neural_network, tree
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import bigops as bo
from tests.interop.sklearn.tables import assert_same, feed, fitted, own_answers

catboost, lightgbm, xgboost = map(pytest.importorskip, ["catboost", "lightgbm", "xgboost"])

NUMBERS, CATEGORIES = ["price (€)", "a.b", "count"], ["city", "code", "flag"]
SMALL = {"n_estimators": 4, "random_state": 0}
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
# Each is a classifier, a regressor, their options, and whether they take missing values.
FAMILIES = {
    "linear": (linear_model.LogisticRegression, linear_model.Ridge, {}, False),
    "network": (
        neural_network.MLPClassifier,
        neural_network.MLPRegressor,
        {"hidden_layer_sizes": 4, "max_iter": 3, "random_state": 0},
        False,
    ),
    "tree": (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, {"random_state": 0}, True),
    "forest": (ensemble.RandomForestClassifier, ensemble.ExtraTreesRegressor, SMALL, True),
    "boosting": (
        ensemble.GradientBoostingClassifier,
        ensemble.GradientBoostingRegressor,
        SMALL,
        False,
    ),
    "histogram": (
        ensemble.HistGradientBoostingClassifier,
        ensemble.HistGradientBoostingRegressor,
        {"max_iter": 4, "min_samples_leaf": 3},
        True,
    ),
    "xgboost": (xgboost.XGBClassifier, xgboost.XGBRegressor, {**SMALL, "n_jobs": 1}, True),
    "lightgbm": (
        lightgbm.LGBMClassifier,
        lightgbm.LGBMRegressor,
        {**SMALL, "n_jobs": 1, "min_child_samples": 3, "verbose": -1},
        True,
    ),
    "catboost": (catboost.CatBoostClassifier, catboost.CatBoostRegressor, {**SMALL, **QUIET}, True),
}


def table(rng, rows, dtype, unseen):
    """Numbers lie on a grid. New rows use its midpoints too, where the thresholds are."""
    steps = 2 if unseen else 1
    frame = pd.DataFrame(
        {
            "price (€)": rng.integers(0, 30 * steps, rows) / steps * 0.1,
            "a.b": 1e6 + rng.integers(-8 * steps, 8 * steps, rows) / steps,
            "count": rng.integers(0, 9 * steps, rows) / steps,
        },
        dtype=dtype,
    )
    frame["city"] = pd.Series([f"town {i}" for i in rng.geometric(0.4, rows)], dtype=object)
    frame["code"] = rng.integers(0, 4 + unseen, rows) * 10
    frame["flag"] = rng.random(rows) < 0.5
    for name in ("price (€)", "a.b", "city"):
        frame.loc[rng.random(rows) < 0.15, name] = np.nan
    return frame


def random_case(seed, family):
    rng = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    classifier, regressor, options, takes_holes = FAMILIES[family]
    dtype, classes = one_of("float32", "float64"), one_of(0, 2, 3)
    X, rows = table(rng, 90, dtype, unseen=False), table(rng, 50, dtype, unseen=True)
    y = X["price (€)"].fillna(3) + (X.city == "town 2") + X.code / 20 + rng.normal(0, 0.5, len(X))
    y = pd.qcut(y, classes, labels=False) if classes else y
    predictor = (classifier if classes else regressor)(**options)
    rows = pd.concat([rows, X[:20]], ignore_index=True)

    strategy = one_of("mean", "median", "most_frequent")
    imputer = SimpleImputer(strategy=strategy, add_indicator=one_of(False, True))
    scalers = [pre.StandardScaler(), pre.MinMaxScaler(), pre.RobustScaler()]
    if takes_holes:
        scalers += ["passthrough", pre.MaxAbsScaler(), pre.FunctionTransformer(np.sqrt)]
    if takes_holes and one_of(False, True):
        numbers = one_of(*scalers)
    else:
        bins = pre.KBinsDiscretizer(4, encode=one_of("onehot", "ordinal"), strategy="uniform")
        numbers = make_pipeline(imputer, one_of(*scalers, bins))
    encoder = one_of(
        pre.OneHotEncoder(handle_unknown="ignore", drop=one_of(None, "if_binary")),
        pre.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=6),
        pre.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
        ),
        pre.TargetEncoder(),
    )
    # scikit-learn's own models take no missing values in a sparse matrix, if they take one at all.
    sparse = family in ("linear", "xgboost", "lightgbm") and one_of(False, True)
    columns = make_column_transformer(
        (numbers, NUMBERS), (encoder, CATEGORIES), sparse_threshold=float(sparse)
    )
    selector = one_of("passthrough", "passthrough", VarianceThreshold(0.05))
    model = fitted(make_pipeline(columns, selector, predictor), X, y)
    graph = bo.import_model(model, dtype=dtype, fallback=False)
    expected = own_answers(model, rows)
    expected["prediction"] = expected["prediction"].reshape(len(rows))
    rough = family == "xgboost" or (dtype == "float32" and not takes_holes)
    return graph, rows, expected, 1e-4 if rough else 1e-9


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32))
def test_in_memory(family, seed):
    graph, rows, expected, tolerance = random_case(seed, family)
    assert_same(graph.run(feed(rows)), expected, tolerance)


@pytest.mark.parametrize("family", ["linear", "forest", "xgboost", "lightgbm"])
def test_on_every_engine(spark, family):
    graph, rows, expected, tolerance = random_case(len(family), family)
    real = "float" if rows["count"].dtype == "float32" else "double"
    kinds = [real] * 3 + ["string", "int", "boolean"]
    # The columns come in another order than they were trained in.
    schema = ", ".join(f"`{n}` {kind}" for n, kind in list(zip(rows, kinds, strict=True))[::-1])
    cells = [row[::-1] for row in zip(*feed(rows).values(), strict=True)]
    df = spark.createDataFrame(cells, schema).coalesce(1)
    for engine in ("auto", "jvm", "arrow", "pandas"):
        scored = graph.transform(df, engine=engine).collect()
        found = {name: np.array([row[name] for row in scored]) for name in expected}
        assert_same(found, expected, tolerance)
