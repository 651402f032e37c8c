"""Elementwise functions and products, named as in the Python array API standard."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import Literal, as_value, as_values, constant
from bigops.core.options import check_flags
from bigops.core.types import BOOL, FLOAT, INTEGER, NUMBER, as_dtype, same_dtype
from bigops.functional.public_names import publish_function
from bigops.primitives.math import elementwise as p
from bigops.primitives.math.matmul import matmul as _matmul


def _function(
    primitive: Primitive, doc: str, *example: str, name: str = "", arity: int = 2, **kind: bool
) -> Callable[..., Value]:
    """With ``floats``, Python's integers count as floats. With ``logical``, only booleans pass."""

    def function(*operands: Any) -> Value:
        values = _floats(*operands) if kind.get("floats") else as_values(*operands)
        if kind.get("logical"):
            same_dtype(*(value.type for value in values), among=BOOL)
        return primitive(*values)

    return publish_function(function, name or primitive.name, doc, (example[0], example[1]), arity)


def _floats(*operands: Any) -> list[Value]:
    values = as_values(*operands)
    if all(isinstance(value, Literal) for value in map(as_value, operands)):
        return [as_value(operand, "float64") for operand in operands]
    return values


def _of_floats(primitive: Primitive, what: str, *example: str) -> Callable[..., Value]:
    return _function(primitive, f"{what}, for each float of `x`.", *example, arity=1, floats=True)


def _rounding_function(primitive: Primitive, doc: str, result: str) -> Callable[[Any], Value]:
    def function(x: Any) -> Value:
        value = as_value(x)
        return value if value.dtype in INTEGER else primitive(value)

    return publish_function(
        function, primitive.name, f"{doc} The dtype stays.", ("[-1.5, 2.5, 2.7]", result)
    )


def _logical(primitive: Primitive, doc: str, result: str) -> Callable[..., Value]:
    example = "[True, True, False], [True, False, False]"
    return _function(primitive, doc, example, result, name=f"logical_{primitive}", logical=True)


def _bitwise(primitive: Primitive, sign: str, *example: str) -> Callable[..., Value]:
    doc = f"``x {sign} y``, on the bits of integers."
    return _function(primitive, doc, *example, name=f"bitwise_{primitive}")


def _extreme(primitive: Primitive, which: str, result: str) -> Callable[..., Value]:
    def function(x: Any, y: Any, *, ties: str = "split") -> Value:
        check_choice("ties", ties, ("split", "first", "both"))
        return primitive(*as_values(x, y), ties=ties)

    doc = (
        f"The {which} of `x` and `y`, element by element, or NaN where either is.\n\n"
        'At a tie the gradient is ``"split"`` in half, or goes to the ``"first"`` or to ``"both"``.'
    )
    return publish_function(function, primitive.name, doc, ("[1, 5], 3", result))


