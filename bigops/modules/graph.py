"""Graphs: modules with named, typed inputs and named outputs."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.function import Function, inline
from bigops.core.ir import Value
from bigops.core.leaves import Input, as_value
from bigops.core.signature import Signature
from bigops.core.table import Table
from bigops.core.types import compatible
from bigops.data.column_types import find_types
from bigops.data.rows import to_columns
from bigops.explain.picture import Picture, shown_types
from bigops.explain.trace import Trace, trace
from bigops.functional import ensure_shape
from bigops.modules.module import Module, as_activity
from bigops.modules.state import StateArray, list_weights
from bigops.planner.settings import Settings, SettingsByName
from bigops.runtime.compiled import CompiledGraph
from bigops.runtime.memory import run_graph
from bigops.transforms.regions import Options
from bigops.transforms.specialise import derive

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
        missing: str = "null",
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
        graph = Graph(signature.inputs, signature.outputs)
        whole = replace(signature, outputs=graph._signature.outputs)
        graph._signature = whole.with_specialiser(signature.specialiser)
        return graph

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
        return list_weights(self._signature.to_parts()[0])

    def state_dict(self) -> dict[str, Any]:
        """Copies of `parameters`, which an imported PyTorch module's ``load_state_dict`` takes.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> float(bo.Graph([x], {"y": bo.Parameter(2.0, name="slope") * x}).state_dict()["slope"])
        2.0
        """
        return {name: array.copy().view(StateArray) for name, array in self.parameters.items()}

    @property
    def _function(self) -> Function:
        return self._signature.function

    def __repr__(self) -> str:
        inputs = ", ".join(f"{value.name}: {value.type}" for value in self.inputs)
        return f"Graph({inputs} -> {', '.join(map(': '.join, shown_types(self.outputs).items()))})"

    def _repr_svg_(self) -> str | None:
        """The plan on columns of the inputs' own types. Notebooks show this."""
        if importlib.util.find_spec("pyspark") is None:
            return None
        from bigops.spark.inspection import outline

        return Picture(self.inputs, self.outputs, outline(self._signature)).svg()

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph._of, (self._signature,)

    def apply(self, input: Any) -> Any:
        """What calling the graph gives: its output, or a Table of its outputs by name.

        The inputs come in order, or in a Table by name.

        >>> import bigops as bo
        >>> a, b = bo.Input("a", "int64"), bo.Input("b", "int64")
        >>> graph = bo.Graph([a, b], {"gap": a - b})
        >>> int(bo.evaluate(graph(bo.T(b=1, a=5))))
        4
        """
        entries = input if isinstance(input, Table) else Table([input])
        names = [value.name for value in self.inputs]
        args = [entries.get(name, entries.get(i)) for i, name in enumerate(names, 1)]
        if len(entries) != len(names) or not all(isinstance(arg, Value) for arg in args):
            raise GraphError(f"takes the tensors {names}, but got {tree.outline(input)}.")
        args = [_argument(arg, param) for arg, param in zip(args, self.inputs, strict=True)]
        results = tree.refill(Table(self.outputs), inline(self._function, args))
        return results.values()[0] if len(results) == 1 else results

    def select(self, outputs: Outputs) -> Graph:
        """The graph with these outputs or inner layers only. A mapping also renames them.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> graph = bo.Graph([x], {"y": 2 * x})
        >>> graph.select({"y": "twice"})
        Graph(x: float64[] -> twice: float64[])
        """
        if outputs is None:
            return self
        names = [outputs] if isinstance(outputs, str) else outputs
        renames = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
        change = partial(Signature.select, renames=renames)
        return self._signature.once(
            ("select", *renames.items()), lambda: Graph._of(derive(self._signature, change))
        )

    def specialise(self, rows: Any, inputs: Any = None) -> Graph:
        """An imported model's graph for the types of these columns. Any other graph as it is.

        `rows` is a DataFrame, or rows as `run` takes them. `run` and `transform` do this by
        themselves. Call it before an export, which never sees the columns. It starts no job.

        >>> import bigops as bo, numpy as np
        >>> from sklearn.preprocessing import StandardScaler
        >>> graph = bo.import_model(StandardScaler().fit([[0.0], [3.0]]))
        >>> graph.specialise({"features": np.zeros((1, 1), "float32")})
        Graph(features: float32[1] -> transformed: float64[1])
        """
        if (specialiser := self._signature.specialiser) is None:
            return self
        if hasattr(rows, "sparkSession"):
            from bigops.spark.columns.column_types import find_types as find_spark_types

            types = find_spark_types(self._signature, rows, inputs)
        else:
            types = find_types(to_columns(rows), self.inputs)
        form = specialiser(types)
        return form.once(("graph", *form.encodings.items()), lambda: Graph._of(form))

    def _fit_to(self, rows: Any, inputs: Any, outputs: Outputs) -> Signature:
        return self.specialise(rows, inputs).select(outputs)._signature

    def run(
        self,
        inputs: Any,
        outputs: Outputs = None,
        *,
        on_error: str = "raise",
        device: str = "cpu",
        threads: int | None = None,
        missing: str | None = None,
    ) -> dict[str, Any]:
        """Run on rows in memory, rows first. The given rows are the dataset.

        `inputs` is a dictionary of arrays or lists, a pandas DataFrame, an Arrow table or a list
        of records. Nulls go in as ``None`` or masked rows, and come out masked. Ragged rows go in
        as a list, and come out as an array of arrays. The options are those of `transform`.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> bo.Graph([x], {"y": bo.isnan(x)}).run({"x": [1, None]}, missing="nan")["y"].tolist()
        [False, True]
        """
        inputs = to_columns(inputs)
        signature = self._fit_to(inputs, None, outputs)
        return run_graph(signature, inputs, on_error, Options(threads, device), missing)

    def compile(
        self,
        example: Any = None,
        outputs: Outputs = None,
        *,
        on_error: str = "raise",
        device: str = "cpu",
        threads: int = 1,
        missing: str | None = None,
    ) -> CompiledGraph:
        """A function like `run`, for a service: it is quick on a few rows, and safe in threads.

        All compiling is done when it returns. An imported model's answer depends on its columns'
        types, so give it an `example` of the rows that will come, unless they are of its inputs'.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> score = bo.Graph([x], {"y": 2 * x}).compile()
        >>> score([{"x": 1.5}])["y"].tolist()
        [3.0]
        """
        options = Options(threads, device, eager=True)
        return CompiledGraph(self.select(outputs)._signature, example, on_error, options, missing)

    def transform(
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
        engine: ``"auto"``, ``"catalyst"``, ``"jvm"``, ``"arrow"`` or ``"pandas"``. All give the
            same results.
        on_error: ``"raise"``, or ``"null"`` for null outputs and a message in ``_error``.
        layout: tensors come out as ``"array"``, ``"packed"``, ``"vector"`` or, by label, ``"map"``.
        threads: for each task. The default is ``spark.task.cpus``.
        missing: ``"nan"`` reads a null that feeds a float input as NaN, and ``"null"`` does not.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> graph = bo.Graph([x], {"y": 2 * x})
        >>> df = spark.createDataFrame([(1.5,), (None,)], "price double")
        >>> graph.transform(df, inputs={"x": "price"}, outputs={"y": "twice"}).collect()
        [Row(price=1.5, twice=3.0), Row(price=None, twice=None)]
        """
        from bigops.spark.columns.outputs import check_replaced
        from bigops.spark.execute import transform

        settings = Settings(engine, on_error, layout, device, threads, missing)
        signature = self._fit_to(df, inputs, outputs)
        if outputs is None:
            check_replaced(signature, df, inputs)
        return transform(signature, df, inputs, settings)

    def explain(
        self,
        df: DataFrame,
        inputs: Any = None,
        outputs: Outputs = None,
        *,
        verbose: bool = False,
        **options: Unpack[SettingsByName],
    ) -> str:
        """The passes over `df`, the driver's decisions, and where each output is computed and why.

        It takes the options of `transform`, and runs the passes that ``bo.rows`` values need.
        `verbose` lists every name and node.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> graph = bo.Graph([x], {"y": 2 * x})
        >>> "catalyst" in graph.explain(spark.range(3), inputs={"x": "id"}).lower()
        True
        """
        from bigops.spark.inspection import explain

        return explain(self._fit_to(df, inputs, outputs), df, inputs, Settings.of(options), verbose)

    def profile(
        self,
        df: DataFrame,
        inputs: Any = None,
        outputs: Outputs = None,
        **options: Unpack[SettingsByName],
    ) -> Any:
        """Run the plan over `df`, and report the time of each stage and the rows of each branch.

        It reads `df` once for its columns, and twice for each stage.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> graph = bo.Graph([x], {"y": 2 * x})
        >>> report = graph.profile(spark.range(3), inputs={"x": "id"})
        >>> report.svg().startswith("<svg")  # print(report) gives the same as text.
        True
        """
        from bigops.spark.inspection import profile

        return profile(self._fit_to(df, inputs, outputs), df, inputs, Settings.of(options))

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
        >>> x = bo.Input("id", "float64")
        >>> before, now = bo.rows.mean(x), bo.rows.mean(x)
        >>> graph = bo.Graph([x], {"centred": x - before, "shift": now - before})
        >>> frozen = graph.freeze(spark.range(5), only=before)  # The mean of 0 to 4 stays.
        >>> frozen.transform(spark.range(10, 13)).first()
        Row(id=10, centred=8.0, shift=9.0)
        """
        from bigops.spark.reduce.dataset import freeze

        return Graph._of(
            freeze(self._fit_to(df, inputs, None), df, inputs, Settings.of(options), only)
        )

    def transform_files(
        self,
        spark: SparkSession,
        path: str | os.PathLike[str],
        keep: Sequence[str] = (),
        inputs: Any = None,
        outputs: Outputs = None,
        **options: Unpack[SettingsByName],
    ) -> DataFrame:
        """The columns `keep` plus the outputs, from a folder of Parquet, Delta or Iceberg.

        It takes the options of `transform`. All passes read one version of a table.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> graph = bo.Graph([x], {"y": 2 * x})
        >>> import os
        >>> path = os.path.abspath("rows.parquet")
        >>> spark.sql("SELECT 7 AS id, 1.5D AS x").write.parquet(path)
        >>> graph.transform_files(spark, path, keep=["id"]).collect()
        [Row(id=7, y=3.0)]
        """
        from bigops.spark.columns.outputs import check_replaced
        from bigops.spark.files import read_parquet, transform_keeping

        settings, df = Settings.of(options), read_parquet(spark, os.fspath(path))
        signature, keep = (
            self._fit_to(df, inputs, outputs),
            [keep] if isinstance(keep, str) else keep,
        )
        if outputs is None:
            check_replaced(signature, df, inputs, keep)
        return transform_keeping(signature, df, keep, inputs, settings)

    def udf(self, outputs: Outputs = None, **options: Unpack[SettingsByName]) -> Any:
        """A UDF of the inputs in order. Several outputs make a struct.

        Called on columns, it is Java where it can be. ``spark.udf.register`` makes it a Python UDF,
        so prefer `register`.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> graph = bo.Graph([x], {"y": 2 * x})
        >>> spark.range(3, 4).select(graph.udf()("id").alias("y")).first()
        Row(y=6.0)
        """
        from bigops.spark.udf.graph_udf import graph_udf

        return graph_udf(None, self.select(outputs)._signature, Settings.of(options))

    def register(
        self,
        spark: SparkSession,
        name: str,
        output: Outputs = None,
        **options: Unpack[SettingsByName],
    ) -> None:
        """Make the graph a function of this session's SQL, in Java where it can be.

        It takes the inputs in order, and gives `output`, or a struct of several.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> bo.Graph([x], {"y": 2 * x}).register(spark, "twice")
        >>> spark.sql("SELECT twice(1.5D) AS y").first()
        Row(y=3.0)
        """
        from bigops.spark.udf.graph_udf import graph_udf

        graph_udf(spark, self.select(output)._signature, Settings.of(options)).register(spark, name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph as one file, which ``bo.load`` opens.

        With a Spark session running, `path` may be any URI that Spark reaches. A file that is
        there already is replaced only once the new one is written in full.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> graph = bo.Graph([x], {"y": 2 * x})
        >>> graph.save("twice.bigops")
        >>> bo.load("twice.bigops").run({"x": [4]})["y"].tolist()
        [8.0]
        """
        from bigops.formats.saved import save

        save(self._signature, path)

    def export_onnx(self, path: str | os.PathLike[str], *, never_null: Sequence[str] = ()) -> None:
        """Write an ONNX model whose first axis is the rows, to a path or URI as `save` does.

        An input that no output reads, such as the label of a frozen graph, is left out.
        NaN in a float input stands for a null. `never_null` names inputs that no caller leaves
        missing, whose `fill_null` may be left out.

        >>> import bigops as bo
        >>> x = bo.Input("x", "float64")
        >>> graph = bo.Graph([x], {"y": 2 * x})
        >>> graph.export_onnx("twice.onnx")
        >>> bo.load("twice.onnx")
        Graph(x: float64[] -> y: float64[])
        """
        from bigops.formats.onnx_export import export_onnx

        export_onnx(self._signature, path, never_null)


def _argument(arg: Value, param: Input) -> Value:
    value = as_value(arg, param.dtype)
    if value.dtype != param.dtype or not compatible(value.shape, param.shape):
        raise GraphError(
            f"the input {param.name!r} takes {param.type}, not {value.type}. Cast or reshape it."
        )
    sizes = zip(param.shape, value.shape, strict=True)
    return ensure_shape(value, tuple(found if size is None else size for size, found in sizes))
