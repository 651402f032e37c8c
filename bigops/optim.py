"""Optimisers for ``bo.fit``. They hold settings only, and work on all weights as one vector."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.types import Array

__all__ = ["LBFGS", "SGD", "Adam", "Optimizer"]


def _require(optimizer: object, name: str, low: float, high: float = math.inf) -> None:
    value = getattr(optimizer, name)
    if not isinstance(value, int | float | np.number) or not low <= value < high:
        limits = f"at least {low}" + (f" and less than {high}" if high < math.inf else "")
        raise GraphError(f"{type(optimizer).__name__}: {name} is {limits}, not {value!r}.")


@dataclass(frozen=True)
class Optimizer:
    """A rule that moves the weights by their gradient.

    Its state is a list of float arrays, which partitions average along with the weights.
    """

    def start(self, weights: Array) -> list[Array]:
        return []

    def step(self, weights: Array, gradient: Array, state: list[Array]) -> None:
        """Update `weights` and `state` in place."""
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    """``v = momentum * v + gradient``, and then ``weights -= learning_rate * v``."""

    learning_rate: float = 0.01
    momentum: float = 0

    def __post_init__(self) -> None:
        _require(self, "learning_rate", 0)
        _require(self, "momentum", 0, 1)

    def start(self, weights: Array) -> list[Array]:
        return [np.zeros_like(weights)] if self.momentum else []

    def step(self, weights: Array, gradient: Array, state: list[Array]) -> None:
        if self.momentum:
            state[0] *= self.momentum
            state[0] += gradient
        weights -= self.learning_rate * (state[0] if self.momentum else gradient)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Steps scaled by running means of the gradient and its square, corrected for their bias."""

    learning_rate: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def __post_init__(self) -> None:
        _require(self, "learning_rate", 0)
        _require(self, "beta1", 0, 1)
        _require(self, "beta2", 0, 1)
        _require(self, "eps", 0)

    def start(self, weights: Array) -> list[Array]:
        return [np.zeros_like(weights), np.zeros_like(weights), np.zeros(1)]

    def step(self, weights: Array, gradient: Array, state: list[Array]) -> None:
        mean, square, steps = state
        steps += 1
        mean += (1 - self.beta1) * (gradient - mean)
        square += (1 - self.beta2) * (gradient * gradient - square)
        first, second = (1 - beta ** steps.item() for beta in (self.beta1, self.beta2))
        weights -= self.learning_rate / first * mean / (np.sqrt(square / second) + self.eps)


@dataclass(frozen=True)
class LBFGS:
    """SciPy's L-BFGS-B on the exact gradient. An epoch is one of its iterations.

    It keeps `memory` earlier steps, and stops once the loss's relative change or the gradient's
    largest element is below `tolerance`.
    """

    memory: int = 10
    tolerance: float = 1e-9

    def __post_init__(self) -> None:
        _require(self, "memory", 1)
        _require(self, "tolerance", 0)
