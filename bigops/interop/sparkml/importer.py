"""From a Spark ML model, or its folder, to a Graph.

Stages are compiled from the last one back as far as they agree with Spark. The rest run in Spark.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bigops.core.errors import ModelError
from bigops.core.leaves import Input
from bigops.core.types import TensorType
from bigops.interop.problems import FAILED, Problems
from bigops.interop.sparkml.compiler import Compiled, NotCompiled, OutputColumns, compile_stages
from bigops.interop.sparkml.self_check import EXAMPLE_ROWS, check_example, check_probes
from bigops.interop.sparkml.staged import SparkStages, StagedGraph
from bigops.interop.sparkml.steps import (
    Step,
    count_uncompiled,
    is_sparks_own,
    load_steps,
    open_model,
    read_steps,
)
from bigops.modules import Graph


def from_object(
    model: Any, example: Any = None, via: str | None = None, fallback: bool = True
) -> Graph:
    """The graph of a fitted model, which is saved, read back, and checked against Spark.

    via: a new folder to save it in, which the executors and the driver both reach. It is needed on
        a cluster, and is left there.
    """
    with open_model(model, via, fallback) as steps:
        return _Import(f"the {type(model).__name__}", steps, example, fallback).run()


def from_path(path: Path, example: Any = None, fallback: bool = True, trust: bool = False) -> Graph:
    """The graph of a saved model. It needs Spark only if some stage is not compiled."""
    return _Import(str(path), _read_folder(path), example, fallback, trust).run()


def from_mlflow(
    path: Path, example: Any = None, fallback: bool = True, trust: bool = False
) -> Graph:
    """As `from_path`. With no column called prediction, MLflow gives the last stage's that name."""
    steps = _read_folder(path)
    last = steps[-1].saved.get("outputCol") if steps and steps[-1].saved else None
    return _Import(str(path), steps, example, fallback, trust, last).run()


def _read_folder(path: Path) -> list[Step]:
    problems = Problems()
    steps: list[Step] = problems.attempt("The folder", lambda: read_steps(path))
    if steps is FAILED:
        raise ModelError("\n- ".join([f"Cannot import {path}:", *problems]))
    return steps


