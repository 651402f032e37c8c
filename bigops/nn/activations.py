"""Activation functions, as modules without parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.modules import Module

__all__ = [
    "ELU",
    "GELU",
    "Identity",
    "LeakyReLU",
    "LogSoftMax",
    "LogSoftmax",
    "ReLU",
    "ReLU6",
    "Sigmoid",
    "SoftMax",
    "SoftPlus",
    "Softmax",
    "Tanh",
]


@dataclass(frozen=True)
class Identity(Module):
    """Returns its tensor or Table unchanged."""

    def apply(self, input: object) -> object:
        return input


@dataclass(frozen=True)
class ReLU(Module):
    """``maximum(x, 0)``.

    >>> ReLU().forward([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """

    def build(self, x: Value) -> Value:
        return fn.relu(x)


@dataclass(frozen=True)
class ReLU6(Module):
    """`x` limited to [0, 6]."""

    def build(self, x: Value) -> Value:
        return fn.minimum(6, fn.relu(x), ties="first")


@dataclass(frozen=True)
class LeakyReLU(Module):
    """`x` where it is positive, and ``negative_slope * x`` elsewhere."""

    negative_slope: float = 0.01

    def build(self, x: Value) -> Value:
        return fn.where(x > 0, x, x * self.negative_slope)


@dataclass(frozen=True)
class ELU(Module):
    """`x` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""

    alpha: float = 1.0

    def build(self, x: Value) -> Value:
        # Without the bound, a large x would overflow and put NaN into the gradient.
        return fn.where(x > 0, x, self.alpha * fn.expm1(fn.clip(x, max=0)))


@dataclass(frozen=True)
class GELU(Module):
    """`x` times the standard normal distribution function of `x`."""

    def build(self, x: Value) -> Value:
        return x * 0.5 * (1 + fn.erf(x / math.sqrt(2)))


@dataclass(frozen=True)
class SoftPlus(Module):
    """``log(1 + exp(beta * x)) / beta``."""

    beta: float = 1.0

    def build(self, x: Value) -> Value:
        return fn.softplus(x) if self.beta == 1 else fn.softplus(x * self.beta) / self.beta


@dataclass(frozen=True)
class Tanh(Module):
    """The hyperbolic tangent."""

    def build(self, x: Value) -> Value:
        return fn.tanh(x)


@dataclass(frozen=True)
class Sigmoid(Module):
    """``1 / (1 + exp(-x))``."""

    def build(self, x: Value) -> Value:
        return fn.sigmoid(x)


@dataclass(frozen=True)
class SoftMax(Module):
    """``exp(x) / sum(exp(x))`` along `axis`."""

    axis: int = -1

    def build(self, x: Value) -> Value:
        return fn.softmax(x, self.axis)


@dataclass(frozen=True)
class LogSoftMax(Module):
    """The logarithm of `SoftMax`."""

    axis: int = -1

    def build(self, x: Value) -> Value:
        return fn.log_softmax(x, self.axis)


Softmax, LogSoftmax = SoftMax, LogSoftMax
