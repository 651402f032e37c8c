"""Optimisers and learning-rate schedules for ``bo.fit``. They hold settings only."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.types import Array

__all__ = [
    "LBFGS",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CosineDecay",
    "LinearDecay",
    "Optimizer",
    "StepDecay",
]

# A number, or a function of the epochs done so far, which are a fraction within an epoch.
Rate = float | Callable[[float], float]
CACHED_ELEMENTS: Final = 1 << 15


def _require(owner: object, name: str, low: float, high: float = math.inf) -> None:
    value = getattr(owner, name)
    number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if not number or not low <= value < high:
        limits = f"at least {low}" + (f" and less than {high}" if high < math.inf else "")
        raise GraphError(f"{type(owner).__name__}: {name} is {limits}, not {value!r}.")


def _cut_to_cache(*arrays: Array) -> Iterator[list[Array]]:
    """Views so small that many passes over them read the memory only once."""
    rows = max(1, CACHED_ELEMENTS * len(arrays[0]) // max(1, arrays[0].size))
    return ([a[start : start + rows] for a in arrays] for start in range(0, len(arrays[0]), rows))


@dataclass(frozen=True)
class Optimizer:
    """The base of rules that move the weights by their gradient. A subclass gets them as a vector.

    Its state is a list of float arrays.

    >>> import bigops as bo
    >>> class SignDescent(bo.optim.Optimizer):
    ...     def step(self, weights, gradient, state):
    ...         weights -= 0.01 * np.sign(gradient)
    """

    def start(self, weights: Array) -> list[Array]:
        """The state before the first step.

        >>> import bigops as bo
        >>> bo.optim.SGD(momentum=0.9).start(np.ones(2))
        [array([0., 0.])]
        """
        return []

    def step(self, weights: Array, gradient: Array, state: list[Array]) -> None:
        """Update `weights` and `state` in place.

        >>> import bigops as bo
        >>> weights = np.ones(2)
        >>> bo.optim.SGD(0.5).step(weights, np.array([1.0, -2.0]), [])
        >>> weights.tolist()
        [0.5, 2.0]
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Elementwise(Optimizer):
    """An optimiser that treats each weight on its own, so it can step on some rows of a table."""

    learning_rate: Rate = 0.01

    def __post_init__(self) -> None:
        if not callable(self.learning_rate):
            _require(self, "learning_rate", 0)

    def _rate(self, epoch: float = 0.0) -> float:
        rate = self.learning_rate
        return rate(epoch) if callable(rate) else rate


@dataclass(frozen=True)
class SGD(Elementwise):
    """Gradient descent: ``v = momentum * v + gradient``, then ``weights -= learning_rate * v``.

    >>> import bigops as bo
    >>> bo.optim.SGD(0.1, momentum=0.9)
    SGD(learning_rate=0.1, momentum=0.9)
    """

    momentum: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self, "momentum", 0, 1)

    def start(self, weights: Array) -> list[Array]:
        return [np.zeros_like(weights)] if self.momentum else []

    def step(self, weights: Array, gradient: Array, state: list[Array]) -> None:
        if self.momentum:
            state[0] *= self.momentum
            state[0] += gradient
        weights -= self._rate() * (state[0] if self.momentum else gradient)


@dataclass(frozen=True)
class Adagrad(Elementwise):
    """Divides each weight's step by the root of the sum of its squared gradients so far.

    So the rows of an embedding that are seldom read take larger steps.

    >>> import bigops as bo
    >>> bo.optim.Adagrad(0.05)
    Adagrad(learning_rate=0.05, eps=1e-10)
    """

    eps: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self, "eps", 0)

    def start(self, weights: Array) -> list[Array]:
        return [np.zeros_like(weights)]

    def step(self, weights: Array, gradient: Array, state: list[Array]) -> None:
        state[0] += gradient * gradient
        weights -= self._rate() * gradient / (np.sqrt(state[0]) + self.eps)


