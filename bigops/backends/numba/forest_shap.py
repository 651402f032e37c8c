"""Shapley values of trees, as one compiled kernel. `primitives.tree_shap` has the method."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.backends.numba.forest_explainer import Explainer
from bigops.core.function import Function
from bigops.core.ir import Node
from bigops.core.types import Array
from bigops.primitives.trees.ensemble import Forest
from bigops.primitives.trees.tree_shap import Edges, gauss, tree_shap
from bigops.transforms.regions import Backend

_NUMPY_SECONDS: Final = 1e-7  # For one row and one node.


def _make_tables(node: Node) -> tuple[Array, ...]:
    attrs = dict(node.attrs)
    players, share = attrs.pop("players"), attrs.pop("share")
    forest = Forest(**attrs)
    edges = Edges.of(forest, players, share)
    depth = np.zeros(len(share), np.int64)
    for level, nodes in enumerate(edges.levels, 1):
        depth[nodes] = level
    rules = np.zeros((2, edges.points.max() + 1, edges.points.max()))
    for points in np.unique(edges.points).tolist():
        rules[:, points, :points] = gauss(points)
    sets = np.zeros_like(forest.children) if forest.sets is None else forest.sets
    flags = forest.equality, forest.missing, edges.player, depth[edges.earlier]
    return (
        np.column_stack([forest.roots, forest.column, edges.points]).astype(np.int32),
        np.column_stack([forest.feature, forest.children, sets, *flags]).astype(np.int32),
        np.column_stack([forest.threshold, share, edges.weight, edges.weight[edges.earlier]]),
        np.zeros(1, bool) if forest.members is None else forest.members,
        forest.values.astype(np.float64),
        rules,
        np.array([len(edges.levels) + 1, *node.outputs[0].shape], np.int64),
    )


def _start_explainer(function: Function) -> Explainer:
    (node,) = function.nodes
    seconds = _NUMPY_SECONDS * len(node.attrs["share"])
    return Explainer(node, "forest_shap_kernel", _make_tables, seconds)


BACKEND: Final = Backend(
    "numba",
    lambda node, options: node.primitive is tree_shap and not node.outputs[0].type.shared,
    lambda nodes, options: "SHAP of trees, compiled once the job is large enough",
    lambda function, options: _start_explainer(function),
    joins=False,
)
