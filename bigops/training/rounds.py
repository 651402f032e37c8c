"""Cutting an epoch's blocks into rounds.

A round is one Spark job. Its tasks get the table rows that it reads, and no others.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from bigops.core.types import Array
from bigops.spark.reduce.fold import BRANCHES
from bigops.training.sums import distinct

# For a round's table rows, with their state: going to each task, and coming back from all.
SENT_BYTES: Final = 48 << 20
_RETURNED_BYTES: Final = 96 << 20


def stride(count: int) -> int:
    """A step that visits each of `count` blocks once, with any stretch spread over all of them."""
    return next(n for n in range(int(count * 0.618), count + 2) if math.gcd(n, count) == 1)


@dataclass
class TrainingRound:
    """The blocks from the position `start` up to `stop`, and the ids they read of each table."""

    start: int
    stop: int
    rows: int
    ids: list[Array]


def union(read: Sequence[Mapping[int, Array]], tables: int) -> list[Array]:
    """For each table, the ids that any of the blocks reads."""
    none = np.zeros(0, np.int64)
    return [distinct(np.concatenate([ids.get(k, none) for ids in read])) for k in range(tables)]


def plan_rounds(
    sizes: Sequence[int],
    read: Sequence[Mapping[int, Array]],
    row_bytes: Sequence[int],
    tasks: int,
) -> list[TrainingRound]:
    """Rounds of about equal length, from each block's row count and ids."""

    def fit_rounds(start: int, stop: int) -> Iterator[TrainingRound]:
        ids = union(read[start:stop], len(row_bytes))
        sent = sum(len(rows) * size for rows, size in zip(ids, row_bytes, strict=True))
        apart = sum(len(r) * row_bytes[k] for one in read[start:stop] for k, r in one.items())
        returned = min(apart, sent * min(tasks, BRANCHES))
        parts = max(sent / SENT_BYTES, returned / _RETURNED_BYTES)
        if parts <= 1 or stop - start == 1:
            yield TrainingRound(start, stop, sum(sizes[start:stop]), ids)
        else:
            for bounds in _spans(start, stop, math.ceil(parts), tasks):
                yield from fit_rounds(*bounds)

    return list(fit_rounds(0, len(sizes)))


def _spans(start: int, stop: int, count: int, tasks: int) -> Iterator[tuple[int, int]]:
    """At most `count` stretches, in which the tasks get equal shares if there are enough blocks."""
    unit = tasks if stop - start >= count * tasks else 1
    units = (stop - start) // unit
    starts = sorted({start + units * i // count * unit for i in range(count)})
    return zip(starts, [*starts[1:], stop], strict=True)
