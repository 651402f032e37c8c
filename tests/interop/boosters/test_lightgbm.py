import re

import numpy as np
import pytest

import bigops as bo
from tests.interop.boosters import tables
from tests.interop.boosters.tables import assert_answers, assert_as_estimator, table, target

lgb = pytest.importorskip("lightgbm")
SMALL = {"verbose": -1, "n_jobs": 1, "min_data_per_group": 5, "min_child_samples": 5}


def fitted(kind, rows, y, fit=None, **options):
    model = getattr(lgb, f"LGBM{kind}")(**({"n_estimators": 6, "num_leaves": 12} | SMALL | options))
    return model.fit(rows, y, **(fit or {}))


CASES = [
    ("Regressor", "real", {}),
    ("Regressor", "real", {"zero_as_missing": True}),
    ("Regressor", "real", {"use_missing": False, "reg_sqrt": True}),
    ("Regressor", "real", {"boosting_type": "dart", "max_cat_to_onehot": 99}),
    ("Regressor", "real", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
    ("Regressor", "real", {"objective": "quantile", "num_leaves": 50}),
    ("Regressor", "real", {"min_split_gain": 1e9}),
    ("Regressor", "real", {"linear_tree": True}),
    *[("Regressor", "positive", {"objective": name}) for name in ("poisson", "gamma", "tweedie")],
    ("Regressor", "share", {"objective": "cross_entropy"}),
    ("Regressor", "share", {"objective": "cross_entropy_lambda"}),
    ("Regressor", "two", {"objective": "binary"}),
    ("Classifier", "two", {"sigmoid": 0.7}),
    ("Classifier", "words", {}),
    ("Classifier", "three", {"objective": "multiclassova"}),
    ("Classifier", "three", {"linear_tree": True}),
    ("Classifier", "three", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
]


@pytest.mark.parametrize("seed", range(len(CASES)), ids=lambda i: str(CASES[i]))
def test_an_estimator_gives_lightgbms_answers_and_shap_values(seed):
    (kind, y, options), rng = CASES[seed], np.random.default_rng(seed)
    rows, signal = table(rng, nulls=0.1 * (seed % 3 < 2))
    model = fitted(kind, rows, target(signal, y), **options)
    cuts = " ".join(re.findall("^threshold=(.*)", model.booster_.model_to_string(), re.MULTILINE))
    rows = tables.on_thresholds(rng, table(rng)[0], map(float, cuts.split()))
    assert_as_estimator(
        graph := bo.import_model(model, fallback=False), model, rows, tolerance=1e-9
    )
    if not options.get("linear_tree"):
        ours = tables.contributions(graph, rows[:30]).reshape(30, -1)
        np.testing.assert_allclose(ours, model.predict(rows[:30], pred_contrib=True), atol=1e-9)


def test_a_file_holds_the_best_iteration_and_the_categories(tmp_path):
    rng = np.random.default_rng(0)
    (rows, signal), (held, truth) = table(rng), table(rng)
    booster = lgb.train(
        {**SMALL, "objective": "binary", "learning_rate": 0.9},
        data := lgb.Dataset(rows, signal > 0),
        valid_sets=[data.create_valid(held, truth > 0)],
        callbacks=[lgb.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.num_trees()
    booster.save_model(tmp_path / "model.txt")
    held["city"] = held["city"].cat.rename_categories({"Lima": "Atlantis"})
    second = booster.predict(held)
    for graph in (bo.load(tmp_path / "model.txt"), named := bo.import_model(booster, held)):
        assert_answers(graph, held, (second > 0.5) * 1, np.c_[1 - second, second])
    assert [value.name for value in named.inputs] == list(held)


def test_categories_given_as_codes_go_as_in_lightgbm():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 40, (600, 2)).astype(float)
    booster = lgb.train(SMALL, lgb.Dataset(x, x[:, 0] % 3 == 0, categorical_feature=[0, 1]), 3)
    x = rng.choice([-1, -0.5, 0, 1.7, 2, 3, 33, 39, 40, 64, 1e9, np.nan], (200, 2))
    assert_answers(bo.import_model(booster), x, booster.predict(x))


def test_lists_of_categories_find_their_columns_or_the_error_says_how():
    rows, signal = table(np.random.default_rng(0))
    declared = fitted("Regressor", rows, signal, {"categorical_feature": ["city", "zip", "count"]})
    assert_as_estimator(bo.import_model(declared), declared, rows)
    rows["zip"] = rows["zip"].cat.as_ordered()
    model = fitted("Regressor", rows.drop(columns="unused"), signal)
    assert_as_estimator(bo.import_model(model), model, rows.drop(columns="unused"))
    model = fitted("Regressor", rows := rows.assign(unused=rows["count"] % 4), signal)
    with pytest.raises(bo.ModelError, match="which features they belong to"):
        bo.import_model(model)
    assert_as_estimator(bo.import_model(model, rows), model, rows)


@pytest.mark.parametrize("zips", [[1000, 20, 7, 5], [5, 7]])
def test_given_categories_only_say_where_the_stored_ones_belong(zips, tmp_path):
    rows, signal = table(np.random.default_rng(0))
    rows = rows.assign(zip=rows["zip"].cat.as_ordered(), unused=rows["count"] % 4)
    (model := fitted("Regressor", rows, signal)).booster_.save_model(path := tmp_path / "model")
    for read, source in ((bo.import_model, model), (bo.load, path)):
        assert_as_estimator(read(source, categories={"zip": zips}), model, rows)


@pytest.mark.parametrize(
    "beside, added, key",
    [
        ("label_index=", "twist=1\n", "twist"),
        ("shrinkage=", "twist=1\n", "Tree.twist"),
        ("feature_importances:", "twist:\n1\n\n", "twist"),
    ],
)
def test_an_unknown_key_is_refused_unless_the_user_vouches_for_it(beside, added, key, tmp_path):
    rows, signal = table(np.random.default_rng(0))
    text = (model := fitted("Regressor", rows, signal)).booster_.model_to_string()
    (path := tmp_path / "model").write_text(text.replace(beside, added + beside))
    with pytest.raises(bo.ModelError, match=rf"ignore_keys=\['{key}'\]"):
        bo.load(path)
    assert_as_estimator(bo.load(path, ignore_keys=[key]), model, rows)


def test_an_imported_model_saves_and_exports(tmp_path):
    import onnxruntime

    rows, signal = table(np.random.default_rng(0), nulls=0)
    model = fitted("Regressor", rows, signal)
    (graph := bo.import_model(model)).save(tmp_path / "model.bigops")
    ours = tables.contributions(bo.load(tmp_path / "model.bigops"), rows[:9])
    np.testing.assert_allclose(ours, model.predict(rows[:9], pred_contrib=True), atol=1e-9)
    graph.export_onnx(tmp_path / "model.onnx")
    given = tables.columns(graph, rows)
    feed = {v.name: np.array(given[v.name], v.dtype.replace("string", "O")) for v in graph.inputs}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [each.name for each in session.get_inputs()]
    assert "unused" not in names
    (found,) = session.run(None, {name: feed[name] for name in names})
    np.testing.assert_allclose(found, model.predict(rows))


def test_scores_and_shap_values_on_spark_are_lightgbms(spark):
    rows, signal = table(np.random.default_rng(0))
    model = fitted("Classifier", rows, target(signal, "words"))
    graph = bo.attributions(bo.import_model(model, rows))
    schema = "size double, city string, `unit price` double, zip int, unused double, count long"
    cells = zip(*tables.columns(graph, rows).values(), strict=True)
    found = graph.transform(spark.createDataFrame(list(cells), schema)).collect()
    assert [row.prediction for row in found] == model.predict(rows).tolist()
    ours = np.reshape([row.contributions for row in found], (len(rows), -1))
    np.testing.assert_allclose(ours, model.predict(rows, pred_contrib=True), atol=1e-9)


def test_unknown_and_damaged_files_are_refused(tmp_path):
    booster = fitted("Regressor", *table(np.random.default_rng(0)), n_estimators=3).booster_
    text, path = booster.model_to_string(), tmp_path / "model.txt"
    path.write_text(text.replace("objective=regression", "objective=odd twist:2"))
    with pytest.raises(bo.ModelError, match="objective odd; the option twist"):
        bo.load(path)
    path.write_text(re.sub("left_child=1", "left_child=0", text))
    with pytest.raises(bo.ModelError, match="cycle"):
        bo.load(path)
    path.write_text('{"name": "tree", "version": "v4"}')
    with pytest.raises(bo.ModelError, match="save_model"):
        bo.load(path)
    path.write_text(text)
    tables.assert_damage_is_refused(path)
