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
    strict, equality: whether the test is ``<``, or ``==``, instead.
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
    missing_left: Array | bool = False
    strict: Array | bool = False
    equality: Array | bool = False
    categories: Mapping[int, Any] = field(default_factory=dict)
    cover: Array | None = None
    column: Array | int = 0
    roots: Array | int = 0


def tree_scores(
    features: Value | Sequence[Value],
    trees: Sequence[Tree],
    width: int,
    dtype: str,
    combine: str = "sum",
) -> Value:
    """`width` scores, each the sum of its trees' leaves, in `dtype`.

    `features` is a vector, or a list of scalars and vectors that lie end to end. Those that no tree
    tests are left out, so that their columns are never read. The rest are cast to `dtype`, and
    then take the side that an exact comparison with the threshold gives.
    """
    if not trees:
        raise ModelError("it has no trees")
    sizes = [len(tree.left) for tree in trees]
    offsets = np.cumsum(sizes) - sizes
    roots, column, left, right = _structure(trees, offsets)
    nodes, tree, children = parents_first(roots, np.stack([left, right], 1), left >= 0)
    inner = left[nodes] >= 0

    def select_field(name: str, kind: Any) -> Array:
        return _join_field(trees, name, kind)[nodes]

    feature = select_field("feature", np.int64)
    x, places = _read(features, feature[inner], dtype)
    feature[inner], feature[~inner] = places, -1

    sets, members = _sets(trees, offsets, len(left))
    sets = sets[nodes] * inner[:, None]
    plain = inner & (sets[:, 1] == 0)
    equality, missing = select_field("equality", bool) & plain, select_field("missing_left", bool)
    given = np.where(plain, select_field("threshold", np.float64), 0)
    threshold, never = _at_most(given, select_field("strict", bool) & plain & ~equality, dtype)
    # A test that no number passes is the opposite of x <= inf.
    never |= equality & (threshold != given)
    threshold[never], equality[never], children[never] = np.inf, False, children[never, ::-1]

    values = np.concatenate([np.reshape(t.value, (len(t.left), -1)) for t in trees])[nodes[~inner]]
    children[~inner] = np.arange(len(values))[:, None]
    optional = {"sets": sets.astype(np.int32), "members": members} if sets.any() else {}
    if all(tree.cover is not None for tree in trees):
        optional["cover"] = select_field("cover", np.float64)
    return tree_ensemble(
        x,
        roots=np.searchsorted(tree, np.arange(len(roots))).astype(np.int32),
        feature=feature.astype(np.int32),
        threshold=threshold,
        equality=equality,
        missing=missing ^ never,
        children=children.astype(np.int32),
        values=values.astype(dtype),
        column=column.clip(-1, width).astype(np.int32),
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


def _structure(trees: Sequence[Tree], offsets: Array) -> tuple[Array, Array, Array, Array]:
    """The roots, their columns, and the left and right children, numbered through all the trees."""
    left, right = _join_field(trees, "left", np.int64), _join_field(trees, "right", np.int64)
    sizes = np.diff(offsets, append=len(left))
    size, offset = np.repeat(sizes, sizes), np.repeat(offsets, sizes)
    if not sizes.all() or ((left >= 0) & ((left >= size) | (right < 0) | (right >= size))).any():
        raise ModelError("a tree refers to a node that is not there")
    roots = [np.atleast_1d(t.roots) + first for t, first in zip(trees, offsets, strict=True)]
    columns = [np.full(len(own), t.column) for t, own in zip(trees, roots, strict=True)]
    left = np.where(left < 0, -1, left + offset)
    return np.concatenate(roots), np.concatenate(columns), left, right + offset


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


def _read(features: Value | Sequence[Value], tested: Array, dtype: str) -> tuple[Value, Array]:
    """The vector of the features that are tested, and where each of `tested` lies in it."""
    parts = [features] if isinstance(features, Value) else list(features)
    sizes = [part.shape[-1] if part.ndim else 1 for part in parts]
    total = 2**31 if None in sizes else sum(filter(None, sizes))
    if ((tested < 0) | (tested >= total)).any():
        raise ModelError("a node's feature is out of range")
    if None in sizes:
        (ragged,) = parts
        return fn.cast(ragged, dtype), tested
    used = np.unique(tested) if len(tested) else np.zeros(1, np.int64)
    kept, first = [], 0
    for part, size in zip(parts, (size or 0 for size in sizes), strict=True):
        low, high = np.searchsorted(used, [first, first + size])
        if low < high:
            some = part if high - low == size else fn.take(part, used[low:high] - first, -1)
            kept.append(fn.cast(some, dtype))
        first += size
    vectors = [part if part.ndim else part[None] for part in kept]
    return fn.concat(vectors, -1) if len(kept) > 1 else vectors[0], np.searchsorted(used, tested)


def _at_most(threshold: Array, strict: Array, dtype: str) -> tuple[Array, Array]:
    """The largest number of `dtype` that passes each test, and whether there is none."""
    with np.errstate(all="ignore"):
        rounded = threshold.astype(dtype)
        over = (rounded > threshold) | (strict & (rounded == threshold))
        rounded[over] = np.nextafter(rounded[over], rounded.dtype.type(-np.inf))
    return rounded, np.isnan(threshold) | (strict & (threshold == -np.inf))


def _sets(trees: Sequence[Tree], offsets: Array, count: int) -> tuple[Array, Array]:
    """Each node's start and count among the members. Equal sets are stored once."""
    sets, total = np.zeros((count, 2), np.int64), 0
    stored: dict[bytes, tuple[int, int]] = {}
    entries = [np.zeros(0, np.int64)]
    for tree, offset in zip(trees, offsets.tolist(), strict=True):
        for node, listed in tree.categories.items():
            codes = np.asarray(listed, np.int64)
            if not 0 <= node < len(tree.left) or codes.min(initial=0) < 0:
                raise ModelError("a set of categories has a negative member, or has no node")
            if (key := codes.tobytes()) not in stored:
                stored[key] = total, int(codes.max(initial=0)) + 1
                entries.append(total + codes)
                total += stored[key][1]
                if total > MAX_MEMBERS:
                    raise ModelError(
                        f"its sets of categories span more than {MAX_MEMBERS:,} numbers in all. "
                        "Number the categories from 0, and train it again"
                    )
            sets[offset + node] = stored[key]
    members = np.zeros(total, bool)
    members[np.concatenate(entries)] = True
    return sets, members
