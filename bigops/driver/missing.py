"""What a null means to a float input."""

from __future__ import annotations

import warnings

from bigops.core.errors import check_choice
from bigops.core.ir import Node
from bigops.core.signature import MISSING, Signature
from bigops.core.types import FLOAT
from bigops.primitives.elementwise import isnan, not_equal, where
from bigops.primitives.nulls import fill_null
from bigops.primitives.trees import tree_ensemble


def null_is_nan(signature: Signature, missing: str | None, has_nulls: bool = False) -> bool:
    """Where nobody has said, it is not, and a graph that could use a NaN warns of that once."""
    if rule := missing or signature.missing:
        check_choice("missing", rule, MISSING)
    elif has_nulls:
        signature.once("warned of nulls", lambda: _warn(signature))
    return rule == "nan"


def _warn(signature: Signature) -> None:
    if any(_takes_nan(node) and _may_be_null(node) for node in signature.function.walk()):
        warnings.warn(
            "This graph has trees or an imputer, which take NaN for a missing value, but a null "
            'input gives a null output. Pass missing="nan" to read nulls as NaN, or '
            'missing="null" to keep them.',
            stacklevel=7,
        )


def _may_be_null(node: Node) -> bool:
    """Whether an input reaches the node other than as what `fill_null` fills."""
    stack, seen = [node.inputs[0].node], set()
    while stack:
        if (node := stack.pop()) not in seen and not node.outputs[0].type.shared:
            if not node.inputs:
                return True
            seen.add(node)
            stack += (value.node for value in node.inputs[node.primitive is fill_null :])
    return False


def _takes_nan(node: Node) -> bool:
    if node.primitive is not where:
        return node.primitive is tree_ensemble
    test = node.inputs[0].node
    if node.outputs[0].dtype not in FLOAT:
        return False
    return test.primitive is isnan or (test.primitive is not_equal and len(set(test.inputs)) == 1)
