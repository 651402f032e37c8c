"""Operators that are kept whole: the definition, the region and the export must all agree."""

import numpy as np
import pytest

import bigops as bo
from bigops.backends import accelerate
from bigops.backends.onnx.composite import OPERATORS
from bigops.core.function import Function
from bigops.primitives.control.composite import composite
from bigops.transforms.composites import expand_composites
from bigops.transforms.regions import Options
from tests.backends.onnx.compare import assert_same, exported, forced, function_of, interpreted
from tests.interop.onnx.models import assert_matches_runtime, normal, parse

RNG = np.random.default_rng(0)
IMAGES, STEPS = normal(3, 4, 5, 6), normal(3, 5, 4)
CODES = RNG.integers(0, 256, (3, 4, 5, 6), "uint8")
PICKS = RNG.permuted(np.tile(np.arange(-2, 2), (3, 5, 1)), axis=2)
SCALE = {"s": np.float32(0.05), "z": np.uint8(120), "t": np.float32(9), "o": np.int8(0)}


def ints(*values):
    return np.array(values, "int64")


def on_images(node, out="float", **weights):
    return f"(float[N, 4, ?, ?] x) => ({out}[N, ?, ?, ?] y) {{ y = {node} }}", [IMAGES], weights


def on_steps(nodes, outputs="float[N, ?, ?] y", **weights):
    return f"(float[N, ?, 4] x) => ({outputs}) {{ {nodes} }}", [STEPS], weights


def on_codes(node, out, **weights):
    text = f"(uint8[N, 4, 5, 6] x) => ({out}[N, ?, ?, ?] y) {{ y = {node} }}"
    return text, [CODES], SCALE | weights


def recurrent(op, gates, options=""):
    text = f"""(float[N, ?, 4] x, int32[N] n, float[N, 2, 3] h)
        => (float[?, 2, N, 3] y, float[2, N, 3] last) {{
        steps = Transpose<perm = [1, 0, 2]>(x)  start = Transpose<perm = [1, 0, 2]>(h)
        y, last = {op}<hidden_size = 3, direction = "bidirectional" {options}>
            (steps, w, r, b, n, start) }}"""
    weights = {"w": normal(2, 3 * gates, 4), "r": normal(2, 3 * gates, 3)}
    return (
        text,
        [STEPS, np.int32([5, 0, 2]), normal(3, 2, 3)],
        weights | {"b": normal(2, 6 * gates)},
    )


def full_range(*shape):
    return RNG.choice(np.int8([-128, 127, 100]), shape)


