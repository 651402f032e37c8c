"""Interventional SHAP as one compiled kernel. `primitives.interventional_shap` has the method."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.backends.numba.forest_explainer import Explainer
from bigops.core.function import Function
from bigops.core.ir import Node
from bigops.core.types import Array
from bigops.primitives.trees.ensemble import Forest
from bigops.primitives.trees.interventional_shap import interventional_shap, shapley_weights
from bigops.transforms.regions import Backend

_NUMPY_SECONDS: Final = 5e-6  # For one row, one background row and one tree.


def _make_tables(node: Node) -> tuple[Array, ...]:
    attrs = dict(node.attrs)
    players, background = attrs.pop("players"), attrs.pop("background")
    forest = Forest(**attrs)
    sets = np.zeros_like(forest.children) if forest.sets is None else forest.sets
    flags = forest.equality, forest.missing, players[forest.feature]
    return (
        background.astype(np.float64),
        np.column_stack([forest.roots, forest.column]),
        np.column_stack([forest.feature, forest.children, sets, *flags]).astype(np.int32),
        forest.threshold.astype(np.float64),
        np.zeros(1, bool) if forest.members is None else forest.members,
        forest.values.astype(np.float64),
        shapley_weights(forest),
        np.array(node.outputs[0].shape, np.int64),
    )


def _start_explainer(function: Function) -> Explainer:
    (node,) = function.nodes
    seconds = _NUMPY_SECONDS * len(node.attrs["background"]) * len(node.attrs["roots"])
    return Explainer(node, "forest_interventions_kernel", _make_tables, seconds)


BACKEND: Final = Backend(
    "numba",
    lambda node, options: node.primitive is interventional_shap and not node.outputs[0].type.shared,
    lambda nodes, options: "SHAP of trees, compiled once the job is large enough",
    lambda function, options: _start_explainer(function),
    joins=False,
)
