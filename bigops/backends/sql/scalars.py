"""Elementwise primitives in Spark SQL, which by itself is neither IEEE 754 nor wrapping."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

import numpy as np

from bigops.backends.sql.query import Expr, Inexpressible, Query, constant, literal, sql_type
from bigops.core.ir import PRIMITIVES
from bigops.core.types import FLOAT, INTEGER, TEXT, numpy_dtype
from bigops.primitives.math.elementwise import by_zero, does_not_fit
from bigops.primitives.text.cells import CUT_CHARACTER, NEGATIVE_BOUND

Lowering = Callable[..., Expr]

_SIGN: Final = literal(-(2**63), "int64")
_REST: Final = literal(2**63 - 1, "int64")
_LONGEST: Final = literal(2**30 - 1, "int64")  # Two of these and 1 still fit Spark's positions.
_NAN: Final = literal(math.nan, "float64")
_MINUS_INF: Final = literal(-math.inf, "float64")


def _same(template: str) -> Lowering:
    return lambda q, *operands, **_: q(template, operands[-1].dtype, *operands)


def _test(template: str) -> Lowering:
    return lambda q, *operands: q(template, "bool", *operands)


def _round_from_double(template: str) -> Lowering:
    """For SQL that answers in double precision."""
    return lambda q, *xs: q(f"CAST({template} AS {sql_type(xs[0].dtype)})", xs[0].dtype, *xs)


def wrap_integer(q: Query, x: Expr, dtype: str) -> Expr:
    """The low bits of a BIGINT, as `dtype` holds them."""
    spare = 64 - 8 * numpy_dtype(dtype).itemsize
    if not spare:
        return replace(x, dtype=dtype)
    return q(
        "{0} & 255L" if dtype == "uint8" else f"shiftright(shiftleft({{0}}, {spare}), {spare})",
        dtype,
        x,
    )


def _wrap_overflow(narrow: str, wide: Lowering) -> Lowering:
    def lowering(q: Query, *operands: Expr) -> Expr:
        dtype = operands[0].dtype
        return (
            wide(q, *operands)
            if dtype == "int64"
            else wrap_integer(q, q(narrow, dtype, *operands), dtype)
        )

    return lowering


# With the sign bits set aside neither can overflow, which ANSI mode would refuse.
add64: Final = _same(f"(({{0}} | {_SIGN}) + ({{1}} & {_REST})) ^ ((~{{0}} ^ {{1}}) & {_SIGN})")
_subtract64: Final = _same(f"(({{0}} & {_REST}) - ({{1}} & {_REST})) ^ (({{0}} ^ {{1}}) & {_SIGN})")


def _multiply64(q: Query, x: Expr, y: Expr) -> Expr:
    """Long multiplication on signed 32-bit halves."""
    low_x, low_y = (q.shared(wrap_integer(q, v, "int32")) for v in (x, y))
    high_x, high_y = (
        q("shiftright({0}, 32) + (shiftright({0}, 31) & 1L)", "int64", v) for v in (x, y)
    )
    cross = "shiftleft((({0} * {1}) & 4294967295L) + (({2} * {3}) & 4294967295L), 32)"
    return add64(
        q, q("{0} * {1}", "int64", low_x, low_y), q(cross, "int64", high_x, low_y, low_x, high_y)
    )


_subtract_int: Final = _wrap_overflow("{0} - {1}", _subtract64)


def _negative_int(q: Query, x: Expr) -> Expr:
    return _subtract_int(q, constant(0, x.dtype), x)


def _guard_divisor(name: str, lowering: Lowering) -> Lowering:
    def check_divisor(q: Query, x: Expr, y: Expr) -> Expr:
        y = q.shared(y)
        if y.constant:
            return lowering(q, x, y)
        message = by_zero(name)
        zero = q("{1} = 0", "bool", x, y)
        return q.fail_where(lowering(q, x, q("IF({0} = 0, 1L, {0})", y.dtype, y)), zero, message)

    return check_divisor


_fmod_int: Final = _same("{0} % {1}")


def _remainder_int(q: Query, x: Expr, y: Expr) -> Expr:
    return q("{0} + IF({0} != 0 AND ({0} ^ {1}) < 0, {1}, 0L)", x.dtype, _fmod_int(q, x, y), y)


def _floor_divide_int(q: Query, x: Expr, y: Expr) -> Expr:
    down = "({0} div IF({1} = -1, 1L, {1})) - IF({2} != 0 AND ({2} ^ {1}) < 0, 1L, 0L)"
    quotient = q(down, x.dtype, x, y, _fmod_int(q, x, y))
    return q("IF({0} = -1, {1}, {2})", x.dtype, y, _negative_int(q, x), quotient)


def _divide(q: Query, x: Expr, y: Expr) -> Expr:
    # pow(y, -1) is an infinity with the sign of the zero.
    return _round_from_double(
        "{0} / {1}" if y.constant else "coalesce(try_divide({0}, {1}), {0} * pow({1}, -1D))"
    )(q, x, y)


_fmod: Final = _round_from_double(f"coalesce({{0}} % IF({{1}} = 0, NULL, {{1}}), {_NAN})")
_floor: Final = _round_from_double("rint({0}) - IF(rint({0}) > {0}, 1D, 0D)")
_ceil: Final = _round_from_double("-(rint(-{0}) - IF(rint(-{0}) > -{0}, 1D, 0D))")
_OPPOSED: Final = "{0} != 0 AND ({0} < 0) != ({1} < 0)"


def _remainder(q: Query, x: Expr, y: Expr) -> Expr:
    zero = "IF({1} < 0, -abs({0}), abs({0}))"
    template = f"IF({{0}} = 0, {zero}, IF({_OPPOSED}, {{0}} + {{1}}, {{0}}))"
    return q(template, x.dtype, _fmod(q, x, y), y)


def _floor_divide(q: Query, x: Expr, y: Expr) -> Expr:
    """NumPy's way, which stays consistent with the remainder."""
    rest = q.shared(_fmod(q, x, y))
    exact = _divide(q, q("{0} - {1}", x.dtype, x, rest), y)
    near = q.shared(q(f"{{2}} - IF({_OPPOSED}, 1F, 0F)", x.dtype, rest, y, exact))
    snapped = q("{1} + IF({0} - {1} > 0.5F, 1F, 0F)", x.dtype, near, _floor(q, near))
    return q(
        "IF({0} = 0, {1}, IF({2} = 0, 0F * {1}, {3}))", x.dtype, y, _divide(q, x, y), near, snapped
    )


