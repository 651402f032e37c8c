"""Working out the -1 of a Reshape when sizes are ragged, by finding the sizes that are equal.

``[1, length, 384]`` reshaped to ``[1, length, -1, 32]`` has 12 heads, whatever the length. But the
two lengths are usually read from different tensors, so each is traced back to where it arose.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any, Final

from bigops import functional as bo
from bigops.core.ir import Value
from bigops.interop.constant_folding import entries, is_size
from bigops.primitives.control.composite import composite
from bigops.primitives.math import elementwise, reductions
from bigops.primitives.math.matmul import matmul
from bigops.primitives.shape import indexing, layout

Axis = tuple[Value, int]

_SAME_SHAPE: Final = (elementwise.check, reductions.softmax, reductions.cumsum, layout.ensure_shape)
_DROP_AXES: Final = (layout.squeeze, reductions.mean, reductions.total, reductions.largest)
_MOST_FACTORS: Final = 64


def product(sizes: Sequence[Any]) -> Any:
    """The product of sizes, without a node for each factor that is known."""
    ragged = [size for size in sizes if isinstance(size, Value)]
    fixed = math.prod(size for size in sizes if not isinstance(size, Value))
    return reduce(operator.mul, ragged if ragged and fixed == 1 else [*ragged, fixed])


def _sources(value: Value, axis: int) -> list[Axis]:
    """The operands' axes that broadcast to this one, or none if it arises in this node."""
    primitive, inputs, attrs = value.node.primitive, value.node.inputs, value.node.attrs
    back = axis - value.ndim
    if primitive is composite:
        body = attrs["body"]
        args = dict(zip(body.params, inputs, strict=True))
        result = dict(zip(value.node.outputs, body.results, strict=True))[value]
        inner = _origins(result, axis).values()
        return [(args[x], at) for x, at in inner] if all(x in args for x, _ in inner) else []
    if primitive is matmul and min(x.ndim for x in inputs) > 1 and back >= -2:
        return [(inputs[back], inputs[back].ndim + back)]
    if primitive.elementwise or (primitive is matmul and back < -2 and inputs[1].ndim > 1):
        return [(x, x.ndim + back) for x in inputs if x.ndim >= -back and x.shape[back] != 1]
    if primitive in _SAME_SHAPE or (
        primitive in (indexing.strided, layout.concat) and axis != attrs["axis"]
    ):
        return [(inputs[0], axis)]
    if primitive is layout.permute:
        return [(inputs[0], attrs["axes"][axis])]
    if primitive is layout.expand_dims:
        return [(inputs[0], axis - sum(new < axis for new in attrs["axes"]))]
    if primitive in _DROP_AXES:
        return [(inputs[0], [i for i in range(inputs[0].ndim) if i not in attrs["axes"]][axis])]
    if primitive is indexing.gather and len(inputs) == 2:
        (x, index), at = inputs, axis - attrs["axis"]
        return [(index, at) if 0 <= at < index.ndim else (x, axis if at < 0 else x.ndim + back)]
    size = _find_size_operand(value, axis)
    if size is not None and size.node.primitive is layout.dim:
        return [(size.node.inputs[0], size.node.attrs["axis"])]
    return []


def _find_size_operand(value: Value, axis: int) -> Value | None:
    """The operand that sets the size of an axis."""
    node = value.node
    if node.primitive is indexing.iota:
        size = node.inputs[0]
    elif (
        node.primitive in (layout.reshape, layout.broadcast_to)
        and node.attrs["shape"][axis] is None
    ):
        size = node.inputs[1 + node.attrs["shape"][:axis].count(None)]
    else:
        return None
    return size if is_size(size) else None


def _origins(value: Value, axis: int) -> dict[Hashable, Axis]:
    """The axes where a ragged size arises. Axes with the same origins have the same size."""
    found: dict[Hashable, Axis] = {}
    stack, seen = [(value, axis)], set()
    while stack:
        value, axis = stack.pop()
        if (key := (id(value), axis)) not in seen:
            seen.add(key)
            if value.shape[axis] is None and (sources := _sources(value, axis)):
                stack += sources
            else:
                found[key] = value, axis
    return found


def _factors(sizes: Sequence[Any]) -> tuple[int, Counter[Hashable], dict[Hashable, Value]]:
    """A product of sizes as a number and ragged factors, with a value for each such factor."""
    number, ragged, stack = 1, Counter[Hashable](), list(sizes)
    values: dict[Hashable, Value] = {}
    for _ in range(_MOST_FACTORS):
        if not stack:
            return number, ragged, values
        size = stack.pop()
        size = entries(size)[0] if isinstance(size, Value) else size
        if not isinstance(size, Value):
            number *= size
        elif size.node.primitive is elementwise.multiply:
            stack += size.node.inputs
        elif size.node.primitive is reductions.product and _is_short(size.node.inputs[0]):
            stack += entries(size.node.inputs[0])
        else:
            key: Hashable = id(size)
            if size.node.primitive is layout.dim:
                origins = _origins(size.node.inputs[0], size.node.attrs["axis"])
                (first, *others), key = origins.values(), frozenset(origins)
                if not others and (given := _find_size_operand(*first)) is not None:
                    stack.append(given)
                    continue
            ragged[key] += 1
            values[key] = size
    return 0, ragged, values


def _is_short(vector: Value) -> bool:
    return vector.ndim == 1 and 0 < (vector.shape[0] or 0) <= _MOST_FACTORS


def quotient(size: Any, divisor: Any) -> int | None:
    """`size` over `divisor`, if their ragged factors cancel and leave a whole number."""
    (total, have, _), (part, used, _) = _factors([size]), _factors([divisor])
    return total // part if min(total, part) > 0 and not total % part and have == used else None


def solve_sizes(x: Value, sizes: Sequence[Any]) -> Sequence[Any]:
    """`sizes`, the new shape of `x`, with its -1 replaced where the other sizes divide out."""
    free = [i for i, size in enumerate(sizes) if not isinstance(size, Value) and size == -1]
    if len(free) != 1 or (x.type.static and not any(isinstance(s, Value) for s in sizes)):
        return sizes
    before, after = sizes[: free[0]], sizes[free[0] + 1 :]
    (total, have, values), (part, used, _) = _factors(bo.shape(x)), _factors([*before, *after])
    if min(total, part) <= 0 or total % part or used - have:
        return sizes
    left = product([total // part, *(values[key] for key in (have - used).elements())])
    return [*before, left, *after]
