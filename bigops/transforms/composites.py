"""Replacing the operators that an import kept whole by their definitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from bigops.core.function import Function, inline
from bigops.core.ir import Node, Value
from bigops.primitives.control.composite import composite
from bigops.transforms.passes import Pass
from bigops.transforms.selections import selection

_WHOLE: Final = (composite, selection)


def expand_composites(
    function: Function, keep: Callable[[Node], bool] = lambda node: False
) -> Function:
    """`function` without composites and selections, at any depth, but for those to `keep`."""
    if not any(node.primitive in _WHOLE and not keep(node) for node in function.walk()):
        return function

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if node.primitive not in _WHOLE or keep(node):
            return None
        return inline(node.attrs["body"], inputs, lambda: rule)

    return Pass("expand composites", rule).over(function)
