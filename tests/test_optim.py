import numpy as np
import pytest

import bigops as bo
from bigops.optim import LBFGS, SGD, Adagrad, Adam, AdamW, CosineDecay, LinearDecay, StepDecay


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SGD(0.1), lambda peer, w: peer.SGDOptimizer(w, 0.1, momentum=0, nesterov=False)),
        (
            SGD(0.1, momentum=0.8),
            lambda peer, w: peer.SGDOptimizer(w, 0.1, momentum=0.8, nesterov=False),
        ),
        (Adam(0.1, eps=1e-14), lambda peer, w: peer.AdamOptimizer(w, 0.1, epsilon=1e-14)),
    ],
)
def test_steps_match_scikit_learn(ours, theirs):
    weights, expected = np.array([1.0, -2.0]), np.array([1.0, -2.0])
    peer = pytest.importorskip("sklearn.neural_network._stochastic_optimizers")
    state, oracle = ours.start(weights), theirs(peer, [expected])
    for _ in range(5):
        ours.step(weights, np.sin(weights), state)
        oracle.update_params([expected], [np.sin(expected)])
    np.testing.assert_allclose(weights, expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SGD(-1),
        lambda: SGD(0.1, 1),
        lambda: Adam(np.nan),
        lambda: LBFGS(memory=0),
        lambda: Adagrad(True),
        lambda: AdamW(weight_decay=-1),
        lambda: StepDecay(0.1, warmup="1"),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(bo.GraphError, match="is at least"):
        make()


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (Adagrad(0.5), 1 - 0.5 * 3 / 3 - 0.5 * 4 / 5),
        (AdamW(0.5, beta1=0, beta2=0, weight_decay=0.2), (1 * 0.9 - 0.5) * 0.9 - 0.5),
    ],
)
def test_two_steps_follow_the_formula(optimizer, expected):
    weights = np.ones(1)
    state = optimizer.start(weights)
    for gradient in (3.0, 4.0):
        optimizer.step(weights, np.array([gradient]), state)
    assert weights.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (LinearDecay(2, 4, final=1), [2, 1.75, 1.5, 1, 1]),
        (CosineDecay(2, 6, warmup=2), [0, 1, 2, 1, 0]),
        (StepDecay(8, 0.5, every=2), [8, 8, 4, 2, 0.5]),
        (LinearDecay(2, 0), [0] * 5),
    ],
)
def test_schedules_by_epoch(schedule, expected):
    assert [schedule(epoch) for epoch in (0, 1, 2, 4, 9)] == pytest.approx(expected)
