"""Gradients with respect to an imported model's inner layers and outputs."""

import numpy as np
import onnx
import pytest

import bigops as bo
from tests.interop.tensorflow.graphs import graph_bytes, node, placeholder

ROWS = np.float32([[1, 2], [-1, 0.5]])
H = np.tanh(ROWS)


def from_onnx(shape, outputs="y", **options):
    declared = ", ".join(f"float[{shape}] {name}" for name in outputs)
    text = f"g (float[{shape}] x) => ({declared}) {{ h = Tanh(x)  y = Mul(h, h) }}"
    header = '<ir_version: 9, opset_import: ["": 18]>'
    return bo.import_onnx(onnx.parser.parse_model(header + text), **options)


def from_tensorflow(folder):
    nodes = [placeholder("x"), node("h", "Tanh", "x"), node("y", "Mul", "h", "h")]
    (folder / "model.pb").write_bytes(graph_bytes(nodes))
    return bo.load(folder / "model.pb")


def saved(folder):
    from_onnx("b,2").save(folder / "model")
    return bo.load(folder / "model")


@pytest.mark.parametrize(
    "load",
    [
        lambda _: from_onnx("b,2"),
        lambda _: from_onnx("b,n"),
        lambda _: from_onnx("4,2"),
        lambda _: from_onnx("2,b", batch_axis=1),
        lambda _: from_onnx("b,2", outputs="hy"),
        from_tensorflow,
        saved,
    ],
    ids=["onnx", "ragged", "fixed batch", "second axis", "an output", "tensorflow", "saved"],
)
def test_a_layer_gets_the_gradient_of_what_follows_it_and_of_its_own_uses(load, tmp_path):
    model, x = load(tmp_path).select(["h", "y"]), bo.Input("x", "float32", (2,))
    for row, made in [(x, model(x)), (model.inputs[0], model.outputs)]:
        h, y = made["h"], made["y"]
        (alone,), (both,) = (bo.grad(bo.sum(loss), [h]) for loss in (y, y + 3 * h))
        (second,) = bo.grad(bo.sum(alone), [h])
        found = bo.Graph([row], {"a": alone, "b": both, "c": second}).run({"x": ROWS})
        np.testing.assert_allclose(found["a"].tolist(), 2 * H, rtol=1e-5)
        np.testing.assert_allclose(found["b"].tolist(), 2 * H + 3, rtol=1e-5)
        np.testing.assert_allclose(found["c"].tolist(), np.full((2, 2), 2))


def test_a_users_own_squeeze_is_another_value():
    x = bo.Input("x", "float32", (1, 2))
    flat = bo.cast(bo.squeeze(x, 0), "float32")
    (slope,) = bo.grad(bo.sum(2 * flat) + bo.sum(3 * x), [flat])
    assert bo.Graph([x], {"g": slope}).run({"x": ROWS[:1, None]})["g"].tolist() == [[2, 2]]
