"""Sparse and ragged tensors, which TensorFlow passes as several dense ones, and feature crosses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import constant
from bigops.core.types import TEXT, normalise_axis
from bigops.interop.adapters import Rule, attribute, choice, constant_input, flag
from bigops.interop.constant_folding import assemble
from bigops.interop.tensorflow.fields import INT64, dtype_of, not_negative, or_else, owners, sizes
from bigops.interop.tensorflow.operators.indexing import bincount, in_every_row
from bigops.primitives.shape.indexing import scatter
from bigops.primitives.text import strings
from bigops.primitives.text.siphash import MURMUR
from bigops.primitives.text.tokens import MAX_COMBINATIONS

Sparse = tuple[Value, Value, Value]


def _tally(ids: Value, count: Any) -> Value:
    return scatter(fn.zeros([count], "int64"), fn.ones_like(ids), ids, axis=0, mode="add")


@dataclass(frozen=True, eq=False)
class Runs:
    """A ragged tensor: row i holds the next ``counts[i]`` of `values`."""

    values: Value
    counts: Value

    @staticmethod
    def of_splits(values: Value, splits: Value) -> Runs:
        return Runs(values, fn.diff(fn.cast(splits, "int64")))

    @staticmethod
    def of_rows(values: Value, rows: Value, count: Any) -> Runs:
        """From the ascending row of each value."""
        return Runs(values, _tally(fn.cast(rows, "int64"), count))

    @staticmethod
    def of_counts(counts: Value) -> Runs:
        """Runs whose values are their own positions."""
        return Runs(fn.arange(fn.sum(counts)), counts)

    @cached_property
    def splits(self) -> Value:
        return fn.cumulative_sum(self.counts, include_initial=True)

    @cached_property
    def starts(self) -> Value:
        return self.splits[:-1]

    @cached_property
    def rows(self) -> Value:
        """The row of each value."""
        return owners(self.splits[1:], fn.shape(self.values)[0])

    @cached_property
    def columns(self) -> Value:
        """Each value's position in its row."""
        return fn.arange(fn.shape(self.values)[0]) - self.splits[self.rows]

    @cached_property
    def longest(self) -> Value:
        return fn.max(fn.concat([[0], self.counts]))

    def as_sparse(self) -> Sparse:
        shape = assemble([fn.shape(self.counts)[0], self.longest])
        return fn.stack([self.rows, self.columns], 1), self.values, shape

    def padded(self, fill: Any, height: Any = -1, width: Any = -1) -> Value:
        """As a dense tensor. A size of -1 takes what the rows need."""
        height, width = or_else(height, fn.shape(self.counts)[0]), or_else(width, self.longest)
        # What does not fit goes to one more row and column, which are then cut off.
        blank = fn.full([height + 1, width + 1, *fn.shape(self.values)[1:]], fill)
        rows, columns = fn.minimum(self.rows, height), fn.minimum(self.columns, width)
        return scatter(blank, self.values, rows, columns, axis=0, mode="set")[:-1, :-1]

    def joined(self, separator: str) -> Value:
        """Each row's strings as one."""
        before = fn.where(self.columns > 0, separator, "")
        parts = fn.join_text(fn.stack([before, self.values], 1), "")
        return fn.join_text(Runs(parts, self.counts).padded(""), "")


def _ragged_to_dense(
    shape: Value, values: Value, default: Value, *partition: Value, by_splits: bool
) -> Value:
    if by_splits:
        runs = Runs.of_splits(values, partition[0])
    else:
        runs = Runs.of_rows(values, partition[1], sizes(partition[0])[0])
    return runs.padded(default, *(sizes(shape)[:2] if shape.ndim else ()))


def _ragged_to_sparse(splits: Value, values: Value, rank: int) -> Sparse:
    if values.ndim != 1:
        raise ModelError("only a ragged tensor of scalars can be made sparse")
    return Runs.of_splits(values, splits).as_sparse()


