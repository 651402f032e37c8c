"""Convolution and pooling, against ONNX Runtime and finite differences."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

import bigops as bo
from bigops.core.errors import BadRowError, GraphError
from bigops.functional.windows import avg_pool, conv, conv_transpose, max_pool, patches
from bigops.primitives.math import windows


def onnx_op(op, *arrays, **attrs):
    names = ["x", "w"][: len(arrays)]
    inputs, (output,) = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in group]
        for group in (names, ["y"])
    )
    graph = helper.make_graph([helper.make_node(op, names, ["y"], **attrs)], "g", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, dict(zip(names, arrays, strict=True)))[0]


def run(fn, *arrays, ragged=0):
    """`fn` on each row of `arrays`. The first has that many ragged axes at its end."""
    shapes = [a.shape[1:] for a in arrays]
    shapes[0] = (*shapes[0][: len(shapes[0]) - ragged], *[None] * ragged)
    inputs = [bo.Input(f"x{i}", arrays[i].dtype, shape) for i, shape in enumerate(shapes)]
    feeds = {f"x{i}": a for i, a in enumerate(arrays)}
    return np.stack(list(bo.Graph(inputs, {"y": fn(*inputs)}).run(feeds)["y"]))


def random(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@st.composite
def geometry(draw):
    rank = draw(st.integers(1, 3))

    def ints(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel, attrs = ints(1, 3), {"strides": ints(1, 3)}
    if draw(st.booleans()):
        attrs |= {
            "dilations": ints(1, 2),
            "pads": [draw(st.integers(0, k - 1)) for k in kernel * 2],
        }
        theirs = attrs
    else:
        attrs["strides"] = [min(s, k) for s, k in zip(attrs["strides"], kernel, strict=True)]
        theirs = {**attrs, "auto_pad": draw(st.sampled_from(["VALID", "SAME_UPPER", "SAME_LOWER"]))}
        attrs = {**attrs, "pads": theirs["auto_pad"]}
    return ints(5, 8), kernel, attrs, theirs, rank * draw(st.booleans())


examples = settings(max_examples=40, deadline=None, derandomize=True)


@examples
@given(geometry(), st.integers(1, 3), st.booleans())
def test_convolutions_match_onnx_runtime(case, groups, transposed):
    spatial, kernel, attrs, theirs, ragged = case
    x, w = random(3, 2 * groups, *spatial), random(2 * groups, 2, *kernel)
    fn, op = (conv_transpose, "ConvTranspose") if transposed else (conv, "Conv")
    found = run(lambda x: fn(x, w, groups=groups, **attrs), x, ragged=ragged)
    np.testing.assert_allclose(found, onnx_op(op, x, w, group=groups, **theirs), atol=1e-4)


@examples
@given(geometry(), st.booleans(), st.sampled_from([None, False, True]))
def test_pools_match_onnx_runtime(case, ceil_mode, count_include_pad):
    spatial, kernel, attrs, theirs, ragged = case
    x, options = random(3, 2, *spatial), {"ceil_mode": ceil_mode and "auto_pad" not in theirs}
    fn, op = max_pool, "MaxPool"
    if count_include_pad is not None:
        fn, op, options["count_include_pad"] = avg_pool, "AveragePool", count_include_pad
    found = run(lambda x: fn(x, kernel, **attrs, **options), x, ragged=ragged)
    expected = onnx_op(op, x, kernel_shape=kernel, **theirs, **options)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("fn", "op"), [(conv, "Conv"), (conv_transpose, "ConvTranspose")])
def test_each_row_has_its_own_weights_and_batch_in_small_blocks(fn, op, monkeypatch):
    monkeypatch.setattr(windows, "_BLOCK", 50)
    x, w = random(4, 2, 3, 7, 6), random(4, 3, 3, 2, 3)
    expected = [onnx_op(op, *row, strides=[2, 1]) for row in zip(x, w, strict=True)]
    np.testing.assert_allclose(run(lambda x, w: fn(x, w, (2, 1)), x, w), expected, atol=1e-4)


def test_output_padding_lengthens_the_end():
    x, w = random(2, 3, 4), random(3, 2, 3)
    expected = onnx_op("ConvTranspose", x, w, strides=[3], pads=[1, 0], output_padding=[2])
    found = run(lambda x: conv_transpose(x, w, 3, [(1, 0)], output_padding=2), x)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_patches_put_the_kernel_before_the_windows():
    found = run(lambda x: patches(x, [2], 2, "SAME", fill="lowest"), np.int8([[1, 2, 3]]))
    assert found.tolist() == [[[1, 3], [2, -128]]]


@pytest.mark.parametrize("ragged", [0, 2])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, w: conv(x, w, (2, 1), "SAME", (1, 2), groups=2),
        lambda x, w: conv_transpose(x, w, 2, 1, groups=2, output_padding=1),
        lambda x, w: max_pool(x * bo.sum(w), (2, 3), 2, [1, 0, 0, 1], ceil_mode=True),
        lambda x, w: avg_pool(x * bo.sum(w), (3, 2), 2, "SAME_LOWER"),
        lambda x, w: avg_pool(x * bo.sum(w), (3, 2), 2, 1, ceil_mode=True, count_include_pad=True),
    ],
)
@pytest.mark.parametrize("order", [1, 2])
def test_gradients_match_finite_differences(fn, order, ragged):
    def loss(x, w):
        total = bo.sum(bo.sin(fn(x, w)))
        return total if order == 1 else sum(bo.sum(bo.sin(g)) for g in bo.grad(total, [x, w]))

    x, w = random(1, 2, 4, 5, dtype=float), random(1, 2, 1, 2, 2, dtype=float)
    for i, at in enumerate((x, w)):
        steps = 1e-6 * np.eye(at.size).reshape(-1, *at.shape[1:])
        moved = [np.repeat(a, 2 * at.size, 0) for a in (x, w)]
        moved[i] = moved[i] + np.concatenate([steps, -steps])
        up, down = np.split(run(loss, *moved), 2)
        found = run(lambda *v, i=i: bo.grad(loss(*v), [v[i]])[0], x, w, ragged=ragged)
        np.testing.assert_allclose(found.ravel(), (up - down) / 2e-6, rtol=1e-4, atol=1e-5)


def test_a_row_shorter_than_the_window_is_bad():
    with pytest.raises(BadRowError, match="does not fit an axis of size 2"):
        run(lambda x: max_pool(x, [3]), random(1, 1, 2), ragged=1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: conv(x, random(2, 2, 3)), "take 2 channels"),
        (lambda x: conv(x, random(2, 1, 3), groups=3), "groups=3"),
        (lambda x: conv(x, random(2, 3, 3), strides=0), "strides"),
        (lambda x: conv(x, random(2, 3, 3), pads="FULL"), "FULL"),
        (lambda x: max_pool(x, 2), "each spatial axis"),
        (lambda x: avg_pool(x, (2, 2, 2)), "spatial axes"),
    ],
)
def test_wrong_options_are_named(build, message):
    with pytest.raises(GraphError, match=message):
        build(bo.Input("x", "float32", (3, 8)))
