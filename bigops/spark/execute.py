"""From a graph and a DataFrame to the DataFrame of its results, one stage after another."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from bigops.core.function import Function
from bigops.core.signature import Signature
from bigops.data.arrow import Reader
from bigops.planner.settings import Settings
from bigops.spark.columns.names import PREFIX, free_prefix
from bigops.spark.columns.outputs import attach, named_columns
from bigops.spark.columns.sources import Source, bind
from bigops.spark.engines.calls import Call
from bigops.spark.jvm.internals import follows_bigops
from bigops.spark.plans import Planned, plan_function

# Up to this cost, computing a result again for a filter is cheaper than preventing that.
_CHEAP: Final = 1000


@dataclass(frozen=True)
class Staged:
    """The frame after some stages, the plan's columns on it, and the SQL of their messages."""

    df: DataFrame
    columns: Sequence[Source]
    errors: Sequence[str]


def run_stages(ready: Planned, settings: Settings) -> Iterator[Staged]:
    """The state before the first stage, and after each."""
    plan, state = ready.plan, Staged(ready.df, ready.sources, ())
    prefix = free_prefix(ready.df.columns)
    # Spark rewrites a filter on a result in terms of the operands. Through a chain of transforms
    # that would double the plan at each one, so all but a first and cheap one are isolated.
    follows = functools.cache(lambda: follows_bigops(ready.df, PREFIX))
    yield state
    for number, stage in enumerate(plan.stages):
        operands = [state.columns[i] for i in stage.operands]
        name, isolated = f"{prefix}s{number}", stage.cost > _CHEAP or follows()
        spark = state.df.sparkSession
        call = Call(spark, stage, plan.feeds(stage), settings, operands, name, isolated)
        df, results = stage.engine.apply(state.df, call)
        feeds = (plan.columns[i] for i in plan.made_by(stage))
        columns = [
            Source(result, field.dataType, Reader(**vars(feed)))
            for result, field, feed in zip(results, call.fields, feeds, strict=False)
        ]
        errors = [*state.errors, *results[len(columns) :]]
        yield (state := Staged(df, [*state.columns, *columns], errors))


def compute_columns(
    df: DataFrame, function: Function, sources: Sequence[Source | None], settings: Settings
) -> tuple[DataFrame, list[Column], Column | None]:
    """`df` with temporary columns, and on it the results of a per-row function.

    The last item is the message of each bad row, unless such rows raise.
    """
    ready = plan_function(df, function, sources, settings)
    *_, last = run_stages(ready, settings)
    results = [last.columns[i].sql for i in ready.plan.results]
    error = f"coalesce({', '.join(last.errors)})" if last.errors else None
    if len(last.errors) > 1:  # A row that is bad in one stage is bad in all.
        results = [f"IF({error} IS NULL, {result}, NULL)" for result in results]
    return last.df, list(map(F.expr, results)), F.expr(error) if error else None


def transform(signature: Signature, df: DataFrame, inputs: Any, settings: Settings) -> DataFrame:
    from bigops.spark.reduce.dataset import resolve_dataset

    ready = resolve_dataset(signature, df, bind(signature, df, inputs, settings.missing), settings)
    whole, flat, error = compute_columns(ready.df, ready.function, ready.sources, settings)
    return attach(whole, df.schema, named_columns(signature, flat, settings.layout), error)
