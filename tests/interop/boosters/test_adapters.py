"""Objects whose answers are not those of their trees alone."""

import pickle

import numpy as np
import pytest

import bigops as bo
from tests.interop.boosters import tables

xgb, lgb, cb = map(pytest.importorskip, ("xgboost", "lightgbm", "catboost"))
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
ESTIMATORS = [
    (xgb.XGBRegressor, {"enable_categorical": True, "n_jobs": 1}),
    (lgb.LGBMRegressor, {"verbose": -1, "min_data_per_group": 5, "n_jobs": 1}),
    (cb.CatBoostRegressor, {"cat_features": ["city", "zip"], **QUIET}),
]


def table():
    rows, signal = tables.table(np.random.default_rng(0), nulls=0)
    return rows.rename(columns={"unit price": "price"}), signal


@pytest.mark.parametrize("how", ["subclass", "instance"])
@pytest.mark.parametrize("base, options", ESTIMATORS, ids=["xgboost", "lightgbm", "catboost"])
def test_a_predict_of_ones_own_runs_in_the_library_with_categories_by_name(base, options, how):
    class Capped(base):
        def predict(self, rows):
            return super().predict(rows).clip(max=self.cap)

    rows, signal = table()
    model = (Capped if how == "subclass" else base)(n_estimators=4, **options).fit(rows, signal)
    model.cap = 0.4
    if how == "instance":
        model.predict = lambda rows: base.predict(model, rows).clip(max=0.4)
    graph = pickle.loads(pickle.dumps(bo.import_model(model)))
    assert (model.predict(rows) == np.float32(0.4)).any() or (model.predict(rows) == 0.4).any()
    tables.assert_as_estimator(graph, model, rows)
    with pytest.raises(bo.ModelError, match=r"subclass of|predict was replaced"):
        bo.import_model(model, fallback=False)


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "multi:softmax"])
def test_a_bare_booster_of_xgboost_compiles_as_a_classifier(objective):
    rows, signal = table()
    classes = {"num_class": 3} if "multi" in objective else {}
    y = tables.target(signal, "three" if classes else "two")
    data = xgb.DMatrix(rows, y, enable_categorical=True, missing=0.3)
    booster = xgb.train({"objective": objective, "nthread": 1, **classes}, data, 4)
    margin = booster.predict(data, output_margin=True, iteration_range=(0, 2))
    odds = np.exp(margin if classes else np.c_[0 * margin, margin])
    graph = bo.import_model(booster, missing_value=0.3, iterations=2, fallback=False)
    tables.assert_answers(graph, rows, odds.argmax(1), odds / odds.sum(1, keepdims=True))


def test_lightgbm_stops_a_prediction_early_in_its_own_library():
    rows, signal = table()
    early = {"pred_early_stop": True, "pred_early_stop_freq": 2, "pred_early_stop_margin": 0.5}
    model = lgb.LGBMClassifier(n_estimators=9, verbose=-1, n_jobs=1, **early).fit(rows, signal > 0)
    tables.assert_as_estimator(bo.import_model(model), model, rows)


def test_catboosts_plain_class_applies_no_link():
    rows, signal = table()
    options = {"loss_function": "Poisson", "iterations": 4, "cat_features": ["city", "zip"]}
    model = cb.CatBoost(options | QUIET).fit(rows, np.exp(signal / 3))
    tables.assert_as_estimator(bo.import_model(model, fallback=False), model, rows)


def test_catboost_takes_large_integers_as_categories_with_no_option():
    rows, signal = table()
    rows["zip"] = rows["zip"].astype(int) + 90_000
    model = cb.CatBoostRegressor(4, **ESTIMATORS[2][1]).fit(rows, signal)
    tables.assert_as_estimator(bo.import_model(model), model, rows)


@pytest.mark.parametrize("base, options", ESTIMATORS[:2], ids=["xgboost", "lightgbm"])
def test_a_function_before_a_booster_may_change_and_make_its_categories(base, options):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    def prepare(rows):
        return rows.assign(city=rows["city"].str.lower().astype("category"))

    rows, signal = table()
    rows = rows.astype({"city": str, "zip": int})
    model = make_pipeline(FunctionTransformer(prepare), base(n_estimators=4, **options))
    tables.assert_as_estimator(bo.import_model(model.fit(rows, signal)), model, rows)
