"""NaN in an exported model must give what a null gives in the graph."""

import numpy as np
import onnxruntime
import pytest

import bigops as bo
from bigops.backends.onnx.session import RUNTIME_ERRORS
from tests.backends.onnx.compare import exported, session_of

A, B = bo.Input("a", "float64"), bo.Input("b", "float64")
NAN = np.nan
ROWS = [np.array([1, NAN, 2, NAN]), np.array([3, 4, NAN, NAN])]


def fill_in_a_branch():
    return bo.cond(bo.fill_null(B, 9) < 5, lambda: bo.fill_null(A, -1), lambda: 0.0)


def fill_after_a_branch():
    return bo.fill_null(bo.cond(A > 1, lambda: A, lambda: 5.0), -1)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (bo.where(bo.fill_null(A, 0) < 1, 10, 20), [20, 10, 20, 10]),
        (bo.is_null(A), [False, True, False, True]),
        (bo.is_null(bo.fill_null(A, NAN)) | bo.is_null(B), [False, False, True, True]),
        (bo.fill_null(A + B, 0), [4, 0, 0, 0]),
        (bo.fill_null(A > 1, True), [False, True, True, True]),
        (bo.fill_null(bo.fill_null(A, B), 7), [1, 4, 2, 7]),
        (bo.fill_null(bo.sqrt(1 - A), 7), [0, 7, NAN, 7]),  # A NaN that is computed is no null.
        (bo.fill_null(bo.take([5, 6, 7], bo.cast(A, "int64")), -1), [6, -1, 7, -1]),
        (bo.cond(bo.is_null(A), lambda: -1, lambda: bo.cast(A, "int64")), [1, -1, 2, -1]),
        (fill_in_a_branch(), [1, -1, 0, 0]),
        (fill_after_a_branch(), [5, -1, 2, -1]),
    ],
)
def test_nan_stands_for_null(y, expected):
    graph = bo.Graph([A, B], {"y": y})
    with pytest.warns(UserWarning, match="take NaN in"):
        np.testing.assert_array_equal(exported(graph, ROWS)[0], expected)
    with_nulls = dict(zip("ab", map(np.ma.masked_invalid, ROWS), strict=True))
    np.testing.assert_array_equal(graph.run(with_nulls)["y"], expected)


def test_a_vector_is_null_if_it_has_elements_and_all_are_nan():
    x = bo.Input("x", "float32", (None,))
    graph = bo.Graph([x], {"y": bo.is_null(x)}, missing="nan")
    with pytest.warns(UserWarning, match="take NaN in"):
        assert exported(graph, [np.float32([[NAN, NAN], [NAN, 1]])])[0].tolist() == [True, False]
        assert exported(graph, [np.zeros((1, 0), "float32")])[0].tolist() == [False]


def test_a_graph_that_reads_nulls_as_nan_is_exported_as_it_is(recwarn):
    for graph in (
        bo.Graph([A], {"y": bo.fill_null(A, 3)}, missing="nan"),
        bo.Graph([A], {"y": bo.fill_null(A, NAN)}),
    ):
        np.testing.assert_array_equal(exported(graph, ROWS[:1])[0], ROWS[0])
    assert not recwarn


@pytest.mark.parametrize(
    ("dtype", "build", "row", "expected"),
    [
        ("int64", lambda x: bo.fill_null(x, 3), 1, 1),
        ("int64", lambda x: bo.fill_null(bo.cast(x, "float64"), 0.5), 1, 1),
        ("string", lambda x: bo.fill_null(x, "none") == "none", "red", False),
        ("bool", bo.is_null, True, False),
        ("float64", lambda x: bo.isnan(bo.fill_null(x, 0)), NAN, True),
        ("float64", lambda x: bo.is_null(bo.while_loop(lambda y: y < 1, abs, x)), 2.0, False),
    ],
)
def test_a_null_that_nan_cannot_stand_for_is_refused(dtype, build, row, expected, tmp_path):
    x, path = bo.Input("x", dtype), tmp_path / "model.onnx"
    graph = bo.Graph([x], {"y": build(x)})
    with pytest.raises(bo.ModelError, match=r"never_null=\['x'\]"):
        graph.export_onnx(path)
    assert not path.exists()
    graph.export_onnx(path, never_null=["x"])
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": np.array([row])})
    assert found.tolist() == [expected]


@pytest.mark.parametrize("names", ["a", ["c"]])
def test_never_null_lists_inputs(names, tmp_path):
    with pytest.raises(bo.ModelError, match="list of the inputs"):
        bo.Graph([A], {"y": A}).export_onnx(tmp_path / "model.onnx", never_null=names)


def test_a_row_that_a_classifier_cannot_score_gets_no_label():
    linear = pytest.importorskip("sklearn.linear_model")
    model = linear.LogisticRegression().fit([[0.0], [1.0]], [0, 1])
    with pytest.warns(UserWarning, match="would be null"):
        session = session_of(bo.import_model(model))
    rows = np.array([[3.0], [-3.0]])
    assert session.run(None, {"features": rows})[0].tolist() == model.predict(rows).tolist()
    with pytest.raises(RUNTIME_ERRORS, match="would be null"):
        session.run(None, {"features": np.array([[NAN]])})


def test_trees_on_a_vector_with_categories_keep_their_missing_values():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.choice([0, 1, 2, NAN], 200), rng.choice([0.5, 3, NAN], 200)]
    target = np.nan_to_num(rows, nan=9).sum(1)
    ensemble = pytest.importorskip("sklearn.ensemble")
    model = ensemble.HistGradientBoostingRegressor(max_iter=3, categorical_features=[0]).fit(
        rows, target
    )
    (found,) = exported(bo.import_model(model), [rows])
    np.testing.assert_allclose(found, model.predict(rows))
