"""A graph's ``bo.rows`` values, which training computes on its rows and then keeps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops.core.errors import GraphError
from bigops.core.function import Function, copy, inline, walk
from bigops.core.ir import Node, Value
from bigops.core.leaves import PARAMETER, Input
from bigops.core.signature import Signature
from bigops.planner.settings import Settings
from bigops.primitives.control.training import role_of
from bigops.primitives.dataset.over_rows import is_row_id, reduces_rows
from bigops.runtime.driver import Driver
from bigops.runtime.freeze import fix_marked, is_marked, mark, with_function, without_folds
from bigops.spark.columns.names import column_names, free_prefix
from bigops.spark.columns.sources import bind
from bigops.spark.execute import transform
from bigops.spark.reduce.dataset import SparkDataset


@dataclass(frozen=True)
class DatasetValues:
    """The training rows, and the column that feeds each input.

    ids: the further inputs, and columns, that put each row into a target encoding's fold.
    """

    df: DataFrame
    columns: Mapping[str, Any]
    settings: Settings
    ids: tuple[str, ...] = ()

    @staticmethod
    def of(
        graph: Signature, df: DataFrame, inputs: Any, settings: Settings, frozen: Any = ()
    ) -> tuple[DatasetValues, Signature]:
        """Also gives the graph to train, with the values fixed that no trained weight affects.

        `frozen` are the parameters that are not trained.
        """
        values = DatasetValues(df, input_columns(graph, inputs), settings)
        function = graph.to_parts()[0]
        if not any(map(reduces_rows, function.nodes)):
            return values, graph

        def changes(node: Node) -> bool:
            trained = node.primitive is PARAMETER and node not in frozen
            return trained or any(role_of(n) not in (None, "module") for n in walk([node]))

        values, graph = values._with_row_ids(with_function(graph, mark(function)))
        return values, values._fix(graph, changes)

    def held_out(self, df: DataFrame) -> DataFrame:
        """Other rows, which are in no fold."""
        return df.select("*", *(F.lit(None).cast("long").alias(name) for name in self.ids))

    def for_scoring(self, graph: Signature) -> Signature:
        """The trained graph, with its other values fixed too, and without the ids."""
        if any(map(is_marked, graph.to_parts()[0].nodes)):
            graph = self._fix(graph)
        if not self.ids:
            return graph
        own, ids = graph.inputs[: -len(self.ids)], set[Value](graph.inputs[-len(self.ids) :])
        results = without_folds(graph.to_parts()[0], ids.__contains__).results
        return with_function(graph, Function(own, results))

    def _with_row_ids(self, graph: Signature) -> tuple[DatasetValues, Signature]:
        names = [*self.df.columns, *self.columns]
        prefix, found = f"{free_prefix(names)}_row", dict[Input, Value]()

        def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
            if not is_row_id(node):
                return None
            (found[added := Input(f"{prefix}{len(found)}", "int64")],) = copy(node, inputs)
            return [added]

        results = inline(graph.to_parts()[0], graph.inputs, lambda: rule)
        graph = with_function(graph, Function((*graph.inputs, *found), tuple(results)))
        df, columns = self.df, {**self.columns, **{value.name: value.name for value in found}}
        for added, value in found.items():
            df = transform(_with_outputs(graph, {added.name: value}), df, columns, self.settings)
        return DatasetValues(df, columns, self.settings, tuple(v.name for v in found)), graph

    def _fix(self, graph: Signature, changes: Callable[[Node], bool] | None = None) -> Signature:
        function = graph.to_parts()[0]
        marked = (value for node in filter(is_marked, function.nodes) for value in node.outputs)
        read = _with_outputs(graph, {str(i): value for i, value in enumerate(marked)})
        try:
            sources = bind(read, self.df, self.columns, self.settings.missing)
        except GraphError as error:
            raise GraphError(
                f"{error} The result keeps these rows' bo.rows values, for all its outputs and "
                "layers, so either add that column or leave out what reads it."
            ) from None
        driver = Driver(SparkDataset(self.df, sources, self.settings))
        return with_function(graph, fix_marked(function, driver, changes))


def input_columns(graph: Signature, inputs: Any) -> dict[str, Any]:
    """What feeds each input, by its name, whether or not an output reads it."""
    every = {value.name: value for value in graph.inputs}
    return dict(zip(every, column_names(_with_outputs(graph, every), inputs), strict=True))


def _with_outputs(graph: Signature, outputs: Mapping[str, Value]) -> Signature:
    return replace(graph, outputs=outputs, layers={}, metadata={})
