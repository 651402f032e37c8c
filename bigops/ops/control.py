"""Branches, loops and checks as modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Final

import numpy as np

from bigops import functional as f
from bigops.core import tree
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Value
from bigops.core.leaves import as_values, null
from bigops.core.table import T, Table
from bigops.core.types import show_shape
from bigops.modules import Operation
from bigops.ops.arguments import box, check_takes, whole, zero_of

__all__ = ["Assert", "Case", "Condition", "If", "Merge", "Select", "Switch", "While"]

Branch = Callable[..., Any]
_TESTS: Final = {"equal": f.equal, "greater": f.greater, "less": f.less}


@dataclass(frozen=True)
class If(Operation):
    """``then_branch(*operands)`` where the predicate holds, else ``else_branch(*operands)``.

    The branch that a row does not take never runs on that row.

    >>> import bigops as bo
    >>> float(If(bo.sqrt, bo.negative).forward(bo.T(False, -4.0)))
    4.0
    """

    then_branch: Branch
    else_branch: Branch

    def build(self, predicate: Value, *operands: Any) -> Any:
        check_takes(len(operands), self.then_branch, self.else_branch)
        return f.cond(predicate, self.then_branch, self.else_branch, *operands)


@dataclass(frozen=True)
class Condition(Operation):
    """clDNN's condition: a branch on `x`, chosen by comparing a window of it with `compare`.

    The window has the shape of `compare` and starts at `offset`, which has one entry per axis.
    The then branch runs when all its elements are ``"equal"``, ``"greater"`` or ``"less"``.
    `output_padding` puts zeros around the result: a width, or for each axis a width or a
    ``(before, after)`` pair.

    >>> import bigops as bo
    >>> Condition(bo.negative, bo.abs, "greater", offset=(1,)).forward(bo.T([1, 5, 7], [4, 6]))
    array([-1, -5, -7])
    """

    then_branch: Branch
    else_branch: Branch
    function: str = "equal"
    offset: Sequence[int] | None = None
    output_padding: int | Sequence[int | Sequence[int]] | None = None

    def __post_init__(self) -> None:
        check_choice("function", self.function, tuple(_TESTS))

    def build(self, x: Value, compare: Value) -> Any:
        check_takes(1, self.then_branch, self.else_branch)
        x, compare = as_values(x, compare)
        compare = f.expand_dims(compare, range(x.ndim - compare.ndim))
        holds = f.all(_TESTS[self.function](self._window(x, compare), compare))
        return tree.map_leaves(
            self._pad_result, f.cond(holds, self.then_branch, self.else_branch, x)
        )

    def _window(self, x: Value, compare: Value) -> Value:
        offset = [0] * x.ndim if self.offset is None else _widths("offset", self.offset)
        if np.shape(offset) != (x.ndim,):
            raise GraphError(f"offset={self.offset} needs one entry for each axis of {x.type}.")
        outside = (
            f"a window of shape {show_shape(compare.shape)} at offset {offset} does not fit in "
            f"the input of shape {show_shape(x.shape)}. Use a smaller compare tensor or offset."
        )
        if compare.ndim > x.ndim:
            raise GraphError(outside)
        return box(self, x, offset, f.shape(compare), outside)

    def _pad_result(self, y: Value) -> Value:
        given = self.output_padding
        if given is None:
            return y
        per_axis = given if isinstance(given, Sequence | np.ndarray) else [given] * y.ndim
        widths = [_widths("output_padding", w if np.ndim(w) else (w, w)) for w in per_axis]
        if len(widths) != y.ndim or any(np.shape(pair) != (2,) for pair in widths):
            raise GraphError(
                f"output_padding={given} needs a width or a (before, after) pair for each axis of "
                f"the result, {y.type}."
            )
        return f.pad(y, widths, zero_of(y))


def _widths(option: str, given: Any) -> list[int]:
    array = np.atleast_1d(given)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0):
        raise GraphError(f"{option} holds integers from 0, but got {given}.")
    return list(array.tolist())


@dataclass(frozen=True)
class Case(Operation):
    """``branches[index](*operands)``. Any other index takes `default`, or makes a bad row."""

    branches: Sequence[Branch]
    default: Branch | None = None

    def build(self, index: Value, *operands: Any) -> Any:
        check_takes(len(operands), *self.branches, self.default)
        return f.switch(index, list(self.branches), *operands, default=self.default)


@dataclass(frozen=True)
class Select(Operation):
    """All of `if_true` or all of `if_false`, by one boolean. They may be Tables."""

    def build(self, predicate: Value, if_true: Any, if_false: Any) -> Any:
        return f.cond(predicate, lambda: if_true, lambda: if_false)


@dataclass(frozen=True)
class Switch(Operation):
    """Sends `data` down one of two edges: entry 1 if the predicate is false, entry 2 if true.

    The other edge is null for that row, so nothing that reads it runs. `Merge` joins them again.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> negative, positive = Switch()(x, x > 0)
    >>> y = Merge()(-negative, bo.sqrt(positive))
    >>> bo.Graph([x], {"y": y}).run({"x": [-2, 9]})["y"].tolist()
    [2.0, 3.0]
    """

    def build(self, data: Any, predicate: Value) -> Table:
        dead = tree.map_leaves(lambda leaf: null(leaf.type), data)
        edges: Table = f.cond(predicate, lambda: T(dead, data), lambda: T(data, dead))
        return edges


@dataclass(frozen=True)
class Merge(Operation):
    """The one entry that is not null. Two make a bad row, and none gives null."""

    def build(self, first: Any, *others: Any) -> Any:
        edges = (first, *others)
        if len(outlines := {tree.outline(edge) for edge in edges}) > 1:
            found = " and ".join(sorted(outlines))
            raise GraphError(f"the edges must carry the same structure, not {found}.")
        groups = zip(*map(tree.leaves, edges), strict=True)
        return tree.refill(first, (_merge_edges(as_values(*group)) for group in groups))


def _merge_edges(edges: Sequence[Value]) -> Value:
    if not all(edge.type.fits(edges[0].type) for edge in edges):
        found = " and ".join(str(edge.type) for edge in edges)
        raise GraphError(f"the edges must carry one type, but got {found}. Cast or reshape one.")
    arrived = reduce(f.add, (f.cast(~f.is_null(edge), "int32") for edge in edges))
    problem = "Merge: more than one input arrived. Feed each from its own side of a Switch."
    return f.check(reduce(f.fill_null, edges), arrived <= 1, problem)


@dataclass(frozen=True)
class While(Operation):
    """Applies `body` to the state, a tensor or a Table, while `condition` holds.

    Both get the state's entries as arguments. Each row stops on its own, and is bad if it is still
    going after `max_iterations`. A condition on ``bo.rows`` values alone runs on the driver.

    >>> int(While(lambda x: x < 10, lambda x: x + 1).forward(1))
    10
    """

    condition: Branch
    body: Branch
    max_iterations: int = 10_000

    def apply(self, input: Any) -> Any:
        state = tuple(input) if isinstance(input, Table) else input
        check_takes(len(input) if isinstance(input, Table) else 1, self.condition, self.body)
        limit = whole("max_iterations", self.max_iterations)
        return tree.refill(
            input, tree.leaves(f.while_loop(self.condition, self.body, state, limit))
        )


@dataclass(frozen=True)
class Assert(Operation):
    """`data`, or else the condition, where all of the condition holds. Other rows are bad."""

    message: str = "the condition does not hold."

    def build(self, condition: Value, data: Any = None) -> Any:
        passed = condition if data is None else data
        return tree.map_leaves(lambda x: f.check(x, condition, f"Assert: {self.message}"), passed)
