"""The one builder of tree ensembles, which every importer calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.primitives.trees.ensemble import tree_ensemble

MAX_DEPTH: Final = 100_000
MAX_MEMBERS: Final = 1 << 28  # The largest categories of all distinct sets, added up.


@dataclass(frozen=True)
class Tree:
    """A decision tree as arrays with an entry for each node, in any order. Node 0 is the root.

    left, right: a node's children. `left` is negative at a leaf.
    feature, threshold: a row goes left when ``x[feature] <= threshold``.
    value: [nodes] or [nodes, k]. Only the leaves' are read.
    missing_left: whether NaN goes left.
    strict, equality: whether the test is ``<``, or ``==``, instead. One flag may stand for all.
    categories: for each node that tests a set instead, the whole numbers from 0 that go left.
    cover: the weight of the training rows that reached each node, for `bo.attributions`.
    column: the first of the k scores that the leaves go to.
    roots: for several trees in one set of arrays. `column` may then have an entry for each.
    """

    left: Array
    right: Array
    feature: Array
    threshold: Array
    value: Array
    missing_left: Any = False
    strict: Any = False
    equality: Any = False
    categories: Mapping[int, Any] = field(default_factory=dict)
    cover: Array | None = None
    column: Any = 0
    roots: Any = 0


def tree_scores(
    features: Value, trees: Sequence[Tree], width: int, dtype: str, combine: str = "sum"
) -> Value:
    """`width` scores, each the sum of its trees' leaves, in `dtype`.

    The `features` that no tree tests are left out, so that their columns are never read. The rest
    are cast to `dtype`, and then take the side that an exact comparison with the threshold gives.
    """
    whole = join_trees(trees)
    below = np.stack([whole.left, whole.right], 1)
    nodes, tree, children = parents_first(whole.roots, below, whole.left >= 0)
    inner, feature = whole.left[nodes] >= 0, whole.feature[nodes]
    x, places = _keep_tested(features, feature[inner], dtype)
    feature[inner], feature[~inner] = places, -1
    sets, members = _sets(whole)
    sets = sets[nodes] * inner[:, None]
    plain = inner & (sets[:, 1] == 0)
    equality, given = whole.equality[nodes] & plain, np.where(plain, whole.threshold[nodes], 0)
    threshold, never = _at_most(given, whole.strict[nodes] & plain & ~equality, dtype)
    # A test that no number passes is the opposite of x <= inf.
    never |= equality & (threshold != given)
    threshold[never], equality[never], children[never] = np.inf, False, children[never, ::-1]
    values = whole.value[nodes[~inner]]
    children[~inner] = np.arange(len(values))[:, None]
    optional = {"sets": sets.astype(np.int32), "members": members} if sets.any() else {}
    if whole.cover is not None:
        optional["cover"] = whole.cover[nodes]
    return tree_ensemble(
        x,
        roots=np.searchsorted(tree, np.arange(len(whole.roots))).astype(np.int32),
        feature=feature.astype(np.int32),
        threshold=threshold,
        equality=equality,
        missing=whole.missing_left[nodes] ^ never,
        children=children.astype(np.int32),
        values=values.astype(dtype),
        column=whole.column.clip(-1, width).astype(np.int32),
        width=width,
        combine=combine,
        **optional,
    )


def _join_field(trees: Sequence[Tree], name: str, kind: Any) -> Array:
    """One field of all the trees' nodes. A single value stands for each node of its tree."""
    parts = []
    for tree in trees:
        part = np.asarray(getattr(tree, name), kind)
        if part.shape not in ((), (len(tree.left),)):
            raise ModelError(f"a tree has {len(tree.left)} nodes, but {len(part)} of {name!r}")
        parts.append(part if part.ndim else np.full(len(tree.left), part))
    return np.concatenate(parts)


def join_trees(trees: Sequence[Tree]) -> Tree:
    """The trees in one new set of arrays, with a flag for each node and a column for each root."""
    if not trees:
        raise ModelError("it has no trees")
    left, right = _join_field(trees, "left", np.int64), _join_field(trees, "right", np.int64)
    sizes = np.array([len(tree.left) for tree in trees])
    offsets = np.cumsum(sizes) - sizes
    size, offset = np.repeat(sizes, sizes), np.repeat(offsets, sizes)
    dangling = ((left >= 0) & ((left >= size) | (right < 0) | (right >= size))).any()
    stray = any(not 0 <= node < len(tree.left) for tree in trees for node in tree.categories)
    if dangling or stray or not sizes.all():
        raise ModelError("a tree refers to a node that is not there")
    placed = list(zip(trees, offsets.tolist(), strict=True))
    has_cover = all(tree.cover is not None for tree in trees)
    return Tree(
        left=np.where(left < 0, -1, left + offset),
        right=right + offset,
        feature=_join_field(trees, "feature", np.int64),
        threshold=_join_field(trees, "threshold", np.float64),
        value=np.concatenate([np.reshape(tree.value, (len(tree.left), -1)) for tree in trees]),
        missing_left=_join_field(trees, "missing_left", bool),
        strict=_join_field(trees, "strict", bool),
        equality=_join_field(trees, "equality", bool),
        categories={first + at: own for t, first in placed for at, own in t.categories.items()},
        cover=_join_field(trees, "cover", np.float64) if has_cover else None,
        column=np.concatenate([np.full(np.size(tree.roots), tree.column) for tree in trees]),
        roots=np.concatenate([np.atleast_1d(tree.roots) + first for tree, first in placed]),
    )


