"""Operators that pick, scatter, rank and group elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

import ml_dtypes
import numpy as np

from bigops import functional as fn
from bigops import ops
from bigops.core.ir import Value
from bigops.core.leaves import constant_value
from bigops.core.types import FLOAT, normalise_axis
from bigops.interop.adapters import Rule, attribute, choice, constant_input, fixed, flag
from bigops.interop.tensorflow.fields import (
    INT32,
    dtype_of,
    expect,
    not_negative,
    output_count,
    owners,
    sizes,
    zero,
)
from bigops.primitives.math import elementwise
from bigops.primitives.shape import layout
from bigops.primitives.shape.indexing import gather, scatter, strided, window

_BEYOND_ROWS: Final = "A sparse index is beyond the last row."


def _gather(x: Value, indices: Value, axis: int | None, batch_dims: int) -> Value:
    batch = batch_dims + indices.ndim * (batch_dims < 0)
    axis, indices = normalise_axis(batch if axis is None else axis, x.ndim), not_negative(indices)
    if not batch:
        return fn.take(x, indices, axis)
    # The batch axes move next to the gathered one, and back to the front afterwards.
    between = axis - batch
    x = fn.permute_dims(x, [*range(batch, axis), *range(batch), *range(axis, x.ndim)])
    rows = [
        fn.expand_dims(fn.arange(size), range(1, indices.ndim - i))
        for i, size in enumerate(fn.shape(indices)[:batch])
    ]
    found = gather(x, *rows, indices, axis=between)
    return fn.permute_dims(
        found, [*range(between, axis), *range(between), *range(axis, found.ndim)]
    )


def _coordinates(x: Value, indices: Value) -> tuple[Value, list[Value]]:
    """An index for each axis. Where there are none, one into a new first axis picks all of `x`."""
    if indices.shape[-1] == 0:
        return x[None], [fn.full(fn.shape(indices)[:-1], 0)]
    return x, list(fn.moveaxis(not_negative(indices), -1, 0))


def _gather_nd(x: Value, indices: Value, policy: str) -> Value:
    source, at = _coordinates(x, indices)
    return gather(source, *at, axis=0)


def _scatter_nd(x: Value, indices: Value, updates: Value, mode: str, policy: str = "") -> Value:
    target, at = _coordinates(x, indices)
    updates, mode = (-updates, "add") if mode == "subtract" else (updates, mode)
    found = scatter(target, updates, *at, axis=0, mode=mode)
    return found if target is x else found[0]


def _scatter_new(indices: Value, updates: Value, shape: Value, policy: str) -> Value:
    return _scatter_nd(fn.full(sizes(shape), zero(updates.dtype)), indices, updates, "add")


def _sparse_to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    indices = indices if indices.ndim == 2 else fn.reshape(indices, (-1, 1))
    values = fn.broadcast_to(values, fn.shape(indices)[:1])
    return _scatter_nd(fn.full(sizes(shape), default), indices, values, "set")


def _top(x: Value, k: Any, dtype: str) -> tuple[Value, Value]:
    count = sizes(fn.asarray(k))[0]
    x = expect(x, (count >= 0) & (count <= fn.shape(x)[-1]), "TopK: k does not fit the last axis.")
    best = window(fn.argsort(x, descending=True), x.ndim - 1, 0, count)
    return fn.take_along_axis(x, best), fn.cast(best, dtype, wrap=True)


def _in_top(scores: Value, targets: Value, k: Any) -> Value:
    """False for a target out of range, and where a score is not finite."""
    hot = fn.one_hot(targets, fn.shape(scores)[-1], "bool")
    own = fn.sum(fn.where(hot, scores, 0), -1, keepdims=True)
    sound = fn.any(hot, -1) & fn.all(fn.isfinite(scores), -1)
    return sound & (fn.sum(scores > own, -1) < fn.cast(k, "int64"))


def _unique(x: Value, dtype: str) -> tuple[Value, Value, Value]:
    """The distinct elements in order of appearance, each element's number, and the counts."""
    found = fn.unique_all(x)
    order = fn.argsort(found.indices)
    numbers = fn.argsort(order)[found.inverse_indices]
    return found.values[order], fn.cast(numbers, dtype), fn.cast(found.counts[order], dtype)


def _list_difference(x: Value, y: Value, dtype: str) -> tuple[Value, Value]:
    kept = fn.argwhere(fn.all(x[:, None] != y, 1))[:, 0]
    return x[kept], fn.cast(kept, dtype)


def _search_bound(ranked: Value, values: Value, before: Callable[..., Value], dtype: str) -> Value:
    return fn.cast(fn.sum(before(ranked[:, None, :], values[:, :, None]), -1), dtype)


