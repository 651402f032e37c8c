"""Categories and bins. Each becomes a code, and what an encoder makes of it a table."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.classical.features import (
    CaseIndex,
    Coded,
    Computed,
    Feature,
    Raw,
    Replaced,
    is_missing,
    is_text,
    note,
    number,
    text,
)
from bigops.primitives.shape.lookup import position_in

UNSEEN: Final = -1
_MOST_COMPARED: Final = 32  # Edges that are compared all at once. More are searched by halving.


def categorise(feature: Feature, categories: Sequence[Any]) -> tuple[CaseIndex, Array]:
    """The feature's code, and the position in `categories` of each of its cases, or UNSEEN.

    A missing value finds the category None, or else NaN.
    """
    note(feature, "categories", categories)
    places = {item: i for i, item in enumerate(categories) if not is_missing(item)}
    missing = [i for i, item in enumerate(categories) if is_missing(item)]
    absent = next((i for i in missing if categories[i] is None), missing[0] if missing else UNSEEN)
    survived = absent != UNSEEN and categories[absent] is None
    while isinstance(feature, Replaced):
        new = absent if is_missing(feature.new) else places.get(feature.new, UNSEEN)
        if feature.old is not None:
            places[feature.old] = new
        elif not survived:  # An imputer of NaN lets None through, to become a category.
            absent = new
        if isinstance(feature.new, str) and sum(isinstance(key, str) for key in places) == 1:
            # A word that stands for the missing among numbers.
            places = {k: i for k, i in places.items() if k != feature.new} or places
        feature = feature.base
    if isinstance(feature, Coded):
        found = [absent if np.isnan(x) else places.get(x, UNSEEN) for x in feature.table.tolist()]
        return feature.code, np.array(found)
    keys, count = _keys(list(places)), len(places)
    if not count and np.asarray(categories).dtype.kind == "f":
        keys = np.zeros(0)
    if keys.dtype.kind == "f":
        keys, last = np.append(keys, np.nan), [absent, UNSEEN]
    else:
        last = [UNSEEN, absent]
    code = position_in(_operand(feature, keys), keys=keys)
    if isinstance(feature, Raw) or is_text(feature):
        code = fn.fill_null(code, count + (keys.dtype.kind != "f"))
    return CaseIndex(code, count + 2), np.array([*places.values(), *last])


def _keys(items: Sequence[Any]) -> Array:
    if all(isinstance(item, str) for item in items):
        return np.array(list(map(str, items)), object)
    items = [float(item) if isinstance(item, Decimal) else item for item in items]
    if not all(isinstance(item, Real | np.bool_) for item in items):
        kinds = sorted({type(item).__name__ for item in items})
        raise ModelError(
            f"a column's categories are {' and '.join(kinds)}, but must be all strings or all "
            "numbers. Convert the column, and fit again"
        )
    large = any(isinstance(item, int | np.integer) and abs(int(item)) > 2**53 for item in items)
    return np.array(items, np.int64 if large else np.float64)


def _operand(feature: Raw | Computed, keys: Array) -> Value:
    if keys.dtype == object:
        return text(feature)
    if isinstance(feature, Computed):
        if keys.dtype.kind == "i":
            raise ModelError("its categories are integers too large for a computed column")
        return fn.cast(number(feature, "float64"), keys.dtype.name)
    column = feature.read(keys.dtype.name)
    return column if feature.index is None else column[feature.index]


def position(feature: Feature, keys: Any) -> Value:
    """The feature's position in `keys`, or their count if it is unseen or missing."""
    code, places = categorise(feature, list(keys))
    return fn.take(np.where(places == UNSEEN, len(keys), places), code.value)


def label_of(feature: Feature) -> str:
    """The column that a feature comes from, for a message."""
    while isinstance(feature, Replaced):
        feature = feature.base
    if not isinstance(feature, Raw):
        return "A computed feature"
    return f"Column {feature.name!r}" + ("" if feature.index is None else f"[{feature.index}]")


def refuse_cases(code: CaseIndex, refused: Array, message: str) -> CaseIndex:
    """The code, with the rows in the `refused` cases made bad."""
    if not refused.any():
        return code
    first = int(refused.argmax())
    allowed = code.value < first if refused[first:].all() else fn.take(~refused, code.value)
    return CaseIndex(fn.check(code.value, allowed, message), code.size)


def indicators(code: CaseIndex, columns: Array, width: int) -> list[Feature]:
    """One-hot features. Each case has a 1 in its item of `columns`, or nowhere if that is < 0."""
    order = np.argsort(columns, kind="stable")
    bounds = np.searchsorted(columns[order], np.arange(width + 1)).tolist()
    cases = (order[bounds[i] : bounds[i + 1]] for i in range(width))
    return [Coded(code, at, np.ones(len(at))) for at in cases]


def count_up_to(x: Value, edges: Array) -> Value:
    """How many of the ascending `edges` are at most the float64 scalar `x`."""
    edges = np.asarray(edges, np.float64)
    if len(edges) <= _MOST_COMPARED:
        return fn.sum(fn.cast(x >= np.append(edges, np.nan), "int64"))
    rounds = len(edges).bit_length()
    padded = np.pad(edges, (0, 2**rounds - len(edges)), constant_values=np.nan)
    found = fn.asarray(0)
    for step in (2**i for i in reversed(range(rounds))):
        found = found + step * fn.cast(x >= fn.take(padded, found + (step - 1)), "int64")
    return found


def interpolate(x: Value, xs: Array, ys: Array) -> Value:
    """``numpy.interp`` of a float64 scalar."""
    xs, ys = np.asarray(xs, np.float64), np.asarray(ys, np.float64)
    with np.errstate(all="ignore"):
        slopes = np.append(np.where(np.diff(xs) > 0, np.diff(ys) / np.diff(xs), 0), 0)
    inside = fn.clip(x, xs[0], xs[-1])
    at = fn.maximum(count_up_to(x, xs) - 1, 0)
    return fn.take(slopes, at) * (inside - fn.take(xs, at)) + fn.take(ys, at)
