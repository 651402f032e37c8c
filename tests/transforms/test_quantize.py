import numpy as np
import onnxruntime
import pytest

import bigops as bo
from bigops.backends.onnx import session
from bigops.backends.onnx.builder import Quirks
from bigops.core.interpreter import Batch
from bigops.transforms.quantize import list_layers, round_weights

RNG = np.random.default_rng(0)


def in_integers(x, weights):
    """The scheme with exact integer sums."""
    columns, own = abs(weights).max(0) / 127, abs(x).max(-1, keepdims=True) / 127
    with np.errstate(all="ignore"):
        a, b = (np.nan_to_num(np.round(z)).astype(np.int64) for z in (x / own, weights / columns))
        return (a @ b).astype(np.float32) * columns * own


@pytest.mark.parametrize("saturates", [False, True])
@pytest.mark.parametrize("shape", [(16,), (3, 16), (1, None, 16), (None, 2000)])
def test_every_engine_gives_each_vector_the_same_bits(shape, saturates, monkeypatch, tmp_path):
    monkeypatch.setattr(session, "quirks_here", lambda: Quirks(saturates=saturates))
    weights = RNG.standard_normal((shape[-1], 5), np.float32)
    weights[:, 0], weights[:, 1] = 0, 1
    rows = RNG.standard_normal((6, *(size or 4 for size in shape)), np.float32)
    rows[0], rows[1], rows[2] = 0, 1, rows[2] * 1e20
    rows[3].flat[1], rows[4].flat[0] = np.nan, np.inf
    x = bo.Input("x", "float32", shape)
    graph, expected = bo.Graph([x], {"y": round_weights(weights)(x)}), in_integers(rows, weights)
    graph.save(tmp_path / "graph")
    graph.export_onnx(tmp_path / "graph.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "graph.onnx")
    for found in (
        Batch(6).run(graph._function, [rows])[0],
        bo.load(tmp_path / "graph").run({"x": rows})["y"],
        [graph.run({"x": row[None]})["y"][0] for row in rows],
        graph.compile()({"x": rows})["y"],
        exported.run(None, {"x": rows})[0],
    ):
        np.testing.assert_array_equal(np.stack(found), expected)


def test_only_large_float32_matrices_are_layers():
    x = bo.Input("x", "float32", 128)
    shared, inner, broken = RNG.standard_normal((3, 128, 128), np.float32)
    broken[0, 0] = np.inf
    twice = bo.asarray(shared)
    y = bo.cond(x[0] > 0, lambda: x @ twice @ twice @ inner, lambda: x @ broken)
    outputs = {"y": y @ shared[:, :9], "wide": bo.cast(x, "float64") @ np.eye(128), "dot": x @ x}
    found = list_layers(bo.Graph([x], outputs)._function)
    np.testing.assert_array_equal(found, [shared, inner])
