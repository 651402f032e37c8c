"""Sums over a batch's rows that never build the rows' own terms.

A pooled value holds a sum on one row of the batch and is null on the others. That breaks row
independence, so it is only ever made on the way to ``bo.rows.sum``, which cannot tell. It passes
through branches and loops like any other value, and through anything linear with shared factors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

import numpy as np

from bigops.core.columns import NULL, Column, Pieces, expand, groups, merge, pieces
from bigops.core.errors import GraphError
from bigops.core.interpreter import Batch
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import constant_value
from bigops.core.types import FLOAT, Array, TensorType, generalise, same_dtype
from bigops.primitives.math import elementwise, reductions
from bigops.primitives.math.matmul import matmul
from bigops.primitives.shape import indexing, layout

_LINEAR: Final = (
    elementwise.negative,
    reductions.total,
    layout.expand_dims,
    layout.permute,
    layout.reshape,
    layout.squeeze,
)


def _on_one_row(totals: Iterable[Array], size: int) -> tuple[Column]:
    total = None
    for part in totals:
        if total is not None and total.shape != part.shape:
            raise GraphError("bo.rows.sum works element by element, but rows differ in shape.")
        total = part if total is None else total + part
    return (NULL if total is None else merge([(np.zeros(1, np.intp), total[None])], size),)


def total_of_rows(data: Array, count: int) -> Array:
    """The sum of `count` rows, which `data` holds or, with a leading axis of 1, stands for."""
    if len(data) == 1:
        return data[0, ...] if count == 1 else np.asarray(data[0] * count)
    if data.dtype == np.float16:
        return np.asarray(data.sum(0, np.float32), np.float16)
    # BLAS is several times quicker than a reduction over the first axis.
    return (np.ones(count, data.dtype) @ data.reshape(count, -1)).reshape(data.shape[1:])


def _sum(batch: Batch, *terms: Column) -> tuple[Column]:
    parts = (part for term in terms for part in pieces(term, batch.size))
    return _on_one_row((total_of_rows(data, len(rows)) for rows, data in parts), batch.size)


pooled_sum: Final = Primitive(
    "pooled_sum",
    lambda *terms: TensorType(
        same_dtype(*terms, among=FLOAT), generalise(*(term.shape for term in terms))
    ),
    evaluate=_sum,
    pure=False,
    sets_level=True,
)


def _pooled_primitive(
    name: str, type_rule: Any, kernel: Callable[..., Iterable[Array]]
) -> Primitive:
    """`kernel` gets each group of rows in which no operand is null, and gives totals to add up."""

    def evaluate(batch: Batch, *columns: Column, **attrs: Any) -> tuple[Column]:
        whole = not any(isinstance(column, Pieces) for column in columns)
        found: Any = [(range(batch.size), columns)] if whole else groups(columns, batch.size)
        operands = [[expand(a, len(rows)) for a in arrays] for rows, arrays in found]
        return _on_one_row(kernel(operands, **attrs), batch.size)

    return Primitive(name, type_rule, evaluate=evaluate, pure=False, sets_level=True)


def _products(operands: Sequence[Sequence[Array]]) -> Iterator[Array]:
    """The rows join the axis that the product sums over, and so do groups of other lengths."""
    alike: dict[Any, list[list[Array]]] = {}
    for a, b in operands:
        pair = [np.moveaxis(x, 0, -3) for x in elementwise.align(a.swapaxes(-1, -2), b)]
        pair = [x.reshape(*x.shape[:-3], x.shape[-3] * x.shape[-2], x.shape[-1]) for x in pair]
        alike.setdefault(tuple((x.shape[:-2], x.shape[-1]) for x in pair), []).append(pair)
    for pairs in alike.values():
        sides = zip(*pairs, strict=True)
        left, right = (np.concatenate(side, -2) if len(pairs) > 1 else side[0] for side in sides)
        wide = np.float32 if left.dtype == np.float16 else left.dtype
        product = left.swapaxes(-1, -2).astype(wide, copy=False) @ right.astype(wide, copy=False)
        yield product.astype(left.dtype, copy=False)


def _table(updates: Array, *indices: Array, axis: int, shape: tuple[int, ...]) -> Array:
    """One sparse product adds up all rows' updates, many times faster than ``np.add.at``."""
    import scipy.sparse

    picked = shape[axis : axis + len(indices)]
    slots = np.ravel_multi_index(np.broadcast_arrays(*elementwise.align(*indices)), picked, "wrap")
    rest = (*shape[:axis], *shape[axis + len(indices) :])
    flat = np.moveaxis(updates, range(1, axis + 1), range(slots.ndim, slots.ndim + axis))
    ones = np.ones(slots.size, np.promote_types(updates.dtype, np.float32))
    chooser = scipy.sparse.csc_array(
        (ones, slots.ravel(), np.arange(slots.size + 1)), (math.prod(picked), slots.size)
    )
    table = chooser @ flat.reshape(slots.size, math.prod(rest)).astype(ones.dtype, copy=False)
    front = range(len(picked))
    table = np.moveaxis(table.reshape(*picked, *rest), front, [axis + i for i in front])
    return table.astype(updates.dtype, copy=False)


pooled_matmul: Final = _pooled_primitive("pooled_matmul", matmul.type_rule, _products)
pooled_scatter: Final = _pooled_primitive(
    "pooled_scatter",
    lambda updates, *_, axis, shape: TensorType(updates.dtype, shape),
    lambda operands, **attrs: (_table(*arrays, **attrs) for arrays in operands),
)


def pool(terms: Sequence[Value]) -> Value:
    """A value whose sum over the rows is that of all `terms` together."""
    found = [pool_at_source(term) for term in terms]
    return found[0] if len(found) == 1 and found[0] is not terms[0] else pooled_sum(*found)


def pool_at_source(term: Value) -> Value:
    """`term` pooled at its source, if that is a product or a lookup's gradient, or else itself."""
    node = term.node
    if term.type.shared or not term.type.static or term.dtype not in FLOAT:
        return term
    if node.primitive is matmul and min(value.ndim for value in node.inputs) > 1:
        return pooled_matmul(*node.inputs)
    if node.primitive is indexing.scatter and node.attrs["mode"] == "add":
        base, *rest = node.inputs
        if _is_zero(base) and 0 not in term.shape:
            return pooled_scatter(*rest, axis=node.attrs["axis"], shape=term.shape)
    if node.primitive in _LINEAR and len(node.inputs) == 1:
        inner = pool_at_source(node.inputs[0])
        return term if inner is node.inputs[0] else node.primitive(inner, **node.attrs)
    return term


def _is_zero(value: Value) -> bool:
    if value.node.primitive is layout.broadcast_to:
        value = value.node.inputs[0]
    array = constant_value(value)
    return array is not None and not array.any()