CASES = {
    **{op: on_images(f"{op}(x)") for op in "Elu Gelu HardSigmoid HardSwish Selu".split()},
    "LeakyRelu": on_images("LeakyRelu<alpha = 0.3>(x)"),
    "PRelu": on_images("PRelu(x, w)", w=normal(4, 1, 1)),
    "GlobalAveragePool": on_images("GlobalAveragePool(x)"),
    "DepthToSpace": on_images('DepthToSpace<blocksize = 2, mode = "CRD">(x)'),
    "InstanceNormalization": on_images("InstanceNormalization(x, w, w)", w=normal(4)),
    "BatchNormalization": on_images(
        "BatchNormalization(x, w, w, w, v)", w=normal(4), v=np.exp(normal(4))
    ),
    "LayerNormalization": on_steps("y = LayerNormalization<axis = 2>(x, w, w)", w=normal(4)),
    "LayerNormalization over the batch": (
        "(float[N, 5, 4] x) => (float[N, 5, 4] y) { y = LayerNormalization<axis = 0>(x, w) }",
        [STEPS],
        {"w": normal(1, 5, 4)},
    ),
    "Pad": on_images("Pad(x, p, v)", p=ints(0, 0, 1, 0, 0, 1, 0, 2), v=np.float32(7)),
    "Pad of the batch": on_steps("y = Pad(x, p)", "float[?, ?, ?] y", p=ints(1, 0, 0, 0, 0, 1)),
    "Pad by reflection": on_steps('y = Pad<mode = "reflect">(x, p)', p=ints(0, 0, 3, 0, 0, 1)),
    "Resize": on_images('Resize<mode = "cubic">(x, , s)', s=np.float32([1, 1, 1.5, 0.6])),
    "Resize to sizes": on_images('Resize<mode = "linear">(x, , , s)', s=ints(1, 4, 7, 3)),
    "Resize to the nearest": on_images("Resize(x, , , s)", s=ints(1, 4, 10, 4)),
    "TopK": on_steps(
        "whole = Round(x)  y, i = TopK<axis = 1>(whole, k)",
        "float[N, 2, 4] y, int64[N, 2, 4] i",
        k=ints(2),
    ),
    "TopK of a flat row": on_steps(
        "v = Reshape(x, flat)  y, i = TopK<largest = 0>(v, k)",
        "float[3] y, int64[3] i",
        k=ints(3),
        flat=ints(-1),
    ),
    "GatherElements": on_steps("y = GatherElements<axis = 2>(x, i)", i=PICKS[:1]),
    "ScatterElements": (
        """(float[N, ?, 4] x, int64[N, ?, 4] i) => (float[N, ?, 4] y)
        { y = ScatterElements<axis = 1, reduction = "add">(x, i, x) }""",
        [STEPS, PICKS],
        {},
    ),
    "LSTM": recurrent("LSTM", 4),
    "GRU": recurrent("GRU", 3, ", linear_before_reset = 1"),
    "RNN": recurrent("RNN", 1),
    "QuantizeLinear": on_images("QuantizeLinear(x, s, z)", "uint8", **SCALE),
    "DequantizeLinear": on_codes("DequantizeLinear(x, s, z)", "float"),
    "DynamicQuantizeLinear": on_steps(
        "y, s, z = DynamicQuantizeLinear(x)", "uint8[N, ?, 4] y, float s, uint8 z"
    ),
    "MatMulInteger": on_codes("MatMulInteger(x, w, z)", "int32", w=full_range(6, 3) // 2),
    "QLinearMatMul": on_codes(
        "QLinearMatMul(x, s, z, w, s, o, t, z)", "uint8", w=full_range(6, 3) // 2
    ),
    "QLinearConv": on_codes(
        "QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, s, o, t, z)",
        "uint8",
        w=full_range(2, 4, 3, 3) // 2,
    ),
}


def imported(name):
    text, arrays, weights = CASES[name]
    return parse(text, 20, **weights), arrays


def test_every_operator_of_the_back_end_has_a_case():
    assert {name.split()[0] for name in CASES} == OPERATORS


@pytest.mark.parametrize("name", CASES)
def test_each_row_gets_its_own_answer_in_every_way(name, tmp_path):
    model, arrays = imported(name)
    inputs = {info.name: array for info, array in zip(model.graph.input, arrays, strict=True)}
    assert_matches_runtime(model, inputs).save(tmp_path / "saved")
    graph = bo.load(tmp_path / "saved")
    function = function_of(graph)
    assert [n.attrs["op"] for n in function.nodes if n.primitive is composite] == name.split()[:1]
    wanted = interpreted(expand_composites(function), arrays)
    found, worked = forced(graph, arrays)
    assert_same(found, wanted)
    assert all(worked)
    assert_same(exported(graph, arrays), wanted)


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case[1][0].dtype.kind == "f"]
)
def test_a_nan_spreads_as_in_the_definition(name):
    model, (x, *others) = imported(name)
    (x := x.copy()).flat[5] = np.nan
    graph = bo.import_onnx(model)
    try:
        wanted = interpreted(function_of(graph), [x, *others])
    except bo.BadRowError:
        with pytest.raises(bo.BadRowError):
            forced(graph, [x, *others])
    else:
        assert_same(forced(graph, [x, *others])[0], wanted)


@pytest.mark.parametrize("name", ["LayerNormalization", "Pad", "Resize", "LSTM", "PRelu"])
def test_gradients_go_through_the_definition(name):
    model, arrays = imported(name)
    graph = bo.import_onnx(model)
    loss = bo.sum(bo.sin(graph.outputs["y"]))
    both = bo.Graph(graph.inputs, {"loss": loss, "slope": bo.grad(loss, graph.inputs[:1])[0]})
    inputs = {x.name: array for x, array in zip(graph.inputs, arrays, strict=True)}
    step = normal(*arrays[0].shape, seed=1) * 1e-3
    above, below = (both.run(inputs | {"x": arrays[0] + d}, "loss")["loss"] for d in (step, -step))
    along = (both.run(inputs)["slope"] * step).reshape(3, -1).sum(1)
    np.testing.assert_allclose(along, (above - below) / 2, rtol=0.02, atol=1e-4)


