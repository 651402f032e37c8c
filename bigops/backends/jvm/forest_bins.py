"""The bins of a tree ensemble's features, for `Bins.java`.

A feature's numbers are cut wherever some test changes its answer, and NaN has the last bin. The
top bits of a number's rank pick a bucket, which gives the first bin that it can lie in. A binary
search of two or three steps does the rest. Most ranks belong to tiny numbers, where there are
hardly any cuts, so that gap around zero is closed first.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

import numpy as np

from bigops.core.types import Array
from bigops.primitives.trees.ensemble import Forest, ranks

_BUCKETS_PER_CUT: Final = 32
_MOST_BUCKETS: Final = 1 << 14


def find_cuts(forest: Forest) -> dict[int, Array]:
    """The cuts of each feature that is tested, in the features' order."""
    inner = np.flatnonzero(forest.feature >= 0)
    return {f: list_cuts(forest, inner[own]) for f, own in group_by_feature(forest, inner).items()}


def bin_tables(cuts: Mapping[int, Array], dtype: np.dtype[np.floating]) -> list[Array]:
    heads, bases, gaps, first_cut, first_bucket = [], [], [], 0, 0
    buckets, padded = [np.zeros(0, np.int32)], [ranks(np.zeros(0, dtype))]
    for feature, own in cuts.items():
        keys, most = ranks(own), min(_BUCKETS_PER_CUT * len(own), _MOST_BUCKETS)
        signs = -(keys < 0).astype(keys.dtype)
        gaps.append(np.sort(keys ^ signs)[min(2, len(keys) // 8)])  # Two cuts may be at zero.
        places = np.maximum((keys ^ signs) - gaps[-1], 0) ^ signs
        low, high = int(places[0]), int(places[max(len(keys) - 3, 0)])  # Then come inf and NaN.
        shift = max(((high - low) // most).bit_length(), 1)
        base, last = low >> shift, (high >> shift) - (low >> shift) + 1
        sizes = np.bincount(np.minimum((places >> shift) - base, last), minlength=last + 1)
        steps = int(sizes.max()).bit_length()
        heads.append((feature, first_cut, first_bucket, last, shift, steps))
        bases.append(base)
        buckets.append(np.cumsum(sizes) - sizes)
        padded.append(np.pad(keys, (0, 1 << steps), "edge"))
        first_cut, first_bucket = first_cut + len(padded[-1]), first_bucket + last + 1
    return [
        *np.array(heads, np.int32).reshape(-1, 6).T,
        np.concatenate(buckets).astype(np.int32),
        *np.array([bases, gaps], padded[0].dtype),
        np.concatenate(padded),
    ]


def find_distinct_tests(forest: Forest, nodes: Array) -> tuple[Array, Array]:
    """One node for each different test among those of a feature, and which each node has."""
    sets = np.zeros((0, len(nodes))) if forest.sets is None else forest.sets[nodes].T
    tests = np.stack([forest.threshold[nodes], forest.missing[nodes], *sets], 1, dtype=np.float64)
    _, some, which = np.unique(tests, True, True, axis=0)
    return nodes[some], which.reshape(-1)


def count_members(forest: Forest, nodes: Array) -> Array:
    """The size of each node's set, or 0."""
    return np.zeros(len(nodes), np.int32) if forest.sets is None else forest.sets[nodes, 1]


def list_cuts(forest: Forest, nodes: Array) -> Array:
    """The largest number of each bin that these tests of one feature tell apart, and then NaN."""
    counts, dtype = count_members(forest, nodes), forest.threshold.dtype
    plain = nodes[counts == 0]
    whole = np.arange(counts.max() + 1 if counts.any() else 0, dtype=dtype)
    starts = np.append(forest.threshold[plain[forest.equality[plain]]], whole)
    ends = np.array([np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        before = np.nextafter(starts, -ends[0])
    return np.unique(np.concatenate([forest.threshold[plain], before, ends]) + 0)


def group_by_feature(forest: Forest, nodes: Array) -> dict[int, Array]:
    """For each feature, the positions among `nodes` of those that test it."""
    order = np.argsort(forest.feature[nodes], kind="stable")
    used, starts = np.unique(forest.feature[nodes[order]], return_index=True)
    return dict(zip(used.tolist(), np.split(order, starts[1:]), strict=False))


def find_failures(forest: Forest, nodes: Array, numbers: Array) -> Array:
    return ~forest.passes(nodes, np.broadcast_to(numbers[:, None], (len(numbers), len(nodes))))
