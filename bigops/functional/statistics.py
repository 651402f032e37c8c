"""Reductions, scans and sorting within one row.

``axis=None`` means all axes. With ``keepdims=True`` a reduced axis stays, at size 1. To reduce over
the rows of a DataFrame, see ``bo.rows``.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import as_value, as_values
from bigops.core.options import check_flags
from bigops.core.types import BOOL, INTEGER, NUMBER, normalise_axes, normalise_axis, same_dtype
from bigops.functional.arithmetic import cast, clip, sqrt, square, where
from bigops.functional.control import while_loop
from bigops.functional.manipulation import (
    broadcast_to,
    concat,
    ensure_shape,
    expand_dims,
    flip,
    pad,
    reshape,
    shape,
    take,
    take_along_axis,
)
from bigops.functional.public_names import publish_function
from bigops.primitives.math import reductions as p
from bigops.primitives.math.top_k import top_k as best_places
from bigops.primitives.shape.indexing import positions, strided
from bigops.primitives.shape.layout import Size

Axis = int | Sequence[int] | None


def widen_for_sum(x: Any, dtype: str) -> Value:
    """Booleans and integers as `dtype`, in which NumPy would add them up."""
    value = as_value(x)
    return cast(value, dtype) if value.dtype in BOOL + INTEGER else value


def _axes(x: Value, axis: Axis, keepdims: bool) -> tuple[int, ...]:
    check_flags(keepdims=keepdims)
    return normalise_axes(axis, x.ndim)


def _reduction(primitive: Primitive, doc: str, *example: str) -> Callable[..., Value]:
    def function(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Value:
        value = widen_for_sum(x, "float64") if primitive is p.mean else as_value(x)
        result = primitive(value, axes=(axes := _axes(value, axis, keepdims)))
        return expand_dims(result, axes) if keepdims else result

    return publish_function(function, primitive.name, doc, (example[0], example[1]))


def _total(primitive: Primitive, what: str, result: str) -> Callable[..., Value]:
    def function(x: Any, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False) -> Value:
        value = _summands(x, dtype)
        result = primitive(value, axes=(axes := _axes(value, axis, keepdims)))
        return expand_dims(result, axes) if keepdims else result

    doc = f"The {what} over `axis`, in `dtype` if given. Else booleans and integers give int64."
    return publish_function(function, primitive.name, doc, ("[[1, 2], [3, 4]], axis=1", result))


def _summands(x: Any, dtype: Any) -> Value:
    return widen_for_sum(x, "int64") if dtype is None else cast(x, dtype)


def _position(primitive: Primitive, which: str, result: str) -> Callable[..., Value]:
    def function(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Value:
        axes = _axes(value := as_value(x), axis, keepdims)
        if axis is None:
            result = primitive(reshape(value, (-1,)), axis=0)
        else:
            result = primitive(value, axis=normalise_axis(axis, value.ndim))
        return expand_dims(result, axes) if keepdims else result

    doc = f"The position of the first {which} element along `axis`, or in `x` made flat."
    return publish_function(function, primitive.name, doc, ("[3, 9, 1]", result))


sum, prod = _total(p.total, "sum", "[3, 7]"), _total(p.product, "product", "[2, 12]")
mean = _reduction(
    p.mean, "The mean over `axis`. Booleans and integers give float64.", "[1, 2, 6]", "3.0"
)
max = _reduction(p.largest, "The largest element over `axis`, or NaN if any is.", "[3, 9, 1]", "9")
min = _reduction(p.smallest, "The smallest element over `axis`, or NaN if any is.", "[3, 1]", "1")
any = _reduction(p.some, "Whether some boolean over `axis` is true.", "[False, True]", "True")
all = _reduction(p.every, "Whether every boolean over `axis` is true.", "[False, True]", "False")
argmax, argmin = _position(p.argmax, "largest", "1"), _position(p.argmin, "smallest", "2")


def count_nonzero(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Value:
    """How many elements over `axis` are true, or are not zero.

    >>> import bigops as bo
    >>> bo.evaluate(bo.count_nonzero([0, 5, 7])).tolist()
    2
    """
    same_dtype(as_value(x).type, among=BOOL + NUMBER)
    return sum(cast(x, "bool"), axis, keepdims=keepdims)


def var(x: Any, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Value:
    """The variance over `axis`: of the population, or with ``correction=1`` of a sample.

    >>> import bigops as bo
    >>> bo.evaluate(bo.var([1, 5])).tolist()
    4.0
    """
    value = widen_for_sum(x, "float64")
    found = mean(square(value - mean(value, axis, keepdims=True)), axis, keepdims=keepdims)
    if not correction:
        return found
    sizes = [shape(value)[each] for each in normalise_axes(axis, value.ndim)]
    count = cast(math.prod(sizes), "float64")
    return found * cast(count / clip(count - correction, 0), found.dtype)


def std(x: Any, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Value:
    """The standard deviation over `axis`, which is the square root of `var`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.std([1, 5])).tolist()
    2.0
    """
    return sqrt(var(x, axis, correction=correction, keepdims=keepdims))


def _along(primitive: Primitive, x: Any, axis: int) -> Value:
    value = as_value(x)
    return primitive(value, axis=normalise_axis(axis, value.ndim))


def softmax(x: Any, axis: int = -1) -> Value:
    """``exp(x) / sum(exp(x))`` along `axis`, without overflow.

    >>> import bigops as bo
    >>> bo.evaluate(bo.softmax([0.0, 1.0])).round(3).tolist()
    [0.269, 0.731]
    """
    return _along(p.softmax, x, axis)


def log_softmax(x: Any, axis: int = -1) -> Value:
    """The logarithm of `softmax`, without underflow.

    >>> import bigops as bo
    >>> bo.evaluate(bo.log_softmax([0.0, 1.0])).round(3).tolist()
    [-1.313, -0.313]
    """
    return _along(p.log_softmax, x, axis)


def _prepare_scan(
    x: Any, axis: int, dtype: Any, start: int, include_initial: bool
) -> tuple[Value, int]:
    check_flags(include_initial=include_initial)
    axis = normalise_axis(axis, (value := _summands(x, dtype)).ndim)
    widths = [(int(bool(include_initial) and each == axis), 0) for each in range(value.ndim)]
    return pad(value, widths, start), axis


def cumulative_sum(
    x: Any, axis: int = -1, *, dtype: Any = None, include_initial: bool = False
) -> Value:
    """Running sums along `axis`, from 0 with `include_initial`. The dtype is that of `sum`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.cumulative_sum([1, 2, 3])).tolist()
    [1, 3, 6]
    """
    return _along(p.cumsum, *_prepare_scan(x, axis, dtype, 0, include_initial))


def cumulative_prod(
    x: Any, axis: int = -1, *, dtype: Any = None, include_initial: bool = False
) -> Value:
    """Running products along `axis`, from 1 with `include_initial`. The dtype is that of `prod`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.cumulative_prod([2, 3, 4])).tolist()
    [2, 6, 24]
    """
    value, axis = _prepare_scan(x, axis, dtype, 1, include_initial)
    at = positions(size := shape(value)[axis])

    def spread(left: Any, reach: Any, x: Value) -> tuple[Any, Value]:
        # Each round doubles the stretch that an element covers.
        inside = expand_dims(at >= reach, range(1, x.ndim - axis))
        earlier = where(inside, take(x, clip(at - reach, 0), axis), 1)
        return 2 * reach, ensure_shape(x * earlier, x.shape)

    found: Value = repeat_by_halves(size - 1, spread, 1, value)[1]
    return found


def repeat_by_halves(
    count: Size, step: Callable[..., tuple[Any, ...]], *state: Any
) -> tuple[Any, ...]:
    """`state` after ``step(count, *state)`` for `count`, half of it, and so on down to 1."""
    if isinstance(count, Value):
        final = while_loop(
            lambda left, *_: left > 0,
            lambda left, *state: (left // 2, *step(left, *state)),
            (count, *state),
        )
        return tuple(final[1:])
    while count > 0:
        count, state = count // 2, step(count, *state)
    return state


def diff(x: Any, axis: int = -1, *, n: int = 1, prepend: Any = None, append: Any = None) -> Value:
    """Each element along `axis` less the one before it, `n` times over.

    `prepend` and `append` are joined to `x` first. Booleans give whether they differ.

    >>> import bigops as bo
    >>> bo.evaluate(bo.diff([1, 4, 9])).tolist()
    [3, 5]
    """
    if not isinstance(n, int | np.integer) or n < 0:
        raise GraphError(f"diff: n is an integer from 0, but got {n!r}.")
    axis = normalise_axis(axis, (value := as_value(x)).ndim)
    edge = [1 if each == axis else size for each, size in enumerate(shape(value))]
    parts = as_values(*(part for part in (prepend, value, append) if part is not None))
    if len(parts) > 1:
        value = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later = strided(value, axis=axis, start=1, stop=None, step=1)
        earlier = strided(value, axis=axis, start=None, stop=-1, step=1)
        value = later != earlier if value.dtype == "bool" else later - earlier
    return value


def argsort(x: Any, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Value:
    """The positions that sort `x`. Ties always keep their order, and NaN counts as largest.

    >>> import bigops as bo
    >>> bo.evaluate(bo.argsort([30, 10, 20])).tolist()
    [1, 2, 0]
    """
    check_flags(descending=descending, stable=stable)
    if not descending:
        return _along(p.argsort, x, axis)
    mirrored = flip(_along(p.argsort, flip(x, axis), axis), axis)
    return shape(x)[axis] - 1 - mirrored


def sort(x: Any, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Value:
    """`x` in order along `axis`, as `argsort` puts it.

    >>> import bigops as bo
    >>> bo.evaluate(bo.sort([30, 10, 20], descending=True)).tolist()
    [30, 20, 10]
    """
    return take_along_axis(x, argsort(x, axis, descending=descending, stable=stable), axis)


class TopK(NamedTuple):
    values: Value
    indices: Value


def top_k(x: Any, k: int, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` largest or smallest `values` along `axis`, the best first, and their `indices`.

    It is the start of `sort`, without sorting the rest. A shorter axis gives all that it has.

    >>> import bigops as bo
    >>> [part.tolist() for part in bo.evaluate(bo.top_k([30, 10, 20], 2))]
    [[30, 20], [0, 2]]
    """
    check_flags(largest=largest)
    axis = normalise_axis(axis, (value := as_value(x)).ndim)
    count = int(k) if isinstance(k, np.integer) else k
    places = best_places(value, k=count, axis=axis, largest=bool(largest))
    return TopK(
        take(value, places) if value.ndim == 1 else take_along_axis(value, places, axis), places
    )


__all__ = [
    "all", "any", "argmax", "argmin", "argsort", "count_nonzero", "cumulative_prod",
    "cumulative_sum", "diff", "log_softmax", "max", "mean", "min", "prod", "softmax", "sort", "std",
    "sum", "top_k", "var",
]  # fmt: skip
