"""A graph as a UDF, for ``select`` and ``spark.udf.register``."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_type

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.table import Table
from bigops.driver.passes import needs_dataset, per_row
from bigops.planner.settings import Settings
from bigops.spark.codec import reader_for_arrow
from bigops.spark.engines import arrow_udf, pandas_udf, to_frame
from bigops.spark.outputs import field_name
from bigops.spark.placement import python_engine
from bigops.spark.schema import spark_type
from bigops.spark.worker import job_for, result_fields


def graph_udf(graph: Signature, settings: Settings) -> Any:
    spark = SparkSession.active()
    if needs_dataset(graph):
        raise GraphError(
            "A UDF sees one row at a time, so bo.rows cannot be in it. Use graph.freeze(df).udf()."
        )
    if settings.engine == "catalyst" or settings.layout in ("vector", "map"):
        raise GraphError(
            "A UDF runs in Python and returns arrays or packed tensors. Use transform."
        )
    function = per_row(graph)
    job = job_for(spark, function, (), settings)
    fields = result_fields(function, settings.on_error, settings.layout)
    outputs = Table(graph.outputs)
    lone = len(outputs) == 1 and settings.on_error == "raise"
    returns: Any = _return_type(outputs.values()[0] if lone else outputs, settings.layout)
    if settings.on_error == "null":
        returns = st.StructType([*returns.fields, st.StructField(ERROR_COLUMN, st.StringType())])
    inputs = [(value.name, value.type) for value in graph.inputs]

    def results(batches: Iterator[Sequence[pa.Array]]) -> Iterator[pa.Array]:
        for arrays in batches:
            if len(arrays) != len(inputs):
                names = [name for name, _ in inputs]
                raise GraphError(f"The UDF takes the columns {names}, but got {len(arrays)}.")
            readers = (
                reader_for_arrow(n, a.type, t) for (n, t), a in zip(inputs, arrays, strict=True)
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

    if python_engine(settings) == "arrow":
        return arrow_udf(spark, results, returns)
    return pandas_udf(spark, pandas_results, returns)


def _return_type(output: Any, layout: str) -> st.DataType:
    if isinstance(output, Value):
        return spark_type(output.type, layout)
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
