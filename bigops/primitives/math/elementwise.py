"""Arithmetic, comparison, logic, selection and casts, all with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.interpreter import fail_where
from bigops.core.ir import Formulas, Primitive, Value, always
from bigops.core.leaves import as_value, as_values
from bigops.core.types import (
    BOOL,
    DTYPES,
    FLOAT,
    INTEGER,
    NUMBER,
    TEXT,
    Array,
    TensorType,
    as_dtype,
    broadcast,
    numpy_dtype,
    same_dtype,
)
from bigops.data.conform import find_changed

NEGATIVE_POWER: Final = "pow: an integer cannot be raised to the power {}. Cast to a float."


def by_zero(name: str) -> str:
    return f"{name}: an integer was divided by zero."


def does_not_fit(dtype: str) -> str:
    return f"cast: {{}} does not fit the dtype {dtype}."


def align(*arrays: Array) -> Sequence[Array]:
    """Give arrays one rank, by adding axes after the rows, so that NumPy broadcasts per row."""
    ndim = max(array.ndim for array in arrays)
    return [a if a.ndim == ndim else a[(slice(None), *[None] * (ndim - a.ndim))] for a in arrays]


def elementwise(
    name: str,
    kernel: Callable[..., Array],
    among: Sequence[str],
    gradient: Callable[..., Sequence[Value | None]] | None = None,
    *,
    arity: int = 1,
    result: Callable[[str], str] = lambda dtype: dtype,
    **options: Any,
) -> Primitive:
    """A primitive whose operands have one dtype, `among` the given ones."""

    def type_rule(*types: TensorType, **attrs: Any) -> TensorType:
        if len(types) != arity:
            raise GraphError(f"takes {arity} operands, but got {len(types)}.")
        dtype = same_dtype(*types, among=among)
        return TensorType(result(dtype), broadcast(*(t.shape for t in types)))

    def run_aligned(*arrays: Array, **attrs: Any) -> Array:
        return kernel(*align(*arrays))

    return Primitive(name, type_rule, run_aligned, gradient, elementwise=True, **options)


def _binary(*args: Any, **options: Any) -> Primitive:
    return elementwise(*args, arity=2, **options)


def _test(name: str, kernel: Callable[..., Array], among: Sequence[str], arity: int) -> Primitive:
    return elementwise(name, kernel, among, arity=arity, result=lambda _: "bool")


def smooth(
    name: str,
    kernel: Callable[..., Array],
    slope: Callable[..., Value],
    cost: str = "transcendental",
    **formulas: Any,
) -> Primitive:
    """A function of one float. `slope` gives its derivative from the operand and the result."""
    traits: dict[str, Any] = {"cost": cost, "formulas": Formulas(**formulas)}
    return elementwise(name, kernel, FLOAT, lambda g, y, x: (g * slope(x, y),), **traits)


def _standard(name: str, kernel: Callable[..., Array], slope: Any, **others: Any) -> Primitive:
    """One that Java's Math, Spark and ONNX all have under this name, unless `others` say so."""
    usual = {"java": f"Math.{name}({{0}})", "sql": f"{name}({{0}})", "onnx": name.title()}
    return smooth(name, kernel, slope, **(usual | others))


def flat(g: Value, out: Value, *operands: Value, **attrs: Any) -> Sequence[None]:
    """The gradient of a step function."""
    return [None] * len(operands)


def _special(name: str, *order: int) -> Callable[[Array], Array]:
    def kernel(x: Array) -> Array:
        import scipy.special

        found: Array = getattr(scipy.special, name)(*order, x)
        return found.astype(x.dtype, copy=False)

    return kernel


def _division(name: str, kernel: Callable[..., Array], gradient: Any, **options: Any) -> Primitive:
    def run_checked(x: Array, y: Array) -> Array:
        if y.dtype.kind != "f":
            fail_where(y == 0, by_zero(name))
        return kernel(x, y)

    return _binary(name, run_checked, NUMBER, gradient, can_fail=_on_integers, **options)


