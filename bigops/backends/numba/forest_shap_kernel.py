"""The compiled walk for Shapley values. `forest_shap` makes the tables that it reads.

Every row visits every node, so a block of rows walks together, one to each lane of a vector.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit
from numpy import int64

from bigops.backends.numba.scalars import load, select, store

LANES = 64
# The columns of the table of nodes.
FEATURE, CHILDREN, START, COUNT, EQUALITY, MISSING, PLAYER, EARLIER = 0, 1, 3, 4, 5, 6, 7, 8


@njit(forceinline=True)
def _test(nodes: Any, at: int, limit: float, members: Any, block: Any, left: Any, to: int) -> None:
    """Note for each row whether it goes left."""
    first, start, count = nodes[at, FEATURE] * LANES, nodes[at, START], nodes[at, COUNT]
    unequal, missing = nodes[at, EQUALITY] == 0, nodes[at, MISSING] != 0
    if count:
        for r in range(LANES):
            found = load(block, 0, first + r)
            inside = (found >= 0) & (found < count)
            member = load(members, 1, start + int64(select(inside, found, 0.0)))
            store(left, 2, to + r, (inside & member) | ((found != found) & missing))
    else:
        for r in range(LANES):
            found = load(block, 0, first + r)
            passes = (found == limit) | ((found < limit) & unequal)
            store(left, 2, to + r, passes | ((found != found) & missing))


def kernel(
    x: Any, trees: Any, nodes: Any, reals: Any, members: Any, values: Any, rules: Any, sizes: Any
) -> Any:
    (rows, size), k, most = x.shape, values.shape[1], rules.shape[2]
    depths, width, players = sizes[0], sizes[1], sizes[2]
    result = np.empty((rows, width, players), x.dtype)
    block, credit = np.zeros(size * LANES), np.empty(width * players * LANES)
    # These have an entry for each depth of the path that is being walked.
    path, done = np.empty(depths, np.int64), np.empty(depths, np.int64)
    left, passed = np.empty(depths * LANES, np.int64), np.full(depths * LANES, 2, np.int64)
    product, sums = np.ones(depths * most * LANES), np.empty(depths * k * most * LANES)
    changes = np.empty((depths, most, 2))
    for first in range(0, rows, LANES):
        count = min(LANES, rows - first)
        for r in range(count):
            for j in range(size):
                store(block, 0, j * LANES + r, load(x, 3, (first + r) * size + j))
        for i in range(len(credit)):
            store(credit, 4, i, 0.0)
        for tree in range(len(trees)):
            points, depth, path[0], done[0] = trees[tree, 2], 0, trees[tree, 0], 0
            while depth >= 0:
                at, side = path[depth], done[depth]
                inner, above = nodes[at, FEATURE] >= 0, depth * LANES
                if inner and side < 2:
                    if side == 0:
                        _test(nodes, at, reals[at, 0], members, block, left, above)
                        for i in range(k * points * LANES):
                            store(sums, 5, above * k * points + i, 0.0)
                    at, done[depth] = nodes[at, CHILDREN + side], side + 1
                    depth += 1
                    path[depth], done[depth] = at, 0
                    here, earlier = depth * LANES, nodes[at, EARLIER] * LANES
                    # 2 if the row passes all the player's tests, 1 if all but this, and else 0.
                    for r in range(LANES):
                        now = 1 + (load(left, 2, above + r) ^ side)
                        store(passed, 6, here + r, select(load(passed, 6, earlier + r) > 1, now, 0))
                    share, z, z_before = reals[at, 1], reals[at, 2], reals[at, 3]
                    for q in range(points):
                        t, counts = rules[0, points, q], rules[1, points, q]
                        f, inverse = z * (1 - t) + t, 1 / (z_before * (1 - t) + t)
                        changes[depth, q, 0] = counts * ((1 - z) / f - (1 - z_before) * inverse)
                        changes[depth, q, 1] = counts * (-1 / (1 - t) - (1 - z_before) * inverse)
                        kept, lost = f * inverse, z * (1 - t) * inverse
                        source, target = above * most + q * LANES, here * most + q * LANES
                        for r in range(LANES):
                            state = load(passed, 6, here + r)
                            factor = select(state > 1, kept, select(state > 0, lost, share))
                            store(product, 7, target + r, load(product, 7, source + r) * factor)
                    continue
                depth -= 1
                for j in range(k * (depth >= 0)):
                    to = ((trees[tree, 1] + j) * players + nodes[at, PLAYER]) * LANES
                    leaf = 1.0 if inner else values[nodes[at, CHILDREN], j]
                    for q in range(points):
                        target = ((depth * k + j) * points + q) * LANES
                        own, source = target + k * points * LANES, above * most + q * LANES
                        kept, lost = changes[depth + 1, q, 0], changes[depth + 1, q, 1]
                        if not inner:
                            for r in range(LANES):
                                store(sums, 5, own + r, leaf * load(product, 7, source + r))
                        for r in range(LANES):
                            below, state = load(sums, 5, own + r), load(passed, 6, above + r)
                            change = select(state > 1, kept, select(state > 0, lost, 0.0))
                            store(credit, 4, to + r, load(credit, 4, to + r) + below * change)
                            store(sums, 5, target + r, load(sums, 5, target + r) + below)
        for r in range(count):
            for j in range(width * players):
                store(result, 8, (first + r) * width * players + j, load(credit, 4, j * LANES + r))
    return result
