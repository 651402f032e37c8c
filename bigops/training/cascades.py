"""A small classifier that hands the rows it is unsure of to a big one."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
from pyspark.sql import DataFrame

from bigops import functional as fn
from bigops.core.aggregator import Aggregator, Rows
from bigops.core.columns import expand, groups
from bigops.core.errors import BigOpsError, GraphError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.table import Table
from bigops.core.types import FLOAT, Array
from bigops.modules import Graph
from bigops.planner.settings import Settings
from bigops.spark.columns.sources import bind, resolve, source_for
from bigops.spark.reduce.dataset import resolve_dataset
from bigops.spark.reduce.fold import fold
from bigops.spark.reduce.operands import job_results, plan_operands
from bigops.training.dataset_values import DatasetValues, input_columns
from bigops.training.losses import prediction_name
from bigops.training.results import Cascade
from bigops.training.sums import Sums

# Thresholds are multiples of one over this. A power of two makes the rounding exact.
_LEVELS: Final = 1 << 16


def cascade(
    small: Graph,
    big: Graph,
    df: DataFrame,
    label: Any = "label",
    max_accuracy_drop: float = 0.01,
    *,
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    output: str | None = None,
    missing: str | None = None,
) -> Cascade:
    """A per-row If with the lowest threshold that keeps the accuracy on `df` near that of `big`.

    Both graphs give logits or probabilities, in the output `output` if they have several of floats.
    Inputs of one name are one input. The result has the small graph's scores and the other outputs
    that both have, and the layers ``confidence`` and ``escalated``. It takes one pass over `df`.
    With ``missing="nan"``, a null in a float input is NaN, there and in the result.
    The result keeps the ``bo.rows`` values of `df`, where the graphs have not been frozen.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> small = bo.Graph([x], {"logits": bo.stack([-x, x])})  # It is wrong about the row at 0.5.
    >>> big = bo.Graph([x], {"logits": bo.stack([1 - x, x - 1])})
    >>> df = spark.sql("VALUES (-4D, 0), (0.5D, 0), (3D, 1), (5D, 1) AS t(x, label)")
    >>> both = bo.cascade(small, big, df, "label", max_accuracy_drop=0.01)
    >>> both.escalated  # The share of rows that need the big model.
    0.25
    """
    if not isinstance(small, Graph) or not isinstance(big, Graph):
        raise GraphError('cascade takes two Graphs. Wrap a module as bo.Graph([x], {"y": m(x)}).')
    number = isinstance(max_accuracy_drop, int | float | np.number)
    if not number or not 0 <= max_accuracy_drop <= 1:
        raise GraphError(f"max_accuracy_drop is a share from 0 to 1, not {max_accuracy_drop!r}.")
    settings = Settings(missing=missing)
    either = replace(small._signature, inputs=tuple(_inputs_of(small, big).values()))
    columns = input_columns(either, inputs)
    small, big = (
        g.specialise(df, {v.name: columns[v.name] for v in g.inputs}) for g in (small, big)
    )
    shared, encodings = _inputs_of(small, big), _encodings_of(small, big)
    missing = missing or (
        "nan" if "nan" in (g._signature.missing for g in (small, big)) else "null"
    )
    scores, big_scores = (prediction_name(graph, output) for graph in (small, big))
    names = [scores, *(name for name in small.outputs if name in big.outputs and name != scores)]

    def call(graph: Graph, outputs: Sequence[str]) -> list[Any]:
        found = graph.select(outputs)(Table({v.name: shared[v.name] for v in graph.inputs}))
        return [found] if len(outputs) == 1 else list(found)

    def careful() -> tuple[Any, ...]:
        pairs = zip(call(big, [big_scores, *names[1:]]), quick, strict=True)
        return tuple(fn.cast(y, like.dtype) if _is_float(like) else y for y, like in pairs)

    quick = call(small, names)
    confidence = _confidence(quick[0])

    def build(threshold: float) -> Cascade:
        sure = confidence >= threshold
        graph = Cascade(
            list(shared.values()),
            dict(zip(names, fn.cond(sure, lambda: tuple(quick), careful), strict=True)),
            layers={"confidence": confidence, "escalated": ~sure},
            metadata=small.metadata,
            missing=missing,
            keys={**big._signature.keys, **small._signature.keys},
        )
        graph._signature = replace(graph._signature, encodings=encodings)
        return graph

    classes = small.metadata.get(scores, {}).get("labels")
    scored = (quick[0], careful()[0])
    counts = _count(build(0.5), df, inputs, label, settings, classes, confidence, scored)
    levels, rows, small_right, big_right = counts.T
    # Entry i hands the i least confident levels to the big model.
    right = small_right.sum() + np.append(0, np.cumsum(big_right - small_right))
    allowed = right >= big_right.sum() - max_accuracy_drop * rows.sum() - 1e-9
    allowed[0] &= levels[0] >= 0  # A NaN is never confident.
    cut = int(np.argmax(allowed))
    threshold = levels[cut] / _LEVELS if cut < len(levels) else np.inf
    result = build(float(threshold))
    values, signature = DatasetValues.of(result._signature, df, inputs, settings)
    result._signature = values.for_scoring(signature)
    result.threshold, result.escalated = float(threshold), float(rows[:cut].sum() / rows.sum())
    result.accuracy, result.big_accuracy = (right[[cut, -1]] / rows.sum()).tolist()
    return result


def _is_float(output: Any) -> bool:
    return isinstance(output, Value) and output.dtype in FLOAT


def _inputs_of(small: Graph, big: Graph) -> dict[str, Input]:
    shared: dict[str, Input] = {}
    for value in (*small.inputs, *big.inputs):
        shared.setdefault(value.name, value)
    return shared


def _encodings_of(small: Graph, big: Graph) -> dict[str, str]:
    ours, theirs = small._signature.encodings, big._signature.encodings
    for name in {value.name for value in small.inputs} & {value.name for value in big.inputs}:
        if ours.get(name) != theirs.get(name):
            raise GraphError(
                f"The two models read the column {name!r} in different ways, so they cannot share "
                "it. Cast it to the type that both were fitted on."
            )
    return {**ours, **theirs}


def _confidence(scores: Any) -> Value:
    """The largest probability. Scores that are not a distribution already are logits."""
    if not isinstance(scores, Value) or scores.ndim != 1 or scores.shape == (1,):
        raise GraphError(f"cascade needs a vector with a score for each class, not {scores!r}.")
    scores = fn.cast(scores, "float32") if scores.dtype == "float16" else scores
    distribution = (fn.min(scores) >= 0) & (abs(fn.sum(scores) - 1) < 1e-3)
    return fn.max(fn.where(distribution, scores, fn.softmax(scores)))


def _count(
    graph: Graph,
    df: DataFrame,
    inputs: Any,
    label: Any,
    settings: Settings,
    classes: Sequence[Any] | None,
    confidence: Value,
    scored: Sequence[Value],
) -> Array:
    """For each level of confidence, ascending: it, its rows, and each model's right answers."""
    known = None if classes is None else fn.asarray(list(classes))
    name = max((value.name for value in graph.inputs), key=len) + " label"
    truth = Input(name, getattr(known, "dtype", "int64"))
    counted = [fn.cast(fn.where(confidence >= 0, confidence * _LEVELS, -1), "int64")]
    for scores in scored:
        best, count = fn.argmax(scores), fn.shape(scores)[0]
        valid = (truth >= 0) & (truth < count) if known is None else fn.any(truth == known)
        checked = fn.check(truth, valid, "cascade: a label is out of range. Labels count from 0.")
        counted.append(checked == (best if known is None else known[best]))
    sources = bind(graph._signature, df, inputs, settings.missing)
    sources.append(source_for(*resolve(df, label), truth.type))
    outputs = {"counted": Table(counted)}
    signature = replace(graph._signature, inputs=(*graph.inputs, truth), outputs=outputs)
    found = resolve_dataset(signature, df, sources, settings)
    df, job = plan_operands(found.df, found.function, found.sources, settings)
    table = fold(df, _ConfidenceCounts(), functools.partial(job_results, job))
    if not len(table):
        raise BigOpsError("The validation DataFrame is empty, or has a null in every row.")
    return table


class _ConfidenceCounts(Aggregator[Rows, Sums, Array]):
    def start(self) -> Sums:
        return Sums([np.zeros((0, 3), np.int64)], np.zeros(0, np.int64))

    def update(self, state: Sums, item: Rows) -> Sums:
        for rows, arrays in groups(*item):
            levels, *right = (expand(array, len(rows)) for array in arrays)
            state = state.plus(Sums.by_id(levels, np.stack([np.ones_like(levels), *right], 1)))
        return state

    def merge(self, state: Sums, other: Sums) -> Sums:
        return state.plus(other)

    def finish(self, state: Sums) -> Array:
        return np.c_[state.ids, state.arrays[0]]
