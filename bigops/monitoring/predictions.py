"""What one row's prediction and label mean to each metric."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigops import functional as fn
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.types import FLOAT


@dataclass(frozen=True)
class Prediction:
    """`value` is a number, a class, the probability of the second class, or one for each class.

    With `classes`, a class is known by its place there.
    """

    value: Value
    label: Value
    classes: Sequence[Any] | None

    @property
    def numbers(self) -> tuple[Value, Value]:
        if "string" in (self.value.dtype, self.label.dtype):
            raise GraphError("bo.metrics: an error is measured between numbers, but got strings.")
        return fn.cast(self.value, "float64"), fn.cast(self.label, "float64")

    @cached_property
    def _checked(self) -> Value:
        x = self.value
        if x.ndim > 1 or (x.ndim and x.dtype not in FLOAT):
            raise GraphError(f"bo.metrics: {x.type} is neither a class nor probabilities.")
        if x.dtype not in FLOAT:
            return x
        x = fn.cast(_as_scalar(x), "float64")
        return fn.check(x, ~fn.isnan(x), "bo.metrics: a prediction is NaN.")

    @cached_property
    def truth(self) -> Value:
        """The label's class."""
        if (label := _as_scalar(self.label)).ndim:
            raise GraphError(f"bo.metrics: a label is one class, but got {label.type}.")
        truth, x = self._find_class(label, "label"), self._checked
        if (truth.dtype == "string") != (x.dtype == "string" and self.classes is None):
            raise GraphError(
                f"bo.metrics cannot match predictions of {x.dtype} with labels of {label.dtype}. "
                "List the labels in the model's order with classes=[...], or cast a column."
            )
        if not x.ndim:
            return truth
        message = "bo.metrics: a label has no probability. List the labels with classes=[...]."
        return fn.check(truth, (truth >= 0) & (truth < fn.shape(x)[0]), message)

    @cached_property
    def guess(self) -> Value:
        """The predicted class."""
        truth, x = self.truth, self._checked
        if x.ndim:
            return fn.argmax(x)
        if x.dtype not in FLOAT or len(self.classes or ()) > 2:
            return self._find_class(x, "prediction")
        # Spark ML holds classes in doubles, and a probability of 0 or 1 means the same as they do.
        is_class = (x == fn.floor(x)) & (self.classes is None)
        is_chance = (x >= 0) & (x <= 1) & _is_binary(truth)
        message = (
            "bo.metrics: a prediction is neither a class nor the probability of a label that is "
            "0 or 1. Cast classes to integers, or name the two labels with classes=[...]."
        )
        x = fn.check(x, is_class | is_chance, message)
        return fn.cast(fn.where(is_class, x, fn.cast(x > 0.5, "float64")), "int64")

    @cached_property
    def scores(self) -> Value:
        """What ranks the rows: one for each class, or that of the second class alone."""
        truth, x = self.truth, self._checked
        if x.dtype == "string":
            raise GraphError("bo.metrics: the prediction is a class's name. Give its probability.")
        if x.ndim:
            return x
        message = (
            "bo.metrics: one score tells two classes apart, but a label is neither 0 nor 1. "
            "Name the two with classes=[...], or give a probability for each class."
        )
        x = x if x.dtype in FLOAT else fn.cast(self.guess, "float64")
        return fn.check(x, _is_binary(truth), message)

    @property
    def log_loss(self) -> Value:
        x = self.scores
        message = "bo.metrics: log_loss takes probabilities, from 0 to 1. Apply sigmoid or softmax."
        x = fn.check(x, (x >= 0) & (x <= 1), message)
        chance = x[self.truth] if x.ndim else fn.where(self.truth == 1, x, 1 - x)
        # scikit-learn clips at the precision of the column.
        least = float(np.finfo("float32" if self.value.dtype == "float32" else "float64").eps)
        return -fn.log(fn.clip(chance, least, 1 - least))

    def _find_class(self, x: Value, what: str) -> Value:
        if x.dtype != "string":
            x = fn.cast(x, "float64" if x.dtype in FLOAT else "int64")
        if self.classes is not None:
            if isinstance(self.classes[0], str) != (x.dtype == "string"):
                raise GraphError(
                    f"bo.metrics: the {what} is {x.dtype}, but classes has {self.classes[0]!r}."
                )
            keys = np.array(self.classes, object if x.dtype == "string" else x.dtype)
            place = fn.lookup(x, keys, np.arange(len(keys)), -1)
            return fn.check(place, place >= 0, f"bo.metrics: a {what} is not among the classes.")
        if x.dtype not in FLOAT:
            return x
        message = f"bo.metrics: a {what} is not a whole number, so it is no class."
        return fn.cast(fn.check(x, x == fn.floor(x), message), "int64")


def find_classes(given: Any, noted: Mapping[str, Any], label: Value) -> list[Any] | None:
    """Those `given`, or else those that a model `noted` on its column, if the labels are such."""
    if given is None:
        known = noted.get("classes", noted.get("labels", ()))
        fits = len(known) > 1 and isinstance(known[0], str) == (label.dtype == "string")
        return list(known) if fits else None
    classes = np.asarray(given, object).ravel().tolist()
    if not 1 < len(classes) == len(set(classes)) or len({isinstance(c, str) for c in classes}) > 1:
        raise GraphError(f"bo.metrics: classes lists two or more labels once each, not {given!r}.")
    return list(classes)


def _as_scalar(x: Value) -> Value:
    return x[0] if x.shape == (1,) else x


def _is_binary(truth: Value) -> Value:
    return (truth == 0) | (truth == 1)
