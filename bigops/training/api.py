"""``bo.fit``: from the user's options to a trained graph."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Final, NoReturn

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
from bigops.training import rounds
from bigops.training.checkpoints import CheckpointFile, TrainingState
from bigops.training.dataset_values import DatasetValues, input_columns
from bigops.training.digests import run_digests
from bigops.training.history import History
from bigops.training.labels import Labels, survey_labels
from bigops.training.losses import Measure, prediction_name
from bigops.training.model import Learner, Preparation
from bigops.training.results import TrainedGraph
from bigops.training.row_losses import TrainingColumns
from bigops.training.rows import PackedRows
from bigops.training.trainable import Trainable
from bigops.training.trainer import Trainer, Validation

_BLOCK_ROWS: Final = 10_000
_BLOCK_BATCHES: Final = 16  # Blocks are what replicas and rounds share out, so they are small.
_FEWEST_BLOCK_ROWS: Final = 256
_PASSES_IN_A_STEP: Final = 3  # Backward takes about twice as long as forward.
# A shorter epoch stays on the interpreter, which gives the same bits in every worker.
_SECONDS_TO_ACCELERATE: Final = 1.0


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
    replicas: int | None = None,
    seed: int = 0,
    on_error: str = "raise",
    missing: str | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    **unknown: NoReturn,
) -> TrainedGraph:
    """A copy of `graph` whose parameters lower the mean of `loss` over the rows of `df`.

    It keeps the ``bo.rows`` values of those rows, except that gates stay live.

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
        ``True`` also trains the float constants, which is what an imported model's weights are.
    weight: a column that says how much each row counts.
    class_weight: how much each class counts, by label, or ``"balanced"`` for all alike.
    classes: the label of each class, in the order of the logits. Strings are sorted by default.
    replicas: how many copies of the model take minibatch steps side by side. By default, as many
        as the data can keep busy without a worse result, and at most one for each partition.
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
    named = _name_metrics(metrics, validation)
    settings = Settings(on_error=on_error, threads=threads, missing=missing)
    graph = graph.specialise(df, inputs)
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
    goal, judge = feed.goal(prediction, loss, judged, labels, shuffled=bool(batch_size))
    sparse = isinstance(optimizer, Elementwise | LBFGS)
    learner = Learner(chosen, goal, seed, feed.freeze, sparse)
    prepared = {"training": learner.training, "validation": learner.held_out}
    with ExitStack() as stack:

        def cache_rows(what: str, preparation: Preparation, block_rows: int) -> PackedRows:
            sources = feed.sources(frames[what], preparation.frozen)
            rows = PackedRows(frames[what], sources, preparation, settings, block_rows)
            stack.enter_context(closing(rows)).survey()
            if not rows.count:
                raise BigOpsError(f"The {what} DataFrame is empty. Check its source and filters.")
            return rows

        def to_judge(what: str) -> PackedRows:
            rows = cache_rows(what, learner.held_out, _BLOCK_ROWS)
            rows.plan(_row_bytes(learner))
            return rows

        rows = cache_rows("training", learner.training, _block_rows(batch_size))
        work = _plan(rows, learner, optimizer, batch_size, replicas, int(seed))
        held_out = None
        if validation is not None:
            names = [f"validation_{metric}" for metric in ("loss", *named)]
            reference = (
                to_judge("training") if any(map(is_marked, learner.validation.nodes)) else None
            )
            held_out = Validation(to_judge("validation"), judge, names, reference)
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
                "the measures": held_out.names if held_out else [],
                "weight": weight if weight is None or isinstance(weight, str) else "a Column",
                "the class weights": labels.factors,
                "the classes": labels.classes,
            }
            file = CheckpointFile(checkpoint, run, digests)
        state = _start(learner, rows, optimizer)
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

        fast = work >= _SECONDS_TO_ACCELERATE
        trainer = Trainer(learner, rows, held_out, state, l2, patience, fast, report, not_finite)
        if isinstance(optimizer, LBFGS):
            trainer.minimise(optimizer, epochs, resumable=file is not None)
        elif batch_size:
            trainer.descend(optimizer, epochs, int(batch_size), int(seed))
        else:
            trainer.step_exactly(optimizer, epochs)
        slots = state.slots if patience is None else state.best
        trained = values.for_scoring(learner.build_trained(slots, trainer.statistics(slots)))
    return TrainedGraph(
        _mark_trained(trained, name, labels, missing), state.history, labels.classes
    )


def _block_rows(batch_size: int | None) -> int:
    if batch_size is None:
        return _BLOCK_ROWS
    return int(min(_BLOCK_ROWS, max(_FEWEST_BLOCK_ROWS, _BLOCK_BATCHES * batch_size)))


def _row_bytes(learner: Learner, optimizer: Optimizer | LBFGS | None = None) -> list[int]:
    """What travels for one row of each table: its weights, and perhaps their state."""
    first = np.zeros(1, np.int64)
    rows = [
        learner.layout.table(k, learner.initial, first) for k in range(len(learner.layout.tables))
    ]
    states = (optimizer.start(r.weights) if isinstance(optimizer, Optimizer) else [] for r in rows)
    return [
        first.nbytes + sum(array.nbytes for array in (row.weights, *state))
        for row, state in zip(rows, states, strict=True)
    ]


def _plan(
    rows: PackedRows,
    learner: Learner,
    optimizer: Optimizer | LBFGS,
    batch_size: int | None,
    replicas: int | None,
    seed: int,
) -> float:
    """Share the rows out among replicas and rounds. Returns an epoch's rough time on one core."""
    steps = rows.count / batch_size if batch_size else rows.blocks
    work = _PASSES_IN_A_STEP * rounds.seconds(learner.forward, rows.count, steps)
    if batch_size:
        count = int(replicas or rounds.replica_count(steps, work, rows.partitions))
        count = min(count, rows.blocks)
        rows.plan_steps(
            _row_bytes(learner, optimizer), count, rounds.round_count(steps, count), seed
        )
    else:
        rows.plan(_row_bytes(learner))
    return work


def _start(learner: Learner, rows: PackedRows, optimizer: Optimizer | LBFGS) -> TrainingState:
    read = rounds.union([dict(enumerate(r.ids)) for r in rows.rounds], len(learner.layout.tables))
    slots = learner.layout.slots(learner.initial, read)
    best = [replace(slot, weights=slot.weights.copy()) for slot in slots]
    if isinstance(optimizer, Optimizer):
        slots = [replace(slot, state=optimizer.start(slot.weights)) for slot in slots]
    return TrainingState(slots, best, History(loss=[]))


def _describe_optimizer(optimizer: Optimizer | LBFGS) -> str:
    """Its settings, in words that are the same in every process."""
    rate = getattr(optimizer, "learning_rate", None)
    if callable(rate) and not isinstance(rate, Schedule):
        return repr(optimizer).replace(repr(rate), "a function")
    return repr(optimizer)


def _mark_trained(trained: Signature, name: str, labels: Labels, missing: str | None) -> Graph:
    """The graph, with what scoring must know of the training."""
    metadata = dict(trained.metadata)
    if labels.classes and name in trained.outputs:
        one_each = trained.outputs[name].shape == (len(labels.classes),)
        metadata[name] = {
            **metadata.get(name, {}),
            "labels" if one_each else "classes": labels.classes,
        }
    return Graph._of(replace(trained, metadata=metadata, missing=missing or trained.missing))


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
