"""Primitives that move elements without changing them.

A target `shape` may hold ``None``. One int64 scalar operand then gives each such size per row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops.core.columns import expand_all
from bigops.core.errors import GraphError
from bigops.core.interpreter import RowFailure
from bigops.core.ir import Primitive, Value, always
from bigops.core.items import along_fixed_axes
from bigops.core.leaves import as_value, constant, constant_value
from bigops.core.types import (
    Array,
    Shape,
    TensorType,
    as_shape,
    broadcast,
    compatible,
    normalise_axes,
    normalise_axis,
    same_dtype,
    show_shape,
)
from bigops.primitives.math.elementwise import align, flat
from bigops.primitives.math.long_sums import wide_sum
from bigops.primitives.shape.append_buffer import append_in_place

Size = int | Value
_LONG: Final = 16  # Joining a tensor to one this many times as long may be a step of a loop.


def batch_axes(axes: Sequence[int]) -> tuple[int, ...]:
    """A row's axes, as axes of the batch."""
    return tuple(axis + 1 for axis in axes)


def sizes(x: Value) -> tuple[Size, ...]:
    """The shape of `x`: integers where it is fixed, and int64 scalars for ragged axes."""
    return tuple(dim(x, axis=i) if size is None else size for i, size in enumerate(x.shape))


def apply_shape(primitive: Primitive, x: Value, shape: Sequence[Size]) -> Value:
    """Apply `reshape` or `broadcast_to` with a mix of fixed sizes and values."""
    known = [constant_value(s) if isinstance(s, Value) else s for s in shape]
    fixed = tuple(None if size is None else int(size) for size in known)
    return primitive(
        x, *(as_value(s) for s, k in zip(shape, known, strict=True) if k is None), shape=fixed
    )


def full_like(x: Value, fill: Any) -> Value:
    return apply_shape(broadcast_to, constant(fill, x.dtype), sizes(x))


def _check_sizes(given: Sequence[TensorType], shape: Shape) -> None:
    if len(given) != shape.count(None) or any((t.dtype, t.shape) != ("int64", ()) for t in given):
        raise GraphError("each size in a shape is an integer or an int64 scalar value.")


def _fill_sizes(shape: Shape, given: Sequence[Array]) -> tuple[int, ...]:
    rest = iter(given)
    return tuple(int(next(rest)[0]) if size is None else size for size in shape)


