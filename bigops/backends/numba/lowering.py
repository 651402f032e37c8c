"""The table from primitive to loops.

What is missing here stays with NumPy, whose SIMD versions of tanh, log, sin and the like are
several times faster than the C library's, which numba would call for each element.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from bigops.backends.numba.loops import Program, Sizes, View
from bigops.core.function import Function
from bigops.core.ir import PRIMITIVES, Node, Primitive
from bigops.core.leaves import CONSTANT, constant_value
from bigops.core.types import BOOL, INTEGER, TensorType
from bigops.primitives.control.flow import switch
from bigops.primitives.math.long_sums import is_long

_DTYPES: Final = (*BOOL, "int8", "int16", "int32", "int64", "uint8", "float32", "float64")
_CHEAP_BRANCHES: Final = 64  # Operations for each element, up to which running all beats gathering.

# Operands are {0}, {1} and {2}, and the value is cast to the result's dtype.
_ANY: Final = {
    "maximum": "select({0} > {1}, {0}, {1})",
    "minimum": "select({0} < {1}, {0}, {1})",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "isnan": "{0} != {0}",
    "isinf": "abs({0}) == np.inf",
    "sign": "select({0} != {0}, {0}, int8({0} > 0) - int8({0} < 0))",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "where": "select({0}, {1}, {2})",
    "stop_gradient": "{0}",
}
_FLOAT: Final = _ANY | {
    # With a NaN of its own, LLVM keeps the inner select as the processor's one instruction.
    "maximum": f"select({{0}} == {{0}}, {_ANY['maximum']}, np.nan)",
    "minimum": f"select({{0}} == {{0}}, {_ANY['minimum']}, np.nan)",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "abs": "abs({0})",
    "floor": "np.floor({0})",
    "ceil": "np.ceil({0})",
    "round": "np.rint({0})",
    "trunc": "np.trunc({0})",
    "sum": "loose_add({0}, {1})",
    "prod": "loose_multiply({0}, {1})",
}
# Signed overflow is undefined in numba, so whatever may wrap is computed without a sign.
_DIVISOR: Final = "select(({1} != 0) & ({1} != -1), {1}, 1)"
_WHOLE: Final = _ANY | {
    "add": "uint64({0}) + uint64({1})",
    "subtract": "uint64({0}) - uint64({1})",
    "multiply": "uint64({0}) * uint64({1})",
    "divide": "float64({0}) / float64({1})",
    "floor_divide": f"select({{1}} == -1, uint64(0) - uint64({{0}}), {{0}} // {_DIVISOR})",
    "remainder": f"{{0}} % {_DIVISOR}",
    "negative": "uint64(0) - uint64({0})",
    "abs": "select({0} < 0, uint64(0) - uint64({0}), {0})",
    "left_shift": "select(uint64({1}) < uint64(64), uint64({0}) << uint64({1} & 63), 0)",
    "right_shift": "int64({0}) >> int64(min(uint64({1}), uint64(63)))",
    "sum": "uint64({0}) + uint64({1})",
    "prod": "uint64({0}) * uint64({1})",
}


def _expressions(dtype: str) -> dict[str, str]:
    return _FLOAT if dtype.startswith("float") else _WHOLE


def _apply(p: Program, name: str, *operands: View, dtype: str = "") -> View:
    last = operands[-1].dtype
    expression = PRIMITIVES[name].formulas.numba or _expressions(last)[name]
    costly = PRIMITIVES[name].cost == "transcendental"
    return p.map(expression, dtype or last, *operands, costly=costly)


def _scalar(p: Program, value: Any, dtype: str) -> View:
    return p.constant(np.array(value, dtype))


def _fold(p: Program, name: str, x: View, axes: Sizes) -> View:
    long = x.dtype == "float32" and (name == "prod" or is_long(x.shape, axes))
    wide = p.map("{0}", "float64", x) if long else x
    found = p.reduce(_expressions(x.dtype)[name], name == "prod", wide, axes)
    return p.map("{0}", x.dtype, found) if long else found


def _count(x: View, axes: Sizes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _ranks(p: Program, x: View, largest: bool, expression: str = "{0}") -> View:
    """Integers in the order of `x`, among which NaN wins."""
    if not x.dtype.startswith("float"):
        return x
    whole = np.iinfo(x.dtype.replace("float", "int"))
    winner = whole.max if largest else whole.min
    ranked = f"select({{0}} == {{0}}, to_rank({expression}), {{1}})"
    return p.map(ranked, whole.dtype.name, x, _scalar(p, winner, whole.dtype.name))


def _extreme(p: Program, x: View, axes: Sizes, largest: bool) -> View:
    if x.dtype == "bool":
        return p.reduce(_ANY["or" if largest else "and"], not largest, x, axes)
    ranks = _ranks(p, x, largest)
    limits = np.iinfo(ranks.dtype)
    fold, start = ("max({0}, {1})", limits.min) if largest else ("min({0}, {1})", limits.max)
    found = p.reduce(fold, start, ranks, axes)
    return found if ranks is x else p.map("from_rank({0})", x.dtype, found)


def _position(p: Program, x: View, axis: int, largest: bool) -> View:
    ranks = _ranks(p, x, largest, "{0} + float32(0)")  # The sum makes -0.0 tie with 0.0.
    size = x.shape[axis]
    index = np.arange(size, dtype=np.int32 if size < 2**31 else np.int64)
    places = p.constant(index.reshape(size, *[1] * (len(x.shape) - axis - 1)))
    best, last = _extreme(p, ranks, (axis,), largest), _scalar(p, size - 1, places.dtype)
    winners = p.map("select({0} == {1}, {2}, {3})", places.dtype, ranks, best, places, last)
    return p.map("{0}", "int64", _extreme(p, winners, (axis,), largest=False))


def _mean(p: Program, x: View, axes: Sizes) -> View:
    return _apply(p, "divide", _fold(p, "sum", x, axes), _scalar(p, _count(x, axes), x.dtype))


def _decompose(p: Program, decomposition: Callable[..., View], x: View, axis: int) -> View:
    def apply(primitive: Primitive, *operands: Any) -> View:
        views = [y if isinstance(y, View) else _scalar(p, y, x.dtype) for y in operands]
        if not primitive.elementwise:
            return _COMPOSITES[primitive.name](p, *views, axes=(axis,))
        if primitive.name == "log1p":  # Not in the table, since a node of it is NumPy's.
            return p.map("np.log1p({0})", x.dtype, *views)
        return _apply(p, primitive.name, *views)

    return decomposition(apply, x)


def _cast(p: Program, x: View, dtype: str, wrap: bool = False) -> View:
    if dtype == "bool":
        return p.map("{0} != 0", dtype, x)
    if dtype not in INTEGER or np.can_cast(x.dtype, dtype):
        return p.map("{0}", dtype, x)
    limits = np.iinfo(dtype)
    if x.dtype in INTEGER:
        if not wrap:
            p.fail_where(f"({{0}} < {limits.min}) | ({{0}} > {limits.max})", x)
        return p.map("{0}", dtype, x)
    # Both bounds are powers of two, which every float holds exactly.
    fits = f"(np.trunc({{0}}) >= float32({limits.min}.0)) & ({{0}} < float32({limits.max + 1}.0))"
    p.fail_where(f"not ({fits})", x)
    return p.map(f"select({fits}, {{0}}, 0)", dtype, x)


def _check(p: Program, x: View, ok: View, message: str) -> View:
    p.fail_where("not {0}", ok)
    return x


# These get the program, the operands and the attributes. A reduction keeps its axes, at size 1.
_COMPOSITES: Final[dict[str, Callable[..., View]]] = {
    "sum": lambda p, x, axes: _fold(p, "sum", x, axes),
    "prod": lambda p, x, axes: _fold(p, "prod", x, axes),
    "mean": _mean,
    "max": lambda p, x, axes: _extreme(p, x, axes, largest=True),
    "min": lambda p, x, axes: _extreme(p, x, axes, largest=False),
    "any": lambda p, x, axes: _extreme(p, x, axes, largest=True),
    "all": lambda p, x, axes: _extreme(p, x, axes, largest=False),
    "argmax": lambda p, x, axis: _position(p, x, axis, largest=True),
    "argmin": lambda p, x, axis: _position(p, x, axis, largest=False),
    "cast": _cast,
    "check": _check,
}
# These get the operand, the result's shape and the attributes. What they give is then reshaped.
VIEWS: Final[dict[str, Callable[..., View]]] = {
    **dict.fromkeys(["reshape", "expand_dims", "squeeze", "ensure_shape"], lambda x, to, **_: x),
    "broadcast_to": lambda x, to, shape: x.broadcast_to(to),
    "permute": lambda x, to, axes: x.with_axes(axes),
    "slice": lambda x, to, axis, start, stop, step: x.slice_axis(
        axis, range(x.shape[axis])[start:stop:step]
    ),
}


def _constant_operand(node: Node) -> Any:
    """The second of two operands, if it is one constant number."""
    array = constant_value(node.inputs[1]) if len(node.inputs) == 2 else None
    return None if array is None or array.ndim else array.item()


def is_view(node: Node) -> bool:
    if node.primitive.name != "gather":
        return node.primitive.name in VIEWS and len(node.inputs) == 1
    index, size = _constant_operand(node), node.inputs[0].shape[node.attrs["axis"]]
    return index is not None and size is not None and -size <= index < size


def _numeric(node: Node) -> bool:
    return all(v.dtype in _DTYPES and 0 not in v.shape for v in (*node.inputs, *node.outputs))


def compilable(node: Node) -> bool:
    """Whether `lower` takes the node."""
    name = node.primitive.name
    if not _numeric(node):
        return False
    if node.primitive is switch:
        return _cheap(node)
    if name == "pow":
        return _constant_operand(node) in (2, 3)
    if node.primitive.elementwise and name in _expressions(node.inputs[-1].dtype):
        return True
    if node.primitive.formulas.numba or node.primitive.decomposition:
        return True
    return name in _COMPOSITES or name in ("concat", "constant") or is_view(node)


def _cheap(node: Node) -> bool:
    """Whether every row may run every branch: that is quick, and nobody can tell."""
    budget = _CHEAP_BRANCHES * _size(node)
    for inner in (inner for branch in node.attrs["branches"] for inner in branch.walk()):
        if not inner.static or not _harmless(inner):
            return False
        if inner.inputs and not is_view(inner) and (budget := budget - _size(inner)) < 0:
            return False
    return node.static


def _harmless(node: Node) -> bool:
    """Whether the node compiles and cannot fail. What is in its branches is not looked at."""
    if node.primitive is switch:
        return _numeric(node) and node.inputs[0].dtype == "bool" and len(node.attrs["branches"]) > 1
    return compilable(node) and (is_view(node) or not node.can_fail)


def _size(node: Node) -> int:
    return max((elements(value.type) for value in (*node.inputs, *node.outputs)), default=0)


def elements(of: TensorType) -> int:
    """In one row, counting a ragged axis as 1."""
    return math.prod(size or 1 for size in of.shape)


def lower(p: Program, function: Function, args: Sequence[View]) -> list[View]:
    """Add `function` to the program. Raises GraphError if ragged operands do not fit together."""

    def step(node: Node, operands: list[View]) -> list[View]:
        if node.primitive is switch:
            return _switch(p, node.attrs["branches"], *operands)
        (found,) = node.primitive.infer(
            [TensorType(x.dtype, x.shape) for x in operands], node.attrs
        )
        shape: Any = found.shape if found.static else operands[0].shape  # As after ensure_shape.
        if 0 in shape:
            raise EmptyTensor
        return [p.reshape(_lower_node(p, node, operands, shape), shape)]

    return function.interpret(args, step)


class EmptyTensor(Exception):
    """A ragged axis came out with no elements, which leaves nothing to loop over."""


def _lower_node(p: Program, node: Node, operands: Sequence[View], shape: Sizes) -> View:
    name, attrs = node.primitive.name, node.attrs
    if node.primitive is CONSTANT:
        return p.constant(attrs["value"])
    if name in _COMPOSITES:
        return _COMPOSITES[name](p, *operands, **attrs)
    if name in VIEWS:
        return VIEWS[name](*operands, shape, **attrs)
    x = operands[0]
    if decomposition := node.primitive.decomposition:
        return _decompose(p, decomposition, x, attrs["axis"])
    if name == "concat":
        return p.concat(operands, attrs["axis"], shape)
    if name == "gather":
        index = _constant_operand(node) % x.shape[attrs["axis"]]
        return x.slice_axis(attrs["axis"], range(index, index + 1))
    if name == "pow":
        square = _apply(p, "multiply", x, x)
        return square if _constant_operand(node) == 2 else _apply(p, "multiply", square, x)
    if node.can_fail:
        p.fail_where("{1} == 0", *operands)  # The rest that can fail are the integer divisions.
    return _apply(p, name, *operands, dtype=node.outputs[0].dtype)


def _switch(p: Program, branches: Sequence[Function], index: View, *args: View) -> list[View]:
    if index.dtype != "bool" or len(branches) < 2:
        p.fail_where(f"({{0}} < 0) | ({{0}} >= {len(branches)})", index)
    results = lower(p, branches[0], args)
    for i, branch in enumerate(branches[1:], 1):
        taken = p.map(f"{{0}} == {i}", "bool", index)
        pairs = zip(lower(p, branch, args), results, strict=True)
        results = [_apply(p, "where", taken, new, old) for new, old in pairs]
    return results
