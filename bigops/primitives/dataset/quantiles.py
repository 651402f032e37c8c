"""Exact quantiles of more rows than one machine holds.

A pass counts the values in buckets, and the next one counts only those in the buckets that hold a
wanted rank. A bucket is the values that share their leading bits, with as many bits as a fixed
number of buckets allows. That depends on the values alone, so every partitioning gives one answer.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

from bigops.core.aggregator import Aggregator, Compacting, Rows
from bigops.core.columns import NULL, Column, Piece, expand, pieces
from bigops.core.errors import BigOpsError, GraphError
from bigops.core.types import FLOAT, Array, TensorType, numpy_dtype
from bigops.primitives.dataset.aggregates import Entries, Reduction, check_one_shape
from bigops.primitives.dataset.groups import Groups

MOST_BUCKETS: Final = 1 << 17  # For all elements of a row together.
_BUCKETS_PER_RANK: Final = 64  # So that each pass learns at least six more bits.
_BUCKETS_PER_TOLERANCE: Final = 32  # The fullest bucket holds several times the average.
_SIGN: Final = np.uint64(1 << 63)


@dataclass(frozen=True)
class Quantile(Reduction):
    """With keys, a group's values are all kept and sorted. Without, `Selection` does the work."""

    q: float | tuple[float, ...] = 0.5
    tolerance: float = 0.0
    skip_nan: bool = False
    known: Narrowing | None = None  # What earlier passes found.

    kind, accepts = "quantile", FLOAT

    def __post_init__(self) -> None:
        if not self.shares.size or not ((self.shares >= 0) & (self.shares <= 1)).all():
            raise GraphError(f"q is a number from 0 to 1, or a list of them, but got {self.q}.")
        if not 0 <= self.tolerance < 1:
            raise GraphError(f"tolerance is a share of the rows, below 1, not {self.tolerance}.")

    @property
    def shares(self) -> Array:
        return np.array(self.q, np.float64).reshape(-1)

    @property
    def type(self) -> TensorType:
        return TensorType(self.x.dtype, (*np.shape(self.q), *self.x.shape))

    def alone(self) -> Aggregator[Rows, Any, Any]:
        return Selection(self)

    def combine(self, entries: Entries) -> Entries:
        return entries

    def results(self, entries: Entries) -> Iterable[Piece]:
        ids, data = entries
        groups = Groups(ids)
        found = np.empty((len(groups.present), len(self.shares), data[0].size))
        for i, values in enumerate(data.reshape(len(data), -1).T):
            ordered = values[np.lexsort((values, ids))].astype(np.float64)  # NaN is last.
            counts = groups.reduce(np.add, ~np.isnan(values), np.int64)
            low, high, weight = _neighbours(counts[:, None], self.shares)
            starts = groups.starts[:, None]
            found[..., i] = _between(ordered[starts + low], ordered[starts + high], weight)
            found[(counts < groups.sizes) & (not self.skip_nan), :, i] = np.nan
        return [(groups.present, found.reshape(len(found), *np.shape(self.q), *data.shape[1:]))]


def _neighbours(count: Any, shares: Array) -> tuple[Array, Array, Array]:
    """The ranks on both sides of each quantile, and the weight of the higher one."""
    place = np.maximum(count - 1, 0) * shares
    low = np.floor(place)
    return low.astype(np.int64), np.ceil(place).astype(np.int64), place - low


def _between(low: Array, high: Array, weight: Array) -> Array:
    """NumPy's formula, which rounds best near each end. An infinite neighbour wins."""
    with np.errstate(all="ignore"):
        gap = high - low
        near = np.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
        far = low * (1 - weight) + high * weight
    return np.where(low == high, low, np.where(np.isfinite(gap), near, far))


