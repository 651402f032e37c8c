"""A graph's key inputs, and the place of a row's key among those that were trained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from bigops import functional as fn
from bigops.core.errors import GraphError
from bigops.core.function import Function, inline
from bigops.core.ir import Node, Value
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.types import INTEGER
from bigops.primitives.dataset.over_rows import ROW_ID, over_rows
from bigops.runtime.freeze import with_function
from bigops.runtime.gates import watched_by_gates
from bigops.spark.columns.sources import resolve
from bigops.spark.modules import column_type


def check_by(by: Any, **unsupported: Any) -> list[str]:
    """The names of the key columns."""
    names = [by] if isinstance(by, str) else by
    if not isinstance(names, list | tuple) or {type(name) for name in names} != {str}:
        raise GraphError(f"by is the name of a column, or a list of names, not {by!r}.")
    if given := [option for option, value in unsupported.items() if value is not None]:
        raise GraphError(
            f"Leave {given[0]} out. With by=, one task trains each key from start to end, and "
            "Spark retries a task that fails."
        )
    return list(dict.fromkeys(names))


def read_keys(graph: Signature, names: Sequence[str]) -> list[Value]:
    inputs = {value.name: value for value in graph.inputs}
    return [fn.cast(inputs[n], "int8") if inputs[n].dtype == "bool" else inputs[n] for n in names]


def add_keys(graph: Signature, df: DataFrame, names: Sequence[str]) -> Signature:
    """The graph with an input for each key column, and with its ``bo.rows`` values by key."""
    inputs = {value.name: value for value in graph.inputs}
    for name in names:
        found = column_type(resolve(df, name)[1])
        if found.ndim or found.dtype not in (*INTEGER, "bool", "string", "float32", "float64"):
            raise GraphError(f"by: a key is one number or string, but {name!r} is {found}.")
        own = inputs.setdefault(
            name, Input(name, "int64" if found.dtype in INTEGER else found.dtype)
        )
        if own.ndim or not (own.dtype == found.dtype or {own.dtype, found.dtype} <= {*INTEGER}):
            raise GraphError(
                f"by: the graph reads {name!r} as {own.type}, which may not tell its keys apart. "
                "Copy the column under another name, and pass that."
            )
    function = graph.to_parts()[0]
    graph = replace(graph, inputs=tuple(inputs.values()))
    keys, gated = read_keys(graph, names), bool(watched_by_gates(function))

    def rule(node: Node, operands: Sequence[Value]) -> Sequence[Value] | None:
        if node.primitive is not over_rows:
            return None
        if gated or node.attrs.get("role") or node.attrs["kind"] in (ROW_ID, "vocabulary"):
            raise GraphError(
                "by: vocabularies, target encodings, drift scores and gates cannot be kept for "
                "each key. Fix them on all rows first, with graph.freeze(df, only=...)."
            )
        attrs = {**node.attrs, "keys": len(keys) + node.attrs.get("keys", 0)}
        return over_rows.bind(operands[0], *keys, *operands[1:], **attrs)

    results = inline(function, function.params, lambda: rule)
    return with_function(graph, Function(graph.inputs, tuple(results)))


def find_place(graph: Signature, names: Sequence[str], known: Sequence[Sequence[Any]]) -> Value:
    """The position of a row's key among the `known`. Any other key makes a bad row."""
    place, places = None, np.zeros(len(known), np.int64)
    for key, parts in zip(read_keys(graph, names), zip(*known, strict=True), strict=True):
        held = np.array(parts, object if key.dtype == "string" else key.dtype)
        distinct, numbers = np.unique(held, return_inverse=True)
        own = fn.lookup(key, distinct, np.arange(len(distinct)), len(distinct))
        # Numbered afresh after each part, so that no product of counts can overflow.
        pairs, places = np.unique(places * (len(distinct) + 1) + numbers, return_inverse=True)
        pair = own if place is None else place * (len(distinct) + 1) + own
        place = fn.lookup(pair, pairs, np.arange(len(pairs)), -1)
    assert place is not None
    place = fn.check(place, place >= 0, f"No model was trained for this {' and '.join(names)}.")
    return fn.take(np.argsort(places), place)
