"""Where the rows are in an ONNX value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bigops.backends.onnx.builder import Builder, RowByRow, Wire
from bigops.core.types import Shape


@dataclass(frozen=True)
class Tensor:
    """A wire that holds a tensor of `shape` for each row, in one of three layouts.

    uniform: the tensor itself, the same for every row. Constants and the sizes of axes are.
    stacked: ``[rows, *shape]``, for which `lead` is 1.
    folded: ``[rows, *shape[1:]]``, where the shape starts with 1. That gives an imported model its
        batch axis back, and ONNX Runtime the ranks that its fusions look for.
    """

    wire: Wire
    shape: Shape
    varies: bool = False
    lead: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def rank(self) -> int:
        """The wire's number of axes."""
        return self.ndim + self.lead

    @property
    def builder(self) -> Builder:
        return self.wire.builder

    def holding(self, wire: Wire) -> Tensor:
        """Another wire in the same layout."""
        return replace(self, wire=wire)

    def stacked(self) -> Tensor:
        """Not folded."""
        if self.lead or not self.varies:
            return self
        return replace(self, wire=self.wire.unsqueeze(1), lead=1)

    def along(self, *axes: int) -> Tensor:
        """Ready for work along `axes`: folded, if that leaves them alone."""
        if 0 in axes or self.shape[:1] != (1,):
            return self.stacked()
        return replace(self, wire=self.wire.squeeze(1), lead=0) if self.lead else self

    def axes(self, axes: Sequence[int]) -> list[int]:
        """A row's axes, as axes of the wire."""
        return [axis + self.lead for axis in axes]

    def at_rank(self, rank: int) -> Wire:
        """The wire, ready to broadcast with others that have `rank` axes, rows first."""
        if not self.varies:
            return self.wire
        if rank < self.rank:
            return self.along().wire
        return self.wire.unsqueeze(*range(1, 1 + rank - self.rank))

    def for_rows(self, count: Wire) -> Tensor:
        """Stacked, with a uniform tensor repeated `count` times."""
        if self.varies:
            return self.stacked()
        repeats = self.builder.vector(count, *[1] * self.ndim)
        return stack_rows(self.wire.op("Expand", repeats), self.shape)

    def size(self, axis: int) -> int | Wire:
        """The size of one of a row's axes, as a part for `Builder.vector`."""
        size = self.shape[axis]
        return self.wire.size(axis + self.lead) if size is None else size

    def uniform(self) -> Wire:
        """The wire of a value that decides a shape, which all rows must agree on."""
        if not self.varies:
            return self.wire
        if self.builder.portable:
            raise RowByRow("a shape depends on the row's data.")
        rows = self.stacked().wire
        first = rows.op("Gather", self.builder.constant(0, "int64"))
        self.builder.fail_if(~rows.equals(first), "The rows differ in shape.")
        return first


def stack_rows(wire: Wire, shape: Shape = ()) -> Tensor:
    return Tensor(wire, shape, varies=True, lead=1)


def row_count(*tensors: Tensor) -> Wire | None:
    """The number of rows as a vector of one element, unless all of `tensors` are uniform."""
    return next((x.wire.size(0) for x in tensors if x.varies), None)


def align_wires(*tensors: Tensor) -> tuple[list[Wire], Tensor]:
    """Wires that broadcast as the rows' tensors do, and a tensor in the layout of the result."""
    ndim, varies = max(x.ndim for x in tensors), any(x.varies for x in tensors)
    folds = ndim > 0 and all(x.shape[0] == 1 for x in tensors if x.ndim == ndim)
    lead = int(varies and not folds)
    wires = [x.at_rank(ndim + lead) for x in tensors]
    return wires, Tensor(wires[0], (1 if folds else None,) * ndim, varies, lead)


def row_by_row(build: Callable[..., Sequence[Tensor]], *operands: Tensor) -> Sequence[Tensor]:
    """Apply `build` to each row alone, in a Loop. Its operands are then all uniform."""
    count = row_count(*operands)
    if count is None:
        return build(*operands)
    shapes: list[Shape] = []

    def step(i: Wire, going: Wire) -> Any:
        rows = (
            Tensor(x.stacked().wire.op("Gather", i), x.shape) if x.varies else x for x in operands
        )
        results = build(*rows)
        shapes.extend(result.shape for result in results)
        return going, *(result.wire for result in results)

    wires = count.builder.loop(count.squeeze(0), None, [], step)
    return [stack_rows(wire, shape) for wire, shape in zip(wires, shapes, strict=True)]