def _bucketize(x: Value, boundaries: Sequence[float]) -> Value:
    """NaN goes in the last bucket."""
    if not boundaries:
        return fn.full(fn.shape(x), 0, "int32")
    buckets = ops.BucketizedCol(boundaries).build(x if x.dtype in FLOAT else fn.cast(x, "float32"))
    return fn.where(fn.isnan(x), len(boundaries), buckets)


def _segments(x: Value, ids: Value, count: Any, mode: str) -> Value:
    """Combines the entries of `x` that have one id. Those with a negative id are dropped."""
    if mode in ("max", "min"):
        limits = ml_dtypes.finfo(x.dtype) if x.dtype in FLOAT else np.iinfo(x.dtype)
        start = limits.min if mode == "max" else limits.max
    else:
        start = int(mode == "multiply")
    ids, count = fn.cast(ids, "int64"), sizes(count)[0] if isinstance(count, Value) else count
    ids = fn.check(ids, ids < count, "A segment id is out of range.")
    blank = fn.full([count + 1, *fn.shape(x)[ids.ndim :]], start, x.dtype)
    return scatter(blank, x, fn.maximum(ids, -1), axis=0, mode=mode)[:-1]


def in_every_row(indices: Value, count: Any) -> Value:
    """A sparse tensor's indices, declared to reach each of `count` rows, for `_known_rows`."""
    return fn.check(indices, indices[:, 0] < count, _BEYOND_ROWS)


def _known_rows(ids: Value) -> int | None:
    """How many rows there are, if `ids` are those of `in_every_row`. It is the batch's size."""
    columns = 0
    while (node := ids.node).primitive in (elementwise.cast, layout.squeeze, strided):
        if node.primitive is strided:
            columns += 1 if node.attrs == {"axis": 1, "start": 0, "stop": 1, "step": 1} else 2
        ids = node.inputs[0]
    if columns != 1 or node.attrs.get("message") != _BEYOND_ROWS:
        return None
    count = constant_value(node.inputs[1].node.inputs[1])
    return None if count is None else int(count)


def _sorted_segments(x: Value, ids: Value, count: Value | None = None, *, mode: str) -> Value:
    """An id that is skipped gives zeros, or ones for a product."""
    known, ids = _known_rows(ids), fn.cast(ids, "int64")
    padded = fn.concat([[-1], not_negative(ids)])
    ids = fn.check(ids, ids >= padded[:-1], "The segment ids are not sorted.")
    if count is None:
        count = fn.max(padded) + 1 if known is None else fn.asarray(known)
    found = _segments(x, ids, count, "add" if mode in ("mean", "sqrtn") else mode)
    if mode in ("add", "multiply"):
        return found
    members = fn.expand_dims(_segments(fn.ones_like(ids), ids, count, "add"), range(1, x.ndim))
    if mode in ("max", "min"):
        return fn.where(members > 0, found, 0)
    members = fn.cast(fn.maximum(members, 1), x.dtype)
    if x.dtype not in FLOAT:
        return ops.TruncateDiv().build(found, members)
    return found / (members if mode == "mean" else fn.sqrt(members))


def _sparse_segments(x: Value, indices: Value, *rest: Value, mode: str) -> Value:
    return _sorted_segments(fn.take(x, not_negative(indices)), *rest, mode=mode)


def bincount(x: Value, size: Value, weights: Value, binary: bool, rows: Any = ()) -> Value:
    """Values of `size` or more are dropped. Empty weights count each value once.

    `rows` is empty, or the number of rows to count apart and the row of each value.
    """
    (count,), x = sizes(size), fn.cast(not_negative(x), "int64")
    ones = fn.full(fn.shape(x), 1, weights.dtype)
    weights = ones if binary or 0 in weights.shape else fn.reshape(weights, fn.shape(x))
    blank, mode = fn.full([*rows[:1], count + 1], 0, weights.dtype), "set" if binary else "add"
    return scatter(blank, weights, *rows[1:], fn.minimum(x, count), axis=0, mode=mode)[..., :-1]


def _dense_bincount(x: Value, size: Value, weights: Value, binary: bool) -> Value:
    rows = (fn.shape(x)[0], fn.arange(fn.shape(x)[0])[:, None]) if x.ndim == 2 else ()
    return bincount(x, size, weights, binary, rows)


def _ragged_bincount(splits: Value, x: Value, size: Value, weights: Value, binary: bool) -> Value:
    rows = fn.shape(splits)[0] - 1, owners(splits[1:], fn.shape(x)[0])
    return bincount(x, size, weights, binary, rows)


