"""Rules for the operators that read and write elements by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import FLOAT, normalise_axis
from bigops.functional.creation import diagonals
from bigops.functional.manipulation import along_axis
from bigops.interop.adapters import AttributeAdapter, Rule, SourceNode, attribute, choice, flag
from bigops.interop.onnx.common import are_known, list_argument, single
from bigops.interop.onnx.shapes import per_axis
from bigops.interop.operators import along, as_size, index_axis, reverse_sequence
from bigops.primitives.shape.indexing import gather, positions, scatter, window
from bigops.primitives.shape.layout import broadcast_to

_END: Final = 2**63 - 1


def _slice(x: Value, *, starts: Sequence[Any], ends: Sequence[Any], axes: Any, steps: Any) -> Value:
    axes = range(len(starts)) if axes is None else axes
    bounds = ((starts, 0), (ends, _END), (steps or [1] * len(starts), 1))
    columns = [per_axis(x, axes, items, default) for items, default in bounds]
    for axis, (start, stop, step) in enumerate(zip(*columns, strict=True)):
        x = _slice_axis(x, axis, start, stop, step)
    return x


def _bounds(position: int, name: str, whole: int) -> AttributeAdapter:
    """A list whose length only a row can tell is filled up with what takes an axis `whole`."""

    def adapter(node: SourceNode) -> Any:
        x = node.inputs[0]
        lists: list[Value | None] = [*node.inputs[1:], *[None] * 4]
        given = lists[position - 1]
        if given is None or given.shape != (None,):
            return list_argument(position, name)(node)
        node.consumed.add(position)
        lengths = (v.shape[0] for v in lists if v is not None and v.ndim)
        count: int = next(filter(None, lengths), x.ndim)
        filled = bo.concat([bo.cast(given, "int64"), bo.full((count,), whole, "int64")])
        return [filled[i] for i in range(count)]

    return adapter


def _slice_axis(x: Value, axis: int, start: Any, stop: Any, step: Any) -> Value:
    size = bo.shape(x)[axis]
    if are_known([step]) and step > 0:
        start = None if are_known([start]) and start == 0 else start
        stop = None if are_known([stop]) and stop == _END else stop
    elif are_known([start, size]):
        start = max(start, -size)  # Backwards from before the first element, ONNX takes that one.
    elif not (are_known([start]) and start >= -1):
        start = bo.maximum(bo.asarray(start, "int64"), -size)
    return index_axis(x, axis, slice(start, stop, step))


def _tuples(indices: Value) -> list[Value]:
    """The components of the index tuples that lie along the last axis."""
    if not indices.shape[-1]:
        raise ModelError(
            f"the last axis of the indices, {indices.type}, needs a fixed size above 0"
        )
    return [indices[..., i] for i in range(indices.shape[-1])]


def _gather_nd(x: Value, indices: Value, *, batch_dims: int) -> Value:
    sizes = bo.shape(x)[:batch_dims]
    batches = [along(positions(size), i, indices.ndim - 1) for i, size in enumerate(sizes)]
    return gather(x, *batches, *_tuples(indices), axis=0)


def _scatter(x: Value, updates: Value, indices: Sequence[Value], mode: str) -> Value:
    if mode != "mean":
        return scatter(x, updates, *indices, axis=0, mode=mode)
    wide = "float64" if x.dtype in FLOAT else "int64"
    total, count = (
        scatter(bo.cast(base, wide), bo.cast(added, wide), *indices, axis=0, mode="add")
        for base, added in ((x, updates), (bo.ones_like(x), bo.ones_like(updates)))
    )
    return bo.cast(total / count if x.dtype in FLOAT else total // count, x.dtype)


def _scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int, mode: str) -> Value:
    return _scatter(x, updates, along_axis(indices, axis), mode)


def _scatter_nd(x: Value, indices: Value, updates: Value, *, mode: str) -> Value:
    if indices.shape[-1] == 0:  # Each empty tuple addresses the whole tensor.
        return _scatter(x[None], updates, [bo.full(bo.shape(indices)[:-1], 0)], mode)[0]
    return _scatter(x, updates, _tuples(indices), mode)


def _non_zero(x: Value) -> Value:
    """PyTorch writes ``y[mask] = ...`` with the mask stretched, which need not be searched so."""
    width = x.shape[-1] if x.node.primitive is broadcast_to and x.ndim else None
    if not width or (mask := x.node.inputs[0]).shape[-1:] != (1,):
        return bo.argwhere(x).T
    found = bo.argwhere(bo.broadcast_to(mask, [*bo.shape(x)[:-1], 1])).T
    steps = bo.concat([bo.zeros((x.ndim - 1, width), "int64"), positions(width)[None]])
    return bo.reshape(found[:, :, None] + steps[:, None], (x.ndim, bo.shape(found)[1] * width))


def _compress(x: Value, condition: Value, *, axis: int | None) -> Value:
    return bo.take(
        bo.reshape(x, -1) if axis is None else x, bo.argwhere(condition)[:, 0], axis or 0
    )


def _one_hot(indices: Value, values: Value, *, depth: Any, axis: int) -> Value:
    depth, index = as_size(depth), bo.cast(indices, "int64")
    hot = bo.one_hot(bo.where(index < 0, index + depth, index), depth, "bool")
    return bo.where(bo.moveaxis(hot, -1, axis), values[1], values[0])


def _trilu(x: Value, *, k: Any, upper: bool) -> Value:
    offset = diagonals(*bo.shape(x)[-2:])
    nothing = bo.asarray("" if x.dtype == "string" else 0, x.dtype)
    return bo.where(offset >= k if upper else offset <= k, x, nothing)


def _top_k(x: Value, *, k: Any, axis: int, largest: bool) -> tuple[Value, Value]:
    axis, size = normalise_axis(axis, x.ndim), bo.shape(x)[axis]
    if are_known([k, size]) and not 0 <= k <= size:
        raise ModelError(f"k={k} is out of range for axis {axis} of {x.type}")
    order = bo.argsort(x, axis, descending=largest)
    # Unlike a slice, `take` makes a row bad if it is shorter than k.
    best = window(order, axis, 0, k) if are_known([size]) else bo.take(order, positions(k), axis)
    return bo.take_along_axis(x, best, axis), best


_REDUCTION: Final = choice(
    "reduction",
    {"none": "set", "add": "add", "mul": "multiply", "max": "max", "min": "min", "mean": "mean"},
    "none",
)

RULES: Final = {
    "Compress": Rule(_compress, axis=attribute("axis", None)),
    "Gather": Rule(bo.take, axis=attribute("axis", 0)),
    "GatherElements": Rule(bo.take_along_axis, axis=attribute("axis", 0)),
    "GatherND": Rule(_gather_nd, batch_dims=attribute("batch_dims", 0)),
    "NonZero": Rule(_non_zero),
    "OneHot": Rule(_one_hot, depth=single(1), axis=attribute("axis", -1)),
    "ReverseSequence": Rule(
        reverse_sequence,
        batch_axis=choice("batch_axis", [0, 1], 1),
        time_axis=choice("time_axis", [0, 1], 0),
    ),
    "ScatterElements": Rule(_scatter_elements, axis=attribute("axis", 0), mode=_REDUCTION),
    "Scatter": Rule(_scatter_elements, axis=attribute("axis", 0), mode=_REDUCTION),
    "ScatterND": Rule(_scatter_nd, mode=_REDUCTION),
    "Slice": Rule(
        _slice,
        starts=_bounds(1, "starts", 0),
        ends=_bounds(2, "ends", _END),
        axes=list_argument(3, "axes"),
        steps=_bounds(4, "", 1),
    ),
    "TopK": Rule(
        _top_k,
        ignore=["sorted"],  # Sorted is one of the orders that sorted=0 allows.
        k=single(1),
        axis=attribute("axis", -1),
        largest=flag("largest", True),
    ),
    "Trilu": Rule(_trilu, k=single(1, 0), upper=flag("upper", True)),
}
