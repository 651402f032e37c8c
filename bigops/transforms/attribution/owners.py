"""Which features each element of each value depends on.

The elements of a function's parameters are its features, numbered in order. A ragged parameter is
one feature. An owner is a feature, a small group of them, NOBODY or MANY.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any, Final

import numpy as np

from bigops.core.function import Function
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant_value
from bigops.core.types import Array
from bigops.primitives.control.nulls import fill_null
from bigops.primitives.shape import indexing, layout
from bigops.primitives.shape.lookup import position_in
from bigops.primitives.trees.ensemble import tree_ensemble

NOBODY: Final = -1
MANY: Final = -2
LARGEST_GROUP: Final = 8
_MOST_NEW_GROUPS: Final = 1 << 12  # At one node.


def size_of(value: Value) -> int:
    return math.prod(size or 0 for size in value.shape) if value.type.static else 1


class Owners:
    """`count` features. The numbers after them stand for groups."""

    def __init__(self, function: Function) -> None:
        self.count = 0
        self._groups: list[frozenset[int]] = []
        self._numbers: dict[frozenset[int], int] = {}
        # An array with no axes stands for all the value's elements.
        self._of: dict[Value, Array] = {}
        for param in function.params:
            shape: Any = param.shape if param.type.static else ()
            self._of[param] = self.count + np.arange(size_of(param)).reshape(shape)
            self.count += size_of(param)
        for node in function.nodes:
            found = np.asarray(self._infer(node))
            if found.size and found.min() == found.max():
                found = np.asarray(found.flat[0])
            self._of.update(dict.fromkeys(node.outputs, found))

    def of(self, value: Value) -> Array:
        """The owner of each element of a value of fixed shape."""
        shape: Any = value.shape
        return np.broadcast_to(self._of[value], shape)

    def members(self, owner: int) -> frozenset[int]:
        if owner >= self.count:
            return self._groups[owner - self.count]
        return frozenset([owner] if owner >= 0 else [])

    def constant(self, value: Value) -> bool:
        return bool((self._of[value] == NOBODY).all())

    def separate(self, value: Value) -> bool:
        """Whether no element depends on more than one feature."""
        return bool(((self._of[value] >= NOBODY) & (self._of[value] < self.count)).all())

    def _infer(self, node: Node) -> Array | int:
        varying = [self._of[value] for value in node.inputs if not self.constant(value)]
        primitive = node.primitive
        if not varying:
            return NOBODY
        if primitive is tree_ensemble:
            return MANY
        if primitive.elementwise or primitive in (position_in, fill_null):
            static = node.outputs[0].type.static
            if static or not any(found.ndim for found in varying):
                return reduce(self._join_owners, varying)
        if primitive.moves and node.static:
            moved = self._move_owners(node)
            if moved is not None:
                return moved
        distinct = np.unique(np.concatenate([found.reshape(-1) for found in varying]))
        return (
            int(distinct[-1]) if (distinct != NOBODY).sum() == 1 and distinct[0] != MANY else MANY
        )

    def _move_owners(self, node: Node) -> Array | None:
        first, *others = node.inputs
        if node.primitive is layout.concat:
            operands: list[Any] = list(map(self.of, node.inputs))
        elif node.primitive is indexing.gather and self.constant(first):
            owners = reduce(self._join_owners, map(self.of, others))
            return owners[(..., *[None] * (first.ndim - node.attrs["axis"] - len(others)))]
        elif not self._of[first].ndim and all(map(self.constant, others)):
            return self._of[first]
        else:
            operands = [self.of(first), *map(constant_value, others)]
        if any(operand is None for operand in operands) or not node.primitive.kernel:
            return None
        moved: Array = node.primitive.kernel(*(a[None] for a in operands), **node.attrs)[0]
        return moved

    def _join_owners(self, a: Array, b: Array) -> Array:
        a, b = np.broadcast_arrays(a, b)
        joined = np.where((a == b) | (b == NOBODY), a, np.where(a == NOBODY, b, MANY))
        differ = (a != b) & (a >= 0) & (b >= 0)
        if 0 < differ.sum() <= _MOST_NEW_GROUPS:
            pairs = zip(a[differ].tolist(), b[differ].tolist(), strict=True)
            joined[differ] = [self._group(self.members(i) | self.members(j)) for i, j in pairs]
        return joined

    def _group(self, members: frozenset[int]) -> int:
        if len(members) > LARGEST_GROUP:
            return MANY
        if members not in self._numbers:
            self._numbers[members] = self.count + len(self._groups)
            self._groups.append(members)
        return self._numbers[members]
