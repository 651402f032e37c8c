"""The linear and support-vector models of ai.onnx.ml, and how scores become labels.

The standard leaves open what a classifier with one score for two classes returns. Exporters are
written against ONNX Runtime, so these rules do as it does, except where its label would contradict
its own scores.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array

_MOST_COUPLED: Final = 256  # Classes of an SVM with probabilities. Each adds nodes to a loop.


def _probit(p: Value) -> Value:
    """By Winitzki's approximation of the inverse error function."""
    x = 2 * p - 1
    log = bo.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * 0.147) + log / 2
    return bo.sign(x) * bo.sqrt(2 * (bo.sqrt(middle * middle - log / 0.147) - middle))


def _softmax_zero(x: Value) -> Value:
    """A softmax that leaves out the scores of zero."""
    powers = bo.where(bo.abs(x) > 1e-7, bo.exp(x - bo.max(x, -1, keepdims=True)), 0)
    return powers / bo.sum(powers, -1, keepdims=True)


# In the order of TreeEnsemble's codes.
TRANSFORMS: Final[dict[str, Callable[[Value], Value]]] = {
    "NONE": lambda x: x,
    "SOFTMAX": bo.softmax,
    "LOGISTIC": bo.sigmoid,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def matrix(x: Value, dtype: str = "float32") -> Value:
    """Samples by features. A vector is one sample."""
    if x.ndim not in (1, 2):
        raise ModelError(f"it takes a vector or a matrix of features, but got {x.type}")
    return bo.cast(x if x.ndim == 2 else x[None], dtype)


def transformed(scores: Value, transform: str) -> Value:
    """A lone score gets no transform but the probit."""
    lone = scores.shape[-1] == 1 and transform != "PROBIT"
    return scores if lone else TRANSFORMS[transform](scores)


def both_classes(score: Value, transform: str, margin: bool) -> Value:
    """The scores of two classes from that of the second, which is a `margin` or a probability."""
    opposite = (
        -score if transform == "LOGISTIC" or (margin and transform != "PROBIT") else 1 - score
    )
    pair = bo.concat([opposite, score], -1)
    return pair if transform.startswith("SOFTMAX") else TRANSFORMS[transform](pair)


def best(labels: Array, scores: Value) -> Value:
    return bo.take(labels, bo.argmax(scores, -1))


def second_if(labels: Array, condition: Value) -> Value:
    return bo.where(condition, labels[1:], labels[:1])


def _affine(x: Value, coefficients: Array, intercepts: Array | None, count: int) -> Value:
    product = x @ bo.asarray(np.ascontiguousarray(coefficients.reshape(count, -1).T), x.dtype)
    return product if intercepts is None else product + bo.asarray(intercepts, x.dtype)


def linear_regressor(
    x: Value, *, coefficients: Array, intercepts: Array | None, targets: int, transform: str
) -> Value:
    return transformed(_affine(matrix(x), coefficients, intercepts, targets), transform)


def linear_classifier(
    x: Value, *, coefficients: Array, intercepts: Array | None, labels: Array, transform: str
) -> tuple[Value, Value]:
    count = len(labels if intercepts is None else intercepts)
    scores = _affine(matrix(x), coefficients, intercepts, count)
    if (count, len(labels)) == (1, 2):
        return second_if(labels, scores[:, 0] > 0), both_classes(scores, transform, margin=False)
    if count != len(labels):
        raise ModelError(f"it has {count} intercepts for {len(labels)} labels")
    return best(labels, scores), transformed(scores, transform)


def _squared_distances(x: Value, vectors: Array) -> Value:
    squares = np.square(vectors).sum(1)
    return bo.sum(x * x, -1, keepdims=True) - 2 * (x @ vectors.T) + squares


KERNELS: Final[dict[str, Callable[[Value, Any, float, float, float], Value]]] = {
    "LINEAR": lambda x, vectors, gamma, zero, degree: x @ vectors.T,
    "POLY": lambda x, vectors, gamma, zero, degree: (gamma * (x @ vectors.T) + zero) ** degree,
    "RBF": lambda x, vectors, gamma, zero, degree: bo.exp(-gamma * _squared_distances(x, vectors)),
    "SIGMOID": lambda x, vectors, gamma, zero, degree: bo.tanh(gamma * (x @ vectors.T) + zero),
}


def _decisions(
    x: Value, weights: Array, rho: Array, *, vectors: Array, kernel: str, params: Any
) -> Value:
    # In float32, a distance made from products would lose its digits to cancellation.
    vectors = vectors.reshape(len(weights), -1).astype(np.float64)
    similar = KERNELS[kernel](matrix(x, "float64"), vectors, *params)
    return bo.cast(similar @ weights.astype(np.float64) + rho.astype(np.float64), "float32")


def svm_regressor(
    x: Value, *, coefficients: Array, rho: Array, count: int, one_class: bool, **kernel: Any
) -> Value:
    if count:
        score = _decisions(x, coefficients.reshape(count, 1), rho[:1], **kernel)
    else:
        score = _affine(matrix(x), coefficients, rho[:1], 1)
    return bo.where(score > 0, np.float32(1), np.float32(-1)) if one_class else score


def svm_classifier(
    x: Value,
    *,
    coefficients: Array,
    rho: Array,
    counts: list[int],
    slopes: Array | None,
    offsets: Array | None,
    labels: Array,
    transform: str,
    **kernel: Any,
) -> tuple[Value, Value]:
    """libsvm's one-against-one classifier, or a linear one if there are no support vectors."""
    classes = len(labels)
    if not sum(counts):
        scores = _affine(matrix(x), coefficients, rho[:1], classes)
        if classes != 2:
            return best(labels, scores), transformed(scores, transform)
        top = bo.max(scores, -1)
        sure = top >= 0.5 if (coefficients >= 0).all() else top > 0
        return second_if(labels, sure | (top > scores[:, 0])), transformed(scores, transform)
    if len(counts) != classes or len(rho) != math.comb(classes, 2):
        raise ModelError(f"its vectors_per_class or its rho does not fit {classes} classes")
    table = coefficients.reshape(classes - 1, sum(counts))
    first, second = np.triu_indices(classes, 1)
    owner = np.repeat(np.arange(classes), counts)[:, None]
    weights = table[second - 1].T * (owner == first) + table[first].T * (owner == second)
    scores = _decisions(x, weights, rho, **kernel)
    wins, vote = bo.cast(scores > 0, "float32"), np.eye(classes, dtype=np.float32)
    label = best(labels, wins @ (vote[first] - vote[second]) + vote[second].sum(0))
    if slopes is not None and len(slopes):
        chances = bo.clip(bo.sigmoid(-(scores * slopes + offsets)), 1e-7, 1 - 1e-7)
        return label, transformed(_coupled(chances, classes), transform)
    if classes == 2:
        return label, both_classes(scores, transform, margin=transform == "NONE")
    return label, transformed(scores, transform)


def _coupled(chances: Value, classes: int) -> Value:
    """Class probabilities from those of each pair: libsvm's iteration, with its early stop."""
    if classes > _MOST_COUPLED:
        raise ModelError(f"it has probabilities for more than {_MOST_COUPLED} classes")
    first, second = np.triu_indices(classes, 1)
    place = np.full((classes, classes), 2 * len(first))
    place[first, second], place[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    beats = bo.take(bo.concat([chances, 1 - chances, chances[:, :1] * 0], -1), place, 1)
    unit = np.eye(classes, dtype=np.float32)
    q = unit * bo.sum(beats * beats, 1, keepdims=True) - beats * bo.matrix_transpose(beats)

    def slack(p: Value) -> Value:
        product = bo.sum(q * p[:, None], -1)
        return bo.sum(p * product, -1, keepdims=True) - product

    def unsettled(p: Value) -> Value:
        return bo.max(bo.abs(slack(p)), -1, keepdims=True) >= 0.005 / classes

    def sweep(count: Value, before: Value) -> tuple[Value, Value]:
        p = before
        for i in range(classes):
            step = (slack(p)[:, i] / q[:, i, i])[:, None]
            p = (p + step * unit[i]) / (1 + step)
        return count + 1, bo.where(unsettled(before), p, before)

    start = bo.asarray(0), bo.ones_like(q[:, 0]) / classes
    _, settled = bo.while_loop(lambda count, p: (count < 100) & bo.any(unsettled(p)), sweep, start)
    probabilities: Value = settled
    return probabilities
