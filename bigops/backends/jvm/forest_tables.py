"""A tree ensemble, laid out for `Forest.java`, which gets one row at a time.

Bins. Each feature's numbers are cut wherever some test changes its answer. A binary search finds
the row's bin, and NaN has the last. Bins are numbered through all the features.

Crowns. The top of each tree has up to 64 exits, with a bit for each, the passing side first. A
failed test closes the exits on its passing side, so the row leaves by the first that stays open.
A bin's mask holds what all the tests of its feature close, in all the trees. This is QuickScorer
(Lucchese and others, 2015), with a table in place of its scan.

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
from bigops.primitives.trees import COMBINE, Forest, ranks

_CROWNS: Final = (1, 8, 16, 32, 64)
_MOST_MASK_BYTES: Final = 1 << 24
_MOST_ENTRIES: Final = 1 << 24  # Of nodes, and of `fails`.
_MOST_FEATURES: Final = 1 << 15
_MOST_CATEGORIES: Final = 1 << 20
_SHALLOW: Final = 8
_PAIRS: Final = 1 << 20  # Of a bin and a node, which are tested at once.
# Nanoseconds for a row.
_MASK_BYTE: Final = 0.045
_STEP_OF_ALL: Final = 1.0
_STEP_OF_SOME: Final = 2.5


def fits(forest: Forest) -> bool:
    """Whether every place in the tables fits its bits."""
    inner = np.flatnonzero(forest.feature >= 0)
    _, tests = np.unique(forest.feature[inner], return_counts=True)
    largest, words = int(_counts(forest, inner).max(initial=0)), len(inner) + len(forest.feature)
    if words > _MOST_ENTRIES or len(tests) > _MOST_FEATURES or largest > _MOST_CATEGORIES:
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
    sets = [] if forest.sets is None else forest.sets[nodes].T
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


@dataclass(frozen=True)
class _Crowns:
    """Each bit's node, each tree's first bit, and the tests with the bits that they close."""

    exits: Array
    first: Array
    tests: Array
    low: Array
    high: Array

    @staticmethod
    def of(forest: Forest, size: int, level: bool) -> _Crowns:
        """They grow at the exit that most training rows took, or to be `level` at the highest."""
        shape = len(forest.roots), size
        exits, tests = np.full(shape, -1), np.full(shape, -1)
        bit, low, high, depth = (np.zeros(shape, np.int8) for _ in range(4))
        exits[:, 0] = forest.roots
        for new in range(1, size):
            inner = (exits >= 0) & (forest.feature[exits] >= 0)
            worth = -depth if level or forest.cover is None else forest.cover[exits]
            tree = np.flatnonzero(inner.any(1))
            old = np.where(inner, worth, -np.inf)[tree].argmax(1)
            node, place = exits[tree, old], bit[tree, old]
            for places in (bit, low, high):
                places[tree] += places[tree] > place[:, None]
            tests[tree, new], low[tree, new], high[tree, new] = node, place, place + 1
            exits[tree, old], exits[tree, new] = forest.children[node].T
            depth[tree, old] = depth[tree, new] = depth[tree, old] + 1
            bit[tree, new] = place + 1
        counts, made = ((exits >= 0).sum(1) + 7) // 8 * 8, tests >= 0  # Whole bytes.
        first = (np.cumsum(counts) - counts)[:, None]
        ordered = np.full(counts.sum(), np.argmin(forest.feature))  # Any leaf fills the gaps.
        ordered[(first + bit)[exits >= 0]] = exits[exits >= 0]
        return _Crowns(ordered, first[:, 0], tests[made], (first + low)[made], (first + high)[made])

    @property
    def words(self) -> int:
        return (len(self.exits) + 63) // 64

    def masks(self, forest: Forest, own: Array, numbers: Array) -> Array:
        """For each of the numbers, the bits that the tests at the positions `own` leave open."""
        own = own[np.argsort(self.low[own])]
        closed = np.zeros((len(numbers), self.words + 1), np.uint64)
        for word in (self.low[own] // 64, self.low[own] // 64 + 1):
            low, high = ((ends[own] - 64 * word).clip(0, 64) for ends in (self.low, self.high))
            bits = _LOW_BITS[high] ^ _LOW_BITS[low]
            words, starts = np.unique(word, return_index=True)
            for first in range(0, len(numbers), step := max(1, _PAIRS // len(own))):
                failed = _failed(forest, self.tests[own], numbers[first : first + step])
                found = np.bitwise_or.reduceat(failed * bits, starts, axis=1)
                closed[first : first + step, words] |= found
        return (~closed[:, :-1]).view(np.int64)


_LOW_BITS: Final = np.array([(1 << n) - 1 for n in range(65)], np.uint64)


def _failed(forest: Forest, nodes: Array, numbers: Array) -> Array:
    return ~forest.passes(nodes, np.broadcast_to(numbers[:, None], (len(numbers), len(nodes))))


def _height(forest: Forest, nodes: Array) -> int:
    """The most steps from any of the nodes to a leaf, or -1 for more than a shallow tree has."""
    for steps in range(_SHALLOW + 1):
        if not len(nodes := nodes[forest.feature[nodes] >= 0]):
            return steps
        nodes = np.unique(forest.children[nodes])
    return -1


def _best_crowns(forest: Forest, features: int) -> tuple[_Crowns, dict[int, tuple[Array, Array]]]:
    """The quickest whose masks fit in a cache, with each feature's tests in them and their cuts."""
    leaves = (np.diff(forest.roots, append=len(forest.feature)) + 1) // 2
    height = _height(forest, forest.roots)

    def cost(size: int) -> float:
        exits = np.minimum(leaves, size)
        if (leaves == exits).all():
            walk = 0.0
        elif height >= 0:
            walk = _STEP_OF_ALL * len(leaves) * (1 + height - np.log2(size))
        else:
            walk = _STEP_OF_SOME * (len(leaves) + np.log2(leaves / exits).sum())
        return float(walk + _MASK_BYTE * features * (size > 1) * exits.sum() / 8)

    for size in sorted(_CROWNS, key=cost):
        crowns = _Crowns.of(forest, size, level=height >= 0)
        tested = {
            feature: (own, _cuts(forest, crowns.tests[own]))
            for feature, own in _by_feature(forest, crowns.tests).items()
        }
        if 8 * crowns.words * sum(len(cuts) for _, cuts in tested.values()) <= _MOST_MASK_BYTES:
            break
    return crowns, tested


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
            fails += [_failed(forest, node, cuts)[:, 0] for node in some[:, None]]
            start[tabled] = total + len(cuts) * which
            total += len(cuts) * len(some)
        words[at] = 2 * own << 40 | start << 16 | 2 * place + (forest.missing[at] & ~tabled)
    return words, np.concatenate(fails).view(np.int8)


