"""Elementwise primitives as Java expressions, in which each operand stands once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.tensors import JAVA_TYPES, RowTensor, broadcast, cheap, store_tensor
from bigops.core.ir import Node, Primitive
from bigops.core.types import FLOAT, INTEGER, TEXT
from bigops.primitives.math import elementwise as e

_ORDERED: Final = {
    e.equal: "{0} == {1}",
    e.not_equal: "{0} != {1}",
    e.less: "{0} < {1}",
    e.less_equal: "{0} <= {1}",
}
_ANY: Final = {e.where: "{0} ? {1} : {2}", e.stop_gradient: "{0}"}
_BITS: Final = {e.bitwise_and: "{0} & {1}", e.bitwise_or: "{0} | {1}", e.bitwise_xor: "{0} ^ {1}"}
_NUMBERS: Final = {
    **_ANY,
    **_ORDERED,
    e.add: "{0} + {1}",
    e.subtract: "{0} - {1}",
    e.multiply: "{0} * {1}",
    e.fmod: "{0} % {1}",
    e.maximum: "Math.max({0}, {1})",
    e.minimum: "Math.min({0}, {1})",
    e.power: "S.pow({0}, {1})",
    e.negative: "-{0}",
    e.absolute: "Math.abs({0})",
    e.isnan: "Double.isNaN({0})",
    e.isinf: "Double.isInfinite({0})",
}
_FLOATS: Final = {
    **_NUMBERS,
    e.divide: "{0} / {1}",
    e.floor_divide: "S.floorDivide({0}, {1})",
    e.remainder: "S.remainder({0}, {1})",
    e.atan2: "Math.atan2({0}, {1})",
    e.rint: "Math.rint({0})",
    **{p: f"S.{p}({{0}})" for p in (e.sign, e.trunc)},
    **{p: f"Math.{p}({{0}})" for p in (e.floor, e.ceil)},
}
_INTEGERS: Final = {
    **_NUMBERS,
    **_BITS,
    e.divide: "(double) {0} / {1}",
    e.floor_divide: "Math.floorDiv((long) {0}, (long) {1})",
    e.remainder: "Math.floorMod((long) {0}, (long) {1})",
    e.sign: "Long.signum({0})",
    e.invert: "~{0}",
    e.left_shift: "S.shiftLeft({0}, {1})",
    e.right_shift: "S.shiftRight({0}, {1})",
}
_BOOLEANS: Final = {
    **_ANY,
    **_ORDERED,
    **_BITS,
    e.less: "!{0} & {1}",
    e.less_equal: "!{0} | {1}",
    e.invert: "!{0}",
}
_BYTES: Final = _ANY | {p: t.format("S.compare({0}, {1})", 0) for p, t in _ORDERED.items()}
_STRINGS: Final = _BYTES | {e.equal: "{0}.equals({1})", e.not_equal: "!{0}.equals({1})"}
PRIMITIVES: Final = frozenset([*_FLOATS, *_INTEGERS])
_FEWEST_APART: Final = 3
_NOT_VECTORISED: Final = re.compile(r"[?%]|S\.|Math\.(?!abs|max|min|sqrt)")


def find_template(primitive: Primitive, dtype: str) -> str:
    others = {"bool": _BOOLEANS, "string": _STRINGS, "bytes": _BYTES}
    table = _FLOATS if dtype in FLOAT else others.get(dtype, _INTEGERS)
    return primitive.formulas.java or table[primitive]


def narrow_to(dtype: str, expression: str) -> str:
    """Java computes in at least 32 bits, and most of Math in 64."""
    if dtype == "uint8":
        return f"((short) (({expression}) & 255))"
    return (
        f"({expression})" if dtype in (*TEXT, "bool") else f"(({JAVA_TYPES[dtype]}) ({expression}))"
    )


def map_template(template: str, dtype: str, operands: Sequence[RowTensor]) -> RowTensor:
    """`template` on operands of one shape."""
    return RowTensor(
        dtype,
        operands[0].shape,
        lambda index: narrow_to(dtype, template.format(*(x.at(index) for x in operands))),
        work=1 + sum(x.work for x in operands),
        vectorises=not _NOT_VECTORISED.search(template) and all(x.vectorises for x in operands),
    )


def fail_where(code: Code, x: RowTensor, test: str, message: str, shown: bool = True) -> None:
    """Make the row bad at the first element of `x` that passes `test`."""
    with code.each(x.shape) as index:
        item = code.variable(x.java_type, x.at(index))
        code.fail_if(test.format(item), message, *[item] * shown)


def _apart(code: Code, x: RowTensor) -> RowTensor:
    """HotSpot vectorises no loop with a choice in it, so plain arithmetic gets its own loop."""
    if x.dtype in FLOAT and x.work >= _FEWEST_APART and x.vectorises:
        return store_tensor(code, x)
    return x


def lower(code: Code, node: Node, *operands: RowTensor) -> RowTensor:
    primitive, last = node.primitive, operands[-1]
    template = find_template(primitive, last.dtype)
    if primitive is e.where:
        operands = tuple(_apart(code, x) for x in operands)
        last = operands[-1]
    if primitive is e.power and last.known is not None and np.all(last.known == 2):
        x = cheap(code, operands[0])
        return map_template("{0} * {0}", x.dtype, broadcast(code, node, [x, last])[:1])
    if node.can_fail:
        last = cheap(code, last)
        if primitive is e.power:
            fail_where(code, last, "{0} < 0", e.NEGATIVE_POWER)
        elif last.known is None or not last.known.all():
            fail_where(code, last, "{0} == 0", e.by_zero(primitive.name), shown=False)
    return map_template(
        template, node.outputs[0].dtype, broadcast(code, node, [*operands[:-1], last])
    )


def casts(node: Node) -> bool:
    """Parsing, and floats as text, follow Python's rules and stay there."""
    found, wanted = node.inputs[0].dtype, node.outputs[0].dtype
    if found in TEXT:
        return wanted in (found, "bytes")
    return not (wanted == "string" and found in FLOAT)


def cast(code: Code, node: Node, x: RowTensor) -> RowTensor:
    dtype, template = node.outputs[0].dtype, "{0}"
    if dtype == x.dtype:
        return x
    if dtype in TEXT:
        template = (
            "{0}.getBytes()" if x.dtype in TEXT else "UTF8String.fromString(String.valueOf({0}))"
        )
    elif "bool" in (dtype, x.dtype):
        template = "{0} != 0" if dtype == "bool" else "{0} ? 1 : 0"
    elif dtype in INTEGER:
        template = "(long) {0}"
        if node.can_fail:
            x, least, most = cheap(code, x), np.iinfo(dtype).min, np.iinfo(dtype).max
            whole, top = "{0}", f"{{0}} <= {most}L"
            if x.dtype in FLOAT:  # Both bounds are powers of two, which a double holds exactly.
                whole, top = "S.trunc({0})", f"{{0}} < {most + 1}D"
            bottom = f"{whole} >= {least}{'D' if x.dtype in FLOAT else 'L'}"
            fail_where(code, x, f"!({bottom} && {top})", e.does_not_fit(dtype))
    return map_template(template, dtype, [x])


def check(code: Code, node: Node, x: RowTensor, ok: RowTensor) -> RowTensor:
    fail_where(code, ok, "!{0}", node.attrs["message"], shown=False)
    return replace(x, known=None)
