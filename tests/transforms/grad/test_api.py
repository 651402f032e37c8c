import numpy as np
import pytest
from onnx import TensorProto, helper, save

import bigops as bo
from bigops import T, nn, ops
from tests.spark.helpers import ENGINES, cells, frame

X = bo.Input("x", "float64")


@pytest.mark.parametrize("engine", ENGINES)
def test_no_gradient_comes_from_the_other_branch(spark, engine):
    y = bo.cond(X > 0, bo.sqrt, lambda x: 0.0, X)
    graph = bo.Graph([X], {"y": y, "slope": bo.grad(y, [X])[0]})
    df = frame(spark, "x double", [4.0, 0.0, -1.0, None])
    found = cells(graph.transform(df, engine=engine), "y", "slope")
    assert found == [[2, 0, 0, None], [0.25, 0, 0, None]]


def test_a_gradient_is_saved_and_loaded_like_any_graph(tmp_path):
    y = bo.while_loop(lambda v: v < 100, lambda v: bo.cond(v < 5, lambda: v * X, lambda: v * v), X)
    bo.Graph([X], {"slope": bo.grad(y, [X])[0]}).save(tmp_path / "g")
    # From 2, the loop computes x^12. From 11, it computes x^2.
    assert bo.load(tmp_path / "g").run({"x": [2, 11]})["slope"].tolist() == [12 * 2**11, 22]


def test_unrelated_and_stopped_values_get_zeros_and_inner_values_their_own_gradient():
    z, inner = bo.Input("z", "float32", 2), X * 3
    found = bo.grad(inner * inner * bo.stop_gradient(X), [X, inner, z])
    graph = bo.Graph([X, z], dict(zip("abc", found, strict=True)))
    result = graph.run({"x": [2], "z": [[1, 1]]})
    assert [result[name].tolist() for name in "abc"] == [[72], [24], [[0, 0]]]


def test_a_parameter_gets_each_rows_own_gradient_or_the_datasets():
    w = bo.Parameter(3.0)
    outputs = {"row": bo.grad(w * X, [w])[0], "all": bo.grad(bo.rows.sum(w * X), [w])[0]}
    found = bo.Graph([X], outputs).run({"x": [1, 4]})
    assert (found["row"].tolist(), found["all"].tolist()) == ([1, 4], [5, 5])


def test_a_users_function_is_differentiated_by_its_own_rule():
    cube = bo.numpy_function(lambda x: x**3, "float64", gradient=lambda g, y, x: 3 * g * x * x)
    assert bo.Graph([X], {"d": bo.grad(cube(X), [X])[0]}).run({"x": [2]})["d"].tolist() == [12]


def test_what_has_no_gradient_is_named(tmp_path):
    square, scale = bo.Input("m", "float64", (2, 2)), bo.asarray(2.0)
    for y, xs, message in [
        (square, [square], "must be a scalar"),
        (X, X, "a list of symbolic values"),
        (X, [bo.Input("n", "int64")], "only floats"),
        (bo.numpy_function(np.cbrt, "float64")(X), [X], "cbrt has no gradient"),
        (bo.cond(X > 0, lambda: X * scale, lambda: X), [scale], "Make it a bo.Parameter"),
    ]:
        with pytest.raises(bo.GraphError, match=message):
            bo.grad(y, xs)
    m = helper.make_tensor_value_info("m", TensorProto.FLOAT, ["n", 2, 2])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n"])
    graph = helper.make_graph([helper.make_node("Det", ["m"], ["y"])], "g", [m], [y])
    opset = [helper.make_opsetid("", 17)]
    save(helper.make_model(graph, opset_imports=opset, ir_version=8), tmp_path / "det.onnx")
    imported = bo.load(tmp_path / "det.onnx")
    with pytest.raises(bo.GraphError, match="Det"):
        bo.grad(imported.outputs["y"], imported.inputs)


@pytest.mark.parametrize(
    ("ties", "dx", "dy"),
    [
        ("both", [[0, 1, 1], [1, 1, 1]], [1, 1, 2]),
        ("first", [[0, 1, 1], [1, 1, 1]], [1, 0, 0]),
        ("split", [[0, 1, 0.5], [1, 0.5, 0.5]], [1, 0.5, 1]),
    ],
)
def test_maximum_at_ties(ties, dx, dy):
    x, y, g = np.float32([[1, 5, 3], [4, 2, 3]]), [2, 2, 3], np.ones((2, 3))
    for found in ops.Maximum(ties).backward(T(x, y), g), ops.MaximumBp(ties).forward(T(x, y, g)):
        assert [entry.tolist() for entry in found] == [dx, dy]
        assert {entry.dtype.name for entry in found} == {"float32"}


def test_backward_follows_the_branch_and_gives_zeros_for_a_predicate():
    x, branch = np.array([-1.0, 2.0]), ops.If(nn.ReLU(), nn.Tanh())
    flag, found = branch.backward(T(False, x), [1, 1])
    np.testing.assert_allclose(found, 1 / np.cosh(x) ** 2)
    assert not flag
    condition = ops.Condition(bo.square, bo.negative, "greater", offset=(1,))
    assert [g.tolist() for g in condition.backward(T(x, [0.0]), [1, 1])] == [[-2, 4], [0]]


def test_if_derivative_can_be_differentiated():
    slope = ops.IfDerivative(ops.If(lambda x: x**3, bo.sqrt))(X < 1, X, 1.0)
    graph = bo.Graph([X], {"slope": slope, "curve": bo.grad(slope, [X])[0]})
    found = graph.run({"x": [-2, 4]})
    assert (found["slope"].tolist(), found["curve"].tolist()) == ([12, 0.25], [-12, -1 / 32])


def test_backward_keeps_indices_whole_and_refuses_what_has_no_gradient():
    found, _ = ops.Gather().backward(T([1.0, 2.0, 3.0], [2, 2]), [1.0, 10.0])
    assert found.tolist() == [0, 0, 11]
    with pytest.raises(bo.GraphError, match="NotEqual has no gradient"):
        ops.NotEqual().backward(T([1.0], [2.0]), [1.0])
    with pytest.raises(bo.GraphError, match=r"float64\[2\] has that type, not float64\[3\]"):
        nn.Tanh().backward([1.0, 2.0], [1.0, 1.0, 1.0])
