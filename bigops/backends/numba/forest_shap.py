"""Shapley values of trees, each node as one compiled kernel. The primitives have the methods."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Final

import numpy as np

from bigops.backends.numba.kernels import kernel_for, module_text
from bigops.core.function import Function
from bigops.core.ir import Node
from bigops.core.types import Array
from bigops.primitives.trees.ensemble import Forest
from bigops.primitives.trees.interventional_shap import interventional_shap
from bigops.primitives.trees.tree_shap import gauss, tree_shap
from bigops.transforms.regions import Backend, Options

# NumPy's time for one row: with one node, or with one background row and one tree.
_NODE_SECONDS: Final = 1e-7
_WALK_SECONDS: Final = 5e-6


def _tabulate_nodes(forest: Forest, *columns: Array) -> Array:
    sets = np.zeros_like(forest.children) if forest.sets is None else forest.sets
    tests = forest.feature, forest.children, sets, forest.equality, forest.missing
    return np.column_stack([*tests, *columns]).astype(np.int32)


def _tabulate_paths(node: Node) -> Sequence[Array]:
    (forest, edges), share = node.arguments["prepared"], node.attrs["share"]
    depth = np.zeros(len(share), np.int64)
    for level, nodes in enumerate(edges.levels, 1):
        depth[nodes] = level
    rules = np.zeros((2, edges.points.max() + 1, edges.points.max()))
    for points in np.unique(edges.points).tolist():
        rules[:, points, :points] = gauss(points)
    return (
        np.column_stack([forest.roots, forest.column, edges.points]).astype(np.int32),
        _tabulate_nodes(forest, edges.player, depth[edges.earlier]),
        np.column_stack([forest.threshold, share, edges.weight, edges.weight[edges.earlier]]),
        np.zeros(1, bool) if forest.members is None else forest.members,
        forest.values.astype(np.float64),
        rules,
        np.array([len(edges.levels) + 1, *node.outputs[0].shape], np.int64),
    )


def _tabulate_interventions(node: Node) -> Sequence[Array]:
    forest, weights = node.arguments["prepared"]
    return (
        node.attrs["background"].astype(np.float64),
        np.column_stack([forest.roots, forest.column]),
        _tabulate_nodes(forest, node.attrs["players"][forest.feature]),
        forest.threshold.astype(np.float64),
        np.zeros(1, bool) if forest.members is None else forest.members,
        forest.values.astype(np.float64),
        weights,
        np.array(node.outputs[0].shape, np.int64),
    )


class _Explainer:
    """The Runner of a function that is one such node."""

    def __init__(self, function: Function, options: Options) -> None:
        (self._node,) = function.nodes
        attrs = self._node.attrs
        if self._node.primitive is tree_shap:
            self._module, self._tabulate = "forest_shap_kernel", _tabulate_paths
            self._row_seconds = _NODE_SECONDS * len(attrs["share"])
        else:
            self._module, self._tabulate = "forest_interventions_kernel", _tabulate_interventions
            self._row_seconds = _WALK_SECONDS * len(attrs["background"]) * len(attrs["roots"])

    @cached_property
    def _tables(self) -> list[Array]:
        return list(map(np.ascontiguousarray, self._tabulate(self._node)))

    def __call__(self, x: Array) -> list[Array] | None:
        signature = ("float64", 2), *((table.dtype.name, table.ndim) for table in self._tables)
        kernel = kernel_for(module_text(self._module), signature)
        # Paid ahead, since NumPy could take minutes over the first batch.
        kernel.pay(self._row_seconds * len(x))
        if not kernel.function:
            return None
        return [kernel.function(np.ascontiguousarray(x, np.float64), *self._tables).astype(x.dtype)]


def _accepts(node: Node, options: Options) -> bool:
    return node.primitive in (tree_shap, interventional_shap) and not node.outputs[0].type.shared


BACKEND: Final = Backend(
    "numba",
    _accepts,
    lambda nodes, options: "SHAP of trees, compiled once the job is large enough",
    _Explainer,
    joins=False,
)
