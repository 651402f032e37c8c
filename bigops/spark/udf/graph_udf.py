"""A graph as a column expression, and as a function of SQL."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Final

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.backends.jvm import JavaClass, can_read, generate
from bigops.core.errors import GATE_ADVICE, GraphError
from bigops.core.ir import Value
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.table import Records, Table
from bigops.core.types import DTYPES, FLOAT
from bigops.data.feeds import Feed
from bigops.data.missing import null_is_nan
from bigops.planner.choice import choose, is_packed
from bigops.planner.settings import Settings
from bigops.runtime.driver import needs_dataset, per_row
from bigops.spark.columns.column_types import encode_column
from bigops.spark.columns.outputs import field_name, list_leaves, records_type
from bigops.spark.columns.schema import record_fields, spark_type
from bigops.spark.engines.cluster import Cluster, list_engines
from bigops.spark.engines.jvm import JvmEngine
from bigops.spark.jvm import application
from bigops.spark.session import has_arrow_udf, spark_version
from bigops.spark.udf.forms import Form, list_forms
from bigops.spark.udf.python_udf import PythonUdf, nest_columns, wrong_count
from bigops.transforms.composites import expand_composites

# Always null. From Spark 4, a filter that might raise stays above a join and above other filters.
# Spark does not fold a lambda, and so does not see that this one cannot.
_MIGHT_RAISE: Final = "transform(array(0), z -> IF(z = 0, NULL, raise_error('')))[0]"


def graph_udf(session: SparkSession | None, graph: Signature, settings: Settings) -> GraphUdf:
    spark = session or SparkSession.active()
    if graph.specialiser and not graph.inputs:
        raise GraphError(
            "This model does not record its columns, so a UDF cannot tell which it is given. "
            "Make the UDF of graph.specialise(df)."
        )
    if needs_dataset(graph):
        raise GraphError(
            "A UDF sees one row at a time, so bo.rows cannot be in it. Use graph.freeze(df).udf()."
            + GATE_ADVICE
        )
    if settings.engine == "catalyst" or settings.layout in ("vector", "map"):
        raise GraphError(
            "A UDF runs as Java or in Python, and returns arrays or packed tensors. Use transform."
        )
    if settings.engine == "arrow" and not has_arrow_udf(spark):
        raise GraphError('An Arrow UDF needs Spark 4.1. Use engine="auto", or transform.')
    python = PythonUdf(spark, graph, _find_return_type(graph, settings), settings)
    # Packed results of two forms would differ in their dtype, with nothing to tell it.
    forms = list_forms(graph)[: 1 if settings.layout == "packed" else None]
    compiled = (_compile_form(spark, form, settings) for form in forms)
    return GraphUdf(python, list(filter(None, compiled)))


def _list_results(graph: Signature, settings: Settings) -> Any:
    lone = len(graph.outputs) == 1 and settings.on_error == "raise"
    return next(iter(graph.outputs.values())) if lone else Table(graph.outputs)


def _find_return_type(graph: Signature, settings: Settings) -> st.DataType:
    returns: Any = _return_type(_list_results(graph, settings), settings.layout)
    if settings.on_error == "raise":
        return returns
    return st.StructType([*returns.fields, st.StructField(ERROR_COLUMN, st.StringType())])


def _compile_form(spark: SparkSession, form: Form, settings: Settings) -> _JavaCall | None:
    """None if Python is to run it. A UDF is one expression, so it cannot have several stages."""
    graph = form.graph
    function, nan = per_row(graph), null_is_nan(graph, settings.missing)
    feeds = [Feed(v.name, v.type, nan=nan and v.dtype in FLOAT) for v in graph.inputs]
    engines = list_engines(Cluster.of(spark), settings)
    # Only a worker sees the types that say how a number is spelled, or the entries of a map.
    if not feeds or graph.keys or set(graph.encodings.values()) & (set(DTYPES) - {"string"}):
        return None
    java = tuple(engine for engine in engines.inside if isinstance(engine, JvmEngine))
    if not java or not (all(map(can_read, feeds)) or engines.request):
        return None
    stage, *others = choose(function, feeds, settings.layout, replace(engines, inside=java)).stages
    if others or not isinstance(engine := stage.engine, JvmEngine):
        return None
    function, nesting = (
        expand_composites(function),
        _describe_nesting(_list_results(graph, settings)),
    )
    batched = engine.list_batch_nodes(function)
    generated = generate(function, feeds, stage.packed, settings.on_error, nesting, batched)
    call = _JavaCall(form, generated, _find_return_type(graph, settings))
    try:
        application.install(spark, generated, _unzip_type(call.returns))
    except application.JavaUnavailable:
        if engines.request:
            raise
        return None
    return call


@dataclass(frozen=True)
class _JavaCall:
    form: Form
    generated: JavaClass
    returns: st.DataType

    def apply(self, spark: SparkSession, given: Sequence[Column]) -> Column:
        encodings, columns = self.form.graph.encodings, list(given)
        for i, value in enumerate(self.form.graph.inputs):
            if value not in self.form.graph.function.used:
                columns[i] = F.lit(None)
            elif value.name in encodings:
                field = st.StructField(value.name, st.NullType())
                columns[i], _ = encode_column(columns[i], field, encodings[value.name])
        parts = (part for i, column in enumerate(columns) for part in (F.lit(f"c{i}"), column))
        unzipped = _unzip_type(self.returns)
        name = application.install(spark, self.generated, unzipped, lasting=True)
        result = F.call_function(name, F.named_struct(*parts))
        if unzipped == self.returns:
            return result
        # As a lambda's argument, the call runs once for all the fields.
        return F.transform(
            F.array(result), lambda r: nest_columns(iter(list_leaves(r, unzipped)), self.returns)
        )[0]


def _unzip_type(kind: st.DataType) -> st.DataType:
    """What Java returns for it: a struct of arrays in place of each array of structs."""
    if not isinstance(kind, st.StructType):
        return st.StructType(fields) if (fields := record_fields(kind)) else kind
    return st.StructType([st.StructField(f.name, _unzip_type(f.dataType)) for f in kind])


@dataclass(frozen=True)
class GraphUdf:
    """Called on columns, it is the first of `calls` that fits their types, and else `python`.

    To ``spark.udf.register`` and the rest of PySpark, it is that plain Python UDF.
    """

    python: PythonUdf
    calls: Sequence[_JavaCall]

    @property
    def returnType(self) -> st.DataType:
        return self.python.returns

    def __call__(self, *columns: Column | str) -> Column:
        if len(columns) != len(self.python.graph.inputs):
            raise GraphError(wrong_count(self.python.graph, len(columns)))
        given = [F.col(column) if isinstance(column, str) else column for column in columns]
        return self._apply(SparkSession.active(), given)

    def _apply(self, spark: SparkSession, columns: Sequence[Column]) -> Column:
        named = {x.name: c for x, c in zip(self.python.graph.inputs, columns, strict=True)}
        if self.calls and not self.calls[0].form.fits:
            result = self.calls[0].apply(spark, columns)
        else:  # Spark folds the tests of types away, and so Python is not started in vain.
            result = self.python.call(columns)
            for call in reversed(self.calls):
                assert call.form.fits
                result = F.when(call.form.fits(named), call.apply(spark, columns)).otherwise(result)
        return F.coalesce(result, F.expr(_MIGHT_RAISE)) if spark_version(spark) >= (4,) else result

    def register(self, spark: SparkSession, name: str) -> None:
        graph = self.python.graph
        if not application.refusal(spark):
            body = self._apply(spark, [F.col(f"c{i}") for i in range(len(graph.inputs))])
            with suppress(application.JavaUnavailable):
                application.register(spark, name, body, len(graph.inputs), wrong_count(graph, "{}"))
                return
        spark.udf.register(name, self.python.plain)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.python.plain, name)


def _describe_nesting(output: Any) -> Any:
    return (
        None if isinstance(output, Value) else [_describe_nesting(item) for item in output.values()]
    )


def _return_type(output: Any, layout: str) -> st.DataType:
    if isinstance(output, Value):
        return spark_type(output.type, is_packed(output.type, layout))
    if isinstance(output, Records):
        return records_type(output, layout)
    items = output.items()
    return st.StructType([st.StructField(field_name(k), _return_type(v, layout)) for k, v in items])
