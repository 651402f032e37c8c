"""Telling which rows share a key, and reducing the rows of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops.core.types import INTEGER, Array

# What `position_in` can look up, which is how a table finds its rows again.
KEYS: Final = (*INTEGER, "float32", "float64", "string")


def canonical(key: Array) -> Array:
    """`key` with one form of zero and one of NaN, so that equal keys have equal bits."""
    return np.where(np.isnan(key), np.nan, key + 0) if key.dtype.kind == "f" else key


def _encode_key(key: Array) -> tuple[Array, int]:
    import pyarrow as pa

    kind = pa.large_string() if key.dtype == object else None
    encoded = pa.array(canonical(key), kind).dictionary_encode()
    return encoded.indices.to_numpy(), len(encoded.dictionary)


def _examples(ids: Array, count: int) -> Array:
    examples = np.empty(count, np.intp)
    examples[ids] = np.arange(len(ids))
    return examples


def _number_key(key: Array) -> tuple[Array, int]:
    if key.dtype != object:
        return _encode_key(key)
    # Equal strings are often one object, and its address is quicker to hash than its text.
    objects, count = _encode_key(np.frombuffer(key.tobytes(), np.intp))
    ids, count = _encode_key(key[_examples(objects, count)])
    return ids[objects], count


def number_keys(keys: Sequence[Array]) -> tuple[Array, Array]:
    """For each row, the number of its tuple of keys, and for each number, one row that has it."""
    ids, count = _number_key(keys[0])
    for key in keys[1:]:
        inner, size = _number_key(key)
        ids, count = _number_key(ids.astype(np.int64) * size + inner)
    return ids, _examples(ids, count)


def ranks(key: Array) -> Array:
    """Numbers that sort as `key` does. Strings sort by code point, and NaN is last."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if key.dtype != object:
        return key
    found: Array = pc.rank(pa.array(key, pa.large_string()), tiebreaker="dense").to_numpy()
    return found


class Groups:
    """Entries in groups, given a group's number for each. There is at least one entry.

    `present` has the numbers that occur, ascending, and `sizes` how often each does.
    """

    def __init__(self, ids: Array) -> None:
        self.ids, sizes = ids, np.bincount(ids)
        self.present = np.flatnonzero(sizes)
        self.sizes = sizes[self.present]
        self.starts = np.cumsum(self.sizes) - self.sizes
        # NumPy sorts narrow integers by radix, in linear time.
        narrow = ids.astype(np.min_scalar_type(len(sizes))) if len(self.present) > 1 else None
        self._order = None if narrow is None else np.argsort(narrow, kind="stable")

    def reduce(self, ufunc: np.ufunc, data: Array, dtype: Any = None) -> Array:
        """One item for each group that is present."""
        if self._order is None:
            return np.asarray(ufunc.reduce(data, axis=0, dtype=dtype, keepdims=True))
        return ufunc.reduceat(data[self._order], self.starts, axis=0, dtype=dtype)

    def spread(self, reduced: Array) -> Array:
        """For each entry, its group's item. The result broadcasts against the entries."""
        if self._order is None:
            return reduced
        place = np.zeros(self.present[-1] + 1, np.intp)
        place[self.present] = np.arange(len(self.present))
        found: Array = reduced[place[self.ids]]
        return found
