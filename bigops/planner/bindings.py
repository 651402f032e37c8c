"""Binding columns inside the IR, so that passes can see which of them matter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigops.core.function import Function, inline
from bigops.core.ir import Value
from bigops.core.leaves import constant, placeholder
from bigops.core.types import FLOAT, INTEGER
from bigops.data.conform import fitted_shape
from bigops.data.feeds import Feed
from bigops.primitives.shape.indexing import scatter, strided
from bigops.primitives.shape.layout import concat, ensure_shape, expand_dims, reshape
from bigops.primitives.shape.lookup import position_in
from bigops.transforms.stacks import without_unread_elements


@dataclass(frozen=True)
class Binding:
    """The columns of one parameter. If `joined`, they are scalars or, with `keys`, a map's."""

    feeds: tuple[Feed, ...]
    joined: bool = False
    keys: tuple[Any, ...] | None = None


def bind_columns(
    function: Function, bindings: Sequence[Binding | None]
) -> tuple[Function, list[int]]:
    """`function` of the columns that it needs, and their places among all the bindings' columns."""
    columns: list[Value] = []
    feeds: list[Feed] = []
    args = list(function.params)
    for i, binding in enumerate(bindings):
        if binding and binding.joined:
            parts = [placeholder(feed.wanted) for feed in binding.feeds]
            args[i] = (
                _dense(*parts, keys=binding.keys)
                if binding.keys
                else _stack_columns(parts, args[i])
            )
            columns += parts
        elif binding:
            columns.append(args[i])
        feeds += binding.feeds if binding else ()
    joins = any(binding and binding.joined for binding in bindings)
    whole = Function(tuple(columns), tuple(inline(function, args)) if joins else function.results)
    sound = {column for column, feed in zip(columns, feeds, strict=True) if _is_sound(feed)}
    results = without_unread_elements(whole, sound).results
    used = Function(tuple(columns), results).used
    kept = [i for i, column in enumerate(columns) if column in used]
    return Function(tuple(columns[i] for i in kept), results), kept


def _is_sound(feed: Feed) -> bool:
    """Whether reading the column can give neither a null nor a bad row."""
    if feed.depth or feed.packed or feed.wanted.ndim or (feed.nullable and not feed.nan):
        return False
    found, wanted = feed.found, feed.wanted.dtype
    widens = found in INTEGER and wanted in INTEGER and np.can_cast(found, wanted)
    return found == wanted or wanted in FLOAT or widens


def _stack_columns(parts: Sequence[Value], like: Value) -> Value:
    """Null where any part is."""
    vector = concat(*(expand_dims(part, axes=(0,)) for part in parts), axis=0)
    shape = fitted_shape(vector.shape, like.shape)
    whole = vector if shape == vector.shape else reshape(vector, shape=shape)
    return whole if shape == like.shape else ensure_shape(whole, shape=like.shape)


def _dense(names: Value, values: Value, *, keys: Sequence[Any]) -> Value:
    """Unknown keys land in one spare element, which is cut off."""
    known = np.array(keys, object if names.dtype == "string" else names.dtype)
    zeros = constant(np.zeros(len(keys) + 1), values.dtype)
    filled = scatter(zeros, values, position_in(names, keys=known), axis=0, mode="set")
    return strided(filled, axis=0, start=0, stop=len(keys), step=1)
