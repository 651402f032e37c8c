"""The positions of the largest or the smallest elements, without sorting the others."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Primitive
from bigops.core.items import along_fixed_axes
from bigops.core.types import Array, TensorType, normalise_axis
from bigops.primitives.math.elementwise import flat

_FEW: Final = 8  # So few elements beyond k are quicker to sort than to leave out.


def _top_k_type(x: TensorType, *, k: int, axis: int, largest: bool) -> TensorType:
    if type(k) is not int or not 0 <= k < 2**31:
        raise GraphError(f"k is an integer from 0, but got {k!r}.")
    size = x.shape[normalise_axis(axis, x.ndim)]
    return TensorType("int64", (*x.shape[:axis], size and min(k, size), *x.shape[axis + 1 :]))


def _sort_places(x: Array, largest: bool) -> Array:
    if not largest:
        return x.argsort(-1, "stable")
    places: Array = x.shape[-1] - 1 - x[..., ::-1].argsort(-1, "stable")[..., ::-1]
    return places


def _select_places(x: Array, k: int, largest: bool) -> Array:
    """Where the best k are along the last axis, in ascending order."""
    size = x.shape[-1]
    at = size - k if largest else k - 1
    last = np.partition(x, at, -1)[..., at, None]
    kept = ~(x < last if largest else x > last)
    if np.count_nonzero(kept) > k * last.size:  # Ties for the last place, or NaN.
        nan, last_nan = x != x, last != last
        better = (x > last) | (nan & ~last_nan) if largest else (x < last) | (last_nan & ~nan)
        tied = (x == last) | (nan & last_nan)
        kept = better | (tied & (tied.cumsum(-1) <= k - better.sum(-1, keepdims=True)))
    return (np.flatnonzero(kept) % size).reshape(*x.shape[:-1], k)


def _top_k(x: Array, *, k: int, axis: int, largest: bool) -> Array:
    x = np.moveaxis(x, axis + 1, -1)
    if not k or x.shape[-1] <= k + _FEW:
        best = _sort_places(x, largest)[..., :k]
    else:
        places = _select_places(x, k, largest)
        order = _sort_places(np.take_along_axis(x, places, -1), largest)
        best = np.take_along_axis(places, order, -1)
    return np.moveaxis(best, -1, axis + 1)


# The first k positions of a stable sort, in which NaN counts as largest.
top_k: Final = Primitive("top_k", _top_k_type, _top_k, flat, itemwise=along_fixed_axes)
