"""The operators that ONNX and TensorFlow define alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.core.types import FLOAT, normalise_axis
from bigops.primitives.shape.indexing import gather, positions
from bigops.primitives.shape.layout import Size


def as_size(number: Any) -> Size:
    """An integer if it is known, and an int64 value otherwise."""
    return fn.cast(number, "int64") if isinstance(number, Value) else int(number)


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return fn.expand_dims(vector, range(1, rank - axis % rank))


def index_axis(x: Value, axis: int, key: Any) -> Value:
    """`x` indexed on one axis."""
    found: Value = x[(*[slice(None)] * normalise_axis(axis, x.ndim), key)]
    return found


def squeeze_axes(x: Value, axes: Sequence[int] | None) -> Value:
    """Without `axes`, a ragged axis stays, since every row must get the same rank."""
    return fn.squeeze(x, axes or [i for i, size in enumerate(x.shape) if size == 1])


def reduce_extreme(largest: bool, x: Value, axis: Sequence[int], keepdims: bool) -> Value:
    """The largest or the smallest element. Of no elements, it is the dtype's other extreme."""
    if x.dtype in FLOAT:
        neutral: Any = -np.inf if largest else np.inf
    elif x.dtype == "bool":
        neutral = not largest
    else:
        neutral = np.iinfo(x.dtype).min if largest else np.iinfo(x.dtype).max
    widths = [(0, int(i in axis and not size)) for i, size in enumerate(x.shape)]
    return (fn.max if largest else fn.min)(fn.pad(x, widths, neutral), axis, keepdims=keepdims)


def scan(
    running: Callable[..., Value], start: int, x: Value, axis: int, exclusive: bool, reverse: bool
) -> Value:
    """Running totals in the dtype of `x`. An `exclusive` scan begins with `start`."""
    axis, y = normalise_axis(axis, x.ndim), fn.flip(x, axis) if reverse else x
    if exclusive:
        y = fn.pad(y, [(int(i == axis), 0) for i in range(x.ndim)], start)
        y = index_axis(y, axis, slice(-1))
    y = fn.cast(running(y, axis), x.dtype, wrap=True)
    return fn.flip(y, axis) if reverse else y


def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    """Each sequence with its first `lengths` steps reversed. The two axes are the first two."""
    time = along(positions(fn.shape(x)[time_axis]), time_axis, 2)
    length = along(fn.cast(lengths, "int64"), batch_axis, 2)
    indices = {
        time_axis: fn.where(time < length, length - 1 - time, time),
        batch_axis: along(positions(fn.shape(x)[batch_axis]), batch_axis, 2),
    }
    return gather(x, indices[0], indices[1], axis=0)


def draw_classes(logits: Value, count: Size, key: Any, dtype: str, seed: int = 0) -> Value:
    """`count` classes for each vector in a matrix of logits."""
    bounds = fn.cumulative_sum(fn.softmax(fn.cast(logits, "float64"), 1), 1)
    drawn = fn.random_uniform(key, (fn.shape(logits)[0], count), seed=seed, dtype="float64")
    return fn.cast(fn.sum(bounds[:, None, :] <= (drawn * bounds[:, -1:])[:, :, None], 2), dtype)
