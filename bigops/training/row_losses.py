"""From a DataFrame's columns to a row's loss, weight and metrics."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops import functional as fn
from bigops.core.aggregator import Aggregator, Rows, Together
from bigops.core.function import Function
from bigops.core.ir import Value
from bigops.core.leaves import Input, constant, constant_value
from bigops.core.signature import Signature
from bigops.core.types import FLOAT, TensorType
from bigops.functional import rows
from bigops.functional.random import random_uniform
from bigops.planner.settings import Settings
from bigops.primitives.dataset.over_rows import is_row_id
from bigops.runtime.driver import Driver
from bigops.runtime.freeze import without_folds
from bigops.spark.columns.sources import Source, bind, resolve, source_for
from bigops.spark.modules import column_type
from bigops.spark.reduce.dataset import SparkDataset
from bigops.training.by_key.keys import read_keys
from bigops.training.labels import Labels
from bigops.training.losses import Measure, is_binary, label_type, measure_row, rank_classes
from bigops.training.measures import AreaUnderCurve, WeightedMean
from bigops.training.model import Goal


class TrainingColumns:
    """The graph's inputs and those that training adds, with the column that feeds each."""

    def __init__(
        self, graph: Signature, df: DataFrame, columns: Mapping[str, Any], settings: Settings
    ) -> None:
        self._graph, self._df, self._settings = graph, df, settings
        self._columns = {value: columns[value.name] for value in graph.inputs}
        self._added: set[Input] = set()

    def _add(self, name: str, like: TensorType, column: Any) -> Input:
        while any(value.name == name for value in self._columns):
            name += "_"
        self._columns[value := Input(name, like.dtype, like.shape)] = column
        self._added.add(value)
        return value

    def goal(
        self,
        prediction: Any,
        loss: Measure,
        metrics: Sequence[Measure] | None,
        labels: Labels,
        shuffled: bool,
        by: Sequence[str] = (),
    ) -> tuple[Goal, Together]:
        """The goal, and the reduction of its judged values. With no `metrics` none is judged."""
        raw = target = None
        if labels.column is not None:
            found = column_type(resolve(self._df, labels.column)[1])
            wanted = labels.raw_type(found) or label_type(loss, prediction, found)
            raw = self._add("label", wanted, labels.column)
            target = labels.number_label(raw)
        weight = constant(1.0, "float64")
        if labels.weight is not None:
            given = self._add("weight", TensorType("float64"), labels.weight)
            message = "A row's weight is negative, infinite or NaN."
            weight = fn.check(given, (given >= 0) & (given < math.inf), message)
        binary, own = is_binary(loss, prediction), measure_row(loss, prediction, target)
        judged: list[Value] = []
        parts: list[Aggregator[Rows, Any, Any]] = []
        positions = []
        for metric in () if metrics is None else (loss, *metrics):
            if metric == "log_loss":
                metric = "binary_cross_entropy" if binary else "cross_entropy"
            if metric == "auc":
                parts.append(AreaUnderCurve())
                read = [*rank_classes(prediction, target, binary), weight]
            else:
                parts.append(WeightedMean())
                read = [measure_row(metric, prediction, target), weight]
            positions.append(tuple(range(len(judged), len(judged) + len(read))))
            judged += read
        keys = read_keys(self._graph, by)
        weight = labels.scale_weight(weight, raw, keys)
        needed = Function(tuple(self._columns), (own, weight))
        # A key is left out of the order, so that its rows meet as they would alone.
        fed = [
            s
            for v, s in zip(self._columns, self.sources(self._df, needed), strict=True)
            if v.name not in by
        ]
        order = None
        if shuffled:
            flat = (part for source in fed if source for part in source.parts or [source])
            content = F.xxhash64(F.lit(0), *(part.column for part in flat))
            order = self._add("order", TensorType("int64"), content)
        number = self._add("row number", TensorType("int64"), F.monotonically_increasing_id())
        if by:
            hashes = (random_uniform(key, (), 0, 1 << 32, dtype="int64") for key in keys)
            keys.insert(0, functools.reduce(lambda a, b: 31 * a + b, hashes))
        goal = Goal(tuple(self._columns), number, order, own, weight, tuple(judged), tuple(keys))
        return goal, Together(tuple(parts), tuple(positions))

    def _signature(self, values: Sequence[Value], inputs: Sequence[Input]) -> Signature:
        outputs = {"none": constant(0), **{str(i): value for i, value in enumerate(values)}}
        return replace(self._graph, inputs=tuple(inputs), outputs=outputs, layers={}, metadata={})

    def sources(self, df: DataFrame, function: Function) -> list[Source | None]:
        """A source for each input that `function` reads. A null label never becomes NaN."""
        own = self._graph.inputs
        read = self._signature([value for value in own if value in function.used], own)
        found = bind(read, df, {v.name: self._columns[v] for v in own}, self._settings.missing)
        added = (
            source_for(*resolve(df, column), value.type) if value in function.used else None
            for value, column in self._columns.items()
            if value in self._added
        )
        return [*found, *added]

    def freeze(self, function: Function, df: DataFrame | None = None) -> Function:
        """`function` of all inputs, with its ``bo.rows`` values and gates decided on the rows."""
        df = self._df if df is None else df
        function = without_folds(function, lambda row: is_row_id(row.node))
        return Driver(SparkDataset(df, self.sources(df, function), self._settings)).resolve(
            function
        )

    def not_finite(self, df: DataFrame, read: Function) -> str | None:
        """The name of a column that `read` uses, and that holds NaN or infinity."""
        fed = zip(self._columns, self.sources(df, read), strict=True)
        floats: Mapping[str, Value] = {s.reader.name: v for v, s in fed if s and v.dtype in FLOAT}
        broken = tuple(rows.any(fn.any(~fn.isfinite(value))) for value in floats.values())
        found = self.freeze(Function(tuple(self._columns), broken), df).results
        return next((n for n, bad in zip(floats, found, strict=True) if constant_value(bad)), None)
