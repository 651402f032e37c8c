import itertools

import numpy as np
import pandas as pd
import pytest

import bigops as bo
from bigops.primitives.trees.ensemble import tree_ensemble
from tests.primitives.forests import random_forest, score

RNG = np.random.default_rng(0)
ROWS, WEIGHTS, HEAD = RNG.normal(size=(20, 4)), RNG.normal(size=(4, 5)), RNG.normal(size=(5, 2))
X = bo.Input("x", "float64", 4)


def explain(y, rows=ROWS, **options):
    return bo.attributions(bo.Graph([X], {"y": y}), **options).run({"x": rows})["contributions"]


@pytest.mark.parametrize("baseline", [None, 2, ROWS[0], ROWS, {"x": ROWS}])
def test_a_linear_model_gets_weight_times_distance_from_the_mean(baseline):
    given = ROWS if isinstance(baseline, dict) else 0 if baseline is None else baseline
    mean = np.broadcast_to(given, ROWS.shape).mean(0)
    found = explain((X - 1) / 2 @ WEIGHTS + 3, baseline=baseline)
    np.testing.assert_allclose(found[..., :4], (ROWS - mean)[:, None] * WEIGHTS.T / 2, atol=1e-12)
    np.testing.assert_allclose(found[0, :, 4], (mean - 1) / 2 @ WEIGHTS + 3)


def test_a_column_gets_all_that_is_computed_from_it():
    city, age, spare = (
        bo.Input("city", "string"),
        bo.Input("age", "float64"),
        bo.Input("spare", "int64"),
    )
    hot, filled = bo.lookup(city, ["Oslo", "Lima"], np.eye(2), 0), bo.fill_null(age, 30)
    y = bo.concat([hot, bo.stack([filled, filled**2])]) @ np.array([1, 5, 2, 0.5])
    rows = pd.DataFrame({"age": [2.0, 4.0], "spare": 0, "city": ["Oslo", "Lima"], "other": 1})
    graph = bo.attributions(bo.Graph([age, spare, city], {"y": y}), baseline=rows)
    found = graph.run({"city": ["Lima", "Bern", None], "age": [None, 2, 2]})["contributions"]
    assert found.tolist() == [[499, 0, 2, 14], [-5, 0, -3, 14], [None] * 4]
    assert graph.metadata["contributions"]["labels"] == ["age", "spare", "city", "_base"]


def test_a_network_gets_its_integrated_gradients():
    def network(x):
        return np.tanh(x**2 @ WEIGHTS / 4) @ HEAD

    path = (np.arange(2000)[:, None, None] + 0.5) / 2000 * (ROWS - 0.3) + 0.3
    slopes = [(network(path + h) - network(path - h)).mean(0) / 2e-6 for h in 1e-6 * np.eye(4)]
    found = explain(bo.tanh(X**2 @ WEIGHTS / 4) @ HEAD, baseline=0.3)
    expected = np.stack(slopes, -1) * (ROWS - 0.3)[:, None]
    np.testing.assert_allclose(found[..., :4], expected, atol=1e-5)
    np.testing.assert_allclose(found[0, :, 4], network(np.full(4, 0.3)))


def test_contributions_add_up_across_kinks_and_branches(tmp_path):
    hidden = bo.sum(bo.relu(X @ WEIGHTS + 0.5))
    graph = bo.Graph([X], {"y": bo.cond(X[0] > 0.2, lambda: hidden, lambda: X[1] * X[2])})
    bo.attributions(graph).save(tmp_path / "explained")
    found = bo.load(tmp_path / "explained").run({"x": ROWS})
    np.testing.assert_allclose(found["contributions"].sum(1), found["y"], atol=1e-12)


@pytest.mark.parametrize("baseline", [ROWS[9:10], ROWS[9:15]], ids=["one row", "several"])
def test_trees_get_shapleys_values_against_a_baseline(baseline, tmp_path):
    attrs = random_forest(np.random.default_rng(1), "float64", 6)
    graph = bo.Graph([X], {"y": 3 * tree_ensemble(X, **attrs)})
    bo.attributions(graph, baseline=baseline).save(tmp_path / "explained")
    found = bo.load(tmp_path / "explained").run({"x": ROWS[:3]})["contributions"]
    walks = list(itertools.product(baseline, itertools.permutations(range(4))))
    for row, ours in zip(ROWS, found, strict=False):
        expected = np.zeros((2, 5))
        for other, order in walks:
            mixed = other.copy()
            expected[:, 4] += score(other, **attrs)
            for i in order:
                before, mixed[i] = score(mixed, **attrs), row[i]
                expected[:, i] += score(mixed, **attrs) - before
        np.testing.assert_allclose(ours, 3 * expected / len(walks), atol=1e-12)


def test_a_link_after_trees_scales_their_parts():
    raw = tree_ensemble(X, **random_forest(np.random.default_rng(1), "float64", 6))[0]
    plain, linked = explain(raw, baseline=ROWS), explain(bo.sigmoid(raw), baseline=ROWS)
    start, end = (1 / (1 + np.exp(-score)) for score in (plain[:, 4], plain.sum(1)))
    factor = (end - start) / plain[:, :4].sum(1)
    np.testing.assert_allclose(linked, np.c_[plain[:, :4] * factor[:, None], start], atol=1e-9)


def trees(x):
    return tree_ensemble(x, **random_forest(np.random.default_rng(0), "float64", 3))


