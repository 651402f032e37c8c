"""What training computes, run in memory."""

import numpy as np
import pytest

import bigops as bo
from bigops import nn
from bigops.core.columns import from_rows, pieces
from bigops.core.function import Function
from bigops.optim import SGD
from bigops.training.model import Model
from bigops.training.tasks import Block, Epoch, Program

ROW = bo.Input("row", "int64")


def model_of(x, loss):
    return Model(bo.Graph([x, ROW], {"loss": loss}), Function((x, ROW), (loss,)), l2=0, seed=0)


def test_dropout_is_drawn_for_each_row_and_epoch_and_backward_uses_the_same_mask():
    x, w = bo.Input("x", "float64", 1000), bo.Parameter(1.0)
    model = model_of(x, bo.cond(x[0] > 0, lambda: bo.mean(nn.Dropout(0.75)(x * w)), lambda: 0.0))
    program, block = Program(model.objective, "raise"), Block(3, [np.ones((3, 1000)), np.arange(3)])
    (first, gradient), (second, _) = (program([np.ones(()), np.array(e)], block) for e in (0, 1))
    assert len({*first, *second}) > 4
    np.testing.assert_allclose([first, second], 1, atol=0.2)
    assert sum(data.sum() for _, data in pieces(gradient, 3)) == pytest.approx(first.sum())


def test_frozen_layers_stay_and_shared_layers_are_trained_once():
    x, shared = bo.Input("x", "float64", 2), nn.Linear(2, 2, bias=False)
    frozen = nn.Sequential(nn.Linear(2, 2, trainable=False), nn.BatchNorm(2, trainable=False))
    model = model_of(x, bo.sum(shared(frozen(shared(x)))))
    np.testing.assert_array_equal(model.start, shared.weight.value.ravel())
    assert not model.statistics.results


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_an_epoch_visits_each_ragged_row_once_with_its_own_number(batch_size):
    x, w = bo.Input("x", "float64", (None,)), bo.Parameter(0.0)
    model = model_of(x, w + bo.sum(x) * bo.cast(ROW, "float64"))
    rows = [np.ones(n % 4) if n % 5 else None for n in range(12)]
    blocks = [Block(6, [from_rows(rows[i : i + 6]), np.arange(i, i + 6)]) for i in (0, 6)]
    epoch = Epoch(0, 0, batch_size, SGD(0), model.layout, [model.start])
    loss, _ = epoch(Program(model.objective, "raise"), blocks)
    assert (loss.count, loss.total) == (9, sum(n % 4 * n for n in range(12) if n % 5))


def test_batch_norm_uses_each_minibatchs_own_statistics():
    x = bo.Input("x", "float64", 1)
    model = model_of(x, bo.sum(abs(nn.BatchNorm(1, eps=0)(x))))
    block = Block(4, [np.array([[1.0], [2.0], [10.0], [500.0]]), np.arange(4)])
    epoch = Epoch(0, 0, 2, SGD(0), model.layout, [model.start])
    # Any two rows are normalised to -1 and 1.
    assert epoch(Program(model.objective, "raise"), [block])[0].total == pytest.approx(4)
