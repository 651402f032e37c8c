"""Support-vector machines, as libsvm computes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.classical.linear import squared_distances

_MOST_COUPLED: Final = 256  # Classes of an SVM with probabilities. Each adds nodes to a loop.

KERNELS: Final[dict[str, Callable[[Value, Any, float, float, float], Value]]] = {
    "LINEAR": lambda x, vectors, gamma, zero, degree: x @ vectors.T,
    "POLY": lambda x, vectors, gamma, zero, degree: (gamma * (x @ vectors.T) + zero) ** degree,
    "RBF": lambda x, vectors, gamma, zero, degree: fn.exp(-gamma * squared_distances(x, vectors)),
    "SIGMOID": lambda x, vectors, gamma, zero, degree: fn.tanh(gamma * (x @ vectors.T) + zero),
}


def pair_weights(table: Array, counts: Sequence[int]) -> Array:
    """Each support vector's weight in each pair of classes. `counts` has the vectors by class."""
    first, second = np.triu_indices(len(counts), 1)
    owner = np.repeat(np.arange(len(counts)), counts)[:, None]
    weights: Array = table[second - 1].T * (owner == first) + table[first].T * (owner == second)
    return weights


def pair_signs(classes: int) -> Array:
    """For each pair, 1 for its first class and -1 for its second."""
    first, second = np.triu_indices(classes, 1)
    signs: Array = np.eye(classes)[first] - np.eye(classes)[second]
    return signs


def votes(first_wins: Value, classes: int) -> Value:
    """How many pairs each class wins."""
    signs = pair_signs(classes).astype(np.float32)
    return fn.cast(first_wins, "float32") @ signs + np.arange(classes, dtype=np.float32)


def couple_pairs(scores: Value, slopes: Any, offsets: Any, classes: int) -> Value:
    """Class probabilities from a matrix of pairs' scores: libsvm's iteration, with its stop."""
    if classes > _MOST_COUPLED:
        raise ModelError(f"it has probabilities for more than {_MOST_COUPLED} classes")
    chances = fn.clip(fn.sigmoid(-(scores * slopes + offsets)), 1e-7, 1 - 1e-7)
    first, second = np.triu_indices(classes, 1)
    place = np.full((classes, classes), 2 * len(first))
    place[first, second], place[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    beats = fn.take(fn.concat([chances, 1 - chances, chances[:, :1] * 0], -1), place, 1)
    unit = np.eye(classes, dtype=scores.dtype)
    q = unit * fn.sum(beats * beats, 1, keepdims=True) - beats * fn.matrix_transpose(beats)

    def slack(p: Value) -> Value:
        product = fn.sum(q * p[:, None], -1)
        return fn.sum(p * product, -1, keepdims=True) - product

    def is_unsettled(p: Value) -> Value:
        return fn.max(fn.abs(slack(p)), -1, keepdims=True) >= 0.005 / classes

    def sweep(count: Value, before: Value) -> tuple[Value, Value]:
        p = before
        for i in range(classes):
            step = (slack(p)[:, i] / q[:, i, i])[:, None]
            p = (p + step * unit[i]) / (1 + step)
        return count + 1, fn.where(is_unsettled(before), p, before)

    start = fn.asarray(0), fn.ones_like(q[:, 0]) / classes
    _, settled = fn.while_loop(
        lambda count, p: (count < 100) & fn.any(is_unsettled(p)), sweep, start
    )
    probabilities: Value = settled
    return probabilities
