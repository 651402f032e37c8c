"""Which columns a graph looks up among fixed keys, as a model does with its categories."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops.core.function import Function, ancestors
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant_value
from bigops.core.types import Array
from bigops.primitives.control import flow, nulls
from bigops.primitives.math import elementwise
from bigops.primitives.shape.lookup import position_in

# The origin of an element is the number of the one column that it is computed from, or:
_FIXED: Final = -1
_MIXED: Final = -2
_MOST_ELEMENTS: Final = 1 << 20


@dataclass(frozen=True)
class Categories:
    """What a graph looks a column up in, and whether a row's value is in none of those lists."""

    keys: list[Array]
    unseen: Value


def number_elements(columns: Mapping[Value, Sequence[int]]) -> dict[Value, Array]:
    """The column of each element, for the inputs that have a column for each."""
    shapes: dict[Value, Any] = {x: x.shape for x in columns if x.type.static}
    whole = (x for x, shape in shapes.items() if math.prod(shape) == len(columns[x]))
    return {x: np.reshape(columns[x], shapes[x]) for x in whole}


def find_known_strings(function: Function, columns: Mapping[Value, Array]) -> dict[int, list[str]]:
    """By column, the strings that it is looked up among or compared with, in branches too."""
    known: dict[int, list[str]] = defaultdict(list)
    for numbers, keys in _find_keys(function, columns):
        for number in set(numbers.flat) - {_FIXED, _MIXED}:
            known[int(number)] += keys.ravel().tolist()
    return dict(known)


def _find_keys(function: Function, columns: Mapping[Value, Array]) -> Iterator[tuple[Array, Array]]:
    tests = (position_in, elementwise.equal, elementwise.not_equal, flow.switch)
    nodes = [node for node in function.nodes if node.primitive in tests]
    origins = _trace_origins([x for n in nodes for x in n.inputs if x.dtype == "string"], columns)
    for node in nodes:
        if node.primitive is flow.switch:
            for branch in node.attrs["branches"]:
                pairs = zip(branch.params, node.inputs[1:], strict=True)
                yield from _find_keys(branch, {p: origins[x] for p, x in pairs if x in origins})
        elif node.inputs[0].dtype == "string":
            lists = [node.attrs.get("keys"), *map(constant_value, node.inputs)]
            for numbers in (origins[x] for x in node.inputs if x in origins):
                yield from ((numbers, np.asarray(keys)) for keys in lists if keys is not None)


def _trace_origins(values: Sequence[Value], columns: Mapping[Value, Array]) -> dict[Value, Array]:
    origins = dict(columns)
    for node in ancestors(values, origins.__contains__):
        if (found := _trace_node(node, origins)) is not None:
            origins[node.outputs[0]] = found
    return origins


def categories(function: Function, columns: Mapping[Value, Array]) -> dict[int, Categories]:
    """By column. `columns` numbers the column of each element of some of the inputs."""
    lookups = [node for node in function.nodes if node.primitive is position_in]
    origins = _trace_origins([node.inputs[0] for node in lookups], columns)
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


def _trace_node(node: Node, origins: Mapping[Value, Array]) -> Array | None:
    """The origins of the node's result, if it keeps its operands' elements apart."""
    shape = [-1 if size is None else size for size in node.outputs[0].shape]
    if -1 in shape or np.prod(shape, dtype=float) > _MOST_ELEMENTS:
        return None
    if node.outputs[0].type.shared:
        return np.full(shape, _FIXED)
    if node.primitive.moves:
        count = len(node.inputs[node.primitive.moves])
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
