"""Sums and products of narrow floats that do not drift over a long axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops.core.types import Array, Shape

MOST_IN_TURN: Final = 256  # Adding this many one by one costs float32 at most two of its digits.
_LANES: Final = 16  # Compiled code keeps about this many partial sums along a last axis.


def is_long(shape: Shape, axes: Sequence[int], in_lanes: bool = True) -> bool:
    """Whether compiled code has to add up these axes in float64. A ragged axis may be long."""
    count = math.prod(math.inf if (size := shape[axis]) is None else size for axis in axes)
    lanes = _LANES if in_lanes and len(shape) - 1 in axes else 1
    return count > MOST_IN_TURN * lanes


def accumulator(x: Array, in_turn: int) -> np.dtype[Any]:
    """The dtype in which to add up `in_turn` elements of `x`, one after another."""
    if x.dtype.kind in "biu" or x.itemsize == 8:
        return x.dtype
    return np.dtype(np.float64 if in_turn > MOST_IN_TURN else np.float32)


def wide_sum(x: Array, axes: Sequence[int], keepdims: bool = False) -> Array:
    """The sum in an `accumulator`. NumPy adds in pairs only along a contiguous array's end."""
    outer, last = set(axes), x.ndim - 1
    while x.flags.c_contiguous and last in outer:
        outer.remove(last)
        last -= 1
    dtype = accumulator(x, math.prod(x.shape[axis] for axis in outer))
    return np.asarray(x.sum(tuple(axes), dtype, keepdims=keepdims))


def wide_product(x: Array, axes: Sequence[int]) -> Array:
    """Floats multiply in float64, so that whether a partial product overflows is no accident."""
    wide = x.dtype if x.dtype.kind in "biu" else np.float64
    return np.asarray(x.prod(tuple(axes), wide), x.dtype)
