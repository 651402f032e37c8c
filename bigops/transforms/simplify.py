"""Constant folding, shared subexpressions and dead code, in one rewrite."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Final

import numpy as np

from bigops.core.columns import NULL, Column, Pieces
from bigops.core.errors import GraphError
from bigops.core.function import Function, Rewrite, bodies, copy, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, NULL_CONSTANT, PARAMETER, constant, constant_value, null
from bigops.primitives import elementwise, shapes
from bigops.primitives.control import switch
from bigops.primitives.dataset import over_rows
from bigops.primitives.training import in_training
from bigops.transforms.budget import MOST_GROWTH, ConstantBatch, TooCostly

_SMALL: Final = 64  # Constants up to this size are compared by value, and others by identity.


def simplify(function: Function) -> Function:
    """An equivalent function with less to do. Trainable parameters become constants."""
    folder = ConstantBatch(function)
    # One round can enable another: a dropped result of one branch frees that of an earlier one.
    while True:
        before, function = _size(function), rewrite(function, lambda: _rule(folder))
        if _size(function) >= before:
            return function


def _size(function: Function) -> int:
    return sum(len(node.outputs) for node in function.walk())


def _rule(folder: ConstantBatch) -> Rewrite:
    seen: dict[Hashable, Sequence[Value]] = {}

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        primitive = CONSTANT if node.primitive is PARAMETER else node.primitive
        if primitive.retrace:
            return None if primitive is switch else _folded(node, inputs, folder)
        if not primitive.pure and primitive is not over_rows:
            return None
        key = (primitive, *map(id, inputs), *((k, _key(v)) for k, v in node.attrs.items()))
        if key not in seen:
            if node.primitive is PARAMETER:
                seen[key] = CONSTANT.bind(**node.attrs)
            else:
                seen[key] = (
                    _shortcut(node, inputs) or _folded(node, inputs, folder) or copy(node, inputs)
                )
        return seen[key]

    return rule


def _key(attr: Any) -> Hashable:
    if isinstance(attr, np.ndarray):
        small = attr.size <= _SMALL and attr.dtype != object
        return (attr.dtype, attr.shape, attr.tobytes()) if small else id(attr)
    if isinstance(attr, tuple):
        return tuple(map(_key, attr))
    return repr(attr) if isinstance(attr, float) else attr  # 0.0 == -0.0


def _shortcut(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    """The operand itself, where the node would give it back unchanged."""
    if node.primitive is in_training:
        return inputs[:1]
    if len(inputs) != 1:
        return None
    (x,), primitive, attrs = inputs, node.primitive, node.attrs
    undoes = {shapes.squeeze: shapes.expand_dims}.get(primitive)
    if x.node.primitive is undoes and x.node.attrs == attrs:
        return x.node.inputs
    reshapes = primitive in (shapes.reshape, shapes.broadcast_to, shapes.ensure_shape)
    unchanged = (
        primitive is elementwise.stop_gradient
        or (primitive is elementwise.cast and attrs["dtype"] == x.dtype)
        or (primitive is shapes.permute and attrs["axes"] == tuple(range(x.ndim)))
        or (
            reshapes
            and x.type.static
            and x.shape == node.outputs[0].shape
            and node.outputs[0].type.static
        )
    )
    return inputs if unchanged else None


def _folded(node: Node, inputs: Sequence[Value], folder: ConstantBatch) -> Sequence[Value] | None:
    if not inputs or any(v.node.primitive not in (CONSTANT, NULL_CONSTANT) for v in inputs):
        return None
    inner = (inside for body in bodies(node) for inside in body.walk())
    if not all(found.primitive.pure for found in (node, *inner)):
        return None
    arrays = [constant_value(value) for value in inputs]
    folder.errors = {}
    try:
        with np.errstate(all="ignore"):
            results = folder.apply(node, [NULL if a is None else a[None] for a in arrays])
    except (TooCostly, GraphError, MemoryError):
        return None
    given = sum(array.size for array in arrays if array is not None)
    made = sum(result.size for result in results if not isinstance(result, Pieces))
    # A failure is left for run time, where it may be in a branch that no row takes.
    if folder.errors or made > given + MOST_GROWTH:
        return None
    return [as_constant(column, value) for column, value in zip(results, node.outputs, strict=True)]


def as_constant(column: Column, like: Value) -> Value:
    """The first row of a column, as a constant of the dtype of `like`."""
    if isinstance(column, Pieces):
        return null(like.type)
    return constant(np.array(column[0, ...], order="C"), like.dtype)
