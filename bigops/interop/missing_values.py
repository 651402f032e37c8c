"""Telling whether a network takes NaN for a missing value. A null is then read as NaN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from bigops.core.function import ancestors
from bigops.core.ir import Value
from bigops.core.leaves import Input

_LAYERS: Final = frozenset("composite conv conv_transpose matmul opaque softmax".split())


def checks_feature_for_nan(op: str, operands: Sequence[Any]) -> bool:
    """Whether a node of ONNX or TensorFlow does. After a layer, such a test only guards a sum."""
    with_itself = op in ("Equal", "NotEqual") and len(set(map(id, operands))) == 1
    if not ((with_itself or op in ("IsNaN", "IsNan")) and isinstance(operands[0], Value)):
        return False
    nodes = ancestors(operands[:1])
    has_input = any(isinstance(node.outputs[0], Input) for node in nodes)
    return has_input and _LAYERS.isdisjoint(node.primitive.name for node in nodes)
