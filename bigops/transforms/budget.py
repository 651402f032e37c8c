"""A bound on constant folding, so that a few nodes cannot take hours or gigabytes to simplify."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Final

from bigops.core.columns import Column, Pieces
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.ir import Node
from bigops.core.leaves import CONSTANT, PARAMETER
from bigops.core.types import Array, TensorType

MOST_GROWTH: Final = 1 << 16  # Elements that folding a node may add to what has to be shipped.
_STEP: Final = 512  # The cost of running any node, in elements.
_FREE: Final = 1 << 24
_PASSES: Final = 32  # How often folding may go over a graph's own nodes and constants.


class TooCostly(Exception):
    """The node is left for run time."""


class ConstantBatch(Batch):
    """One row of constants, which computes no more than is in proportion to `function`."""

    def __init__(self, function: Function) -> None:
        super().__init__(1, {})
        nodes = list(function.walk())
        leaves = {node for node in nodes if node.primitive in (CONSTANT, PARAMETER)}
        held = sum(node.attrs["value"].size + _characters(node.attrs["value"]) for node in leaves)
        self._left = _FREE + _PASSES * (held + _STEP * len(nodes))

    def _spend(self, elements: int) -> None:
        if elements > self._left:
            raise TooCostly
        self._left -= elements

    def run(self, function: Function, args: Sequence[Column]) -> list[Column]:
        self._spend(_STEP)  # A loop's body may have no nodes.
        return super().run(function, args)

    def apply(self, node: Node, columns: Sequence[Column]) -> Sequence[Column]:
        arrays = [column for column in columns if not isinstance(column, Pieces)]
        computes = node.primitive.kernel and arrays and len(arrays) == len(columns)
        made = _elements_made(node, arrays) if computes else 0
        if made > sum(array.size for array in arrays) + MOST_GROWTH:
            raise TooCostly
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
