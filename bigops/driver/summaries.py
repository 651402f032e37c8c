"""Partial results of ``bo.rows`` reductions, which merge in any grouping."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, expand, pieces
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import constant, null
from bigops.core.types import Array, TensorType, numpy_dtype, show_shape

_COMBINE: Final[dict[str, Any]] = {
    "sum": np.add,
    "mean": np.add,
    "std": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}
_OF_NO_ROWS: Final = {"sum": 0, "any": False, "all": True}


@dataclass(frozen=True)
class Summary:
    """Some rows, reduced. `spread` is the sum of squared distances from their mean."""

    kind: str
    count: int = 0
    total: Any = None
    spread: Any = 0.0

    def with_rows(self, column: Column, size: int) -> Summary:
        summary = self
        for rows, data in pieces(column, size):
            summary = summary.merged(self._of(expand(data, len(rows))))
        return summary

    def _of(self, data: Array) -> Summary:
        if self.kind == "count":
            return Summary(self.kind, len(data))
        with np.errstate(all="ignore"):
            wide = np.float64 if data.dtype.kind == "f" else data.dtype
            total = _COMBINE[self.kind].reduce(data, axis=0, dtype=wide)
            spread = (
                np.square(data - total / len(data), dtype=wide).sum(0)
                if self.kind == "std"
                else 0.0
            )
        return Summary(self.kind, len(data), total, spread)

    def merged(self, other: Summary) -> Summary:
        count = self.count + other.count
        if not (self.count and other.count):
            return self if self.count else other
        if self.kind == "count":
            return Summary(self.kind, count)
        if np.shape(self.total) != np.shape(other.total):
            shapes = " and ".join(show_shape(np.shape(s.total)) for s in (self, other))
            raise GraphError(
                f"bo.rows.{self.kind} works element by element, but rows have the shapes {shapes}. "
                "Reduce each row to one shape first."
            )
        with np.errstate(all="ignore"):
            spread = self.spread + other.spread
            if self.kind == "std":
                gap = self.total / self.count - other.total / other.count
                spread = spread + gap * gap * (self.count * other.count / count)
            return Summary(self.kind, count, _COMBINE[self.kind](self.total, other.total), spread)

    def result(self, like: TensorType) -> Value:
        """The finished reduction, as a constant."""
        if self.kind == "count":
            return constant(self.count, "int64")
        if not self.count:
            if self.kind not in _OF_NO_ROWS or not like.static:
                return null(like)
            return constant(np.full(like.shape, _OF_NO_ROWS[self.kind], numpy_dtype(like.dtype)))
        if self.kind == "std":
            return constant(np.sqrt(self.spread / self.count), like.dtype)
        return constant(self.total / self.count if self.kind == "mean" else self.total, like.dtype)
