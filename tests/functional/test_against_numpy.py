"""Each function gives every row what NumPy gives that row alone, with fixed or ragged axes."""

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import bigops as bo

ALIASES = {"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2}
ALIASES |= {"asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh, "pow": np.power}
ALIASES |= {
    "sigmoid": scipy.special.expit,
    "lgamma": lambda x: np.abs(x) if np.isinf(x) else scipy.special.gammaln(x),
}
ALIASES |= {"softplus": lambda x: np.logaddexp(x, 0), "relu": lambda x: np.maximum(x, 0)}
UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc exp expm1 floor
    isfinite isinf isnan lgamma log log1p negative reciprocal relu round sigmoid sign sin sinh
    softplus sqrt square tan tanh trunc""".split()
BINARY = """add subtract multiply divide floor_divide remainder fmod pow maximum minimum atan2
    equal not_equal less less_equal greater greater_equal""".split()
FLOATS = np.array([0.0, -0.0, 1, -1, 0.5, -2.5, 7, 800, np.inf, -np.inf, np.nan])


def oracle(name):
    return ALIASES.get(name) or getattr(np, name, None) or getattr(scipy.special, name)


def run(build, *columns, ragged=False, **options):
    inputs = [
        bo.Input(f"x{i}", c.dtype, (None,) * (c.ndim - 1) if ragged else c.shape[1:])
        for i, c in enumerate(columns)
    ]
    data = {value.name: column for value, column in zip(inputs, columns, strict=True)}
    return bo.Graph(inputs, {"y": build(*inputs)}).run(data, **options)["y"]


def assert_rows(build, numpy, *columns):
    with np.errstate(all="ignore"):
        wanted = [np.asarray(numpy(*row)) for row in zip(*columns, strict=True)]
    for ragged in (False, True):
        for found, row in zip(run(build, *columns, ragged=ragged), wanted, strict=True):
            assert (found.shape, found.dtype) == (row.shape, row.dtype)
            np.testing.assert_allclose(found, row, rtol=1e-12)


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    assert_rows(getattr(bo, name), oracle(name), FLOATS)


@pytest.mark.parametrize("name", BINARY)
def test_binary_broadcasts_within_a_row(name):
    assert_rows(getattr(bo, name), oracle(name), FLOATS, np.tile(FLOATS, (len(FLOATS), 1)))


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8"])
@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "floor_divide", "remainder"])
def test_integers_wrap(name, dtype):
    info = np.iinfo(dtype)
    x = np.array([info.min or 2, info.max, info.max - 1, 1, 7], dtype)
    with np.errstate(all="ignore"):
        wanted = oracle(name)(x[:, None], x)
    np.testing.assert_array_equal(run(lambda a: getattr(bo, name)(a, x), x), wanted)


CASES = {
    "sum": lambda xp, x, k: xp.sum(x, 1, keepdims=True),
    "mean": lambda xp, x, k: xp.mean(x, (0, 2)),
    "std": lambda xp, x, k: xp.std(x, -1),
    "prod": lambda xp, x, k: xp.prod(x, 0),
    "extremes": lambda xp, x, k: xp.max(x) - xp.min(x, 1),
    "count": lambda xp, x, k: xp.sum(x > 0),
    "any and all": lambda xp, x, k: xp.any(x > 1, 0) ^ xp.all(x > -1, 0),
    "argmax": lambda xp, x, k: xp.argmax(x) + xp.argmin(x, 1),
    "sort": lambda xp, x, k: xp.sort(x, 1),
    "reshape": lambda xp, x, k: xp.reshape(x, (4, -1)),
    "moveaxis": lambda xp, x, k: xp.moveaxis(x, 0, -1).T,
    "stack": lambda xp, x, k: xp.stack([x, xp.flip(x, 1), xp.ones_like(x)], 2),
    "tile": lambda xp, x, k: xp.tile(x[0], (2, 1, k + 1)),
    "broadcast": lambda xp, x, k: xp.broadcast_to(x[0, 0], (k, 4)),
    "arange": lambda xp, x, k: xp.arange(k, -3, -2),
    "clip": lambda xp, x, k: xp.clip(x, -0.5, 0.25),
    "slices": lambda xp, x, k: x[::-1, None, 1:, ..., -2],
    "slice by row": lambda xp, x, k: x[:, k:, : -k - 9 : -2],
    "index by row": lambda xp, x, k: x[:, k],
    "index arrays": lambda xp, x, k: x[:, xp.stack([k, k - 1]), [0, 3]],
    "index a constant": lambda xp, x, k: xp.take(np.arange(12).reshape(4, 3), xp.stack([k, k]), 1),
    "mask": lambda xp, x, k: x[x[..., 0] > 0],
    "take_along_axis": lambda xp, x, k: xp.take_along_axis(x, xp.argsort(-x, 1), 1),
    "matrices": lambda xp, x, k: x @ x[0].T,
    "vectors": lambda xp, x, k: x @ x[0, 0] + x[1, :, 0] @ x[0, :, 1],
    "weights": lambda xp, x, k: np.ones((5, 3)) @ (x @ np.arange(8.0).reshape(4, 2)),
    "weights first": lambda xp, x, k: np.arange(8.0).reshape(2, 4) @ x[0, 0],
    **{
        f"pad {mode}": lambda xp, x, k, mode=mode: xp.pad(x, [(0, 0), (5, k), (1, 0)], mode=mode)
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    },
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_tensors(case):
    x, k = np.random.default_rng(0).standard_normal((5, 2, 3, 4)), np.array([0, 2, 1, 2, 0])
    assert_rows(lambda *a: case(bo, *a), lambda *a: case(np, *a), x, k)


@settings(max_examples=60)
@given(hnp.basic_indices((2, 3, 4), allow_newaxis=True))
def test_basic_indexing(key):
    assert_rows(lambda x: x[key], lambda x: x[key], np.arange(48).reshape(2, 2, 3, 4))


@given(st.lists(st.floats(-900, 900), min_size=1, max_size=5))
@settings(max_examples=20)
def test_softmax_does_not_overflow(row):
    x = np.array([row])
    np.testing.assert_allclose(run(bo.softmax, x), scipy.special.softmax(x, 1), atol=1e-300)
    np.testing.assert_allclose(run(bo.log_softmax, x), scipy.special.log_softmax(x, 1), atol=1e-12)


@pytest.mark.parametrize(
    ("build", "column", "wanted"),
    [
        (lambda x: 7 // x, [2, 0, -2], [3, None, -4]),
        (lambda x: 7 / x, [2, 0], [3.5, None]),
        (lambda x: 2**x, [3, -1], [8, None]),
        (lambda x: bo.take([5, 6], x), [1, 2, -2, -3], [6, None, 5, None]),
        (lambda x: bo.cast(x, "int8"), [-128.9, 128.0, np.nan], [-128, None, None]),
        (lambda x: bo.cast(x, "int64"), [2.0**63, -(2.0**63)], [None, -(2**63)]),
        (lambda x: bo.cast(x, "int8", wrap=True), [130], [-126]),
        (lambda x: bo.cast(x, "int8"), ["12", "x", "300"], [12, None, None]),
        (lambda x: bo.check(x, x > 0, "not positive"), [1, 0], [1, None]),
    ],
)
def test_bad_rows(build, column, wanted):
    assert run(build, np.array(column), on_error="null").tolist() == wanted


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, k: x + k, r'float32 and int64.*bo.cast\(x, "float32"\)'),
        (lambda x, k: x + np.ones(3), "float32 and float64"),
        (lambda x, k: x + np.ones(2, "float32"), r"\[3\] and \[2\] do not broadcast"),
        (lambda x, k: k * 0.5, "0.5 does not fit the dtype int64"),
        (lambda x, k: bo.exp(k), "Unsupported tensor type int64"),
        (lambda x, k: bo.cast(x, np.complex64), "Unsupported tensor type complex64"),
        (lambda x, k: x[3], "Index 3 is out of range"),
        (lambda x, k: bo.sum(x, 1), "Axis 1 is out of range"),
        (lambda x, k: x.reshape(2, 2), "3 elements"),
        (lambda x, k: bool(k > 0), "bo.cond"),
        (lambda x, k: np.stack([x, x]), "bo.stack"),
    ],
)
def test_errors_come_when_the_graph_is_built(build, message):
    with pytest.raises(bo.GraphError, match=message):
        build(bo.Input("x", "float32", (3,)), bo.Input("k", "int64"))