def _partition(x: Value, parts: Value, count: int) -> list[Value]:
    parts = fn.check(parts, (parts >= 0) & (parts < count), "A partition is out of range.")
    x, parts = (x, parts) if parts.ndim else (x[None], parts[None])
    return [x[parts == i] for i in range(count)]


def _stitch(*operands: Value) -> Value:
    indices, data = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    rest, listed = fn.shape(data[0])[indices[0].ndim :], [fn.reshape(i, -1) for i in indices]
    parts = [fn.reshape(x, [fn.shape(i)[0], *rest]) for x, i in zip(data, listed, strict=True)]
    at = fn.concat([not_negative(index) for index in listed])
    known = [constant_value(index) for index in indices]
    count: Any = fn.max(fn.concat([[-1], at])) + 1
    if all(index is not None for index in known):
        count = max(int(np.max(index, initial=-1)) for index in known) + 1  # type: ignore[arg-type]
    blank = fn.full([count, *rest], zero(data[0].dtype))
    return scatter(blank, fn.concat(parts), at, axis=0, mode="set")


_POLICY: Final = choice("bad_indices_policy", ("", "DEFAULT", "ERROR"), "")
_BATCH: Final = attribute("batch_dims", 0)
_UNCHECKED: Final = ["validate_indices", "dtype"]
_INDEX: Final = dtype_of("out_idx", INT32)
_OUT_TYPE: Final = dtype_of("out_type", INT32)
_MODES: Final = {"Sum": "add", "Prod": "multiply", "Max": "max", "Min": "min"}
_SCATTERS: Final = {"Update": "set", "Add": "add", "Sub": "subtract", "Max": "max", "Min": "min"}

RULES: Final = {
    "GatherV2": Rule(_gather, axis=constant_input(2), batch_dims=_BATCH),
    "Gather": Rule(_gather, _UNCHECKED, axis=fixed(0), batch_dims=fixed(0)),
    "ResourceGather": Rule(_gather, _UNCHECKED, axis=fixed(None), batch_dims=_BATCH),
    "GatherNd": Rule(_gather_nd, policy=_POLICY),
    "ResourceGatherNd": Rule(_gather_nd, _UNCHECKED, policy=_POLICY),
    "ScatterNd": Rule(_scatter_new, policy=_POLICY),
    **{
        f"TensorScatter{name}": Rule(_scatter_nd, mode=fixed(mode), policy=_POLICY)
        for name, mode in _SCATTERS.items()
    },
    "SparseToDense": Rule(_sparse_to_dense, _UNCHECKED),
    "OneHot": Rule(ops.OneHot, axis=attribute("axis", -1)),
    "Where": Rule(fn.argwhere),
    "TopKV2": Rule(_top, ["sorted"], dtype=dtype_of("index_type", INT32)),
    "TopK": Rule(_top, ["sorted"], k=attribute("k"), dtype=fixed("int32")),
    "InTopKV2": Rule(_in_top),
    "InTopK": Rule(_in_top, k=attribute("k")),
    "Unique": Rule(_unique, dtype=_INDEX),
    "UniqueWithCounts": Rule(_unique, dtype=_INDEX),
    "ListDiff": Rule(_list_difference, dtype=_INDEX),
    "LowerBound": Rule(_search_bound, before=fixed(fn.less), dtype=_OUT_TYPE),
    "UpperBound": Rule(_search_bound, before=fixed(fn.less_equal), dtype=_OUT_TYPE),
    "Bucketize": Rule(_bucketize, boundaries=attribute("boundaries")),
    **{f"UnsortedSegment{n}": Rule(_segments, mode=fixed(mode)) for n, mode in _MODES.items()},
    **{
        f"Segment{name}": Rule(_sorted_segments, mode=fixed(mode))
        for name, mode in {**_MODES, "Mean": "mean"}.items()
    },
    **{
        f"SparseSegment{name}{suffix}": Rule(
            _sparse_segments, ["sparse_gradient"], mode=fixed(mode)
        )
        for name, mode in {"Sum": "add", "Mean": "mean", "SqrtN": "sqrtn"}.items()
        for suffix in ("", "WithNumSegments")
    },
    "Bincount": Rule(bincount, binary=fixed(False)),
    "DenseBincount": Rule(_dense_bincount, binary=flag("binary_output")),
    "RaggedBincount": Rule(_ragged_bincount, binary=flag("binary_output")),
    "DynamicPartition": Rule(_partition, count=output_count("num_partitions")),
    "DynamicStitch": Rule(_stitch),
    "ParallelDynamicStitch": Rule(_stitch),
}
