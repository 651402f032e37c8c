"""A value's data for a batch of rows, with nulls and ragged shapes.

A column is an array with a leading axis of the batch's length or of 1, or else Pieces. Rows that
differ only in their length are `Ragged`: values and offsets, as in Arrow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Final

import numpy as np

from bigops.core.types import Array

# Ascending row numbers, and their data with a leading axis of that length or of 1.
Piece = tuple[Array, Array]


@dataclass(frozen=True)
class Pieces:
    """A column whose rows differ in shape or are missing. A row in no piece is null."""

    parts: tuple[Piece, ...]


@dataclass(frozen=True, eq=False)
class Offsets:
    """The ascending rows that are not null, and the bounds between their items."""

    rows: Array
    bounds: Array

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    @cached_property
    def groups(self) -> list[tuple[Array, Array, int]]:
        """For each length, its rows and their first items."""
        found = split(self.lengths)
        return [(self.rows[at], self.bounds[at], int(self.lengths[at[0]])) for at in found]

    def equals(self, other: Offsets) -> bool:
        return self is other or (
            np.array_equal(self.bounds, other.bounds) and np.array_equal(self.rows, other.rows)
        )


class Ragged(Pieces):
    """The items of all rows, end to end on the first axis of `values`.

    `items.py` runs most nodes on those at once. For any other, the rows are grouped by length.
    """

    def __init__(self, values: Array, offsets: Offsets) -> None:
        self.values, self.offsets = values, offsets

    @cached_property
    def parts(self) -> tuple[Piece, ...]:
        return tuple(
            (rows, self.values[starts[:, None] + np.arange(length)])
            for rows, starts, length in self.offsets.groups
        )


Column = Array | Pieces
NULL: Final = Pieces(())


def pieces(column: Column, size: int) -> tuple[Piece, ...]:
    if isinstance(column, Pieces):
        return column.parts
    return ((np.arange(size), column),) if size else ()


def expand(data: Array, size: int) -> Array:
    """`data` with a leading axis of `size`, as a view."""
    return data if len(data) == size else np.broadcast_to(data, (size, *data.shape[1:]))


def expand_all(*arrays: Array) -> list[Array]:
    size = max(map(len, arrays))
    return [expand(array, size) for array in arrays]


def pick(data: Array, rows: Array) -> Array:
    """The given ascending rows of an array."""
    return data if len(data) in (1, len(rows)) else data.take(rows, axis=0)


def present(column: Column, size: int) -> Array:
    """For each row, whether it is not null."""
    if not isinstance(column, Pieces):
        return np.ones(size, bool)
    mask = np.zeros(size, bool)
    held = [column.offsets.rows] if isinstance(column, Ragged) else (r for r, _ in column.parts)
    for rows in held:
        mask[rows] = True
    return mask


def merge(parts: Iterable[Piece], size: int) -> Column:
    """The column made of `parts`, with one piece for each shape."""
    by_shape: dict[tuple[int, ...], list[Piece]] = {}
    for part in parts:
        if len(part[0]):
            by_shape.setdefault(part[1].shape[1:], []).append(part)
    merged = tuple(_join(group, size) for group in by_shape.values())
    return merged[0][1] if len(merged) == 1 and len(merged[0][0]) == size else Pieces(merged)


def _join(group: list[Piece], size: int) -> Piece:
    if len(group) == 1:
        return group[0]
    count, first = sum(len(rows) for rows, _ in group), group[0][1]
    whole = count == size
    union = np.arange(size) if whole else np.sort(np.concatenate([rows for rows, _ in group]))
    joined = np.empty((count, *first.shape[1:]), first.dtype)
    for rows, data in group:
        joined[rows if whole else np.searchsorted(union, rows)] = data
    return union, joined


def from_rows(rows: Sequence[Array | None]) -> Column:
    """The column that holds one tensor, or ``None``, for each row."""
    parts = ((np.array([i]), row[None]) for i, row in enumerate(rows) if row is not None)
    return merge(parts, len(rows))


def from_lengths(flat: Array, lengths: Array) -> Column:
    """The column whose row i holds the next ``lengths[i]`` items of `flat`."""
    return select_runs(
        flat, np.cumsum(lengths) - lengths, lengths, np.arange(len(lengths)), len(lengths)
    )


def join_rows(rows: Sequence[Array | Sequence[int]]) -> Column:
    """The column of rows that differ only in their length, none of them null."""
    return from_lengths(np.concatenate(rows), np.array(list(map(len, rows))))


def select_runs(flat: Array, starts: Array, lengths: Array, rows: Array, size: int) -> Column:
    """The column in which each of `rows` holds a run of the items of `flat`. The runs ascend."""
    if not len(rows):
        return NULL
    bounds = np.append(0, np.cumsum(lengths))
    if starts[-1] - starts[0] == bounds[-2]:
        values = flat[starts[0] : starts[0] + bounds[-1]]
    else:
        values = flat[np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])]
    if (lengths != lengths[0]).any():
        return Ragged(values, Offsets(rows, bounds))
    return merge([(rows, values.reshape(len(rows), lengths[0], *flat.shape[1:]))], size)


def place_pieces(column: Column, rows: Array) -> list[Piece]:
    """The pieces of a column that was computed for `rows` alone, numbered as in the whole batch."""
    if isinstance(column, Pieces):
        return [(rows[inner], data) for inner, data in column.parts]
    return [(rows, column)]


def merge_results(
    done: Iterable[tuple[Array, Sequence[Column]]], count: int, size: int
) -> list[Column]:
    """`count` columns of the whole batch, from those that were computed for some rows at a time."""
    parts: list[list[Piece]] = [[] for _ in range(count)]
    for rows, results in done:
        for part, result in zip(parts, results, strict=True):
            part += place_pieces(result, rows)
    return [merge(part, size) for part in parts]


def take(column: Column, rows: Array) -> Column:
    """The column of the given ascending rows alone."""
    if not isinstance(column, Pieces):
        return pick(column, rows)
    if isinstance(column, Ragged):
        own = column.offsets
        _, old, new = np.intersect1d(own.rows, rows, assume_unique=True, return_indices=True)
        return select_runs(column.values, own.bounds[old], own.lengths[old], new, len(rows))
    parts = []
    for held, data in column.parts:
        _, old, new = np.intersect1d(held, rows, assume_unique=True, return_indices=True)
        parts.append((new, pick(data, old)))
    return merge(parts, len(rows))


def split(keys: Array) -> list[Array]:
    """The ascending positions of each distinct row of `keys`."""
    if not len(keys):
        return []
    table = keys.reshape(len(keys), -1)
    if (table == table[0]).all():
        return [np.arange(len(keys))]
    order = np.lexsort(table.T)
    changes = (table[order[1:]] != table[order[:-1]]).any(axis=1)
    return np.split(order, np.flatnonzero(changes) + 1)


def groups(columns: Sequence[Column], size: int) -> Iterator[tuple[Array, list[Array]]]:
    """The rows where no column is null, in groups within which each column has one shape."""
    broken = [column.parts for column in columns if isinstance(column, Pieces)]
    if not broken:
        yield _number_rows(size), list(columns)  # type: ignore[arg-type]
    elif len({tuple(id(rows) for rows, _ in parts) for parts in broken}) == 1:
        # Values that stem from one input share its row numbers, and need no gathering.
        for i, (rows, _) in enumerate(broken[0]):
            yield rows, [c.parts[i][1] if isinstance(c, Pieces) else pick(c, rows) for c in columns]
    else:
        labels = np.full((size, len(broken)), -1)
        for j, parts in enumerate(broken):
            for i, (rows, _) in enumerate(parts):
                labels[rows, j] = i
        complete = np.flatnonzero((labels >= 0).all(axis=1))
        for positions in split(labels[complete]):
            rows = complete[positions]
            label = iter(labels[rows[0]])
            arrays = [
                _within(c.parts[next(label)], rows) if isinstance(c, Pieces) else pick(c, rows)
                for c in columns
            ]
            yield rows, arrays


@lru_cache(2)
def _number_rows(size: int) -> Array:
    """Kept, since a batch of ragged rows' items is long, and each region asks again."""
    rows = np.arange(size)
    rows.flags.writeable = False
    return rows


def _within(piece: Piece, rows: Array) -> Array:
    held, data = piece
    return data if len(held) == len(rows) else pick(data, np.searchsorted(held, rows))
