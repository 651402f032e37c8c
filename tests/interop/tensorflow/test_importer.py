"""Inputs, outputs, rules and descriptions, on graphs written by hand."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bigops as bo
from bigops import ops
from bigops.core.errors import BadRowError, ModelError
from bigops.interop import tensorflow as tf
from bigops.interop.adapters import Rule, attribute
from bigops.interop.tensorflow import graphs, registry
from tests.interop.tensorflow.graphs import call, const, function, named, node, placeholder

X = np.float32([[1, -2], [-3, 4], [5, 6]])
LAYERS = [
    placeholder("x"),
    placeholder("label"),
    const("w", [[1, 2, 0], [0, 1, 1]]),
    node("hidden", "MatMul", "x", "w"),
    node("y", "Relu", "hidden"),
]
HIDDEN = X @ np.float32([[1, 2, 0], [0, 1, 1]])


@pytest.fixture
def scratch_rules():
    before = [(table, dict(table)) for table in (registry.RULES._rules, graphs.OUTPUTS)]
    yield
    for table, entries in before:
        table.clear()
        table.update(entries)


def test_by_default_the_ends_are_outputs_and_what_they_need_are_inputs(write):
    graph = bo.load(write(LAYERS))
    assert repr(graph) == "Graph(x: float32[2] -> y: float32[3])"
    np.testing.assert_array_equal(graph.run({"x": X}, ["hidden"])["hidden"], HIDDEN)


def test_an_inner_tensor_can_be_the_input(write):
    graph = tf.import_tensorflow(write(LAYERS), ["hidden:0"], "y:0")
    assert graph.run({"hidden:0": [[1, -1, 2]]})["y:0"].tolist() == [[1, 0, 2]]


def test_an_input_without_a_rank_takes_a_given_type(write):
    path = write([placeholder("x", None), node("y", "Neg", "x")])
    with pytest.raises(ModelError, match=r"rank is not declared.*bo\.Input"):
        tf.import_tensorflow(path)
    graph = tf.import_tensorflow(path, {"x": bo.Input("row", "float32", (2,))})
    np.testing.assert_array_equal(graph.run({"row": X})["y"], -X)


@pytest.mark.parametrize("batch", [None, 1, 4])
def test_a_fixed_batch_and_a_reduction_over_everything_see_one_row(write, batch):
    nodes = [placeholder("x", (batch, 2)), const("shape", [batch or -1, 1, 2], "int32")]
    nodes += [node("y", "Reshape", "x", "shape"), const("all", [0, 1, 2], "int32")]
    found = tf.import_tensorflow(write([*nodes, node("m", "Mean", "y", "all")]), None, ["y", "m"])
    assert found.run({"x": X})["m"].tolist() == [-0.5, 0.5, 5.5]
    np.testing.assert_array_equal(found.run({"x": X})["y"], X[:, None], strict=True)


def test_a_total_over_a_fixed_batch_is_refused(write):
    nodes = [placeholder("x", (4, 2)), const("axis", 0, "int32"), node("y", "Sum", "x", "axis")]
    with pytest.raises(bo.ModelError, match="fixed at 4"):
        bo.load(write(nodes))


@pytest.mark.parametrize(("axis", "shape"), [(1, (2, None)), (None, (2,))])
def test_the_batch_may_be_on_another_axis_or_on_none(write, axis, shape):
    nodes = [placeholder("x", shape), const("axis", 0, "int32"), node("y", "Cumsum", "x", "axis")]
    graph = tf.import_tensorflow(write(nodes), batch_axis=axis)
    np.testing.assert_array_equal(graph.run({"x": X})["y"], X.cumsum(1))


def test_a_batch_axis_that_a_reshape_works_out_is_dropped(write):
    nodes = [placeholder("x", (None, None, 2)), node("s", "Shape", "x"), const("i", [1], "int32")]
    nodes += [node("n", "Gather", "s", "i"), const("free", [-1], "int32"), const("w", [2], "int32")]
    nodes += [const("axis", 0, "int32"), node("to", "ConcatV2", "free", "n", "w", "axis")]
    graph = bo.load(write([*nodes, node("y", "Reshape", "x", "to")]))
    assert graph.outputs["y"].shape == (None, 2)


def test_an_imported_graph_is_a_branch_and_has_tensorflows_gradient_at_a_tie(write):
    model = bo.load(write([placeholder("x"), const("c", [1, 4]), node("y", "Maximum", "x", "c")]))
    x = bo.Input("x", "float32", (2,))
    (slope,) = bo.grad(bo.sum(bo.cond(x[0] < 5, model, lambda x: -x, x)), [x])
    assert bo.Graph([x], {"g": slope}).run({"x": X})["g"].tolist() == [[1, 0], [0, 1], [-1, -1]]


def test_a_merge_tells_which_input_it_passed_on(write):
    nodes = [placeholder("x"), placeholder("p", (), 10), node("s", "Switch", "x", "p")]
    nodes += [node("n", "Neg", "s:1"), node("m", "Merge", "n", "s")]
    graph = tf.import_tensorflow(path := write(nodes), None, ["m", "m:1"])
    found = graph.run({"x": X, "p": [True, False, True]})
    assert (found["m"][:, 0].tolist(), found["m:1"].tolist()) == ([-1, -3, -5], [0, 1, 0])
    with pytest.raises(ModelError, match="Switch node 's': a tensor behind it has no value"):
        tf.import_tensorflow(path, None, ["n"])


def test_a_row_that_loops_too_long_is_bad(write):
    test = [const("zero", 0), node("go", "Greater", "v", "zero:output:0")]
    step = [const("one", 1), node("less", "Sub", "v", "one:output:0")]
    library = [
        function("test", ["v"], test, ["go:z:0"]),
        function("step", ["v"], step, ["less:z:0"]),
    ]
    loop = node("y", "While", "x", cond=named("test"), body=named("step"))
    graph = tf.import_tensorflow(write([placeholder("x", ()), loop], library), max_iterations=5)
    assert graph.run({"x": [4.5, -1]})["y"].tolist() == [-0.5, -1]
    with pytest.raises(BadRowError, match="max_iterations=5"):
        graph.run({"x": [5.5]})


def test_one_error_lists_every_unsupported_operator_with_its_node(write):
    same = function("same", ["v"], [], ["v"])
    odd = function("odd", ["v"], [node("deep", "Baz", "v")], ["deep:y:0"])
    nodes = [placeholder("x"), node("a", "AddV2", "x", "x"), node("first", "Foo", "a")]
    nodes += [node("r", "Relu", "first"), node("second", "Bar", "r"), node("unused", "Qux", "x")]
    nodes += [node("loop", "While", "second", cond=named("same"), body=named("odd"))]
    nodes += [node("update", "AssignAddVariableOp", "x", "x"), node("z", "Neg", "x", "^update")]
    with pytest.raises(ModelError) as caught:
        tf.import_tensorflow(path := write(nodes, [same, odd]), None, ["loop", "z"])
    lines = [line[2:] for line in str(caught.value).splitlines() if line.startswith("- ")]
    assert [line.split(":")[0] for line in lines] == [
        *("Foo node 'first'", "Bar node 'second'", "Baz node 'deep'"),
        "AssignAddVariableOp node 'update'",
    ]
    assert tf.describe(path, None, ["loop", "z"]).unsupported == tuple(lines)


def test_what_the_outputs_do_not_need_may_be_unsupported(write):
    pair = function("pair", ["v"], [node("odd", "Foo", "v")], ["odd:y:0", "v"])
    fails = function("fails", ["v"], [node("odd", "Foo", "v")], ["odd:y:0"])
    nodes = [placeholder("x"), call("c", "pair", "x"), const("training", False, "bool")]
    branches = {"then_branch": named("fails"), "else_branch": named("same")}
    nodes += [node("y", "If", "training", "c:1", **branches)]
    path = write(nodes, [pair, fails, function("same", ["v"], [], ["v"])])
    np.testing.assert_array_equal(bo.load(path).run({"x": X})["y"], X)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (node("y", "Relu", "x", cap=3.0), r"no adapter reads the attributes \['cap'\]"),
        (node("y", "Cast", "x", DstT={"type": 8}), "Unsupported tensor type complex64"),
        (node("y", "Cast", "x", DstT={"type": 19}, Truncate=True), "Truncate=True"),
        (node("y", "Sum", "x", "x"), "input 1 must be a constant"),
        (node("y", "AvgPool", "x", ksize=[2, 1, 1, 1], strides=[1] * 4, padding="SAME"), "batch"),
        (node("y", "VariableV2"), "nothing gives it a value. Freeze the graph"),
    ],
)
def test_what_would_change_the_result_is_never_ignored(write, last, message):
    with pytest.raises(ModelError, match=message):
        bo.load(write([placeholder("x"), last]))


def test_an_output_that_a_node_lacks_is_named(write):
    with pytest.raises(ModelError, match=r"'n:1'.*no such output"):
        bo.load(write([placeholder("x"), node("n", "Neg", "x"), node("y", "Neg", "n:1")]))


def test_a_user_registers_an_operator_with_named_outputs(write, scratch_rules):
    inner = function("f", ["v"], [node("n", "Both", "v", by=3.0)], ["n:larger:0"])
    path = write([placeholder("x"), call("y", "f", "x")], [inner])
    rule = Rule(lambda x, by: (x - by, x + by), by=attribute("by"))
    tf.register("Both", rule)
    with pytest.raises(ModelError, match="register it with their names"):
        bo.load(path)
    tf.register("Both", rule, outputs=["smaller", "larger"])
    np.testing.assert_array_equal(bo.load(path).run({"x": X})["y"], X + 3)
    with pytest.raises(ModelError, match="takes a Rule"):
        tf.register("Both", abs)


@pytest.mark.parametrize(
    ("name", "operation"),
    [("Maximum", ops.Maximum), ("NotEqual", ops.NotEqual), ("If", ops.If), ("Sum", bo.sum)],
)
def test_names_and_operations_are_looked_up_both_ways(name, operation):
    assert (tf.operation_for(name), tf.tensorflow_name(operation)) == (operation, name)


def test_unknown_names_and_operations_are_refused():
    assert tf.tensorflow_name(ops.Minimum()) == "Minimum"
    with pytest.raises(ModelError, match="'Foo'"):
        tf.operation_for("Foo")
    with pytest.raises(ModelError, match="No TensorFlow operator"):
        tf.tensorflow_name(print)


def test_describe(write, recorded):
    found = tf.describe(write(LAYERS))
    assert (found.inputs, found.outputs) == ({"x": "float32[?, 2]"}, {"y": "float32[1, 3]"})
    assert found.operators == {"Const": 1, "MatMul": 1, "Placeholder": 2, "Relu": 1}
    saved = tf.describe(recorded / "sequences-keras3/saved_model")
    assert (saved.format, saved.unsupported) == ("TensorFlow SavedModel", ())
    assert (saved.outputs, saved.operators["While"]) == ({"output_0": "float32[?, 2]"}, 3)


def test_the_manual_lists_the_operators():
    manual = (Path(__file__).parents[3] / "docs/tensorflow.md").read_text()
    listed = manual.partition("<!-- operators -->")[2].split()
    assert listed == tf.operator_names(), "See the command in docs/tensorflow.md."


def test_importing_needs_neither_tensorflow_nor_onnx(recorded):
    script = "import sys, bigops; bigops.load(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, recorded / "variables-saved_v1/saved_model"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"tensorflow", "tensorboard", "onnx", "pyspark"} & set(loaded)
