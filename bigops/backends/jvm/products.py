"""Matrix products. Those with constant weights go to `Dense.java`, and the rest are loops."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.data import Built
from bigops.backends.jvm.elementwise import map_template
from bigops.backends.jvm.reductions import fold_axes
from bigops.backends.jvm.tensors import (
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
from bigops.core.ir import Node
from bigops.core.types import FLOAT, Array
from bigops.primitives.math.reductions import total

_FEWEST_COLUMNS: Final = 3  # Narrower weights leave most of a vector register empty.
_FEWEST_WEIGHTS: Final = 128
_SPARE: Final = 16  # The kernel writes whole vectors.


def _suits(weights: Array | None, dtype: str) -> bool:
    if weights is None or weights.ndim != 2 or dtype not in FLOAT:
        return False
    return weights.shape[1] >= _FEWEST_COLUMNS and weights.size >= _FEWEST_WEIGHTS


def matmul(code: Code, node: Node, a: RowTensor, b: RowTensor) -> RowTensor:
    size = agree(code, a.shape[-1], b.shape[-2:][0], node, [a, b])
    if b.known is not None and _suits(b.known, b.dtype):
        return _times(code, a, b.known)
    if a.known is not None and len(b.shape) == 1 and _suits(a.known.T, a.dtype):
        return _times(code, b, a.known.T)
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
    (size, width), kind = weights.shape, f"{x.java_type.title()}Dense"
    kernel = code.constant(kind, Built(kind, [weights, np.array(weights.shape, np.int32)]))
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
