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

    ids: for a table, the rows that `weights` holds, ascending. A vector has none, and nor has a
        table that is held whole, of which every row moves in every step.
    """

    weights: Array
    state: list[Array] = field(default_factory=list)
    ids: Array | None = None

    def at(self, ids: Array | None) -> Any:
        """The index of these ids' rows, or without ids that of all."""
        if self.ids is None or ids is None:
            return slice(None) if ids is None else ids
        index, held = places(self.ids, ids)
        if not held.all():
            raise BigOpsError(OTHER_IDS)
        return index

    def _is_by_weight(self, array: Array) -> bool:
        return array.shape == self.weights.shape

    def select_rows(self, ids: Array | None) -> Slot:
        """A copy of these rows and their state, or the slot itself if it has no ids."""
        if self.ids is None:
            return self
        at, arrays = self.at(ids), [self.weights, *self.state]
        weights, *state = (a.take(at, axis=0) if self._is_by_weight(a) else a for a in arrays)
        return Slot(weights, state, ids)

    def put_rows(self, moved: Slot) -> None:
        """The inverse of `select_rows`."""
        if self.ids is None:
            self.weights, self.state = moved.weights, moved.state
            return
        at = self.at(moved.ids)
        for array, new in zip(
            (self.weights, *self.state), (moved.weights, *moved.state), strict=True
        ):
            array[at if self._is_by_weight(array) else ...] = new

    def step(self, optimizer: Optimizer, gradient: Sums, divisor: float, l2: float) -> float:
        """Move the rows that have a gradient, which is used up. Returns their penalty before."""
        (slope,), ids = gradient.arrays, gradient.ids
        if self.ids is not None and ids is not None and not len(ids):
            return 0.0
        slope /= slope.dtype.type(divisor)
        if self.ids is None and ids is not None:
            read, slope = slope, np.zeros_like(self.weights)
            slope[ids] = read
        rows = self.select_rows(ids)
        slope, penalty = add_penalty(rows.weights, slope, l2)
        optimizer.step(rows.weights, slope, rows.state)
        self.put_rows(rows)
        return penalty


def add_penalty(weights: Array, gradient: Array, l2: float) -> tuple[Array, float]:
    """The gradient with that of the penalty added, and the penalty."""
    if not l2:
        return gradient, 0.0
    return gradient + l2 * weights, l2 / 2 * float(np.square(weights, dtype=np.float64).sum())


class Layout:
    """Which parameters each slot holds. The vectors come first, and then the tables.

    Half-precision weights are trained as float32, since they would round small steps away.
    """

    def __init__(
        self,
        arrays: Sequence[Array],
        tables: Collection[int],
        one_vector: bool,
        whole: Collection[int] = (),
    ) -> None:
        """`whole` are the tables that PyTorch would step on whole, though few rows are read."""
        self.types = [(array.shape, array.dtype) for array in arrays]
        wide = [np.dtype(np.float64 if array.itemsize == 8 else np.float32) for array in arrays]
        groups: dict[Any, list[int]] = {}
        for i, dtype in enumerate(wide):
            if i not in tables:
                groups.setdefault(one_vector or dtype.name, []).append(i)
        self.vectors, self.tables = list(groups.values()), sorted(tables)
        self.whole = [i in whole for i in self.tables]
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
        array, dtype = arrays[self.tables[number]], self.dtypes[len(self.vectors) + number]
        matrix = array.reshape(len(array), -1)
        if self.whole[number]:
            return Slot(matrix.astype(dtype))
        return Slot(matrix[ids].astype(dtype, copy=False), ids=ids)

    def arrays(self, slots: Sequence[Slot], initial: Sequence[Array]) -> list[Array]:
        """All parameters. The rows of a table that no slot holds are those of `initial`."""
        found = dict(zip(self.dense, self.split(slots), strict=True))
        for i, slot in zip(self.tables, slots[len(self.vectors) :], strict=True):
            found[i] = whole = initial[i].copy()
            whole[slice(None) if slot.ids is None else slot.ids] = slot.weights.reshape(
                -1, *whole.shape[1:]
            )
            whole.flags.writeable = False  # So that Parameter does not copy it again.
        return [found[i] for i in range(len(initial))]