def _solve_shape(old: Shape, new: Shape) -> Shape:
    """`new` with its -1 worked out, as far as the sizes are known."""
    if new.count(-1) > 1 or any(size is not None and size < -1 for size in new):
        raise GraphError(
            f"the shape {show_shape(new)} may have one -1, and no other negative size."
        )
    if None in old or None in new:
        return tuple(None if size == -1 else size for size in new)
    total, known = (
        math.prod(s for s in shape if s is not None and s != -1) for shape in (old, new)
    )
    solved = tuple(total // max(known, 1) if size == -1 else size for size in new)
    if math.prod(size or 0 for size in solved) != total:
        raise GraphError(
            f"{show_shape(old)} has {total} elements, which do not fill {show_shape(new)}."
        )
    return solved


def _reshape_type(x: TensorType, *given: TensorType, shape: Shape) -> TensorType:
    _check_sizes(given, shape)
    return TensorType(x.dtype, _solve_shape(x.shape, shape))


def _reshape(x: Array, *given: Array, shape: Shape) -> Array:
    try:
        target: Any = _solve_shape(x.shape[1:], _fill_sizes(shape, given))
    except GraphError as error:
        raise RowFailure(np.ones(1, bool), f"reshape: {error}") from None
    return x.reshape(len(x), *target)


reshape: Final[Primitive] = Primitive(
    "reshape",
    _reshape_type,
    _reshape,
    lambda g, out, x, *given, shape: (apply_shape(reshape, g, sizes(x)), *[None] * len(given)),
    cost="none",
    uniform=slice(1, None),
    moves=slice(1),
)


def _broadcast_type(x: TensorType, *given: TensorType, shape: Shape) -> TensorType:
    _check_sizes(given, shape)
    if not compatible(broadcast(x.shape, as_shape(shape)), shape):
        raise GraphError(f"{show_shape(x.shape)} cannot be stretched to {show_shape(shape)}.")
    return TensorType(x.dtype, shape)


def _broadcast(x: Array, *given: Array, shape: Shape) -> Array:
    lifted = x[(slice(None), *[None] * (len(shape) + 1 - x.ndim))]
    return np.broadcast_to(lifted, (len(x), *_fill_sizes(shape, given)))


broadcast_to: Final = Primitive(
    "broadcast_to",
    _broadcast_type,
    _broadcast,
    lambda g, out, x, *given, shape: (g, *[None] * len(given)),
    uniform=slice(1, None),
    moves=slice(1),
)


def _sum_to(x: Array, like: Array) -> Array:
    _, lifted = align(x, like)
    axes = tuple(i for i in range(1, x.ndim) if lifted.shape[i] != x.shape[i])
    return (wide_sum(x, axes).astype(x.dtype, copy=False) if axes else x).reshape(
        len(x), *like.shape[1:]
    )


# Undoes broadcasting: sums `x` down to the shape of `like`, whose sizes may be ragged.
sum_to: Final = Primitive(
    "sum_to",
    lambda x, like: TensorType(x.dtype, like.shape),
    _sum_to,
    lambda g, out, x, like: (apply_shape(broadcast_to, g, sizes(x)), None),
)


def _expand_type(x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    rest, ndim = iter(x.shape), x.ndim + len(axes)
    new = normalise_axes(axes, ndim)
    return TensorType(x.dtype, tuple(1 if i in new else next(rest) for i in range(ndim)))


def _squeeze_type(x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    if any(x.shape[axis] not in (1, None) for axis in normalise_axes(axes, x.ndim)):
        raise GraphError(f"the axes {list(axes)} of {x} must have size 1 to be dropped.")
    return TensorType(x.dtype, tuple(size for i, size in enumerate(x.shape) if i not in axes))


expand_dims: Final[Primitive] = Primitive(
    "expand_dims",
    _expand_type,
    lambda x, *, axes: np.expand_dims(x, batch_axes(axes)),
    lambda g, out, x, *, axes: (squeeze(g, axes=axes),),
    itemwise=always,
    moves=slice(1),
    cost="none",
)
squeeze: Final[Primitive] = Primitive(
    "squeeze",
    _squeeze_type,
    lambda x, *, axes: x.squeeze(batch_axes(axes)),
    lambda g, out, x, *, axes: (expand_dims(g, axes=axes),),
    itemwise=along_fixed_axes,
    moves=slice(1),
    cost="none",
)


def _permute_type(x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    if sorted(axes) != list(range(x.ndim)):
        raise GraphError(f"the axes {list(axes)} must name each axis of {x} once.")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in axes))


permute: Final[Primitive] = Primitive(
    "permute",
    _permute_type,
    lambda x, *, axes: x.transpose(0, *batch_axes(axes)),
    lambda g, out, x, *, axes: (permute(g, axes=tuple(np.argsort(axes).tolist())),),
    itemwise=always,
    moves=slice(1),
    cost="none",
)


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    normalise_axis(axis, parts[0].ndim)
    shape: list[int | None] = [None] * parts[0].ndim
    for part in parts:
        if not compatible(part.shape, tuple(shape)):
            raise GraphError(
                f"{' and '.join(map(str, parts))} must have equal sizes, except along axis {axis}."
            )
        shape = [old if new is None else new for old, new in zip(shape, part.shape, strict=True)]
        shape[axis] = None
    lengths: list[Any] = [part.shape[axis] for part in parts]
    shape[axis] = None if None in lengths else sum(lengths)
    return TensorType(same_dtype(*parts), tuple(shape))


def _concat_gradient(g: Value, out: Value, *parts: Value, axis: int) -> list[Value]:
    from bigops.primitives.shape.indexing import window

    start: Size = 0
    gradients = []
    for part in parts:
        gradients.append(window(g, axis, start, sizes(part)[axis]))
        start = start + sizes(part)[axis]
    return gradients


def _concat(*parts: Array, axis: int) -> Array:
    arrays = expand_all(*parts)
    if len(arrays) == 2 and arrays[0].shape[axis + 1] >= _LONG * arrays[1].shape[axis + 1] > 0:
        return append_in_place(arrays[0], arrays[1], axis + 1)
    return np.concatenate(arrays, axis + 1)


concat: Final = Primitive(
    "concat", _concat_type, _concat, _concat_gradient, itemwise=along_fixed_axes, moves=slice(None)
)


def _dim_type(x: TensorType, *, axis: int) -> TensorType:
    normalise_axis(axis, x.ndim)
    return TensorType("int64")


dim: Final = Primitive(
    "dim",
    _dim_type,
    lambda x, *, axis: np.array([x.shape[axis + 1]], np.int64),
    flat,
    segments=lambda x, *, axis: None if axis else x.offsets.lengths.astype(np.int64),
    cost="none",
)


def _ensure_type(x: TensorType, *, shape: Shape) -> TensorType:
    if not compatible(x.shape, as_shape(shape)):
        raise GraphError(f"expected shape {show_shape(shape)}, found {show_shape(x.shape)}.")
    return TensorType(x.dtype, shape)


def _ensure(x: Array, *, shape: Shape) -> Array:
    if not compatible(x.shape[1:], shape):
        raise ValueError  # The interpreter asks the type rule what went wrong.
    return x


# Declares a shape that is more or less specific than the known one, and checks each row.
ensure_shape: Final[Primitive] = Primitive(
    "ensure_shape",
    _ensure_type,
    _ensure,
    lambda g, out, x, *, shape: (ensure_shape(g, shape=x.shape),),
    itemwise=lambda x, *, shape: x.shape == shape,
    moves=slice(1),
    cost="none",
)
