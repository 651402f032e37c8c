import numpy as np
import pytest

import bigops as bo
from bigops.primitives.trees.ensemble import tree_ensemble
from tests.backends.numba.compare import assert_same, awkward
from tests.primitives.forests import categories, full_forest, random_forest


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_compiled_walk_gives_the_interpreters_bits(dtype):
    rng, x = np.random.default_rng(0), bo.Input("x", dtype, (3, 6))
    kinds = [(0, 1, "sum"), (3, 1, "sum"), (8, 2, "min"), (9, 3, "sum"), (25, 1, "max")]
    outputs = [tree_ensemble(x, **random_forest(rng, dtype, *kind)) for kind in kinds]
    outputs.append(tree_ensemble(outputs[3], **random_forest(rng, dtype, 4)))
    assert_same({x: rng.choice(awkward(dtype), (501, 3, 6))}, outputs)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_compiled_walk_reads_sets_as_the_interpreter_does(dtype):
    rng, x = np.random.default_rng(0), bo.Input("x", dtype, 6)
    outputs = [tree_ensemble(x, **random_forest(rng, dtype, n, sets=True)) for n in (1, 5, 14)]
    assert_same({x: rng.choice(categories(dtype), (1501, 6))}, outputs)


def test_a_ragged_row_with_too_few_features_is_bad():
    rng, x = np.random.default_rng(0), bo.Input("x", "float32", (None,))
    y = tree_ensemble(x, **random_forest(rng, "float32", 4))
    errors = assert_same({x: [np.ones(n, np.float32) for n in (4, 3, 0, 9)]}, [y])
    assert sorted(errors) == [1, 2]
    assert "read 4 features, but a row has 3" in errors[1]


def test_a_forest_past_the_cache_is_walked_in_long_blocks():
    rng, x = np.random.default_rng(0), bo.Input("x", "float32", 300)
    y = tree_ensemble(x, **full_forest(rng, 5, 15, features=300))
    assert_same({x: rng.standard_normal((4001, 300), np.float32)}, [y])