def _compare(operator: str, negated: bool = False) -> Lowering:
    """Spark's NaN equals itself and is above everything, so it can only win on the right."""

    def lowering(q: Query, x: Expr, y: Expr) -> Expr:
        sides = (x, y) if operator == "=" else (y,)
        safe = x.dtype not in FLOAT or any(
            s.constant is not None and s.constant == s.constant for s in sides
        )
        test = f"{{0}} {operator} {{1}}" + ("" if safe else " AND NOT isnan({1})")
        return q(f"NOT ({test})" if negated else test, "bool", x, y)

    return lowering


def fits(q: Query, x: Expr, dtype: str) -> Expr:
    """Whether the whole part of a number is in the range of an integer dtype."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if x.dtype not in FLOAT:
        return q(
            f"{{0}} >= {literal(low, 'int64')} AND {{0}} <= {literal(high, 'int64')}", "bool", x
        )
    below = math.nextafter(low, -math.inf) if dtype == "int64" else low - 1
    return q(
        f"{{0}} > {literal(below, 'float64')} AND {{0}} < {literal(high + 1, 'float64')}", "bool", x
    )


def convert_dtype(q: Query, x: Expr, dtype: str) -> Expr:
    """A number or boolean as another dtype. The result is arbitrary where it does not fit."""
    if dtype in TEXT or x.dtype in TEXT:
        raise Inexpressible(f"a cast from {x.dtype} to {dtype}")
    if dtype == "bool":
        return q("{0} != 0", dtype, x)
    if dtype in INTEGER and x.dtype in FLOAT:
        return q("CAST(IF({1}, {0}, 0F) AS BIGINT)", dtype, x, fits(q, x, dtype))
    return (
        replace(x, dtype=dtype)
        if sql_type(dtype) == sql_type(x.dtype)
        else q(f"CAST({{0}} AS {sql_type(dtype)})", dtype, x)
    )


def _cast(q: Query, x: Expr, *, dtype: str, wrap: bool = False) -> Expr:
    x = q.shared(x)
    result = convert_dtype(q, x, dtype)
    if dtype not in INTEGER or np.can_cast(numpy_dtype(x.dtype), dtype):
        return result
    bad = q("NOT {0}", "bool", fits(q, x, dtype))
    result = wrap_integer(q, result, dtype)
    return result if wrap else q.fail_where(result, bad, does_not_fit(dtype), x)


def _substring(q: Query, x: Expr, start: Expr, length: Expr) -> Expr:
    raw = q.shared(q("CAST({0} AS BINARY)", "bytes", x))
    first, count = (
        q(f"CAST(least(greatest({{0}}, 0L), {_LONGEST}) AS INT)", "int64", v)
        for v in (start, length)
    )
    part = q(
        f"CAST(substring({{0}}, {{1}} + 1, {{2}}) AS {sql_type(x.dtype)})",
        x.dtype,
        raw,
        first,
        count,
    )
    for bound in (start, length):
        if bound.constant is None or bound.constant < 0:
            part = q.fail_where(
                part, replace(q("{0} < 0", "bool", bound), nulls=part.nulls), NEGATIVE_BOUND, bound
            )
    if x.dtype == "bytes":
        return part
    inside = (
        f"substring({{0}}, {at} + 1, 1) BETWEEN X'80' AND X'BF'" for at in ("{1}", "{1} + {2}")
    )
    cut = q(f"{{2}} > 0 AND ({' OR '.join(inside)})", "bool", raw, first, count)
    return q.fail_where(part, cut, CUT_CHARACTER)


_COMMON: Final[dict[str, Lowering]] = {
    "equal": _compare("="),
    "not_equal": _compare("=", negated=True),
    "less": _compare("<"),
    "less_equal": _compare("<="),
    "where": _same("IF({0}, {1}, {2})"),
    "cast": _cast,
    "substring": _substring,
    # Spark's NaN is the greatest value. Between 0.0 and -0.0, NumPy keeps the second.
    "maximum": _same("greatest({1}, {0})"),
}
_BOOLEANS: Final[dict[str, Lowering]] = {
    "and": _same("{0} AND {1}"),
    "or": _same("{0} OR {1}"),
    "xor": _same("{0} != {1}"),
    "not": _same("NOT {0}"),
}
_INTEGERS: Final[dict[str, Lowering]] = {
    "add": _wrap_overflow("{0} + {1}", add64),
    "subtract": _subtract_int,
    "multiply": _wrap_overflow("{0} * {1}", _multiply64),
    "negative": _negative_int,
    "abs": lambda q, x: q("IF({0} < 0, {1}, {0})", x.dtype, x, _negative_int(q, x)),
    "sign": _same("CAST(signum({0}) AS BIGINT)"),
    "minimum": _same("least({0}, {1})"),
    "divide": _guard_divisor(
        "divide", lambda q, x, y: q("CAST({0} AS DOUBLE) / {1}", "float64", x, y)
    ),
    "floor_divide": _guard_divisor("floor_divide", _floor_divide_int),
    "remainder": _guard_divisor("remainder", _remainder_int),
    "fmod": _guard_divisor("fmod", _fmod_int),
    "and": _same("{0} & {1}"),
    "or": _same("{0} | {1}"),
    "xor": _same("{0} ^ {1}"),
    "not": lambda q, x: wrap_integer(q, q("~{0}", x.dtype, x), x.dtype),
    "isnan": _test("{0} != {0}"),
    "isinf": _test("{0} != {0}"),
}
_FLOATS: Final[dict[str, Lowering]] = {
    "add": _same("{0} + {1}"),
    "subtract": _same("{0} - {1}"),
    "multiply": _same("{0} * {1}"),
    "negative": _same("-{0}"),
    "abs": _same("abs({0})"),
    "sign": _round_from_double("signum({0}) + 0D"),
    "minimum": _same("-greatest(-{1}, -{0})"),
    "divide": _divide,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "pow": _round_from_double(
        f"IF({{0}} = 1 OR ({{0}} = -1 AND -abs({{1}}) = {_MINUS_INF}), 1D, pow({{0}}, {{1}}))"
    ),
    "floor": _floor,
    "ceil": _ceil,
    "round": _round_from_double("rint({0})"),
    "trunc": lambda q, x: q("IF({0} < 0, {1}, {2})", x.dtype, x, _ceil(q, x), _floor(q, x)),
    "isnan": _test("isnan({0})"),
    "isinf": _test(f"-abs({{0}}) = {_MINUS_INF}"),
}


def elementwise(q: Query, name: str, *operands: Expr, **attrs: Any) -> Expr:
    dtype = operands[-1].dtype
    table = _FLOATS if dtype in FLOAT else _INTEGERS if dtype in INTEGER else _BOOLEANS
    lowering = table.get(name) or _COMMON.get(name)
    if formula := PRIMITIVES[name].formulas.sql:
        lowering = _round_from_double(formula)
    if lowering is None:
        raise Inexpressible(f"{name} on {dtype}")
    return lowering(q, *operands, **attrs)
