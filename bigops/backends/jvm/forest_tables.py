"""A tree ensemble, laid out for `Forest.java`, which gets one row at a time.

Bins. Each feature's numbers are cut wherever some test changes its answer. A binary search finds
the row's bin, and NaN has the last. Bins are numbered through all the features.

Crowns. The top of each tree has up to 64 exits, with a bit for each, the passing side first. A
failed test closes the exits on its passing side, so the row leaves by the first that stays open.
A bin's mask holds what all the tests of its feature close, in all the trees. This is QuickScorer
(Lucchese and others, 2015), with a table in place of its scan.

Below the crowns, all the trees are walked a step at a time. A node is four words: twice its
feature plus whether NaN passes, a place in the table `fails` to which the bin is added, and its
children. A leaf is the complement of its row of values.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

import numpy as np

from bigops.core.types import Array
from bigops.primitives.trees import COMBINE, Forest, ranks

_CROWNS: Final = (1, 8, 16, 32, 64)
_MOST_MASK_BYTES: Final = 1 << 24
_MOST_ENTRIES: Final = 1 << 26  # Of nodes, and of the sets' part of `fails`.
_MOST_CATEGORIES: Final = 1 << 20
_PAIRS: Final = 1 << 20  # Of a bin and a node, which are tested at once.
# Nanoseconds for a row.
_MASK_BYTE: Final = 0.012
_STEP: Final = 1.8


def fits(forest: Forest) -> bool:
    """Whether the tables are sure to be of a sensible size."""
    inner = np.flatnonzero(forest.feature >= 0)
    counts = _counts(forest, inner)
    _, feature = np.unique(forest.feature[inner], return_inverse=True)
    bins = 2 * np.bincount(feature, counts == 0)
    np.maximum.at(largest := np.zeros_like(bins), feature, counts)
    return bool(
        len(forest.feature) <= _MOST_ENTRIES
        and counts.max(initial=0) <= _MOST_CATEGORIES
        and (bins + largest)[feature[counts > 0]].sum() <= _MOST_ENTRIES * 4
    )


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
    def of(forest: Forest, size: int) -> _Crowns:
        """They grow at the exit that most training rows took, or else at the highest."""
        shape = len(forest.roots), size
        exits, tests = np.full(shape, -1), np.full(shape, -1)
        bit, low, high, depth = (np.zeros(shape, np.int8) for _ in range(4))
        exits[:, 0] = forest.roots
        for new in range(1, size):
            inner = (exits >= 0) & (forest.feature[exits] >= 0)
            worth = -depth if forest.cover is None else forest.cover[exits]
            tree = np.flatnonzero(inner.any(1))
            old = np.where(inner, worth, -np.inf)[tree].argmax(1)
            node, place = exits[tree, old], bit[tree, old]
            for places in (bit, low, high):
                places[tree] += places[tree] > place[:, None]
            tests[tree, new], low[tree, new], high[tree, new] = node, place, place + 1
            exits[tree, old], exits[tree, new] = forest.children[node].T
            depth[tree, old] = depth[tree, new] = depth[tree, old] + 1
            bit[tree, new] = place + 1
        counts, made = (exits >= 0).sum(1), tests >= 0
        first = (np.cumsum(counts) - counts)[:, None]
        ordered = exits[exits >= 0][np.argsort((first + bit)[exits >= 0])]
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


def _best_crowns(forest: Forest, features: int) -> tuple[_Crowns, dict[int, tuple[Array, Array]]]:
    """The quickest whose masks fit in a cache, with each feature's tests in them and their cuts."""
    leaves = (np.diff(forest.roots, append=len(forest.feature)) + 1) // 2

    def cost(size: int) -> float:
        exits = np.minimum(leaves, size)
        steps = np.log2(leaves / exits).sum() + len(leaves) * (leaves > exits).any()
        return float(_STEP * steps + _MASK_BYTE * features * (size > 1) * exits.sum() / 8)

    for size in sorted(_CROWNS, key=cost):
        crowns = _Crowns.of(forest, size)
        tested = {
            feature: (own, _cuts(forest, crowns.tests[own]))
            for feature, own in _by_feature(forest, crowns.tests).items()
        }
        if 8 * crowns.words * sum(len(cuts) for _, cuts in tested.values()) <= _MOST_MASK_BYTES:
            break
    return crowns, tested


def _walk(forest: Forest, bins: _Bins, address: Array) -> tuple[Array, Array]:
    """The nodes, and `fails`. It starts with NaN's two answers, a step and a single gap."""
    inner, most = np.flatnonzero(forest.feature >= 0), 1 << int(bins.depths[0])
    around = np.arange(-most, most)
    fails = [np.array([True, False]), around > 0, around != 0]
    nodes, total = np.empty((len(inner), 4), np.int32), 2 + 4 * most
    nodes[:, 2:], groups = address[forest.children[inner]], _by_feature(forest, inner)
    for place, (feature, cuts) in enumerate(bins.cuts.items()):
        at = inner[own := groups[feature]]
        start = 2 + most * (1 + 2 * forest.equality[at]) - cuts.searchsorted(forest.threshold[at])
        if forest.sets is not None and (of_set := forest.sets[at, 1] > 0).any():
            _, some, which = np.unique(forest.sets[at[of_set]], True, True, axis=0)
            fails += [_failed(forest, node, cuts)[:, 0] for node in at[of_set][some, None]]
            start[of_set] = total + len(cuts) * which.reshape(-1)
            total += len(cuts) * len(some)
        nodes[own, 0], nodes[own, 1] = 2 * place + forest.missing[at], start - bins.first[feature]
    return nodes, np.concatenate(fails).view(np.int8)


def tables(forest: Forest) -> list[object]:
    bins, inner = _Bins.of(forest), forest.feature >= 0
    crowns, tested = _best_crowns(forest, len(bins.cuts))
    masks, rows = [np.full(crowns.words, -1, np.int64)], {}
    for feature, (own, cuts) in tested.items():
        found = crowns.masks(forest, own, cuts)
        row = np.where((found != -1).any(1), len(masks) + np.arange(len(found)), 0)
        rows[feature] = row[cuts.searchsorted(bins.cuts[feature])]
        masks.extend(found)
    address = np.where(inner, 4 * (np.cumsum(inner) - 1), ~forest.children[:, 0])
    exits, values = address[crowns.exits], forest.values
    if (exits >= 0).any():
        nodes, fails = _walk(forest, bins, address)
    else:
        nodes, fails = np.zeros(0, np.int32), np.zeros(0, np.int8)
        exits, values = ~np.arange(len(exits)), values[~exits]
    sizes = [values.shape[1], forest.width, list(COMBINE).index(forest.combine), len(tested)]
    searching = (bins.depths[:, None] > np.arange(bins.depths.max(initial=0))).sum(0)

    def ints(numbers: object) -> Array:
        return np.asarray(numbers, np.int32)

    return [
        *map(ints, (list(bins.cuts), list(bins.first.values()), searching)),
        ranks(bins.spread(bins.cuts, np.array(np.nan, values.dtype))),
        *(bins.spread(rows, ints(0)), masks, ints(crowns.first), ints(exits), nodes, fails),
        *(values, forest.column, ints(sizes)),
    ]
