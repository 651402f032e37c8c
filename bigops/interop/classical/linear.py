"""Linear maps of features, as one would write them by hand."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.classical.features import (
    Bag,
    Coded,
    Computed,
    Feature,
    group_features,
    number,
    numeric,
    vector,
)

_MOST_TERMS: Final = 64  # Columns that are added one by one. More make one product.


def affine(x: Value, weights: Array, bias: Any = None) -> Value:
    """``x @ weights + bias``, in the dtype of `x`."""
    product = x @ fn.asarray(np.ascontiguousarray(weights), x.dtype)
    return product if bias is None else product + fn.asarray(bias, x.dtype)


def linear(features: Sequence[Feature], weights: Any, bias: Any = 0.0) -> Value:
    """``features @ weights + bias`` in float64: a scalar, or a vector if `weights` is a matrix.

    Scalers go into the weights, each encoded column becomes one lookup, and a feature without a
    weight is not read.
    """
    weights = np.array(weights, np.float64)
    if len(weights) != len(features):
        raise ModelError(f"it has weights for {len(weights)} features, but gets {len(features)}")
    bias = np.broadcast_to(bias, weights.shape[1:]).astype(np.float64)
    kept = np.flatnonzero(weights.reshape(len(weights), -1).any(1))
    weights, found = weights[kept], []
    for i, feature in enumerate(numeric(features[at], "float64") for at in kept.tolist()):
        # What float32 rounds away is part of the model's answer, so such a scaler stays.
        while (
            isinstance(feature, Computed) and feature.origin and feature.origin.dtype == "float64"
        ):
            bias = bias + weights[i] * feature.origin.offset
            weights[i] *= feature.origin.factor
            feature = numeric(feature.origin.base, "float64")
        found.append(feature)

    terms, scalars = [], []
    for group in group_features(found):
        members: list[Any] = [found[i] for i in group]
        if isinstance(members[0], Coded):
            terms.append(_looked_up(members, weights[group]))
        elif members[0].index is None:
            scalars += group
        elif isinstance(members[0].source, Bag):
            terms.append(_over_terms(members, weights[group]))
        else:
            terms.append(affine(vector(members, "float64"), weights[group]))
    if weights.ndim == 1 and len(scalars) <= _MOST_TERMS:
        terms += [number(found[i], "float64") * weights[i] for i in scalars]
    elif scalars:
        terms.append(affine(vector([found[i] for i in scalars], "float64"), weights[scalars]))
    total: Value = functools.reduce(operator.add, terms, fn.asarray(bias))
    return total


def _looked_up(features: Sequence[Coded], weights: Array) -> Value:
    code = features[0].code
    table = np.zeros((code.size, *weights.shape[1:]))
    for feature, weight in zip(features, weights, strict=True):
        if feature.rest:
            table += np.multiply.outer(feature.table, weight)
        else:
            table[feature.at] += np.multiply.outer(feature.values, weight)
    return fn.take(table, code.value)


def _over_terms(features: Sequence[Any], weights: Array) -> Value:
    bag: Bag = features[0].source
    table = np.zeros((bag.size, *weights.shape[1:]))
    np.add.at(table, [feature.index for feature in features], weights)
    amounts = fn.cast(bag.amounts, "float64")
    return fn.sum(fn.take(table, bag.ids) * (amounts if table.ndim == 1 else amounts[:, None]), 0)


def squared_distances(x: Value, points: Array) -> Value:
    """From the last axis of `x` to each row of `points`."""
    squares = np.square(points).sum(1)
    return fn.sum(x * x, -1, keepdims=True) - 2 * (x @ points.T) + squares


def monomials(x: Value, powers: Array) -> Value:
    """For each row of `powers`, the product of the elements of `x` to those powers."""
    count, degree = powers.shape[1], max(int(powers.sum(1).max()), 1)
    factors = np.full((len(powers), degree), count)
    for row, own in zip(factors, powers, strict=True):
        row[: own.sum()] = np.repeat(np.arange(count), own)[::-1]
    padded = fn.concat([x, np.ones(1, x.dtype)])
    product: Value = functools.reduce(operator.mul, (fn.take(padded, at) for at in factors.T))
    return product
