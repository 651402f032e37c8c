"""``bo.metrics``: a graph measures each row, and one query adds the rows up.

Each row becomes a few entries: one for its errors, and one for each class that it bears on. Those
are summed by key and class, so the metrics of all kinds share one scan.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from bigops import functional as fn
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.modules import Graph
from bigops.monitoring.predictions import Prediction, find_classes
from bigops.spark.columns.names import free_prefix
from bigops.spark.columns.sources import resolve
from bigops.spark.modules import column_type
from bigops.training.losses import Measure, measure_row

_LOG_LOSSES: Final = ("log_loss", "cross_entropy", "binary_cross_entropy")
_MEANS: Final = ("mse", "rmse", "mae", "huber", "r2", "accuracy", *_LOG_LOSSES)
# What a class's hits are a share of.
_SHARES: Final[Mapping[str, Callable[[Column, Column], Column]]] = {
    "precision": lambda labelled, guessed: guessed,
    "recall": lambda labelled, guessed: labelled,
    "f1": lambda labelled, guessed: (labelled + guessed) / 2,
}
_BANDS: Final = 1024  # Of scores, for each radian. Each is sorted by itself, on any executor.


def metrics(
    df: DataFrame,
    prediction: Any,
    label: Any,
    metrics: Measure | Sequence[Measure] | Mapping[str, Measure],
    by: Any = None,
    *,
    classes: Sequence[Any] | None = None,
    on_error: str = "raise",
) -> DataFrame:
    """A column for each metric and a row for each key, as scikit-learn gives them, in one pass.

    prediction: a column of numbers, of classes, of the probability of class 1, or of a probability
        for each class. A row whose prediction or label is null is skipped.
    metrics: ``"mse"``, ``"rmse"``, ``"mae"``, ``"huber"``, ``"r2"``, ``"accuracy"``,
        ``"precision"``, ``"recall"``, ``"f1"``, ``"auc"``, ``"log_loss"``, or as in `fit` a
        function of a row's prediction and label. A dictionary names the columns.
    by: a column or a list of them, as ``groupBy`` takes.
    classes: the labels, of which the second of two is the positive one. Unless a model noted its
        own on the column, they are in the order of the probabilities. The default is 0, 1 and on.
    on_error: ``"null"`` skips a row that has no such measure, as one with an unknown label.

    >>> import bigops as bo
    >>> rows = [("a", 0.9, 1), ("a", 0.6, 0), ("b", 0.2, 1), ("b", 0.3, 0)]
    >>> df = spark.createDataFrame(rows, "shop string, p double, sold int")
    >>> sorted(bo.metrics(df, "p", "sold", ["auc", "recall"], by="shop").collect())
    [Row(shop='a', auc=1.0, recall=1.0), Row(shop='b', auc=0.0, recall=0.0)]
    """
    named = _name_metrics(metrics)
    listed = [] if by is None else by if isinstance(by, list | tuple) else [by]
    found = [resolve(df, key) for key in listed]
    names = [*(field.name for _, field in found), *named]
    if len(set(names)) < len(names):
        raise GraphError(f"bo.metrics: the columns {names} repeat. Name metrics in a dictionary.")
    wanted = {f"m{i}": metric for i, metric in enumerate(named.values())}
    graph = _build_graph(resolve(df, prediction)[1], resolve(df, label)[1], wanted, classes)
    keys, prefix = [f"k{i}" for i in range(len(found))], f"{free_prefix(df.columns)}_metric_"
    keyed = df.select("*", *(c.alias(prefix + k) for (c, _), k in zip(found, keys, strict=True)))
    outputs = {name: prefix + name for name in graph.outputs}
    rows = graph.transform(keyed, [prediction, label], outputs, on_error=on_error)
    rows = rows.select(*(F.col(prefix + n).alias(n) for n in (*keys, *graph.outputs)))
    if all(callable(metric) or metric in _MEANS for metric in wanted.values()):
        table = rows.groupBy(*keys).agg(*_average_rows(wanted, F.lit(True)))
    else:
        count = len(graph.metadata["truth"]["classes"])
        table = _average_classes(_sum_classes(rows, keys, wanted, graph), keys, wanted, count)
    return table.select(*keys, *wanted).toDF(*names)


def _name_metrics(given: Any) -> dict[str, Measure]:
    named = [given] if isinstance(given, str) or callable(given) else given
    if not isinstance(named, Mapping):
        named = {getattr(metric, "__name__", str(metric)): metric for metric in named}
    if not named:
        raise GraphError('bo.metrics: name at least one metric, such as "rmse" or "auc".')
    for metric in named.values():
        if not callable(metric):
            check_choice("metric", metric, (*_MEANS, *_SHARES, "auc"))
    return dict(named)


def _build_graph(prediction: Any, label: Any, wanted: Mapping[str, Measure], classes: Any) -> Graph:
    """From the two columns' fields to all that the metrics add up."""
    fields = {"prediction": column_type(prediction), "label": column_type(label)}
    x, y = inputs = [Input(name, like.dtype, like.shape) for name, like in fields.items()]
    noted, classes = (find_classes(given, prediction.metadata, y) for given in (None, classes))
    row = Prediction(x, y, classes)
    if x.ndim == 1 and noted and classes and noted != classes and set(noted) == set(classes):
        row = Prediction(fn.take(x, [*map(noted.index, classes)]), y, classes)
    outputs: dict[str, Value] = {}
    for name, metric in wanted.items():
        if metric == "auc":
            outputs.update(truth=row.truth, scores=row.scores)
        elif metric in _SHARES:
            outputs.update(truth=row.truth, guess=row.guess)
        else:
            outputs[name] = fn.cast(_measure(row, metric), "float64")
        if metric == "r2":
            outputs["label"] = fn.reshape(row.numbers[1], ())
    return Graph(inputs, outputs, metadata={"truth": {"classes": row.classes or []}})


