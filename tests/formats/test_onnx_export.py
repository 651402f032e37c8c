"""Exported models in ONNX Runtime. Each primitive is covered in tests/backends/onnx."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.special
from onnx import helper

import bigops as bo
from bigops.backends.onnx.session import RUNTIME_ERRORS
from bigops.core.leaves import null
from bigops.formats import onnx_export
from bigops.primitives.control.opaque import opaque
from bigops.primitives.trees.ensemble import tree_ensemble
from tests.backends.onnx.compare import check, exported, graph_of, normal, session_of
from tests.storage.remote import mounted


def test_names_and_types_are_kept():
    x, unused = bo.Input("_0", "float32", (None, 2)), bo.Input("a b.c", "string")
    graph = bo.Graph([x, unused], {"_1": x, "t": bo.T(bo.argmax(x), k=7)})
    session = session_of(graph)
    assert [(v.name, v.type, v.shape) for v in session.get_inputs()] == [
        ("_0", "tensor(float)", ["rows", "_0_0", 2]),
    ]
    assert [v.name for v in session.get_outputs()] == ["_1", "t.1", "t.k"]
    found = session.run(None, {"_0": np.eye(2, dtype="f")[:, None]})
    assert [y.tolist() for y in found[1:]] == [[0, 1], [7, 7]]


@pytest.mark.parametrize("rows", [[0, 3, 0, 5, -2], [0, 0], [4], []])
def test_a_branch_runs_on_its_own_rows_only(rows):
    def build(k):
        sign = bo.cond(k < 0, lambda: "negative", lambda: "other")
        return bo.cond(k != 0, lambda: bo.cond(k > 3, lambda: k, lambda: 12 // k), lambda: -1), sign

    arrays = [np.array(rows, "int64")]
    numbers, signs = exported(graph_of(build, arrays), arrays)
    assert numbers.tolist() == [k if k > 3 else 12 // k if k else -1 for k in rows]
    assert signs.tolist() == ["negative" if k < 0 else "other" for k in rows]


def test_each_row_leaves_a_loop_on_its_own():
    def step(n, count):
        return bo.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    arrays = [np.array([1, 2, 27, 6])]
    graph = graph_of(lambda n: bo.while_loop(lambda n, _: n > 1, step, (n, 0), 111)[1], arrays)
    assert exported(graph, arrays)[0].tolist() == [0, 1, 111, 8]


def test_shapes_that_depend_on_the_data():
    def build(x, k):
        grown = bo.while_loop(
            lambda v: bo.shape(v)[0] < k, lambda v: bo.concat([v, v]), x[: k * 0 + 1]
        )
        either = bo.switch(k % 3, [lambda: x[:k], lambda: x[: k + 1] * 2, lambda: x[k:]])
        return bo.sum(x[:k]), bo.sum(grown), bo.sum(either)

    check(build, normal(5, 6), np.array([0, 5, 1, 3, 2]), falls_back=True)


@pytest.mark.parametrize("shape", [(2,), (1, 2), (3, 2)])
@pytest.mark.parametrize(
    ("dtype", "combine", "shared"),
    [("float32", "sum", False), ("float32", "sum", True), ("float64", "max", False)],
)
def test_tree_ensembles(dtype, combine, shared, shape):
    forest = {
        "roots": np.int32([0, 5]),
        "feature": np.int32([0, 1, -1, -1, -1, -1]),
        "threshold": np.array([0, 1, 0, 0, 0, 0], dtype),
        "equality": np.arange(6) == 1,
        "missing": np.arange(6) == 0,
        "children": np.int32([[1, 3 if shared else 2], [3, 4], [0, 0], [1, 0], [2, 0], [3, 0]]),
        "values": normal(4, 2, dtype=dtype),
        "column": np.int32([0, 1]),
    }
    x = np.random.default_rng(0).choice([-1, 0, 1, np.nan], (40, *shape)).astype(dtype)
    check(lambda x: tree_ensemble(x, **forest, width=4, combine=combine), x)


@pytest.mark.parametrize("opset", [11, 20, 22])
def test_an_opaque_node_still_sees_one_row(opset):
    # Before opset 13, Hardmax flattens the axes from `axis` on.
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (2, 3)) for name in "xy")
    graph = helper.make_graph([helper.make_node("Hardmax", ["x"], ["y"], axis=0)], "g", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    attrs = {"op": "Hardmax", "model": model.SerializeToString(), "results": (("float32", (2, 3)),)}
    check(lambda x: opaque(x * 2, **attrs) + x, normal(4, 2, 3))


def test_the_weights_of_a_private_model_are_private_under_any_address(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "_MOST_INLINE", 1000)
    x, w, path = normal(3, 100), normal(100, 101), tmp_path / "my model.onnx"
    path.touch(0o600)
    graph_of(lambda x: x @ w, [x]).export_onnx(path.as_uri())
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 2
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x0": x})
    np.testing.assert_allclose(y, x @ w, atol=1e-4)


def test_weights_past_the_limit_of_protobuf_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "_MOST_INLINE", 1000)
    x, first, second = normal(3, 100), normal(100, 101), normal(102, 101).T
    graph_of(lambda x: x @ first @ second, [x]).export_onnx(path := tmp_path / "model.onnx")
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".data", ".onnx"]
    onnx.checker.check_model(path, full_check=True)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x0": x})
    np.testing.assert_allclose(y, x @ first @ second, atol=1e-3)


@pytest.mark.parametrize("name", "acos acosh asin asinh atan atanh cos cosh erf sinh tan".split())
def test_float64_keeps_its_digits_and_range_where_the_runtime_has_no_kernel(name):
    sizes = [0, 1e-300, 1e-9, 0.3, 1 - 1e-12, 1, 1 + 1e-12, 1.5, 4, 100, 710, 1e9, 1e200, np.inf]
    sizes += [1.57, 3.14]
    x = np.array([*sizes, *np.negative(sizes), np.nan])
    with np.errstate(all="ignore"):
        expected = (
            scipy.special.erf(x) if name == "erf" else getattr(np, re.sub("^a", "arc", name))(x)
        )
    (found,) = exported(graph_of(getattr(bo, name), [x]), [x])
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def nested(x, depth):
    return bo.cond(x > depth, lambda: x, lambda: nested(x, depth - 1)) if depth else -x


@pytest.mark.parametrize(
    ("outputs", "advice"),
    [
        (lambda x: {"y": x - bo.rows.mean(x)}, "freeze"),
        (lambda x: {"y": bo.numpy_function(np.cbrt, "float64")(x)}, "Python code"),
        (lambda x: {"y": bo.cond(x > 0, lambda: bo.cast(x, "string"), lambda: "")}, "as text"),
        (lambda x: {"y": bo.where(x > 0, b"a", b"b")}, "bytes"),
        (lambda x: {"x": x + 1}, "Rename"),
        (lambda x: {"y": nested(x, 40)}, "bo.switch"),
    ],
)
def test_a_refusal_says_why_and_keeps_the_earlier_file(outputs, advice, tmp_path):
    x, path = bo.Input("x", "float64"), tmp_path / "model.onnx"
    path.write_text("earlier")
    with pytest.raises(bo.ModelError, match=advice):
        bo.Graph([x], outputs(x)).export_onnx(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_the_deepest_nesting_still_loads():
    check(lambda x: nested(x, 30), np.arange(-1.0, 33))


@pytest.mark.parametrize("build", [lambda x: x + 1, lambda x: bo.sum(bo.arange(x + 1)) // 2 + 1])
def test_an_input_that_is_never_read_is_left_out(build):
    label, x = bo.Input("label", "string", (None, 2)), bo.Input("x", "int64")
    session = session_of(bo.Graph([label, x], {"y": build(x)}))
    assert [value.name for value in session.get_inputs()] == ["x"]
    assert [y.tolist() for y in session.run(None, {"x": np.array([0, 3])})] == [[1, 4]]


def test_a_null_of_the_graphs_own_is_nan_or_else_an_error():
    def or_null(x):
        return bo.cond(x > 0, lambda: x, lambda: null(x.type))

    arrays = [np.array([2.0, -1.0])]
    np.testing.assert_array_equal(exported(graph_of(or_null, arrays), arrays)[0], [2, np.nan])
    with pytest.raises(bo.ModelError, match="nulls of its own"):
        session_of(graph_of(lambda x: bo.is_null(or_null(x)), arrays))
    with pytest.warns(UserWarning, match="would be null"):
        session = session_of(graph_of(or_null, [np.array([1])]))
    assert session.run(None, {"x0": np.array([4])})[0].tolist() == [4]
    with pytest.raises(RUNTIME_ERRORS, match="would be null"):
        session.run(None, {"x0": np.array([4, 0])})


def test_a_model_and_its_weights_go_to_any_path_that_spark_reaches(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "_MOST_INLINE", 1000)
    x, w, uri = normal(3, 100), normal(100, 101), f"{mounted(spark, tmp_path)}/model.onnx"
    graph_of(lambda x: x @ w, [x]).export_onnx(uri)
    assert {".data", ".onnx"} <= {file.suffix for file in tmp_path.iterdir()}
    np.testing.assert_allclose(bo.import_onnx(uri).run({"x0": x})["y0"], x @ w, atol=1e-4)
