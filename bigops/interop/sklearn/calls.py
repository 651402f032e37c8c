"""Calling a step in its own library on a batch, with bigops's rules for nulls and bad rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, Piece, expand, merge, pieces, place_pieces, split
from bigops.core.errors import ModelError
from bigops.core.interpreter import Batch
from bigops.core.types import Array, numpy_dtype
from bigops.interop.classical.probes import storage_dtype
from bigops.interop.classical.self_check import find_differences
from bigops.interop.sklearn.layouts import Layout
from bigops.interop.sklearn.routes import Cells, Route, TableColumn, count_rows, take_rows
from bigops.transforms.specialise import NAT, element_type, is_timestamp

_MOST_CHECKED: Final = 256
_FEWEST_TELLING: Final = 32


@dataclass
class LibraryCall:
    """``step.method(...)`` of what the route gives.

    usual: a few rows that it answers. Without any, the first batch shows whether it mixes rows.
    """

    title: str
    route: Route
    step: Any
    method: str
    layout: Layout
    usual: Cells | None = None
    _keeps_answers: set[str] = field(default_factory=set)
    _required: dict[tuple[str, int], bool] = field(default_factory=dict)

    def __call__(self, batch: Batch, columns: Sequence[Column]) -> list[Column]:
        pairs = list(zip(self.route.columns, columns, strict=True))
        cells = {own.name: _to_cells(own, column, batch.size) for own, column in pairs}
        # A null vector is no row of missing values, and gives null as on every engine.
        vectors = [column for own, column in pairs if own.width]
        rows = np.arange(batch.size)
        if vectors:
            rows = np.concatenate([rows[:0], *(held for held, _ in pieces(vectors[0], batch.size))])
        # A null turns pandas' integers into floats, which must not round its neighbours.
        floated = np.zeros(batch.size, bool)
        for own, _ in pairs:
            if own.changes_dtype and not own.width:
                floated |= np.ma.getmaskarray(cells[own.name])
                self._check_beside_null(own.name, cells)
        parts: list[list[Piece]] = [[] for _ in self.layout.results]
        for group in split(floated[rows]):
            for done, results in self._answer_rows(batch, cells, rows[group]):
                for part, result in zip(parts, results, strict=True):
                    part += place_pieces(result, done)
        return [merge(part, batch.size) for part in parts]

    def _check_beside_null(self, name: str, cells: Cells) -> None:
        """Raise if the dtype that one null gives a whole column changes the other rows' answers."""
        nulls = np.ma.getmaskarray(cells[name])
        if name in self._keeps_answers or not nulls.any():
            return
        known = np.flatnonzero(~nulls & (np.abs(cells[name].data) < 2**53))[:_MOST_CHECKED]
        sample = take_rows(cells, known) if len(known) else self.usual
        if not sample or not (count := count_rows(sample)):
            return
        joined = take_rows(sample, np.arange(count + 1) % count)
        joined[name][count] = np.ma.masked
        alone, beside = self._attempt(sample), self._attempt(joined)
        if isinstance(alone, Exception) or isinstance(beside, Exception):
            return
        for a, b in zip(alone, beside, strict=True):
            if find_differences(_to_rows(a, count), _to_rows(b, count + 1)[:count]).any():
                raise ModelError(
                    f"{self.title} answers otherwise when a null in {name!r} makes pandas hold the "
                    "whole column in another dtype, as 20.0 for 20. If the training rows had such "
                    "nulls, cast the column to double. Otherwise fill or drop the nulls."
                )
        if count >= _FEWEST_TELLING:
            self._keeps_answers.add(name)

    def _answer_rows(
        self, batch: Batch, cells: Cells, rows: Array
    ) -> Iterator[tuple[Array, Sequence[Column]]]:
        """Halves the rows until the library answers them, or one is left to blame."""
        own = cells if len(rows) == count_rows(cells) else take_rows(cells, rows)
        outcome = self._attempt(own)
        if not isinstance(outcome, Exception):
            if self.usual is None and len(rows) > 2:
                self.check_rows_apart(take_rows(own, slice(_MOST_CHECKED)))
                self.usual = take_rows(own, slice(0))
            yield rows, outcome
        elif (lacking := self._lack_required(own)).any():
            if not lacking.all():
                yield from self._answer_rows(batch, cells, rows[~lacking])
        elif len(rows) == 1:
            said = f"{type(outcome).__name__}: {str(outcome).strip().partition(chr(10))[0]}"
            batch.fail(rows, f"{self.title} failed with {said.rstrip('.')}.")
        else:
            for half in np.array_split(rows, 2):
                yield from self._answer_rows(batch, cells, half)

    def _attempt(self, cells: Cells) -> Sequence[Column] | Exception:
        count = count_rows(cells)
        if count == 1:  # Code that squeezes its arrays would take a lone row for a column.
            twice = self._attempt(take_rows(cells, [0, 0]))
            if isinstance(twice, Exception):
                return twice
            return [merge(((at[:1], data[:1]) for at, data in pieces(c, 2)), 1) for c in twice]
        try:
            return self.layout.read(self.route.call(self.step, self.method, cells), count)
        except (ImportError, MemoryError):  # No row is to blame for these.
            raise
        except Exception as error:
            return error

    def _lack_required(self, cells: Cells) -> Array:
        """The rows without a value that the library always asks for. They give null."""
        lacking = np.zeros(count_rows(cells), bool)
        for name, column in cells.items():
            nulls = np.ma.getmaskarray(column).reshape(len(column), -1)
            for place in np.flatnonzero(nulls.any(0)).tolist():
                if self._is_required(name, place):
                    lacking |= nulls[:, place]
        return lacking

    def _is_required(self, name: str, place: int) -> bool:
        if (name, place) not in self._required:
            rows = [take_rows(self.usual or {}, [i]) for i in range(count_rows(self.usual or {}))]
            for row in rows:
                row[name][(0, place)[: row[name].ndim]] = np.ma.masked
            failures = (isinstance(self._attempt(row), Exception) for row in rows)
            self._required[name, place] = bool(rows) and all(failures)
        return self._required[name, place]

    def check_rows_apart(self, cells: Cells) -> None:
        """Raise if some of these rows get other answers in other company."""
        count, whole = count_rows(cells), self._attempt(cells)
        nulls = sum(np.ma.getmaskarray(c).reshape(count, -1).any(1) for c in cells.values())
        order = np.arange(count)[::-1]
        alone = np.array([[0], [np.argmax(nulls)]])
        for rows in (order[: count // 3], order[count // 3 :], *alone):
            if isinstance(whole, Exception) or not len(rows):
                continue
            part = self._attempt(own := take_rows(cells, rows))
            if isinstance(part, Exception):
                # If it does answer, it was the form of its result that changed.
                differs = len(rows) > 1 and self.route.is_answered(self.step, self.method, own)
            else:
                differs = any(
                    find_differences(_to_rows(a, len(rows)), _to_rows(b, count)[rows]).any()
                    for a, b in zip(part, whole, strict=True)
                )
            if differs:
                raise ModelError(
                    f"{self.title} looks across rows, or draws random numbers, so a row's answer "
                    "would depend on its batch. Learn such values in fit, or compute that column "
                    "before the model."
                )


def _to_cells(own: TableColumn, column: Column, size: int) -> np.ma.MaskedArray:
    nulls: Array
    if isinstance(column, np.ndarray):
        values, nulls = expand(column, size), np.zeros((), bool)
    else:
        dtype = storage_dtype(element_type(own.type) if own.width else own.type)
        values = np.zeros((size, own.width) if own.width else size, numpy_dtype(dtype))
        nulls = np.ones(values.shape, bool)
        for rows, data in column.parts:
            values[rows], nulls[rows] = data, False
    nulls = nulls | np.isnan(values) if values.dtype.kind == "f" else nulls
    nulls = nulls | (values == NAT) if is_timestamp(own.type) else nulls
    return np.ma.masked_array(values, np.broadcast_to(nulls, values.shape))


def _to_rows(column: Column, size: int) -> Array:
    """One array for all rows, with None for a null. Ragged rows give their sums."""
    if isinstance(column, np.ndarray):
        return column
    if all(data.ndim == 1 for _, data in column.parts):
        rows = np.full(size, None, object)
        for at, data in column.parts:
            rows[at] = data
        return rows
    totals = np.zeros(size)
    for at, data in column.parts:
        totals[at] = data.reshape(len(data), -1).sum(1)
    return totals
