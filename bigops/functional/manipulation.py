"""Making, reshaping, joining and indexing tensors. A size is an integer or an int64 value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Value
from bigops.core.leaves import as_value, as_values, constant
from bigops.core.types import FLOAT, Shape, as_shape, normalise_axes, normalise_axis
from bigops.functional.arithmetic import cast, ceil, clip, minimum
from bigops.primitives.math import reductions
from bigops.primitives.math.matmul import matrix_transpose as _matrix_transpose
from bigops.primitives.shape import indexing, layout
from bigops.primitives.shape.layout import Size

Sizes = Size | Sequence[Size]


def _sizes(given: Sizes) -> list[Size]:
    single = not (
        given.ndim if isinstance(given, Value) else isinstance(given, Sequence | np.ndarray)
    )
    items: Any = [given] if single else given
    return [cast(size, "int64") if isinstance(size, Value) else size for size in items]


def asarray(x: Any, dtype: Any = None) -> Value:
    """Python or NumPy data as a constant that every row shares. A value is cast to `dtype`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.asarray([1, 2], "float32")).tolist()
    [1.0, 2.0]
    """
    if isinstance(x, Value):
        return cast(x, dtype or x.dtype)
    return constant(x, dtype)


def shape(x: Any) -> tuple[Size, ...]:
    """The sizes of `x`: an integer for a fixed axis, and an int64 value for a ragged one.

    >>> import bigops as bo
    >>> bo.shape(bo.Input("x", "float32", (None, 3)))
    (<int64[] from dim>, 3)
    """
    return layout.sizes(as_value(x))


def ensure_shape(x: Any, shape: Shape) -> Value:
    """`x` with a declared shape, such as a fixed size for a ragged axis.

    A row of another shape is bad.

    >>> import bigops as bo
    >>> bo.ensure_shape(bo.Input("x", "float32", (None,)), (3,)).shape
    (3,)
    """
    value = as_value(x)
    return (
        value
        if value.shape == as_shape(shape)
        else layout.ensure_shape(value, shape=as_shape(shape))
    )


def full(shape: Sizes, fill_value: Any, dtype: Any = None) -> Value:
    """A tensor filled with one value.

    >>> import bigops as bo
    >>> bo.evaluate(bo.full((2, 2), 7)).tolist()
    [[7, 7], [7, 7]]
    """
    return broadcast_to(asarray(fill_value, dtype), shape)


def zeros_like(x: Any, dtype: Any = None) -> Value:
    """Zeros with the shape of `x`, and its dtype unless another is given.

    >>> import bigops as bo
    >>> bo.evaluate(bo.zeros_like([7, 8])).tolist()
    [0, 0]
    """
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Value:
    """Ones with the shape of `x`, and its dtype unless another is given.

    >>> import bigops as bo
    >>> bo.evaluate(bo.ones_like([7, 8])).tolist()
    [1, 1]
    """
    return full_like(x, 1, dtype)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Value:
    """`fill_value` in the shape of `x`, and in its dtype unless another is given.

    >>> import bigops as bo
    >>> bo.evaluate(bo.full_like([7, 8], 3)).tolist()
    [3, 3]
    """
    return full(shape(x), fill_value, as_value(x).dtype if dtype is None else dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Value:
    """`start`, `start + step`, ... up to `stop`, which is left out. One bound counts from 0.

    >>> import bigops as bo
    >>> bo.evaluate(bo.arange(2, 9, 3)).tolist()
    [2, 5, 8]
    """
    if dtype is not None:
        return cast(arange(start, stop, step), dtype)
    start, stop = (0, start) if stop is None else (start, stop)
    if not any(isinstance(bound, Value) for bound in (start, stop, step)):
        return constant(np.arange(start, stop, step))
    start, stop, step = as_values(start, stop, step)
    if start.dtype in FLOAT:
        count = cast(ceil((stop - start) / step), "int64")
    else:
        count = -((cast(start, "int64") - cast(stop, "int64")) // cast(step, "int64"))
    return cast(indexing.positions(count), start.dtype, wrap=True) * step + start


def reshape(x: Any, shape: Sizes) -> Value:
    """The same elements in another shape. One size may be -1, for whatever is left.

    >>> import bigops as bo
    >>> bo.evaluate(bo.reshape([1, 2, 3, 4], (2, -1))).tolist()
    [[1, 2], [3, 4]]
    """
    return layout.apply_shape(layout.reshape, as_value(x), _sizes(shape))


def broadcast_to(x: Any, shape: Sizes) -> Value:
    """`x` repeated to fill `shape`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.broadcast_to([1, 2], (2, 2))).tolist()
    [[1, 2], [1, 2]]
    """
    return layout.apply_shape(layout.broadcast_to, as_value(x), _sizes(shape))


def expand_dims(x: Any, axis: int | Sequence[int] = 0) -> Value:
    """`x` with new axes of size 1.

    >>> import bigops as bo
    >>> bo.evaluate(bo.expand_dims([1, 2], 1)).tolist()
    [[1], [2]]
    """
    value = as_value(x)
    axes = normalise_axes(axis, value.ndim + np.size(axis))
    return layout.expand_dims(value, axes=axes) if axes else value


def squeeze(x: Any, axis: int | Sequence[int]) -> Value:
    """`x` without the given axes of size 1.

    >>> import bigops as bo
    >>> bo.evaluate(bo.squeeze([[1], [2]], 1)).tolist()
    [1, 2]
    """
    value = as_value(x)
    axes = normalise_axes(axis, value.ndim)
    return layout.squeeze(value, axes=axes) if axes else value


def permute_dims(x: Any, axes: Sequence[int] | None = None) -> Value:
    """`x` with its axes in the given order, or reversed.

    >>> import bigops as bo
    >>> bo.evaluate(bo.permute_dims([[1, 2, 3]], (1, 0))).tolist()
    [[1], [2], [3]]
    """
    value = as_value(x)
    order = range(value.ndim)[::-1] if axes is None else axes
    return layout.permute(value, axes=tuple(normalise_axis(axis, value.ndim) for axis in order))


def moveaxis(x: Any, source: int, destination: int) -> Value:
    """`x` with the axis at `source` moved to `destination`.

    >>> import bigops as bo
    >>> bo.moveaxis(bo.Input("image", "uint8", (32, 64, 3)), -1, 0).shape
    (3, 32, 64)
    """
    order = list(range(as_value(x).ndim))
    source, destination = (normalise_axis(axis, len(order)) for axis in (source, destination))
    order.insert(destination, order.pop(source))
    return permute_dims(x, order)


def matrix_transpose(x: Any) -> Value:
    """`x` with its last two axes swapped.

    >>> import bigops as bo
    >>> bo.evaluate(bo.matrix_transpose([[1, 2], [3, 4]])).tolist()
    [[1, 3], [2, 4]]
    """
    return _matrix_transpose(as_value(x))


def flip(x: Any, axis: int | Sequence[int] | None = None) -> Value:
    """`x` backwards along the given axes, or along all.

    >>> import bigops as bo
    >>> bo.evaluate(bo.flip([1, 2, 3])).tolist()
    [3, 2, 1]
    """
    value = as_value(x)
    for each in normalise_axes(axis, value.ndim):
        value = reductions.flip(value, each)
    return value


def concat(parts: Sequence[Any], axis: int | None = 0) -> Value:
    """Tensors joined along an axis that they have. With ``axis=None`` they are flattened first.

    >>> import bigops as bo
    >>> bo.evaluate(bo.concat([[1, 2], [3]])).tolist()
    [1, 2, 3]
    """
    values = as_values(*parts)
    if not values:
        raise GraphError("concat: there is nothing to join. Give at least one tensor.")
    if axis is None:
        return concat([reshape(value, -1) for value in values])
    return layout.concat(*values, axis=normalise_axis(axis, values[0].ndim))


def stack(parts: Sequence[Any], axis: int = 0) -> Value:
    """Tensors of one shape, joined along a new axis.

    >>> import bigops as bo
    >>> bo.evaluate(bo.stack([[1, 2], [3, 4]], axis=1)).tolist()
    [[1, 3], [2, 4]]
    """
    return concat([expand_dims(value, axis) for value in as_values(*parts)], axis)


def unstack(x: Any, axis: int = 0) -> tuple[Value, ...]:
    """The entries of `x` along an axis of fixed size, which is the inverse of `stack`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.unstack([[1, 2], [3, 4]], axis=1)[0]).tolist()
    [1, 3]
    """
    return tuple(moveaxis(x, axis, 0))


def roll(x: Any, shift: Sizes, axis: int | Sequence[int] | None = None) -> Value:
    """`x` moved on by `shift` along `axis`. What leaves one end comes in at the other.

    Several axes take one shift, or one each. Without `axis`, `x` is rolled as if it were flat.

    >>> import bigops as bo
    >>> bo.evaluate(bo.roll([1, 2, 3, 4], 1)).tolist()
    [4, 1, 2, 3]
    """
    value, shifts = as_value(x), _sizes(shift)
    if axis is None:
        return reshape(roll(reshape(value, -1), shifts, [0] * len(shifts)), shape(value))
    axes = [normalise_axis(each, value.ndim) for each in np.ravel(axis).tolist()]
    if len(shifts) not in (1, len(axes)):
        raise GraphError(f"roll: give one shift, or one for each of the axes {axes}.")
    for by, each in zip(shifts * len(axes), axes, strict=False):
        size = shape(value)[each]
        value = take(value, (indexing.positions(size) - by) % clip(size, 1), each)
    return value


def tile(x: Any, repetitions: Sequence[Size]) -> Value:
    """`x` repeated along each axis, as ``numpy.tile``.

    >>> import bigops as bo
    >>> bo.evaluate(bo.tile([1, 2], [2])).tolist()
    [1, 2, 1, 2]
    """
    times = _sizes(repetitions)
    value = expand_dims(x, range(len(times) - as_value(x).ndim))
    pairs = list(zip([1] * (value.ndim - len(times)) + times, shape(value), strict=True))
    spread = broadcast_to(
        expand_dims(value, range(0, 2 * value.ndim, 2)), [s for p in pairs for s in p]
    )
    return reshape(spread, [count * size for count, size in pairs])


def pad(x: Any, widths: Sequence[Sequence[Size]], value: Any = 0, mode: str = "constant") -> Value:
    """`x` with ``(before, after)`` more elements on each axis, as ``numpy.pad``.

    They hold `value`, unless `mode` is ``"edge"``, ``"reflect"``, ``"symmetric"`` or ``"wrap"``.

    >>> import bigops as bo
    >>> bo.evaluate(bo.pad([1, 2], [(1, 2)])).tolist()
    [0, 1, 2, 0, 0]
    """
    check_choice("mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    result = as_value(x)
    if len(widths) != result.ndim:
        raise GraphError(
            f"pad: {result.type} needs {result.ndim} (before, after) pairs, not {len(widths)}."
        )
    for axis, pair in enumerate(widths):
        (before, after), sizes = _sizes(pair), shape(result)
        if not any(isinstance(width, Value) or width for width in (before, after)):
            continue
        if mode == "constant":
            fill = as_value(value, result.dtype)
            head, tail = (
                broadcast_to(fill, [*sizes[:axis], n, *sizes[axis + 1 :]]) for n in (before, after)
            )
            result = concat([head, result, tail], axis)
        else:
            index = indexing.positions(sizes[axis] + before + after) - before
            result = take(result, _fold_index(index, sizes[axis], mode), axis)
    return result


def _fold_index(index: Value, size: Size, mode: str) -> Value:
    """Positions beyond an axis, brought back into it."""
    if mode in ("edge", "wrap"):
        return clip(index, 0, size - 1) if mode == "edge" else index % size
    period = clip(2 * size - 2, 1) if mode == "reflect" else 2 * size
    return minimum(index % period, period - index % period - (mode == "symmetric"))


def take(x: Any, indices: Any, axis: int = 0) -> Value:
    """The entries of `x` at `indices` along `axis`. An index out of range makes a bad row.

    >>> import bigops as bo
    >>> bo.evaluate(bo.take([10, 20, 30], [2, 0])).tolist()
    [30, 10]
    """
    value = as_value(x)
    return indexing.gather(value, as_value(indices), axis=normalise_axis(axis, value.ndim))


def along_axis(indices: Value, axis: int) -> list[Value]:
    """One index for each axis: `indices` on `axis`, and each element's own position elsewhere."""
    axis, rank = normalise_axis(axis, indices.ndim), indices.ndim
    return [
        indices if i == axis else expand_dims(indexing.positions(size), range(1, rank - i))
        for i, size in enumerate(shape(indices))
    ]