def _ragged_gather(splits: Value, values: Value, indices: Value, **_: int) -> tuple[Value, Value]:
    source = Runs.of_splits(values, splits)
    picked = Runs.of_counts(source.counts[not_negative(indices)])
    at = source.starts[indices][picked.rows] + picked.columns
    return fn.cast(picked.splits, splits.dtype), values[at]


def _ragged_range(*bounds: Value, dtype: str) -> tuple[Value, Value]:
    start, stop, step = fn.broadcast_arrays(*(fn.reshape(bound, -1) for bound in bounds))
    runs = Runs.of_counts(fn.maximum(fn.cast(-((start - stop) // step), "int64"), 0))
    values = start[runs.rows] + fn.cast(runs.columns, start.dtype) * step[runs.rows]
    return fn.cast(runs.splits, dtype), values


def _linear(indices: Value, shape: Sequence[Any]) -> Value:
    """Each index as a position in the flat tensor."""
    return reduce(lambda at, i: at * shape[i] + indices[:, i], range(1, len(shape)), indices[:, 0])


def _reshape(indices: Value, old: Value, new: Value) -> tuple[Value, Value]:
    given, total = sizes(new), math.prod(sizes(old))
    known = abs(math.prod(given))
    rest = total // (fn.maximum(known, 1) if isinstance(known, Value) else max(known, 1))
    shape = [or_else(size, rest) for size in given]
    at = _linear(indices, sizes(old))
    at = fn.check(at, math.prod(shape) == total, "SparseReshape: the sizes do not match.")
    steps = [fn.maximum(size, 1) for size in shape]  # With a size of 0 there are no indices.
    columns = [at // math.prod(steps[i + 1 :]) % size for i, size in enumerate(steps)]
    return fn.stack(columns, 1), assemble(shape)


def _reorder(indices: Value, values: Value, shape: Value) -> tuple[Value, Value]:
    order = fn.argsort(_linear(indices, sizes(shape)))
    return indices[order], values[order]


def _slice(indices: Value, values: Value, shape: Value, start: Value, size: Value) -> Sparse:
    inside = fn.all((indices >= start) & (indices - start < size), 1)
    return (indices - start)[inside], values[inside], fn.clip(shape - start, 0, size)


def _concat(*parts: Value, axis: int) -> Sparse:
    count = len(parts) // 3
    shapes = [sizes(shape) for shape in parts[2 * count :]]
    axis, shape, moved = normalise_axis(axis, len(shapes[0])), list(shapes[0]), []
    shape[axis] = 0
    for indices, own in zip(parts[:count], shapes, strict=True):
        moved.append(indices + assemble([shape[i] if i == axis else 0 for i in range(len(own))]))
        shape[axis] += own[axis]
    whole = assemble(shape)
    return *_reorder(fn.concat(moved), fn.concat(parts[count : 2 * count]), whole), whole


def _fill_empty_rows(indices: Value, values: Value, shape: Value, fill: Value) -> list[Value]:
    empty = _tally(not_negative(indices[:, 0]), sizes(shape)[0]) == 0
    added = fn.pad(fn.argwhere(empty), [(0, 0), (0, len(sizes(shape)) - 1)])
    every = fn.concat([indices, added])
    order = fn.argsort(every[:, 0])
    filled = fn.concat([values, fn.full(fn.shape(added)[:1], fill)])
    return [
        in_every_row(every[order], sizes(shape)[0]),
        filled[order],
        empty,
        fn.argsort(order)[: fn.shape(values)[0]],
    ]


def _product(
    indices: Value, values: Value, shape: Value, w: Value, flip: bool, flip_w: bool
) -> Value:
    w = w.T if flip_w else w
    rows, columns = fn.unstack(fn.ensure_shape(not_negative(indices), (None, 2)), 1)[
        :: 1 - 2 * flip
    ]
    blank = fn.zeros([sizes(shape)[flip], fn.shape(w)[1]], w.dtype)
    return scatter(blank, values[:, None] * w[columns], rows, axis=0, mode="add")


def _bincount(
    indices: Value, values: Value, shape: Value, size: Value, weights: Value, binary: bool
) -> Value:
    rows = (sizes(shape)[0], indices[:, 0]) if len(sizes(shape)) == 2 else ()
    return bincount(values, size, weights, binary, rows)


def _build_counts(
    ids: Value, weights: Value, rows: Sequence[Any], least: int, most: int, binary: bool
) -> Sparse:
    """A bincount as a sparse tensor. `rows` is empty, or their number and the row of each id."""
    ids = fn.cast(not_negative(fn.reshape(ids, -1)), "int64")
    counts = fn.ones_like(ids, weights.dtype) if 0 in weights.shape else fn.reshape(weights, -1)
    width = most if most >= 0 else fn.max(fn.concat([[least, 1], ids + 1]))
    kept, step = ids < width, fn.maximum(width, 1)
    found = fn.unique_all((rows[1] * step + ids if rows else ids)[kept])
    zeros = fn.zeros_like(found.values, counts.dtype)
    totals = scatter(zeros, counts[kept], found.inverse_indices, axis=0, mode="add")
    indices = fn.stack([found.values // step] * bool(rows) + [found.values % step], 1)
    return indices, zeros + 1 if binary else totals, assemble([*rows[:1], width])


def _count_dense(ids: Value, weights: Value, **options: Any) -> Sparse:
    rows = () if ids.ndim == 1 else (fn.shape(ids)[0], _columns([ids], 0)[0].rows)
    return _build_counts(ids, weights, rows, **options)


def _count_ragged(splits: Value, ids: Value, weights: Value, **options: Any) -> Sparse:
    rows = fn.shape(splits)[0] - 1, Runs.of_splits(ids, splits).rows
    return _build_counts(ids, weights, rows, **options)


def _count_sparse(at: Value, ids: Value, shape: Value, weights: Value, **options: Any) -> Sparse:
    rows = (sizes(shape)[0], at[:, 0]) if len(sizes(shape)) == 2 else ()
    return _build_counts(ids, weights, rows, **options)


def _fingerprints(x: Value) -> Value:
    """An integer stands for itself."""
    if x.dtype in TEXT:
        return strings.hash_text(x, method="farmhash", key=())
    return fn.cast(x, "uint64", wrap=True)


def _combine_fingerprints(first: Value, second: Value) -> Value:
    """TensorFlow's FingerprintCat64."""

    def mix_bits(x: Value) -> Value:
        return x ^ (x >> 47)

    factor = constant(np.uint64(MURMUR))
    return mix_bits(
        mix_bits((first ^ factor ^ mix_bits(second * factor) * factor) * factor) * factor
    )


def _cross(columns: Sequence[Runs], separator: str, key: int | None, buckets: int) -> Runs:
    """For each row, every combination of one value from each column: hashed if there is a `key`."""
    total: Any = math.prod(fn.cast(column.counts, "float64") for column in columns)
    problem = f"A cross has more than {MAX_COMBINATIONS:,} combinations in one row."
    cross = Runs.of_counts(fn.cast(fn.check(total, total <= MAX_COMBINATIONS, problem), "int64"))
    left, parts = cross.columns, list[Value]()
    for column in reversed(columns):
        count = column.counts[cross.rows]
        values = fn.cast(column.values, "string") if key is None else _fingerprints(column.values)
        parts.insert(0, values[column.starts[cross.rows] + left % count])
        left //= count
    if key is None:
        return Runs(fn.join_text(fn.stack(parts, 1), separator), cross.counts)
    hashes = reduce(_combine_fingerprints, parts, constant(np.uint64(key % 2**64)))
    return Runs(fn.cast(hashes % (buckets or 2**63 - 1), "int64"), cross.counts)


def _columns(parts: Sequence[Value], count: int) -> list[Runs]:
    """From the indices, values and shapes of `count` sparse tensors, and then dense ones."""
    triples = zip(*(parts[i * count : (i + 1) * count] for i in range(3)), strict=True)
    return [
        *(Runs.of_rows(values, at[:, 0], sizes(shape)[0]) for at, values, shape in triples),
        *(
            Runs(fn.reshape(x, -1), fn.full(fn.shape(x)[:1], fn.shape(x)[1], "int64"))
            for x in parts[3 * count :]
        ),
    ]


def _sparse_cross(
    *parts: Value, count: int, separator: str = "_X_", key: int | None = None, buckets: int = 0
) -> Sparse:
    return _cross(_columns(parts, count), separator, key, buckets).as_sparse()


def _ragged_cross(
    *parts: Value, order: str, key: int | None, buckets: int, dtype: str
) -> tuple[Value, Value]:
    """`order` has R, S or D for each column: ragged, sparse or dense."""
    ragged, sparse = order.count("R"), order.count("S")
    others = _columns(parts[2 * ragged :], sparse)
    kinds = {
        "R": map(Runs.of_splits, parts[:ragged], parts[ragged : 2 * ragged]),
        "S": iter(others[:sparse]),
        "D": iter(others[sparse:]),
    }
    found = _cross([next(kinds[kind]) for kind in order], "_X_", key, buckets)
    return found.values, fn.cast(found.splits, dtype)


_LAYOUTS: Final = {("ROW_SPLITS",): True, ("FIRST_DIM_SIZE", "VALUE_ROWIDS"): False}
_TYPES: Final = """
    dense_types internal_type out_type out_values_type ragged_splits_types ragged_values_types
    sparse_types sparse_values_types Tvalues Nsparse hash_key
""".split()
_COUNTING: Final = {
    "least": attribute("minlength", -1),
    "most": attribute("maxlength", -1),
    "binary": flag("binary_output"),
}
_HASHED: Final = {
    "key": lambda node: node.attribute("hash_key") if node.attribute("hashed_output") else None,
    "buckets": attribute("num_buckets"),
}

RULES: Final = {
    "RaggedTensorToTensor": Rule(
        _ragged_to_dense,
        ["num_row_partition_tensors"],
        by_splits=choice("row_partition_types", _LAYOUTS),
    ),
    "RaggedTensorToSparse": Rule(_ragged_to_sparse, rank=choice("RAGGED_RANK", [1])),
    "RaggedGather": Rule(
        _ragged_gather,
        _TYPES,
        given=choice("PARAMS_RAGGED_RANK", [1]),
        made=choice("OUTPUT_RAGGED_RANK", [1]),
    ),
    "RaggedRange": Rule(_ragged_range, dtype=dtype_of("Tsplits", INT64)),
    "RaggedCross": Rule(
        _ragged_cross,
        _TYPES,
        order=attribute("input_order"),
        dtype=dtype_of("out_row_splits_type"),
        **_HASHED,
    ),
    "SparseCross": Rule(_sparse_cross, _TYPES, count=attribute("N"), **_HASHED),
    "SparseCrossV2": Rule(
        _sparse_cross,
        _TYPES,
        count=attribute("N"),
        separator=lambda node: constant_input(len(node.inputs) - 1)(node),
    ),
    "SparseReshape": Rule(_reshape),
    "SparseReorder": Rule(_reorder),
    "SparseSlice": Rule(_slice),
    "SparseConcat": Rule(_concat, axis=attribute("concat_dim")),
    "SparseFillEmptyRows": Rule(_fill_empty_rows),
    "SparseTensorDenseMatMul": Rule(_product, flip=flag("adjoint_a"), flip_w=flag("adjoint_b")),
    "DenseCountSparseOutput": Rule(_count_dense, ["output_type"], **_COUNTING),
    "RaggedCountSparseOutput": Rule(_count_ragged, ["output_type"], **_COUNTING),
    "SparseCountSparseOutput": Rule(_count_sparse, ["output_type"], **_COUNTING),
    "SparseBincount": Rule(_bincount, binary=flag("binary_output")),
}
