"""Long float32 sums stay near the exact answer, along any axis and in any layout."""

import numpy as np
import pytest

import bigops as bo
from bigops.core.function import Function
from bigops.core.interpreter import Batch

N = 400_000


def interpreted(build, row):
    x = bo.Input("x", row.dtype, row.shape)
    return Batch(1).run(Function((x,), (build(x),)), [row[None]])[0][0]


@pytest.mark.parametrize(
    ("build", "wanted"),
    [
        (lambda x: bo.mean(x, 0), 0.1),
        (lambda x: bo.sum(x, 0), N / 10),
        (lambda x: bo.sum(x.T, 1), N / 10),
        (lambda x: bo.sum(x[:, :1]), N / 10),
        (lambda x: bo.sum(x[:, None], (0, 2)), N / 5),
        (lambda x: bo.cumulative_sum(x, 0)[-1], N / 10),
        (lambda x: bo.softmax(bo.concat([x[:1] + 1, x]), 0)[0], np.e / (np.e + N)),
        (lambda x: bo.log_softmax(bo.concat([x[:1] + 1, x]), 0)[0], 1 - np.log(np.e + N)),
    ],
)
def test_a_long_axis_does_not_drift(build, wanted):
    found = interpreted(build, np.full((N, 2), 0.1, "float32"))
    assert found.dtype == "float32"
    np.testing.assert_allclose(found, wanted, rtol=2e-6)


def test_float16_running_sums_do_not_stall():
    assert interpreted(bo.cumulative_sum, np.ones(4096, "float16"))[-1] == 4096
