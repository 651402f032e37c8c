"""How what a library returns becomes the results of a node. One sample of it decides that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Protocol

import numpy as np
import pandas as pd

from bigops.core.columns import Column, from_lengths, merge
from bigops.core.errors import ModelError
from bigops.core.types import Array, Shape

_NUMBERS: Final = ("floating", "integer", "mixed-integer-float", "boolean", "decimal")
_MOST_DENSE: Final = 256  # Columns of a sparse matrix that are quicker as a vector than as a bag.


class Layout(Protocol):
    @property
    def results(self) -> tuple[tuple[str, Shape], ...]: ...

    def read(self, data: Any, count: int) -> Sequence[Column]:
        """The results for `count` rows. Raises ValueError for data of another form."""


def is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def to_table(data: Any) -> pd.DataFrame:
    """A transformer's result, with one column if it is no matrix."""
    if isinstance(data, pd.DataFrame):
        return data
    if is_sparse(data):
        data = data.toarray()
    elif isinstance(data, list) and not (data and isinstance(data[0], list | tuple | np.ndarray)):
        data = pd.Series(data)
    elif not isinstance(data, pd.Series):
        data = np.asarray(data)
    if np.ndim(data) > 2:
        return pd.DataFrame({0: list(data)})
    return pd.DataFrame(data, dtype=object if data.dtype == object else None, copy=False)


def find_kind(column: pd.Series) -> str | None:
    """``"number"``, ``"text"``, or None for anything else, and where all are null."""
    if column.isna().all():
        return None
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    found = pd.api.types.infer_dtype(column.dropna())
    return "number" if found in _NUMBERS else "text" if found == "string" else None


def _read_texts(column: pd.Series) -> Column:
    rows = np.flatnonzero(column.notna())
    texts = column.to_numpy(object)[rows]
    if len(rows) and pd.api.types.infer_dtype(texts) != "string":
        raise ValueError(f"it gave {texts[0]!r}, where it gave texts for the probe rows")
    return merge([(rows, texts)], len(column))


def _check_shape(found: Sequence[int], wanted: Sequence[int]) -> None:
    if tuple(found) != tuple(wanted):
        raise ValueError(f"its result has the shape {tuple(found)}, not {tuple(wanted)}")


@dataclass(frozen=True)
class TableLayout:
    """A vector of the columns that are `numbers`, and then each of the `texts`."""

    labels: tuple[Any, ...]
    numbers: tuple[int, ...]
    texts: tuple[int, ...]

    @staticmethod
    def of(table: pd.DataFrame) -> TableLayout:
        kinds = [find_kind(column) for _, column in table.items()]
        numbers, texts = (
            tuple(i for i, kind in enumerate(kinds) if kind == wanted)
            for wanted in ("number", "text")
        )
        return TableLayout(tuple(table.columns), numbers, texts)

    @property
    def results(self) -> tuple[tuple[str, Shape], ...]:
        return ("float64", (len(self.numbers),)), *[("string", ())] * len(self.texts)

    def read(self, data: Any, count: int) -> Sequence[Column]:
        _check_shape((table := to_table(data)).shape, (count, len(self.labels)))
        if tuple(table.columns) != self.labels:
            raise ValueError(f"it gave the columns {list(table.columns)}, not {list(self.labels)}")
        whole = len(self.numbers) == len(self.labels)
        part = table if whole else table.iloc[:, list(self.numbers)]
        if not all(isinstance(kind, np.dtype) and kind.kind != "O" for kind in part.dtypes):
            part = part.astype(object).where(part.notna(), np.nan)
        numbers = np.ascontiguousarray(part.to_numpy(np.float64))
        return [numbers, *(_read_texts(table.iloc[:, i]) for i in self.texts)]


@dataclass(frozen=True)
class SparseLayout:
    """The places and the amounts of each row."""

    width: int
    results: tuple[tuple[str, Shape], ...] = (("int64", (None,)), ("float64", (None,)))

    def read(self, data: Any, count: int) -> Sequence[Column]:
        from scipy import sparse

        _check_shape((matrix := sparse.csr_matrix(data)).shape, (count, self.width))
        matrix.sum_duplicates()
        parts = matrix.indices.astype(np.int64), matrix.data.astype(np.float64)
        return [from_lengths(part, np.diff(matrix.indptr)) for part in parts]


