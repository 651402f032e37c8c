"""The reductions of ``bo.rows`` whose state has a fixed size, and what all of them share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bigops.core.aggregator import Aggregator, Compacting, Rows
from bigops.core.columns import Column, Piece, Pieces, expand, merge, pieces, present
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_value
from bigops.core.types import (
    BOOL,
    DTYPES,
    FLOAT,
    NUMBER,
    Array,
    TensorType,
    numpy_dtype,
    show_shape,
)
from bigops.primitives.dataset.groups import Groups
from bigops.primitives.math.elementwise import cast, select

# Arrays of one length: the number of each entry's group, and then the reduction's own fields.
Entries = tuple[Array, ...]
# ``over(kind, value)`` builds another reduction, over the same groups of rows.
Over = Callable[[str, Value], Value]


@dataclass(frozen=True)
class Reduction(Compacting[Entries, Column]):
    """One reduction of the rows' `x`, for any number of groups of rows.

    Rows become entries, entries combine into fewer, and the last ones give the results. As an
    Aggregator it has one group, and finishes with a column of one row.
    """

    x: TensorType

    kind: ClassVar[str]
    accepts: ClassVar[tuple[str, ...]]
    of_no_rows: ClassVar[int | None] = None  # Null, unless it is given.

    @property
    def type(self) -> TensorType:
        """The type of one group's result."""
        return TensorType(self.x.dtype, self.x.shape)

    @property
    def blank(self) -> Array | None:
        """The result of a group in which `x` is always null."""
        if self.of_no_rows is None or not self.type.static:
            return None
        shape: Any = self.type.shape
        return np.broadcast_to(np.array(self.of_no_rows, numpy_dtype(self.type.dtype)), shape)

    def entries(self, ids: Array, data: Array) -> Entries:
        """The entries of some rows, which are in the groups `ids`."""
        return ids, data

    @abstractmethod
    def combine(self, entries: Entries) -> Entries:
        """As few entries as can stand for these."""

    def results(self, entries: Entries) -> Iterable[Piece]:
        """The groups that have combined entries, and their results."""
        return [(entries[0], entries[1])]

    def gradient(self, g: Value, out: Value, x: Value, over: Over) -> Value:
        """A row's cotangent, where `g` is the sum of those that its group sent to `out`."""
        raise GraphError(
            f"bo.rows.{self.kind} has no gradient. Wrap its result in bo.stop_gradient to treat "
            "it as a constant."
        )

    def alone(self) -> Aggregator[Rows, Any, Any]:
        """The aggregator to use when there are no keys."""
        return self

    def chunks(self, rows: Rows) -> Iterable[Entries]:
        (column,), size = rows
        return self.entries_of(column, np.zeros(size, np.intp))

    def entries_of(self, column: Column, ids: Array) -> list[Entries]:
        """The entries of the rows that are not null."""
        parts = pieces(column, len(ids))
        return [self.entries(ids[rows], expand(data, len(rows))) for rows, data in parts]

    def compact(self, chunks: Sequence[Entries]) -> Entries:
        for fields in zip(*chunks, strict=True):
            check_one_shape(self.kind, (field.shape[1:] for field in fields))
        whole = chunks[0]
        if len(chunks) > 1:
            whole = tuple(map(np.concatenate, zip(*chunks, strict=True)))
        with np.errstate(all="ignore"):
            return self.combine(whole) if len(whole[0]) else whole

    def weight(self, chunk: Entries) -> int:
        return chunk[1].size

    def finish(self, state: list[Entries]) -> Column:
        return self.column(state, 1)

    def column(self, chunks: Sequence[Entries], count: int) -> Column:
        """The results of the groups from 0 up to `count`."""
        entries, dtype = self.compact(chunks) if chunks else (), numpy_dtype(self.type.dtype)
        with np.errstate(all="ignore"):
            found = self.results(entries) if entries and len(entries[0]) else ()
            parts = [(groups, data.astype(dtype, copy=False)) for groups, data in found]
        if (blank := self.blank) is not None:
            rest = np.flatnonzero(~present(Pieces(tuple(parts)), count))
            parts.append((rest, expand(blank[None], len(rest))))
        return merge(parts, count)


def check_one_shape(kind: str, shapes: Iterable[tuple[int, ...]]) -> None:
    if len(found := list(dict.fromkeys(shapes))) > 1:
        raise GraphError(
            f"bo.rows.{kind} works element by element, but rows have the shapes "
            f"{show_shape(found[0])} and {show_shape(found[1])}. "
            "Reduce each row to one shape first."
        )


