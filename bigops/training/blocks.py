"""Rows as the interpreter's columns, and the ways to cut, join and shuffle them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bigops.core.columns import Column, Pieces, expand, merge, pieces, place_pieces
from bigops.core.types import Array


@dataclass(frozen=True)
class Block:
    size: int
    columns: Sequence[Column]

    @staticmethod
    def joined(blocks: Sequence[Block]) -> Block:
        ends = np.cumsum([block.size for block in blocks]).tolist()
        rows = [np.arange(end - block.size, end) for block, end in zip(blocks, ends, strict=True)]

        def join(parts: Sequence[Column]) -> Column:
            found = (
                piece for p, at in zip(parts, rows, strict=True) for piece in place_pieces(p, at)
            )
            return merge(found, ends[-1])

        return Block(ends[-1], list(map(join, zip(*(b.columns for b in blocks), strict=True))))

    def __len__(self) -> int:
        return self.size

    @property
    def nbytes(self) -> int:
        return sum(data.nbytes for c in self.columns for _, data in pieces(c, self.size))

    def slice_rows(self, start: int, stop: int) -> Block:
        columns = [_slice_column(column, start, stop) for column in self.columns]
        return replace(self, size=stop - start, columns=columns)

    def cut(self, most: int) -> Iterator[Block]:
        """Parts of about equal size."""
        size = -(-self.size // -(-self.size // most)) if self.size else 1
        for start in range(0, self.size, size):
            yield self.slice_rows(start, min(start + size, self.size))

    def group_rows(self, groups: Array) -> Iterator[tuple[int, Block]]:
        """The rows of each group that has any, given a group's number for each row."""
        sizes = np.bincount(groups)
        # NumPy sorts narrow integers by radix, in linear time.
        order = np.argsort(groups.astype(np.min_scalar_type(len(sizes))), kind="stable")
        whole, ends = self.reorder_rows(order), np.cumsum(sizes).tolist()
        for group in np.flatnonzero(sizes).tolist():
            yield group, whole.slice_rows(ends[group] - int(sizes[group]), ends[group])

    def reorder_rows(self, order: Array) -> Block:
        """The block whose row i is row ``order[i]`` of this one."""
        new_place = np.empty_like(order)
        new_place[order] = np.arange(self.size)

        def reorder_column(column: Column) -> Column:
            if not isinstance(column, Pieces):
                return column if len(column) == 1 else column.take(order, axis=0)
            parts = []
            for rows, data in place_pieces(column, new_place):
                ascending = np.argsort(rows)
                parts.append((rows[ascending], expand(data, len(rows))[ascending]))
            return Pieces(tuple(parts))

        return Block(self.size, list(map(reorder_column, self.columns)))


def _slice_column(column: Column, start: int, stop: int) -> Column:
    if not isinstance(column, Pieces):
        return column if len(column) == 1 else column[start:stop]
    parts = []
    for rows, data in column.parts:
        low, high = rows.searchsorted((start, stop))
        parts.append((rows[low:high] - start, expand(data, len(rows))[low:high]))
    return merge(parts, stop - start)
