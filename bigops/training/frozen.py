"""Parting what training changes from what it does not, so that the latter is computed once.

A function here takes shared arguments, such as the weights, and then a row's inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Final

from bigops.core.function import Function, inline, substitute
from bigops.core.ir import Node, Value
from bigops.core.leaves import placeholder
from bigops.core.types import TensorType, numpy_dtype
from bigops.primitives.dataset.over_rows import reduces_rows
from bigops.training.tables import dependents
from bigops.transforms.simplify import simplify

# Given a function of a row's inputs, gives it with its ``bo.rows`` values fixed.
Freeze = Callable[[Function], Function]

_RAGGED_SIZE: Final = 16  # A guess at a ragged axis, for comparing sizes.
# A value that is quick to compute is stored unless it is wider than this, and that many times as
# wide as what it is made from. So a one-hot vector is stored as its id.
_NARROW_BYTES: Final = 256
_MOST_WIDENING: Final = 4


def elements(value: Value) -> int:
    """About how many one row has."""
    return math.prod(_RAGGED_SIZE if size is None else size for size in value.shape)


def _frontier(function: Function, changing: Collection[Value]) -> list[Value]:
    """The values that never change, and that are results or feed a value that does."""
    moving = dependents(function, changing)
    read = [v for node in function.nodes if node.outputs[0] in moving for v in node.inputs]
    return list(dict.fromkeys(v for v in (*read, *function.results) if v not in moving))


def settle_dataset_values(function: Function, inputs: Sequence[Value], freeze: Freeze) -> Function:
    """`function`, with the ``bo.rows`` values that depend on `inputs` alone computed."""
    changing = set(function.params) - set(inputs)
    while True:  # A branch that the driver has decided may bring further ones to light.
        reduced = [v for node in function.nodes if reduces_rows(node) for v in node.outputs]
        waiting = dependents(function, reduced)
        fixed = [value for value in _frontier(function, changing) if value in waiting]
        if not fixed:
            return function
        known = freeze(Function(tuple(inputs), tuple(fixed)))
        function = substitute(function, dict(zip(fixed, inline(known, inputs), strict=True)))
        if any(map(reduces_rows, known.nodes)):
            return function  # Running it will name the reduction that is out of reach.


@dataclass(frozen=True)
class Parted:
    """`frozen` makes a block's columns from a row's inputs, and `live` does the rest."""

    frozen: Function
    live: Function


def split_frozen(function: Function, inputs: Sequence[Value], extra: Sequence[Value]) -> Parted:
    """In `live`, the columns take the place of `inputs`. The first columns are those of `extra`."""
    changing = set(function.params) - set(inputs)
    stored = _worth_storing(function, _frontier(function, changing), dependents(function, inputs))
    frozen = simplify(Function(tuple(inputs), (*extra, *stored)))
    # Equal values have become one, and are stored once.
    first, rest = frozen.results[: len(extra)], dict.fromkeys(frozen.results[len(extra) :])
    results = (*first, *(value for value in rest if value not in set(first)))
    columns = [placeholder(TensorType(v.dtype, v.shape)) for v in results]
    column_of = dict(reversed(list(zip(results, columns, strict=True))))
    read = {v: column_of[r] for v, r in zip(stored, frozen.results[len(extra) :], strict=True)}

    def rule(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if not any(value in read for value in node.outputs):
            return None
        return [read.get(value, value) for value in node.outputs]

    start = next(i for i, p in enumerate(function.params) if p not in changing)
    params = (*function.params[:start], *columns, *function.params[start + len(inputs) :])
    args = [read.get(param, param) for param in function.params]
    live = Function(params, tuple(inline(function, args, lambda: rule)))
    return Parted(frozen.returning(results), live)


def _worth_storing(function: Function, frontier: Sequence[Value], own: set[Value]) -> list[Value]:
    """`own` are the values that come from a row. Constants stay where they are."""

    def nbytes(value: Value) -> int:
        return 0 if value.type.shared else elements(value) * numpy_dtype(value.dtype).itemsize

    cost = {param: nbytes(param) for param in function.params}
    remade: set[Value] = set()
    for node in function.nodes:
        cost.update((value, nbytes(value)) for value in node.outputs)
        if node.primitive.elementwise or node.primitive.moves:
            (value,), sources = node.outputs, sum(cost[v] for v in node.inputs)
            if cost[value] > max(_NARROW_BYTES, _MOST_WIDENING * sources):
                cost[value] = sources
                remade.add(value)
    found, waiting = dict[Value, None](), list(frontier)
    for value in waiting:
        if value not in found and value in own:
            found[value] = None
            waiting += value.node.inputs if value in remade else ()
    return [value for value in found if value not in remade]
