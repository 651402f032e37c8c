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
from bigops.primitives import indexing, reductions, shapes
from bigops.primitives.matmul import matrix_transpose as _matrix_transpose
from bigops.primitives.shapes import Size

Sizes = Size | Sequence[Size]


def _sizes(given: Sizes) -> list[Size]:
    single = not (
        given.ndim if isinstance(given, Value) else isinstance(given, Sequence | np.ndarray)
    )
    items: Any = [given] if single else given
    return [cast(size, "int64") if isinstance(size, Value) else size for size in items]


def asarray(x: Any, dtype: Any = None) -> Value:
    """Python or NumPy data as a constant."""
    if isinstance(x, Value):
        return cast(x, dtype or x.dtype)
    return constant(x, dtype)


def shape(x: Any) -> tuple[Size, ...]:
    """The sizes of `x`: an integer for a fixed axis, and an int64 value for a ragged one."""
    return shapes.sizes(as_value(x))


def ensure_shape(x: Any, shape: Shape) -> Value:
    """Declare the shape of `x`. A row of another shape is bad."""
    value = as_value(x)
    return (
        value
        if value.shape == as_shape(shape)
        else shapes.ensure_shape(value, shape=as_shape(shape))
    )


def full(shape: Sizes, fill_value: Any, dtype: Any = None) -> Value:
    """A tensor filled with one value."""
    return broadcast_to(asarray(fill_value, dtype), shape)


def zeros_like(x: Any) -> Value:
    """Zeros with the dtype and shape of `x`."""
    return shapes.full_like(as_value(x), 0)


def ones_like(x: Any) -> Value:
    """Ones with the dtype and shape of `x`."""
    return shapes.full_like(as_value(x), 1)


def arange(start: Any, stop: Any = None, step: Any = 1) -> Value:
    """`start`, `start + step`, ... up to `stop`, which is left out."""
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
    """The same elements in another shape, where one size may be -1."""
    return shapes.shaped(shapes.reshape, as_value(x), _sizes(shape))


def broadcast_to(x: Any, shape: Sizes) -> Value:
    """`x` repeated to fill `shape`."""
    return shapes.shaped(shapes.broadcast_to, as_value(x), _sizes(shape))


def expand_dims(x: Any, axis: int | Sequence[int] = 0) -> Value:
    """`x` with new axes of size 1."""
    value = as_value(x)
    axes = normalise_axes(axis, value.ndim + np.size(axis))
    return shapes.expand_dims(value, axes=axes) if axes else value


def squeeze(x: Any, axis: int | Sequence[int]) -> Value:
    """`x` without the given axes of size 1."""
    value = as_value(x)
    axes = normalise_axes(axis, value.ndim)
    return shapes.squeeze(value, axes=axes) if axes else value


def permute_dims(x: Any, axes: Sequence[int] | None = None) -> Value:
    """`x` with its axes in the given order, or reversed."""
    value = as_value(x)
    order = range(value.ndim)[::-1] if axes is None else axes
    return shapes.permute(value, axes=tuple(normalise_axis(axis, value.ndim) for axis in order))


def moveaxis(x: Any, source: int, destination: int) -> Value:
    """`x` with one axis moved."""
    order = list(range(as_value(x).ndim))
    source, destination = (normalise_axis(axis, len(order)) for axis in (source, destination))
    order.insert(destination, order.pop(source))
    return permute_dims(x, order)


def matrix_transpose(x: Any) -> Value:
    """`x` with its last two axes swapped."""
    return _matrix_transpose(as_value(x))


def flip(x: Any, axis: int | Sequence[int] | None = None) -> Value:
    """`x` backwards along the given axes, or along all."""
    value = as_value(x)
    for each in normalise_axes(axis, value.ndim):
        value = reductions.flip(value, each)
    return value


def concat(parts: Sequence[Any], axis: int = 0) -> Value:
    """Tensors joined along an axis that they have."""
    values = as_values(*parts)
    if not values:
        raise GraphError("concat: there is nothing to join. Give at least one tensor.")
    return shapes.concat(*values, axis=normalise_axis(axis, values[0].ndim))


def stack(parts: Sequence[Any], axis: int = 0) -> Value:
    """Tensors of one shape, joined along a new axis."""
    return concat([expand_dims(value, axis) for value in as_values(*parts)], axis)


def tile(x: Any, repetitions: Sequence[Size]) -> Value:
    """`x` repeated along each axis, as ``numpy.tile``."""
    times = _sizes(repetitions)
    value = expand_dims(x, range(len(times) - as_value(x).ndim))
    pairs = list(zip([1] * (value.ndim - len(times)) + times, shape(value), strict=True))
    spread = broadcast_to(
        expand_dims(value, range(0, 2 * value.ndim, 2)), [s for p in pairs for s in p]
    )
    return reshape(spread, [count * size for count, size in pairs])


def pad(x: Any, widths: Sequence[Sequence[Size]], value: Any = 0, mode: str = "constant") -> Value:
    """`x` with ``(before, after)`` more elements on each axis, as ``numpy.pad``."""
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
            result = take(result, _folded(index, sizes[axis], mode), axis)
    return result


def _folded(index: Value, size: Size, mode: str) -> Value:
    """Positions beyond an axis, brought back into it."""
    if mode in ("edge", "wrap"):
        return clip(index, 0, size - 1) if mode == "edge" else index % size
    period = clip(2 * size - 2, 1) if mode == "reflect" else 2 * size
    return minimum(index % period, period - index % period - (mode == "symmetric"))


def take(x: Any, indices: Any, axis: int = 0) -> Value:
    """The entries of `x` at `indices` along `axis`. An index out of range makes a bad row."""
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
    """One entry along `axis` for each element of `indices`, which has the rank of `x`."""
    return indexing.gather(as_value(x), *along_axis(as_value(indices), axis), axis=0)


def one_hot(indices: Any, depth: Size, dtype: Any = "float32") -> Value:
    """A new last axis with 1 at each index. An index outside it gives all zeros."""
    return cast(expand_dims(cast(indices, "int64"), -1) == indexing.positions(depth), dtype)


def argwhere(x: Any) -> Value:
    """The positions of the true or non-zero elements, as a ragged [count, rank] tensor."""
    return indexing.argwhere(as_value(x))


__all__ = [
    "arange", "argwhere", "asarray", "broadcast_to", "concat", "ensure_shape", "expand_dims",
    "flip", "full", "matrix_transpose", "moveaxis", "one_hot", "ones_like", "pad", "permute_dims",
    "reshape", "shape", "squeeze", "stack", "take", "take_along_axis", "tile", "zeros_like",
]  # fmt: skip
