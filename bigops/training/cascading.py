"""A small classifier that hands the rows it is unsure of to a big one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from bigops import functional as F
from bigops.core.errors import BigOpsError, GraphError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.table import Table
from bigops.modules import Graph
from bigops.spark.session import own_errors
from bigops.spark.sources import column_names
from bigops.training.losses import prediction_name

# Thresholds are multiples of one over this. A power of two makes the rounding exact.
_LEVELS: Final = 1 << 16


class Cascade(Graph):
    """A Graph, with what was measured on the validation rows.

    threshold: the small model answers where its confidence is at least this.
    escalated: the share of rows that went to the big model.
    """

    threshold: float
    escalated: float
    accuracy: float
    big_accuracy: float


def cascade(
    small: Graph,
    big: Graph,
    df: DataFrame,
    label: Any = "label",
    max_accuracy_drop: float = 0.01,
    *,
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    output: str | None = None,
) -> Cascade:
    """A per-row If with the lowest threshold that keeps the accuracy on `df` near that of `big`.

    Both graphs give logits or probabilities, in the output `output` if they have several of floats.
    Inputs of one name are one input. The result has the small graph's scores and the other outputs
    that both have, and the layers ``confidence`` and ``escalated``. It takes one pass over `df`.
    """
    if not isinstance(small, Graph) or not isinstance(big, Graph):
        raise GraphError('cascade takes two Graphs. Wrap a module as bo.Graph([x], {"y": m(x)}).')
    if not 0 <= max_accuracy_drop <= 1:
        raise GraphError(f"max_accuracy_drop is a share from 0 to 1, not {max_accuracy_drop!r}.")
    shared: dict[str, Input] = {}
    for value in (*small.inputs, *big.inputs):
        shared.setdefault(value.name, value)
    scores, big_scores = (prediction_name(graph, output) for graph in (small, big))
    names = [scores, *(name for name in small.outputs if name in big.outputs and name != scores)]

    def call(graph: Graph, outputs: Sequence[str]) -> list[Any]:
        found = graph.select(outputs)(Table({v.name: shared[v.name] for v in graph.inputs}))
        return [found] if len(outputs) == 1 else list(found)

    def careful() -> tuple[Any, ...]:
        first, *rest = call(big, [big_scores, *names[1:]])
        return (F.cast(first, quick[0].dtype), *rest)

    quick = call(small, names)
    confidence = _confidence(quick[0])

    def build(threshold: float) -> Cascade:
        sure = confidence >= threshold
        return Cascade(
            list(shared.values()),
            dict(zip(names, F.cond(sure, lambda: tuple(quick), careful), strict=True)),
            layers={"confidence": confidence, "escalated": ~sure},
            metadata=small.metadata,
        )

    columns = column_names(build(0.5)._signature, inputs)
    classes = small.metadata.get(scores, {}).get("labels")
    counts = _count(
        df, list(shared.values()), columns, label, classes, confidence, quick, careful()
    )
    levels, rows, small_right, big_right = counts.T
    # Entry i hands the i least confident levels to the big model.
    right = small_right.sum() + np.append(0, np.cumsum(big_right - small_right))
    allowed = right >= big_right.sum() - max_accuracy_drop * rows.sum() - 1e-9
    allowed[0] &= levels[0] >= 0  # A NaN is never confident.
    cut = int(np.argmax(allowed))
    threshold = levels[cut] / _LEVELS if cut < len(levels) else np.inf
    result = build(float(threshold))
    result.threshold, result.escalated = float(threshold), float(rows[:cut].sum() / rows.sum())
    result.accuracy, result.big_accuracy = (right[[cut, -1]] / rows.sum()).tolist()
    return result


def _confidence(scores: Any) -> Value:
    """The largest probability. Scores that are not a distribution already are logits."""
    if not isinstance(scores, Value) or scores.ndim != 1 or scores.shape == (1,):
        raise GraphError(f"cascade needs a vector with a score for each class, not {scores!r}.")
    scores = F.cast(scores, "float32") if scores.dtype == "float16" else scores
    distribution = (F.min(scores) >= 0) & (abs(F.sum(scores) - 1) < 1e-3)
    return F.max(F.where(distribution, scores, F.softmax(scores)))


def _count(
    df: DataFrame,
    inputs: Sequence[Input],
    columns: Sequence[Any],
    label: Any,
    classes: Sequence[Any] | None,
    confidence: Value,
    *results: Sequence[Value],
) -> np.ndarray[Any, Any]:
    """For each level of confidence, ascending: it, its rows, and each model's right answers."""
    known = None if classes is None else F.asarray(list(classes))
    truth = Input(
        max((v.name for v in inputs), key=len) + " label", getattr(known, "dtype", "int64")
    )
    outputs = {"level": F.cast(F.where(confidence >= 0, confidence * _LEVELS, -1), "int64")}
    for name, (scores, *_) in zip(("small", "big"), results, strict=True):
        best, count = F.argmax(scores), F.shape(scores)[0]
        valid = (truth >= 0) & (truth < count) if known is None else F.any(truth == known)
        checked = F.check(truth, valid, "cascade: a label is out of range. Labels count from 0.")
        outputs[name] = F.cast(checked == (best if known is None else known[best]), "int64")
    graph = Graph([*inputs, truth], {"counted": Table(outputs)})
    given = {
        v.name: c for v, c in zip(graph.inputs, [*columns, label], strict=True) if c is not None
    }
    # The struct goes through a generator, so that the filter does not run the models again.
    found = graph.transform(df, given).select(sql.inline(sql.array("counted"))).dropna()
    sums = found.groupBy("level").agg(sql.count("*"), sql.sum("small"), sql.sum("big"))
    with own_errors():
        table = sorted(sums.collect())
    if not table:
        raise BigOpsError("The validation DataFrame is empty, or has a null in every row.")
    return np.array(table, np.int64)
