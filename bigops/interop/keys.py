"""Accounting for every key of a model's file.

A library may add a key that changes the answer, as XGBoost 3.4 did with ``weight_drop``. So a
reader lists the keys that it reads and those that have no effect, and refuses any other.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bigops.core.errors import ModelError


@dataclass(frozen=True)
class Keys:
    """The keys of one mapping. Names are separated by spaces.

    read, no_effect: keys whose values are taken, or passed over, as a whole.
    parts: keys that hold another mapping, or a list of them. ``"*"`` stands for any name.
    """

    read: str = ""
    no_effect: str = ""
    parts: Mapping[str, Keys] = field(default_factory=dict)

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset((*self.read.split(), *self.no_effect.split()))

    def find_unknown(self, document: Any, prefix: str = "") -> Iterator[str]:
        """The dotted path of each key that is not listed."""
        if isinstance(document, list):
            for item in document:
                yield from self.find_unknown(item, prefix)
        elif isinstance(document, Mapping):
            for name, value in document.items():
                if name in self._names:
                    continue
                if part := self.parts.get(name) or self.parts.get("*"):
                    yield from part.find_unknown(value, f"{prefix}{name}.")
                else:
                    yield f"{prefix}{name}"


def refuse_unknown_keys(unknown: Iterable[str], ignore_keys: Collection[str], remedy: str) -> None:
    """Raise unless the user has vouched for them all. `remedy` says how to use the library."""
    ignored = {ignore_keys} if isinstance(ignore_keys, str) else set(ignore_keys)
    if left := [key[:200] for key in dict.fromkeys(unknown) if key not in ignored]:
        raise ModelError(
            f"it has keys that bigops does not know, and they may change its answers. {remedy}. "
            f"If you know that they have no effect, pass ignore_keys={left[:20]}"
        )
