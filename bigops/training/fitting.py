"""``bo.fit``: from the user's options to a trained graph."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from tqdm import tqdm

from bigops.core.errors import BigOpsError, GraphError
from bigops.core.function import Function
from bigops.core.leaves import Input
from bigops.core.options import check_flags
from bigops.modules import Graph
from bigops.optim import LBFGS, Adam, Optimizer
from bigops.planner.settings import Settings
from bigops.spark.modules import column_type
from bigops.spark.sources import Source, bind, resolve, source_for
from bigops.training.history import Checkpoint, History, Progress
from bigops.training.losses import Measure, label_type, measured, prediction_name
from bigops.training.model import Model, with_trainable_constants
from bigops.training.rows import PackedRows, packed
from bigops.training.trainer import Trainer


class TrainedGraph(Graph):
    """A Graph, with the `history` of the run that made it."""

    def __init__(self, graph: Graph, history: History) -> None:
        self._signature = graph._signature
        self.history = history


def fit(
    graph: Graph,
    df: DataFrame,
    loss: Measure = "mse",
    label: Any = "label",
    optimizer: Optimizer | LBFGS | None = None,
    epochs: int = 10,
    *,
    batch_size: int | None = None,
    inputs: Mapping[str, Any] | Sequence[Any] | None = None,
    output: str | None = None,
    l2: float = 0.0,
    validation: DataFrame | None = None,
    metrics: Sequence[str] | Mapping[str, Measure] = (),
    patience: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    train_constants: bool = False,
    seed: int = 0,
    on_error: str = "raise",
    threads: int | None = None,
    progress: bool | None = None,
) -> TrainedGraph:
    """A copy of `graph` whose parameters lower the mean of `loss` over the rows of `df`.

    loss: ``"mse"``, ``"cross_entropy"``, ``"binary_cross_entropy"``, ``"huber"``, ``"mae"``, or a
        function of the prediction and the label. With ``label=None`` it gets the prediction alone.
    optimizer: from ``bo.optim``. The default is ``Adam()``.
    batch_size: without it, an epoch is one step on the exact gradient. With it, each partition
        steps through its own minibatches, and the driver averages the results by row count.
    inputs: the columns that feed the graph, as in `Graph.transform`.
    output: the output or layer that is the prediction, if there are several float outputs.
    l2: adds ``l2 / 2`` times the sum of all squared weights to the training loss.
    validation: rows on which to measure the loss and `metrics` after each epoch. A metric is
        ``"accuracy"``, a loss's name, or in a dictionary a function.
    patience: stop after this many epochs without a lower loss, and return the best weights.
    checkpoint: a file to write after each epoch, and to resume from if it exists.
    train_constants: also train the float constants, which is what an imported model's weights are.
    seed: of the minibatches' order and of dropout.
    on_error: ``"null"`` skips bad rows. Rows whose loss is null are always skipped.
    progress: whether to show a bar. By default, only on a terminal.
    """
    check_flags(train_constants=train_constants, progress=progress)
    optimizer = Adam() if optimizer is None else optimizer
    _check_options(graph, optimizer, l2, epochs=epochs, batch_size=batch_size, patience=patience)
    named = _named(metrics, validation)
    settings = Settings(on_error=on_error, threads=threads)
    graph = with_trainable_constants(graph) if train_constants else graph
    feed = _Feed(graph, df, inputs, output, label, [loss, *named.values()])
    model = Model(graph, feed.measures, l2, seed)
    with ExitStack() as stack:

        def cached(frame: DataFrame, what: str) -> PackedRows:
            rows = stack.enter_context(packed(frame, feed.sources(frame, model), settings))
            if not rows.count:
                raise BigOpsError(f"The {what} DataFrame is empty. Check its source and filters.")
            return rows

        rows = cached(df, "training")
        held_out = None if validation is None else cached(validation, "validation")
        measures = [f"validation_{name}" for name in ("loss", *named)] if held_out else []
        run = {
            "the weights": [f"{dtype}{list(shape)}" for shape, dtype in model.layout.types],
            "the loss": loss if isinstance(loss, str) else "a function",
            "the optimizer": repr(optimizer),
            "batch_size": batch_size and int(batch_size),
            "l2": float(l2),
            "seed": int(seed),
            "the row count": rows.count,
            "the measures": measures,
        }
        file = None if checkpoint is None else Checkpoint(checkpoint, run)
        state = (file and file.load()) or _start(model, optimizer)
        hidden = None if progress is None else not progress
        bar = tqdm(total=epochs, initial=state.history.epochs, unit="epoch", disable=hidden)
        stack.enter_context(bar)

        def report(state: Progress) -> None:
            if file:
                file.save(state)
            bar.set_postfix({name: v[-1] for name, v in state.history.items()}, refresh=False)
            bar.update()

        columns = [s.reader.name if s else None for s in feed.sources(df, model)]
        trainer = Trainer(model, rows, held_out, columns, measures, patience, state, report)
        if isinstance(optimizer, LBFGS):
            trainer.minimise(optimizer, epochs, resumable=file is not None)
        else:
            trainer.descend(optimizer, epochs, batch_size, seed)
        weights = state.weights if patience is None else state.best
        return TrainedGraph(model.trained(weights, trainer.statistics(weights)), state.history)


def _start(model: Model, optimizer: Optimizer | LBFGS) -> Progress:
    state = [model.start] if isinstance(optimizer, LBFGS) else optimizer.start(model.start)
    return Progress(model.start.copy(), model.start.copy(), state, History(loss=[]))


class _Feed:
    """A graph's loss and metrics as a function of its inputs, the label and the row's number."""

    def __init__(
        self,
        graph: Graph,
        df: DataFrame,
        inputs: Any,
        output: str | None,
        label: Any,
        measures: Sequence[Measure],
    ) -> None:
        selected = graph.select(prediction_name(graph, output))
        (prediction,) = selected.outputs.values()
        bind(selected._signature, df, inputs)
        self._inputs, self._graph, self._extra = inputs, graph, []
        target = None
        if label is not None:
            wanted = label_type(measures[0], prediction, column_type(resolve(df, label)[1]))
            target = Input("label", wanted.dtype, wanted.shape)
            self._extra.append((target, label))
        self._extra.append((Input("row number", "int64"), F.monotonically_increasing_id()))
        self.measures = Function(
            (*graph.inputs, *(value for value, _ in self._extra)),
            tuple(measured(measure, prediction, target) for measure in measures),
        )

    def sources(self, df: DataFrame, model: Model) -> list[Source | None]:
        """A source for each parameter that is read."""
        used = model.objective.used | model.validation.used
        read = {f"{i}": value for i, value in enumerate(self._graph.inputs) if value in used}
        found = bind(Graph(self._graph.inputs, {"none": 0, **read})._signature, df, self._inputs)
        extra = (source_for(*resolve(df, c), v.type) if v in used else None for v, c in self._extra)
        return [*found, *extra]


def _named(metrics: Any, validation: DataFrame | None) -> dict[str, Measure]:
    listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
    if not isinstance(listed, Mapping):
        listed = {getattr(metric, "__name__", str(metric)): metric for metric in listed}
    if listed and validation is None:
        raise GraphError("Metrics are measured on validation rows. Pass validation=...")
    if "loss" in listed:
        raise GraphError("The history has a 'loss' already. Give that metric another name.")
    return dict(listed)


def _check_options(graph: Any, optimizer: Any, l2: float, **counts: Any) -> None:
    if not isinstance(graph, Graph):
        raise GraphError(
            f"fit trains a Graph, not a {type(graph).__name__}. "
            'Wrap a module as bo.Graph([x], {"y": module(x)}).'
        )
    if not isinstance(optimizer, Optimizer | LBFGS):
        raise GraphError(f"optimizer={optimizer!r} is not one. Pass, say, bo.optim.Adam(0.01).")
    for name, count in counts.items():
        optional = count is None and name != "epochs"
        if not optional and (not isinstance(count, int | np.integer) or count < 1):
            raise GraphError(f"{name} is a positive integer, not {count!r}.")
    if isinstance(optimizer, LBFGS) and counts["batch_size"]:
        raise GraphError("LBFGS needs the exact gradient. Leave batch_size out, or use Adam.")
    if not 0 <= l2 < math.inf:
        raise GraphError(f"l2 is at least 0, not {l2!r}.")
