"""The features that a classical model sees, in a form that what follows can fold.

A feature remembers where it came from. So a linear model can take a scaler into its weights and a
one-hot encoder into a lookup, trees can test a category's code, and a column that nothing uses is
never read. A missing number is NaN.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import null
from bigops.core.types import Array
from bigops.interop.classical.hints import Hints
from bigops.primitives.shape.indexing import scatter

_MOST_CELLS: Final = 1 << 16  # Of a table of one-hot rows. Larger ones are made by comparing.

# A function of an array library (NumPy, or bigops' own), the numbers, and their parameters.
Formula = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Raw:
    """A column of the user's table. ``read(dtype)`` declares what it is read as.

    With an `index`, it is that element of a vector.
    """

    name: str
    read: Callable[..., Value]
    index: int | None = None
    hints: Hints = field(default_factory=Hints)


@dataclass(frozen=True, eq=False)
class Bag:
    """A vector of `size` that is zero but for the `amounts` at the distinct `ids`."""

    ids: Value
    amounts: Value
    size: int


@dataclass(frozen=True, eq=False)
class Scaling:
    """``base * factor + offset``, but for rounding. `exactly` has that too, for NumPy arrays."""

    base: Feature
    factor: float
    offset: float
    dtype: str
    formula: Formula
    parameters: Sequence[Any]

    def exactly(self, x: Array) -> Array:
        own = (np.asarray(parameter, self.dtype) for parameter in self.parameters)
        return np.asarray(self.formula(np, x.astype(self.dtype), *own), self.dtype)


@dataclass(frozen=True, eq=False)
class Computed:
    """A scalar, or with an `index` an element of a vector."""

    source: Value | Bag
    index: int | None = None
    origin: Scaling | None = None


@dataclass(frozen=True, eq=False)
class Replaced:
    """`base` with `new` in place of `old`, where ``None`` is the missing value.

    `number` is the result, if that is a number.
    """

    base: Feature
    old: Any
    new: Any
    number: Feature | None


@dataclass(frozen=True, eq=False)
class CaseIndex:
    """Which of `size` cases a row is in, as an int64."""

    value: Value
    size: int


@dataclass(frozen=True, eq=False)
class Coded:
    """A number that a code decides: the `values` in the cases `at`, and `rest` in the others."""

    code: CaseIndex
    at: Array
    values: Array
    rest: float = 0.0

    @staticmethod
    def of(code: CaseIndex, table: Array) -> Coded:
        return Coded(code, np.arange(code.size), np.asarray(table, np.float64))

    @property
    def table(self) -> Array:
        table = np.full(self.code.size, self.rest)
        table[self.at] = self.values
        return table


Feature = Raw | Computed | Replaced | Coded


def note(feature: Feature, kind: str, values: Any) -> None:
    """Add to that field of the `Hints` of the column that the feature comes from, if any."""
    while not isinstance(feature, Raw):
        if isinstance(feature, Replaced) and kind != "codes":
            feature = feature.base
        elif isinstance(feature, Computed) and feature.origin and kind in ("thresholds", "typical"):
            values = (np.asarray(values) - feature.origin.offset) / (feature.origin.factor or 1)
            feature = feature.origin.base
        else:
            return
    feature.hints.add(kind, values)


def elements(source: Value | Bag) -> list[Feature]:
    """The features in a vector, or the one that a scalar is."""
    if isinstance(source, Value) and not source.ndim:
        return [Computed(source)]
    size = source.size if isinstance(source, Bag) else source.shape[0]
    if size is None or (isinstance(source, Value) and source.ndim > 1):
        raise ModelError("features must be scalars, or vectors of a fixed length")
    return [Computed(source, i) for i in range(size)]


def numeric(feature: Feature, dtype: str) -> Computed | Coded:
    """The feature as a number. A column is read as `dtype`."""
    if isinstance(feature, Raw):
        return Computed(feature.read(dtype, filled=True), feature.index)
    if isinstance(feature, Replaced):
        if feature.number is None:
            raise ModelError(f"it needs numbers, but gets text such as {feature.new!r}")
        return numeric(feature.number, dtype)
    return feature


def number(feature: Feature, dtype: str) -> Value:
    """The feature as a scalar, which is NaN where it is missing."""
    found = numeric(feature, dtype)
    if isinstance(found, Coded):
        return fn.take(found.table.astype(dtype), found.code.value)
    if isinstance(found.source, Bag):
        return vector([found], dtype)[0]
    return fn.cast(found.source if found.index is None else found.source[found.index], dtype)


def _holder(feature: Computed | Coded) -> object:
    """What the features that can be computed together have in common."""
    if isinstance(feature, Coded):
        return feature.code
    return feature if feature.index is None else feature.source


def group_features(features: Sequence[Computed | Coded]) -> list[list[int]]:
    """The positions of the features, by the vector or the code that they come from."""
    groups: dict[int, list[int]] = {}
    for i, feature in enumerate(features):
        groups.setdefault(id(_holder(feature)), []).append(i)
    return list(groups.values())


def vector(features: Sequence[Feature], dtype: str) -> Value:
    """The features side by side."""
    if not features:
        raise ModelError("it gets no features")
    runs = itertools.groupby((numeric(f, dtype) for f in features), lambda f: id(_holder(f)))
    parts = [_together(list(run), dtype) for _, run in runs]
    return fn.concat(parts) if len(parts) > 1 else parts[0]


def _together(run: Sequence[Any], dtype: str) -> Value:
    if isinstance(run[0], Coded):
        return _decode_run(run, dtype)
    source, indices = run[0].source, np.array([feature.index for feature in run])
    if isinstance(source, Bag):
        # Only the terms that are wanted get a place. The others share the last.
        wanted, order = np.unique(indices, return_inverse=True)
        places = np.full(source.size, len(wanted))
        places[wanted] = np.arange(len(wanted))
        zeros, amounts = (
            fn.asarray(np.zeros(len(wanted) + 1, dtype)),
            fn.cast(source.amounts, dtype),
        )
        spread = scatter(zeros, amounts, fn.take(places, source.ids), axis=0, mode="set")
        return fn.take(spread, order)
    if not source.ndim:
        return fn.stack([fn.cast(source, dtype)] * len(run))
    whole = np.array_equal(indices, np.arange(source.shape[0]))
    return fn.cast(source if whole else fn.take(source, indices), dtype)


def _decode_run(run: Sequence[Coded], dtype: str) -> Value:
    code, cases = run[0].code, np.concatenate([feature.at for feature in run])
    if code.size * len(run) <= _MOST_CELLS or len(np.unique(cases)) < len(cases):
        return fn.take(np.stack([feature.table for feature in run], 1).astype(dtype), code.value)
    column, value = np.full(code.size, -1), np.zeros(code.size, dtype)
    column[cases] = np.repeat(np.arange(len(run)), [len(feature.at) for feature in run])
    value[cases] = np.concatenate([feature.values for feature in run])
    hot = fn.take(column, code.value) == np.arange(len(run))
    return fn.where(hot, fn.take(value, code.value), np.array([f.rest for f in run], dtype))


def each(
    features: Sequence[Feature], dtype: str, formula: Formula, *parameters: Any
) -> list[Feature]:
    """``formula(library, x, *parameters)`` of every feature, computed in `dtype`.

    A parameter is one number, or one for each feature. What a code decides is worked out now.
    """
    found = [numeric(feature, dtype) for feature in features]
    columns = [np.broadcast_to(np.asarray(p, dtype), len(found)) for p in parameters]
    results: dict[int, Feature] = {}
    for group in group_features(found):
        first = found[group[0]]
        if isinstance(first, Computed) and first.index is not None:
            x = vector([found[i] for i in group], dtype)
            y = fn.cast(formula(fn, x, *(column[group] for column in columns)), dtype)
            results.update(zip(group, elements(y), strict=True))
            continue
        for i in group:
            own, feature = [column[i, ...] for column in columns], found[i]
            if isinstance(feature, Computed):
                results[i] = Computed(fn.cast(formula(fn, number(feature, dtype), *own), dtype))
                continue
            with np.errstate(all="ignore"):
                cases = np.append(feature.values, feature.rest).astype(dtype)
                table = np.asarray(formula(np, cases, *own), dtype).astype(np.float64)
            results[i] = Coded(feature.code, feature.at, table[:-1], float(table[-1]))
    return [results[i] for i in range(len(found))]


def scale_features(
    features: Sequence[Feature], dtype: str, formula: Formula, factor: Any, offset: Any, *given: Any
) -> list[Feature]:
    """As `each`, for a formula that is ``x * factor + offset`` but for its rounding."""
    results = each(features, dtype, formula, *given)
    columns = (np.broadcast_to(p, len(features)).tolist() for p in (factor, offset, *given))
    origins = (
        Scaling(base, own[0], own[1], dtype, formula, own[2:])
        for base, *own in zip(features, *columns, strict=True)
    )
    return [
        replace(result, origin=origin) if isinstance(result, Computed) else result
        for result, origin in zip(results, origins, strict=True)
    ]


def is_missing(item: Any) -> bool:
    """Whether a category or a fill is one of None, NaN and pandas' own missing values."""
    if isinstance(item, float | np.floating):
        return math.isnan(item)
    return item is None or type(item).__name__ in ("NAType", "NaTType")


