"""Ensembles of decision trees.

The attributes describe the nodes of all trees, one tree after another:

roots: int32[trees], each tree's first node.
feature: int32[nodes], the position that a node tests, or -1 for a leaf.
threshold: [nodes], of the operand's dtype.
equality: bool[nodes]. The test is ``x == threshold`` where true, and else ``x <= threshold``.
missing: bool[nodes], whether NaN passes the test.
children: int32[nodes, 2], the next node when the test passes and when it fails. Both come later in
    the same tree. A leaf has its row of `values` in the first place.
values: [rows, k], of the operand's dtype.
column: int32[trees]. A tree's leaves go to the k columns of the result that start here.
width: the number of columns in the result.
combine: how the trees' leaves meet in a column, in the trees' order.

These are optional:

sets: int32[nodes, 2], the start and the count of a node's categories in `members`. Where the count
    is not 0, the test is ``0 <= x < count and members[start + int(x)]``, and NaN goes by `missing`.
members: bool[total].
cover: float64[nodes], the weight of the training rows that reached a node. SHAP needs it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, NoReturn

import numpy as np

from bigops.core.errors import GraphError, check_choice
from bigops.core.interpreter import RowFailure
from bigops.core.ir import Primitive
from bigops.core.types import Array, TensorType, same_dtype

# Each way to combine leaves, and what a column holds before the first.
COMBINE: Final = {"sum": (np.add, 0.0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}
MAX_WIDTH: Final = 1 << 20
_WALKS: Final = 1 << 16  # Pairs of a row and a tree that NumPy follows at once.


def ranks(floats: Array) -> Array:
    """Integers in the same order. NumPy's own NaN comes last."""
    bits = (floats + 0).view(f"i{floats.itemsize}")  # The sum makes -0.0 equal to 0.0.
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


@dataclass(frozen=True)
class Forest:
    """The attributes of a `tree_ensemble` node."""

    roots: Array
    feature: Array
    threshold: Array
    equality: Array
    missing: Array
    children: Array
    values: Array
    column: Array
    width: int
    combine: str
    sets: Array | None = None
    members: Array | None = None
    cover: Array | None = None

    @cached_property
    def features(self) -> int:
        """How many a row must have."""
        return int(self.feature.max()) + 1

    @property
    def trees(self) -> Array:
        """The tree of each node."""
        return np.searchsorted(self.roots, np.arange(len(self.feature)), "right") - 1

    @property
    def proper(self) -> bool:
        """Whether each node but the roots has exactly one parent."""
        met = np.append(self.roots, self.children[self.feature >= 0])
        return bool((np.bincount(met, minlength=len(self.feature)) == 1).all())

    def check(self, dtype: str) -> None:
        """Compiled code trusts every index, so a damaged file has to be refused here."""
        check_choice("combine", self.combine, tuple(COMBINE))
        trees, nodes = np.size(self.roots), np.size(self.feature)
        expected = [
            ("roots", "int32", (trees,)),
            ("feature", "int32", (nodes,)),
            ("threshold", dtype, (nodes,)),
            ("equality", "bool", (nodes,)),
            ("missing", "bool", (nodes,)),
            ("children", "int32", (nodes, 2)),
            ("values", dtype, (*np.shape(self.values), 0, 0)[:2]),
            ("column", "int32", (trees,)),
        ]
        if self.sets is not None or self.members is not None:
            total = np.size(np.asarray(self.members))
            expected += [("sets", "int32", (nodes, 2)), ("members", "bool", (total,))]
        if self.cover is not None:
            expected.append(("cover", "float64", (nodes,)))
        for name, kind, shape in expected:
            array = getattr(self, name)
            fits = isinstance(array, np.ndarray) and (array.dtype, array.shape) == (kind, shape)
            _require(fits and array.size > 0, f"{name} must be {kind}{list(shape)}, and not empty")
        ends = np.append(self.roots[1:], nodes)
        _require(self.roots[0] == 0 and (self.roots < ends).all(), "the roots must ascend from 0")
        inner = np.flatnonzero(self.feature >= 0)
        after, end = self.children[inner], np.repeat(ends, ends - self.roots)[inner]
        _require(
            ((inner[:, None] < after) & (after < end[:, None])).all(),
            "a node's children must come after it, in the same tree",
        )
        _require(not np.isnan(self.threshold[inner]).any(), "a threshold cannot be NaN")
        rows, (count, k) = self.children[self.feature < 0, 0], self.values.shape
        _require(((rows >= 0) & (rows < count)).all(), "each leaf must name a row of values")
        _require(
            type(self.width) is int and self.width <= MAX_WIDTH,
            f"width must be an integer of at most {MAX_WIDTH}",
        )
        _require(
            self.column.min() >= 0 and int(self.column.max()) + k <= self.width,
            "each tree's columns must lie within the width",
        )
        if self.sets is not None and self.members is not None:
            _require(
                self.sets.min() >= 0 and self.sets.sum(1, np.int64).max() <= len(self.members),
                "each set must lie within the members",
            )
        if self.cover is not None:
            _require(((self.cover >= 0) & (self.cover < np.inf)).all(), "a cover must be a weight")

    def passes(self, at: Array, found: Array) -> Array:
        """Whether each of `found` passes the test of its node in `at`."""
        threshold = self.threshold.take(at)
        passes: Array = found <= threshold
        if self._any_equality:
            passes &= ~self.equality.take(at) | (found == threshold)
        if self.sets is not None and self.members is not None:
            start, count = self.sets[:, 0][at], self.sets[:, 1][at]
            inside = (found >= 0) & (found < count)
            member = self.members.take(np.where(inside, found, 0).astype(np.int32) + start * inside)
            passes = np.where(count > 0, inside & member, passes)
        if (nan := np.isnan(found)).any():
            passes |= nan & self.missing.take(at)
        return passes

    @cached_property
    def _any_equality(self) -> bool:
        return bool(self.equality.any())

    def leaves(self, x: Array) -> Array:
        """For each tree and each row of the matrix `x`, the row of `values` that it reaches."""
        reached = np.repeat(self.roots, len(x))
        walking = np.flatnonzero(self.feature[reached] >= 0)
        at, starts, cells = reached[walking], walking % len(x) * x.shape[1], x.reshape(-1)
        while len(at):
            passes = self.passes(at, cells.take(starts + self.feature.take(at)))
            at = self.children.take(2 * at + ~passes)
            if not (going := self.feature.take(at) >= 0).all():
                reached[walking] = at
                walking, at, starts = walking[going], at[going], starts[going]
        rows: Array = self.children[reached, 0]
        return rows.reshape(len(self.roots), len(x))


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise GraphError(f"{rule}. The ensemble is damaged: export it again.")


