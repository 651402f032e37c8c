"""Exact Shapley values of a tree ensemble, where unknown features come from a background row.

The attributes are those of `tree_ensemble`, `players` as in `tree_shap`, and:

background: [rows, features], of the operand's dtype. The values are the mean over these rows.

A row and a background row walk a tree together. Where they part at a new player, the walk goes both
ways: that player is known on the row's side, and unknown on the other. A leaf that needs a known
and b unknown players gives each known one leaf * w[a - 1, b], and takes leaf * w[a, b - 1] from
each unknown one, where w[a, b] = a! b! / (a + b + 1)!.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Primitive
from bigops.core.types import Array, TensorType
from bigops.primitives.trees.ensemble import Forest
from bigops.primitives.trees.tree_shap import levels_of, shap_type

_WALKS: Final = 1 << 12  # Pairs of a row and a background row that NumPy follows at once.


def shapley_weights(forest: Forest) -> Array:
    """The table w, as far as the deepest leaf needs it."""
    counts = np.arange(len(levels_of(forest)[0]) + 1)
    steps = counts / (counts[:, None] + counts + 1)
    steps[:, 0] = 1 / (counts + 1)
    return steps.cumprod(1)


def _type(x: TensorType, *, background: Array, **attrs: Any) -> TensorType:
    result = shap_type(x, **attrs)
    if (background.dtype, background.shape[1:]) != (x.dtype, x.shape) or not len(background):
        raise GraphError(f"needs at least one background row, each of them {x}.")
    return result


def _prepare(*, players: Array, background: Array, **attrs: Any) -> tuple[Forest, Array]:
    forest = Forest(**attrs)
    return forest, shapley_weights(forest)


def _shap(
    x: Array, *, players: Array, background: Array, prepared: tuple[Forest, Array], **_: Any
) -> Array:
    (forest, weights), pairs = prepared, len(x) * len(background)
    result = np.zeros((len(x), forest.width, int(players.max()) + 1))
    for root, column in zip(forest.roots, forest.column, strict=True):
        credit = result[:, column : column + forest.values.shape[1]].transpose(0, 2, 1)
        for first in range(0, pairs, _WALKS):
            row, other = np.divmod(np.arange(first, min(first + _WALKS, pairs)), len(background))
            # A walk's path has the player at each parting: its number + 1, negative if unknown.
            at, path = np.full(len(row), root), np.zeros((len(row), 0), np.int32)
            while len(at):
                ended = forest.feature[at] < 0
                leaves = forest.values[forest.children[at[ended], 0]]
                _credit(credit, row[ended], path[ended], leaves, weights)
                row, other, at, path = (part[~ended] for part in (row, other, at, path))
                feature = forest.feature[at]
                player = players[feature, None] + 1
                own, others = (
                    forest.children[at, 1 - forest.passes(at, found)]
                    for found in (x[row, feature], background[other, feature])
                )
                known, unknown = (path == player).any(1), (path == -player).any(1)
                parts = (own != others) & ~known & ~unknown
                at = np.r_[np.where(unknown, others, own), others[parts]]
                row, other = np.r_[row, row[parts]], np.r_[other, other[parts]]
                path = np.r_[
                    np.c_[path, player * parts[:, None]], np.c_[path[parts], -player[parts]]
                ]
    return (result / len(background)).astype(x.dtype)


def _credit(credit: Array, row: Array, path: Array, leaves: Array, weights: Array) -> None:
    """Share out the leaves that some walks have reached, into [rows, players, k]."""
    walk, step = np.nonzero(path)
    player, known, unknown = path[walk, step], (path > 0).sum(1)[walk], (path < 0).sum(1)[walk]
    share = np.sign(player) * weights[known - (player > 0), unknown - (player < 0)]
    np.add.at(credit, (row[walk], abs(player) - 1), share[:, None] * leaves[walk])


# A vector of features goes in, and [width, players] comes out.
interventional_shap: Final = Primitive("interventional_shap", _type, _shap, prepare=_prepare)
