"""The input of ``bigops run``, once it is open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame


@dataclass(frozen=True)
class OpenInput:
    """The input, whose own columns are `names`.

    problems: each is a message for a row that could not be read, and null for the others.
    separator: that of a CSV file whose numbers may not be plain digits with a decimal point.
    """

    df: DataFrame
    format: str
    names: Sequence[str]
    problems: Sequence[Column] = ()
    separator: str | None = None

    @property
    def is_text(self) -> bool:
        return self.format in ("csv", "jsonl")
