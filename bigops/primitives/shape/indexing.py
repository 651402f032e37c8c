"""Reading and writing elements by position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, expand, from_lengths
from bigops.core.errors import GraphError, check_choice
from bigops.core.interpreter import RowFailure
from bigops.core.ir import Primitive, Value, always
from bigops.core.items import along_fixed_axes
from bigops.core.leaves import constant, constant_value
from bigops.core.types import (
    INTEGER,
    Array,
    TensorType,
    broadcast,
    compatible,
    normalise_axis,
    same_dtype,
)
from bigops.primitives.math.elementwise import align, flat, select
from bigops.primitives.shape.layout import (
    Size,
    apply_shape,
    broadcast_to,
    concat,
    ensure_shape,
    full_like,
    reshape,
    sizes,
)

Bound = int | None
OUT_OF_RANGE: Final = "Index {} is out of range for an axis of size {}."
_MOST_LISTED: Final = 1 << 22  # More positions are made at run time, not while a graph is built.


def _iota_type(count: TensorType) -> TensorType:
    if (count.dtype, count.shape) != ("int64", ()):
        raise GraphError(f"a count is an int64 scalar, but got {count}.")
    return TensorType("int64", (None,))


iota: Final = Primitive(
    "iota", _iota_type, lambda n: np.arange(n[0], dtype=np.int64)[None], flat, uniform=slice(0, 1)
)


def positions(count: Size) -> Value:
    """0, 1, ..., count - 1."""
    known = constant_value(count) if isinstance(count, Value) else count
    if known is None:
        assert isinstance(count, Value)
        return iota(count)
    if known > _MOST_LISTED:
        return ensure_shape(iota(constant(known, "int64")), shape=(int(known),))
    return constant(np.arange(int(known), dtype=np.int64))


def window(x: Value, axis: int, start: Size, length: Size) -> Value:
    """`length` items along `axis` from `start`, where either may differ between rows."""
    if isinstance(start, Value) or isinstance(length, Value):
        return gather(x, positions(length) + start, axis=axis)
    return strided(x, axis=axis, start=start, stop=start + length, step=1)


def _strided_type(x: TensorType, *, axis: int, start: Bound, stop: Bound, step: int) -> TensorType:
    if step == 0:
        raise GraphError("a slice's step cannot be 0.")
    size = x.shape[normalise_axis(axis, x.ndim)]
    length = None if size is None else len(range(size)[start:stop:step])
    return TensorType(x.dtype, (*x.shape[:axis], length, *x.shape[axis + 1 :]))


def _strided_gradient(g: Value, out: Value, x: Value, *, axis: int, **bounds: Any) -> tuple[Value]:
    size = x.shape[axis]
    if size is not None and bounds["step"] == 1 and (kept := g.shape[axis]):
        before, shape = range(size)[bounds["start"] :].start, sizes(x)
        head, tail = (
            [
                apply_shape(
                    broadcast_to, constant(0, x.dtype), (*shape[:axis], n, *shape[axis + 1 :])
                )
            ]
            * bool(n)
            for n in (before, size - before - kept)
        )
        return (concat(*head, g, *tail, axis=axis),)
    index = strided(positions(sizes(x)[axis]), axis=0, **bounds)
    return (scatter(full_like(x, 0), g, index, axis=axis, mode="set"),)


strided: Final[Primitive] = Primitive(
    "slice",
    _strided_type,
    lambda x, *, axis, start, stop, step: x[
        (*[slice(None)] * (axis + 1), slice(start, stop, step))
    ],
    _strided_gradient,
    itemwise=along_fixed_axes,
    moves=slice(1),
    cost="none",
)


def _gather_type(x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    for index in indices:
        same_dtype(index, among=INTEGER)
    normalise_axis(axis + len(indices) - 1, x.ndim)
    picked = broadcast(*(index.shape for index in indices))
    return TensorType(x.dtype, (*x.shape[:axis], *picked, *x.shape[axis + len(indices) :]))


def _check_range(x: Array, indices: Sequence[Array], axis: int) -> None:
    for index, size in zip(indices, x.shape[axis + 1 :], strict=False):
        if index.size and (int(index.min()) < -size or int(index.max()) >= size):
            wide = index.reshape(len(index), -1).astype(np.int64)
            bad = (wide < -size) | (wide >= size)
            raise RowFailure(
                bad,
                lambda i: OUT_OF_RANGE.format(wide[i][bad[i]][0], size),  # noqa: B023
            )


def _locate(x: Array, indices: Sequence[Array], axis: int) -> tuple[Array, tuple[Array, ...], Any]:
    """A view of `x` with the indexed axes first, its index, and the move that undoes that."""
    aligned = align(*indices)
    rank = aligned[0].ndim - 1
    rows = np.arange(len(x)).reshape(-1, *[1] * rank)
    view = np.moveaxis(x, range(axis + 1, axis + 1 + len(indices)), range(1, 1 + len(indices)))
    return view, (rows, *aligned), (range(1, 1 + rank), range(axis + 1, axis + 1 + rank))


def _gather(x: Array, *indices: Array, axis: int) -> Array:
    _check_range(x, indices, axis)
    if len(indices) == 1 and len(indices[0]) == 1:
        return x.take(indices[0][0], axis + 1)
    if len(indices) == 1 and len(x) == 1:
        return np.moveaxis(x[0].take(indices[0], axis), axis, 0)
    view, index, move = _locate(x, indices, axis)
    return np.moveaxis(view[index], *move)


def _gathers_by_item(x: TensorType, *indices: TensorType, axis: int) -> bool:
    if x.static:
        return axis == 0 and len(indices) == 1
    return all(i.static for i in indices) and None not in x.shape[axis : axis + len(indices)]


# NumPy's x[:, ..., i, j]: the broadcast `indices` pick from consecutive axes, starting at `axis`.
gather: Final[Primitive] = Primitive(
    "gather",
    _gather_type,
    _gather,
    lambda g, out, x, *indices, axis: (
        scatter(full_like(x, 0), g, *indices, axis=axis, mode="add"),
        *[None] * len(indices),
    ),
    itemwise=_gathers_by_item,
    moves=slice(1),
    can_fail=always,
)

_COMBINE: Final = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


def _scatter_type(
    x: TensorType, updates: TensorType, *indices: TensorType, axis: int, mode: str
) -> TensorType:
    check_choice("mode", mode, ("set", *_COMBINE))
    picked = _gather_type(x, *indices, axis=axis)
    if not compatible(picked.shape, updates.shape):
        raise GraphError(f"the indices pick {picked}, but the updates are {updates}.")
    return TensorType(same_dtype(x, updates), x.shape)


def _scatter(x: Array, updates: Array, *indices: Array, axis: int, mode: str) -> Array:
    _check_range(x, indices, axis)
    result = expand(x, max(map(len, (x, updates, *indices)))).copy()
    view, index, (front, back) = _locate(result, indices, axis)
    updates = np.moveaxis(updates, back, front)
    if mode == "set":
        view[index] = updates
    else:
        _COMBINE[mode].at(view, index, updates)
    return result


def _scatter_gradient(
    g: Value, out: Value, x: Value, updates: Value, *indices: Value, axis: int, mode: str
) -> Sequence[Value | None]:
    def read(value: Value) -> Value:
        return gather(value, *indices, axis=axis)

    def write(value: Value, new: Value, mode: str) -> Value:
        return scatter(value, new, *indices, axis=axis, mode=mode)

    if mode == "add":
        dx, du = g, read(g)
    elif mode == "set":
        # Of several updates to one element, only the last counts.
        order = apply_shape(reshape, positions(math.prod(sizes(updates))), sizes(updates))
        last = read(write(apply_shape(broadcast_to, constant(0), sizes(x)), order, "set")) == order
        dx, du = write(g, full_like(updates, 0), "set"), select(last, read(g), 0)
    elif mode == "multiply":
        # The product of the other factors, without dividing by a zero.
        zero, safe = (updates == 0).astype(g.dtype), select(updates == 0, 1, updates)
        others = read(write(full_like(x, 0), zero, "add")) - zero
        dx = write(g, updates, "multiply")
        du = select(others == 0, read(g * write(x, safe, "multiply")) / safe, 0)
    else:
        kept, won = (x == out).astype(g.dtype), (updates == read(out)).astype(g.dtype)
        share = g / write(kept, won, "add")
        dx, du = select(x == out, share, 0), read(share) * won
    return (dx, du, *[None] * len(indices))


# `x` with `updates` written or combined into the elements that `gather` would read.
scatter: Final[Primitive] = Primitive(
    "scatter", _scatter_type, _scatter, _scatter_gradient, can_fail=always
)


def _nonzero(x: Array) -> Column:
    found = np.argwhere(x).astype(np.int64, copy=False)
    return from_lengths(found[:, 1:], np.bincount(found[:, 0], minlength=len(x)))


# The positions of the true or non-zero elements, as [count, rank].
argwhere: Final = Primitive(
    "argwhere", lambda x: TensorType("int64", (None, x.ndim)), _nonzero, flat
)
