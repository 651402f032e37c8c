"""The compiled walk through a tree ensemble. `forest` describes the tables that it reads."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit
from numpy import int64, uint64

from bigops.backends.numba.scalars import load, select, store, to_rank

SETS = False  # The planner appends the true value, so that other forests do not pay for sets.
_CACHED_BYTES = 4 << 20
_MOST_KEYS = 1 << 19


@njit(forceinline=True)
def _step(slots: Any, keys: Any, table: Any, plain: int, row: int, at: Any) -> Any:
    """The slot after `at`. The keys from `plain` on are categories."""
    word = keys.dtype.type
    place, start, span = int64(load(slots, 0, at)), load(slots, 0, at + 1), load(slots, 0, at + 2)
    key = load(keys, 1, row + place)
    fails = word(key - start) > span
    if SETS:
        # Masks, since the compiler would turn a choice between loads into a branch.
        coded = (plain - 1 - place) >> 63
        entry = load(table, 10, int64(start + min(key, span)) & coded)
        fails = entry & (fails | (coded != 0))
    return int64(load(slots, 0, at + 3)) + 4 * int64(fails)


def kernel(
    x: Any,
    used: Any,
    coded: Any,
    slots: Any,
    sure: Any,
    table: Any,
    column: Any,
    values: Any,
    start: Any,
    mode: int,
) -> Any:
    (rows, size), width, k = x.shape, len(start), values.shape[1]
    stride, plain = len(used) + len(coded), 8 * len(used)
    block = 8 * max(1, min(64, 1024 // stride))
    if slots.nbytes > _CACHED_BYTES:  # Each block fetches the trees again, so it should be long.
        block = 8 * max(block // 8, min(rows // 8 + 1, _MOST_KEYS // 8 // stride))
    keys = np.zeros(block * stride, slots.dtype)
    reached = np.empty(block, np.int64)
    scores = np.empty((rows, width), x.dtype)
    nan = np.iinfo(slots.dtype).max >> uint64(1)
    for first in range(0, rows, block):
        count = min(block, rows - first)
        for i in range(count):
            for j in range(len(used)):
                found = load(x, 2, (first + i) * size + load(used, 3, j)) + np.float32(0)
                key = select(found == found, to_rank(found), nan)
                store(keys, 1, (i & ~7) * stride + 8 * j + (i & 7), key)
            for j in range(len(coded) * SETS):
                found = load(x, 2, (first + i) * size + load(coded, 11, j))
                inside = (found >= 0) & (found < 2**31)
                code = int64(select(inside, found, np.float32(2**31))) + 1
                at = (i & ~7) * stride + plain + 8 * j + (i & 7)
                store(keys, 1, at, select(found == found, code, 0))
            for j in range(width):
                store(scores, 4, (first + i) * width + j, load(start, 5, j))
        for tree in range(len(sure)):
            # Eight rows walk at once, so that the processor always has a load to wait for.
            for i in range(0, count, 8):
                a = b = c = d = e = f = g = h = 4 * tree
                row, steps = i * stride, load(sure, 6, tree)
                while True:
                    for _ in range(abs(steps)):
                        a = _step(slots, keys, table, plain, row, a)
                        b = _step(slots, keys, table, plain, row + 1, b)
                        c = _step(slots, keys, table, plain, row + 2, c)
                        d = _step(slots, keys, table, plain, row + 3, d)
                        e = _step(slots, keys, table, plain, row + 4, e)
                        f = _step(slots, keys, table, plain, row + 5, f)
                        g = _step(slots, keys, table, plain, row + 6, g)
                        h = _step(slots, keys, table, plain, row + 7, h)
                    if steps >= 0:
                        break
                    spans = load(slots, 0, a + 2)
                    for at in (b, c, d, e, f, g, h):
                        spans &= load(slots, 0, at + 2)
                    if spans == np.iinfo(slots.dtype).max:
                        break
                    steps = -2
                for j, at in enumerate((a, b, c, d, e, f, g, h)):
                    store(reached, 7, i + j, load(slots, 0, at + 1))
            corner = first * width + load(column, 8, tree)
            if k == 1 and mode == 0:
                for i in range(count):
                    leaf = load(values, 9, load(reached, 7, i))
                    store(scores, 4, corner + i * width, load(scores, 4, corner + i * width) + leaf)
                continue
            for i in range(count):
                for j in range(k):
                    leaf = load(values, 9, load(reached, 7, i) * k + j)
                    old = load(scores, 4, corner + i * width + j)
                    wins = select(mode == 1, leaf < old, leaf > old) | (leaf != leaf)
                    new = select(mode == 0, old + leaf, select(wins, leaf, old))
                    store(scores, 4, corner + i * width + j, new)
    return scores
