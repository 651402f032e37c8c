"""Structs and lists of them, as `run` takes and gives them: dictionaries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.types import Array, widen_bfloat16


def to_records(fields: Mapping[str, Array]) -> Array:
    """For each row a list of dictionaries, or None where any field is null."""
    columns = [_list_rows(field) for field in fields.values()]
    rows = np.full(len(columns[0]), None, object)
    for i, row in enumerate(zip(*columns, strict=True)):
        if None not in row:
            rows[i] = [dict(zip(fields, items, strict=True)) for items in zip(*row, strict=True)]
    return rows


def _list_rows(field: Array) -> list[Any]:
    if field.ndim == 1:  # Ragged rows.
        return [None if row is None else widen_bfloat16(row).tolist() for row in field]
    nulls: Any = np.ma.getmaskarray(field).any(tuple(range(1, field.ndim)))
    rows = widen_bfloat16(np.ma.getdata(field)).tolist()
    return [None if null else row for null, row in zip(nulls, rows, strict=True)]


def find_field(columns: Any, name: str) -> Any:
    """The rows of ``column.field``, for a column of structs or of lists of them. Else None."""
    column, dot, field = name.rpartition(".")
    if not dot:
        return None
    if (rows := columns[column] if column in columns else find_field(columns, column)) is None:
        return None

    def pick(cell: Any) -> Any:
        cell = cell.asDict() if hasattr(cell, "asDict") else cell
        if isinstance(cell, list | tuple | np.ndarray):
            return list(map(pick, cell))
        if cell is None or (isinstance(cell, float) and cell != cell):  # pandas' null.
            return None
        if not isinstance(cell, Mapping) or field not in cell:
            raise GraphError(
                f"The input {name!r} needs the field {field!r} of the column {column!r}, which "
                f"holds {str(cell)[:100]}. Give every record that field, with None for a null."
            )
        return cell[field]

    return list(map(pick, rows.to_pylist() if hasattr(rows, "to_pylist") else rows))