def impute_features(
    features: Sequence[Feature], dtype: str, fills: Sequence[Any], old: Any = None
) -> list[Feature]:
    """Each feature with its fill in place of `old`, or else of the missing value."""
    old = None if is_missing(old) else old
    plain = [
        i
        for i, fill in enumerate(fills)
        if not isinstance(fill, str) and not isinstance(old, str) and not is_text(features[i])
    ]

    def formula(library: Any, x: Any, fill: Any) -> Any:
        return library.where(library.isnan(x) if old is None else x == float(old), fill, x)

    made = each([features[i] for i in plain], dtype, formula, [fills[i] for i in plain])
    numbers = dict(zip(plain, made, strict=True))
    return [Replaced(f, old, fills[i], numbers.get(i)) for i, f in enumerate(features)]


def is_text(feature: Feature) -> bool:
    """Whether the feature is known to be a string. A column may be one without that."""
    if isinstance(feature, Computed):
        return isinstance(feature.source, Value) and feature.source.dtype == "string"
    return isinstance(feature, Replaced) and feature.number is None


def text(feature: Feature) -> Value:
    """The feature as a string, which is null where it is missing."""
    if isinstance(feature, Replaced) and isinstance(feature.new, str):
        base = text(feature.base)
        if feature.old is None:
            return fn.fill_null(base, feature.new)
        return fn.where(base == feature.old, feature.new, base)
    if isinstance(feature, Raw):
        source = feature.read("string")
    elif isinstance(feature, Computed) and isinstance(feature.source, Value) and is_text(feature):
        source = feature.source
    else:
        raise ModelError("it needs text, but gets numbers")
    return source if feature.index is None else source[feature.index]


