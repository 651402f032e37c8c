"""Embeddings, whose gradients and optimiser state are sparse by row."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops import nn
from bigops.core.columns import from_rows
from bigops.optim import LBFGS, SGD, Adam, Optimizer
from bigops.training import rounds
from bigops.training.rows import PackedRows
from tests.training.memory import block_of, descent_of, gradients_of, learner_of, slots_of

ID, BAG = bo.Input("id", "int32"), bo.Input("bag", "int64", (None,))
TABLE = np.random.default_rng(0).normal(size=(9, 2))


def nested(table, w):
    def inner():
        return bo.cond(ID % 2 == 0, lambda: bo.sum(table[ID] ** 2), lambda: bo.sum(table[BAG]) * w)

    return bo.cond(ID < 5, inner, lambda: w * w)


LOSSES = {
    "twice": (lambda table, w: bo.sum(bo.tanh(table[ID]) * bo.sum(table[BAG], 0)) * w, True),
    "from the end": (lambda table, w: bo.sum(table[-1 - ID] ** 2) * w, True),
    "guarded": (lambda t, w: bo.cond(ID < 3, lambda: t[ID * 4][0] * w, lambda: w), True),
    "nested": (nested, True),
    "filled": (lambda table, w: bo.fill_null(bo.sum(table[BAG] ** 2), 1.0) * w, True),
    "tied": (lambda table, w: bo.sum(bo.tanh(table @ table[ID])) * w, False),
    "learnt id": (lambda table, w: table[bo.cast(w, "int32") * ID][0] * w, False),
}


@pytest.mark.parametrize("name", LOSSES)
@settings(max_examples=5)
@given(st.lists(st.tuples(st.integers(0, 8), st.none() | st.lists(st.integers(0, 8))), min_size=1))
def test_gradients_by_row_match_finite_differences(name, rows):
    (loss, sparse), (ids, bags) = LOSSES[name], zip(*rows, strict=True)
    learner = learner_of([ID, BAG], loss(bo.Parameter(TABLE), bo.Parameter(1.5)))
    assert learner.layout.tables == [0] * sparse
    columns = [np.int32(ids), from_rows([None if b is None else np.int64(b) for b in bags])]
    found, _ = gradients_of(learner, block_of(learner, columns, len(rows)))

    def total(table):
        graph = bo.Graph([ID, BAG], {"y": loss(bo.asarray(table), bo.asarray(np.float64(1.5)))})
        return np.ma.filled(graph.run({"id": ids, "bag": bags})["y"], 0).sum()

    step = np.random.default_rng(1).normal(size=TABLE.shape)
    expected = (total(TABLE + 1e-6 * step) - total(TABLE - 1e-6 * step)) / 2e-6
    assert np.sum(found * step) == pytest.approx(expected, abs=1e-5)


def test_an_id_out_of_range_is_a_bad_row_that_names_the_table():
    learner = learner_of([ID], nn.Embedding(3, 1, name="users")(ID)[0])
    with pytest.raises(bo.BadRowError, match=r"'users\.weight', which has 3 rows"):
        block_of(learner, [np.int32([3])], 1)


def test_only_the_rows_that_are_read_travel_and_in_their_own_dtype():
    learner = learner_of([ID], bo.sum(nn.Embedding(200_000, 4)(ID)))
    blocks = [block_of(learner, [np.int32(ids)], 3) for ids in ([7, 150_000, 7], [1, 2, 3])]
    (table,), ids = slots_of(learner, blocks, Adam()), np.array([7, 150_000])
    descent = descent_of(learner, Adam(0.5), [table.select_rows(ids)], 3)
    ((_, (rows,), _),) = descent(blocks[:1])
    assert [(a.dtype, a.shape) for a in (rows.weights, *rows.state[:2])] == [
        ("float32", (2, 4))
    ] * 3
    np.testing.assert_allclose(rows.weights, learner.live.initial[0][ids] - 0.5, atol=1e-6)
    assert len(pickle.dumps((descent, learner.training))) < 10_000


def ratings(spark):
    return spark.range(0, 12, 1, 3).selectExpr("int(id * 7 % 5) id", "double(id) label")


def rated(count=9):
    table = bo.Parameter(np.zeros(count), name="table")
    return bo.Graph([ID], {"y": table[ID] + 0 * bo.Parameter(0.0)})


def test_an_exact_step_in_several_rounds_equals_that_in_one(spark, monkeypatch):
    monkeypatch.setattr(rounds, "SENT_BYTES", 1)
    held_out = spark.sql("VALUES (0, 0D), (8, 2D) AS t(id, label)")
    trained = bo.fit(rated(), ratings(spark), optimizer=SGD(3), epochs=1, validation=held_out)
    expected = np.bincount(np.arange(12) * 7 % 5, np.arange(12), 9) / 2
    np.testing.assert_allclose(trained.parameters["table"], expected)
    assert trained.history["validation_loss"] == [pytest.approx((expected[0] ** 2 + 4) / 2)]


def test_lbfgs_finds_the_ridge_solution_of_a_table(spark):
    options = {"optimizer": LBFGS(tolerance=1e-4), "l2": 1 / 6}
    trained = bo.fit(rated(), ratings(spark).coalesce(1), **options)
    ids = np.arange(12) * 7 % 5
    expected = np.bincount(ids, np.arange(12), 9) / (np.bincount(ids, minlength=9) + 1)
    np.testing.assert_allclose(trained.parameters["table"], expected, atol=0.01)


def test_a_round_whose_rows_have_moved_is_run_again_with_their_ids(spark, monkeypatch):
    plan = PackedRows.plan

    def outdated(rows, *args):
        plan(rows, *args)
        rows.rounds[0].ids = rows.rounds[-1].ids
        rows.rounds[-1].ids = rounds.union(rows._ids(0, len(rows._sizes)), 1)

    monkeypatch.setattr(rounds, "SENT_BYTES", 1)
    monkeypatch.setattr(PackedRows, "plan", outdated)
    df = spark.range(0, 16, 1, 2).selectExpr("int(id) id", "double(id + 1) label")
    trained = bo.fit(rated(16), df, optimizer=SGD(0.5), epochs=1, batch_size=1)
    assert trained.parameters["table"].tolist() == list(range(1, 17))


class Normalised(Optimizer):
    def step(self, weights, gradient, state):
        weights -= gradient / np.sqrt(gradient @ gradient)


def test_an_optimiser_of_the_users_own_gets_all_weights_as_one_vector(spark):
    trained = bo.fit(rated(), ratings(spark).coalesce(1), optimizer=Normalised(), epochs=1)
    assert np.linalg.norm(trained.parameters["table"]) == pytest.approx(1)
