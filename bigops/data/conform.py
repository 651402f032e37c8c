"""Fitting a column of data to an input's dtype and shape."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from bigops.core.columns import Column, Piece, Pieces, Ragged, expand, merge, pieces
from bigops.core.errors import GraphError
from bigops.core.interpreter import Batch
from bigops.core.types import (
    INTEGER,
    TEXT,
    Array,
    Shape,
    TensorType,
    compatible,
    is_float,
    numpy_dtype,
    show_number,
    show_shape,
    widen_bfloat16,
)


def check_convertible(name: str, found: str, wanted: str) -> None:
    if found != wanted and (found in TEXT or wanted in TEXT):
        raise GraphError(
            f"Column {name!r} holds {found}, but the input takes {wanted}. "
            "Cast the column first, or change the input's dtype."
        )


def fitted_shape(found: Shape, wanted: Shape) -> Shape | None:
    """The shape that a row of shape `found` takes to be a `wanted`, or ``None`` if it cannot."""
    if compatible(found, wanted):
        return found
    if len(found) > 1 or len(found) >= len(wanted) or None in found or wanted.count(None) > 1:
        return None
    # A flat array fills a shape of higher rank, and a scalar fills a shape of one element.
    size, known = (math.prod(s for s in shape if s is not None) for shape in (found, wanted))
    shape = tuple(size // max(known, 1) if s is None else s for s in wanted)
    return shape if math.prod(shape) == size else None


def shape_message(name: str, wanted: Shape, found: str) -> str:
    return f"Column {name!r}: expected shape {show_shape(wanted)}, found {found}."


def null_element_message(name: str) -> str:
    return f"Column {name!r}: expected a value in every element, found a null inside an array."


def value_message(name: str, wanted: str, found: str) -> str:
    return f"Column {name!r}: expected {wanted}, found {found}, which would overflow or be rounded."


def find_changed(before: Array, after: Array) -> Array:
    """The elements that a conversion changed. Rounding a number to a float does not count."""
    if is_float(after):
        return np.zeros(before.shape, bool)
    before = widen_bfloat16(before)
    # Casting back is exact where comparing through float64 is not. At the top it may saturate.
    changed: Array = (after != before) | (after.astype(before.dtype) != before)
    if is_float(before):
        changed |= before.astype(np.float64) >= 2.0 ** (63 + (after.dtype == np.uint64))
    elif before.dtype.kind + after.dtype.kind in ("iu", "ui"):
        changed |= (before < 0) | (after < 0)
    return changed


def conform(column: Column, wanted: TensorType, name: str, batch: Batch) -> Column:
    """`column` with the dtype and shape `wanted`. Rows that do not fit are bad."""
    dtype = numpy_dtype(wanted.dtype)
    if not isinstance(column, Pieces) and column.dtype.kind == dtype.kind:  # noqa: SIM102
        if column.shape[1:] == wanted.shape and column.dtype <= dtype:
            return column.astype(dtype, copy=False)  # Widening changes no value.
    with np.errstate(all="ignore"):
        if isinstance(column, Ragged) and (None, *column.values.shape[1:]) == wanted.shape:
            before = column.values
            if before.dtype == dtype:
                return column
            if (
                before.dtype != object
                and not find_changed(before, after := before.astype(dtype)).any()
            ):
                return Ragged(after, column.offsets)
        return merge(_conform_pieces(pieces(column, batch.size), wanted, name, batch), batch.size)


def _conform_pieces(
    parts: Iterable[Piece], wanted: TensorType, name: str, batch: Batch
) -> Iterable[Piece]:
    for rows, data in parts:
        shape = fitted_shape(data.shape[1:], wanted.shape)
        if shape is None:
            batch.fail(rows, shape_message(name, wanted.shape, show_shape(data.shape[1:])))
            continue
        data = data.reshape(len(data), *shape)
        if data.dtype == numpy_dtype(wanted.dtype):
            yield rows, data
        else:
            yield _convert_piece(rows, expand(data, len(rows)), wanted.dtype, name, batch)


def _convert_piece(rows: Array, data: Array, dtype: str, name: str, batch: Batch) -> Piece:
    source = data
    if data.dtype == object and dtype != "bool":
        # Decimals come as objects, which raise where a NumPy integer would wrap.
        limits = np.iinfo(np.uint64 if dtype == "uint64" else np.int64)
        whole = np.clip(data, limits.min, limits.max) if dtype in INTEGER else None
        source = data.astype(np.float64) if whole is None else whole.astype(limits.dtype)
    converted = source.astype(numpy_dtype(dtype), copy=False)
    changed = find_changed(data, converted).reshape(len(rows), -1)
    bad = changed.any(axis=1)
    if not bad.any():
        return rows, converted
    found = data.reshape(len(rows), -1)[bad, changed[bad].argmax(axis=1)]
    batch.fail(rows[bad], lambda i: value_message(name, dtype, show_number(found[i])))
    return rows[~bad], converted[~bad]
