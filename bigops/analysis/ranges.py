"""The range of an integer value, which lets a lookup go without its check of the index."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.core.ir import Value
from bigops.core.leaves import constant_value
from bigops.core.types import INTEGER

_DEPTH: Final = 8
# The operands among whose elements each of these primitives chooses.
_CHOICES: Final = {
    **dict.fromkeys(["fill_null", "maximum", "minimum"], slice(None)),
    "where": slice(1, 3),
}


def integer_range(value: Value, depth: int = _DEPTH) -> tuple[int, int]:
    """Two numbers that no element of `value` lies outside, in a row where it is not null."""
    if value.dtype == "bool":
        return 0, 1
    node, limits = value.node, np.iinfo(value.dtype)
    name, low, high = node.primitive.name, int(limits.min), int(limits.max)
    if (known := constant_value(value)) is not None and known.size:
        return int(known.min()), int(known.max())
    if name == "position_in":
        return 0, len(node.attrs["keys"])
    if name in ("argmax", "argmin") and (size := node.inputs[0].shape[node.attrs["axis"]]):
        return 0, size - 1
    if depth and (sources := node.primitive.moves or _CHOICES.get(name)):
        lows, highs = _ranges(node.inputs[sources], depth - 1)
        return min(lows), max(highs)
    if depth and name in ("add", "cast") and node.inputs[0].dtype in (*INTEGER, "bool"):
        least, most = map(sum, _ranges(node.inputs, depth - 1))
        if low <= least and most <= high:  # Otherwise it may wrap.
            return least, most
    return low, high


def _ranges(values: tuple[Value, ...], depth: int) -> tuple[list[int], list[int]]:
    found = [integer_range(value, depth) for value in values]
    return [low for low, _ in found], [high for _, high in found]
