"""Sharing the cached rows out among windows, replicas and rounds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from bigops.optim import LBFGS, Optimizer
from bigops.training import rounds, tasks
from bigops.training.frozen import elements
from bigops.training.model import Learner
from bigops.training.replicas import EpochCost, choose_replicas, estimate_seconds
from bigops.training.rows import PackedRows
from bigops.training.trainer import Course

_PASSES_IN_A_STEP: Final = 3  # Backward takes about twice as long as forward.
# A shorter epoch stays on the interpreter, which gives the same bits in every worker.
_SECONDS_TO_ACCELERATE: Final = 1.0
_FEWEST_STEPS: Final = 8  # Of a window, whose minibatches would otherwise be far too small.
_EXCHANGING: Final = ("normalise_minibatch", "normalise_minibatch_backward", "over_minibatch")


@dataclass(frozen=True)
class Schedule:
    """accelerated: whether the work is enough to pay for the back ends."""

    accelerated: bool
    replicas: int = 1
    reason: str = "there were no minibatches to share"


def table_row_bytes(learner: Learner, optimizer: Optimizer | LBFGS | None = None) -> list[int]:
    """What travels for one row of each table: its id, its weights, and perhaps their state."""
    layout, found = learner.layout, []
    for number, i in enumerate(layout.tables):
        row = np.zeros(
            (1, learner.live.initial[i][0].size), layout.dtypes[number - len(layout.tables)]
        )
        state = optimizer.start(row) if isinstance(optimizer, Optimizer) else []
        travels = not (optimizer and layout.whole[number])  # Else every job gets all its rows.
        found.append(travels * (8 + sum(array.nbytes for array in (row, *state))))
    return found


def plan_epochs(rows: PackedRows, learner: Learner, course: Course, asked: int | None) -> Schedule:
    """Cut `rows` into rounds, and for minibatches deal them to `asked` or fewer replicas."""
    batch_size = course.batch_size
    steps = rows.count / batch_size if batch_size else rows.partitions
    work = _PASSES_IN_A_STEP * estimate_seconds(learner.forward, rows.count, steps)
    accelerated = work >= _SECONDS_TO_ACCELERATE
    if not batch_size:
        rows.plan(table_row_bytes(learner))
        return Schedule(accelerated)
    row_bytes, ids = table_row_bytes(learner, course.optimizer), learner.training.frozen.results
    rows.plan(row_bytes, 1)
    read = [(elements(ids[lookup.column]), lookup) for lookup in rows.lookups]
    windows = math.ceil(rows.nbytes / tasks.SHUFFLE_BYTES)
    if len(rows.rounds) > 1:  # Then no window may read more of the tables than a job can take.
        each = sum(count * row_bytes[lookup.number] for count, lookup in read)
        windows = max(windows, math.ceil(rows.count * each / rounds.SENT_BYTES))
    windows = max(1, min(windows, int(steps / _FEWEST_STEPS)))
    layout, objective = learner.layout, learner.live.objective
    cost = EpochCost(
        work - _PASSES_IN_A_STEP * estimate_seconds(learner.forward, 0, steps),
        steps,
        len(rows.rounds),
        len(layout.vectors) + 1 + sum(n.primitive.name in _EXCHANGING for n in objective.nodes),
        sum(learner.live.initial[i].nbytes for i in layout.dense)
        + batch_size * sum(n * math.prod(k.shape) * k.dtype.itemsize for n, k in read),
    )
    replicas, reason = choose_replicas(rows.spark, cost, asked, min(batch_size, rows.count))
    if windows > 1 or replicas > 1 or len(rows.rounds) > 1:
        rows.deal(row_bytes, batch_size, windows, replicas)
    return Schedule(accelerated, replicas, reason)
