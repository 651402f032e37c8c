"""The tree ensembles of ai.onnx.ml, in both of its encodings, as `tree_ensemble` nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.adapters import AttributeAdapter, SourceNode
from bigops.interop.classical.trees import Tree, parents_first, tree_scores
from bigops.interop.onnx.ml_scores import (
    TRANSFORMS,
    best,
    both_classes,
    matrix,
    second_if,
    transform_scores,
)
from bigops.interop.onnx.tensors import check_size
from bigops.primitives.trees.ensemble import COMBINE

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
    members: Mapping[int, Array] = field(default_factory=dict)

    def apply(self, x: Value, width: int, aggregate: str = "SUM") -> Value:
        """The score of each target, in float64 if the input or the thresholds are."""
        if not len(self.roots) or ((self.targets < 0) | (self.targets >= width)).any():
            raise ModelError(f"it has no trees, or weights for targets other than its {width}")
        dtype = "float64" if "float64" in (x.dtype, self.threshold.dtype.name) else "float32"
        combine = "sum" if aggregate == "AVERAGE" else aggregate.lower()
        nodes, tree, children = parents_first(self.roots, self.children, self.mode != _LEAF)
        column, values = self._values(nodes, tree, width, combine, dtype)
        parts, feature, categories = self._add_set_codes(matrix(x, dtype))
        mode = self.mode[nodes]
        swapped = np.isin(mode, (_GTE, _GT, _NEQ))
        children[swapped] = children[swapped, ::-1]
        # Nothing is greater than NaN either, so such a test fails whichever way it is put.
        unordered = np.isnan(self.threshold[nodes]) & np.isin(mode, (_GTE, _GT))
        whole = Tree(
            left=np.where(mode == _LEAF, -1, children[:, 0]),
            right=children[:, 1],
            feature=feature[nodes],
            threshold=np.where(unordered, np.inf, self.threshold[nodes]),
            value=values,
            missing_left=(self.missing[nodes] | (mode == _NEQ)) ^ swapped,
            strict=np.isin(mode, (_LT, _GTE)) & ~unordered,
            equality=np.isin(mode, (_EQ, _NEQ)),
            categories={
                at: categories[nodes[at]] for at in np.flatnonzero(mode == _MEMBER).tolist()
            },
            column=column,
            roots=np.searchsorted(tree, np.arange(len(self.roots))),
        )
        scores = tree_scores(parts, [whole], width, dtype, combine)
        if combine != "sum":  # A target that no leaf spoke of scores 0.
            return fn.where(scores == COMBINE[combine][1], 0, scores)
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores

    def _add_set_codes(self, x: Value) -> tuple[Value, Array, dict[int, Array]]:
        """`x` after a column of codes for each feature with sets, and the nodes' tests on that.

        A set may hold any floats, and a code is a float's place among those of its feature.
        """
        coded = np.unique(self.feature[self.mode == _MEMBER])
        feature = np.where(self.feature < 0, -1, self.feature + len(coded))
        codes, categories = [], dict[int, Array]()
        for place, tested in enumerate(coded.tolist()):
            nodes = np.flatnonzero((self.mode == _MEMBER) & (self.feature == tested)).tolist()
            keys = np.unique(np.concatenate([self.members[at] for at in nodes]))
            known, numbers = (
                np.append(part, np.nan).astype(x.dtype) for part in (keys, range(len(keys)))
            )
            codes.append(fn.lookup(fn.take(x, [tested], -1), known, numbers, -1))
            feature[nodes] = place if tested >= 0 else -1
            categories |= {at: np.searchsorted(keys, self.members[at]) for at in nodes}
        return fn.concat([*codes, x], -1) if codes else x, feature, categories

    def _values(
        self, nodes: Array, tree: Array, width: int, combine: str, dtype: str
    ) -> tuple[Array, Array]:
        """Each tree's first column, and a row of values for each of `nodes`."""
        leaf = self.mode[nodes] == _LEAF
        leaves, tree = nodes[leaf], tree[leaf]
        low, high = np.full(len(self.mode), width - 1), np.zeros(len(self.mode), np.int64)
        np.minimum.at(low, self.leaves, self.targets)
        np.maximum.at(high, self.leaves, self.targets)
        starts = np.searchsorted(tree, np.arange(len(self.roots)))
        column = np.minimum.reduceat(low[leaves], starts)
        # Boosting gives each tree one target, and a forest gives each leaf all of them.
        single = (np.maximum.reduceat(high[leaves], starts) <= column).all()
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


def _read_missing_sides(node: SourceNode, count: int) -> Array:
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
        missing, weights = _read_missing_sides(node, len(mode)), floats(node, f"{prefix}_weights")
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
    threshold, missing = (
        node.attribute("nodes_splits").reshape(-1),
        _read_missing_sides(node, len(mode)),
    )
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
    # Each set ends in NaN.
    listed = node.attribute("membership_values", np.zeros(0)).reshape(-1)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)
    members = {
        at: sets[i][~np.isnan(sets[i])]
        for i, at in enumerate(np.flatnonzero(mode == _MEMBER).tolist())
    }
    mode = np.append(mode, np.full(len(leaves), _LEAF))
    feature, threshold, missing, children = (
        np.concatenate([part, np.zeros((len(leaves), *part.shape[1:]), part.dtype)])
        for part in (feature, threshold, missing, children)
    )
    tests = mode, feature, threshold, missing, children
    return Trees(_integers(node, "tree_roots"), *tests, leaves, targets, weights, members)


def _with_base(scores: Value, base: Array) -> Value:
    padded = np.pad(base, (0, (scores.shape[-1] or 0) - len(base)))
    return scores + fn.asarray(padded, scores.dtype) if len(base) else scores


def ensemble(x: Value, *, trees: Trees, width: int | None, aggregate: str, transform: str) -> Value:
    scores = trees.apply(x, width or int(trees.targets.max()) + 1, aggregate)
    return fn.cast(transform_scores(scores, transform), x.dtype)


def regressor(
    x: Value, *, trees: Trees, width: int | None, aggregate: str, transform: str, base: Array
) -> Value:
    if (width := width or int(trees.targets.max()) + 1) == 1:
        # ONNX Runtime then reads only a leaf's first weight, and skl2onnx writes it several times.
        leaves, at = np.unique(trees.leaves, return_index=True)
        trees = replace(trees, leaves=leaves, targets=trees.targets[at], weights=trees.weights[at])
    scores = _with_base(trees.apply(x, width, aggregate), base)
    return fn.cast(transform_scores(scores, transform), "float32")


def classifier(
    x: Value, *, trees: Trees, labels: Array, transform: str, base: Array
) -> tuple[Value, Value]:
    scored = np.unique(trees.targets)
    if len(labels) != 2 or len(scored) != 1:
        scores = _with_base(trees.apply(x, len(labels)), base)
        return best(labels, scores), fn.cast(TRANSFORMS[transform](scores), "float32")
    # One score for two classes: a probability if no weight is negative, and else a margin.
    margin = transform == "LOGISTIC" or bool((trees.weights < 0).any())
    lone = scored[0] == 0 and len(base) < 2
    scores = _with_base(trees.apply(x, 1 if lone else 2), base * (np.arange(len(base)) == scored))
    label = second_if(labels, scores[:, int(scored[0])] > (0 if margin else 0.5))
    scores = both_classes(scores, transform, margin) if lone else TRANSFORMS[transform](scores)
    return label, fn.cast(scores, "float32")
