"""Tree ensembles, as the tables that `Forest.java` walks."""

from __future__ import annotations

import numpy as np

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.data import Built
from bigops.backends.jvm.tensors import RowTensor, allocate, offset, stored
from bigops.core.ir import Node
from bigops.primitives.trees import COMBINE, Forest, shortage


def tree_ensemble(code: Code, node: Node, x: RowTensor) -> RowTensor:
    forest, kind = Forest(**node.attrs), f"{x.java_type.title()}Forest"
    if isinstance(x.shape[-1], str):
        short = f"{x.shape[-1]} < {forest.features}"
        code.fail_if(short, f"tree_ensemble: {shortage(forest, '{}')}", x.shape[-1])
    kernel, x = code.constant(kind, Built(kind, _tables(forest))), stored(code, x)
    result = allocate(code, x.dtype, [*x.shape[:-1], forest.width])
    with code.each(x.shape[:-1]) as index:
        first, to = (offset([*index, "0"], tensor.shape) for tensor in (x, result))
        code.emit(f"{kernel}.score({x.array}, {first}, {result.array}, {to});")
    return result


def _tables(forest: Forest) -> list[object]:
    sizes = [forest.values.shape[1], forest.width, list(COMBINE).index(forest.combine)]
    return [
        *(forest.roots, forest.feature, forest.threshold, forest.equality, forest.missing),
        *(forest.children, forest.values, forest.column),
        np.zeros((len(forest.feature), 2), np.int32) if forest.sets is None else forest.sets,
        np.zeros(0, bool) if forest.members is None else forest.members,
        np.array(sizes, np.int32),
    ]
