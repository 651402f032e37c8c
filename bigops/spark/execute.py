"""From a graph and a DataFrame to the DataFrame of its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from bigops.core.function import Function
from bigops.core.signature import Signature
from bigops.planner.settings import Settings
from bigops.spark import catalyst
from bigops.spark.engines import through_python
from bigops.spark.outputs import attach, named_columns
from bigops.spark.placement import place, python_engine, trimmed
from bigops.spark.sources import Source, bind, free_prefix
from bigops.spark.worker import job_for, result_fields


def computed(
    df: DataFrame, function: Function, sources: Sequence[Source | None], settings: Settings
) -> tuple[DataFrame, list[Column], Column | None]:
    """`df` with temporary columns, and on it the results of a per-row function.

    The last item is the message of each bad row, unless such rows raise.
    """
    placement, prefix = place(function, sources, settings), free_prefix(df.columns)
    columns: dict[int, Column] = {}
    errors: list[Column] = []
    if positions := placement.python:
        part, fed = trimmed(function.returning(function.results[i] for i in positions), sources)
        job = job_for(df.sparkSession, part, [source.reader for source in fed], settings)
        fields = result_fields(part, settings.on_error, settings.layout)
        df, found = through_python(df, fed, job, fields, python_engine(settings), prefix)
        columns.update(zip(positions, found, strict=False))
        errors += found[len(positions) :]
    if positions := placement.catalyst:
        part = function.returning(function.results[i] for i in positions)
        df, found = catalyst.project(df, part, sources, settings.on_error, prefix)
        columns.update(zip(positions, found, strict=False))
        errors += found[len(positions) :]
    flat = [columns[i] for i in range(len(columns))]
    error = F.coalesce(*errors) if errors else None
    if error is not None and len(errors) > 1:  # A row that is bad on one side is bad on both.
        flat = [F.when(error.isNull(), column) for column in flat]
    return df, flat, error


def transform(signature: Signature, df: DataFrame, inputs: Any, settings: Settings) -> DataFrame:
    from bigops.spark.dataset import resolved

    sources, prefix = bind(signature, df, inputs, settings.missing), free_prefix(df.columns)
    ready = resolved(signature, df, sources, settings)
    df, flat, error = computed(ready.df, ready.function, ready.sources, settings)
    return attach(df, named_columns(signature, flat, settings.layout), error, prefix)
