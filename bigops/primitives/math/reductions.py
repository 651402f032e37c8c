"""Reductions, scans and sorting along the axes of one row."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Primitive, Value
from bigops.core.items import along_fixed_axes
from bigops.core.types import (
    BOOL,
    DTYPES,
    FLOAT,
    NUMBER,
    Array,
    TensorType,
    normalise_axes,
    normalise_axis,
    same_dtype,
)
from bigops.primitives.math.elementwise import (
    add,
    divide,
    exp,
    flat,
    floor,
    log1p,
    select,
    subtract,
)
from bigops.primitives.math.long_sums import accumulator, wide_product, wide_sum
from bigops.primitives.math.segments import average_segments, reduce_segments, softmax_segments
from bigops.primitives.shape.indexing import strided
from bigops.primitives.shape.layout import apply_shape, batch_axes, broadcast_to, expand_dims, sizes

Axes = tuple[int, ...]


def _reduce_shape(x: TensorType, axes: Axes, needs_elements: bool) -> tuple[int | None, ...]:
    if any(x.shape[axis] == 0 for axis in normalise_axes(axes, x.ndim)) and needs_elements:
        raise GraphError(f"{x} has no elements along the axes {list(axes)}.")
    return tuple(size for i, size in enumerate(x.shape) if i not in axes)


def _reduction(
    name: str,
    kernel: Callable[[Array, Axes], Array],
    among: Sequence[str],
    gradient: Callable[[Value, Value, Value, Axes], Value] | None = None,
    needs_elements: bool = False,
    segments: Callable[..., Array | None] | None = None,
) -> Primitive:
    """`gradient` gets the result and its gradient with the reduced axes put back, at size 1."""

    def type_rule(x: TensorType, *, axes: Axes) -> TensorType:
        return TensorType(same_dtype(x, among=among), _reduce_shape(x, axes, needs_elements))

    def rule(g: Value, out: Value, x: Value, *, axes: Axes) -> tuple[Value]:
        assert gradient
        spread = gradient(expand_dims(g, axes=axes), expand_dims(out, axes=axes), x, axes)
        return (apply_shape(broadcast_to, spread, sizes(x)),)

    return Primitive(
        name,
        type_rule,
        lambda x, *, axes: kernel(x, batch_axes(axes)),
        rule if gradient else None,
        itemwise=along_fixed_axes,
        segments=segments,
    )


def _kept_sum(x: Value, axes: Axes) -> Value:
    return expand_dims(total(x, axes=axes), axes=axes)


def _accumulate_axes(x: Array, axes: Axes, by: int = 1) -> Array:
    found = wide_sum(x, axes)
    return np.asarray(found if by == 1 else found / by, x.dtype)


def _mean_gradient(g: Value, out: Value, x: Value, axes: Axes) -> Value:
    count: Any = math.prod([sizes(x)[axis] for axis in axes])
    return g / (count.astype(g.dtype) if isinstance(count, Value) else count)


def _extreme_gradient(g: Value, out: Value, x: Value, axes: Axes) -> Value:
    return select(x == out, g / _kept_sum((x == out).astype(g.dtype), axes), 0)


def _product_gradient(g: Value, out: Value, x: Value, axes: Axes) -> Value:
    # The product of the other elements, without dividing by a zero.
    zero, safe = x == 0, select(x == 0, 1, x)
    others = _kept_sum(zero.astype("int64"), axes) - zero.astype("int64")
    rest = expand_dims(product(safe, axes=axes), axes=axes) / safe
    lone = _kept_sum(select(zero, x, 0), axes) - select(zero, x, 0)  # 0, but with a slope.
    return g * select(others == 0, rest, select(others == 1, rest * lone, 0))


total: Final[Primitive] = _reduction(
    "sum", _accumulate_axes, NUMBER, lambda g, *_: g, segments=partial(reduce_segments, np.add)
)
mean: Final = _reduction(
    "mean",
    lambda x, axes: _accumulate_axes(x, axes, math.prod(x.shape[a] for a in axes)),
    FLOAT,
    _mean_gradient,
    segments=average_segments,
)
product: Final[Primitive] = _reduction("prod", wide_product, NUMBER, _product_gradient)
largest: Final = _reduction(
    "max", np.max, BOOL + NUMBER, _extreme_gradient, True, partial(reduce_segments, np.maximum)
)
smallest: Final = _reduction(
    "min", np.min, BOOL + NUMBER, _extreme_gradient, True, partial(reduce_segments, np.minimum)
)
some: Final = _reduction("any", np.any, BOOL, segments=partial(reduce_segments, np.logical_or))
every: Final = _reduction("all", np.all, BOOL, segments=partial(reduce_segments, np.logical_and))


def _position(name: str, kernel: Callable[[Array, int], Array]) -> Primitive:
    def type_rule(x: TensorType, *, axis: int) -> TensorType:
        same_dtype(x, among=BOOL + NUMBER)
        return TensorType("int64", _reduce_shape(x, (axis,), needs_elements=True))

    return Primitive(
        name, type_rule, lambda x, *, axis: kernel(x, axis + 1), flat, itemwise=along_fixed_axes
    )


argmax: Final = _position("argmax", np.argmax)
argmin: Final = _position("argmin", np.argmin)


def _along(
    name: str,
    kernel: Callable[[Array, int], Array],
    among: Sequence[str],
    gradient: Any,
    dtype: str = "",
    **traits: Any,
) -> Primitive:
    """A primitive that works along one axis and keeps the shape."""

    def type_rule(x: TensorType, *, axis: int) -> TensorType:
        normalise_axis(axis, x.ndim)
        found = same_dtype(x, among=among)
        return TensorType(dtype or found, x.shape)

    return Primitive(
        name,
        type_rule,
        lambda x, *, axis: kernel(x, axis + 1),
        gradient,
        itemwise=along_fixed_axes,
        **traits,
    )


def _subtract_maximum(x: Array, axis: int) -> Array:
    shifted: Array = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted


def _softmax(x: Array, axis: int) -> Array:
    powers: Array = np.exp(_subtract_maximum(x, axis))
    powers /= wide_sum(powers, [axis], keepdims=True).astype(x.dtype)
    return powers


def _log_softmax(x: Array, axis: int) -> Array:
    shifted = _subtract_maximum(x, axis)
    # The peak's own 1 stays out of the sum, where it would round the small terms away.
    peak, rest = shifted == 0, np.exp(shifted)
    rest -= peak
    ties = peak.sum(axis, keepdims=True) - 1
    shifted -= np.log1p(wide_sum(rest, [axis], keepdims=True) + ties).astype(x.dtype)
    return shifted


def _decompose_softmax(apply: Callable[..., Any], x: Any) -> Any:
    powers = apply(exp, apply(subtract, x, apply(largest, x)))
    return apply(divide, powers, apply(total, powers))


def _decompose_log_softmax(apply: Callable[..., Any], x: Any) -> Any:
    shifted = apply(subtract, x, apply(largest, x))
    powers = apply(exp, shifted)
    peaks = apply(floor, powers)  # As in the kernel, these ones stay out of the sum.
    rest = apply(total, apply(subtract, powers, peaks))
    ties = apply(subtract, apply(total, peaks), 1)
    return apply(subtract, shifted, apply(log1p, apply(add, rest, ties)))


def _running_sum(x: Array, axis: int) -> Array:
    return x.cumsum(axis, accumulator(x, x.shape[axis])).astype(x.dtype, copy=False)


def flip(x: Value, axis: int) -> Value:
    return strided(x, axis=axis, start=None, stop=None, step=-1)


softmax: Final = _along(
    "softmax",
    _softmax,
    FLOAT,
    lambda g, y, x, *, axis: (y * (g - _kept_sum(g * y, (axis,))),),
    segments=softmax_segments,
    cost="transcendental",
    decomposition=_decompose_softmax,
)
log_softmax: Final = _along(
    "log_softmax",
    _log_softmax,
    FLOAT,
    lambda g, y, x, *, axis: (g - exp(y) * _kept_sum(g, (axis,)),),
    cost="transcendental",
    decomposition=_decompose_log_softmax,
)
cumsum: Final[Primitive] = _along(
    "cumsum",
    _running_sum,
    NUMBER,
    lambda g, y, x, *, axis: (flip(cumsum(flip(g, axis), axis=axis), axis),),
)
# Ascending and stable, with NaN last.
argsort: Final = _along("argsort", lambda x, axis: x.argsort(axis, "stable"), DTYPES, flat, "int64")
