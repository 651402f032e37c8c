"""Exact Shapley values of a tree ensemble.

The attributes are those of `tree_ensemble`, and:

players: int32[features]. Features with one number are known or unknown together.
share: float64[nodes], the part of its parent's weight that a node gets if the feature is unknown.

On the way to a leaf, let z be the product of a player's shares, and o whether the row passes all of
that player's tests. Shapley's weights are integrals, which gives the player

    leaf * integral over t from 0 to 1 of (o - z) / f * product of all the players' f,

where f = z (1 - t) + o t. That is a polynomial, so a few Gauss points integrate it exactly. The
products are built going down and summed coming up. Each edge is credited with the change that it
makes to (o - z) / f, so the work is linear in the number of nodes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Primitive
from bigops.core.types import Array, TensorType
from bigops.primitives.trees.ensemble import Forest, tree_ensemble

MAX_DEPTH: Final = 1000
_CELLS: Final = 1 << 20  # Of NumPy's temporaries.


def levels_of(forest: Forest) -> tuple[list[Array], Array]:
    """The nodes at each depth from 1, with siblings side by side, and each node's parent."""
    if not forest.proper or forest.combine != "sum":
        raise GraphError("SHAP needs a sum of trees whose nodes have one parent each.")
    levels, parent, at = [], np.arange(len(forest.feature)), forest.roots
    while len(at := at[forest.feature[at] >= 0]):
        parent[forest.children[at]] = at[:, None]
        levels.append(at := forest.children[at].reshape(-1))
        if len(levels) > MAX_DEPTH:
            raise GraphError(f"SHAP takes trees of at most {MAX_DEPTH} levels.")
    return levels, parent


@dataclass(frozen=True)
class Edges:
    """For each node, what is known of the edge that leads to it.

    earlier: the nearest node above whose edge has the same player, or else the root.
    weight: z, the product of that player's shares down to here.
    points: for each tree, the Gauss points that it needs.
    """

    levels: list[Array]
    parent: Array
    player: Array
    earlier: Array
    weight: Array
    points: Array

    @staticmethod
    def of(forest: Forest, players: Array, share: Array) -> Edges:
        levels, parent = levels_of(forest)
        player, earlier = players[forest.feature[parent]], parent.copy()
        weight, distinct = np.ones(len(parent)), np.zeros(len(parent), np.int64)
        for level in levels:
            seeking = level
            while len(seeking):
                at = earlier[seeking]
                seeking = seeking[(player[at] != player[seeking]) & (parent[at] != at)]
                earlier[seeking] = parent[earlier[seeking]]
            weight[level] = weight[earlier[level]] * share[level]
            distinct[level] = distinct[parent[level]] + (parent[earlier[level]] == earlier[level])
        points = (np.maximum.reduceat(distinct, forest.roots).clip(1) + 1) // 2
        return Edges(levels, parent, player, earlier, weight, points)


def gauss(points: int) -> tuple[Array, Array]:
    """Where to look on the way from 0 to 1, and how much each place counts."""
    places, weights = np.polynomial.legendre.leggauss(points)
    return (places + 1) / 2, weights / 2


def shap_type(x: TensorType, *, players: Array, **attrs: Any) -> TensorType:
    (scores,) = tree_ensemble.infer([x], attrs)
    if len(x.shape) != 1 or (players.dtype, players.shape) != ("int32", x.shape):
        raise GraphError(f"needs a vector of fixed size, and a player for each element, not {x}.")
    if players.min() < 0 or players.max() >= len(players):
        raise GraphError("the players must be numbered from 0.")
    levels_of(Forest(**attrs))
    return TensorType(x.dtype, (*scores.shape, int(players.max()) + 1))


def _shap_type(x: TensorType, *, share: Array, **attrs: Any) -> TensorType:
    result = shap_type(x, **attrs)
    if (share.dtype, share.shape) != ("float64", attrs["feature"].shape):
        raise GraphError("needs a float64 share for each node.")
    return result


def _prepare(*, players: Array, share: Array, **attrs: Any) -> tuple[Forest, Edges]:
    forest = Forest(**attrs)
    return forest, Edges.of(forest, players, share)


def _shap(
    x: Array, *, players: Array, share: Array, prepared: tuple[Forest, Edges], **_: Any
) -> Array:
    forest, edges = prepared
    result = np.zeros((forest.width, int(players.max()) + 1, len(x)))
    step = max(1, _CELLS // (len(share) * int(edges.points.max()) * forest.values.shape[1]))
    for first in range(0, len(x), step):
        _credit(forest, edges, share, x[first : first + step].T, result[..., first : first + step])
    return np.moveaxis(result, -1, 0).astype(x.dtype)


def _credit(forest: Forest, edges: Edges, share: Array, x: Array, result: Array) -> None:
    """Add the values of the rows, which lie along the last axis here."""
    t, counts = (part[:, None] for part in gauss(int(edges.points.max())))
    passed = np.ones((len(share), 1, x.shape[1]), bool)
    product = np.ones((len(share), len(t), x.shape[1]))

    def state(nodes: Array) -> tuple[Array, Array]:
        """f and (o - z) / f. Where a test has failed, z cancels out of all that is needed."""
        z = edges.weight[nodes, None, None]
        f = z * (1 - t) + t
        return f, np.where(passed[nodes], (1 - z) / f, -1 / (1 - t))

    changes = []
    for level in edges.levels:
        above, earlier = edges.parent[level[::2]], edges.earlier[level]
        left = forest.passes(above[:, None], x[forest.feature[above]])
        passed[level] = passed[earlier] & np.stack([left, ~left], 1).reshape(len(level), 1, -1)
        (f, quotient), (f_before, quotient_before) = state(level), state(earlier)
        failed = edges.weight[level, None, None] * (1 - t)
        factor = np.where(passed[level], f, failed) / f_before
        factor = np.where(passed[earlier], factor, share[level, None, None])
        product[level] = product[edges.parent[level]] * factor
        changes.append(counts * (quotient - quotient_before))

    leaves = forest.values[np.where(forest.feature < 0, forest.children[:, 0], 0)]
    sums = leaves[:, :, None, None] * product[:, None]
    columns = forest.column[forest.trees, None]
    for level, change in zip(edges.levels[::-1], changes[::-1], strict=True):
        below = sums[level]
        sums[edges.parent[level[::2]]] = below[::2] + below[1::2]
        at = columns[level] + np.arange(leaves.shape[1]), edges.player[level, None]
        np.add.at(result, at, np.einsum("nkqr,nqr->nkr", below, change))


# A vector of features goes in, and [width, players] comes out.
tree_shap: Final = Primitive("tree_shap", _shap_type, _shap, prepare=_prepare)
