"""What training records: the history that users read, and the checkpoint that it resumes from."""

from __future__ import annotations

import json
import os
import zipfile
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from bigops import storage
from bigops.core.errors import BigOpsError, ModelError
from bigops.core.types import Array

VERSION: Final = 1


class History(dict[str, list[float]]):
    """A value for each epoch, under ``"loss"``, ``"validation_loss"`` and each metric's name."""

    @property
    def epochs(self) -> int:
        return len(self.get("loss", ()))

    def plot(self) -> Any:
        """A matplotlib Figure with the losses, and a panel for each metric."""
        try:
            from matplotlib import pyplot
        except ImportError:
            raise BigOpsError("Plotting needs matplotlib: pip install 'bigops[plot]'.") from None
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


@dataclass
class Progress:
    """All that the remaining epochs depend on.

    state: the optimiser's arrays.
    best: the weights of the epoch with the lowest monitored loss.
    """

    weights: Array
    best: Array
    state: list[Array]
    history: History = field(default_factory=History)


class Checkpoint:
    """One ``.npz`` file, replaced whole. `settings` are what a run must share to resume from it."""

    def __init__(self, path: str | os.PathLike[str], settings: dict[str, Any]) -> None:
        self.path = storage.joined(path, "checkpoint.npz") if storage.is_folder(path) else path
        self.settings = json.loads(json.dumps(settings))

    def save(self, progress: Progress) -> None:
        header = {"version": VERSION, "settings": self.settings, "history": progress.history}
        arrays = [progress.weights, progress.best, *progress.state]
        with storage.replacing(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, *arrays, header=json.dumps(header))

    def load(self) -> Progress | None:
        if not storage.exists(self.path):
            return None
        try:
            return self._read()
        except ModelError as error:
            problem = str(error)
        except Exception as error:  # Whatever a damaged file trips, the remedy is the same.
            problem = f"it is damaged, or not a bigops checkpoint ({type(error).__name__})."
        raise ModelError(
            f"Cannot resume from {self.path}: {problem} Delete it to start again, or choose "
            "another path."
        )

    def _read(self) -> Progress:
        with (
            storage.fetched(self.path) as local,
            local.open("rb") as file,
            np.load(file, allow_pickle=False) as archive,
        ):
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.zip.infolist()):
                raise ModelError("it is compressed, which a checkpoint never is.")
            header = json.loads(archive["header"].item())
            if header["version"] > VERSION:
                raise ModelError(f"a newer bigops wrote it, in format {header['version']}.")
            for name, value in self.settings.items():
                if (saved := header["settings"][name]) != value:
                    raise ModelError(f"it was made with {name} {saved}, and this run has {value}.")
            weights, best, *state = (archive[f"arr_{i}"] for i in range(len(archive) - 1))
        return Progress(weights, best, state, History(header["history"]))
