"""Tree ensembles in an exported model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Final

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
from bigops.primitives.math.reductions import cumsum
from bigops.primitives.shape.indexing import scatter
from bigops.primitives.trees.ensemble import COMBINE, Forest

_MOST_EXACT: Final = 1 << 24  # Whole numbers in float32.


@lowers("tree_ensemble")
def _tree_ensemble(site: Site, x: Tensor, **attrs: Any) -> Tensor:
    forest = Forest(**attrs)
    # ONNX's operator has no sets, and each of its nodes has one parent.
    if "sets" in attrs or not forest.proper or len(forest.values) > _MOST_EXACT:
        return lower_composition(lambda x: _combine_leaves(forest, _walk_trees(forest, x)), x)
    x = x.along(x.ndim - 1)

    def regress(trees: Forest) -> Wire:
        if x.rank == 2:
            return _regressor(trees, x.wire)
        scores = _regressor(trees, x.wire.op("Flatten", axis=-1))
        return scores.reshape(x.wire.op("Shape", end=-1), trees.width)

    if x.wire.dtype == "float32" and forest.combine == "sum":
        return x.holding(regress(forest))
    # It adds up in float32 only, so here each tree gives the number of its row of values.
    count, numbers = len(forest.roots), np.arange(len(forest.values), dtype=np.float32)[:, None]
    rows = regress(replace(forest, values=numbers, column=np.arange(count), width=count))
    reached = replace(x.holding(rows.cast("int64")), shape=(*x.shape[:-1], count))
    return lower_composition(partial(_combine_leaves, forest), reached)


def _regressor(forest: Forest, matrix: Wire) -> Wire:
    tree, inner = forest.trees, forest.feature >= 0
    first = forest.roots[tree]
    ids = np.arange(len(tree)) - first
    passed, failed = np.where(inner, forest.children.T - first, 0)
    leaves, count = np.flatnonzero(~inner), forest.values.shape[1]
    arrays = {
        "nodes_treeids": tree,
        "nodes_nodeids": ids,
        "nodes_featureids": np.maximum(forest.feature, 0),
        "nodes_modes": np.select([~inner, forest.equality], ["LEAF", "BRANCH_EQ"], "BRANCH_LEQ"),
        "nodes_truenodeids": passed,
        "nodes_falsenodeids": failed,
        "nodes_missing_value_tracks_true": forest.missing.astype(np.int64),
        "target_treeids": tree[leaves].repeat(count),
        "target_nodeids": ids[leaves].repeat(count),
        "target_ids": forest.column[tree[leaves], None] + np.arange(count),
        "target_weights": forest.values[forest.children[leaves, 0]],
    }
    attrs = {name: array.ravel().tolist() for name, array in arrays.items()}
    if (thresholds := np.where(inner, forest.threshold, 0)).dtype == np.float32:
        attrs["nodes_values"] = thresholds.tolist()
    else:
        attrs["nodes_values_as_tensor"] = thresholds
    kind = "ai.onnx.ml.TreeEnsembleRegressor"
    return matrix.builder.add(kind, [matrix], ["float32"], n_targets=forest.width, **attrs)[0]


def _walk_trees(forest: Forest, x: Value) -> Value:
    """Each tree's row of values. All are followed one level at a time."""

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
    return take(forest.children[:, 0], at)


def _combine_leaves(forest: Forest, rows: Value) -> Value:
    leaves, outer = take(forest.values, rows), shape(rows)[:-1]
    if forest.combine == "sum" and leaves.dtype == "float64" and leaves.shape[-1] == forest.width:
        return cumsum(leaves, axis=len(outer))[..., -1, :]  # Unlike a sum, in the trees' order.
    columns = constant(forest.column[:, None] + np.arange(forest.values.shape[1]))
    start = full((*outer, forest.width), COMBINE[forest.combine][1], leaves.dtype)
    mode = "add" if forest.combine == "sum" else forest.combine
    return scatter(start, leaves, columns, axis=len(outer), mode=mode)
