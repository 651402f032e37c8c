"""Reductions for each key, and the table of their results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bigops.core.aggregator import Compacting, Rows
from bigops.core.columns import Column, expand, groups, take
from bigops.core.types import Array, TensorType, numpy_dtype
from bigops.primitives.dataset.aggregates import Entries, Reduction
from bigops.primitives.dataset.groups import canonical, number_keys, ranks

# An array for each part of the key, and each reduction's entries, whose groups are places in those.
Keyed = tuple[list[Array], list[list[Entries]]]


@dataclass(frozen=True)
class KeyTable:
    """An array for each part of the key, and a column for each reduction. A row is one key."""

    keys: Sequence[Array]
    columns: Sequence[Column]


def key_order(keys: Sequence[Array]) -> Array:
    """The order of a table's rows, which is the same for every partitioning."""
    return np.lexsort([ranks(key) for key in reversed(keys)])


@dataclass(frozen=True)
class ByKey(Compacting[Keyed, KeyTable]):
    """Reductions that share their keys. It reads the keys, and then a column for each reduction.

    A row with a null key is skipped.
    """

    keys: tuple[TensorType, ...]
    reductions: tuple[Reduction, ...]

    def chunks(self, rows: Rows) -> Iterable[Keyed]:
        columns, size = rows
        for held, keys in groups(columns[: len(self.keys)], size):
            if count := len(held):
                pairs = zip(self.reductions, columns[len(self.keys) :], strict=True)
                entries = [r.entries_of(take(x, held), np.arange(count)) for r, x in pairs]
                yield [expand(key, count) for key in keys], entries

    def compact(self, chunks: Sequence[Keyed]) -> Keyed:
        keys = list(map(np.concatenate, zip(*(keys for keys, _ in chunks), strict=True)))
        ids, examples = number_keys(keys)
        places = np.split(ids, np.cumsum([len(keys[0]) for keys, _ in chunks])[:-1])
        compacted = []
        for i, reduction in enumerate(self.reductions):
            parts = [
                (place[entries[0]], *entries[1:])
                for place, (_, held) in zip(places, chunks, strict=True)
                for entries in held[i]
            ]
            compacted.append([reduction.compact(parts)] if parts else [])
        return [canonical(key[examples]) for key in keys], compacted

    def weight(self, chunk: Keyed) -> int:
        keys, held = chunk
        pairs = zip(self.reductions, held, strict=True)
        return max(len(keys[0]), *(sum(map(r.weight, entries)) for r, entries in pairs))

    def finish(self, state: list[Keyed]) -> KeyTable:
        """The table, in the order of its keys."""
        if not state:
            keys = [np.empty(0, numpy_dtype(key.dtype)) for key in self.keys]
            return KeyTable(keys, [reduction.column([], 0) for reduction in self.reductions])
        keys, held = self.compact(state)
        order = key_order(keys)
        place = np.argsort(order)
        columns = [
            reduction.column([(place[e[0]], *e[1:]) for e in entries], len(order))
            for reduction, entries in zip(self.reductions, held, strict=True)
        ]
        return KeyTable([key[order] for key in keys], columns)
