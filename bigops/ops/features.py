"""Feature columns and strings.

A cell holds tokens between delimiters, and gives a ragged vector of int32 ids. Cells of shape [n]
or [n, 1], as BigDL takes a batch, give [n, longest cell] padded with -1.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops import functional as f
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import constant
from bigops.core.types import FLOAT, NUMBER, Array, same_dtype
from bigops.functional import text
from bigops.functional.manipulation import along_axis
from bigops.modules import Operation
from bigops.ops.arguments import check_rows, integers, require, sizes, whole
from bigops.primitives.shape.indexing import scatter
from bigops.primitives.text.tokens import check_buckets, check_vocabulary

__all__ = [
    "BucketizedCol",
    "CategoricalColHashBucket",
    "CategoricalColVocaList",
    "CrossCol",
    "IndicatorCol",
    "Kv2Tensor",
    "MkString",
    "Substr",
]


_FEW_BOUNDARIES: Final = 32  # Comparing with each needs no table, and so runs inside the JVM too.


def _cells(x: Value) -> Value:
    return f.squeeze(x, 1) if x.shape[1:] == (1,) else x


@dataclass(frozen=True)
class BucketizedCol(Operation):
    """How many of the ascending `boundaries` are at most `x`, as int32. NaN gives 0.

    >>> BucketizedCol([0, 18, 65]).forward([-1, 0, 17.5, 18, 70]).tolist()
    [0, 1, 1, 2, 3]
    """

    boundaries: Sequence[float]

    def __post_init__(self) -> None:
        edges = np.asarray(self.boundaries)
        listed = edges.ndim == 1 and edges.size and edges.dtype.kind in "iuf"
        if not listed or np.isnan(edges).any() or (edges[1:] < edges[:-1]).any():
            raise GraphError(
                f"BucketizedCol: the boundaries are one or more ascending numbers, not {edges}."
            )

    def build(self, x: Value) -> Value:
        edges = self._edges(same_dtype(x.type, among=NUMBER))
        if not len(edges):
            return f.cast(x != x, "int32")
        if len(edges) <= _FEW_BOUNDARIES:
            first, *rest = (f.cast(x >= constant(edge), "int32") for edge in edges)
            return sum(rest, first)
        table, count = constant(edges), constant(0, "int32")
        for bit in reversed(range(len(edges).bit_length())):  # A binary search.
            further = f.minimum(count + (1 << bit), len(edges))
            count = f.where(x >= f.take(table, further - 1), further, count)
        return count

    def _edges(self, dtype: str) -> Array:
        """The boundaries in `dtype`, without those that it cannot reach."""
        if dtype in FLOAT:
            with np.errstate(over="ignore"):
                return np.asarray(self.boundaries).astype(dtype)
        limits, edges = np.iinfo(dtype), np.asarray(self.boundaries).tolist()
        return np.array([int(max(e, limits.min)) for e in edges if e < limits.max + 1], dtype)


@dataclass(frozen=True)
class CategoricalColHashBucket(Operation):
    """The hash of each token modulo `hash_bucket_size`. `is_sparse` changes nothing.

    >>> CategoricalColHashBucket(1000).forward(["red,blue", "green"]).tolist()
    [[106, 222], [535, -1]]
    """

    hash_bucket_size: int
    str_delimiter: str = ","
    is_sparse: bool = True

    def build(self, cells: Value) -> Value:
        size, delimiter = self.hash_bucket_size, self.str_delimiter
        return text.hash_buckets(_cells(cells), size=size, delimiter=delimiter)


@dataclass(frozen=True)
class CategoricalColVocaList(Operation):
    """The position of each token among the V words of `voca_list`.

    Others are dropped, or get V with `is_set_default`, or V plus their hash modulo
    `num_oov_buckets`.
    """

    voca_list: Sequence[str]
    str_delimiter: str = ","
    is_set_default: bool = False
    num_oov_buckets: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_buckets(self.num_oov_buckets, 0)
        check_vocabulary(np.array(self.voca_list, object))
        if self.is_set_default and self.num_oov_buckets:
            raise GraphError("give is_set_default or num_oov_buckets, but not both.")

    def build(self, cells: Value) -> Value:
        buckets = 1 if self.is_set_default else self.num_oov_buckets
        return text.lookup_tokens(_cells(cells), self.voca_list, buckets, self.str_delimiter)


@dataclass(frozen=True)
class CrossCol(Operation):
    """The hash bucket of each combination of one token from every column, in BigDL's order.

    >>> from bigops import T
    >>> CrossCol(1000).forward(T("red,blue", "S,L")).tolist()
    [934, 259, 55, 107]
    """

    hash_bucket_size: int
    str_delimiter: str = ","

    def build(self, first: Value, second: Value, *others: Value) -> Value:
        columns = map(_cells, (first, second, *others))
        return text.hash_buckets(*columns, size=self.hash_bucket_size, delimiter=self.str_delimiter)


@dataclass(frozen=True)
class IndicatorCol(Operation):
    """The ids on the last axis as `fea_len` float32 counts, or as 0 and 1. Padding is skipped."""

    fea_len: int
    is_count: bool = True

    def build(self, ids: Value) -> Value:
        length, ids = whole("fea_len", self.fea_len, 1), integers(ids, "the ids")
        ids = ids if ids.ndim else f.expand_dims(ids)
        problem = f"an id is outside 0 to {length - 1}. Raise fea_len."
        ids = check_rows(self, ids, (ids >= -1) & (ids < length), problem)
        zeros = f.full((*f.shape(ids)[:-1], length), 0, "float32")
        ones, places = f.cast(ids >= 0, "float32"), along_axis(f.maximum(ids, 0), -1)
        return scatter(zeros, ones, *places, axis=0, mode="add" if self.is_count else "max")


@dataclass(frozen=True)
class Kv2Tensor(Operation):
    """Cells such as ``"3:0.5,0:2"`` as dense vectors of `fea_len`, given in the Table or here.

    `kv_delimiter` separates the pairs. The first of a repeated key counts. `trans_type` changes
    nothing.
    """

    kv_delimiter: str = ","
    item_delimiter: str = ":"
    trans_type: int = 0
    fea_len: int | None = None
    dtype: Any = "float32"

    def build(self, cells: Value, fea_len: Value | None = None) -> Value:
        if (fea_len is None) == (self.fea_len is None):
            raise GraphError("needs the length once: pass T(cells, length), or set fea_len=.")
        (length,) = sizes(self.fea_len if fea_len is None else fea_len, "fea_len", 1)
        cells = require(self, _cells(cells), length >= 0, "fea_len cannot be negative.")
        return text.parse_pairs(cells, length, self.kv_delimiter, self.item_delimiter, self.dtype)


@dataclass(frozen=True)
class MkString(Operation):
    """The last axis joined into one string, with numbers written as the JVM writes them.

    >>> MkString().forward([[1, 2.5], [1e7, 0]]).tolist()
    ['1.0,2.5', '1.0E7,0.0']
    """

    str_delimiter: str = ","

    def build(self, x: Value) -> Value:
        return text.join_text(x, self.str_delimiter)


@dataclass(frozen=True)
class Substr(Operation):
    """At most `length` bytes of `x` from `position`. A string is cut as UTF-8, and stays one."""

    def build(self, x: Value, position: Value, length: Value) -> Value:
        return text.substring(x, position, length)
