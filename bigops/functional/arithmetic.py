"""Elementwise functions and products, named as in the Python array API standard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import Literal, as_value, as_values, constant
from bigops.core.types import BOOL, FLOAT, INTEGER, as_dtype, same_dtype
from bigops.primitives import elementwise as p
from bigops.primitives.matmul import matmul as _matmul


def _function(primitive: Primitive, doc: str, floats: bool = False) -> Callable[..., Value]:
    def function(*operands: Any) -> Value:
        values = as_values(*operands)
        if floats and all(isinstance(value, Literal) for value in values):
            values = [as_value(value, "float64") for value in values]
        return primitive(*values)

    function.__name__, function.__doc__ = primitive.name, doc
    return function


def _of_floats(primitive: Primitive, what: str) -> Callable[..., Value]:
    return _function(primitive, f"Elementwise {what}, of floats.", floats=True)


def _rounding(primitive: Primitive, doc: str) -> Callable[[Any], Value]:
    def function(x: Any) -> Value:
        value = as_value(x)
        return value if value.dtype in INTEGER else primitive(value)

    function.__name__, function.__doc__ = primitive.name, f"{doc} The dtype stays."
    return function


def _logical(primitive: Primitive) -> Callable[..., Value]:
    def function(*operands: Any) -> Value:
        values = as_values(*operands)
        same_dtype(*(value.type for value in values), among=BOOL)
        return primitive(*values)

    function.__name__, function.__doc__ = f"logical_{primitive}", f"Elementwise {primitive}."
    return function


def _extreme(primitive: Primitive) -> Callable[..., Value]:
    def function(x: Any, y: Any, *, ties: str = "split") -> Value:
        """The elementwise extreme, or NaN where either side is.

        At a tie the gradient is ``"split"`` in half, or goes to the ``"first"`` or to ``"both"``.
        """
        check_choice("ties", ties, ("split", "first", "both"))
        return primitive(*as_values(x, y), ties=ties)

    function.__name__ = primitive.name
    return function


add = _function(p.add, "``x + y``. Integers wrap.")
subtract = _function(p.subtract, "``x - y``. Integers wrap.")
multiply = _function(p.multiply, "``x * y``. Integers wrap.")
divide = _function(p.divide, "``x / y``. Integers give float64, and a bad row if y is 0.")
floor_divide = _function(p.floor_divide, "``x // y``, rounded down.")
remainder = _function(p.remainder, "``x % y``, with the sign of y.")
fmod = _function(p.fmod, "The remainder with the sign of x.")
pow = _function(p.power, "``x ** y``.")
negative = _function(p.negative, "``-x``.")
abs = _function(p.absolute, "The absolute value.")
sign = _function(p.sign, "-1, 0 or 1, and NaN for NaN.")
matmul = _function(_matmul, "``x @ y``, as NumPy's for one row.")
stop_gradient = _function(p.stop_gradient, "`x`, which gradients treat as a constant.")
maximum, minimum = _extreme(p.maximum), _extreme(p.minimum)
floor = _rounding(p.floor, "Round down.")
ceil = _rounding(p.ceil, "Round up.")
round = _rounding(p.rint, "Round to the nearest integer, and halves to the even one.")
trunc = _rounding(p.trunc, "Round towards zero.")
exp, expm1 = _of_floats(p.exp, "exponential"), _of_floats(p.expm1, "exp(x) - 1")
log, log1p = _of_floats(p.log, "natural logarithm"), _of_floats(p.log1p, "log(1 + x)")
sqrt, sigmoid = _of_floats(p.sqrt, "square root"), _of_floats(p.sigmoid, "1 / (1 + exp(-x))")
sin, asin = _of_floats(p.sin, "sine"), _of_floats(p.asin, "inverse sine")
cos, acos = _of_floats(p.cos, "cosine"), _of_floats(p.acos, "inverse cosine")
tan, atan = _of_floats(p.tan, "tangent"), _of_floats(p.atan, "inverse tangent")
sinh, asinh = _of_floats(p.sinh, "sinh"), _of_floats(p.asinh, "inverse sinh")
cosh, acosh = _of_floats(p.cosh, "cosh"), _of_floats(p.acosh, "inverse cosh")
tanh, atanh = _of_floats(p.tanh, "tanh"), _of_floats(p.atanh, "inverse tanh")
erf, erfc = _of_floats(p.erf, "error function"), _of_floats(p.erfc, "1 - erf(x)")
lgamma, atan2 = _of_floats(p.lgamma, "log |gamma(x)|"), _of_floats(p.atan2, "angle of (x2, x1)")
equal = _function(p.equal, "``x == y``. NaN equals nothing.")
not_equal = _function(p.not_equal, "``x != y``. NaN differs from itself.")
less, less_equal = _function(p.less, "``x < y``."), _function(p.less_equal, "``x <= y``.")
isnan, isinf = _function(p.isnan, "Whether x is NaN."), _function(p.isinf, "Whether x is infinite.")
logical_and, logical_or = _logical(p.bitwise_and), _logical(p.bitwise_or)
logical_xor, logical_not = _logical(p.bitwise_xor), _logical(p.invert)
bitwise_and, bitwise_or = (
    _function(p.bitwise_and, "``x & y``."),
    _function(p.bitwise_or, "``x | y``."),
)
bitwise_xor, bitwise_invert = _function(p.bitwise_xor, "``x ^ y``."), _function(p.invert, "``~x``.")
bitwise_left_shift = _function(p.left_shift, "``x << y``.")
bitwise_right_shift = _function(p.right_shift, "``x >> y``.")
where = p.select


def greater(x: Any, y: Any) -> Value:
    """``x > y``."""
    return less(y, x)


def greater_equal(x: Any, y: Any) -> Value:
    """``x >= y``."""
    return less_equal(y, x)


def isfinite(x: Any) -> Value:
    """Whether x is neither NaN nor infinite."""
    return ~(isnan(x) | isinf(x))


def square(x: Any) -> Value:
    """``x * x``."""
    return multiply(x, x)


def reciprocal(x: Any) -> Value:
    """``1 / x``."""
    return divide(1, x)


def digamma(x: Any) -> Value:
    """The derivative of `lgamma`."""
    return p.polygamma(as_value(x), order=0)


def relu(x: Any) -> Value:
    """``maximum(x, 0)``, with no gradient at 0."""
    return maximum(0, x, ties="first")


def softplus(x: Any) -> Value:
    """``log(1 + exp(x))``, without overflow."""
    x = as_value(x)
    return where(x > 0, x, 0) + log1p(exp(where(x > 0, -x, x)))


def clip(x: Any, min: Any = None, max: Any = None) -> Value:
    """`x` limited to the given bounds."""
    low = as_value(x) if min is None else maximum(x, min, ties="first")
    return low if max is None else minimum(low, max, ties="first")


def cast(x: Any, dtype: Any, *, wrap: bool = False) -> Value:
    """`x` as another dtype. Floats are cut towards zero to become integers.

    A value that an integer dtype cannot hold makes a bad row. With `wrap`, an integer keeps its
    low bits instead, as in NumPy.
    """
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
    "bitwise_xor", "cast", "ceil", "clip", "cos", "cosh", "digamma", "divide", "equal", "erf",
    "erfc", "exp", "expm1", "floor", "floor_divide", "fmod", "greater", "greater_equal", "isfinite",
    "isinf", "isnan", "less", "less_equal", "lgamma", "log", "log1p", "logical_and", "logical_not",
    "logical_or", "logical_xor", "matmul", "maximum", "minimum", "multiply", "negative",
    "not_equal", "pow", "reciprocal", "relu", "remainder", "round", "sigmoid", "sign", "sin",
    "sinh", "softplus", "sqrt", "square", "stop_gradient", "subtract", "tan", "tanh", "trunc",
    "where",
]  # fmt: skip