add = _function(p.add, "``x + y``. Integers wrap around on overflow.", "[1, 2], 10", "[11, 12]")
subtract = _function(p.subtract, "``x - y``. Integers wrap around.", "[1, 2], 10", "[-9, -8]")
multiply = _function(p.multiply, "``x * y``. Integers wrap around.", "[1, 2], 10", "[10, 20]")
divide = _function(
    p.divide, "``x / y``. Integers give float64, and a bad row if y is 0.", "7, 2", "3.5"
)
floor_divide = _function(p.floor_divide, "``x // y``, rounded down.", "[7, -7], 2", "[3, -4]")
remainder = _function(p.remainder, "``x % y``, with the sign of y.", "[7, -7], 3", "[1, 2]")
fmod = _function(p.fmod, "The remainder of ``x / y``, with the sign of x.", "[7, -7], 3", "[1, -1]")
pow = _function(p.power, "``x ** y``.", "[2, 3], 2", "[4, 9]")
negative = _function(p.negative, "``-x``.", "[1, -2]", "[-1, 2]", arity=1)
abs = _function(p.absolute, "The absolute value.", "[1, -2]", "[1, 2]", arity=1)
sign = _function(p.sign, "-1, 0 or 1, and NaN for NaN.", "[-7, 0, 3]", "[-1, 0, 1]", arity=1)
matmul = _function(
    _matmul, "The matrix product ``x @ y``, as NumPy's.", "[[1, 2], [3, 4]], [1, 10]", "[21, 43]"
)
stop_gradient = _function(
    p.stop_gradient, "`x` itself, which gradients treat as a constant.", "[1, 2]", "[1, 2]", arity=1
)
maximum, minimum = _extreme(p.maximum, "larger", "[3, 5]"), _extreme(p.minimum, "smaller", "[1, 3]")
floor = _rounding_function(p.floor, "Round down.", "[-2.0, 2.0, 2.0]")
ceil = _rounding_function(p.ceil, "Round up.", "[-1.0, 3.0, 3.0]")
round = _rounding_function(
    p.rint, "Round to the nearest integer, and halves to the even one.", "[-2.0, 2.0, 3.0]"
)
trunc = _rounding_function(p.trunc, "Round towards zero.", "[-1.0, 2.0, 2.0]")
exp = _of_floats(p.exp, "The exponential", "[0, 1]", "[1.0, 2.718]")
expm1 = _of_floats(p.expm1, "``exp(x) - 1``, accurate near 0", "[0, 1]", "[0.0, 1.718]")
log = _of_floats(p.log, "The natural logarithm", "[1, 2]", "[0.0, 0.693]")
log1p = _of_floats(p.log1p, "``log(1 + x)``, accurate near 0", "[0, 1]", "[0.0, 0.693]")
sqrt = _of_floats(p.sqrt, "The square root", "[4, 2]", "[2.0, 1.414]")
sigmoid = _of_floats(p.sigmoid, "``1 / (1 + exp(-x))``", "[0, 1]", "[0.5, 0.731]")
sin = _of_floats(p.sin, "The sine of an angle in radians", "[0, 1]", "[0.0, 0.841]")
cos = _of_floats(p.cos, "The cosine of an angle in radians", "[0, 1]", "[1.0, 0.54]")
tan = _of_floats(p.tan, "The tangent of an angle in radians", "[0, 1]", "[0.0, 1.557]")
asin = _of_floats(p.asin, "The inverse sine, in radians", "[0, 1]", "[0.0, 1.571]")
acos = _of_floats(p.acos, "The inverse cosine, in radians", "[0, 1]", "[1.571, 0.0]")
atan = _of_floats(p.atan, "The inverse tangent, in radians", "[0, 1]", "[0.0, 0.785]")
sinh = _of_floats(p.sinh, "The hyperbolic sine", "[0, 1]", "[0.0, 1.175]")
cosh = _of_floats(p.cosh, "The hyperbolic cosine", "[0, 1]", "[1.0, 1.543]")
tanh = _of_floats(p.tanh, "The hyperbolic tangent", "[0, 1]", "[0.0, 0.762]")
asinh = _of_floats(p.asinh, "The inverse of `sinh`", "[0, 1]", "[0.0, 0.881]")
acosh = _of_floats(p.acosh, "The inverse of `cosh`", "[1, 2]", "[0.0, 1.317]")
atanh = _of_floats(p.atanh, "The inverse of `tanh`", "[0, 0.5]", "[0.0, 0.549]")
erf = _of_floats(p.erf, "The error function", "[0, 1]", "[0.0, 0.843]")
erfc = _of_floats(p.erfc, "``1 - erf(x)``, accurate for large x", "[0, 1]", "[1.0, 0.157]")
lgamma = _of_floats(p.lgamma, "``log(abs(gamma(x)))``", "[1, 3]", "[0.0, 0.693]")
atan2 = _function(
    p.atan2, "The inverse tangent of ``x / y``, in their quadrant.", "1, -1", "2.356", floats=True
)
equal = _function(p.equal, "``x == y``. NaN equals nothing.", "[1, 2], 2", "[False, True]")
not_equal = _function(p.not_equal, "``x != y``, also true for NaN.", "[1, 2], 2", "[True, False]")
less = _function(p.less, "``x < y``.", "[1, 2], 2", "[True, False]")
less_equal = _function(p.less_equal, "``x <= y``.", "[2, 3], 2", "[True, False]")
isnan = _function(p.isnan, "Whether x is NaN.", '[1, float("nan")]', "[False, True]", arity=1)
isinf = _function(p.isinf, "Whether x is infinite.", '[1, float("inf")]', "[False, True]", arity=1)
logical_and = _logical(p.bitwise_and, "Whether both booleans are true.", "[True, False, False]")
logical_or = _logical(p.bitwise_or, "Whether either boolean is true.", "[True, True, False]")
logical_xor = _logical(p.bitwise_xor, "Whether just one boolean is true.", "[False, True, False]")
logical_not = _function(
    p.invert,
    "The opposite of a boolean.",
    "True",
    "False",
    name="logical_not",
    arity=1,
    logical=True,
)
bitwise_and = _bitwise(p.bitwise_and, "&", "12, 10", "8")
bitwise_or = _bitwise(p.bitwise_or, "|", "12, 10", "14")
bitwise_xor = _bitwise(p.bitwise_xor, "^", "12, 10", "6")
bitwise_left_shift = _bitwise(p.left_shift, "<<", "3, 2", "12")
bitwise_right_shift = _bitwise(p.right_shift, ">>", "12, 2", "3")
bitwise_invert = _function(
    p.invert, "``~x``: each bit flipped.", "[0, 5]", "[-1, -6]", name="bitwise_invert", arity=1
)


