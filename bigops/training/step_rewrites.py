"""Quicker forms of the nodes that take most of a step's time in the interpreter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, Pieces, expand
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.ir import Node, Primitive, Value
from bigops.core.leaves import constant_value, placeholder
from bigops.core.types import Array
from bigops.optim import CACHED_ELEMENTS
from bigops.primitives.math import elementwise
from bigops.primitives.math.matmul import matmul, matrix_transpose
from bigops.primitives.math.pooled import pooled_matmul, pooled_sum
from bigops.primitives.shape import layout
from bigops.transforms.passes import Pass
from bigops.transforms.simplify import simplify

# Abramowitz and Stegun's formula 7.1.26, whose error is about that of rounding to float32.
_ERF_STRETCH: Final = 0.3275911
_ERF_TERMS: Final = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _keep(condition: Array, x: Array) -> Array:
    """As a product of the bits, which has no branch to mispredict and lets no NaN through."""
    condition, x = elementwise.align(condition, x)
    kept: Array = x.view(f"i{x.itemsize}") * condition.view(np.int8)
    return kept.view(x.dtype)


def _erf(x: Array) -> Array:
    flat, found = x.reshape(-1), np.empty(x.size, x.dtype)
    for start in range(0, x.size, CACHED_ELEMENTS):
        part, out = (a[start : start + CACHED_ELEMENTS] for a in (flat, found))
        t = 1 / (1 + _ERF_STRETCH * np.abs(part))
        tail = np.zeros_like(t)
        for term in _ERF_TERMS:
            tail += term
            tail *= t
        tail *= np.exp(-part * part)
        np.copysign(1 - tail, part, out=out)
    return found.reshape(x.shape)


def _multiply_stacked(batch: Batch, x: Column, weight: Column, usual: Node) -> Sequence[Column]:
    """One product for the rows of all lengths, so that the weight is read once."""
    if not isinstance(x, Pieces) or isinstance(weight, Pieces) or len(x.parts) < 2:
        return batch.apply(usual, [x, weight])
    parts = [expand(data, len(rows)) for rows, data in x.parts]
    matrices = [data.reshape(math.prod(data.shape[:-1]), data.shape[-1]) for data in parts]
    products = np.split(np.concatenate(matrices) @ weight[0], np.cumsum([*map(len, matrices)]))
    shaped = (
        y.reshape(*data.shape[:-1], y.shape[1]) for data, y in zip(parts, products, strict=False)
    )
    return [Pieces(tuple(zip((rows for rows, _ in x.parts), shaped, strict=True)))]


def _sum_if_wider(batch: Batch, x: Column, like: Column, usual: Node) -> Sequence[Column]:
    """A ragged axis might have been broadcast, but hardly ever was."""
    if isinstance(x, Pieces) and isinstance(like, Pieces):
        own = {data.shape[1:]: rows.tobytes() for rows, data in x.parts}
        if own == {data.shape[1:]: rows.tobytes() for rows, data in like.parts}:
            return [x]
    return batch.apply(usual, [x, like])


def _shortcut(name: str, usual: Primitive, evaluate: Any) -> Primitive:
    """`evaluate` gets a node of the `usual` primitive, for the rows that have no quicker way."""
    return Primitive(
        name,
        lambda *types, **_: usual.type_rule(*types),
        evaluate=lambda *args, prepared, **_: evaluate(*args, prepared),
        prepare=lambda types: usual(*map(placeholder, types)).node,
    )


_matmul_ragged: Final = _shortcut("matmul_ragged", matmul, _multiply_stacked)
_sum_to_ragged: Final = _shortcut("sum_to_ragged", layout.sum_to, _sum_if_wider)
_keep_where: Final = Primitive(
    "keep_where", lambda c, x: elementwise.where.type_rule(c, x, x), _keep, elementwise=True
)
_erf_single: Final = Primitive("erf_single", lambda x: x, _erf, elementwise=True)


def _rewrite_node(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    primitive, result = node.primitive, node.outputs[0]
    if not inputs or result.dtype not in ("float32", "float64"):
        return None
    x, before = inputs[0], inputs[0].node
    if primitive is elementwise.where and (zeros := [*map(_is_zero, inputs[1:])]).count(True) == 1:
        condition, kept = (x, inputs[1]) if zeros[1] else (~x, inputs[2])
        if kept.node.primitive is _keep_where:
            condition, kept = condition & kept.node.inputs[0], kept.node.inputs[1]
        return _keep_where.bind(condition, kept)
    if primitive is elementwise.erf and result.dtype == "float32":
        return _erf_single.bind(x)
    if (
        primitive is pooled_sum
        and len(inputs) == 1
        and before.primitive in (pooled_sum, pooled_matmul)
    ):
        return inputs
    transposes = primitive is layout.permute and node.attrs["axes"] == (1, 0)
    if transposes and before.primitive is pooled_matmul:
        return pooled_matmul.bind(*map(matrix_transpose, before.inputs[::-1]))
    types = tuple(value.type for value in inputs)
    if primitive is layout.sum_to and not any(t.static for t in types):
        return _sum_to_ragged.bind(*inputs, types=types)
    if primitive is matmul and inputs[1].type.shared and inputs[1].ndim == 2 and x.ndim > 2:
        fixed = x.shape[-1] is not None and inputs[1].type.static
        return _matmul_ragged.bind(*inputs, types=types) if fixed and not x.type.static else None
    return None


def _is_zero(value: Value) -> bool:
    array = constant_value(value)
    return array is not None and not array.ndim and array == 0 and not np.signbit(array)


def quicken(objective: Function) -> Function:
    """`objective` for the interpreter alone. No back end knows its new primitives."""
    return simplify(Pass("quicken a step", _rewrite_node).over(objective))
