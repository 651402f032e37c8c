"""Every rule, by domain, operator and opset version."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Final

from bigops.core.errors import ModelError
from bigops.interop.adapters import Rule
from bigops.interop.onnx import (
    control,
    elementwise,
    fourier,
    indexing,
    linear,
    ml,
    quantised,
    recurrent,
    reductions,
    resize,
    sequences,
    shapes,
    windows,
)
from bigops.interop.onnx.model import domain_of

# A rule holds from the opset that it is listed under until the next one.
Versions = dict[int, Rule]

_FAMILIES: Final = (
    *(control, elementwise, fourier, indexing, linear, quantised, recurrent),
    *(reductions, resize, sequences, shapes, windows),
)


def _versioned(domain: str, table: Mapping[str, Any]) -> dict[tuple[str, str], Versions]:
    return {(domain, op): {1: r} if isinstance(r, Rule) else dict(r) for op, r in table.items()}


RULES: Final = {
    **_versioned("", {op: rule for family in _FAMILIES for op, rule in family.RULES.items()}),
    **_versioned("ai.onnx.ml", ml.RULES),
}


def register(op: str, rule: Rule, domain: str = "", *, since: int = 1) -> None:
    """Import the operator `op` by `rule` from the opset `since` on, in place of any other rule."""
    if not isinstance(rule, Rule):
        raise ModelError(f"register takes a Rule, but got {rule!r}. Wrap it: Rule(function, ...).")
    key = (domain_of(domain), op)
    RULES[key] = {v: old for v, old in RULES.get(key, {}).items() if v < since} | {since: rule}


def find_rule(domain: str, op: str, opset: int) -> Rule | None:
    versions = RULES.get((domain, op), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def _operation(versions: Versions) -> Callable[..., Any]:
    operation: Callable[..., Any] = inspect.unwrap(versions[max(versions)].operation)
    return operation


def operation_for(op: str, domain: str = "") -> Callable[..., Any]:
    """The bigops operation or function that an ONNX operator is imported as.

    >>> operation_for("Max").__name__
    'Maximum'
    """
    if (key := (domain_of(domain), op)) not in RULES:
        raise ModelError(f"No rule imports the ONNX operator {op!r}. Add one with register.")
    return _operation(RULES[key])


def onnx_name(operation: Any) -> str:
    """The ONNX operator that is imported as `operation`: a class, an instance or a function.

    >>> from bigops import ops
    >>> onnx_name(ops.Maximum)
    'Max'
    """
    for (_, op), versions in RULES.items():
        if _operation(versions) in (operation, type(operation)):
            return op
    raise ModelError(f"No ONNX operator is imported as {operation!r}.")
