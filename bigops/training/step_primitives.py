"""The primitives that exist only while ``bo.fit`` runs. No saved graph has them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops.core.columns import NULL, Column, expand, groups, merge, pieces, present, take
from bigops.core.interpreter import Batch
from bigops.core.ir import PRIMITIVES, Node, Primitive, Value
from bigops.core.types import Array, TensorType, widen_bfloat16
from bigops.primitives.dataset.over_rows import within_batch
from bigops.primitives.math.elementwise import flat
from bigops.training.blocks import Block
from bigops.training.team import current_team

_GOLDEN: Final = np.uint64(0x9E3779B97F4A7C15)
_MIXING: Final = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _mix_bits(words: Array) -> Array:
    """SplitMix64's output function, in place."""
    for shift, factor in _MIXING:
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words


def _draw_mask(x: Array, row: Array, epoch: Array, *, rate: float, key: int, axes: int) -> Array:
    """Each 64 bits decide four elements, which makes it many times as quick as `random_uniform`."""
    shape = (*x.shape[1 : 1 + axes], *[1] * (x.ndim - 1 - axes))
    count, start = math.prod(shape), _mix_bits(epoch.astype(np.uint64) * _GOLDEN + np.uint64(key))
    states = _mix_bits(row.astype(np.uint64) * _GOLDEN + start)
    words = _mix_bits(states[:, None] + np.arange(-(-count // 4), dtype=np.uint64) * _GOLDEN)
    kept = words.view(np.uint16)[:, :count] > np.uint16(max(round(rate * 2**16) - 1, 0))
    mask = kept.astype(x.dtype)
    mask *= x.dtype.type(1 / (1 - rate))
    return mask.reshape(len(row), *shape)


# What dropout multiplies x by: a function of `key`, the row's number and the epoch.
dropout_mask: Final = Primitive(
    "dropout_mask",
    lambda x, *_, axes, **__: TensorType(x.dtype, (*x.shape[:axes], *[1] * (x.ndim - axes))),
    _draw_mask,
    flat,
)


def _by_channel(data: Array, rows: int) -> Array:
    """Three axes, with the channels on the middle one. They are axis 1 of a row."""
    return expand(data, rows).reshape(rows * data.shape[1], data.shape[2], -1)


def _normalise(batch: Batch, x: Column, *shared: Any, epsilon: float) -> Sequence[Column]:
    scale, bias = (array[0] for array in shared[:2])
    sums, parts = np.zeros((3, len(scale))), []
    for rows, data in pieces(x, batch.size):
        channels = _by_channel(data, len(rows))
        count = channels.size // len(scale)
        own = np.einsum("mck->c", channels) / max(count, 1)
        centred, wide = channels - own[:, None], own.astype(np.float64)
        sums[0] += count
        sums[1] += count * wide
        sums[2] += np.einsum("mck,mck->c", centred, centred) + count * wide * wide
        parts.append((rows, centred, own, data.shape[1:]))
    counts, totals, squares = current_team.get().add(sums)
    if not counts[0]:
        return [NULL] * 4
    mean = totals / counts
    variance = np.maximum(squares / counts - mean * mean, 0)
    factor = scale / np.sqrt(variance + epsilon)
    for _, centred, own, _ in parts:
        centred *= factor.astype(scale.dtype)[:, None]
        centred += (bias + (own - mean) * factor).astype(scale.dtype)[:, None]
    y = merge(((rows, y.reshape(len(rows), *shape)) for rows, y, _, shape in parts), batch.size)
    return [y, *(a.astype(scale.dtype)[None] for a in (mean, variance)), counts[:1]]


def _normalise_back(
    batch: Batch, g: Column, x: Column, *shared: Any, epsilon: float
) -> Sequence[Column]:
    if shared[1] is NULL:
        return [NULL] * 3
    scale, mean, variance, count = (array[0] for array in shared)
    if not (sent := present(g, batch.size)).all():  # Such rows still moved the statistics.
        idle = np.flatnonzero(~sent)
        zeros = ((idle[at], np.zeros_like(a)) for at, a in pieces(take(x, idle), len(idle)))
        g = merge([*pieces(g, batch.size), *zeros], batch.size)
    own, parts = np.zeros((2, len(scale))), []
    for rows, (slope, data) in groups([g, x], batch.size):
        slope, centred = _by_channel(slope, len(rows)), _by_channel(data, len(rows)) - mean[:, None]
        own[0] += np.einsum("mck->c", slope)
        own[1] += np.einsum("mck,mck->c", slope, centred)
        parts.append((rows, slope, centred, data.shape[1:]))
    inverse = 1 / np.sqrt(variance + scale.dtype.type(epsilon))
    level, tilt = (current_team.get().add(own.copy()) / count).astype(scale.dtype)
    for _, slope, centred, _ in parts:
        centred *= (-tilt * inverse * inverse)[:, None]
        centred += slope
        centred -= level[:, None]
        centred *= (scale * inverse)[:, None]
    dx = merge(((rows, d.reshape(len(rows), *shape)) for rows, _, d, shape in parts), batch.size)
    totals = (own[1] * inverse, own[0])
    return [dx, *((a / batch.size).astype(scale.dtype)[None] for a in totals)]


def _normalise_gradient(
    g: Sequence[Value], out: Sequence[Value], x: Value, scale: Value, *_: Value, epsilon: float
) -> Sequence[Value | None]:
    return *_normalise_backward.bind(g[0], x, scale, *out[1:], epsilon=epsilon), None


def _per_row(like: TensorType) -> TensorType:
    return TensorType(like.dtype, like.shape)


# Batch norm over all replicas' rows: of x, the scale, the bias and the epoch, which keeps it from
# being cached. It also gives the mean, the variance, and the number of elements behind each.
normalise_minibatch: Final = Primitive(
    "normalise_minibatch",
    lambda x, scale, *_, **__: (x, scale, scale, TensorType("float64", shared=True)),
    gradient=_normalise_gradient,
    evaluate=_normalise,
    pure=False,
    sets_level=True,
)
# The gradients of the scale and the bias are right only in their sum over the rows.
_normalise_backward: Final = Primitive(
    "normalise_minibatch_backward",
    lambda g, x, scale, *_, **__: (x, _per_row(scale), _per_row(scale)),
    evaluate=_normalise_back,
    pure=False,
    sets_level=True,
)


def _gather_rows(batch: Batch, column: Column) -> tuple[list[int], Column]:
    """The number of each replica's rows, and the column of all of them."""
    sent = [np.array(batch.size)]
    for rows, data in pieces(column, batch.size):
        sent += [rows, np.array(data.tolist()) if data.dtype == object else widen_bfloat16(data)]
    blocks = []
    for size, *arrays in current_team.get().gather(sent):
        held = (a.astype(object) if a.dtype.kind in "SU" else a for a in arrays[1::2])
        blocks.append(Block(int(size), [merge(zip(arrays[::2], held, strict=True), int(size))]))
    return [block.size for block in blocks], Block.joined(blocks).columns[0]


def _reduce_minibatch(batch: Batch, *columns: Column, reduce: str, **attrs: Any) -> Any:
    team, evaluate = current_team.get(), PRIMITIVES[reduce].evaluate
    assert evaluate
    if team.size == 1:
        return evaluate(batch, *columns, **attrs)
    (sizes, *_), whole = zip(*(_gather_rows(batch, column) for column in columns), strict=True)
    (result,), start = evaluate(Batch(sum(sizes)), *whole, **attrs), sum(sizes[: team.rank])
    return [take(result, np.arange(start, start + batch.size)) if attrs["keys"] else result]


_over_minibatch: Final = Primitive(
    "over_minibatch",
    lambda *_, like, **__: like,
    evaluate=_reduce_minibatch,
    pure=False,
    sets_level=True,
)


def within_minibatch(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    """A rewriting rule that makes all the replicas' rows of a step the dataset of ``bo.rows``."""
    if not (found := within_batch(node, inputs)):
        return None
    return _over_minibatch.bind(*inputs, reduce=found[0].node.primitive.name, **found[0].node.attrs)
