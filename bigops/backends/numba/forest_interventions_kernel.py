"""The compiled walk for interventional SHAP. `forest_shap` makes its tables."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

# The columns of the table of nodes.
FEATURE, CHILDREN, START, COUNT, EQUALITY, MISSING, PLAYER = 0, 1, 3, 4, 5, 6, 7


@njit(forceinline=True)
def _child(nodes: Any, at: int, limit: float, members: Any, found: float) -> Any:
    if found != found:
        passes = nodes[at, MISSING] != 0
    elif nodes[at, COUNT]:
        passes = 0 <= found < nodes[at, COUNT] and members[nodes[at, START] + int(found)]
    else:
        passes = (found == limit) | ((found < limit) & (nodes[at, EQUALITY] == 0))
    return nodes[at, CHILDREN + 1 - passes]


def kernel(
    x: Any,
    background: Any,
    trees: Any,
    nodes: Any,
    limits: Any,
    members: Any,
    values: Any,
    weights: Any,
    shape: Any,
) -> Any:
    result = np.zeros((len(x), shape[0], shape[1]))
    state = np.zeros(shape[1], np.int8)  # 1 for a known player, and -1 for an unknown one.
    # For each parting on the way: its player, and where the background row goes.
    path, waiting = np.empty(len(weights), np.int32), np.empty(len(weights), np.int32)
    for tree in range(len(trees)):
        for row in range(len(x)):
            for other in range(len(background)):
                at, partings, known = trees[tree, 0], 0, 0
                while at >= 0:
                    feature = nodes[at, FEATURE]
                    if feature >= 0:
                        own = _child(nodes, at, limits[at], members, x[row, feature])
                        others = _child(nodes, at, limits[at], members, background[other, feature])
                        player = nodes[at, PLAYER]
                        if own != others and not state[player]:
                            state[player], path[partings], waiting[partings] = 1, player, others
                            partings, known = partings + 1, known + 1
                        at = others if state[player] < 0 else own
                        continue
                    unknown = partings - known
                    gain, loss = weights[known - 1, unknown], -weights[known, unknown - 1]
                    for j in range(values.shape[1]):
                        leaf, column = values[nodes[at, CHILDREN], j], trees[tree, 1] + j
                        for i in range(partings):
                            share = gain if state[path[i]] > 0 else loss
                            result[row, column, path[i]] += share * leaf
                    while partings and state[path[partings - 1]] < 0:
                        state[path[partings - 1]], partings = 0, partings - 1
                    at = -1
                    if partings:
                        state[path[partings - 1]], at, known = -1, waiting[partings - 1], known - 1
    return result / len(background)
