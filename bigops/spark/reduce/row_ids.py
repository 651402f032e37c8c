"""Telling apart rows that have one key, whatever their partitions and their order."""

from __future__ import annotations

from typing import Final

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.spark.columns.names import free_prefix

_UNSORTABLE: Final = ("map", "variant", "interval", "geometry", "geography")


def is_sortable(kind: st.DataType) -> bool:
    if isinstance(kind, st.StructType):
        return all(is_sortable(field.dataType) for field in kind.fields)
    if isinstance(kind, st.ArrayType):
        return is_sortable(kind.elementType)
    return kind.typeName() not in _UNSORTABLE


def with_row_ids(df: DataFrame, key: Column, order: Column) -> tuple[DataFrame, str]:
    """`df` with a column of each row's `key` plus its rank among the rows that have it.

    Rows rank by `order` and then by all their cells, so only equal rows can swap their ids.
    """
    prefix = free_prefix(df.columns)
    cells, place, name = (f"{prefix}{part}" for part in ("cells", "place", "id"))
    whole = F.struct("*")
    if not is_sortable(df.schema):
        whole = whole.cast("string")
    df = df.select("*", whole.alias(cells), F.monotonically_increasing_id().alias(place))
    rank = F.row_number().over(Window.partitionBy(key).orderBy(order, cells, place)) - 1
    return df.select("*", (key + rank).alias(name)).orderBy(place).drop(cells, place), name
