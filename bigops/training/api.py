"""``bo.fit``: from the user's options to a trained graph."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from pyspark.sql import DataFrame
from tqdm import tqdm

from bigops.core.errors import BigOpsError, GraphError
from bigops.core.options import check_flags, check_known
from bigops.core.signature import Signature
from bigops.modules import Graph
from bigops.optim import LBFGS, Adam, Elementwise, Optimizer, Schedule
from bigops.planner.settings import Settings
from bigops.runtime.freeze import is_marked
from bigops.spark.columns.sources import bind
from bigops.training.by_key.job import train_keys
from bigops.training.by_key.keys import add_keys, check_by
from bigops.training.checkpoints import CheckpointFile, TrainingState
from bigops.training.dataset_values import DatasetValues, input_columns
from bigops.training.digests import run_digests
from bigops.training.history import History
from bigops.training.labels import survey_labels
from bigops.training.losses import Measure, prediction_name
from bigops.training.model import Learner
from bigops.training.planning import plan_epochs, table_row_bytes
from bigops.training.results import TrainedGraph, mark_trained
from bigops.training.row_losses import TrainingColumns
from bigops.training.rows import PackedRows
from bigops.training.trainable import Trainable
from bigops.training.trainer import Course, Trainer, Validation, start_state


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
    trainable: bool | str | Sequence[str] | None = None,
    weight: Any = None,
    class_weight: Mapping[Any, float] | str | None = None,
    classes: Sequence[Any] | None = None,
    by: str | Sequence[str] | None = None,
    replicas: int | None = None,
    seed: int = 0,
    on_error: str = "raise",
    missing: str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    **unknown: NoReturn,
) -> TrainedGraph:
    """A copy of `graph` whose parameters lower the mean of `loss` over the rows of `df`.

    It keeps the ``bo.rows`` values of those rows, except that gates stay live. After a
    cross-entropy, it also has the outputs ``prediction`` and ``probability``.

    loss: ``"mse"``, ``"cross_entropy"``, ``"binary_cross_entropy"``, ``"huber"``, ``"mae"``, or a
        function of the prediction and the label. With ``label=None`` it gets the prediction alone.
    optimizer: from ``bo.optim``. The default is ``Adam()``.
    batch_size: the rows in each step. Without it, an epoch is one step on the exact gradient.
    inputs: the columns that feed the graph, as in `Graph.transform`.
    output: the output or layer that is the prediction, if there are several float outputs.
    l2: adds ``l2 / 2`` times the sum of the squared weights to the training loss.
    validation: rows on which to measure the loss and `metrics` after each epoch. A metric is
        ``"accuracy"``, ``"auc"``, ``"log_loss"``, a loss's name, or in a dictionary a function.
    patience: stop after this many epochs without a lower loss, and return the best weights.
    checkpoint: a path or URI to write after each epoch, and to resume from if it exists.
        One of another graph, other rows or other options is refused.
    trainable: train only the weights of ``graph.parameters`` that match one of these patterns.
        The default is the Parameters, and of a PyTorch module those with ``requires_grad``.
        ``True`` trains all, and the float constants that are an ONNX or TensorFlow model's weights.
    weight: a column that says how much each row counts.
    class_weight: how much each class counts, by label, or ``"balanced"`` for all alike.
    classes: the label of each class, in the order of the logits. Strings are sorted by default.
    by: key columns. Each key gets the model that its rows alone would give, and the result picks
        by key. An unseen key is a bad row.
    replicas: how many tasks share each minibatch, at most. It changes only the time and the
        rounding. The default is the quickest number, and ``history.replicas`` says what it was.
    seed: of the minibatches' order and of dropout.
    on_error: ``"null"`` skips bad rows. Rows whose loss is null are skipped, with a warning.
    missing: ``"nan"`` reads a null in a float input as NaN, and so does the trained graph.
    progress: whether to show a bar. By default, only on a terminal.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> line = bo.Graph([x], {"y": bo.Parameter(0.0, name="slope") * x})
    >>> df = spark.sql("VALUES (1D, 2D), (3D, 6D) AS t(x, label)")
    >>> trained = bo.fit(line, df, "mse", optimizer=bo.optim.LBFGS())
    >>> round(float(trained.parameters["slope"]), 3)
    2.0
    """
    check_known(unknown, list(inspect.signature(fit).parameters)[2:-1])
    check_flags(progress=progress)
    optimizer = Adam() if optimizer is None else optimizer
    counts = {"batch_size": batch_size, "patience": patience, "replicas": replicas}
    _check_options(graph, optimizer, l2, seed, epochs=epochs, **counts)
    course = Course(optimizer, epochs, batch_size and int(batch_size), l2, patience, int(seed))
    named = _name_metrics(metrics, validation)
    settings = Settings(on_error=on_error, threads=threads, missing=missing)
    graph = graph.specialise(df, inputs)
    keys = [] if by is None else check_by(by, checkpoint=checkpoint, replicas=replicas)
    if keys:
        inputs = input_columns(graph._signature, inputs) | {key: key for key in keys}
        graph = Graph._of(add_keys(graph._signature, df, keys))
    chosen = Trainable.of(graph._signature, trainable)
    name = prediction_name(graph, output)
    selected = Graph._of(chosen.signature).select(name)
    frames = {"training": df} | ({} if validation is None else {"validation": validation})
    for frame in frames.values():
        bind(selected._signature, frame, inputs, missing)
        if frame.isStreaming:
            raise GraphError("A stream cannot be trained on. Pass a static DataFrame.")
    prediction, noted = selected.outputs[name], graph.metadata.get(name, {})
    given = {"label": label, "weight": weight, "classes": classes, "class_weight": class_weight}
    labels = survey_labels(df, prediction, loss, noted, **given)
    judged = None if validation is None else list(named.values())
    digests = {}
    if checkpoint is not None:  # Before the bo.rows values are in the graph, as they are rounded.
        feed = TrainingColumns(
            chosen.signature, df, input_columns(chosen.signature, inputs), settings
        )
        goal, _ = feed.goal(prediction, loss, judged, labels, shuffled=False)
        options = (
            replicas and int(replicas),
            missing or graph._signature.missing,
            on_error,
        )
        digests = run_digests(chosen, goal, feed, frames, optimizer, options)
    values, signature = DatasetValues.of(chosen.signature, df, inputs, settings, chosen.frozen)
    chosen = replace(chosen, signature=signature)
    prediction = Graph._of(signature).select(name).outputs[name]
    frames = {what: values.held_out(frame) for what, frame in frames.items()} | {
        "training": values.df
    }
    feed = TrainingColumns(signature, values.df, values.columns, settings)
    goal, judge = feed.goal(prediction, loss, judged, labels, bool(batch_size), keys)
    sparse = isinstance(optimizer, Elementwise | LBFGS)
    learner = Learner(chosen, goal, seed, feed.freeze, sparse)
    prepared = {"training": learner.training}
    if validation is not None:
        prepared["validation"] = learner.held_out
        if any(map(is_marked, learner.live.validation.nodes)):
            frames["reference"], prepared["reference"] = frames["training"], learner.held_out
    measures = [f"validation_{metric}" for metric in ("loss", *named)] * (validation is not None)

    def finish(graph: Signature, history: History, each: Any = None) -> TrainedGraph:
        graph = mark_trained(values.for_scoring(graph), name, loss, labels.classes, missing)
        return TrainedGraph(Graph._of(graph), history, labels.classes, each)

    with ExitStack() as stack:
        cached = {}
        for what, preparation in prepared.items():
            sources = feed.sources(frames[what], preparation.frozen)
            cached[what] = PackedRows(frames[what], sources, preparation, settings)
            stack.enter_context(closing(cached[what])).survey()
            if not cached[what].count:
                raise BigOpsError(f"The {what} DataFrame is empty. Check its source and filters.")
        if keys:
            return finish(*train_keys(learner, signature, keys, cached, course, judge, measures))
        rows, held_out = cached.pop("training"), None
        schedule = plan_epochs(rows, learner, course, replicas and int(replicas))
        for other in cached.values():
            other.plan(table_row_bytes(learner))
        if validation is not None:
            held_out = Validation(cached["validation"], judge, measures, cached.get("reference"))
        file = None
        if checkpoint is not None:
            run = {
                "the weights": [f"{dtype}{list(shape)}" for shape, dtype in learner.layout.types],
                "the loss": loss if isinstance(loss, str) else "a function",
                "the optimizer": _describe_optimizer(optimizer),
                "batch_size": batch_size and int(batch_size),
                "l2": float(l2),
                "seed": int(seed),
                "the row count": rows.count,
                "the measures": measures,
                "weight": weight if weight is None or isinstance(weight, str) else "a Column",
                "the class weights": labels.factors,
                "the classes": labels.classes,
            }
            file = CheckpointFile(checkpoint, run, digests)
        state = start_state(learner.live, rows, optimizer)
        state = file.load(learner.layout, state, epochs, patience) if file else state
        hidden = None if progress is None else not progress
        bar = tqdm(total=epochs, initial=state.history.epochs, unit="epoch", disable=hidden)
        stack.enter_context(bar)

        def report(state: TrainingState) -> None:
            if file:
                file.save(state)
            bar.set_postfix({name: v[-1] for name, v in state.history.items()}, refresh=False)
            bar.update()

        def not_finite(what: str) -> str | None:
            return feed.not_finite(frames[what], prepared[what].frozen)

        state.history.replicas, state.history.reason = schedule.replicas, schedule.reason
        trainer = Trainer(
            learner.live, rows, held_out, state, course, schedule.accelerated, report, not_finite
        )
        trained = trainer.train(resumable=file is not None)
    return finish(learner.build_trained(trained), state.history)


def _describe_optimizer(optimizer: Optimizer | LBFGS) -> str:
    """Its settings, in words that are the same in every process."""
    rate = getattr(optimizer, "learning_rate", None)
    if callable(rate) and not isinstance(rate, Schedule):
        return repr(optimizer).replace(repr(rate), "a function")
    return repr(optimizer)


def _name_metrics(metrics: Any, validation: DataFrame | None) -> dict[str, Measure]:
    listed = [metrics] if isinstance(metrics, str) or callable(metrics) else metrics
    if not isinstance(listed, Mapping):
        listed = {getattr(metric, "__name__", str(metric)): metric for metric in listed}
    if listed and validation is None:
        raise GraphError("Metrics are measured on validation rows. Pass validation=...")
    if "loss" in listed:
        raise GraphError("The history has a 'loss' already. Give that metric another name.")
    return dict(listed)


def _check_options(graph: Any, optimizer: Any, l2: Any, seed: Any, **counts: Any) -> None:
    if not isinstance(graph, Graph):
        raise GraphError(
            f"fit trains a Graph, not a {type(graph).__name__}. "
            'Wrap a module as bo.Graph([x], {"y": module(x)}).'
        )
    if not isinstance(optimizer, Optimizer | LBFGS):
        raise GraphError(f"optimizer={optimizer!r} is not one. Pass, say, bo.optim.Adam(0.01).")
    for name, count in counts.items():
        optional = count is None and name != "epochs"
        if not optional and (not _is_integer(count) or count < 1):
            raise GraphError(f"{name} is a positive integer, not {count!r}.")
    if isinstance(optimizer, LBFGS) and counts["batch_size"]:
        raise GraphError("LBFGS needs the exact gradient. Leave batch_size out, or use Adam.")
    if counts["replicas"] and not counts["batch_size"]:
        raise GraphError("Replicas take minibatch steps. Pass batch_size, or leave replicas out.")
    if not (_is_integer(l2) or isinstance(l2, float | np.floating)) or not 0 <= l2 < math.inf:
        raise GraphError(f"l2 is a number of at least 0, not {l2!r}.")
    if not _is_integer(seed):
        raise GraphError(f"seed is an integer, not {seed!r}.")


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)
