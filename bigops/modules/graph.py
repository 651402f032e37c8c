"""Graphs: modules with named, typed inputs and named outputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from bigops.backends import accelerate
from bigops.core import tree, weights
from bigops.core.errors import GraphError
from bigops.core.function import Function, inline
from bigops.core.interpreter import without_bad_rows
from bigops.core.ir import Value
from bigops.core.leaves import Input, as_value
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.table import Table
from bigops.core.types import compatible
from bigops.driver.memory import MemoryDataset, shortcut, to_array
from bigops.driver.passes import Driver, needs_dataset, per_row
from bigops.driver.tracing import Trace, trace
from bigops.functional import ensure_shape
from bigops.modules.module import Module, as_activity
from bigops.planner.settings import Settings, SettingsByName
from bigops.transforms.regions import Options

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from typing_extensions import Unpack

Outputs = str | Sequence[str] | Mapping[str, str] | None


class Graph(Module):
    """What happens to one row, from named inputs to named outputs.

    An output is a value, or a Table of them, which is a struct column on Spark. `layers` names
    inner values that can be asked for as outputs. `metadata` is, by output, the JSON that its
    column carries on Spark. `missing` is the default of that option of `transform` and `run`.
    `keys` names the elements of vector inputs, so that a map or a dictionary can feed them: a key
    that a row lacks is 0, and the entry ``k: "text"`` counts as ``"k=text": 1``.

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
        missing: str | None = None,
        keys: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        if not isinstance(inputs, Sequence) or not all(isinstance(i, Input) for i in inputs):
            raise GraphError("A Graph's inputs are a list of bo.Input values.")
        names = [value.name for value in inputs]
        if len(set(names)) < len(names):
            raise GraphError(f"The input names {names} repeat. Give each input its own.")
        if not isinstance(outputs, Mapping) or not outputs or {type(n) for n in outputs} != {str}:
            raise GraphError('A Graph\'s outputs are a dictionary by name, such as {"y": y}.')
        self._signature = Signature(
            tuple(inputs),
            {name: as_activity(output) for name, output in outputs.items()},
            dict(layers or {}),
            {name: noted for name, noted in (metadata or {}).items() if name in outputs},
            missing,
            {name: np.asarray(items, object).tolist() for name, items in (keys or {}).items()},
        )
        self._signature.function  # noqa: B018 (An output that needs an unlisted input fails now.)

    @staticmethod
    def _of(signature: Signature) -> Graph:
        return Graph(
            signature.inputs,
            signature.outputs,
            layers=signature.layers,
            metadata=signature.metadata,
            missing=signature.missing,
            keys=signature.keys,
        )

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self._signature.inputs

    @property
    def outputs(self) -> Mapping[str, Any]:
        return MappingProxyType(self._signature.outputs)

    @property
    def layers(self) -> Mapping[str, Value]:
        return MappingProxyType(self._signature.layers)

    @property
    def metadata(self) -> Mapping[str, Mapping[str, Any]]:
        return MappingProxyType(self._signature.metadata)

    @property
    def parameters(self) -> dict[str, Any]:
        """The weights by name, as read-only arrays: of layers, Parameters and imported models.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float32", 3)
        >>> graph = bo.Graph([x], {"y": bo.nn.Linear(3, 2, name="head")(x)})
        >>> {name: array.shape for name, array in graph.parameters.items()}
        {'head.weight': (3, 2), 'head.bias': (2,)}
        """
        return weights.parameters(self._signature.to_parts()[0])

    @property
    def _function(self) -> Function:
        return self._signature.function

    def __repr__(self) -> str:
        def show(output: Any) -> str:
            return str(output.type) if isinstance(output, Value) else tree.outline(output)

        inputs = ", ".join(f"{value.name}: {value.type}" for value in self.inputs)
        return f"Graph({inputs} -> {', '.join(f'{n}: {show(o)}' for n, o in self.outputs.items())})"

    def _repr_svg_(self) -> str:
        """The steps as `run` and the Python workers take them. Notebooks show this."""
        from bigops.driver.drawing import Picture
        from bigops.driver.steps import Step, steps

        program = accelerate(per_row(self._signature), Options())
        return Picture(self.inputs, self.outputs, Step("graph", steps=steps(program))).svg()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_parts, self._signature.to_parts()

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
        outputs = {new: known[old] for old, new in renames.items()}
        metadata = {new: self.metadata[old] for old, new in renames.items() if old in self.metadata}
        return self._signature.once(
            ("select", *renames.items()),
            lambda: Graph._of(replace(self._signature, outputs=outputs, metadata=metadata)),
        )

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
        direct = self._signature.prepared.get(("shortcut", threads, device, on_error))
        if direct and (ready := direct(inputs)):
            return dict(zip(self.outputs, ready, strict=True))
        options = Options(threads, device)
        dataset = MemoryDataset(inputs, _row_count(self, inputs), on_error, options)
        program = self._signature.prepared.get((threads, device))
        if program is None:
            program = accelerate(per_row(self._signature, Driver(dataset)), options)
            if not needs_dataset(self._signature):
                self._signature.prepared[threads, device] = program
                if all(isinstance(output, Value) for output in self.outputs.values()):
                    self._signature.prepared["shortcut", threads, device, "raise"] = shortcut(
                        program
                    )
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
        missing: str | None = None,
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
        from bigops.spark.execute import transform

        settings = Settings(engine, on_error, layout, device, threads, missing)
        return transform(self.select(outputs)._signature, df, inputs, settings)

    def explain(
        self,
        df: DataFrame,
        inputs: Any = None,
        outputs: Outputs = None,
        **options: Unpack[SettingsByName],
    ) -> str:
        """The passes over `df`, the driver's decisions, and where each node runs and why.

        It takes the options of `transform`, and runs the passes that ``bo.rows`` values need.
        """
        from bigops.spark.explain import explain

        return explain(self.select(outputs)._signature, df, inputs, Settings(**options))

    def profile(
        self,
        df: DataFrame,
        inputs: Any = None,
        outputs: Outputs = None,
        **options: Unpack[SettingsByName],
    ) -> Any:
        """Run over `df` in the Python workers, and report time by region and rows by branch."""
        from bigops.spark.explain import profile

        return profile(self.select(outputs)._signature, df, inputs, Settings(**options))

    def trace(self, row: Any) -> Trace:
        """One row's values by layer, the branches that it took, and where a null or NaN arose.

        `row` is a dictionary by input name, a Spark Row, or a row of pandas.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> root = bo.sqrt(x - 5)
        >>> bo.Graph([x], {"y": 2 * root}, layers={"root": root}).trace({"x": 1})
        x = 1.0
        root = nan
        y = nan
        first NaN: sqrt in layer 'root'
        """
        return trace(self._signature, row)

    def freeze(
        self,
        df: DataFrame,
        inputs: Any = None,
        *,
        only: Any = None,
        **options: Unpack[SettingsByName],
    ) -> Graph:
        """A per-row graph, with the ``bo.rows`` values computed on `df` and branches decided.

        only: values, or names of outputs and layers. The dataset values that they depend on are
            fixed, and the others stay live.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> before, now = bo.rows.mean(x), bo.rows.mean(x)
        >>> graph = bo.Graph([x], {"centred": x - before, "shift": now - before})
        >>> graph.freeze(df, only=before).transform(later)  # doctest: +SKIP
        """
        from bigops.spark.dataset import freeze

        return Graph._of(freeze(self._signature, df, inputs, Settings(**options), only))

    def transform_files(
        self,
        spark: SparkSession,
        path: str | os.PathLike[str],
        keep: Sequence[str] = (),
        inputs: Any = None,
        outputs: Outputs = None,
        filesystem: Any = None,
        **options: Unpack[SettingsByName],
    ) -> DataFrame:
        """The columns `keep` plus the outputs, with the workers reading Parquet themselves.

        It takes the options of `transform`, and a pyarrow `filesystem`.
        """
        from bigops.spark.files import transform_files

        signature, settings = self.select(outputs)._signature, Settings(**options)
        return transform_files(
            signature, spark, os.fspath(path), keep, inputs, filesystem, settings
        )

    def udf(self, outputs: Outputs = None, **options: Unpack[SettingsByName]) -> Any:
        """An Arrow-backed UDF of the inputs in order. Several outputs make a struct."""
        from bigops.spark.udf import graph_udf

        return graph_udf(self.select(outputs)._signature, Settings(**options))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for ``bo.load``. An earlier file stays whole until this one is."""
        from bigops.formats.saved import save

        save(self._signature, path)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model whose first axis is the rows."""
        from bigops.formats.onnx_export import export_onnx

        export_onnx(self._signature, path)


def _from_parts(function: Function, names: Mapping[str, Any]) -> Graph:
    return Graph._of(Signature.from_parts(function, names))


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
