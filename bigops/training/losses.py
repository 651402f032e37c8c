"""Losses and metrics, as functions of one row's prediction and label."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import as_value
from bigops.core.types import FLOAT, TensorType
from bigops.modules import Graph
from bigops.primitives.control.flow import switch
from bigops.primitives.math import elementwise, reductions
from bigops.primitives.shape import indexing, layout

Measure = str | Callable[..., Any]
_MOVES: Final = (
    elementwise.cast,
    indexing.gather,
    indexing.strided,
    layout.ensure_shape,
    layout.expand_dims,
    layout.reshape,
    layout.squeeze,
)


def logits(prediction: Value, squash: Primitive) -> Value:
    """What `squash` was applied to, if `prediction` ends in it, and else `prediction`."""
    node = prediction.node
    if node.primitive is squash and node.attrs.get("axis") in (None, prediction.ndim - 1):
        return node.inputs[0]
    if node.primitive is switch:
        branches, at = node.attrs["branches"], [v is prediction for v in node.outputs].index(True)
        inner = tuple(b.returning([logits(b.results[at], squash)]) for b in branches)
        if all(new.results[0] is not b.results[at] for new, b in zip(inner, branches, strict=True)):
            return switch(*node.inputs, branches=inner)
    if node.primitive in _MOVES:
        moved, *rest = node.inputs
        # A softmax's vectors must stay whole.
        whole = squash.elementwise or moved.shape[-1:] == prediction.shape[-1:]
        if whole and (found := logits(moved, squash)) is not moved:
            return node.primitive(found, *rest, **node.attrs)
    return prediction


def _target(prediction: Value, label: Value) -> Value:
    return fn.reshape(fn.cast(label, prediction.dtype), fn.shape(prediction))


def _error(prediction: Value, label: Value) -> Value:
    return prediction - _target(prediction, label)


def _huber(prediction: Value, label: Value) -> Value:
    size = abs(_error(prediction, label))
    near = fn.minimum(size, 1, ties="first")
    return near * (size - near / 2)


def _probabilities(loss: str, label: Value) -> Value:
    message = f"{loss}: a label is out of range. It must be from 0 to 1."
    return fn.check(label, (label >= 0) & (label <= 1), message)


def _binary_cross_entropy(prediction: Value, label: Value) -> Value:
    z = logits(prediction, elementwise.sigmoid)
    return fn.softplus(z) - z * _probabilities("binary_cross_entropy", _target(z, label))


def _cross_entropy(prediction: Value, label: Value) -> Value:
    if prediction.shape[-1:] in ((), (1,)):
        raise GraphError(
            f"cross_entropy needs a logit for each class, but the output is {prediction.type}. "
            'For a single logit, use loss="binary_cross_entropy".'
        )
    scores = fn.log_softmax(logits(prediction, reductions.softmax))
    if label.ndim == scores.ndim:
        shares = _probabilities("cross_entropy", _target(scores, label))
        return -fn.sum(fn.where(shares > 0, shares * scores, 0), -1)
    count = fn.shape(scores)[-1]
    last = "the number of logits less 1" if isinstance(count, Value) else count - 1
    message = f"cross_entropy: a label is out of range. Labels count from 0 to {last}."
    label = fn.check(label, (label >= 0) & (label < count), message)
    return -fn.sum(fn.where(fn.one_hot(label, count, "bool"), scores, 0), -1)


def _accuracy(prediction: Value, label: Value) -> Value:
    if prediction.shape[-1:] in ((), (1,)):
        z = logits(prediction, elementwise.sigmoid)
        return fn.equal(z > 0, _target(z, label) > 0.5)
    truth = fn.argmax(label, -1) if label.ndim == prediction.ndim else fn.cast(label, "int64")
    return fn.equal(fn.argmax(prediction, -1), truth)


MEASURES: Final[Mapping[str, Callable[[Value, Value], Value]]] = {
    "mse": lambda prediction, label: fn.square(_error(prediction, label)),
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary_cross_entropy,
    "huber": _huber,
    "mae": lambda prediction, label: abs(_error(prediction, label)),
    "accuracy": _accuracy,
}


def is_binary(loss: Measure, prediction: Any) -> bool:
    """Whether each element of the prediction is a logit of its own."""
    return loss == "binary_cross_entropy" or getattr(prediction, "shape", ())[-1:] in ((), (1,))


def rank_classes(prediction: Any, label: Value | None, binary: bool) -> tuple[Value, Value]:
    """For the AUC: a score for each class, and whether the row is of that class."""
    if label is None or not isinstance(prediction, Value) or prediction.ndim > 1:
        raise GraphError("'auc' compares one logit, or a vector of them, with a label column.")
    if binary:
        z = logits(prediction, elementwise.sigmoid)
        return fn.reshape(z, -1), fn.reshape(_target(z, label) > 0.5, -1)
    scores = fn.log_softmax(fn.cast(logits(prediction, reductions.softmax), "float64"))
    truth = fn.argmax(label) if label.ndim else label
    return scores, fn.one_hot(truth, fn.shape(scores)[0], "bool")


def measure_row(measure: Measure, prediction: Any, label: Value | None) -> Value:
    """One number for the row: the mean of what `measure` gives."""
    if not callable(measure):
        check_choice("loss or metric", measure, (*MEASURES, "log_loss", "auc"))
        if measure not in MEASURES:
            raise GraphError(f"{measure!r} is a metric. As a loss, use a cross-entropy.")
        if label is None or not isinstance(prediction, Value):
            raise GraphError(f"{measure!r} compares one output tensor with a label column.")
        measure = MEASURES[measure]
    found = as_value(measure(*((prediction,) if label is None else (prediction, label))))
    return found if found.dtype in FLOAT and not found.shape else fn.mean(found)


def label_type(loss: Measure, prediction: Any, column: TensorType) -> TensorType:
    """How to read a label column, so that a row of the wrong shape or kind is reported as that."""
    if not isinstance(prediction, Value) or prediction.dtype not in FLOAT:
        return column
    if callable(loss):
        if column.dtype in FLOAT:
            return TensorType(prediction.dtype, column.shape)
        return column
    if loss == "cross_entropy" and column.ndim < prediction.ndim:
        return TensorType("int64", prediction.shape[:-1])
    if not column.ndim and not set(prediction.shape) <= {1, None}:
        raise GraphError(
            f"The loss {loss!r} needs a label like the output, {prediction.type}, but the label "
            'column holds scalars. For class numbers, use loss="cross_entropy".'
        )
    return TensorType(prediction.dtype, prediction.shape if column.ndim else ())


def prediction_name(graph: Graph, output: str | None) -> str:
    """The output to judge a graph by: the one named, or else its only float one."""
    if output is not None:
        return next(iter(graph.select(output).outputs))
    names = [n for n, v in graph.outputs.items() if not isinstance(v, Value) or v.dtype in FLOAT]
    if len(names) > 1 and "prediction" not in names and "prediction" in graph.outputs:
        names = [name for name in names if name != "probability"]  # As `fit` adds to a classifier.
    if len(names) != 1:
        raise GraphError(
            f"The graph has {len(names)} float outputs among {list(graph.outputs)}, and one is "
            "needed. Name it with output=..."
        )
    return names[0]
