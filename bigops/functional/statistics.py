"""Reductions, scans and sorting within one row. ``axis=None`` means all axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from bigops.core.ir import Primitive, Value
from bigops.core.leaves import as_value
from bigops.core.types import BOOL, INTEGER, normalise_axes, normalise_axis
from bigops.functional.arithmetic import cast, sqrt, square
from bigops.functional.manipulation import expand_dims, flip, reshape, shape, take_along_axis
from bigops.primitives import reductions as p

Axis = int | Sequence[int] | None


def widened(x: Any, dtype: str) -> Value:
    """Booleans and integers as `dtype`, in which NumPy would add them up."""
    value = as_value(x)
    return cast(value, dtype) if value.dtype in BOOL + INTEGER else value


def _reduction(primitive: Primitive, doc: str, widen: str = "") -> Callable[..., Value]:
    def function(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Value:
        value = widened(x, widen) if widen else as_value(x)
        axes = normalise_axes(axis, value.ndim)
        result = primitive(value, axes=axes)
        return expand_dims(result, axes) if keepdims else result

    function.__name__, function.__doc__ = primitive.name, doc
    return function


def _position(primitive: Primitive, doc: str) -> Callable[..., Value]:
    def function(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Value:
        value = as_value(x)
        if axis is None:
            result = primitive(reshape(value, (-1,)), axis=0)
        else:
            result = primitive(value, axis=normalise_axis(axis, value.ndim))
        return expand_dims(result, normalise_axes(axis, value.ndim)) if keepdims else result

    function.__name__, function.__doc__ = primitive.name, doc
    return function


sum = _reduction(p.total, "The sum. Booleans and integers give int64.", "int64")
prod = _reduction(p.product, "The product. Booleans and integers give int64.", "int64")
mean = _reduction(p.mean, "The mean. Booleans and integers give float64.", "float64")
max = _reduction(p.largest, "The largest element, or NaN if there is one.")
min = _reduction(p.smallest, "The smallest element, or NaN if there is one.")
any = _reduction(p.some, "Whether some element is true.")
all = _reduction(p.every, "Whether every element is true.")
argmax = _position(p.argmax, "The position of the first largest element, from 0.")
argmin = _position(p.argmin, "The position of the first smallest element, from 0.")


def var(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Value:
    """The population variance."""
    value = widened(x, "float64")
    return mean(square(value - mean(value, axis, keepdims=True)), axis, keepdims=keepdims)


def std(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Value:
    """The population standard deviation."""
    return sqrt(var(x, axis, keepdims=keepdims))


def _along(primitive: Primitive, x: Any, axis: int) -> Value:
    value = as_value(x)
    return primitive(value, axis=normalise_axis(axis, value.ndim))


def softmax(x: Any, axis: int = -1) -> Value:
    """``exp(x) / sum(exp(x))`` along `axis`, without overflow."""
    return _along(p.softmax, x, axis)


def log_softmax(x: Any, axis: int = -1) -> Value:
    """The logarithm of `softmax`, without underflow."""
    return _along(p.log_softmax, x, axis)


def cumulative_sum(x: Any, axis: int = -1) -> Value:
    """Running sums. Booleans and integers give int64."""
    return _along(p.cumsum, widened(x, "int64"), axis)


def argsort(x: Any, axis: int = -1, *, descending: bool = False) -> Value:
    """The positions that sort `x`. Ties keep their order, and NaN counts as largest."""
    if not descending:
        return _along(p.argsort, x, axis)
    mirrored = flip(_along(p.argsort, flip(x, axis), axis), axis)
    return shape(x)[axis] - 1 - mirrored


def sort(x: Any, axis: int = -1, *, descending: bool = False) -> Value:
    """`x` in order along `axis`."""
    return take_along_axis(x, argsort(x, axis, descending=descending), axis)


__all__ = [
    "all", "any", "argmax", "argmin", "argsort", "cumulative_sum", "log_softmax", "max", "mean",
    "min", "prod", "softmax", "sort", "std", "sum", "var",
]  # fmt: skip
