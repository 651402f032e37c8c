import numpy as np
import pytest

import bigops as bo
from bigops.backends.numba.lowering import _expressions
from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.ir import PRIMITIVES
from tests.backends.numba.compare import assert_same, awkward, compiled_at_once, fused

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float32", "float64"]


def every_pair(dtype):
    return [grid.reshape(-1) for grid in np.meshgrid(awkward(dtype), awkward(dtype))]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_expression_matches_numpy_on_awkward_values(dtype):
    pair, (xs, ys) = bo.Input("pair", dtype, 2), every_pair(dtype)
    x, y = pair[0], pair[1]
    exact, rounded = [bo.where(x < y, x, y)], []
    for name in _expressions(dtype):
        primitive = PRIMITIVES[name]
        for operands in ([x], [x, y]) if primitive.elementwise and name != "where" else ():
            if len(operands) == 2 and primitive.can_fail(x.type, y.type):
                operands[1] = bo.where(y == 0, 3, y)
            try:
                (rounded if name in ("exp", "sigmoid") else exact).append(primitive(*operands))
            except GraphError:  # Not with this many operands, or not for this dtype.
                continue
    targets = ["bool", "float32", "float64"] if "float" in dtype else DTYPES
    exact += [bo.cast(x, to, wrap="int" in to) for to in targets]
    if dtype != "bool":
        exact += [x + 1 > x, x**2]  # A compiler that assumes no overflow folds the first.
    assert len(exact) > 10
    assert not assert_same({pair: np.stack([xs, ys], 1)}, exact, rounded)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exp_is_within_two_units_in_the_last_place(dtype):
    x, limit = bo.Input("x", dtype), 1.25 * np.log(np.finfo(dtype).max)
    xs = np.linspace(-limit, limit, 200_001, dtype=dtype)
    with compiled_at_once():
        (found,) = Batch(len(xs)).run(fused(Function((x,), (bo.exp(-x),))), [xs])
    with np.errstate(all="ignore"):
        expected = np.exp(-xs.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(found, expected, 2)


@pytest.mark.parametrize("dtype, width", [("float32", 3), ("float64", 37), ("int8", 37)])
def test_reductions_along_each_axis(dtype, width):
    rng, x = np.random.default_rng(0), bo.Input("x", dtype, (2, width))
    xs = rng.integers(-3, 4, (200, 2, width)).astype(dtype)
    odd = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf] if "float" in dtype else [-128, 127]
    xs.flat[rng.integers(0, xs.size // 2, 150)] = rng.choice(odd, 150)
    xs[-1], xs[-2], xs[-2, 0, 0] = odd[-1], 0, -0.0
    y = -x
    exact = [bo.max(y, 0), bo.min(y), bo.argmax(y, 1), bo.argmin(y, 0), bo.sum(y, 1)]
    exact += [bo.prod(y, 0), bo.any(y > 2, 1), bo.all(y < 3, 0)]
    rounded = [bo.mean(y), *([bo.softmax(y), bo.log_softmax(y, 0)] if "float" in dtype else [])]
    assert_same({x: xs}, exact, rounded)


def test_a_long_float32_sum_keeps_its_precision():
    x = bo.Input("x", "float32", 1_000_000)
    assert_same({x: np.full((2, 1_000_000), 0.1, np.float32)}, [], [bo.sum(x)])


def test_views_and_broadcasts():
    rng = np.random.default_rng(0)
    x, y, one = bo.Input("x", "int32", (3, 4)), bo.Input("y", "int32", 4), bo.Input("o", "int32", 4)
    data = {x: rng.integers(-9, 9, (700, 4, 3), np.int32).swapaxes(1, 2)}
    data |= {y: rng.integers(-9, 9, (700, 4), np.int32), one: np.int32([[1, 2, 3, 4]])}
    z = x * y + one - np.int32([[1], [2], [3]])
    outputs = [z, z[None], z.T.reshape((2, 6)) + 1, z[::-1, 1::2], z[-1] * z[0, 2]]
    outputs += [bo.concat([z, x[:, :1]], 1), bo.broadcast_to(z[:, None], (3, 2, 4))]
    assert_same(data, outputs)


@pytest.mark.parametrize(
    "dtype, build, good, bad",
    [
        ("int64", lambda x: (7 // x)[:1] + 1, [1, -1], [0]),
        ("int64", lambda x: bo.cast(x, "uint8") + 1, [0, 255], [-1, 256]),
        ("float32", lambda x: bo.cast(x, "int8") + 1, [127.9, -128.9], [128, -129, np.nan]),
        ("float64", lambda x: bo.cast(x, "int64") + 1, [-(2.0**63), -0.9], [2.0**63, np.inf]),
        ("int8", lambda x: bo.check(x, x > 0, "Too small.") + 1, [1, 2], [0]),
        ("int8", lambda x: bo.switch(x[1], [bo.abs, bo.sign], x), [0, 1], [-1, 2]),
    ],
)
def test_bad_rows_are_the_interpreters(dtype, build, good, bad):
    x = bo.Input("x", dtype, 2)
    assert not assert_same({x: np.array([good, good[::-1]], dtype)}, [build(x)])
    for value in bad:
        rows = np.array([good, [good[0], value], good], dtype)
        assert list(assert_same({x: rows}, [build(x)])) == [1]


def test_cheap_branches_become_selects_and_keep_their_nulls():
    x, y = bo.Input("x", "float32", 2), bo.Input("y", "float32", 2)
    inner = lambda: bo.cond(y[0] > 0, lambda: bo.sqrt(y), lambda: y * x)  # noqa: E731
    rows = [np.float32(row) for row in ([1, 2], [-1, 4], [-3, np.nan], [5, 6], [-1, 0])]
    data = {x: rows, y: [rows[1], rows[0], rows[2], None, None]}
    assert_same(data, [bo.cond(x[0] > 0, lambda: x + 1, inner)])


def test_a_branch_that_can_fail_runs_on_its_own_rows_only():
    x = bo.Input("x", "int64")
    y = bo.cond(x != 0, lambda: 12 // x + 1, lambda: x)
    assert not assert_same({x: np.arange(-3, 4)}, [y])


def test_ragged_rows_share_a_kernel_and_misfits_are_bad(cache):
    x, y = bo.Input("x", "float64", (None,)), bo.Input("y", "float64", (None,))
    sizes = [(5, 5), (9, 9), (9, 9), (5, 5), (7, 7), (7, 7), (4, 3), (0, 0)]
    data = {v: [np.arange(float(n[i])) for n in sizes] for i, v in enumerate((x, y))}
    assert list(assert_same(data, [x * y - bo.sum(x)])) == [6]
    assert len(list(cache.glob("*.py"))) == 1
