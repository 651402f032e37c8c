"""Comparison and logic, element by element. Two operands broadcast as in NumPy."""

from __future__ import annotations

from dataclasses import dataclass

from bigops import functional as f
from bigops.core.ir import Value
from bigops.core.leaves import as_values
from bigops.core.types import FLOAT, NUMBER, same_dtype
from bigops.modules import Operation

__all__ = [
    "ApproximateEqual",
    "Equal",
    "Greater",
    "GreaterEqual",
    "IsFinite",
    "IsInf",
    "IsNan",
    "Less",
    "LessEqual",
    "LogicalAnd",
    "LogicalNot",
    "LogicalOr",
    "NotEqual",
]


def _order_operands(x: Value, y: Value) -> list[Value]:
    values = as_values(x, y)
    same_dtype(*(value.type for value in values), among=(*NUMBER, "string"))
    return values


@dataclass(frozen=True)
class Equal(Operation):
    """``x == y``, of any one dtype. NaN equals nothing."""

    def build(self, x: Value, y: Value) -> Value:
        return f.equal(x, y)


@dataclass(frozen=True)
class NotEqual(Operation):
    """``x != y``, of any one dtype. NaN differs from itself.

    >>> from bigops import T
    >>> NotEqual().forward(T([1, 2, 3], 2)).tolist()
    [True, False, True]
    """

    def build(self, x: Value, y: Value) -> Value:
        return f.not_equal(x, y)


@dataclass(frozen=True)
class Greater(Operation):
    """``x > y``, of numbers or strings."""

    def build(self, x: Value, y: Value) -> Value:
        return f.greater(*_order_operands(x, y))


@dataclass(frozen=True)
class GreaterEqual(Operation):
    """``x >= y``, of numbers or strings."""

    def build(self, x: Value, y: Value) -> Value:
        return f.greater_equal(*_order_operands(x, y))


@dataclass(frozen=True)
class Less(Operation):
    """``x < y``, of numbers or strings."""

    def build(self, x: Value, y: Value) -> Value:
        return f.less(*_order_operands(x, y))


@dataclass(frozen=True)
class LessEqual(Operation):
    """``x <= y``, of numbers or strings."""

    def build(self, x: Value, y: Value) -> Value:
        return f.less_equal(*_order_operands(x, y))


@dataclass(frozen=True)
class ApproximateEqual(Operation):
    """``abs(x - y) < tolerance``, of numbers."""

    tolerance: float = 1e-5

    def build(self, x: Value, y: Value) -> Value:
        high, low = f.maximum(x, y), f.minimum(x, y)
        if high.dtype in FLOAT:
            return high - low < self.tolerance
        gap = f.cast(high, "int64") - f.cast(low, "int64")  # Negative only where it wrapped.
        return (gap >= 0) & (f.cast(gap, "float64") < self.tolerance)


@dataclass(frozen=True)
class LogicalAnd(Operation):
    """``x and y``, of booleans."""

    def build(self, x: Value, y: Value) -> Value:
        return f.logical_and(x, y)


@dataclass(frozen=True)
class LogicalOr(Operation):
    """``x or y``, of booleans."""

    def build(self, x: Value, y: Value) -> Value:
        return f.logical_or(x, y)


@dataclass(frozen=True)
class LogicalNot(Operation):
    """``not x``, of booleans."""

    def build(self, x: Value) -> Value:
        return f.logical_not(x)


@dataclass(frozen=True)
class IsFinite(Operation):
    """Whether `x` is neither NaN nor infinite."""

    def build(self, x: Value) -> Value:
        return f.isfinite(x)


@dataclass(frozen=True)
class IsInf(Operation):
    """Whether `x` is infinite."""

    def build(self, x: Value) -> Value:
        return f.isinf(x)


@dataclass(frozen=True)
class IsNan(Operation):
    """Whether `x` is NaN."""

    def build(self, x: Value) -> Value:
        return f.isnan(x)
