"""Random graphs, compiled, against the interpreter."""

import os

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.core.errors import GraphError
from tests.backends.numba.compare import assert_same, awkward

DTYPES = ["float32", "float32", "float64", "int16", "int64", "uint8"]
BINARY = [bo.add, bo.subtract, bo.multiply, bo.maximum, bo.minimum, bo.less, bo.not_equal]
BINARY += [bo.floor_divide, bo.bitwise_xor, lambda x, y: bo.where(x < y, x, y * 2)]
UNARY = [bo.negative, bo.abs, bo.sign, bo.floor, bo.sqrt, bo.tanh, bo.isnan, bo.square]
UNARY += [
    bo.permute_dims,
    bo.flip,
    lambda x: x.reshape(-1),
    lambda x: x[None],
    lambda x: x[..., None],
]
UNARY += [lambda x: x[-1], lambda x: x[..., 1::2], lambda x: x / 4, lambda x: x + 1]
EXACT_REDUCTIONS = [bo.max, bo.min, bo.argmax, bo.argmin, bo.any, bo.all]
# Their last bits depend on the order of a sum, so nothing may branch on them.
ROUNDED = [bo.softmax, bo.log_softmax, bo.mean, bo.sum, bo.std]


def grown(rng, values, depth=0):
    """One more value, made from `values`. Raises GraphError if the draw makes no sense."""
    x, kind = rng.choice(values[-6:] + values[:2]), rng.randrange(9 - depth)
    y = rng.choice([value for value in values if value.dtype == x.dtype])
    axis = rng.randrange(max(1, x.ndim))
    if kind < 3:
        return rng.choice(BINARY)(x, y)
    if kind < 5:
        return rng.choice(UNARY)(x)
    if kind == 5:
        return rng.choice(EXACT_REDUCTIONS)(x, axis, keepdims=rng.random() < 0.5)
    if kind == 6:
        return bo.cast(x, rng.choice(["float32", "float64", "bool"]))
    if kind == 7:
        return bo.concat([x, y], axis)
    return bo.cond(bo.any(y > 1), lambda: grown(rng, [x, y], 1), lambda: rng.choice(BINARY)(x, y))


def rows_of(numbers, dtype, shape, count):
    rows = numbers.integers(1, 9, (count, *shape)).astype(dtype)
    odd = numbers.random(rows.shape) < 0.02
    rows[odd] = numbers.choice(awkward(dtype), odd.sum())
    return rows


@settings(max_examples=int(os.environ.get("BIGOPS_RANDOM_GRAPHS", 8)), phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_a_random_graph_gives_the_interpreters_results(rng):
    numbers, dtype = np.random.default_rng(rng.randrange(2**32)), rng.choice(DTYPES)
    height, width, count = rng.choice([1, 2, 3]), rng.choice([1, 5, 33]), rng.choice([1, 9, 300])
    ragged, data = rng.random() < 0.25, {}
    for i, shape in enumerate([(height, width), (width,), (height, 1), ()]):
        rows = rows_of(numbers, dtype, shape, count)
        if i == 1 and rng.random() < 0.3:
            rows = [None if rng.random() < 0.2 else row for row in rows]
        data[bo.Input(f"x{i}", dtype, (height, None) if ragged and i == 0 else shape)] = rows
    values = [bo.asarray(rows_of(numbers, dtype, (), width)), *data]
    while len(values) < 20:
        try:
            value = grown(rng, values)
        except GraphError:
            continue
        if np.prod([size or width for size in value.shape]) < 4000:
            values.append(value)
    bounded = bo.clip(bo.cast(values[-1][None], "float32"), 0, 20)
    assert_same(data, values[-5:], [rng.choice(ROUNDED)(bounded, -1)], kernel_runs=False)
