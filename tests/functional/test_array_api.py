"""The Python array API standard's functions are there, and give each row what NumPy gives it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from tests.functional.test_against_numpy import FLOATS, assert_rows, run

# The main namespace of the standard's 2025.12 edition.
STANDARD = """
    abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2
    atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    broadcast_arrays broadcast_shapes broadcast_to can_cast ceil clip concat conj copysign cos cosh
    count_nonzero cumulative_prod cumulative_sum diff divide empty empty_like equal exp expand_dims
    expm1 eye finfo flip floor floor_divide from_dlpack full full_like greater greater_equal hypot
    iinfo imag isdtype isfinite isin isinf isnan less less_equal linspace log log10 log1p log2
    logaddexp logical_and logical_not logical_or logical_xor matmul matrix_transpose max maximum
    mean meshgrid min minimum moveaxis multiply negative nextafter nonzero not_equal ones ones_like
    permute_dims positive pow prod real reciprocal remainder repeat reshape result_type roll round
    searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take
    take_along_axis tan tanh tensordot tile tril triu trunc unique_all unique_counts unique_inverse
    unique_values unstack var vecdot where zeros zeros_like
""".split()
LEFT_OUT = {
    "there are no complex numbers": "conj imag real",
    "they take dtypes or shapes": "broadcast_shapes can_cast finfo iinfo isdtype result_type",
    "they need memory or a float's bits": "from_dlpack nextafter",
}


def test_only_the_functions_that_make_no_sense_for_a_row_are_left_out():
    missing = [name for name in STANDARD if name not in bo.__all__]
    assert missing == sorted(" ".join(LEFT_OUT.values()).split())


EXTREMES = np.append(FLOATS, [1e-310, 1e-200, 1e200, 1.7e308])


@pytest.mark.parametrize("name", ["log2", "log10", "positive", "signbit"])
def test_unary(name):
    assert_rows(getattr(bo, name), getattr(np, name), EXTREMES)


@pytest.mark.parametrize("name", ["hypot", "logaddexp", "copysign"])
def test_binary(name):
    assert_rows(
        getattr(bo, name), getattr(np, name), EXTREMES, np.tile(EXTREMES, (len(EXTREMES), 1))
    )


@pytest.mark.parametrize(("dtype", "most"), [("float32", 37), ("float64", 307)])
def test_the_logarithm_of_a_power_of_its_base_is_exact(dtype, most):
    powers = np.arange(-most, most + 1)
    tens = np.array([float(f"1e{power}") for power in powers], dtype)
    np.testing.assert_array_equal(run(bo.log10, tens), powers.astype(dtype), strict=True)
    np.testing.assert_array_equal(run(bo.log2, (2.0**powers).astype(dtype)), powers)


def _unique(x):
    return np.unique(x, return_index=True, return_inverse=True, return_counts=True)


CASES = {
    "zeros": lambda xp, x: xp.zeros(xp.shape(x), dtype="int8"),
    "ones": lambda xp, x: xp.ones(xp.shape(x)),
    "full_like": lambda xp, x: xp.full_like(x, 3),
    "zeros_like": lambda xp, x: xp.zeros_like(x, dtype="bool"),
    "arange": lambda xp, x: xp.arange(xp.shape(x)[1], dtype="float32"),
    "eye": lambda xp, x: xp.eye(*xp.shape(x), k=-1),
    "tril": lambda xp, x: xp.tril(x, k=1),
    "triu": lambda xp, x: xp.triu(x[None], k=-1),
    "linspace": lambda xp, x: xp.linspace(x[0, 0], x[1, 1], xp.shape(x)[1]),
    "linspace of vectors": lambda xp, x: xp.linspace(x[0], 9, 4, endpoint=False),
    "linspace of one": lambda xp, x: xp.linspace(x[0, 0], 9, 1),
    "broadcast_arrays": lambda xp, x: xp.stack(xp.broadcast_arrays(x[:, :1], x[0])),
    "meshgrid": lambda xp, x: xp.stack(xp.meshgrid(x[0], x[:, 0], x[1, :2])),
    "meshgrid ij": lambda xp, x: xp.stack(xp.meshgrid(x[0], x[:, 0], indexing="ij")),
    "roll": lambda xp, x: xp.roll(x, (1, -6), axis=(0, 1)),
    "roll flat": lambda xp, x: xp.roll(x, 7),
    "repeat": lambda xp, x: xp.repeat(x, 2, axis=1),
    "repeat flat": lambda xp, x: xp.repeat(x, 3),
    "repeat by row": lambda xp, x: xp.repeat(x, abs(x[:, 0]).astype("int64"), axis=0),
    "diff": lambda xp, x: xp.diff(x, axis=0, n=2, prepend=1, append=x[:1]),
    "diff of booleans": lambda xp, x: xp.diff(x > 0),
    "nonzero": lambda xp, x: xp.stack(xp.nonzero(x)),
    "count_nonzero": lambda xp, x: xp.count_nonzero(x, axis=0, keepdims=True),
    "isin": lambda xp, x: xp.isin(x, x[0], invert=True),
    "isin among many": lambda xp, x: xp.isin(x, np.arange(0.0, 80, 2)),
    "tensordot": lambda xp, x: xp.tensordot(x, x.T, axes=1),
    "tensordot by pairs": lambda xp, x: xp.tensordot(x[None], x, axes=([-1, 1], [1, 0])),
    "sum": lambda xp, x: xp.sum(x, axis=0, dtype="int32"),
    "sorter": lambda xp, x: xp.searchsorted(x[0], x, side="right", sorter=xp.argsort(x[0])),
}
# NumPy 1 has other names for these.
PAIRS = {
    "var": (lambda x: bo.var(x, 1, correction=1), lambda x: np.var(x, 1, ddof=1)),
    "std": (lambda x: bo.std(x, correction=1), lambda x: np.std(x, ddof=1)),
    "concat": (lambda x: bo.concat([x, x[0]], None), lambda x: np.concatenate([x, x[0]], None)),
    "vecdot": (lambda x: bo.vecdot(x, x[0]), lambda x: x @ x[0]),
    "unstack": (lambda x: bo.unstack(bo.ensure_shape(x, (3, 5)), 1)[2], lambda x: x[:, 2]),
    "cumulative_prod": (lambda x: bo.cumulative_prod(x, 1), lambda x: np.cumprod(x, 1)),
    "from one": (
        lambda x: bo.cumulative_prod(x, 0, include_initial=True),
        lambda x: np.vstack([np.ones(5), np.cumprod(x, 0)]),
    ),
    "from zero": (
        lambda x: bo.cumulative_sum(x[0], include_initial=True),
        lambda x: np.append(0, np.cumsum(x[0])),
    ),
    "unique_values": (bo.unique_values, np.unique),
    "unique_counts": (lambda x: bo.unique_counts(x).counts, lambda x: _unique(x)[3]),
    "unique_all": (lambda x: bo.unique_all(x).indices, lambda x: _unique(x)[1]),
    "unique_inverse": (
        lambda x: bo.unique_inverse(x).inverse_indices,
        lambda x: _unique(x)[2].reshape(x.shape),
    ),
}
ROWS = np.random.default_rng(0).integers(-3, 4, (6, 3, 5)).astype("float64")


@pytest.mark.parametrize("name", CASES)
def test_the_same_call_in_numpy(name):
    assert_rows(lambda x: CASES[name](bo, x), lambda x: CASES[name](np, x), ROWS)


@pytest.mark.parametrize("name", PAIRS)
def test_the_same_result_in_numpy(name):
    assert_rows(*PAIRS[name], ROWS)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(FLOATS.tolist()), max_size=40), st.sampled_from(["left", "right"]))
def test_searching_any_length_with_ties_and_nan(items, side):
    ranked = np.sort(np.array(items, "float64"))[None]
    assert_rows(
        lambda x, y: bo.searchsorted(x, y, side),
        lambda x, y: np.searchsorted(x, y, side),
        ranked,
        FLOATS[None],
    )


def test_no_elements_have_no_distinct_ones_and_each_nan_is_distinct():
    x = bo.Input("x", "float64", (None,))
    found = bo.Graph([x], {"n": bo.unique_counts(x).counts}).run(
        {"x": [[], [np.nan, 1, np.nan, 1]]}
    )
    assert [row.tolist() for row in found["n"]] == [[], [2, 1, 1]]


@pytest.mark.parametrize(
    "build",
    [
        bo.log2,
        bo.log10,
        lambda x: bo.hypot(x, x[::-1]),
        lambda x: bo.logaddexp(x, 2.0),
        bo.cumulative_prod,
        lambda x: bo.repeat(x, [1, 0, 3]),
        lambda x: bo.linspace(x[0], x[2], 4),
    ],
)
def test_gradients_match_finite_differences(build):
    point, steps = np.array([[0.5, 2.0, 10.0]]), 1e-6 * np.eye(3)
    ahead, behind = (run(build, point + sign * steps).sum(1) for sign in (1, -1))
    found = run(lambda x: bo.grad(bo.sum(build(x)), [x])[0], point)
    np.testing.assert_allclose(found[0], (ahead - behind) / 2e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: bo.repeat(x, -1), "cannot be negative"),
        (lambda x: bo.searchsorted(x, 1), "searches a vector"),
        (lambda x: bo.tril(x[0]), "needs a matrix"),
        (lambda x: bo.tensordot(x, x, 1), "differ in size"),
        (lambda x: bo.roll(x, [1, 2], 0), "one shift"),
        (lambda x: bo.linspace(0, 1, -2), "negative size"),
        (lambda x: bo.diff(x, n=-1), "from 0"),
    ],
)
def test_senseless_arguments(build, message):
    with pytest.raises(bo.GraphError, match=message):
        build(bo.Input("x", "float64", (3, 5)))
