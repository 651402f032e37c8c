"""The layout of selected elements: all rows' items on one axis, each row's after the last one's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from bigops.backends.onnx.builder import Unsupported, Wire, ints
from bigops.backends.onnx.shapes import looked_up, move_axes, positions
from bigops.backends.onnx.tensors import Tensor
from bigops.core.types import Shape

MIXES: Final = "it does not work on each selected item alone."


@dataclass(frozen=True, eq=False)
class Runs:
    """How many items each row has, and the row of each item. Both are int64 vectors."""

    counts: Wire
    owners: Wire

    @staticmethod
    def of(counts: Wire) -> Runs:
        builder = counts.builder
        builder.fail_if(counts < 0, "A size is negative.")
        # Each run's end is marked, so an item's row is the number of marks up to it.
        ends, total = counts.op("CumSum", 0), counts.op("ReduceSum")
        blank = builder.constant(0, "int64").op("Expand", total + 1)
        ones = builder.constant(1, "int64").op("Expand", counts.size(0))
        marks = blank.op("ScatterElements", ends, ones, reduction="add")
        return Runs(counts, marks.op("CumSum", 0).op("Slice", ints(0), total))

    @property
    def starts(self) -> Wire:
        """Where each row's items start."""
        return self.counts.op("CumSum", 0, exclusive=1)

    @property
    def places(self) -> Wire:
        """Each item's position in its own row."""
        return positions(self.owners.op("Size")) - self.for_items(self.starts)

    def for_items(self, numbers: Wire) -> Wire:
        """Each row's number, for each of its items."""
        return looked_up(numbers, self.owners, 1)

    def expect(self, counts: Wire) -> None:
        """Fail unless each row has `counts` items. The interpreter then sees what they mean."""
        if counts is not self.counts:
            counts.builder.fail_if(~counts.equals(self.counts), "The numbers of items differ.")


@dataclass(frozen=True)
class Items:
    """A value with one ragged axis, on which `joined` holds the items of all the rows.

    narrow: the same before it was broadcast along its other axes, if it was.
    ascends: whether each row holds 0, 1, 2 and so on.
    """

    joined: Tensor
    runs: Runs
    narrow: Tensor | None = None
    ascends: bool = False

    @property
    def axis(self) -> int:
        return self.joined.shape.index(None)


def ragged_axis(shape: Shape) -> int:
    if shape.count(None) != 1:
        raise Unsupported(MIXES)
    return shape.index(None)


def beside(x: Tensor | Items, runs: Runs, back: int) -> Tensor:
    """`x`, ready to broadcast with items that lie on the axis `back`, counted from the end."""
    if isinstance(x, Items):
        if x.axis - x.joined.ndim != back:
            raise Unsupported(MIXES)
        runs.expect(x.runs.counts)
        return x.joined
    shape = (*[1] * (-back - x.ndim), *x.shape)
    if None in shape or shape[back] != 1:
        raise Unsupported(MIXES)
    if not x.varies:
        return x
    axis = len(shape) + back
    others = [size for i, size in enumerate(shape) if i != axis and size is not None]
    each = x.wire.reshape(x.wire.size(0), *others).op("Gather", runs.owners)
    spread = each.transpose(move_axes(len(shape), 0, 1, axis))
    return Tensor(spread, (*shape[:axis], None, *shape[axis + 1 :]))
