"""Random tree ensembles, and the plainest way to score them."""

import numpy as np

from tests.backends.numba.compare import awkward


def random_forest(rng, dtype, depth, k=1, combine="sum", trees=7, features=4, sets=False):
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
    levels, nodes = awkward(dtype), len(feature)
    counts = rng.integers(1, 9, nodes) * (rng.random(nodes) < 0.6)
    categories = {
        "sets": np.int32([rng.integers(0, 33, nodes), counts]).T,
        "members": rng.random(40) < 0.5,
    }
    return {
        **(categories if sets else {}),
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


def full_forest(rng, trees, depth, features):
    """Complete float32 trees of any size. Their leaves are whole numbers, so sums are exact."""
    size = 2 ** (depth + 1) - 1
    tree, at = np.divmod(np.arange(trees * size), size)
    inner, below = at < size // 2, (tree * size + 2 * at)[:, None] + [1, 2]
    return {
        "roots": np.int32(np.arange(trees) * size),
        "feature": np.int32(np.where(inner, rng.integers(features, size=len(at)), -1)),
        "threshold": rng.standard_normal(len(at), np.float32) / 3,
        "equality": np.zeros(len(at), bool),
        "missing": rng.random(len(at)) < 0.5,
        "children": np.int32(np.where(inner[:, None], below, rng.integers(99, size=below.shape))),
        "values": np.arange(99, dtype="float32")[:, None],
        "column": np.zeros(trees, "int32"),
        "width": 1,
        "combine": "sum",
    }


def categories(dtype):
    """Awkward numbers, and many that are or nearly are a small category."""
    near = [-0.5, 0.5, 7.999, 2**31, 2**32, 2**32 + 1024, *range(10), *range(10)]
    return np.append(awkward(dtype), np.array(near, dtype))


def passes(x, at, threshold, equality, missing, sets=None, members=None, **others):
    if np.isnan(x):
        return missing[at]
    if sets is not None and sets[at, 1]:
        return 0 <= x < sets[at, 1] and members[sets[at, 0] + int(x)]
    return x == threshold[at] if equality[at] else x <= threshold[at]


def score(row, roots, feature, children, values, column, width, combine, **tests):
    start, step = {"sum": (0, sum), "min": (np.inf, min), "max": (-np.inf, max)}[combine]
    scores = np.full(width, start, values.dtype)
    for at, first in zip(roots, column, strict=True):
        while feature[at] >= 0:
            at = children[at, 0 if passes(row[feature[at]], at, **tests) else 1]
        for j, value in enumerate(values[children[at, 0]], first):
            scores[j] = step([scores[j], value])
    return scores
