"""Names, signatures and examples for the public functions that a factory makes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Named = TypeVar("Named", bound=Callable[..., Any])
# The arguments of a call, and its result as a list. Floats are shown to three places.
Example = tuple[str, str]


def publish_function(
    function: Named, name: str, doc: str, example: Example, arity: int = 0
) -> Named:
    """`function` as ``bo.<name>``. With `arity`, its ``*operands`` show as ``x`` or ``x, y``."""
    arguments, result = example
    shown = ".round(3)" if "." in result else ""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"{inspect.cleandoc(doc)}\n\n>>> import bigops as bo\n"
        f">>> bo.evaluate(bo.{name}({arguments})){shown}.tolist()\n{result}\n"
    )
    if arity:
        operands = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in "xy"[:arity]]
        function.__signature__ = inspect.Signature(operands)  # type: ignore[attr-defined]
    return function