def parents_first(roots: Array, children: Array, inner: Array) -> tuple[Array, Array, Array]:
    """Each tree's nodes, parents first: their old numbers, their trees and their children.

    Trees may share nodes, which are then repeated. Nodes that no root leads to are dropped.
    """
    count, below = len(inner), children[inner]
    for numbers in (roots, below):
        if ((numbers < 0) | (numbers >= count)).any():
            raise ModelError("a tree refers to a node that is not there")
    nodes = np.arange(count)
    if (np.diff(roots) > 0).all() and (
        np.bincount(np.append(roots, below), None, count) == 1
    ).all():
        tree = np.searchsorted(roots, nodes, "right") - 1
        if ((below > nodes[inner, None]) & (tree[below] == tree[inner, None])).all():
            return nodes, tree, np.where(inner[:, None], children, nodes[:, None])
    # A key is a tree and a node. A node that is met again lower down moves there.
    levels, total = [np.arange(len(roots)) * count + roots], 0
    while len(keys := levels[-1][inner[levels[-1] % count]]):
        total += len(keys)
        if len(levels) > min(count, MAX_DEPTH) or total > max(16 * count, 1 << 22):
            raise ModelError(f"a tree has a cycle, or is more than {MAX_DEPTH:,} deep")
        levels.append(np.unique((keys - keys % count)[:, None] + children[keys % count]))
    keys, last = np.unique(np.concatenate(levels)[::-1], return_index=True)
    order = np.lexsort((-last, keys // count))
    tree, nodes = np.divmod(keys[order], count)
    below = np.where(inner[nodes, None], children[nodes], nodes[:, None])
    return nodes, tree, np.argsort(order)[np.searchsorted(keys, tree[:, None] * count + below)]


def _keep_tested(x: Value, tested: Array, dtype: str) -> tuple[Value, Array]:
    """The vector of the features that are tested, and where each of `tested` lies in it."""
    size = x.shape[-1]
    if ((tested < 0) | (tested >= (2**31 if size is None else size))).any():
        raise ModelError("a node's feature is out of range")
    if size is None:
        return fn.cast(x, dtype), tested
    used = np.unique(tested) if len(tested) else np.zeros(1, np.int64)
    kept = x if len(used) == size else fn.take(x, used, -1)
    return fn.cast(kept, dtype), np.searchsorted(used, tested)


def _at_most(threshold: Array, strict: Array, dtype: str) -> tuple[Array, Array]:
    """The largest number of `dtype` that passes each test, and whether there is none."""
    with np.errstate(all="ignore"):
        rounded = threshold.astype(dtype)
        over = (rounded > threshold) | (strict & (rounded == threshold))
        rounded[over] = np.nextafter(rounded[over], rounded.dtype.type(-np.inf))
    return rounded, np.isnan(threshold) | (strict & (threshold == -np.inf))


def _sets(tree: Tree) -> tuple[Array, Array]:
    """Each node's start and count among the members. Equal sets are stored once."""
    sets, total = np.zeros((len(tree.left), 2), np.int64), 0
    stored: dict[bytes, tuple[int, int]] = {}
    entries = [np.zeros(0, np.int64)]
    for node, listed in tree.categories.items():
        codes = np.asarray(listed, np.int64)
        if codes.min(initial=0) < 0:
            raise ModelError("a set of categories has a negative member")
        if (key := codes.tobytes()) not in stored:
            stored[key] = total, int(codes.max(initial=0)) + 1
            entries.append(total + codes)
            total += stored[key][1]
            if total > MAX_MEMBERS:
                raise ModelError(
                    f"its sets of categories span more than {MAX_MEMBERS:,} numbers in all. "
                    "Number the categories from 0, and train it again"
                )
        sets[node] = stored[key]
    members = np.zeros(total, bool)
    members[np.concatenate(entries)] = True
    return sets, members