@dataclass(frozen=True)
class Adam(Elementwise):
    """Steps scaled by running means of the gradient and its square, corrected for their bias.

    >>> import bigops as bo
    >>> bo.optim.Adam(0.01)
    Adam(learning_rate=0.01, beta1=0.9, beta2=0.999, eps=1e-08)
    """

    learning_rate: Rate = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self, "beta1", 0, 1)
        _require(self, "beta2", 0, 1)
        _require(self, "eps", 0)

    def start(self, weights: Array) -> list[Array]:
        return [np.zeros_like(weights), np.zeros_like(weights), np.zeros(1)]

    def step(self, weights: Array, gradient: Array, state: list[Array]) -> None:
        mean, square, steps = state
        steps += 1
        first, second = (1 - beta ** steps.item() for beta in (self.beta1, self.beta2))
        rate, eps = float(self._rate() * second**0.5 / first), float(self.eps * second**0.5)
        for w, g, m, s in _cut_to_cache(weights, gradient, mean, square):
            change = g - m
            change *= 1 - self.beta1
            m += change
            np.multiply(g, g, out=change)
            change -= s
            change *= 1 - self.beta2
            s += change
            np.sqrt(s, out=change)
            change += eps
            np.divide(m, change, out=change)
            change *= rate
            w -= change


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, with the weights first multiplied by ``1 - learning_rate * weight_decay`` in each step.

    >>> import bigops as bo
    >>> bo.optim.AdamW(0.01, weight_decay=0.1).weight_decay
    0.1
    """

    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(self, "weight_decay", 0)

    def step(self, weights: Array, gradient: Array, state: list[Array]) -> None:
        weights *= 1 - self._rate() * self.weight_decay
        super().step(weights, gradient, state)


@dataclass(frozen=True)
class LBFGS:
    """SciPy's L-BFGS-B on the exact gradient. An epoch is one of its iterations.

    It keeps `memory` earlier steps, and stops once the loss's relative change or the gradient's
    largest element is below `tolerance`.

    >>> import bigops as bo
    >>> bo.optim.LBFGS(memory=20)
    LBFGS(memory=20, tolerance=1e-09)
    """

    memory: int = 10
    tolerance: float = 1e-9

    def __post_init__(self) -> None:
        _require(self, "memory", 1)
        _require(self, "tolerance", 0)


@dataclass(frozen=True)
class Schedule:
    """A learning rate that rises from 0 over `warmup` epochs, and then decays."""

    learning_rate: float
    _: KW_ONLY
    warmup: float = 0

    def __post_init__(self) -> None:
        for name in vars(self):
            _require(self, name, 0)

    def __call__(self, epoch: float) -> float:
        if epoch < self.warmup:
            return self.learning_rate * epoch / self.warmup
        return self._after_warmup(epoch)

    def _after_warmup(self, epoch: float) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class LinearDecay(Schedule):
    """A learning rate that falls in a straight line, to `final` after `epochs`.

    Pass it to an optimiser in place of a number. It first rises from 0 for `warmup` of the epochs.

    >>> import bigops as bo
    >>> rate = bo.optim.LinearDecay(0.5, epochs=5, warmup=1)
    >>> [rate(epoch) for epoch in (0.5, 1, 3, 5)]
    [0.25, 0.5, 0.25, 0.0]
    """

    epochs: float
    final: float = 0

    def _after_warmup(self, epoch: float) -> float:
        done = 1 if epoch >= self.epochs else (epoch - self.warmup) / (self.epochs - self.warmup)
        return self.final + (self.learning_rate - self.final) * self._left(done)

    def _left(self, done: float) -> float:
        return 1 - done


@dataclass(frozen=True)
class CosineDecay(LinearDecay):
    """A learning rate that falls along half a cosine wave, to `final` after `epochs`.

    Pass it to an optimiser in place of a number. It first rises from 0 for `warmup` of the epochs.

    >>> import bigops as bo
    >>> optimizer = bo.optim.Adam(bo.optim.CosineDecay(0.01, epochs=4))
    >>> [round(optimizer.learning_rate(epoch), 4) for epoch in range(5)]
    [0.01, 0.0085, 0.005, 0.0015, 0.0]
    """

    def _left(self, done: float) -> float:
        return (1 + math.cos(math.pi * done)) / 2


@dataclass(frozen=True)
class StepDecay(Schedule):
    """A learning rate that is multiplied by `factor` after each `every` epochs.

    Pass it to an optimiser in place of a number. It first rises from 0 for `warmup` of the epochs.

    >>> import bigops as bo
    >>> rate = bo.optim.StepDecay(1.0, factor=0.5, every=2)
    >>> [rate(epoch) for epoch in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """

    factor: float = 0.1
    every: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.every:
            raise GraphError("StepDecay: every is a number of epochs above 0.")

    def _after_warmup(self, epoch: float) -> float:
        return self.learning_rate * self.factor ** int(epoch // self.every)
