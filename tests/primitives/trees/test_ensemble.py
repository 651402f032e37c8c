import numpy as np
import onnxruntime
import pytest

import bigops as bo
from bigops.core.errors import GraphError
from bigops.primitives.trees.ensemble import tree_ensemble
from tests.primitives.forests import categories, random_forest, score


@pytest.mark.parametrize("sets", [False, True])
@pytest.mark.parametrize("combine", ["sum", "min", "max"])
@pytest.mark.parametrize("dtype, k", [("float32", 1), ("float64", 3)])
def test_a_saved_ensemble_scores_as_a_plain_walk_does(dtype, k, combine, sets, tmp_path):
    rng, x = np.random.default_rng(0), bo.Input("x", dtype, 4)
    attrs = random_forest(rng, dtype, 6, k, combine, sets=sets)
    rows = rng.choice(categories(dtype), (300, 4))
    bo.Graph([x], {"y": tree_ensemble(x, **attrs)}).save(tmp_path / "trees")
    found = bo.load(tmp_path / "trees").run({"x": rows})["y"]
    np.testing.assert_array_equal(found, [score(row, **attrs) for row in rows], strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exported_sets_score_as_a_plain_walk_does(dtype, tmp_path):
    rng, x = np.random.default_rng(0), bo.Input("x", dtype, 4)
    attrs, rows = random_forest(rng, dtype, 6, sets=True), rng.choice(categories(dtype), (300, 4))
    bo.Graph([x], {"y": tree_ensemble(x, **attrs)}).export_onnx(tmp_path / "trees.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "trees.onnx").run(None, {"x": rows})
    np.testing.assert_allclose(found, [score(row, **attrs) for row in rows], atol=1e-5)


def test_a_gradient_through_trees_is_refused():
    x = bo.Input("x", "float32", 4)
    y = bo.sum(tree_ensemble(x, **random_forest(np.random.default_rng(0), "float32", 3)))
    with pytest.raises(GraphError, match="trees have no gradient"):
        bo.grad(y + bo.sum(x), [x])
    (slope,) = bo.grad(bo.stop_gradient(y) + bo.sum(x), [x])
    assert bo.Graph([x], {"slope": slope}).run({"x": np.ones((1, 4))})["slope"].sum() == 4


@pytest.mark.parametrize(
    "name, at, value, message",
    [
        ("children", (1, 0), 1, "come after"),
        ("children", (1, 1), 10**6, "come after"),
        ("children", (0, 0), 50, "row of values"),
        ("children", (0, 0), -1, "row of values"),
        ("feature", 1, 4, "read 5 features"),
        ("feature", 0, 0, "come after"),
        ("roots", 0, -1, "ascend"),
        ("roots", -1, 10**6, "ascend"),
        ("column", 0, 2**31 - 1, "within the width"),
        ("column", 0, -1, "within the width"),
        ("threshold", 1, np.nan, "NaN"),
        ("threshold", None, np.zeros(2, np.float32), "threshold must be"),
        ("values", None, np.zeros((50, 1)), "values must be"),
        ("missing", None, (True,), "missing must be"),
        ("sets", (1, 0), -1, "within the members"),
        ("sets", (1, 1), 2**31 - 1, "within the members"),
        ("members", None, None, "members must be"),
        ("cover", None, np.ones(2), "cover must be"),
        ("width", None, 2**40, "at most"),
        ("combine", None, "mean", "not known"),
    ],
)
def test_a_damaged_ensemble_is_refused(name, at, value, message):
    attrs = random_forest(np.random.default_rng(0), "float32", 3, sets=True)
    if at is None:
        attrs[name] = value
    else:
        attrs[name][at] = value
    with pytest.raises(GraphError, match=message):
        tree_ensemble(bo.Input("x", "float32", 4), **attrs)
