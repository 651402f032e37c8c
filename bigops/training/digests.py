"""Short texts that tell one training run's graph and rows from another's, in any process."""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from numbers import Number
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops.core.function import Function, flatten
from bigops.core.leaves import PARAMETER
from bigops.spark.columns.sources import Source
from bigops.spark.session import own_errors
from bigops.training.checkpoints import FORMAT_3_OPTIONS
from bigops.training.model import Goal
from bigops.training.row_losses import TrainingColumns
from bigops.training.trainable import Trainable


def run_digests(
    graph: Trainable,
    goal: Goal,
    feed: TrainingColumns,
    frames: Mapping[str, DataFrame],
    optimizer: object,
    options: tuple[object, ...],
) -> dict[str, str]:
    """What a checkpoint must share with a run, each by the words for one that does not."""
    function = Function(goal.inputs, (goal.loss, goal.weight, *goal.judged))
    trained = [node not in graph.frozen for node in function.nodes if node.primitive is PARAMETER]
    model = flatten(function), trained, dict(graph.signature.keys)
    rows = {what: _rows_digest(df, feed.sources(df, function)) for what, df in frames.items()}
    return {
        **{f"other {what} rows, labels or weights": found for what, found in rows.items()},
        "another graph, other starting weights, or another loss or metric": digest(model),
        "another optimizer or learning rate": digest(optimizer),
        "another value of missing or on_error": digest(options[1:]),
        FORMAT_3_OPTIONS: digest(options),
    }


def _rows_digest(df: DataFrame, sources: Sequence[Source | None]) -> str:
    """A sum over the rows, which neither their order nor their partitioning changes."""
    # Each cell is hashed on its own, since Spark's hash of several passes over a null.
    cells = (F.xxhash64(part.column) for s in sources if s for part in s.parts or [s])
    with own_errors():
        ((total,),) = df.agg(F.sum(F.xxhash64(F.lit(0), *cells).cast("decimal(38,0)"))).collect()
    return digest(total)


def digest(value: Any) -> str:
    """Of data, arrays, settings and the code of functions, however they nest."""
    found = hashlib.sha256()
    for part in _parts(value):
        found.update(part.encode() if isinstance(part, str) else part)
    return found.hexdigest()[:16]


def _parts(value: Any, inside: tuple[int, ...] = ()) -> Iterator[Any]:
    """Text and buffers that stand for `value`. None holds an address or a file's path."""
    if id(value) in inside:
        return
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}"
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    elif value is None or isinstance(value, str | bytes | Number | np.generic):
        yield ascii(value.item() if isinstance(value, np.generic) else value)
    else:
        yield f"{type(value).__name__}("
        for member in _members(value):
            yield from _parts(member, (*inside, id(value)))
            yield ","
        yield ")"


def _members(value: Any) -> Sequence[Any]:
    match value:
        case list() | tuple():
            return value
        case np.ndarray():
            return [value.shape, *value.flat]
        case dict():
            return list(value.items())
        case set() | frozenset():
            return sorted(map(digest, value))
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case FunctionType():
            # Objects that a function reads may hold anything, so only its numbers and texts count.
            read = inspect.getclosurevars(value)
            given = [*read.nonlocals.values(), *read.globals.values()]
            plain = [item for item in given if isinstance(item, str | Number | tuple | np.ndarray)]
            return [value.__code__, value.__defaults__, *plain]
        case functools.partial():
            return [value.func, value.args, value.keywords]
    if is_dataclass(value) and not isinstance(value, type):
        return [vars(value)]
    return [getattr(value, "__name__", None)]
