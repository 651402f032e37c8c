"""A DataFrame as the driver's dataset: which job computes each reduction of a pass."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Final

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from bigops.core.aggregator import Aggregator, Bounded, Rows, Together
from bigops.core.errors import GATE_ADVICE, GraphError
from bigops.core.function import Function
from bigops.core.ir import Value
from bigops.core.leaves import placeholder
from bigops.core.signature import Signature
from bigops.core.types import TensorType
from bigops.data.arrow import Reader
from bigops.planner.costs import elements
from bigops.planner.settings import Settings
from bigops.primitives.dataset.aggregates import Reduction
from bigops.primitives.dataset.keyed import ByKey, KeyTable
from bigops.primitives.dataset.quantiles import Quantile
from bigops.primitives.dataset.vocabulary import Vocabulary
from bigops.runtime.driver import Driver, per_row
from bigops.runtime.freeze import fixed_by, freeze_values
from bigops.runtime.key_tables import Joined
from bigops.spark.columns.names import free_prefix
from bigops.spark.columns.schema import spark_type
from bigops.spark.columns.sources import Source, bind
from bigops.spark.execute import compute_columns
from bigops.spark.plans import plan_function
from bigops.spark.reduce import tables
from bigops.spark.reduce.aggregates import (
    aggregate_of,
    as_column,
    counted_vocabulary,
    has_aggregate,
)
from bigops.spark.reduce.fold import fold
from bigops.spark.reduce.operands import plan_operands, read_long_batches, select_sources
from bigops.spark.reduce.row_ids import with_row_ids
from bigops.spark.session import own_errors, try_persist

Part = Aggregator[Rows, Any, Any]
_MOST_AGGREGATES: Final = 100  # Spark generates no code for more.
_SMALL_STATE: Final = 1 << 12  # Numbers. The driver takes such a state from every partition.


@dataclass(frozen=True)
class Resolved:
    """A per-row function, where its parameters come from, and what the driver did to get it."""

    function: Function
    df: DataFrame
    sources: Sequence[Source | None]
    log: Sequence[str]


def resolve_dataset(
    signature: Signature, df: DataFrame, sources: Sequence[Source | None], settings: Settings
) -> Resolved:
    """Run the passes that the graph's dataset values need."""
    driver = Driver(dataset := SparkDataset(df, sources, settings, joins=True))
    return Resolved(per_row(signature, driver), dataset.df, dataset.sources, driver.log)


def freeze(
    signature: Signature, df: DataFrame, inputs: Any, settings: Settings, only: Any = None
) -> Signature:
    fixed = None if only is None else fixed_by(signature, only)
    sources = bind(fixed or signature, df, inputs, settings.missing)
    return freeze_values(signature, SparkDataset(df, sources, settings), fixed)


