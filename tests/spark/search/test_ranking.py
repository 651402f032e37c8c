import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bigops.spark.search import ranking
from bigops.spark.search.ranking import METRICS, Ranking


def score(a, b, metric):
    if metric == "euclidean":
        return math.dist(a, b)
    dot, norms = math.fsum(a * b), math.hypot(*a) * math.hypot(*b)
    return dot if metric == "dot" else dot / norms if norms else 0


def rank(queries, items, k, metric, step):
    found = Ranking(queries, k, metric)
    for start in range(0, len(items), step):
        found.add(items[start : start + step], start)
    return found


KINDS = {
    "plain": lambda x: x,
    "tied": np.round,
    "closer than float32 tells": lambda x: 1 + 1e-6 * x,
    "far from the origin": lambda x: 1e6 + x,
    "tiny": lambda x: x * 1e-30,
    "huge": lambda x: x * 1e25,
    "of many sizes": lambda x: x * 10 ** (6 * x[:, :1]),
    "ever better": lambda x: np.sort(x, axis=0),
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4)
@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from([1, 3, 200]), st.integers(5, 90))
def test_any_blocks_give_the_best_items_to_the_bit(metric, kind, seed, size, k, step):
    rows = KINDS[kind](np.random.default_rng(seed).standard_normal((90, size)))
    queries, items = rows[::15].copy(), rows
    queries[0] = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "_QUERIES", 4)
        patch.setattr(ranking, "_ITEMS", 32)
        found = rank(queries, items, k, metric, step)
    everything = rank(queries, items, len(items), metric, len(items))  # Nothing is ruled out.
    np.testing.assert_array_equal(found.scores, everything.scores[:, :k])
    np.testing.assert_array_equal(found.positions, everything.positions[:, :k])
    for query, costs, scores, at in zip(
        queries, everything.costs, everything.scores, everything.positions, strict=True
    ):
        assert sorted(zip(costs, at, strict=True)) == list(zip(costs, at, strict=True))
        expected = np.array([score(query, items[i], metric) for i in at])
        np.testing.assert_allclose(scores, expected, 1e-9, 1e-13 * np.median(abs(expected)))
        assert sorted(at) == list(range(len(items)))


@pytest.mark.parametrize("metric", METRICS)
def test_few_pairs_are_scored_one_by_one(metric, monkeypatch):
    counts, compute = [], Ranking._compute_costs

    def count_pairs(self, rows, *args):
        counts.append(len(rows))
        return compute(self, rows, *args)

    monkeypatch.setattr(Ranking, "_compute_costs", count_pairs)
    rows = np.random.default_rng(0).standard_normal((20_000, 8)) + 1e4 * (metric == "euclidean")
    rank(rows[:50], rows, 5, metric, 10_000)
    assert sum(counts) < 50 * 5 * 8
