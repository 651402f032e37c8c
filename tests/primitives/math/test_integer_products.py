"""Integer products must not saturate. They could only on x86 without VNNI, as under valgrind."""

import numpy as np
import onnx
import pytest

import bigops as bo
from bigops.primitives.math.integer_products import WEIGHTS, unsign_weights
from tests.backends.onnx.compare import exported, forced
from tests.interop.onnx.models import parse

RNG = np.random.default_rng(0)
CODES = RNG.integers(200, 256, (3, 2, 64), "uint8")
CODES[..., 0] = 255  # So a dynamic scale is 1.
REALS = CODES.astype("float32")
W = RNG.integers(100, 128, (64, 24), "int8") * np.int8([1, -1] * 12)
PRODUCT = CODES.astype("float64") @ W
STEP = 2**-20
CONSTANTS = {
    "w": W,
    "filters": np.ascontiguousarray(W.T[:, :, None]),
    "gates": W[None],
    "memory": np.zeros((1, 6, 24), "int8"),
    "bias": np.zeros(24, "float32"),
    "one": np.float32(1),
    "step": np.float32(STEP),
    "steps": np.float32([STEP]),
    "coarse": np.float32(2**-6),
    "u0": np.uint8(0),
    "u128": np.uint8(128),
    "s0": np.int8(0),
    "s3": np.int8(3),
    "zeros": np.int8([0]),
    "first": np.int64([0]),
}


def attention():
    query, key, value = np.split(PRODUCT * STEP, 3, -1)
    scores = np.exp(query @ key.transpose(0, 2, 1) / 8**0.5)
    return scores / scores.sum(-1, keepdims=True) @ value


def first_lstm_step():
    entry, output, _, cell = np.split(PRODUCT * STEP, 4, -1)
    return np.tanh(np.tanh(cell) / (1 + np.exp(-entry))) / (1 + np.exp(-output))


ROUNDED = np.round(PRODUCT * STEP * 64) / 64
CASES = {
    "attention": (
        "y = com.microsoft.QAttention<num_heads = 1>(x, w, bias, one, step)",
        attention(),
    ),
    "to float": (
        "y = com.microsoft.MatMulIntegerToFloat(x, w, one, step, u0, s3)",
        CODES @ (W - 3.0) * STEP,
    ),
    "dynamic": ("y = com.microsoft.DynamicQuantizeMatMul(r, w, step)", PRODUCT * STEP),
    "gemm": (
        """m = Squeeze(x, first)  p = com.microsoft.QGemm(m, one, u0, w, step, s0)
        y = Unsqueeze(p, first)""",
        PRODUCT * STEP,
    ),
    "lstm": (
        """s, y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 6>(
            r, gates, memory, , , , , , steps, zeros, steps, zeros)""",
        first_lstm_step(),
    ),
    "convolution": (
        """t = Transpose<perm = [0, 2, 1]>(x)
        q = com.microsoft.QLinearConv(t, one, u0, filters, step, s0, coarse, u128)
        d = DequantizeLinear(q, coarse, u128)  y = Transpose<perm = [0, 2, 1]>(d)""",
        ROUNDED,
    ),
    "linear": (
        """q = QLinearMatMul(x, one, u0, w, step, s0, coarse, u128)
        y = DequantizeLinear(q, coarse, u128)""",
        ROUNDED,
    ),
    "between quantisations": (
        """a = DequantizeLinear(x, one, u0)  b = DequantizeLinear(w, step, s0)  p = MatMul(a, b)
        q = QuantizeLinear(p, coarse, u128)  y = DequantizeLinear(q, coarse, u128)""",
        ROUNDED,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_large_products_are_exact_in_the_interpreter_a_region_and_an_export(name):
    nodes, expected = CASES[name]
    text = f"(uint8[N, 2, 64] x, float[N, 2, 64] r) => (float[N, 2, ?] y) {{ {nodes} }}"
    graph = bo.import_onnx(parse(text, **CONSTANTS))
    found = graph.run({"x": CODES, "r": REALS})["y"]
    for y in (np.stack(found), *forced(graph, [CODES, REALS])[0]):
        np.testing.assert_allclose(y, expected, atol=1e-4)
    np.testing.assert_allclose(exported(graph, [CODES, REALS])[0], expected, atol=1e-4)


@pytest.mark.parametrize(("data", "weights"), [("uint8", "uint8"), ("int8", "int8")])
def test_no_product_is_left_with_unsigned_data_and_signed_weights(data, weights):
    text = f"({data}[2, 64] x, int8[64, 3] w) => (int32[2, 3] y) {{ y = MatMulInteger(x, w) }}"
    unsign_weights((model := parse(text)).graph)
    graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info)}
    assert onnx.helper.tensor_dtype_to_np_dtype(types[graph.node[-1].input[1]]) == weights


def test_the_positions_are_those_of_the_runtimes_own_schemas():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    schemas = [schema for schema in get_all_operator_schema() if schema.name in WEIGHTS]
    assert {schema.name for schema in schemas} == set(WEIGHTS)
    for schema in schemas:
        for weights, zero in WEIGHTS[schema.name]:
            assert schema.inputs[weights].typeStr == schema.inputs[zero].typeStr
            assert "zero_point" in schema.inputs[zero].name
