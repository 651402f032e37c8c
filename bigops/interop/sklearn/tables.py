"""Which columns a Python model takes, in which container, and rows of them to probe it with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Final

import numpy as np
import pandas as pd

from bigops.core.errors import ModelError
from bigops.data.column_types import encode_rows, find_types
from bigops.interop.classical.features import is_missing
from bigops.interop.classical.hints import Hints
from bigops.interop.classical.inputs import UNNAMED, Inputs
from bigops.interop.classical.probes import make_probes, storage_dtype
from bigops.interop.importers import comes_from
from bigops.interop.sklearn.frames import Frame
from bigops.interop.sklearn.layouts import is_sparse
from bigops.interop.sklearn.routes import Cells, Route, TableColumn
from bigops.transforms.specialise import NARROW, ColumnTypes, element_type, is_timestamp

_MOST_EXAMPLE_ROWS: Final = 2000
_MOST_PROBED: Final = 1 << 12  # Elements of a vector that get values of their own.


@dataclass(frozen=True)
class Table:
    """Columns of these `names`, or else one vector of `width`, in a container of `Route`'s.

    trained: the names that the model itself has for them, if those are others.
    """

    names: Sequence[str] | None
    width: int = 0
    container: str = "frame"
    trained: Sequence[str] | None = None

    @property
    def is_known(self) -> bool:
        return bool(self.names or self.width)

    def open(self, types: ColumnTypes, route: Route | None = None) -> tuple[Inputs, Frame]:
        """New inputs, and the frame of them that the first step gets."""
        inputs = Inputs(self.names, self.width)
        names = self.names or [UNNAMED] * self.width
        inputs.encodings.update((n, types[n]) for n in names if is_timestamp(types.get(n, "")))
        dtypes = [_to_dtype(types.get(name)) for name in names]
        labels = self.trained or self.names
        sparse = self.container == "sparse"
        return inputs, Frame(inputs.features, dtypes, labels, sparse, inputs.read_keys, route)

    def plan_route(self, types: ColumnTypes, inputs: Inputs) -> Route:
        """The route to the first step. What `types` does not say, the model's hints do."""
        if not self.names:
            hints = [inputs.hints[UNNAMED, i] for i in range(self.width)]
            guess = "string" if any(own.is_text for own in hints) else "float64"
            kind = element_type(types.get(UNNAMED, guess))
            column = TableColumn(UNNAMED, f"array<{guess if kind == 'json' else kind}>", self.width)
            return Route((column,), self.container)
        labels = self.trained or self.names
        columns = [
            _plan_column(name, label, types.get(name), inputs.hints[name, None], inputs)
            for name, label in zip(self.names, labels, strict=True)
        ]
        return Route(tuple(columns), self.container)

    def read_example(self, example: Any) -> dict[str, Any]:
        """The example's columns, by the names of the inputs."""
        if is_sparse(example):
            example = example.tocsr()[:_MOST_EXAMPLE_ROWS].toarray()
        example = getattr(example, "iloc", example)[:_MOST_EXAMPLE_ROWS]
        if self.container == "list":
            return {(self.names or [UNNAMED])[0]: pd.Series(list(example))}
        if not self.names:
            return {UNNAMED: np.asarray(example)}
        table = pd.DataFrame(example).infer_objects().rename(columns=str)
        for labels in (self.trained or self.names, self.names):
            if set(labels) <= set(table.columns):
                return {n: table[label] for n, label in zip(self.names, labels, strict=True)}
        if table.shape[1] != len(self.names) or (hasattr(example, "columns") and self.trained):
            raise ModelError(f"The example must have the columns {list(self.names)}.")
        return {name: column for name, (_, column) in zip(self.names, table.items(), strict=True)}


def find_table(model: Any, example: Any, names: Any) -> Table:
    first = _first_step(model)
    count = getattr(first, "n_features_in_", None)
    trained = getattr(first, "feature_names_in_", None)
    trained = None if trained is None else list(map(str, trained))
    if names is not None:
        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise ModelError(f"feature_names is a list of strings, but got {names!r}.")
        if count and len(names) != count:
            raise ModelError(f"The model has {count} features, but got {len(names)} names.")
    if trained is not None:
        return Table(list(names or trained), trained=trained)
    labelled = hasattr(example, "columns")
    flat = example is not None and not is_sparse(example) and np.ndim(example) == 1
    if not count and (flat or comes_from(first, "sklearn.feature_extraction")):
        return Table(list(names or [UNNAMED]), container="list")
    if not count and names is None and labelled:
        names = list(map(str, example.columns))
    if not count and names is None and example is not None:
        count = np.shape(example)[1]
    if is_sparse(example):
        return Table(names, count or 0, "sparse")
    framed = names and (labelled or (not count and example is None))
    return Table(names, count or 0, "frame" if framed else "array")


