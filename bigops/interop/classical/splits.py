"""Trees on features.

A split on a one-hot column becomes a test of its category's code, and a split on a scaled column a
test of the column itself. No row changes sides.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.classical.features import (
    Coded,
    Computed,
    Feature,
    Scaling,
    each,
    note,
    numeric,
    vector,
)
from bigops.interop.classical.trees import Tree, join_trees, tree_scores

_MOST_NOTED: Final = 256


def forest(
    features: Sequence[Feature],
    trees: Sequence[Tree],
    width: int,
    dtype: str,
    rounded: str | None = None,
) -> Value:
    """As `tree_scores`. The features are first rounded to `rounded`, if that is not `dtype`."""
    rounded, used = rounded or dtype, find_tested_features(trees, len(features))
    whole = join_trees(trees)  # Its tests are rewritten in place.
    with_sets = {int(whole.feature[node]) for node in whole.categories}
    whole.feature[whole.left < 0] = -1
    order = np.argsort(whole.feature, kind="stable")
    starts = np.searchsorted(whole.feature[order], [*used, len(features)])
    columns: list[Feature] = []
    places: dict[object, int] = {}
    plain: list[int] = []
    sets = dict(whole.categories)
    for i, start, stop in zip(used.tolist(), starts, starts[1:], strict=False):
        nodes, feature = order[start:stop], numeric(features[i], rounded)
        note(features[i], "thresholds", whole.threshold[nodes[:: 1 + len(nodes) // _MOST_NOTED]])
        key: object = i
        if i not in with_sets and isinstance(feature, Coded) and _two_valued(feature):
            sets |= _test_code(whole, nodes, feature, rounded)
            key, feature = feature.code, Computed(feature.code.value)
        elif (
            i not in with_sets
            and dtype == "float64"  # No float32 threshold could stand for a scaled float64's.
            and (chain := _scalings(feature))
            and not whole.equality[nodes].any()
        ):
            _unscale(whole, nodes, chain, rounded)
            feature = numeric(chain[0].base, chain[0].dtype)
        else:
            plain.append(len(columns))
        if key not in places:
            places[key] = len(columns)
            columns.append(feature)
        whole.feature[nodes] = places[key]
    narrowed = each([columns[at] for at in plain], rounded, lambda library, x: x)
    for at, narrow in zip(plain, narrowed, strict=True):
        columns[at] = narrow
    x = vector(columns, dtype) if columns else fn.asarray(np.zeros(1, dtype))
    return tree_scores(x, [replace(whole, categories=sets)], width, dtype)


def find_tested_features(trees: Sequence[Tree], count: int) -> Array:
    """The positions, among `count`, of the features that some tree tests."""
    found = [np.asarray(tree.feature, np.int64)[np.asarray(tree.left) >= 0] for tree in trees]
    every = np.concatenate([np.zeros(0, np.int64), *found])
    if ((every < 0) | (every >= count)).any():
        raise ModelError(f"a node's feature is out of range, as there are {count}")
    return np.flatnonzero(np.bincount(every))


def _two_valued(feature: Coded) -> bool:
    if not 0 < len(feature.at) < feature.code.size:
        return False
    return bool((feature.values == feature.values[0]).all())


def _go_left(whole: Tree, nodes: Array, x: Array) -> Array:
    threshold = whole.threshold[nodes]
    ordered = np.where(whole.strict[nodes], x < threshold, x <= threshold)
    passes = np.where(whole.equality[nodes], x == threshold, ordered)
    return np.where(np.isnan(x), whole.missing_left[nodes], passes)


def _test_code(whole: Tree, nodes: Array, feature: Coded, rounded: str) -> dict[int, Array]:
    """Makes the hot cases go left, and returns the sets of the nodes that test several."""
    rest, hot = np.array([[feature.rest], [feature.values[0]]], rounded)
    rest_left = _go_left(whole, nodes, rest)
    differs, swapped = rest_left != _go_left(whole, nodes, hot), nodes[rest_left]
    whole.left[swapped], whole.right[swapped] = whole.right[swapped], whole.left[swapped]
    # Where all cases go one way, the test is one that none passes.
    whole.threshold[nodes], whole.equality[nodes] = np.where(differs, feature.at[0], -1), True
    return dict.fromkeys(nodes[differs].tolist(), feature.at) if len(feature.at) > 1 else {}


def _scalings(feature: Feature) -> list[Scaling]:
    """The scalers that made the feature, first to last, as far back as they keep its order."""
    chain = []
    while isinstance(feature, Computed) and feature.origin and feature.origin.factor > 0:
        chain.append(feature.origin)
        feature = feature.origin.base
    return chain[::-1]


def _unscale(whole: Tree, nodes: Array, chain: Sequence[Scaling], rounded: str) -> None:
    """Bisects over all floats for the largest that passes each test once scaled.

    Rounding never reverses the order of two numbers, so exactly those up to it pass.
    """

    def number(rank: Array) -> Array:
        return np.copysign(np.abs(rank).view(np.float64), rank)

    pairs = whole.threshold[nodes] + 1j * whole.strict[nodes]
    _, first, inverse = np.unique(pairs, return_index=True, return_inverse=True)
    infinity = np.float64(np.inf).view(np.int64)
    # The ranks beyond the infinities are NaN, the threshold that nothing passes.
    low, high = np.full(len(first), -infinity - 1), np.full(len(first), infinity + 1)
    with np.errstate(all="ignore"):
        while (open_ := low + 1 < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            x = number(middle)
            for scaling in chain:
                x = scaling.exactly(x)
            passes = open_ & _go_left(whole, nodes[first], x.astype(rounded))
            low, high = np.where(passes, middle, low), np.where(passes | ~open_, high, middle)
    whole.threshold[nodes], whole.strict[nodes] = number(low)[inverse], False
