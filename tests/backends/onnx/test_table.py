"""Each primitive's ONNX form against the interpreter, in the back end and in an exported model."""

import numpy as np
import pytest

import bigops as bo
from bigops.functional import windows
from bigops.primitives.math.fourier import fft
from bigops.primitives.shape.indexing import gather, scatter
from bigops.primitives.shape.layout import sum_to
from bigops.primitives.shape.lookup import position_in
from tests.backends.onnx.compare import (
    awkward,
    check,
    exported,
    forced,
    graph_of,
    normal,
)

FLOATS = ["float16", "float32", "float64"]
INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
SMOOTH = """
    acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor log log1p round sigmoid
    sin sinh softplus sqrt tan tanh trunc
"""
UNARY = "abs negative sign isnan isinf relu stop_gradient"
BINARY = "add subtract multiply maximum minimum"
COMPARISONS = "equal not_equal less less_equal"
DIVISIONS = "divide floor_divide remainder fmod"
BITS = "bitwise_and bitwise_or bitwise_xor"
REDUCTIONS = "sum prod mean max min argmax argmin"
either_way = pytest.mark.parametrize("ragged", [False, True])


def each(names, *operands, **options):
    return [getattr(bo, name)(*operands, **options) for name in names.split()]


def pairs(dtype):
    return [grid.copy() for grid in np.meshgrid(awkward(dtype), awkward(dtype))]


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions(dtype):
    def build(x, y):
        binary = each(f"{BINARY} {COMPARISONS} {DIVISIONS} pow atan2", x, y)
        return [*each(f"{SMOOTH} {UNARY}", x), *binary, bo.clip(x, 0, 2), bo.where(x < y, x, y)]

    check(build, *pairs(dtype))


