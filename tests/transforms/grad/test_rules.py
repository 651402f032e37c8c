"""Each primitive's rule against finite differences, to second order, on fixed and ragged shapes."""

import numpy as np
import pytest

import bigops as bo
from bigops.primitives.shape import indexing
from tests.transforms.grad.differences import check_rows

UNARY = """
    abs acos asin asinh atan atanh ceil cos cosh digamma erf erfc exp expm1 floor lgamma log log1p
    negative reciprocal relu round sigmoid sign sin sinh softplus sqrt square tan tanh trunc
""".split()
BINARY = (
    "add atan2 divide floor_divide fmod maximum minimum multiply pow remainder subtract".split()
)
REDUCTIONS = "max mean min prod std sum var".split()
PRODUCTS = [
    ((3,), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3,)),
    ((2, 3), (3, 2)),
    ((2, 2, 3), (3, 2)),
    ((2, 3), (2, 3, 2)),
    ((3,), (2, 3, 2)),
    ((2, 2, 3), (3,)),
    ((2, 1, 2, 3), (2, 3, 1)),
]
OTHERS = {
    "acosh": lambda x: bo.acosh(x + 1),
    "softmax": lambda x: bo.softmax(x, 0),
    "log_softmax": bo.log_softmax,
    "cumulative_sum": bo.cumulative_sum,
    "sort": lambda x: bo.sort(x)[:, :2],
    "where": lambda x: bo.where(x > 0.5, x[0], x * x),
    "reshape": lambda x: bo.reshape(x, (-1, 2))[1],
    "permute": lambda x: x.T[0],
    "broadcast": lambda x: bo.broadcast_to(x[:, None], (2, 2, 3)),
    "concat": lambda x: bo.concat([x, x * x, x[:, :1]], 1)[:, 1:],
    "slice": lambda x: x[::-1, ::2],
    "empty slice": lambda x: x[:, 2:1],
    "slice from the end": lambda x: x[:, -2:],
    "gather": lambda x: bo.take(x, [2, 0, 2], 1),
    "gather by row": lambda x: x[0][bo.argmax(x[1])],
    "mask": lambda x: x[x > 0.5],
    "pad": lambda x: bo.pad(x, [(1, 0), (2, 2)], mode="reflect"),
    "tile": lambda x: bo.tile(x, (2, 1)),
    "check": lambda x: bo.check(x, x > 0, "negative"),
    "fill_null": lambda x: bo.fill_null(x * x, x),
}


def rows(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.3, 0.9, (3, *shape))


@pytest.fixture(params=["fixed", "ragged"])
def check(request):
    def check(fn, *data):
        ragged = [(None,) * (array.ndim - 1) for array in data]
        check_rows(fn, *data, shapes=ragged if request.param == "ragged" else None, order=2)

    return check


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_value(name):
    check_rows(getattr(bo, name), rows(2), order=2)


@pytest.mark.parametrize("name", BINARY)
def test_broadcasting_is_undone(name, check):
    check(getattr(bo, name), rows(2, 1, 2), rows(2, 1, seed=1))


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axis", [None, 1])
def test_reductions(name, axis, check):
    check(lambda x: getattr(bo, name)(x, axis), rows(2, 3))


@pytest.mark.parametrize("shapes", PRODUCTS, ids=str)
def test_matmul(shapes, check):
    check(bo.matmul, rows(*shapes[0]), rows(*shapes[1], seed=1))


@pytest.mark.parametrize("name", OTHERS)
def test_other_functions(name, check):
    check(OTHERS[name], rows(2, 3))


@pytest.mark.parametrize("mode", ["set", "add", "multiply", "max", "min"])
def test_scatter_with_a_repeated_index(mode, check):
    index = bo.asarray([2, 0, 2])
    check(lambda x, new: indexing.scatter(x, new, index, axis=0, mode=mode), rows(4), rows(3))


def test_products_with_zeros():
    x = np.array([[0.0, 2.0, 3.0], [0.0, 0.0, 3.0], [0.0, 0.0, 0.0]])
    check_rows(bo.prod, x, order=2)
    start, index = bo.asarray([2.0]), bo.asarray([0, 0, 0])
    check_rows(lambda x: indexing.scatter(start, x, index, axis=0, mode="multiply"), x)


def test_a_cast_gives_the_gradient_in_the_source_dtype():
    x = bo.Input("x", "float32")
    (slope,) = bo.grad(bo.cast(x, "float64") ** 2 + bo.cast(bo.cast(x, "int64"), "float64"), [x])
    found = bo.Graph([x], {"slope": slope}).run({"x": [1.5]})["slope"]
    assert (found.dtype, found.tolist()) == (np.float32, [3.0])
