"""A tree ensemble, laid out for `Forest.java`, which gets one row at a time.

Bins. Each feature's numbers are cut wherever some test changes its answer. A binary search finds
the row's bin, and NaN has the last. Bins are numbered through all the features.

Crowns. The tests that most rows meet are all settled before any tree is followed. Each has a place
in an array that holds the place of the child that the row takes, so a step is a single read. The
exits of the crowns lead to themselves. `choices` is that array for a row that passes every test,
for one that fails them, and for one of NaNs. A feature's ordered tests lie side by side by
threshold, and a bin has an edge before which they fail. So only those between the last row's edge
and this row's are copied. For its other tests, each bin has a row further on in `choices`.

Below the crowns, all the trees are walked a step at a time. A node is one word: 24 bits for the
place of its children's two words, 24 for a place in the table `fails` to which the row's bin is
added, and 16 for the slot that holds that bin. A feature has two slots, and in the second NaN has
the first bin. The leaves' words come last, in the order of their values, and lead to themselves.
So shallow trees all take the same number of steps, and only deep ones are asked if they are done.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

import numpy as np

from bigops.core.types import Array
from bigops.primitives.trees.ensemble import COMBINE, Forest, ranks

_MOST_ENTRIES: Final = 1 << 24  # Of nodes, and of `fails`.
_MOST_FEATURES: Final = 1 << 15
_MOST_CATEGORIES: Final = 1 << 20
_SHALLOW: Final = 8

_PLACES: Final = 1 << 16
_GAP: Final = 32  # Spare places around a feature's, as in Forest.java.
_LEVELS_IN_A_PASS: Final = 6
_MOST_LEVELS: Final = 24
_MOST_SETTLED: Final = 24_000
_RARE: Final = 1 / 64  # A test that fewer rows meet costs more to settle than to walk.
_MOST_ROW_ENTRIES: Final = 1 << 23


def fits(forest: Forest) -> bool:
    """Whether every place in the tables fits its bits."""
    inner = np.flatnonzero(forest.feature >= 0)
    _, tests = np.unique(forest.feature[inner], return_counts=True)
    largest, words = int(_counts(forest, inner).max(initial=0)), len(inner) + len(forest.feature)
    if words > _MOST_ENTRIES or len(tests) > _MOST_FEATURES or largest > _MOST_CATEGORIES:
        return False
    if len(forest.roots) > _PLACES // 2:
        return False
    entries, tabled = 16 * (tests.max(initial=0) + largest + 2), inner[_is_tabled(forest, inner)]
    for feature, own in _by_feature(forest, tabled).items():
        cuts = _cuts(forest, np.flatnonzero(forest.feature == feature))
        entries += len(cuts) * len(_distinct(forest, tabled[own])[0])
    return bool(entries <= _MOST_ENTRIES)


def _is_tabled(forest: Forest, nodes: Array) -> Array:
    """Whether each test needs a stretch of `fails` to itself, not being a step or a single gap."""
    return (_counts(forest, nodes) > 0) | (forest.equality[nodes] & forest.missing[nodes])


def _distinct(forest: Forest, nodes: Array) -> tuple[Array, Array]:
    """One node for each different test among those of a feature, and which each node has."""
    sets = np.zeros((0, len(nodes))) if forest.sets is None else forest.sets[nodes].T
    tests = np.stack([forest.threshold[nodes], forest.missing[nodes], *sets], 1, dtype=np.float64)
    _, some, which = np.unique(tests, True, True, axis=0)
    return nodes[some], which.reshape(-1)


def _counts(forest: Forest, nodes: Array) -> Array:
    """The size of each node's set, or 0."""
    return np.zeros(len(nodes), np.int32) if forest.sets is None else forest.sets[nodes, 1]


def _cuts(forest: Forest, nodes: Array) -> Array:
    """The largest number of each bin that these tests of one feature tell apart, and then NaN."""
    counts, dtype = _counts(forest, nodes), forest.threshold.dtype
    plain = nodes[counts == 0]
    whole = np.arange(counts.max() + 1 if counts.any() else 0, dtype=dtype)
    starts = np.append(forest.threshold[plain[forest.equality[plain]]], whole)
    ends = np.array([np.inf, np.nan], dtype)
    with np.errstate(all="ignore"):
        before = np.nextafter(starts, -ends[0])
    return np.unique(np.concatenate([forest.threshold[plain], before, ends]) + 0)


