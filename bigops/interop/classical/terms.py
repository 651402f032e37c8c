"""Bags of words, and scaling a vector to unit length."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.interop.classical.features import (
    Bag,
    Feature,
    elements,
    require_features,
    vector,
    whole_bag,
)
from bigops.primitives.text.terms import count_terms


def bag_of_terms(
    document: Value, vocabulary: Sequence[str], stop_words: Iterable[str], **options: Any
) -> Bag:
    """How often each term occurs in a string. `options` are those of `count_terms`."""
    ids, counts = count_terms.bind(
        document,
        vocabulary=np.array(list(map(str, vocabulary)), object),
        stop_words=np.array(sorted(map(str, stop_words)), object),
        **options,
    )
    return Bag(ids, fn.cast(counts, "float64"), options.get("buckets") or len(vocabulary))


def weigh_counts(
    features: Sequence[Feature], weights: Any, logarithmic: bool = False
) -> list[Feature]:
    """Counts times their weights. A `logarithmic` count is 1 + log(count), unless it is 0."""
    bag, weights = whole_bag(features), np.broadcast_to(weights, len(features)).astype(np.float64)
    counts = bag.amounts if bag else vector(features, "float64")
    if logarithmic:
        counts = fn.where(counts == 0, 0, fn.log(counts) + 1)
    if bag:
        return elements(replace(bag, amounts=counts * fn.take(weights, bag.ids)))
    return elements(counts * weights)


def normalise_features(
    features: Sequence[Feature], order: float, dtype: str = "float64"
) -> list[Feature]:
    """The features over their norm of this `order`. Zeros stay zeros."""
    bag = whole_bag(features)
    x = bag.amounts if bag else require_features(features, vector(features, dtype))
    if order == math.inf:
        size = fn.max(fn.pad(fn.abs(x), [(0, 1)]) if bag else fn.abs(x))
    elif order == 2:
        size = fn.sqrt(fn.sum(x * x))
    else:
        size = fn.sum(fn.abs(x)) if order == 1 else fn.sum(fn.abs(x) ** order) ** (1 / order)
    unit = x / fn.where(size == 0, 1, size)
    return elements(replace(bag, amounts=unit) if bag else unit)
