import numpy as np
import pytest

import bigops as bo
from bigops.backends.numba import kernels, runners
from bigops.core.function import Function
from tests.backends.numba.compare import fused, outcome


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("bad_rows", [[], [0], [998]])
def test_tiles_give_the_whole_batchs_results(monkeypatch, threads, bad_rows):
    monkeypatch.setattr(runners, "_TILE_BYTES", 1000)
    monkeypatch.setattr(runners, "_THREAD_SECONDS", 0)
    x, scale = bo.Input("x", "float64", 2), bo.Input("scale", "float64")
    function = Function((x, scale), (bo.cast(bo.log(x) * scale, "int32"), bo.tanh(scale) * x))
    xs = np.arange(1.0, 2001).reshape(1000, 2)
    xs[bad_rows] = -1
    (whole, scaled), errors = outcome(fused(function, threads), [xs, np.array([3.0])], 1000)
    assert list(errors) == bad_rows
    good = np.delete(xs, bad_rows, 0)
    np.testing.assert_array_equal([r for r in whole if r is not None], np.trunc(np.log(good) * 3))
    np.testing.assert_array_equal(scaled, np.tanh(3.0) * xs)


def test_work_from_several_graphs_pays_for_one_kernel(monkeypatch, cache):
    monkeypatch.setattr(kernels, "_START", 0)
    monkeypatch.setattr(kernels, "_COMPILE_LINE", 0)
    monkeypatch.setattr(kernels, "_COMPILE", 3)
    # Each call seems to take a second.
    monkeypatch.setattr(
        runners, "time", type("Clock", (), {"perf_counter": iter(range(99)).__next__})
    )
    x, files = bo.Input("x", "float32"), []
    for factor in (2, 3, 4, 5):
        graph = bo.Graph([x], {"y": x * factor + 1})
        for _ in range(2):
            assert graph.run({"x": [1.0, 2.0]})["y"].tolist() == [factor + 1, 2 * factor + 1]
        files.append(len(list(cache.glob("*.py"))))
    assert files == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "build, reason",
    [
        (lambda x: x[None] + 1, None),
        (lambda x: x * 2 + 1, "one kernel"),
        (bo.softmax, "one kernel"),
        (lambda x: bo.tanh(x * 2), "NumPy for tanh"),
        (lambda x: bo.cond(x[0] > 0, lambda: x * 2, lambda: -x), "one kernel"),
    ],
)
def test_which_nodes_become_a_region(build, reason):
    x = bo.Input("x", "float32", 8)
    last = fused(Function((x,), (build(x),))).nodes[-1]
    assert reason in last.attrs["reason"] if reason else last.primitive.name == "add"
