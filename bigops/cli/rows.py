"""The input of ``bigops run``, once it is open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame


@dataclass(frozen=True)
class OpenInput:
    """The input, whose own columns are `names`.

    problems: each is a message for a row that could not be read, and null for the others.
    point_may_group: whether the file's 1.500 may be 1500.
    """

    df: DataFrame
    format: str
    names: Sequence[str]
    problems: Sequence[Column] = ()
    point_may_group: bool = False
