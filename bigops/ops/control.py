"""Branches, loops and checks as modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops import functional as f
from bigops.core import tree
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Value
from bigops.core.leaves import as_values
from bigops.core.types import show_shape
from bigops.modules import Operation
from bigops.primitives.indexing import window

__all__ = ["Condition", "If"]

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
        x, compare = as_values(x, compare)
        compare = f.expand_dims(compare, range(x.ndim - compare.ndim))
        holds = f.all(_TESTS[self.function](self._window(x, compare), compare))
        return tree.map_leaves(self._padded, f.cond(holds, self.then_branch, self.else_branch, x))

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
        for axis, (start, length) in enumerate(zip(offset, f.shape(compare), strict=True)):
            fits = start + length <= f.shape(x)[axis]
            if isinstance(fits, Value):
                x = f.check(x, fits, f"Condition: {outside}")
            elif not fits:
                raise GraphError(outside)
            x = window(x, axis, start, length)
        return x

    def _padded(self, y: Value) -> Value:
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
        return f.pad(y, widths, {"string": "", "bytes": b""}.get(y.dtype, 0))


def _widths(option: str, given: Any) -> list[int]:
    array = np.atleast_1d(given)
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0):
        raise GraphError(f"{option} holds integers from 0, but got {given}.")
    return list(array.tolist())
