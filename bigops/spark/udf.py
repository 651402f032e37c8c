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
from bigops.core.feed import Feed
from bigops.core.ir import Value
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.table import Table
from bigops.core.types import FLOAT
from bigops.driver.missing import null_is_nan
from bigops.driver.passes import needs_dataset, per_row
from bigops.planner.choice import choose, is_packed
from bigops.planner.settings import Settings
from bigops.spark import java
from bigops.spark.outputs import field_name
from bigops.spark.planning import cluster_of
from bigops.spark.python_udf import PythonUdf, wrong_count
from bigops.spark.schema import spark_type
from bigops.spark.session import has_arrow_udf, is_connect, spark_version
from bigops.transforms.composites import expanded

# Always null. From Spark 4, a filter that might raise stays above a join and above other filters.
# Spark does not fold a lambda, and so does not see that this one cannot.
_MIGHT_RAISE: Final = "transform(array(0), z -> IF(z = 0, NULL, raise_error('')))[0]"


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
    if not is_connect(spark):
        java.extend_registration(GraphUdf, _register)
    # A UDF is one expression, so a plan of several stages runs in Python as a whole.
    plan = choose(function, feeds, settings, cluster := cluster_of(spark))
    readable = feeds and all(feed.wanted.dtype in JAVA_TYPES for feed in feeds)
    if plan.in_python or cluster.no_jvm or not readable:
        return GraphUdf(python)
    nesting = _nesting(returned)
    generated = generate(
        expanded(function), feeds, packed, settings.on_error, nesting, returns.json()
    )
    try:
        java.install(spark, generated, returns)
    except java.JavaUnavailable:
        if settings.engine == "jvm":
            raise
        return GraphUdf(python)
    return GraphUdf(python, generated)


@dataclass(frozen=True)
class GraphUdf:
    """Called on columns, or registered for SQL, it is the `generated` Java if there is any.

    Anything else that PySpark asks of a UDF is answered by the same graph's plain Python UDF.
    """

    python: PythonUdf
    generated: JavaClass | None = None

    @property
    def returnType(self) -> st.DataType:
        return self.python.returns

    def __call__(self, *columns: Column | str) -> Column:
        if len(columns) != len(self.python.feeds):
            raise GraphError(wrong_count(self.python.feeds, len(columns)))
        given = [F.col(column) if isinstance(column, str) else column for column in columns]
        return self.call(SparkSession.active(), given)

    def call(self, spark: SparkSession, columns: Sequence[Column]) -> Column:
        if self.generated:
            parts = (part for i, column in enumerate(columns) for part in (F.lit(f"c{i}"), column))
            row, name = F.named_struct(*parts), java.install(spark, self.generated, self.returnType)
            result = F.call_function(name, row, F.typeof(row))
        else:
            result = self.python.call(columns)
        return F.coalesce(result, F.expr(_MIGHT_RAISE)) if spark_version(spark) >= (4,) else result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.python.plain, name)


def _register(spark: SparkSession, name: str, udf: GraphUdf) -> None:
    feeds = udf.python.feeds
    call = udf.call(spark, [F.col(f"c{i}") for i in range(len(feeds))])
    try:
        java.register(spark, name, call, len(feeds), wrong_count(feeds, "{}"))
    except java.JavaUnavailable:
        spark.udf.register(name, udf.python.plain)


def _nesting(output: Any) -> Any:
    return None if isinstance(output, Value) else [_nesting(item) for item in output.values()]


def _return_type(output: Any, layout: str) -> st.DataType:
    if isinstance(output, Value):
        return spark_type(output.type, is_packed(output.type, layout))
    items = output.items()
    return st.StructType([st.StructField(field_name(k), _return_type(v, layout)) for k, v in items])
