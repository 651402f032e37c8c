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
    """Returns its tensor or Table unchanged.

    >>> import bigops as bo
    >>> bo.nn.Identity().forward([1, 2]).tolist()
    [1, 2]
    """

    def apply(self, input: object) -> object:
        return input


@dataclass(frozen=True)
class ReLU(Module):
    """``maximum(x, 0)``.

    >>> import bigops as bo
    >>> bo.nn.ReLU().forward([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """

    def build(self, x: Value) -> Value:
        return fn.relu(x)


@dataclass(frozen=True)
class ReLU6(Module):
    """`x` limited to [0, 6].

    >>> import bigops as bo
    >>> bo.nn.ReLU6().forward([-1.0, 2.0, 9.0]).tolist()
    [0.0, 2.0, 6.0]
    """

    def build(self, x: Value) -> Value:
        return fn.minimum(6, fn.relu(x), ties="first")


@dataclass(frozen=True)
class LeakyReLU(Module):
    """`x` where it is positive, and ``negative_slope * x`` elsewhere.

    >>> import bigops as bo
    >>> bo.nn.LeakyReLU(0.5).forward([-1.0, 2.0]).tolist()
    [-0.5, 2.0]
    """

    negative_slope: float = 0.01

    def build(self, x: Value) -> Value:
        return fn.where(x > 0, x, x * self.negative_slope)


@dataclass(frozen=True)
class ELU(Module):
    """`x` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere.

    >>> import bigops as bo
    >>> bo.nn.ELU().forward([-1.0, 2.0]).round(3).tolist()
    [-0.632, 2.0]
    """

    alpha: float = 1.0

    def build(self, x: Value) -> Value:
        # Without the bound, a large x would overflow and put NaN into the gradient.
        return fn.where(x > 0, x, self.alpha * fn.expm1(fn.clip(x, max=0)))


@dataclass(frozen=True)
class GELU(Module):
    """`x` times the standard normal distribution function of `x`.

    >>> import bigops as bo
    >>> bo.nn.GELU().forward([-1.0, 2.0]).round(3).tolist()
    [-0.159, 1.954]
    """

    def build(self, x: Value) -> Value:
        return x * 0.5 * (1 + fn.erf(x / math.sqrt(2)))


@dataclass(frozen=True)
class SoftPlus(Module):
    """``log(1 + exp(beta * x)) / beta``.

    >>> import bigops as bo
    >>> bo.nn.SoftPlus().forward([0.0, 20.0]).round(3).tolist()
    [0.693, 20.0]
    """

    beta: float = 1.0

    def build(self, x: Value) -> Value:
        return fn.softplus(x) if self.beta == 1 else fn.softplus(x * self.beta) / self.beta


@dataclass(frozen=True)
class Tanh(Module):
    """The hyperbolic tangent.

    >>> import bigops as bo
    >>> bo.nn.Tanh().forward([0.0, 1.0]).round(3).tolist()
    [0.0, 0.762]
    """

    def build(self, x: Value) -> Value:
        return fn.tanh(x)


@dataclass(frozen=True)
class Sigmoid(Module):
    """``1 / (1 + exp(-x))``.

    >>> import bigops as bo
    >>> bo.nn.Sigmoid().forward([0.0, 1.0]).round(3).tolist()
    [0.5, 0.731]
    """

    def build(self, x: Value) -> Value:
        return fn.sigmoid(x)


@dataclass(frozen=True)
class SoftMax(Module):
    """``exp(x) / sum(exp(x))`` along `axis`.

    >>> import bigops as bo
    >>> bo.nn.SoftMax().forward([0.0, 1.0]).round(3).tolist()
    [0.269, 0.731]
    """

    axis: int = -1

    def build(self, x: Value) -> Value:
        return fn.softmax(x, self.axis)


@dataclass(frozen=True)
class LogSoftMax(Module):
    """The logarithm of `SoftMax`.

    >>> import bigops as bo
    >>> bo.nn.LogSoftMax().forward([0.0, 1.0]).round(3).tolist()
    [-1.313, -0.313]
    """

    axis: int = -1

    def build(self, x: Value) -> Value:
        return fn.log_softmax(x, self.axis)


Softmax, LogSoftmax = SoftMax, LogSoftMax
