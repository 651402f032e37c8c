"""Finding the layers that can be int8, by comparing a graph's answers on a DataFrame."""

from __future__ import annotations

import bisect
import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as st

from bigops import functional as fn
from bigops.core.errors import GraphError
from bigops.core.function import Function, inline
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.types import FLOAT
from bigops.planner.settings import Settings
from bigops.spark.columns.names import column_names, free_prefix
from bigops.spark.columns.sources import resolve
from bigops.spark.execute import transform
from bigops.spark.session import own_errors, try_persist
from bigops.transforms.quantize import Layer, list_layers, replace_layers, round_weights
from bigops.transforms.simplify import simplify

_PROBED_ROWS: Final = 16  # The rows that int8 changes most, on which each layer is tried alone.


@dataclass(frozen=True)
class Report:
    """What `bo.quantize` reached. A measure that the outputs do not have is None.

    int8_layers, layers: those that it changed, and those that it could have.
    int8_share: of those layers' weights.
    accuracy_drop: without labels, the share of rows whose answer changed.
    """

    int8_layers: int
    layers: int
    int8_share: float
    rows: int
    min_cosine: float | None
    mean_cosine: float | None
    accuracy_drop: float | None


@dataclass(frozen=True)
class Bound:
    min_cosine: float | None
    max_accuracy_drop: float | None

    def holds(self, report: Any) -> bool:
        return (self.min_cosine is None or report.min_cosine >= self.min_cosine) and (
            self.max_accuracy_drop is None or report.accuracy_drop <= self.max_accuracy_drop
        )


def quantize_within(
    signature: Signature, df: DataFrame, inputs: Any, bound: Bound, label: str | None
) -> tuple[Signature, Report]:
    """All the layers if that keeps the bound, and else the most of those that do least harm."""
    function, names = signature.to_parts()
    signature = Signature.from_parts(simplify(function), names)
    trial = _Trial(signature, df, inputs, bound, label)
    chosen: Sequence[int] = range(len(trial.weights))
    is_cached = try_persist(trial.rows)
    try:
        with own_errors():
            trial.check_label()
            if not bound.holds(report := trial.measure(chosen)):
                order = trial.rank_layers()
                failing = bisect.bisect(
                    range(1, len(order)), False, key=lambda n: not trial.may_hold(order[:n])
                )
                # The graph that is returned has the last word, as it may round otherwise.
                for count in range(failing, -1, -1):
                    if bound.holds(report := trial.measure(chosen := order[:count])):
                        break
    finally:
        if is_cached:
            trial.rows.unpersist()
    rule = replace_layers({id(trial.weights[i]): trial.layers[i] for i in chosen})
    return Signature.from_parts(*signature.to_parts(), lambda: rule), report


def _pick_measured(function: Function, bound: Bound) -> tuple[list[Value], list[Value]]:
    """The outputs that have a cosine, and those that are right or wrong."""
    moved = [y for y in function.results if list_layers(function.returning([y]))]
    if not moved:
        raise GraphError(
            "The graph has no layer that int8 would make quicker: a product with a float32 matrix "
            "of 16,384 weights or more, outside text generation. Use it as it is."
        )
    vectors = [y for y in moved if y.dtype in FLOAT and set(y.shape) - {1}]
    answers = [y for y in moved if y.dtype not in FLOAT]
    if bound.max_accuracy_drop is not None:
        answers = answers or [fn.argmax(y, -1) for y in vectors if y.shape[-1] != 1]
        if not answers:
            raise GraphError("max_accuracy_drop needs an output that is a class, or its scores.")
    if bound.min_cosine is not None and not vectors:
        raise GraphError(
            "min_cosine needs an output that is a vector of floats. For classes, pass "
            "max_accuracy_drop."
        )
    return [fn.reshape(y, (-1,)) for y in vectors], answers


