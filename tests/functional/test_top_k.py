"""`top_k` against Python's own stable sort."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from tests.backends.onnx.compare import awkward, check

ELEMENTS = st.sampled_from([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]) | st.floats(-9, 9)


def best(row, k, largest):
    def key(i):
        return (1, 0) if row[i] != row[i] else (0, row[i])

    return sorted(range(len(row)), key=key, reverse=largest)[:k]


@settings(max_examples=40)
@given(st.lists(ELEMENTS, min_size=30, max_size=30), st.integers(0, 12), st.booleans())
def test_ragged_rows_with_ties_and_nan(items, k, largest):
    x, rows = bo.Input("x", "float64", (None,)), [items, items[::-1], items[:3], [], items[:22]]
    found = bo.Graph([x], bo.top_k(x, k, largest=largest)._asdict()).run({"x": rows})
    for row, values, indices in zip(rows, found["values"], found["indices"], strict=True):
        assert indices.tolist() == best(row, k, largest)
        np.testing.assert_array_equal(values, np.array(row)[indices])


@pytest.mark.parametrize("dtype", ["uint8", "int64", "bool", "float16", "str"])
def test_an_earlier_axis_of_each_dtype(dtype):
    x = np.random.default_rng(0).integers(0, 30, (20, 3)).astype(dtype)
    _, indices = bo.evaluate(bo.top_k(x, np.int64(4), axis=0))
    assert indices.T.tolist() == [best(column, 4, True) for column in x.T.tolist()]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("largest", [True, False])
def test_onnx_runtime_and_the_export_agree(dtype, largest):
    rows = np.random.default_rng(0).choice(awkward(dtype)[:5], (30, 7))
    check(lambda x: bo.top_k(x, 5, largest=largest).indices, rows)
    check(lambda x: bo.top_k(x, 9, largest=largest).indices, rows, ragged=True)


def test_the_gradient_reaches_the_chosen_elements():
    x = bo.Input("x", "float64", (4,))
    (slope,) = bo.grad(bo.sum(bo.top_k(x, 2).values * [1.0, 10.0]), [x])
    assert bo.Graph([x], {"g": slope}).run({"x": [[3, 9, 1, 4]]})["g"].tolist() == [[0, 1, 0, 10]]


@pytest.mark.parametrize("k", [-1, 2.0, None, True])
def test_k_is_an_integer_from_zero(k):
    with pytest.raises(bo.GraphError, match="k is an integer from 0"):
        bo.top_k([1, 2], k)
