"""A graph as a UDF, for ``select`` and ``spark.udf.register``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.backends.jvm import JAVA_TYPES, JavaClass, generate
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.table import Table
from bigops.core.types import DTYPES, FLOAT
from bigops.data.feeds import Feed
from bigops.data.missing import null_is_nan
from bigops.planner.choice import choose, is_packed
from bigops.planner.settings import Settings
from bigops.runtime.driver import needs_dataset, per_row
from bigops.spark.columns.column_types import encode_column
from bigops.spark.columns.outputs import field_name
from bigops.spark.columns.schema import spark_type
from bigops.spark.jvm import application
from bigops.spark.plans import cluster_of
from bigops.spark.session import has_arrow_udf, is_connect, spark_version
from bigops.spark.udf.forms import Form, list_forms
from bigops.spark.udf.python_udf import PythonUdf, wrong_count
from bigops.transforms.composites import expand_composites

# Always null. From Spark 4, a filter that might raise stays above a join and above other filters.
# Spark does not fold a lambda, and so does not see that this one cannot.
_MIGHT_RAISE: Final = "transform(array(0), z -> IF(z = 0, NULL, raise_error('')))[0]"
_OTHER_TYPES: Final = (
    "This model's answer depends on its columns' types, which a UDF does not see in time. "
    "Use graph.specialise(df).udf(), or transform."
)


def graph_udf(graph: Signature, settings: Settings) -> Any:
    spark = SparkSession.active()
    if needs_dataset(graph):
        raise GraphError(
            "A UDF sees one row at a time, so bo.rows cannot be in it. Use graph.freeze(df).udf()."
        )
    if settings.engine == "catalyst" or settings.layout in ("vector", "map"):
        raise GraphError(
            "A UDF runs as Java or in Python, and returns arrays or packed tensors. Use transform."
        )
    if settings.engine == "arrow" and not has_arrow_udf(spark):
        raise GraphError('An Arrow UDF needs Spark 4.1. Use engine="auto", or transform.')
    if not is_connect(spark):
        application.extend_registration(GraphUdf, _register)
    # Packed results of two forms would differ in their dtype, with nothing to tell it.
    forms = list_forms(graph)[: 1 if settings.layout == "packed" else None]
    return GraphUdf([_compile_form(spark, form, settings) for form in forms])


def _compile_form(spark: SparkSession, form: Form, settings: Settings) -> _Call:
    graph = form.graph
    if spelled := [
        name for name, how in graph.encodings.items() if how in DTYPES and how != "string"
    ]:
        raise GraphError(
            f"How this model reads {spelled} depends on the columns' types, which a UDF does not "
            "see in time. Use transform."
        )
    outputs = Table(graph.outputs)
    lone = len(outputs) == 1 and settings.on_error == "raise"
    returned = outputs.values()[0] if lone else outputs
    returns: Any = _return_type(returned, settings.layout)
    if settings.on_error == "null":
        returns = st.StructType([*returns.fields, st.StructField(ERROR_COLUMN, st.StringType())])
    function, nan = per_row(graph), null_is_nan(graph, settings.missing)
    feeds = [Feed(v.name, v.type, nan=nan and v.dtype in FLOAT) for v in graph.inputs]
    packed = [is_packed(value.type, settings.layout) for value in function.results]
    python = PythonUdf(spark, function, feeds, packed, returns, settings)
    # A UDF is one expression, so a plan of several stages runs in Python as a whole.
    plan = choose(function, feeds, settings, cluster := cluster_of(spark))
    readable = feeds and all(feed.wanted.dtype in JAVA_TYPES for feed in feeds)
    if plan.in_python or cluster.no_jvm or not readable:
        return _Call(form, python)
    nesting = _describe_nesting(returned)
    generated = generate(
        expand_composites(function), feeds, packed, settings.on_error, nesting, returns.json()
    )
    try:
        application.install(spark, generated, returns)
    except application.JavaUnavailable:
        if settings.engine == "jvm":
            raise
        return _Call(form, python)
    return _Call(form, python, generated)


@dataclass(frozen=True)
class _Call:
    """One form of the graph, as the `generated` Java if there is any."""

    form: Form
    python: PythonUdf
    generated: JavaClass | None = None

    def apply(self, spark: SparkSession, given: Sequence[Column]) -> Column:
        encodings, columns = self.form.graph.encodings, list(given)
        for i, feed in enumerate(self.python.feeds):
            if feed.name in encodings:
                field = st.StructField(feed.name, st.NullType())
                columns[i], _ = encode_column(columns[i], field, encodings[feed.name])
        if not self.generated:
            return self.python.call(columns)
        parts = (part for i, column in enumerate(columns) for part in (F.lit(f"c{i}"), column))
        row, name = (
            F.named_struct(*parts),
            application.install(spark, self.generated, self.python.returns),
        )
        return F.call_function(name, row, F.typeof(row))


@dataclass(frozen=True)
class GraphUdf:
    """Called on columns, or registered for SQL, it is the first of `calls` that fits them.

    Anything else that PySpark asks of a UDF is answered by the same graph's plain Python UDF.
    """

    calls: Sequence[_Call]

    @property
    def returnType(self) -> st.DataType:
        return self.calls[0].python.returns

    @property
    def feeds(self) -> Sequence[Feed]:
        return self.calls[0].python.feeds

    def __call__(self, *columns: Column | str) -> Column:
        if len(columns) != len(self.feeds):
            raise GraphError(wrong_count(self.feeds, len(columns)))
        given = [F.col(column) if isinstance(column, str) else column for column in columns]
        return self.apply(SparkSession.active(), given)

    def apply(self, spark: SparkSession, columns: Sequence[Column]) -> Column:
        named = {feed.name: column for feed, column in zip(self.feeds, columns, strict=True)}
        result = F.raise_error(f"GraphError: {_OTHER_TYPES}")
        for call in reversed(self.calls):
            own, fits = call.apply(spark, columns), call.form.fits
            result = F.when(fits(named), own).otherwise(result) if fits else own
        return F.coalesce(result, F.expr(_MIGHT_RAISE)) if spark_version(spark) >= (4,) else result

    def plain(self) -> Any:
        """PySpark's own kind of UDF, which has no expression round it."""
        call = self.calls[0]
        if call.form.fits:
            raise GraphError(_OTHER_TYPES)
        if call.form.graph.encodings:
            raise GraphError("Spark has to convert this model's columns. Call the UDF on columns.")
        return call.python.plain

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.plain(), name)


def _register(spark: SparkSession, name: str, udf: GraphUdf) -> None:
    count = len(udf.feeds)
    body = udf.apply(spark, [F.col(f"c{i}") for i in range(count)])
    try:
        application.register(spark, name, body, count, wrong_count(udf.feeds, "{}"))
    except application.JavaUnavailable:
        spark.udf.register(name, udf.plain())


def _describe_nesting(output: Any) -> Any:
    return (
        None if isinstance(output, Value) else [_describe_nesting(item) for item in output.values()]
    )


def _return_type(output: Any, layout: str) -> st.DataType:
    if isinstance(output, Value):
        return spark_type(output.type, is_packed(output.type, layout))
    items = output.items()
    return st.StructType([st.StructField(field_name(k), _return_type(v, layout)) for k, v in items])
