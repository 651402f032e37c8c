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
from bigops.core.function import rewrite
from bigops.core.types import Array
from bigops.optim import LBFGS, Optimizer
from bigops.primitives.dataset.over_rows import within_batch
from bigops.training.checkpoints import TrainingState
from bigops.training.measures import Gradient, Slope, Total
from bigops.training.model import Learner
from bigops.training.rows import PackedRows
from bigops.training.slots import Slot, add_penalty
from bigops.training.sums import add_all
from bigops.training.sweeps import Snapshot, live_call
from bigops.training.tasks import Descent, pace_optimizer


@dataclass(frozen=True)
class Validation:
    """The held-out rows, what reduces their judged values, and the history's name for each part.

    reference: the training rows prepared alike, if the weights affect a ``bo.rows`` value.
    """

    rows: PackedRows
    judge: Together
    names: Sequence[str]
    reference: PackedRows | None = None


@dataclass
class Trainer:
    """Moves `progress` on, and calls `report` after each epoch.

    accelerated: whether the work is enough to pay for the back ends.
    not_finite: finds a column of the training or the validation rows that holds NaN or infinity.
    """

    learner: Learner
    rows: PackedRows
    validation: Validation | None
    progress: TrainingState
    l2: float
    patience: int | None
    accelerated: bool
    report: Callable[[TrainingState], None]
    not_finite: Callable[[str], str | None]
    _warned: set[str] = field(default_factory=set)

    @property
    def _gradient(self) -> Gradient:
        return Gradient(self.learner.layout, self.rows.lookups)

    def _epochs_left(self, epochs: int) -> bool:
        patient = self.patience is None or self._epochs_since_best() < self.patience
        return patient and self.progress.history.epochs < epochs

    def step_exactly(self, optimizer: Optimizer, epochs: int) -> None:
        slots = self.progress.slots
        while self._epochs_left(epochs):
            epoch = self.progress.history.epochs
            loss, slope = self._slope(slots, epoch)
            with np.errstate(all="ignore"):
                for slot, gradient in zip(slots, slope.gradients, strict=True):
                    loss += slot.step(
                        pace_optimizer(optimizer, epoch), gradient, slope.loss.weight, self.l2
                    )
            self._check_finite(loss, [slot.weights for slot in slots])
            self._end_epoch(loss)

    def descend(self, optimizer: Optimizer, epochs: int, batch_size: int, seed: int) -> None:
        rows, slots = self.rows, self.progress.slots
        objective = rewrite(self.learner.objective, lambda: within_batch)
        call = live_call(rows, objective, self.accelerated)
        shares = {"replicas": rows.partitions, "pace": rows.partitions / rows.count}

        def task(epoch: int, done: int, ids: Sequence[Array]) -> Descent:
            read = [*[None] * len(self.learner.layout.vectors), *ids]
            lent = [slot.lent(wanted) for slot, wanted in zip(slots, read, strict=True)]
            timing: Any = {"epoch": epoch, "start": epoch + done / rows.count, **shares}
            key = (seed % 2**64, epoch, done)
            return Descent(
                call, self._gradient, optimizer, lent, batch_size, self.l2, key, **timing
            )

        while self._epochs_left(epochs):
            epoch, done, totals = self.progress.history.epochs, 0, np.zeros(3)
            for i in np.random.default_rng([seed % 2**64, epoch]).permutation(len(rows.rounds)):
                found = rows.run(rows.rounds[i], functools.partial(task, epoch, done), add_all)
                done += rows.rounds[i].rows
                if found:
                    totals += found[0].arrays[0]
                    self._check_finite(totals[0], [part.arrays[1] for part in found[1::2]])
                    for slot, *sums in zip(slots, found[1::2], found[2::2], strict=True):
                        slot.average(*sums)
            self._end_epoch(self._mean(Total(totals[0], totals[1], int(totals[2])), "training"))

    def minimise(self, optimizer: LBFGS, epochs: int, resumable: bool) -> None:
        """SciPy keeps its state to itself, so a resumed run feeds it the same answers again."""
        import scipy.optimize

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

        def after_iteration(intermediate_result: Any) -> None:
            nonlocal iteration
            if (iteration := iteration + 1) > done:
                progress.slots = slots_at(intermediate_result.x)
                self._end_epoch(intermediate_result.fun)
                if not self._epochs_left(epochs):
                    raise StopIteration

        if self._epochs_left(epochs):
            limits = {"maxiter": epochs, "ftol": optimizer.tolerance, "gtol": optimizer.tolerance}
            scipy.optimize.minimize(
                evaluate,
                progress.answers[0].astype(np.float64),
                method="L-BFGS-B",
                jac=True,
                callback=after_iteration,
                options={"maxcor": optimizer.memory, **limits},
            )

    def _answer(self, slots: Sequence[Slot]) -> Array:
        """The loss, and then the gradient of all that the slots hold, as one vector."""
        loss, slope = self._slope(slots, epoch=0)
        parts = []
        for slot, sums in zip(slots, slope.gradients, strict=True):
            whole = np.zeros(slot.weights.shape)
            whole[slot.at(sums.ids)] = sums.arrays[0]
            gradient, penalty = add_penalty(slot.weights, whole / slope.loss.weight, self.l2)
            loss += penalty
            parts.append(gradient)
        self._check_finite(loss, parts)
        return np.concatenate([[loss], *parts], axis=None)

    def _snapshot(self, rows: PackedRows, slots: Sequence[Slot]) -> Snapshot:
        return Snapshot(rows, self.learner, slots, self.accelerated)

    def statistics(self, slots: Sequence[Slot]) -> list[Array]:
        """What batch normalisation stores, over all training rows."""
        function = self.learner.statistics
        return self._snapshot(self.rows, slots).dataset_values(function) if function.results else []

    def _slope(self, slots: Sequence[Slot], epoch: int) -> tuple[float, Slope]:
        """The mean loss over all rows, and the sums for its exact gradient."""
        snapshot = self._snapshot(self.rows, slots)
        slope = snapshot.reduce(self.learner.objective, self._gradient, np.array(epoch))
        return self._mean(slope.loss, "training"), slope

    def _mean(self, total: Total, what: str) -> float:
        if not total.rows:
            raise BigOpsError(f"Every {what} row has a null loss: its features or label are null.")
        if not total.weight:
            raise BigOpsError(f"Every {what} row that has a loss has the weight 0.")
        count = (
            self.validation.rows if self.validation and what != "training" else self.rows
        ).count
        if total.rows < count and what not in self._warned:
            self._warned.add(what)
            warnings.warn(
                f"fit skips {count - total.rows:,} of the {count:,} {what} rows, whose loss is "
                "null: a feature, label or weight is null, or the row is bad. Fill or drop them.",
                stacklevel=2,
            )
        return total.sum / total.weight

    def _end_epoch(self, loss: float) -> None:
        progress, found = self.progress, {"loss": loss}
        if held_out := self.validation:
            snapshot = self._snapshot(held_out.rows, progress.slots)
            if held_out.reference:
                reference = self._snapshot(held_out.reference, progress.slots)
                snapshot = replace(snapshot, reference=reference)
            statistics = self.statistics(progress.slots)
            results = snapshot.reduce(self.learner.validation, held_out.judge, *statistics)
            for name, result in zip(held_out.names, results, strict=True):
                is_mean = isinstance(result, Total)
                found[name] = self._mean(result, "validation") if is_mean else result
            if not math.isfinite(judged := found["validation_loss"]):
                raise BigOpsError(f"The validation loss is {judged}: {self._cause('validation')}")
        for name, value in found.items():
            progress.history.setdefault(name, []).append(float(value))
        if not self._epochs_since_best():
            progress.best = [Slot(slot.weights.copy(), ids=slot.ids) for slot in progress.slots]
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
        if name := self.not_finite(what):
            return f"the column {name!r} holds NaN or infinity. Drop or fill those rows."
        return (
            "the data is finite, so the steps diverged or the graph computes something like "
            "log(0). Lower the learning rate, scale the features, or guard that value with bo.cond."
        )
