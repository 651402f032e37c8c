"""What a model's rules learn of its columns. Probe rows are made from that."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Hints:
    """Of one column, or one element of a vector.

    categories: the values that an encoder knows, with the model's own mark for a missing one.
    codes: the categories of the pandas dtype that a booster wants the column in.
    thresholds: the values at which the answer jumps.
    typical: values like those of the training rows.
    terms: the words of a text. keys: those of a map.
    rounded_with: the groups of columns whose types decide whether it is computed in float32.
    """

    categories: list[Any] = field(default_factory=list)
    codes: list[Any] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)
    typical: list[float] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)
    keys: list[Any] = field(default_factory=list)
    rounded_with: set[tuple[str, ...]] = field(default_factory=set)

    def add(self, kind: str, values: Iterable[Any]) -> None:
        if kind == "codes":
            self.codes.clear()
        getattr(self, kind).extend(values)

    @property
    def is_text(self) -> bool:
        return bool(self.terms) or any(isinstance(item, str) for item in self.categories)
