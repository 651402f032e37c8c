import numpy as np
import onnx
import pytest

import bigops as bo
from bigops.interop.onnx import describe
from tests.interop.onnx.models import assert_matches_runtime, normal, parse

USER_CASES = {
    "rows of different lengths": (
        """(int64[N, L] x) => (float[N] y) {
            real = Cast<to = 1>(x)
            y = ReduceMean<axes = [1], keepdims = 0>(real) }""",
        ("array<long>", [[2, 4], [9], [1, 2, 3], [6, 8]], [3, 9, 2, 7]),
    ),
    "exported for one row": (
        """(float[1, 2, 2] x) => (float[1, 1] y)
        <int64[2] shape = {1, 4}, float[4, 1] ones = {1, 1, 1, 1}> {
            flat = Reshape(x, shape)
            y = MatMul(flat, ones) }""",
        (
            "array<array<float>>",
            [[[1.0, 2.0], [3.0, 4.0]], [[0.0, 0.0], [0.0, 1.0]], [[2.0, 2.0], [2.0, 2.0]]],
            [[10], [1], [8]],
        ),
    ),
    "a reduction with no axis": (
        "(float[N, 2] x) => (float y) { y = ReduceMean<keepdims = 0>(x) }",
        ("array<float>", [[1.0, 3.0], [10.0, 30.0]], [2, 20]),
    ),
}
UNKNOWN = """(float[N, 2] x) => (float[N, 2] y) {
    a = Add(x, x)
    [first] b = my.Foo(a)
    c = Relu(b)
    [second] y = Bar(c) }"""


@pytest.mark.parametrize("case", USER_CASES)
def test_user_case_in_memory(case):
    text, (_, rows, expected) = USER_CASES[case]
    assert bo.import_onnx(parse(text, 13)).run({"x": rows})["y"].tolist() == expected


@pytest.mark.parametrize("case", USER_CASES)
def test_user_case_on_spark(spark, tmp_path, case):
    text, (column, rows, expected) = USER_CASES[case]
    onnx.save(parse(text, 13), tmp_path / "model.onnx")
    graph = bo.load(tmp_path / "model.onnx")
    df = spark.createDataFrame(list(enumerate(rows)), f"id long, x {column}")
    setting = "spark.sql.execution.arrow.maxRecordsPerBatch"
    before = spark.conf.get(setting)
    try:
        for batch, partitions in ((100, 1), (1, 1), (100, 5)):
            spark.conf.set(setting, batch)
            found = graph.transform(df.repartition(partitions)).select("id", "y").collect()
            assert [y for _, y in sorted(found)] == expected
    finally:
        spark.conf.set(setting, before)


def test_one_error_lists_every_unsupported_node():
    with pytest.raises(bo.ModelError, match=r"(?s)Foo node 'first'.*Bar node 'second'") as caught:
        bo.import_onnx(parse(UNKNOWN))
    assert "Relu" not in str(caught.value)


def test_unsupported_nodes_are_found_behind_a_failure_in_subgraphs_and_functions():
    model = parse("""(float[N] x) => (float[N] y) {
        c = my.Foo(x)
        y = If(c) <then_branch = t () => (float[N] a) { a = my.Bar(x) },
                   else_branch = e () => (float[N] b) { b = my.Wrapper(x) }> }
        <domain: "my", opset_import: ["my": 1]> Wrapper (p) => (q) { q = my.Baz(p) }""")
    lines = describe(model).unsupported
    assert [line.split()[0] for line in lines] == ["my.Foo", "my.Bar", "my.Baz"]


def test_describe_reports_a_model_that_does_not_import():
    found = describe(parse(UNKNOWN.replace("a = Add(x, x)", "a = Det(x)")))
    assert (found.inputs, found.outputs) == ({"x": "float32[N, 2]"}, {"y": "float32[N, 2]"})
    assert found.operators == {"Bar": 1, "Det": 1, "Relu": 1, "my.Foo": 1}
    assert any("Foo" in line for line in found.unsupported)


def test_an_attribute_without_an_adapter_is_an_error():
    for op in ("Relu", "Swish", "Det"):  # A rule, a definition and an opaque node.
        model = parse(f"(float[N, 2, 2] x) => (float[] y) {{ y = {op}<slope = 2.0>(x) }}", 24)
        with pytest.raises(bo.ModelError, match="slope"):
            bo.import_onnx(model)


