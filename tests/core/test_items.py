"""Rows of many lengths, beside NumPy on each row alone."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.core import columns
from tests.backends.numba.compare import compiled_at_once

ids, q = bo.Input("ids", "int64", (None,)), bo.Input("q", "float32", (4,))
TABLE = np.random.default_rng(0).normal(size=(50, 4)).astype("float32")
WEIGHTS = np.random.default_rng(1).normal(size=(4, 3)).astype("float32")


def softmax(x):
    return (powers := np.exp(x - x.max())) / powers.sum()


# Each is written once for bigops and NumPy, as a function of the module, the vectors and q.
CASES = {
    "a chain": lambda xp, v, q: xp.sum(xp.maximum(v * 2 + q, 0) * v),
    "a layer and a mean": lambda xp, v, q: xp.mean(xp.tanh(v @ WEIGHTS), axis=0),
    "centring": lambda xp, v, q: (v - xp.mean(v, axis=0))[:, 1:],
    "extremes": lambda xp, v, q: xp.max(v, axis=0) - xp.min(v) + xp.sum(xp.max(v, axis=1)),
    "tests": lambda xp, v, q: xp.any(v @ q > 1) | xp.all(v > -2),
    "attention": lambda xp, v, q: xp.sum(
        (softmax if xp is np else bo.softmax)(v @ q)[:, None] * v, axis=0
    ),
}


def refuse_grouping(self):
    pytest.fail("The rows were grouped by length.")


@pytest.mark.parametrize("name", CASES)
def test_no_rows_are_grouped_and_each_gets_its_own_answer(name, monkeypatch):
    monkeypatch.setattr(columns.Offsets, "groups", property(refuse_grouping))
    rng = np.random.default_rng(2)
    rows = [rng.integers(0, 50, length) for length in [*range(1, 40), 700, 3]]
    queries = rng.normal(size=(len(rows), 4)).astype("float32")
    graph = bo.Graph([ids, q], {"y": CASES[name](bo, bo.take(TABLE, ids, axis=0), q)})
    with compiled_at_once():
        for _ in range(2):
            found = graph.run({"ids": rows, "q": queries})["y"]
    for got, row, query in zip(found, rows, queries, strict=True):
        np.testing.assert_allclose(got, CASES[name](np, TABLE[row], query), rtol=1e-4, atol=1e-5)


@settings(max_examples=40)
@given(
    rows=st.lists(
        st.tuples(st.none() | st.lists(st.integers(-3, 3), max_size=4), st.integers(0, 2)),
        min_size=1,
        max_size=8,
    )
)
def test_nulls_empty_rows_and_bad_rows_are_as_for_one_row(rows):
    k = bo.Input("k", "int64")
    for y in (bo.sum(ids // k), bo.max(12 // ids), ids * k - bo.sum(ids), bo.any(ids > k)):
        graph = bo.Graph([ids, k], {"y": y})
        lists, divisors = zip(*rows, strict=True)
        together = graph.run(
            {"ids": pa.array(lists, pa.list_(pa.int64())), "k": list(divisors)}, on_error="null"
        )
        for i, (row, divisor) in enumerate(rows):
            alone = graph.run({"ids": [row], "k": [divisor]}, on_error="null")
            assert together["_error"][i] == alone["_error"][0]
            assert as_cell(together["y"][i]) == as_cell(alone["y"][0]) or not row


def as_cell(cell):
    return None if cell is None or np.ma.is_masked(cell) else cell.tolist()


def test_a_long_sum_of_vectors_does_not_drift():
    v = bo.Input("v", "float32", (None, 2))
    rows = [np.full((length, 2), 0.1, "float32") for length in (400_000, 3, 0)]
    found = bo.Graph([v], {"y": bo.sum(v, axis=0)}).run({"v": rows})["y"]
    np.testing.assert_allclose(found[:, 0], [40_000, 0.3, 0], rtol=1e-5)