def take_along_axis(x: Any, indices: Any, axis: int = -1) -> Value:
    """One entry along `axis` for each element of `indices`, which has the rank of `x`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.take_along_axis([[1, 2], [3, 4]], [[1], [0]])).tolist()
    [[2], [3]]
    """
    return indexing.gather(as_value(x), *along_axis(as_value(indices), axis), axis=0)


def one_hot(indices: Any, depth: Size, dtype: Any = "float32") -> Value:
    """A new last axis of size `depth`, with 1 at each index. An index outside it gives zeros.

    >>> import bigops as bo
    >>> bo.evaluate(bo.one_hot(1, 3)).tolist()
    [0.0, 1.0, 0.0]
    """
    return cast(expand_dims(cast(indices, "int64"), -1) == indexing.positions(depth), dtype)


def argwhere(x: Any) -> Value:
    """The positions of the true or non-zero elements, as a ragged [count, rank] tensor.

    >>> import bigops as bo
    >>> bo.evaluate(bo.argwhere([0, 5, 7])).tolist()
    [[1], [2]]
    """
    return indexing.argwhere(as_value(x))


__all__ = [
    "arange", "argwhere", "asarray", "broadcast_to", "concat", "ensure_shape", "expand_dims",
    "flip", "full", "full_like", "matrix_transpose", "moveaxis", "one_hot", "ones_like", "pad",
    "permute_dims", "reshape", "roll", "shape", "squeeze", "stack", "take", "take_along_axis",
    "tile", "unstack", "zeros_like",
]  # fmt: skip
