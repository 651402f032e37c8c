"""How a model's own library gets from the table's columns to what one of its steps is given."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bigops.core.types import Array
from bigops.transforms.specialise import element_type, is_timestamp

# Columns by name, masked where they are null, in the dtypes of `probes.storage_dtype`.
Cells = Mapping[str, np.ma.MaskedArray]


@dataclass(frozen=True)
class TableColumn:
    """A column of this `type`, or with a `width` a vector.

    null: what stands for a missing text. codes: the categories of its pandas dtype, if it has one.
    label: the model's own name for it, if that is another.
    as_objects: its numbers are held as Python's own.
    as_floats: its decimals are, for a model that refuses them.
    """

    name: str
    type: str
    width: int | None = None
    null: Any = np.nan
    codes: tuple[Any, ...] = ()
    label: str | None = None
    as_objects: bool = False
    as_floats: bool = False

    @property
    def changes_dtype(self) -> bool:
        """Whether a null changes the dtype that pandas holds the whole column in."""
        return element_type(self.type).startswith(("int", "uint", "bool"))

    def to_pandas(self, cells: np.ma.MaskedArray) -> Any:
        """As ``toPandas`` gives it, in memory of its own."""
        values, nulls = np.array(cells.data), np.ma.getmaskarray(cells)
        kind = element_type(self.type) if self.width else self.type
        if self.codes:
            places = pd.Index(self.codes).get_indexer(values)
            return pd.Categorical.from_codes(np.where(nulls, -1, places), self.codes)
        if is_timestamp(kind) or kind == "date":
            moments = values.view("datetime64[D]" if kind == "date" else kind)
            moments[nulls] = np.datetime64("NaT")
            return moments.astype(object) if kind == "date" else moments
        if kind.startswith(("json", "array")):
            values[~nulls] = _to_objects([_read_json(text, kind) for text in values[~nulls]])
        if values.dtype == object:
            values[nulls] = self.null if kind == "string" else None
            if self.width:
                return values
            # pandas 3 has a dtype for texts, in which a null is NaN.
            usual = kind == "string" and isinstance(self.null, float)
            return pd.Series(values, dtype=pd.Series([""]).dtype if usual else object)
        if kind.startswith("decimal") and not (self.as_floats or self.width):
            return _to_decimals(values, nulls, kind)
        if self.as_objects and not self.width:
            return np.where(nulls, np.nan, values).astype(object)
        if not nulls.any():
            return values if kind.startswith("decimal") else values.astype(kind, copy=False)
        if kind == "bool":
            return np.where(nulls, np.array(None), values.astype(bool))
        return np.where(nulls, np.nan, values)


def _to_decimals(values: Array, nulls: Array, kind: str) -> Array:
    """Exact for up to 15 digits, which a double holds."""
    distinct, places = np.unique(np.where(nulls, 0, values), return_inverse=True)
    scale = kind[8:-1]
    form = f".{scale}f" if scale else "f"
    found = _to_objects([Decimal(format(Decimal(repr(x)), form)) for x in distinct.tolist()])[
        places
    ]
    found[nulls] = None
    return found


def _read_json(text: str, kind: str) -> Any:
    found = json.loads(text)
    if kind == "json<int>":
        return {int(key): item for key, item in found.items()}
    return np.array(found, element_type(kind)) if kind.startswith("array") and found else found


def _to_objects(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


@dataclass(frozen=True)
class Route:
    """Some `columns` in a `container`, and then the transformers in `steps`, one after another.

    The container is ``"frame"``, ``"series"``, ``"array"``, ``"sparse"``, ``"list"``, or
    ``"stack"`` for the matrix of one column of arrays.
    """

    columns: tuple[TableColumn, ...]
    container: str
    steps: tuple[Any, ...] = ()

    def then(self, step: Any) -> Route:
        return replace(self, steps=(*self.steps, step))

    def take(self, positions: Sequence[int], key: Any) -> Route:
        """What a ColumnTransformer gives the part that asks for `key`, which is at `positions`."""
        lone = isinstance(key, str | int | np.integer)
        if self.container == "frame" and not self.steps:
            return Route(tuple(self.columns[i] for i in positions), "series" if lone else "frame")
        return self.then(_TakeColumns(positions[0] if lone else list(positions)))

    def call(self, step: Any, method: str, cells: Cells) -> Any:
        """What the method of the step at the route's end gives for these rows."""
        data = self._fill_container(cells)
        for earlier in self.steps:
            data = earlier.transform(data)
        return getattr(step, method)(data)

    def is_answered(self, step: Any, method: str, cells: Cells) -> bool:
        try:
            self.call(step, method, cells)
        except Exception:
            return False
        return True

    def _fill_container(self, cells: Cells) -> Any:
        columns = {c.label or c.name: c.to_pandas(cells[c.name]) for c in self.columns}
        if self.container == "frame":
            return pd.DataFrame(columns, copy=False)
        name, first = next(iter(columns.items()))
        if self.container in ("series", "list"):
            series = pd.Series(first, name=name)
            return series if self.container == "series" else series.tolist()
        if self.container == "stack":
            return np.stack(first.tolist())
        array = first if self.columns[0].width else pd.DataFrame(columns).to_numpy(copy=True)
        if self.container == "sparse":
            from scipy import sparse

            return sparse.csr_matrix(array)
        return array


@dataclass(frozen=True)
class _TakeColumns:
    positions: int | list[int]

    def transform(self, data: Any) -> Any:
        return getattr(data, "iloc", data)[:, self.positions]


def take_rows(cells: Cells, rows: Any) -> Cells:
    return {name: column[rows] for name, column in cells.items()}


def count_rows(cells: Cells) -> int:
    return len(next(iter(cells.values()), ()))
