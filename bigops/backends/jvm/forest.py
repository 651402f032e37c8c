"""Tree ensembles, as calls of `Forest.java`."""

from __future__ import annotations

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.forest_tables import fits, tables
from bigops.backends.jvm.tensors import RowTensor, allocate, offset, store_tensor
from bigops.core.ir import Node
from bigops.primitives.trees.ensemble import Forest, shortage


def takes(node: Node) -> bool:
    return fits(Forest(**node.attrs))


def tree_ensemble(code: Code, node: Node, x: RowTensor) -> RowTensor:
    forest, kind = Forest(**node.attrs), f"{x.java_type.title()}Forest"
    if isinstance(x.shape[-1], str):
        short = f"{x.shape[-1]} < {forest.features}"
        code.fail_if(short, f"tree_ensemble: {shortage(forest, '{}')}", x.shape[-1])
    kernel = code.keep(kind, f"new {kind}((Object[]) {code.data(tables(forest))})")
    x = store_tensor(code, x)
    result = allocate(code, x.dtype, [*x.shape[:-1], forest.width])
    with code.each(x.shape[:-1]) as index:
        first, to = (offset([*index, "0"], tensor.shape) for tensor in (x, result))
        code.emit(f"{kernel}.score({x.array}, {first}, {result.array}, {to});")
    return result