def where(condition: Any, x: Any, y: Any) -> Value:
    """`x` where `condition` holds and `y` elsewhere, element by element.

    Both sides are computed for every row. To compute only one, use `cond`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.where([True, False], [1, 2], 0)).tolist()
    [1, 0]
    """
    return p.select(condition, x, y)


def positive(x: Any) -> Value:
    """``+x``, which is `x` itself.

    >>> import bigops as bo
    >>> bo.evaluate(bo.positive([1, -2])).tolist()
    [1, -2]
    """
    value = as_value(x)
    same_dtype(value.type, among=NUMBER)
    return value


def _wide(*operands: Any) -> tuple[str, list[Value]]:
    """The dtype of some floats, and them as float64."""
    values = _floats(*operands)
    dtype = same_dtype(*(value.type for value in values), among=FLOAT)
    return dtype, [cast(value, "float64") for value in values]


def _logarithm(x: Any, base: float) -> Value:
    dtype, (wide,) = _wide(x)
    rough = log(wide) / math.log(base)
    if dtype != "float64":
        return cast(rough, dtype)
    # Dividing the nearest power out first makes the result exact for the powers themselves.
    limit = int(math.log(2.0**1022, base))
    whole = clip(round(rough), -limit, limit)
    return whole + log(wide / pow(base, whole)) / math.log(base)


def log2(x: Any) -> Value:
    """The logarithm to base 2, for each float of `x`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.log2([1, 8])).tolist()
    [0.0, 3.0]
    """
    return _logarithm(x, 2.0)


def log10(x: Any) -> Value:
    """The logarithm to base 10, for each float of `x`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.log10([1, 1000])).tolist()
    [0.0, 3.0]
    """
    return _logarithm(x, 10.0)


def logaddexp(x: Any, y: Any) -> Value:
    """``log(exp(x) + exp(y))``, without overflow.

    >>> import bigops as bo
    >>> bo.evaluate(bo.logaddexp(1000, 1000)).round(3).tolist()
    1000.693
    """
    x, y = _floats(x, y)
    return maximum(x, y) + log1p(exp(-abs(where(x == y, 0, x - y))))


def hypot(x: Any, y: Any) -> Value:
    """``sqrt(x * x + y * y)``, without overflow or underflow.

    >>> import bigops as bo
    >>> bo.evaluate(bo.hypot(3, 4)).tolist()
    5.0
    """
    dtype, (x, y) = _wide(x, y)
    size = maximum(abs(x), abs(y))
    scale = where(size > 1e150, 2.0**-600, where(size < 1e-150, 2.0**600, 1.0))
    length = sqrt(square(x * scale) + square(y * scale)) / scale
    return cast(where(isinf(x) | isinf(y), math.inf, length), dtype)


def signbit(x: Any) -> Value:
    """Whether a float is negative, or is -0.0. NaN gives false, whatever its bits.

    >>> import bigops as bo
    >>> bo.evaluate(bo.signbit([-2.0, -0.0, 0.0])).tolist()
    [True, True, False]
    """
    (value,) = _floats(x)
    same_dtype(value.type, among=FLOAT)
    return (value < 0) | (1 / value < 0)


def copysign(x: Any, y: Any) -> Value:
    """The size of `x` with the sign of `y`, as `signbit` reads it.

    >>> import bigops as bo
    >>> bo.evaluate(bo.copysign([2, -3], [-1, 1])).tolist()
    [-2.0, 3.0]
    """
    x, y = _floats(x, y)
    return abs(x) * where(signbit(y), -1, constant(1, y.dtype))


