"""Giving each row its key's result: from a table in the graph, or from a column joined in."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from bigops.core.columns import Column, expand, pieces, present
from bigops.core.ir import Value, next_serial
from bigops.core.leaves import constant, constant_value, null
from bigops.core.types import TEXT, Array, TensorType, numpy_dtype
from bigops.primitives.control.flow import branch_on
from bigops.primitives.control.nulls import is_null
from bigops.primitives.dataset.groups import number_keys
from bigops.primitives.dataset.keyed import KeyTable
from bigops.primitives.shape.indexing import gather, window
from bigops.primitives.shape.lookup import position_in

_EMPTY_TEXT: Final = dict(zip(TEXT, ("", b""), strict=True))


@dataclass(frozen=True)
class Joined:
    """In place of a table too large to hold: a further parameter for each of its columns.

    The dataset that returns this feeds those parameters from then on.
    """

    params: tuple[Value, ...]

    def value(self, i: int, keys: Sequence[Value]) -> Value:
        # Reading the keys again keeps a row bad if its key cannot be computed.
        keyless = functools.reduce(operator.or_, map(is_null, keys))
        return _either(keyless, self.params[i], null(self.params[i].type))


def _either(condition: Value, otherwise: Value, then: Value) -> Value:
    return branch_on(condition, next_serial(), [[otherwise], [then]])[0]


def place_in(table: KeyTable, keys: Sequence[Value]) -> Value:
    """The row of `table` that has these keys, or its length if none does."""

    def narrow_key(key: Value, known: Array) -> tuple[Value, Array]:
        ids, examples = number_keys([known])
        return position_in(key, keys=known[examples]), ids.astype(np.int64)

    key, known = keys[0], table.keys[0]
    for part, listed in zip(keys[1:], table.keys[1:], strict=True):
        (outer, ids), (inner, more) = narrow_key(key, known), narrow_key(part, listed)
        key, known = outer * (len(known) + 1) + inner, ids * (len(known) + 1) + more
    return position_in(key, keys=known)


def looked_up(
    column: Column, count: int, place: Value, like: TensorType, default: Value | None
) -> Value:
    """The column's row at `place`. At `count`, one past its end, that is `default` or null."""
    parts, held = pieces(column, count), np.append(present(column, count), default is not None)
    if len(parts) > 1:
        found = _ragged_table(column, count, place, like.dtype)
    else:
        shape = parts[0][1].shape[1:] if parts else tuple(size or 0 for size in like.shape)
        table = np.full(
            (count + 1, *shape), _EMPTY_TEXT.get(like.dtype, 0), numpy_dtype(like.dtype)
        )
        for rows, data in parts:
            table[rows] = data
        fixed = None if default is None else constant_value(default)
        if fixed is not None and fixed.shape == shape:
            table[count, ...], default = fixed, None
        found = gather(constant(table, like.dtype), place, axis=0)
    if default is not None:
        found = _either(place == count, found, default)
    if held.all():
        return found
    known = place < count if held[:count].all() else gather(constant(held), place, axis=0)
    return _either(known, null(found.type), found)


def _ragged_table(column: Column, count: int, place: Value, dtype: str) -> Value:
    """Rows of one axis and several lengths lie end to end."""
    starts, lengths = np.zeros((2, count + 1), np.int64)
    items, end = [], 0
    for rows, data in pieces(column, count):
        starts[rows], lengths[rows] = end + np.arange(len(rows)) * data.shape[1], data.shape[1]
        items.append(expand(data, len(rows)).reshape(-1))
        end += len(items[-1])
    start, length = (gather(constant(array), place, axis=0) for array in (starts, lengths))
    return window(constant(np.concatenate(items), dtype), 0, start, length)
