"""The one Spark job that trains all keys, and joining their models."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np

from bigops.core.aggregator import Merging, Together
from bigops.core.errors import BigOpsError
from bigops.core.signature import Signature
from bigops.spark.reduce.fold import fold
from bigops.spark.tasks import count_slots
from bigops.training.by_key.keys import find_place
from bigops.training.by_key.lockstep import Lockstep
from bigops.training.by_key.tasks import KeyModel, KeyTraining, Kind, split_buckets
from bigops.training.history import History
from bigops.training.model import Learner
from bigops.training.rows import PackedRows, gather_buckets
from bigops.training.tasks import SHUFFLE_BYTES
from bigops.training.trainer import Course, warn_of_skipped

_USUAL_SLOTS: Final = 16


def train_keys(
    learner: Learner,
    graph: Signature,
    names: Sequence[str],
    cached: Mapping[str, PackedRows],
    course: Course,
    judge: Together,
    measures: Sequence[str],
) -> tuple[Signature, History, dict[Any, History]]:
    """The graph that picks by key, the history of all keys together, and that of each."""
    rows, kinds, pieces = cached["training"], {}, []
    slots = count_slots(rows.spark) or max(rows.partitions, _USUAL_SLOTS)
    nbytes = sum(held.nbytes for held in cached.values())
    buckets = slots * math.ceil(max(1, nbytes) / slots / SHUFFLE_BYTES)
    for name, held in cached.items():
        first = int(name == "training" and bool(course.batch_size))  # After the rows' order.
        kinds[name] = Kind(range(first, first + 1 + len(names)), held.lookups)
        pieces.append(held.scatter(functools.partial(split_buckets, name, first, buckets)))
    lockstep = Lockstep.of(learner, course, rows.settings.on_error, rows.settings.threads)
    task = KeyTraining(learner.live, course, kinds, judge, measures, rows.settings, lockstep)
    gathered = gather_buckets(
        functools.reduce(lambda a, b: a.union(b), pieces), min(buckets, 4 * slots)
    )
    models: list[KeyModel] = sorted(fold(gathered, Merging(operator.iadd), task) or (), key=_by_key)
    if not models:
        raise BigOpsError("Every training row has a null key or loss, or the weight 0.")
    warn_of_skipped("training", sum(model.rows for model in models), rows.count)
    stacked = [np.stack(arrays) for arrays in zip(*(m.trained for m in models), strict=True)]
    place = find_place(graph, names, [model.key for model in models])
    histories = {m.key[0] if len(names) == 1 else m.key: m.history for m in models}
    return learner.build_trained(stacked, place), _average_histories(models), histories


def _by_key(model: KeyModel) -> tuple[Any, ...]:
    return model.key


def _average_histories(models: Sequence[KeyModel]) -> History:
    """Weighted by the keys' training rows. A key that has stopped keeps its last values."""
    found, epochs = History(loss=[]), max(model.history.epochs for model in models)
    for name in dict.fromkeys(name for model in models for name in model.history):
        held = [(values, m.rows) for m in models if (values := m.history.get(name))]
        if held:
            table = [values + values[-1:] * (epochs - len(values)) for values, _ in held]
            means: Any = np.ma.average(np.ma.masked_invalid(table), 0, [rows for _, rows in held])
            found[name] = means.filled(np.nan).tolist()
    found.reason = "each key was trained in one task"
    return found
