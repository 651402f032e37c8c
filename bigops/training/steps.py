"""The minibatch steps of one job. Every replica takes the same ones, and holds the same weights."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bigops.core.types import Array
from bigops.optim import Elementwise, Optimizer
from bigops.training.blocks import Block
from bigops.training.gradients import Gradient
from bigops.training.marks import RunningUpdate, update_running
from bigops.training.measures import Total
from bigops.training.minibatches import Share, deal_window, join_share
from bigops.training.slots import Slot
from bigops.training.tasks import LiveCall
from bigops.training.team import current_team

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # Options of mallopt.


def pace_optimizer(optimizer: Optimizer, epoch: float) -> Optimizer:
    """The optimiser with its learning rate at this time."""
    if not isinstance(optimizer, Elementwise) or not callable(optimizer.learning_rate):
        return optimizer
    return replace(optimizer, learning_rate=optimizer._rate(epoch))


@functools.cache
def _keep_freed_memory() -> None:
    """glibc would return each step's large arrays to the system, and fault them in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 256 << 20)


class Progress(NamedTuple):
    loss: Total
    slots: Sequence[Slot]
    running: list[Array]


@dataclass(frozen=True)
class Descent:
    """Moves `slots` in place. It takes a replica's shares, or else the blocks of all the rows.

    start, pace: the epochs done before this job, and how many more each row makes.
    """

    call: LiveCall
    gradient: Gradient
    optimizer: Optimizer
    slots: Sequence[Slot]
    batch_size: int
    running: Sequence[Array] = ()
    updates: Sequence[RunningUpdate] = ()
    l2: float = 0.0
    seed: int = 0
    epoch: int = 0
    start: float = 0.0
    pace: float = 0.0

    def __call__(self, blocks: Iterable[Block]) -> Iterator[Progress]:
        """Only the first replica gives a result."""
        _keep_freed_memory()
        call, layout, team = self.call.open_function(), self.gradient.layout, current_team.get()
        tables, epoch = self.slots[len(layout.vectors) :], np.array(self.epoch)
        totals, running, done = np.zeros(3), list(self.running), self.start
        for share in self._shares(blocks):
            seed = [self.seed % 2**64, self.epoch, share.window]
            batches = share.minibatches(self.batch_size, seed)
            for batch in batches:
                optimizer = pace_optimizer(self.optimizer, done)
                done += self.pace * share.total / len(batches)
                with np.errstate(all="ignore"):  # The driver reports a NaN, with its cause.
                    results = call([*layout.split(self.slots), epoch], tables, batch)
                    slope = self.gradient.of(results, batch.size).across(team)
                    totals += slope.loss
                    update_running(running, self.updates, slope.moments)
                    for slot, g in zip(self.slots, slope.gradients, strict=True):
                        if slope.loss.weight:
                            penalty = slot.step(optimizer, g, slope.loss.rows, self.l2)
                            totals[0] += penalty * slope.loss.weight
        if not team.rank:
            yield Progress(Total(totals[0], totals[1], int(totals[2])), self.slots, running)

    def _shares(self, blocks: Iterable[Block]) -> Iterator[Share]:
        for window, held in itertools.groupby(blocks, lambda block: getattr(block, "window", None)):
            parts: list[Any] = list(held)
            if window is None:
                yield from deal_window(Block.joined(parts), 0, self.batch_size, 1)
            else:
                yield join_share(parts)
