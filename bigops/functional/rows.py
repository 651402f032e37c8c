"""Values of the whole dataset: reductions over its rows, and features made from them.

A reduction works element by element, and skips null rows. With no rows, `sum` and `count` are 0,
`any` is false, `all` is true, `vocabulary` is empty, and the others are null. They share options:

by: a key, or a tuple of keys, each one string or number. Each row then gets the result over the
    rows that have its key. A null key gives null.
default: what a frozen graph gives for a key that it has not seen, in place of null.
skip_nan: leave NaN out, as ``numpy.nanmean`` does. Otherwise one NaN makes the result NaN.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_value, constant, constant_value
from bigops.core.options import check_flags
from bigops.core.types import FLOAT, TEXT, Array
from bigops.functional.statistics import widen_for_sum
from bigops.primitives.dataset.groups import KEYS
from bigops.primitives.dataset.over_rows import BASELINE, LIVE, ROW_ID, over_rows
from bigops.primitives.dataset.vocabulary import find

__all__ = [
    "all", "any", "baseline", "bucket", "count", "drift", "encode", "histogram", "max", "mean",
    "min", "quantile", "standardize", "std", "sum", "target_encode", "vocabulary",
]  # fmt: skip

_LEAST_SHARE: Final = 1e-4  # What an empty bucket counts for in a drift score.
_CATEGORIES: Final = 50
_FOLDS: Final = 5


def _key(given: Any) -> Value:
    """`given` in a dtype that can be looked up."""
    key = as_value(given)
    if key.dtype in KEYS or key.dtype not in ("bool", *FLOAT):
        return key
    return fn.cast(key, "int8" if key.dtype == "bool" else "float32")


def _keys(kind: str, by: Any) -> list[Value]:
    given = list(by) if isinstance(by, tuple | list) else [by]
    if not given or [key for key in given if not isinstance(key, Value)]:
        raise GraphError(
            f"bo.rows.{kind}: by= takes a value, such as a bo.Input, or a tuple of them, "
            f"but got {by!r}."
        )
    return list(map(_key, given))


def _over(
    kind: str, x: Value, by: Any, default: Any, skip_nan: bool = False, **attrs: Any
) -> Value:
    if _skips(x, skip_nan):
        attrs["skip_nan"] = True
    if by is None:
        if default is not None:
            raise GraphError(f"bo.rows.{kind}: default= is for unseen keys, so it needs by=.")
        return over_rows(x, kind=kind, **attrs)
    keys = _keys(kind, by)
    result = over_rows(x, *keys, kind=kind, keys=len(keys), **attrs)
    if default is None:
        return result
    fill = as_value(default, result.dtype)
    if result.type.static and fill.ndim < result.ndim:
        fill = fn.broadcast_to(fill, fn.shape(result))
    return over_rows(x, *keys, fill, kind=kind, keys=len(keys), **attrs)


def _skips(x: Value, skip_nan: bool) -> bool:
    check_flags(skip_nan=skip_nan)
    return bool(skip_nan) and x.dtype in FLOAT


def sum(x: Any, *, by: Any = None, default: Any = None, skip_nan: bool = False) -> Value:
    """The sum over all rows, or over those with the same `by`. Booleans and integers give int64.

    >>> import bigops as bo
    >>> shop, sold = bo.Input("shop", "string"), bo.Input("sold", "int64")
    >>> graph = bo.Graph([shop, sold], {"total": bo.rows.sum(sold, by=shop)})
    >>> graph.run({"shop": ["a", "b", "a"], "sold": [1, 5, 2]})["total"].tolist()
    [3, 5, 3]
    """
    x = widen_for_sum(x, "int64")
    return _over("sum", fn.where(fn.isnan(x), 0, x) if _skips(x, skip_nan) else x, by, default)


def mean(x: Any, *, by: Any = None, default: Any = None, skip_nan: bool = False) -> Value:
    """The mean over the rows. Booleans and integers give float64.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> bo.Graph([x], {"y": x - bo.rows.mean(x)}).run({"x": [1, None, 5]})["y"].tolist()
    [-2.0, None, 2.0]
    """
    return _over("mean", widen_for_sum(x, "float64"), by, default, skip_nan)


def std(x: Any, *, by: Any = None, default: Any = None, skip_nan: bool = False) -> Value:
    """The population standard deviation over the rows, as NumPy's.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> bo.Graph([x], {"y": bo.rows.std(x)}).run({"x": [1, 5]})["y"].tolist()
    [2.0, 2.0]
    """
    return _over("std", widen_for_sum(x, "float64"), by, default, skip_nan)


def min(x: Any, *, by: Any = None, default: Any = None, skip_nan: bool = False) -> Value:
    """The smallest value of any row, or NaN if there is one.

    >>> import bigops as bo
    >>> x = bo.Input("x", "int64")
    >>> bo.Graph([x], {"y": x - bo.rows.min(x)}).run({"x": [7, 3]})["y"].tolist()
    [4, 0]
    """
    return _over("min", as_value(x), by, default, skip_nan)


def max(x: Any, *, by: Any = None, default: Any = None, skip_nan: bool = False) -> Value:
    """The largest value of any row, or NaN if there is one.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> graph = bo.Graph([x], {"y": bo.rows.max(x, skip_nan=True)})
    >>> graph.run({"x": [7, float("nan")]})["y"].tolist()
    [7.0, 7.0]
    """
    return _over("max", as_value(x), by, default, skip_nan)


def any(x: Any, *, by: Any = None, default: Any = None) -> Value:
    """Whether some row is true.

    >>> import bigops as bo
    >>> x = bo.Input("x", "int64")
    >>> bo.Graph([x], {"y": bo.rows.any(x < 0)}).run({"x": [1, -1]})["y"].tolist()
    [True, True]
    """
    return _over("any", as_value(x), by, default)


def all(x: Any, *, by: Any = None, default: Any = None) -> Value:
    """Whether every row is true.

    >>> import bigops as bo
    >>> x = bo.Input("x", "int64")
    >>> bo.Graph([x], {"y": bo.rows.all(x < 0)}).run({"x": [1, -1]})["y"].tolist()
    [False, False]
    """
    return _over("all", as_value(x), by, default)


def count(x: Any = True, *, by: Any = None, default: Any = None, skip_nan: bool = False) -> Value:
    """The number of rows, or of those where `x` is not null.

    With `skip_nan`, each element of a float tensor has its own count.

    >>> import bigops as bo
    >>> user = bo.Input("user", "int64")
    >>> bo.Graph([user], {"n": bo.rows.count(by=user)}).run({"user": [7, 9, 7]})["n"].tolist()
    [2, 1, 2]
    """
    x = as_value(x)
    if _skips(x, skip_nan):
        return sum(~fn.isnan(x), by=by, default=default)
    return _over("count", x, by, default)


def quantile(
    x: Any,
    q: Any,
    *,
    by: Any = None,
    default: Any = None,
    skip_nan: bool = False,
    tolerance: float = 0.0,
) -> Value:
    """The value below which the share `q` of the rows lie, as ``numpy.quantile`` gives it.

    A list of shares adds a first axis. The result is exact, which takes two passes over many
    distinct values, and seldom more. With `tolerance`, its rank may be off by that share of the
    rows, and 0.001 nearly always needs one pass. Neither depends on the partitioning.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> graph = bo.Graph([x], {"y": bo.rows.quantile(x, [0.5, 1])})
    >>> graph.run({"x": [1, 2, 4, 100]})["y"][0].tolist()
    [3.0, 100.0]
    """
    shares = np.asarray(None if isinstance(q, Value) else q)
    if shares.dtype.kind not in "fiu" or shares.ndim > 1:
        raise GraphError(f"bo.rows.quantile: q is a number or a list of numbers, but got {q!r}.")
    listed = tuple(map(float, shares)) if shares.ndim else float(shares)
    slack = {"tolerance": _number("tolerance", tolerance)} if tolerance else {}
    return _over("quantile", widen_for_sum(x, "float64"), by, default, skip_nan, q=listed, **slack)


def _number(name: str, given: Any, least: int = 0, whole: bool = False) -> Any:
    kinds = int | np.integer if whole else int | float | np.integer | np.floating
    if isinstance(given, bool) or not isinstance(given, kinds) or not given >= least:
        what = "an integer" if whole else "a number"
        raise GraphError(f"bo.rows: {name} is {what} of at least {least}, but got {given!r}.")
    return int(given) if whole else float(given)


def vocabulary(
    x: Any,
    size: int | None = None,
    min_count: int = 1,
    *,
    by: Any = None,
    default: Any = None,
    skip_nan: bool = False,
) -> Value:
    """The distinct values, by falling count and then by value. Each element of `x` counts.

    It keeps the first `size` of those that occur at least `min_count` times. Use it as the keys
    of `bo.lookup`, or number the values with `encode`.

    >>> import bigops as bo
    >>> city = bo.Input("city", "string")
    >>> graph = bo.Graph([city], {"top": bo.rows.vocabulary(city, size=2)})
    >>> graph.run({"city": ["Rome", "Oslo", "Lima", "Oslo"]})["top"][0].tolist()
    ['Oslo', 'Lima']
    """
    size = None if size is None else _number("size", size, whole=True)
    least = _number("min_count", min_count, whole=True)
    return _over("vocabulary", as_value(x), by, default, skip_nan, size=size, min_count=least)


def histogram(x: Any, edges: Any, *, by: Any = None, default: Any = None) -> Value:
    """How many elements of all rows lie between each two neighbouring `edges`, which ascend.

    As in ``numpy.histogram``, a bin holds its lower edge, and the last one its upper edge too.
    NaN and what lies outside are not counted. The edges may be dataset values themselves.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> graph = bo.Graph([x], {"counts": bo.rows.histogram(x, [0, 10, 20])})
    >>> graph.run({"x": [0, 3, 20, 21]})["counts"][0].tolist()
    [2, 1]
    """
    x, edges = as_value(x), as_value(edges)
    if edges.ndim != 1 or (edges.shape[0] or 0) < 2:
        raise GraphError(
            f"bo.rows.histogram: the edges are a list of two or more numbers, but got {edges.type}."
        )
    known, unordered = constant_value(edges), "bo.rows.histogram: the edges must ascend."
    if known is not None and not (known[1:] >= known[:-1]).all():
        raise GraphError(f"{unordered} Sort them.")
    if x.dtype != edges.dtype:
        x, edges = fn.cast(x, "float64"), fn.cast(edges, "float64")
    edges = fn.check(edges, edges[1:] >= edges[:-1], unordered)
    items, last = fn.reshape(x, (-1, 1)), np.arange(edges.shape[0] or 0, 1, -1) == 2
    inside = (items >= edges[:-1]) & ((items < edges[1:]) | ((items == edges[1:]) & last))
    return sum(fn.sum(inside, 0), by=by, default=default)


def standardize(x: Any, *, by: Any = None, skip_nan: bool = False, default: Any = None) -> Value:
    """The z-score: `x` less its mean, in standard deviations. It is 0 where `x` never varied.

    Once frozen, an unseen key gives `default`, or else null.

    >>> import bigops as bo
    >>> user, x = bo.Input("user", "int64"), bo.Input("x", "float64")
    >>> graph = bo.Graph([user, x], {"z": bo.rows.standardize(x, by=user)})
    >>> graph.run({"user": [1, 1, 2], "x": [10, 30, 7]})["z"].tolist()
    [-1.0, 1.0, 0.0]
    """
    x = widen_for_sum(x, "float64")
    options = {"by": by, "skip_nan": skip_nan, "default": None if default is None else 0}
    centre, spread = mean(x, **options), std(x, **options)
    # The mean of equal values may differ from them by rounding, which is no spread.
    flat = spread <= abs(centre) * 1e-13
    score = (x - centre) / fn.where(flat, 1, spread)
    score = fn.where(flat & (score == score), 0, score)
    return score if default is None else fn.where(count(x, by=by, default=0) > 0, score, default)


def _even_shares(count: int) -> Array:
    count = _number("the number of buckets", count, least=2, whole=True)
    return np.arange(1, count) / count


def bucket(x: Any, count: int, *, by: Any = None, tolerance: float = 0.0) -> Value:
    """Which of `count` buckets, with equally many rows each, holds `x`. NaN gets `count`.

    Buckets are numbered from 0, and each holds its lower edge. `tolerance` is `quantile`'s.

    >>> import bigops as bo
    >>> x = bo.Input("x", "float64")
    >>> bo.Graph([x], {"y": bo.rows.bucket(x, 2)}).run({"x": [9, 1, 700, 3]})["y"].tolist()
    [1, 0, 1, 0]
    """
    x = widen_for_sum(x, "float64")
    cuts = quantile(x, _even_shares(count), by=by, skip_nan=True, tolerance=tolerance)
    return fn.where(fn.isnan(x), count, fn.sum(x >= cuts, 0))


def encode(x: Any, size: int | None = None, min_count: int = 1) -> Value:
    """Each element's position in the `vocabulary` of `x`. Any other value gets its length.

    >>> import bigops as bo
    >>> city = bo.Input("city", "string")
    >>> graph = bo.Graph([city], {"id": bo.rows.encode(city, size=2)})
    >>> graph.run({"city": ["Rome", "Oslo", "Lima", "Oslo"]})["id"].tolist()
    [2, 0, 1, 0]
    """
    key = _key(x)
    return find(key, vocabulary(key, size, min_count))


def target_encode(
    target: Any, *, by: Any, smoothing: float = 10.0, skip_nan: bool = False
) -> Value:
    """The mean `target` of the key's rows, as if it had `smoothing` more at the overall mean.

    A row never sees its own target: the rows are dealt into five folds, and each gets the means of
    the other four. Once frozen or trained, it has the means of all those rows and no longer reads
    `target`. An unseen key gets the overall mean, and a row with a null target is in no fold.
    One NaN target makes the overall mean NaN, as in NumPy, unless you pass `skip_nan`.

    >>> import bigops as bo
    >>> ad, click = bo.Input("ad", "string"), bo.Input("click", "int64")
    >>> graph = bo.Graph([ad, click], {"y": bo.rows.target_encode(click, by=ad, smoothing=1)})
    >>> frozen = graph.freeze(spark.sql("VALUES ('a', 1), ('b', 0) AS t(ad, click)"))
    >>> frozen.run({"ad": ["a", "b", "new"]})["y"].tolist()
    [0.75, 0.25, 0.5]
    """
    target, weight = widen_for_sum(target, "float64"), _number("smoothing", smoothing)
    if target.dtype in TEXT:
        raise GraphError('bo.rows.target_encode: the target is text. Compare it: label == "yes".')
    keys, wide = _keys("target_encode", by), fn.cast(target, "float64")
    known = ~(fn.isnan(wide) & _skips(wide, skip_nan))
    # Rows with one key and target get different ids, or their fold would give the target away.
    row = over_rows(fn.random_uniform((*keys, wide), (), 0, 1 << 62, dtype="int64"), kind=ROW_ID)
    fold = fn.random_uniform(row, (), 0, _FOLDS, dtype="int64")
    elsewhere = np.arange(_FOLDS).reshape(-1, *[1] * wide.ndim) != fold
    whole = _smoothed_mean(wide, known, keys, weight)
    by_fold = _smoothed_mean(wide, known & elsewhere, keys, weight)
    return fn.cast(fn.cond(fn.is_null(row), lambda: whole, lambda: by_fold[fold]), target.dtype)


def _smoothed_mean(x: Value, counts: Value, keys: list[Value], weight: float) -> Value:
    """Of the elements of `x` for which `counts` is true."""
    parts = fn.where(counts, x, 0), fn.cast(counts, "float64")
    total, seen = (sum(part, by=keys, default=0) for part in parts)
    prior = mean(parts[0]) / mean(parts[1])
    return fn.where(seen > 0, (total + weight * prior) / (seen + weight), prior)


def _shares(x: Value, cuts: Value, role: str) -> Value:
    """The share of the rows in each bucket, on a last axis. The last bucket is that of null.

    Numbers have a bucket below each cut, at it, above the last, and for NaN. Strings have one for
    each of the `cuts`, and one for all others.
    """
    if x.dtype == "string":
        place, size = find(x, cuts), fn.shape(cuts)[0] + 2
    else:
        size = 2 * (cuts.shape[0] or 0) + 3
        place = fn.where(fn.isnan(x), size - 2, fn.sum(x > cuts, 0) + fn.sum(x >= cuts, 0))
    buckets = fn.arange(size)
    inside = fn.cast(place[..., None] == buckets, "float64")
    present = _fill_like(_over("mean", inside, None, None, role=role), 0.0)
    nulls = _over("mean", fn.cast(fn.is_null(x), "float64"), None, None, role=role)
    return fn.maximum(fn.where(buckets == size - 1, nulls, present * (1 - nulls)), _LEAST_SHARE)


def _fill_like(x: Value, fill: float) -> Value:
    """`x`, or where it is null a tensor of `fill` that broadcasts like it."""
    filler = constant(np.full([size or 1 for size in x.shape], fill), x.dtype)
    return (
        fn.fill_null(x, filler)
        if x.type.static
        else fn.cond(fn.is_null(x), lambda: filler, lambda: x)
    )


def baseline(x: Any, buckets: int | None = None) -> tuple[Value, Value]:
    """How `x` is distributed, for `drift` to compare with: its buckets, and their shares.

    Numbers are cut at quantiles, into 10 `buckets` by default. Strings get a bucket for each of the
    50 commonest that occur more than once, and one for the rest. Null and NaN have their own.

    >>> import bigops as bo
    >>> cuts, shares = bo.rows.baseline(bo.Input("x", "float64"), buckets=4)
    >>> cuts.shape
    (3,)
    """
    x = _comparable(x)
    if x.dtype == "string":
        size = _number(
            "the number of buckets", _CATEGORIES if buckets is None else buckets, 1, True
        )
        cuts = _over("vocabulary", x, None, None, size=size, min_count=2, role=BASELINE)
    else:
        shares = _even_shares(10 if buckets is None else buckets)
        cuts = _over("quantile", x, None, None, True, q=tuple(shares.tolist()), role=BASELINE)
        cuts = _fill_like(cuts, np.nan)
    return cuts, _shares(x, cuts, BASELINE)


def _comparable(x: Any) -> Value:
    x = as_value(x)
    return x if x.dtype == "string" else widen_for_sum(x, "float64")


def drift(x: Any, reference: tuple[Value, Value]) -> Value:
    """The population stability index of `x` against a `baseline`, for each element.

    It is 0 for equal distributions, and above 0.25 is commonly read as a large change. `freeze`
    and `bo.fit` fix the baseline, while this goes on looking at the rows that are scored.

    >>> import bigops as bo
    >>> old, new = bo.Input("old", "float64"), bo.Input("new", "float64")
    >>> graph = bo.Graph([old, new], {"psi": bo.rows.drift(new, bo.rows.baseline(old, 2))})
    >>> graph.run({"old": [1, 2, 3, 4], "new": [1, 3, 4, 5]})["psi"][0].round(2).item()
    0.27
    """
    if not isinstance(reference, tuple | list) or len(reference) != 2:
        raise GraphError("bo.rows.drift: the reference is the pair that bo.rows.baseline returns.")
    x, (cuts, before) = _comparable(x), map(as_value, reference)
    if (x.dtype == "string") != (cuts.dtype == "string"):
        raise GraphError(f"bo.rows.drift: the baseline is of {cuts.dtype}, but got {x.dtype}.")
    now = _shares(x, cuts, LIVE)
    return fn.sum((now - before) * fn.log(now / before), -1)