@dataclass
class _Import:
    """predicted: the column that is the prediction, unless Spark calls another so."""

    subject: str
    steps: Sequence[Step]
    example: Any
    fallback: bool
    trust: bool = False
    predicted: str | None = None

    def run(self) -> Graph:
        self.labels = {step.label for step in self.steps if step.label}
        self.types = _find_types(self.example)
        if not any(step.reason for step in self.steps):
            with suppress(NotCompiled):  # Its step now has a reason.
                graph, _ = self._compile(0, self.types, OutputColumns(), (), self.example)
                if graph is None:
                    raise ModelError(f"Cannot import {self.subject}: its stages add no column.")
                return graph
        elif not self.fallback:
            self._find_other_reasons()
        if not self.fallback:
            raise self._refuse("With fallback=True, Spark runs those stages.")
        try:
            if not all(step.stage for step in self.steps):
                load_steps(self.steps, self.trust)
            return self._fall_back()
        except ModelError as error:
            raise self._refuse(str(error)) from None

    def _refuse(self, advice: str) -> ModelError:
        reasons = (f"- {s.title}: {s.reason.rstrip('.')}." for s in self.steps if s.reason)
        return ModelError("\n".join([f"Cannot import {self.subject}:", *reasons, advice]))

    def _find_other_reasons(self) -> None:
        """So that one error lists all that it can. The stages that follow a gap are not checked."""
        for start, step in enumerate(self.steps):
            if step.saved and not step.reason and (start == 0 or self.steps[start - 1].reason):
                stop = next((i for i, s in enumerate(self.steps) if i > start and s.reason), None)
                try:
                    parts = [step.list_parts() for step in self.steps[start:stop]]
                    compile_stages(parts, self.types, self.labels, OutputColumns(), ())
                except NotCompiled as error:
                    self.steps[start + error.position].reason = str(error)

    def _compile(
        self, start: int, types: Any, before: OutputColumns, from_spark: Any, example: Any
    ) -> tuple[Graph | None, dict[str, str]]:
        """The graph of the steps from `start` on, and the column of each output of the pipeline."""
        steps = self.steps[start:]
        try:
            parts = [step.list_parts() for step in steps]
            compiled = compile_stages(parts, types, self.labels, before, from_spark)
            outputs = self._name_outputs(compiled)
            own = {name: column for name, column in outputs.items() if column in compiled.makers}
            graph = compiled.build_graph(own) if own else None
            if own and all(stages := [step.stage for step in steps]):
                from bigops.spark.ml_stages.stage_files import require_session

                check_probes(require_session(), stages, compiled)
                if example is not None:
                    check_example(example, stages, compiled)
        except NotCompiled as error:
            steps[error.position].reason = str(error)
            raise
        return graph, outputs

    def _name_outputs(self, compiled: Compiled) -> dict[str, str]:
        outputs = compiled.outputs.name_outputs()
        if "prediction" in (*compiled.makers, *outputs.values()):
            return outputs if self.predicted is None else outputs | {"prediction": "prediction"}
        if self.predicted not in outputs.values():
            return outputs
        own = outputs.pop("prediction", None)
        kept = {name: column for name, column in outputs.items() if column != self.predicted}
        return {"prediction": str(self.predicted), **kept, **({own: own} if own else {})}

    def _fall_back(self) -> Graph:
        from bigops.spark.ml_stages.probes import Outline, find_tensor_type
        from bigops.spark.ml_stages.stage_files import require_session

        outline = Outline.start(require_session(), self.example, self.labels)
        before = OutputColumns()
        made: dict[str, TensorType | None] = {}
        while True:
            start = count_uncompiled(self.steps)
            for step in self.steps[len(outline.stages) : start]:
                found = outline.add(step.stage)
                before.add_stage(found.reads, list(found.made), found.params)
                before.drop(found.dropped)
                made |= found.made
            types = self.types | {
                f.name: find_tensor_type(f) for f in outline.df.schema if f.name in made
            }
            example = None if self.example is None else outline.df
            try:
                compiled, outputs = self._compile(start, types, before, made, example)
                break
            except NotCompiled:
                continue
        if not outputs:
            raise ModelError("Nothing tells which columns it adds. Pass a DataFrame as example=.")
        first = self.steps[:start]
        stages = SparkStages(
            [step.stage.copy() for step in first],
            [step.title for step in first if step.reason],
            outline.list_written(),
            [
                f"{s.title}: {s.reason or 'it comes before a stage that runs in Spark'}"
                for s in first
            ],
            in_python=not all(is_sparks_own(step.stage) for step in first),
        )
        read = {name: _declare(name, tensor) for name, tensor in outline.inputs.items()}
        read |= {v.name: v for v in (compiled.inputs if compiled else ()) if v.name not in made}
        passed = {
            name: _declare(column, made.get(column))
            for name, column in outputs.items()
            if not (compiled and name in compiled.outputs)
        }
        graph = StagedGraph(stages, tuple(read.values()), list(outputs), passed, compiled)
        if outline.table is not None:
            stages.run(outline.table, {}, probe=self.example is not None)
        return graph


def _declare(name: str, tensor: TensorType | None) -> Input:
    """A column of a type that is not known, or is no tensor's, is shown as a number."""
    return Input(name, tensor.dtype, tensor.shape) if tensor else Input(name, "float64")


def _find_types(example: Any) -> dict[str, TensorType | None]:
    if example is None:
        return {}
    if not hasattr(example, "sparkSession"):
        raise ModelError("The example of a Spark ML model is a Spark DataFrame.")
    from bigops.spark.ml_stages.probes import find_tensor_type

    types = {field.name: find_tensor_type(field) for field in example.schema}
    if vectors := [name for name, kind in example.dtypes if kind == "vector"]:
        for row in example.head(EXAMPLE_ROWS):
            types |= {
                n: TensorType("float64", (len(row[n]),)) for n in vectors if row[n] is not None
            }
    return types
