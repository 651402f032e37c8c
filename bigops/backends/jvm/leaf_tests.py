"""Small trees, laid out so that `LeafFinderVector.java` tests a node for a block of rows at once.

A tree's leaves are numbered from the left, and each row holds the first leaf that it may still
reach. A node comes after its parent. The rows that hold its first leaf are at that node, and those
that fail its test move on to the first leaf of its second child.

A test compares a column of bytes with a cut. A column holds a code for each row's bin: its place
among 255 neighbouring bins, or for a test of a set or an equality, whether that fails.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

import numpy as np

from bigops.backends.jvm.forest_bins import (
    count_members,
    find_distinct_tests,
    find_failures,
    group_by_feature,
)
from bigops.core.types import Array
from bigops.primitives.trees.ensemble import Forest

_MOST_LEAVES: Final = 256
_SPAN: Final = 255
_COLUMNS_PER_TREE: Final = 12  # Filling more takes longer than walking the trees.
_MOST_CODES: Final = 1 << 22


def has_small_trees(forest: Forest) -> bool:
    return bool(np.diff(forest.roots, append=len(forest.feature)).max() < 2 * _MOST_LEAVES)


def leaf_tables(forest: Forest, cuts: Mapping[int, Array]) -> list[Array]:
    """Nothing, if the trees are better walked."""
    if not has_small_trees(forest) or (counts := _count_leaves(forest)).max() > _MOST_LEAVES:
        return []
    if not (columns := _make_columns(forest, cuts)):
        return []
    tables, column, cut = columns
    trees = np.arange(len(forest.roots))
    first_value = np.cumsum(counts[forest.roots]) - counts[forest.roots]
    leaf_rows = np.zeros(counts[forest.roots].sum(), np.int64)
    at, tree, here, levels = forest.roots, trees, np.zeros_like(trees), []
    while len(at):  # Trees may share nodes, which are then listed each time that they are reached.
        inner = forest.feature[at] >= 0
        leaf_rows[(first_value[tree] + here)[~inner]] = forest.children[at[~inner], 0]
        at, tree, here = at[inner], tree[inner], here[inner]
        right = here + counts[forest.children[at, 0]]
        levels.append(np.stack([tree, column[at], here | right << 8 | (cut[at] ^ 128) << 16], 1))
        at, tree, here = forest.children[at].T.ravel(), np.tile(tree, 2), np.append(here, right)
    tests = np.concatenate(levels)
    tests = tests[np.argsort(tests[:, 0], kind="stable")]
    first_test = tests[:, 0].searchsorted(np.arange(len(trees) + 1))
    numbers = (array.astype(np.int32) for array in (tests[:, 1:], first_test, first_value))
    return [*tables, *numbers, forest.values[leaf_rows]]


def _count_leaves(forest: Forest) -> Array:
    """Below each node, up to one more than a byte can tell apart."""
    counts, inner = np.ones(len(forest.feature), np.int64), forest.feature >= 0
    below = forest.children[inner]
    while True:
        found = np.minimum(counts[below].sum(1), _MOST_LEAVES + 1)
        if np.array_equal(found, counts[inner]):
            return counts
        counts[inner] = found


def _make_columns(
    forest: Forest, cuts: Mapping[int, Array]
) -> tuple[list[Array], Array, Array] | None:
    """The columns' tables, and each node's column and cut. None if there are too many."""
    inner, first_column, total = np.flatnonzero(forest.feature >= 0), [0], 0
    codes: list[Array] = []
    column, cut = np.zeros((2, len(forest.feature)), np.int64)
    most = _COLUMNS_PER_TREE * len(forest.roots) + 2 * len(cuts)
    for feature, own in group_by_feature(forest, inner).items():
        nodes, edges = inner[own], cuts[feature]
        is_ordered = (count_members(forest, nodes) == 0) & ~forest.equality[nodes]
        ordered, others = nodes[is_ordered], nodes[~is_ordered]
        span, cut[ordered] = np.divmod(edges.searchsorted(forest.threshold[ordered]), _SPAN)
        kinds, kind = np.unique(2 * span + forest.missing[ordered], return_inverse=True)
        some, which = find_distinct_tests(forest, others) if len(others) else (others, others)
        column[ordered], column[others] = len(codes) + kind, len(codes) + len(kinds) + which
        first_column.append(len(codes) + len(kinds) + len(some))
        total += len(edges) * (len(kinds) + len(some))
        if first_column[-1] > most or total > _MOST_CODES:
            return None
        for start, nan_passes in zip(*np.divmod(kinds, 2), strict=True):
            places = np.clip(np.arange(len(edges) - 1) - _SPAN * start, 0, _SPAN)
            codes.append(np.append(places, 0 if nan_passes else _SPAN))
        codes += list(find_failures(forest, some, edges).T)
    sizes = np.array(list(map(len, codes)), np.int32)
    signed = (np.concatenate([[], *codes]) - 128).astype(np.int8)
    starts = np.cumsum(sizes, dtype=np.int32) - sizes
    return [np.array(first_column, np.int32), starts, signed], column, cut
