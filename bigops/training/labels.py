"""Classes, and the weights of rows and classes. One Spark query finds what they need."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops import functional as fn
from bigops.core.errors import BigOpsError, GraphError
from bigops.core.ir import Value
from bigops.core.types import TensorType
from bigops.functional import rows
from bigops.spark.columns.sources import resolve, source_for
from bigops.spark.modules import column_type
from bigops.training.losses import Measure, is_binary

_CROSS_ENTROPIES: Final = ("cross_entropy", "binary_cross_entropy")


@dataclass(frozen=True)
class Labels:
    """The label's and the weight's columns, and what is known of their values.

    classes: the label of each class, unless labels are class numbers already.
    factors: the weight of each class, in their order.
    mean: of the rows' weights, those of their classes included.
    """

    column: Any
    weight: Any = None
    classes: list[Any] | None = None
    factors: list[float] | None = None
    mean: float = 1.0
    is_balanced: bool = False

    def raw_type(self, found: TensorType) -> TensorType | None:
        """How to read a label column of classes."""
        if self.classes is None:
            return None
        return TensorType("string" if isinstance(self.classes[0], str) else "int64", found.shape)

    def number_label(self, label: Value) -> Value:
        if self.classes is None:
            return label
        number = fn.lookup(label, self.classes, np.arange(len(self.classes)), -1)
        return fn.check(number, number >= 0, f"A label is not one of {_show_names(self.classes)}.")

    def scale_weight(self, weight: Value, label: Value | None, keys: Sequence[Value] = ()) -> Value:
        """The weight in training. Its mean is 1, so weights don't change the size of a step.

        With `keys`, that holds for each of them, and so does the balance of the classes.
        """
        if self.factors is not None and label is not None:
            number = fn.reshape(fn.cast(self.number_label(label), "float64"), ())
            factor = fn.lookup(number, np.arange(len(self.factors)), self.factors, 1.0)
            if keys and self.is_balanced:
                factor = 1 / fn.cast(rows.count(weight, by=(*keys, number)), "float64")
            weight = weight * factor
        if keys and not weight.type.shared:
            mean = rows.mean(weight, by=tuple(keys))
            return weight / fn.where(mean > 0, mean, 1)
        return weight if self.mean == 1 else weight / self.mean


def survey_labels(
    df: DataFrame,
    prediction: Any,
    loss: Measure,
    noted: Mapping[str, Any],
    *,
    label: Any,
    weight: Any,
    classes: Any,
    class_weight: Any,
) -> Labels:
    """`noted` is the prediction's metadata, where an imported or trained model has its classes."""
    found = None if label is None else column_type(resolve(df, label)[1])
    named = found is not None and found.dtype == "string" and loss in _CROSS_ENTROPIES
    if not named and classes is None and class_weight is None:
        return Labels(label) if weight is None else _weigh_labels(label, weight, _tally(df, weight))
    count = 2 if is_binary(loss, prediction) else prediction.shape[-1]
    if found is None or found.ndim or count is None:
        raise GraphError(
            "String labels, classes and class_weight need one label for each row, and a fixed "
            "number of logits."
        )
    if classes is None and named:
        known = noted.get("classes", noted.get("labels", []))
        classes = known if {type(name) for name in known} == {str} else None
    classes = None if classes is None else _checked_classes(classes, count)
    if classes is not None and weight is None and class_weight is None:
        return Labels(label, classes=classes)
    key = source_for(*resolve(df, label), found).column
    key = key.cast("int") if found.dtype == "bool" else key
    unknown = named and classes is None
    wanted = key.isNotNull() if unknown else key.isin(classes or list(range(count)))
    tally = _tally(df.where(wanted), weight, key, count + 1)
    if unknown:
        classes = sorted(tally)
        if len(classes) != count:
            raise GraphError(
                f"The model tells {count} classes apart, but the label column has "
                f"{'more' if len(classes) > count else len(classes)}: {_show_names(classes)}. "
                "Change the number of logits, or list all classes with classes=[...]."
            )
    names = classes or list(range(count))
    factors = None if class_weight is None else _factors(class_weight, names, tally)
    labels = _weigh_labels(label, weight, tally, classes, factors, names)
    return replace(labels, is_balanced=isinstance(class_weight, str))


def _tally(
    df: DataFrame, weight: Any, key: Any = None, most: int = 1
) -> dict[Any, Sequence[float]]:
    """For each key: its rows that have a valid weight, and the sum of those weights."""
    given = F.lit(1.0)
    if weight is not None:
        column, field = resolve(df, weight)
        if column_type(field).ndim:
            raise GraphError(f"A weight is one number for each row, but {field.name!r} has arrays.")
        given = source_for(column, field, TensorType("float64")).column.cast("double")
    pairs = df.select((F.lit(True) if key is None else key).alias("key"), given.alias("weight"))
    valid = F.when((F.col("weight") >= 0) & (F.col("weight") < math.inf), F.col("weight"))
    found = pairs.groupBy("key").agg(F.count(valid), F.sum(valid)).limit(most).collect()
    return {name: (count, total or 0.0) for name, count, total in found}


def _weigh_labels(
    label: Any,
    weight: Any,
    tally: Mapping[Any, Sequence[float]],
    classes: list[Any] | None = None,
    factors: list[float] | None = None,
    names: Sequence[Any] = (),
) -> Labels:
    factor = dict(zip(names, factors or (), strict=False))
    size = sum(count for count, _ in tally.values())
    total = math.fsum(factor.get(name, 1) * weights for name, (_, weights) in tally.items())
    if size and not total:
        raise BigOpsError("Every training row has the weight 0, so there is nothing to learn from.")
    # Rounded, since the order in which Spark adds up must not change a run's result.
    return Labels(label, weight, classes, factors, float(np.float32(total / size)) if size else 1.0)


def _checked_classes(given: Any, count: int) -> list[Any]:
    classes = np.asarray(given, object).tolist()
    if isinstance(classes, list):
        classes = [name.item() if isinstance(name, np.generic) else name for name in classes]
    if not isinstance(classes, list) or {type(name) for name in classes} not in ({str}, {int}):
        raise GraphError(f"classes is a list of strings or of integers, not {given!r}.")
    if not len(set(classes)) == len(classes) == count:
        raise GraphError(
            f"The model tells {count} classes apart, but classes is {_show_names(classes)}. "
            "Give each once, in the order of the logits."
        )
    return classes


def _factors(given: Any, names: Sequence[Any], tally: Mapping[Any, Sequence[float]]) -> list[float]:
    if isinstance(given, str) and given == "balanced":
        counts = [tally.get(name, (0,))[0] for name in names]
        share = sum(counts) / max(1, sum(map(bool, counts)))
        return [share / count if count else 1.0 for count in counts]
    if not isinstance(given, Mapping):
        raise GraphError(f'class_weight is "balanced" or a dictionary by label, not {given!r}.')
    for name, factor in given.items():
        if name not in names:
            raise GraphError(
                f"class_weight has {name!r}, but the classes are {_show_names(names)}."
            )
        if not isinstance(factor, int | float | np.number) or not 0 <= factor < math.inf:
            raise GraphError(f"The weight of the class {name!r} is at least 0, not {factor!r}.")
    return [float(given.get(name, 1)) for name in names]


def _show_names(names: Sequence[Any]) -> str:
    return f"[{', '.join(map(repr, names[:8]))}{', ...' * (len(names) > 8)}]"
