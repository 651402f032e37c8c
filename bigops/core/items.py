"""Running a node on the items of all ragged rows at once, whatever their lengths.

A node is itemwise if each item on the first axis of its results comes from the same item of its
operands. Its kernel then takes each item for a row of length one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, Offsets, Pieces, Ragged, pick
from bigops.core.ir import Node, Value
from bigops.core.types import Array, TensorType

_MOST_REPEATED: Final = 4  # Times an item's size. A larger operand is not copied for each item.


def has_items(x: Value | TensorType) -> bool:
    """Whether its first axis is ragged, and no other."""
    return x.shape[:1] == (None,) and None not in x.shape[1:]


def along_fixed_axes(*types: TensorType, **attrs: Any) -> bool:
    """The `itemwise` rule of a primitive that treats all axes alike but its `axis` or `axes`."""
    axes = attrs.get("axes", [attrs.get("axis")])
    return all(x.shape[axis] is not None for x in types for axis in axes)


def keeps_items(node: Node) -> bool:
    """Whether each item on the results' one ragged axis comes from the same one of the operands."""
    ragged = [x.shape for x in node.inputs if not x.type.static]
    shapes = [*ragged, *(y.shape for y in node.outputs)]
    if not ragged or any(shape.count(None) != 1 for shape in shapes):
        return False
    primitive, types = node.primitive, [value.type for value in node.inputs]
    if primitive.elementwise:  # Broadcasting counts the axes from the end.
        return len({shape.index(None) - len(shape) for shape in shapes}) == 1
    return bool(primitive.itemwise and primitive.itemwise(*types, **node.attrs))


def is_itemwise(node: Node) -> bool:
    """Whether it keeps items that lie on the first axis, and has a kernel to take them."""
    given = [x for x in node.inputs if not x.type.static]
    in_front = all(map(has_items, (*given, *node.outputs)))
    return in_front and bool(node.primitive.kernel) and keeps_items(node)


def reduces_items(node: Node) -> bool:
    """Whether its primitive's `segments` kernel is for it."""
    return bool(node.primitive.segments) and has_items(node.inputs[0]) and not is_itemwise(node)


def spread_items(
    values: Sequence[Value], columns: Sequence[Column], may_fail: bool
) -> tuple[Offsets, list[Array]] | None:
    """The columns with a row for each item, or None if their rows do not line up so."""
    ragged = [column for column in columns if isinstance(column, Ragged)]
    offsets, arrays = ragged[0].offsets, []
    # A row without items may still be bad, for a divisor or an index of its own.
    if may_fail and len(ragged) < len(columns) and not offsets.lengths.all():
        return None
    most = _MOST_REPEATED * max(math.prod(column.values.shape[1:]) for column in ragged)
    for value, column in zip(values, columns, strict=True):
        if isinstance(column, Ragged) and offsets.equals(column.offsets):
            arrays.append(column.values[:, None])
            continue
        if not value.type.static:
            return None
        if not isinstance(column, Pieces):
            data = pick(column, offsets.rows)
        elif len(column.parts) == 1 and np.array_equal(column.parts[0][0], offsets.rows):
            data = column.parts[0][1]
        else:
            return None
        if len(data) > 1 and math.prod(data.shape[1:]) > most:
            return None
        arrays.append(data if len(data) == 1 else data.repeat(offsets.lengths, 0))
    return offsets, arrays


def gather_items(results: Any, offsets: Offsets) -> list[Column] | None:
    """The inverse of `spread_items`. None unless `results` are an array for every item."""
    if not isinstance(results, Sequence):
        return None
    if not all(isinstance(x, np.ndarray) and len(x) == offsets.bounds[-1] for x in results):
        return None
    return [Ragged(result[:, 0], offsets) for result in results]
