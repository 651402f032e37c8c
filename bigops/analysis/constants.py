"""The one evaluator of constants, for importers, passes and the driver."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from bigops.core.columns import NULL, Column, Pieces
from bigops.core.errors import GraphError
from bigops.core.function import Function, ancestors, walk
from bigops.core.interpreter import Batch
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, NULL_CONSTANT, PARAMETER, constant, constant_value, null
from bigops.core.types import Array, TensorType

_MOST_GROWTH: Final = 1 << 16  # Elements that folding a node may add to what has to be shipped.
_STEP: Final = 512  # The cost of running any node, in elements.
_FREE: Final = 1 << 24
_PASSES: Final = 32  # How often folding may go over a graph's own nodes and constants.


class _TooCostly(Exception):
    """The node is left for run time."""


class Budget(Batch):
    """One row that computes no more than is in proportion to `function`.

    Without it, a few nodes of a file could take hours or gigabytes to fold.
    """

    def __init__(self, function: Function | None = None) -> None:
        super().__init__(1, {})
        nodes = list(function.walk()) if function else []
        leaves = {node for node in nodes if node.primitive in (CONSTANT, PARAMETER)}
        held = sum(node.attrs["value"].size + _characters(node.attrs["value"]) for node in leaves)
        self._left = _FREE + _PASSES * (held + _STEP * len(nodes))

    def _spend(self, elements: int) -> None:
        if elements > self._left:
            raise _TooCostly
        self._left -= elements

    def run(self, function: Function, args: Sequence[Column]) -> list[Column]:
        self._spend(_STEP)  # A loop's body may have no nodes.
        return super().run(function, args)

    def apply(self, node: Node, columns: Sequence[Column]) -> Sequence[Column]:
        arrays = [column for column in columns if not isinstance(column, Pieces)]
        computes = node.primitive.kernel and arrays and len(arrays) == len(columns)
        made = _elements_made(node, arrays) if computes else 0
        if made > sum(array.size for array in arrays) + _MOST_GROWTH:
            raise _TooCostly
        self._spend(_STEP + made)
        results = super().apply(node, columns)
        if computes:
            self._spend(sum(_characters(c) for c in results if not isinstance(c, Pieces)))
        return results


def _characters(array: Array) -> int:
    return sum(map(len, array.flat)) if array.dtype == object else 0


def _elements_made(node: Node, arrays: Sequence[Array]) -> int:
    """The size of a node's results, before it runs. Sizes that are operands count as factors."""
    types = [TensorType(v.dtype, a.shape[1:]) for v, a in zip(node.inputs, arrays, strict=True)]
    given = arrays[node.primitive.uniform] if node.primitive.uniform else ()
    factor = math.prod(abs(int(size)) for array in given for size in array.flat)
    shapes = (result.shape for result in node.primitive.infer(types, node.attrs))
    return factor * sum(math.prod(filter(None, shape)) for shape in shapes)


def evaluate_node(
    node: Node, operands: Sequence[Array | None], budget: Budget | None = None
) -> Sequence[Column] | None:
    """The node's results as columns of one row, on that row's `operands`, where None is null.

    A node that fails or costs too much gives None. It is left for run time, where it may be in a
    branch that no row takes.
    """
    batch = budget or Batch(1)
    batch.errors = {}
    try:
        with np.errstate(all="ignore"):
            results = batch.apply(node, [NULL if a is None else a[None] for a in operands])
    except (_TooCostly, GraphError, MemoryError):
        return None
    return None if batch.errors else results


def fold_node(node: Node, inputs: Sequence[Value], budget: Budget) -> list[Value] | None:
    """The node's results as constants, if `inputs` are constants and the results no burden."""
    if not inputs or any(v.node.primitive not in (CONSTANT, NULL_CONSTANT) for v in inputs):
        return None
    if not all(found.primitive.pure for found in walk([node])):
        return None
    arrays = [constant_value(value) for value in inputs]
    if (results := evaluate_node(node, arrays, budget)) is None:
        return None
    given = sum(array.size for array in arrays if array is not None)
    if sum(r.size for r in results if not isinstance(r, Pieces)) > given + _MOST_GROWTH:
        return None
    return list(map(as_constant, results, node.outputs))


def compute_constants(values: Sequence[Value]) -> list[Value]:
    """Values that need no row, as constants, at any cost. A failure raises BadRowError."""
    if all(node.primitive is CONSTANT for node in ancestors(values)):
        return list(values)
    return list(map(as_constant, Batch(1).run(Function((), tuple(values)), []), values))


def as_constant(column: Column, like: Value) -> Value:
    """The first row of a column, as a constant of the dtype of `like`."""
    if isinstance(column, Pieces):
        return null(like.type)
    return constant(np.array(column[0, ...], order="C"), like.dtype)
