"""Rows held in memory: NumPy arrays in and out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigops.backends import accelerate
from bigops.core import tree
from bigops.core.aggregator import Together
from bigops.core.columns import NULL, Column, Pieces, expand, merge, pieces, present
from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.interpreter import Batch, without_bad_rows
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.types import INTEGER, TEXT, Array, TensorType, as_array, numpy_dtype
from bigops.data.conform import check_convertible, conform
from bigops.data.rows import given_rows
from bigops.runtime.driver import Driver, needs_dataset, per_row
from bigops.transforms.regions import Options


@dataclass
class MemoryDataset:
    """`size` rows, as users give them, by the name of the input that they feed."""

    data: Mapping[str, Any]
    size: int = 1
    on_error: str = "raise"
    options: Options = field(default_factory=Options)

    def run(self, program: Function) -> tuple[list[Column], Batch]:
        """The results of a function of Inputs. As on Spark, only what it uses is read."""
        batch = Batch.of(self.size, self.on_error)
        inputs: Any = program.params
        columns = [
            to_column(self.data[p.name], p.type, p.name, batch) if p in program.used else NULL
            for p in inputs
        ]
        return batch.run(program, columns), batch

    def aggregate(self, function: Function, aggregator: Together) -> list[Any]:
        results, _ = self.run(accelerate(function, self.options))
        return aggregator.finish(aggregator.over([(results, self.size)]))

    def row_ids(self, function: Function) -> Value:
        columns, _ = self.run(accelerate(function, self.options))
        keys, order = (
            to_array(c, v.type, self.size, [])
            for c, v in zip(columns, function.results, strict=True)
        )
        rows = np.lexsort((np.ma.filled(order, 0), np.ma.filled(keys, 0)))
        ascending, ids = np.ma.filled(keys, 0)[rows], keys.copy()
        ids[rows] += np.arange(self.size) - ascending.searchsorted(ascending)
        name = max(self.data, key=len, default="") + " id"
        self.data = {**self.data, name: ids}
        return Input(name, "int64")

    def cache_rows(self) -> AbstractContextManager[object]:
        return nullcontext()


def run_graph(
    signature: Signature, inputs: Any, on_error: str, options: Options, missing: str | None
) -> dict[str, Any]:
    data, size = given_rows(signature, inputs, missing)
    dataset = MemoryDataset(data, size, on_error, options)

    def prepare_program() -> Function:
        return accelerate(per_row(signature, Driver(dataset)), options)

    program = (
        prepare_program() if needs_dataset(signature) else signature.once(options, prepare_program)
    )
    results, batch = dataset.run(program)
    arrays = list(data.values())
    for column, value in zip(without_bad_rows(results, batch), program.results, strict=True):
        arrays.append(to_array(column, value.type, size, arrays))
    made = iter(arrays[len(data) :])
    found = {
        name: next(made) if isinstance(output, Value) else tree.refill(output, made)
        for name, output in signature.outputs.items()
    }
    if batch.errors is not None:
        found[ERROR_COLUMN] = np.array([batch.errors.get(i) for i in range(size)], object)
    return found


def to_column(data: Any, wanted: TensorType, name: str, batch: Batch) -> Column:
    """The column of an array, a masked array, or a list with ``None`` and ragged rows."""
    if (
        type(data) is np.ndarray
        and data.dtype == numpy_dtype(wanted.dtype)
        and wanted.dtype not in TEXT
    ):
        return conform(data, wanted, name, batch)
    if isinstance(data, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(data).reshape(len(data), math.prod(data.shape[1:]))
        batch.fail(
            np.flatnonzero(mask.any(1) & ~mask.all(1)), f"Column {name!r} has a null element."
        )
        rows = np.flatnonzero(~mask.any(1))
        column = merge([(rows, _tensor(data.data[rows], wanted, name))], batch.size)
    elif isinstance(data, np.ndarray) and data.dtype != object:
        column = _tensor(data, wanted, name)
    else:
        items = data.to_pylist() if hasattr(data, "to_pylist") else list(data)
        try:
            column = _tensor(items, wanted, name)
        except GraphError:
            return _row_by_row(items, wanted, name, batch)
        if column.dtype.kind == "f" and wanted.dtype in INTEGER:  # NumPy may have rounded them.
            return _row_by_row(items, wanted, name, batch)
    return conform(column, wanted, name, batch)


def _tensor(data: Any, wanted: TensorType, name: str) -> Array:
    array, dtype = as_array(data)
    if not array.size:
        return np.empty(array.shape, numpy_dtype(wanted.dtype))
    check_convertible(name, dtype, wanted.dtype)
    return array


def _row_by_row(items: Sequence[Any], wanted: TensorType, name: str, batch: Batch) -> Column:
    parts: list[tuple[Array, Array]] = []
    for i, item in enumerate(items):
        row = np.array([i])
        if item is None:
            continue
        cells = np.array(item, dtype=object)
        if any(cell is None or isinstance(cell, list | np.ndarray) for cell in cells.flat):
            batch.fail(row, f"Column {name!r} has a null element, or lists that differ in length.")
        else:
            column = conform(_tensor(item, wanted, name)[None], wanted, name, batch.subset(row))
            parts += [(row, data) for _, data in pieces(column, 1)]
    return merge(parts, batch.size)


def to_array(column: Column, like: TensorType, size: int, others: Sequence[Any]) -> Array:
    """A column as users get it: masked where null, and an array of arrays if it is ragged.

    The result shares no memory with `others`.
    """
    if not isinstance(column, Pieces):
        array = expand(column, size)
        for other in others:
            if isinstance(other, np.ndarray) and np.may_share_memory(array, other):
                return array.copy()
        return array if array.flags.writeable else array.copy()
    if len(column.parts) > 1:
        ragged = np.full(size, None, object)
        for rows, data in column.parts:
            for row, tensor in zip(rows, expand(data, len(rows)).copy(), strict=True):
                ragged[row] = tensor
        return ragged
    shape = column.parts[0][1].shape[1:] if column.parts else [s or 0 for s in like.shape]
    dense = np.zeros((size, *shape), numpy_dtype(like.dtype))
    for rows, data in column.parts:
        dense[rows] = data
    missing = ~present(column, size).reshape(size, *[1] * len(shape))
    return (
        np.ma.masked_array(dense, np.broadcast_to(missing, dense.shape).copy()) if size else dense
    )
