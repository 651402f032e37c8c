"""Reductions over all rows of the dataset, element by element. Null rows are skipped.

With no rows, `sum` and `count` are 0, `any` is false, `all` is true, and the others are null.
"""

from __future__ import annotations

from typing import Any

from bigops.core.ir import Value
from bigops.core.leaves import as_value
from bigops.functional.statistics import widened
from bigops.primitives.dataset import over_rows

__all__ = ["all", "any", "count", "max", "mean", "min", "std", "sum"]


def sum(x: Any) -> Value:
    """The sum. Booleans and integers give int64."""
    return over_rows(widened(x, "int64"), kind="sum")


def mean(x: Any) -> Value:
    """The mean. Booleans and integers give float64."""
    return over_rows(widened(x, "float64"), kind="mean")


def std(x: Any) -> Value:
    """The population standard deviation, as NumPy's."""
    return over_rows(widened(x, "float64"), kind="std")


def min(x: Any) -> Value:
    """The smallest value, or NaN if there is one."""
    return over_rows(as_value(x), kind="min")


def max(x: Any) -> Value:
    """The largest value, or NaN if there is one."""
    return over_rows(as_value(x), kind="max")


def any(x: Any) -> Value:
    """Whether some row is true."""
    return over_rows(as_value(x), kind="any")


def all(x: Any) -> Value:
    """Whether every row is true."""
    return over_rows(as_value(x), kind="all")


def count(x: Any = True) -> Value:
    """The number of rows, or of those where `x` is not null."""
    return over_rows(as_value(x), kind="count")
