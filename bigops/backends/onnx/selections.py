"""A selection in ONNX: each node runs once, on the items that all the rows selected.

Exporters compute sizes in many ways, so they are not proved equal here. Each stays a number for
each row, and is checked as the rows run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bigops.backends.onnx.builder import Builder, Unsupported, Wire, ints
from bigops.backends.onnx.runs import MIXES, Items, Runs, beside, ragged_axis
from bigops.backends.onnx.shapes import gather_elements, move_axes, scatter_elements
from bigops.backends.onnx.table import Site, lower, lower_node, lowers
from bigops.backends.onnx.tensors import Tensor, row_count, stack_rows
from bigops.core.function import Function
from bigops.core.ir import Value
from bigops.core.items import keeps_items
from bigops.core.types import Shape, broadcast
from bigops.primitives.control.composite import composite

Operand = Tensor | Items


@lowers("selection")
def _selection(site: Site, *operands: Tensor, body: Function) -> Sequence[Tensor]:
    if (rows := row_count(*operands)) is None:
        return lower(site.builder, body, operands)
    results = _Lowering(site.builder, rows).function(body, operands)
    return list(map(_per_row, results))


def _per_row(x: Operand) -> Tensor:
    if isinstance(x, Items):
        raise Unsupported(MIXES)
    return x


def _back(shape: Shape) -> int:
    return ragged_axis(shape) - len(shape)


def _size(shape: Sequence[int | None]) -> int:
    return math.prod(size for size in shape if size is not None)


class _Lowering:
    """rows: their number, as a vector of one element."""

    def __init__(self, builder: Builder, rows: Wire) -> None:
        self._builder, self._rows = builder, rows
        self._rules: dict[str, Callable[..., Operand]] = {
            "argwhere": self._argwhere,
            "broadcast_to": self._broadcast_to,
            "dim": self._dim,
            "gather": self._gather,
            "iota": self._iota,
            "reshape": self._reshape,
            "scatter": self._scatter,
        }

    def function(self, function: Function, args: Sequence[Operand]) -> list[Operand]:
        return function.interpret(
            args, lambda node, operands: self._node(Site(self._builder, node, function), operands)
        )

    def _node(self, site: Site, operands: list[Any]) -> Sequence[Operand]:
        node, name = site.node, site.node.primitive.name
        runs = next((x.runs for x in operands if isinstance(x, Items)), None)
        sized = node.primitive.uniform and node.inputs[node.primitive.uniform]
        if not (runs or sized or name == "argwhere" or node.primitive is composite):
            return lower_node(site, operands)
        if runs and node.primitive.elementwise:
            if node.can_fail:
                _refuse_per_row(operands)
            joined = [beside(x, runs, _back(site.shape)) for x in operands]
            return [Items(y, runs) for y in lower_node(site, joined)]
        pairs = zip(operands, node.inputs, strict=True)
        if (
            runs
            and keeps_items(node)
            and all(isinstance(x, Items) or _is_fixed(v) for x, v in pairs)
        ):
            joined = [_join_items(x, runs) if isinstance(x, Items) else x for x in operands]
            return [Items(y, runs) for y in lower_node(site, joined)]
        if node.primitive is composite:
            return self.function(node.attrs["body"], operands)
        if name not in self._rules:
            raise Unsupported(MIXES)
        return [self._rules[name](site, *operands, **node.attrs)]

    def _counts(self, sizes: Sequence[Tensor]) -> Wire:
        if len(sizes) != 1:
            raise Unsupported(MIXES)
        return sizes[0].for_rows(self._rows).wire

    def _argwhere(self, site: Site, x: Operand) -> Items:
        mask = _per_row(x).for_rows(self._rows).wire.cast("bool")
        found = mask.op("NonZero")
        counts = mask.cast("int32").op("Flatten").op("ReduceSum", ints(1), keepdims=0).cast("int64")
        places = found.op("Slice", ints(1), ints(_size(site.shape) + 1)).transpose([1, 0])
        return Items(Tensor(places, site.shape), Runs(counts, found.op("Gather", np.array(0))))

    def _dim(self, site: Site, x: Items, *, axis: int) -> Tensor:
        if axis != x.axis:
            return lower_node(site, [x.joined])[0]
        return stack_rows(x.runs.counts)

    def _iota(self, site: Site, count: Tensor) -> Items:
        runs = Runs.of(self._counts([count]))
        return Items(Tensor(runs.places, site.shape), runs, ascends=True)

    def _broadcast_to(self, site: Site, x: Operand, *sizes: Tensor, shape: Shape) -> Items:
        counts = self._counts(sizes)
        runs = x.runs if isinstance(x, Items) else Runs.of(counts)
        runs.expect(counts)
        narrow = beside(x, runs, _back(shape))
        if narrow.shape == shape:
            return Items(narrow, runs)
        target = (runs.owners.size(0) if size is None else size for size in shape)
        wide = narrow.wire.op("Expand", self._builder.vector(*target))
        return Items(Tensor(wide, shape), runs, narrow)

    def _reshape(self, site: Site, x: Operand, *sizes: Tensor, shape: Shape) -> Items:
        axis = ragged_axis(new := site.shape)
        if not isinstance(x, Items) or _size(new[:axis]) != _size(x.joined.shape[: x.axis]):
            raise Unsupported(MIXES)
        runs, had, has = x.runs, _size(x.joined.shape), _size(new)
        if had % has:
            raise Unsupported(MIXES)
        if (parts := had // has) > 1:
            owners = runs.owners.unsqueeze(1).op("Expand", ints(1, parts)).reshape(-1)
            runs = Runs(runs.counts * parts, owners)
        if sizes:
            runs.expect(self._counts(sizes))
        target = (runs.owners.size(0) if size is None else size for size in new)
        same = new == x.joined.shape
        return Items(x.joined if same else Tensor(x.joined.wire.reshape(*target), new), runs)

    def _gather(self, site: Site, x: Operand, *indices: Operand, axis: int) -> Items:
        ragged_axis(site.shape)
        runs, owners, places = _places(indices)
        if isinstance(x, Items):
            first = indices[0]
            if (
                x.axis != axis
                or len(indices) > 1
                or not (isinstance(first, Items) and first.ascends)
            ):
                raise Unsupported(MIXES)
            return _first_items(x, runs)
        if x.varies:
            x, places = _rows_at(x, axis), [owners, *places]
        alike = len({index.shape for index in places}) == 1
        return Items(Tensor(gather_elements(x, places, axis, alike).wire, site.shape), runs)

    def _scatter(
        self, site: Site, x: Operand, updates: Operand, *indices: Operand, axis: int, mode: str
    ) -> Tensor:
        to_last = axis + len(indices) == len(site.shape)
        runs, owners, places = _places(_by_slices(indices, site.shape[-1]) if to_last else indices)
        wanted = (*site.shape[:axis], *broadcast(*(index.shape for index in places)))
        wanted += site.shape[axis + len(places) :]
        ragged_axis(wanted)
        if not isinstance(updates, Items) or updates.joined.shape != wanted:
            raise Unsupported(MIXES)
        target = _rows_at(_per_row(x).for_rows(self._rows), axis)
        wire = scatter_elements(
            target, _join_items(updates, runs), [owners, *places], axis, mode
        ).wire
        return stack_rows(wire.transpose(move_axes(target.ndim, axis, 1, 0)), site.shape)


def _is_fixed(value: Value) -> bool:
    return value.type.shared and value.type.static


def _refuse_per_row(operands: Sequence[Operand]) -> None:
    """A row's own divisor or index can make it bad even where it has no items."""
    if any(isinstance(x, Tensor) and x.varies for x in operands):
        raise Unsupported(MIXES)


