"""Tree ensembles in an exported model."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from bigops.backends.onnx.builder import Wire
from bigops.backends.onnx.table import Site, lower_composition, lowers
from bigops.backends.onnx.tensors import Tensor
from bigops.core.ir import Value
from bigops.core.leaves import constant
from bigops.functional.arithmetic import cast, isnan, maximum, where
from bigops.functional.control import while_loop
from bigops.functional.manipulation import broadcast_to, full, shape, take, take_along_axis
from bigops.functional.statistics import any as some
from bigops.primitives.shape.indexing import scatter
from bigops.primitives.trees.ensemble import COMBINE, Forest, tree_of


@lowers("tree_ensemble")
def _tree_ensemble(site: Site, x: Tensor, **attrs: Any) -> Tensor:
    forest = Forest(**attrs)
    # ONNX's operator gives float32 only and has no sets, and each of its nodes has one parent.
    if x.wire.dtype != "float32" or forest.combine != "sum" or "sets" in attrs or not forest.proper:
        return lower_composition(partial(_walk_trees, forest), x)
    x = x.along(x.ndim - 1)
    scores = _regressor(forest, x.wire.op("Flatten", axis=-1))
    return x.holding(scores.reshape(x.wire.op("Shape", end=-1), forest.width))


def _regressor(forest: Forest, matrix: Wire) -> Wire:
    tree, inner = tree_of(forest.roots, forest.children, forest.feature), forest.feature >= 0
    first = forest.roots[tree]
    ids = np.arange(len(tree)) - first
    passed, failed = np.where(inner, forest.children.T - first, 0)
    leaves, count = np.flatnonzero(~inner), forest.values.shape[1]
    arrays = {
        "nodes_treeids": tree,
        "nodes_nodeids": ids,
        "nodes_featureids": np.maximum(forest.feature, 0),
        "nodes_modes": np.select([~inner, forest.equality], ["LEAF", "BRANCH_EQ"], "BRANCH_LEQ"),
        "nodes_values": np.where(inner, forest.threshold, 0),
        "nodes_truenodeids": passed,
        "nodes_falsenodeids": failed,
        "nodes_missing_value_tracks_true": forest.missing.astype(np.int64),
        "target_treeids": tree[leaves].repeat(count),
        "target_nodeids": ids[leaves].repeat(count),
        "target_ids": forest.column[tree[leaves], None] + np.arange(count),
        "target_weights": forest.values[forest.children[leaves, 0]],
    }
    attrs = {name: array.ravel().tolist() for name, array in arrays.items()}
    return matrix.op("ai.onnx.ml.TreeEnsembleRegressor", n_targets=forest.width, **attrs)


def _walk_trees(forest: Forest, x: Value) -> Value:
    """All trees, followed one level at a time."""

    def descend(at: Value) -> Value:
        feature, threshold = take(forest.feature, at), take(forest.threshold, at)
        found = take_along_axis(x, maximum(feature, 0))
        passes = where(take(forest.equality, at), found == threshold, found <= threshold)
        if forest.sets is not None:
            start, count = take(forest.sets[:, 0], at), take(forest.sets[:, 1], at)
            inside = (found >= 0) & (cast(found, "float64") < cast(count, "float64"))
            entry = where(inside, start + cast(where(inside, found, 0), "int32"), 0)
            passes = where(count > 0, inside & take(forest.members, entry), passes)
        passes |= isnan(found) & take(forest.missing, at)
        child = take(forest.children.ravel(), 2 * at + cast(~passes, "int32"))
        return where(feature < 0, at, child)

    outer = shape(x)[:-1]
    roots = broadcast_to(forest.roots, (*outer, len(forest.roots)))
    at = while_loop(
        lambda at: some(take(forest.feature, at) >= 0), descend, roots, len(forest.feature)
    )
    leaves = take(forest.values, take(forest.children[:, 0], at))
    columns = constant(forest.column[:, None] + np.arange(forest.values.shape[1]))
    start = full((*outer, forest.width), COMBINE[forest.combine][1], x.dtype)
    mode = "add" if forest.combine == "sum" else forest.combine
    return scatter(start, leaves, columns, axis=len(outer), mode=mode)
