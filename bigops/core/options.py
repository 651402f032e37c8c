"""Refusing options that nothing reads, or that Python would take for true, such as ``"no"``."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from bigops.core.errors import GraphError


def check_known(given: Iterable[str], known: Collection[str]) -> None:
    for option in given:
        if option not in known:
            raise GraphError(f"There is no option {option}. The options are: {', '.join(known)}.")


def check_flags(**flags: object) -> None:
    """Each option is True or False. NumPy's booleans, 0, 1 and ``None`` pass too."""
    for option, value in flags.items():
        if value is not None and not (
            isinstance(value, int | np.integer | np.bool_) and value in (0, 1)
        ):
            raise GraphError(f"{option} is True or False, but got {value!r}. Pass one of those.")


def check_flag_fields(instance: Any) -> None:
    """`check_flags` on each field of a dataclass that is declared as ``bool``."""
    flags = (field.name for field in dataclasses.fields(instance) if field.type in (bool, "bool"))
    check_flags(**{name: getattr(instance, name, None) for name in flags})
