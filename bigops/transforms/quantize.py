"""Products with float32 weights, rewritten for int8.

Each column of the weights has a scale, and so has each vector that meets them. So no row's answer
depends on another row, and no value is ever clipped.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Final

import numpy as np

from bigops import functional as fn
from bigops.core.function import Function, Rewrite, bodies, copy
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant, constant_value, placeholder
from bigops.core.types import Array
from bigops.primitives.control.composite import NEW_AXIS, composite
from bigops.primitives.control.flow import switch, while_loop
from bigops.primitives.math.matmul import matmul

INT8_PRODUCT: Final = "bigops.Int8MatMul"
LEVELS: Final = 127
SMALLEST_SCALE: Final = 1e-37  # Of a vector of zeros.
_FEWEST_WEIGHTS: Final = 1 << 14  # With fewer, rounding the vectors costs what int8 saves.
_MOST_TERMS: Final = 1 << 16  # More could overflow a sum in int32.
# Other bodies cannot read outer values, or a back end runs an operator in their place.
_OPEN: Final = (switch, while_loop)

# Given a layer's input, gives its output.
Layer = Callable[[Value], Value]


def _find_weights(node: Node) -> Array | None:
    if node.primitive is not matmul or node.inputs[0].type.shared:
        return None
    weights = constant_value(node.inputs[1])
    if weights is None or weights.dtype != np.float32 or weights.ndim != 2:
        return None
    return weights if weights.size >= _FEWEST_WEIGHTS and len(weights) <= _MOST_TERMS else None


def list_layers(function: Function) -> list[Array]:
    """The weights that can be int8, in branches and loops too, in the order of their first use."""
    found = []
    for node in function.nodes:
        if (weights := _find_weights(node)) is not None and np.isfinite(weights).all():
            found.append(weights)
        elif node.primitive in _OPEN:
            found += [weights for body in bodies(node) for weights in list_layers(body)]
    return list({id(weights): weights for weights in found}.values())


def replace_layers(layers: Mapping[int, Layer]) -> Rewrite:
    """A rule that puts `layers` in place of the products with the weights of those ids."""

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if node.primitive.retrace and node.primitive not in _OPEN:
            return copy(node, inputs)
        layer = layers.get(id(_find_weights(node)))
        return [layer(inputs[0])] if layer else None

    return rule


def round_weights(weights: Array) -> Layer:
    """The int8 layer that stands for a product with `weights`."""
    scales = np.maximum(
        np.abs(weights).max(axis=0) / np.float32(LEVELS), np.float32(SMALLEST_SCALE)
    )
    given = constant(np.round(weights / scales).astype(np.int8, order="C")), constant(scales)

    def layer(x: Value) -> Value:
        if x.shape[-1] is None:
            x = fn.ensure_shape(x, (*x.shape[:-1], len(weights)))
        params = tuple(placeholder(value.type) for value in (x, *given))
        axis = 0 if x.ndim > 1 and x.shape[0] == 1 else NEW_AXIS
        return composite(
            x,
            *given,
            body=Function(params, (_multiply_in_int8(*params),)),
            op=INT8_PRODUCT,
            attributes=(),
            inputs=((0, axis), (1, None), (2, None)),
            outputs=(axis,),
        )

    return layer


def _multiply_in_int8(x: Value, weights: Value, scales: Value) -> Value:
    """Integer products have no fast kernel in NumPy, but a float that holds every sum is exact."""
    exact = "float32" if (weights.shape[0] or 0) * LEVELS**2 <= 1 << 24 else "float64"
    scale = fn.maximum(fn.max(fn.abs(x), -1, keepdims=True) / LEVELS, SMALLEST_SCALE)
    total = fn.cast(fn.round(x / scale), exact) @ fn.cast(weights, exact)
    return fn.cast(total, "float32") * scales * scale
