"""Lowered functions on DataFrames: as new columns, or reduced over all rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from bigops.core.function import Function
from bigops.core.interpreter import RAISE_ADVICE
from bigops.core.types import FLOAT
from bigops.driver.summaries import Summary
from bigops.spark.catalyst.lowering import lower
from bigops.spark.catalyst.query import Query, literal
from bigops.spark.engines import evaluated_once
from bigops.spark.schema import spark_type
from bigops.spark.session import compiles_lambdas
from bigops.spark.sources import Source, free_prefix

# A filter on an output is rewritten in terms of the inputs, which grows with each level.
_MOST_OPEN_LEVELS: Final = 3
_MOST_DEAD_NAMES: Final = 12


def _lowered(
    df: DataFrame, function: Function, sources: Sequence[Source | None], on_error: str, prefix: str
) -> tuple[DataFrame, Query, list[str], str | None]:
    """The frame with every named expression, the results' SQL, and that of the error message."""
    query, results = lower(function, sources, prefix)
    sqls, error = [result.sql for result in results], None
    if query.failures:
        error = f"coalesce({', '.join(failure.sql for failure in query.failures)})"
        if len(sqls) > 1:
            error = query.name(error, max(failure.level for failure in query.failures))
        if on_error == "raise":
            text = f"concat('BadRowError: ', {error}, {literal(RAISE_ADVICE, 'string')})"
            sqls = [f"IF({error} IS NULL, {sql}, raise_error({text}))" for sql in sqls]
    return _with_levels(df, query, function, sources, [*sqls, error or ""]), query, sqls, error


def _with_levels(
    df: DataFrame,
    query: Query,
    function: Function,
    sources: Sequence[Source | None],
    last: Sequence[str],
) -> DataFrame:
    pairs = enumerate(zip(function.params, sources, strict=True))
    inputs = {f"{query.prefix}p{i}": s for i, (p, s) in pairs if s and p in function.used}
    looped = query.element_operations and compiles_lambdas(df.sparkSession)
    columns = (_copied(s) if looped else s.column for s in inputs.values())
    df = df.select("*", *(column.alias(name) for name, column in zip(inputs, columns, strict=True)))
    levels, live = list(filter(None, query.levels)), set(inputs)
    last_use = {
        name: i
        for i, sqls in enumerate([*(level.values() for level in levels), last])
        for name in re.findall(rf"{query.prefix}[pv]\d+", " ".join(sqls))
    }
    for i, level in enumerate(levels):
        # Spark's analysis slows with the width of every projection below, so dead names go.
        if len(dead := [name for name in live if last_use.get(name, 0) < i]) >= _MOST_DEAD_NAMES:
            df, live = df.drop(*dead), live.difference(dead)
        df = df.selectExpr("*", *(f"{sql} AS {name}" for name, sql in level.items()))
        live.update(level)
    return df


def _copied(source: Source) -> Column:
    """Spark copies what a lambda returns, in bulk. Loops read that quicker than a scan's array."""
    if not isinstance(source.data_type, ArrayType):
        return source.column
    # F.transform would name the variable anew each time, and Spark would compile the query again.
    return F.call_function("transform", F.array(source.column), F.expr("whole -> whole"))[0]


def project(
    df: DataFrame, function: Function, sources: Sequence[Source | None], on_error: str, prefix: str
) -> tuple[DataFrame, list[Column]]:
    """`df` with temporary columns, and the results, followed by the message if that is wanted."""
    df, query, sqls, error = _lowered(df, function, sources, on_error, prefix)
    types = [spark_type(value.type).simpleString() for value in function.results]
    if on_error == "null":
        sqls = [f"IF({error} IS NULL, {sql}, NULL)" if error else sql for sql in sqls]
        sqls, types = [*sqls, error or "NULL"], [*types, "string"]
    sqls = [f"CAST({sql} AS {kind})" for sql, kind in zip(sqls, types, strict=True)]
    if len(query.levels) <= _MOST_OPEN_LEVELS and not query.element_operations:
        return df, list(map(F.expr, sqls))
    together = F.expr(f"struct({', '.join(f'{sql} AS r{i}' for i, sql in enumerate(sqls))})")
    columns = [F.col(f"{prefix}r.r{i}") for i in range(len(sqls))]
    return evaluated_once(df, together, f"{prefix}r"), columns


def aggregate(
    df: DataFrame,
    function: Function,
    sources: Sequence[Source | None],
    kinds: Sequence[str],
    on_error: str,
) -> list[Summary]:
    """One pass in Spark SQL over the scalar results of `function`."""
    df, _, sqls, _ = _lowered(df, function, sources, on_error, free_prefix(df.columns))
    df = df.selectExpr(*(f"{sql} AS r{i}" for i, sql in enumerate(sqls)))
    dtypes = [value.dtype for value in function.results]
    parts = [_aggregates(f"r{i}", *pair) for i, pair in enumerate(zip(kinds, dtypes, strict=True))]
    (row,) = df.selectExpr(*(f"struct({', '.join(part)})" for part in parts)).collect()
    return [_summary(kind, *found) for kind, found in zip(kinds, row, strict=True)]


def _aggregates(x: str, kind: str, dtype: str) -> list[str]:
    """The count, and then the total and the spread where the kind has them."""
    floats = dtype in FLOAT
    total = f"sum({x})" if floats else f"sum(CAST({x} AS DECIMAL(38, 0)))"
    rest = {
        "count": [],
        "std": [total, f"var_pop({x}) * count({x})"],
        "min": [f"-max(-{x})" if floats else f"min({x})"],  # Spark's min passes over a NaN.
        "max": [f"max({x})"],
        "any": [f"max({x})"],
        "all": [f"min({x})"],
    }
    return [f"count({x})", *rest.get(kind, [total])]


def _summary(kind: str, count: int, total: Any = None, spread: float = 0.0) -> Summary:
    if total is not None and not isinstance(total, float | bool):
        total = np.int64((int(total) + 2**63) % 2**64 - 2**63)
    return Summary(kind, count, total, spread)
