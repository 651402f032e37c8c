"""The training rows: prepared once, cached as blocks of bytes, and reduced by Spark jobs."""

from __future__ import annotations

import functools
import itertools
import math
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops.core.aggregator import Merging
from bigops.core.errors import BigOpsError
from bigops.core.types import Array
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import Source
from bigops.spark.reduce.fold import BRANCHES, fold
from bigops.spark.reduce.operands import plan_operands
from bigops.spark.session import own_errors
from bigops.spark.shipping import portable
from bigops.training import rounds, tasks
from bigops.training.blocks import Block
from bigops.training.model import Preparation
from bigops.training.rounds import TrainingRound
from bigops.training.slots import OTHER_IDS

_PAGE_BYTES: Final = 32 << 20  # Of ids, collected at a time.


class PackedRows:
    """The frozen part's results on a DataFrame, cached until `close`.

    Each block has a position. Neighbouring positions lie far apart in the DataFrame, so a round
    draws on all of it.
    """

    def __init__(
        self,
        df: DataFrame,
        sources: Sequence[Source | None],
        preparation: Preparation,
        settings: Settings,
        block_rows: int,
    ) -> None:
        self.spark, self.settings, self.lookups = df.sparkSession, settings, preparation.lookups
        df, job = plan_operands(df, preparation.frozen, sources, settings)
        # Spark shares a cache between equal plans, and another fit must not drop this one.
        task = functools.partial(tasks.pack, job, self.lookups, block_rows, uuid.uuid4())
        made = df.mapInArrow(portable(self.spark, task), tasks.BLOCK)
        self._blocks = self._cache = made.persist()
        self._sizes: list[int] = []
        self._id_bytes: list[int] = []
        self._block_rows, self._bytes = block_rows, 0
        self.count, self.partitions = 0, 1
        self.rounds: list[TrainingRound] = []

    def close(self) -> None:
        self._cache.unpersist()

    def survey(self) -> None:
        """Fill the cache, count the rows, and give each block its position."""
        listing = self._cache.select("partition", "number", "rows", F.length("ids"), "bytes")
        with own_errors():
            listed = np.array(sorted(listing.collect()), np.int64).reshape(-1, 5)
        if not (count := len(listed)):
            return
        counts, stride = np.bincount(listed[:, 0]), rounds.stride(count)
        order = np.argsort(np.arange(count) * stride % count)
        self._sizes, self._id_bytes = listed[order, 2:4].T.tolist()
        self._bytes = int(listed[:, 4].sum())
        self.count, self.partitions = sum(self._sizes), len(counts)
        firsts = ", ".join(map(str, np.cumsum(counts) - counts))
        position = F.expr(f"(get(array({firsts}), partition) + number) * {stride} % {count}")
        self._blocks = self._cache.withColumn("position", position)

    @property
    def blocks(self) -> int:
        return len(self._sizes)

    def plan(self, row_bytes: Sequence[int], replicas: int | None = None, fewest: int = 1) -> None:
        """Cut the blocks into rounds, for a task on each partition or for so many `replicas`."""
        read = self._ids(0, self.blocks)
        self.rounds = rounds.plan_rounds(
            self._sizes, read, row_bytes, replicas or self.partitions, fewest
        )

    def plan_steps(self, row_bytes: Sequence[int], replicas: int, fewest: int, seed: int) -> None:
        """Plan rounds of minibatches, and deal the blocks into a partition for each replica.

        Unless one task is to shuffle all rows at once, they are first shuffled across the blocks.
        """
        together = replicas == 1 and self._bytes < tasks.SHUFFLE_BYTES
        if together:
            self.plan(row_bytes, replicas, fewest)
        if not together or len(self.rounds) > 1:
            self._shuffle(max(replicas, math.ceil(2 * self._bytes / tasks.SHUFFLE_BYTES)), seed)
            replicas = min(replicas, self.blocks)
            self.plan(row_bytes, replicas, fewest)
        elif self.partitions == 1:
            return
        self._deal(replicas)

    def _shuffle(self, buckets: int, seed: int) -> None:
        scatter = functools.partial(tasks.scatter, buckets, seed)
        repack = functools.partial(tasks.repack, self.lookups, self._block_rows, seed)
        self._replace_cache(
            self._cache.select("block")
            .mapInArrow(portable(self.spark, scatter), tasks.PIECE)
            .repartition(min(buckets, self.partitions), "bucket")
            .sortWithinPartitions("bucket", "partition", "number")
            .select("bucket", "block")
            .mapInArrow(portable(self.spark, repack), tasks.BLOCK)
        )
        self.survey()

    def _deal(self, replicas: int) -> None:
        # Spark has no other way to name a partition than by a key that hashes to it.
        keys = f"filter(sequence(0, {40 * replicas}), k -> pmod(hash(k), {replicas}) = replica)"
        self._replace_cache(
            self._blocks.withColumn("replica", F.col("position") % replicas)
            .repartition(replicas, F.expr(f"get({keys}, 0)"))
            .sortWithinPartitions("position")
        )
        self.partitions = replicas

    def _replace_cache(self, blocks: DataFrame) -> None:
        first, self._cache = self._cache, blocks.persist()
        try:
            with own_errors():
                self._cache.count()
        finally:
            first.unpersist()
        self._blocks = self._cache

    def _between(self, start: int, stop: int) -> DataFrame:
        if stop - start == self.blocks:
            return self._blocks
        return self._blocks.where(F.col("position").between(start, stop - 1))

    def _ids(self, start: int, stop: int) -> list[dict[int, Array]]:
        """For each of these blocks, the ids that it reads of each table."""
        found: dict[int, dict[int, Array]] = {}
        if self.lookups:
            pages = np.cumsum(self._id_bytes[start:stop]) // _PAGE_BYTES
            bounds = [start, *(np.flatnonzero(np.diff(pages)) + start + 1).tolist(), stop]
            for page in itertools.pairwise(bounds):
                with own_errors():
                    cells = self._between(*page).select("position", "ids").collect()
                found.update((position, pickle.loads(ids)) for position, ids in cells)
        return [found.get(position, {}) for position in range(start, stop)]

    def run(
        self,
        part: TrainingRound,
        task: Callable[[Sequence[Array]], Callable[[Iterable[Block]], Iterator[Any]]],
        combine: Callable[[Any, Any], Any],
    ) -> Any:
        """One job: the items of ``task(ids)(blocks)`` on each partition, combined. None if none."""

        def attempt() -> Any:
            blocks = self._between(part.start, part.stop).select("block")
            read = functools.partial(tasks.on_blocks, task(part.ids))
            return fold(blocks, Merging(combine), read, tree=self.partitions > BRANCHES)

        try:
            return attempt()
        except BigOpsError as error:
            if OTHER_IDS not in str(error):
                raise
        # A lost cache was computed again, and a shuffle before it put the rows in another order.
        part.ids = rounds.union(self._ids(part.start, part.stop), len(part.ids))
        return attempt()
