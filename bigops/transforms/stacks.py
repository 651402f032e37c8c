"""The pass that drops the parts of a stacked vector that nothing reads."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from bigops.core.function import Function, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant_value
from bigops.primitives.indexing import gather, strided
from bigops.primitives.shapes import concat, expand_dims, reshape
from bigops.primitives.trees import tree_ensemble


def pick_from_stacks(function: Function, never_null: Collection[Value]) -> Function:
    """Read elements straight from the scalars that were stacked, so the others need no column.

    A stack is null where any part is, so all its parts must be among `never_null`.
    """

    def parts(value: Value) -> list[Value]:
        if value.node.primitive is not concat or value.ndim != 1:
            return []
        ones = [part.node for part in value.node.inputs]
        whole = all(n.primitive is expand_dims and n.inputs[0] in never_null for n in ones)
        return list(value.node.inputs) if whole and len(ones) == value.shape[0] else []

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if node.primitive not in (gather, strided, tree_ensemble) or not (ones := parts(inputs[0])):
            return None
        attrs, size = node.attrs, len(ones)
        if node.primitive is tree_ensemble:
            feature = attrs["feature"]
            read = np.unique(feature[feature >= 0])
            if len(read) in (0, size):
                return None
            moved = np.where(feature < 0, feature, np.searchsorted(read, feature)).astype(np.int32)
            fewer = concat(*(ones[i] for i in read), axis=0)
            return tree_ensemble.bind(fewer, **{**attrs, "feature": moved})
        if node.primitive is strided:
            picked = np.arange(size)[attrs["start"] : attrs["stop"] : attrs["step"]]
        else:
            picked = constant_value(inputs[1])  # type: ignore[assignment]
        if picked is None or not picked.size or picked.min() < -size or picked.max() >= size:
            return None
        if not picked.ndim:
            return ones[int(picked)].node.inputs
        chosen = concat(*(ones[i] for i in picked.ravel().tolist()), axis=0)
        return [chosen if picked.ndim == 1 else reshape(chosen, shape=picked.shape)]

    return rewrite(function, lambda: rule)
