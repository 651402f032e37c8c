"""A tree ensemble, laid out for `Forest.java`.

A node is one word: 24 bits for the place of its children's two words, 24 for a place in the table
`fails` to which the row's bin is added, and 16 for the slot that holds that bin. A feature has two
slots, and in the second NaN has the first bin. The leaves' words come last, in the order of their
values, and lead to themselves. So a walk need not look for a leaf at each step.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

import numpy as np

from bigops.backends.jvm.forest_bins import (
    bin_tables,
    count_members,
    find_cuts,
    find_distinct_tests,
    find_failures,
    group_by_feature,
    list_cuts,
)
from bigops.backends.jvm.leaf_tests import leaf_tables
from bigops.core.types import Array
from bigops.primitives.trees.ensemble import COMBINE, Forest

_MOST_ENTRIES: Final = 1 << 24  # Of nodes, and of `fails`.
_MOST_FEATURES: Final = 1 << 15
_MOST_CATEGORIES: Final = 1 << 20


def fits(forest: Forest) -> bool:
    """Whether every place in the tables fits its bits."""
    inner = np.flatnonzero(forest.feature >= 0)
    _, tests = np.unique(forest.feature[inner], return_counts=True)
    largest, words = (
        int(count_members(forest, inner).max(initial=0)),
        len(inner) + len(forest.feature),
    )
    if words > _MOST_ENTRIES or len(tests) > _MOST_FEATURES or largest > _MOST_CATEGORIES:
        return False
    entries, tabled = 16 * (tests.max(initial=0) + largest + 2), inner[_is_tabled(forest, inner)]
    for feature, own in group_by_feature(forest, tabled).items():
        cuts = list_cuts(forest, np.flatnonzero(forest.feature == feature))
        entries += len(cuts) * len(find_distinct_tests(forest, tabled[own])[0])
    return bool(entries <= _MOST_ENTRIES)


def _is_tabled(forest: Forest, nodes: Array) -> Array:
    """Whether each test needs a stretch of `fails` to itself, not being a step or a single gap."""
    return (count_members(forest, nodes) > 0) | (forest.equality[nodes] & forest.missing[nodes])


def _words(forest: Forest, bins: Mapping[int, Array]) -> tuple[Array, Array]:
    """Each node's word, and `fails`, which starts with a step and a single gap."""
    inner, most = np.flatnonzero(forest.feature >= 0), max(map(len, bins.values()), default=1)
    words = 2 * len(inner) + np.cumsum(forest.feature < 0) - 1 << 40
    around, groups = np.arange(-most, most), group_by_feature(forest, inner)
    fails, total = [around > 0, around != 0], 4 * most
    for place, (feature, cuts) in enumerate(bins.items()):
        at = inner[own := groups[feature]]
        start = most * (1 + 2 * forest.equality[at]) - cuts.searchsorted(forest.threshold[at])
        if (tabled := _is_tabled(forest, at)).any():
            some, which = find_distinct_tests(forest, at[tabled])
            fails += [find_failures(forest, node, cuts)[:, 0] for node in some[:, None]]
            start[tabled] = total + len(cuts) * which
            total += len(cuts) * len(some)
        words[at] = 2 * own << 40 | start << 16 | 2 * place + (forest.missing[at] & ~tabled)
    return words, np.concatenate(fails).view(np.int8)


def tables(forest: Forest, for_batches: bool) -> tuple[list[object], bool]:
    """What `Forest.java` is made from, and whether that has the tests for blocks of rows."""
    cuts, inner = find_cuts(forest), forest.feature >= 0
    (words, fails), values = _words(forest, cuts), forest.values[forest.children[~inner, 0]]
    sizes = values.shape[1], forest.width, list(COMBINE).index(forest.combine), 2 * inner.sum()
    is_ordered = not (
        forest.equality[inner].any() or _is_tabled(forest, np.flatnonzero(inner)).any()
    )
    step = len(fails) // 4 * is_ordered
    bounds = np.append(forest.roots, len(inner))
    in_blocks = leaf_tables(forest, cuts) if for_batches else []
    return [
        words[forest.roots],
        *(np.append(0, np.cumsum(kind))[bounds].astype(np.int32) for kind in (inner, ~inner)),
        forest.column,
        np.array([len(own) - 1 for own in cuts.values()], np.int32),
        values,
        np.array([*sizes, step], np.int32),
        np.append(words[forest.children[inner]], words[~inner]),
        fails,
        bin_tables(cuts, values.dtype),
        *in_blocks,
    ], bool(in_blocks)
