"""The training rows: decoded once, cached as blocks of bytes, and reduced by Spark jobs."""

from __future__ import annotations

import functools
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Final

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops.core.aggregator import Together
from bigops.core.errors import GraphError
from bigops.core.function import Function, ancestors, inline, substitute
from bigops.core.leaves import constant
from bigops.core.types import Array
from bigops.driver.passes import Driver
from bigops.driver.summaries import Summary
from bigops.planner.settings import Settings
from bigops.primitives.dataset import over_rows, reduces_rows
from bigops.spark.dataset import only
from bigops.spark.fold import fold
from bigops.spark.session import own_errors
from bigops.spark.shipping import portable, ship
from bigops.spark.sources import Source
from bigops.training import tasks
from bigops.transforms.simplify import simplify

# With more partitions, executors merge their results first, so the driver gets no more than this.
_MOST_RESULTS: Final = 16


@dataclass(frozen=True)
class PackedRows:
    """A dataset for the driver. Functions take any shared arguments first, then the columns."""

    blocks: DataFrame
    count: int
    partitions: int
    settings: Settings

    def run(
        self, task: Callable[..., Sequence[Summary]], function: Function, again: bool = True
    ) -> list[Summary]:
        """One job: ``task(program, blocks)`` on each partition, with its summaries merged.

        What is shipped stays on the executors, so a function that never runs `again` goes inline.
        """
        spark = self.blocks.sparkSession
        sent = ship(spark, function) if again else function
        job = functools.partial(tasks.run, task, sent, self.settings)
        found = self.blocks.select("block").mapInArrow(portable(spark, job), tasks.RESULT)
        if self.partitions > _MOST_RESULTS:
            found = found.repartition(_MOST_RESULTS, "partition").sortWithinPartitions("partition")
            found = found.mapInArrow(portable(spark, tasks.merge_results), tasks.RESULT)
        with own_errors():
            return tasks.merged(pickle.loads(row.summaries) for row in found.collect())

    def summarise(
        self, function: Function, kinds: Sequence[str], shared: Sequence[Array] = ()
    ) -> list[Summary]:
        """Reduce each result over the rows, after the passes that ``bo.rows`` values in it need."""
        if any(map(reduces_rows, function.nodes)):
            columns = function.params[len(shared) :]
            results = inline(function, [*map(constant, shared), *columns])
            function, shared = Driver(self).resolve(Function(columns, tuple(results))), ()
        task = functools.partial(tasks.summarise, kinds, shared)
        return self.run(task, function, again=bool(shared))

    def aggregate(self, function: Function, aggregator: Together) -> list[Any]:
        read = functools.partial(tasks.results, tasks.Program(function, self.settings.on_error))
        return fold(self.blocks.select("block"), aggregator, read)

    def cached(self) -> AbstractContextManager[object]:
        return nullcontext()

    def settled(self, function: Function) -> Function:
        """`function`, with the ``bo.rows`` values that need no shared argument computed once."""
        shared = {param.node for param in function.params if param.type.shared}
        columns = function.params[len(shared) :]
        while fixed := tuple(
            node.outputs[0]
            for node in function.nodes
            if node.primitive is over_rows and shared.isdisjoint(ancestors(node.inputs))
        ):
            known = Driver(self).resolve(Function(columns, fixed)).results
            function = simplify(substitute(function, dict(zip(fixed, known, strict=True))))
        return function


@contextmanager
def packed(
    df: DataFrame, sources: Sequence[Source | None], settings: Settings
) -> Iterator[PackedRows]:
    """The rows of `df` as PackedRows, cached until the block ends."""
    if df.isStreaming:
        raise GraphError("A stream cannot be trained on. Pass a static DataFrame.")
    readers = [source.reader if source else None for source in sources]
    # Spark shares a cache between equal plans, and another fit must not drop this one.
    task = functools.partial(tasks.pack, readers, settings.on_error, uuid.uuid4())
    fed = only(df, [source for source in sources if source])
    blocks = fed.mapInArrow(portable(df.sparkSession, task), tasks.BLOCK).persist()
    try:
        with own_errors():
            ((count, last),) = blocks.agg(F.sum("rows"), F.max("partition")).collect()
        yield PackedRows(blocks, count or 0, (last or 0) + 1, settings)
    finally:
        blocks.unpersist()
