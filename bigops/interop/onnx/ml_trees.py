"""The tree ensembles of ai.onnx.ml, in both of its encodings, as `tree_ensemble` nodes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.adapters import AttributeAdapter, SourceNode
from bigops.interop.onnx.ml_scores import (
    TRANSFORMS,
    best,
    both_classes,
    matrix,
    second_if,
    transformed,
)
from bigops.interop.onnx.tensors import check_size
from bigops.primitives.trees import COMBINE, tree_ensemble

MAX_DEPTH: Final = 100_000
# In the order of TreeEnsemble's codes.
_MODES: Final = "BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ BRANCH_MEMBER LEAF"
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(8)


@dataclass(frozen=True)
class Trees:
    """Nodes in any order, with ONNX's modes, and weights as (leaf, target, weight) triples."""

    roots: Array
    mode: Array
    feature: Array
    threshold: Array
    missing: Array
    children: Array
    leaves: Array
    targets: Array
    weights: Array

    def apply(self, x: Value, width: int, aggregate: str = "SUM") -> Value:
        """The score of each target, in float64 if the input or the thresholds are."""
        if not len(self.roots) or ((self.targets < 0) | (self.targets >= width)).any():
            raise ModelError(f"it has no trees, or weights for targets other than its {width}")
        dtype = "float64" if "float64" in (x.dtype, self.threshold.dtype.name) else "float32"
        combine = "sum" if aggregate == "AVERAGE" else aggregate.lower()
        nodes, tree, children = self._walk()
        column, values = self._values(nodes, tree, width, combine, dtype)
        leaf = self.mode[nodes] == _LEAF
        threshold, equality, missing, swapped = (part[nodes] for part in self._tests(dtype))
        children[swapped] = children[swapped, ::-1]
        children[leaf] = np.arange(len(values))[:, None]
        feature = self.feature[nodes]
        if (~leaf & ((feature < 0) | (feature >= 2**31))).any():
            raise ModelError("a node's feature is out of range")
        scores = tree_ensemble(
            matrix(x, dtype),
            roots=np.searchsorted(tree, np.arange(len(self.roots))).astype(np.int32),
            feature=np.where(leaf, -1, feature).astype(np.int32),
            threshold=threshold,
            equality=equality,
            missing=missing,
            children=children.astype(np.int32),
            values=values,
            column=column.astype(np.int32),
            width=width,
            combine=combine,
        )
        if combine != "sum":  # A target that no leaf spoke of scores 0.
            return bo.where(scores == COMBINE[combine][1], 0, scores)
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores

    def _tests(self, dtype: str) -> tuple[Array, Array, Array, Array]:
        """Each test as <= or ==: thresholds, equality, missing, and whether the children swap."""
        threshold, mode = self.threshold.astype(dtype), self.mode
        strict, equality = np.isin(mode, (_LT, _GTE)), np.isin(mode, (_EQ, _NEQ))
        swapped = np.isin(mode, (_GTE, _GT, _NEQ))
        # A test that no number passes is the opposite of x <= inf.
        unordered, lowest = np.isnan(threshold), strict & (threshold == -np.inf)
        swapped = np.where(unordered, mode != _NEQ, swapped ^ lowest)
        with np.errstate(all="ignore"):
            threshold[strict] = np.nextafter(threshold[strict], -np.inf)
        threshold[unordered | lowest] = np.inf
        return threshold, equality & ~unordered, (self.missing | (mode == _NEQ)) ^ swapped, swapped

    def _walk(self) -> tuple[Array, Array, Array]:
        """Each tree's nodes, parents first: their old numbers, their trees and their children.

        Trees may share nodes, which are then repeated.
        """
        count, inner = len(self.mode), self.mode != _LEAF
        for numbers in (self.roots, self.children[inner]):
            if ((numbers < 0) | (numbers >= count)).any():
                raise ModelError("a tree refers to a node that is not there")
        # A key is a tree and a node. A node that is met again lower down moves there.
        levels, total = [np.arange(len(self.roots)) * count + self.roots], 0
        while len(keys := levels[-1][inner[levels[-1] % count]]):
            total += len(keys)
            if len(levels) > min(count, MAX_DEPTH) or total > max(16 * count, 1 << 22):
                raise ModelError(f"a tree has a cycle, or is more than {MAX_DEPTH:,} deep")
            levels.append(np.unique((keys - keys % count)[:, None] + self.children[keys % count]))
        met = np.concatenate(levels)[::-1]
        keys, last = np.unique(met, return_index=True)
        order = np.lexsort((-last, keys // count))
        tree, nodes = np.divmod(keys[order], count)
        below = np.where(inner[nodes, None], self.children[nodes], nodes[:, None])
        return nodes, tree, np.argsort(order)[np.searchsorted(keys, tree[:, None] * count + below)]

    def _values(
        self, nodes: Array, tree: Array, width: int, combine: str, dtype: str
    ) -> tuple[Array, Array]:
        """Each tree's first column, and a row of values for each leaf among `nodes`."""
        leaf = self.mode[nodes] == _LEAF
        nodes, tree = nodes[leaf], tree[leaf]
        low, high = np.full(len(self.mode), width - 1), np.zeros(len(self.mode), np.int64)
        np.minimum.at(low, self.leaves, self.targets)
        np.maximum.at(high, self.leaves, self.targets)
        starts = np.searchsorted(tree, np.arange(len(self.roots)))
        column = np.minimum.reduceat(low[nodes], starts)
        # Boosting gives each tree one target, and a forest gives each leaf all of them.
        single = (np.maximum.reduceat(high[nodes], starts) <= column).all()
        check_size(shape := (len(self.mode), 1 if single else width))
        function, start = COMBINE[combine]
        values = np.full(shape, start, dtype)
        function.at(values, (self.leaves, self.targets * (not single)), self.weights.astype(dtype))
        return column * single, values[nodes]


def _integers(node: SourceNode, name: str) -> Array:
    return np.array(node.attribute(name), np.int64).reshape(-1)


def floats(node: SourceNode, name: str) -> Array:
    """A list of float32, or the tensor that may stand in its place."""
    listed, tensor = node.attribute(name, []), node.attribute(f"{name}_as_tensor", None)
    return np.array(listed, np.float32) if tensor is None else tensor.reshape(-1)


def _missing(node: SourceNode, count: int) -> Array:
    return np.array(node.attribute("nodes_missing_value_tracks_true", None) or [0] * count, bool)


def _check_lengths(prefix: str, *arrays: Array) -> None:
    if len(set(map(len, arrays))) > 1:
        raise ModelError(f"its {prefix}_* attributes differ in length")


def listed_trees(prefix: str) -> AttributeAdapter:
    """The older encoding, which names a node by a tree's id and its own."""

    def adapter(node: SourceNode) -> Trees:
        names = "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
        tree, own, feature, *children = (_integers(node, f"nodes_{name}") for name in names)
        codes = {name: code for code, name in enumerate(_MODES.split()) if code != _MEMBER}
        if unknown := set(modes := node.attribute("nodes_modes")) - codes.keys():
            raise ModelError(f"the modes {sorted(unknown)} are not known")
        mode, threshold = np.array([codes[name] for name in modes]), floats(node, "nodes_values")
        missing, weights = _missing(node, len(mode)), floats(node, f"{prefix}_weights")
        _check_lengths("nodes", tree, own, feature, *children, mode, threshold, missing)
        of_tree, of_node, targets = (
            _integers(node, f"{prefix}_{name}") for name in ("treeids", "nodeids", "ids")
        )
        _check_lengths(prefix, of_tree, of_node, targets, weights)

        # Complex numbers sort as pairs do.
        ids, numbers = np.unique(tree + 1j * own, return_index=True)
        if len(ids) < len(own):
            raise ModelError("two nodes of a tree have the same id")

        def find(wanted: Array) -> Array:
            at = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
            return np.where(ids[at] == wanted, numbers[at], -1)

        if ((leaves := find(of_tree + 1j * of_node)) < 0).any():
            raise ModelError("a weight belongs to a node that is not there")
        roots = np.sort(np.unique(tree, return_index=True)[1])
        below = find(tree[:, None] + 1j * np.stack(children, 1))
        return Trees(roots, mode, feature, threshold, missing, below, leaves, targets, weights)

    return adapter


def indexed_trees(node: SourceNode) -> Trees:
    """TreeEnsemble's encoding. Its leaves are numbered after its inner nodes."""
    mode, feature = _integers(node, "nodes_modes"), _integers(node, "nodes_featureids")
    threshold, missing = node.attribute("nodes_splits").reshape(-1), _missing(node, len(mode))
    targets, weights = _integers(node, "leaf_targetids"), node.attribute("leaf_weights").reshape(-1)
    ids, to_leaf = (
        np.stack([_integers(node, f"nodes_{side}{name}") for side in ("true", "false")], 1)
        for name in ("nodeids", "leafs")
    )
    _check_lengths("nodes", mode, feature, threshold, missing, ids, to_leaf)
    _check_lengths("leaf", targets, weights)
    if (mode > _MEMBER).any() or (mode < 0).any():
        raise ModelError("a node's mode is not known")
    count, leaves = len(mode), len(mode) + np.arange(len(targets))
    inside = (ids >= 0) & (ids < np.where(to_leaf, len(leaves), count))
    children = np.where(inside, ids + count * (to_leaf != 0), -1)
    rows: list[list[Any]] = [
        *map(list, zip(mode, feature, threshold, missing, *children.T, strict=True)),
        *[[_LEAF, 0, 0, False, 0, 0]] * len(leaves),
    ]
    members = node.attribute("membership_values", np.zeros(0)).reshape(-1)
    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    for i, row in enumerate(rows[at] for at in np.flatnonzero(mode == _MEMBER)):
        # A set becomes a chain of tests for equality. Each ends in NaN, which nothing equals.
        first, *others = sets[i][:-1] if len(sets[i]) > 1 else sets[i]
        row[0], row[2] = _EQ, first
        for member in others:
            rows.append([_EQ, row[1], member, *row[3:]])
            row[-1] = len(rows) - 1
    kinds = np.int64, np.int64, threshold.dtype, bool, np.int64, np.int64
    mode, feature, threshold, missing, *below = map(np.array, zip(*rows, strict=True), kinds)
    roots, children = _integers(node, "tree_roots"), np.stack(below, 1)
    return Trees(roots, mode, feature, threshold, missing, children, leaves, targets, weights)


def _with_base(scores: Value, base: Array) -> Value:
    padded = np.pad(base, (0, (scores.shape[-1] or 0) - len(base)))
    return scores + bo.asarray(padded, scores.dtype) if len(base) else scores


def ensemble(x: Value, *, trees: Trees, width: int | None, aggregate: str, transform: str) -> Value:
    scores = trees.apply(x, width or int(trees.targets.max()) + 1, aggregate)
    return bo.cast(transformed(scores, transform), x.dtype)


def regressor(
    x: Value, *, trees: Trees, width: int | None, aggregate: str, transform: str, base: Array
) -> Value:
    if (width := width or int(trees.targets.max()) + 1) == 1:
        # ONNX Runtime then reads only a leaf's first weight, and skl2onnx writes it several times.
        leaves, at = np.unique(trees.leaves, return_index=True)
        trees = replace(trees, leaves=leaves, targets=trees.targets[at], weights=trees.weights[at])
    scores = _with_base(trees.apply(x, width, aggregate), base)
    return bo.cast(transformed(scores, transform), "float32")


def classifier(
    x: Value, *, trees: Trees, labels: Array, transform: str, base: Array
) -> tuple[Value, Value]:
    scored = np.unique(trees.targets)
    if len(labels) != 2 or len(scored) != 1:
        scores = _with_base(trees.apply(x, len(labels)), base)
        return best(labels, scores), bo.cast(TRANSFORMS[transform](scores), "float32")
    # One score for two classes: a probability if no weight is negative, and else a margin.
    margin = transform == "LOGISTIC" or bool((trees.weights < 0).any())
    lone = scored[0] == 0 and len(base) < 2
    scores = _with_base(trees.apply(x, 1 if lone else 2), base * (np.arange(len(base)) == scored))
    label = second_if(labels, scores[:, int(scored[0])] > (0 if margin else 0.5))
    scores = both_classes(scores, transform, margin) if lone else TRANSFORMS[transform](scores)
    return label, bo.cast(scores, "float32")
