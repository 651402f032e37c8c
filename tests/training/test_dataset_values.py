"""What a trained graph keeps of its training rows."""

import copy
import pickle

import numpy as np
import pytest

import bigops as bo
from bigops.optim import LBFGS, SGD
from tests.training.test_api import X, points, table

ONE_STEP = {"optimizer": SGD(0.25), "epochs": 1}


def test_values_before_and_after_the_weights_are_kept_and_score_the_validation_rows(spark):
    hidden = bo.Parameter(1.0, name="w") * bo.cond(bo.rows.min(X) < 5, lambda: X, lambda: -X)
    outputs = {"y": hidden - bo.rows.mean(hidden), "rank": bo.rows.bucket(X, 2)}
    graph = bo.Graph([X], outputs, layers={"top": bo.rows.max(X)})
    held_out = spark.sql("SELECT 11D x, 10D label")
    trained = bo.fit(graph, points(spark, [3]), validation=held_out, **ONE_STEP)
    w = 1 + 0.25 * 2 * (2 / 3)  # The features are -1, 0 and 1, and the labels 2, 4 and 6.
    assert trained.parameters == {"w": pytest.approx(w)}
    found = trained.run({"x": [11, 20]}, ["y", "rank", "top"])
    np.testing.assert_allclose(list(found.values()), [[9 * w, 18 * w], [1, 1], [3, 3]])
    assert trained.history["validation_loss"] == [pytest.approx((9 * w - 10) ** 2)]
    for again in (copy.copy(trained), copy.deepcopy(trained), pickle.loads(pickle.dumps(trained))):
        assert (again.history, again.classes) == (trained.history, None)
        assert again.run({"x": [11]})["y"] == pytest.approx(9 * w)


def test_training_sees_cross_fitted_encodings_and_scoring_those_of_all_rows(spark):
    key, label = bo.Input("key", "int64"), bo.Input("label", "float64")
    rate = bo.rows.target_encode(label, by=key, smoothing=1)
    graph = bo.Graph([key, label], {"y": bo.Parameter(0.0, name="w") * (rate - 0.5) + 0.5})
    rows = {"key": np.arange(600) // 2, "label": np.random.default_rng(0).integers(0, 2, 600)}
    df, options = table(spark, 1, **rows), {"optimizer": LBFGS(), "epochs": 2}
    trained = bo.fit(graph, df, validation=df, **options)
    seen = bo.Graph([key, label], {"rate": rate}).run(rows)["rate"] - 0.5
    w = seen @ (rows["label"] - 0.5) / (seen @ seen)
    assert trained.parameters["w"] == pytest.approx(w, rel=1e-4) and abs(w) < 0.3  # A leak: 1.5.
    whole = (rows["label"].reshape(-1, 2).sum(1).repeat(2) + rows["label"].mean()) / 3
    found = trained.run({"key": rows["key"]})["y"]
    np.testing.assert_allclose(found, w * (whole - 0.5) + 0.5, rtol=1e-4)
    loss = np.mean((found - rows["label"]) ** 2)
    assert trained.history["validation_loss"][-1] == pytest.approx(loss)
    assert [value.name for value in trained.inputs] == ["key", "label"]


def test_a_drift_gate_keeps_the_training_rows_as_its_reference(spark):
    steady = bo.rows.drift(X, bo.rows.baseline(X, 2)) < 0.25
    graph = bo.Graph([X], {"y": bo.Parameter(0.0) * bo.check(X, steady, "Moved.")})
    trained = bo.fit(graph, points(spark, [2]), **ONE_STEP)
    assert trained.run({"x": [1, 2]})["y"].tolist() == [2.5, 5]
    with pytest.raises(bo.BadRowError, match="Moved"):
        trained.run({"x": [8, 9]})


def test_an_output_whose_dataset_value_needs_an_absent_column_is_refused(spark):
    z = bo.Input("z", "float64")
    graph = bo.Graph([X, z], {"y": bo.Parameter(0.0) * X, "other": z - bo.rows.mean(z)})
    with pytest.raises(bo.GraphError, match=r"no column 'z'.*leave out what reads it"):
        bo.fit(graph, points(spark), output="y")


def test_a_cascade_keeps_the_values_of_its_rows_and_a_copy_its_measures(spark):
    centred = X - bo.rows.mean(X)
    model = bo.Graph([X], {"logits": bo.stack([-centred, centred])})
    both = bo.cascade(model, model, spark.sql("VALUES (1D, 0), (3D, 1) AS t(x, label)"))
    again = pickle.loads(pickle.dumps(both))
    assert (again.threshold, again.accuracy) == (both.threshold, 1)
    found = again.run({"x": [5]}, ["logits", "escalated"])
    assert (found["logits"].tolist(), found["escalated"].tolist()) == ([[-3, 3]], [False])
