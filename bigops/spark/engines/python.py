"""The two ways across to Python: Arrow arrays as they are, or pandas Series."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_schema, to_arrow_type

from bigops.planner import costs
from bigops.planner.engine import Engine, Work
from bigops.spark.columns.schema import map_elements, nest_type, unnest_type
from bigops.spark.columns.sources import Source
from bigops.spark.engines.calls import Call, evaluate_once
from bigops.spark.engines.worker import Job, job_for
from bigops.spark.session import has_arrow_udf
from bigops.spark.shipping import portable

Task = Callable[[Iterator[Any]], Iterator[Any]]
_NULL_ROW: Final = 1
_NULL_ELEMENT: Final = 2


def arrow_udf(spark: SparkSession, task: Task, returns: st.DataType) -> Any:
    """An iterator UDF whose `task` gets a tuple of Arrow arrays for each batch."""
    run = portable(spark, lambda batches: task(map(_as_tuple, batches)))

    def bigops(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        return run(batches)

    return F.arrow_udf(bigops, returns)  # type: ignore[call-overload]


def pandas_udf(spark: SparkSession, task: Task, returns: st.DataType) -> Any:
    """An iterator UDF whose `task` gets a tuple of Series for each batch."""
    import pandas as pd

    run = portable(spark, lambda batches: task(map(_as_tuple, batches)))

    def bigops(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.Series]:
        return run(batches)

    return F.pandas_udf(bigops, returns)  # type: ignore[call-overload]


def _as_tuple(batch: Any) -> tuple[Any, ...]:
    return batch if isinstance(batch, tuple) else (batch,)


@dataclass(frozen=True)
class PythonEngine(Engine):
    in_python = True

    def describe(self) -> str:
        return "in the Python workers"

    def price(self, work: Work) -> float:
        sent = zip(work.feeds, work.shares, strict=True)
        crossing = sum(costs.crossing_cost(feed) * share for feed, share in sent)
        crossing += sum(map(costs.crossing_cost, work.made))
        return costs.PYTHON.stage + costs.compute_cost(work.function, costs.PYTHON) + crossing


def _make_job(call: Call) -> tuple[Job, list[str]]:
    """What the workers run, and the SQL of its results."""
    readers = [source.reader for source in call.operands]
    job = job_for(call.spark, call.stage.function, readers, call.settings)
    return job, [f"{call.name}.{field.name}" for field in call.fields]


@dataclass(frozen=True)
class ArrowEngine(PythonEngine):
    name = "arrow"

    def apply(self, df: DataFrame, call: Call) -> tuple[DataFrame, list[str]]:
        job, results = _make_job(call)
        columns, fields = [source.column for source in call.operands], call.fields
        if not has_arrow_udf(call.spark):
            return _map_in_arrow(df, columns or [F.lit(True)], job, fields, call.name), results
        df, spacer = _add_spacer(df, call)
        udf = arrow_udf(call.spark, lambda batches: structs(job, batches, fields), fields)
        return evaluate_once(df, udf(*columns, spacer), call.name), results


@dataclass(frozen=True)
class PandasEngine(PythonEngine):
    name = "pandas"

    def apply(self, df: DataFrame, call: Call) -> tuple[DataFrame, list[str]]:
        job, results = _make_job(call)
        df, spacer = _add_spacer(df, call)
        column = _pandas_call(call.spark, call.operands, job, call.fields, spacer)
        results = [_with_nan(sql, f.dataType) for sql, f in zip(results, call.fields, strict=True)]
        return evaluate_once(df, column, call.name), results


def _add_spacer(df: DataFrame, call: Call) -> tuple[DataFrame, Column]:
    """A computed column, which puts a projection between a scan and the UDF.

    Spark would feed the UDF without generated code, which takes up to twice as long, and fails if
    the scan holds a vector.
    """
    spacer = f"isnull({call.operands[0].sql})" if call.operands else "true"
    return df.selectExpr("*", f"{spacer} AS {call.name}_spacer"), F.col(f"{call.name}_spacer")


def structs(
    job: Job, batches: Iterable[Sequence[pa.Array]], fields: st.StructType
) -> Iterator[pa.Array]:
    for arrays in job.outputs(batches, fields):
        yield pa.StructArray.from_arrays(arrays, fields=list(to_arrow_schema(fields)))


def _map_in_arrow(
    df: DataFrame, columns: Sequence[Column], job: Job, fields: st.StructType, name: str
) -> DataFrame:
    """Before PySpark 4.1, Arrow arrays are only to be had by sending every column through."""
    count = len(df.columns)

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            if len(batch):
                result = pa.concat_arrays(list(structs(job, [batch.columns[count:]], fields)))
                yield pa.RecordBatch.from_arrays([*batch.columns[:count], result], names)

    # mapInArrow looks each column up by name, and trips on dots and on names that repeat.
    fed = df.select("*", *columns).toDF(*(f"c{i}" for i in range(count + len(columns))))
    returns = st.StructType([*fed.schema.fields[:count], st.StructField(name, fields)])
    names = returns.names
    return fed.mapInArrow(portable(df.sparkSession, task), returns).toDF(*df.columns, name)


def _pandas_call(
    spark: SparkSession, sources: Sequence[Source], job: Job, fields: st.StructType, last: Column
) -> Column:
    """pandas turns null into NaN and long into double, so each column crosses without its nulls."""
    types = [(to_arrow_type(_as_sent(s)), to_arrow_type(s.data_type)) for s in sources]

    def task(batches: Iterator[Any]) -> Iterator[Any]:
        arrays = (
            [
                *(_from_series(*each) for each in zip(b[::2], b[1::2], types, strict=False)),
                pa.array(b[-1]),
            ]
            for b in batches
        )
        return (to_frame(results, fields.names) for results in job.outputs(arrays, fields))

    columns = [column for source in sources for column in _without_nulls(source)]
    call: Column = pandas_udf(spark, task, fields)(*columns, last)
    return call


def _as_sent(source: Source) -> st.DataType:
    """Strings go as bytes, since pandas fails on those that are not UTF-8."""
    element, depth = unnest_type(source.data_type)
    if source.reader.nan and not isinstance(element, st.FloatType):
        element = st.FloatType() if source.reader.wanted.dtype == "float32" else st.DoubleType()
    return nest_type(st.BinaryType() if isinstance(element, st.StringType) else element, depth)


def _without_nulls(source: Source) -> tuple[Column, Column]:
    """A column with no nulls at any depth, and what each row really held."""
    kind, depth = _as_sent(source), unnest_type(source.data_type)[1]
    if source.reader.found == "vector":
        column = source.column
        return F.coalesce(column, F.array().cast(kind)), column.isNull().cast("int")
    sql = f"CAST({source.sql} AS {kind.simpleString()})"
    sql = _with_nan(sql, kind) if source.reader.nan else sql

    def holds_null(item: str, depth: int) -> str:
        deeper = (
            f"exists({item}, n{depth} -> {holds_null(f'n{depth}', depth - 1)})"
            if depth
            else "false"
        )
        return f"(isnull({item}) OR {deeper})"

    state = f"IF(isnull({sql}), {_NULL_ROW}, IF({holds_null(sql, depth)}, {_NULL_ELEMENT}, 0))"
    blank = "array()" if depth else "'0'" if isinstance(kind, st.BinaryType) else "0"
    return F.expr(f"IF({state} = 0, {sql}, CAST({blank} AS {kind.simpleString()}))"), F.expr(state)


def _from_series(values: Any, state: Any, types: tuple[pa.DataType, pa.DataType]) -> pa.Array:
    sent, own = types
    array = pa.array(values.to_numpy(), sent, from_pandas=False)
    if state.any():
        # The extra last row is an array that holds a null, for the rows that had one.
        if pa.types.is_list(sent):
            array = pa.concat_arrays([array, pa.array([[None]], sent)])
        order = np.where(state == _NULL_ELEMENT, len(state), np.arange(len(state)))
        array = array.take(pa.array(order, mask=np.asarray(state == _NULL_ROW)))
    return array.view(own) if "string" in str(own) else array


def to_frame(arrays: Sequence[pa.Array], names: Sequence[str]) -> Any:
    import pandas as pd

    def series(array: pa.Array) -> Any:
        if pa.types.is_primitive(array.type):
            return pd.Series(pd.arrays.ArrowExtensionArray(array))  # Keeps NaN and null apart.
        return pd.Series(array.to_numpy(zero_copy_only=False), dtype=object)

    return pd.DataFrame(dict(zip(names, map(series, arrays), strict=True)))


def _with_nan(sql: str, data_type: st.DataType) -> str:
    """NaN for each null element of an array of floats. pandas returns NaN so, and takes it so."""
    element, depth = unnest_type(data_type)
    if not depth or not isinstance(element, st.FloatType | st.DoubleType):
        return sql
    nan = f"CAST('NaN' AS {element.simpleString()})"
    filled = map_elements(sql, depth, lambda item: f"coalesce({item}, {nan})")
    return f"CAST({filled} AS {data_type.simpleString()})"
