"""What training runs in a Python worker.

A task depends on its partition and its arguments alone, so a retry gives the same result.
"""

from __future__ import annotations

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from bigops.core.columns import NULL, Column, Pieces, expand, merge, pieces, placed
from bigops.core.function import Function, rewrite
from bigops.core.interpreter import Batch
from bigops.core.types import Array
from bigops.driver.summaries import Summary
from bigops.optim import Optimizer
from bigops.planner.settings import Settings
from bigops.primitives.dataset import within_batch
from bigops.primitives.pooled import total_of_rows
from bigops.spark.codec import Reader
from bigops.spark.shipping import Shipment
from bigops.spark.worker import task_options, widest_row
from bigops.training.model import Layout

BLOCK: Final = "partition int, rows long, block binary"
RESULT: Final = "partition int, summaries binary"
_TILE_BYTES: Final = 4 << 20  # The most that one value of a pass should take at a time.
_SHUFFLE_BYTES: Final = 128 << 20  # Minibatches are drawn from this much of a partition at a time.


@dataclass(frozen=True)
class Block:
    """Some rows, as the interpreter's columns."""

    size: int
    columns: Sequence[Column]

    def cut(self, size: int) -> Iterator[Block]:
        for start in range(0, self.size, size):
            stop = min(start + size, self.size)
            yield Block(stop - start, [_sliced(column, start, stop) for column in self.columns])


def _sliced(column: Column, start: int, stop: int) -> Column:
    if not isinstance(column, Pieces):
        return column if len(column) == 1 else column[start:stop]
    parts = []
    for rows, data in column.parts:
        low, high = np.searchsorted(rows, (start, stop))
        parts.append((rows[low:high] - start, expand(data, len(rows))[low:high]))
    return merge(parts, stop - start)


def _partition() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def _record(**fields: Any) -> pa.RecordBatch:
    partition = pa.array([_partition()], pa.int32())
    return pa.RecordBatch.from_pydict(
        {"partition": partition, **{k: [v] for k, v in fields.items()}}
    )


def pack(
    readers: Sequence[Reader | None], on_error: str, _: object, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for record in batches:
        if record.num_rows:
            batch, arrays = Batch.of(record.num_rows, on_error), iter(record.columns)
            block = Block(batch.size, [r(next(arrays), batch) if r else NULL for r in readers])
            yield _record(rows=batch.size, block=pickle.dumps(block, protocol=5))


@dataclass(frozen=True)
class Program:
    """A function, and what its bad rows do."""

    function: Function
    on_error: str

    def __call__(self, shared: Sequence[Array], block: Block) -> list[Column]:
        args = [*(array[None] for array in shared), *block.columns]
        return Batch.of(block.size, self.on_error).run(self.function, args)


def run(
    task: Callable[..., Sequence[Summary]],
    sent: Shipment | Function,
    settings: Settings,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    task_options(threads=settings.threads)
    blocks = (pickle.loads(cell.as_buffer()) for batch in batches for cell in batch.column(0))
    function = sent if isinstance(sent, Function) else sent.open()
    summaries = task(Program(function, settings.on_error), blocks)
    yield _record(summaries=pickle.dumps(summaries))


def results(program: Program, batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
    blocks = (pickle.loads(cell.as_buffer()) for batch in batches for cell in batch.column(0))
    return ((program((), block), block.size) for block in blocks)


def merged(parts: Iterable[Sequence[Summary]]) -> list[Summary]:
    return list(functools.reduce(lambda a, b: list(map(Summary.merged, a, b)), parts))


def merge_results(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    parts = (pickle.loads(cell.as_buffer()) for batch in batches for cell in batch["summaries"])
    if first := next(parts, None):
        yield _record(summaries=pickle.dumps(merged(itertools.chain([first], parts))))


def summarise(
    kinds: Sequence[str], shared: Sequence[Array], program: Program, blocks: Iterable[Block]
) -> list[Summary]:
    summaries = [Summary(kind) for kind in kinds]
    # Judged by the loss alone, since a pooled gradient takes its size once and not for each row.
    first = program.function.returning(program.function.results[:1])
    size = max(1, _TILE_BYTES // widest_row(first))
    for tile in (tile for block in blocks for tile in block.cut(size)):
        results = zip(summaries, program(shared, tile), strict=True)
        summaries = [summary.with_rows(column, tile.size) for summary, column in results]
    return summaries


@dataclass(frozen=True)
class Epoch:
    """Minibatch steps over one partition.

    Gives the loss's sum, and then the weights and the optimiser's state, weighted by row count.
    """

    number: int
    seed: int
    batch_size: int
    optimizer: Optimizer
    layout: Layout
    arrays: Sequence[Array]

    def __call__(self, program: Program, blocks: Iterable[Block]) -> list[Summary]:
        program = Program(rewrite(program.function, lambda: within_batch), program.on_error)
        weights, *state = (array.copy() for array in self.arrays)
        rng = np.random.default_rng([self.seed % 2**64, self.number, _partition()])
        count, loss, epoch = 0, 0.0, np.array(self.number)
        for batch in (b for window in _windows(blocks) for b in self._batches(window, rng)):
            losses, *gradients = program([*self.layout.split(weights), epoch], batch)
            if rows := sum(len(rows) for rows, _ in pieces(losses, batch.size)):
                count, loss = count + rows, loss + float(_total(losses, batch.size))  # type: ignore[arg-type]
                gradient = self.layout.join([_total(g, batch.size) for g in gradients])
                with np.errstate(all="ignore"):  # The driver reports a NaN, with its cause.
                    self.optimizer.step(weights, gradient / rows, state)
        totals = [loss, *(array * array.dtype.type(count) for array in (weights, *state))]
        return [Summary("sum", count, total) for total in totals]

    def _batches(self, window: Sequence[Block], rng: np.random.Generator) -> Iterator[Block]:
        size = sum(block.size for block in window)
        places = np.split(rng.permutation(size), np.cumsum([block.size for block in window])[:-1])
        columns = zip(*(block.columns for block in window), strict=True)
        shuffled = Block(size, [_scattered(parts, places, size) for parts in columns])
        # Equal batches: a last one of a few rows would end the epoch on its noisiest step.
        return shuffled.cut(-(-size // -(-size // self.batch_size)))


def _scattered(columns: Sequence[Column], places: Sequence[Array], size: int) -> Column:
    """The column that has the rows of each of `columns` at the matching `places`."""
    parts = []
    for column, where in zip(columns, places, strict=True):
        for rows, data in placed(column, where):
            order = np.argsort(rows)  # A piece's rows ascend.
            parts.append((rows[order], expand(data, len(rows))[order]))
    return merge(parts, size)


def _windows(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    window: list[Block] = []
    held = 0
    for block in blocks:
        window.append(block)
        held += sum(data.nbytes for c in block.columns for _, data in pieces(c, block.size))
        if held >= _SHUFFLE_BYTES:
            yield window
            window, held = [], 0
    if window:
        yield window


def _total(column: Column, size: int) -> Array | None:
    totals = [total_of_rows(data, len(rows)) for rows, data in pieces(column, size)]
    return functools.reduce(np.add, totals) if totals else None
