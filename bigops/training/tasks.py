"""What training runs in a Python worker.

A task depends on its partition and its arguments alone, so a retry gives the same result.
"""

from __future__ import annotations

import copy
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from bigops.core.aggregator import Aggregator, Rows
from bigops.core.columns import Column, Pieces, expand, pieces
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.types import Array
from bigops.data.batches import join_batches
from bigops.optim import Elementwise, Optimizer
from bigops.spark.engines.worker import Job, task_options
from bigops.spark.reduce.operands import job_results
from bigops.training.blocks import Block
from bigops.training.measures import Gradient
from bigops.training.slots import Slot
from bigops.training.sums import Sums, distinct
from bigops.training.tables import TableRead

BLOCK: Final = "partition int, number long, rows long, bytes long, ids binary, block binary"
PIECE: Final = "bucket long, partition long, number long, block binary"
_BLOCK_BYTES: Final = 8 << 20
SHUFFLE_BYTES: Final = 128 << 20  # Minibatches are drawn from this much of a replica at a time.
_MOST_SPEED_UP: Final = 2  # Of a replica's learning rate. More would risk divergence.


def _partition() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def pack(
    job: Job, lookups: Sequence[TableRead], most: int, _: object, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Blocks of the job's results, each with the ids that it reads of each table."""
    made = (Block(size, columns) for columns, size in job_results(job, batches) if size)
    large = join_batches(made, Block.joined, _BLOCK_BYTES, most)
    return _list_blocks((part for block in large for part in block.cut(most)), lookups)


def scatter(buckets: int, seed: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The first half of a shuffle: an equal, random share of the rows for each bucket."""
    rng = np.random.default_rng([seed % 2**64, _partition()])
    for number, window in enumerate(join_batches(_blocks(batches), Block.joined, SHUFFLE_BYTES)):
        shares = _shuffle_block(window, rng).cut(-(-window.size // buckets))
        for bucket, piece in zip(rng.permutation(buckets).tolist(), shares, strict=False):
            cells = [bucket, _partition(), number, pickle.dumps(piece, protocol=5)]
            yield pa.RecordBatch.from_arrays(
                [[cell] for cell in cells], ["bucket", "partition", "number", "block"]
            )


def repack(
    lookups: Sequence[TableRead], most: int, seed: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """The second half: each bucket's pieces, which arrive together, mixed and cut into blocks."""
    cells = (pair for batch in batches for pair in zip(*batch.columns, strict=True))

    def blocks() -> Iterator[Block]:
        for bucket, held in itertools.groupby(cells, lambda pair: pair[0].as_py()):
            whole = Block.joined([pickle.loads(cell.as_buffer()) for _, cell in held])
            whole = _shuffle_block(whole, np.random.default_rng([seed % 2**64, bucket, 1]))
            yield from whole.cut(min(most, max(1, whole.size * _BLOCK_BYTES // whole.nbytes)))

    return _list_blocks(blocks(), lookups)


def _shuffle_block(block: Block, rng: np.random.Generator) -> Block:
    """Its first column is a hash of each row. Sorting by that undoes the DataFrame's order."""
    keys: Any = block.columns[0]
    return block.reorder_rows(np.argsort(expand(keys, block.size))[rng.permutation(block.size)])


def _list_blocks(blocks: Iterable[Block], lookups: Sequence[TableRead]) -> Iterator[pa.RecordBatch]:
    for number, block in enumerate(blocks):
        read: dict[int, list[Array]] = {}
        for lookup in lookups:
            found = pieces(block.columns[lookup.column], block.size)
            read.setdefault(lookup.number, []).extend(data.ravel() for _, data in found)
        ids = {table: distinct(np.concatenate(parts)) for table, parts in read.items() if parts}
        cells = [pickle.dumps(item, protocol=5) for item in (ids, block)]
        arrays = [
            pa.array([_partition()], pa.int32()),
            [number],
            [block.size],
            [block.nbytes],
            *([c] for c in cells),
        ]
        yield pa.RecordBatch.from_arrays(
            arrays, ["partition", "number", "rows", "bytes", "ids", "block"]
        )


def on_blocks(
    task: Callable[[Iterable[Block]], Iterator[Any]], batches: Iterator[pa.RecordBatch]
) -> Iterator[Any]:
    return task(_blocks(batches))


def _blocks(batches: Iterator[pa.RecordBatch]) -> Iterator[Block]:
    return (pickle.loads(cell.as_buffer()) for batch in batches for cell in batch.column(0))


@dataclass(frozen=True)
class LiveCall:
    """How to run a live function on a block.

    code: a Job stays on the executors, while a Function travels with each task.
    accelerated: whether a Job runs on the back ends of scoring, or on the interpreter alone.
    """

    code: Job | Function
    lookups: Sequence[TableRead]
    on_error: str = "raise"
    threads: int | None = None
    accelerated: bool = False

    def open_function(self) -> Callable[[Sequence[Array], Sequence[Slot], Block], list[Column]]:
        """A function of the shared arguments, the tables and a block."""
        task_options(threads=self.threads)
        if isinstance(self.code, Function):
            function = self.code
        else:
            job = self.code
            function = job.function() if self.accelerated else job.shipment.open()

        def call(shared: Sequence[Array], tables: Sequence[Slot], block: Block) -> list[Column]:
            rows = [_looked_up(k, tables[k.number], block.columns[k.column]) for k in self.lookups]
            args = [*(array[None] for array in shared), *block.columns, *rows]
            return Batch.of(block.size, self.on_error).run(function, args)

        return call


def _looked_up(lookup: TableRead, table: Slot, ids: Column) -> Column:
    if isinstance(ids, Pieces):
        parts: Any = ((rows, _looked_up(lookup, table, data)) for rows, data in ids.parts)
        return Pieces(tuple(parts))
    found: Array = table.weights.take(table.at(ids), axis=0)
    return found.reshape(*ids.shape, *lookup.shape).astype(lookup.dtype, copy=False)


@dataclass(frozen=True)
class Evaluation:
    """Reduces a live function's results at fixed weights, `most` rows at a time."""

    call: LiveCall
    aggregator: Aggregator[Rows, Any, Any]
    most: int
    shared: Sequence[Array]
    tables: Sequence[Slot]

    def __call__(self, blocks: Iterable[Block]) -> Iterator[Any]:
        call = self.call.open_function()
        tiles = (tile for block in blocks for tile in block.cut(self.most))
        with np.errstate(all="ignore"):  # The driver reports a NaN, with its cause.
            yield self.aggregator.over((call(self.shared, self.tables, t), t.size) for t in tiles)


def pace_optimizer(optimizer: Optimizer, epoch: float, replicas: int = 1) -> Optimizer:
    """The optimiser with its learning rate at this time, which is larger among several replicas."""
    if not isinstance(optimizer, Elementwise):
        return optimizer
    rate = optimizer._rate(epoch) * min(replicas**0.5, _MOST_SPEED_UP)
    return optimizer if rate == optimizer.learning_rate else replace(optimizer, learning_rate=rate)


@dataclass(frozen=True)
class Descent:
    """The minibatch steps of one replica in one round. A block's first column is its rows' order.

    It gives the loss's total, and then what each slot returns, or nothing if no row had a loss.

    start, pace: the epochs done before this round, and how many more each row here makes.
    """

    call: LiveCall
    gradient: Gradient
    optimizer: Optimizer
    slots: Sequence[Slot]
    batch_size: int
    l2: float = 0.0
    seed: Sequence[int] = (0,)
    epoch: int = 0
    start: float = 0.0
    pace: float = 0.0
    replicas: int = 1

    def __call__(self, blocks: Iterable[Block]) -> Iterator[list[Sums]]:
        call, layout, slots = (
            self.call.open_function(),
            self.gradient.layout,
            copy.deepcopy(self.slots),
        )
        tables, epoch = slots[len(layout.vectors) :], np.array(self.epoch)
        changed = [None if slot.ids is None else np.zeros(len(slot.ids), bool) for slot in slots]
        totals, seen = np.zeros(3), 0
        for batch in self._batches(blocks):
            optimizer = pace_optimizer(self.optimizer, self.start + seen * self.pace, self.replicas)
            seen += batch.size
            with np.errstate(all="ignore"):  # The driver reports a NaN, with its cause.
                results = call([*layout.split(slots), epoch], tables, batch)
                slope = self.gradient.of(results, batch.size)
                totals += slope.loss
                for slot, g, marks in zip(slots, slope.gradients, changed, strict=True):
                    if slope.loss.weight:
                        penalty = slot.step(optimizer, g, slope.loss.rows, self.l2)
                        totals[0] += penalty * slope.loss.weight
                        if marks is not None:
                            marks[slot.at(g.ids)] = True
        if totals[2]:
            ids = (
                s.ids if s.ids is None else s.ids[m] for s, m in zip(slots, changed, strict=True)
            )
            returned = (slot.collect_changes(rows) for slot, rows in zip(slots, ids, strict=True))
            yield [Sums([totals]), *(part for parts in returned for part in parts)]

    def _batches(self, blocks: Iterable[Block]) -> Iterator[Block]:
        rng = np.random.default_rng([*self.seed, _partition()])
        for window in join_batches(blocks, Block.joined, SHUFFLE_BYTES):
            yield from _shuffle_block(window, rng).cut(self.batch_size)
