"""Which columns a graph looks up among fixed keys, as a model does with its categories."""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

import numpy as np

from bigops.core.function import Function, ancestors
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant_value
from bigops.core.types import Array
from bigops.primitives import indexing, nulls, shapes
from bigops.primitives.lookup import position_in

# The origin of an element is the number of the one column that it is computed from, or:
_FIXED: Final = -1
_MIXED: Final = -2
_MOST_ELEMENTS: Final = 1 << 20
_MOVING: Final = (
    shapes.concat,
    shapes.ensure_shape,
    shapes.expand_dims,
    shapes.permute,
    shapes.reshape,
    shapes.squeeze,
    indexing.gather,
    indexing.strided,
)


@dataclass(frozen=True)
class Categories:
    """What a graph looks a column up in, and whether a row's value is in none of those lists."""

    keys: list[Array]
    unseen: Value


def categories(function: Function, columns: Mapping[Value, Array]) -> dict[int, Categories]:
    """By column. `columns` numbers the column of each element of some of the inputs."""
    lookups = [node for node in function.nodes if node.primitive is position_in]
    origins = dict(columns)
    for node in ancestors((node.inputs[0] for node in lookups), origins.__contains__):
        if (found := _traced(node, origins)) is not None:
            origins[node.outputs[0]] = found
    keys, tests = defaultdict(list), defaultdict(list)
    for node in (node for node in lookups if node.inputs[0] in origins):
        numbers = origins[node.inputs[0]]
        counts = Counter(numbers.flat)
        for at, number in np.ndenumerate(numbers):
            if number >= 0 and counts[number] == 1:
                position = node.outputs[0][at] if at else node.outputs[0]
                keys[int(number)].append(node.attrs["keys"])
                tests[int(number)].append(position == len(node.attrs["keys"]))
    return {n: Categories(keys[n], functools.reduce(operator.and_, tests[n])) for n in sorted(keys)}


def _traced(node: Node, origins: Mapping[Value, Array]) -> Array | None:
    """The origins of the node's result, if it keeps its operands' elements apart."""
    shape = [-1 if size is None else size for size in node.outputs[0].shape]
    if -1 in shape or np.prod(shape, dtype=float) > _MOST_ELEMENTS:
        return None
    if node.outputs[0].type.shared:
        return np.full(shape, _FIXED)
    if node.primitive in _MOVING:
        count = len(node.inputs) if node.primitive is shapes.concat else 1
        given = [*map(origins.get, node.inputs[:count]), *map(constant_value, node.inputs[count:])]
        if any(array is None for array in given):
            return None
        assert node.primitive.kernel
        moved: Array = node.primitive.kernel(*(np.asarray(a)[None] for a in given), **node.attrs)
        return np.asarray(moved[0])
    by_element = node.primitive.elementwise or node.primitive is nulls.fill_null
    if not (by_element or (node.primitive is nulls.is_null and not node.inputs[0].ndim)):
        return None
    merged = np.full(shape, _FIXED)
    for other in (origins.get(value, np.array(_MIXED)) for value in node.inputs):
        agreed = np.where((other == _FIXED) | (other == merged), merged, _MIXED)
        merged = np.where(merged == _FIXED, other, agreed)
    return merged
