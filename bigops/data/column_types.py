"""The types of the columns that users pass to `run`, and the encodings that imports ask for."""

from __future__ import annotations

import datetime
import functools
import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Final

import numpy as np

from bigops.core.leaves import Input
from bigops.core.types import TEXT

# A timestamp is a date too, and a boolean an integer, so the order matters.
_ITEMS: Final[Mapping[Any, str]] = {
    str: "string",
    bytes: "bytes",
    datetime.datetime: "datetime64[us]",
    datetime.date: "date",
    bool: "bool",
    int: "int64",
    float: "float64",
}


def find_types(inputs: Any, declared: Sequence[Input] = ()) -> dict[str, str]:
    """The type of each column of a dictionary or a pandas DataFrame, where it shows one."""
    found = {name: kind for name, rows in inputs.items() if (kind := _find_type(rows))}
    for value in declared:  # Python's own floats have no dtype, so they take their input's.
        if value.dtype == "float32" and value.name in found and type(inputs[value.name]) is list:
            found[value.name] = found[value.name].replace("float64", "float32")
    return found


def _find_type(rows: Any) -> str | None:
    if hasattr(rows, "to_pylist"):
        return name_arrow_type(rows.type)
    if hasattr(rows, "columns"):
        rows = rows.to_numpy()
    dtype: Any = getattr(rows, "dtype", np.dtype(object))
    if hasattr(dtype, "categories"):
        return _find_type(dtype.categories)
    dtype = getattr(dtype, "numpy_dtype", dtype)
    if dtype.kind == "M":
        unit = getattr(dtype, "unit", None) or np.datetime_data(str(dtype))[0]
        return "date" if unit in "YMWD" else f"datetime64[{unit}]"
    if dtype.kind in "biuf":
        return dtype.name if np.ndim(rows) < 2 else f"array<{dtype.name}>"
    if not hasattr(rows, "__len__"):
        return None
    # One item of each class will do.
    items = {type(item): item for item in (rows.dropna() if hasattr(rows, "dropna") else rows)}
    found = {_find_item_type(item) for item in items.values()} - {None}
    if len(found) > 1:  # NaN marks a null among texts, and integers may stand among floats.
        found = found - {"float64", "int64", "bool"} or {"float64"}
    return found.pop() if len(found) == 1 else None


def name_arrow_type(kind: Any) -> str:
    """The type of a column of Arrow, or of Spark."""
    import pandas as pd
    import pyarrow as pa

    from bigops.data.arrow import find_dtype, is_vector, unnest

    element, depth = unnest(kind)
    dtype = None if pa.types.is_temporal(element) else find_dtype(element)
    if is_vector(kind):
        return "array<float64>"
    if dtype not in (None, "decimal", *TEXT):
        dtype = "float64" if dtype == "void" else dtype
        return f"array<{dtype}>" if depth else str(dtype)
    if depth:
        return "json"
    if pa.types.is_timestamp(element):  # The unit that ``toPandas`` gives.
        return "datetime64[ns]" if pd.__version__.startswith("2.") else "datetime64[us]"
    if pa.types.is_map(element) and pa.types.is_integer(element.key_type):
        return "json<int>"
    if dtype == "decimal":
        return f"decimal({element.scale})"
    return dtype or ("date" if pa.types.is_date(element) else "json")


def _find_item_type(item: Any) -> str | None:
    if isinstance(item, list | tuple | np.ndarray):
        inner = _find_type(item) or "float64"
        if inner in ("string", "json"):
            return "json"
        # One row of a list cannot tell whether the others hold fractions.
        return f"array<{inner if isinstance(item, np.ndarray) and item.ndim == 1 else 'float64'}>"
    if isinstance(item, Mapping):
        return "json<int>" if isinstance(next(iter(item), ""), int) else "json"
    if isinstance(item, Decimal):
        return f"decimal({len(format(item, 'f').partition('.')[2])})"
    if isinstance(item, np.number | np.bool_):
        return str(item.dtype.name)
    return next((name for kind, name in _ITEMS.items() if isinstance(item, kind)), None)


def encode_rows(rows: Any, encoding: str) -> Any:
    """A column in one of the encodings of `Signature`, with None or a mask for its nulls."""
    import pandas as pd

    rows = list(rows) if isinstance(rows, np.ndarray) and rows.ndim > 1 else rows
    if hasattr(rows, "to_pylist"):  # pandas would round integers beside a null.
        is_map = str(rows.type).startswith("map<")
        items = [dict(row) if is_map and row is not None else row for row in rows.to_pylist()]
        rows = rows.to_pandas() if str(rows.type) == "float" else pd.Series(items, dtype=object)
    cells = pd.Series(rows)
    if encoding.startswith("datetime64"):
        return pd.to_datetime(cells).dt.tz_localize(None).to_numpy(encoding).view(np.int64)
    write: Any = {"json": _write_json, "string": str}.get(encoding)
    if write is None:
        if cells.dtype == encoding:
            return rows
        write = functools.partial(_read_number, dtype=encoding)
        rows = np.asarray(rows) if cells.dtype == np.float32 else rows
    return [None if null else write(cell) for cell, null in zip(rows, cells.isna(), strict=True)]


def _read_number(cell: Any, dtype: str) -> Any:
    """A number counts by its value, since pandas holds integers with nulls as floats."""
    try:
        number = json.loads(cell) if isinstance(cell, str) else cell
        value = float(str(number)) if dtype == "float64" else np.dtype(dtype).type(number).item()
    except (TypeError, ValueError, OverflowError):
        return None
    if isinstance(cell, str):
        return value if json.dumps(value) == cell or "E" in cell else None
    return value if dtype == "float64" or value == number else None


def _write_json(cell: Any) -> str:
    return json.dumps(cell, default=lambda item: item.tolist())
