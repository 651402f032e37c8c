"""Sharing an epoch's blocks out: among replicas that run side by side, and rounds that follow on.

A round is one Spark job. Its replicas get the table rows that it reads, and no others.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from bigops.core.function import Function
from bigops.core.types import Array
from bigops.spark.reduce.fold import BRANCHES
from bigops.training.frozen import elements
from bigops.training.sums import distinct

# For a round's table rows, with their state: going to each task, and coming back from all.
_SENT_BYTES: Final = 48 << 20
_RETURNED_BYTES: Final = 96 << 20

# Averaging n replicas costs no quality while an epoch has n * n times this many steps.
_STEPS_BY_SQUARE: Final = 64
_REPLICA_SECONDS: Final = 1.0  # Less work in an epoch does not pay for a replica's jobs.
_FEWEST_ROUNDS: Final = 4
_MOST_STEPS_APART: Final = 2048

# Rough seconds of the NumPy interpreter.
_PER_NODE: Final = 1e-5
_PER_ELEMENT: Final = 1e-9
_PER_PRODUCT: Final = 5e-11


def seconds(function: Function, rows: int, calls: float) -> float:
    """A rough time for `rows` rows. It is not measured, so that every run is planned alike."""
    total = 0.0
    for node in (node for node in function.walk() if node.inputs):
        made = sum(map(elements, node.outputs)) * _PER_ELEMENT
        if node.primitive.name in ("matmul", "conv"):
            sizes = map(elements, (*node.inputs[:2], node.outputs[0]))
            made += math.sqrt(math.prod(sizes)) * _PER_PRODUCT
        total += calls * _PER_NODE + made * (calls if node.outputs[0].type.shared else rows)
    return total


def replica_count(steps: float, work: float, partitions: int) -> int:
    """As many as keep the quality and pay for themselves, for an epoch of `work` seconds."""
    return max(1, int(min(partitions, (steps / _STEPS_BY_SQUARE) ** 0.5, work / _REPLICA_SECONDS)))


def round_count(steps: float, replicas: int) -> int:
    """How often in an epoch the replicas are averaged, at least."""
    if replicas == 1:
        return 1
    return max(_FEWEST_ROUNDS, math.ceil(steps / replicas / _MOST_STEPS_APART))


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
    fewest: int = 1,
) -> list[TrainingRound]:
    """Rounds of about equal length, from each block's row count and ids."""

    def fit_rounds(start: int, stop: int) -> Iterator[TrainingRound]:
        ids = union(read[start:stop], len(row_bytes))
        sent = sum(len(rows) * size for rows, size in zip(ids, row_bytes, strict=True))
        apart = sum(len(r) * row_bytes[k] for one in read[start:stop] for k, r in one.items())
        returned = min(apart, sent * min(tasks, BRANCHES))
        parts = max(sent / _SENT_BYTES, returned / _RETURNED_BYTES)
        if parts <= 1 or stop - start == 1:
            yield TrainingRound(start, stop, sum(sizes[start:stop]), ids)
        else:
            for bounds in _spans(start, stop, math.ceil(parts), tasks):
                yield from fit_rounds(*bounds)

    fewest = min(fewest, max(1, len(sizes) // tasks))
    return [
        found for bounds in _spans(0, len(sizes), fewest, tasks) for found in fit_rounds(*bounds)
    ]


def _spans(start: int, stop: int, count: int, tasks: int) -> Iterator[tuple[int, int]]:
    """At most `count` stretches, in which the tasks get equal shares if there are enough blocks."""
    unit = tasks if stop - start >= count * tasks else 1
    units = (stop - start) // unit
    starts = sorted({start + units * i // count * unit for i in range(count)})
    return zip(starts, [*starts[1:], stop], strict=True)