def _by_feature(forest: Forest, nodes: Array) -> dict[int, Array]:
    """For each feature, the positions among `nodes` of those that test it."""
    order = np.argsort(forest.feature[nodes], kind="stable")
    used, starts = np.unique(forest.feature[nodes[order]], return_index=True)
    return dict(zip(used.tolist(), np.split(order, starts[1:]), strict=False))


@dataclass(frozen=True)
class _Bins:
    """The features in the order of their number of bins, which is filled up to a power of two."""

    cuts: dict[int, Array]
    first: dict[int, int]
    depths: Array

    @staticmethod
    def of(forest: Forest) -> _Bins:
        inner = np.flatnonzero(forest.feature >= 0)
        found = {f: _cuts(forest, inner[own]) for f, own in _by_feature(forest, inner).items()}
        cuts = dict(sorted(found.items(), key=lambda item: -len(item[1])))
        depths = np.array([(len(own) - 1).bit_length() for own in cuts.values()], np.int64)
        first = np.cumsum(1 << depths) - (1 << depths)
        return _Bins(cuts, dict(zip(cuts, first.tolist(), strict=True)), depths)

    def spread(self, parts: dict[int, Array], rest: Array) -> Array:
        """One array with an entry for each bin."""
        every = np.full(int((1 << self.depths).sum()), rest)
        for feature, part in parts.items():
            every[self.first[feature] :][: len(part)] = part
        return every


def _is_ordered(forest: Forest, nodes: Array) -> Array:
    return (_counts(forest, nodes) == 0) & ~forest.equality[nodes]