def null_where(condition: Value, x: Value) -> Value:
    """`x`, but null in the rows where `condition` holds."""
    guarded: Value = fn.cond(condition, lambda x: null(x.type), lambda x: x, x)
    return guarded


def complete(x: Value) -> Value:
    """`x`, but null where any of it is NaN: the answer of a model that takes no missing value."""
    return null_where(fn.any(fn.isnan(x)) if x.ndim else fn.isnan(x), x)


def may_be_missing(feature: Feature) -> bool:
    """False where the feature is known to have a number in every row."""
    if isinstance(feature, Coded):
        return math.isnan(feature.rest) or bool(np.isnan(feature.values).any())
    if isinstance(feature, Replaced):
        return feature.old is not None or is_missing(feature.new)
    if isinstance(feature, Computed) and feature.origin:
        return may_be_missing(feature.origin.base)
    return not (isinstance(feature, Computed) and isinstance(feature.source, Bag))


def require_features(features: Sequence[Feature], x: Value) -> Value:
    """`x`, but null where one of the features is missing."""
    unsure = [feature for feature in features if may_be_missing(feature)]
    return null_where(fn.any(fn.isnan(vector(unsure, "float64"))), x) if unsure else x


def whole_bag(features: Sequence[Feature]) -> Bag | None:
    """The bag whose terms the features are, all and in order."""
    source = getattr(features[0], "source", None) if features else None
    if not isinstance(source, Bag) or source.size != len(features):
        return None
    places = [f.index for f in features if isinstance(f, Computed) and f.source is source]
    return source if places == list(range(source.size)) else None
