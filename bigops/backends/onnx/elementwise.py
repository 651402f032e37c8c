"""Elementwise primitives in ONNX, with NumPy's results where ONNX defines others or none."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from bigops.backends.onnx.builder import Unsupported, Wire, ints
from bigops.backends.onnx.special import apply, erfc, expm1, log1p
from bigops.backends.onnx.table import FORMULA, Site, lowers
from bigops.backends.onnx.tensors import Tensor, align_wires
from bigops.core.ir import Primitive
from bigops.core.types import FLOAT, INTEGER

Formula = Callable[..., Wire]


def _bitwise(kind: str) -> Formula:
    return lambda x, *rest: x.op(kind if x.dtype == "bool" else f"Bitwise{kind}", *rest)


def _extreme(kind: str) -> Formula:
    def formula(x: Wire, y: Wire) -> Wire:
        if x.dtype in INTEGER:
            return (x < y).where(*((y, x) if kind == "Max" else (x, y)))
        # ONNX Runtime fuses Relu and Clip into the product or convolution before them.
        for data, bound in ((x, y), (y, x)):
            if x.dtype == "float32" and bound.array is not None and bound.array.shape == ():
                if kind == "Max" and bound.array == 0:
                    return data.op("Relu")
                if kind == "Min" and bound.array > 0 and data.source and data.source.kind == "Relu":
                    return data.op("Clip", 0, bound)
        return x.op(kind, y)

    return formula


def _nonzero(y: Wire) -> Wire:
    """A divisor that is safe: dividing an integer by zero would kill the process."""
    if y.dtype in FLOAT or (y.array is not None and y.array.all()):
        return y
    y.builder.fail_if(zero := y.equals(0), "An integer was divided by zero.")
    return zero.where(1, y)


def _divide(x: Wire, y: Wire) -> Wire:
    return x / y if x.dtype in FLOAT else x.cast("float64") / _nonzero(y).cast("float64")


def _divide_towards_zero(x: Wire, y: Wire) -> tuple[Wire, Wire]:
    """The quotient towards zero, and its remainder."""
    if x.dtype in FLOAT:
        rest = x.op("Mod", y, fmod=1)
        return (x - rest) / y, rest
    # The least integer divided by -1 traps too, and Mod would go through float64.
    safe = _nonzero(y)
    negates = safe.cast("int64").equals(-1)
    quotient = negates.where(-x, x / negates.where(1, safe))
    return quotient, x - quotient * y


def _overshoots(rest: Wire, y: Wire) -> Wire:
    return ~rest.equals(0) & ((rest < 0) ^ (y < 0))


def _floor_divide(x: Wire, y: Wire) -> Wire:
    quotient, rest = _divide_towards_zero(x, y)
    floored = quotient - _overshoots(rest, y).cast(x.dtype)
    return y.equals(0).where(x / y, floored.op("Round")) if x.dtype in FLOAT else floored


def _remainder(x: Wire, y: Wire) -> Wire:
    _, rest = _divide_towards_zero(x, y)
    return _overshoots(rest, y).where(rest + y, rest)


def _power(x: Wire, y: Wire) -> Wire:
    if x.dtype in FLOAT:
        return x.op("Pow", y)
    # Pow would go through float64, so square and multiply.
    x.builder.fail_if(y < 0, "An integer cannot be raised to a negative power.")

    def step(i: Wire, going: Wire, result: Wire, base: Wire, rest: Wire) -> Any:
        odd = rest.op("BitwiseAnd", 1).equals(1)
        return (rest > 1).any(), odd.where(result * base, result), base * base, rest / 2

    return x.builder.loop(x.builder.constant(64, "int64"), None, [x * y * 0 + 1, x, y], step)[0]


def _power_of_two(y: Wire, most: int) -> tuple[Wire, Wire]:
    """Whether `y` is from 0 to `most`, and there 2 ** y."""
    wide = y.cast("int64")
    within = (wide >= 0) & (wide <= most)
    return within, y.builder.constant(1 << ints(*range(64))).op("Gather", within.where(wide, 0))


def _left_shift(x: Wire, y: Wire) -> Wire:
    within, factor = _power_of_two(y, 63)
    return within.where(x.cast("int64") * factor, 0).cast(x.dtype)


def _right_shift(x: Wire, y: Wire) -> Wire:
    (within, factor), wide = _power_of_two(y, 62), x.cast("int64")
    return within.where(_floor_divide(wide, factor), -(wide < 0).cast("int64")).cast(x.dtype)


def _atan2(y: Wire, x: Wire) -> Wire:
    def negative(value: Wire) -> Wire:  # Also true of -0.0.
        return (value < 0) | (1 / value < 0)

    ratio = abs(y).equals(abs(x)).where((~y.equals(0)).cast(y.dtype), abs(y / x))
    angle = apply("Atan", ratio)
    return negative(x).where(math.pi - angle, angle) * (1 - 2 * negative(y).cast(y.dtype))


def _sqrt(x: Wire) -> Wire:
    found = x.op("Sqrt")
    # The guard would keep an exported normalisation from being fused.
    if not x.builder.quirks.sqrt_loses_inf or (x.builder.portable and _is_variance(x)):
        return found
    return x.equals(math.inf).where(x, found)


def _is_variance(x: Wire) -> bool:
    """Whether `x` is a mean and an epsilon."""
    terms = x.source.inputs if x.source and x.source.kind == "Add" else ()
    return any(term and term.source and term.source.kind == "ReduceMean" for term in terms)


def _erf(x: Wire) -> Wire:
    found = apply("Erf", x)
    return isnan(x).where(x, found) if x.builder.quirks.erf_loses_nan else found


def _float_test(kind: str) -> Formula:
    def formula(x: Wire) -> Wire:
        return x.cast("float64" if x.dtype == "float64" else "float32").op(kind)

    return formula


def _comparison_formula(kind: str) -> Formula:
    def formula(x: Wire, y: Wire) -> Wire:
        if x.dtype == "string":
            raise Unsupported("ONNX cannot order strings. Compare them with == or != only.")
        return x.op(kind, y)

    return formula


isnan: Final = _float_test("IsNaN")
_SAME_NAME: Final = "Abs Add Ceil Equal Floor Round Sign Where".split()
_FORMULAS: Final[dict[str, str | Formula]] = {
    **{kind.lower(): kind for kind in _SAME_NAME},
    **{kind.lower(): _bitwise(kind) for kind in ("And", "Or", "Xor", "Not")},
    "subtract": "Sub",
    "multiply": "Mul",
    "negative": "Neg",
    "divide": _divide,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": lambda x, y: _divide_towards_zero(x, y)[1],
    "pow": _power,
    "maximum": _extreme("Max"),
    "minimum": _extreme("Min"),
    "trunc": lambda x: abs(x).op("Floor") * x.op("Sign"),
    "expm1": expm1,
    "log1p": log1p,
    "atan2": _atan2,
    "sqrt": _sqrt,
    "erf": _erf,
    "erfc": erfc,
    "not_equal": lambda x, y: ~x.equals(y),
    "less": _comparison_formula("Less"),
    "less_equal": _comparison_formula("LessOrEqual"),
    "isnan": isnan,
    "isinf": _float_test("IsInf"),
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "stop_gradient": lambda x: x,
}


def apply_formula(primitive: Primitive, *operands: Wire) -> Wire:
    formula = primitive.formulas.onnx or _FORMULAS[primitive.name]
    return apply(formula, *operands) if isinstance(formula, str) else formula(*operands)


@lowers(FORMULA, *_FORMULAS)
def _elementwise(site: Site, *operands: Tensor, **_: Any) -> Tensor:
    wires, layout = align_wires(*operands)
    return layout.holding(apply_formula(site.node.primitive, *wires))


@lowers("sigmoid")
def _sigmoid(site: Site, x: Tensor) -> Tensor:
    # ONNX Runtime's Sigmoid is fast and fuses, but is only within 1e-7 of small results, and is 0
    # below -18. That is enough for a swish, and not for a probability.
    if x.wire.dtype == "float32" and _is_swish(site):
        return x.holding(x.wire.op("Sigmoid"))
    return x.holding(1 / (1 + (-x.wire).op("Exp")))


def _is_swish(site: Site) -> bool:
    """Whether the sigmoid of `x`, or of a multiple of it, is read only to multiply `x`."""
    (operand,), (result,) = site.node.inputs, site.node.outputs
    factors = operand.node.inputs if operand.node.primitive.name == "multiply" else ()
    unscaled = [factor for factor in factors if not factor.type.shared]
    allowed = {operand, result, *(unscaled if len(unscaled) == 1 else ())}
    return all(
        node and node.primitive.name == "multiply" and len(set(node.inputs) & allowed) == 2
        for node in site.function.readers(result)
    )


@lowers("cast")
def _cast(site: Site, x: Tensor, *, dtype: str, wrap: bool = False) -> Tensor:
    source = x.wire
    if "string" in (dtype, source.dtype) and source.dtype not in (dtype, *INTEGER):
        raise Unsupported("ONNX reads and writes numbers as text in its own way. Cast outside it.")
    if site.node.can_fail:
        limits = np.iinfo(dtype)
        wide = source.cast("float64" if source.dtype in FLOAT else "int64")
        above = (wide > limits.min - 1) | wide.equals(limits.min)
        site.builder.fail_if(~(above & (wide < limits.max + 1)), f"A value does not fit {dtype}.")
    return x.holding(source.cast(dtype))


@lowers("check")
def _check(site: Site, x: Tensor, ok: Tensor, *, message: str) -> Tensor:
    site.builder.fail_if(~ok.wire, message, is_small=not ok.shape)
    return x
