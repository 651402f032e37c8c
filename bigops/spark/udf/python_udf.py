"""A function as one Python UDF, which learns its columns' types in the worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_type

from bigops.core.errors import GraphError
from bigops.core.signature import Signature
from bigops.core.types import FLOAT, TEXT
from bigops.data.arrow import reader_for, zip_arrays
from bigops.data.column_types import find_types
from bigops.data.feeds import Feed
from bigops.data.missing import null_is_nan
from bigops.data.python_rows import to_arrow_rows
from bigops.data.rows import adapt_rows
from bigops.planner.choice import is_packed
from bigops.planner.settings import Settings
from bigops.spark.columns.outputs import zip_fields
from bigops.spark.columns.schema import map_elements, record_fields, unnest_type
from bigops.spark.engines.python import arrow_udf, pandas_udf, to_frame
from bigops.spark.engines.worker import Job, job_for, result_fields
from bigops.spark.session import has_arrow_udf


@dataclass(frozen=True)
class PythonUdf:
    spark: SparkSession
    graph: Signature
    returns: st.DataType
    settings: Settings

    def call(self, columns: Sequence[Column]) -> Column:
        """pandas takes null and NaN for one thing, so Spark tells them apart on both ways."""
        if not self._uses_pandas:
            result: Column = self.plain(*columns)
            return result
        flat = self._with_null_flags(*columns, *map(_holds_null, columns, self._task.feeds))
        results = (_restore_nan(flat[f.name], f.dataType) for f in self._task.fields)
        return nest_columns(results, self.returns)

    @cached_property
    def plain(self) -> Any:
        """PySpark's own UDF of the inputs alone. With pandas, it refuses what it cannot tell."""
        if not has_arrow_udf(self.spark):
            return pandas_udf(self.spark, self._task.plain_pandas, self.returns)
        return arrow_udf(self.spark, self._task.arrow, self.returns)

    @cached_property
    def _with_null_flags(self) -> Any:
        return pandas_udf(self.spark, self._task.flagged_pandas, self._task.fields)

    @cached_property
    def _uses_pandas(self) -> bool:
        return self.settings.engine == "pandas" or not has_arrow_udf(self.spark)

    @cached_property
    def _task(self) -> _Task:
        graph, settings = self.graph, self.settings
        job, nan = job_for(self.spark, graph, (), settings), null_is_nan(graph, settings.missing)
        feeds = [Feed(x.name, x.type, nan=nan and x.dtype in FLOAT) for x in graph.inputs]
        packed = [is_packed(value.type, settings.layout) for value in graph.function.results]
        fields = result_fields(graph.function, settings.on_error, packed)
        return _Task(job, feeds, fields, self.returns, nan, any(packed))


def wrong_count(graph: Signature, count: object) -> str:
    return f"The UDF takes the columns {[value.name for value in graph.inputs]}, but got {count}."


@dataclass(frozen=True)
class _Task:
    """What the worker runs. `fields` are the flat results, which `returns` nests."""

    job: Job
    feeds: Sequence[Feed]
    fields: st.StructType
    returns: Any
    nan: bool
    is_packed: bool

    def arrow(self, batches: Iterator[Sequence[pa.Array]]) -> Iterator[pa.Array]:
        for arrays in batches:
            for flat in self._results(self._check_count(arrays)):
                yield _nest_arrays(iter(flat), to_arrow_type(self.returns))

    def flagged_pandas(self, batches: Iterator[Sequence[Any]]) -> Iterator[Any]:
        for batch in batches:
            arrays = list(map(_from_pandas, self.feeds, batch, batch[len(self.feeds) :]))
            yield from (to_frame(flat, self.fields.names) for flat in self._results(arrays))

    def plain_pandas(self, batches: Iterator[Sequence[Any]]) -> Iterator[Any]:
        for batch in batches:
            for feed, series in zip(self.feeds, self._check_count(batch), strict=True):
                if feed.wanted.dtype in FLOAT and not feed.nan:
                    _refuse_nan(pa.array(series.to_numpy(), from_pandas=False), repr(feed.name))
            for flat in self._results(list(map(_from_pandas, self.feeds, batch))):
                for array in flat:
                    _refuse_nan(array, "a result")
                whole = _nest_arrays(iter(flat), to_arrow_type(self.returns))
                if isinstance(self.returns, st.StructType):
                    yield to_frame(whole.flatten(), self.returns.names)
                else:
                    yield to_frame([whole], ["result"])["result"]

    def _check_count(self, columns: Sequence[Any]) -> Sequence[Any]:
        if len(columns) != len(self.feeds):
            raise GraphError(wrong_count(self.job.open_graph(), len(columns)))
        return columns

    def _results(self, arrays: Sequence[pa.Array]) -> Iterator[list[pa.Array]]:
        graph = usual = self.job.open_graph()
        columns, job = dict(zip((x.name for x in graph.inputs), arrays, strict=True)), self.job
        if graph.specialiser:
            job = replace(job, types=tuple(find_types(columns).items()))
            graph = job.open_graph()
        types = [[value.dtype for value in each.function.results] for each in (graph, usual)]
        if self.is_packed and types[0] != types[1]:
            raise GraphError(
                "For columns of these types, the packed results would have another dtype than the "
                "UDF says. Use graph.specialise(df).udf(), or transform."
            )
        readers, arrays = [], []
        for x in graph.inputs:
            array = pa.nulls(len(columns[x.name]))
            if x in graph.function.used:
                array = to_arrow_rows(adapt_rows(graph, x, columns[x.name]), x.dtype)
            readers.append(reader_for(x.name, array.type, x.type, self.nan))
            arrays.append(array)
        return replace(job, readers=tuple(readers)).outputs([arrays], self.fields)


