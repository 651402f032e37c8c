"""A region as loops over a block of rows, and those loops as Python source for numba.

Each operation joins the earliest loop of its shape that can have its operands. A value that stays
within its loop is a local variable. One that another loop reads goes through a buffer, and a block
has so few rows that the buffers stay in the cache. Views are strides over a buffer.

The source holds only names and numbers made here, and the expressions of `lowering`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, Literal

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.types import Array

Sizes = tuple[int, ...]

_BLOCK: Final = 2048  # Elements of the largest tensor in one block of rows.
_NARROW: Final = 32  # A shorter inner loop does not fill the vector registers.
_SHUFFLED: Final = 8  # Up to this width, LLVM vectorises across rows with shuffles.
_UNROLLED: Final = 64  # LLVM unrolls a shorter loop whose length it knows.
_HEADER: Final = """\
import numpy as np
from numpy import float32, float64, int8, int16, int32, int64, uint8, uint64
from bigops.backends.numba.scalars import (
    exp, from_rank, load, loose_add, loose_multiply, select, store, to_rank
)
"""


def type_name(dtype: str) -> str:
    return "np.bool_" if dtype == "bool" else dtype


def contiguous(shape: Sizes) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False)
class Buffer:
    """Memory with `size` elements for each row, or in all if it is shared."""

    number: int
    dtype: str
    size: int
    role: Literal["input", "shared", "scratch", "output"]
    level: int = -1  # It is complete once the loops of this level have run.
    loop: Loop | None = None  # Where each element is a local variable too.
    loaded: bool = False


@dataclass(frozen=True)
class View:
    """One row's view of a buffer."""

    buffer: Buffer
    shape: Sizes
    strides: Sizes
    offset: int = 0

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    def broadcast_to(self, shape: Sizes) -> View:
        own = [step * (size > 1) for size, step in zip(self.shape, self.strides, strict=True)]
        return replace(self, shape=shape, strides=(*[0] * (len(shape) - len(own)), *own))

    def drop_unit_axes(self) -> View:
        kept = [axis for axis, size in enumerate(self.shape) if size != 1]
        return self.with_axes(kept)

    def with_axes(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(part[i] for i in axes) for part in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def slice_axis(self, axis: int, chosen: range) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(chosen), strides[axis] * chosen.step
        offset = self.offset + chosen.start * self.strides[axis]
        return View(self.buffer, tuple(shape), tuple(strides), offset)

    @property
    def dense(self) -> bool:
        return (bare := self.drop_unit_axes()).strides == contiguous(bare.shape)

    @property
    def whole(self) -> bool:
        return self.dense and math.prod(self.shape) == self.buffer.size


@dataclass(frozen=True)
class Assignment:
    """``target = expression(operands)``, on tensors of the loop's shape.

    A step that `folds` has the target's old value as its first operand. One without a target finds
    bad rows.
    """

    expression: str
    operands: tuple[View, ...]
    target: View | None
    folds: bool = False


@dataclass(eq=False)
class Loop:
    level: int
    shape: Sizes
    group: str
    steps: list[Assignment] = field(default_factory=list)

    def holds(self, tensor: View) -> bool:
        """Whether the tensor's current element is a local variable here."""
        return tensor.buffer.loop is self and tensor.shape == self.shape and tensor.whole


class Program:
    """Collects operations, and writes ``kernel(rows, *outputs, *inputs, *constants)``.

    The kernel returns whether a row is bad. If the sizes are not `fixed` they are among the
    constants, so that one kernel serves ragged rows of many lengths.
    """

    def __init__(self, fixed: bool) -> None:
        self._fixed = fixed
        self._buffers: list[Buffer] = []
        self._loops: dict[tuple[int, Sizes, str], Loop] = {}
        self._inputs: list[Buffer] = []
        self._outputs: list[Buffer] = []
        self._pools: dict[str, tuple[Buffer, list[Array]]] = {}

    def _new(self, dtype: str, shape: Sizes) -> View:
        self._buffers.append(Buffer(len(self._buffers), dtype, math.prod(shape), "scratch"))
        return View(self._buffers[-1], shape, contiguous(shape))

    def input(self, dtype: str, shape: Sizes, shared: bool) -> View:
        tensor = self._new(dtype, shape)
        tensor.buffer.role = "shared" if shared else "input"
        self._inputs.append(tensor.buffer)
        return tensor

    def constant(self, array: Array) -> View:
        """Constants are data, one array for each dtype, so a retrained model keeps its kernel."""
        if (dtype := array.dtype.name) not in self._pools:
            self._pools[dtype] = self._new(dtype, (0,)).buffer, []
        buffer, arrays = self._pools[dtype]
        arrays.append(array.reshape(-1))
        buffer.role, buffer.size = "shared", buffer.size + array.size
        return View(buffer, array.shape, contiguous(array.shape), buffer.size - array.size)

    def output(self, tensor: View) -> None:
        if tensor.buffer.role != "scratch" or not tensor.whole:
            tensor = self.map("{0}", tensor.dtype, tensor)
        tensor.buffer.role = "output"
        self._outputs.append(tensor.buffer)

    def map(self, expression: str, dtype: str, *operands: View, costly: bool = False) -> View:
        """An elementwise operation. A `costly` one is worth a flat loop of its own."""
        target = self._new(dtype, np.broadcast_shapes(*(operand.shape for operand in operands)))
        step = Assignment(expression, operands, target)
        target.buffer.loop = self._place(step, target.shape, "costly" * costly)
        return target

    def fail_where(self, expression: str, *operands: View) -> None:
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        self._place(Assignment(expression, operands, None), shape)

    def reduce(self, expression: str, start: object, x: View, axes: Sequence[int]) -> View:
        """Fold `axes` with ``expression(total, element)``. They stay, with size 1."""
        target = self._new(x.dtype, tuple(1 if i in axes else n for i, n in enumerate(x.shape)))
        self._place(
            Assignment("{0}", (self.constant(np.array(start, x.dtype)),), target), target.shape
        )
        self._place(Assignment(expression, (target, x), target, folds=True), x.shape, "fold")
        return target

    def reshape(self, x: View, shape: Sizes) -> View:
        if math.prod(shape) != math.prod(x.shape):  # Kernels check no index, so views must fit.
            raise GraphError(f"a tensor of shape {x.shape} cannot be read as {shape}.")
        bare = x.drop_unit_axes()
        if bare.shape == tuple(size for size in shape if size != 1):
            steps = iter(bare.strides)
            return replace(x, shape=shape, strides=tuple(n != 1 and next(steps) for n in shape))
        dense = x if x.dense else self.map("{0}", x.dtype, x)
        return replace(dense, shape=shape, strides=contiguous(shape))

    def concat(self, parts: Sequence[View], axis: int, shape: Sizes) -> View:
        target, start = self._new(parts[0].dtype, shape), 0
        for part in parts:
            place = target.slice_axis(axis, range(start, start := start + part.shape[axis]))
            self._place(Assignment("{0}", (part,), place), part.shape)
        return target

    def _place(self, step: Assignment, shape: Sizes, group: str = "") -> Loop:
        operands = tuple(operand.broadcast_to(shape).drop_unit_axes() for operand in step.operands)
        target = step.target and step.target.broadcast_to(shape).drop_unit_axes()
        shape = operands[0].shape
        # Narrow rows vectorise only as one flat loop, which a fold or a broadcast would break up.
        group = group if shape and shape[-1] < _NARROW else ""

        def earliest(tensor: View) -> int:
            loop = tensor.buffer.loop
            return tensor.buffer.level + (not (loop and loop.group == group and loop.holds(tensor)))

        key = max(map(earliest, operands)), shape, group
        loop = self._loops.setdefault(key, Loop(*key))
        loop.steps.append(replace(step, operands=operands, target=target))
        for operand in operands:
            operand.buffer.loaded |= not loop.holds(operand)
        if target:
            target.buffer.level = max(target.buffer.level, loop.level)
        return loop

    def finish(self) -> tuple[str, list[Array]]:
        """The source, and the constants to call it with."""
        loops = sorted(self._loops.values(), key=lambda loop: loop.level)
        block = self._number(max(1, _BLOCK // max(math.prod(loop.shape) for loop in loops)))
        lines = ["bad = False"]
        for buffer in self._buffers:
            if buffer.role == "scratch" and _needs_store(buffer):
                size = f"{block} * {self._number(buffer.size)}"
                lines.append(f"b{buffer.number} = np.empty({size}, {type_name(buffer.dtype)})")
        block = block if len(loops) > 1 else "rows"
        lines += [
            f"for first in range(0, rows, {block}):",
            f"    count = min({block}, rows - first)",
        ]
        lines += [f"    {line}" for loop in loops for line in self._nest(loop)]
        lines.append("return bad")
        params = [*self._outputs, *self._inputs, *(buffer for buffer, _ in self._pools.values())]
        head = f"def kernel(rows, {', '.join(f'b{buffer.number}' for buffer in params)}):"
        source = "\n    ".join([f"{_HEADER}\n{head}", *lines]) + "\n"
        return source, [np.concatenate(arrays) for _, arrays in self._pools.values()]

    def _number(self, number: int, hidden: bool = False) -> str:
        if self._fixed and not hidden:
            return str(int(number))
        cell = self.constant(np.array(number, np.int64))
        return f"load(b{cell.buffer.number}, {cell.buffer.number}, {cell.offset})"

    def _nest(self, loop: Loop) -> Iterator[str]:
        targets = [step.target for step in loop.steps if step.target]
        tensors = [t for step in loop.steps for t in step.operands if not loop.holds(t)]
        tensors += [target for target in targets if _needs_store(target.buffer)]
        steps = {t: (t.buffer.size * (t.buffer.role != "shared"), *t.strides) for t in tensors}
        # Axis 0 is the rows. An axis merges into the next where every tensor runs on without a gap.
        extents, axes = ["count"], [0]
        for axis, size in enumerate(loop.shape, 1):
            if all(step[axis - 1] == step[axis] * size for step in steps.values()):
                extents[-1], axes[-1] = f"{extents[-1]} * {self._number(size)}", axis
            else:
                extents.append(self._number(size))
                axes.append(axis)

        inmost = math.prod(loop.shape[axes[-2] :]) if len(axes) > 1 else 0
        if self._fixed and _SHUFFLED < inmost < _UNROLLED:
            # Unrolled, it would run as scalars or as slow gathers across the rows.
            extents[-1] = self._number(inmost, hidden=True)

        def cell(tensor: View) -> str:
            buffer = tensor.buffer
            terms = [(f"i{axis}", steps[tensor][axis]) for axis in axes]
            terms += [("first", buffer.size * (buffer.role in ("input", "output")))]
            index = [
                name if step == 1 else f"{name} * {self._number(step)}"
                for name, step in [*terms, ("1", tensor.offset)]
                if step
            ]
            return f"b{buffer.number}, {buffer.number}, {' + '.join(index) or 0}"

        before: list[str] = []
        inside: list[str] = []
        after: list[str] = []
        names: dict[View, str] = {}
        for step in loop.steps:
            for operand in step.operands:
                if operand not in names:
                    names[operand] = f"v{len(names)}"
                    moves = steps[operand][axes[-1]]
                    line = f"{names[operand]} = load({cell(operand)})"
                    (inside if moves else before).append(line)
            value = step.expression.format(*(names[operand] for operand in step.operands))
            if not (target := step.target):
                inside.append(f"bad |= {value}")
                continue
            name = names.setdefault(target, f"v{len(names)}")
            inside.append(f"{name} = {type_name(target.dtype)}({value})")
            if _needs_store(target.buffer):
                still = step.folds and not steps[target][axes[-1]]
                (after if still else inside).append(f"store({cell(target)}, {name})")
        *outer, inner = (f"for i{a} in range({n}):" for a, n in zip(axes, extents, strict=True))
        yield from ("    " * depth + line for depth, line in enumerate(outer))
        for line in [*before, inner, *(f"    {line}" for line in inside), *after]:
            yield "    " * len(outer) + line


def _needs_store(buffer: Buffer) -> bool:
    return buffer.role == "output" or buffer.loaded or not buffer.loop
