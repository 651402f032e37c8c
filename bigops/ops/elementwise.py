"""Arithmetic, comparison and logic, element by element. Two operands broadcast as in NumPy."""

from __future__ import annotations

from dataclasses import dataclass

from bigops import functional as f
from bigops.core.ir import Value
from bigops.modules import Operation

__all__ = ["Maximum", "NotEqual"]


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
class Maximum(Operation):
    """The larger of exactly two tensors of one dtype, or NaN where either is."""

    ties: str = "split"

    def build(self, x: Value, y: Value) -> Value:
        return f.maximum(x, y, ties=self.ties)
