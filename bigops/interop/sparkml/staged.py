"""The graph of a pipeline whose first stages run in Spark, as their own `transform`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import Input, constant
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.formats.saved import save
from bigops.modules import Graph
from bigops.modules.graph import Outputs
from bigops.planner.settings import Settings
from bigops.storage.pickles import pickle_code, unpickle_code

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from bigops.spark.ml_stages.execute import StagedRows


@dataclass
class SparkStages:
    """The first three fields are those of `ml_stages.running.Stages`.

    transformers: after `load`, their pickle, as only a running session can open it.
    reasons: for each stage, why it runs in Spark.
    in_python: some are not Spark's own, and have not yet been seen to keep rows apart.
    """

    transformers: Sequence[Any] | bytes
    titles: Sequence[str]
    written: Sequence[str]
    reasons: Sequence[str]
    in_python: bool

    def run(self, df: DataFrame, inputs: Mapping[str, Any], probe: bool = True) -> StagedRows:
        from bigops.spark.ml_stages.execute import Stages, run_stages
        from bigops.spark.ml_stages.probes import check_rows_apart

        if isinstance(self.transformers, bytes):
            self.transformers = list(unpickle_code(self.transformers))
        staged = run_stages(Stages(self.transformers, self.titles, self.written), df, inputs)
        if probe and self.in_python and not df.isStreaming:
            self.in_python = not check_rows_apart(staged)
        return staged

    def _make_portable(self) -> Sequence[Any] | bytes:
        from bigops.spark.ml_stages.stage_files import PortableStage

        held = self.transformers
        return held if isinstance(held, bytes) else list(map(PortableStage, held))

    def pickle_transformers(self) -> SparkStages:
        held = self._make_portable()
        return replace(self, transformers=held if isinstance(held, bytes) else pickle_code(held))

    def __reduce__(self) -> tuple[Any, ...]:
        others = self.titles, self.written, self.reasons, self.in_python
        return SparkStages, (self._make_portable(), *others)


class StagedGraph(Graph):
    """It works on DataFrames alone. Whatever needs it as one function gets an error that says so.

    passed: the outputs that the `stages` make, each as the Input that would read its column.
    compiled: the stages after those, if they add an output.
    """

    def __init__(
        self,
        stages: SparkStages,
        inputs: tuple[Input, ...],
        names: Sequence[str],
        passed: Mapping[str, Input],
        compiled: Graph | None,
    ) -> None:
        self.stages, self._inputs, self._names = stages, inputs, names
        self._passed, self.compiled = passed, compiled

    @property
    def _signature(self) -> Signature:  # type: ignore[override]
        raise GraphError(
            f"Spark itself runs {' and '.join(self.stages.titles)} of this model, so it needs a "
            "DataFrame: only transform, explain, select and save work. To use it in any other way, "
            "import the stages after those alone."
        )

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self._inputs

    @property
    def outputs(self) -> Mapping[str, Any]:
        known = {**self._passed, **(self.compiled.outputs if self.compiled else {})}
        return MappingProxyType({name: known[name] for name in self._names})

    @property
    def layers(self) -> Mapping[str, Value]:
        return self.compiled.layers if self.compiled else {}

    @property
    def metadata(self) -> Mapping[str, Mapping[str, Any]]:
        return self.compiled.metadata if self.compiled else {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StagedGraph, (self.stages, self._inputs, self._names, self._passed, self.compiled)

    def _repr_svg_(self) -> Any:
        return None  # A notebook then shows the text.

    def select(self, outputs: Outputs) -> StagedGraph:
        if outputs is None:
            return self
        names = [outputs] if isinstance(outputs, str) else outputs
        renames = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
        Signature((), self.outputs, self.layers).select(renames)  # It checks the names.
        passed = {new: self._passed[old] for old, new in renames.items() if old in self._passed}
        own = {old: new for old, new in renames.items() if old not in self._passed}
        compiled = self.compiled.select(own) if self.compiled and own else None
        return StagedGraph(self.stages, self._inputs, list(renames.values()), passed, compiled)

    def specialise(self, rows: Any, inputs: Any = None) -> Graph:
        return self  # Its compiled part meets the columns only after the stages have run.

    def _run_stages(self, df: DataFrame, inputs: Any) -> StagedRows:
        if not hasattr(df, "sparkSession"):
            raise GraphError(f"Expected a Spark DataFrame, not {type(df).__name__}.")
        if inputs is not None and not isinstance(inputs, Mapping):
            raise GraphError('Give the inputs by name, as in inputs={"input name": "column name"}.')
        return self.stages.run(df, inputs or {})

    def transform(
        self,
        df: DataFrame,
        inputs: Any = None,
        outputs: Outputs = None,
        engine: str = "auto",
        on_error: str = "raise",
        layout: str = "array",
        **more: Any,
    ) -> DataFrame:
        from bigops.spark.columns.outputs import check_replaced
        from bigops.spark.columns.schema import is_vector

        options: Any = {"on_error": on_error, "layout": layout, **more}
        Settings(engine, **options)
        graph, staged = self.select(outputs), self._run_stages(df, inputs)
        if outputs is None:
            check_replaced(
                self._outline(), df, {n: c for n, c in (inputs or {}).items() if n in self.outputs}
            )
        scored, columns = staged.result, {name: v.name for name, v in graph._passed.items()}
        helpers = {name: staged.name_helper(i) for i, name in enumerate(graph.outputs)}
        types = {field.name: field.dataType for field in scored.schema}
        # Any other column stays as Spark made it. A vector takes the layout of every tensor.
        if vectors := {
            n: graph._passed[n] for n, c in columns.items() if c in types and is_vector(types[c])
        }:
            read = {v.name: Input(v.name, "float64", v.shape or (None,)) for v in vectors.values()}
            same = Graph(
                list(read.values()), {helpers[n]: read[v.name] for n, v in vectors.items()}
            )
            scored = same.transform(scored, **options)
            columns |= {name: helpers[name] for name in vectors}
        if graph.compiled:
            renames = {name: helpers[name] for name in graph.compiled.outputs}
            scored = graph.compiled.transform(scored, None, renames, engine, **options)
            columns |= renames
        ordered = {name: columns[name] for name in graph.outputs}
        return staged.attach_outputs(scored, ordered, on_error == "null")

    def _outline(self) -> Signature:
        """Enough to tell which output is made from the column of its own name."""
        own = {value.name: value for value in self._inputs if value.name in self.outputs}
        outputs = {name: own.get(name, constant(0, "int64")) for name in self.outputs}
        return Signature(tuple(own.values()), outputs)

    def explain(
        self, df: DataFrame, inputs: Any = None, outputs: Outputs = None, **options: Any
    ) -> str:
        compiled, staged = self.select(outputs).compiled, self._run_stages(df, inputs)
        lines = ["First, these stages run as Spark's own transform"]
        lines += (f"  {reason}" for reason in self.stages.reasons)
        if not staged.one_for_one:
            lines.append("  They may drop or move rows, so a join and a sort put those back")
        return "\n".join(
            [*lines, *([compiled.explain(staged.result, **options)] if compiled else ())]
        )

    def transform_files(
        self,
        spark: Any,
        path: str | os.PathLike[str],
        keep: Sequence[str] = (),
        inputs: Any = None,
        outputs: Outputs = None,
        **options: Any,
    ) -> DataFrame:
        from bigops.spark.columns.names import exact_column
        from bigops.spark.files import read_parquet

        scored = self.transform(read_parquet(spark, os.fspath(path)), inputs, outputs, **options)
        keep = [keep] if isinstance(keep, str) else keep
        errors = [ERROR_COLUMN] if options.get("on_error") == "null" else []
        return scored.select(
            *map(exact_column, dict.fromkeys([*keep, *self.select(outputs).outputs, *errors]))
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        stages = self.stages.pickle_transformers()
        whole = StagedGraph(stages, self._inputs, self._names, self._passed, self.compiled)
        save(self._outline().with_specialiser(PickledGraph(whole)), path)


@dataclass(frozen=True)
class PickledGraph:
    """It takes the place of a specialiser in a saved graph, as that is pickled."""

    staged_graph: StagedGraph

    def __call__(self, types: Mapping[str, str]) -> Signature:
        return self.staged_graph._signature

    def tabulate(self) -> None:
        return None
