"""Every rule, by the name of its TensorFlow operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Final

from bigops import ops
from bigops.core.errors import ModelError
from bigops.interop.adapters import Rule
from bigops.interop.tensorflow import frames, graphs, lists, plans, state
from bigops.interop.tensorflow.operators import arithmetic, images, indexing, shapes, text

RULES: Final[dict[str, Rule]] = {
    op: rule
    for family in (arithmetic, shapes, indexing, images, text, lists)
    for op, rule in family.RULES.items()
}


def register(op: str, rule: Rule, outputs: Sequence[str] | None = None) -> None:
    """Import the operator `op` by `rule`, in place of any other rule.

    If it has several outputs, give their names in order: TensorFlow's functions refer to them so.
    """
    if not isinstance(rule, Rule):
        raise ModelError(f"register takes a Rule, but got {rule!r}. Wrap it: Rule(function, ...).")
    RULES[op] = rule
    if outputs is not None:
        graphs.OUTPUTS[op] = tuple(outputs)


def operator_names() -> list[str]:
    """The names of all the operators that can be imported."""
    others = (*graphs.CONTROL, *frames.OPERATORS, *plans.IDLE, *state.OPERATORS)
    return sorted({*RULES, *others, "IdentityN", "Placeholder"})


def operation_for(op: str) -> Callable[..., Any]:
    """The bigops operation or function that a TensorFlow operator is imported as.

    >>> operation_for("Maximum").__name__
    'Maximum'
    """
    if op in graphs.CONTROL and (kind := graphs.CONTROL[op][0]) != "Call":
        return {"If": ops.If, "Case": ops.Case, "While": ops.While}[kind]
    if op not in RULES:
        raise ModelError(f"No rule imports the TensorFlow operator {op!r}. Add one with register.")
    operation: Callable[..., Any] = inspect.unwrap(RULES[op].operation)
    return operation


def tensorflow_name(operation: Any) -> str:
    """The TensorFlow operator that is imported as `operation`: a class, an instance or a function.

    >>> tensorflow_name(ops.Maximum)
    'Maximum'
    """
    for op in (*RULES, "If", "Case", "While"):
        if operation_for(op) in (operation, type(operation)):
            return op
    raise ModelError(f"No TensorFlow operator is imported as {operation!r}.")