def _measure(row: Prediction, metric: Measure) -> Value:
    if callable(metric):
        return measure_row(metric, row.value, row.label)
    if metric == "accuracy":
        return fn.equal(row.guess, row.truth)
    if metric in _LOG_LOSSES:
        return row.log_loss
    prediction, label = row.numbers
    if metric in ("rmse", "r2"):  # Of several targets, these are no function of the mean error.
        return measure_row("mse", fn.reshape(prediction, ()), label)
    return measure_row(metric, prediction, label)


def _average_rows(wanted: Mapping[str, Measure], counts: Column) -> list[Column]:
    """The metrics that come from a mean over the rows, of the entries for which `counts` holds."""
    columns = []
    for name, metric in wanted.items():
        if not callable(metric) and metric not in _MEANS:
            continue
        mean = F.avg(term := F.when(counts, F.col(name)))
        if metric == "r2":
            spread = F.var_pop(F.when(term.isNotNull(), F.col("label")))
            constant = F.when(F.isnan(mean), mean).otherwise((mean == 0).cast("double"))
            r2 = F.when(spread > 0, 1 - mean / spread).otherwise(constant)
            mean = F.when(F.count(term) == 1, math.nan).otherwise(r2)
        columns.append((F.sqrt(mean) if metric == "rmse" else mean).alias(name))
    return columns


def _list_entries(graph: Graph) -> Column:
    def entry(role: str, of_class: Any = None, score: Any = None) -> Column:
        parts = {"role": role, "class": of_class, "score": score}
        return F.struct(*(F.lit(part).alias(name) for name, part in parts.items()))

    truth, guess, scores = F.col("truth"), F.col("guess"), F.col("scores")
    entries = [entry("row")]
    if "guess" in graph.outputs:
        known = truth.isNotNull() & guess.isNotNull()
        entries += [entry("label", F.when(known, truth)), entry("guess", F.when(known, guess))]
    if "scores" not in graph.outputs:
        return F.array(*entries)
    if not graph.outputs["scores"].ndim:
        return F.array(*entries, entry("score", 1, scores))
    each = F.transform(scores, lambda score, i: entry("score", i, score))
    ranked = F.when(F.size(scores) == 2, F.array(entry("score", 1, scores[1]))).otherwise(each)
    return F.concat(F.array(*entries), F.coalesce(ranked, F.array()))


