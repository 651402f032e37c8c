"""The operators that ONNX Runtime runs better whole, and where each takes a batch of rows.

An entry gives a node's Form, or None where the operator would mix rows, or ONNX Runtime would
differ from the rule. One with a rule becomes a composite node, and any other an opaque node.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

from bigops.core.ir import Value
from bigops.core.leaves import constant_value
from bigops.interop.adapters import SourceNode
from bigops.interop.constant_folding import assemble, is_size
from bigops.interop.onnx.common import are_known, list_argument
from bigops.interop.onnx.shapes import per_axis
from bigops.interop.onnx.whole import Form, lead
from bigops.primitives.control.composite import NEW_AXIS, BatchAxis

Former = Callable[[SourceNode], Form | None]

_SINGLE: Final = ("float32",)
_WIDE: Final = ("int32", "int64", "float32", "float64")


def _form(node: SourceNode, axes: Sequence[BatchAxis], results: Sequence[int], **new: Any) -> Form:
    """The node as it is. Inputs past `axes` have no batch axis, and a `new` None is dropped."""
    inputs = list(zip(node.inputs, [*axes, *[None] * len(node.inputs)], strict=False))
    attributes = {k: v for k, v in {**node.attributes, **new}.items() if v is not None}
    return Form(node.op, inputs, results, attributes)


def _on(dtypes: Sequence[str], former: Former) -> Former:
    return lambda node: former(node) if node.inputs[0].dtype in dtypes else None


def _own_batch_form(*axes: BatchAxis, results: Sequence[int] = (0,), rank: int = 2) -> Former:
    """For an operator with a batch axis of its own, on inputs of at least this `rank`."""

    def former(node: SourceNode) -> Form | None:
        fits = node.inputs[0].ndim >= rank and node.output_count <= len(results)
        return _form(node, axes, results) if fits else None

    return former


def _pointwise(node: SourceNode) -> Form:
    return _form(node, [axis := lead(node.inputs[0])], [axis])


def _along_axis(count: int, default: int, results: int = 1, **new: Any) -> Former:
    """For an operator that works along its `axis`, on its first `count` inputs."""

    def former(node: SourceNode) -> Form | None:
        data, axis = node.inputs[:count], node.attributes.get("axis", default)
        if node.output_count > results or node.attributes.get("stash_type", 1) != 1:
            return None
        batch, from_end = lead(*data, axis=axis), axis % data[0].ndim - data[0].ndim
        return _form(node, [batch] * count, [batch] * results, axis=from_end, **new)

    return former


def _scatter(node: SourceNode) -> Form | None:
    plain = node.attributes.get("reduction", "none") in ("none", "add", "mul")
    return _along_axis(3, 0)(node) if plain else None


def _top_k(node: SourceNode) -> Form | None:
    whole = node.output_count == 2 and len(node.inputs) == 2 and node.inputs[1].shape == (1,)
    return _along_axis(1, -1, results=2, sorted=1)(node) if whole else None


def _pad(node: SourceNode) -> Form | None:
    (x, _, value, *_), mode = (*node.inputs, None, None), node.attributes.get("mode", "constant")
    pads, axes = list_argument(1, "pads")(node), list_argument(3)(node) or range(x.ndim)
    if "value" in node.attributes or not (x.ndim and are_known(axes) and all(map(is_size, pads))):
        return None
    before, after = (per_axis(x, axes, side, 0) for side in (pads[: len(axes)], pads[len(axes) :]))
    if mode != "constant":  # ONNX Runtime mirrors once at most.
        widths = zip(before, after, x.shape, strict=True)
        if not are_known(pads) or not all(max(a, b) < (size or 1) for a, b, size in widths):
            return None
    batch = lead(x) if are_known([before[0], after[0]]) and before[0] == after[0] == 0 else NEW_AXIS
    new = [0] * (batch == NEW_AXIS)
    inputs = [(x, batch), (assemble([*new, *before, *new, *after]), None), (value, None)]
    return Form("Pad", inputs, [batch], {"mode": mode})


def _resize(node: SourceNode) -> Form | None:
    x, attributes = node.inputs[0], dict(node.attributes)
    transform = attributes.get("coordinate_transformation_mode", "")
    unusual = (
        attributes.get("antialias") or attributes.get("exclude_outside") or "axes" in attributes
    )
    if unusual or transform.startswith("tf_") or transform.endswith("_symmetric") or x.ndim != 4:
        return None
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    scales, sizes = list_argument(2)(node), list_argument(3)(node)
    leading = (sizes or scales)[:2]
    if not are_known(leading) or leading != (list(x.shape[:2]) if sizes else [1, 1]):
        return None
    if sizes:
        inputs = [(x, 0), (None, None), (None, None), (assemble(sizes[2:]), None)]
        return Form("Resize", inputs, [0], {**attributes, "axes": (2, 3)})
    return Form("Resize", [(x, 0), (None, None), (node.inputs[2], None)], [0], attributes)


def _recurrent(node: SourceNode) -> Form | None:
    options = {name for name, value in node.attributes.items() if value}
    if (
        options - {"direction", "hidden_size", "linear_before_reset"}
        or "hidden_size" not in options
    ):
        return None
    return _form(node, [1, None, None, None, 0, 1, 1], [2, 1, 1], layout=None)


def _batch_norm(node: SourceNode) -> Form | None:
    plain = all(x.dtype == "float32" for x in node.inputs)
    return (
        _own_batch_form(0, rank=3)(node)
        if plain and not node.attributes.get("training_mode")
        else None
    )


def _is_scalar(x: Value | None) -> bool:
    return x is None or (x.ndim <= 1 and set(x.shape) <= {1})


def _quantisation(node: SourceNode) -> Form | None:
    """With one scale, which is the usual case for all but weights."""
    x, scale, zero, *_ = (*node.inputs, None)
    if node.attributes.keys() - {"axis"} or not (_is_scalar(scale) and _is_scalar(zero)):
        return None
    if scale.dtype != "float32" or (zero is not None and zero.dtype not in ("int8", "uint8")):
        return None
    return _form(node, [batch := lead(x)], [batch], axis=None)


def _quantised_product(node: SourceNode) -> Form | None:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *_ = node.inputs
    zeros = constant_value(w_zero)
    if zeros is None or len(set(zeros.flat)) > 1 or constant_value(w) is None:
        return None
    plain = (y_zero.dtype, w_scale.dtype) == ("uint8", "float32")
    if not plain or not all(map(_is_scalar, (x_scale, x_zero, y_scale, y_zero))):
        return None
    if node.op == "QLinearConv":
        return _own_batch_form(0, rank=3)(node)
    return _form(node, [batch := lead(x, axis=-2)], [batch]) if w.ndim == 2 <= x.ndim else None


def _dynamic_quantisation(node: SourceNode) -> Form | None:
    """The operator has one scale for its whole input, so the back end gives each row its own."""
    whole = node.output_count == 3
    return (
        _form(node, [lead(node.inputs[0])], [lead(node.inputs[0]), NEW_AXIS, NEW_AXIS])
        if whole
        else None
    )


def _fused_product(node: SourceNode) -> Form | None:
    a, b = node.inputs
    if a.ndim < 3 or node.attributes.get("transBatchA") or node.attributes.get("transBatchB"):
        return None
    return _form(node, [0, 0 if b.ndim == a.ndim else None], [0]) if b.ndim <= a.ndim else None


def _fused_sum(node: SourceNode) -> Form | None:
    a, b = node.inputs[0], node.inputs[3]
    return _form(node, [0, None, None, 0], [0]) if a.ndim == b.ndim else None


_ACTIVATIONS: Final = "Elu Gelu HardSigmoid HardSwish LeakyRelu PRelu Selu".split()
_ON_IMAGES: Final = "DepthToSpace GlobalAveragePool InstanceNormalization".split()
_FUSED: Final[dict[str, Former]] = {
    **dict.fromkeys("BiasGelu FastGelu Gelu MatMulNBits QuickGelu".split(), _own_batch_form(0)),
    **dict.fromkeys("QLinearAdd QLinearMul".split(), _fused_sum),
    **dict.fromkeys("QLinearAveragePool QLinearGlobalAveragePool".split(), _own_batch_form(0)),
    **dict.fromkeys("QLinearLeakyRelu QLinearSigmoid".split(), _own_batch_form(0)),
    **dict.fromkeys(
        ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
        _own_batch_form(0, 0, results=(0, 0, 0, 0), rank=3),
    ),
    "Attention": _own_batch_form(0, None, None, 0, 1, 0, results=(0, 1)),
    "FusedConv": _own_batch_form(0, None, None, 0),
    "FusedMatMul": _fused_product,
    "EmbedLayerNormalization": _own_batch_form(0, 0, *[None] * 5, 0, 0, results=(0, 0, 0)),
    "MultiHeadAttention": _own_batch_form(0, 0, 0, None, 0, 0, 0, 0, results=(0, 0, 0)),
}

FORMS: Final[dict[str, Former]] = {
    **dict.fromkeys(_ACTIVATIONS, _on(_SINGLE, _pointwise)),
    **dict.fromkeys(_ON_IMAGES, _on(_SINGLE, _own_batch_form(0, rank=3))),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _on(_SINGLE, _recurrent)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), _on(["uint8"], _quantised_product)),
    "BatchNormalization": _batch_norm,
    "DequantizeLinear": _on(["int8", "uint8"], _quantisation),
    "DynamicQuantizeLinear": _on(_SINGLE, _dynamic_quantisation),
    "GatherElements": _along_axis(2, 0),
    "LayerNormalization": _on(_SINGLE, _along_axis(1, -1)),
    "Pad": _on(_WIDE, _pad),
    "QuantizeLinear": _on(_SINGLE, _quantisation),
    "Resize": _on(_SINGLE, _resize),
    "ScatterElements": _on(_WIDE, _scatter),
    "TopK": _on(_WIDE, _top_k),
    # These have no rule.
    **{f"com.microsoft::{op}": former for op, former in _FUSED.items()},
    "Det": _own_batch_form(0, rank=3),
    "GridSample": _own_batch_form(0, 0),
    "SimplifiedLayerNormalization": _along_axis(1, -1),
    "TfIdfVectorizer": _own_batch_form(0),
}
