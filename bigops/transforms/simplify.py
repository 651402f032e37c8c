"""The passes that every graph goes through: folding constants, and dropping repeated or idle work.

They share one walk over the function. Nodes that nothing reads go by themselves, since a function
holds only what its results depend on.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Final

import numpy as np

from bigops.analysis.constants import Budget, fold_node
from bigops.core.function import Function, Rewrite, copy, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, PARAMETER
from bigops.primitives.control.flow import switch
from bigops.primitives.control.training import in_training
from bigops.primitives.dataset.over_rows import over_rows
from bigops.primitives.math import elementwise
from bigops.primitives.shape import layout
from bigops.transforms.passes import Pass

_SMALL: Final = 64  # Constants up to this size are compared by value, and others by identity.


def simplify(function: Function) -> Function:
    """An equivalent function with less to do. Trainable parameters become constants."""
    passes = (
        Pass("fix parameters", _fix_for_inference),
        Pass("drop identities", _skip_identity),
        Pass("undo expand_dims", _undone),
        Pass("fold constants", partial(_fold_constants, budget=Budget(function))),
    )
    # One round can enable another: a dropped result of one branch frees that of an earlier one.
    while True:
        before, function = _size(function), rewrite(function, lambda: _once_each(passes))
        if _size(function) >= before:
            return function


def _size(function: Function) -> int:
    return sum(len(node.outputs) for node in function.walk())


def _once_each(passes: Sequence[Pass]) -> Rewrite:
    """The first of `passes` that applies to a node. Equal nodes share one result."""
    seen: dict[Hashable, Sequence[Value]] = {}

    def first(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        for each in passes:
            if results := each(node, inputs):
                return results
        return None

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        primitive = CONSTANT if node.primitive is PARAMETER else node.primitive
        if primitive.retrace or not (primitive.pure or primitive is over_rows):
            return first(node, inputs)
        # By id, since comparing two values would build a node.
        key = (primitive, *map(id, inputs), *((k, _key(v)) for k, v in node.attrs.items()))
        if key not in seen:
            seen[key] = first(node, inputs) or copy(node, inputs)
        return seen[key]

    return rule


def _key(attr: Any) -> Hashable:
    if isinstance(attr, np.ndarray):
        small = attr.size <= _SMALL and attr.dtype != object
        return (attr.dtype, attr.shape, attr.tobytes()) if small else id(attr)
    if isinstance(attr, tuple):
        return tuple(map(_key, attr))
    return repr(attr) if isinstance(attr, float) else attr  # 0.0 == -0.0


def _fix_for_inference(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    """What a parameter, a dropout or a running statistic is outside training."""
    if node.primitive is PARAMETER:
        return CONSTANT.bind(**node.attrs)
    return inputs[:1] if node.primitive is in_training else None


def _skip_identity(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    """The operand itself, where the node would give it back unchanged."""
    if len(inputs) != 1:
        return None
    (x,), primitive, attrs = inputs, node.primitive, node.attrs
    reshapes = primitive in (layout.reshape, layout.broadcast_to, layout.ensure_shape)
    unchanged = (
        primitive is elementwise.stop_gradient
        or (primitive is elementwise.cast and attrs["dtype"] == x.dtype)
        or (primitive is layout.permute and attrs["axes"] == tuple(range(x.ndim)))
        or (reshapes and x.type.static and x.shape == node.outputs[0].shape)
    )
    return inputs if unchanged else None


def _undone(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    if node.primitive is not layout.squeeze:
        return None
    before = inputs[0].node
    undoes = before.primitive is layout.expand_dims and before.attrs == node.attrs
    return before.inputs if undoes else None


def _fold_constants(node: Node, inputs: Sequence[Value], budget: Budget) -> Sequence[Value] | None:
    # A branch with a known index is replaced by its body as it is traced again.
    return None if node.primitive is switch else fold_node(node, inputs, budget)
