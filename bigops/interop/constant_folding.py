"""Shape arithmetic, worked out while importing.

Exporters compute shapes with tensor operations: Shape, Gather, Concat, Reshape. With a ragged axis
such a vector is only partly known, as in ``[1, length, 384]``. It is kept as a stack of scalars and
each operation is applied entry by entry, so that what is known stays known.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as bo
from bigops.analysis.constants import Budget, evaluate_node, fold_node
from bigops.core.errors import ModelError
from bigops.core.function import ancestors, copy
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant, constant_value, weight_name
from bigops.core.types import FLOAT, Array
from bigops.primitives.math import elementwise
from bigops.primitives.shape import layout

_MOST_FOLDED: Final = 4096  # Elements. Work on weights is left until the graph runs.
_MOST_TRACKED: Final = 32
_MOST_SCALES: Final = 5


def entries(vector: Value) -> list[Any]:
    """A small tensor's elements: Python numbers where known, and scalar values elsewhere."""
    node, known = vector.node, constant_value(vector)
    if known is not None:
        return list(known.reshape(-1).tolist())
    if not vector.ndim:
        return [vector]
    if not _small(vector, 4 * _MOST_TRACKED):
        raise ModelError(f"a list of sizes or axes must be short and fixed, but is {vector.type}")
    if node.primitive is layout.concat and vector.ndim == 1:
        return [entry for part in node.inputs for entry in entries(part)]
    if node.primitive in (layout.expand_dims, layout.reshape) and node.inputs[0].type.static:
        return entries(node.inputs[0])
    return list(bo.reshape(vector, -1) if vector.ndim > 1 else vector)


def assemble(items: Sequence[Any], dtype: str = "int64", shape: Any = None) -> Value:
    """The inverse of `entries`. The result is a vector unless `shape` says otherwise."""
    shape = (len(items),) if shape is None else shape
    if not any(isinstance(item, Value) for item in items):
        return constant(np.array(items, dtype).reshape(shape))
    if not shape:
        scalar: Value = items[0]
        return scalar
    parts = [i[None] if isinstance(i, Value) else constant(np.array([i], dtype)) for i in items]
    vector = bo.concat(parts) if len(parts) > 1 else parts[0]
    return vector if len(shape) == 1 else bo.reshape(vector, shape)


def is_size(entry: Any) -> bool:
    """Whether an entry is an axis's size, or made from such sizes so that it is not negative."""
    if not isinstance(entry, Value):
        return bool(entry >= 0)
    nodes = ancestors([entry], lambda value: value.node.primitive is layout.dim)
    return all(
        node.primitive in (elementwise.add, elementwise.multiply, elementwise.floor_divide)
        or ((known := constant_value(node.outputs[0])) is not None and (known >= 0).all())
        for node in nodes
    )


def settle(values: Sequence[Value], mark: int) -> list[Value]:
    """`values`, with the nodes made since the serial number `mark` folded where they can be."""
    env: dict[Value, Value] = {}
    for node in ancestors(values, lambda value: value.node.serial < mark):
        inputs = [env.get(value, value) for value in node.inputs]
        same = all(new is old for new, old in zip(inputs, node.inputs, strict=True))
        made = node if same else copy(node, inputs)[0].node
        env.update(
            zip(
                node.outputs,
                _fold_small(made) or _track_elements(made) or made.outputs,
                strict=True,
            )
        )
    return [env.get(value, value) for value in values]


def _small(value: Value, limit: int) -> bool:
    return value.type.static and math.prod(size or 0 for size in value.shape) <= limit


def _fold_small(node: Node) -> list[Value] | None:
    if node.primitive is layout.dim:
        size = node.inputs[0].shape[node.attrs["axis"]]
        return None if size is None else [constant(size, "int64")]
    if not node.primitive.kernel or any(constant_value(value) is None for value in node.inputs):
        return None
    if _works_on_weights(node):
        return None  # They stay weights of the graph, and `simplify` folds the node later.
    small = all(_small(value, _MOST_FOLDED) for value in (*node.inputs, *node.outputs))
    return fold_node(node, node.inputs, Budget()) if small else None


def _works_on_weights(node: Node) -> bool:
    """A short vector may be the scales of an image's axes, so arithmetic on it does not count."""
    weights = [value for value in node.inputs if weight_name(value)]
    if not weights or node.outputs[0].dtype not in FLOAT:
        return False
    short = all(value.ndim == 1 and _small(value, _MOST_SCALES) for value in weights)
    return not short or node.primitive in (layout.expand_dims, layout.reshape, elementwise.cast)


def _is_stack(value: Value) -> bool:
    """Whether `value` was put together from scalars, as shapes are and data is not."""
    primitive, parts = value.node.primitive, value.node.inputs
    if primitive is layout.reshape:
        return parts[0].node.primitive is layout.concat and _is_stack(parts[0])
    if value.ndim != 1 or not _small(value, _MOST_TRACKED):
        return False
    if primitive is layout.expand_dims:
        return value.dtype in ("int32", "int64")
    return primitive is layout.concat and any(
        constant_value(part) is not None or part.node.primitive is layout.expand_dims
        for part in parts
    )


def _box_elements(value: Value) -> Array:
    box = np.empty(len(items := entries(value)), object)
    for i, item in enumerate(items):
        box[i] = item
    return box.reshape([size or 0 for size in value.shape])


def _track_elements(node: Node) -> list[Value] | None:
    if not any(map(_is_stack, node.inputs)) or not all(
        _small(value, _MOST_TRACKED) and value.dtype not in ("string", "bytes")
        for value in (*node.inputs, *node.outputs)
    ):
        return None
    primitive, result = node.primitive, node.outputs[0]
    if primitive.elementwise:
        boxes = np.broadcast_arrays(*map(_box_elements, node.inputs))
        items = [_entry(node, group) for group in zip(*(box.flat for box in boxes), strict=True)]
    elif primitive.moves:
        moved = node.inputs[primitive.moves]
        indices: list[Any] = [constant_value(value) for value in node.inputs[len(moved) :]]
        if any(index is None for index in indices):
            return None
        found: Any = evaluate_node(node, [*map(_box_elements, moved), *indices])
        if not found:
            return None
        items = list(found[0].flat)
    else:
        return None
    return [assemble(items, result.dtype, result.shape)]


def _entry(node: Node, operands: Sequence[Any]) -> Any:
    """One entry of an elementwise node's result."""
    first = operands[0]
    if node.primitive is elementwise.where and not isinstance(first, Value):
        return operands[1 if first else 2]
    # PyTorch's `expand` tests each size against -1.
    if node.primitive is elementwise.equal:
        negative = not isinstance(operands[1], Value) and operands[1] < 0
        if negative and is_size(first):
            return False
    scalars = [assemble([e], v.dtype, ()) for e, v in zip(operands, node.inputs, strict=True)]
    made = node.primitive(*scalars, **node.attrs)
    return entries((_fold_small(made.node) or [made])[0])[0]
