"""When regions go to ONNX Runtime, and how they run there."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import bigops as bo
from bigops.backends import accelerate, check_device, gpu_index
from bigops.backends.onnx import session
from bigops.backends.onnx.backend import Cost, Region
from bigops.backends.onnx.quirks import quirks_here
from bigops.core.function import Function
from bigops.core.leaves import placeholder
from bigops.core.types import TensorType
from bigops.functional.windows import conv
from bigops.transforms.regions import Options, region
from tests.backends.onnx.compare import function_of, graph_of, normal

W1, W2 = normal(64, 256) / 8, normal(256, 10) / 16
no_gpu = pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="there is a GPU"
)


def network(xp, x):
    return xp.maximum(x @ W1 + 0.5, 0) @ W2


def regions(graph):
    nodes = accelerate(function_of(graph), Options(1)).walk()
    return [n.attrs for n in nodes if n.primitive is region and n.attrs["backend"] == "onnxruntime"]


@pytest.fixture
def sessions(monkeypatch):
    """The ONNX Runtime sessions that have been started."""
    quirks_here()  # The first look starts sessions of its own.
    started = []

    class Recorded(onnxruntime.InferenceSession):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            started.append(self)

    monkeypatch.setattr(session.ort, "InferenceSession", Recorded)
    return started


def test_it_takes_whole_regions_around_products_and_convolutions():
    x, image = bo.Input("x", "float32", (64,)), bo.Input("image", "float32", (3, 8, 8))
    (whole,) = regions(bo.Graph([x], {"y": bo.softmax(network(bo, x))}))
    assert whole["body"].results[0].node.primitive.name == "softmax"
    (taken,) = regions(bo.Graph([image], {"y": conv(image, normal(4, 3, 3, 3))}))
    assert taken["reason"] == "it holds a convolution"
    assert not regions(bo.Graph([x], {"y": bo.tanh(x) + 1}))
    branches = bo.cond(x[0] > 0, lambda: network(bo, x), lambda: x @ W1[:, :10])
    assert len(regions(bo.Graph([x], {"y": branches}))) == 2


def test_float64_stays_out_of_operators_that_lack_it():
    x = bo.Input("x", "float64", (64,))
    (taken,) = regions(bo.Graph([x], {"y": bo.erf(x @ W1.astype("float64"))}))
    assert taken["body"].results[0].node.primitive.name == "matmul"


def test_a_tiny_job_imports_neither_onnx_nor_onnxruntime():
    code = """if True:
        import sys, numpy as np, bigops as bo
        x = bo.Input("x", "float64", (8,))
        graph = bo.Graph([x], {"y": x @ np.eye(8)})
        graph.run({"x": np.ones((100, 8))})
        assert not {"onnx", "onnxruntime"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_large_job_starts_one_session_for_all_threads(sessions):
    x = normal(9001, 64)
    graph = graph_of(lambda x: network(bo, x), [x])
    graph.run({"x0": x[:2]}, threads=2)
    assert not sessions
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: graph.run({"x0": x[i:]}, threads=2)["y0"], range(8)))
    for i, y in enumerate(found):
        np.testing.assert_allclose(y, network(np, x[i:]), atol=1e-4)
    assert [s.get_session_options().intra_op_num_threads for s in sessions] == [2]


def test_nulls_ragged_rows_and_bad_rows_stay_their_own(sessions):
    ids = bo.Input("ids", "int64", (None,))
    graph = bo.Graph([ids], {"y": bo.mean(bo.take(W1, ids) @ W2, 0)})
    rows = [[1, 2], None, [3], [64, 0], [], [5, 6, 7]]
    graph.run({"ids": np.zeros((4000, 8), "int64")}, on_error="null")
    found = graph.run({"ids": rows}, on_error="null")
    assert len(sessions) == 1
    assert [error is not None for error in found["_error"]] == [i == 3 for i in range(6)]
    assert found["y"].mask.all(1).tolist() == [i in (1, 3) for i in range(6)]
    assert np.isnan(found["y"][4]).all()
    for i in (0, 2, 5):
        np.testing.assert_allclose(found["y"][i], (W1[rows[i]] @ W2).mean(0), atol=1e-5)


def test_operands_may_be_shared_repeated_or_strided():
    x, bias = (placeholder(TensorType("float32", (size,))) for size in (64, 256))
    w, scale = (placeholder(TensorType("float32", s, shared=True)) for s in (W1.shape, ()))
    function = Function((x, bias, w, scale), (x @ w * scale + bias, w * 2))
    rows = normal(3000, 128)[::-1, ::2]
    y, doubled = Region(function, Options(1), eager=True)(rows, W1[:1], W1[None], W2[0, :1])
    np.testing.assert_allclose(y, rows @ W1 * W2[0, 0] + W1[0], atol=1e-4)
    np.testing.assert_array_equal(doubled, 2 * W1[None])


def test_wide_rows_run_a_few_at_a_time():
    x = bo.Input("x", "float32", (None, 64))
    function = Function((x,), (network(bo, x),))
    assert Cost.of(function, [(1, 64)]).tile(1, "cpu") >= 256
    assert Cost.of(function, [(100_000, 64)]).tile(1, "cpu") == 1


@no_gpu
@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
def test_a_missing_gpu_is_an_error_even_for_a_tiny_job(device):
    x = bo.Input("x", "int64")
    with pytest.raises(bo.BigOpsError, match="none is available"):
        bo.Graph([x], {"y": x + 1}).run({"x": [1]}, device=device)


def test_device_names():
    assert [gpu_index(name) for name in ("cpu", "cuda", "cuda:3")] == [None, 0, 3]
    for name in ("gpu", "cuda:", "cuda:-1", None):
        with pytest.raises(bo.GraphError, match="cpu, cuda"):
            check_device(name)


def test_each_expert_has_a_region_of_its_own():
    x = bo.Input("x", "float32", (6, 64))
    experts = [bo.sum(network(bo, x[x[:, k] > 0]), 0) for k in range(3)]
    graph, rows = bo.Graph([x], {"y": sum(experts)}), normal(40, 6, 64)
    assert len(regions(graph)) == 3
    wanted = [sum(network(np, row[row[:, k] > 0]).sum(0) for k in range(3)) for row in rows]
    np.testing.assert_allclose(graph.run({"x": rows})["y"], wanted, atol=1e-4)
