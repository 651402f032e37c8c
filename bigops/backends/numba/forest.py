"""A tree ensemble, laid out for a walk without branches.

Floats become integer keys in the same order. NaN gets the key after the largest, which wraps around
to just before the smallest, so every test is whether a key lies in one range on that circle.

A slot is one node as four words: its feature, the range's start, the range's span, and the slot to
go to if the key is inside. Otherwise the walk goes to the slot after that one. A leaf spans all
keys and points to itself, and its start is its row of values. Slot t is the root of tree t.

Slots are addressed in words, and a feature by its place among the interleaved keys of eight rows.

A feature that is tested against sets has a second key, placed after all the others: 0 for NaN, and
else one more than the category. Such a slot's start and span are a stretch of a table that says
whether each key fails. Its last entry stands for all the larger keys.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from bigops.backends.numba.kernels import kernel_for, module_text
from bigops.backends.numba.runners import Launch, Results
from bigops.core.function import Function
from bigops.core.types import Array
from bigops.primitives.trees.ensemble import COMBINE, Forest, ranks

_SHALLOW: Final = 8  # Up to this depth, walking on at a leaf is quicker than looking for it.
_MOST_ENTRIES: Final = 1 << 29  # Of the table of sets.


def _set_table(forest: Forest) -> tuple[Array, Array, Array, Array] | None:
    """The nodes that test a set, their starts and spans, and the table, unless it is too large."""
    entries = [np.ones(1, bool)]
    if forest.sets is None or forest.members is None:
        return np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), entries[0]
    nodes = np.flatnonzero((forest.sets[:, 1] > 0) & (forest.feature >= 0))
    tests = np.column_stack([forest.sets[nodes], forest.missing[nodes]]).astype(np.int64)
    distinct, which = np.unique(tests, axis=0, return_inverse=True)
    sizes = distinct[:, 1] + 2
    if sizes.sum() > _MOST_ENTRIES:
        return None
    for start, count, missing in distinct.tolist():
        entries += [np.array([not missing]), ~forest.members[start : start + count], entries[0]]
    starts = (1 + np.cumsum(sizes) - sizes)[which.reshape(-1)]
    return nodes, starts, tests[:, 1] + 1, np.concatenate(entries)


def _tables(forest: Forest, of_set: Array, starts: Array, spans: Array) -> tuple[Array, ...]:
    """The features in use as numbers and as categories, the slots, and each tree's depth.

    A depth is negative if the tree goes on.
    """
    keys = ranks(forest.threshold).view(f"u{forest.threshold.itemsize}")
    ones = np.iinfo(keys.dtype).max
    nan, smallest = np.array([ones >> 1, (ones >> 1) + 1], keys.dtype)
    start = np.where(forest.equality, keys, np.where(forest.missing, nan, smallest))
    feature, children, span = forest.feature, forest.children.astype(np.int64), keys - start
    plain = feature >= 0
    start[of_set], span[of_set], plain[of_set] = starts, spans, False

    # "Equal or missing" is two ranges, so a failed test for equality leads to one for NaN.
    both = np.flatnonzero(forest.equality & forest.missing & plain)
    feature, children = np.append(feature, feature[both]), np.vstack([children, children[both]])
    children[both, 1] = len(keys) + np.arange(len(both))
    start = np.append(start, np.full(len(both), nan))
    span = np.append(span, np.zeros(len(both), keys.dtype))

    inner, coded = feature >= 0, np.unique(feature[of_set])
    used = np.unique(forest.feature[plain]) if plain.any() else np.zeros(1, np.int32)
    place = np.searchsorted(used, feature)
    place[of_set] = len(used) + np.searchsorted(coded, feature[of_set])
    nodes = np.concatenate([forest.roots, children[inner].reshape(-1)])
    pair = len(forest.roots) + 2 * (np.cumsum(inner) - 1)
    slots = np.empty((len(nodes), 4), keys.dtype)
    slots[:, 0] = 8 * place[nodes]
    slots[:, 1] = np.where(inner, start, children[:, 0].astype(keys.dtype))[nodes]
    slots[:, 2] = np.where(inner, span, keys.dtype.type(ones))[nodes]
    slots[:, 3] = 4 * np.where(inner[nodes], pair[nodes], np.arange(len(nodes)))

    height, below = np.zeros(len(feature), np.int8), children[inner].T
    for _ in range(_SHALLOW + 1):
        height[inner] = 1 + np.maximum(*height[below])
    depth = height[forest.roots]
    return used, coded, slots, np.where(depth > _SHALLOW, -_SHALLOW // 2, depth).astype(np.int32)


def plan_forest(
    function: Function, operands: Sequence[tuple[tuple[int, ...], bool]]
) -> Launch | None:
    """The Launcher of a function that is one `tree_ensemble` node."""
    ((shape, _),), (node,) = operands, function.nodes
    forest, dtype = Forest(**node.attrs), node.outputs[0].dtype
    if shape[-1] < max(1, forest.features) or not (sets := _set_table(forest)):
        return None
    start = np.full(forest.width, COMBINE[forest.combine][1], dtype)
    arrays = *_tables(forest, *sets[:3]), sets[3], forest.column, forest.values, start
    tables = list(map(np.ascontiguousarray, arrays))
    mode = list(COMBINE).index(forest.combine)

    def call(kernel: Callable[..., Any], rows: int, arrays: Sequence[Array]) -> Results:
        (x,) = arrays
        scores = kernel(np.ascontiguousarray(x, dtype).reshape(-1, shape[-1]), *tables, mode)
        return [scores.reshape(*x.shape[:-1], forest.width)]

    signature = (dtype, 2), *((t.dtype.name, t.ndim) for t in tables), ("int64", None)
    source = f"{module_text('forest_kernel')}\nSETS = {len(sets[0]) > 0}\n"
    return Launch(kernel_for(source, signature), call)
