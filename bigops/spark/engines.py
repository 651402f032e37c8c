"""The two ways across to Python: Arrow arrays as they are, or pandas Series."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_schema, to_arrow_type

from bigops.spark.schema import unnested
from bigops.spark.session import HAS_ARROW_UDF
from bigops.spark.shipping import portable
from bigops.spark.sources import Source
from bigops.spark.worker import Job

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


def through_python(
    df: DataFrame,
    sources: Sequence[Source],
    job: Job,
    fields: st.StructType,
    engine: str,
    name: str,
) -> tuple[DataFrame, list[Column]]:
    """`df` with the temporary column `name`, and the job's results as columns of that frame."""
    spark, columns = df.sparkSession, [source.column for source in sources] or [F.lit(True)]
    results = [F.col(f"{name}.{field.name}") for field in fields]
    if engine == "pandas":
        call = _pandas_call(spark, sources, job, fields)
        results = [_with_nan(column, f.dataType) for column, f in zip(results, fields, strict=True)]
    elif HAS_ARROW_UDF:
        if stored := [source.column for source in sources if source.stored]:
            # Spark feeds a UDF straight from a scan without generated code, which takes up to
            # twice as long. Any computed column puts a compiled projection between the two.
            df = df.select("*", stored[0].isNull().alias(spacer := f"{name}_spacer"))
            columns.append(F.col(spacer))
        call = arrow_udf(spark, lambda batches: structs(job, batches, fields), fields)(*columns)
    else:
        return _mapped(df, columns, job, fields, name), results
    return evaluated_once(df, call, name), results


def evaluated_once(df: DataFrame, column: Column, name: str) -> DataFrame:
    """`df` plus `column`. A later filter on it is not pushed below it, to compute it again."""
    return df.select("*", F.explode(F.array(column)).alias(name))


def structs(
    job: Job, batches: Iterable[Sequence[pa.Array]], fields: st.StructType
) -> Iterator[pa.Array]:
    for arrays in job.outputs(batches, fields):
        yield pa.StructArray.from_arrays(arrays, fields=list(to_arrow_schema(fields)))


def _mapped(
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
    spark: SparkSession, sources: Sequence[Source], job: Job, fields: st.StructType
) -> Column:
    """pandas turns null into NaN and long into double, so each column crosses without its nulls."""
    types = [to_arrow_type(source.data_type) for source in sources]

    def task(batches: Iterator[Any]) -> Iterator[Any]:
        arrays = (
            [_from_series(*each) for each in zip(b[::2], b[1::2], types, strict=False)]
            or [pa.array(b[0])]
            for b in batches
        )
        return (to_frame(results, fields.names) for results in job.outputs(arrays, fields))

    columns = [column for source in sources for column in _without_nulls(source)]
    call: Column = pandas_udf(spark, task, fields)(*(columns or [F.lit(True)]))
    return call


def _without_nulls(source: Source) -> tuple[Column, Column]:
    """A column with no nulls at any depth, and what each row really held."""
    column, depth = source.column, unnested(source.data_type)[1]

    def holds_null(item: Column, depth: int) -> Column:
        deeper = (
            F.exists(item, lambda inner: holds_null(inner, depth - 1)) if depth else F.lit(False)
        )
        return item.isNull() | deeper

    state = F.when(column.isNull(), _NULL_ROW).when(holds_null(column, depth), _NULL_ELEMENT)
    blank = F.array() if depth else F.lit("0" if isinstance(source.data_type, st.BinaryType) else 0)
    return F.when(state.isNull(), column).otherwise(blank.cast(source.data_type)), state.otherwise(
        0
    )


def _from_series(values: Any, state: Any, arrow_type: pa.DataType) -> pa.Array:
    array = pa.array(values.to_numpy(), arrow_type, from_pandas=False)
    if not state.any():
        return array
    # The extra last row is an array that holds a null, for the rows that had one.
    if pa.types.is_list(arrow_type):
        array = pa.concat_arrays([array, pa.array([[None]], arrow_type)])
    order = np.where(state == _NULL_ELEMENT, len(state), np.arange(len(state)))
    return array.take(pa.array(order, mask=np.asarray(state == _NULL_ROW)))


def to_frame(arrays: Sequence[pa.Array], names: Sequence[str]) -> Any:
    import pandas as pd

    def series(array: pa.Array) -> Any:
        if pa.types.is_primitive(array.type):
            return pd.Series(pd.arrays.ArrowExtensionArray(array))  # Keeps NaN and null apart.
        return pd.Series(array.to_numpy(zero_copy_only=False), dtype=object)

    return pd.DataFrame(dict(zip(names, map(series, arrays), strict=True)))


def _with_nan(column: Column, data_type: st.DataType) -> Column:
    """Inside an array pandas returns NaN as null, and no result has a real null there."""
    element, depth = unnested(data_type)

    def restored(item: Column, depth: int) -> Column:
        if depth:
            return F.transform(item, lambda inner: restored(inner, depth - 1))
        return F.coalesce(item, F.lit(float("nan")).cast(element))

    if not depth or not isinstance(element, st.FloatType | st.DoubleType):
        return column
    return restored(column, depth).cast(data_type)