def guess_tables(types: ColumnTypes, later: Sequence[str]) -> list[Table]:
    """For a model that does not record its columns. `later` are those that its other steps name."""
    named = tuple(name for name in dict.fromkeys(later) if name in types)
    orders = (tuple(types), tuple(name for name in types if name in named), named)
    found = [Table(list(names)) for names in dict.fromkeys(orders) if names]
    if UNNAMED in types:
        found.insert(0, Table([UNNAMED], container="stack" if "<" in types[UNNAMED] else "list"))
    return found


def _first_step(model: Any) -> Any:
    """The step that sees the user's data."""
    for name in ("steps", "transformer_list"):
        listed = getattr(model, name, ())
        steps = [s for _, s in listed if not isinstance(s, str | None)] if listed else []
        if steps:
            return _first_step(steps[0])
    for name in ("best_estimator_", "regressor_", "estimator_"):
        if hasattr(model, name) and not hasattr(model, "n_features_in_"):
            return _first_step(getattr(model, name))
    for name in ("calibrated_classifiers_", "estimators_"):
        if len(getattr(model, name, ())) and not hasattr(model, "n_features_in_"):
            first = getattr(model, name)[0]
            return _first_step(first.estimator if hasattr(first, "calibrators") else first)
    return model


def _to_dtype(kind: str | None) -> np.dtype[Any] | None:
    if kind is None:
        return None
    kind = element_type(kind)
    if is_timestamp(kind) or kind.startswith(("date", "decimal")):
        return np.dtype(np.float64)
    return np.dtype(kind if kind in NARROW or kind[-2:] in ("32", "64") else object)


def _plan_column(
    name: str, label: str, kind: str | None, hints: Hints, inputs: Inputs
) -> TableColumn:
    hints = inputs.hints[label, None] if not (hints.categories or hints.is_text) else hints
    if kind is None and hints.keys:
        kind = "json<int>" if isinstance(hints.keys[0], int) else "json"
    if kind is None:
        known = [item for item in hints.categories if not is_missing(item)]
        whole = known and len(known) == len(hints.categories) and np.array(known).dtype.kind == "i"
        text = hints.is_text or inputs.is_read_as(name, "string")
        kind = "string" if text else "int64" if whole else "float64"
        kind = find_types({name: known})[name] if known and isinstance(known[0], Decimal) else kind
    marks = [item for item in hints.categories if is_missing(item)]
    null = None if any(mark is None for mark in marks) else marks[0] if marks else np.nan
    return TableColumn(name, kind, None, null, tuple(hints.codes), label)


def make_batches(route: Route, inputs: Inputs) -> list[Cells]:
    """Probe rows for the route's columns."""
    first = route.columns[0]
    if not first.width:
        hints = [inputs.hints[column.name, None] for column in route.columns]
        batches = make_probes([column.type for column in route.columns], hints)
        names = [column.name for column in route.columns]
        return [dict(zip(names, batch, strict=True)) for batch in batches]
    hints = [inputs.hints[UNNAMED, i] for i in range(min(first.width, _MOST_PROBED))]
    batches = make_probes([element_type(first.type)] * len(hints), hints)
    places = np.arange(first.width) % len(hints)
    step = 1 + first.width // _MOST_PROBED
    vectors = [np.ma.stack(batch, 1)[::step, places] for batch in batches]
    # A null among texts makes a bad row, so there is no answer to compare.
    return [
        {UNNAMED: np.ma.masked_array(v.data, False) if v.dtype == object else v} for v in vectors
    ]


def to_cells(route: Route, columns: Mapping[str, Any]) -> Cells:
    """An example's columns as a batch of probe rows."""
    cells = {}
    for column in route.columns:
        rows, kind = columns[column.name], column.type
        nulls = np.asarray(pd.isna(rows))
        if is_timestamp(kind):
            rows, nulls = encode_rows(rows, kind), np.zeros(len(rows), bool)
        elif kind == "date":
            rows = pd.to_datetime(rows).to_numpy("datetime64[D]").view(np.int64)
        elif kind.startswith(("json", "array")) and not column.width:
            rows = encode_rows(rows, "json")
        dtype = storage_dtype(element_type(kind) if column.width else kind)
        values = np.where(nulls, "" if dtype == "string" else 0, np.asarray(rows, object))
        values = values if dtype in ("string", "bytes") else values.astype(dtype)
        cells[column.name] = np.ma.masked_array(values, nulls)
    return cells


def with_example_categories(route: Route, columns: Mapping[str, Any]) -> Route:
    """The route on which the example's categorical columns keep their pandas dtype."""

    def code(column: TableColumn) -> TableColumn:
        found = getattr(getattr(columns.get(column.name), "dtype", None), "categories", None)
        return column if found is None else replace(column, codes=tuple(found))

    return replace(route, columns=tuple(map(code, route.columns)))


def with_floats_for_decimals(route: Route) -> Route:
    columns = (replace(c, as_floats=c.type.startswith("decimal")) for c in route.columns)
    return replace(route, columns=tuple(columns))


def find_example_types(columns: Mapping[str, Any]) -> dict[str, str]:
    """A vector of objects, or of texts, has no one type."""
    found = find_types(columns)
    return {n: kind for n, kind in found.items() if np.ndim(columns[n]) == 1 or "<" in kind}
