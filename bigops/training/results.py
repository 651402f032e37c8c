"""The graphs that training returns, with what it measured."""

from __future__ import annotations

from typing import Any

from bigops.modules import Graph
from bigops.training.history import History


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
    """

    def __init__(self, graph: Graph, history: History, classes: list[Any] | None = None) -> None:
        self._signature = graph._signature
        self.history, self.classes = history, classes


class Cascade(_MeasuredGraph):
    """A Graph, with what was measured on the validation rows.

    threshold: the small model answers where its confidence is at least this.
    escalated: the share of rows that went to the big model.
    """

    threshold: float
    escalated: float
    accuracy: float
    big_accuracy: float
