"""What a classical model answers, and how scores become probabilities and labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.core.types import Array


@dataclass(frozen=True)
class Answers:
    """A model's outputs for one row.

    probability: one for each of the `classes`.
    score: the raw score, before any link function. It becomes the graph's layer ``score``.
    """

    prediction: Value
    probability: Value | None = None
    score: Value | None = None
    classes: Array | None = None


def as_labels(classes: Any) -> Array:
    """Classes as strings, or as the numbers or booleans that they are."""
    labels = np.asarray(classes)
    if labels.dtype == object:
        labels = np.array(labels.tolist())
    return labels.astype(object) if labels.dtype.kind == "U" else labels


def two_classes(second: Value) -> Value:
    """The probabilities of two classes, from that of the second."""
    return fn.stack([1 - second, second])


def best(classes: Any, scores: Value) -> Value:
    """The first class with the highest score. A lone score picks the second class if it is > 0."""
    labels = as_labels(classes)
    if scores.ndim:
        return fn.take(labels, fn.argmax(scores, -1))
    return fn.where(scores > 0, labels[1, ...], labels[0, ...])


def classify(classes: Any, probability: Value, score: Value | None = None) -> Answers:
    """The answers of a classifier that predicts its most probable class."""
    return Answers(best(classes, probability), probability, score, as_labels(classes))


def decide(classes: Any, score: Value, probability: Value | None = None) -> Answers:
    """The answers of a classifier that predicts the class with the best score."""
    return Answers(best(classes, score), probability, score, as_labels(classes))


def logistic(score: Value) -> Value:
    """The probabilities of two classes from one score, or of more from one score each."""
    return fn.softmax(score) if score.ndim else two_classes(fn.sigmoid(score))


def shares(amounts: Value) -> Value:
    """Each amount's share of their sum. Amounts that are all zero share evenly."""
    total = fn.sum(amounts)
    return fn.where(total == 0, 1 / (amounts.shape[0] or 1), amounts / total)
