"""A DataFrame as the driver's dataset. Workers send summaries, never rows."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.signature import Signature
from bigops.driver.passes import Driver, per_row
from bigops.driver.summaries import Summary
from bigops.planner.settings import Settings
from bigops.spark.catalyst import aggregate
from bigops.spark.placement import place, trimmed
from bigops.spark.session import own_errors
from bigops.spark.shipping import portable
from bigops.spark.sources import Source, bind
from bigops.spark.worker import Job, job_for


@dataclass(frozen=True)
class Resolved:
    """A per-row function, where its parameters come from, and what the driver did to get it."""

    function: Function
    df: DataFrame
    sources: Sequence[Source | None]
    log: Sequence[str]


def resolved(
    signature: Signature, df: DataFrame, sources: Sequence[Source | None], settings: Settings
) -> Resolved:
    """Run the passes that the graph's dataset values need."""
    driver = Driver(SparkDataset(df, sources, settings))
    return Resolved(per_row(signature, driver), df, sources, driver.log)


def freeze(signature: Signature, df: DataFrame, inputs: Any, settings: Settings) -> Signature:
    sources = bind(signature, df, inputs, settings.missing)
    results = resolved(signature, df, sources, settings).function.results
    return replace(signature, outputs=tree.refill(dict(signature.outputs), results), layers={})


class SparkDataset:
    """The columns that feed a graph, with one source for each input that it needs."""

    def __init__(self, df: DataFrame, sources: Sequence[Source | None], settings: Settings) -> None:
        self.df, self.sources, self.settings = df, sources, settings

    def summarise(self, function: Function, kinds: Sequence[str]) -> list[Summary]:
        if self.df.isStreaming:
            raise GraphError(
                "A stream has no whole dataset for bo.rows to reduce. "
                "Call graph.freeze(df) on a static DataFrame, and transform the stream with that."
            )
        scalars = all(value.ndim == 0 for value in function.results)
        engine = self.settings.engine if scalars else "arrow"
        placement = place(
            function, self.sources, replace(self.settings, engine=engine, layout="array")
        )
        with own_errors():
            if not placement.python:
                return aggregate(self.df, function, self.sources, kinds, self.settings.on_error)
            return self._in_python(*trimmed(function, self.sources), kinds)

    def _in_python(
        self, function: Function, sources: Sequence[Source], kinds: Sequence[str]
    ) -> list[Summary]:
        spark = self.df.sparkSession
        job = job_for(spark, function, [source.reader for source in sources], self.settings)
        task = portable(spark, functools.partial(_summarise, job, kinds))
        rows = only(self.df, sources).mapInArrow(task, "summaries binary").collect()
        parts = [[Summary(kind) for kind in kinds], *(pickle.loads(row[0]) for row in rows)]
        return [functools.reduce(Summary.merged, column) for column in zip(*parts, strict=True)]

    @contextmanager
    def cached(self) -> Iterator[None]:
        df, sources = self.df, self.sources
        if df.isStreaming or df.storageLevel.useMemory or df.storageLevel.useDisk:
            yield
            return
        # The constant makes the plan differ from any that the user has cached.
        fed = only(df, [source for source in sources if source])
        self.df = fed.withColumn("cached", F.lit(id(self))).persist()
        names = iter(fed.columns)
        self.sources = [s and replace(s, column=F.col(next(names))) for s in sources]
        try:
            yield
        finally:
            self.df.unpersist(blocking=True)
            self.df, self.sources = df, sources


def only(df: DataFrame, sources: Sequence[Source]) -> DataFrame:
    """The sources' columns alone, or a stand-in that counts the rows."""
    columns = [source.column for source in sources] or [F.lit(True)]
    return df.select(*(column.alias(f"c{i}") for i, column in enumerate(columns)))


def _summarise(
    job: Job, kinds: Sequence[str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    summaries = [Summary(kind) for kind in kinds]
    for batch, columns in job.results(batch.columns for batch in batches):
        summaries = [s.with_rows(c, batch.size) for s, c in zip(summaries, columns, strict=True)]
    yield pa.RecordBatch.from_pydict({"summaries": [pickle.dumps(summaries)]})
