"""Rows in memory, to and from the interpreter's columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, Piece, Pieces, Ragged, expand, merge, pieces, present
from bigops.core.errors import GraphError
from bigops.core.interpreter import Batch
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.types import BFLOAT16, FLOAT, INTEGER, TEXT, Array, TensorType, numpy_dtype
from bigops.data.column_types import encode_rows
from bigops.data.conform import conform, shape_message
from bigops.data.feeds import find_original_name
from bigops.data.records import find_field

_NUMBERS_OR_NONE: Final = frozenset([float, int, type(None)])


def to_columns(rows: Any) -> Any:
    """An Arrow table, records or Spark's Rows, as columns by name. Anything else as it is."""
    if hasattr(rows, "column_names"):
        return dict(zip(rows.column_names, rows.columns, strict=True))
    if hasattr(type(rows), "sparkSession"):
        raise GraphError("These rows must be in memory. Use transform, or pass df.toPandas().")
    if isinstance(rows, list) and rows and all(hasattr(row, "asDict") for row in rows):
        rows = [row.asDict() for row in rows]
    if isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows):
        return {name: [row.get(name) for row in rows] for name in {k: 0 for r in rows for k in r}}
    return rows


def given_rows(signature: Signature, inputs: Any) -> tuple[dict[str, Any], int]:
    """The data of each input that the outputs need, and the number of rows."""
    used, data, counts = signature.function.used, {}, {}
    for value in signature.inputs:
        name = value.name if value.name in inputs else find_original_name(value.name, inputs.keys())
        try:
            rows = find_field(inputs, value.name) if name is None else inputs[name]
            if name is None and rows is None:
                continue
            counts[value.name] = len(rows)
        except TypeError:
            raise GraphError(
                "run takes rows first. Wrap one row in a list, or use forward."
            ) from None
        if value in used:
            data[value.name] = adapt_rows(signature, value, rows)
    if absent := [v.name for v in signature.inputs if v in used and v.name not in data]:
        raise GraphError(f"run needs the inputs {absent}, but got only {list(inputs.keys())}.")
    if len(set(counts.values())) > 1:
        raise GraphError(f"The inputs must have the same number of rows, but have {counts}.")
    return data, next(iter(counts.values()), 1)


def adapt_rows(signature: Signature, value: Input, rows: Any) -> Any:
    """A column in its input's encoding, and with vectors in place of maps."""
    if value.name in signature.encodings:
        return encode_rows(rows, signature.encodings[value.name])
    if value.name not in signature.keys:
        return rows
    if str(getattr(rows, "type", "")).startswith(("map<", "struct<")):
        rows = [None if row is None else dict(row) for row in rows.to_pylist()]
    if not any(isinstance(row, Mapping) for row in rows):
        return rows
    places = {key: i for i, key in enumerate(signature.keys[value.name])}
    return [_dense(row, places) if isinstance(row, Mapping) else row for row in rows]


def _dense(row: Mapping[Any, Any], places: Mapping[Any, int]) -> Sequence[Any]:
    vector: list[Any] = [0] * len(places)
    for key, item in row.items():
        key, item = (f"{key}={item}", 1) if isinstance(item, str) else (key, item)
        if key in places:
            vector[places[key]] = math.nan if item is None else item
    return vector


def to_column(rows: Any, wanted: TensorType, name: str, batch: Batch, nan: bool = False) -> Column:
    """With `nan`, a null that feeds a float is NaN."""
    if (array := as_tensor(rows, wanted, nan)) is not None:
        return conform(array, wanted, name, batch)
    from bigops.data.arrow import reader_for
    from bigops.data.python_rows import MixedRows, to_arrow_rows

    with suppress(MixedRows):
        whole = to_arrow_rows(rows, wanted.dtype)
        return reader_for(name, whole.type, wanted, nan)(whole, batch)
    parts: list[Piece] = []
    if batch.size == 1:
        batch.fail(np.arange(1), shape_message(name, wanted.shape, "items of different kinds"))
    for i, item in enumerate(rows if batch.size > 1 else ()):
        column = to_column([item], wanted, name, batch.subset(row := np.array([i])), nan)
        parts += [(row, data) for _, data in pieces(column, 1)]
    return merge(parts, batch.size)


def as_tensor(rows: Any, wanted: TensorType, nan: bool) -> Array | None:
    """Rows that are one plain array already, or nearly. They need not go through Arrow."""
    if hasattr(rows, "notna"):
        rows = (
            rows.to_numpy() if isinstance(getattr(rows, "dtype", None), np.dtype | None) else None
        )
        if rows is None or rows.dtype == object:
            return None
        if wanted.dtype not in FLOAT and rows.dtype.kind == "f" and np.isnan(rows).any():
            return None  # To any other input, NaN is one of pandas' marks for a null.
    is_array = type(rows) is np.ndarray
    if wanted.dtype in TEXT:
        is_text = wanted.dtype == "string" and (is_array or type(rows) is list)
        return np.asarray(rows, object) if is_text and set(map(type, rows)) == {str} else None
    if type(rows) is list:
        kinds = set(map(type, rows))
        if nan and wanted.dtype in FLOAT and not wanted.ndim and kinds <= _NUMBERS_OR_NONE:
            return np.array(rows, np.float64)
        try:
            rows = None if np.ma.MaskedArray in kinds or not rows else np.array(rows)
        except ValueError:
            return None
        if rows is None or (rows.dtype.kind == "f" and wanted.dtype in INTEGER):
            return None  # NumPy may have rounded an integer.
    elif not is_array:
        return None
    plain = (rows.dtype.kind in "biuf" and rows.itemsize <= 8) or rows.dtype == BFLOAT16
    return rows if plain else None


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
    if isinstance(column, Ragged):
        ragged, values = np.full(size, None, object), column.values.copy()
        bounds = itertools.pairwise(column.offsets.bounds.tolist())
        for row, (start, end) in zip(column.offsets.rows.tolist(), bounds, strict=True):
            ragged[row] = values[start:end]
        return ragged
    shape = column.parts[0][1].shape[1:] if column.parts else [s or 0 for s in like.shape]
    if len(column.parts) > 1 or (size and 0 in shape):  # An empty row has nothing to mask.
        ragged = np.full(size, None, object)
        for rows, data in column.parts:
            for row, tensor in zip(rows, expand(data, len(rows)).copy(), strict=True):
                ragged[row] = tensor
        return ragged
    dense = np.zeros((size, *shape), numpy_dtype(like.dtype))
    for rows, data in column.parts:
        dense[rows] = data
    missing = ~present(column, size).reshape(size, *[1] * len(shape))
    return (
        np.ma.masked_array(dense, np.broadcast_to(missing, dense.shape).copy()) if size else dense
    )
