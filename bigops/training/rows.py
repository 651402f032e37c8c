"""The training rows: prepared once, cached as blocks of bytes, and reduced by Spark jobs."""

from __future__ import annotations

import copy
import functools
import itertools
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, Final, Protocol

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops.core.aggregator import Merging
from bigops.core.errors import BigOpsError
from bigops.core.function import Function
from bigops.core.types import Array
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import Source
from bigops.spark.engines.worker import job_for
from bigops.spark.reduce.fold import BRANCHES, fold
from bigops.spark.reduce.operands import plan_operands
from bigops.spark.session import own_errors, spark_version, try_persist
from bigops.spark.shipping import portable
from bigops.spark.tasks import read_setting, send_rows
from bigops.training import rounds, tasks
from bigops.training.blocks import Block
from bigops.training.minibatches import split_windows
from bigops.training.model import Preparation
from bigops.training.replicas import run_replicas
from bigops.training.rounds import TrainingRound
from bigops.training.slots import OTHER_IDS
from bigops.training.tables import TableRead

BLOCK_ROWS: Final = 10_000
_BATCH_CELLS: Final = 16
_PAGE_BYTES: Final = 32 << 20  # Of ids, collected at a time.


Task = Callable[[Sequence[Array]], Callable[[Iterable[Block]], Iterator[Any]]]


class TrainingRows(Protocol):
    """What the trainer needs of its rows. A task is made from the ids that a round reads."""

    count: int
    rounds: list[TrainingRound]
    lookups: Sequence[TableRead]
    settings: Settings

    def live_call(self, function: Function, accelerated: bool) -> tasks.LiveCall:
        """For a function that runs in each epoch."""

    def run(self, part: TrainingRound, task: Task, combine: Callable[[Any, Any], Any]) -> Any:
        """One job: the items of ``task(ids)(blocks)`` on each partition, combined."""

    def run_steps(self, part: TrainingRound, task: Task) -> Any:
        """One job, in which the replicas run the task together. Gives its one item."""


