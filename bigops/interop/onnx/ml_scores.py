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

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.classical.answers import best
from bigops.interop.classical.linear import affine
from bigops.interop.classical.svm import KERNELS, couple_pairs, pair_weights, votes


def _probit(p: Value) -> Value:
    """By Winitzki's approximation of the inverse error function."""
    x = 2 * p - 1
    log = fn.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * 0.147) + log / 2
    return fn.sign(x) * fn.sqrt(2 * (fn.sqrt(middle * middle - log / 0.147) - middle))


def _softmax_zero(x: Value) -> Value:
    """A softmax that leaves out the scores of zero."""
    powers = fn.where(fn.abs(x) > 1e-7, fn.exp(x - fn.max(x, -1, keepdims=True)), 0)
    return powers / fn.sum(powers, -1, keepdims=True)


# In the order of TreeEnsemble's codes.
TRANSFORMS: Final[dict[str, Callable[[Value], Value]]] = {
    "NONE": lambda x: x,
    "SOFTMAX": fn.softmax,
    "LOGISTIC": fn.sigmoid,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def matrix(x: Value, dtype: str = "float32") -> Value:
    """Samples by features. A vector is one sample."""
    if x.ndim not in (1, 2):
        raise ModelError(f"it takes a vector or a matrix of features, but got {x.type}")
    return fn.cast(x if x.ndim == 2 else x[None], dtype)


def transform_scores(scores: Value, transform: str) -> Value:
    """A lone score gets no transform but the probit."""
    lone = scores.shape[-1] == 1 and transform != "PROBIT"
    return scores if lone else TRANSFORMS[transform](scores)


def both_classes(score: Value, transform: str, margin: bool) -> Value:
    """The scores of two classes from that of the second, which is a `margin` or a probability."""
    opposite = (
        -score if transform == "LOGISTIC" or (margin and transform != "PROBIT") else 1 - score
    )
    pair = fn.concat([opposite, score], -1)
    return pair if transform.startswith("SOFTMAX") else TRANSFORMS[transform](pair)


def second_if(labels: Array, condition: Value) -> Value:
    return fn.where(condition, labels[1:], labels[:1])


def _affine(x: Value, coefficients: Array, intercepts: Array | None, count: int) -> Value:
    return affine(x, coefficients.reshape(count, -1).T, intercepts)


def linear_regressor(
    x: Value, *, coefficients: Array, intercepts: Array | None, targets: int, transform: str
) -> Value:
    return transform_scores(_affine(matrix(x), coefficients, intercepts, targets), transform)


def linear_classifier(
    x: Value, *, coefficients: Array, intercepts: Array | None, labels: Array, transform: str
) -> tuple[Value, Value]:
    count = len(labels if intercepts is None else intercepts)
    scores = _affine(matrix(x), coefficients, intercepts, count)
    if (count, len(labels)) == (1, 2):
        return second_if(labels, scores[:, 0] > 0), both_classes(scores, transform, margin=False)
    if count != len(labels):
        raise ModelError(f"it has {count} intercepts for {len(labels)} labels")
    return best(labels, scores), transform_scores(scores, transform)


def _decisions(
    x: Value, weights: Array, rho: Array, *, vectors: Array, kernel: str, params: Any
) -> Value:
    # In float32, a distance made from products would lose its digits to cancellation.
    vectors = vectors.reshape(len(weights), -1).astype(np.float64)
    similar = KERNELS[kernel](matrix(x, "float64"), vectors, *params)
    return fn.cast(similar @ weights.astype(np.float64) + rho.astype(np.float64), "float32")


def svm_regressor(
    x: Value, *, coefficients: Array, rho: Array, count: int, one_class: bool, **kernel: Any
) -> Value:
    if count:
        score = _decisions(x, coefficients.reshape(count, 1), rho[:1], **kernel)
    else:
        score = _affine(matrix(x), coefficients, rho[:1], 1)
    return fn.where(score > 0, np.float32(1), np.float32(-1)) if one_class else score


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
            return best(labels, scores), transform_scores(scores, transform)
        top = fn.max(scores, -1)
        sure = top >= 0.5 if (coefficients >= 0).all() else top > 0
        return second_if(labels, sure | (top > scores[:, 0])), transform_scores(scores, transform)
    if len(counts) != classes or len(rho) != math.comb(classes, 2):
        raise ModelError(f"its vectors_per_class or its rho does not fit {classes} classes")
    weights = pair_weights(coefficients.reshape(classes - 1, sum(counts)), counts)
    scores = _decisions(x, weights, rho, **kernel)
    label = best(labels, votes(scores > 0, classes))
    if slopes is not None and len(slopes):
        return label, transform_scores(couple_pairs(scores, slopes, offsets, classes), transform)
    if classes == 2:
        return label, both_classes(scores, transform, margin=transform == "NONE")
    return label, transform_scores(scores, transform)
