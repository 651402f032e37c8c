import numpy as np
import pandas as pd
import pytest

import bigops as bo
from bigops.interop.boosters import catboost_files
from tests.interop.boosters import tables
from tests.interop.boosters.tables import assert_as_estimator, target

cb = pytest.importorskip("catboost")


def table(rng, rows=300):
    """CatBoost takes no null category."""
    frame, signal = tables.table(rng, rows)
    city, code = frame["city"].astype(object), frame["zip"].astype(float)
    return frame.assign(city=city.fillna("none"), zip=code.fillna(-1).astype(int)), signal


def fitted(kind, rows, y, **options):
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    defaults = {"iterations": 8, "depth": 4, "cat_features": ["city", "zip"]}
    return getattr(cb, f"CatBoost{kind}")(**(quiet | defaults | options)).fit(rows, y)


COUNTERS = ["Buckets:TargetBorderCount=2", "BinarizedTargetMeanValue", "Counter"]
CASES = [
    ("Regressor", "real", {}),
    ("Regressor", "real", {"one_hot_max_size": 20, "nan_mode": "Max"}),
    ("Regressor", "real", {"one_hot_max_size": 5, "iterations": 210, "nan_mode": "Max"}),
    ("Regressor", "real", {"simple_ctr": COUNTERS, "combinations_ctr": COUNTERS}),
    ("Regressor", "real", {"grow_policy": "Lossguide", "max_leaves": 9}),
    ("Regressor", "real", {"loss_function": "RMSEWithUncertainty"}),
    ("Regressor", "positive", {"loss_function": "Poisson"}),
    ("Regressor", "pair", {"loss_function": "MultiRMSE"}),
    ("Classifier", "two", {}),
    ("Classifier", "share", {"loss_function": "CrossEntropy"}),
    ("Classifier", "words", {"grow_policy": "Depthwise", "one_hot_max_size": 5}),
    ("Classifier", "three", {"loss_function": "MultiClassOneVsAll"}),
    ("Classifier", "three", {"classes_count": 5}),
    ("Classifier", "labels", {"loss_function": "MultiLogloss"}),
]


@pytest.mark.parametrize("seed", range(len(CASES)), ids=lambda i: str(CASES[i]))
def test_an_estimator_and_its_files_give_catboosts_answers(seed, tmp_path):
    (kind, y, options), rng = CASES[seed], np.random.default_rng(seed)
    rows, signal = table(rng)
    model = fitted(kind, rows, target(signal, y), **options)
    cuts = [border for borders in model.get_borders().values() for border in borders]
    fresh = tables.on_thresholds(rng, table(rng)[0], cuts)
    fresh.loc[::7, "city"], fresh.loc[::5, "zip"] = "Atlantis", 123456
    for form in ("cbm", "json"):
        pool = cb.Pool(rows, cat_features=["city", "zip"]) if seed % 2 else None  # For more keys.
        model.save_model(str(tmp_path / form), form, pool=pool)
    graphs = [bo.import_model(model, rows, fallback=False), bo.load(tmp_path / "cbm")]
    if y in ("pair", "labels"):
        with pytest.raises(bo.ModelError, match=r"save it as .cbm"):
            bo.load(tmp_path / "json")
    else:
        graphs.append(bo.load(tmp_path / "json"))
    for graph in graphs:
        assert_as_estimator(graph, model, fresh, tolerance=1e-7)
    ours = tables.contributions(graph, fresh[:20])
    raw = model.predict(fresh[:20], prediction_type="RawFormulaVal")
    raw = raw[:, np.isfinite(raw[0])] if raw.ndim > 1 else raw  # Of the classes that it saw.
    np.testing.assert_allclose(ours.sum(-1), raw, atol=1e-7)


def test_a_classifier_with_a_loss_of_its_own_keeps_its_classes(tmp_path):
    class Squared:
        def calc_ders_range(self, scores, targets, weights):
            return [(2 * targets[i] - 1 - scores[i], -1.0) for i in range(len(scores))]

    rows, signal = table(np.random.default_rng(0))
    options = {"loss_function": Squared(), "eval_metric": "Accuracy"}
    model = fitted("Classifier", rows, np.where(signal > 0, 7, 3), **options)
    model.save_model(str(path := tmp_path / "model"))
    for graph in (bo.import_model(model), bo.load(path)):
        assert_as_estimator(graph, model, rows)


