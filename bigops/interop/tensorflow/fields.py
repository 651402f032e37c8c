"""Adapters and small conversions that TensorFlow's operators share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import constant_value
from bigops.interop.adapters import AttributeAdapter, SourceNode, attribute, choice
from bigops.interop.constant_folding import entries
from bigops.interop.tensorflow import protos
from bigops.primitives.math import elementwise
from bigops.primitives.shape import layout

# Attributes that only repeat the number or the types of a node's inputs, so need no adapter.
INFERRED: Final = """
    Index N SrcT T TI Ta Taxis Tb Tblock_shape Tcrops Tdim Tidx Tin Tindex Tindices Tk Tlabels Tlen
    Tmultiples Tnumsegments Tpaddings Tparams Tperm Tsegmentids Tshape Tshift
    Tsplits U
""".split()
INT32, INT64, FLOAT32 = 3, 9, 1
_MOST_OUTPUTS: Final = 1 << 14
_CLIPS: Final = {elementwise.maximum: max, elementwise.minimum: min}
_LAYOUTS: Final = {"NHWC": True, "NDHWC": True, "NCHW": False, "NCDHW": False}

channels_last: Final = choice("data_format", _LAYOUTS, "NHWC")


def dtype_of(name: str, default: int = 0) -> AttributeAdapter:
    """One of TensorFlow's dtype codes, as a dtype."""
    return attribute(name, default, protos.to_dtype)


def output_count(name: str) -> AttributeAdapter:
    def convert(count: int) -> int:
        if not 0 <= count <= _MOST_OUTPUTS:
            raise ModelError(f"{name}={count} is not from 0 to {_MOST_OUTPUTS}")
        return count

    return attribute(name, convert=convert)


def _spatial(node: SourceNode, name: str, items: Sequence[Any], idle: Any) -> list[Any]:
    last = channels_last(node)
    if items[0] != idle or items[-1 if last else 1] != idle:
        raise ModelError(
            f"{name}={list(items)} reaches across the batch or the channels. "
            "Export it with windows over the spatial axes only"
        )
    return list(items[1:-1] if last else items[2:])


def spatial(name: str, position: int | None = None) -> AttributeAdapter:
    """The spatial entries of a list with one for each axis: NHWC's [1, 2, 3, 1] gives [2, 3].

    The list is the attribute `name`, or the input at `position`. Without it, each entry is 1.
    """

    def adapter(node: SourceNode) -> Any:
        items = node.attribute(name, None) if position is None else node.constant(position).tolist()
        return _spatial(node, name, items, 1) if items else 1

    return adapter


def padding(node: SourceNode) -> Any:
    """``"SAME"``, ``"VALID"``, or a (before, after) pair for each spatial axis."""
    kind = choice("padding", ("SAME", "VALID", "EXPLICIT"))(node)
    widths = node.attribute("explicit_paddings", [])
    if kind != "EXPLICIT":
        return kind
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    return _spatial(node, "explicit_paddings", pairs, (0, 0))


def number(scalar: Value) -> Any:
    """A Python number if it is known, and otherwise a scalar value."""
    (found,) = entries(scalar)
    return found


def sizes(vector: Value) -> list[Any]:
    """Integers where they are known, and int64 scalars elsewhere."""
    found = map(_find_pinned_size, entries(vector))
    return [_wide(n, depth=4) if isinstance(n, Value) else n for n in found]


def _wide(size: Value, depth: int) -> Value:
    """TensorFlow's sizes are int32. Undoing that cast shows which axes they are the sizes of."""
    primitive, operands = size.node.primitive, size.node.inputs
    if primitive is elementwise.cast and operands[0].node.primitive is layout.dim:
        return operands[0]
    if primitive is elementwise.multiply and depth and size.dtype == "int32":
        return _wide(operands[0], depth - 1) * _wide(operands[1], depth - 1)
    known = constant_value(size)
    return fn.cast(size, "int64") if known is None else fn.asarray(known, "int64")


def _find_pinned_size(size: Any) -> Any:
    """The number that a size must be, if it is clipped to that from both sides.

    That is how a ragged tensor's count of rows, and so the batch axis, passes through a bincount.
    """
    low, high = _bounds(size, depth=4) if isinstance(size, Value) else (size, size)
    return low if low == high else size


def _bounds(x: Value, depth: int) -> tuple[float, float]:
    if (known := constant_value(x)) is not None and not known.ndim:
        return known.item(), known.item()
    primitive, operands = x.node.primitive, x.node.inputs
    if depth and (pick := _CLIPS.get(primitive)):
        (a, b), (c, d) = (_bounds(operand, depth - 1) for operand in operands)
        return pick(a, c), pick(b, d)
    return -math.inf, math.inf


def or_else(size: Any, rest: Any) -> Any:
    """`size`, where -1 stands for `rest`."""
    if isinstance(size, Value):
        return fn.where(size == -1, rest, size)
    return rest if size == -1 else size


def pairs(matrix: Value) -> list[tuple[Any, Any]]:
    found = sizes(matrix)
    return list(zip(found[::2], found[1::2], strict=True))


def expect(x: Value, holds: Any, problem: str) -> Value:
    """`x` in the rows where all of `holds` is true. What is known to hold costs nothing."""
    return x if holds is True else fn.check(x, holds, problem)


def not_negative(indices: Value) -> Value:
    """TensorFlow refuses a negative index, where NumPy counts it from the end."""
    known = constant_value(indices)
    holds = bool((known >= 0).all()) if known is not None else indices >= 0
    return expect(indices, holds, "An index is negative.")


def owners(ends: Value, count: Any) -> Value:
    """For each of `count` items, which of the runs that stop at `ends` it is in."""
    return fn.searchsorted(fn.cast(ends, "int64"), fn.arange(count), "right")


def zero(dtype: str) -> Value:
    return fn.asarray({"string": "", "bytes": b""}.get(dtype, 0), dtype)
