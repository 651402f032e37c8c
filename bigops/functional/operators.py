"""Python's operators and indexing on values."""

from __future__ import annotations

import operator
from typing import Any

from bigops.core.errors import GraphError
from bigops.core.ir import OPERATORS, Value
from bigops.core.leaves import as_value
from bigops.functional import arithmetic as a
from bigops.functional import manipulation as m
from bigops.primitives.shape.indexing import gather, positions, strided


def getitem(x: Value, key: Any) -> Value:
    """NumPy's indexing, with integers, slices, ``None``, ``...``, a mask, or adjacent indices."""
    items = list(key) if isinstance(key, tuple) else [key]
    items = [i if i is None or i is ... or _is_basic(i) else as_value(i) for i in items]
    if len(items) == 1 and isinstance(items[0], Value) and items[0].dtype == "bool":
        mask = m.ensure_shape(items[0], x.shape[: items[0].ndim])
        return gather(x, *m.argwhere(mask).T, axis=0)
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise GraphError(f"Too many indices for {x.type}. Indices refer to one row's tensor.")
    items = [part for item in items for part in ([slice(None)] * spare if item is ... else [item])]
    if any(isinstance(item, Value) and item.ndim for item in items):
        # Beside an array of indices, NumPy counts an integer as one too.
        items = [i if i is None or isinstance(i, slice) else as_value(i) for i in items]
        at = [i for i, item in enumerate(items) if isinstance(item, Value)]
        if at[-1] - at[0] >= len(at):
            raise GraphError("Arrays of indices must be adjacent. Index in two steps.")
        items[at[0] : at[-1] + 1] = [[items[i] for i in at]]
    axis = 0
    for item in items:
        before = x.ndim
        x = _index_axis(x, axis, item)
        used = 0 if item is None else len(item) if isinstance(item, list) else 1
        axis += used + x.ndim - before
    return x


def _is_basic(item: Any) -> bool:
    return isinstance(item, slice) or (hasattr(item, "__index__") and not getattr(item, "ndim", 0))


def _index_axis(x: Value, axis: int, item: Any) -> Value:
    if item is None:
        return m.expand_dims(x, axis)
    if isinstance(item, slice):
        return _slice_axis(x, axis, item)
    size = x.shape[axis]
    if isinstance(item, list | Value) or size is None:
        return gather(x, *(item if isinstance(item, list) else [as_value(item)]), axis=axis)
    if not -size <= item < size:
        raise GraphError(f"Index {item} is out of range for axis {axis} of {x.type}.")
    start = operator.index(item) % size
    return m.squeeze(strided(x, axis=axis, start=start, stop=start + 1, step=1), axis)


def _slice_axis(x: Value, axis: int, item: slice) -> Value:
    bounds = (item.start, item.stop, 1 if item.step is None else item.step)
    if not any(isinstance(bound, Value) for bound in bounds):
        start, stop, step = (None if bound is None else operator.index(bound) for bound in bounds)
        whole = (start, stop, step) == (None, None, 1)
        return x if whole else strided(x, axis=axis, start=start, stop=stop, step=step)
    size, stride = m.shape(x)[axis], a.cast(bounds[2], "int64")
    low = a.where(stride < 0, -1, 0)

    def clamp_bound(bound: Any, forwards: Any, backwards: Any) -> Value:
        if bound is None:
            return a.where(stride < 0, backwards, forwards)
        bound = a.cast(bound, "int64")
        return a.clip(a.where(bound < 0, bound + size, bound), low, size + low)

    if item.start is None and not isinstance(bounds[2], Value) and bounds[2] == 1:
        return gather(x, positions(clamp_bound(item.stop, size, -1)), axis=axis)
    index = m.arange(clamp_bound(item.start, 0, size - 1), clamp_bound(item.stop, size, -1), stride)
    return gather(x, index, axis=axis)


OPERATORS.update(
    {name: getattr(a, name) for name in a.__all__},
    getitem=getitem,
    permute_dims=m.permute_dims,
    reshape=lambda x, *shape: m.reshape(x, shape[0] if len(shape) == 1 else shape),
)