def test_the_root_of_infinity_is_infinite_in_the_oldest_runtime_too():
    x = np.full((3, 40), np.inf, np.float32)
    (found,), worked = forced(graph_of(bo.sqrt, [x]), [x])
    assert worked == [True] and np.isposinf(found).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_results_keep_their_digits(dtype):
    x = np.array([1e-20, 1e-9, 1e-4, 3, 8], dtype)
    graph = graph_of(lambda x: [bo.expm1(x), bo.log1p(x), bo.erfc(x), bo.sigmoid(-10 * x)], [x])
    for found, wanted in zip(exported(graph, [x]), graph.run({"x0": x}).values(), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap(dtype):
    def build(x, y):
        shifts = "bitwise_left_shift bitwise_right_shift"
        return [
            *each(f"{UNARY} bitwise_invert", x),
            *each(f"{BINARY} {COMPARISONS} {BITS} {shifts}", x, y),
            *each(DIVISIONS, x, bo.where(y == 0, 3, y)),
            x ** bo.maximum(y, 0),
            x @ y,
        ]

    check(build, *pairs(dtype))


def test_booleans_and_strings():
    check(lambda x, y: [*each(f"{BITS} {COMPARISONS}", x, y), bo.where(x, y, ~y)], *pairs("bool"))
    text = np.array([["a", "é"], ["", "a"]], object)
    check(lambda x: [x == "a", bo.where(x != "a", x, "b"), bo.concat([x, x[::-1]])], text)


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts(dtype):
    wrapped = DTYPES if dtype not in FLOATS else ["bool", *FLOATS]
    check(lambda x: [bo.cast(x, other, wrap=True) for other in wrapped], awkward(dtype))
    check(
        lambda x: [bo.cast(x, other) for other in DTYPES], np.array([0, 1.9, 127.5]).astype(dtype)
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_of_awkward_values(dtype):
    x = np.stack(pairs(dtype), -1)
    x = np.concatenate([x, x[..., :1]], -1)

    def build(x):
        found = [*each(f"{REDUCTIONS} cumulative_sum argsort", x, -1), *each("max argsort", x, 0)]
        return found + each(
            "softmax log_softmax" * (dtype in FLOATS) + "any all" * (dtype == "bool"), x, -1
        )

    check(build, x)


@either_way
@pytest.mark.parametrize("shape", [(2, 3), (1, 3), (1, 1), (1, 2, 3), (2, 1, 3)])
def test_every_axis(shape, ragged):
    def build(x):
        found = [*each(REDUCTIONS, x), bo.permute_dims(x), x[None], bo.reshape(x, (1, -1))]
        for axis in range(x.ndim):
            found += each(f"{REDUCTIONS} softmax cumulative_sum sort flip expand_dims", x, axis)
            found += [bo.concat([x, np.ones(shape, "float32"), x], axis), bo.take(x, [0, -1], axis)]
            found += [bo.take(x, bo.argmax(x, axis), axis), bo.squeeze(bo.stack([x], axis), axis)]
        return [*found, bo.tile(x, (2, 2)), bo.pad(x, [(1, 2)] * x.ndim), x[0] + x]

    check(build, normal(4, *shape), ragged=ragged)


@either_way
def test_slices(ragged):
    bounds = [None, -9, -2, 0, 3, 9]
    cuts = [slice(a, b, step) for a in bounds for b in bounds for step in (1, -1, -2)]
    check(lambda x: [x[cut] for cut in cuts], normal(2, 5), ragged=ragged)


@either_way
def test_matmul_of_every_rank(ragged):
    lefts, rights = (
        [(3,), (1, 3), (2, 3), (1, 2, 3), (4, 1, 3)],
        [(3,), (3, 2), (1, 3, 1), (4, 3, 2)],
    )
    arrays = [normal(5, *shape) for shape in lefts + rights]

    def build(*values):
        both = [(value, bo.asarray(array[0])) for value, array in zip(values, arrays, strict=True)]
        firsts, seconds = both[: len(lefts)], both[len(lefts) :]
        return [a[i] @ b[j] for a in firsts for b in seconds for i, j in [(0, 0), (0, 1), (1, 0)]]

    check(build, *arrays, ragged=ragged)
    check(lambda a, b: [a @ b, b @ a.T.T[:1]], normal(5, 1, 1), normal(5, 1, 1) + 1, ragged=ragged)


@either_way
@pytest.mark.parametrize("axis", [0, 1])
def test_gather_and_scatter(axis, ragged):
    x, index = normal(4, 3, 3, 3), np.array([[0, -1], [2, 2], [1, 0], [-3, 1]], "int8")
    x[0, 0, 0, 0] = x[1, 2, 2, 2] = np.nan

    def build(data, i):
        found, fixed = [], bo.asarray([[1], [0]])
        for source in (data, bo.asarray(x[2])):
            for indices in ([i], [i[0]], [i, fixed], [fixed, fixed]):
                picked = gather(source, *indices, axis=axis)
                found += [picked] + [
                    scatter(source * 0.5, picked, *indices, axis=axis, mode=mode)
                    for mode in ("set", "add", "multiply", "max", "min")
                ]
        return found

    check(build, x, index, ragged=ragged)


@either_way
def test_undoing_a_broadcast(ragged):
    arrays = [normal(4, 2, 3, 5), normal(4, 1, 5), normal(4, 3, 1), normal(4)]
    check(lambda x, *likes: [sum_to(x, like) for like in likes], *arrays, ragged=ragged)


def test_empty_ragged_axes():
    def build(x):
        none = x[9:]
        return [*each("sum prod mean softmax", none), bo.sum(bo.cast(none, "int8")), none @ none]

    check(build, normal(3, 2), ragged=True, falls_back=True)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32", "float64", "string"])
def test_lookups(dtype):
    x = np.array(["é", "", "b", "a"], object) if dtype == "string" else awkward(dtype)
    check(lambda v: [position_in(v, keys=keys) for keys in (x[[0, 3, 1, 3]], x[:0])], x[:, None])


@pytest.mark.parametrize("shape", [(8, 2), (1, 5, 2), (3, 1, 2)])
def test_fourier_transforms(shape):
    check(lambda x: [fft(x, inverse=False), fft(x, inverse=True)], normal(3, *shape))


WINDOWS = [
    {},
    {"strides": 2, "pads": 1},
    {"strides": (3, 1), "pads": "SAME_LOWER"},
    {"strides": 2, "pads": "SAME"},
    {"dilations": 2, "pads": [(2, 0), (1, 3)]},
]


@either_way
@pytest.mark.parametrize(
    ("dtype", "shape"), [("float32", (4, 7, 6)), ("float32", (2, 4, 6, 7)), ("float64", (4, 7, 6))]
)
def test_windows(dtype, shape, ragged):
    w = normal(3, 4, 2, 2, 3, dtype=dtype)

    def build(x, own):
        own = bo.ensure_shape(own, w.shape[1:])
        found = [windows.conv(x, own, groups=2), windows.conv_transpose(x, own, strides=2)]
        found += [windows.conv_transpose(x, w[0], strides=(2, 1), dilations=2, groups=2)]
        for options in WINDOWS:
            found += [windows.conv(x, w[0], groups=2, **options)]
            for ceil in (False, True) if "SAME" not in str(options) else (False,):
                pooling = {"kernel": (2, 3), "ceil_mode": ceil, **options}
                found += [windows.max_pool(x, **pooling), windows.avg_pool(x, **pooling)]
                found += [windows.avg_pool(x, **pooling, count_include_pad=True)]
        return found

    check(build, normal(3, *shape, dtype=dtype), w, ragged=ragged)


@pytest.mark.parametrize("unusual", [np.nan, -np.inf])
def test_fused_convolutions_and_pooling_keep_nan(unusual):
    x, w = normal(2, 16, 6, 6), normal(16, 16, 3, 3)
    x[1, :, :2, 2:4] = unusual
    check(
        lambda x: [bo.relu(windows.conv(x, w)), bo.clip(windows.conv(x, -w), 0, 6)],
        x,
        tolerance=1e-3,
    )
    check(lambda x: windows.max_pool(x, (2, 2)), x, falls_back=True)


@pytest.mark.parametrize(
    ("build", "rows"),
    [
        (lambda k: 7 // k, [1, 0]),
        (lambda k: 7 % k, [1, 0]),
        (lambda k: 7 / k, [1, 0]),
        (lambda k: 2**k, [1, -1]),
        (lambda k: bo.cast(k, "int8"), [1, 128]),
        (lambda k: bo.cast(k, "int64"), [1, np.nan]),
        (lambda k: bo.cast(k, "int64"), [1, 2.0**63]),
        (lambda k: bo.cast(k, "uint8"), [1, -1.0]),
        (lambda k: bo.take([1, 2, 3], k), [1, 3]),
        (lambda k: bo.take(bo.stack([k, k]), k), [1, -3]),
        (lambda k: bo.check(k, k > 0, "It must be positive."), [1, 0]),
        (lambda k: bo.switch(k, [lambda: 1, lambda: 2]), [1, 2]),
        (lambda k: bo.cond(k > 0, lambda: 1, lambda: bo.check(k, k < 0, "Zero.")), [1, 0]),
        (lambda k: bo.while_loop(lambda k: k < 5, lambda k: k + 1, k, max_iterations=4), [1, 0]),
        (lambda k: bo.max(bo.arange(k)), [1, 0]),
        (lambda k: bo.sum(bo.squeeze(bo.arange(k), 0)[None]), [1, 2]),
        (lambda k: bo.sum(bo.ensure_shape(bo.arange(k), (1,))), [1, 2]),
        (lambda k: bo.sum(bo.broadcast_to(bo.arange(k), (1,))), [1, 2]),
    ],
)
def test_a_bad_row_fails(build, rows):
    rows = np.array(rows)
    check(build, rows[:1], falls_back=True)
    graph = graph_of(build, [rows])
    with pytest.raises(bo.BadRowError):
        forced(graph, [rows])
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        exported(graph, [rows])
