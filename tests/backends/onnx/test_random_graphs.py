"""Random graphs, with the back end forced on and exported, against the interpreter."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from tests.backends.onnx.compare import check

SHAPES = [(), (1,), (3,), (1, 3), (2, 3), (2, 1), (1, 1, 3), (1, 2, 3)]


def whole(rng, *shape):
    """Small whole numbers, on which float arithmetic is exact and ties are common."""
    return rng.integers(-3, 4, shape).astype("float32")


def bounded(x):
    return bo.clip(x, -20, 20)


def weighted(x, y, axis, rng):
    return bounded(x @ bo.take(whole(rng, 4, 3), bo.arange(bo.shape(x)[-1]) % 4))


def countdown(x, y, axis, rng):
    start = bo.clip(bo.cast(bo.sum(y > 0), "int32"), 0, 3)
    return bo.while_loop(lambda n, x: n > 0, lambda n, x: (n - 1, 1 - x), (start, x))[1]


# Each takes two values, an axis of the first, and a generator.
STEPS = [
    weighted,
    countdown,
    lambda x, y, axis, rng: x + y,
    lambda x, y, axis, rng: bounded(x * y),
    lambda x, y, axis, rng: bo.maximum(x, y),
    lambda x, y, axis, rng: bo.relu(x - whole(rng)),
    lambda x, y, axis, rng: bo.where(x < y, x, -y),
    lambda x, y, axis, rng: x // 2 + y % 3,
    lambda x, y, axis, rng: bounded(x @ y),
    lambda x, y, axis, rng: bounded(x @ bo.matrix_transpose(x)),
    lambda x, y, axis, rng: bo.sum(x, axis),
    lambda x, y, axis, rng: bo.max(x, axis, keepdims=True),
    lambda x, y, axis, rng: bo.cast(bo.argmin(x, axis), "float32"),
    lambda x, y, axis, rng: bo.cumulative_sum(bo.sort(x, axis), axis),
    lambda x, y, axis, rng: bo.expand_dims(x, axis),
    lambda x, y, axis, rng: bo.squeeze(x, [i for i, n in enumerate(x.shape) if n == 1]),
    lambda x, y, axis, rng: bo.moveaxis(x, axis, 0),
    lambda x, y, axis, rng: bo.reshape(x, (1, -1)),
    lambda x, y, axis, rng: bo.reshape(x, bo.shape(x)[::-1]),
    lambda x, y, axis, rng: bo.concat([x, bo.flip(x, axis)], axis),
    lambda x, y, axis, rng: bo.take(x, bo.argmax(y) % bo.shape(x)[axis], axis),
    lambda x, y, axis, rng: bo.broadcast_to(bo.max(y), bo.shape(x)),
    lambda x, y, axis, rng: bo.sum(bo.cast(bo.argwhere(x > 0), "float32")),
    lambda x, y, axis, rng: bo.cond(bo.sum(y) > 0, lambda: x + 1, lambda: x - bo.min(y)),
    lambda x, y, axis, rng: bo.switch(bo.argmax(y) % 3, [bo.abs, bo.sign, bo.zeros_like], x),
]
indices = st.integers(0, 100)


@settings(max_examples=120)
@given(
    shapes=st.lists(st.sampled_from(SHAPES), min_size=1, max_size=3),
    steps=st.lists(st.tuples(st.sampled_from(STEPS), indices, indices), min_size=3, max_size=10),
    rows=st.sampled_from([1, 2, 3, 7]),
    ragged=st.booleans(),
    seed=indices,
)
def test_random_graphs(shapes, steps, rows, ragged, seed):
    rng = np.random.default_rng(seed)
    arrays = [whole(rng, rows, *shape) for shape in shapes]
    arrays[0].flat[seed % arrays[0].size] = np.nan if seed % 3 == 0 else 0

    def build(*inputs):
        # Each value is built with fixed shapes too, to leave out the steps that would not fit.
        values = [(x, bo.Input("fixed", x.dtype, s)) for x, s in zip(inputs, shapes, strict=True)]
        for step, first, second in steps:
            operands = values[-1 - first % len(values)], values[second % len(values)]
            axis = first % max(operands[0][0].ndim, 1)
            try:
                pair = [
                    step(x, y, axis, np.random.default_rng(seed))
                    for x, y in zip(*operands, strict=True)
                ]
            except (bo.GraphError, IndexError):
                continue
            values.append(pair)
        return [value for value, _ in values]

    check(build, *arrays, ragged=ragged)
