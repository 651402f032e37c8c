"""Dynamically quantised layers, as ONNX Runtime's quantiser writes them."""

import numpy as np
import onnxruntime
import pytest

import bigops as bo
from bigops.backends import accelerate
from bigops.backends.onnx import composite, session
from bigops.backends.onnx.builder import Quirks
from bigops.backends.onnx.quantised import LAYER
from bigops.backends.onnx.quirks import quirks_here
from bigops.transforms.regions import Options
from tests.backends.onnx.compare import function_of, normal
from tests.interop.onnx.models import parse

RNG = np.random.default_rng(0)
START = "q, s, z = DynamicQuantizeLinear(x)  both = Mul(s, scales)"
PRODUCT = "p = MatMulInteger(q, w, z, zeros)  f = Cast<to = 1>(p)"


def quantised(
    body=f"{START} {PRODUCT} m = Mul(f, both)  y = Add(bias, m)",
    shape="N, ?",
    dtype="i1",
    scales=(5,),
    zeros=(5,),
):
    weights = {
        "w": RNG.integers(0, 60, (8, 5)).astype(dtype),
        "zeros": RNG.integers(0, 60, zeros).astype(dtype),
        "scales": np.asarray(abs(normal(*scales))),
        "bias": normal(5),
    }
    return parse(f"(float[{shape}, 8] x) => (float[{shape}, 5] y) {{ {body} }}", 20, **weights)


def alone(model, rows):
    """ONNX Runtime's answer for each row, with no operator fused."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    runtime = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [runtime.run(None, {"x": row[None]})[0][0] for row in rows]


def layers(graph):
    nodes = accelerate(function_of(graph), Options(1)).walk()
    return [len(node.inputs) for node in nodes if node.attrs.get("op") == LAYER]


@pytest.fixture
def by_row(monkeypatch):
    """A 1 for each layer that has been lowered row by row."""
    made, lower = [], composite.layer_by_row
    monkeypatch.setattr(composite, "layer_by_row", lambda *args: made.append(1) or lower(*args))
    return made


@pytest.mark.parametrize("saturates", [False, True])
@pytest.mark.parametrize("dtype", ["i1", "u1"])
@pytest.mark.parametrize(("scales", "zeros"), [((5,), (5,)), ((), ()), ((5,), ()), ((1,), (5,))])
def test_a_row_has_the_same_bits_before_and_after_long_rows(
    dtype, scales, zeros, saturates, by_row, monkeypatch
):
    quirks = Quirks(saturates=saturates, fuses_inexactly=quirks_here().fuses_inexactly)
    monkeypatch.setattr(session, "quirks_here", lambda: quirks)
    monkeypatch.setattr(session.Session, "run", answered(session.Session.run))
    model = quantised(dtype=dtype, scales=scales, zeros=zeros)
    graph, short, long = bo.import_onnx(model), normal(6, 3, 8), normal(6, 12, 8)
    long[1], long[2] = 0, abs(long[2])
    assert layers(graph) == [5]
    for rows, lowered in [(short, 0), (long, 1), (short, 1), (long[:1], 1)]:
        np.testing.assert_array_equal(np.stack(graph.run({"x": rows})["y"]), alone(model, rows))
        assert len(by_row) == lowered * (not quirks.fuses_inexactly)


def answered(run):
    def checked(*args):
        found = run(*args)
        assert found is not None
        return found

    return checked


@pytest.mark.parametrize(
    ("end", "shape", "operands"),
    [
        ("y = Mul(both, f)", "N, ?", [4]),
        ("m = Mul(f, both)  n = Add(m, bias)  y = Add(n, bias)", "N, ?, 4", [5]),
        ("m = Mul(f, both)  y = Add(m, m)", "N, 16", [4]),
        ("m = Mul(f, both)  y = Add(m, bias)", "N, 2", []),
        ("wrong = Mul(both, s)  y = Mul(f, wrong)", "N, ?", []),
    ],
)
def test_only_what_the_operator_computes_is_fused(end, shape, operands):
    model = quantised(f"{START} {PRODUCT} {end}", shape)
    graph = bo.import_onnx(model)
    assert layers(graph) == operands
    rows = normal(3, *(size or 20 for size in graph.inputs[0].shape))
    np.testing.assert_allclose(np.stack(graph.run({"x": rows})["y"]), alone(model, rows), 1e-6)


def test_nan_spoils_its_own_long_row_only():
    model, rows = quantised(), normal(4, 20, 8)
    rows[2, 7, 1] = np.nan
    found = bo.import_onnx(model).run({"x": rows}, on_error="null")
    assert [i for i, error in enumerate(found["_error"]) if error] == [2]
    np.testing.assert_array_equal([found["y"][i] for i in (0, 1, 3)], alone(model, rows[[0, 1, 3]]))
