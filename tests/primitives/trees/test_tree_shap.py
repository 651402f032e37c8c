import itertools
import math

import numpy as np
import pytest

import bigops as bo
from bigops.backends import accelerate
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.primitives.trees.tree_shap import tree_shap
from bigops.transforms.regions import Options, region
from tests.backends.numba.compare import compiled_at_once
from tests.primitives.forests import categories, passes, random_forest


def by_definition(row, players, share, attrs):
    """Shapley's sum over all coalitions."""

    def expected(at, known):
        feature, (left, right) = attrs["feature"][at], attrs["children"][at]
        if feature < 0:
            return attrs["values"][left].astype(float)
        if players[feature] in known:
            return expected(left if passes(row[feature], at, **attrs) else right, known)
        return share[left] * expected(left, known) + share[right] * expected(right, known)

    n, k = players.max() + 1, attrs["values"].shape[1]
    found = np.zeros((attrs["width"], n))
    for root, column in zip(attrs["roots"], attrs["column"], strict=True):
        for size in range(n + 1):
            for known in itertools.combinations(range(n), size):
                worth = expected(root, known)
                for i in range(n):
                    sign = 1 if i in known else -1
                    found[column : column + k, i] += (
                        sign * worth / n / math.comb(n - 1, size - (sign > 0))
                    )
    return found


@pytest.mark.parametrize("depth, k, sets", [(1, 1, False), (5, 2, True), (12, 1, True)])
def test_both_kernels_give_shapleys_values(depth, k, sets):
    rng, x = np.random.default_rng(depth), bo.Input("x", "float64", 6)
    attrs = random_forest(rng, "float64", depth, k, trees=4, features=6, sets=sets)
    players, share = (
        np.int32([0, 1, 2, 3, 4, 1]),
        rng.choice([0, 0.1, 0.5, 0.7, 1], len(attrs["feature"])),
    )
    rows = rng.choice(categories("float64"), (150, 6))
    function = Function((x,), (tree_shap(x, players=players, share=share, **attrs),))
    (plain,) = Batch(150).run(function, [rows])
    expected = [by_definition(row, players, share, attrs) for row in rows[:8]]
    np.testing.assert_allclose(plain[:8], expected, atol=1e-12)
    (node,) = accelerate(function, Options()).nodes
    assert node.primitive is region
    with compiled_at_once():
        np.testing.assert_allclose(node.attrs["run"](rows)[0], plain, atol=1e-12)


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("players", np.int32([0, 1, 2, -1]), "numbered from 0"),
        ("players", np.int32([0, 1]), "a player for each"),
        ("share", np.ones(2), "share for each node"),
        ("combine", "max", "a sum of trees"),
    ],
)
def test_damaged_attributes_are_refused(name, value, message):
    attrs = random_forest(np.random.default_rng(0), "float32", 3)
    attrs |= {"players": np.int32([0, 1, 2, 3]), "share": np.ones(len(attrs["feature"]))}
    with pytest.raises(bo.GraphError, match=message):
        tree_shap(bo.Input("x", "float32", 4), **{**attrs, name: value})
