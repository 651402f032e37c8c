"""The pass that drops the elements of stacked columns that no result needs.

A walk from the results marks the elements that are read, through slices, reshapes, elementwise
work and trees. Each tensor is then rebuilt as a vector of its marked elements alone.

A tensor is null, or its row bad, where any of its parts is. So a part is dropped only if it can be
neither. A zero weight drops nothing either, since zero times NaN or infinity is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Final

import numpy as np

from bigops.analysis.constants import evaluate_node
from bigops.core.function import Function
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, constant, constant_value
from bigops.core.types import Array
from bigops.primitives.control.nulls import fill_null
from bigops.primitives.shape.indexing import gather, strided
from bigops.primitives.shape.layout import (
    concat,
    expand_dims,
    reshape,
    squeeze,
)
from bigops.primitives.trees.ensemble import tree_ensemble
from bigops.transforms.passes import Pass

_MOST_ELEMENTS: Final = 1 << 16


def without_unread_elements(function: Function, sound: Collection[Value]) -> Function:
    """`function`, reading only the parameters that matter. The `sound` are never null or bad."""
    picks = any(node.primitive in (gather, strided, tree_ensemble) for node in function.nodes)
    if not (sound and picks):
        return function
    narrowing = _Narrowing(function, sound)
    return Pass("drop unread elements", narrowing).over(function) if narrowing.read else function


class _Narrowing:
    """The rule. Positions count through a tensor's elements in row-major order."""

    def __init__(self, function: Function, sound: Collection[Value]) -> None:
        self.read: dict[Value, Array] = {}  # For what comes from a stack, a mask of its positions.
        self._sound = set(sound)
        self._origins: dict[Node, Array] = {}
        self._narrow: dict[Value, Value] = {}
        self._stacks: dict[Value, bool] = {}
        for node in function.nodes:
            self._follow(node)
        for value in function.results:
            self._mark(value)
        for node in reversed(function.nodes):
            if node.outputs and node.outputs[0] in self.read:
                for i, positions in self._sources(node):
                    self._mark(node.inputs[i], positions)
            else:
                for value in node.inputs:
                    self._mark(value, _features(node) if _is_forest(node) else slice(None))

    def _follow(self, node: Node) -> None:
        primitive, inputs = node.primitive, node.inputs
        if primitive is CONSTANT:
            self._sound.update(node.outputs)
        if not inputs or not all(map(_is_small, (*inputs, *node.outputs))):
            return
        stacked = any(value in self.read for value in inputs) or (
            primitive is concat and not self._sound.isdisjoint(inputs)
        )
        if primitive.elementwise:
            harmless = not node.can_fail
        elif stacked and (origins := _origins(node)) is not None:
            harmless, self._origins[node] = True, origins
        else:
            harmless, stacked = primitive in (expand_dims, fill_null), False
        if harmless and self._sound.issuperset(inputs):
            self._sound.update(node.outputs)
        if harmless and stacked:
            self.read[node.outputs[0]] = np.zeros(_size(node.outputs[0]), bool)

    def _mark(self, value: Value, positions: Array | slice = slice(None)) -> None:
        if value in self.read:
            self.read[value][positions] = True

    def _sources(self, node: Node) -> Iterator[tuple[int, Array]]:
        """Each operand that the marked elements of the node's result need, and its positions."""
        result: Any = node.outputs[0]
        if not len(wanted := np.flatnonzero(self.read[result])):
            return
        if node.primitive.elementwise:
            for i, value in enumerate(node.inputs):
                yield i, np.broadcast_to(_number_elements(value), result.shape).flat[wanted]
            return
        origins, moved = np.unique(self._origins[node][wanted]), _moved_operand(node)
        starts = _starts(moved)
        for i, own in enumerate(np.split(origins, np.searchsorted(origins, starts[1:]))):
            if len(own) or moved[i] not in self._sound:
                # One element is enough to pass a null or a bad row on.
                yield i, own - starts[i] if len(own) else np.zeros(1, int)

    def __call__(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if _is_forest(node) and node.inputs[0] in self.read:
            return self._forest(node, inputs[0])
        if not node.outputs or (result := node.outputs[0]) not in self.read:
            return None
        mask, narrowed = self.read[result], any(value in self._narrow for value in node.inputs)
        picks = node.primitive in (gather, strided) and self._is_stack(inputs[0])
        if not mask.any() or (mask.all() and not (narrowed or picks)):
            return None
        sources = list(self._sources(node))
        parts = [self._at(node.inputs[i], inputs[i], positions) for i, positions in sources]
        if node.primitive.elementwise:
            parts = [part if new.ndim else new for part, new in zip(parts, inputs, strict=True)]
            vector = node.primitive(*parts, **node.attrs)
        else:
            starts = _starts(_moved_operand(node))
            held = np.concatenate([positions + starts[i] for i, positions in sources])
            joined = concat(*parts, axis=0) if len(parts) > 1 else parts[0]
            vector = self._pick_elements(joined, np.searchsorted(held, self._origins[node][mask]))
        if mask.all():
            return [_shape_like(vector, result)]
        self._narrow[result] = vector
        return None  # Its copy is left unused, since every reader takes the narrow vector.

    def _forest(self, node: Node, x: Value) -> Sequence[Value] | None:
        feature, read = node.attrs["feature"], _features(node)
        if len(read) == _size(x):
            return None
        moved = np.where(feature < 0, feature, np.searchsorted(read, feature)).astype(np.int32)
        fewer = self._at(node.inputs[0], x, read)
        return [
            _shape_like(tree_ensemble(fewer, **{**node.attrs, "feature": moved}), node.outputs[0])
        ]

    def _at(self, old: Value, new: Value, positions: Array) -> Value:
        """A vector of the elements of `old` at `positions`, where `new` is its whole copy."""
        if old in self._narrow:
            held = np.flatnonzero(self.read[old])
            return self._pick_elements(self._narrow[old], np.searchsorted(held, positions))
        if (known := constant_value(new)) is not None:
            return constant(known.ravel()[positions], new.dtype)
        if new.ndim != 1:
            new = reshape(new, shape=(_size(new),)) if new.ndim else expand_dims(new, axes=(0,))
        return self._pick_elements(new, positions)

    def _pick_elements(self, vector: Value, positions: Array) -> Value:
        first, count = int(positions[0]), len(positions)
        in_a_row = np.array_equal(positions, np.arange(first, first + count))
        if in_a_row and count == _size(vector):
            return vector
        if self._is_stack(vector):
            parts = [vector.node.inputs[i] for i in positions.tolist()]
            return concat(*parts, axis=0) if count > 1 else parts[0]
        if in_a_row:
            return strided(vector, axis=0, start=first, stop=first + count, step=1)
        return gather(vector, constant(positions, "int64"), axis=0)

    def _is_stack(self, value: Value) -> bool:
        """Whether it is a vector of sound parameters, which can be read without it."""
        if value not in self._stacks:
            nodes = (part.node for part in value.node.inputs)
            self._stacks[value] = (value.node.primitive is concat and value.ndim == 1) and all(
                node.primitive is expand_dims and node.inputs[0] in self._sound for node in nodes
            )
        return self._stacks[value]


def _shape_like(vector: Value, like: Value) -> Value:
    """`vector` in the shape of `like`. A scalar is read in a way that SQL has too."""
    node = vector.node
    if vector.shape == like.shape:
        return vector
    if like.ndim:
        return reshape(vector, shape=like.shape)
    if node.primitive is expand_dims:
        return node.inputs[0]
    if node.primitive is strided and node.inputs[0].type.static:
        (position,) = range(_size(node.inputs[0]))[_bounds(node)]
        return gather(node.inputs[0], constant(position, "int64"), axis=0)
    return squeeze(vector, axes=(0,))


def _bounds(node: Node) -> slice:
    return slice(*(node.attrs[name] for name in ("start", "stop", "step")))


def _origins(node: Node) -> Array | None:
    """Where a move takes each element from, among those of its operands laid end to end."""
    if not node.primitive.moves:
        return None
    moved = _moved_operand(node)
    indices = [constant_value(value) for value in node.inputs[len(moved) :]]
    if any(index is None for index in indices):
        return None
    numbered = [
        _number_elements(value) + start for value, start in zip(moved, _starts(moved), strict=True)
    ]
    found: Any = evaluate_node(node, [*map(np.asarray, numbered), *indices])
    return found[0].ravel() if found else None


def _moved_operand(node: Node) -> Sequence[Value]:
    return node.inputs[node.primitive.moves or slice(0)]


def _starts(values: Sequence[Value]) -> Array:
    return np.cumsum([0, *map(_size, values[:-1])])


def _number_elements(value: Value) -> Array:
    shape: Any = value.shape
    return np.arange(_size(value)).reshape(shape)


def _size(value: Value) -> int:
    """The number of elements, or 0 for a ragged tensor."""
    return math.prod(size or 0 for size in value.shape)


def _is_small(value: Value) -> bool:
    # The interpreter would round the positions of bfloat16 elements, as it does all their results.
    return 0 < _size(value) <= _MOST_ELEMENTS and value.dtype != "bfloat16"


def _is_forest(node: Node) -> bool:
    """Whether the node runs trees on one vector, and they test something."""
    if node.primitive is not tree_ensemble:
        return False
    x = node.inputs[0]
    return _size(x) == x.shape[-1] and bool((node.attrs["feature"] >= 0).any())


def _features(node: Node) -> Array:
    feature = node.attrs["feature"]
    return np.unique(feature[feature >= 0])