@pytest.mark.parametrize(
    "y, options, message",
    [
        (trees(X), {}, "typical rows as baseline"),
        (trees(X @ WEIGHTS), {"baseline": ROWS}, "projection"),
        (bo.cond(X[0] > 0, trees, lambda x: x[:2], X), {}, "inside a branch"),
        (bo.sum(bo.log(X)), {}, "NaN or infinite on the baseline"),
        (bo.sum(X - bo.rows.mean(X)), {}, "freeze"),
        (bo.argmax(X), {}, "float output"),
        (bo.sum(X), {"output": "z"}, "float output"),
        (bo.sum(X), {"baseline": {"z": 1}}, "baseline has"),
        (bo.sum(X), {"baseline": [1, 2]}, "cannot score the baseline"),
    ],
)
def test_what_cannot_be_explained_is_refused(y, options, message):
    with pytest.raises(bo.GraphError, match=message):
        explain(y, **options)


@pytest.mark.parametrize("kind", ["linear", "forest"])
def test_a_scikit_learn_pipeline_is_explained_by_column(kind):
    pytest.importorskip("sklearn")
    from sklearn import ensemble, linear_model, pipeline, preprocessing

    forest = ensemble.RandomForestClassifier(5, random_state=0)
    last = linear_model.LogisticRegression() if kind == "linear" else forest
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), last).fit(ROWS, ROWS[:, 1] > 0)
    graph = bo.attributions(bo.import_model(model), baseline=ROWS)
    found = graph.run({"features": ROWS})["contributions"]
    if kind == "linear":
        np.testing.assert_allclose(found[:, :4], model[0].transform(ROWS) * last.coef_, atol=1e-12)
        assert graph.run({"features": ROWS * np.nan})["contributions"].mask.all()
    else:
        np.testing.assert_allclose(found.sum(-1), model.predict_proba(ROWS), atol=1e-12)
        np.testing.assert_allclose(found[0, :, 4], model.predict_proba(ROWS).mean(0))


def test_a_pipeline_is_explained_in_its_columns_own_precision():
    pytest.importorskip("sklearn")
    from sklearn import pipeline, preprocessing, tree

    # So far from 0, float32's own mean is off by more than the gaps between the rows.
    rows = pd.DataFrame(np.float32(1e6 + ROWS / 4), columns=list("abcd"))
    steps = preprocessing.StandardScaler(), tree.DecisionTreeRegressor(random_state=0)
    model = pipeline.make_pipeline(*steps).fit(rows, ROWS[:, 0])
    others = rows + np.float32(0.0625)
    found = bo.attributions(bo.import_model(model)).run(others)["contributions"]
    np.testing.assert_allclose(found.sum(1), model.predict(others), atol=1e-9)


def test_a_step_in_its_own_library_is_named_and_refused():
    pytest.importorskip("sklearn")
    from sklearn import linear_model

    class Own(linear_model.Ridge):
        pass

    with pytest.raises(bo.GraphError, match=r"Own.* runs in its own library, on several"):
        bo.attributions(bo.import_model(Own().fit(ROWS, ROWS[:, 0])))


def test_reasons_are_the_largest_contributions_to_the_highest_score():
    reasons = bo.attributions(bo.Graph([X], {"y": X @ WEIGHTS + 100}), top=3)
    found = reasons.run({"x": [*ROWS, None]})
    assert list(found) == ["y", "reasons"] and found["reasons"][-1] is None
    for row, listed in zip(ROWS, found["reasons"], strict=False):
        parts = row * WEIGHTS[:, np.argmax(row @ WEIGHTS)]
        order = np.argsort(-abs(parts))[:3]
        assert [reason["feature"] for reason in listed] == [f"x[{i}]" for i in order]
        assert [reason["contribution"] for reason in listed] == pytest.approx(parts[order])
    with pytest.raises(bo.GraphError, match="top is a number"):
        bo.attributions(bo.Graph([X], {"y": X[0]}), top=0)


def test_the_reasons_of_two_classes_speak_for_the_second_in_every_row():
    forests = pytest.importorskip("sklearn.ensemble")
    table = pd.DataFrame(ROWS, columns=list("abcd"))
    model = forests.RandomForestClassifier(5, random_state=0).fit(table, ROWS[:, 0] > 0)
    found = bo.attributions(bo.import_model(model), top=4).run(table)
    sums = np.array([sum(each["contribution"] for each in row) for row in found["reasons"]])
    chances = model.predict_proba(table)[:, 1]
    assert chances.min() < 0.5 < chances.max()
    assert sums - sums[0] == pytest.approx(chances - chances[0], abs=1e-6)


def test_the_reasons_of_saved_trees_on_spark_are_xgboosts_own(spark, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    table = pd.DataFrame(ROWS, columns=["unit price", "b", "c", "d"]).mask(ROWS > 1.2)
    model = xgboost.XGBRegressor(n_estimators=8, n_jobs=1).fit(table, ROWS.sum(1))
    parts = model.get_booster().predict(xgboost.DMatrix(table), pred_contribs=True)[:, :-1]
    bo.attributions(bo.import_model(model), top=9).save(tmp_path / "reasons")
    scored = bo.load(tmp_path / "reasons").transform(spark.createDataFrame(table).coalesce(1))
    for row, expected in zip(scored.collect(), parts, strict=True):
        order = np.argsort(-abs(expected), kind="stable")
        assert [reason.feature for reason in row.reasons] == list(table.columns[order])
        assert [r.contribution for r in row.reasons] == pytest.approx(expected[order], abs=1e-5)
