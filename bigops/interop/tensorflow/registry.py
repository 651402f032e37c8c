"""Every rule, by the name of its TensorFlow operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

from bigops import ops
from bigops.interop.adapters import Rule
from bigops.interop.registry import Registry
from bigops.interop.tensorflow import frames, graphs, lists, plans, state
from bigops.interop.tensorflow.operators import (
    arithmetic,
    encoded,
    images,
    indexing,
    random,
    shapes,
    sparse,
    text,
    warps,
)

_FAMILIES: Final = (
    arithmetic,
    shapes,
    indexing,
    images,
    warps,
    text,
    sparse,
    encoded,
    random,
    lists,
)
RULES: Final = Registry("TensorFlow", *(family.RULES for family in _FAMILIES))
_CONTROL: Final = {"If": ops.If, "Case": ops.Case, "While": ops.While}


def register(op: str, rule: Rule, outputs: Sequence[str] | None = None) -> None:
    """Import the operator `op` by `rule`, in place of any other rule.

    If it has several outputs, give their names in order: TensorFlow's functions refer to them so.
    """
    RULES.register(op, rule)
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
        return _CONTROL[kind]
    return RULES.operation_for(op)


def tensorflow_name(operation: Any) -> str:
    """The TensorFlow operator that is imported as `operation`: a class, an instance or a function.

    >>> tensorflow_name(ops.Maximum)
    'Maximum'
    """
    control = (op for op, kind in _CONTROL.items() if kind in (operation, type(operation)))
    return next(control, None) or RULES.name_of(operation)
