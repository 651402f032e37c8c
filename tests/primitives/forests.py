"""Random tree ensembles, and the plainest way to score them."""

import numpy as np

from tests.backends.fused.compare import awkward


def random_forest(rng, dtype, depth, k=1, combine="sum", trees=7, features=4):
    """The attributes of a tree_ensemble node. The first tree is one leaf, and others are uneven."""
    feature, children, roots = [], [], []

    def grow(room):
        at = len(feature)
        feature.append(-1)
        children.append([rng.integers(50), 0])
        if room:
            feature[at] = rng.integers(features)
            children[at] = [grow(n) for n in rng.permutation([room - 1, rng.integers(room) // 2])]
        return at

    roots = [grow(depth if tree else 0) for tree in range(trees)]
    levels = awkward(dtype)
    return {
        "roots": np.int32(roots),
        "feature": np.int32(feature),
        "threshold": rng.choice(levels[~np.isnan(levels)], len(feature)),
        "equality": rng.random(len(feature)) < 0.3,
        "missing": rng.random(len(feature)) < 0.5,
        "children": np.int32(children),
        "values": rng.normal(size=(50, k)).astype(dtype),
        "column": rng.integers(0, 2, trees, np.int32),
        "width": k + 1,
        "combine": combine,
    }


def score(
    row, roots, feature, threshold, equality, missing, children, values, column, width, combine
):
    start, step = {"sum": (0, sum), "min": (np.inf, min), "max": (-np.inf, max)}[combine]
    scores = np.full(width, start, values.dtype)
    for at, first in zip(roots, column, strict=True):
        while feature[at] >= 0:
            x = row[feature[at]]
            passes = x == threshold[at] if equality[at] else x <= threshold[at]
            at = children[at, 0 if passes or (np.isnan(x) and missing[at]) else 1]
        for j, value in enumerate(values[children[at, 0]], first):
            scores[j] = step([scores[j], value])
    return scores
