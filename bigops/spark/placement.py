"""Choosing, for each result, between Catalyst and a Python worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, TypeVar

from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.planner.settings import Settings
from bigops.spark.catalyst import Inexpressible, lower
from bigops.spark.schema import is_packed
from bigops.spark.session import HAS_ARROW_UDF
from bigops.spark.sources import Source

# Spark runs a lambda one element at a time. Past this many operations, Python is quicker.
_MOST_ELEMENT_OPERATIONS: Final = 24
# Past this many projections Spark's generated method is too long for the JVM to compile.
_MOST_LEVELS: Final = 24

Item = TypeVar("Item")


def python_engine(settings: Settings) -> str:
    if settings.engine in ("arrow", "pandas"):
        return settings.engine
    return "arrow" if HAS_ARROW_UDF else "pandas"


@dataclass
class Placement:
    """The reason for each result, by its position, under the side that computes it."""

    catalyst: dict[int, str] = field(default_factory=dict)
    python: dict[int, str] = field(default_factory=dict)


def place(function: Function, sources: Sequence[Source | None], settings: Settings) -> Placement:
    positions = range(len(function.results))
    if settings.engine in ("arrow", "pandas") or settings.device != "cpu":
        asked = f"engine={settings.engine!r}" if settings.device == "cpu" else "the GPU"
        return Placement(python=dict.fromkeys(positions, f"{asked} was asked for"))
    obstacle = _obstacle(function, sources, settings)
    if not obstacle:
        return Placement(
            dict.fromkeys(positions, "Spark SQL can express it, so no row leaves the JVM")
        )
    if settings.engine == "catalyst":
        raise GraphError(f'{obstacle}. Use engine="auto" to run that part in Python.')
    parts = [function.returning([result]) for result in function.results]
    reasons = (
        [_obstacle(part, sources, settings) for part in parts] if len(parts) > 1 else [obstacle]
    )
    crossing = {v for part, why in zip(parts, reasons, strict=True) if why for v in part.used}
    placement = Placement()
    for i, (part, reason) in enumerate(zip(parts, reasons, strict=True)):
        if reason:
            placement.python[i] = reason
        elif any(v.ndim and not v.type.shared and v in crossing for v in part.used):
            placement.python[i] = "its tensors cross to Python for another output anyway"
        else:
            placement.catalyst[i] = "Spark SQL can express it, so it stays in the JVM"
    return placement


def _obstacle(
    function: Function, sources: Sequence[Source | None], settings: Settings
) -> str | None:
    """Why Catalyst cannot or should not compute all of `function`."""
    if any(is_packed(value.type, settings.layout) for value in function.results):
        return "Catalyst cannot write packed tensors"
    try:
        query, _ = lower(function, sources, "_")
    except Inexpressible as error:
        return f"Catalyst cannot express {error}"
    if settings.engine == "catalyst":
        return None
    if query.element_operations > _MOST_ELEMENT_OPERATIONS:
        return f"Catalyst would run {query.element_operations} operations for each element"
    if len(query.levels) > _MOST_LEVELS:
        return f"Catalyst would need {len(query.levels)} nested projections"
    return None


def trimmed(function: Function, sources: Sequence[Item | None]) -> tuple[Function, list[Item]]:
    """`function` without the parameters that it does not read, and the others' sources."""
    pairs = [
        (p, s) for p, s in zip(function.params, sources, strict=True) if s and p in function.used
    ]
    if len(pairs) < len(function.params):
        function = Function(tuple(param for param, _ in pairs), function.results)
    return function, [source for _, source in pairs]