class PackedRows(TrainingRows):
    """The frozen part's results on a DataFrame, cached until `close` where Spark allows it.

    Each block has a position. Neighbouring positions lie far apart in the DataFrame, so a round
    draws on all of it.
    """

    def __init__(
        self,
        df: DataFrame,
        sources: Sequence[Source | None],
        preparation: Preparation,
        settings: Settings,
    ) -> None:
        self.spark, self.settings, self.lookups = df.sparkSession, settings, preparation.lookups
        df, job = plan_operands(df, preparation.frozen, sources, settings)
        # Spark shares a cache between equal plans, and another fit must not drop this one.
        task = functools.partial(tasks.pack, job, self.lookups, BLOCK_ROWS, uuid.uuid4())
        made = df.mapInArrow(portable(self.spark, task), tasks.BLOCK)
        self._blocks = self._cache = made
        self._is_cached = try_persist(made)
        self._sizes: list[int] = []
        self._id_bytes: list[int] = []
        self.count, self.nbytes, self.partitions, self.replicas = 0, 0, 1, 1
        self.rounds = []

    def close(self) -> None:
        if self._is_cached:
            self._cache.unpersist()

    def _list_blocks(self) -> Array:
        """Fill the cache. Gives each block's partition, number, rows, bytes of ids and bytes."""
        listing = self._cache.select("partition", "number", "rows", F.length("ids"), "bytes")
        with own_errors():
            return np.array(sorted(listing.collect()), np.int64).reshape(-1, 5)

    def survey(self) -> None:
        """Count the rows, and give each block its position."""
        if not (count := len(listed := self._list_blocks())):
            return
        counts, stride = np.bincount(listed[:, 0]), rounds.stride(count)
        order = np.argsort(np.arange(count) * stride % count)
        self._sizes, self._id_bytes = listed[order, 2:4].T.tolist()
        self.nbytes = int(listed[:, 4].sum())
        self.count, self.partitions = sum(self._sizes), len(counts)
        firsts = ", ".join(map(str, np.cumsum(counts) - counts))
        position = F.expr(f"(get(array({firsts}), partition) + number) * {stride} % {count}")
        self._blocks = self._cache.withColumn("position", position)

    def plan(self, row_bytes: Sequence[int], task_count: int | None = None) -> None:
        """Cut the blocks into rounds, for so many tasks, or for one on each partition."""
        read = self._ids(0, len(self._sizes))
        self.rounds = rounds.plan_rounds(
            self._sizes, read, row_bytes, task_count or self.partitions
        )

    def scatter(self, split: tasks.Split) -> DataFrame:
        """The pieces that `split` makes of the rows, with the columns of `tasks.PIECE`."""
        task = portable(self.spark, functools.partial(tasks.scatter, split))
        return _pad_cells(self._cache.select("block")).mapInArrow(task, tasks.PIECE)

    def deal(self, row_bytes: Sequence[int], batch_size: int, windows: int, replicas: int) -> None:
        """Shuffle the rows into windows, and cache each replica's shares as one partition."""
        if windows == 1:
            pieces = _pad_cells(self._cache.select(F.lit(0).alias("bucket"), "block")).coalesce(1)
        else:
            pieces = self.scatter(functools.partial(split_windows, windows=windows))
            pieces = gather_buckets(pieces, min(windows, max(self.partitions, replicas)))
        task = functools.partial(tasks.deal, self.lookups, batch_size, replicas)
        shares = pieces.mapInArrow(portable(self.spark, task), tasks.BLOCK)
        shares = send_rows(shares, F.col("partition"), replicas).sortWithinPartitions("number")
        with closing(copy.copy(self)):  # The first cache is needed until the second is full.
            self._cache, self._is_cached = shares, try_persist(shares)
            listed = self._list_blocks()
        self._sizes, self._id_bytes = (
            np.bincount(listed[:, 1], listed[:, i]).astype(int).tolist() for i in (2, 3)
        )
        self._blocks = shares.withColumn("position", F.col("number"))
        self.partitions = self.replicas = replicas
        self.plan(row_bytes, 1)
        self.rounds = [part for part in self.rounds if part.rows]

    def _between(self, start: int, stop: int) -> DataFrame:
        if stop - start == len(self._sizes):
            return self._blocks
        return self._blocks.where(F.col("position").between(start, stop - 1))

    def _ids(self, start: int, stop: int) -> list[dict[int, Array]]:
        """For each of these positions, the ids that it reads of each table."""
        found: dict[int, list[dict[int, Array]]] = {position: [] for position in range(start, stop)}
        if self.lookups:
            pages = np.cumsum(self._id_bytes[start:stop]) // _PAGE_BYTES
            bounds = [start, *(np.flatnonzero(np.diff(pages)) + start + 1).tolist(), stop]
            for page in itertools.pairwise(bounds):
                with own_errors():
                    cells = self._between(*page).select("position", "ids").collect()
                for position, ids in cells:
                    found[position].append(pickle.loads(ids))
        count = max((lookup.number + 1 for lookup in self.lookups), default=0)
        return [dict(enumerate(rounds.union(read or [{}], count))) for read in found.values()]

    def live_call(self, function: Function, accelerated: bool) -> tasks.LiveCall:
        job = job_for(self.spark, function, (), self.settings)
        return tasks.LiveCall(job, self.lookups, job.on_error, job.threads, accelerated)

    def run(self, part: TrainingRound, task: Task, combine: Callable[[Any, Any], Any]) -> Any:
        def job(blocks: DataFrame, read: Any) -> Any:
            return fold(blocks, Merging(combine), read, tree=self.partitions > BRANCHES)

        return self._run_job(part, task, job)

    def run_steps(self, part: TrainingRound, task: Task) -> Any:
        def job(blocks: DataFrame, read: Any) -> Any:
            if self.replicas > 1:
                return run_replicas(blocks, functools.partial(_only_item, read))
            return fold(blocks.coalesce(1), Merging(max), read)

        return self._run_job(part, task, job)

    def _run_job(
        self, part: TrainingRound, task: Task, job: Callable[[DataFrame, Any], Any]
    ) -> Any:
        def attempt() -> Any:
            blocks = _pad_cells(self._between(part.start, part.stop).select("block"))
            return job(blocks, functools.partial(tasks.on_blocks, task(part.ids)))

        try:
            return attempt()
        except BigOpsError as error:
            if OTHER_IDS not in str(error):
                raise
        # A lost cache was computed again, and a shuffle before it put the rows in another order.
        part.ids = rounds.union(self._ids(part.start, part.stop), len(part.ids))
        return attempt()


def _only_item(read: Callable[[Any], Iterator[Any]], batches: Any) -> Any:
    return next(read(batches), None)


def gather_buckets(pieces: DataFrame, partitions: int) -> DataFrame:
    """The bucket and the block of each piece, with those of a bucket together and in order."""
    sent = send_rows(pieces, F.col("bucket") % partitions, partitions)
    ordered = sent.sortWithinPartitions("bucket", "partition", "number")
    return _pad_cells(ordered.select("bucket", "block"))


def _pad_cells(df: DataFrame) -> DataFrame:
    """Nulls after each block, so that an Arrow batch ends after a few of them.

    An older Spark counts a batch's rows and not its bytes, and would put a whole partition in one.
    """
    if spark_version(spark := df.sparkSession) >= (4, 1):
        return df
    rows = int(read_setting(spark, "spark.sql.execution.arrow.maxRecordsPerBatch") or 10_000)
    nulls = F.array_repeat(F.lit(None).cast("binary"), max(0, rows // _BATCH_CELLS - 1))
    return df.withColumn("block", F.explode(F.concat(F.array("block"), nulls)))
