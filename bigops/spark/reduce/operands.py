"""Handing a function's results to Python code that reduces or stores them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Final

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops.core.aggregator import Rows
from bigops.core.function import Function
from bigops.core.leaves import placeholder
from bigops.data.batches import join_batches
from bigops.data.feeds import Feed
from bigops.planner import costs
from bigops.planner.choice import is_packed, packs
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import Source, bind_parameters
from bigops.spark.engines.worker import Job, job_for
from bigops.spark.execute import run_stages
from bigops.spark.plans import plan_function

_LONG_BATCH_BYTES: Final = 24 << 20


def plan_operands(
    df: DataFrame, function: Function, sources: Sequence[Source | None], settings: Settings
) -> tuple[DataFrame, Job]:
    """The columns to send to Python, and the job that makes the function's results of them.

    The JVM computes the results where that is cheaper, and then only they cross.
    """
    function, fed = bind_parameters(function, sources)
    if prepared := _in_jvm(df, function, fed, settings):
        df, fed = prepared
        columns = tuple(placeholder(source.reader.wanted) for source in fed)
        function = Function(columns, columns)
    return select_sources(df, fed), job_for(
        df.sparkSession, function, [s.reader for s in fed], settings
    )


def _in_jvm(
    df: DataFrame, function: Function, sources: Sequence[Source], settings: Settings
) -> tuple[DataFrame, list[Source]] | None:
    # A stage makes all results of a bad row null, and a reduction must skip only those that failed.
    if settings.engine not in ("auto", "jvm") or settings.on_error != "raise":
        return None
    types = [value.type for value in function.results]
    layout = "packed" if all(packs(t) for t in types if is_packed(t, "packed")) else "array"
    made = _crossing_cost(Feed.exactly("", t, is_packed(t, layout)) for t in types)
    saved = (
        costs.compute_cost(function, costs.PYTHON)
        + _crossing_cost(s.reader for s in sources)
        - made
    )
    if saved <= costs.JVM.stage:
        return None
    settings = replace(settings, engine="auto", layout=layout)
    ready = plan_function(df, function, sources, settings)
    if ready.plan.in_python or ready.plan.cost >= saved:
        return None
    *_, last = run_stages(ready, settings)
    return last.df, [last.columns[i] for i in ready.plan.results]


def _crossing_cost(feeds: Iterable[Feed]) -> float:
    return sum(map(costs.crossing_cost, feeds))


def select_sources(df: DataFrame, sources: Sequence[Source]) -> DataFrame:
    """The sources' columns alone, or a stand-in that counts the rows."""
    columns = [source.column for source in sources] or [F.lit(True)]
    return df.select(*(column.alias(f"c{i}") for i, column in enumerate(columns)))


def job_results(job: Job, batches: Iterator[pa.RecordBatch]) -> Iterator[Rows]:
    return ((found, batch.size) for batch, found in job.results(b.columns for b in batches))


def read_long_batches(job: Job, batches: Iterator[pa.RecordBatch]) -> Iterator[Rows]:
    """`job_results` for counting: each distinct string of a batch becomes one Python object."""
    if all(reader.wanted.dtype != "string" for reader in job.readers):
        return job_results(job, batches)
    tables = join_batches(batches, pa.Table.from_batches, _LONG_BATCH_BYTES)
    return job_results(job, (b for table in tables for b in table.combine_chunks().to_batches()))
