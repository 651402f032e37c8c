"""Trees on features. A split on a one-hot column becomes a test of its category's code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.classical.features import Coded, Computed, Feature, numeric, vector
from bigops.interop.classical.trees import Tree, tree_scores


def forest(
    features: Sequence[Feature],
    trees: Sequence[Tree],
    width: int,
    dtype: str,
    rounded: str | None = None,
) -> Value:
    """As `tree_scores`. The features are first rounded to `rounded`, if that is not `dtype`."""
    rounded = rounded or dtype
    used = tested(trees, len(features))
    columns: list[Feature] = []
    # For each feature: its column, and for a one-hot column its two values and its first case.
    place, hot = np.zeros(len(features), np.int64), np.zeros(len(features), bool)
    levels, cases = np.zeros((len(features), 2)), np.zeros((len(features), 2), np.int64)
    places: dict[object, int] = {}
    coded: dict[int, Coded] = {}
    with_sets = {int(tree.feature[node]) for tree in trees for node in tree.categories}
    for i in used.tolist():
        feature = numeric(features[i], rounded)
        key: object = i
        if isinstance(feature, Coded) and i not in with_sets and _two_valued(feature):
            hot[i], coded[i], key = True, feature, feature.code
            levels[i], cases[i] = (
                (feature.rest, feature.values[0]),
                (feature.at[0], len(feature.at)),
            )
            feature = Computed(feature.code.value)
        if key not in places:
            places[key] = len(columns)
            columns.append(feature)
        place[i] = places[key]
    levels = levels.astype(rounded).astype(np.float64)

    def rewritten(tree: Tree) -> Tree:
        inner = np.asarray(tree.left) >= 0
        feature = np.where(inner, tree.feature, 0)
        tree, chosen = replace(tree, feature=place[feature]), inner & hot[feature]
        if not chosen.any():
            return tree
        rest_left, hot_left = (_goes_left(tree, levels[feature, side]) for side in (0, 1))
        # The hot cases go left. Where all cases go one way, the test is one that none passes.
        swap, differs = chosen & rest_left, rest_left != hot_left
        several = np.flatnonzero(chosen & differs & (cases[feature, 1] > 1)).tolist()
        return replace(
            tree,
            left=np.where(swap, tree.right, tree.left),
            right=np.where(swap, tree.left, tree.right),
            threshold=np.where(chosen, np.where(differs, cases[feature, 0], -1), tree.threshold),
            equality=chosen | tree.equality,
            categories={**tree.categories, **{n: coded[feature[n]].at for n in several}},
        )

    x = vector(columns, rounded) if columns else fn.asarray(np.zeros(1, dtype))
    return tree_scores(x, [rewritten(tree) for tree in trees], width, dtype)


def tested(trees: Sequence[Tree], count: int) -> Array:
    """The positions, among `count`, of the features that some tree tests."""
    found = [np.asarray(tree.feature, np.int64)[np.asarray(tree.left) >= 0] for tree in trees]
    every = np.concatenate([np.zeros(0, np.int64), *found])
    if ((every < 0) | (every >= count)).any():
        raise ModelError(f"a node's feature is out of range, as there are {count}")
    return np.flatnonzero(np.bincount(every))


def _two_valued(feature: Coded) -> bool:
    return 0 < len(feature.at) < feature.code.size and (feature.values == feature.values[0]).all()


def _goes_left(tree: Tree, x: Array) -> Array:
    threshold = np.asarray(tree.threshold, np.float64)
    ordered = np.where(tree.strict, x < threshold, x <= threshold)
    passes = np.where(tree.equality, x == threshold, ordered)
    return np.where(np.isnan(x), tree.missing_left, passes)
