"""Broken files get a quick ModelError, and nothing else."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper

import bigops as bo
from bigops.interop.onnx import describe
from bigops.interop.onnx.model import MAX_DEPTH
from tests.interop.onnx.models import normal, parse

DENSE = "(float[N, 3] x) => (float[N, 400] y) { y = MatMul(x, w) }"
VARIED = """(float[N, 2, L] x) => (float[N, ?] y, float[?] trail)
    <int64[3] shape = {0, -1, 1}, int64 n = {3}, int64[1] k = {2}, int64[6] pads = {0,0,1,0,0,1}> {
    padded = Pad<mode = "reflect">(x, pads)
    c = Conv<strides = [2], pads = [1, 1]>(padded, w)
    p = MaxPool<kernel_shape = [2]>(c)
    r = Reshape(p, shape)
    f = Flatten(r)
    top, at = TopK(f, k)
    y, trail = Loop(n, , top) <body = b (int64 i, bool go, float[] s) =>
        (bool go, float[] t, float m) {
        t = Softmax(s)
        m = ReduceMax<keepdims = 0>(t) }> }"""


def with_external_weights(folder, location="weights.bin"):
    path = folder / "model.onnx"
    folder.mkdir(exist_ok=True)
    onnx.save(
        parse(DENSE, w=normal(3, 400)), path, save_as_external_data=True, location="weights.bin"
    )
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(location)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_weights_are_read(tmp_path):
    found = bo.load(with_external_weights(tmp_path)).run({"x": normal(2, 3)})["y"]
    np.testing.assert_allclose(found, normal(2, 3) @ normal(3, 400), 1e-4, 1e-5)


def test_a_cache_may_link_the_model_and_its_weights_into_one_other_folder(tmp_path):
    with_external_weights(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert bo.load(tmp_path / "snapshot" / "model.onnx").outputs["y"].shape == (400,)


@pytest.mark.parametrize("how", ["parent", "absolute", "link"])
def test_a_weights_path_cannot_leave_the_folder(tmp_path, how):
    outside = with_external_weights(tmp_path).with_name("weights.bin")
    location = {"parent": "../weights.bin", "absolute": outside, "link": "link.bin"}[how]
    path = with_external_weights(tmp_path / "inner", location)
    path.with_name("link.bin").symlink_to(outside)
    with pytest.raises(bo.ModelError, match="leaves the model's folder"):
        bo.import_onnx(path)


def test_weights_that_are_truncated_missing_or_out_of_reach_are_named(tmp_path):
    path = with_external_weights(tmp_path)
    with pytest.raises(bo.ModelError, match="from its path"):
        bo.import_onnx(onnx.load(path, load_external_data=False))
    path.with_name("weights.bin").write_bytes(b"short")
    with pytest.raises(bo.ModelError, match=r"'weights\.bin' is truncated"):
        bo.import_onnx(path)
    path.with_name("weights.bin").unlink()
    with pytest.raises(bo.ModelError, match=r"'weights\.bin' is missing"):
        bo.import_onnx(path)


@pytest.mark.parametrize("keep", [0, 1, 30, 2000, -3])
def test_a_truncated_file_is_refused(tmp_path, keep):
    (path := tmp_path / "model.onnx").write_bytes(
        parse(DENSE, w=normal(3, 400)).SerializeToString()[:keep]
    )
    with pytest.raises(bo.ModelError, match="truncated"):
        bo.import_onnx(path)


def test_what_is_no_model_is_refused(tmp_path):
    (tmp_path / "page.onnx").write_text("<html>Not found</html>")
    for source, reason in [
        (tmp_path / "page.onnx", "not an ONNX model"),
        (tmp_path / "none.onnx", "Check the path"),
        (tmp_path, "not a file"),
        (7, "a path or a ModelProto"),
    ]:
        with pytest.raises(bo.ModelError, match=reason):
            bo.import_onnx(source)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("a = Add(x, y)  y = Neg(a)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", "nothing gives the tensor 'ghost'"),
        ("a = Neg(x)", "nothing gives the tensor 'y'"),
        ("y = Neg(x)  y = Abs(x)", "two nodes give"),
    ],
)
def test_a_broken_graph_is_refused(nodes, reason):
    with pytest.raises(bo.ModelError, match=reason):
        bo.import_onnx(parse(f"(float[N] x) => (float[N] y) {{ {nodes} }}"))


def test_nodes_need_not_be_sorted():
    model = parse("(float[N] x) => (float[N] y) { y = Neg(a)  a = Abs(x) }")
    assert bo.import_onnx(model).run({"x": [-2, 3]})["y"].tolist() == [-2, -3]


def nested_ifs(depth):
    model = parse("(bool[N] c) => (bool[N] y) { y = Identity(c) }")
    node = helper.make_node("Not", ["c"], ["y"])
    for _ in range(depth):
        result = [helper.make_empty_tensor_value_info("y")]
        node = helper.make_node(
            "If",
            ["c"],
            ["y"],
            then_branch=helper.make_graph([node], "then", [], result),
            else_branch=helper.make_graph(model.graph.node, "else", [], result),
        )
    model.graph.node[0].CopyFrom(node)
    return model


def test_nesting_has_a_limit():
    assert bo.import_onnx(nested_ifs(MAX_DEPTH)).run({"c": [True, False]})["y"].tolist() == [0, 0]
    with pytest.raises(bo.ModelError, match=f"more than {MAX_DEPTH} deep"):
        bo.import_onnx(nested_ifs(MAX_DEPTH + 1))


@pytest.mark.parametrize(("last", "reason"), [("my.F0(p)", "calls itself"), ("Neg(p)", "expands")])
def test_functions_cannot_recurse_or_explode(last, reason):
    head = '<domain: "my", opset_import: ["": 18, "my": 1]>'
    chain = [
        f"{head} F{i} (p) => (q) {{ r = my.F{i + 1}(p) q = my.F{i + 1}(r) }}" for i in range(22)
    ]
    text = f"(float[N] x) => (float[N] y) {{ y = my.F0(x) }} {head} F22 (p) => (q) {{ q = {last} }}"
    with pytest.raises(bo.ModelError, match=reason):
        bo.import_onnx(parse(" ".join([text, *chain])))


def test_a_huge_tensor_is_not_made_at_import():
    model = parse("""(int64[N] x) => (int64[?] y)
        <int64 a = {0}, int64 b = {100000000000}, int64 c = {1}> { y = Range(a, b, c) }""")
    with pytest.raises(bo.ModelError, match="past the limit"):
        bo.import_onnx(model)


def test_a_mutated_file_imports_or_is_refused(tmp_path):
    data, path = parse(VARIED, w=normal(2, 2, 2)).SerializeToString(), tmp_path / "model.onnx"
    rng, imported = random.Random(0), 0
    for _ in range(1500):
        mutated = bytearray(data)
        for _ in range(rng.choice([1, 1, 2])):
            mutated[rng.randrange(len(data))] = rng.choice(
                [0, 1, 2, 7, 127, 255, rng.randrange(256)]
            )
        path.write_bytes(mutated)
        try:
            if not describe(path).unsupported:
                bo.import_onnx(path).save(tmp_path / "saved")
                imported += 1
        except bo.ModelError:
            continue
    assert 50 < imported < 1000