def _sum_classes(
    rows: DataFrame, keys: Sequence[str], wanted: Mapping[str, Measure], graph: Graph
) -> DataFrame:
    """A row for each key and class. That of the class null has the means over the rows."""
    entries = rows.select("*", F.inline(_list_entries(graph)))
    role, truth, score = F.col("role"), F.col("truth"), F.col("score")
    counts: dict[str, Column] = {}
    if "guess" in graph.outputs:
        counts.update(labelled=role == "label", guessed=role == "guess")
        counts.update(hits=(role == "label") & (truth == F.col("guess")))
    if "scores" in graph.outputs:
        is_own = F.when(score.isNotNull(), truth == F.col("class"))
        counts.update(positives=is_own, negatives=~is_own)
    sums = (F.count(F.when(test, 1)).cast("double").alias(name) for name, test in counts.items())
    table = entries.groupBy(*keys, "class", "score").agg(
        *sums, *_average_rows(wanted, role == "row")
    )
    return _count_ordered_pairs(table, [*keys, "class"]) if "scores" in graph.outputs else table


def _count_ordered_pairs(table: DataFrame, groups: Sequence[str]) -> DataFrame:
    """The sums of each group, with the `pairs` in which a positive row outscores a negative one."""
    positives, negatives = F.col("positives"), F.col("negatives")
    table = table.withColumn("pairs", positives * negatives / 2)  # A tie counts for half.
    summed = [F.sum(name).alias(name) for name in table.columns if name not in (*groups, "score")]
    table = table.withColumn("band", F.floor(F.atan("score") * _BANDS))
    for within, order in (([*groups, "band"], "score"), (list(groups), "band")):
        earlier = Window.partitionBy(*within).orderBy(order)
        below = F.sum(negatives).over(earlier.rowsBetween(Window.unboundedPreceding, 0)) - negatives
        table = table.withColumn("pairs", F.col("pairs") + positives * below)
        table = table.groupBy(*within).agg(*summed)
    return table


def _average_classes(
    table: DataFrame, keys: Sequence[str], wanted: Mapping[str, Measure], count: int
) -> DataFrame:
    """A row for each key. `count` is the number of classes, or 0 if only the rows tell it."""
    of_class, labelled, guessed = F.col("class"), F.col("labelled"), F.col("guessed")
    occurs = of_class.isNotNull() & (labelled + guessed > 0)
    binary = F.lit(count == 2)
    numbered = table.schema["class"].dataType.typeName() != "string"
    if not count and numbered and "hits" in table.columns:
        # All keys together tell, since a key may lack a class.
        other, everywhere = F.when(occurs & (of_class != 1), of_class), Window.partitionBy(occurs)
        binary = F.min(other).over(everywhere).eqNullSafe(F.max(other).over(everywhere))
    columns = []
    for name, metric in wanted.items():
        if metric == "auc":
            pairs = F.col("positives") * F.col("negatives")
            one_class = F.when(F.sum(F.col("positives") + F.col("negatives")) > 0, math.nan)
            found = F.coalesce(F.avg(F.when(pairs > 0, F.col("pairs") / pairs)), one_class)
        elif isinstance(metric, str) and metric in _SHARES:
            whole = _SHARES[metric](labelled, guessed)
            share = F.when(occurs, F.when(whole > 0, F.col("hits") / whole).otherwise(0.0))
            positive = F.sum(share * (of_class.cast("string") == "1").cast("double"))
            found = F.when(F.max(F.when(occurs, F.col("binary"))), positive).otherwise(F.avg(share))
        else:
            found = F.max(name)
        columns.append(found.alias(name))
    return table.withColumn("binary", binary).groupBy(*keys).agg(*columns)
