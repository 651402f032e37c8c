"""Reductions as Spark's own aggregates, where those give exactly the same results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Final

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from bigops.core import columns
from bigops.core.interpreter import Batch
from bigops.core.types import TensorType
from bigops.data.arrow import Reader
from bigops.planner.costs import elements
from bigops.primitives.dataset import aggregates
from bigops.primitives.dataset.aggregates import Reduction
from bigops.primitives.dataset.vocabulary import Vocabulary
from bigops.spark.columns.schema import spark_type

_FLOATS: Final = ("float32", "float64")
# Spark holds these as they are, so they compare and add up as NumPy's do.
_NATIVE: Final = ("bool", "int8", "int16", "int32", "int64", "string", *_FLOATS)
_BITS: Final = 22
_MOST_ELEMENTS: Final = 32  # Each is an aggregate of its own. Python is quicker for wider rows.


# Gives an aggregate the rows that it spans: a window, or else those of its group.
Span = Callable[[Column], Column]


def _wrapping_sum(x: Column, span: Span) -> Column:
    """An int64 sum that wraps, where Spark's may raise. Three narrow sums cannot overflow."""
    mask = (1 << _BITS) - 1
    low = span(F.sum(x.bitwiseAND(mask)))
    middle = span(F.sum(F.shiftright(x, _BITS).bitwiseAND(mask))) + F.shiftright(low, _BITS)
    high = span(F.sum(F.shiftright(x, 2 * _BITS))) + F.shiftright(middle, _BITS)
    lower = F.shiftleft(middle.bitwiseAND(mask), _BITS).bitwiseOR(low.bitwiseAND(mask))
    return F.shiftleft(high, 2 * _BITS).bitwiseOR(lower)


_AGGREGATES: Final[dict[type[Reduction], Callable[[Column], Column]]] = {
    aggregates.Count: F.count,
    aggregates.Summation: F.sum,
    aggregates.Mean: F.avg,
    aggregates.Deviation: F.stddev_pop,
    aggregates.Smallest: F.min,
    aggregates.Largest: F.max,
    aggregates.AnyTrue: F.max,
    aggregates.AllTrue: F.min,
}


def _exact(reduction: Reduction, x: Column, span: Span) -> Column:
    floats = reduction.x.dtype in _FLOATS
    if isinstance(reduction, aggregates.Summation) and not floats:
        return _wrapping_sum(x, span)
    if isinstance(reduction, aggregates.Smallest) and floats:
        return -span(F.max(-x))  # Spark sorts NaN above everything, so min would pass over one.
    return span(_AGGREGATES[type(reduction)](x))


def has_aggregate(reduction: object) -> bool:
    if not isinstance(reduction, Reduction) or type(reduction) not in _AGGREGATES:
        return False
    narrow = reduction.type.static and 0 < elements(reduction.type) <= _MOST_ELEMENTS
    return narrow and reduction.x.dtype in _NATIVE


def aggregate_of(reduction: Reduction, x: Column, span: Span = lambda whole: whole) -> Column:
    if shape := reduction.type.shape:
        inner = replace(reduction, x=TensorType(reduction.x.dtype, shape[1:]))
        items = F.array(*(aggregate_of(inner, x[i], span) for i in range(shape[0] or 0)))
        return F.when(span(F.count(x)) > 0, items) if reduction.of_no_rows is None else items
    if getattr(reduction, "skip_nan", False):  # If there is only NaN, that is the result.
        found = F.coalesce(_exact(reduction, F.when(~F.isnan(x), x), span), span(F.max(x)))
    else:
        found = _exact(reduction, x, span)
    if reduction.of_no_rows is not None:
        found = F.coalesce(found, F.lit(reduction.of_no_rows))
    return found.cast(spark_type(reduction.type))


def counted_vocabulary(frame: DataFrame, of: Vocabulary, most: int) -> list[Any]:
    """The vocabulary of a frame's one column, up to `most` values. Executors hold the counts."""
    values = frame.toDF("value")
    for _ in range(of.x.ndim):
        values = values.select(F.explode("value").alias("value"))
    kept = ~F.isnan("value") & F.col("value").isNotNull() if of.skip_nan else "value IS NOT NULL"
    counts = values.where(kept).groupBy("value").count().where(F.col("count") >= of.min_count)
    first = counts.orderBy(F.desc("count"), "value").limit(
        most if of.size is None else min(of.size, most)
    )
    return [row.value for row in first.select("value").collect()]


def as_column(cells: Sequence[Any], like: TensorType) -> columns.Column:
    """Collected cells as the interpreter's column."""
    array = pa.array(cells, to_arrow_type(spark_type(like)))
    return Reader("a bo.rows result", like)(array, Batch(len(cells)))
