"""Interventional SHAP as one compiled kernel. `primitives.interventional_shap` has the method."""

from __future__ import annotations

from functools import cached_property
from typing import Final

import numpy as np

from bigops.backends.numba.kernels import kernel_for, module_text
from bigops.core.function import Function
from bigops.core.types import Array
from bigops.primitives.trees.ensemble import Forest
from bigops.primitives.trees.interventional_shap import interventional_shap, shapley_weights
from bigops.transforms.regions import Backend

_NUMPY_SECONDS: Final = 5e-6  # For one row, one background row and one tree.


class _Explainer:
    """The Runner of a function that is one `interventional_shap` node."""

    def __init__(self, function: Function) -> None:
        (self._node,) = function.nodes

    @cached_property
    def _tables(self) -> list[Array]:
        attrs = dict(self._node.attrs)
        players, background = attrs.pop("players"), attrs.pop("background")
        forest = Forest(**attrs)
        sets = np.zeros_like(forest.children) if forest.sets is None else forest.sets
        flags = forest.equality, forest.missing, players[forest.feature]
        tables = (
            background.astype(np.float64),
            np.column_stack([forest.roots, forest.column]),
            np.column_stack([forest.feature, forest.children, sets, *flags]).astype(np.int32),
            forest.threshold.astype(np.float64),
            np.zeros(1, bool) if forest.members is None else forest.members,
            forest.values.astype(np.float64),
            shapley_weights(forest),
            np.array(self._node.outputs[0].shape, np.int64),
        )
        return list(map(np.ascontiguousarray, tables))

    def __call__(self, x: Array) -> list[Array] | None:
        signature = ("float64", 2), *((table.dtype.name, table.ndim) for table in self._tables)
        kernel = kernel_for(module_text("forest_interventions_kernel"), signature)
        background, trees, *_ = self._tables
        # Paid ahead, since NumPy could take minutes over the first batch.
        kernel.pay(_NUMPY_SECONDS * len(x) * len(background) * len(trees))
        if not kernel.function:
            return None
        return [kernel.function(np.ascontiguousarray(x, np.float64), *self._tables).astype(x.dtype)]


BACKEND: Final = Backend(
    "numba",
    lambda node, options: node.primitive is interventional_shap and not node.outputs[0].type.shared,
    lambda nodes, options: "SHAP of trees, compiled once the job is large enough",
    lambda function, options: _Explainer(function),
    joins=False,
)
