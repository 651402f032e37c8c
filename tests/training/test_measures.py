import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.training import measures
from bigops.training.losses import rank_classes
from bigops.training.measures import AreaUnderCurve


def area(scores, positive, weights, parts=3):
    curve = AreaUnderCurve()
    pieces = zip(*(np.array_split(a, parts) for a in (scores, positive, weights)), strict=True)
    state = curve.start()
    for piece in pieces:
        state = curve.merge(state, curve.over([(piece, len(piece[0]))]))
    return curve.finish(state)


def by_pairs(scores, positive, weights):
    above, below = scores[positive, None], scores[~positive]
    pairs = np.outer(weights[positive], weights[~positive])
    return np.average((above > below) + (above == below) / 2, weights=pairs)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.floats(width=32, allow_nan=False), st.booleans(), st.integers(1, 3))))
def test_the_auc_is_the_share_of_pairs_in_order(rows):
    scores, positive, weights = map(
        np.array, zip((0.0, True, 1), (-0.0, False, 2), (1, True, 1), *rows, strict=True)
    )
    found = area(scores[:, None], positive[:, None], weights)
    assert found == pytest.approx(by_pairs(scores, positive, weights))


def test_many_scores_are_rounded_alike_in_any_parts(monkeypatch):
    monkeypatch.setattr(measures, "_MOST_SCORES", 200)
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(size=(2000, 1)), np.ones(2000)
    positive = scores + rng.normal(size=(2000, 1)) > 0
    found = area(scores, positive, weights)
    assert found == area(scores, positive, weights, parts=7)
    assert found == pytest.approx(by_pairs(scores[:, 0], positive[:, 0], weights), abs=2e-3)


def test_with_several_classes_each_is_ranked_against_the_rest():
    rng, x, label = np.random.default_rng(0), bo.Input("x", "float32", 4), bo.Input("y", "int64")
    logits, classes = rng.normal(size=(50, 4)), rng.integers(3, size=50)
    graph = bo.Graph([x, label], dict(zip("ab", rank_classes(x, label, binary=False), strict=True)))
    found = area(*graph.run({"x": logits, "y": classes}).values(), np.ones(50))
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    each = [by_pairs(shares[:, k], classes == k, np.ones(50)) for k in range(3)]
    assert found == pytest.approx(np.mean(each))
