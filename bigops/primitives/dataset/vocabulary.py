"""The distinct values of a dataset, and finding elements among them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

import numpy as np

from bigops.core.columns import Piece, from_lengths, place_pieces
from bigops.core.errors import GraphError
from bigops.core.ir import Primitive
from bigops.core.types import BOOL, Array, TensorType, numpy_dtype, same_dtype
from bigops.primitives.dataset.aggregates import Entries, Reduction
from bigops.primitives.dataset.groups import KEYS, Groups, canonical, number_keys, ranks
from bigops.primitives.math.elementwise import flat
from bigops.primitives.shape.lookup import KeyIndex


@dataclass(frozen=True)
class Vocabulary(Reduction):
    """Its fields are a value, and how often the group has it."""

    size: int | None = None
    min_count: int = 1
    skip_nan: bool = False

    kind, accepts = "vocabulary", (*BOOL, *KEYS)

    def __post_init__(self) -> None:
        for name, given in {"size": self.size or 0, "min_count": self.min_count}.items():
            if type(given) is not int or given < 0:
                raise GraphError(f"{name} is a count, such as 10, but got {given!r}.")

    @property
    def type(self) -> TensorType:
        return TensorType(self.x.dtype, (None,))

    @property
    def blank(self) -> Array:
        return np.empty(0, numpy_dtype(self.x.dtype))

    def entries(self, ids: Array, data: Array) -> Entries:
        values = data.reshape(-1)
        ids = np.repeat(ids, len(values) // len(ids)) if data.ndim > 1 else ids
        if self.skip_nan:
            ids, values = ids[kept := ~np.isnan(values)], values[kept]
        return ids, values, np.ones(len(ids), np.int64)

    def combine(self, entries: Entries) -> Entries:
        ids, values, counts = entries
        pairs, examples = number_keys([values, ids] if ids.any() else [values])
        totals = np.bincount(pairs, counts).astype(np.int64)
        return ids[examples], canonical(values[examples]), totals

    def results(self, entries: Entries) -> Iterable[Piece]:
        ids, values, counts = (field[entries[2] >= self.min_count] for field in entries)
        if not len(ids):
            return []
        order, groups = np.lexsort((ranks(values), -counts, ids)), Groups(ids)
        lengths = groups.sizes if self.size is None else np.minimum(groups.sizes, self.size)
        places = np.arange(len(ids)) - np.repeat(groups.starts, groups.sizes)
        kept = order[places < np.repeat(lengths, groups.sizes)]
        return place_pieces(from_lengths(values[kept], lengths), groups.present)


def _find_type(x: TensorType, keys: TensorType) -> TensorType:
    same_dtype(x, keys, among=KEYS)
    if keys.ndim != 1:
        raise GraphError(f"the keys must be a list, but got {keys}.")
    return TensorType("int64", x.shape)


def _find(x: Array, keys: Array) -> Array:
    if len(keys) == 1:
        return KeyIndex(keys=keys[0]).find(x)
    table = keys.reshape(len(keys), *[1] * (x.ndim - 1), keys.shape[1])
    same = (table == x[..., None]) | ((table != table) & (x != x)[..., None])
    last = np.max(same * np.arange(1, keys.shape[1] + 1), axis=-1, initial=0) - 1
    return np.where(last < 0, keys.shape[1], last)


# `position_in`, for keys that are not known yet. The driver puts that in its place once they are.
find: Final = Primitive("find", _find_type, _find, flat)