def transformer_layout(sample: Any) -> TableLayout | SparseLayout:
    if is_sparse(sample) and sample.shape[1] > _MOST_DENSE:
        return SparseLayout(sample.shape[1])
    return TableLayout.of(to_table(sample))


@dataclass(frozen=True)
class TensorLayout:
    """One tensor for each row, as a predictor gives."""

    dtype: str
    shape: Shape

    @staticmethod
    def of(sample: Any) -> TensorLayout:
        array = _to_array(sample)
        if array.dtype.kind in "biuf":
            # A Python list of numbers that happen to be whole may hold fractions for other rows.
            loose = isinstance(sample, list) and array.dtype.kind == "i"
            return TensorLayout("float64" if loose else array.dtype.name, array.shape[1:])
        if kind := find_kind(pd.Series(array.ravel(), dtype=object)):
            numbers = np.array(array[~pd.isna(array)].tolist()).dtype
            dtype = numbers.name if numbers.kind in "bi" else "float64"
            return TensorLayout("string" if kind == "text" else dtype, array.shape[1:])
        raise ModelError(f"it gives {array.ravel()[:1].tolist()}, which are not numbers or texts")

    @property
    def results(self) -> tuple[tuple[str, Shape], ...]:
        return ((self.dtype, self.shape),)

    def read(self, data: Any, count: int) -> Sequence[Column]:
        array = _to_array(data)
        _check_shape(array.shape[:1], (count,))
        array = array.reshape(count, *(-1 if size is None else size for size in self.shape))
        if self.dtype == "string":
            return [array.astype(object) if self.shape else _read_texts(pd.Series(array))]
        given = ~pd.isna(array) if array.dtype == object else np.ones(array.shape, bool)
        rows = np.flatnonzero(given.reshape(count, -1).all(1))
        converted = array[rows].astype(self.dtype)
        if self.dtype == "float64" and has_long_integers(data) and np.ndim(data) > 1:
            raise ValueError("its integers would be rounded in a vector with its floats")
        if converted.dtype.kind != "f" and (converted != array[rows]).any():
            raise ValueError(f"its result does not fit the {self.dtype} of the probe rows")
        return [merge([(rows, converted)], count)]


def has_long_integers(data: Any) -> bool:
    """Whether it is a DataFrame with integers that a double would round."""
    if not isinstance(data, pd.DataFrame):
        return False
    return bool((data.select_dtypes("integer").astype(np.float64).abs() >= 2**53).any(axis=None))


@dataclass(frozen=True)
class RecordLayout:
    """A result for each column of a predictor's DataFrame."""

    fields: Mapping[Any, TensorLayout]

    @staticmethod
    def of(table: pd.DataFrame) -> RecordLayout:
        for label, column in table.items():
            if not find_kind(column):
                raise ModelError(
                    f"its predict gives the column {label!r}, which holds neither numbers nor "
                    "texts. Have it return one of those"
                )
        return RecordLayout({label: TensorLayout.of(column) for label, column in table.items()})

    @property
    def results(self) -> tuple[tuple[str, Shape], ...]:
        return tuple(result for field in self.fields.values() for result in field.results)

    def read(self, data: Any, count: int) -> Sequence[Column]:
        if (labels := list(to_table(data).columns)) != list(self.fields):
            raise ValueError(f"it gave the columns {labels}, not {list(self.fields)}")
        return [field.read(data[label], count)[0] for label, field in self.fields.items()]


def _to_array(data: Any) -> Array:
    if isinstance(data, pd.DataFrame) and data.shape[1] == 1:
        data = data.iloc[:, 0]
    if isinstance(data, pd.Series) and not isinstance(data.dtype, np.dtype):
        data = data.astype(object)  # pandas would round integers beside a null.
    array = np.asarray(data.toarray() if is_sparse(data) else data)
    if array.dtype == object and array.ndim == 1 and isinstance(array[0], list | np.ndarray):
        return np.array(array.tolist())
    return array.astype(object) if array.dtype.kind == "U" else array
