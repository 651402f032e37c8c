"""The plan of `bo.nearest`: a grid of blocks of queries and shares of items, and a merge."""

from __future__ import annotations

import math
import numbers
from dataclasses import replace
from typing import Any, Final

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops.core.errors import GraphError, check_choice, list_items
from bigops.core.types import TEXT, TensorType, numpy_dtype
from bigops.spark.columns.names import Fields, Finder, free_prefix
from bigops.spark.columns.outputs import attach
from bigops.spark.columns.sources import source_for
from bigops.spark.modules import column_type
from bigops.spark.reduce.row_ids import is_sortable
from bigops.spark.search.cells import Search
from bigops.spark.search.ranking import METRICS
from bigops.spark.session import case_sensitive, own_errors
from bigops.spark.shipping import portable
from bigops.spark.tasks import count_cores, send_rows

_ADDED: Final = ("item", "score", "rank")
# A block of queries has at most this many numbers in its vectors, and this many matches.
_BLOCK_NUMBERS: Final = 1 << 23
_BLOCK_MATCHES: Final = 1 << 18


def nearest(
    queries: DataFrame,
    items: DataFrame,
    k: int,
    on: str | tuple[str, str] = "embedding",
    metric: str = "cosine",
    *,
    on_error: str = "raise",
) -> DataFrame:
    """Each query's `k` nearest items, exactly. Neither table need fit in memory.

    A row has the query's columns, `item` (a struct of the item's other columns), `score`, and
    `rank` from 1. Of equal scores, the item whose columns sort first wins. A query without a match
    keeps one row, of nulls. The queries are counted at once, so cache them if they are costly.

    on: the column of vectors, or a pair of the queries' and the items'.
    metric: ``"cosine"`` or ``"dot"``, the largest first, or ``"euclidean"``, the smallest first.
    on_error: with ``"null"``, a bad query gets a message in ``_error``, and a bad item is skipped.

    >>> import bigops as bo
    >>> homes = spark.sql("VALUES ('Ann', array(0., 1.)) AS t(name, at)")
    >>> shops = spark.sql("VALUES ('mall', array(3., 5.)), ('kiosk', array(0., 3.)) AS t(shop, at)")
    >>> found = bo.nearest(homes, shops, 1, on="at", metric="euclidean")
    >>> found.select("name", "item.shop", "score", "rank").collect()
    [Row(name='Ann', shop='kiosk', score=2.0, rank=1)]
    """
    check_choice("metric", metric, METRICS)
    check_choice("on_error", on_error, ("raise", "null"))
    if isinstance(k, bool) or not isinstance(k, numbers.Integral) or not 0 < k < 2**31 - 1:
        raise GraphError(f"k is how many items a query gets, from 1 up, but got {k!r}.")
    names = tuple(on) if isinstance(on, list | tuple) else (on, on)
    if len(names) != 2:
        raise GraphError(f"on is a column's name or a pair of names, but got {on!r}.")
    asked, offered = _Side(queries, names[0], "queries"), _Side(items, names[1], "items")
    _check_sides(asked, offered)

    spark, k = queries.sparkSession, int(k)
    count, width = asked.measure()
    most_rows = max(1, _BLOCK_NUMBERS // width)
    blocks = max(1, math.ceil(count / max(1, min(most_rows, _BLOCK_MATCHES // k))))
    cells = _fill_cells(asked, offered, blocks, math.ceil(count_cores(spark) / blocks))
    kept = [cells.schema[name] for name in ("id", "query", "item")]
    returns = st.StructType(kept).add("score", "double").add("error", "string")
    search = Search(asked.reader, offered.reader, k, metric, on_error, most_rows)
    found = _merge_cells(cells.mapInArrow(portable(spark, search), returns), offered, k, metric)

    prefix = free_prefix(queries.columns)
    others = (F.col(name).alias(prefix + name) for name in ("score", "rank", "error"))
    item = F.when(F.col("rank").isNotNull(), F.struct(*offered.unpack("item")))
    found = found.select(*asked.unpack("query"), item.alias(f"{prefix}item"), *others)
    added = {name: F.col(prefix + name).alias(name) for name in _ADDED}
    error = F.col(f"{prefix}error") if on_error == "null" else None
    return attach(found, queries.schema, added, error)


class _Side:
    """One table as `df`, with the columns `vector`, and `row` of its `fields`.

    The fields go by position, since mapInArrow trips on dots and on names that repeat.
    """

    def __init__(self, df: DataFrame, name: Any, role: str) -> None:
        finder = Finder(df)
        if df.isStreaming:
            raise GraphError(f"The {role} are a stream. Call bo.nearest inside foreachBatch.")
        try:
            column, field = finder.find(name)
        except GraphError as error:
            raise GraphError(
                f"The {role} have no one column {name!r}, among {list_items(df.columns)}. "
                'Name the vectors with on="name", or on=("in the queries", "in the items").'
            ) from error
        self.type = column_type(field)
        if self.type.ndim != 1 or self.type.dtype in TEXT:
            raise GraphError(
                f"Column {field.name!r} of the {role} is {self.type}, and not a vector of numbers. "
                "Give an array, a Spark ML vector, or a column from bo.pack."
            )
        source = source_for(column, field, TensorType("float64", (None,)))
        self.reader = replace(source.reader, name=f"{role}.{field.name}")
        vector = F.expr(source.given) if isinstance(source.given, str) else source.given
        dropped = field.name if role == "items" and column is None else None
        kept = {f"c{i}": f for i, f in enumerate(df.schema.fields) if f.name != dropped}
        if not kept:
            raise GraphError("The items have no column but their vectors. Add one that names them.")
        renamed = df.select("*", vector).toDF(*(f"c{i}" for i in range(len(df.columns))), "vector")
        self.fields, self.df = kept, renamed.select("vector", F.struct(*kept).alias("row"))

    def measure(self) -> tuple[int, int]:
        """The number of rows, and of numbers in the longest vector."""
        vector = F.col("vector")
        if packed := self.reader.packed:
            size = F.length(vector) / numpy_dtype(packed.dtype).itemsize
        elif self.reader.found == "vector":
            size = F.coalesce(vector["size"], F.size(vector["values"]))
        else:
            size = F.size(vector)
        with own_errors():
            ((count, longest),) = self.df.select(F.count("*"), F.max(size)).collect()
        return count, max(1, int(longest or 0))

    def unpack(self, struct: str) -> list[Column]:
        """The fields of a copy of `row`, as the user named them."""
        pairs = self.fields.items()
        return [F.col(struct)[at].alias(f.name, metadata=f.metadata) for at, f in pairs]

    def sort_keys(self, struct: str) -> list[Column]:
        cells = ((F.col(struct)[at], field.dataType) for at, field in self.fields.items())
        return [cell if is_sortable(kind) else cell.cast("string") for cell, kind in cells]


def _check_sides(queries: _Side, items: _Side) -> None:
    fields = Fields(list(queries.fields.values()), case_sensitive(queries.df.sparkSession))
    if taken := next(filter(None, map(fields.get, _ADDED)), None):
        raise GraphError(
            f"The queries have a column {taken.name!r}, which the result needs. Rename or drop it."
        )
    if queries.type.static and items.type.static and queries.type.shape != items.type.shape:
        raise GraphError(
            f"The queries' vectors are {queries.type}, and the items' are {items.type}. "
            "Make both with the same model."
        )


def _fill_cells(queries: _Side, items: _Side, blocks: int, shares: int) -> DataFrame:
    """A partition for each block and share, with the queries first."""
    # After the sort, a task that runs again gives each query the same id.
    asked = queries.df.sortWithinPartitions(*queries.sort_keys("row"))
    asked = asked.select("*", F.monotonically_increasing_id().alias("id"))
    asked = asked.select("*", F.explode(F.sequence(F.lit(0), F.lit(shares - 1))).alias("share"))
    asked = asked.select(
        (2 * (F.pmod(F.hash("id"), F.lit(blocks)) * shares + F.col("share"))).alias("step"),
        "id",
        F.col("vector").alias("query_vector"),
        F.when(F.col("share") == 0, F.col("row")).alias("query"),
    )
    offered = items.df.select("*", F.pmod(F.hash("vector"), F.lit(shares)).alias("share"))
    offered = offered.select("*", F.explode(F.sequence(F.lit(0), F.lit(blocks - 1))).alias("block"))
    offered = offered.select(
        (2 * (F.col("block") * shares + F.col("share")) + 1).alias("step"),
        F.col("vector").alias("item_vector"),
        F.col("row").alias("item"),
    )
    both = asked.unionByName(offered, allowMissingColumns=True)
    cells = send_rows(both, F.shiftright("step", 1), blocks * shares)
    return cells.sortWithinPartitions("step", *items.sort_keys("item"))


def _merge_cells(found: DataFrame, items: _Side, k: int, metric: str) -> DataFrame:
    """The best of each query's matches, or else the row of its own columns, which sorts first."""
    score = F.col("score")
    best = score.asc_nulls_first() if metric == "euclidean" else score.desc_nulls_first()
    order = Window.partitionBy("id").orderBy(best, *items.sort_keys("item"))
    found = found.select(
        F.first("query").over(order.rowsBetween(Window.unboundedPreceding, 0)).alias("query"),
        "item",
        "score",
        "error",
        F.when(score.isNotNull(), F.row_number().over(order) - 1).alias("rank"),
        F.lead("id").over(order).isNull().alias("is_last"),
    )
    return found.where(F.coalesce(F.col("rank") <= k, F.col("is_last")))