def _crowns(forest: Forest, bins: _Bins) -> tuple[Array, Array, int]:
    """The crowns' nodes from the roots down, each test's two children among them, and their height.

    An exit has -1 for its children.
    """
    allowed, room = forest.feature >= 0, _MOST_ROW_ENTRIES
    inner = np.flatnonzero(allowed)
    others = inner[~_is_ordered(forest, inner)]
    for feature, own in _by_feature(forest, others).items():
        size = len(bins.cuts[feature]) * min(len(own), _MOST_SETTLED)
        allowed[others[own]], room = size <= room, room - size * (size <= room)
    # A test takes a place, adds an exit, and may be the first of its feature.
    spare = _PLACES - len(forest.roots) - _GAP
    most = min(_MOST_SETTLED, max((spare - _GAP * len(bins.cuts)) // 2, spare // (2 + _GAP)))
    rare = _RARE * (len(inner) > most)
    levels, children, shares = [forest.roots], [], np.ones(len(forest.roots))
    while True:
        level = levels[-1]
        grown = np.flatnonzero(allowed[level] & (shares >= rare) & (len(levels) <= _MOST_LEVELS))
        grown = grown[np.argsort(-shares[grown], kind="stable")[:most]]
        children.append(np.full((len(level), 2), -1))
        if not len(grown):
            return np.concatenate(levels), np.concatenate(children), len(levels) - 1
        children[-1][grown] = sum(map(len, levels)) + np.arange(2 * len(grown)).reshape(-1, 2)
        below, most = forest.children[level[grown]], most - len(grown)
        covers = np.ones(below.shape) if forest.cover is None else forest.cover[below] + 1e-300
        shares = (shares[grown, None] * covers / covers.sum(1, keepdims=True)).ravel()
        levels.append(below.ravel())


def _settled(forest: Forest, bins: _Bins) -> tuple[list[Array], Array, list[int]]:
    """The crowns' tables, the node of each exit, and their sizes."""
    nodes, children, height = _crowns(forest, bins)
    tests, exits = np.flatnonzero(children[:, 0] >= 0), np.flatnonzero(children[:, 0] < 0)
    tests = tests[np.argsort(forest.threshold[nodes[tests]], kind="stable")]
    place, end, stretches = np.empty(len(nodes), np.int64), 0, []
    for is_ordered in (True, False):
        some = tests[_is_ordered(forest, nodes[tests]) == is_ordered]
        for feature, own in _by_feature(forest, nodes[some]).items():
            place[some[own]] = end + _GAP * is_ordered + np.arange(len(own))
            stretches.append((is_ordered, feature, some[own]))
            end += _GAP * is_ordered + len(own)
        end += _GAP * is_ordered
    place[exits], count = end + np.arange(len(exits)), end + len(exits)
    choices = np.tile(np.arange(count), (3, 1))
    passed, failed = place[children[tests]].T
    choices[:, place[tests]] = (
        passed,
        failed,
        np.where(forest.missing[nodes[tests]], passed, failed),
    )
    parts, order = [choices.ravel()], {feature: i for i, feature in enumerate(bins.cuts)}
    spans: dict[bool, list[int]] = {True: [], False: []}
    edges, rows = {}, {}
    for is_ordered, feature, own in stretches:
        cuts, start = bins.cuts[feature], place[own[0]]
        spans[is_ordered] += [order[feature], start, start + len(own)]
        if is_ordered:
            edges[feature] = start + forest.threshold[nodes[own]].searchsorted(cuts[:-1])
        else:
            rows[feature] = sum(map(len, parts)) + len(own) * np.arange(len(cuts))
            parts.append(choices[_test_fails(forest, nodes[own], cuts) * 1, place[own]].ravel())
    found = [spans[True], bins.spread(edges, _ints(-1)), spans[False], bins.spread(rows, _ints(0))]
    shorts, roots = (
        np.concatenate(parts).astype(np.uint16).view(np.int16),
        place[: len(forest.roots)],
    )
    passes = max(1, -(-height // _LEVELS_IN_A_PASS))
    return [*map(_ints, found), shorts, _ints(roots)], nodes[exits], [count, end, passes]


def _ints(numbers: object) -> Array:
    return np.asarray(numbers, np.int32)


def _test_fails(forest: Forest, nodes: Array, numbers: Array) -> Array:
    return ~forest.passes(nodes, np.broadcast_to(numbers[:, None], (len(numbers), len(nodes))))


def _height(forest: Forest, nodes: Array) -> int:
    """The most steps from any of the nodes to a leaf, or -1 for more than a shallow tree has."""
    for steps in range(_SHALLOW + 1):
        if not len(nodes := nodes[forest.feature[nodes] >= 0]):
            return steps
        nodes = np.unique(forest.children[nodes])
    return -1


def _words(forest: Forest, bins: _Bins) -> tuple[Array, Array]:
    """Each node's word, and `fails`, which starts with a step and a single gap."""
    inner, most = np.flatnonzero(forest.feature >= 0), 1 << int(bins.depths.max(initial=0))
    words = 2 * len(inner) + np.cumsum(forest.feature < 0) - 1 << 40
    around, groups = np.arange(-most, most), _by_feature(forest, inner)
    fails, total = [around > 0, around != 0], 4 * most
    for place, (feature, cuts) in enumerate(bins.cuts.items()):
        at = inner[own := groups[feature]]
        start = most * (1 + 2 * forest.equality[at]) - cuts.searchsorted(forest.threshold[at])
        if (tabled := _is_tabled(forest, at)).any():
            some, which = _distinct(forest, at[tabled])
            fails += [_test_fails(forest, node, cuts)[:, 0] for node in some[:, None]]
            start[tabled] = total + len(cuts) * which
            total += len(cuts) * len(some)
        words[at] = 2 * own << 40 | start << 16 | 2 * place + (forest.missing[at] & ~tabled)
    return words, np.concatenate(fails).view(np.int8)


def tables(forest: Forest) -> list[object]:
    bins, inner = _Bins.of(forest), forest.feature >= 0
    crowns, leaving, crown_sizes = _settled(forest, bins)
    if steps := _height(forest, leaving):
        words, fails = _words(forest, bins)
        exits, nodes = words[leaving], np.append(words[forest.children[inner]], words[~inner])
        leaves, first_leaf = np.flatnonzero(~inner), 2 * int(inner.sum())
        steps = steps if _height(forest, forest.roots) >= 0 else -1
    else:  # An exit's number is then its row of values.
        nodes, fails = np.zeros(0, np.int64), np.zeros(0, np.int8)
        exits, leaves, first_leaf = np.arange(len(leaving)) << 40, leaving, 0
    values, combine = forest.values[forest.children[leaves, 0]], list(COMBINE).index(forest.combine)
    searching = (bins.depths[:, None] > np.arange(bins.depths.max(initial=0))).sum(0)
    return [
        *map(_ints, (list(bins.cuts), list(bins.first.values()), searching)),
        ranks(bins.spread(bins.cuts, np.array(np.nan, values.dtype))),
        *(*crowns, exits, nodes, fails, values, forest.column),
        _ints([values.shape[1], forest.width, combine, *crown_sizes, first_leaf, steps]),
    ]