def _join_items(x: Items, runs: Runs) -> Tensor:
    runs.expect(x.runs.counts)
    return x.joined


def _rows_at(x: Tensor, axis: int) -> Tensor:
    """All rows as one tensor, with their axis at `axis`."""
    wire = x.stacked().wire.transpose(move_axes(x.ndim + 1, 0, 1, axis))
    return Tensor(wire, (*x.shape[:axis], None, *x.shape[axis:]))


def _places(indices: Sequence[Operand]) -> tuple[Runs, Tensor, list[Tensor]]:
    """The items' runs and rows, and `indices` beside those."""
    first = next((index for index in indices if isinstance(index, Items)), None)
    if first is None:
        raise Unsupported(MIXES)
    _refuse_per_row(indices)
    runs, back = first.runs, _back(first.joined.shape)
    owners = Tensor(runs.owners.unsqueeze(*range(1, -back)), (None, *[1] * (-back - 1)))
    return runs, owners, [beside(index, runs, back) for index in indices]


def _by_slices(indices: Sequence[Operand], width: int | None) -> Sequence[Operand]:
    """One index for each item, where `indices` have one for each element of its whole slice."""
    item, column = indices[0], indices[-1]
    if len(indices) == 2 and isinstance(item, Items) and isinstance(column, Tensor):
        array = column.wire.array
        whole = array is not None and np.array_equal(array, np.arange(width or 0))
        if whole and item.narrow and item.narrow.shape == (None, 1):
            return [Items(Tensor(item.narrow.wire.squeeze(1), (None,)), item.runs)]
    return indices


def _first_items(x: Items, kept: Runs) -> Items:
    """The first items of each row. Exporters write that where they mean all of them."""
    builder, counts = kept.counts.builder, kept.counts
    builder.fail_if(counts > x.runs.counts, "An index is out of range.")

    def fewer() -> list[Wire]:
        runs = Runs.of(counts)  # Anew, so that only this branch computes the rows.
        return [
            x.joined.wire.op("Gather", runs.places + runs.for_items(x.runs.starts), axis=x.axis)
        ]

    (wire,) = builder.branch((counts < x.runs.counts).any(), fewer, lambda: [x.joined.wire])
    return Items(x.joined.holding(wire), kept)
