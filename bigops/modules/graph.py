"""Graphs: modules with named, typed inputs and named outputs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from bigops.backends import accelerate
from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.function import Function, Rule, inline
from bigops.core.interpreter import without_bad_rows
from bigops.core.ir import Value
from bigops.core.leaves import Input, as_value
from bigops.core.table import Table
from bigops.core.types import compatible
from bigops.driver.memory import MemoryDataset, shortcut, to_array
from bigops.driver.passes import Driver
from bigops.functional import ensure_shape
from bigops.modules.module import Module, as_activity
from bigops.primitives.dataset import reduces_rows
from bigops.transforms.regions import Options
from bigops.transforms.simplify import simplify

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

ERROR_COLUMN: Final = "_error"
Outputs = str | Sequence[str] | Mapping[str, str] | None


class Graph(Module):
    """What happens to one row, from named inputs to named outputs.

    An output is a value, or a Table of them, which is a struct column on Spark. `layers` names
    inner values that can be asked for as outputs. `metadata` is, by output, the JSON that its
    column carries on Spark.

    >>> import bigops as bo
    >>> x = bo.Input("x", "int64")
    >>> bo.Graph([x], {"y": x + 1}).run({"x": [1, None, 3]})["y"].tolist()
    [2, None, 4]
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        outputs: Mapping[str, Any],
        *,
        layers: Mapping[str, Value] | None = None,
        metadata: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        if not isinstance(inputs, Sequence) or not all(isinstance(i, Input) for i in inputs):
            raise GraphError("A Graph's inputs are a list of bo.Input values.")
        names = [value.name for value in inputs]
        if len(set(names)) < len(names):
            raise GraphError(f"The input names {names} repeat. Give each input its own.")
        if not isinstance(outputs, Mapping) or not outputs or {type(n) for n in outputs} != {str}:
            raise GraphError('A Graph\'s outputs are a dictionary by name, such as {"y": y}.')
        self.inputs: tuple[Input, ...] = tuple(inputs)
        self.outputs = MappingProxyType({name: as_activity(out) for name, out in outputs.items()})
        self.layers = MappingProxyType(dict(layers or {}))
        self.metadata = MappingProxyType(
            {k: v for k, v in (metadata or {}).items() if k in outputs}
        )
        self._function = Function(self.inputs, tuple(tree.leaves(dict(self.outputs))))
        self._needs_dataset = any(map(reduces_rows, self._function.nodes))
        self._prepared: dict[Any, Any] = {}  # What each way of running made of the graph.

    def __repr__(self) -> str:
        def show(output: Any) -> str:
            return str(output.type) if isinstance(output, Value) else tree.outline(output)

        inputs = ", ".join(f"{value.name}: {value.type}" for value in self.inputs)
        return f"Graph({inputs} -> {', '.join(f'{n}: {show(o)}' for n, o in self.outputs.items())})"

    def _repr_svg_(self) -> str:
        """The steps as `run` and the Python workers take them. Notebooks show this."""
        from bigops.driver.drawing import Picture
        from bigops.driver.steps import Step, steps

        program = accelerate(self._per_row(None), Options())
        return Picture(self.inputs, self.outputs, Step("graph", steps=steps(program))).svg()

    def __reduce__(self) -> tuple[Any, ...]:
        return from_parts, to_parts(self)

    def apply(self, input: Any) -> Any:
        """The output, or a Table of the outputs by name. Inputs come in order or by name."""
        entries = input if isinstance(input, Table) else Table([input])
        names = [value.name for value in self.inputs]
        args = [entries.get(name, entries.get(i)) for i, name in enumerate(names, 1)]
        if len(entries) != len(names) or not all(isinstance(arg, Value) for arg in args):
            raise GraphError(f"takes the tensors {names}, but got {tree.outline(input)}.")
        args = [_argument(arg, param) for arg, param in zip(args, self.inputs, strict=True)]
        results = tree.refill(Table(self.outputs), inline(self._function, args))
        return results.values()[0] if len(results) == 1 else results

    def _per_row(self, driver: Driver | None) -> Function:
        """The simplified function. Only a graph that needs the dataset needs a `driver`."""
        if driver and self._needs_dataset:
            return driver.resolve(self._function)
        if "simplified" not in self._prepared:
            self._prepared["simplified"] = simplify(self._function)
        simplified: Function = self._prepared["simplified"]
        return simplified

    def select(self, outputs: Outputs) -> Graph:
        """The graph with these outputs or inner layers only. A mapping also renames them."""
        if outputs is None:
            return self
        names = [outputs] if isinstance(outputs, str) else outputs
        renames = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
        known = {**self.layers, **self.outputs}
        if unknown := [name for name in renames if name not in known]:
            raise GraphError(
                f"The graph has no output {unknown[0]!r}. Its outputs are {list(self.outputs)}. "
                'To rename one, pass outputs={"old name": "new name"}.'
            )
        if len(set(renames.values())) < len(renames):
            raise GraphError(f"The output names {list(renames.values())} repeat.")
        key = ("select", *renames.items())
        if key not in self._prepared:
            self._prepared[key] = Graph(
                self.inputs,
                {new: known[old] for old, new in renames.items()},
                layers=self.layers,
                metadata={
                    new: self.metadata[old] for old, new in renames.items() if old in self.metadata
                },
            )
        selected: Graph = self._prepared[key]
        return selected

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Outputs = None,
        *,
        on_error: str = "raise",
        device: str = "cpu",
        threads: int | None = None,
    ) -> dict[str, Any]:
        """Run on rows in memory, rows first. The given rows are the dataset.

        Nulls go in as ``None`` or masked rows, and come out masked. Ragged rows go in as a list,
        and come out as an array of arrays.
        """
        if outputs is not None:
            return self.select(outputs).run(
                inputs, on_error=on_error, device=device, threads=threads
            )
        direct = self._prepared.get(("shortcut", threads, device, on_error))
        if direct and (ready := direct(inputs)):
            return dict(zip(self.outputs, ready, strict=True))
        options = Options(threads, device)
        dataset = MemoryDataset(inputs, _row_count(self, inputs), on_error, options)
        program = self._prepared.get((threads, device))
        if program is None:
            program = accelerate(self._per_row(Driver(dataset)), options)
            if not self._needs_dataset:
                self._prepared[threads, device] = program
                if all(isinstance(output, Value) for output in self.outputs.values()):
                    self._prepared["shortcut", threads, device, "raise"] = shortcut(program)
        results, batch = dataset.run(program)
        arrays = list(inputs.values())
        for column, value in zip(without_bad_rows(results, batch), program.results, strict=True):
            arrays.append(to_array(column, value.type, batch.size, arrays))
        made = iter(arrays[len(inputs) :])
        found = {
            name: next(made) if isinstance(output, Value) else tree.refill(output, made)
            for name, output in self.outputs.items()
        }
        if batch.errors is not None:
            found[ERROR_COLUMN] = np.array([batch.errors.get(i) for i in range(batch.size)], object)
        return found

    def transform(  # type: ignore[override]
        self,
        df: DataFrame,
        inputs: Mapping[str, Any] | Sequence[Any] | None = None,
        outputs: Outputs = None,
        engine: str = "auto",
        on_error: str = "raise",
        layout: str = "array",
        *,
        device: str = "cpu",
        threads: int | None = None,
    ) -> DataFrame:
        """`df` plus a column for each output.

        inputs: the column, by name or as a Column, of each input that has another name. A list of
            scalar columns is gathered into one tensor.
        outputs: picks outputs or inner layers, and renames them if it is a mapping.
        engine: ``"auto"``, ``"catalyst"``, ``"arrow"`` or ``"pandas"``. All give the same results.
        on_error: ``"raise"``, or ``"null"`` for null outputs and a message in ``_error``.
        layout: tensors come out as ``"array"``, ``"packed"``, ``"vector"`` or, by label, ``"map"``.
        threads: for each task. The default is ``spark.task.cpus``.
        """
        from bigops.spark.placement import Settings
        from bigops.spark.plan import plan

        settings = Settings(engine, on_error, layout, device, threads)
        return plan(self.select(outputs), df, inputs, settings).result()

    def explain(
        self, df: DataFrame, inputs: Any = None, outputs: Outputs = None, **options: Any
    ) -> str:
        """The passes over `df`, the driver's decisions, and where each node runs and why.

        It takes the options of `transform`, and runs the passes that ``bo.rows`` values need.
        """
        from bigops.spark.explain import explain

        return explain(self.select(outputs), df, inputs, **options)

    def profile(
        self, df: DataFrame, inputs: Any = None, outputs: Outputs = None, **options: Any
    ) -> Any:
        """Run over `df` in the Python workers, and report time by region and rows by branch."""
        from bigops.spark.explain import profile

        return profile(self.select(outputs), df, inputs, **options)

    def freeze(self, df: DataFrame, inputs: Any = None, **options: Any) -> Graph:
        """A per-row graph, with the ``bo.rows`` values computed on `df` and branches decided."""
        from bigops.spark.plan import freeze

        return freeze(self, df, inputs, **options)

    def transform_files(
        self,
        spark: SparkSession,
        path: str | os.PathLike[str],
        keep: Sequence[str] = (),
        **options: Any,
    ) -> DataFrame:
        """The columns `keep` plus the outputs, with the workers reading Parquet themselves.

        It takes the options of `transform`, and a pyarrow `filesystem`.
        """
        from bigops.spark.files import transform_files

        return transform_files(self, spark, os.fspath(path), keep, **options)

    def udf(self, outputs: Outputs = None, **options: Any) -> Any:
        """An Arrow-backed UDF of the inputs in order. Several outputs make a struct."""
        from bigops.spark.udf import graph_udf

        return graph_udf(self.select(outputs), **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for ``bo.load``. An earlier file stays whole until this one is."""
        from bigops.interop.saved import save

        save(self, path)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model whose first axis is the rows."""
        from bigops.interop.onnx_export import export_onnx

        export_onnx(self, path)


def _argument(arg: Value, param: Input) -> Value:
    value = as_value(arg, param.dtype)
    if value.dtype != param.dtype or not compatible(value.shape, param.shape):
        raise GraphError(
            f"the input {param.name!r} takes {param.type}, not {value.type}. Cast or reshape it."
        )
    sizes = zip(param.shape, value.shape, strict=True)
    return ensure_shape(value, tuple(found if size is None else size for size, found in sizes))


def _row_count(graph: Graph, inputs: Mapping[str, Any]) -> int:
    used = graph._function.used
    if missing := [p.name for p in graph.inputs if p.name not in inputs and p in used]:
        raise GraphError(f"run needs the inputs {missing}, but got only {list(inputs)}.")
    try:
        counts = {p.name: len(inputs[p.name]) for p in graph.inputs if p.name in inputs}
    except TypeError:
        raise GraphError("run takes rows first. Wrap one row in a list, or use forward.") from None
    if len(set(counts.values())) > 1:
        raise GraphError(f"The inputs must have the same number of rows, but have {counts}.")
    return next(iter(counts.values()), 1)


def to_parts(graph: Graph) -> tuple[Function, dict[str, Any]]:
    """A graph as one function, of its outputs and then its layers, and a description in JSON."""

    def nesting(output: Any) -> Any:
        return None if isinstance(output, Value) else [[k, nesting(v)] for k, v in output.items()]

    names = {
        "inputs": [value.name for value in graph.inputs],
        "outputs": nesting(graph.outputs),
        "layers": list(graph.layers),
        "metadata": {name: dict(entries) for name, entries in graph.metadata.items()},
    }
    return graph._function.returning([*graph._function.results, *graph.layers.values()]), names


def from_parts(
    function: Function, names: Mapping[str, Any], rules: Callable[[], Rule] | None = None
) -> Graph:
    """The inverse of `to_parts`. `rules` are as in `inline`."""
    pairs = zip(names["inputs"], function.params, strict=True)
    inputs = [Input(name, param.dtype, param.shape) for name, param in pairs]
    results = iter(inline(function, inputs, rules))

    def filled(nesting: Any) -> Any:
        return next(results) if nesting is None else Table({k: filled(v) for k, v in nesting})

    outputs = dict(filled(names["outputs"]).items())
    layers = dict(zip(names["layers"], results, strict=True))
    metadata = {name: {**entries} for name, entries in names["metadata"].items()}
    return Graph(inputs, outputs, layers=layers, metadata=metadata)
