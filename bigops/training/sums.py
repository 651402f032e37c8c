"""Arrays that add up across batches and partitions, whole or by row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigops.core.types import Array


def distinct(ids: Array) -> Array:
    """The distinct integers, ascending. Sorting is quicker than ``np.unique`` from NumPy 2.3 on."""
    ordered = np.sort(ids, axis=None)
    first = np.ones(len(ordered), bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return ordered[first]


def places(known: Array, ids: Array) -> tuple[Array, Array]:
    """Where each of `ids` is among the ascending `known`, and whether it is there at all."""
    at = known.searchsorted(ids)
    return at, (known.take(at, mode="clip") == ids if len(known) else np.zeros(ids.shape, bool))


@dataclass
class Sums:
    """With `ids`, which ascend, each array holds those rows of a table, and the rest is zero."""

    arrays: list[Array]
    ids: Array | None = None

    @staticmethod
    def by_id(ids: Array, values: Array) -> Sums:
        """The sum of the rows of the matrix `values` that share an id."""
        found, slots = np.unique(ids, return_inverse=True)
        width = math.prod(values.shape[1:])
        total = np.zeros(len(found) * width, values.dtype)
        # With one flat index, NumPy takes a path that is many times as fast.
        np.add.at(total, (slots[:, None] * width + np.arange(width)).ravel(), values.ravel())
        return Sums([total.reshape(len(found), width)], found)

    def plus(self, other: Sums) -> Sums:
        """The sum of both, which may reuse the arrays of this one."""
        if self.ids is None or other.ids is None:
            return Sums([a + b for a, b in zip(self.arrays, other.arrays, strict=True)])
        at, held = places(self.ids, other.ids)
        if not held.all():
            return self._widen_to(distinct(np.concatenate([self.ids, other.ids]))).plus(other)
        for mine, theirs in zip(self.arrays, other.arrays, strict=True):
            mine[at] += theirs
        return self

    def _widen_to(self, ids: Array) -> Sums:
        assert self.ids is not None
        at = ids.searchsorted(self.ids)
        wide = [np.zeros((len(ids), *array.shape[1:]), array.dtype) for array in self.arrays]
        for new, old in zip(wide, self.arrays, strict=True):
            new[at] = old
        return Sums(wide, ids)


def add_all(these: Sequence[Sums], those: Sequence[Sums]) -> list[Sums]:
    return [a.plus(b) for a, b in zip(these, those, strict=True)]
