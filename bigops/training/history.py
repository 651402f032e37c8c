"""What training records for users to read."""

from __future__ import annotations

from typing import Any

from bigops.core.errors import BigOpsError


class History(dict[str, list[float]]):
    """A value for each epoch, under ``"loss"``, ``"validation_loss"`` and each metric's name.

    replicas, reason: how many replicas took the minibatch steps, and why so many.
    """

    replicas: int = 1
    reason: str = "there were no minibatches to share"

    @property
    def epochs(self) -> int:
        return len(self.get("loss", ()))

    def _epochs_since_best(self, epochs: int | None = None) -> int:
        """How long the validation loss, or else the loss, had not fallen after so many `epochs`."""
        losses = self.get("validation_loss", self.get("loss", []))[:epochs] or [0.0]
        return len(losses) - 1 - losses.index(min(losses))

    def plot(self) -> Any:
        """A matplotlib Figure with the losses, and a panel for each metric."""
        try:
            from matplotlib import pyplot
        except ImportError:
            raise BigOpsError("Plotting needs matplotlib: pip install matplotlib.") from None
        panels = list(dict.fromkeys(name.removeprefix("validation_") for name in self))
        figure, (row,) = pyplot.subplots(
            ncols=len(panels), figsize=(5 * len(panels), 3.5), squeeze=False, layout="constrained"
        )
        for name, values in self.items():
            measure = name.removeprefix("validation_")
            label, colour = ("training", "C0") if name == measure else ("validation", "C1")
            axes = row[panels.index(measure)]
            axes.plot(range(1, len(values) + 1), values, ".-", label=label, color=colour)
            axes.set(xlabel="epoch", ylabel=measure)
            axes.locator_params(axis="x", integer=True)
            axes.legend()
        return figure
