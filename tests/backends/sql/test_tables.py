"""Lookups, trees and short vectors as SQL, against plain Python."""

import numpy as np
import pytest

import bigops as bo
from bigops.primitives.shape.lookup import position_in
from bigops.primitives.trees.ensemble import tree_ensemble
from tests.primitives.forests import categories, random_forest, score
from tests.spark.helpers import cells, configured, frame

rng = np.random.default_rng(0)
ODD_WORDS = ["", ",", "a;b", "'", "é€", "{0}", "${x}", "\\", "v", "a;b"]
KEYS = {
    "words": np.array(ODD_WORDS + [f"w{i}" for i in range(300)] + ["w7"], object),
    "few_words": np.array(ODD_WORDS, object),
    "longs": np.array([-(2**63), 2**63 - 1, *range(-500, 500, 5), 0]),
    "bytes": np.arange(-128, 100, dtype="int8"),
    "floats": np.array([np.nan, 0.0, np.inf, 1e-45, *rng.normal(size=40)], "float32"),
}


def last_position(keys, x):
    same = [i for i, key in enumerate(keys) if key == x or (key != key and x != x)]
    return None if x is None else max(same, default=len(keys))


def test_lookups_find_the_last_equal_key(spark):
    dtypes = ["string", "string", "int64", "int8", "float32"]
    others = [["W1", "w"], ["a", ";"], [1, -499], [100, 127], [-0.0, 0.5]]
    keys = [each.tolist() for each in KEYS.values()]
    columns = [([None, *b, *a] * 40)[:320] for a, b in zip(keys, others, strict=True)]
    inputs, vector = list(map(bo.Input, KEYS, dtypes)), bo.Input("vector", "string", (None,))
    outputs = {f"at_{x.name}": position_in(x, keys=KEYS[x.name]) for x in inputs}
    values = rng.normal(size=len(keys[0]))
    outputs["each"] = bo.lookup(vector, keys[0][10:-1], values[10:-1], -1)
    outputs["row"] = bo.take(np.stack([values, -values], 1), outputs["at_few_words"], axis=0)
    schema = "words string, few_words string, longs long, bytes byte, floats float"
    df = frame(spark, f"{schema}, vector array<string>", *columns, [["w3", "?"], []] * 160)
    with configured(spark, {"spark.sql.ansi.enabled": True}):
        scored = bo.Graph([*inputs, vector], outputs).transform(df, engine="catalyst")
        *found, each, row = cells(scored, *outputs)
    for name, known, column, positions in zip(KEYS, keys, columns, found, strict=True):
        assert positions == [last_position(known, x) for x in column], name
    assert each[:2] == [[values[13], -1], []]
    assert row == [None if at is None else [values[at], -values[at]] for at in found[1]]


@pytest.mark.parametrize(("dtype", "depth", "k"), [("float32", 2, 1), ("float64", 5, 2)])
def test_trees_add_up_exactly(spark, dtype, depth, k):
    forest = random_forest(rng, dtype, depth, k, sets=True)
    rows = rng.choice(categories(dtype), (200, 4))
    scalars, whole = [bo.Input(f"x{i}", dtype) for i in range(4)], bo.Input("x", dtype, (4,))
    forms = {"stacked": bo.stack(scalars), "whole": whole}
    graph = bo.Graph([*scalars, whole], {n: tree_ensemble(x, **forest) for n, x in forms.items()})
    kind = {"float32": "float", "float64": "double"}[dtype]
    schema = ", ".join([*(f"x{i} {kind}" for i in range(4)), f"x array<{kind}>"])
    columns = [[*column, None] for column in [*rows.T.tolist(), rows.tolist()]]
    with configured(spark, {"spark.sql.ansi.enabled": True}):
        found = cells(graph.transform(frame(spark, schema, *columns), engine="catalyst"), *forms)
    assert found == [[*(score(row, **forest).tolist() for row in rows), None]] * 2


def test_classes_of_a_short_vector(spark):
    rows = [[0.0, 1.0, 1.0], [-0.0, 0.0, -1.0], [1.0, np.nan, np.inf], [900.0, -np.inf, 901.0]]
    x = bo.Input("x", "float64", (3,))
    shifted = bo.stack([x[0], x[1], x[2]]) + np.array([0.0, 0.0, -1.0])
    outputs = {"p": bo.softmax(x), "q": bo.softmax(shifted)[1:], "best": bo.argmax(x)}
    df = frame(spark, "x array<double>", [*rows, None])
    p, q, best = cells(bo.Graph([x], outputs).transform(df, engine="catalyst"), *outputs)
    assert (p.pop(), q.pop(), best) == (None, None, [1, 0, 1, 2, None])
    for found, logits, first in ((p, np.array(rows), 0), (q, np.array(rows) - [0, 0, 1], 1)):
        powers = np.exp(logits - logits.max(1, keepdims=True))
        np.testing.assert_allclose(found, (powers / powers.sum(1, keepdims=True))[:, first:])


def test_log_softmax_keeps_small_losses_ties_and_nan(spark):
    rows = [[0.0, 40.0, -3.0], [7.0, 7.0, -np.inf], [1.0, np.nan, 2.0]]
    x = bo.Input("x", "float64", (3,))
    df = frame(spark, "x array<double>", [*rows, None])
    found = cells(bo.Graph([x], {"y": bo.log_softmax(x)}).transform(df, engine="catalyst"), "y")
    assert found.pop() is None
    small, tied = np.exp(-40) + np.exp(-43), -np.log(2)
    expected = [[-40, -small, -43], [tied, tied, -np.inf], [np.nan] * 3]
    np.testing.assert_allclose(found, expected, rtol=1e-12)