class _Trial:
    """The `rows`, with the graph's own answers, and the int8 form of each of its layers."""

    def __init__(
        self, signature: Signature, df: DataFrame, inputs: Any, bound: Bound, label: str | None
    ) -> None:
        self._signature, self._bound = signature, bound
        fed = zip(signature.inputs, column_names(signature, inputs), strict=True)
        self._inputs = {x.name: given for x, given in fed if given is not None}
        vectors, answers = _pick_measured(signature.function, bound)
        self._function = signature.function.returning([*vectors, *answers])
        self._vectors, self._prefix = len(vectors), free_prefix([*df.columns, *self._inputs])
        self.weights = list_layers(self._function)
        self.layers = list(map(round_weights, self.weights))
        self._gates = Input(f"{self._prefix}gates", "bool", len(self.layers))
        self.rows = rows = self._apply(self._build({}, "before"), df)
        self._label = None if label is None else _find_label(rows, label, self._names("before"))

    def check_label(self) -> None:
        """Labels that are spelled otherwise than the answers would let any change pass."""
        if self._label is None:
            return
        if not self.rows.where(F.col(self._names("before")[0]) == self._label).count():
            raise GraphError("No label equals the graph's answer. Spell them as it does.")

    def _names(self, side: str) -> list[str]:
        """The columns of the answers that are right or wrong."""
        count = len(self._function.results)
        return [f"{self._prefix}{side}{i}" for i in range(self._vectors, count)]

    def _build(self, layers: Mapping[int, Layer], side: str) -> Signature:
        rule = replace_layers({id(self.weights[i]): layer for i, layer in layers.items()})
        results = inline(self._function, self._function.params, lambda: rule)
        outputs = {f"{self._prefix}{side}{i}": y for i, y in enumerate(results)}
        inputs = (*self._signature.inputs, self._gates)
        return replace(self._signature, inputs=inputs, outputs=outputs, layers={}, metadata={})

    @functools.cached_property
    def _gated(self) -> Signature:
        """A column says which layers are int8, so that one model serves the whole search."""

        def gate(i: int) -> Layer:
            return lambda x: fn.where(self._gates[i], self.layers[i](x), x @ self.weights[i])

        return self._build({i: gate(i) for i in range(len(self.layers))}, "after")

    def _apply(self, signature: Signature, df: DataFrame) -> DataFrame:
        return transform(signature, df, self._inputs, Settings())

    def _compare(self) -> tuple[Column, Column]:
        """A row's least cosine, and the right answers that it has lost: 1, 0 or -1."""
        sides = (
            [F.col(f"{self._prefix}{side}{i}") for side in ("before", "after")]
            for i in range(self._vectors)
        )
        cosine = F.array_min(
            F.array(*(_compute_cosine(*pair) for pair in sides)).cast("array<double>")
        )
        before, after = (list(map(F.col, self._names(side))) for side in ("before", "after"))
        if not before:
            return cosine, F.lit(None).cast("int")
        if self._label is not None:
            return cosine, (before[0] == self._label).cast("int") - after[0].eqNullSafe(
                self._label
            ).cast("int")
        same = functools.reduce(
            operator.and_, (a.eqNullSafe(b) for a, b in zip(before, after, strict=True))
        )
        return cosine, F.when(before[0].isNotNull() | ~same, (~same).cast("int"))

    def _summarise(self, scored: DataFrame) -> Any:
        cosine, lost = self._compare()
        (found,) = (
            scored.select(cosine.alias("cosine"), lost.alias("lost"))
            .selectExpr(
                "count(coalesce(cosine, lost)) AS rows",
                "min(cosine) AS min_cosine",
                "avg(cosine) AS mean_cosine",
                "avg(lost) AS accuracy_drop",
            )
            .collect()
        )
        if not found.rows:
            raise GraphError("No row has an answer to compare. Pass rows that are not null.")
        return found

    def measure(self, chosen: Sequence[int]) -> Report:
        signature = self._build({i: self.layers[i] for i in chosen}, "after")
        found = self._summarise(self._apply(signature, self.rows))
        sizes = [weights.size for weights in self.weights]
        return Report(len(chosen), len(sizes), sum(sizes[i] for i in chosen) / sum(sizes), *found)

    def _apply_gated(self, rows: DataFrame, gates: str) -> DataFrame:
        each = f"transform(sequence(0, {len(self.layers) - 1}), i -> {gates})"
        return self._apply(self._gated, rows.withColumn(self._gates.name, F.expr(each)))

    def may_hold(self, chosen: Sequence[int]) -> bool:
        scored = self._apply_gated(self.rows, f"i IN ({', '.join(map(str, chosen))})")
        return self._bound.holds(self._summarise(scored))

    def rank_layers(self) -> list[int]:
        """By the harm that each does alone, for a weight."""
        (cosine, lost), layer = self._compare(), f"{self._prefix}layer"
        harm = 1 - cosine if self._vectors else lost
        worst = self._apply_gated(self.rows, "true").orderBy(harm.desc()).limit(_PROBED_ROWS)
        layers = self.rows.sparkSession.range(len(self.layers)).toDF(layer)
        own = worst.drop(*self._gated.outputs).crossJoin(layers).repartition(layer)
        found = self._apply_gated(own, f"i = {layer}").select(layer, harm.alias("harm"))
        means = {row[0]: row[1] or 0 for row in found.groupBy(layer).avg("harm").collect()}
        return sorted(means, key=lambda i: (means[i] / self.weights[i].size, i))


def _compute_cosine(a: Column, b: Column) -> Column:
    """1 for equal vectors, null for two nulls, and -1 where there is none for another reason."""

    def dot(x: Column, y: Column) -> Column:
        return F.aggregate(
            F.zip_with(x, y, lambda p, q: p.cast("double") * q), F.lit(0.0), lambda p, q: p + q
        )

    cosine = F.nanvl(F.try_divide(dot(a, b), F.sqrt(dot(a, a) * dot(b, b))), F.lit(-1.0))
    return F.when(a == b, 1.0).when(a.isNotNull() | b.isNotNull(), F.coalesce(cosine, F.lit(-1.0)))


def _find_label(rows: DataFrame, label: str, answers: Sequence[str]) -> Column:
    column, field = resolve(rows, label)
    kinds = [field.dataType, *(rows.schema[name].dataType for name in answers)]
    alike = (st.NumericType, st.StringType, st.BooleanType)
    if len(answers) != 1 or not any(all(isinstance(k, one) for k in kinds) for one in alike):
        given, *found = (kind.simpleString() for kind in kinds)
        raise GraphError(
            f"The label {label!r} is {given}, and the graph answers with {', '.join(found)}. Give "
            "a label like the one answer, or none, which counts every change as a loss."
        )
    return column
