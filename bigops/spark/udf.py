"""A graph as a UDF, for ``select`` and ``spark.udf.register``."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_type

from bigops.backends.jvm import JAVA_TYPES, JavaClass, generate
from bigops.core.errors import GraphError
from bigops.core.feed import Feed
from bigops.core.function import Function
from bigops.core.ir import Value
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.table import Table
from bigops.core.types import FLOAT
from bigops.driver.missing import null_is_nan
from bigops.driver.passes import needs_dataset, per_row
from bigops.planner.choice import choose, is_packed
from bigops.planner.settings import Settings
from bigops.spark import java
from bigops.spark.codec import reader_for_arrow
from bigops.spark.engines import arrow_udf, pandas_udf, to_frame
from bigops.spark.outputs import field_name
from bigops.spark.planning import cluster_of
from bigops.spark.schema import spark_type
from bigops.spark.session import has_arrow_udf
from bigops.spark.worker import job_for, result_fields
from bigops.transforms.composites import expanded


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
    function, nan = per_row(graph), null_is_nan(graph, settings.missing, has_nulls=True)
    feeds = [Feed(v.name, v.type, nan=nan and v.dtype in FLOAT) for v in graph.inputs]
    packed = [is_packed(value.type, settings.layout) for value in function.results]

    def in_python() -> Any:
        return _python_udf(spark, function, feeds, packed, returns, settings)

    # A UDF is one expression, so a plan of several stages runs in Python as a whole.
    plan = choose(function, feeds, settings, cluster := cluster_of(spark))
    readable = feeds and all(feed.wanted.dtype in JAVA_TYPES for feed in feeds)
    if plan.in_python or cluster.no_jvm or not readable:
        return in_python()
    nesting = _nesting(returned)
    generated = generate(
        expanded(function), feeds, packed, settings.on_error, nesting, returns.json()
    )
    try:
        java.install(spark, generated, returns)
    except java.JavaUnavailable:
        if settings.engine == "jvm":
            raise
        return in_python()
    java.extend_registration(JavaUdf, _register)
    return JavaUdf(generated, returns, functools.cache(in_python))


@dataclass(frozen=True)
class JavaUdf:
    """Called on columns, or registered for SQL, it is generated Java.

    Anything else that PySpark asks of a UDF is answered by the same graph's Python UDF.
    """

    generated: JavaClass
    returnType: st.DataType
    python: Callable[[], Any]

    def __call__(self, *columns: Column | str) -> Column:
        given = (F.col(column) if isinstance(column, str) else column for column in columns)
        row = F.struct(*(column.alias(f"c{i}") for i, column in enumerate(given)))
        name = java.install(SparkSession.active(), self.generated, self.returnType)
        return F.call_function(name, row, F.typeof(row))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.python(), name)


def _register(spark: SparkSession, name: str, udf: JavaUdf) -> None:
    java.register(spark, name, java.install(spark, udf.generated, udf.returnType))


def _nesting(output: Any) -> Any:
    return None if isinstance(output, Value) else [_nesting(item) for item in output.values()]


def _python_udf(
    spark: SparkSession,
    function: Function,
    feeds: Sequence[Feed],
    packed: Sequence[bool],
    returns: Any,
    settings: Settings,
) -> Any:
    job = job_for(spark, function, (), settings)
    fields = result_fields(function, settings.on_error, packed)
    inputs = [(feed.name, feed.wanted) for feed in feeds]

    def results(batches: Iterator[Sequence[pa.Array]]) -> Iterator[pa.Array]:
        for arrays in batches:
            if len(arrays) != len(inputs):
                names = [name for name, _ in inputs]
                raise GraphError(f"The UDF takes the columns {names}, but got {len(arrays)}.")
            readers = (
                reader_for_arrow(feed.name, array.type, feed.wanted, feed.nan)
                for feed, array in zip(feeds, arrays, strict=True)
            )
            for flat in replace(job, readers=tuple(readers)).outputs([arrays], fields):
                yield _nested(iter(flat), to_arrow_type(returns))

    def pandas_results(batches: Iterator[Any]) -> Iterator[Any]:
        arrays = (list(map(_from_pandas, b, itertools.cycle(inputs))) for b in batches)
        for array in results(arrays):
            if isinstance(returns, st.StructType):
                yield to_frame(array.flatten(), returns.names)
            else:
                yield to_frame([array], ["result"])["result"]

    if settings.engine != "pandas" and has_arrow_udf(spark):
        return arrow_udf(spark, results, returns)
    return pandas_udf(spark, pandas_results, returns)


def _return_type(output: Any, layout: str) -> st.DataType:
    if isinstance(output, Value):
        return spark_type(output.type, is_packed(output.type, layout))
    items = output.items()
    return st.StructType([st.StructField(field_name(k), _return_type(v, layout)) for k, v in items])


def _nested(flat: Iterator[pa.Array], arrow_type: pa.DataType) -> pa.Array:
    if not pa.types.is_struct(arrow_type):
        return next(flat)
    arrays = [_nested(flat, field.type) for field in arrow_type]
    return pa.StructArray.from_arrays(arrays, fields=list(arrow_type))


def _from_pandas(series: Any, wanted: Any) -> pa.Array:
    """A bare pandas UDF cannot tell null from NaN, and gets longs beside a null as doubles."""
    name, tensor = wanted
    array = elements = pa.array(series.to_numpy(), from_pandas=True)
    while pa.types.is_list(elements.type):
        elements = elements.flatten()
    maybe_rounded = tensor.dtype == "int64" and elements.type == pa.float64()
    if maybe_rounded and (np.abs(elements.drop_null().to_numpy()) >= 2**53).any():
        raise GraphError(
            f"pandas rounded the large integers of {name!r}. Use transform, which is exact."
        )
    return array