def test_an_unknown_key_is_refused_unless_the_user_vouches_for_it(tmp_path, monkeypatch):
    rows, signal = table(np.random.default_rng(0))
    (model := fitted("Regressor", rows, signal)).save_model(str(path := tmp_path / "m"), "json")
    path.write_text(path.read_text().replace('"leaf_values"', '"twist": 1, "leaf_values"'))
    with pytest.raises(bo.ModelError, match=r"ignore_keys=\['oblivious_trees.twist'\]"):
        bo.load(path)
    assert_as_estimator(bo.load(path, ignore_keys=["oblivious_trees.twist"]), model, rows)
    # To a reader that knows one field fewer, today's binary file is one from the future.
    model.save_model(str(path))
    monkeypatch.setitem(catboost_files._FIELDS, "Core", "FormatVersion Trees InfoMap")
    with pytest.raises(bo.ModelError, match=r"ignore_keys=\['Core.3'\]"):
        bo.load(path)


def test_shap_values_are_catboosts():
    rows, signal = table(np.random.default_rng(0))
    model = fitted("Regressor", rows, signal, one_hot_max_size=5)
    theirs = model.get_feature_importance(cb.Pool(rows, cat_features=["city", "zip"]), "ShapValues")
    np.testing.assert_allclose(
        tables.contributions(bo.import_model(model), rows), theirs, atol=1e-7
    )


def test_categories_of_every_length_and_large_integers_are_hashed_as_in_catboost(tmp_path):
    rng = np.random.default_rng(0)
    words = ["é" * 9, *("".join(rng.choice(list("abc"), size)) for size in range(200))]
    rows = pd.DataFrame({"city": words * 4, "zip": rng.choice([-(2**40), 2**62 + 1, 90210], 804)})
    signal = np.tile(rng.normal(size=201), 4) + (rows["zip"] > 0)
    model = fitted("Regressor", rows, signal, iterations=30)
    bo.import_model(model, categories={"zip": [90210]}).save(tmp_path / "model.bigops")
    assert_as_estimator(bo.load(tmp_path / "model.bigops"), model, rows, tolerance=1e-9)


def test_a_null_category_is_an_unseen_one_and_known_names_allow_export(tmp_path):
    rows, signal = table(np.random.default_rng(0))
    model = fitted("Classifier", rows, np.where(signal > 0, "yes", "no"))
    model.set_probability_threshold(0.55)
    unseen = rows.assign(city="Atlantis")
    for graph in (bo.import_model(model), bo.import_model(model, rows)):
        nulls = rows.assign(city=None)
        tables.assert_answers(graph, nulls, model.predict(unseen), model.predict_proba(unseen))
    graph.export_onnx(tmp_path / "model.onnx")
    assert_as_estimator(bo.load(tmp_path / "model.onnx"), model, rows.fillna(0))


def test_a_model_without_names_takes_one_vector():
    x = np.random.default_rng(0).normal(size=(100, 3))
    model = fitted("Classifier", x, x[:, 0] > 0, cat_features=None)
    assert_as_estimator(bo.import_model(model, x), model, x)


@pytest.mark.parametrize("form", ["cbm", "json"])
def test_a_damaged_file_is_refused(form, tmp_path):
    fitted("Regressor", *table(np.random.default_rng(0))).save_model(str(tmp_path / "model"), form)
    tables.assert_damage_is_refused(tmp_path / "model")


def test_text_features_run_in_catboost():
    rows, signal = table(np.random.default_rng(0))
    rows["city"] += " by the sea"
    model = fitted("Classifier", rows, signal > 0, cat_features=["zip"], text_features=["city"])
    with pytest.raises(bo.ModelError, match="not support: text features"):
        bo.import_model(model, fallback=False)
    assert_as_estimator(bo.import_model(model), model, rows)
    with pytest.raises(bo.ModelError, match="unpickled or copied"):
        bo.import_model(model.copy())
