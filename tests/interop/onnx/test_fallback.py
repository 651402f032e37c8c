import numpy as np
import onnx
import pytest

import bigops as bo
from bigops.interop.onnx import describe
from bigops.primitives.control.opaque import opaque
from tests.interop.onnx.models import assert_matches_runtime, normal, parse

DET = "(float[N, 2, 2] x) => (float[N] y) { y = Det(x) }"


def test_an_opaque_node_sees_one_row_at_a_time_and_is_saved(tmp_path):
    model = parse("(int64[N, L] x) => (int64[?] y) { y = Unique(x) }")
    assert describe(model).opaque == {"Unique": 1}
    bo.import_onnx(model).save(tmp_path / "saved")
    found = bo.load(tmp_path / "saved").run({"x": [[3, 1, 3], [2, 2, 2], None, [7]]})["y"]
    assert [None if row is None else row.tolist() for row in found] == [[1, 3], [2], None, [7]]


def test_an_opaque_node_runs_on_spark_and_is_explained(spark):
    graph = bo.import_onnx(parse(DET))
    df = spark.createDataFrame([([[2.0, 0.0], [1.0, 3.0]],)], "x array<array<float>>")
    assert graph.transform(df).first().y == pytest.approx(6)
    assert "opaque" in graph.explain(df)


def test_an_operator_of_onnx_runtime_itself_is_opaque():
    text = "(float[N, 3] x) => (float[N, 3] y) { y = com.microsoft.BiasGelu(x, b) }"
    graph = assert_matches_runtime(parse(text, b=normal(3)), {"x": normal(4, 3)})
    assert graph.outputs["y"].shape == (3,)


def test_a_row_that_onnx_runtime_rejects_is_bad_alone():
    graph = bo.import_onnx(parse(DET.replace("2, 2", "A, B")))
    found = graph.run({"x": [np.eye(2), np.ones((2, 3))]}, on_error="null")
    assert found["y"].tolist() == [1, None]
    assert "Square" in found["_error"][1]


def test_the_gradient_error_names_the_operator():
    graph = bo.import_onnx(parse(DET))
    with pytest.raises(bo.GraphError, match="Det is opaque"):
        bo.grad(graph.outputs["y"], graph.inputs)


def test_a_definition_is_expanded_on_ragged_rows():
    model = parse(
        """(float[N, L, 4] x) => (float[N, L, 4] y) {
        y = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(x, x, x) }""",
        23,
    )
    assert not describe(model).opaque
    assert_matches_runtime(model, {"x": [normal(3, 4), normal(5, 4)]})


def test_dropout_in_training_mode_is_refused():
    nodes = "y = Dropout(x, half, on)"
    text = f"(float[N] x) => (float[N] y) <float half = {{0.5}}, bool on = {{1}}> {{ {nodes} }}"
    with pytest.raises(bo.ModelError, match="random"):
        bo.import_onnx(parse(text))


def reading_a_file():
    model = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=normal(2))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (b"\xff\xff", "damaged"),
        (reading_a_file(), "other files"),
        ("a = Neg(x)  y = Neg(a)", "one node"),
        ("y = my.Foo(x)", "not allowed"),
        ("y = com.microsoft.EPContext(x)", "not allowed"),
        ("y = If(x) <then_branch = t () => (float a) { a = Neg(x) }>", "subgraph"),
    ],
)
def test_the_model_inside_a_saved_opaque_node_can_only_compute(model, reason):
    if isinstance(model, str):
        model = parse(f"(float[2] x) => (float[2] y) {{ {model} }}").SerializeToString()
    with pytest.raises(bo.GraphError, match=reason):
        opaque(bo.Input("x", "float32", 2), op="Op", model=model, results=(("float32", (2,)),))
