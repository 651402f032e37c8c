"""A whole function as one session, for a few rows without a null. Importing this imports onnx.

A row that meets a null or a failure makes the run fail, and the interpreter then takes over.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from bigops.backends.onnx.builder import Unsupported
from bigops.backends.onnx.session import RUNTIME_ERRORS, Session
from bigops.core.function import Function, ancestors, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import PLACEHOLDER, constant, constant_value
from bigops.primitives.control.nulls import fill_null, is_null
from bigops.transforms.composites import expand_composites
from bigops.transforms.regions import Options
from bigops.transforms.simplify import simplify

_MOST_BYTES: Final = 16 << 20  # With more weights, the interpreter's overhead does not show.


def start_whole(function: Function, options: Options) -> Session | None:
    """None if ONNX Runtime cannot run all of it, or would gain nothing by that."""
    nodes = list(function.walk())
    arrays = (constant_value(value) for node in nodes for value in node.outputs)
    if sum(np.asarray(array).nbytes for array in arrays) > _MOST_BYTES or not function.params:
        return None
    if any(value.dtype == "bfloat16" for node in nodes for value in (*node.inputs, *node.outputs)):
        return None
    plain = simplify(rewrite(expand_composites(function), lambda: _assume_no_null))
    try:
        return Session(plain, options, [True] * len(plain.params), False, frozenset())
    except (Unsupported, *RUNTIME_ERRORS):
        return None


def _assume_no_null(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    if node.primitive is is_null and _is_certain(inputs[0]):
        return [constant(False, "bool")]
    same = node.primitive is fill_null and inputs[0].type == node.outputs[0].type
    return inputs[:1] if same and _is_certain(inputs[1]) else None


def _is_certain(value: Value) -> bool:
    """Whether it need not be computed to know that it is neither null nor bad."""
    return not any(
        node.primitive.evaluate
        or node.primitive.can_fail(*(x.type for x in node.inputs), **node.attrs)
        or not all(x.type.static for x in node.inputs)
        for node in ancestors([value], lambda value: value.node.primitive is PLACEHOLDER)
    )
