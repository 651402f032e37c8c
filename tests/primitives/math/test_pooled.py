"""Pooled gradients equal the sum of the rows' own, and never build those."""

import tracemalloc

import numpy as np
import pytest

import bigops as bo
from bigops.transforms.grad import pooled_grad
from tests.transforms.grad.differences import differences


def ids(x, count):
    return bo.cast(bo.floor(x * 7), "int64") % count - 1


def recurrent(x, w):
    def step(i, h):
        return i + 1, bo.tanh(h @ w + x)

    return bo.while_loop(lambda i, h: i <= ids(x[0], 4), step, (0, x))[1]


# Each gives the weight's shape for a size, and a function of a vector and a weight of that size.
MODELS = {
    "dense": (lambda n: (n, n), lambda x, w: x @ w),
    "transposed": (lambda n: (n, n), lambda x, w: w @ x + x @ w.T),
    "sequence": (lambda n: (n, n), lambda x, w: bo.stack([x, -x])[None] @ w),
    "ragged": (lambda n: (n, n), lambda x, w: bo.stack([x, x * x])[: ids(x[0], 2) + 2] @ w),
    "branch": (lambda n: (n, n), lambda x, w: bo.cond(x[0] > 0, lambda: x @ w, lambda: x) @ w),
    "loop": (lambda n: (n, n), recurrent),
    "embedding": (lambda n: (n, n), lambda x, w: w[ids(x[:3], w.shape[0])]),
    "columns": (lambda n: (n, n), lambda x, w: w[:, ids(x[:2], w.shape[0])]),
    "convolution": (lambda n: (n, n, 2), lambda x, w: bo.conv(bo.stack([x, x * x, -x], 1), w)),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_sum_matches_finite_differences(name):
    (shape, fn), rng = MODELS[name], np.random.default_rng(0)
    x, start = bo.Input("x", "float64", 4), rng.normal(size=shape(4))
    feed = {"x": [*rng.normal(size=(7, 4)), None]}

    def total(w):
        return bo.Graph([x], {"y": bo.sum(bo.sin(fn(x, bo.asarray(w))))}).run(feed)["y"].sum()

    w = bo.Parameter(start)
    (pooled,) = pooled_grad(bo.sum(bo.sin(fn(x, w))), [w])
    found = bo.Graph([x], {"dw": bo.rows.sum(pooled)}).run(feed)["dw"][0]
    np.testing.assert_allclose(found, differences(total, start), atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_no_row_has_its_own_gradient_in_memory(name):
    (shape, fn), rng, rows = MODELS[name], np.random.default_rng(0), 500
    x, w = bo.Input("x", "float64", 256), bo.Parameter(rng.normal(size=shape(256)))
    (pooled,) = pooled_grad(bo.sum(bo.sin(fn(x, w))), [w])
    graph = bo.Graph([x], {"norm": bo.sum(abs(bo.rows.sum(pooled)))})
    data = rng.normal(size=(rows, 256))
    graph.run({"x": data[:2]})
    tracemalloc.start()
    try:
        assert graph.run({"x": data})["norm"][0] > 0
        assert tracemalloc.get_traced_memory()[1] < rows * w.value.nbytes / 6
    finally:
        tracemalloc.stop()
