"""Collecting everything that stops an import, so that one error can list it all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final

from bigops.core.errors import BigOpsError, ModelError
from bigops.interop.allowance import Overdrawn

# Stands for a tensor that could not be imported. What reads it is checked by name only.
FAILED: Final[Any] = object()
# What a node with senseless attributes or inputs trips in a rule or in a library.
MALFORMED: Final = (
    ArithmeticError,
    AttributeError,
    BigOpsError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)
_UNKNOWN: Final = "unsupported operator"


class NoFallbackError(ModelError):
    """Running the step in its own library would not help."""


class Problems:
    """One line for each problem, without repeats: a loop's body is imported several times."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, subject: str, what: str = _UNKNOWN) -> None:
        self._lines[f"{subject}: {what.strip().rstrip('.')[:500]}."] = None

    def attempt(self, subject: str, action: Callable[[], Any]) -> Any:
        """What `action` returns, or FAILED with the problem noted."""
        try:
            return action()
        except Overdrawn:
            raise
        except BigOpsError as error:
            self.add(subject, str(error))
        except MALFORMED as error:
            self.add(subject, f"it is malformed ({type(error).__name__}: {error})")
        return FAILED

    def error(self, model: object, register: str) -> ModelError:
        """`register` names the function that adds an operator to this importer."""
        lines = [f"Cannot import {model}:", *(f"- {line}" for line in self)]
        if any(_UNKNOWN in line for line in self):
            lines.append(f"To add an operator, give {register} a rule for it.")
        return ModelError("\n".join(lines))
