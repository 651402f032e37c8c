"""Training each key's model on its own rows, in a Python worker."""

from __future__ import annotations

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigops.core.aggregator import Together
from bigops.core.columns import expand, groups, pieces
from bigops.core.errors import BigOpsError
from bigops.core.function import Function
from bigops.planner.settings import Settings
from bigops.primitives.dataset.groups import number_keys
from bigops.training import rounds, tasks
from bigops.training.blocks import Block
from bigops.training.by_key.lockstep import Lockstep
from bigops.training.history import History
from bigops.training.model import LiveModel, Trained
from bigops.training.rounds import TrainingRound
from bigops.training.rows import Task, TrainingRows
from bigops.training.tables import TableRead
from bigops.training.trainer import Course, NothingToLearn, Trainer, Validation, start_state

Key = tuple[Any, ...]


@dataclass(frozen=True)
class Kind:
    """How the training rows, the validation rows or their reference are laid out in a block.

    keys: the columns of the keys' hash, and then of the keys.
    """

    keys: range
    lookups: Sequence[TableRead]


@dataclass(frozen=True)
class Piece(Block):
    kind: str


def split_buckets(
    kind: str, column: int, buckets: int, block: Block
) -> Iterator[tuple[int, Block]]:
    """By the hash in that `column`."""
    numbers = np.zeros(block.size, np.int64)
    for rows, hashes in pieces(block.columns[column], block.size):
        numbers[rows] = hashes % buckets
    for bucket, part in block.group_rows(numbers):
        yield bucket, Piece(part.size, part.columns, kind)


class KeyModel(NamedTuple):
    """rows: how many of the key's rows had a loss."""

    key: Key
    trained: Trained
    history: History
    rows: int


class MemoryRows(TrainingRows):
    """One key's rows."""

    def __init__(self, block: Block, kind: Kind, tables: int, settings: Settings) -> None:
        self._block, self.lookups, self.settings = block, kind.lookups, settings
        ids = rounds.union([tasks.read_ids(block, kind.lookups)], tables)
        self.count, self.rounds = block.size, [TrainingRound(0, 1, block.size, ids)]

    def live_call(self, function: Function, accelerated: bool) -> tasks.LiveCall:
        return tasks.LiveCall(function, self.lookups, self.settings.on_error, self.settings.threads)

    def run(self, part: TrainingRound, task: Task, combine: Callable[[Any, Any], Any]) -> Any:
        return functools.reduce(combine, task(part.ids)([self._block]))

    def run_steps(self, part: TrainingRound, task: Task) -> Any:
        return next(task(part.ids)([self._block]))


@dataclass(frozen=True)
class KeyTraining:
    """The task. `lockstep` trains many small models at once, where the course allows that."""

    model: LiveModel
    course: Course
    kinds: Mapping[str, Kind]
    judge: Together
    measures: Sequence[str]
    settings: Settings
    lockstep: Lockstep | None = None

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[list[KeyModel]]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fit skips")  # The driver says so, once for all keys.
            for _, held in tasks.read_buckets(batches):
                yield list(self.train_bucket(held))

    def train_bucket(self, held: Sequence[Any]) -> Iterator[KeyModel]:
        by_key: dict[Key, dict[str, Block]] = defaultdict(dict)
        for name, kind in self.kinds.items():
            if blocks := [piece for piece in held if piece.kind == name]:
                for key, block in _split_keys(Block.joined(blocks), kind):
                    by_key[key][name] = block
        own = {key: blocks["training"] for key, blocks in by_key.items() if "training" in blocks}
        quick = self.lockstep.train(list(own.values())) if self.lockstep else {}
        for i, key in enumerate(own):
            try:
                yield KeyModel(key, *(quick.get(i) or self._train_alone(by_key[key])))
            except NothingToLearn:
                continue
            except BigOpsError as error:
                shown = repr(key[0] if len(key) == 1 else key)
                raise type(error)(f"For the key {shown}: {error}") from None

    def _train_alone(self, blocks: Mapping[str, Block]) -> tuple[Trained, History, int]:
        tables = len(self.model.layout.tables)
        rows = {n: MemoryRows(b, self.kinds[n], tables, self.settings) for n, b in blocks.items()}
        held_out = None
        if "validation" in rows:
            held_out = Validation(
                rows["validation"], self.judge, self.measures, rows.get("reference")
            )
        state = start_state(self.model, rows["training"], self.course.optimizer)
        trainer = Trainer(self.model, rows["training"], held_out, state, self.course)
        return trainer.train(), state.history, trainer.counted["training"]


def _split_keys(block: Block, kind: Kind) -> Iterator[tuple[Key, Block]]:
    """A row with a null key belongs to none."""
    for rows, arrays in groups([block.columns[i] for i in kind.keys[1:]], block.size):
        ids, examples = number_keys(arrays := [expand(array, len(rows)) for array in arrays])
        keys = list(zip(*(array[examples].tolist() for array in arrays), strict=True))
        numbers = np.full(block.size, len(keys))
        numbers[rows] = ids
        yield from ((keys[i], part) for i, part in block.group_rows(numbers) if i < len(keys))
