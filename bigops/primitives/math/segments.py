"""Reductions along a ragged first axis, for all the rows at once."""

from __future__ import annotations

import math
from typing import Final

import numpy as np

from bigops.core.columns import Ragged
from bigops.core.types import Array
from bigops.primitives.math.long_sums import MOST_IN_TURN, wide_sum

_IDENTITIES: Final[dict[np.ufunc, int]] = {np.add: 0, np.logical_or: False, np.logical_and: True}


def reduce_segments(ufunc: np.ufunc, x: Ragged, axes: tuple[int, ...]) -> Array | None:
    """None for 16-bit floats, and if a row is empty where that has no answer."""
    values, bounds, filled = x.values, x.offsets.bounds, x.offsets.lengths > 0
    if (values.dtype.kind not in "biu" and values.itemsize < 4) or not values.size:
        return None
    if ufunc not in _IDENTITIES and not filled.all():
        return None
    if others := tuple(axis for axis in axes if axis):
        values = wide_sum(values, others) if ufunc is np.add else ufunc.reduce(values, others)
    if ufunc is np.add and values.dtype.kind == "f" and values.ndim > 1:
        values, bounds = _sum_stretches(values, bounds)
    found = ufunc.reduceat(values, bounds[:-1][filled], 0, values.dtype)
    result = np.full((len(filled), *found.shape[1:]), _IDENTITIES.get(ufunc, 0), x.values.dtype)
    result[filled] = found
    return result


def _sum_stretches(values: Array, bounds: Array) -> tuple[Array, Array]:
    """Short runs of vectors, added up. A sparse product is several times as fast as NumPy."""
    import scipy.sparse

    count = len(values)
    cuts = np.union1d(bounds, np.arange(0, count, MOST_IN_TURN))
    ones = np.ones(count, values.dtype), np.arange(count), cuts
    sums = scipy.sparse.csr_matrix(ones, (len(cuts) - 1, count)) @ values.reshape(count, -1)
    return sums.reshape(-1, *values.shape[1:]).astype(np.float64), cuts.searchsorted(bounds)


def average_segments(x: Ragged, axes: tuple[int, ...]) -> Array | None:
    if (sums := reduce_segments(np.add, x, axes)) is None:
        return None
    counts = x.offsets.lengths * math.prod(x.values.shape[axis] for axis in axes if axis)
    return np.asarray(sums / counts.reshape(-1, *[1] * (sums.ndim - 1)), sums.dtype)


def softmax_segments(x: Ragged, axis: int) -> Array | None:
    if (peaks := reduce_segments(np.maximum, x, (0,))) is None:
        return None
    powers: Array = np.exp(x.values - peaks.repeat(x.offsets.lengths, 0))
    sums = reduce_segments(np.add, Ragged(powers, x.offsets), (0,))
    return None if sums is None else powers / sums.repeat(x.offsets.lengths, 0)
