"""The graphs that training returns, with what it measured."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.core.signature import Signature
from bigops.interop.classical.answers import best, logistic
from bigops.modules import Graph
from bigops.primitives.math import elementwise, reductions
from bigops.training.history import History
from bigops.training.losses import Measure, logits


def mark_trained(
    graph: Signature, name: str, loss: Measure, classes: list[Any] | None, missing: str | None
) -> Signature:
    """The graph, with what scoring must know of the training. `name` is its prediction."""
    graph, y = replace(graph, missing=missing or graph.missing), graph.outputs.get(name)
    if classes and y is not None:
        key = "labels" if y.shape == (len(classes),) else "classes"
        noted = {**graph.metadata.get(name, {}), key: classes}
        graph = replace(graph, metadata={**graph.metadata, name: noted})
    if not isinstance(y, Value) or name == "prediction":
        return graph
    if loss == "binary_cross_entropy" and set(y.shape) <= {1}:
        return _add_answers(graph, fn.reshape(logits(y, elementwise.sigmoid), ()), classes)
    if loss == "cross_entropy" and y.shape[-1]:
        return _add_answers(graph, logits(y, reductions.softmax), classes)
    return graph


def _add_answers(graph: Signature, score: Value, classes: list[Any] | None) -> Signature:
    """The outputs and the layer that an imported classifier has, where their names are free."""
    labels = classes or list(range((score.shape[-1] or 0) if score.ndim else 2))
    answers = {"prediction": best(labels, score), "probability": logistic(score)}
    taken = {*graph.outputs, *(value.name for value in graph.inputs)}
    added = {name: value for name, value in answers.items() if name not in taken}
    noted = {"probability": {"labels": labels}} if "probability" in added and score.ndim < 2 else {}
    return replace(
        graph,
        outputs={**graph.outputs, **added},
        layers={"score": score, **graph.layers},
        metadata={**graph.metadata, **noted},
    )


class _MeasuredGraph(Graph):
    """A copy or a pickle keeps its class and its attributes."""

    def __reduce__(self) -> tuple[Any, ...]:
        measured = {name: value for name, value in vars(self).items() if name != "_signature"}
        return _restore, (type(self), Graph._of(self._signature)), measured


def _restore(kind: type[Graph], graph: Graph) -> Graph:
    restored = object.__new__(kind)
    restored._signature = graph._signature
    return restored


class TrainedGraph(_MeasuredGraph):
    """A Graph, with the `history` of the run that made it.

    classes: the label of each class, if the labels were strings or ``classes=`` was given.
    histories: with ``by=``, each key's own, in the order of the trained weights' first axis.
    """

    def __init__(
        self,
        graph: Graph,
        history: History,
        classes: list[Any] | None = None,
        histories: dict[Any, History] | None = None,
    ) -> None:
        self._signature = graph._signature
        self.history, self.classes, self.histories = history, classes, histories


class Cascade(_MeasuredGraph):
    """A Graph, with what was measured on the validation rows.

    threshold: the small model answers where its confidence is at least this.
    escalated: the share of rows that went to the big model.
    """

    threshold: float
    escalated: float
    accuracy: float
    big_accuracy: float