def _on_integers(x: TensorType, y: TensorType) -> bool:
    return x.dtype in INTEGER


def _power(x: Array, y: Array) -> Array:
    if y.dtype.kind != "f":
        fail_where(y < 0, NEGATIVE_POWER, y)
    elif (root := y == 0.5).any():
        # NumPy takes a square root where rows share that exponent, which makes NaN of -inf.
        x = np.where(root & ((x == -np.inf) | (x == 0)), abs(x), x)
    return np.power(x, y)


def _power_gradient(g: Value, out: Value, x: Value, y: Value) -> tuple[Value, Value]:
    # The selects keep 0 * inf out of the slopes at x = 0.
    dx = y * power(x, select(y == 0, 1, y - 1))
    return g * dx, g * out * log(select(x == 0, 1, x))


def _extreme_gradient(wins: Callable[[Value, Value], Value]) -> Callable[..., tuple[Value, Value]]:
    def gradient(g: Value, out: Value, x: Value, y: Value, ties: str = "split") -> Any:
        to_x, to_y = {"split": (g / 2, g / 2), "first": (g, 0), "both": (g, g)}[ties]
        return (
            select(x == y, to_x, select(wins(x, y), g, 0)),
            select(x == y, to_y, select(wins(y, x), g, 0)),
        )

    return gradient


