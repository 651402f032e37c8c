import numpy as np
import pytest
from scipy import signal, special, stats

import bigops as bo
from bigops import nn

DATA = np.random.default_rng(0).normal(size=(2, 4, 4)) * 4


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        (nn.Identity(), DATA),
        (nn.ReLU(), DATA.clip(0)),
        (nn.ReLU6(), DATA.clip(0, 6)),
        (nn.LeakyReLU(0.1), np.maximum(DATA, DATA / 10)),
        (nn.ELU(2), np.where(DATA > 0, DATA, 2 * np.expm1(DATA))),
        (nn.GELU(), DATA * stats.norm.cdf(DATA)),
        (nn.SoftPlus(2), np.logaddexp(0, 2 * DATA) / 2),
        (nn.Tanh(), np.tanh(DATA)),
        (nn.Sigmoid(), special.expit(DATA)),
        (nn.SoftMax(0), special.softmax(DATA, 0)),
        (nn.LogSoftMax(), special.log_softmax(DATA, -1)),
        (nn.Dropout(0.9), DATA),
        (nn.Flatten(), DATA.ravel()),
        (nn.MaxPool2D(2), DATA.reshape(2, 2, 2, 2, 2).max((2, 4))),
        (nn.AvgPool1D(4), DATA.mean(-1, keepdims=True)),
        (nn.LayerNorm(4, eps=0, bias=[1, 1, 1, 1]), stats.zscore(DATA, -1) + 1),
        (
            nn.BatchNorm(2, eps=0, mean=[1, 0], variance=[4, 1], weight=[3, 1]),
            np.stack([(DATA[0] - 1) * 1.5, DATA[1]]),
        ),
        (
            nn.Conv2D(2, 1, 2, weight=DATA[None, :, :2, :2], bias=[5]),
            signal.correlate(DATA, DATA[:, :2, :2], "valid") + 5,
        ),
        (nn.Linear(4, 4, weight=DATA[0], bias=False), DATA @ DATA[0]),
    ],
    ids=lambda given: type(given).__name__,
)
def test_results(module, expected):
    np.testing.assert_allclose(module.forward(DATA), expected, atol=1e-12)


def test_a_seed_fixes_the_weights_and_layers_without_one_differ():
    first, again, *others = (nn.Linear(3, 3, seed=s).weight.value for s in (1, 1, 2, None, None))
    np.testing.assert_array_equal(first, again)
    assert len({weight.tobytes() for weight in (first, *others)}) == 4


def test_weights_take_the_dtype_of_the_input():
    layer = nn.Linear(2, 1)
    assert [layer.forward(np.ones(2, t)).dtype for t in "efd"] == [np.dtype(t) for t in "efd"]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: nn.Linear(0, 1), "input_size is a positive integer"),
        (lambda: nn.Linear(2, 1, weight=[[1.0, 2.0]]), r"shape \[2, 1\], but has \[1, 2\]"),
        (lambda: nn.Linear(2, 1).forward(np.int64([1, 2])), "Unsupported tensor type int64"),
        (lambda: nn.Conv2D(3, 4, 3, groups=2), "must divide"),
        (lambda: nn.Conv2D(1, 1, (3, 3, 3)), "or 2 of them"),
        (lambda: nn.Dropout(1).forward([1.0]), "less than 1"),
        (lambda: nn.LayerNorm(3).forward([1.0]), r"expected shape \[3\]"),
        (lambda: nn.Embedding(3, 2).forward([-1]), "id is negative"),
        (lambda: nn.Embedding(3, 2).forward([3]), "out of range"),
    ],
)
def test_misuse(action, message):
    with pytest.raises(bo.BigOpsError, match=message):
        action()
