"""Sums of products along chosen axes."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_values
from bigops.core.types import normalise_axes, normalise_axis
from bigops.functional.arithmetic import matmul
from bigops.functional.einsum import einsum
from bigops.functional.manipulation import moveaxis

__all__ = ["tensordot", "vecdot"]


def vecdot(x: Any, y: Any, axis: int = -1) -> Value:
    """The dot product of the vectors along `axis`. The other axes broadcast.

    >>> import bigops as bo
    >>> bo.evaluate(bo.vecdot([[1, 2], [3, 4]], [1, 10])).tolist()
    [21, 43]
    """
    x, y = (moveaxis(value, axis, -1) for value in as_values(x, y))
    found: Value = matmul(x[..., None, :], y[..., None])[..., 0, 0]
    return found


def tensordot(x: Any, y: Any, axes: int | Sequence[Any] = 2) -> Value:
    """The sum of products over the last `axes` axes of `x` and the first `axes` of `y`.

    `axes` may also be a pair of lists: those of `x`, and those of `y` that go with them.

    >>> import bigops as bo
    >>> bo.evaluate(bo.tensordot([[1, 2], [3, 4]], [1, 10], axes=1)).tolist()
    [21, 43]
    """
    x, y = as_values(x, y)
    sides: Any = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    ours, theirs = (np.ravel(side).tolist() for side in sides)
    if len(normalise_axes(ours, x.ndim)) != len(normalise_axes(theirs, y.ndim)):
        raise GraphError(f"tensordot: the axes {ours} and {theirs} must pair up.")
    left, right = string.ascii_lowercase[: x.ndim], list(string.ascii_uppercase[: y.ndim])
    for one, other in zip(ours, theirs, strict=True):
        if len({x.shape[one], y.shape[other]} - {None}) > 1:
            raise GraphError(
                f"tensordot: axis {one} of {x.type} and axis {other} of {y.type} differ in size."
            )
        right[normalise_axis(other, y.ndim)] = left[one]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", x, y)
