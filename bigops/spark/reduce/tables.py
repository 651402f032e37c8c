"""Reductions by key as a DataFrame with a row for each key, which the driver need not hold."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_schema

from bigops.core.aggregator import Rows
from bigops.core.interpreter import Batch
from bigops.core.types import TensorType, numpy_dtype
from bigops.data.arrow import Reader, to_arrow
from bigops.primitives.dataset.keyed import ByKey, KeyTable, key_order
from bigops.spark.columns.schema import spark_type
from bigops.spark.reduce.aggregates import aggregate_of, as_column, has_aggregate
from bigops.spark.shipping import portable

MOST_LOOKED_UP: Final = 100_000  # Keys. A larger table stays on the executors if it can.
MOST_HELD: Final = 2_000_000  # Keys or words, when the driver has to hold them.
MOST_NUMBERS: Final = 1 << 24  # In one reduction's column of a table that the driver holds.
_SAMPLE: Final = 300_000
_RAGGED_SIZE: Final = 16  # A guess, for those bounds.


def width(part: ByKey) -> int:
    """How many numbers the largest of a key's results has."""
    shapes = (reduction.type.shape for reduction in part.reductions)
    return max(1, *(math.prod(_RAGGED_SIZE if s is None else s for s in shape) for shape in shapes))


def most_keys(part: ByKey, joins: bool) -> int:
    return min(MOST_LOOKED_UP if joins else MOST_HELD, MOST_NUMBERS // width(part))


def starts_with_many_keys(keys: DataFrame, most: int) -> bool:
    """Whether the first rows have well over `most` keys. Knowing that saves a whole pass."""
    distinct = F.approx_count_distinct(F.xxhash64(*keys.columns), 0.05)
    ((found,),) = keys.coalesce(1).limit(_SAMPLE).agg(distinct).collect()
    return bool(found > 1.25 * most)


def table_frame(frame: DataFrame, part: ByKey) -> DataFrame:
    """The table of a frame that has the keys, and then a column for each reduction."""
    keys, values = frame.columns[: len(part.keys)], frame.columns[len(part.keys) :]
    frame = frame.where(functools.reduce(operator.and_, (F.col(key).isNotNull() for key in keys)))
    if all(map(has_aggregate, part.reductions)):
        pairs = zip(part.reductions, values, strict=True)
        return frame.groupBy(*keys).agg(*(aggregate_of(r, F.col(x)).alias(x) for r, x in pairs))
    fields = zip(frame.columns, _types(part), strict=True)
    schema = st.StructType([st.StructField(name, spark_type(like)) for name, like in fields])
    task = portable(frame.sparkSession, functools.partial(_partition_table, part, schema))
    return frame.repartition(*keys).mapInArrow(task, schema)


def attach_table(
    df: DataFrame, columns: Sequence[Column], part: ByKey, table: DataFrame, prefix: str
) -> tuple[DataFrame, list[str]]:
    """`df` with each row's results beside it, and their names. `columns` are keys, then operands.

    A window gives Spark's own aggregates in one scan and one shuffle, where a join takes two.
    """
    count, names = len(part.keys), [f"{prefix}{name}" for name in table.columns]
    keys, found = columns[:count], names[count:]
    if not all(map(has_aggregate, part.reductions)):
        same = (key == F.col(name) for key, name in zip(keys, names, strict=False))
        return df.join(table.toDF(*names), functools.reduce(operator.and_, same), "left"), found
    window = Window.partitionBy(*keys)
    results = (
        aggregate_of(reduction, x, lambda whole: whole.over(window)).alias(name)
        for reduction, x, name in zip(part.reductions, columns[count:], names[count:], strict=True)
    )
    return df.select("*", *results), found


def _types(part: ByKey) -> list[TensorType]:
    return [*part.keys, *(reduction.type for reduction in part.reductions)]


def _partition_table(
    part: ByKey, schema: st.StructType, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    readers = [
        Reader("a bo.rows operand", t) for t in (*part.keys, *(r.x for r in part.reductions))
    ]

    def decode_record(record: pa.RecordBatch) -> Rows:
        batch = Batch(len(record))
        return [read(x, batch) for read, x in zip(readers, record.columns, strict=True)], batch.size

    table, fields = part.finish(part.over(map(decode_record, batches))), to_arrow_schema(schema)
    if size := len(table.keys[0]):
        found = zip([*table.keys, *table.columns], _types(part), fields.types, strict=True)
        arrays = [to_arrow(column, like, size, kind) for column, like, kind in found]
        yield pa.RecordBatch.from_arrays(arrays, schema=fields)


def collect_table(table: DataFrame, part: ByKey, most: int) -> KeyTable | None:
    """The table on the driver, unless it has more than `most` keys."""
    rows = table.limit(most + 1).collect()
    if len(rows) > most:
        return None
    cells = list(zip(*rows, strict=True)) or [()] * len(table.columns)
    keys = [np.array(c, numpy_dtype(k.dtype)) for c, k in zip(cells, part.keys, strict=False)]
    order = key_order(keys)
    found = (
        as_column([column[i] for i in order.tolist()], reduction.type)
        for column, reduction in zip(cells[len(keys) :], part.reductions, strict=True)
    )
    return KeyTable([key[order] for key in keys], list(found))
