import itertools

import numpy as np
import pytest

import bigops as bo
from bigops.backends import accelerate
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.primitives.trees.interventional_shap import interventional_shap
from bigops.transforms.regions import Options
from tests.backends.numba.compare import compiled_at_once
from tests.primitives.forests import categories, random_forest, score

PLAYERS = np.int32([0, 1, 2, 3, 1])


def by_definition(row, background, attrs):
    """What each player adds to the mean score as it becomes known, over all their orders."""
    worth = {
        frozenset(known): np.mean(
            [score(np.where(np.isin(PLAYERS, known), row, other), **attrs) for other in background],
            axis=0,
        )
        for size in range(5)
        for known in itertools.combinations(range(4), size)
    }
    found = np.zeros((attrs["width"], 4))
    for order in itertools.permutations(range(4)):
        for i, player in enumerate(order):
            found[:, player] += worth[frozenset(order[: i + 1])] - worth[frozenset(order[:i])]
    return found / 24


@pytest.mark.parametrize("depth, k, sets", [(1, 1, False), (5, 2, True), (9, 1, True)])
def test_both_kernels_give_shapleys_values(depth, k, sets):
    rng, x = np.random.default_rng(depth), bo.Input("x", "float64", 5)
    attrs = random_forest(rng, "float64", depth, k, trees=4, features=5, sets=sets)
    rows, background = (rng.choice(categories("float64"), (count, 5)) for count in (700, 7))
    values = interventional_shap(x, players=PLAYERS, background=background, **attrs)
    function = Function((x,), (values,))
    (plain,) = Batch(len(rows)).run(function, [rows])
    expected = [by_definition(row, background, attrs) for row in rows[:4]]
    np.testing.assert_allclose(plain[:4], expected, atol=1e-12)
    (node,) = accelerate(function, Options()).nodes
    with compiled_at_once():
        np.testing.assert_allclose(node.attrs["run"](rows)[0], plain, atol=1e-12)


@pytest.mark.parametrize("background", [np.ones((0, 5)), np.ones((2, 4)), np.ones((2, 5), "f")])
def test_a_damaged_background_is_refused(background):
    attrs, x = random_forest(np.random.default_rng(0), "float64", 3), bo.Input("x", "float64", 5)
    with pytest.raises(bo.GraphError, match="background row"):
        interventional_shap(x, players=PLAYERS, background=background, **attrs)
