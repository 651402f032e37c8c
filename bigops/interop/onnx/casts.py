"""Casting floats to integers, which ONNX leaves undefined for NaN and for floats out of range.

Models count on it not failing: T5 casts log(0), and then selects another value. So such a float
gives the least integer, as in ONNX Runtime on x86, and the row is bad only if nothing can drop it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Final

from onnx import GraphProto

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.core.types import FLOAT, INTEGER
from bigops.interop.onnx.common import widen_float
from bigops.interop.onnx.model import in_order, reads

# Each element of each of their inputs shows in their result.
_KEEPING: Final = frozenset(
    """Abs Add Cast Concat Flatten Identity Neg ReduceSum Reshape Squeeze Sub Sum Transpose
    Unsqueeze""".split()
)


def whole_numbers(x: Value, dtype: str) -> Value:
    """Floats cut towards zero, in an integer dtype whose low bits are those of `dtype`."""
    via = dtype if dtype == "uint64" else "int64" if dtype in ("int64", "uint32") else "int32"
    x = widen_float(x)
    if via == "uint64":
        return fn.cast(fn.where((x > -1) & (x < 2.0**64), x, 2.0**63), via)
    bound = 2.0 ** (63 if via == "int64" else 31)
    return fn.cast(fn.where(fn.abs(x) < bound, x, -bound), via)


def check_cast(result: object, x: object) -> object:
    """The `result` of a Cast of `x`, which makes the row bad if `x` has no such integer."""
    if not (isinstance(result, Value) and isinstance(x, Value)):
        return result
    if x.dtype not in FLOAT or result.dtype not in INTEGER:
        return result
    bits = {"uint64": 64, "int64": 63, "uint32": 63}.get(result.dtype, 31)
    x = widen_float(x)
    fits = (x > -1 if bits == 64 else x >= -(2.0**bits)) & (x < 2.0**bits)
    return fn.check(result, fits, f"Cast: a float is NaN or does not fit the dtype {result.dtype}.")


def never_dropped(graph: GraphProto) -> frozenset[str]:
    """The tensors that show in the graph's outputs, whichever way they take."""
    outputs = {info.name for info in graph.output}
    shown: dict[str, list[bool]] = defaultdict(list, {name: [True] for name in outputs})
    for node in reversed(in_order(graph.node)):
        later = shown[next(iter(node.output), "")]
        for name in reads(node):
            shown[name].append(node.op_type in _KEEPING and bool(later) and all(later))
    return frozenset(name for name, ways in shown.items() if ways and all(ways))
