"""Matrix products. Those with constant weights go to `Dense.java`, and the rest are loops."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.data import Built
from bigops.backends.jvm.elementwise import map_template
from bigops.backends.jvm.reductions import fold_axes
from bigops.backends.jvm.tensors import (
    JAVA_TYPES,
    BatchKernel,
    Index,
    RowTensor,
    agree,
    allocate,
    broadcast_shape,
    cheap,
    dense,
    offset,
    source_index,
    store_tensor,
)
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant_value
from bigops.core.types import FLOAT, Array
from bigops.primitives.math.reductions import total

_FEWEST_COLUMNS: Final = 3  # Narrower weights leave most of a vector register empty.
_FEWEST_WEIGHTS: Final = 128
_SPARE: Final = 64  # The kernels write whole tiles.
# Below these, the weights stay in the cache anyway. A longer operand is likely to be mostly zeros.
_FEWEST_BATCH_COLUMNS: Final = 32
_FEWEST_BATCH_WEIGHTS: Final = 1 << 13
_LONGEST_BATCH_OPERAND: Final = 1 << 13
_BATCH_ROWS: Final = 96


def find_weights(node: Node) -> tuple[int, Array] | None:
    """The position of the operand that `Dense.java` would multiply, and the constant matrix."""
    left, right = map(constant_value, node.inputs)
    swapped = left.T if left is not None and node.inputs[1].ndim == 1 else None
    for at, weights in enumerate((right, swapped)):
        if weights is None or weights.ndim != 2 or node.outputs[0].dtype not in FLOAT:
            continue
        if weights.shape[1] >= _FEWEST_COLUMNS and weights.size >= _FEWEST_WEIGHTS:
            return at, weights
    return None


def gains_from_batches(node: Node, vector_api: bool) -> bool:
    size, width = found[1].shape if vector_api and (found := find_weights(node)) else (0, 0)
    large = width >= _FEWEST_BATCH_COLUMNS and size * width >= _FEWEST_BATCH_WEIGHTS
    return large and size <= _LONGEST_BATCH_OPERAND


def batch_kernel(code: Code, node: Node) -> BatchKernel:
    found = find_weights(node)
    assert found
    x: Value = node.inputs[found[0]]
    call = f"{_build_dense(code, x.dtype, found[1])}.timesAll"
    return BatchKernel(call, x, _BATCH_ROWS, spare=_SPARE)


def _build_dense(code: Code, dtype: str, weights: Array) -> str:
    kind = f"{JAVA_TYPES[dtype].title()}Dense"
    return code.constant(kind, Built(kind, [weights, np.array(weights.shape, np.int32)]))


def matmul(code: Code, node: Node, a: RowTensor, b: RowTensor) -> RowTensor:
    size = agree(code, a.shape[-1], b.shape[-2:][0], node, [a, b])
    if found := find_weights(node):
        return _times(code, (a, b)[found[0]], found[1])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    left, right = cheap(code, a) if columns else a, cheap(code, b) if rows else b

    lead = broadcast_shape(code, node, [a.shape[:-2], b.shape[:-2]], [a, b])
    rank, shape = len(lead), [*lead, *rows, *columns, size]

    def in_left(i: Index) -> Index:
        return [*source_index(i[:rank], lead, a.shape[:-2]), *i[rank : rank + len(rows)], i[-1]]

    def in_right(i: Index) -> Index:
        return [*source_index(i[:rank], lead, b.shape[:-2]), i[-1], *i[rank + len(rows) : -1]]

    terms = [left.view_as(shape, in_left), right.view_as(shape, in_right)]
    return fold_axes(code, total, map_template("{0} * {1}", a.dtype, terms), [len(shape) - 1])


def _times(code: Code, x: RowTensor, weights: Array) -> RowTensor:
    (size, width), kernel = weights.shape, _build_dense(code, x.dtype, weights)
    x, places = store_tensor(code, x), allocate(code, "int32", [size + 1]).array
    row = allocate(code, x.dtype, [width + _SPARE]).array
    assert row
    if len(x.shape) == 1:
        code.emit(f"{kernel}.times({x.array}, 0, {places}, {row});")
        return dense(x.dtype, [width], row)
    result = allocate(code, x.dtype, [*x.shape[:-1], width])
    with code.each(x.shape[:-1]) as index:
        first, to = (offset([*index, "0"], tensor.shape) for tensor in (x, result))
        code.emit(f"{kernel}.times({x.array}, {first}, {places}, {row});")
        code.emit(f"System.arraycopy({row}, 0, {result.array}, {to}, {width});")
    return result
