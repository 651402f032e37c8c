"""The driver's loop over epochs."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bigops.core.aggregator import Together
from bigops.core.errors import BigOpsError
from bigops.core.types import Array
from bigops.optim import LBFGS, Optimizer
from bigops.training import rounds
from bigops.training.checkpoints import TrainingState
from bigops.training.gradients import Gradient, Slope
from bigops.training.history import History
from bigops.training.marks import update_running
from bigops.training.measures import Total
from bigops.training.model import LiveModel, Trained, has_convolution
from bigops.training.rows import TrainingRows
from bigops.training.slots import Slot, add_penalty
from bigops.training.steps import Descent, pace_optimizer
from bigops.training.sweeps import Snapshot


@dataclass(frozen=True)
class Course:
    """The options of ``bo.fit`` that say how the weights move."""

    optimizer: Optimizer | LBFGS
    epochs: int
    batch_size: int | None
    l2: float
    patience: int | None
    seed: int


class NothingToLearn(BigOpsError):
    """No training row has a loss and a weight."""


def warn_of_skipped(what: str, counted: int, count: int) -> None:
    if counted < count:
        warnings.warn(
            f"fit skips {count - counted:,} of the {count:,} {what} rows, whose loss is null: a "
            "feature, label, weight or key is null, or the row is bad. Fill or drop them.",
            stacklevel=2,
        )


def start_state(
    model: LiveModel, rows: TrainingRows, optimizer: Optimizer | LBFGS
) -> TrainingState:
    read = rounds.union([dict(enumerate(r.ids)) for r in rows.rounds], len(model.layout.tables))
    slots = model.layout.slots(model.initial, read)
    best = [replace(slot, weights=slot.weights.copy()) for slot in slots]
    if isinstance(optimizer, Optimizer):
        slots = [replace(slot, state=optimizer.start(slot.weights)) for slot in slots]
    return TrainingState(slots, best, History(loss=[]), [], [*model.running], [*model.running])


def run_lbfgs(
    optimizer: LBFGS,
    epochs: int,
    evaluate: Callable[[Array], tuple[float, Array]],
    start: Array,
    after_iteration: Callable[[Array, float], None],
) -> None:
    """`after_iteration` gets the point and its loss, and may raise StopIteration."""
    import scipy.optimize

    def callback(intermediate_result: Any) -> None:
        after_iteration(intermediate_result.x, intermediate_result.fun)

    limits = {"maxiter": epochs, "ftol": optimizer.tolerance, "gtol": optimizer.tolerance}
    options = {"maxcor": optimizer.memory, **limits}
    scipy.optimize.minimize(
        evaluate, start, method="L-BFGS-B", jac=True, callback=callback, options=options
    )


@dataclass(frozen=True)
class Validation:
    """The held-out rows, what reduces their judged values, and the history's name for each part.

    reference: the training rows prepared alike, if the weights affect a ``bo.rows`` value.
    """

    rows: TrainingRows
    judge: Together
    names: Sequence[str]
    reference: TrainingRows | None = None


@dataclass
class Trainer:
    """Moves `progress` on, and calls `report` after each epoch.

    accelerated: whether the work is enough to pay for the back ends.
    not_finite: finds a column of the training or the validation rows that holds NaN or infinity.
    counted: how many of the training and of the validation rows have a loss.
    """

    model: LiveModel
    rows: TrainingRows
    validation: Validation | None
    progress: TrainingState
    course: Course
    accelerated: bool = False
    report: Callable[[TrainingState], None] = lambda state: None
    not_finite: Callable[[str], str | None] | None = None
    counted: dict[str, int] = field(default_factory=dict)

    @property
    def _gradient(self) -> Gradient:
        return Gradient(self.model.layout, self.rows.lookups)

    def train(self, resumable: bool = False) -> Trained:
        """Run the epochs that are left. With `patience`, the result is that of the best one."""
        course, optimizer, progress = self.course, self.course.optimizer, self.progress
        if isinstance(optimizer, LBFGS):
            self.minimise(optimizer, resumable)
        elif course.batch_size:
            self.descend(optimizer, course.batch_size)
        else:
            self.step_exactly(optimizer)
        slots, running = progress.slots, progress.running
        if course.patience:
            slots, running = progress.best, progress.best_running
        weights = self.model.layout.arrays(slots, self.model.initial)
        return [*weights, *running, *self.statistics(slots, running)]

    def _epochs_left(self) -> bool:
        patience, history = self.course.patience, self.progress.history
        patient = patience is None or self._epochs_since_best() < patience
        return patient and history.epochs < self.course.epochs

    def step_exactly(self, optimizer: Optimizer) -> None:
        slots = self.progress.slots
        while self._epochs_left():
            epoch = self.progress.history.epochs
            (loss, slope), paced = self._slope(slots, epoch), pace_optimizer(optimizer, epoch)
            with np.errstate(all="ignore"):
                for slot, gradient in zip(slots, slope.gradients, strict=True):
                    loss += slot.step(paced, gradient, slope.loss.weight, self.course.l2)
            self._check_finite(loss, [slot.weights for slot in slots])
            self._end_epoch(loss)

    def descend(self, optimizer: Optimizer, batch_size: int) -> None:
        rows, progress, seed = self.rows, self.progress, self.course.seed
        objective = self.model.objective
        call = rows.live_call(objective, self.accelerated and has_convolution(objective))
        fixed: Any = {"updates": self.model.updates, "l2": self.course.l2, "seed": seed}
        descent = Descent(call, self._gradient, optimizer, (), batch_size, **fixed)

        def task(epoch: int, done: int, ids: Sequence[Array]) -> Descent:
            read = [*[None] * len(self.model.layout.vectors), *ids]
            lent = [slot.select_rows(at) for slot, at in zip(progress.slots, read, strict=True)]
            timing: Any = {"start": epoch + done / rows.count, "pace": 1 / rows.count}
            return replace(descent, slots=lent, running=progress.running, epoch=epoch, **timing)

        while self._epochs_left():
            epoch, done, totals = progress.history.epochs, 0, np.zeros(3)
            for i in np.random.default_rng([seed % 2**64, epoch]).permutation(len(rows.rounds)):
                found = rows.run_steps(rows.rounds[i], functools.partial(task, epoch, done))
                done, progress.running = done + rows.rounds[i].rows, found.running
                totals += found.loss
                self._check_finite(totals[0], [slot.weights for slot in found.slots])
                for slot, moved in zip(progress.slots, found.slots, strict=True):
                    slot.put_rows(moved)
            self._end_epoch(self._mean(Total(totals[0], totals[1], int(totals[2])), "training"))

    def minimise(self, optimizer: LBFGS, resumable: bool) -> None:
        """SciPy keeps its state to itself, so a resumed run feeds it the same answers again."""
        progress, done = self.progress, self.progress.history.epochs
        if not progress.answers:
            progress.answers.append(np.concatenate([s.weights for s in progress.slots], axis=None))
        answers, iteration = iter(progress.answers[1:]), 0

        def slots_at(point: Array) -> list[Slot]:
            ends = np.cumsum([slot.weights.size for slot in progress.slots])
            return [
                Slot(part.reshape(slot.weights.shape).astype(slot.weights.dtype), ids=slot.ids)
                for slot, part in zip(progress.slots, np.split(point, ends[:-1]), strict=True)
            ]

        def evaluate(point: Array) -> tuple[float, Array]:
            answer = next(answers, None)
            if answer is None:
                answer = self._answer(slots_at(point))
                if resumable:
                    progress.answers.append(answer)
            return answer[0], answer[1:].copy()

        def after_iteration(point: Array, loss: float) -> None:
            nonlocal iteration
            if (iteration := iteration + 1) > done:
                progress.slots = slots_at(point)
                self._end_epoch(loss)
                if not self._epochs_left():
                    raise StopIteration

        if self._epochs_left():
            start = progress.answers[0].astype(np.float64)
            run_lbfgs(optimizer, self.course.epochs, evaluate, start, after_iteration)

    def _answer(self, slots: Sequence[Slot]) -> Array:
        """The loss, and then the gradient of all that the slots hold, as one vector."""
        loss, slope = self._slope(slots, epoch=0)
        parts = []
        for slot, sums in zip(slots, slope.gradients, strict=True):
            whole = np.zeros(slot.weights.shape)
            whole[slot.at(sums.ids)] = sums.arrays[0]
            gradient, penalty = add_penalty(slot.weights, whole / slope.loss.weight, self.course.l2)
            loss += penalty
            parts.append(gradient)
        self._check_finite(loss, parts)
        return np.concatenate([[loss], *parts], axis=None)

    def _snapshot(self, rows: TrainingRows, slots: Sequence[Slot]) -> Snapshot:
        return Snapshot(rows, self.model, slots, self.accelerated)

    def statistics(self, slots: Sequence[Slot], running: Sequence[Array]) -> list[Array]:
        """What nn.BatchNorm stores, over all training rows."""
        function, snapshot = self.model.statistics, self._snapshot(self.rows, slots)
        return snapshot.dataset_values(function, *running) if function.results else []

    def _slope(self, slots: Sequence[Slot], epoch: int) -> tuple[float, Slope]:
        """The mean loss over all rows, and the sums for its exact gradient."""
        snapshot = self._snapshot(self.rows, slots)
        slope = snapshot.reduce(self.model.objective, self._gradient, np.array(epoch))
        update_running(self.progress.running, self.model.updates, slope.moments)
        return self._mean(slope.loss, "training"), slope

    def _mean(self, total: Total, what: str) -> float:
        failure = NothingToLearn if what == "training" else BigOpsError
        if not total.rows:
            raise failure(f"Every {what} row has a null loss: its features or label are null.")
        if not total.weight:
            raise failure(f"Every {what} row that has a loss has the weight 0.")
        if what not in self.counted:
            self.counted[what] = total.rows
            rows = self.validation.rows if self.validation and what != "training" else self.rows
            warn_of_skipped(what, total.rows, rows.count)
        return total.sum / total.weight

    def _end_epoch(self, loss: float) -> None:
        progress, found = self.progress, {"loss": loss}
        if held_out := self.validation:
            snapshot = self._snapshot(held_out.rows, progress.slots)
            if held_out.reference:
                reference = self._snapshot(held_out.reference, progress.slots)
                snapshot = replace(snapshot, reference=reference)
            statistics = [*progress.running, *self.statistics(progress.slots, progress.running)]
            results = snapshot.reduce(self.model.validation, held_out.judge, *statistics)
            for name, result in zip(held_out.names, results, strict=True):
                is_mean = isinstance(result, Total)
                found[name] = self._mean(result, "validation") if is_mean else result
            if not math.isfinite(judged := found["validation_loss"]):
                raise BigOpsError(f"The validation loss is {judged}: {self._cause('validation')}")
        for name, value in found.items():
            progress.history.setdefault(name, []).append(float(value))
        if not self._epochs_since_best():
            progress.best = [Slot(slot.weights.copy(), ids=slot.ids) for slot in progress.slots]
            progress.best_running = list(progress.running)
        self.report(progress)

    def _epochs_since_best(self) -> int:
        return self.progress.history._epochs_since_best()

    def _check_finite(self, loss: float, arrays: Sequence[Array]) -> None:
        if not (math.isfinite(loss) and all(np.isfinite(array).all() for array in arrays)):
            what = "The gradient is NaN or infinite"
            if not math.isfinite(loss):
                what = f"The loss is {'NaN' if math.isnan(loss) else 'infinite'}"
            epoch = self.progress.history.epochs + 1
            raise BigOpsError(f"{what} in epoch {epoch}: {self._cause('training')}")

    def _cause(self, what: str) -> str:
        if not self.not_finite:
            return "the steps diverged, or a column holds NaN or infinity. Check the rate and rows."
        if name := self.not_finite(what):
            return f"the column {name!r} holds NaN or infinity. Drop or fill those rows."
        return (
            "the data is finite, so the steps diverged or the graph computes something like "
            "log(0). Lower the learning rate, scale the features, or guard that value with bo.cond."
        )