def tables(forest: Forest) -> list[object]:
    bins, inner = _Bins.of(forest), forest.feature >= 0
    crowns, tested = _best_crowns(forest, len(bins.cuts))
    masks, rows = [np.full(crowns.words, -1, np.int64)], {}
    for feature, (own, cuts) in tested.items():
        found = crowns.masks(forest, own, cuts)
        row = np.where((found != -1).any(1), len(masks) + np.arange(len(found)), 0)
        rows[feature] = row[cuts.searchsorted(bins.cuts[feature])]
        masks.extend(found)
    words, fails = _words(forest, bins)
    exits, nodes = words[crowns.exits], np.append(words[forest.children[inner]], words[~inner])
    leaves, first_leaf = np.flatnonzero(~inner), 2 * int(inner.sum())
    if not (steps := _height(forest, crowns.exits)):  # An exit's bit is then its row of values.
        leaves, first_leaf, nodes, fails = crowns.exits, 0, nodes[:0], fails[:0]
        exits = np.arange(len(leaves)) << 40
    elif _height(forest, forest.roots) < 0:
        steps = -1
    values, combine = forest.values[forest.children[leaves, 0]], list(COMBINE).index(forest.combine)
    sizes = [values.shape[1], forest.width, combine, first_leaf, steps]
    searching = (bins.depths[:, None] > np.arange(bins.depths.max(initial=0))).sum(0)

    def ints(numbers: object) -> Array:
        return np.asarray(numbers, np.int32)

    return [
        *map(ints, (list(bins.cuts), list(bins.first.values()), searching)),
        ranks(bins.spread(bins.cuts, np.array(np.nan, values.dtype))),
        *(bins.spread(rows, ints(0)), masks, ints(crowns.first // 8), exits, nodes, fails),
        *(values, forest.column, ints(sizes)),
    ]