@dataclass
class SparkDataset:
    """The columns that feed a graph, with one source for each input that it needs.

    If it `joins`, a large table is joined to `df`, and its columns become further sources.
    """

    df: DataFrame
    sources: Sequence[Source | None]
    settings: Settings
    joins: bool = False

    def aggregate(self, function: Function, aggregator: Together) -> list[Any]:
        """Spark's own aggregates do a pass that is one query. One fold does any mixture."""
        if self.df.isStreaming:
            raise GraphError(
                "A stream has no whole dataset for bo.rows to reduce. "
                "Call graph.freeze(df) on a static DataFrame, and transform the stream with that."
                + GATE_ADVICE
            )
        parts, before = aggregator.parts, replace(self)
        reads = [function.returning(function.results[i] for i in p) for p in aggregator.positions]
        with own_errors():
            if self._suits_sql(function, parts):
                found = self._totals(function, aggregator)
            else:
                found = self._fold_parts(function, aggregator)
            for i, (part, read) in enumerate(zip(parts, reads, strict=True)):
                if found[i] is None and isinstance(part, Vocabulary):
                    found[i] = before._vocabulary(read, part)
                elif found[i] is None and isinstance(part, ByKey):
                    found[i] = self._table(before, read, part)
        return found

    def row_ids(self, function: Function) -> Value:
        df, (key, order) = self._compute_columns(function)
        self.df, name = with_row_ids(df, key, order)
        return self._add_parameter(name, function.results[0].type, "a row's id")

    def _add_parameter(self, column: str, like: TensorType, label: str) -> Value:
        """A further parameter, which this `column` feeds from now on."""
        source = Source(column, spark_type(like), Reader.exactly(label, like))
        self.sources = [*self.sources, source]
        return placeholder(like)

    def _suits_sql(self, function: Function, parts: Sequence[Part]) -> bool:
        queries = {i for i, part in enumerate(parts) if isinstance(part, ByKey | Vocabulary)}
        if len(queries) + (len(queries) < len(parts)) > 1 and self.settings.engine == "auto":
            return False
        others = (part for part in parts if not isinstance(part, Vocabulary))
        reductions: list[Any] = [
            r for p in others for r in (p.reductions if isinstance(p, ByKey) else [p])
        ]
        if not all(map(has_aggregate, reductions)):
            return False
        count = sum(elements(reduction.type) for reduction in reductions)
        if count > _MOST_AGGREGATES and self.settings.engine == "auto":
            return False
        return not plan_function(self.df, function, self.sources, self._for_operands).plan.in_python

    @property
    def _for_operands(self) -> Settings:
        return replace(self.settings, layout="array", for_reductions=True)

    def _totals(self, function: Function, aggregator: Together) -> list[Any]:
        """The results that one row of aggregates has, and None for the others."""
        found: list[Any] = [None] * len(aggregator.parts)
        chosen = {
            i: part
            for i, part in enumerate(aggregator.parts)
            if isinstance(part, Reduction) and has_aggregate(part)
        }
        if chosen:
            read = (function.results[aggregator.positions[i][0]] for i in chosen)
            df, columns = self._compute_columns(function.returning(read))
            (row,) = df.agg(*map(aggregate_of, chosen.values(), columns)).collect()
            for (i, part), cell in zip(chosen.items(), row, strict=True):
                found[i] = as_column([cell], part.type)
        return found

    def _fold_parts(self, function: Function, aggregator: Together) -> list[Any]:
        """The results that one pass in Python gives, and None for those that grow too large."""
        bounded = {i: b for i, part in enumerate(aggregator.parts) if (b := self._bound_part(part))}
        if not bounded:
            return [None] * len(aggregator.parts)
        together = Together(
            tuple(bounded.values()), tuple(aggregator.positions[i] for i in bounded)
        )
        df, job = plan_operands(self.df, function, self.sources, self.settings)
        read, small = functools.partial(read_long_batches, job), all(map(_is_small, together.parts))
        results = fold(df, together, read, tree=not small)
        return list(map(dict(zip(bounded, results, strict=True)).get, range(len(aggregator.parts))))

    def _bound_part(self, part: Part) -> Part | None:
        """`part`, giving up at the size that the driver is to hold. None if that is too likely."""
        if isinstance(part, Vocabulary):
            return Bounded(part, tables.MOST_LOOKED_UP * 10)
        if not isinstance(part, ByKey):
            return part
        if any(isinstance(reduction, Quantile | Vocabulary) for reduction in part.reductions):
            return None  # Their states grow with the rows, not only with the keys.
        return Bounded(part, tables.most_keys(part, self.joins) * tables.width(part))

    def _vocabulary(self, function: Function, part: Vocabulary) -> Any:
        words = counted_vocabulary(self._frame(function), part, tables.MOST_HELD + 1)
        if len(words) > tables.MOST_HELD:
            raise GraphError(
                f"bo.rows.vocabulary found more than {tables.MOST_HELD:,} values, which is the "
                "most that a graph holds. Pass size= or min_count=."
            )
        return as_column([words], part.type)

    def _table(self, before: SparkDataset, function: Function, part: ByKey) -> KeyTable | Joined:
        """The table of the rows as they were `before` this pass joined anything."""
        most, frame = tables.most_keys(part, self.joins), before._frame(function)
        keys = function.returning(function.results[: len(part.keys)])
        many = self.joins and tables.starts_with_many_keys(before._frame(keys), most)
        table = tables.table_frame(frame, part)
        if not many and (held := tables.collect_table(table, part, most)):
            return held
        if not self.joins:
            raise GraphError(
                f"A bo.rows value has more than {most:,} keys, which is the most that a frozen "
                "graph or a loop holds of its size. Call transform on the graph as it is, which "
                "leaves the table on the executors, or keep that value live with freeze(only=...)."
            )
        df, columns = replace(self, sources=before.sources)._compute_columns(function)
        self.df, results = tables.attach_table(df, columns, part, table, free_prefix(df.columns))
        joined = zip(results, part.reductions, strict=True)
        return Joined(tuple(self._add_parameter(c, r.type, "a bo.rows result") for c, r in joined))

    def _compute_columns(self, function: Function) -> tuple[DataFrame, list[Column]]:
        """A frame, and on it the results. A bad row is null only in those that need what failed."""
        values = dict.fromkeys(function.results)
        # A copy of a column would go through a window's shuffle beside it.
        fed = zip(function.params, self.sources, strict=False)
        df, by_value = self.df, {p: s.column for p, s in fed if s and s.is_exact and p in values}
        if rest := [value for value in values if value not in by_value]:
            df, found, _ = compute_columns(
                df, function.returning(rest), self.sources, self._for_operands
            )
            by_value.update(zip(rest, found, strict=True))
        return df, [by_value[value] for value in function.results]

    def _frame(self, function: Function) -> DataFrame:
        df, columns = self._compute_columns(function)
        return df.select(*(column.alias(f"c{i}") for i, column in enumerate(columns)))

    @contextmanager
    def cache_rows(self) -> Iterator[None]:
        df, sources, joins = self.df, self.sources, self.joins
        self.joins = False  # A loop's steps can hold tables, but not further parameters.
        # The constant makes the plan differ from any that the user has cached.
        fed = select_sources(df, [source for source in sources if source])
        cached = fed.withColumn("cached", F.lit(id(self)))
        if persists := not (df.isStreaming or _is_cached(df)) and try_persist(cached):
            names = iter(fed.columns)
            self.df, self.sources = cached, [s and s.move_to(next(names)) for s in sources]
        try:
            yield
        finally:
            if persists:
                cached.unpersist(blocking=True)
            self.df, self.sources, self.joins = df, sources, joins


def _is_cached(df: DataFrame) -> bool:
    with suppress(PySparkException):  # A platform that has no cache refuses the question too.
        return (level := df.storageLevel).useMemory or level.useDisk
    return False


def _is_small(part: Part) -> bool:
    if not isinstance(part, Reduction) or not part.type.static:
        return False
    return elements(part.type) <= _SMALL_STATE