def test_nulls_and_bad_rows_stay_their_own_and_weights_stay_named():
    model, (x, lengths, h) = imported("LSTM")
    graph = bo.import_onnx(model)
    alone = graph.run({"x": x[:1], "n": lengths[:1], "h": h[:1]})["last"][0]
    rows = {"x": [x[0], None, x[2, :, :3]], "n": lengths, "h": h}
    found = graph.run(rows, on_error="null")
    np.testing.assert_allclose(found["last"][0], alone, atol=1e-6)
    assert found["last"].mask.all((1, 2)).tolist() == [False, True, True]
    assert set(graph.parameters) == {"w", "r", "b"}


def test_an_operator_far_from_any_product_is_left_to_the_other_back_ends():
    function = accelerate(function_of(bo.import_onnx(imported("LeakyRelu")[0])), Options(1))
    assert not any(node.primitive is composite for node in function.walk())


def test_a_saved_graph_cannot_name_an_operator_of_its_own_choice():
    x, p = bo.Input("x", "float32", (2,)), bo.Input("p", "float32", (2,))
    form = {"op": "RandomUniformLike", "attributes": (), "inputs": ((0, -1),), "outputs": (-1,)}
    graph = bo.Graph([x], {"y": composite(x, body=Function((p,), (p + 1,)), **form)})
    assert exported(graph, [np.float32([[1, 2]])])[0].tolist() == [[2, 3]]


def test_integer_products_are_exact_where_the_processor_would_saturate():
    w, x = full_range(64, 8), np.full((5, 3, 64), 255, "uint8")
    model = parse("(uint8[N, 3, 64] x) => (int32[N, 3, 8] y) { y = MatMulInteger(x, w) }", w=w)
    (found,), worked = forced(bo.import_onnx(model), [x])
    assert all(worked) and found.tolist() == (x.astype("int32") @ w).tolist()


def test_a_quantised_row_depends_neither_on_earlier_jobs_nor_on_its_neighbours():
    layers = " ".join(
        f"""n{i} = LayerNormalization(h{i}, g)  q{i}, s{i}, z{i} = DynamicQuantizeLinear(n{i})
        p{i} = MatMulInteger(q{i}, w, z{i})  f{i} = Cast<to = 1>(p{i})  m{i} = Mul(f{i}, s{i})
        h{i + 1} = Gelu(m{i})"""
        for i in range(4)
    )
    text = f"(int64[N, ?] ids) => (float[N, ?, 64] h4) {{ h0 = Gather(table, ids) {layers} }}"
    weights = {"table": normal(50, 64), "g": normal(64), "w": RNG.integers(-64, 64, (64, 64), "i1")}
    graph, ids = bo.import_onnx(parse(text, 20, **weights)), RNG.integers(0, 50, (300, 40))
    first = [graph.run({"ids": ids[i : i + 1]})["h4"][0] for i in range(3)]
    ids[3] = 99
    later = graph.run({"ids": ids}, on_error="null")
    np.testing.assert_array_equal(later["h4"][:3], first)
    assert [i for i, error in enumerate(later["_error"]) if error] == [3]


def test_fused_operators_run_on_all_the_rows_in_one_region():
    text = """(float[N, ?, 8] x, int32[N, ?] mask) => (float[N, ?, 8] y) {
        a = com.microsoft.Attention<num_heads = 2>(x, w, b, mask)
        n = com.microsoft.SkipLayerNormalization(a, x, g, g)
        y = com.microsoft.BiasGelu(n, g) }"""
    model = parse(text, w=normal(8, 24), b=normal(24), g=normal(8))
    inputs = {"x": normal(3, 4, 8), "mask": np.int32([[1, 1, 1, 1], [1, 0, 0, 0], [1, 1, 0, 0]])}
    graph = assert_matches_runtime(model, inputs)
    found, worked = forced(graph, list(inputs.values()))
    assert worked == [True]
    assert_same(found, [graph.run(inputs)["y"]])
    assert_same(exported(graph, list(inputs.values())), found)
