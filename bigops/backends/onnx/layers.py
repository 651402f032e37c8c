"""Finding the dynamically quantised layers that ONNX Runtime has one operator for."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bigops.backends.onnx.quantised import FEWEST_VECTORS, LAYER
from bigops.core.function import Function, close_over, inline
from bigops.core.ir import Node, Primitive, Value
from bigops.core.leaves import constant, constant_value, placeholder
from bigops.core.types import Array
from bigops.primitives.control.composite import NEW_AXIS, composite
from bigops.primitives.math.elementwise import add, cast, multiply, subtract
from bigops.transforms.passes import Pass


def fuse_quantised_layers(function: Function) -> Function:
    """`function`, with a composite for each quantisation, product, rescaling and bias."""
    if not any(_is(node, "DynamicQuantizeLinear") for node in function.walk()):
        return function
    return Pass("fuse quantised layers", _fuse_layer).over(function)


def _is(node: Node, op: str) -> bool:
    return node.primitive is composite and node.attrs["op"] == op


def _fuse_layer(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    if node.primitive not in (add, multiply) or node.outputs[0].dtype != "float32":
        return None
    for y, other in (inputs, inputs[::-1]):
        if node.primitive is multiply and (operands := _layer(y, other)):
            return _whole(multiply(*inputs), operands)
        is_bias = constant_value(other) is not None and other.shape == y.shape[-1:]
        if node.primitive is add and is_bias and _is(y.node, LAYER) and len(y.node.inputs) == 4:
            (plain,) = inline(y.node.attrs["body"], y.node.inputs)
            return _whole(plain + other, [*y.node.inputs, other])
    return None


def _with_constant(value: Value, primitive: Primitive) -> tuple[Value, Array] | None:
    """The operands of `primitive`, if it made `value` of a constant and one other."""
    if value.node.primitive is primitive:
        for x, other in (value.node.inputs, value.node.inputs[::-1]):
            if (array := constant_value(other)) is not None:
                return x, array
    return None


def _layer(total: Value, factor: Value) -> list[Value] | None:
    """The operator's operands, if it computes `total * factor`. See the rule of MatMulInteger."""
    if total.node.primitive is not cast or total.node.inputs[0].node.primitive is not subtract:
        return None
    product, offset = total.node.inputs[0].node.inputs
    scaled, centred = _with_constant(factor, multiply), _with_constant(offset, multiply)
    if not (scaled and centred and _is(product.node, "MatMulInteger")):
        return None
    (scale, scales), (zero, sums) = scaled, centred
    given = dict(zip(dict(product.node.attrs["inputs"]), product.node.inputs, strict=False))
    quantised, weights = given[0].node, given[1]
    found = [given[0], scale, *zero.node.inputs]
    if not _is(quantised, "DynamicQuantizeLinear") or zero.node.primitive is not cast:
        return None
    if list(map(id, found)) != list(map(id, quantised.outputs)) or 2 in given:
        return None
    x, zeros = quantised.inputs[0], given.get(3, constant(0, weights.dtype))
    w, w_zero = constant_value(weights), constant_value(zeros)
    if w is None or w_zero is None or {scales.shape, w_zero.shape} - {(), (1,), w.shape[1:]}:
        return None
    short = x.type.static and math.prod(size or 0 for size in x.shape[:-1]) < FEWEST_VECTORS
    if short or x.type.shared:
        return None
    if not np.array_equal(sums, w.sum(0, np.int64) - len(w) * w_zero.astype(np.int64)):
        return None
    return [x, weights, constant(scales), zeros]


def _whole(y: Value, operands: Sequence[Value]) -> Sequence[Value]:
    after = operands[0].node.serial
    (body,), _ = close_over([[y]], lambda node: node.serial > after)
    params = (*body.params, *(placeholder(value.type) for value in operands[1:]))
    return composite.bind(
        *operands,
        body=Function(params, body.results),
        op=LAYER,
        attributes=(),
        inputs=((0, NEW_AXIS), *((i, None) for i in range(1, len(operands)))),
        outputs=(NEW_AXIS,),
    )
