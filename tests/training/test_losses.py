import numpy as np
import pytest
from scipy import special

import bigops as bo
from bigops.training.losses import measure_row

metrics = pytest.importorskip("sklearn.metrics")

SCORES, TARGETS = np.random.default_rng(0).normal(size=(2, 20, 3)) * 2
CLASSES, FLAGS = TARGETS.argmax(1), (TARGETS[:, 0] > 0).astype(float)
CROSS_ENTROPY = metrics.log_loss(CLASSES, special.softmax(SCORES, 1))
BINARY = metrics.log_loss(FLAGS, special.expit(SCORES[:, 0]))


def values(name, head, label, scores=SCORES):
    x, target = bo.Input("x", "float64", 3), bo.Input("label", label.dtype, label.shape[1:])
    graph = bo.Graph([x, target], {"y": measure_row(name, head(x), target)})
    return graph.run({"x": scores, "label": label})["y"]


@pytest.mark.parametrize(
    ("name", "head", "label", "expected"),
    [
        ("mse", bo.asarray, TARGETS, metrics.mean_squared_error(TARGETS, SCORES)),
        ("mae", bo.asarray, TARGETS, metrics.mean_absolute_error(TARGETS, SCORES)),
        ("huber", bo.asarray, TARGETS, special.huber(1, SCORES - TARGETS).mean()),
        ("cross_entropy", bo.asarray, CLASSES, CROSS_ENTROPY),
        ("cross_entropy", bo.softmax, CLASSES, CROSS_ENTROPY),
        (
            "cross_entropy",
            lambda x: bo.cond(x[0] > 0, bo.softmax, bo.softmax, x),
            CLASSES,
            CROSS_ENTROPY,
        ),
        ("cross_entropy", bo.asarray, np.eye(3)[CLASSES], CROSS_ENTROPY),
        ("binary_cross_entropy", lambda x: x[:1], FLAGS, BINARY),
        ("binary_cross_entropy", lambda x: bo.sigmoid(x[:1])[0], FLAGS, BINARY),
        ("accuracy", bo.asarray, CLASSES, metrics.accuracy_score(CLASSES, SCORES.argmax(1))),
        ("accuracy", lambda x: bo.sigmoid(x[0]), FLAGS, np.mean((SCORES[:, 0] > 0) == FLAGS)),
    ],
)
def test_measures_match_scikit_learn_and_scipy(name, head, label, expected):
    assert values(name, head, label).mean() == pytest.approx(expected)


def test_extreme_logits_give_finite_losses():
    scores = [[1000, -1000, -np.inf]]
    assert values("cross_entropy", bo.asarray, np.array([1]), scores) == [2000]
    assert values("binary_cross_entropy", lambda x: x[0], np.zeros(1), scores) == [1000]


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_named(label):
    with pytest.raises(bo.BadRowError, match="Labels count from 0 to 2"):
        values("cross_entropy", bo.asarray, np.array([label]), SCORES[:1])
