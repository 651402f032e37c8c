"""Operators that make tensors, measure them and move their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Final

from bigops import functional as fn
from bigops import nn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import constant
from bigops.core.types import Shape, normalise_axis
from bigops.functional.creation import diagonals
from bigops.interop.adapters import Rule, attribute, choice, constant_input, fixed
from bigops.interop.constant_folding import assemble, entries
from bigops.interop.operators import as_size, index_axis, reverse_sequence, squeeze_axes
from bigops.interop.sizes import solve_sizes
from bigops.interop.tensorflow.fields import (
    INT32,
    channels_last,
    dtype_of,
    expect,
    number,
    or_else,
    output_count,
    pairs,
    sizes,
    zero,
)
from bigops.primitives.shape.indexing import window

_MASKS: Final = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


def _shape(x: Value, dtype: str) -> Value:
    return fn.cast(assemble(fn.shape(x)), dtype, wrap=True)


def _size(x: Value, dtype: str) -> Value:
    return fn.cast(math.prod(fn.shape(x)), dtype, wrap=True)


def _ensure_shape(x: Value, shape: Shape | None) -> Value:
    if shape is None or len(shape) != x.ndim:
        return x if shape is None else fn.ensure_shape(x, shape)
    return fn.ensure_shape(
        x, tuple(a if b is None else b for a, b in zip(x.shape, shape, strict=True))
    )


def _unpack(x: Value, count: int, axis: int) -> list[Value]:
    axis = normalise_axis(axis, x.ndim)
    x = fn.ensure_shape(x, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return [index_axis(x, axis, i) for i in range(count)]


def _pieces(x: Value, lengths: Sequence[Any], axis: int) -> list[Value]:
    axis = normalise_axis(axis, x.ndim)
    x = expect(x, sum(lengths) == fn.shape(x)[axis], "Split: the parts do not fill the axis.")
    starts = accumulate(lengths, initial=0)
    return [window(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


def _split(x: Value, axis: int, count: int) -> list[Value]:
    return _pieces(x, [fn.shape(x)[axis] // count] * count, axis)


def _split_sizes(x: Value, lengths: Value, axis: int) -> list[Value]:
    given = sizes(lengths)
    rest = fn.shape(x)[axis] - sum(given) - 1
    return _pieces(x, [or_else(length, rest) for length in given], axis)


def _slice(x: Value, begin: Value, size: Value) -> Value:
    for axis, start, wanted in zip(range(x.ndim), sizes(begin), sizes(size), strict=True):
        full = fn.shape(x)[axis]
        if isinstance(start, int) and isinstance(wanted, int) and (start, wanted) == (0, -1):
            continue
        length = or_else(wanted, full - start)
        fits = (start >= 0) & (length >= 0) & (start + length <= full)
        x = window(expect(x, fits, "Slice: it does not fit in the tensor."), axis, start, length)
    return x


def _strided_slice(x: Value, *bounds: Value, **masks: int) -> Value:
    key: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(*map(entries, bounds), strict=True)):
        has = {name for name, mask in masks.items() if mask >> i & 1}
        if has & {"ellipsis", "new_axis"}:
            key.append(... if "ellipsis" in has else None)
        elif "shrink_axis" in has:
            key.append(start)
        else:
            key.append(
                slice(None if "begin" in has else start, None if "end" in has else stop, step)
            )
    found: Value = x[tuple(key)]
    return found


def _pad(x: Value, widths: Value, fill: Value | None = None, *, mode: str) -> Value:
    return fn.pad(x, pairs(widths), zero(x.dtype) if fill is None else fill, mode)


def _reverse_sequence(x: Value, lengths: Value, along_axis: int, batch_axis: int) -> Value:
    order = [normalise_axis(axis, x.ndim) for axis in (batch_axis, along_axis)]
    order += [axis for axis in range(x.ndim) if axis not in order]
    lengths = fn.check(lengths, lengths >= 0, "A length is negative.")
    found = reverse_sequence(fn.permute_dims(x, order), lengths, batch_axis=0, time_axis=1)
    return fn.permute_dims(found, [order.index(axis) for axis in range(x.ndim)])


def _blocks_out(x: Value, block: Sequence[int]) -> Value:
    """``[batch, *spatial, *rest]`` as ``[batch, *spatial // block, *block, *rest]``."""
    batch, *others = fn.shape(x)
    rank = len(block)
    halves = [n for size, step in zip(others, block, strict=False) for n in (size // step, step)]
    x = fn.reshape(x, [batch, *halves, *others[rank:]])
    inner = range(2, 2 * rank + 1, 2)
    return fn.permute_dims(x, [0, *range(1, 2 * rank, 2), *inner, *range(2 * rank + 1, x.ndim)])


def _blocks_in(x: Value, block: Sequence[int]) -> Value:
    """The inverse of `_blocks_out`."""
    batch, *others = fn.shape(x)
    rank = len(block)
    woven = [axis for i in range(1, rank + 1) for axis in (i, rank + i)]
    x = fn.permute_dims(x, [0, *woven, *range(2 * rank + 1, x.ndim)])
    spatial = [size * step for size, step in zip(others, block, strict=False)]
    return fn.reshape(x, [batch, *spatial, *others[2 * rank :]])


def _space_to_batch(x: Value, widths: Value, block: list[int]) -> Value:
    rank, count = len(block), math.prod(block)
    x = fn.pad(x, [(0, 0), *pairs(widths), *[(0, 0)] * (x.ndim - rank - 1)], zero(x.dtype))
    shape = fn.shape(x := _blocks_out(x, block))
    x = fn.reshape(x, [*shape[: rank + 1], count, *shape[2 * rank + 1 :]])
    merged = [count * shape[0], *shape[1 : rank + 1], *shape[2 * rank + 1 :]]
    return fn.reshape(fn.moveaxis(x, rank + 1, 0), merged)


def _batch_to_space(x: Value, crops: Value, block: list[int]) -> Value:
    (batch, *others), rank, count = fn.shape(x), len(block), math.prod(block)
    x = fn.moveaxis(fn.reshape(x, [count, batch // count, *others]), 0, rank + 1)
    x = _blocks_in(fn.reshape(x, [batch // count, *others[:rank], *block, *others[rank:]]), block)
    for axis, (before, after) in enumerate(pairs(crops), 1):
        x = window(x, axis, before, fn.shape(x)[axis] - before - after)
    return x


def _space_to_depth(x: Value, size: int, last: bool) -> Value:
    x = _blocks_out(x if last else fn.moveaxis(x, 1, -1), (size, size))
    x = fn.reshape(x, [*fn.shape(x)[:3], size * size * fn.shape(x)[-1]])
    return x if last else fn.moveaxis(x, -1, 1)


def _depth_to_space(x: Value, size: int, last: bool) -> Value:
    *front, channels = fn.shape(x := x if last else fn.moveaxis(x, 1, -1))
    x = _blocks_in(fn.reshape(x, [*front, size, size, channels // size**2]), (size, size))
    return x if last else fn.moveaxis(x, -1, 1)


def _band(x: Value, below: Value, above: Value) -> Value:
    offsets = diagonals(*fn.shape(x)[-2:])
    below, above = fn.cast(below, "int64"), fn.cast(above, "int64")
    inside = ((below < 0) | (-offsets <= below)) & ((above < 0) | (offsets <= above))
    return fn.where(inside, x, zero(x.dtype))


def _one_diagonal(k: Value | None) -> int:
    if len(found := set([0] if k is None else entries(k))) != 1 or {*map(type, found)} != {int}:
        raise ModelError("only one fixed diagonal is supported, and not a band of them")
    return int(found.pop())


def _set_diagonal(x: Value, diagonal: Value, k: Value | None = None) -> Value:
    rows, columns = fn.shape(x)[-2:]
    nearest = fn.minimum(fn.arange(rows)[:, None], fn.arange(columns))
    spread = fn.take(diagonal, fn.minimum(nearest, fn.shape(diagonal)[-1] - 1), -1)
    return fn.where(diagonals(rows, columns) == _one_diagonal(k), spread, x)


def _diagonal_matrix(diagonal: Value, k: Value | None = None, *rest: Value) -> Value:
    (*batch, length), offset = fn.shape(diagonal), _one_diagonal(k)
    rows, columns = map(number, rest[:2]) if rest else (-1, -1)
    if isinstance(rows, int) and isinstance(columns, int) and rows == columns == -1:
        rows = columns = length + abs(offset)
    rows, columns = as_size(rows), as_size(columns)
    shape = or_else(rows, length - min(offset, 0)), or_else(columns, length + max(offset, 0))
    blank = fn.full([*batch, *shape], rest[2] if rest else zero(diagonal.dtype))
    return _set_diagonal(blank, diagonal, k)


def _diagonal(x: Value, k: Value | None = None, fill: Value | None = None) -> Value:
    offset = _one_diagonal(k)
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = fn.shape(x)[-2:]
    at = fn.arange(min(rows, columns) if x.type.static else fn.minimum(rows, columns))
    found: Value = x[..., at, at]
    return found


_OUT_TYPE: Final = dtype_of("out_type", INT32)
_BLOCKS: Final = {"size": attribute("block_size"), "last": channels_last}
_ALIGN: Final = ["align"]  # It places the diagonals of a band.

RULES: Final = {
    "Const": Rule(lambda value: constant(value), ignore=["dtype"], value=attribute("value")),
    "Identity": Rule(lambda x: x),
    "Snapshot": Rule(nn.Identity),
    "RefIdentity": Rule(nn.Identity),
    "GuaranteeConst": Rule(nn.Identity),
    "Print": Rule(nn.Identity, ignore=["message", "first_n", "summarize"]),
    "PlaceholderWithDefault": Rule(nn.Identity, ignore=["dtype", "shape"]),
    "StopGradient": Rule(fn.stop_gradient),
    "PreventGradient": Rule(fn.stop_gradient, ignore=["message"]),
    "EnsureShape": Rule(_ensure_shape, shape=attribute("shape")),
    "Shape": Rule(_shape, dtype=_OUT_TYPE),
    "VariableShape": Rule(_shape, dtype=_OUT_TYPE),
    "ShapeN": Rule(lambda *xs, dtype: [_shape(x, dtype) for x in xs], dtype=_OUT_TYPE),
    "Size": Rule(_size, dtype=_OUT_TYPE),
    "Rank": Rule(lambda x: constant(x.ndim, "int32")),
    "BroadcastArgs": Rule(
        lambda a, b: _shape(fn.full(sizes(a), 0) + fn.full(sizes(b), 0), a.dtype)
    ),
    "Fill": Rule(lambda shape, fill: fn.full(sizes(shape), fill), ignore=["index_type"]),
    "Empty": Rule(
        lambda shape, dtype: fn.full(sizes(shape), zero(dtype)), ["init"], dtype=dtype_of("dtype")
    ),
    "ZerosLike": Rule(lambda x: fn.full(fn.shape(x), zero(x.dtype))),
    "OnesLike": Rule(fn.ones_like),
    "Reshape": Rule(lambda x, shape: fn.reshape(x, solve_sizes(x, sizes(shape)))),
    "BroadcastTo": Rule(lambda x, shape: fn.broadcast_to(x, sizes(shape))),
    "ExpandDims": Rule(fn.expand_dims, axis=constant_input(1)),
    "Squeeze": Rule(squeeze_axes, axes=attribute("squeeze_dims", [])),
    "Transpose": Rule(fn.permute_dims, axes=constant_input(1)),
    "InvertPermutation": Rule(lambda x: fn.cast(fn.argsort(x), x.dtype, wrap=True)),
    "ConcatV2": Rule(lambda *xs: fn.concat(xs[:-1], number(xs[-1]))),
    "Concat": Rule(lambda *xs, axis: fn.concat(xs, axis), axis=constant_input(0)),
    "Pack": Rule(lambda *xs, axis: fn.stack(xs, axis), axis=attribute("axis", 0)),
    "Unpack": Rule(_unpack, count=output_count("num"), axis=attribute("axis", 0)),
    "Split": Rule(_split, axis=constant_input(0), count=output_count("num_split")),
    "SplitV": Rule(_split_sizes, ignore=["num_split"], axis=constant_input(2)),
    "Slice": Rule(_slice),
    "StridedSlice": Rule(_strided_slice, **{m: attribute(f"{m}_mask", 0) for m in _MASKS}),
    "Pad": Rule(_pad, mode=fixed("constant")),
    "PadV2": Rule(_pad, mode=fixed("constant")),
    "MirrorPad": Rule(_pad, mode=choice("mode", {"REFLECT": "reflect", "SYMMETRIC": "symmetric"})),
    "Tile": Rule(lambda x, times: fn.tile(x, sizes(times))),
    "ReverseV2": Rule(fn.flip, axis=constant_input(1)),
    "ReverseSequence": Rule(
        _reverse_sequence, along_axis=attribute("seq_dim"), batch_axis=attribute("batch_dim", 0)
    ),
    "Roll": Rule(lambda x, shifts, axes: fn.roll(x, sizes(shifts), entries(axes))),
    "SpaceToBatchND": Rule(_space_to_batch, block=constant_input(1)),
    "BatchToSpaceND": Rule(_batch_to_space, block=constant_input(1)),
    "SpaceToDepth": Rule(_space_to_depth, **_BLOCKS),
    "DepthToSpace": Rule(_depth_to_space, **_BLOCKS),
    "MatrixBandPart": Rule(_band),
    **{f"MatrixDiag{v}": Rule(_diagonal_matrix, _ALIGN) for v in ("", "V2", "V3")},
    **{f"MatrixSetDiag{v}": Rule(_set_diagonal, _ALIGN) for v in ("", "V2", "V3")},
    **{f"MatrixDiagPart{v}": Rule(_diagonal, _ALIGN) for v in ("", "V2", "V3")},
}
