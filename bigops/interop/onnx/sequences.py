"""Rules for sequences and optionals, which exist only while a model is imported.

An optional is its content, or ``None`` if it is empty.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import normalise_axis
from bigops.interop.adapters import Rule, attribute, flag
from bigops.interop.constant_folding import entries
from bigops.interop.onnx.common import accepting, are_known, single
from bigops.interop.onnx.shapes import split
from bigops.interop.onnx.tensors import Carried

_MOST_ITEMS: Final = 4096


@dataclass(frozen=True)
class Items:
    """A sequence whose length is known."""

    values: tuple[Value, ...]


@dataclass(frozen=True)
class Stacked:
    """A sequence whose length may differ between rows: its items, along a new first axis."""

    value: Value


Listing = Items | Stacked
any_edge: Final = accepting(Items, Stacked, Carried)
_sequence: Final = accepting(Items, Stacked)


def stack_sequence(sequence: Listing) -> Value:
    """A sequence as one tensor. A row whose items differ in shape is bad."""
    return sequence.value if isinstance(sequence, Stacked) else bo.stack(sequence.values)


def no_items(like: Value) -> Value:
    """A stack of no tensors of the type of `like`."""
    sizes = [0, *(size or 0 for size in like.shape)]
    return bo.full(sizes, "" if like.dtype == "string" else 0, like.dtype)


def append_item(stack: Value, item: Value) -> Value:
    if not item.type.static:  # An empty stack does not know its items' ragged sizes yet.
        stack = bo.reshape(stack, [bo.shape(stack)[0], *bo.shape(item)])
    return bo.concat([stack, item[None]])


@_sequence
def _at(sequence: Listing, *, position: Any) -> Value:
    if isinstance(sequence, Stacked):
        return sequence.value[position]
    if are_known([position]):
        return sequence.values[position]
    loose = [bo.ensure_shape(value, (None,) * value.ndim) for value in sequence.values]
    same = len({value.shape for value in sequence.values}) == 1
    branches = [lambda v=v: v for v in (sequence.values if same else loose)]
    chosen: Value = bo.switch(bo.arange(len(branches))[position], branches)
    return chosen


@_sequence
def _insert(sequence: Listing, item: Value, *, position: Any) -> Listing:
    if isinstance(sequence, Items) and (are_known([position]) or not sequence.values):
        at = len(sequence.values) if position is None or not sequence.values else position
        return Items((*sequence.values[:at], item, *sequence.values[at:]))
    stack = stack_sequence(sequence)
    if position is None:
        return Stacked(append_item(stack, item))
    return Stacked(bo.concat([append_item(stack[:position], item), stack[position:]]))


@_sequence
def _erase(sequence: Listing, *, position: Any) -> Listing:
    if isinstance(sequence, Items) and are_known([position]):
        values = list(sequence.values)
        del values[position]
        return Items(tuple(values))
    index = bo.arange(bo.shape(stack := stack_sequence(sequence))[0])
    return Stacked(stack[index != index[position]])


@_sequence
def _length(sequence: Listing) -> Value:
    count = len(sequence.values) if isinstance(sequence, Items) else bo.shape(sequence.value)[0]
    return bo.asarray(count, "int64")


@_sequence
def _concat(sequence: Listing, *, axis: int, new_axis: bool) -> Value:
    if isinstance(sequence, Items):
        return (bo.stack if new_axis else bo.concat)(sequence.values, axis)
    count, *sizes = bo.shape(sequence.value)
    axis = normalise_axis(axis, len(sizes) + new_axis)
    moved = bo.moveaxis(sequence.value, 0, axis)
    if new_axis:
        return moved
    return bo.reshape(moved, [*sizes[:axis], count * sizes[axis], *sizes[axis + 1 :]])


def _split(x: Value, sizes: Value | None = None, *, axis: int, keepdims: bool) -> Listing:
    axis, total = normalise_axis(axis, x.ndim), x.shape[axis]
    parts: Sequence[Any] = [1] if sizes is None else entries(sizes)
    if sizes is None or not sizes.ndim:
        if sizes is None and (total is None or total > _MOST_ITEMS):
            moved = bo.moveaxis(x, axis, 0)
            return Stacked(bo.expand_dims(moved, axis + 1) if keepdims else moved)
        if total is None or not are_known(parts) or total // parts[0] > _MOST_ITEMS:
            raise ModelError("the number of parts must be known and small")
        parts = [min(parts[0], total - start) for start in range(0, total, parts[0])]
    items = split(x, axis=axis, sizes=parts, count=len(parts))
    return Items(tuple(v if keepdims or sizes is not None else bo.squeeze(v, axis) for v in items))


@_sequence
def _map(first: Any, *others: Any, body: Callable[..., list[Any]]) -> list[Items]:
    if not isinstance(first, Items) or not first.values:
        raise ModelError("it needs a sequence whose length is known and above 0")
    results = [
        body(item, *(o if isinstance(o, Value) else _at(o, position=i) for o in others))
        for i, item in enumerate(first.values)
    ]
    return [Items(column) for column in zip(*results, strict=True)]


@any_edge
def _same(x: Any = None) -> Any:
    return x


@any_edge
def _content(x: Any = None) -> Any:
    if x is None:
        raise ModelError("the optional is empty")
    return x


RULES: Final = {
    "ConcatFromSequence": Rule(_concat, axis=attribute("axis"), new_axis=flag("new_axis")),
    "Identity": Rule(_same),
    "Optional": Rule(_same, ignore=["type"]),
    "OptionalGetElement": Rule(_content),
    "OptionalHasElement": Rule(any_edge(lambda x=None: bo.asarray(x is not None))),
    "SequenceAt": Rule(_at, position=single(1)),
    "SequenceConstruct": Rule(lambda *values: Items(values)),
    "SequenceEmpty": Rule(lambda: Items(()), ignore=["dtype"]),
    "SequenceErase": Rule(_erase, position=single(1, -1)),
    "SequenceInsert": Rule(_insert, position=single(2)),
    "SequenceLength": Rule(_length),
    "SequenceMap": Rule(_map, body=attribute("body")),
    "SplitToSequence": Rule(_split, axis=attribute("axis", 0), keepdims=flag("keepdims", True)),
}