add: Final = _binary("add", np.add, NUMBER, lambda g, out, x, y: (g, g))
subtract: Final = _binary("subtract", np.subtract, NUMBER, lambda g, out, x, y: (g, -g))
multiply: Final = _binary("multiply", np.multiply, NUMBER, lambda g, out, x, y: (g * y, g * x))
divide: Final = _division(
    "divide",
    np.true_divide,
    lambda g, out, x, y: (g / y, -g * out / y),
    result=lambda dtype: dtype if dtype in FLOAT else "float64",
)
floor_divide: Final = _division("floor_divide", np.floor_divide, flat)
remainder: Final = _division("remainder", np.remainder, lambda g, out, x, y: (g, -g * (x // y)))
fmod: Final = _division("fmod", np.fmod, lambda g, out, x, y: (g, -g * trunc(x / y)))
power: Final = _binary(
    "pow", _power, NUMBER, _power_gradient, can_fail=_on_integers, cost="transcendental"
)
maximum: Final = _binary("maximum", np.maximum, NUMBER, _extreme_gradient(lambda x, y: x > y))
minimum: Final = _binary("minimum", np.minimum, NUMBER, _extreme_gradient(lambda x, y: x < y))
atan2: Final = _binary(
    "atan2",
    np.arctan2,
    FLOAT,
    lambda g, out, y, x: (g * x / (x * x + y * y), -g * y / (x * x + y * y)),
    cost="transcendental",
)

negative: Final = elementwise("negative", np.negative, NUMBER, lambda g, out, x: (-g,))
absolute: Final = elementwise("abs", np.abs, NUMBER, lambda g, out, x: (g * sign(x),))
sign: Final[Primitive] = elementwise("sign", np.sign, NUMBER, flat)
floor: Final = elementwise("floor", np.floor, FLOAT, flat)
ceil: Final = elementwise("ceil", np.ceil, FLOAT, flat)
rint: Final = elementwise("round", np.rint, FLOAT, flat)
trunc: Final[Primitive] = elementwise("trunc", np.trunc, FLOAT, flat)
stop_gradient: Final = elementwise("stop_gradient", lambda x: x, DTYPES, flat)

# The back ends have lowerings of their own where a formula is None, or else leave it to NumPy.
_AT_ZERO: Final = "IF({0} = %s, CAST('-Infinity' AS DOUBLE), CAST('NaN' AS DOUBLE))"
exp: Final = _standard("exp", np.exp, lambda x, y: y, numba="exp({0})")
expm1: Final = _standard("expm1", np.expm1, lambda x, y: y + 1, onnx=None)
log: Final = _standard(
    "log", np.log, lambda x, y: 1 / x, sql=f"coalesce(ln({{0}}), {_AT_ZERO % 0})"
)
log1p: Final = _standard(
    "log1p",
    np.log1p,
    lambda x, y: 1 / (1 + x),
    sql=f"coalesce(log1p({{0}}), {_AT_ZERO % -1})",
    onnx=None,
)
sqrt: Final = _standard(
    "sqrt", np.sqrt, lambda x, y: 0.5 / y, cost="arithmetic", numba="np.sqrt({0})", onnx=None
)
sin: Final = _standard("sin", np.sin, lambda x, y: cos(x))
cos: Final[Primitive] = _standard("cos", np.cos, lambda x, y: -sin(x))
tan: Final = _standard("tan", np.tan, lambda x, y: 1 + y * y)
asin: Final = _standard("asin", np.arcsin, lambda x, y: 1 / sqrt(1 - x * x))
acos: Final = _standard("acos", np.arccos, lambda x, y: -1 / sqrt(1 - x * x))
atan: Final = _standard("atan", np.arctan, lambda x, y: 1 / (1 + x * x))
sinh: Final = _standard("sinh", np.sinh, lambda x, y: cosh(x))
cosh: Final[Primitive] = _standard("cosh", np.cosh, lambda x, y: sinh(x))
tanh: Final = _standard("tanh", np.tanh, lambda x, y: 1 - y * y, java="S.tanh({0})")
asinh: Final = smooth(
    "asinh", np.arcsinh, lambda x, y: 1 / sqrt(x * x + 1), java="S.asinh({0})", onnx="Asinh"
)
acosh: Final = smooth(
    "acosh", np.arccosh, lambda x, y: 1 / sqrt(x * x - 1), java="S.acosh({0})", onnx="Acosh"
)
atanh: Final = smooth(
    "atanh", np.arctanh, lambda x, y: 1 / (1 - x * x), java="S.atanh({0})", onnx="Atanh"
)
sigmoid: Final = smooth(
    "sigmoid",
    lambda x: 1 / (1 + np.exp(-x)),
    lambda x, y: y * (1 - y),
    java="1 / (1 + Math.exp(-{0}))",
    sql="1D / (1D + exp(-{0}))",
    numba="float32(1) / (float32(1) + exp(-{0}))",
)
erf: Final = smooth("erf", _special("erf"), lambda x, y: exp(-x * x) * (2 / math.sqrt(math.pi)))
erfc: Final = smooth("erfc", _special("erfc"), lambda x, y: exp(-x * x) * -2 / math.sqrt(math.pi))
lgamma: Final = smooth(
    "lgamma",
    lambda x: _special("gammaln")(np.where(np.isneginf(x), -x, x)),  # C gives +inf, unlike SciPy.
    lambda x, y: polygamma(x, order=0),
)
polygamma: Final[Primitive] = Primitive(
    "polygamma",
    lambda x, *, order: TensorType(same_dtype(x, among=FLOAT), x.shape),
    lambda x, *, order: _special("polygamma", order)(x),
    lambda g, out, x, *, order: (g * polygamma(x, order=order + 1),),
    elementwise=True,
)

equal: Final = _test("equal", np.equal, DTYPES, 2)
not_equal: Final = _test("not_equal", np.not_equal, DTYPES, 2)
less: Final = _test("less", np.less, DTYPES, 2)
less_equal: Final = _test("less_equal", np.less_equal, DTYPES, 2)
isnan: Final = _test("isnan", np.isnan, NUMBER, 1)
isinf: Final = _test("isinf", np.isinf, NUMBER, 1)

# On booleans these are the logical operations.
bitwise_and: Final = _binary("and", np.bitwise_and, BOOL + INTEGER)
bitwise_or: Final = _binary("or", np.bitwise_or, BOOL + INTEGER)
bitwise_xor: Final = _binary("xor", np.bitwise_xor, BOOL + INTEGER)
invert: Final = elementwise("not", np.invert, BOOL + INTEGER)
left_shift: Final = _binary("left_shift", np.left_shift, INTEGER)
right_shift: Final = _binary("right_shift", np.right_shift, INTEGER)


def _where_type(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    same_dtype(condition, among=BOOL)
    return TensorType(same_dtype(x, y), broadcast(condition.shape, x.shape, y.shape))


where: Final[Primitive] = Primitive(
    "where",
    _where_type,
    lambda *arrays: np.where(*align(*arrays)),
    lambda g, out, condition, x, y: (None, select(condition, g, 0), select(condition, 0, g)),
    elementwise=True,
)


def select(condition: Any, x: Any, y: Any) -> Value:
    """Elementwise `x` where `condition` holds, else `y`. Unlike ``cond``, it needs both sides."""
    return where(as_value(condition), *as_values(x, y))


def _cast_type(x: TensorType, *, dtype: str, wrap: bool = False) -> TensorType:
    if as_dtype(dtype) != x.dtype and "bytes" in (dtype, x.dtype) and {dtype, x.dtype} != {*TEXT}:
        raise GraphError(f"cannot turn {x.dtype} into {dtype}. Cast to string first.")
    return TensorType(dtype, x.shape)


def _cast_can_fail(x: TensorType, *, dtype: str, wrap: bool = False) -> bool:
    if x.dtype in TEXT:
        return dtype != "bytes"
    return dtype in INTEGER and not wrap and not np.can_cast(numpy_dtype(x.dtype), dtype)


def _cast(x: Array, *, dtype: str, wrap: bool = False) -> Array:
    if x.dtype == object:
        read = _each(lambda text: _from_text(text, dtype), x)
        return (read.astype(np.float64) if dtype in FLOAT else read).astype(numpy_dtype(dtype))
    if dtype == "string":
        return _each(str.lower, x.astype(str)) if x.dtype == bool else x.astype(str).astype(object)
    result = x.astype(dtype, copy=False)
    if dtype in INTEGER and not wrap and not np.can_cast(x.dtype, dtype):
        whole = np.trunc(x) if x.dtype.kind == "f" else x
        fail_where(find_changed(whole, result), does_not_fit(dtype), x)
    return result


def _each(fn: Callable[[Any], Any], x: Array) -> Array:
    found: Array = np.frompyfunc(fn, 1, 1)(x)
    return found


def _from_text(text: str | bytes, dtype: str) -> Any:
    if dtype == "bytes":
        return text.encode() if isinstance(text, str) else text
    text = text.decode() if isinstance(text, bytes) else text
    if dtype == "bool":
        return bool(["false", "true"].index(text.strip().lower()))
    if dtype in INTEGER and not np.iinfo(dtype).min <= int(text) <= np.iinfo(dtype).max:
        raise OverflowError(f"{text} does not fit the dtype {dtype}")
    return text if dtype == "string" else int(text) if dtype in INTEGER else float(text)


cast: Final[Primitive] = Primitive(
    "cast",
    _cast_type,
    _cast,
    lambda g, out, x, **_: (cast(g, dtype=x.dtype) if x.dtype in FLOAT else None,),
    elementwise=True,
    can_fail=_cast_can_fail,
)


def _check_type(x: TensorType, ok: TensorType, *, message: str) -> TensorType:
    same_dtype(ok, among=BOOL)
    return x


def _check(x: Array, ok: Array, *, message: str) -> Array:
    fail_where(~ok, message)
    return x


# Passes `x` on, and makes the row bad unless all of `ok` holds.
check: Final = Primitive(
    "check",
    _check_type,
    _check,
    lambda g, *_, **__: (g, None),
    itemwise=lambda x, ok, **_: not x.static,
    can_fail=always,
)
