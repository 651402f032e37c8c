"""The driver's loop over epochs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigops import functional as F
from bigops.core.errors import BigOpsError
from bigops.core.function import Function
from bigops.core.types import FLOAT, Array
from bigops.driver.summaries import Summary
from bigops.optim import LBFGS, Optimizer
from bigops.training.history import Progress
from bigops.training.model import Model
from bigops.training.rows import PackedRows
from bigops.training.tasks import Epoch


def _mean(summary: Summary, what: str) -> Any:
    if not summary.count:
        raise BigOpsError(f"Every {what} row has a null loss: its features or label are null.")
    return summary.total / summary.count


def _warn_of_skipped(counted: int, rows: PackedRows, what: str) -> None:
    if 0 < counted < rows.count:
        warnings.warn(
            f"fit skips {rows.count - counted:,} of the {rows.count:,} {what} rows, whose loss is "
            "null: a feature or the label is null, or the row is bad. Fill or drop them first.",
            stacklevel=2,
        )


@dataclass
class Trainer:
    """Moves `progress` on, and calls `report` after each epoch.

    columns: the name of the column behind each of the model's inputs.
    measures: the history's name for each of the model's validation results.
    """

    model: Model
    rows: PackedRows
    validation: PackedRows | None
    columns: Sequence[str | None]
    measures: Sequence[str]
    patience: int | None
    progress: Progress
    report: Callable[[Progress], None]

    @cached_property
    def _objective(self) -> Function:
        return self.rows.settled(self.model.objective)

    @cached_property
    def _validation(self) -> Function:
        assert self.validation
        return self.validation.settled(self.model.validation)

    def descend(self, optimizer: Optimizer, epochs: int, batch_size: int | None, seed: int) -> None:
        progress = self.progress
        while (epoch := progress.history.epochs) < epochs and not self._out_of_patience():
            if batch_size is None:
                loss, gradient = self._gradient(progress.weights, epoch)
                with np.errstate(all="ignore"):
                    optimizer.step(progress.weights, gradient, progress.state)
            else:
                arrays = [progress.weights, *progress.state]
                task = Epoch(epoch, seed, batch_size, optimizer, self.model.layout, arrays)
                sums = self.rows.run(task, self._objective)
                _warn_of_skipped(sums[0].count, self.rows, "training")
                loss, *means = (_mean(s, "training") for s in sums)
                for array, mean in zip(arrays, means, strict=True):
                    array[...] = mean
            self._check_finite(loss, progress.weights)
            self._end_epoch(loss)

    def minimise(self, optimizer: LBFGS, epochs: int, resumable: bool) -> None:
        """SciPy keeps its state to itself, so a resumed run feeds it the same answers again.

        The progress's state is the starting point, and then each loss with its gradient.
        """
        import scipy.optimize

        progress, done = self.progress, self.progress.history.epochs
        answers, iteration = iter(progress.state[1:]), 0

        def evaluate(weights: Array) -> tuple[float, Array]:
            answer = next(answers, None)
            if answer is None:
                answer = np.append(*self._gradient(weights, epoch=0))
                self._check_finite(answer[0], answer)
                if resumable:
                    progress.state.append(answer)
            return answer[0], answer[1:].copy()

        def after_iteration(intermediate_result: Any) -> None:
            nonlocal iteration
            if (iteration := iteration + 1) > done:
                progress.weights[...] = intermediate_result.x
                self._end_epoch(intermediate_result.fun)
                if self._out_of_patience():
                    raise StopIteration

        if done < epochs and not self._out_of_patience():
            limits = {"maxiter": epochs, "ftol": optimizer.tolerance, "gtol": optimizer.tolerance}
            scipy.optimize.minimize(
                evaluate,
                progress.state[0].astype(np.float64),
                method="L-BFGS-B",
                jac=True,
                callback=after_iteration,
                options={"maxcor": optimizer.memory, **limits},
            )

    def statistics(self, weights: Array) -> list[Array]:
        """What batch normalisation stores, over all training rows."""
        function = self.model.statistics
        if not function.results:
            return []
        kinds = ["sum"] * len(function.results)
        found = self.rows.summarise(function, kinds, self.model.layout.split(weights))
        pairs = zip(found, function.results, strict=True)
        return [np.asarray(_mean(summary, "training"), value.dtype) for summary, value in pairs]

    def _gradient(self, weights: Array, epoch: int) -> tuple[float, Array]:
        """The mean loss over all rows, and its exact gradient."""
        layout, function = self.model.layout, self._objective
        shared = [*layout.split(weights), np.array(epoch)]
        losses, *sums = self.rows.summarise(function, ["sum"] * len(function.results), shared)
        _warn_of_skipped(losses.count, self.rows, "training")
        return _mean(losses, "training"), layout.join([s.total for s in sums]) / losses.count

    def _end_epoch(self, loss: float) -> None:
        progress, found = self.progress, {"loss": loss}
        if self.validation:
            shared = [
                *self.model.layout.split(progress.weights),
                *self.statistics(progress.weights),
            ]
            sums = self.validation.summarise(self._validation, ["sum"] * len(self.measures), shared)
            _warn_of_skipped(sums[0].count, self.validation, "validation")
            found.update(zip(self.measures, (_mean(s, "validation") for s in sums), strict=True))
            if not math.isfinite(found["validation_loss"]):
                raise BigOpsError(
                    f"The validation loss is {found['validation_loss']}: "
                    f"{self._cause(self.validation)}"
                )
        for name, value in found.items():
            progress.history.setdefault(name, []).append(float(value))
        if not self._epochs_since_best():
            progress.best = progress.weights.copy()
        self.report(progress)

    def _epochs_since_best(self) -> int:
        losses = self.progress.history.get("validation_loss" if self.validation else "loss") or [0]
        return len(losses) - 1 - int(np.argmin(losses))

    def _out_of_patience(self) -> bool:
        return self.patience is not None and self._epochs_since_best() >= self.patience

    def _check_finite(self, loss: float, numbers: Array) -> None:
        if not (math.isfinite(loss) and np.isfinite(numbers).all()):
            what = "The gradient is NaN or infinite"
            if not math.isfinite(loss):
                what = f"The loss is {'NaN' if math.isnan(loss) else 'infinite'}"
            epoch = self.progress.history.epochs + 1
            raise BigOpsError(f"{what} in epoch {epoch}: {self._cause(self.rows)}")

    def _cause(self, rows: PackedRows) -> str:
        params = self.model.objective.params[-len(self.columns) :]
        floats = {n: p for n, p in zip(self.columns, params, strict=True) if n and p.dtype in FLOAT}
        broken = Function(params, tuple(F.any(~F.isfinite(p)) for p in floats.values()))
        found = rows.summarise(broken, ["any"] * len(floats)) if floats else []
        if names := [name for name, summary in zip(floats, found, strict=True) if summary.total]:
            return f"the column {names[0]!r} holds NaN or infinity. Drop or fill those rows."
        return (
            "the data is finite, so the steps diverged or the graph computes something like "
            "log(0). Lower the learning rate, scale the features, or guard that value with bo.cond."
        )
