"""Searching a row's tensor, and finding its distinct elements."""

from __future__ import annotations

from typing import Any, Final, NamedTuple

import numpy as np

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Value
from bigops.core.leaves import as_value, as_values, constant_value
from bigops.core.options import check_flags
from bigops.core.types import FLOAT, INTEGER, normalise_axis, same_dtype
from bigops.functional import manipulation as m
from bigops.functional import statistics as s
from bigops.functional.arithmetic import cast, clip, isnan, where
from bigops.functional.control import check
from bigops.primitives.shape.indexing import positions

__all__ = [
    "isin", "nonzero", "repeat", "searchsorted", "unique_all", "unique_counts", "unique_inverse",
    "unique_values",
]  # fmt: skip

_FEW: Final = 32  # Comparing with this many elements is quicker than searching among them.


def searchsorted(x: Any, values: Any, side: str = "left", sorter: Any = None) -> Value:
    """Where each of `values` would go in the ascending vector `x`, to keep it in order.

    That is before its equals, or with ``side="right"`` after them. NaN counts as largest. If `x`
    is not in order, `sorter` gives the positions that sort it.

    >>> import bigops as bo
    >>> bo.evaluate(bo.searchsorted([0, 18, 65], [17, 18, 70])).tolist()
    [1, 1, 3]
    """
    check_choice("side", side, ("left", "right"))
    ranked, sought = as_values(x, values)
    same_dtype(ranked.type, sought.type)
    if ranked.ndim != 1:
        raise GraphError(f"searchsorted: searches a vector, but got {ranked.type}.")
    ranked = ranked if sorter is None else m.take(ranked, sorter)

    def narrow_range(width: Any, count: Value) -> tuple[Value]:
        # The answer lies from `count` to `count + width`.
        half = (width + 1) // 2
        probe = m.take(ranked, count + (half - 1))
        before = probe < sought if side == "left" else probe <= sought
        if sought.dtype in FLOAT:
            before |= isnan(sought) & ~isnan(probe) if side == "left" else isnan(sought)
        return (where(before, count + half, count),)

    start = cast((sought == sought) & False, "int64")  # Zeros, but null where `values` is.
    found: Value = s.repeat_by_halves(m.shape(ranked)[0], narrow_range, start)[0]
    return found


def isin(x: Any, candidates: Any, *, invert: bool = False) -> Value:
    """Whether each element of `x` is among `candidates`, or with `invert` is not. NaN never is.

    >>> import bigops as bo
    >>> bo.evaluate(bo.isin(["cat", "eel"], ["dog", "cat"])).tolist()
    [True, False]
    """
    check_flags(invert=invert)
    value, known = as_values(x, candidates)
    known = m.reshape(known, -1)
    if known.shape[0] is not None and known.shape[0] <= _FEW:
        found = s.any(value[..., None] == known, -1)
    else:
        known = s.sort(known)
        found = searchsorted(known, value) < searchsorted(known, value, "right")
        found &= value == value
    return ~found if invert else found


def nonzero(x: Any) -> tuple[Value, ...]:
    """The positions of the true or non-zero elements, as one ragged vector for each axis.

    >>> import bigops as bo
    >>> bo.evaluate(bo.nonzero([0, 5, 7])[0]).tolist()
    [1, 2]
    """
    if not as_value(x).ndim:
        raise GraphError("nonzero: a scalar has no positions. Compare it with 0 instead.")
    return m.unstack(m.argwhere(x), 1)


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Value:
    """Each entry along `axis`, `repeats` times: one count, or one for each entry.

    Without `axis`, `x` is made flat first.

    >>> import bigops as bo
    >>> bo.evaluate(bo.repeat([7, 8], [1, 2])).tolist()
    [7, 8, 8]
    """
    value, counts = m.reshape(x, -1) if axis is None else as_value(x), as_value(repeats)
    same_dtype(counts.type, among=INTEGER)
    size = m.shape(value)[axis := normalise_axis(axis or 0, value.ndim)]
    known, problem = constant_value(counts), "repeat: a count cannot be negative."
    if known is not None and (known < 0).any():
        raise GraphError(problem)
    counts = m.broadcast_to(check(counts, counts >= 0, problem), [size])
    fixed = known is not None and not isinstance(size, Value)
    total = int(np.broadcast_to(known, size).sum()) if fixed else s.sum(counts)  # type: ignore[arg-type]
    return m.take(value, searchsorted(s.cumulative_sum(counts), positions(total), "right"), axis)


class UniqueAll(NamedTuple):
    values: Value
    indices: Value
    inverse_indices: Value
    counts: Value


class UniqueCounts(NamedTuple):
    values: Value
    counts: Value


class UniqueInverse(NamedTuple):
    values: Value
    inverse_indices: Value


def unique_all(x: Any) -> UniqueAll:
    """The distinct `values` of `x` in ascending order, and where they occur. Each NaN is distinct.

    `indices` says where each first occurs in `x` made flat, and `counts` how often.
    `inverse_indices` gives each element's position among the `values`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.unique_all([7, 3, 7]).indices).tolist()
    [1, 0]
    """
    flat = m.reshape(x, -1)
    order, at = s.argsort(flat), positions(size := m.shape(flat)[0])
    ranked = flat[order]
    starts = (at == 0) | (ranked != ranked[clip(at - 1, 0)])
    inverse = (s.cumulative_sum(starts) - 1)[s.argsort(order)]
    # The sort is stable, so each run of equal elements starts with the one that came first.
    (runs,) = nonzero(starts)
    counts = s.diff(runs, append=size)
    return UniqueAll(ranked[runs], order[runs], m.reshape(inverse, m.shape(x)), counts)


def unique_values(x: Any) -> Value:
    """The distinct elements of `x`, as an ascending ragged vector. Each NaN is distinct.

    >>> import bigops as bo
    >>> bo.evaluate(bo.unique_values([7, 3, 7])).tolist()
    [3, 7]
    """
    return unique_all(x).values


def unique_counts(x: Any) -> UniqueCounts:
    """The `values` and `counts` of `unique_all`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.unique_counts([7, 3, 7]).counts).tolist()
    [1, 2]
    """
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Any) -> UniqueInverse:
    """The `values` and `inverse_indices` of `unique_all`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.unique_inverse([7, 3, 7]).inverse_indices).tolist()
    [1, 0, 1]
    """
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)
