"""The input of ``bigops run``, once it is open."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import types as st

from bigops.spark.tables import VersionedTable

# Opens the input's files, given Spark's name of their format, its options and their schema.
Load = Callable[[str, Mapping[str, str], st.StructType], DataFrame]


@dataclass(frozen=True)
class OpenInput:
    """The input, whose own columns are `names`.

    problems: each is a message for a row that could not be read, and null for the others.
    separator: that of a CSV file whose numbers may not be plain digits with a decimal point.
    stream: under ``--checkpoint``, the rows to score. `df` then only shows what they are like.
    """

    df: DataFrame
    format: str
    names: Sequence[str]
    problems: Sequence[Column] = ()
    separator: str | None = None
    stream: DataFrame | None = None
    table: VersionedTable | None = None

    @property
    def is_text(self) -> bool:
        return self.format in ("csv", "jsonl")
