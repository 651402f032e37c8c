"""Reductions and ranking.

Axes decide the result's rank, so they are constants: in the Table, or as the option `axis`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bigops import functional as f
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.table import T, Table
from bigops.core.types import NUMBER, normalise_axis, same_dtype
from bigops.modules import Operation
from bigops.ops import arguments
from bigops.ops.arguments import check_rows, fold_if_constant, integers, require, whole
from bigops.primitives.shape.indexing import scatter

__all__ = ["All", "Any", "ArgMax", "InTopK", "Max", "Prod", "SegmentSum", "Sum", "TopK"]


@dataclass(frozen=True)
class All(Operation):
    """Whether every element is true over `axes`, or over all if they are left out."""

    keep_dim: bool = False
    start_from_zero: bool = True
    axis: int | Sequence[int] | None = None

    def build(self, x: Value, axes: Value | None = None) -> Value:
        over = arguments.axes(axes, self.axis, self.start_from_zero)
        return f.all(x, over, keepdims=self.keep_dim)


@dataclass(frozen=True)
class Any(Operation):
    """Whether some element is true over `axes`, or over all if they are left out."""

    keep_dim: bool = False
    start_from_zero: bool = True
    axis: int | Sequence[int] | None = None

    def build(self, x: Value, axes: Value | None = None) -> Value:
        over = arguments.axes(axes, self.axis, self.start_from_zero)
        return f.any(x, over, keepdims=self.keep_dim)


@dataclass(frozen=True)
class Sum(Operation):
    """The sum over `axes`, or over all if they are left out. Integers give int64."""

    keep_dims: bool = False
    start_from_zero: bool = True
    axis: int | Sequence[int] | None = None

    def build(self, x: Value, axes: Value | None = None) -> Value:
        over = arguments.axes(axes, self.axis, self.start_from_zero)
        return f.sum(x, over, keepdims=self.keep_dims)


@dataclass(frozen=True)
class Max(Operation):
    """The largest element over `axes`, or over all if they are left out."""

    keep_dims: bool = False
    start_from_zero: bool = True
    axis: int | Sequence[int] | None = None

    def build(self, x: Value, axes: Value | None = None) -> Value:
        over = arguments.axes(axes, self.axis, self.start_from_zero)
        return f.max(x, over, keepdims=self.keep_dims)


@dataclass(frozen=True)
class Prod(Operation):
    """The product along `axis`. Integers give int64."""

    axis: int = 0
    keep_dim: bool = False

    def build(self, x: Value) -> Value:
        return f.prod(x, self.axis, keepdims=self.keep_dim)


@dataclass(frozen=True)
class ArgMax(Operation):
    """The int32 position of the first largest element along `axis`, or in the flattened tensor."""

    axis: int | None = None

    def build(self, x: Value, axis: Value | None = None) -> Value:
        return f.cast(f.argmax(x, arguments.one_axis(axis, self.axis)), "int32")


@dataclass(frozen=True)
class TopK(Operation):
    """``T(values, int32 positions)`` of the `k` largest along `dim`, or smallest with `increase`.

    They always come sorted, with ties in their original order. NaN counts as largest.

    >>> TopK(2).forward([3, 9, 4])
    T(array([9, 4]), array([1, 2], dtype=int32))
    """

    k: int
    sorted: bool = True
    start_index: int = 0
    dim: int = -1
    increase: bool = False

    def build(self, x: Value) -> Table:
        k, axis = whole("k", self.k), normalise_axis(self.dim, x.ndim)
        problem = f"k={k} is more than axis {axis} of {x.type} holds. Use a smaller k."
        x = require(self, x, k <= f.shape(x)[axis], problem)
        best = f.top_k(x, k, axis, largest=not self.increase).indices
        best = f.ensure_shape(best, (*x.shape[:axis], k, *x.shape[axis + 1 :]))
        return T(f.take_along_axis(x, best, axis), f.cast(best, "int32") + self.start_index)


@dataclass(frozen=True)
class InTopK(Operation):
    """Whether fewer than `k` of `scores` [..., classes] strictly beat that of `targets` [...]."""

    k: int
    start_from_zero: bool = True

    def build(self, scores: Value, targets: Value) -> Value:
        if targets.ndim != scores.ndim - 1:
            raise GraphError(
                f"takes a target for each vector of scores, but got {scores.type} and "
                f"{targets.type}. Give the targets one axis less."
            )
        ids = integers(targets, "the targets") - int(not self.start_from_zero)
        ids = f.expand_dims(f.ensure_shape(ids, scores.shape[:-1]), -1)
        inside = (ids >= 0) & (ids < f.shape(scores)[-1])
        ids = check_rows(self, ids, inside, "a target is not one of the classes.")
        return f.sum(scores > f.take_along_axis(scores, ids), -1) < whole("k", self.k)


@dataclass(frozen=True)
class SegmentSum(Operation):
    """Entry i is the sum of the entries of `x` whose id is i. The ids are sorted, from 0."""

    def build(self, x: Value, ids: Value) -> Value:
        dtype = same_dtype(x.type, among=NUMBER)
        if not x.ndim or ids.ndim != 1:
            raise GraphError(f"takes one id for each entry of {x.type}, but got {ids.type}.")
        ids, length = integers(ids, "the ids"), f.shape(x)[0]
        x = require(self, x, f.shape(ids)[0] == length, "needs one id for each entry.")
        problem = "the ids must be sorted, from 0."
        count = fold_if_constant(f.max(f.concat([[-1], ids])) + 1)
        x = check_rows(self, x, ids >= f.concat([[0], ids])[:-1], problem)
        return scatter(f.full((count, *f.shape(x)[1:]), 0, dtype), x, ids, axis=0, mode="add")
