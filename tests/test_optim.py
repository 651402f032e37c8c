import numpy as np
import pytest
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

import bigops as bo
from bigops.optim import LBFGS, SGD, Adam


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SGD(0.1), lambda w: SGDOptimizer(w, 0.1, momentum=0, nesterov=False)),
        (SGD(0.1, momentum=0.8), lambda w: SGDOptimizer(w, 0.1, momentum=0.8, nesterov=False)),
        (Adam(0.1, eps=1e-14), lambda w: AdamOptimizer(w, 0.1, epsilon=1e-14)),
    ],
)
def test_steps_match_scikit_learn(ours, theirs):
    weights, expected = np.array([1.0, -2.0]), np.array([1.0, -2.0])
    state, oracle = ours.start(weights), theirs([expected])
    for _ in range(5):
        ours.step(weights, np.sin(weights), state)
        oracle.update_params([expected], [np.sin(expected)])
    np.testing.assert_allclose(weights, expected)


@pytest.mark.parametrize(
    "make", [lambda: SGD(-1), lambda: SGD(0.1, 1), lambda: Adam(np.nan), lambda: LBFGS(memory=0)]
)
def test_bad_settings_are_refused(make):
    with pytest.raises(bo.GraphError, match="is at least"):
        make()
