"""A graph's later runs behave as its first."""

import numpy as np
import pytest

import bigops as bo


@pytest.fixture
def graph():
    x, k = bo.Input("x", "float32", (3,)), bo.Input("k", "int64")
    made = bo.Graph([x, k], {"y": bo.maximum(x * 2, -x) + 1, "q": 12 // k + bo.argmax(x * 2)})
    made.run({"x": np.ones((1, 3), "float32"), "k": np.ones(1, "int64")})
    return made


X, K = np.array([[1, -2, 0], [np.nan, 3, 4]], "float32"), np.array([4, 6])


@pytest.mark.parametrize("x", [X, X.astype("float64"), X.tolist(), np.asfortranarray(X)])
def test_any_form_of_the_rows_gives_the_same_answer(graph, x):
    found = graph.run({"k": K, "x": x})
    np.testing.assert_array_equal(found["y"], np.float32([[3, 3, 1], [np.nan, 7, 9]]), strict=True)
    assert found["q"].tolist() == [3, 2]


def test_nulls_and_no_rows(graph):
    assert graph.run({"x": X, "k": np.ma.masked_equal(K, 6)})["q"].tolist() == [3, None]
    assert graph.run({"x": X[:0], "k": K[:0]})["y"].shape == (0, 3)
    assert graph.run({"x": X, "k": K}, on_error="null")["_error"].tolist() == [None, None]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": X, "k": K * 0}, "zero"),
        ({"x": X, "k": K[:1]}, "same number of rows"),
        ({"x": X[:, :2], "k": K}, "expected shape"),
        ({"x": X, "k": np.array(4)}, "rows first"),
        ({"x": X}, "needs the inputs"),
    ],
)
def test_bad_input_is_still_refused(graph, given, message):
    with pytest.raises(bo.BigOpsError, match=message):
        graph.run(given)