@dataclass(frozen=True)
class Pairwise(Reduction):
    """A reduction by one NumPy function of two arguments."""

    @property
    @abstractmethod
    def ufunc(self) -> np.ufunc: ...

    def combine(self, entries: Entries) -> Entries:
        groups, data = Groups(entries[0]), entries[1]
        wide = np.float64 if self.ufunc is np.add and self.type.dtype in FLOAT else data.dtype
        return groups.present, groups.reduce(self.ufunc, data, wide)


class Summation(Pairwise):
    kind, accepts, of_no_rows, ufunc = "sum", ("int64", *FLOAT), 0, np.add

    def gradient(self, g: Value, out: Value, x: Value, over: Over) -> Value:
        return g


class Count(Pairwise):
    kind, accepts, of_no_rows, ufunc = "count", DTYPES, 0, np.add

    @property
    def type(self) -> TensorType:
        return TensorType("int64")

    def entries(self, ids: Array, data: Array) -> Entries:
        return ids, np.ones(len(ids), np.int64)


class AnyTrue(Pairwise):
    kind, accepts, of_no_rows, ufunc = "any", BOOL, False, np.logical_or


class AllTrue(Pairwise):
    kind, accepts, of_no_rows, ufunc = "all", BOOL, True, np.logical_and


@dataclass(frozen=True)
class Largest(Pairwise):
    skip_nan: bool = False

    kind, accepts = "max", NUMBER

    @property
    def ufunc(self) -> np.ufunc:
        return np.fmax if self.skip_nan else np.maximum

    def gradient(self, g: Value, out: Value, x: Value, over: Over) -> Value:
        # Rows that tie share it evenly.
        ties = over("sum", cast(x == out, dtype=g.dtype))
        return select(x == out, g / ties, as_value(0, g.dtype))


class Smallest(Largest):
    kind = "min"

    @property
    def ufunc(self) -> np.ufunc:
        return np.fmin if self.skip_nan else np.minimum


@dataclass(frozen=True)
class Mean(Reduction):
    """Its fields are the total, and how many values are in it."""

    skip_nan: bool = False

    kind, accepts = "mean", FLOAT

    def entries(self, ids: Array, data: Array) -> Entries:
        if not self.skip_nan:
            return ids, data, np.ones((len(ids), *[1] * (data.ndim - 1)), bool)
        counted = ~np.isnan(data)
        return ids, np.where(counted, data, 0), counted

    def combine(self, entries: Entries) -> Entries:
        groups = Groups(entries[0])
        return groups.present, *(groups.reduce(np.add, f, np.float64) for f in entries[1:])

    def results(self, entries: Entries) -> Iterable[Piece]:
        ids, total, count = entries
        return [(ids, total / count)]

    def gradient(self, g: Value, out: Value, x: Value, over: Over) -> Value:
        if not self.skip_nan:
            return self._slope(g / cast(over("count", x), dtype=g.dtype), out, x, over)
        counted = x == x
        share = g / over("sum", cast(counted, dtype=g.dtype))
        return select(counted, self._slope(share, out, x, over), as_value(0, g.dtype))

    def _slope(self, share: Value, out: Value, x: Value, over: Over) -> Value:
        return share


class Deviation(Mean):
    """A further field has the sum of the squared distances from the entry's own mean."""

    kind = "std"

    def entries(self, ids: Array, data: Array) -> Entries:
        return *super().entries(ids, data), np.broadcast_to(0.0, data.shape)

    def combine(self, entries: Entries) -> Entries:
        groups, (_, totals, counts, spreads) = Groups(entries[0]), entries
        total, count = (groups.reduce(np.add, field, np.float64) for field in (totals, counts))
        gaps = totals / np.maximum(counts, 1, dtype=np.float64) - groups.spread(
            total / np.maximum(count, 1)
        )
        return groups.present, total, count, groups.reduce(np.add, spreads + counts * gaps * gaps)

    def results(self, entries: Entries) -> Iterable[Piece]:
        ids, _, count, spread = entries
        return [(ids, np.sqrt(spread / count))]

    def _slope(self, share: Value, out: Value, x: Value, over: Over) -> Value:
        return share * (x - over("mean", x)) / out
