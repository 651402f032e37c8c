"""From a graph and a DataFrame to the DataFrame of its results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from bigops.core import tree
from bigops.core.function import Function
from bigops.driver.passes import Driver
from bigops.modules import Graph
from bigops.spark import catalyst
from bigops.spark.dataset import SparkDataset
from bigops.spark.engines import through_python
from bigops.spark.fetching import fetched
from bigops.spark.outputs import attach, named_columns
from bigops.spark.placement import Placement, Settings, place, trimmed
from bigops.spark.sources import Source, bind, free_prefix
from bigops.spark.worker import result_fields


@dataclass(frozen=True)
class Plan:
    """A graph bound to a DataFrame, after the driver's passes. `function` is per row."""

    graph: Graph
    df: DataFrame
    sources: Sequence[Source | None]
    settings: Settings
    function: Function
    log: Sequence[str]
    placement: Placement

    def part(self, positions: dict[int, str]) -> Function:
        """The function of some of the results."""
        if len(positions) == len(self.function.results):
            return self.function
        return self.function.returning(self.function.results[i] for i in positions)

    def python_part(self) -> tuple[Function, list[Source]]:
        """What the workers run, and how each of its inputs reaches them."""
        function, sources = trimmed(self.part(self.placement.python), self.sources)
        return function, fetched(self.df, sources, self.settings.engine)

    def result(self) -> DataFrame:
        df, settings, prefix = self.df, self.settings, free_prefix(self.df.columns)
        columns: dict[int, Column] = {}
        errors: list[Column] = []
        if positions := self.placement.python:
            function, sources = self.python_part()
            job = settings.job(df.sparkSession, function, [source.reader for source in sources])
            fields = result_fields(function, settings.on_error, settings.layout)
            df, found = through_python(df, sources, job, fields, settings.python_engine, prefix)
            columns.update(zip(positions, found, strict=False))
            errors += found[len(positions) :]
        if positions := self.placement.catalyst:
            part = self.part(positions)
            df, found = catalyst.project(df, part, self.sources, settings.on_error, prefix)
            columns.update(zip(positions, found, strict=False))
            errors += found[len(positions) :]
        flat = [columns[i] for i in range(len(columns))]
        error = F.coalesce(*errors) if errors else None
        if error is not None and len(errors) > 1:  # A row that is bad on one side is bad on both.
            flat = [F.when(error.isNull(), column) for column in flat]
        return attach(df, named_columns(self.graph, flat, settings.layout), error, prefix)


def plan(graph: Graph, df: DataFrame, inputs: Any, settings: Settings) -> Plan:
    sources = bind(graph, df, inputs)
    driver = Driver(SparkDataset(df, sources, settings))
    function = graph._per_row(driver)
    return Plan(
        graph, df, sources, settings, function, driver.log, place(function, sources, settings)
    )


def freeze(graph: Graph, df: DataFrame, inputs: Any, **options: Any) -> Graph:
    dataset = SparkDataset(df, bind(graph, df, inputs), Settings(**options))
    outputs = tree.refill(dict(graph.outputs), graph._per_row(Driver(dataset)).results)
    return Graph(graph.inputs, outputs, metadata=graph.metadata)
