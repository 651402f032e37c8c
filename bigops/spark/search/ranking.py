"""The running top k of some queries, over items that arrive in blocks.

A matrix product rounds differently for each shape of block, so it only rules items out, with a
margin for its rounding. Each pair that is left gets its score from a float64 sum of its own.
"""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.core.types import Array

METRICS: Final = ("cosine", "dot", "euclidean")
_QUERIES: Final = 1024  # In one product.
_ITEMS: Final = 2048
_SUMMED: Final = 1 << 16  # Elements of the pairs that are scored at once, which fit the cache.
# Between these norms, float32 products neither overflow nor underflow by more than the margin.
_SMALL: Final = 1e-15
_LARGE: Final = 1e15


def _sum_products(a: Array, b: Array) -> Array:
    """For each row, in an order that depends on its length alone. BLAS and einsum vary theirs."""
    sums: Array = (a * b).sum(axis=1)
    return sums


class _Side:
    """Float64 vectors, and the float32 `factors` whose products order the pairs as scores do."""

    def __init__(self, vectors: Array, metric: str, centre: Array, are_items: bool) -> None:
        self.vectors = vectors
        moved = vectors - centre if metric == "euclidean" else vectors
        self.squares = _sum_products(moved, moved)
        norms = np.sqrt(self.squares)
        if metric == "cosine":
            self.divisors = np.where(norms > 0, norms, np.inf)
            moved, norms = moved / self.divisors[:, None], np.sign(norms)
        # A zero query has no margin, so that the items that tie with it are ruled out.
        self.norms = np.where(moved.any(axis=1) | are_items, np.maximum(norms, _SMALL), 0)
        if metric == "euclidean":
            last = -self.squares / 2 if are_items else np.ones(len(moved))
            moved = np.column_stack([moved, last])
        self.factors = moved.astype(np.float32)


class Ranking:
    """For each query, the `costs` and `positions` of its best items so far, the best first.

    A cost is a distance, or a similarity's negative. Of equal costs, the earlier item wins.
    """

    def __init__(self, queries: Array, k: int, metric: str) -> None:
        self._k, self._metric = k, metric
        self._centre = queries.mean(axis=0)  # Far from it, distances would cancel in float32.
        with np.errstate(all="ignore"):
            self._queries = _Side(queries, metric, self._centre, are_items=False)
        self.costs = np.empty((len(queries), 0))
        self.positions = np.empty((len(queries), 0), np.int64)

    @property
    def scores(self) -> Array:
        return self.costs if self._metric == "euclidean" else 0 - self.costs

    def add(self, vectors: Array, first: int) -> None:
        """Rank more items, whose positions count from `first`."""
        if more := min(self._k - self.costs.shape[1], len(vectors)):
            self.costs = np.pad(self.costs, [(0, 0), (0, more)], constant_values=np.inf)
            self.positions = np.pad(self.positions, [(0, 0), (0, more)])
        with np.errstate(all="ignore"):
            for start in range(0, len(vectors), _ITEMS):
                items = _Side(vectors[start : start + _ITEMS], self._metric, self._centre, True)
                for at in range(0, len(self.costs), _QUERIES):
                    rows, columns = self._find_candidates(slice(at, at + _QUERIES), items)
                    costs = self._compute_costs(rows + at, columns, items)
                    self._merge(rows + at, costs, columns + first + start)

    def _find_candidates(self, some: slice, items: _Side) -> tuple[Array, Array]:
        """The pairs that could enter the top k, by query and then by item."""
        queries, longest = self._queries, items.norms.max()
        norms, count, k = queries.norms[some], len(items.norms), self.costs.shape[1]
        if max(norms.max(), longest) > _LARGE:
            return np.divmod(np.arange(len(norms) * count), count)
        products = queries.factors[some] @ items.factors.T
        last = self.costs[some, -1]
        if self._metric == "euclidean":
            to_beat, most = (queries.squares[some] - last**2) / 2, (norms + longest) ** 2 / 2
        else:
            to_beat, most = -last, norms * longest
        margin = (items.factors.shape[1] + 8) * 2.0**-23 * most
        passes = products > (to_beat - margin).astype(np.float32)[:, None]
        if count > k and np.count_nonzero(passes) > 2 * k * len(norms):
            kth = np.partition(products, -k, axis=1)[:, -k]
            passes &= products >= (kth - 2 * margin).astype(np.float32)[:, None]
        return np.divmod(np.flatnonzero(passes), count)

    def _compute_costs(self, rows: Array, columns: Array, items: _Side) -> Array:
        sums, step = np.empty(len(rows)), max(1, _SUMMED // items.vectors.shape[1])
        for at in range(0, len(rows), step):
            a, b = (
                self._queries.vectors[rows[at : at + step]],
                items.vectors[columns[at : at + step]],
            )
            if self._metric == "euclidean":
                a = b = a - b
            sums[at : at + step] = _sum_products(a, b)
        if self._metric == "cosine":
            sums = (sums / self._queries.divisors[rows] / items.divisors[columns]).clip(-1, 1)
        return np.sqrt(sums) if self._metric == "euclidean" else -sums

    def _merge(self, rows: Array, costs: Array, positions: Array) -> None:
        better = costs < self.costs[rows, -1]
        changed, starts = np.unique(rows[better], return_index=True)
        k = self.costs.shape[1]
        owners = np.concatenate([changed.repeat(k), rows[better]])
        costs = np.concatenate([self.costs[changed].ravel(), costs[better]])
        positions = np.concatenate([self.positions[changed].ravel(), positions[better]])
        starts = starts + k * np.arange(len(changed))
        best = np.lexsort((costs, owners))[starts[:, None] + np.arange(k)]  # The sort is stable.
        self.costs[changed], self.positions[changed] = costs[best], positions[best]