def greater(x: Any, y: Any) -> Value:
    """``x > y``.

    >>> import bigops as bo
    >>> bo.evaluate(bo.greater([1, 3], 2)).tolist()
    [False, True]
    """
    return less(y, x)


def greater_equal(x: Any, y: Any) -> Value:
    """``x >= y``.

    >>> import bigops as bo
    >>> bo.evaluate(bo.greater_equal([1, 2], 2)).tolist()
    [False, True]
    """
    return less_equal(y, x)


def isfinite(x: Any) -> Value:
    """Whether x is neither NaN nor infinite.

    >>> import bigops as bo
    >>> bo.evaluate(bo.isfinite([1, float("inf")])).tolist()
    [True, False]
    """
    return ~(isnan(x) | isinf(x))


def square(x: Any) -> Value:
    """``x * x``.

    >>> import bigops as bo
    >>> bo.evaluate(bo.square([2, -3])).tolist()
    [4, 9]
    """
    return multiply(x, x)


def reciprocal(x: Any) -> Value:
    """``1 / x``.

    >>> import bigops as bo
    >>> bo.evaluate(bo.reciprocal([2, 4])).tolist()
    [0.5, 0.25]
    """
    return divide(1, x)


def digamma(x: Any) -> Value:
    """The derivative of `lgamma`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.digamma(1)).round(3).tolist()
    -0.577
    """
    return p.polygamma(*_floats(x), order=0)


def relu(x: Any) -> Value:
    """``maximum(x, 0)``, with no gradient at 0.

    >>> import bigops as bo
    >>> bo.evaluate(bo.relu([-1, 2])).tolist()
    [0, 2]
    """
    return maximum(0, x, ties="first")


def softplus(x: Any) -> Value:
    """``log(1 + exp(x))``, without overflow.

    >>> import bigops as bo
    >>> bo.evaluate(bo.softplus([0.0, 1000.0])).round(3).tolist()
    [0.693, 1000.0]
    """
    x = as_value(x)
    return where(x > 0, x, 0) + log1p(exp(where(x > 0, -x, x)))


def clip(x: Any, min: Any = None, max: Any = None) -> Value:
    """`x`, raised to `min` and lowered to `max`. Either bound may be left out.

    >>> import bigops as bo
    >>> bo.evaluate(bo.clip([-5, 2, 9], 0, 3)).tolist()
    [0, 2, 3]
    """
    low = as_value(x) if min is None else maximum(x, min, ties="first")
    return low if max is None else minimum(low, max, ties="first")


def cast(x: Any, dtype: Any, *, wrap: bool = False) -> Value:
    """`x` as another dtype. Floats are cut towards zero to become integers.

    A value that an integer dtype cannot hold makes a bad row. With `wrap`, an integer keeps its
    low bits instead, as in NumPy.

    >>> import bigops as bo
    >>> bo.evaluate(bo.cast([1.9, -1.9], "int32")).tolist()
    [1, -1]
    """
    check_flags(wrap=wrap)
    value, dtype = as_value(x), as_dtype(dtype)
    if value.dtype == dtype:
        return constant(value.node.attrs["value"]) if isinstance(value, Literal) else value
    if wrap and value.dtype in FLOAT and dtype in INTEGER:
        raise GraphError("cast: only integers wrap. Clip the float, or cast it to int64 first.")
    return p.cast(value, dtype=dtype, wrap=wrap)


astype = cast

__all__ = [
    "abs", "acos", "acosh", "add", "asin", "asinh", "astype", "atan", "atan2", "atanh",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "cast", "ceil", "clip", "copysign", "cos", "cosh", "digamma", "divide", "equal",
    "erf", "erfc", "exp", "expm1", "floor", "floor_divide", "fmod", "greater", "greater_equal",
    "hypot", "isfinite", "isinf", "isnan", "less", "less_equal", "lgamma", "log", "log1p", "log2",
    "log10", "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul",
    "maximum", "minimum", "multiply", "negative", "not_equal", "positive", "pow", "reciprocal",
    "relu", "remainder", "round", "sigmoid", "sign", "signbit", "sin", "sinh", "softplus", "sqrt",
    "square", "stop_gradient", "subtract", "tan", "tanh", "trunc", "where",
]  # fmt: skip
