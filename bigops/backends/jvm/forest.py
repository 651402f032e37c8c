"""Tree ensembles, as calls of `Forest.java`."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.forest_tables import fits, tables
from bigops.backends.jvm.tensors import (
    JAVA_TYPES,
    BatchKernel,
    RowTensor,
    allocate,
    offset,
    store_tensor,
)
from bigops.core.ir import Node
from bigops.primitives.trees.ensemble import Forest, shortage

_FEWEST_BATCH_TREES: Final = 8
_TESTED_ROWS: Final = 512
_WALKED_ROWS: Final = 4096  # Each batch reads all the trees again.


def takes(node: Node) -> bool:
    return fits(Forest(**node.attrs))


def gains_from_batches(node: Node, vector_api: bool) -> bool:
    return len(node.attrs["roots"]) >= _FEWEST_BATCH_TREES


def batch_kernel(code: Code, node: Node) -> BatchKernel:
    kernel, in_blocks = _build_forest(code, node, for_batches=True)
    slot_bytes = 8 * len(np.unique(node.attrs["feature"]))
    rows = _TESTED_ROWS if in_blocks else _WALKED_ROWS
    return BatchKernel(f"{kernel}.scoreAll", node.inputs[0], rows, slot_bytes)


def _build_forest(code: Code, node: Node, for_batches: bool) -> tuple[str, bool]:
    kind = f"{JAVA_TYPES[node.inputs[0].dtype].title()}Forest"
    items, in_blocks = tables(Forest(**node.attrs), for_batches)
    rows = "rows" if for_batches else 1
    return code.keep(kind, f"new {kind}((Object[]) {code.data(items)}, {rows})"), in_blocks


def tree_ensemble(code: Code, node: Node, x: RowTensor) -> RowTensor:
    forest = Forest(**node.attrs)
    if isinstance(x.shape[-1], str):
        short = f"{x.shape[-1]} < {forest.features}"
        code.fail_if(short, f"tree_ensemble: {shortage(forest, '{}')}", x.shape[-1])
    kernel, _ = _build_forest(code, node, for_batches=False)
    x = store_tensor(code, x)
    result = allocate(code, x.dtype, [*x.shape[:-1], forest.width])
    with code.each(x.shape[:-1]) as index:
        first, to = (offset([*index, "0"], tensor.shape) for tensor in (x, result))
        code.emit(f"{kernel}.score({x.array}, {first}, {result.array}, {to});")
    return result