def shortage(forest: Forest, size: int | str) -> str:
    return f"the trees read {forest.features} features, but a row has {size}."


def _ensemble_type(x: TensorType, **attrs: Any) -> TensorType:
    forest = Forest(**attrs)
    forest.check(same_dtype(x, among=("float32", "float64")))
    if not x.shape:
        raise GraphError(f"needs a vector of features, but got {x}.")
    if x.shape[-1] is not None and x.shape[-1] < forest.features:
        raise GraphError(shortage(forest, x.shape[-1]))
    return TensorType(x.dtype, (*x.shape[:-1], forest.width))


def _ensemble(x: Array, *, prepared: Forest, **_: Any) -> Array:
    forest = prepared
    if x.shape[-1] < forest.features:
        raise RowFailure(np.ones(1, bool), f"tree_ensemble: {shortage(forest, x.shape[-1])}")
    (combine, start), k = COMBINE[forest.combine], forest.values.shape[1]
    result = np.full((*x.shape[:-1], forest.width), start, x.dtype)
    scores = result.reshape(-1, forest.width)
    matrix, step = x.reshape(len(scores), x.shape[-1]), max(256, _WALKS // len(forest.roots))
    for first in range(0, len(matrix), step):
        leaves = forest.leaves(matrix[first : first + step])
        # Tree by tree: another order would round differently, and could turn a tied vote.
        for column, rows in zip(forest.column.tolist(), leaves, strict=True):
            part = scores[first : first + step, column : column + k]
            combine(part, forest.values.take(rows, axis=0), out=part)
    return result


def _no_gradient(*values: Any, **attrs: Any) -> NoReturn:
    raise GraphError(
        "Decision trees have no gradient: their score moves in steps. Use bo.attributions to see "
        "what each feature adds, or wrap the trees' result in bo.stop_gradient."
    )


# Features on the last axis go in, and `width` scores come out in their place.
tree_ensemble: Final = Primitive(
    "tree_ensemble", _ensemble_type, _ensemble, _no_gradient, prepare=Forest
)
