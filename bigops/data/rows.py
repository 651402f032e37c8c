"""What users pass to `run`, as arrays and lists whose only null is None or a mask."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.types import FLOAT
from bigops.data.column_types import encode_rows
from bigops.data.feeds import find_original_name
from bigops.data.missing import null_is_nan

_PANDAS_NULLS: Final = ("NAType", "NaTType")  # By name, since pandas is slow to import.


def to_columns(rows: Any) -> Any:
    """An Arrow table, or a list of records, as columns by name. Anything else as it is."""
    if hasattr(rows, "column_names"):
        return dict(zip(rows.column_names, rows.columns, strict=True))
    if isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows):
        return {name: [row.get(name) for row in rows] for name in {k: 0 for r in rows for k in r}}
    return rows


def given_rows(
    signature: Signature, inputs: Any, missing: str | None = None
) -> tuple[dict[str, Any], int]:
    """The data of each input that the outputs need, and the number of rows."""
    used, data, counts = signature.function.used, {}, {}
    for value in signature.inputs:
        name = value.name if value.name in inputs else find_original_name(value.name, inputs.keys())
        if name is None:
            continue
        try:
            counts[value.name] = len(rows := inputs[name])
        except TypeError:
            raise GraphError(
                "run takes rows first. Wrap one row in a list, or use forward."
            ) from None
        if value in used:
            if value.name in signature.encodings:
                rows = encode_rows(rows, signature.encodings[value.name])
            ready = type(rows) is np.ndarray and rows.dtype.kind in "biuf"
            data[value.name] = rows if ready else _plain(rows, value, signature, missing)
    if absent := [v.name for v in signature.inputs if v in used and v.name not in data]:
        raise GraphError(f"run needs the inputs {absent}, but got only {list(inputs.keys())}.")
    if len(set(counts.values())) > 1:
        raise GraphError(f"The inputs must have the same number of rows, but have {counts}.")
    return data, next(iter(counts.values()), 1)


def _plain(rows: Any, value: Input, signature: Signature, missing: str | None) -> Any:
    floats = value.dtype in FLOAT
    if hasattr(rows, "notna"):
        rows = _from_pandas(rows, floats)
    elif hasattr(rows, "to_pylist"):
        rows = rows.to_pylist()
    if isinstance(rows, np.ndarray) and rows.dtype.kind == "M":
        days = np.datetime_data(rows.dtype)[0] in ("Y", "M", "W", "D")
        rows = rows.astype("M8[D]" if days else "M8[us]").tolist()
    if isinstance(rows, np.ma.MaskedArray):
        if floats and null_is_nan(signature, missing):
            whole = np.ma.getmaskarray(rows).all(tuple(range(1, rows.ndim)), keepdims=True)
            filled = np.where(np.ma.getmaskarray(rows), np.nan, rows.data)
            return np.ma.masked_array(filled, np.broadcast_to(whole & bool(value.ndim), rows.shape))
        return rows
    if isinstance(rows, np.ndarray) and rows.dtype != object:
        return rows
    kinds = set(map(type, rows))
    if value.name in signature.keys and any(issubclass(kind, Mapping) for kind in kinds):
        places = {key: i for i, key in enumerate(signature.keys[value.name])}
        return [_dense(row, places) if isinstance(row, Mapping) else row for row in rows]
    if any(kind is Decimal or kind.__name__ in _PANDAS_NULLS for kind in kinds):
        rows = [_number(row, floats) for row in rows]
        kinds = set(map(type, rows))
    if any(issubclass(kind, datetime.date) for kind in kinds):
        rows = [_since_1970(row, floats) for row in rows]
    if floats and null_is_nan(signature, missing):
        return [row if row is None and value.ndim else _with_nan(row) for row in rows]
    return rows


def _from_pandas(rows: Any, floats: bool) -> Any:
    """NaN is a number to a float input. To any other, it is one of pandas' marks for a null."""
    array = rows.to_numpy()
    kinds = [rows.dtype] if rows.ndim == 1 else list(rows.dtypes)
    numbers = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds)
    if numbers and (floats or not rows.isna().any(axis=None)):
        return array
    return rows.astype(object).where(rows.notna(), None).to_numpy().tolist()


def _number(cell: Any, floats: bool) -> Any:
    if isinstance(cell, Decimal):
        return float(cell) if floats or cell != cell.to_integral_value() else int(cell)
    return None if type(cell).__name__ in _PANDAS_NULLS else cell


def _dense(row: Mapping[Any, Any], places: Mapping[Any, int]) -> Sequence[Any]:
    vector: list[Any] = [0] * len(places)
    for key, item in row.items():
        key, item = (f"{key}={item}", 1) if isinstance(item, str) else (key, item)
        if key in places:
            vector[places[key]] = math.nan if item is None else item
    return vector


def _since_1970(moment: Any, fraction: bool) -> Any:
    """Days for a date and seconds for a timestamp, which is in UTC unless it says otherwise."""
    if isinstance(moment, datetime.datetime):
        seconds = moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc).timestamp()
        return seconds if fraction else math.floor(seconds)
    return (
        (moment - datetime.date(1970, 1, 1)).days if isinstance(moment, datetime.date) else moment
    )


def _with_nan(item: Any) -> Any:
    nested = isinstance(item, list | tuple) or (
        isinstance(item, np.ndarray) and item.dtype == object
    )
    return [_with_nan(inner) for inner in item] if nested else math.nan if item is None else item
