"""A small transformer on rows of many lengths, against NumPy on each row alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.backends.onnx import packing
from bigops.backends.onnx.session import Session

RNG = np.random.default_rng(0)
TABLE, Q, K, V, OUT = (RNG.standard_normal((n, 8), np.float32) / 2 for n in (20, 8, 8, 8, 8))


def softmax(x):
    odds = np.exp(x - x.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def encode(xp, ids, weight, lead=(), first=0):
    """The same lines for NumPy and for bigops. With `lead`, it has an exporter's batch axis."""
    x = xp.reshape(xp.take(TABLE, ids[first:], 0), (*lead, -1, 8))
    permute = np.transpose if xp is np else bo.permute_dims
    count, swap = xp.shape(x)[-2], (0, 2, 1, 3)
    for _ in range(2):
        q, k, v = (permute(xp.reshape(x @ w, (1, count, -1, 4)), swap) for w in (Q, K, V))
        odds = (softmax if xp is np else bo.softmax)(q @ permute(k, (0, 1, 3, 2)) * weight)
        x = xp.tanh(x + xp.reshape(permute(odds @ v, swap), (*lead, count, -1)) @ OUT)
    return xp.reshape(x, (-1, 8))


def build(**form):
    ids, weight = bo.Input("ids", "int64", (None,)), bo.Input("weight", "float32")
    states = encode(bo, ids, weight, **form)
    return bo.Graph([ids, weight], {"states": states, "sum": bo.sum(states, 0)})


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(packing, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(packing, "_TOKENS", 12)


GRAPHS = {lead: build(lead=lead) for lead in [(), (1,)]}


@pytest.mark.parametrize("lead", GRAPHS)
@settings(max_examples=15)
@given(st.lists(st.none() | st.lists(st.integers(0, 20), min_size=1, max_size=14), min_size=1))
def test_each_row_has_its_own_answer(lead, rows):
    weights = np.linspace(0.1, 1, len(rows), dtype=np.float32)
    found = GRAPHS[lead].run({"ids": rows, "weight": weights}, threads=1, on_error="null")
    for i, ids in enumerate(rows):
        assert bool(found["_error"][i]) == (20 in (ids or ()))
        if ids is None or 20 in ids:
            assert np.ma.getmaskarray(found["sum"])[i].all()
        else:
            expected = encode(np, np.array(ids), weights[i])
            np.testing.assert_allclose(found["states"][i], expected, atol=1e-5)
            np.testing.assert_allclose(found["sum"][i], expected.sum(0), atol=1e-4)


@pytest.mark.parametrize("lead", GRAPHS)
def test_the_weights_are_read_once_for_a_tile(lead, monkeypatch):
    tokens, run = [], Session.run

    def count_tokens(session, arrays, tile):
        if not any(session.varies):
            tokens.append(arrays[0].size // 8)
        return run(session, arrays, tile)

    monkeypatch.setattr(Session, "run", count_tokens)
    rows = [[1] * length for length in (5, 1, 3, 3, 7, 7, 7)]
    GRAPHS[lead].run({"ids": rows, "weight": [1.0] * 7}, threads=1)
    assert tokens == [count for count in (12, 14, 7) for _ in range(len(tokens) // 3)]


def test_a_row_that_is_left_without_tokens_spoils_no_other():
    rows = {"ids": [[], [1], [2, 3], [4, 5, 6]], "weight": [1.0] * 4}
    found = build(first=1).run(rows, threads=1, on_error="null")
    assert [bool(error) for error in found["_error"]] == [True, True, False, False]
    np.testing.assert_allclose(found["states"][3], encode(np, np.array([5, 6]), 1), atol=1e-5)


def test_one_token_is_still_broadcast_against_many():
    a, b = (bo.Input(name, "float32", (1, None, 8)) for name in "ab")
    rows = {
        n: [np.ones((1, i, 8), "f4") * i for i in sizes]
        for n, sizes in (("a", (1, 3)), ("b", (3, 1)))
    }
    found = bo.Graph([a, b], {"y": a @ Q + b}).run(rows, threads=1)["y"]
    for y, x, z in zip(found, *rows.values(), strict=True):
        np.testing.assert_allclose(y, x @ Q + z, atol=1e-5)
