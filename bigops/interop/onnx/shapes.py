"""Rules for the operators that make tensors, or change their shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, zip_longest
from typing import Any, Final

import numpy as np

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import FLOAT, Array, normalise_axis
from bigops.interop.adapters import Rule, SourceNode, attribute, choice, flag
from bigops.interop.constant_folding import assemble, entries, is_size
from bigops.interop.onnx.common import (
    are_known,
    axis_mask,
    element_type,
    list_argument,
    output_count,
)
from bigops.interop.onnx.tensors import as_constant, check_size
from bigops.interop.operators import squeeze_axes
from bigops.interop.sizes import product, quotient, solve_sizes
from bigops.primitives.shape.indexing import positions, window

_MOST_LISTED: Final = 4096  # A longer range is computed when the graph runs.
_CONSTANT_TYPES: Final = {
    **dict.fromkeys(("value", "sparse_value")),
    **dict.fromkeys(("value_float", "value_floats"), np.float32),
    **dict.fromkeys(("value_int", "value_ints"), np.int64),
    **dict.fromkeys(("value_string", "value_strings"), object),
}


def _constant_array(node: SourceNode) -> Array:
    for name in node.attributes.keys() & _CONSTANT_TYPES:
        return np.asarray(node.attribute(name), _CONSTANT_TYPES[name])
    raise ModelError("it has no value")


def _fill_shape(*, shape: Sequence[Any], value: Array) -> Value:
    return bo.full(shape, value.reshape(()))


def _range(start: Value, limit: Value, delta: Value) -> Value:
    (first,), (last,), (step,) = map(entries, (start, limit, delta))
    wide = "float32" if start.dtype in ("bfloat16", "float16") else start.dtype
    if are_known([first, last, step]):
        count = math.ceil((last - first) / step) if wide in FLOAT else -((first - last) // step)
        check_size([count])
        if count <= _MOST_LISTED:
            return bo.asarray((first + step * np.arange(count)).astype(start.dtype))
        exact = "float64" if wide in FLOAT else "int64"
        return bo.cast(bo.cast(positions(count), exact) * step + first, start.dtype)
    if wide == "int64" and are_known([first, step]) and (first, step) == (0, 1):
        return positions(last)
    from_zero = wide == "int64" and are_known([first]) and first == 0 and is_size(step)
    if from_zero and (steps := quotient(last, step)):  # As in an EmbeddingBag's offsets.
        check_size([steps])
        return positions(steps) * step
    scalars = (bo.asarray(bound, wide) for bound in (first, last, step))
    return bo.cast(bo.arange(*scalars), start.dtype)


def _eye_like(x: Value, *, dtype: str | None, k: int) -> Value:
    rows, columns = map(positions, bo.shape(x))
    return bo.cast(rows[:, None] + k == columns, dtype or x.dtype)


def _reshape(x: Value, *, shape: Sequence[Any], allow_zero: bool) -> Value:
    sizes, old = list(shape), bo.shape(x)
    for i, size in enumerate(sizes[: 0 if allow_zero else x.ndim]):
        if not isinstance(size, Value):
            sizes[i] = size or old[i]
        elif not is_size(size):
            sizes[i] = bo.where(size == 0, old[i], size)
    return bo.reshape(x, solve_sizes(x, sizes))


def _flatten(x: Value, *, axis: int) -> Value:
    if abs(axis) > x.ndim:
        raise ModelError(f"axis={axis} is out of range for {x.type}")
    return bo.reshape(x, [product(bo.shape(x)[:axis]), product(bo.shape(x)[axis:])])


def squeeze(x: Value, *, axes: Sequence[Any] | None) -> Value:
    if not axes or are_known(axes):
        return squeeze_axes(x, axes)
    kept = assemble(bo.shape(x))[~axis_mask(axes, x.ndim)]
    return bo.reshape(x, bo.ensure_shape(kept, (x.ndim - len(axes),)))


def _unsqueeze(x: Value, *, axes: Sequence[Any]) -> Value:
    if are_known(axes):
        return bo.expand_dims(x, axes)
    old = ~axis_mask(axes, x.ndim + len(axes))
    sizes = assemble([1, *bo.shape(x)])
    return bo.reshape(x, sizes[bo.where(old, bo.cumulative_sum(old), 0)])


def _expand(x: Value, *, shape: Sequence[Any]) -> Value:
    def stretch_size(have: Any, want: Any) -> Any:
        if not isinstance(want, Value):
            return have if want == 1 else want
        if not isinstance(have, Value):
            return want if have == 1 else have
        return bo.where(want == 1, have, want)

    pairs = zip_longest(bo.shape(x)[::-1], shape[::-1], fillvalue=1)
    return bo.broadcast_to(x, [stretch_size(*pair) for pair in pairs][::-1])


def _tile(x: Value, *, repeats: Sequence[Any]) -> Value:
    if len(repeats) != x.ndim:
        raise ModelError(f"{x.type} needs {x.ndim} repeats, not {len(repeats)}")
    return bo.tile(x, repeats)


def split(x: Value, *, axis: int, sizes: Sequence[Any] | None, count: int) -> list[Value]:
    axis = normalise_axis(axis, x.ndim)
    total = bo.shape(x)[axis]
    if sizes is None:
        chunk = (total + (count - 1)) // count
        sizes = [*[chunk] * (count - 1), total - chunk * (count - 1)]
    elif not are_known([total, *sizes]):
        x = bo.check(x, bo.equal(sum(sizes), total), "Split: the sizes do not add up to the axis.")
    elif sum(sizes) != total:
        raise ModelError(f"the sizes {list(sizes)} do not add up to axis {axis} of {x.type}")
    return [window(x, axis, *part) for part in zip(accumulate([0, *sizes]), sizes, strict=False)]


def _pad(
    x: Value, value: Value | None = None, *, pads: Sequence[Any], axes: Any, mode: str, old: Any
) -> Value:
    axes = range(x.ndim) if axes is None else axes
    if len(pads) != 2 * len(axes):
        raise ModelError(f"{len(axes)} axes need {2 * len(axes)} pads, not {len(pads)}")
    sides = [per_axis(x, axes, side, 0) for side in (pads[: len(axes)], pads[len(axes) :])]
    pairs, nothing = list(zip(*sides, strict=True)), "" if x.dtype == "string" else old
    fill = bo.asarray(nothing, x.dtype) if value is None else bo.reshape(value, ())
    widths = [tuple(map(_positive, pair)) for pair in pairs]
    if mode == "constant":  # Here a crop may reach into the other side's padding.
        return _crop_negative_pads(bo.pad(x, widths, fill), pairs)
    return bo.pad(_crop_negative_pads(x, pairs), widths, mode=mode)


def _crop_negative_pads(x: Value, pads: Sequence[tuple[Any, Any]]) -> Value:
    """`x` without as many elements as the negative ones among `pads` say."""
    for axis, (before, after) in enumerate(pads):
        if not (is_size(before) and is_size(after)):
            start = _positive(-before)
            x = window(x, axis, start, bo.shape(x)[axis] - start - _positive(-after))
    return x


def _positive(width: Any) -> Any:
    return width if is_size(width) else bo.maximum(width, 0) if isinstance(width, Value) else 0


def per_axis(x: Value, axes: Sequence[Any], items: Sequence[Any], default: Any) -> list[Any]:
    """For each axis of `x`, its item if it is among `axes`, and otherwise `default`."""
    result = [default] * x.ndim
    for axis, item in zip(axes, items, strict=True):
        if isinstance(axis, Value):
            chosen, item = axis_mask([axis], x.ndim), bo.asarray(item, "int64")
            result = [bo.where(chosen[i], item, other) for i, other in enumerate(result)]
        else:
            result[normalise_axis(axis, x.ndim)] = item
    return result


def _depth_to_space(x: Value, *, block: int, by_channel: bool) -> Value:
    n, c, h, w = bo.shape(x)
    depth = c // block**2
    sizes = [depth, block, block] if by_channel else [block, block, depth]
    order = (0, 1, 4, 2, 5, 3) if by_channel else (0, 3, 4, 1, 5, 2)
    moved = bo.permute_dims(bo.reshape(x, [n, *sizes, h, w]), order)
    return bo.reshape(moved, [n, depth, h * block, w * block])


def _space_to_depth(x: Value, *, block: int, by_channel: bool) -> Value:
    n, c, h, w = bo.shape(x)
    order = (0, 1, 3, 5, 2, 4) if by_channel else (0, 3, 5, 1, 2, 4)
    moved = bo.permute_dims(bo.reshape(x, [n, c, h // block, block, w // block, block]), order)
    return bo.reshape(moved, [n, c * block**2, h // block, w // block])


_BLOCKS: Final[dict[str, Any]] = {
    "block": attribute("blocksize"),
    "by_channel": choice("mode", {"DCR": False, "CRD": True}, "DCR"),
}


RULES: Final = {
    "Concat": Rule(lambda *parts, axis: bo.concat(parts, axis), axis=attribute("axis")),
    "Constant": Rule(as_constant, array=_constant_array),
    "ConstantOfShape": Rule(
        _fill_shape, shape=list_argument(0), value=attribute("value", np.zeros(1, np.float32))
    ),
    "DepthToSpace": Rule(_depth_to_space, **_BLOCKS),
    "Expand": Rule(_expand, shape=list_argument(1)),
    "EyeLike": Rule(_eye_like, dtype=element_type("dtype"), k=attribute("k", 0)),
    "Flatten": Rule(_flatten, axis=attribute("axis", 1)),
    "Pad": Rule(
        _pad,
        pads=list_argument(1, "pads"),
        axes=list_argument(3),
        mode=choice("mode", ["constant", "edge", "reflect", "wrap"], "constant"),
        old=attribute("value", 0),
    ),
    "Range": Rule(_range, ignore=["stash_type"]),
    "Reshape": Rule(_reshape, shape=list_argument(1), allow_zero=flag("allowzero")),
    "Shape": Rule(
        lambda x, start, end: assemble(bo.shape(x)[start:end]),
        start=attribute("start", 0),
        end=attribute("end", None),
    ),
    "Size": Rule(lambda x: bo.asarray(product(bo.shape(x)), "int64")),
    "SpaceToDepth": Rule(_space_to_depth, **_BLOCKS),
    "Split": Rule(
        split,
        ignore=["num_outputs"],
        axis=attribute("axis", 0),
        sizes=list_argument(1, "split"),
        count=output_count,
    ),
    "Squeeze": Rule(squeeze, axes=list_argument(1, "axes")),
    "Tile": Rule(_tile, repeats=list_argument(1)),
    "Transpose": Rule(bo.permute_dims, axes=attribute("perm", None)),
    "Unsqueeze": Rule(_unsqueeze, axes=list_argument(1, "axes")),
}
