"""Seeing a plan: where each node runs and why, and where the time and the rows went."""

from __future__ import annotations

import functools
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from bigops.backends import accelerate
from bigops.core import tree
from bigops.core.function import Function, bodies
from bigops.core.interpreter import Meter
from bigops.core.ir import Node
from bigops.core.leaves import CONSTANT
from bigops.modules import Graph
from bigops.primitives.control import switch
from bigops.spark.dataset import only
from bigops.spark.placement import Settings, trimmed
from bigops.spark.plan import plan
from bigops.spark.session import own_errors
from bigops.spark.shipping import portable
from bigops.spark.worker import Job
from bigops.transforms.regions import Options, region


@dataclass(frozen=True)
class Step:
    """A run of nodes on one engine, or a branch or loop. Profiles fill in `seconds` and `rows`."""

    label: str
    engine: str = ""
    reason: str = ""
    steps: tuple[Step, ...] = ()
    seconds: float | None = None
    rows: int | None = None

    def lines(self, depth: int = 0, total: int | None = None) -> Iterator[str]:
        where = f" [{self.engine}{': ' * bool(self.reason)}{self.reason}]" if self.engine else ""
        share = f" ({self.rows / total:.1%})" if total and self.rows is not None else ""
        rows = "" if self.rows is None else f", {self.rows:,} rows{share}"
        seconds = "" if self.seconds is None else f", {self.seconds:.3f} s"
        yield f"{'  ' * depth}{self.label}{where}{rows}{seconds}"
        for step in self.steps:
            yield from step.lines(depth + 1, total or self.rows)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    __repr__ = __str__


def steps(
    function: Function, engine: str = "numpy", meter: Meter | None = None
) -> tuple[Step, ...]:
    """What `function` does, in order, with neighbouring plain nodes as one step."""
    found: list[Step] = []
    plain: list[Node] = []

    def seconds(nodes: Sequence[Node]) -> float | None:
        return sum(meter.seconds[node] for node in nodes) if meter else None

    for node in [*function.nodes, None]:
        if node and not bodies(node):
            plain += [node] * (node.primitive is not CONSTANT)
            continue
        if plain:
            found.append(Step(_listed(plain), engine, seconds=seconds(plain)))
            plain = []
        if node and node.primitive is region:
            label = _listed([n for n in node.attrs["body"].walk() if n.primitive is not CONSTANT])
            found.append(
                Step(label, node.attrs["backend"], node.attrs["reason"], seconds=seconds([node]))
            )
        elif node:
            label, names = _control_labels(node)
            inner = [
                Step(
                    name, steps=steps(body, engine, meter), rows=meter.rows[body] if meter else None
                )
                for name, body in zip(names, bodies(node), strict=True)
            ]
            found.append(
                Step(
                    label,
                    engine,
                    steps=tuple(inner[:: -1 if label == "if" else 1]),
                    seconds=seconds([node]),
                )
            )
    return tuple(found)


def _control_labels(node: Node) -> tuple[str, Sequence[str]]:
    if node.primitive is not switch:
        return node.primitive.name, [k for k, v in node.attrs.items() if isinstance(v, Function)]
    if node.inputs[0].dtype == "bool":
        return "if", ("else", "then")
    return "switch", [f"case {i}" for i in range(len(bodies(node)))]


def _listed(nodes: Sequence[Node]) -> str:
    counts = Counter(_name(node) for node in nodes)
    return ", ".join(name if count == 1 else f"{count} x {name}" for name, count in counts.items())


def _name(node: Node) -> str:
    detail = node.attrs.get("op") or node.attrs.get("kind")
    return f"{node.primitive} {detail}" if isinstance(detail, str) else node.primitive.name


def explain(graph: Graph, df: DataFrame, inputs: Any, **options: Any) -> str:
    planned = plan(graph, df, inputs, Settings(**options))
    names = [name for name, output in graph.outputs.items() for _ in tree.leaves(output)]
    lines = list(planned.log) or ["No pass over the data is needed before the rows are scored"]

    def heading(positions: Mapping[int, str], engine: str) -> list[str]:
        return list(
            {f"Output {names[i]}: {engine} engine, as {why}": 0 for i, why in positions.items()}
        )

    if positions := planned.placement.catalyst:
        lines += heading(positions, "catalyst")
        lines += (
            line for step in steps(planned.part(positions), "catalyst") for line in step.lines(1)
        )
    if positions := planned.placement.python:
        function, sources = trimmed(planned.part(positions), planned.sources)
        lines += heading(positions, planned.settings.python_engine)
        lines.append(f"  Columns that cross to Python: {', '.join(s.reader.name for s in sources)}")
        program = accelerate(function, Options(planned.settings.threads or 1))
        lines += (line for step in steps(program) for line in step.lines(1))
    return "\n".join(lines)


def profile(graph: Graph, df: DataFrame, inputs: Any, **options: Any) -> Step:
    planned, spark = plan(graph, df, inputs, Settings(**options)), df.sparkSession
    function, sources = trimmed(planned.function, planned.sources)
    job = planned.settings.job(spark, function, [source.reader for source in sources])
    task = portable(spark, functools.partial(_measure, job))
    with own_errors():
        rows = only(df, sources).mapInArrow(task, "profile binary").collect()
    parts: list[Step] = [pickle.loads(row[0]) for row in rows]
    return (
        functools.reduce(_added, parts) if parts else Step("graph", steps=steps(function), rows=0)
    )


def _measure(job: Job, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    meter, function = Meter(), job.program().function
    rows = sum(batch.size for batch, _ in job.results((b.columns for b in batches), meter))
    inner = steps(function, meter=meter)
    whole = Step("graph", steps=inner, seconds=sum(step.seconds or 0 for step in inner), rows=rows)
    yield pa.record_batch({"profile": [pickle.dumps(whole)]})


def _added(a: Step, b: Step) -> Step:
    return replace(
        a,
        steps=tuple(map(_added, a.steps, b.steps)),
        seconds=None if a.seconds is None else a.seconds + (b.seconds or 0),
        rows=None if a.rows is None else a.rows + (b.rows or 0),
    )
