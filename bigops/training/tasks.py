"""What training runs in a Python worker.

A task depends on its partition and its arguments alone, so a retry gives the same result.
"""

from __future__ import annotations

import itertools
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from bigops.core.aggregator import Aggregator, Rows
from bigops.core.columns import Column, Pieces, pieces
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.types import Array
from bigops.data.batches import join_batches
from bigops.spark.engines.worker import Job, task_options
from bigops.spark.reduce.operands import job_results
from bigops.training.blocks import Block
from bigops.training.minibatches import deal_window
from bigops.training.slots import Slot
from bigops.training.sums import distinct
from bigops.training.tables import TableRead

BLOCK: Final = "partition int, number long, rows long, bytes long, ids binary, block binary"
PIECE: Final = "bucket long, partition long, number long, block binary"
# Spark's cache ends a batch once it has this much, and keeps 100 batches on the heap as it spills.
_BLOCK_BYTES: Final = 4 << 20
SHUFFLE_BYTES: Final = 64 << 20  # About as much as this is shuffled in memory at a time.
Split = Callable[[Block], Iterable[tuple[int, Block]]]


def _partition() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def pack(
    job: Job, lookups: Sequence[TableRead], most: int, _: object, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Blocks of the job's results, each with the ids that it reads of each table."""
    made = (Block(size, columns) for columns, size in job_results(job, batches) if size)
    large = join_batches(made, Block.joined, _BLOCK_BYTES, most)
    parts = (part for block in large for part in _cut_cells(block, most))
    return (_list_block(part, lookups, _partition(), i) for i, part in enumerate(parts))


def _cut_cells(block: Block, most: int = sys.maxsize) -> Iterator[Block]:
    """Parts of at most so many rows. Each is about a batch of Spark's cache, or less."""
    count = max(1, block.nbytes // _BLOCK_BYTES)
    return block.cut(max(1, min(most, -(-block.size // count))))


def scatter(split: Split, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The first half of a shuffle: pieces of the rows for each bucket that `split` names."""
    large = join_batches(read_blocks(batches), Block.joined, SHUFFLE_BYTES)
    made = ((at, part) for rows in large for at, own in split(rows) for part in _cut_cells(own))
    for number, (bucket, piece) in enumerate(made):
        cells = [bucket, _partition(), number, pickle.dumps(piece, protocol=5)]
        yield pa.RecordBatch.from_arrays(
            [[cell] for cell in cells], ["bucket", "partition", "number", "block"]
        )


def read_buckets(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, list[Block]]]:
    """The second half: each bucket's pieces, which arrive together."""
    for bucket, held in itertools.groupby(_read_cells(batches), lambda row: row[0].as_py()):
        yield bucket, [pickle.loads(cell.as_buffer()) for _, cell in held]


def _read_cells(batches: Iterator[pa.RecordBatch]) -> Iterator[list[pa.Scalar]]:
    """The rows whose last column holds a block, and not a null that pads the batch."""
    for batch in batches:
        for i in np.flatnonzero(batch.columns[-1].is_valid()).tolist():
            yield [column[i] for column in batch.columns]


def deal(
    lookups: Sequence[TableRead], batch_size: int, replicas: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Each bucket is a window. A share's parts are listed under its replica and its window."""
    for window, blocks in read_buckets(batches):
        for i, share in enumerate(deal_window(Block.joined(blocks), window, batch_size, replicas)):
            parts = _cut_cells(share) if share.size else [share]
            yield from (_list_block(part, lookups, i, window) for part in parts)


def _list_block(
    block: Block, lookups: Sequence[TableRead], partition: int, number: int
) -> pa.RecordBatch:
    cells = ([pickle.dumps(item, protocol=5)] for item in (read_ids(block, lookups), block))
    arrays = [pa.array([partition], pa.int32()), [number], [block.size], [block.nbytes], *cells]
    return pa.RecordBatch.from_arrays(
        arrays, ["partition", "number", "rows", "bytes", "ids", "block"]
    )


def read_ids(block: Block, lookups: Sequence[TableRead]) -> dict[int, Array]:
    """The ids that the block reads of each table."""
    read: dict[int, list[Array]] = {}
    for lookup in lookups:
        found = pieces(block.columns[lookup.column], block.size)
        read.setdefault(lookup.number, []).extend(data.ravel() for _, data in found)
    return {table: distinct(np.concatenate(parts)) for table, parts in read.items() if parts}


def on_blocks(task: Callable[[Iterable[Block]], Any], batches: Iterator[pa.RecordBatch]) -> Any:
    return task(read_blocks(batches))


def read_blocks(batches: Iterator[pa.RecordBatch]) -> Iterator[Block]:
    return (pickle.loads(cell.as_buffer()) for (cell,) in _read_cells(batches))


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
