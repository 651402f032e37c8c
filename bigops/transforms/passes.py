"""Rewrites that have a name, and whose every replacement is checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from bigops.core.errors import BigOpsError, GraphError
from bigops.core.function import Function, Rewrite, rewrite
from bigops.core.ir import Node, Value


@dataclass(frozen=True)
class Pass:
    """A `Rewrite` that is blamed by `name` if it raises, or changes the type of a result.

    A replacement may know more than the original: the size of a ragged axis, or that all rows
    share it.
    """

    name: str
    rule: Rewrite

    def __call__(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        try:
            results = self.rule(node, inputs)
        except (GraphError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            self._fail(node, f"{type(error).__name__}: {error}", error)
        if results is not None and not (
            len(results) == len(node.outputs) and all(map(_stands_for, results, node.outputs))
        ):
            self._fail(node, f"it gave {list(results)}")
        return results

    def over(self, function: Function) -> Function:
        """`function` after this pass, in its branches and loops too."""
        return rewrite(function, lambda: self)

    def _fail(self, node: Node, what: str, cause: Exception | None = None) -> NoReturn:
        raise BigOpsError(
            f"The pass {self.name!r} failed on {node!r}: {what}. "
            "This is a fault in bigops: please report it."
        ) from cause


def _stands_for(new: Value, old: Value) -> bool:
    return new.type == old.type or new.type.fits(old.type)