def _encode_floats(values: Array) -> Array:
    """Unsigned integers that sort as the floats do."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.int64)  # Adding makes -0 into 0.
    return (bits ^ (bits >> 63)).view(np.uint64) ^ (~bits.view(np.uint64) & _SIGN)


def _decode_floats(codes: Array) -> Array:
    return np.where(codes & _SIGN, codes ^ _SIGN, ~codes).view(np.float64)


@dataclass(frozen=True)
class Buckets:
    """One element's values, with the last `shift` bits ignored. `lows` has each bucket's least.

    `counts` is None for values that are neither sorted nor counted yet.
    """

    lows: Array
    counts: Array | None = None
    shift: int = 0
    nans: int = 0


def _merge_counts(parts: Sequence[Buckets], most: int) -> Buckets:
    """All of `parts`, in the narrowest buckets of which there are no more than `most`."""
    lows, shift = np.concatenate([p.lows for p in parts]), max(p.shift for p in parts)
    nans, counts = sum(part.nans for part in parts), None
    if not len(lows):
        return Buckets(lows, np.zeros(0, np.int64), shift, nans)
    if all(part.counts is None for part in parts):
        lows.sort()
    else:
        order = np.argsort(lows, kind="stable")
        each = [np.ones(len(p.lows), np.int64) if p.counts is None else p.counts for p in parts]
        lows, counts = lows[order], np.concatenate(each)[order]
    changes = lows[1:] ^ lows[:-1]
    if np.count_nonzero(changes >> np.uint64(shift)) >= most:
        shift = int(np.partition(changes, -most)[-most]).bit_length()
    starts = np.flatnonzero(np.concatenate([[True], changes >> np.uint64(shift) != 0]))
    totals = (
        np.diff(starts, append=len(lows)) if counts is None else np.add.reduceat(counts, starts)
    )
    return Buckets(lows[starts], totals, shift, nans)


@dataclass(frozen=True)
class Search:
    """For one element: the wanted `ranks` among the `count` values that have one of `prefixes`.

    `values` are estimates for those ranks, which are final if `prefixes` is None.
    """

    values: Array
    weights: Array
    ranks: Array
    slack: float = 0
    count: int = 0
    shift: int = 0
    prefixes: Array | None = None

    def quantiles(self) -> Array:
        low, high = self.values.reshape(2, -1)
        return _between(low, high, self.weights)

    def holds(self, codes: Array) -> Array:
        if self.prefixes is None:
            return np.zeros(len(codes), bool)
        return np.isin(codes >> np.uint64(self.shift), self.prefixes)

    def narrow_search(self, found: Buckets) -> Search:
        assert found.counts is not None
        if found.counts.sum() != self.count:
            raise BigOpsError(
                "bo.rows.quantile reads the rows more than once, and they changed in between. "
                "Cache or checkpoint the DataFrame first."
            )
        ends = np.cumsum(found.counts)
        at = np.searchsorted(ends, self.ranks, side="right")
        inside = self.ranks - (ends - found.counts)[at]
        search = replace(self, values=_decode_floats(found.lows[at]), prefixes=None)
        if not found.shift or inside.max() <= self.slack:
            return search
        wanted, which = np.unique(at, return_inverse=True)
        sizes = found.counts[wanted]
        return replace(
            search,
            ranks=(np.cumsum(sizes) - sizes)[which] + inside,
            count=int(sizes.sum()),
            shift=found.shift,
            prefixes=found.lows[wanted] >> np.uint64(found.shift),
        )


@dataclass(frozen=True, eq=False)
class Narrowing:
    """The result of a pass that another must follow: a search for each element."""

    searches: tuple[Search, ...]


# The shape of a row, and the buckets of each of its elements.
Tally = tuple[tuple[int, ...], list[Buckets]]


@dataclass(frozen=True)
class Selection(Compacting[Tally, Column | Narrowing]):
    """One pass towards the quantiles of all rows."""

    of: Quantile

    def chunks(self, rows: Rows) -> Iterable[Tally]:
        (column,), size = rows
        for held, data in pieces(column, size):
            table = expand(data, len(held)).reshape(len(held), math.prod(data.shape[1:]))
            yield data.shape[1:], [self._raw(i, values) for i, values in enumerate(table.T)]

    def _raw(self, element: int, values: Array) -> Buckets:
        nans = np.isnan(values)
        codes = _encode_floats(values[~nans] if nans.any() else values)
        if self.of.known:
            codes = codes[self.of.known.searches[element].holds(codes)]
        return Buckets(codes, nans=int(np.count_nonzero(nans)))

    def compact(self, chunks: Sequence[Tally]) -> Tally:
        check_one_shape("quantile", (shape for shape, _ in chunks))
        shape, first = chunks[0]
        most = MOST_BUCKETS // (len(first) or 1)
        if self.of.tolerance:
            most = int(min(most, _BUCKETS_PER_TOLERANCE / self.of.tolerance))
        most = max(most, _BUCKETS_PER_RANK * 2 * len(self.of.shares))
        elements = zip(*(buckets for _, buckets in chunks), strict=True)
        return shape, [_merge_counts(parts, most) for parts in elements]

    def weight(self, chunk: Tally) -> int:
        return sum(len(buckets.lows) for buckets in chunk[1])

    def finish(self, state: list[Tally]) -> Column | Narrowing:
        if not state:
            return NULL
        shape, elements = self.compact(state)
        if self.of.known:
            pairs = zip(self.of.known.searches, elements, strict=True)
            searches = [s if s.prefixes is None else s.narrow_search(found) for s, found in pairs]
        else:
            searches = list(map(self._first, elements))
        if any(search.prefixes is not None for search in searches):
            return Narrowing(tuple(searches))
        table = np.array([search.quantiles() for search in searches]).T
        return table.reshape(1, *np.shape(self.of.q), *shape).astype(numpy_dtype(self.of.x.dtype))

    def _first(self, found: Buckets) -> Search:
        assert found.counts is not None
        count = int(found.counts.sum())
        low, high, weights = _neighbours(count, self.of.shares)
        ranks = np.concatenate([low, high])
        search = Search(
            np.full(len(ranks), np.nan), weights, ranks, self.of.tolerance * count, count
        )
        return (
            search
            if not count or (found.nans and not self.of.skip_nan)
            else search.narrow_search(found)
        )
