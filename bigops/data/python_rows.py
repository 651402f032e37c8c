"""Lists, NumPy arrays and pandas columns as Arrow arrays, from which all rows are then read alike.

Arrow's own conversion will not do: it takes NaN for null, and rounds or refuses mixed numbers.
"""

from __future__ import annotations

import datetime
import itertools
import math
from collections.abc import Mapping, Sized
from decimal import Decimal
from typing import Any, Final

import numpy as np
import pyarrow as pa

from bigops.core.types import FLOAT, INTEGER, TEXT, Array, as_array

_NULLS: Final = ("NoneType", "NAType", "NaTType", "MaskedConstant")  # pandas is slow to import.
_NOT_NESTED: Final = (str, bytes, bytearray, Mapping)


class MixedRows(Exception):
    """No one Arrow type holds these rows exactly."""


def to_arrow_rows(rows: Any, dtype: str) -> pa.Array:
    """`dtype` is that of the input which they are to feed."""
    if isinstance(rows, pa.Array | pa.ChunkedArray):
        return rows if isinstance(rows, pa.Array) else rows.combine_chunks()
    if hasattr(rows, "notna"):  # Here, NaN is one of pandas' marks for a null.
        rows = rows.astype(object).where(rows.notna(), None).to_numpy()
    return (
        _from_array(rows, dtype) if isinstance(rows, np.ndarray) else _from_items(list(rows), dtype)
    )


def _from_array(array: Array, dtype: str) -> pa.Array:
    flat, mask = np.ma.getdata(array).reshape(-1), np.ma.getmaskarray(array)
    if flat.dtype.kind in "OUS":
        values = _from_items(
            np.ma.masked_array(flat.astype(object), mask.reshape(-1)).tolist(), dtype
        )
    elif flat.dtype.kind == "M":
        days = np.datetime_data(flat.dtype)[0] in ("Y", "M", "W", "D")
        values = pa.array(
            flat.astype("M8[D]" if days else "M8[us]"), mask=mask.reshape(-1) | np.isnat(flat)
        )
    else:
        flat, found = as_array(flat)
        flat = flat.astype(np.float32) if found in FLOAT and flat.itemsize < 4 else flat
        values = pa.array(flat, mask=mask.reshape(-1) if mask.any() else None)
    for axis in range(array.ndim - 1, 0, -1):
        bounds = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        nulls = mask.all(tuple(range(1, array.ndim))) if axis == 1 and mask.any() else None
        values = _nest(bounds, values, nulls)
    return values


def _nest(bounds: Array, values: pa.Array, nulls: Any) -> pa.Array:
    mask = None if nulls is None else pa.array(nulls)
    return pa.LargeListArray.from_arrays(pa.array(bounds, pa.int64()), values, mask=mask)


def _from_items(items: list[Any], dtype: str) -> pa.Array:
    kinds = set(map(type, items))
    if any(issubclass(kind, Sized) and not issubclass(kind, _NOT_NESTED) for kind in kinds):
        items = list(map(_unwrap, items))
        kinds = set(map(type, items))
    if dtype in TEXT and float in kinds:  # That is how pandas' records mark a missing text.
        items = [None if type(item) is float and item != item else item for item in items]
        kinds = set(map(type, items))
    nulls = np.zeros(len(items), bool)
    if absent := {kind for kind in kinds if kind.__name__ in _NULLS}:
        nulls = np.array([type(item) in absent for item in items])
        items, kinds = list(itertools.compress(items, ~nulls)), kinds - absent
    if not items:
        return pa.nulls(len(nulls))
    nested = {issubclass(kind, list | tuple | np.ndarray) for kind in kinds}
    if len(nested) > 1:
        raise MixedRows
    if True in nested:
        lengths = np.zeros(len(nulls) + 1, np.int64)
        lengths[1:][~nulls] = list(map(len, items))
        if kinds == {np.ndarray} and len({(x.dtype, x.shape[1:]) for x in items}) == 1:
            values = _from_array(np.concatenate(items), dtype)
        else:
            values = _from_items(list(itertools.chain.from_iterable(items)), dtype)
        return _nest(lengths.cumsum(), values, nulls)
    values = _from_scalars(items, kinds, dtype)
    return values.take(pa.array(np.cumsum(~nulls) - 1, mask=nulls)) if absent else values


def _unwrap(item: Any) -> Any:
    """Spark's vectors and other sequences as arrays, and an array without axes as its element."""
    if isinstance(item, (list, tuple, *_NOT_NESTED)) or not isinstance(item, Sized):
        return item
    array = item.toArray() if hasattr(item, "toArray") else np.asanyarray(item)
    return array if array.ndim else array[()]


def _from_scalars(items: list[Any], kinds: set[type], dtype: str) -> pa.Array:
    if all(issubclass(kind, datetime.date) for kind in kinds):
        timed = {issubclass(kind, datetime.datetime) for kind in kinds}
        if len(timed) > 1:
            raise MixedRows
        return pa.array(items, pa.timestamp("us") if True in timed else pa.date32())
    if kinds == {np.datetime64}:
        return _from_array(np.array(items), dtype)
    if kinds & {Decimal, bytearray}:
        items = [_convert_scalar(item, dtype) for item in items]
    array, found = as_array(np.array(items, object) if kinds == {str} else items)
    if (
        found == "string"
    ):  # The reader replaces what is not UTF-8, such as half of a surrogate pair.
        encoded = [text.encode(errors="surrogatepass") for text in items]
        return pa.array(encoded, pa.large_binary()).view(pa.large_string())
    if found == "bytes":
        return pa.array(items, pa.large_binary())
    mixed = found in FLOAT and not all(issubclass(kind, float | np.floating) for kind in kinds)
    if mixed and dtype in INTEGER and (abs(array) >= 2.0**53).any():
        raise MixedRows  # NumPy may have rounded an integer.
    return _from_array(array, dtype)


def _convert_scalar(item: Any, dtype: str) -> Any:
    if isinstance(item, Decimal):
        return float(item) if dtype in FLOAT or item != item.to_integral_value() else int(item)
    return bytes(item) if isinstance(item, bytearray) else item
