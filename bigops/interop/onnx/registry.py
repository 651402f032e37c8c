"""Every rule, by domain, operator and opset version."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from bigops.interop.adapters import Rule
from bigops.interop.onnx import (
    control,
    elementwise,
    fourier,
    indexing,
    linear,
    media,
    ml,
    quantised,
    random,
    recurrent,
    reductions,
    resize,
    sequences,
    shapes,
    training,
    windows,
)
from bigops.interop.onnx.model import domain_of
from bigops.interop.registry import Registry

_FAMILIES: Final = (
    *(control, elementwise, fourier, indexing, linear, media, quantised, random),
    *(recurrent, reductions, resize, sequences, shapes, windows),
)


def qualify_name(domain: str, op: str) -> str:
    """An operator's name in the registry."""
    return f"{domain}::{op}" if domain_of(domain) else op


RULES: Final = Registry(
    "ONNX",
    *(family.RULES for family in _FAMILIES),
    {qualify_name("ai.onnx.ml", op): rule for op, rule in ml.RULES.items()},
    {qualify_name(training.DOMAIN, op): rule for op, rule in training.RULES.items()},
)


def register(op: str, rule: Rule, domain: str = "", *, since: int = 1) -> None:
    """Import the operator `op` by `rule` from the opset `since` on, in place of any other rule."""
    RULES.register(qualify_name(domain, op), rule, since)


def operation_for(op: str, domain: str = "") -> Callable[..., Any]:
    """The bigops operation or function that an ONNX operator is imported as.

    >>> operation_for("Max").__name__
    'Maximum'
    """
    return RULES.operation_for(qualify_name(domain, op))


def onnx_name(operation: Any) -> str:
    """The ONNX operator that is imported as `operation`: a class, an instance or a function.

    >>> from bigops import ops
    >>> onnx_name(ops.Maximum)
    'Max'
    """
    return RULES.name_of(operation).rpartition("::")[2]
