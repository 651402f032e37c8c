"""Arithmetic, element by element. Two operands broadcast as in NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from bigops import functional as f
from bigops.core.ir import Value
from bigops.core.leaves import as_values
from bigops.core.types import FLOAT
from bigops.modules import Operation

__all__ = [
    "Cast",
    "Ceil",
    "Digamma",
    "Erf",
    "Erfc",
    "Exp",
    "Expm1",
    "Floor",
    "FloorDiv",
    "FloorMod",
    "Inv",
    "Lgamma",
    "Maximum",
    "Minimum",
    "Mod",
    "Pow",
    "Rint",
    "Round",
    "Sign",
    "SquaredDifference",
    "TruncateDiv",
]


@dataclass(frozen=True)
class Ceil(Operation):
    """Round up, in the same dtype."""

    def build(self, x: Value) -> Value:
        return f.ceil(x)


@dataclass(frozen=True)
class Floor(Operation):
    """Round down, in the same dtype."""

    def build(self, x: Value) -> Value:
        return f.floor(x)


@dataclass(frozen=True)
class Round(Operation):
    """Round to the nearest integer, and halves to the even one."""

    def build(self, x: Value) -> Value:
        return f.round(x)


@dataclass(frozen=True)
class Rint(Round):
    """The same as `Round`."""


@dataclass(frozen=True)
class Sign(Operation):
    """-1, 0 or 1, and NaN for NaN."""

    def build(self, x: Value) -> Value:
        return f.sign(x)


@dataclass(frozen=True)
class Exp(Operation):
    """The exponential."""

    def build(self, x: Value) -> Value:
        return f.exp(x)


@dataclass(frozen=True)
class Expm1(Operation):
    """``exp(x) - 1``, accurate near 0."""

    def build(self, x: Value) -> Value:
        return f.expm1(x)


@dataclass(frozen=True)
class Inv(Operation):
    """``1 / x``."""

    def build(self, x: Value) -> Value:
        return f.reciprocal(x)


@dataclass(frozen=True)
class Erf(Operation):
    """The error function."""

    def build(self, x: Value) -> Value:
        return f.erf(x)


@dataclass(frozen=True)
class Erfc(Operation):
    """``1 - erf(x)``, accurate for large `x`."""

    def build(self, x: Value) -> Value:
        return f.erfc(x)


@dataclass(frozen=True)
class Lgamma(Operation):
    """``log(abs(gamma(x)))``."""

    def build(self, x: Value) -> Value:
        return f.lgamma(x)


@dataclass(frozen=True)
class Digamma(Operation):
    """The derivative of `Lgamma`."""

    def build(self, x: Value) -> Value:
        return f.digamma(x)


@dataclass(frozen=True)
class Cast(Operation):
    """`x` as another dtype. A value that an integer dtype cannot hold makes a bad row."""

    dtype: Any

    def build(self, x: Value) -> Value:
        return f.cast(x, self.dtype)


@dataclass(frozen=True)
class Maximum(Operation):
    """The larger of exactly two tensors of one dtype, or NaN where either is.

    At a tie the gradient is ``"split"`` in half, or goes whole to the ``"first"`` or ``"both"``.
    """

    ties: str = "split"

    def build(self, x: Value, y: Value) -> Value:
        return f.maximum(x, y, ties=self.ties)


@dataclass(frozen=True)
class Minimum(Operation):
    """The smaller of exactly two tensors of one dtype, or NaN where either is.

    At a tie the gradient is ``"split"`` in half, or goes whole to the ``"first"`` or ``"both"``.
    """

    ties: str = "split"

    def build(self, x: Value, y: Value) -> Value:
        return f.minimum(x, y, ties=self.ties)


@dataclass(frozen=True)
class FloorDiv(Operation):
    """``x / y`` rounded down: -7 and 2 give -4."""

    def build(self, x: Value, y: Value) -> Value:
        return f.floor_divide(x, y)


@dataclass(frozen=True)
class FloorMod(Operation):
    """The remainder with the sign of `y`: -7 and 2 give 1."""

    def build(self, x: Value, y: Value) -> Value:
        return f.remainder(x, y)


@dataclass(frozen=True)
class TruncateDiv(Operation):
    """``x / y`` rounded towards zero: -7 and 2 give -3."""

    def build(self, x: Value, y: Value) -> Value:
        x, y = as_values(x, y)
        return f.trunc(x / y) if x.dtype in FLOAT else (x - f.fmod(x, y)) // y


@dataclass(frozen=True)
class Mod(Operation):
    """The remainder with the sign of `x`: -7 and 2 give -1."""

    def build(self, x: Value, y: Value) -> Value:
        return f.fmod(x, y)


@dataclass(frozen=True)
class Pow(Operation):
    """``x ** y``."""

    def build(self, x: Value, y: Value) -> Value:
        return f.pow(x, y)


@dataclass(frozen=True)
class SquaredDifference(Operation):
    """``(x - y) ** 2``."""

    def build(self, x: Value, y: Value) -> Value:
        return f.square(x - y)
