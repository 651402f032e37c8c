"""Seeing a plan: where each node runs and why, and where the time and the rows went."""

from __future__ import annotations

import functools
import itertools
import operator
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from bigops.backends import accelerate
from bigops.core.aggregator import Merging
from bigops.core.interpreter import Meter
from bigops.core.signature import Signature
from bigops.data.feeds import Feed
from bigops.explain.picture import Picture
from bigops.explain.steps import Step, prepare_stage, steps
from bigops.explain.summary import summarise_plan
from bigops.planner.choice import choose
from bigops.planner.plan import Stage
from bigops.planner.settings import Settings
from bigops.runtime.driver import needs_dataset, per_row
from bigops.spark.columns.sources import bind
from bigops.spark.engines.cluster import Cluster, list_engines
from bigops.spark.engines.worker import Job, job_for
from bigops.spark.execute import Staged, run_stages
from bigops.spark.plans import Planned, plan_function
from bigops.spark.reduce.dataset import resolve_dataset
from bigops.spark.reduce.fold import fold
from bigops.spark.reduce.operands import select_sources
from bigops.spark.session import own_errors
from bigops.transforms.regions import Options


def _plan_graph(
    graph: Signature, df: DataFrame, inputs: Any, settings: Settings
) -> tuple[Planned, list[str]]:
    ready = resolve_dataset(graph, df, bind(graph, df, inputs, settings.missing), settings)
    return plan_function(ready.df, ready.function, ready.sources, settings), list(ready.log)


def explain(graph: Signature, df: DataFrame, inputs: Any, settings: Settings, verbose: bool) -> str:
    ready, passes = _plan_graph(graph, df, inputs, settings)
    return summarise_plan(graph, ready.plan, passes, settings.threads, verbose)


def outline(graph: Signature) -> Step:
    """The steps of a graph on columns of its inputs' own types, before any pass has run."""
    function = per_row(graph)
    if needs_dataset(graph):
        return Step("graph", steps=steps(accelerate(function, Options())))
    feeds = [replace(Feed.exactly(v.name, v.type), trusted=False) for v in graph.inputs]
    stages = choose(function, feeds, "array", list_engines(Cluster(), Settings())).stages
    return Step("graph", steps=tuple(step for s in stages for step in steps(*prepare_stage(s))))


def profile(graph: Signature, df: DataFrame, inputs: Any, settings: Settings) -> Picture:
    ready, _ = _plan_graph(graph, df, inputs, settings)
    states = list(run_stages(ready, settings))
    measured = [
        _count_rows(stage, state, settings)
        for stage, state in zip(ready.plan.stages, states, strict=False)
    ]
    # Java inside the query has no clock, so the query is timed with and without each stage.
    totals = [_seconds(state) for state in states]
    gains = [max(after - before, 0.0) for before, after in itertools.pairwise(totals)]
    found: list[Step] = []
    for i, (stage, whole) in enumerate(zip(ready.plan.stages, measured, strict=True)):
        body = Step("its steps", steps=whole.steps)
        found.append(Step(f"stage {i + 1}", stage.engine.name, stage.reason, (body,), gains[i]))
    read = Step("reading the columns", "spark", seconds=totals[0])
    whole = Step(
        "graph", steps=(read, *found), seconds=totals[0] + sum(gains), rows=measured[0].rows
    )
    return Picture(graph.inputs, graph.outputs, whole)


def _seconds(state: Staged) -> float:
    query = state.df.selectExpr("true", *(source.sql for source in state.columns))
    start = time.perf_counter()
    with own_errors():
        query.write.format("noop").mode("overwrite").save()
    return time.perf_counter() - start


def _count_rows(stage: Stage, state: Staged, settings: Settings) -> Step:
    """The stage's steps with the rows of each branch, which the interpreter counts."""
    sources = [state.columns[i] for i in stage.operands]
    job = job_for(state.df.sparkSession, stage.function, [s.reader for s in sources], settings)
    job = job if stage.in_python else replace(job, accelerated=False)
    read = functools.partial(_measure, job, "numpy" if stage.in_python else stage.engine.name)
    whole = fold(select_sources(state.df, sources), Merging(operator.add), read)
    whole = whole or Step("graph", steps=steps(*prepare_stage(stage, settings.threads)), rows=0)
    return whole if stage.in_python else _drop_times(whole)


def _drop_times(step: Step) -> Step:
    return replace(step, seconds=None, steps=tuple(map(_drop_times, step.steps)))


def _measure(job: Job, engine: str, batches: Iterator[pa.RecordBatch]) -> Iterator[Step]:
    meter = Meter()
    rows = sum(batch.size for batch, _ in job.results((b.columns for b in batches), meter))
    yield Step("graph", steps=steps(job.function(), engine, meter), rows=rows)
