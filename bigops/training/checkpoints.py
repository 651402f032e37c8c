"""What a run has reached, and the file that it resumes from."""

from __future__ import annotations

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops import storage
from bigops.core.errors import ModelError
from bigops.core.types import Array
from bigops.training.history import History
from bigops.training.slots import Layout, Slot

VERSION: Final = 4
_CHECKSUM_BYTES: Final = 64
_LISTS: Final = ("answer_", "running_", "best_running_")
# Format 3 compared the number of replicas, on which no result depends any more.
FORMAT_3_OPTIONS: Final = "another value of replicas, missing or on_error"


@dataclass
class TrainingState:
    """All that the remaining epochs depend on.

    best: the weights of the epoch with the lowest monitored loss.
    answers: for LBFGS, the starting point and then each loss with its gradient.
    running, best_running: the buffers of imported batch norms, now and in that epoch.
    """

    slots: list[Slot]
    best: list[Slot]
    history: History = field(default_factory=History)
    answers: list[Array] = field(default_factory=list)
    running: list[Array] = field(default_factory=list)
    best_running: list[Array] = field(default_factory=list)


class CheckpointFile:
    """One ``.npz`` file, replaced whole, with the SHA-256 of its bytes after them.

    A run must share its `settings` and `digests` to resume from it. A digest's name says what the
    file was made with if it differs.
    """

    def __init__(
        self, path: str | os.PathLike[str], settings: dict[str, Any], digests: Mapping[str, str]
    ) -> None:
        self.path = _file_at(path)
        self.settings, self.digests = json.loads(json.dumps(settings)), dict(digests)

    def save(self, progress: TrainingState) -> None:
        header = {
            "version": VERSION,
            "settings": self.settings,
            "digests": {k: v for k, v in self.digests.items() if k != FORMAT_3_OPTIONS},
            "history": progress.history,
        }
        lists = zip(
            _LISTS, (progress.answers, progress.running, progress.best_running), strict=True
        )
        arrays: dict[str, Any] = {
            f"{name}{i}": a for name, held in lists for i, a in enumerate(held)
        }
        for i, (slot, best) in enumerate(zip(progress.slots, progress.best, strict=True)):
            parts = {"weights": slot.weights, "best": best.weights, "ids": slot.ids}
            parts |= {f"state_{k}": a for k, a in enumerate(slot.state)}
            arrays |= {f"{i}_{name}": array for name, array in parts.items() if array is not None}
        with storage.replace_file(self.path) as scratch:
            with scratch.open("wb") as file:
                np.savez(file, header=json.dumps(header), **arrays)
            checksum = _checksum(np.memmap(scratch, mode="r"))
            with scratch.open("ab") as file:
                file.write(checksum)

    def load(
        self, layout: Layout, start: TrainingState, epochs: int, patience: int | None = None
    ) -> TrainingState:
        """What the file holds, or `start` if there is no file yet."""
        if not storage.exists(self.path):
            return start
        with storage.fetch_local(self.path) as local:
            try:
                return _check_resumable(self._read(local, layout), start, epochs, patience)
            except ModelError as error:
                problem = str(error)
            except Exception as error:  # Whatever a damaged file trips, the remedy is the same.
                problem = f"it is damaged, or not a bigops checkpoint ({type(error).__name__})."
        raise ModelError(
            f"Cannot resume from {self.path}: {problem} Delete it to start again, or choose "
            "another path."
        )

    def _check_run(self, header: Mapping[str, Any]) -> None:
        for name, value in self.settings.items():
            if (saved := header["settings"].get(name)) != value:
                raise ModelError(f"it was made with {name} {saved}, and this run has {value}.")
        for other, saved in header.get("digests", {}).items():
            if saved != self.digests.get(other):
                raise ModelError(f"it was made with {other}.")

    def _read(self, local: Path, layout: Layout) -> TrainingState:
        with local.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.zip.infolist()):
                raise ModelError("it is damaged or compressed, which a checkpoint never is.")
            header = json.loads(str(archive["header"]))
            if header["version"] > VERSION:
                raise ModelError(f"a newer bigops wrote it, in format {header['version']}.")
            if not (_ends_in_checksum(local) if header["version"] > 2 else _is_whole(archive.zip)):
                raise ModelError("it is damaged.")
            self._check_run(header)
            settings = header["settings"]
            history = History(header["history"])
            if header["version"] == 1:
                replays = settings["the optimizer"].startswith("LBFGS")
                return _of_version_1(_read_numbered(archive, "arr_"), layout, history, replays)
            slots, best = [], []
            for i in range(len(layout.dtypes)):
                ids, state = archive.get(f"{i}_ids"), _read_numbered(archive, f"{i}_state_")
                slots.append(Slot(archive[f"{i}_weights"], state, ids))
                best.append(Slot(archive[f"{i}_best"], ids=ids))
            return TrainingState(
                slots, best, history, *(_read_numbered(archive, n) for n in _LISTS)
            )


