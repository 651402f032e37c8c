"""A small transformer, beside NumPy's run of it on each row's whole text, without a cache."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import bigops as bo
from bigops.core.function import Function
from bigops.core.leaves import placeholder
from bigops.core.types import TensorType
from bigops.primitives.generation import generate as loop
from bigops.primitives.generation.decoder import INDEX, TOKENS

WORDS, WIDTH, HEADS, SHARED, CAP = 11, 8, 4, 2, 3.0
rng = np.random.default_rng(0)
TABLE = rng.standard_normal((WORDS, WIDTH), np.float32)
QUERY, CROSS = rng.standard_normal((2, WIDTH, WIDTH), np.float32) / 2
KEY, VALUE = rng.standard_normal((2, WIDTH, WIDTH // 2), np.float32)
HEAD = rng.standard_normal((WIDTH, WORDS), np.float32)
SLOPES = -rng.random(HEADS, np.float32)


def oracle(prompt, start, most):
    def attend(x, weights, sources, bias, cap=None):
        query = (x @ weights).reshape(HEADS, -1)
        keys, values = ((sources @ w).reshape(-1, SHARED, 2).repeat(2, 1) for w in (KEY, VALUE))
        scores = np.einsum("hd,thd->ht", query, keys)
        scores = cap * np.tanh(scores / cap) if cap else scores
        return x + np.einsum("ht,thd->hd", softmax(scores + bias, 1), values).reshape(-1)

    tokens, logits = list(start), []
    while len(logits) < most and not (logits and tokens[-1] == 0):
        states = TABLE[tokens].astype(float)
        x = attend(states[-1], QUERY, states, SLOPES[:, None] * np.arange(len(tokens))[::-1], CAP)
        logits.append(attend(x, CROSS, np.cumsum(TABLE[prompt], 0), 0) @ HEAD)
        tokens.append(int(logits[-1].argmax()))
    return tokens[len(start) :], logits


def trace(build, *types):
    params = tuple(map(placeholder, types))
    return Function(params, tuple(build(*params)))


def decoder():
    state, attended = TensorType("float32", (WIDTH,)), TensorType("float32", (HEADS, 2))

    def project(x):
        return [bo.reshape(x @ weights, (SHARED, 2)) for weights in (KEY, VALUE)]

    def first(token, position):
        x = bo.take(TABLE, token)
        return (
            bo.reshape(x @ QUERY, (HEADS, 2)),
            *project(x),
            bo.cast(position, "float32") * SLOPES,
            x,
        )

    def second(result, x):
        x = x + bo.reshape(result, -1)
        return bo.reshape(x @ CROSS, (HEADS, 2)), x

    def choose(logits, tokens, count, most):
        return bo.argmax(logits), bo.argmax(logits) == 0, logits, tokens[-1]

    last = trace(lambda result, x: [(x + bo.reshape(result, -1)) @ HEAD], attended, state)
    return {
        "stages": (trace(first, INDEX, INDEX), trace(second, attended, state), last),
        "crosses": (False, True),
        "softcaps": (CAP, 0.0),
        "choose": trace(choose, TensorType("float32", (WORDS,)), TOKENS, INDEX, INDEX),
        "encoder": trace(lambda ids: [bo.cumulative_sum(bo.take(TABLE, ids), axis=0)], TOKENS),
        "projection": trace(project, state),
    }


def build_graph(**changes):
    inputs = [bo.Input(name, "int64", (None,)) for name in ("prompt", "start")]
    inputs.append(bo.Input("most", "int64"))
    results = loop.generate.bind(*inputs, **{**decoder(), **changes})
    return bo.Graph(inputs, dict(zip(("tokens", "done", "logits", "fed"), results, strict=True)))


def run(graph, rows, **options):
    columns = map(list, zip(*rows, strict=True))
    return graph.run(dict(zip(("prompt", "start", "most"), columns, strict=True)), **options)


GRAPH = build_graph()
ids = st.lists(st.integers(0, WORDS - 1), min_size=1, max_size=9)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(ids, ids, st.integers(1, 8)), min_size=1, max_size=9),
    st.fixed_dictionaries(
        {
            "CACHE_BYTES": st.sampled_from([1, 3000, 1 << 20]),
            "MOST_ROWS": st.integers(1, 9),
            "_PASS_TOKENS": st.integers(1, 20),
            "_ROW_TOKENS": st.integers(1, 9),
        }
    ),
)
def test_a_rows_answer_is_its_own_however_the_rows_are_scheduled(rows, limits):
    with mock.patch.multiple(loop, **limits):
        found = run(GRAPH, rows)
    for i, row in enumerate(rows):
        tokens, logits = oracle(*row)
        assert found["tokens"][i].tolist() == tokens
        assert found["fed"][i].tolist() == [row[1][-1], *tokens[:-1]]
        assert found["done"][i].tolist() == [token == 0 for token in tokens]
        np.testing.assert_allclose(found["logits"][i], logits, atol=1e-3)


def test_null_and_bad_rows_leave_the_others_alone():
    good = ([1, 2], [3, 4], 5)
    bad = [([99], [1], 3), ([1], [2, 99], 3), ([], [1], 3), ([1], [], 3), ([1], [1], 0)]
    found = run(GRAPH, [good, (None, [1], 3), *bad, good], on_error="null")
    assert found["tokens"].mask.all(1).tolist() == [False, *[True] * 6, False]
    assert [bool(error) for error in found["_error"]] == [False, False, *[True] * 5, False]
    assert found["tokens"][0].tolist() == found["tokens"][-1].tolist() == oracle(*good)[0]
    with pytest.raises(bo.BadRowError, match="Index 99 is out of range"):
        run(GRAPH, [good, bad[1]])


def test_the_caches_stay_within_their_bytes(monkeypatch):
    # The row ends at once, but has room for all that it may write.
    word = next(word for word in range(WORDS) if 0 in oracle([word], [word], 4)[0])
    rows = [([word], [word], 20_000)] * 40
    run(GRAPH, rows[:1])
    monkeypatch.setattr(loop, "CACHE_BYTES", 4 << 20)
    tracemalloc.start()
    run(GRAPH, rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 3 << 20 < peak < 6 << 20


def test_it_saves_and_runs_on_spark(spark, tmp_path):
    GRAPH.save(tmp_path / "writer.bigops")
    graph = bo.load(tmp_path / "writer.bigops")
    rows = [([1, 2, 3], [4], 6), ([5], [6, 7], 3), (None, [1], 2)]
    df = spark.createDataFrame(rows, "prompt array<long>, start array<long>, most long")
    found = [row.tokens for row in graph.transform(df).collect()]
    assert found == [oracle(*rows[0])[0], oracle(*rows[1])[0], None]
    assert "1 generation loop" in str(graph.explain(df))


@pytest.mark.parametrize(
    "changes",
    [
        {"crosses": (False,)},
        {"crosses": (True, True)},
        {"projection": None},
        {"stages": decoder()["stages"][::-1]},
        {"choose": decoder()["encoder"]},
    ],
)
def test_functions_that_do_not_fit_together_are_refused(changes):
    with pytest.raises(bo.GraphError, match="generate: "):
        build_graph(**changes)
