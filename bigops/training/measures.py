"""The reductions of training: weighted means, and the area under the ROC curve."""

from __future__ import annotations

import math
from typing import Final, NamedTuple

import numpy as np

from bigops.core.aggregator import Aggregator, Rows
from bigops.core.columns import expand, groups
from bigops.training.sums import Sums

_MOST_SCORES: Final = 1 << 18  # With more distinct scores, the AUC drops their last bits.


class Total(NamedTuple):
    """Over the rows that are not null: the weighted sum, the sum of the weights, and the count."""

    sum: float = 0.0
    weight: float = 0.0
    rows: int = 0


class WeightedMean(Aggregator[Rows, Total, Total]):
    """Of a number for each row, and its weight."""

    def start(self) -> Total:
        return Total()

    def update(self, state: Total, item: Rows) -> Total:
        for rows, arrays in groups(item[0][:2], item[1]):
            values, weights = (np.asarray(array, np.float64) for array in arrays)
            products = values * weights
            # An array of one row may stand for all.
            total, weight = (float(a.sum()) * (len(rows) / len(a)) for a in (products, weights))
            state = self.merge(state, Total(total, weight, len(rows)))
        return state

    def merge(self, state: Total, other: Total) -> Total:
        return Total(state.sum + other.sum, state.weight + other.weight, state.rows + other.rows)

    def finish(self, state: Total) -> Total:
        return state


class Ranking(NamedTuple):
    """For each class and score, the weight of the negative and of the positive rows.

    An id is the class, and then the float32 score in 32 bits that sort like it. The last `dropped`
    bits are zero.
    """

    weights: Sums
    dropped: int = 0


class AreaUnderCurve(Aggregator[Rows, Ranking, float]):
    """The mean over the classes of the chance that a positive row outscores a negative one.

    Its columns are a score for each class, whether the row is of that class, and the row's weight.
    """

    def start(self) -> Ranking:
        return Ranking(Sums([np.zeros((0, 2))], np.zeros(0, np.int64)))

    def update(self, state: Ranking, item: Rows) -> Ranking:
        for rows, arrays in groups(*item):
            scores, positive, weight = (expand(array, len(rows)) for array in arrays)
            bits = (scores.astype(np.float32) + 0).view(np.int32).astype(np.int64)  # -0.0 + 0 is 0.
            ids = np.where(bits < 0, ~bits, bits + (1 << 31)) + (np.arange(bits.shape[1]) << 32)
            shares = np.stack([~positive, positive], -1) * weight[:, None, None].astype(np.float64)
            state = self.merge(state, Ranking(Sums.by_id(ids.ravel(), shares.reshape(-1, 2))))
        return state

    def merge(self, state: Ranking, other: Ranking) -> Ranking:
        dropped = max(state.dropped, other.dropped)
        both = Ranking(_coarse(state, dropped).plus(_coarse(other, dropped)), dropped)
        while len(both.weights.arrays[0]) > _MOST_SCORES and both.dropped < 32:
            both = Ranking(_coarse(both, both.dropped + 1), both.dropped + 1)
        return both

    def finish(self, state: Ranking) -> float:
        assert state.weights.ids is not None
        starts = np.flatnonzero(np.diff(state.weights.ids >> 32)) + 1
        areas = []
        for negative, positive in (part.T for part in np.split(state.weights.arrays[0], starts)):
            if pairs := negative.sum() * positive.sum():
                areas.append(positive @ (np.cumsum(negative) - negative / 2) / pairs)
        return float(np.mean(areas)) if areas else math.nan


def _coarse(ranking: Ranking, dropped: int) -> Sums:
    ids, (weights,) = ranking.weights.ids, ranking.weights.arrays
    if ids is None or dropped == ranking.dropped:
        return ranking.weights
    return Sums.by_id(ids >> dropped << dropped, weights)
