"""Telling apart rows that have one key, whatever their partitions and their order."""

from __future__ import annotations

import re
from typing import Final

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from bigops.spark.columns.names import free_prefix

_UNSORTABLE: Final = re.compile(r"map<|variant|interval|geo")


def with_row_ids(df: DataFrame, key: Column, order: Column) -> tuple[DataFrame, str]:
    """`df` with a column of each row's `key` plus its rank among the rows that have it.

    Rows rank by `order` and then by all their cells, so only equal rows can swap their ids.
    """
    prefix = free_prefix(df.columns)
    cells, place, name = (f"{prefix}{part}" for part in ("cells", "place", "id"))
    whole = F.struct("*")
    if _UNSORTABLE.search(df.schema.simpleString()):
        whole = whole.cast("string")
    df = df.select("*", whole.alias(cells), F.monotonically_increasing_id().alias(place))
    rank = F.row_number().over(Window.partitionBy(key).orderBy(order, cells, place)) - 1
    return df.select("*", (key + rank).alias(name)).orderBy(place).drop(cells, place), name
