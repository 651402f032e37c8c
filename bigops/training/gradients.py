"""From the objective's results for some rows to the sums of their losses and gradients."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigops.core.aggregator import Aggregator, Rows
from bigops.core.columns import Column, expand, groups, pieces
from bigops.core.types import Array
from bigops.primitives.math.pooled import total_of_rows
from bigops.training.measures import Total, WeightedMean
from bigops.training.slots import Layout
from bigops.training.sums import Sums, add_all
from bigops.training.tables import TableRead
from bigops.training.team import Team


@dataclass
class Slope:
    """The loss of some rows, and the sum of their gradients for each slot.

    moments: the mean and the variance of each batch norm, which all rows share.
    """

    loss: Total
    gradients: list[Sums]
    moments: Sequence[Column] = ()

    def across(self, team: Team) -> Slope:
        """That of all the replicas' rows. Of a table, only the rows that were read travel."""
        if team.size == 1:
            return self
        dense = [Sums([team.add(g.arrays[0])]) for g in self.gradients if g.ids is None]
        read = [a for g in self.gradients if g.ids is not None for a in (g.ids, g.arrays[0])]
        loss, tables = np.array(self.loss), []
        if read:
            losses, *parts = zip(*team.gather([loss, *read]), strict=True)
            joined, loss = list(map(np.concatenate, parts)), np.sum(losses, axis=0)
            tables = list(map(Sums.by_id, joined[::2], joined[1::2]))
        else:
            team.add(loss)
        return Slope(Total(loss[0], loss[1], int(loss[2])), dense + tables, self.moments)


@dataclass(frozen=True)
class Gradient(Aggregator[Rows, Slope | None, Slope | None]):
    """Of the objective's results."""

    layout: Layout
    lookups: Sequence[TableRead]

    def of(self, columns: Sequence[Column], size: int) -> Slope:
        end, count = 2 + len(self.layout.dense), len(self.lookups)
        vectors = self.layout.join([_total(column, size) for column in columns[2:end]])
        read: list[list[tuple[Array, Array]]] = [[] for _ in self.layout.tables]
        for lookup, g, ids in zip(
            self.lookups, columns[end:], columns[end + count :], strict=False
        ):
            for rows, arrays in groups([ids, g], size):
                at, values = (expand(array, len(rows)) for array in arrays)
                flat = values.reshape(at.size, math.prod(lookup.shape))
                read[lookup.number].append((at.ravel(), flat))
        tables = [self._table(number, parts) for number, parts in enumerate(read)]
        loss = WeightedMean().update(Total(), (columns, size))
        return Slope(
            loss, [*(Sums([vector]) for vector in vectors), *tables], columns[end + 2 * count :]
        )

    def _table(self, number: int, parts: Sequence[tuple[Array, Array]]) -> Sums:
        dtype = self.layout.dtypes[len(self.layout.vectors) + number]
        if not parts:
            width = math.prod(self.layout.types[self.layout.tables[number]][0][1:])
            return Sums([np.zeros((0, width), dtype)], np.zeros(0, np.int64))
        ids, values = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return Sums.by_id(ids, values.astype(dtype, copy=False))

    def start(self) -> None:
        return None

    def update(self, state: Slope | None, item: Rows) -> Slope | None:
        found = self.of(*item)
        wide = [np.float64] * len(found.gradients)  # A partition may have many batches.
        return self.merge(state, found) if state else _cast(found, wide)

    def merge(self, state: Slope | None, other: Slope | None) -> Slope | None:
        if not (state and other):
            return state or other
        loss = WeightedMean().merge(state.loss, other.loss)
        return Slope(loss, add_all(state.gradients, other.gradients), state.moments)

    def pack_state(self, state: Slope | None) -> Slope | None:
        return state and _cast(state, self.layout.dtypes)

    def finish(self, state: Slope | None) -> Slope | None:
        return state


def _cast(slope: Slope, dtypes: Sequence[Any]) -> Slope:
    pairs = zip(slope.gradients, dtypes, strict=True)
    gradients = [Sums([g.arrays[0].astype(t, copy=False)], g.ids) for g, t in pairs]
    return replace(slope, gradients=gradients)


def _total(column: Column, size: int) -> Array | None:
    totals = [total_of_rows(data, len(rows)) for rows, data in pieces(column, size)]
    return functools.reduce(np.add, totals) if totals else None
