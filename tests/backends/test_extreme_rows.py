"""A row's answer must not change when numba or ONNX Runtime takes over from NumPy."""

from decimal import Decimal, localcontext

import numpy as np
import pytest

import bigops as bo
from tests.backends.numba.compare import compiled_at_once, fused
from tests.backends.onnx.compare import exported, forced, function_of, graph_of, interpreted


def assert_everywhere(build, rows, expected):
    graph = graph_of(build, [rows])
    with compiled_at_once():
        compiled = interpreted(fused(function_of(graph)), [rows])
    plain = interpreted(function_of(graph), [rows])
    for (found,) in (plain, compiled, forced(graph, [rows])[0], exported(graph, [rows])):
        np.testing.assert_allclose(found, expected, rtol=100 * np.finfo(rows.dtype).eps)


def log_softmax(row):
    with localcontext() as context:
        context.prec = 60
        total = sum(Decimal(x).exp() for x in row).ln()
        return [float(Decimal(x) - total) for x in row]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log_softmax_keeps_the_small_loss_of_a_confident_row(dtype):
    rows = [[0, 20, -3], [50, 0, -np.inf], [7, 7, -30], [1000, 960, 0]]
    expected = [*map(log_softmax, rows), [np.nan] * 3]
    assert_everywhere(bo.log_softmax, np.array([*rows, [1, np.nan, 2]], dtype), expected)


@pytest.mark.parametrize("build", [bo.softmax, bo.log_softmax])
def test_an_exported_softmax_of_no_elements_is_empty(build):
    x, rows = bo.Input("x", "float32", (None,)), np.zeros((2, 0), "float32")
    (found,) = exported(bo.Graph([x], {"y": build(x)}), [rows])
    assert found.shape == (2, 0)


def test_a_small_probability_survives_a_product():
    expected = [1e9 / (1 + np.exp(20)), 3 / (1 + np.exp(40))]
    rows = np.float32([[1e9, -20], [3, -40]])
    assert_everywhere(lambda x: x[0] * bo.sigmoid(x[1]), rows, expected)


@pytest.mark.parametrize(
    ("build", "expected"),
    [(bo.sqrt, [np.inf, np.nan, 2]), (lambda x: x**0.5, [np.inf, np.inf, 2])],
)
def test_roots_of_infinity_are_those_of_ieee_754(build, expected):
    assert_everywhere(build, np.float32([[np.inf, -np.inf, 4] * 11]), [expected * 11])
