import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bigops as bo
from bigops.interop.boosters import common
from tests.interop.boosters import tables
from tests.interop.boosters.tables import assert_answers, assert_as_estimator, table, target

xgb = pytest.importorskip("xgboost")
CUTS_NAMES = tuple(map(int, xgb.__version__.split(".")[:2])) < (3, 4)


def fitted(kind, rows, y, **options):
    defaults = {"n_estimators": 6, "max_depth": 4, "n_jobs": 1, "enable_categorical": True}
    return getattr(xgb, f"XGB{kind}")(**(defaults | options)).fit(rows, y)


def matrix(rows):
    return xgb.DMatrix(rows, enable_categorical=True, nthread=1)


CASES = [
    ("Regressor", "real", {}),
    ("Regressor", "real", {"max_cat_to_onehot": 99, "booster": "dart", "rate_drop": 0.5}),
    ("Regressor", "real", {"missing": 0, "grow_policy": "lossguide", "max_depth": 12}),
    ("Regressor", "real", {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}),
    ("Regressor", "real", {"objective": "reg:absoluteerror"}),
    ("Regressor", "real", {"gamma": 1e9}),
    ("Regressor", "pair", {}),
    ("Regressor", "three", {"objective": "multi:softmax", "num_class": 3}),
    ("Regressor", "share", {"objective": "reg:logistic"}),
    ("Regressor", "two", {"objective": "binary:logistic"}),
    *[
        ("Regressor", "positive", {"objective": name})
        for name in ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox")
    ],
    ("RFRegressor", "real", {}),
    ("Classifier", "two", {}),
    ("Classifier", "two", {"objective": "binary:logitraw"}),
    ("Classifier", "two", {"objective": "binary:hinge"}),
    ("Classifier", "three", {"num_parallel_tree": 2, "subsample": 0.7}),
    ("Classifier", "three", {"objective": "multi:softmax"}),
    ("Classifier", "labels", {}),
    ("Classifier", "two", {"objective": "multi:softprob", "num_class": 2}),
]


@pytest.mark.parametrize("seed", range(len(CASES)), ids=lambda i: str(CASES[i]))
def test_an_estimator_and_its_file_give_xgboosts_answers_and_shap_values(seed, tmp_path):
    (kind, y, options), rng = CASES[seed], np.random.default_rng(seed)
    rows, signal = table(rng)
    model = fitted(kind, rows, target(signal, y), **options)
    booster = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]
    cuts = [
        t
        for tree in booster.get("gbtree", booster)["model"]["trees"]
        for t in tree["split_conditions"]
    ]
    rows = tables.on_thresholds(rng, table(rng)[0], cuts)
    assert_as_estimator(graph := bo.import_model(model, fallback=False), model, rows)
    model.save_model(path := tmp_path / f"model.{('json', 'ubj')[seed % 2]}")
    assert_as_estimator(bo.load(path, missing_value=model.missing), model, rows)
    data = xgb.DMatrix(rows[:30], enable_categorical=True, missing=model.missing)
    theirs = model.get_booster().predict(data, pred_contribs=True)
    np.testing.assert_allclose(tables.contributions(graph, rows[:30]), theirs, 1e-4, 1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"booster": "gblinear", "max_depth": None},
        {"multi_strategy": "multi_output_tree"},
        {"tree_method": "exact", "gamma": 3.0},
    ],
)
def test_a_model_without_names_takes_one_vector(options):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((200, 4)) < 0.1, np.nan, rng.normal(size=(200, 4)))
    y = target(np.nansum(x, 1), "three")
    model = fitted("Classifier", x, y, enable_categorical=False, **options)
    assert_as_estimator(bo.import_model(model), model, x)
    named = bo.import_model(model, feature_names=list("abcd"))
    assert_answers(named, pd.DataFrame(x), model.predict(x), model.predict_proba(x))


def test_an_estimator_stops_at_its_best_iteration_and_a_booster_does_not(tmp_path):
    rng = np.random.default_rng(0)
    (rows, signal), (held, truth) = table(rng), table(rng)
    model = xgb.XGBRegressor(
        learning_rate=0.9, early_stopping_rounds=3, enable_categorical=True, n_jobs=1
    ).fit(rows, signal, eval_set=[(held, truth)], verbose=False)
    booster = model.get_booster()
    assert model.best_iteration + 1 < booster.num_boosted_rounds()
    model.save_model(tmp_path / "model.json")
    for graph in (
        bo.import_model(model),
        bo.load(tmp_path / "model.json"),
        bo.import_model(booster, held, iterations=model.best_iteration + 1),
    ):
        assert_as_estimator(graph, model, held)
    assert_answers(bo.import_model(booster, held), held, booster.predict(matrix(held)))


def test_categories_given_as_codes_go_as_in_xgboost():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 40, (400, 2)).astype(float)
    data = xgb.DMatrix(x, x[:, 0] % 3 > 0, feature_types=["c", "c"], enable_categorical=True)
    booster = xgb.train({"objective": "binary:logistic", "nthread": 1}, data, 3)
    x = rng.choice([-1, -0.5, 0, 1.7, 2, 3, 39, 40, 1e9, np.nan], (200, 2))
    second = booster.inplace_predict(x)
    assert_answers(bo.import_model(booster), x, (second > 0.5) * 1, np.c_[1 - second, second])


