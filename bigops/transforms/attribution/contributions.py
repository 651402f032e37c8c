"""Each feature's part in a score, as further nodes.

Every term has a start: its mean over the baseline, or for trees without one their expected value.
The score's slope, averaged on the way from the starts to the row, times a term's change is that
term's part. For trees the change is first split by exact SHAP. A linear score has one slope
everywhere, so its parts are exact too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.ir import Value
from bigops.core.leaves import Parameter, constant, constant_value
from bigops.core.types import Array
from bigops.primitives.control.library import library_step
from bigops.primitives.shape.indexing import scatter
from bigops.primitives.trees.ensemble import Forest
from bigops.primitives.trees.interventional_shap import interventional_shap
from bigops.primitives.trees.tree_shap import gauss, levels_of, tree_shap
from bigops.transforms.attribution.owners import LARGEST_GROUP, MANY, Owners, size_of
from bigops.transforms.attribution.terms import Decomposition, cut, is_trees
from bigops.transforms.grad import vjp

STEPS: Final = 64
MOST_SCORES: Final = 256


@dataclass(frozen=True)
class Baseline:
    """`evaluate` gives values on the baseline's rows, which are zeros unless they were `given`."""

    evaluate: Callable[[Sequence[Value]], list[Array]]
    given: bool


@dataclass(frozen=True)
class _Term:
    """`change` is a vector, or for trees [scores, players]. `owners` go with its last axis."""

    start: Array
    change: Value
    owners: Array


def contributions(function: Function, baseline: Baseline) -> Value:
    """[scores, features + 1] for a function with one float result. The base value comes last."""
    (score,), owners = function.results, Owners(function)
    if not score.type.static or size_of(score) > MOST_SCORES:
        raise GraphError(
            f"attributions: the score must have a fixed size of at most {MOST_SCORES}, but is "
            f"{score.type}. Add an output with the scores that matter, and explain that."
        )
    for node in function.nodes:
        if node.primitive is library_step and not all(map(owners.separate, node.outputs)):
            raise GraphError(
                f"attributions: {node.attrs['step']} runs in its own library, on several features "
                "at once, so their parts cannot be told apart. Explain the steps after it by "
                "themselves, on the values that it gives."
            )
    dtype, parts = "float64" if score.dtype == "float64" else "float32", cut(score, owners)
    plain = [term for term in parts.terms if not is_trees(term)]
    rows = dict(zip(plain, baseline.evaluate(plain), strict=True))
    terms = [
        _trees(term, owners, baseline) if is_trees(term) else _plain(term, owners, rows[term])
        for term in parts.terms
    ]
    starts = [Parameter(t.start, v.dtype) for t, v in zip(terms, parts.terms, strict=True)]
    at_start = parts.at(starts)
    base = baseline.evaluate([at_start])[0][0]
    if parts.linear or not terms:
        slopes = [constant(a[0]) for a in baseline.evaluate(_slopes(at_start, starts, dtype))]
    else:
        slopes = _mean_slopes(parts, [term.start for term in terms], dtype)
    shares = [_share(slope, term.change) for slope, term in zip(slopes, terms, strict=True)]
    values = fn.concat([*shares, constant(base.reshape(-1, 1), dtype)], -1)
    found = _by_feature(values, np.concatenate([*(t.owners for t in terms), [-1]]), owners)
    return (
        found
        if parts.linear
        else _share_remainder(found, fn.cast(fn.reshape(score, (-1, 1)), dtype))
    )


def _plain(term: Value, owners: Owners, rows: Array) -> _Term:
    start = np.asarray(rows.mean(0, np.float64), rows.dtype)
    if not np.isfinite(start).all():
        raise GraphError(
            "attributions: the model meets a value that is NaN or infinite on the baseline. Pass "
            "ordinary rows as baseline=."
        )
    return _Term(start, fn.reshape(term - constant(start), (-1,)), owners.of(term).reshape(-1))


def _trees(term: Value, owners: Owners, baseline: Baseline) -> _Term:
    (x,), attrs = term.node.inputs, dict(term.node.attrs)
    if not x.type.static or size_of(x) != x.shape[-1] or (owners.of(x) == MANY).any():
        raise GraphError(
            f"attributions: the trees read values that mix more than {LARGEST_GROUP} features, or "
            "come from a projection or another model, so SHAP cannot tell the features apart. "
            "Explain the trees by themselves, on the values that they read."
        )
    distinct, players = np.unique(owners.of(x).reshape(-1), return_inverse=True)
    forest, row, players = Forest(**attrs), fn.reshape(x, (-1,)), players.astype(np.int32)
    if baseline.given:
        rows, scores = baseline.evaluate([x, term])
        background, expected = rows.reshape(len(rows), -1), scores.mean(0, np.float64)
        change = interventional_shap(row, players=players, background=background, **attrs)
    else:
        share, expected = _weigh_paths(forest)
        change = tree_shap(row, players=players, share=share, **attrs)
    shape: Any = term.shape
    return _Term(expected.astype(term.dtype).reshape(shape), change, distinct)