def _holds_null(column: Column, feed: Feed) -> Column:
    """Whether the row's NaNs in pandas are nulls. A row that has both is bad anyway."""
    if feed.nan or feed.wanted.dtype in TEXT or not feed.wanted.ndim:
        return column.isNull()
    # Nothing else looks inside a column whose type is not known yet.
    return F.coalesce(column.cast("string").contains("null"), F.lit(True))


def _from_pandas(feed: Feed, series: Any, holds_null: Any = None) -> pa.Array:
    values = series.to_numpy()
    if values.dtype.kind == "M":
        raise GraphError(
            f"pandas lost the time zone of {feed.name!r}. Use transform, or PySpark 4.1 or later."
        )
    if values.dtype == object and any(hasattr(cell, "toArray") for cell in values):
        return to_arrow_rows(values, feed.wanted.dtype)
    array = pa.array(values, from_pandas=True)
    if holds_null is not None and pa.types.is_floating(_elements(array).type):
        both = pa.concat_arrays([pa.array(values, array.type, from_pandas=False), array])
        array = both.take(np.arange(len(array)) + len(array) * holds_null.to_numpy(bool))
    elements = _elements(array)
    # Beside a null, longs arrive as doubles.
    maybe_rounded = feed.wanted.dtype in ("int64", "uint64") and elements.type == pa.float64()
    if maybe_rounded and (np.abs(elements.drop_null().to_numpy()) >= 2**53).any():
        raise GraphError(
            f"pandas rounded the large integers of {feed.name!r}. Use transform, which is exact."
        )
    return array


def _elements(array: pa.Array) -> pa.Array:
    while pa.types.is_list(array.type):
        array = array.flatten()
    return array


def _refuse_nan(array: pa.Array, name: str) -> None:
    if (
        pa.types.is_floating((elements := _elements(array)).type)
        and pc.any(pc.is_nan(elements)).as_py()
    ):
        raise GraphError(
            f"pandas cannot tell null from NaN in {name}. Use transform or graph.register, or "
            "call graph.udf() itself on columns."
        )


def _restore_nan(column: Column, kind: st.DataType) -> Column:
    """NaN for each null element of an array of floats, which is how pandas returns it."""
    element, depth = unnest_type(kind)
    if not depth or not isinstance(element, st.FloatType | st.DoubleType):
        return column
    nan = F.lit(float("nan")).cast(element)
    return map_elements(column, depth, lambda item: F.coalesce(item, nan)).cast(kind)


def nest_columns(flat: Iterator[Column], kind: st.DataType) -> Column:
    if fields := record_fields(kind):
        return zip_fields([next(flat) for _ in fields], kind)
    if not isinstance(kind, st.StructType):
        return next(flat)
    pairs = ((F.lit(field.name), nest_columns(flat, field.dataType)) for field in kind)
    return F.named_struct(*(part for pair in pairs for part in pair))


def _nest_arrays(flat: Iterator[pa.Array], kind: pa.DataType) -> pa.Array:
    if pa.types.is_list(kind) and pa.types.is_struct(kind.value_type):
        return zip_arrays([next(flat) for _ in kind.value_type], kind)
    if not pa.types.is_struct(kind):
        return next(flat)
    arrays = [_nest_arrays(flat, field.type) for field in kind]
    return pa.StructArray.from_arrays(arrays, fields=list(kind))
