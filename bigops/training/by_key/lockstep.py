"""Exact steps of many small models at once. Each row gets its key's weights, like a column."""

from __future__ import annotations

import math
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, Pieces, present
from bigops.core.errors import BadRowError
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.types import Array
from bigops.optim import LBFGS, Elementwise
from bigops.primitives.dataset.over_rows import reduces_rows
from bigops.spark.engines.worker import task_options
from bigops.training.blocks import Block
from bigops.training.history import History
from bigops.training.model import Learner, LiveModel, Trained
from bigops.training.slots import Slot
from bigops.training.steps import pace_optimizer
from bigops.training.trainer import Course, run_lbfgs

# Of a key's rows times its weights. With more, its own matrix products are quicker.
_MOST_OF_A_KEY: Final = 1 << 16
_MOST_AT_ONCE: Final = 1 << 18
_MOST_KEYS: Final = 128


@dataclass(frozen=True)
class Lockstep:
    """function: the objective, with weights and gradients that are a row's own."""

    function: Function
    model: LiveModel
    course: Course
    on_error: str
    threads: int | None

    @staticmethod
    def of(learner: Learner, course: Course, on_error: str, threads: int | None) -> Lockstep | None:
        """None for a course or a model that needs more than a gradient at each point."""
        model, layout = learner.live, learner.layout
        plain = isinstance(course.optimizer, Elementwise | LBFGS) and len(layout.dtypes) == 1
        if not plain or course.batch_size or course.patience or layout.tables:
            return None
        if model.validation.results or any(map(reduces_rows, model.objective.nodes)):
            return None
        if model.running or model.statistics.results:
            return None
        return Lockstep(learner.row_objective(), model, course, on_error, threads)

    def train(self, blocks: Sequence[Block]) -> dict[int, tuple[Trained, History, int]]:
        """By position. A key that is large or meets an error is left out, to be trained alone."""
        task_options(threads=self.threads)
        (start,) = self.model.layout.join(self.model.initial)
        found: dict[int, tuple[Trained, History, int]] = {}
        for members in _group_keys([block.size * start.size for block in blocks]):
            group = _Group(self, [blocks[i] for i in members], start)
            try:
                with np.errstate(all="ignore"):
                    group.train()
            except BadRowError:
                continue
            for i in np.flatnonzero(group.is_sound):
                slots = [Slot(group.points[i].astype(start.dtype))]
                trained = self.model.layout.arrays(slots, self.model.initial)
                found[members[i]] = trained, History(loss=group.losses[i]), int(group.counted[i])
        return found


def _group_keys(sizes: Sequence[int]) -> Iterator[list[int]]:
    members, total = list[int](), 0
    for i, size in enumerate(sizes):
        if size <= _MOST_OF_A_KEY:
            members.append(i)
            total += size
        if members and (
            total >= _MOST_AT_ONCE or len(members) == _MOST_KEYS or i == len(sizes) - 1
        ):
            yield members
            members, total = [], 0


class _Group:
    """Some keys, each with a row of `points`."""

    def __init__(self, lockstep: Lockstep, blocks: Sequence[Block], start: Array) -> None:
        import scipy.sparse

        self._lockstep, self._block = lockstep, Block.joined(blocks)
        self._sizes, rows = np.array([block.size for block in blocks]), self._block.size
        parts = (np.ones(rows), np.arange(rows), np.append(0, np.cumsum(self._sizes)))
        self._by_key = scipy.sparse.csr_array(parts)
        self.points, self.is_sound = np.tile(start, (len(blocks), 1)), np.ones(len(blocks), bool)
        self.losses: list[list[float]] = [[] for _ in blocks]
        self.counted = self._sizes

    def _evaluate(self, points: Array, epoch: int) -> tuple[Array, Array]:
        """Each key's mean loss and its gradient, with the penalty."""
        lockstep, size, weights, end = self._lockstep, self._block.size, [], 0
        for shape, dtype in lockstep.model.layout.types:
            start, end = end, end + math.prod(shape)
            own = points[:, start:end].astype(dtype).reshape(len(points), *shape)
            weights.append(np.repeat(own, self._sizes, axis=0))
        args = [*weights, np.array([epoch]), *self._block.columns]
        loss, weight, *slopes = Batch.of(size, lockstep.on_error).run(lockstep.function, args)
        counts = present(loss, size) & present(weight, size)
        counted = _as_matrix(weight, size, 1) * counts[:, None]
        self.counted, total = self._by_key @ counts, self._by_key @ counted
        losses = (self._by_key @ (counted * _as_matrix(loss, size, 1)) / total)[:, 0]
        widths = (array[0].size for array in weights)
        sums = [self._by_key @ _as_matrix(g, size, n) for g, n in zip(slopes, widths, strict=True)]
        gradients, l2 = np.hstack(sums) / total + lockstep.course.l2 * points, lockstep.course.l2
        losses += l2 / 2 * np.square(points, dtype=np.float64).sum(1)
        self.is_sound &= np.isfinite(losses) & np.isfinite(gradients).all(1)
        return losses, gradients

    def train(self) -> None:
        optimizer = self._lockstep.course.optimizer
        if isinstance(optimizer, LBFGS):
            return self._minimise(optimizer)
        state, losses = optimizer.start(self.points), []
        for epoch in range(self._lockstep.course.epochs):
            loss, gradients = self._evaluate(self.points, epoch)
            pace_optimizer(optimizer, epoch).step(self.points, gradients, state)
            losses.append(loss)
        self.losses = np.transpose(losses).tolist()
        self.is_sound &= np.isfinite(self.points).all(1)

    def _minimise(self, optimizer: LBFGS) -> None:
        """SciPy calls its function itself, so each key has a thread that waits for its answers."""
        asked: queue.SimpleQueue[tuple[int, Array | None]] = queue.SimpleQueue()
        answers: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in self.points]
        trials = self.points.astype(np.float64)

        def minimise_key(i: int) -> None:
            def evaluate(point: Array) -> Any:
                asked.put((i, point))
                if (answer := answers[i].get()) is None:
                    raise BadRowError("The key is trained alone.")
                return answer

            def after_iteration(point: Array, loss: float) -> None:
                self.points[i] = point
                self.losses[i].append(float(loss))

            try:
                epochs = self._lockstep.course.epochs
                run_lbfgs(optimizer, epochs, evaluate, trials[i].copy(), after_iteration)
            finally:
                asked.put((i, None))

        with ThreadPoolExecutor(len(answers)) as pool:
            waiting, runs = (
                [*range(len(answers))],
                [pool.submit(minimise_key, i) for i in range(len(answers))],
            )
            try:
                while points := {i: x for i, x in [asked.get() for _ in waiting] if x is not None}:
                    trials[waiting := list(points)] = list(points.values())
                    losses, gradients = self._evaluate(trials, 0)
                    for i in waiting:
                        answers[i].put((losses[i], gradients[i]) if self.is_sound[i] else None)
            finally:
                for answer in answers:
                    answer.put(None)
        self.is_sound &= [run.exception() is None for run in runs]


def _as_matrix(column: Column, size: int, width: int) -> Array:
    """A row of `width` for each row, with zeros for a null."""
    if not isinstance(column, Pieces):
        return np.broadcast_to(column.reshape(len(column), width), (size, width))
    matrix = np.zeros((size, width))
    for rows, data in column.parts:
        matrix[rows] = data.reshape(len(data), width)
    return matrix
