"""Turning like work on many scalar columns into work on one vector, for a back end that pays for
each node. Every element gets the same operations in the same order, so no result changes.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from bigops.core.function import Function, copy
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant, constant_value, placeholder
from bigops.core.types import FLOAT, TEXT, TensorType
from bigops.primitives.math.elementwise import add
from bigops.primitives.math.reductions import cumsum
from bigops.primitives.shape.indexing import gather
from bigops.primitives.shape.layout import concat, expand_dims


def vectorise_scalars(function: Function) -> tuple[Function, list[list[Value]]]:
    """The function with a parameter for each group of its own: several scalars, or any one."""
    groups: dict[Hashable, list[Value]] = {}
    for param in function.params:
        alone = param.ndim or param.dtype in TEXT or param.type.shared
        groups.setdefault(id(param) if alone else param.dtype, []).append(param)
    lanes, params = _Lanes(), []
    for first, *others in groups.values():
        params.append(placeholder(TensorType(first.dtype, (len(others) + 1,))) if others else first)
        lanes.place([first, *others], params[-1])
    for nodes in _group_by_depth(function):
        like: dict[Hashable, list[Node]] = {}
        for node in nodes:
            like.setdefault(lanes.describe(node), []).append(node)
        for group in like.values():
            lanes.copy(group)
    results = tuple(lanes.copies[value] for value in function.results)
    return Function(tuple(params), results), list(groups.values())


def _group_by_depth(function: Function) -> list[list[Node]]:
    depths: dict[Node, int] = {}
    levels: dict[int, list[Node]] = {}
    for node in function.nodes:
        depths[node] = max((depths.get(x.node, 0) + 1 for x in node.inputs), default=0)
        levels.setdefault(depths[node], []).append(node)
    return [levels[depth] for depth in sorted(levels)]


class _Lanes:
    """Each value's copy and, for a scalar that lies in a vector, its place there."""

    def __init__(self) -> None:
        self.copies: dict[Value, Value] = {}
        self._places: dict[Value, tuple[Value, int]] = {}
        self._sums: dict[
            Value, tuple[Value, Value, int]
        ] = {}  # A start, and a vector up to a lane.

    def place(self, values: Sequence[Value], made: Value) -> None:
        if len(values) == 1:
            self.copies[values[0]] = made
            return
        for i, value in enumerate(values):
            self.copies[value], self._places[value] = _pick(made, i), (made, i)

    def describe(self, node: Node) -> Hashable:
        """What the nodes that can become one have in common."""
        if not node.primitive.elementwise or any(x.ndim for x in node.inputs):
            return node
        if not all(x in self._places or constant_value(x) is not None for x in node.inputs):
            return node
        sources = [id(self._places[x][0]) if x in self._places else x.dtype for x in node.inputs]
        return (node.primitive, repr(node.attrs), *sources)

    def copy(self, nodes: Sequence[Node]) -> None:
        node = nodes[0]
        if len(nodes) > 1:
            operands = map(self._stack, zip(*(each.inputs for each in nodes), strict=True))
            self.place([each.outputs[0] for each in nodes], node.primitive(*operands, **node.attrs))
            return
        made = self._extend_sum(node) or copy(node, [self.copies[x] for x in node.inputs])
        self.copies.update(zip(node.outputs, made, strict=True))

    def _stack(self, values: Sequence[Value]) -> Value:
        if values[0] not in self._places:
            return constant(np.stack(list(map(constant_value, values))), values[0].dtype)  # type: ignore[arg-type]
        vector, lanes = self._places[values[0]][0], [self._places[x][1] for x in values]
        return vector if lanes == list(range(vector.shape[0] or 0)) else _pick(vector, lanes)

    def _extend_sum(self, node: Node) -> list[Value] | None:
        """The result of a node that adds a vector's last lane to a running sum of the others."""
        if node.primitive is not add or node.inputs[1] not in self._places:
            return None
        before, (vector, lane) = node.inputs[0], self._places[node.inputs[1]]
        start, summed, last = self._sums.get(before, (before, vector, -1))
        if not lane:
            start = before
        elif summed is not vector or last != lane - 1:
            return None
        self._sums[node.outputs[0]] = (start, vector, lane)
        # A long sum of narrower floats would be widened, and so rounded otherwise.
        if before.ndim or lane + 1 != vector.shape[0] or vector.dtype in {*FLOAT} - {"float64"}:
            return None
        terms = concat(expand_dims(self.copies[start], axes=(0,)), vector, axis=0)
        return [_pick(cumsum(terms, axis=0), lane + 1)]


def _pick(vector: Value, lanes: int | list[int]) -> Value:
    return gather(vector, constant(lanes, "int64"), axis=0)