def test_an_unseen_category_is_missing_and_an_unused_column_is_not_read():
    rows, signal = table(np.random.default_rng(0))
    model = fitted("Regressor", rows, signal)
    graph, expected = bo.import_model(model), model.predict(rows)
    given = tables.columns(graph, rows)
    given["city"] = [city or "Atlantis" for city in given["city"]]
    del given["unused"]
    np.testing.assert_allclose(graph.run(given)["prediction"], expected, atol=1e-5)


@pytest.mark.parametrize("last", ["Київ", "Kraków", "津"])
def test_category_names_need_not_be_ascii(last, tmp_path):
    rows, signal = table(np.random.default_rng(0))
    rows["city"] = rows["city"].cat.rename_categories({"Bern": "Bärn", "Ulm": last})
    model = fitted("Regressor", rows, signal)
    names = {"city": list(rows["city"].cat.categories)}
    for options in ({}, {"example": rows}, {"categories": names}):
        assert_as_estimator(bo.import_model(model, fallback=False, **options), model, rows)
    model.save_model(path := tmp_path / "model.ubj")
    assert_as_estimator(bo.load(path, categories=names), model, rows)
    if CUTS_NAMES:
        with pytest.raises(bo.ModelError, match=r"not ASCII.*categories="):
            bo.load(path)
        with pytest.raises(bo.ModelError, match="not those of its training"):
            bo.load(path, categories={"city": names["city"][::-1]})


@pytest.mark.skipif(not CUTS_NAMES, reason="XGBoost stores names whole since 3.4")
def test_names_that_were_lost_and_look_alike_must_be_given():
    rows, signal = table(np.random.default_rng(0))
    rows["city"] = rows["city"].cat.rename_categories([f"{first}京" for first in "東北南西中上下"])
    model = fitted("Regressor", rows, signal)
    with pytest.raises(bo.ModelError, match=r"not ASCII.*categories="):
        bo.import_model(model)
    assert_as_estimator(bo.import_model(model, rows, fallback=False), model, rows)


def test_one_error_lists_all_that_is_unknown(tmp_path):
    fitted("Regressor", *table(np.random.default_rng(0))).save_model(path := tmp_path / "m.json")
    text = path.read_text()
    path.write_text(text.replace("reg:squarederror", "reg:odd").replace('"gbtree"', '"gbnew"'))
    with pytest.raises(bo.ModelError, match="objective reg:odd; the booster gbnew"):
        bo.load(path)
    path.write_text(text.replace('"num_feature":"6"', '"num_feature":"6000000000"'))
    with pytest.raises(bo.ModelError, match="limits"):
        bo.load(path)
    with pytest.raises(bo.ModelError, match="not fitted"):
        bo.import_model(xgb.XGBRegressor())


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_a_damaged_file_is_refused(suffix, tmp_path):
    model = fitted("Regressor", *table(np.random.default_rng(0)), n_estimators=2)
    model.save_model(tmp_path / f"model.{suffix}")
    tables.assert_damage_is_refused(tmp_path / f"model.{suffix}")


@pytest.mark.parametrize(
    "content",
    [
        b'{"learner":' + b"[" * 10**5,
        b"{i\x07learner" + b"[" * 10**5,
        b"{i\x07learner[$d#L" + b"\x7f" * 8,
    ],
    ids=["deep JSON", "deep UBJSON", "long list"],
)
def test_a_file_that_is_too_deep_or_claims_too_much_is_refused(content, tmp_path):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(bo.ModelError, match="damaged"):
        bo.load(tmp_path / "model")


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "model.json").open("wb") as file:
        file.write(b'{"learner":')
        file.truncate(common.MAX_FILE_BYTES + 1)
    with pytest.raises(bo.ModelError, match="larger than"):
        bo.load(tmp_path / "model.json")


def test_the_boosters_files_open_without_their_libraries(tmp_path):
    lightgbm, catboost = map(pytest.importorskip, ("lightgbm", "catboost"))
    x = np.random.default_rng(0).normal(size=(60, 2))
    fitted("Regressor", x, x[:, 0]).save_model(tmp_path / "a.ubj")
    lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, x[:, 0]), 2).save_model(
        tmp_path / "b.txt"
    )
    cat = catboost.CatBoostRegressor(2, verbose=0, thread_count=1, allow_writing_files=False)
    cat.fit(x, x[:, 0]).save_model(str(tmp_path / "c.cbm"))
    script = (
        "import sys; sys.modules.update(xgboost=None, lightgbm=None, catboost=None, sklearn=None)\n"
        "import bigops as bo\n"
        "for path in sys.argv[1:]: print(len(bo.load(path).run({'features': [[1, 2]]})))"
    )
    done = subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], capture_output=True)
    assert done.stdout.split() == [b"1"] * 3, done.stderr