def _file_at(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """A path that ends in a slash is a folder, unless a file of that name is there."""
    bare = os.fspath(path).rstrip("/")
    if storage.is_folder(path) or (bare != os.fspath(path) and not storage.exists(bare)):
        return storage.join_path(path, "checkpoint.npz")
    return path if bare == os.fspath(path) else bare


def _checksum(content: Array) -> bytes:
    return hashlib.sha256(content.data).hexdigest().encode()


def _ends_in_checksum(path: Path) -> bool:
    content = np.memmap(path, mode="r")
    return _checksum(content[:-_CHECKSUM_BYTES]) == content[-_CHECKSUM_BYTES:].tobytes()


def _is_whole(archive: zipfile.ZipFile) -> bool:
    """For the formats without a checksum. An entry with a comment has swallowed those after it."""
    return not archive.testzip() and not any(entry.comment for entry in archive.infolist())


def _read_numbered(archive: Mapping[str, Array], prefix: str) -> list[Array]:
    return [archive[f"{prefix}{i}"] for i in range(sum(n.startswith(prefix) for n in archive))]


def _of_version_1(
    arrays: Sequence[Array], layout: Layout, history: History, replays: bool
) -> TrainingState:
    """There, all parameters lie in one vector, as does each array of state but Adam's count."""
    weights, best, *state = arrays
    shapes = [shape for shape, _ in layout.types]
    spans = np.split(np.arange(len(weights)), np.cumsum([math.prod(s) for s in shapes])[:-1])
    every = [np.arange(shapes[i][0]) for i in layout.tables]

    def slots_of(vector: Array) -> list[Slot]:
        parts = [vector[span].reshape(shape) for span, shape in zip(spans, shapes, strict=True)]
        return layout.slots(parts, every)

    slots = slots_of(weights)
    if replays:
        order = np.concatenate([spans[i] for i in (*layout.dense, *layout.tables)])
        answers = [np.append(answer[0], answer[1:][order]) for answer in state[1:]]
        return TrainingState(slots, slots_of(best), history, [state[0][order], *answers])
    for array in state:
        parts = slots_of(array) if array.shape == weights.shape else [Slot(array)] * len(slots)
        for slot, part in zip(slots, parts, strict=True):
            slot.state.append(part.weights.copy())
    return TrainingState(slots, slots_of(best), history)


def _check_resumable(
    saved: TrainingState, start: TrainingState, epochs: int, patience: int | None
) -> TrainingState:
    done = saved.history.epochs
    if done > epochs:
        raise ModelError(f"it has had {done} epochs, and this run asks for {epochs}.")
    if patience and any(saved.history._epochs_since_best(n) >= patience for n in range(1, done)):
        raise ModelError(f"it went on after patience={patience} would have stopped it.")
    for old, new in zip(saved.slots, start.slots, strict=True):
        if len(old.state) != len(new.state) or (old.ids is None) != (new.ids is None):
            raise ModelError("it was made with another graph.")
        if old.ids is not None and new.ids is not None and not np.isin(new.ids, old.ids).all():
            raise ModelError("it was made on rows that read other rows of an embedding.")
    return saved