@pytest.mark.parametrize("declared", ["complex64[N]", "float8e4m3fn[N]", "seq(float[N])"])
def test_an_unsupported_input_type_is_named(declared):
    model = parse(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")
    with pytest.raises(bo.ModelError, match=f"Input 'x': Unsupported tensor type {declared[:3]}"):
        bo.import_onnx(model)


def test_an_inner_tensor_is_an_output_by_name_after_saving_too(tmp_path):
    text = "(float[N, 3] x) => (float[N, 3] y) { hidden = MatMul(x, w)  y = Relu(hidden) }"
    bo.import_onnx(parse(text, w=normal(3, 3))).save(tmp_path / "saved")
    found = bo.load(tmp_path / "saved").run({"x": normal(4, 3)}, ["hidden"])
    np.testing.assert_allclose(found["hidden"], normal(4, 3) @ normal(3, 3), 1e-5, 1e-6)


def test_an_imported_graph_is_a_branch_and_has_gradients():
    model = bo.import_onnx(parse("(float[N, 2] v) => (float[N, 2] y) { y = Mul(v, v) }"))
    x = bo.Input("x", "float32", (2,))
    y = bo.sum(bo.cond(x[0] > 0, model, lambda x: -x, x))
    found = bo.Graph([x], {"y": y, "dx": bo.grad(y, [x])[0]}).run({"x": [[1, 2], [-1, 5]]})
    assert (found["y"].tolist(), found["dx"].tolist()) == ([5, -4], [[2, 4], [-1, -1]])


def test_the_batch_axis_may_be_another_and_may_differ_between_tensors():
    model = parse("""(float[T, B, 2] x, float[3, B] s) => (float[B, T, 2] y, float[3, B] t) {
        y = Transpose<perm = [1, 0, 2]>(x)
        t = Neg(s) }""")
    graph = assert_matches_runtime(model, {"x": [normal(4, 2), normal(2, 2)], "s": normal(2, 3)}, 1)
    assert [value.shape for value in graph.outputs.values()] == [(None, 2), (3,)]


def test_a_fixed_batch_above_one_is_filled_with_the_row():
    model = parse("""(float[4, 2, 2] x) => (float[4, 4] y) <int64[2] shape = {4, -1}> {
        flat = Reshape(x, shape)
        y = Softmax(flat) }""")
    powers = np.exp(normal(3, 2, 2)).reshape(3, 4)
    found = bo.import_onnx(model).run({"x": normal(3, 2, 2)})["y"]
    np.testing.assert_allclose(found, powers / powers.sum(1, keepdims=True), 1e-5)


def test_a_total_over_a_fixed_batch_is_refused():
    model = parse("(float[4, 2] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    with pytest.raises(bo.ModelError, match=r"fixed at 4.*batch_axis=None"):
        bo.import_onnx(model)
    assert bo.import_onnx(model, None).run({"x": np.ones((1, 4, 2))})["y"].tolist() == [8]


def test_inputs_and_outputs_without_a_batch_axis_are_whole():
    model = parse("""(float[N, 3] x, float limit) => (int64[2, K] y) {
        above = Greater(x, limit)
        y = NonZero(above) }""")
    found = bo.import_onnx(model).run({"x": [[1, 5, 9], [7, 0, 0]], "limit": [2, 3]})["y"]
    assert [row.tolist() for row in found] == [[[0, 0], [1, 2]], [[0], [0]]]


def test_a_length_on_the_first_axis_is_not_taken_for_the_batch():
    model = parse("(float[N, L] x, float[L] w) => (float[N, L] y) { y = Mul(x, w) }")
    assert bo.import_onnx(model).run({"x": [[1, 2]], "w": [[3, 4]]})["y"].tolist() == [[3, 8]]


def test_a_local_function_takes_attributes_and_their_defaults():
    model = parse("""(float[N, 3] x) => (float[N, 3] y) {
        a = my.Leak<slope = 0.5>(x)
        y = my.Leak(a) }
        <domain: "my", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }""")
    assert bo.import_onnx(model).run({"x": [[8, -8, 0]]})["y"].tolist() == [[8, -1, 0]]


@pytest.mark.parametrize("axis", [-1, 1.0, "0", 5])
def test_a_senseless_batch_axis_is_refused(axis):
    with pytest.raises(bo.ModelError, match="batch_axis"):
        bo.import_onnx(parse("(float[N] x) => (float[N] y) { y = Neg(x) }"), axis)


BAGS = """(int64[n, k] ids) => (float[size, 2] y) {
    sizes = Shape(ids)  total = ReduceProd<keepdims = 0>(sizes)  length = Gather(sizes, one)
    starts = Range(zero, total, length)  flat = Reshape(ids, all)  items = Gather(table, flat)
    count = COUNT
    y = Loop<body = bag (int64 i, bool going) => (bool again, float[2] sum) {
        again = Identity(going)  start = Gather(starts, i)  stop = Add(start, length)
        places = Range(start, stop, one)  found = Gather(items, places)
        sum = ReduceSum<keepdims = 0>(found, first) }>(count, yes) }"""


@pytest.mark.parametrize(
    ("size", "count", "shape"),
    [
        ("Loop_dim_0", "Size(starts)", (2,)),
        ("((n*k + k - 1)//k)", "Div(total, length)", (2,)),
        ("CeilToInt(IntTrueDiv(k*n, k))", "Div(total, length)", (2,)),
        ("(n*k + 63)//64", "Div(total, length)", (1, 2)),
        ("Min(1, u0)", "Div(total, length)", (1, 2)),
        ("9**9**9 (", "Div(total, length)", (1, 2)),
    ],
)
def test_an_output_size_that_works_out_to_the_batchs_is_the_batch_axis(size, count, shape):
    table, bags = normal(9, 2), [[1, 2, 3], [8], [4, 4]]
    constants = {"zero": 0, "one": 1, "all": [-1], "first": [0], "yes": True, "table": table}
    model = parse(BAGS.replace("COUNT", count), **constants)
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = size
    for found, bag in zip(bo.import_onnx(model).run({"ids": bags})["y"], bags, strict=True):
        assert found.shape == shape
        np.testing.assert_allclose(found.ravel(), table[bag].sum(0), atol=1e-6)
