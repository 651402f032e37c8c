"""Rules against ONNX Runtime, on what the node cases leave out: ragged axes and rare options."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigops as bo
from bigops.interop.onnx import describe
from tests.interop.onnx.models import assert_matches_runtime, normal, parse

SEQUENCES = {"x": [normal(length, 4, seed=seed) for seed, length in enumerate([5, 3, 5, 8])]}
IMAGES = {"x": [normal(2, h, w) for h, w in [(7, 9), (12, 6), (7, 9)]]}


def assert_native(model, inputs, **options):
    assert not describe(model).opaque
    return assert_matches_runtime(model, inputs, **options)


def test_shape_arithmetic_keeps_the_fixed_sizes():
    model = parse("""(float[N, L, 4] x) => (float[] heads, float[] mask, float[] back)
        <int64[2] rest = {-1, 2}, int64[1] any = {-1}, int64[1] one = {1}, int64[1] four = {4}> {
        lead = Shape<end = 2>(x)
        split = Concat<axis = 0>(lead, rest)
        projected = MatMul(x, w)
        heads = Reshape(projected, split)
        length = Shape<start = 1, end = 2>(x)
        wanted = Concat<axis = 0>(any, length, four)
        unset = Equal(wanted, any)
        sizes = Where(unset, one, wanted)
        mask = Expand(one_float, sizes)
        back = Reshape(heads, wanted) }""", w=normal(4, 4), one_float=np.float32(1))  # fmt: skip
    graph = assert_native(model, SEQUENCES)
    assert [y.shape for y in graph.outputs.values()] == [(None, 2, 2), (None, 4), (None, 4)]


def test_a_minus_one_is_not_solved_from_an_unrelated_length():
    model = parse("""(float[N, L] x, float[N, M] z) => (float[] y) <int64[1] any = {-1}> {
        lead = Shape(z)
        sizes = Concat<axis = 0>(lead, any)
        y = Reshape(x, sizes) }""")
    assert_native(model, {"x": [normal(6), normal(6)], "z": [normal(2), normal(3)]})


BOUNDS = st.sampled_from([*range(-9, 10), 2**63 - 1, -(2**63)])


@settings(max_examples=120)
@given(BOUNDS, BOUNDS, st.sampled_from([-3, -1, 1, 2]), st.booleans(), st.booleans())
def test_slice(start, stop, step, ragged, fed):
    stop = (
        min(stop, 99) if step < 0 else stop
    )  # ONNX Runtime reads the largest int64 as "to the end".
    bounds = {"start": np.array([start]), "stop": np.array([stop])}
    inputs = ", int64[1] start, int64[1] stop" * fed
    model = parse(
        f"""(float[{"L" if ragged else 5}] x {inputs}) => (float[] y)
        <int64[1] axes = {{0}}, int64[1] step = {{{step}}}> {{
        y = Slice(x, start, stop, axes, step) }}""",
        **({} if fed else bounds),
    )
    rows = {"x": [normal(5)], **{name: [bound] for name, bound in bounds.items() if fed}}
    assert_matches_runtime(model, rows, batch_axis=None)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax<axis = 1>(x)",
        "y = LogSoftmax<axis = 1>(x)",
        "y = Hardmax<axis = 1>(x)",
        "y = ReduceLogSumExp<axes = [1]>(x)",
        "y = ReduceMin<axes = [1], keepdims = 0>(x)",
        "y = Flatten<axis = 2>(x)",
        "y = CumSum<reverse = 1, exclusive = 1>(x, one)",
        "y, at = TopK<axis = 1, largest = 0>(x, two)",
        'y = Pad<mode = "reflect">(x, pads)',
        "y = Pad(x, pads)",
        "y = Tile(x, repeats)",
        'y = Einsum<equation = "bld,bmd->blm">(x, x)',
        "y = LpNormalization<axis = 1, p = 1>(x)",
        "a, y = Split<axis = -1, split = [1, 3]>(x)",
        "a = Cast<to = 6>(x)  b = Mul(a, seven)  y = Div(b, minus)",
    ],
)
def test_opset_12_on_ragged_rows(nodes):
    constants = """<int64 one = {1}, int64[1] two = {2}, int64[6] pads = {0, 2, -1, 0, 1, 0},
        int64[3] repeats = {1, 2, 3}, int32 seven = {7}, int32 minus = {-2}>"""
    result = "int32" if "Div" in nodes else "float"
    model = parse(f"(float[N, L, 4] x) => ({result}[] y) {constants} {{ {nodes} }}", 12)
    assert_native(model, SEQUENCES)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "option"),
    [
        ("RNN", 1, "clip = 0.8"),
        ("GRU", 3, "linear_before_reset = 0"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("LSTM", 4, "input_forget = 0"),
        ("LSTM", 4, "input_forget = 1"),
    ],
)
def test_recurrent_layers_with_lengths(op, gates, option, direction):
    count = 1 + (direction == "bidirectional")
    weights = {"w": (3 * gates, 4), "r": (3 * gates, 3), "b": (6 * gates,), "h": (1, 3), "p": (9,)}
    rest = ", h, p" * (op == "LSTM")
    model = parse(
        f"""(float[N, L, 4] x, int32[N] n) => (float[] y, float[] last) {{
        steps = Transpose<perm = [1, 0, 2]>(x)
        y, last = {op}<hidden_size = 3, direction = "{direction}", {option}>
            (steps, w, r, b, n, h {rest}) }}""",
        **{name: normal(count, *shape) for name, shape in weights.items()},
    )
    assert_native(model, {**SEQUENCES, "n": np.array([5, 1, 2, 7], np.int32)})


def test_recurrent_activations_take_their_parameters_in_order():
    model = parse(
        """(float[N, L, 4] x) => (float[] y) {
        steps = Transpose<perm = [1, 0, 2]>(x)
        y = GRU<hidden_size = 3, activations = ["HardSigmoid", "LeakyRelu"],
                activation_alpha = [0.3, 0.1], activation_beta = [0.4]>(steps, w, r) }""",
        w=normal(1, 9, 4),
        r=normal(1, 9, 3),
    )
    assert_native(model, SEQUENCES)


@pytest.mark.parametrize("target", [", scales", ", , sizes"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("places", ["half_pixel", "align_corners", "asymmetric"])
def test_resize_on_ragged_images(target, mode, places):
    model = parse(f"""(float[N, 2, H, W] x) => (float[] y)
        <float[4] scales = {{1, 1, 1.7, 0.6}}, int64[4] sizes = {{1, 2, 11, 5}}> {{
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "{places}">(x, {target}) }}""")
    assert_native(model, IMAGES, atol=1e-4)


@pytest.mark.parametrize(
    "nodes",
    [
        'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3], group = 2>(x, w, b)',
        "y = ConvTranspose<strides = [2, 1], pads = [1, 0, 0, 1], group = 2>(x, w, b)",
        "y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(x)",
        "y = LpPool<kernel_shape = [2, 2], p = 3>(x)",
        "a, i = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)  y = Cast<to = 1>(i)",
        "y = InstanceNormalization(x, b, b)",
        "y = LRN<size = 3, alpha = 0.5>(x)",
        "a = Transpose<perm = [0, 2, 3, 1]>(x)  y = DFT<axis = 2>(a)",
    ],
)
def test_windows_on_ragged_images(nodes):
    text = f"(float[N, 2, H, W] x) => (float[] y) {{ {nodes} }}"
    assert_native(parse(text, w=normal(2, 1, 3, 2), b=normal(2)), IMAGES, atol=1e-4)


def test_dynamic_quantisation_takes_its_range_from_each_row_alone():
    model = parse(
        """(float[N, L, 4] x) => (float[] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        total = MatMulInteger(q, w, zero, w_zero)
        real = Cast<to = 1>(total)
        y = Mul(real, scale) }""",
        w=(normal(4, 3) * 20).astype(np.int8),
        w_zero=np.array([1, -2, 0], np.int8),
    )
    assert_native(model, SEQUENCES)


@pytest.mark.parametrize("dtype", ["uint16", "int4", "uint8"])
def test_quantised_types_that_bigops_lacks_are_carried_inside(dtype):
    model = parse(
        f"""(float[N, L, 4] x) => (float[] y) <float scale = {{0.1}}, {dtype} zero = {{3}}> {{
        q = QuantizeLinear(x, scale, zero)
        y = DequantizeLinear(q, scale, zero) }}""",
        21,
    )
    assert_native(model, SEQUENCES)


def test_the_gradient_of_a_fourier_transform_matches_finite_differences():
    model = parse("""(double[N, 5, 2] x) => (double y) {
        spectrum = DFT(x)
        bent = Sin(spectrum)
        back = DFT<inverse = 1>(bent)
        cosine = Cos(back)
        y = ReduceSum<keepdims = 0>(cosine) }""")
    graph, x = bo.import_onnx(model), normal(5, 2).astype(np.float64)
    steps = 1e-6 * np.eye(10).reshape(10, 5, 2)
    expected = (graph.run({"x": x + steps})["y"] - graph.run({"x": x - steps})["y"]) / 2e-6
    np.testing.assert_allclose(graph.backward(x, np.float64(1)).ravel(), expected, 1e-5, 1e-8)
