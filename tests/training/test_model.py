"""What training computes, run in memory."""

import numpy as np
import pytest

import bigops as bo
from bigops import nn
from bigops.core.columns import from_rows
from bigops.optim import SGD
from tests.training.memory import (
    block_of,
    descent_of,
    gradients_of,
    learner_of,
    results_of,
    slots_of,
)


def test_dropout_is_drawn_for_each_row_and_epoch_and_backward_uses_the_same_mask():
    x, w = bo.Input("x", "float64", 1000), bo.Parameter(1.0)
    loss = bo.cond(x[0] > 0, lambda: bo.mean(nn.Dropout(0.75)(x * w)), lambda: 0.0)
    learner = learner_of([x], loss)
    block = block_of(learner, [np.ones((3, 1000))], 3)
    first, second = (results_of(learner, block, epoch)[0] for epoch in (0, 1))
    assert len({*first, *second}) > 4
    np.testing.assert_allclose([first, second], 1, atol=0.2)
    assert gradients_of(learner, block)[0] == pytest.approx(first.sum())


def test_frozen_layers_stay_and_shared_layers_are_trained_once():
    x, shared = bo.Input("x", "float64", 2), nn.Linear(2, 2, bias=False)
    frozen = nn.Sequential(nn.Linear(2, 2, trainable=False), nn.BatchNorm(2, trainable=False))
    learner = learner_of([x], bo.sum(shared(frozen(shared(x)))))
    np.testing.assert_array_equal(learner.live.initial, [shared.weight.value])
    assert not learner.live.statistics.results


@pytest.mark.parametrize(
    ("patterns", "sizes"),
    [("linear_1", [12, 4]), (["*.bias"], [3, 4, 1]), (["top[0].weight", "linear.w*"], [6, 4])],
)
def test_patterns_pick_parameters_and_frozen_weights_alike(patterns, sizes):
    x = bo.Input("x", "float32", 2)
    layers = nn.Linear(2, 3), nn.Linear(3, 4), nn.Linear(4, 1, trainable=False, name="top[0]")
    learner = learner_of([x], nn.Sequential(*layers)(x)[0], trainable=patterns)
    assert [array.size for array in learner.live.initial] == sizes


def test_a_frozen_network_is_stored_as_its_result_but_a_one_hot_as_its_id():
    x, word = bo.Input("x", "float32", 2), bo.Input("word", "int64")
    body = nn.Sequential(nn.Linear(2, 500, trainable=False), nn.Linear(500, 90, trainable=False))
    features = bo.concat([body(x), bo.one_hot(word, 5000)])
    learner = learner_of([x, word], nn.Linear(5090, 1)(features)[0])
    stored = sorted(str(value.type) for value in learner.training.frozen.results[1:])
    assert stored == ["float32[90]", "int64[1]"]
    assert sum(node.primitive.name == "matmul" for node in learner.forward.nodes) == 1


def test_each_dtype_is_trained_as_itself_and_half_precision_as_single():
    x = bo.Input("x", "float64")
    weights = [bo.Parameter(1, dtype) for dtype in ("float32", "float64", "float16")]
    learner = learner_of([x], x * sum(bo.cast(w, "float64") for w in weights))
    slots = slots_of(learner, [])
    assert [(s.weights.dtype, s.weights.size) for s in slots] == [("float32", 2), ("float64", 1)]
    found = learner.layout.arrays(slots, learner.live.initial)
    assert [array.dtype for array in found] == ["float32", "float64", "float16"]


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_an_epoch_visits_each_ragged_row_once(batch_size):
    x, w = bo.Input("x", "float64", (None,)), bo.Parameter(0.0)
    learner = learner_of([x], bo.sum(w + x))
    rows = [np.full(n % 4, float(n)) if n % 5 else None for n in range(12)]
    blocks = [block_of(learner, [from_rows(rows[i : i + 6])], 6, i) for i in (0, 6)]
    ((totals, *_),) = descent_of(learner, SGD(0), slots_of(learner, []), batch_size)(blocks)
    assert list(totals) == [sum(n % 4 * n for n in range(12) if n % 5), 9, 9]


def test_batch_norm_uses_each_minibatchs_own_statistics():
    x = bo.Input("x", "float64", 1)
    learner = learner_of([x], bo.sum(abs(nn.BatchNorm(1, eps=0)(x * bo.Parameter(1.0)))))
    block = block_of(learner, [np.array([[1.0], [2.0], [10.0], [500.0]])], 4)
    ((totals, *_),) = descent_of(learner, SGD(0), slots_of(learner, []), 2)([block])
    assert totals.sum == pytest.approx(4)  # Any two rows are normalised to -1 and 1.


def test_a_schedule_moves_on_with_each_step():
    x, w = bo.Input("x", "float64"), bo.Parameter(0.0)
    learner = learner_of([x], w * x)
    descent = descent_of(learner, SGD(lambda t: t), slots_of(learner, []), 2, start=3, pace=1 / 8)
    ((_, (slot,), _),) = descent([block_of(learner, [np.ones(8)], 8)])
    assert slot.weights.item() == -(3 + 3.25 + 3.5 + 3.75)


def test_dropout_is_off_only_between_frozen_layers_so_that_those_run_once():
    x, drop = bo.Input("x", "float32", 2), nn.Dropout(0.5)
    first, second = (nn.Linear(2, 2, trainable=False) for _ in range(2))

    def count(*layers):
        learner = learner_of([x], nn.Sequential(*layers, nn.Linear(2, 1))(x)[0])
        names = [node.primitive.name for node in learner.forward.nodes]
        return names.count("dropout_mask"), names.count("matmul")

    assert count(first, drop, second, drop) == (1, 1)
    assert count(drop, first) == (1, 2)
    assert count(nn.Linear(2, 2), first, drop, second) == (1, 4)
