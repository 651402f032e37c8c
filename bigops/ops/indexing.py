"""Shapes and indexing. Sizes and indices may be constants, or differ from row to row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bigops import functional as f
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_values, constant, null
from bigops.core.types import normalise_axis
from bigops.modules import Operation
from bigops.ops.arguments import box, fold_if_constant, integers, require, sizes, whole, zero_of

__all__ = ["Gather", "OneHot", "Pad", "RangeOps", "Rank", "Slice", "Tile"]


@dataclass(frozen=True)
class Rank(Operation):
    """The number of axes of `x`, as int32."""

    def build(self, x: Value) -> Value:
        rank = constant(x.ndim, "int32")
        return f.cond(f.is_null(x), lambda: null(rank.type), lambda: rank)


@dataclass(frozen=True)
class Gather(Operation):
    """The entries of `x` at `indices` along `dim`, as ``numpy.take``."""

    dim: int = 0

    def build(self, x: Value, indices: Value) -> Value:
        return f.take(x, integers(indices, "the indices"), self.dim)


@dataclass(frozen=True)
class Slice(Operation):
    """`size` elements from `begin` on each axis. A size of -1 runs to the end."""

    begin: Sequence[int]
    size: Sequence[int]

    def build(self, x: Value) -> Value:
        starts = [whole("each begin", start) for start in sizes(self.begin, "begin", x.ndim)]
        wanted = zip(starts, sizes(self.size, "size", x.ndim), f.shape(x), strict=True)
        lengths = [full - start if size == -1 else size for start, size, full in wanted]
        problem = f"size {self.size} at {self.begin} does not fit in {x.type}. Take less."
        return box(self, x, starts, lengths, problem)


@dataclass(frozen=True)
class Tile(Operation):
    """`x` repeated by `multiples`, which has one entry for each axis."""

    def build(self, x: Value, multiples: Value) -> Value:
        times = sizes(multiples, "the multiples, one for each axis,", x.ndim)
        return f.tile(require(self, x, multiples >= 0, "a multiple cannot be negative."), times)


@dataclass(frozen=True)
class Pad(Operation):
    """`x` with ``(before, after)`` more elements on each axis: `paddings` is [rank, 2].

    `mode` is ``"CONSTANT"``, ``"REFLECT"``, ``"SYMMETRIC"``, ``"EDGE"`` or ``"WRAP"``.
    """

    mode: str = "CONSTANT"
    constant_value: Any = None

    def build(self, x: Value, paddings: Value) -> Value:
        widths = sizes(paddings, "the paddings, two for each axis,", 2 * x.ndim)
        if paddings.ndim == 2:
            paddings = f.ensure_shape(paddings, (x.ndim, 2))
        x = require(self, x, paddings >= 0, "a padding cannot be negative.")
        fill = zero_of(x) if self.constant_value is None else self.constant_value
        return f.pad(x, list(zip(widths[::2], widths[1::2], strict=True)), fill, self.mode.lower())


@dataclass(frozen=True)
class OneHot(Operation):
    """A new `axis` of size `depth`, with `on` at each id and `off` elsewhere.

    They default to float32 1 and 0. An id outside the depth gives all `off`.
    """

    axis: int = -1

    def build(self, ids: Value, depth: Value, on: Any = None, off: Any = None) -> Value:
        (count,) = sizes(depth, "the depth", 1)
        ids = require(self, integers(ids, "the ids"), count >= 0, "the depth cannot be negative.")
        hot = f.moveaxis(f.one_hot(ids, count, "bool"), -1, normalise_axis(self.axis, ids.ndim + 1))
        on = constant(1, "float32") if on is None else on
        return f.where(hot, on, zero_of(on) if off is None else off)


@dataclass(frozen=True)
class RangeOps(Operation):
    """`start`, `start + delta`, ... up to `limit`, which is left out."""

    def build(self, start: Value, limit: Value, delta: Any = 1) -> Value:
        bounds = as_values(start, limit, delta)
        if any(set(bound.shape) - {1, None} for bound in bounds):
            found = ", ".join(str(bound.type) for bound in bounds)
            raise GraphError(f"takes three single numbers, but got {found}.")
        start, limit, delta = (f.reshape(bound, ()) if bound.ndim else bound for bound in bounds)
        return fold_if_constant(
            f.arange(start, limit, require(self, delta, delta != 0, "delta cannot be 0."))
        )
