"""A whole function as one session, for a few rows without a null. Importing this imports onnx.

A row that meets a null or a failure makes the run fail, and the interpreter then takes over.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from bigops.backends.onnx.builder import Unsupported
from bigops.backends.onnx.session import RUNTIME_ERRORS, Session
from bigops.core.function import Function, ancestors, inline, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import NULL_CONSTANT, PLACEHOLDER, constant, constant_value
from bigops.primitives.control.flow import switch
from bigops.primitives.control.nulls import fill_null, is_null
from bigops.primitives.math.elementwise import check
from bigops.transforms.composites import expand_composites
from bigops.transforms.regions import Options
from bigops.transforms.simplify import simplify
from bigops.transforms.vectorise import vectorise_scalars

_MOST_BYTES: Final = 16 << 20  # With more weights, the interpreter's overhead does not show.


def start_whole(function: Function, options: Options) -> tuple[Session, list[list[Value]]] | None:
    """The session, and the parameters that lie side by side in each of its operands.

    None if ONNX Runtime cannot run all of it, or would gain nothing by that.
    """
    nodes = list(function.walk())
    arrays = (constant_value(value) for node in nodes for value in node.outputs)
    if sum(np.asarray(array).nbytes for array in arrays) > _MOST_BYTES or not function.params:
        return None
    values = [*function.params, *(value for node in nodes for value in node.outputs)]
    if any(value.dtype in ("bfloat16", "bytes") for value in values):
        return None
    plain = simplify(rewrite(expand_composites(function), lambda: _assume_no_null))
    plain, groups = vectorise_scalars(plain)
    try:
        return Session(plain, options, [True] * len(groups)), groups
    except (Unsupported, *RUNTIME_ERRORS):
        return None


def _assume_no_null(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    if node.primitive is switch and node.inputs[0].dtype == "bool":
        return _drop_null_branch(node, *inputs)
    if node.primitive is is_null and _is_certain(inputs[0]):
        return [constant(False, "bool")]
    same = node.primitive is fill_null and inputs[0].type == node.outputs[0].type
    return inputs[:1] if same and _is_certain(inputs[1]) else None


def _drop_null_branch(node: Node, test: Value, *operands: Value) -> Sequence[Value] | None:
    """A guard that makes rows null would only fail the run, which a check does for less."""
    branches = node.attrs["branches"]
    nulls = [all(x.node.primitive is NULL_CONSTANT for x in each.results) for each in branches]
    if len(nulls) != 2 or nulls[0] == nulls[1]:
        return None
    kept = inline(branches[nulls[0]], operands, lambda: _assume_no_null)
    return [check(x, test if nulls[0] else ~test, message="The row is null.") for x in kept]


def _is_certain(value: Value) -> bool:
    """Whether it need not be computed to know that it is neither null nor bad."""
    return not any(
        node.primitive.evaluate or node.can_fail or not all(x.type.static for x in node.inputs)
        for node in ancestors([value], lambda value: value.node.primitive is PLACEHOLDER)
    )
