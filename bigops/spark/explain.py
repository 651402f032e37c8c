"""Seeing a plan: where each node runs and why, and where the time and the rows went."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from bigops.backends import accelerate
from bigops.core import tree
from bigops.core.interpreter import Meter
from bigops.core.signature import Signature
from bigops.driver.drawing import Picture
from bigops.driver.steps import Step, steps
from bigops.planner.settings import Settings
from bigops.spark.dataset import only, resolved
from bigops.spark.placement import place, python_engine, trimmed
from bigops.spark.session import own_errors
from bigops.spark.shipping import portable
from bigops.spark.sources import bind
from bigops.spark.worker import Job, job_for
from bigops.transforms.regions import Options


def explain(graph: Signature, df: DataFrame, inputs: Any, settings: Settings) -> str:
    planned = resolved(graph, df, bind(graph, df, inputs), settings)
    placement = place(planned.function, planned.sources, settings)
    whole = planned.function
    names = [name for name, output in graph.outputs.items() for _ in tree.leaves(output)]
    lines = list(planned.log) or ["No pass over the data is needed before the rows are scored"]

    def heading(positions: Mapping[int, str], engine: str) -> Iterable[str]:
        return dict.fromkeys(
            f"Output {names[i]}: {engine} engine, as {why}" for i, why in positions.items()
        )

    if positions := placement.catalyst:
        lines += heading(positions, "catalyst")
        lines += (
            line
            for step in steps(whole.returning(whole.results[i] for i in positions), "catalyst")
            for line in step.lines(1)
        )
    if positions := placement.python:
        function, sources = trimmed(
            whole.returning(whole.results[i] for i in positions), planned.sources
        )
        lines += heading(positions, python_engine(settings))
        lines.append(f"  Columns that cross to Python: {', '.join(s.reader.name for s in sources)}")
        program = accelerate(function, Options(settings.threads or 1))
        lines += (line for step in steps(program) for line in step.lines(1))
    return "\n".join(lines)


def profile(graph: Signature, df: DataFrame, inputs: Any, settings: Settings) -> Picture:
    planned, spark = resolved(graph, df, bind(graph, df, inputs), settings), df.sparkSession
    function, sources = trimmed(planned.function, planned.sources)
    job = job_for(spark, function, [source.reader for source in sources], settings)
    task = portable(spark, functools.partial(_measure, job))
    with own_errors():
        rows = only(df, sources).mapInArrow(task, "profile binary").collect()
    parts: list[Step] = [pickle.loads(row[0]) for row in rows]
    whole = sum(parts[1:], parts[0]) if parts else Step("graph", steps=steps(function), rows=0)
    return Picture(graph.inputs, graph.outputs, whole)


def _measure(job: Job, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    meter, function = Meter(), job.program().function
    rows = sum(batch.size for batch, _ in job.results((b.columns for b in batches), meter))
    inner = steps(function, meter=meter)
    whole = Step("graph", steps=inner, seconds=sum(step.seconds or 0 for step in inner), rows=rows)
    yield pa.RecordBatch.from_pydict({"profile": [pickle.dumps(whole)]})