def _weigh_paths(forest: Forest) -> tuple[Array, Array]:
    """Each node's share of the training rows at its parent, and the scores' means over them."""
    levels, parent = levels_of(forest)
    if forest.cover is None:
        raise GraphError(
            "attributions: these trees do not record how their training rows were spread. Pass "
            "some typical rows as baseline=, or import the model from its library's own file."
        )
    share = forest.cover / np.where(forest.cover > 0, forest.cover, 1)[parent]
    reach, leaves = np.ones(len(share)), np.flatnonzero(forest.feature < 0)
    for level in levels:
        reach[level] = reach[parent[level]] * share[level]
    values, expected = forest.values[forest.children[leaves, 0]], np.zeros(forest.width)
    first = forest.column[forest.trees[leaves], None]
    np.add.at(expected, first + np.arange(values.shape[1]), reach[leaves, None] * values)
    return share, expected


def _slopes(score: Value, points: Sequence[Value], dtype: str) -> list[Value]:
    """For each point, the derivatives as [scores, elements]."""
    shape: Any = score.shape
    seeds = np.eye(size_of(score)).reshape(-1, *shape)
    rows = [vjp([score], points, [constant(seed, score.dtype)]) for seed in seeds]
    return [
        fn.cast(fn.stack([fn.reshape(slope, (-1,)) for slope in slopes]), dtype)
        for slopes in zip(*rows, strict=True)
    ]


def _mean_slopes(parts: Decomposition, starts: Sequence[Array], dtype: str) -> list[Value]:
    places, weights = (constant(array, dtype) for array in gauss(STEPS))
    ways = [(constant(a), term - constant(a)) for a, term in zip(starts, parts.terms, strict=True)]

    def step(i: Value, *sums: Value) -> tuple[Value, ...]:
        points = [start + fn.cast(places[i], way.dtype) * way for start, way in ways]
        slopes = _slopes(parts.at(points), points, dtype)
        return i + 1, *(old + weights[i] * new for old, new in zip(sums, slopes, strict=True))

    zeros = [constant(np.zeros((size_of(parts.score), start.size), dtype)) for start in starts]
    _, *means = fn.while_loop(lambda i, *sums: i < STEPS, step, (constant(0), *zeros), STEPS)
    return means


def _share(slope: Value, change: Value) -> Value:
    change, known = fn.cast(change, slope.dtype), constant_value(slope)
    if change.ndim == 2:
        same = known is not None and np.array_equal(known, np.eye(len(known)))
        return change if same else slope @ change
    # A missing value that the score does not follow has no part in it.
    return slope * change if known is not None else fn.where(slope == 0, 0, slope * change)


def _by_feature(values: Value, of: Array, owners: Owners) -> Value:
    """Add up the columns by owner. A group splits its column evenly, and nobody's is the base."""
    groups = [sorted(owners.members(owner)) or [owners.count] for owner in of.tolist()]
    features, sizes = np.concatenate(groups), np.array(list(map(len, groups)))
    columns, rows = np.repeat(np.arange(len(of)), sizes), values.shape[0] or 0
    if len(np.unique(features)) == len(features) == len(of):
        order = np.full(owners.count + 1, len(of))
        order[features] = columns
        padded = fn.concat([values, constant(np.zeros((rows, 1)), values.dtype)], -1)
        return fn.take(padded, order, -1)
    split = fn.take(values, columns, -1) / constant(sizes[columns], values.dtype)
    zeros = constant(np.zeros((rows, owners.count + 1)), values.dtype)
    return scatter(zeros, split, constant(features), axis=1, mode="add")


def _share_remainder(found: Value, score: Value) -> Value:
    """What the integral misses, at a kink or a jump, is shared out in proportion to the parts."""
    features, base = found[:, :-1], found[:, -1:]
    missed = score - fn.sum(found, -1, keepdims=True)
    total = fn.sum(fn.abs(features), -1, keepdims=True)
    features = features + fn.where(total > 0, missed * fn.abs(features) / total, 0)
    return fn.concat([features, base + fn.where(total > 0, 0, missed)], -1)
