"""The weights while they are trained: a vector for each dtype, and the used rows of each table."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from bigops.core.errors import BigOpsError
from bigops.core.types import Array
from bigops.optim import Optimizer
from bigops.training.sums import Sums, places

OTHER_IDS: Final = (
    "The DataFrame gave other embedding ids when Spark computed it again. Make it deterministic, "
    "or write it to storage and train on that."
)


@dataclass
class Slot:
    """Weights that the optimiser steps on together, with its state.

    ids: for a table, the rows that `weights` holds, ascending. A vector has none.
    lead: how far ahead of the weights the replicas start their next round.
    """

    weights: Array
    state: list[Array] = field(default_factory=list)
    ids: Array | None = None
    lead: Array | None = None

    def at(self, ids: Array | None) -> Any:
        """The index of these ids' rows, or of the whole of a vector."""
        if self.ids is None or ids is None:
            return slice(None)
        index, held = places(self.ids, ids)
        if not held.all():
            raise BigOpsError(OTHER_IDS)
        return index

    def _is_by_weight(self, array: Array) -> bool:
        return array.shape == self.weights.shape

    def _rows(self, array: Array, at: Any) -> Array:
        whole = isinstance(at, slice) or not self._is_by_weight(array)
        return array if whole else array.take(at, axis=0)

    def step(self, optimizer: Optimizer, gradient: Sums, divisor: float, l2: float) -> float:
        """Move the rows that have a gradient. Returns their penalty before the step."""
        if gradient.ids is not None and not len(gradient.ids):
            return 0.0
        at, arrays = self.at(gradient.ids), [self.weights, *self.state]
        weights, *state = rows = [self._rows(array, at) for array in arrays]
        slope, penalty = add_penalty(weights, gradient.arrays[0] / divisor, l2)
        optimizer.step(weights, slope, state)
        if self.ids is None:
            self.state = state
        for array, moved in zip(arrays, rows, strict=True):
            if moved is not array:
                array[at] = moved
        return penalty

    def lent(self, ids: Array | None) -> Slot:
        """What a replica that reads `ids` starts from."""
        at = self.at(ids)
        weights, *state = (self._rows(array, at) for array in (self.weights, *self.state))
        return Slot(weights if self.lead is None else weights + self.lead[at], state, ids)

    def collect_changes(self, ids: Array | None) -> list[Sums]:
        """What a replica that changed `ids` sends back. Each part starts with a count of 1."""
        at, arrays = self.at(ids), [self.weights, *self.state]
        ones = np.ones(() if ids is None else (len(ids), 1), np.float32)
        return [
            Sums([ones, *(self._rows(a, at) for a in arrays if self._is_by_weight(a))], ids),
            Sums([np.ones((), np.float32), *(a for a in arrays if not self._is_by_weight(a))]),
        ]

    def average(self, by_weight: Sums, rest: Sums) -> None:
        """Take the mean of what replicas returned, for each row over those that changed it.

        The mean of n replicas has come only as far as one, on an nth of the rows. Momentum of
        ``1 - 1 / n`` from round to round makes that up, and is dropped where it overshot.
        """
        at, (count, total, *_) = self.at(by_weight.ids), by_weight.arrays
        if self.lead is None and (count > 1).any():
            self.lead = np.zeros_like(self.weights)
        if self.lead is not None:
            moved = total / count - self.weights[at]
            onwards = (moved - self.lead[at]) * moved > 0
            self.lead[at] = moved * onwards * (1 - 1 / count)
        totals, others = iter(by_weight.arrays[1:]), iter(rest.arrays[1:])
        for array in (self.weights, *self.state):
            if self._is_by_weight(array):
                array[at] = next(totals) / count
            else:
                array[...] = next(others) / rest.arrays[0]


def add_penalty(weights: Array, gradient: Array, l2: float) -> tuple[Array, float]:
    """The gradient with that of the penalty added, and the penalty."""
    if not l2:
        return gradient, 0.0
    return gradient + l2 * weights, l2 / 2 * float(np.square(weights, dtype=np.float64).sum())


class Layout:
    """Which parameters each slot holds. The vectors come first, and then the tables.

    Half-precision weights are trained as float32, since they would round small steps away.
    """

    def __init__(self, arrays: Sequence[Array], tables: Collection[int], one_vector: bool) -> None:
        self.types = [(array.shape, array.dtype) for array in arrays]
        wide = [np.dtype(np.float64 if array.itemsize == 8 else np.float32) for array in arrays]
        groups: dict[Any, list[int]] = {}
        for i, dtype in enumerate(wide):
            if i not in tables:
                groups.setdefault(one_vector or dtype.name, []).append(i)
        self.vectors, self.tables = list(groups.values()), sorted(tables)
        self.dense = [i for members in self.vectors for i in members]
        slots = [*self.vectors, *([i] for i in self.tables)]
        self.dtypes = [np.result_type(*(wide[i] for i in members)) for members in slots]

    def split(self, slots: Sequence[Slot]) -> list[Array]:
        """The parameters in the order of `dense`, as views where the dtype allows."""
        found = []
        for members, slot in zip(self.vectors, slots, strict=False):
            end = 0
            for shape, dtype in (self.types[i] for i in members):
                start, end = end, end + math.prod(shape)
                found.append(slot.weights[start:end].reshape(shape).astype(dtype, copy=False))
        return found

    def join(self, dense: Sequence[Array | None]) -> list[Array]:
        """The vectors, from arrays in the order of `dense`. ``None`` stands for zeros."""
        filled = {
            i: np.zeros(*self.types[i]) if array is None else array
            for i, array in zip(self.dense, dense, strict=True)
        }
        return [
            np.concatenate([filled[i] for i in members], axis=None, dtype=dtype, casting="unsafe")
            for members, dtype in zip(self.vectors, self.dtypes, strict=False)
        ]

    def slots(self, arrays: Sequence[Array], ids: Sequence[Array]) -> list[Slot]:
        """Slots without state, from all parameters and the rows to keep of each table."""
        vectors = [Slot(vector) for vector in self.join([arrays[i] for i in self.dense])]
        return vectors + [self.table(k, arrays, rows) for k, rows in enumerate(ids)]

    def table(self, number: int, arrays: Sequence[Array], ids: Array) -> Slot:
        whole = arrays[self.tables[number]]
        rows = whole[ids].reshape(len(ids), whole[0].size)
        return Slot(rows.astype(self.dtypes[len(self.vectors) + number], copy=False), ids=ids)

    def arrays(self, slots: Sequence[Slot], initial: Sequence[Array]) -> list[Array]:
        """All parameters. The rows of a table that no slot holds are those of `initial`."""
        found = dict(zip(self.dense, self.split(slots), strict=True))
        for i, slot in zip(self.tables, slots[len(self.vectors) :], strict=True):
            found[i] = whole = initial[i].copy()
            whole[slot.ids] = slot.weights.reshape(-1, *whole.shape[1:])
            whole.flags.writeable = False  # So that Parameter does not copy it again.
        return [found[i] for i in range(len(initial))]
