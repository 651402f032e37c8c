"""Functions that ONNX Runtime lacks, or has in float32 only, built from those that it has."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Final

import numpy as np

from bigops.backends.onnx.builder import Wire

_LARGE: Final = 1e8  # From here on, x * x + 1 rounds to x * x.
_HUGE: Final = 1e300
_ERF_TERMS: Final = 20  # Of its Taylor series, which is used below 1.


def apply(kind: str, x: Wire, *others: Wire) -> Wire:
    """ONNX's operator, or in an exported model a formula that keeps the digits of a float64."""
    by_formula = kind in _IN_FLOAT64 and x.dtype == "float64" and x.builder.portable
    return _IN_FLOAT64[kind](x) if by_formula else x.op(kind, *others)


def expm1(x: Wire) -> Wire:
    # Near 0, dividing by log(u) cancels the rounding error of u.
    u = x.op("Exp")
    return u.equals(1).where(x, (abs(x) < 0.5).where((u - 1) * (x / u.op("Log")), u - 1))


def log1p(x: Wire) -> Wire:
    u = x + 1
    return u.equals(1).where(x, u.op("Log") * (abs(x) < 0.5).where(x / (u - 1), 1))


@functools.cache
def _erfc_series() -> list[float]:
    """A polynomial in 2t - 1 for exp(z * z) * erfc(z) / t, where t is 2 / (2 + z)."""
    from scipy.special import erfcx

    series = np.polynomial.Chebyshev.interpolate(lambda u: erfcx(4 / (u + 1) - 2) * 2 / (u + 1), 24)
    return [float(term) for term in np.polynomial.chebyshev.cheb2poly(series.coef)]


def erfc(x: Wire) -> Wire:
    # 1 - erf(x) would lose the tail, which is what erfc is for.
    z = abs(x.cast("float64"))
    t = 2 / (2 + z)
    u, series = 2 * t - 1, _erfc_series()
    total = functools.reduce(lambda sum, term: sum * u + term, series[-2::-1], t * 0 + series[-1])
    tail = t * total * (-z * z).op("Exp")
    return (x < 0).where(2 - tail, tail).cast(x.dtype)


def _erf(x: Wire) -> Wire:
    terms = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in reversed(range(_ERF_TERMS))]
    square = x * x
    series = functools.reduce(lambda total, term: total * square + term, terms, square * 0)
    return (abs(x) < 1).where(x * series * (2 / math.sqrt(math.pi)), 1 - erfc(x))


def _atan(x: Wire) -> Wire:
    # The angle in float32, and then the tangent of what is left, which is that angle itself.
    x = (abs(x) > _HUGE).where(x.op("Sign") * _HUGE, x)
    angle = x.cast("float32").op("Atan").cast("float64")
    sine, cosine = angle.op("Sin"), _cos(angle)
    return angle + (x * cosine - sine) / (cosine + x * sine)


def _cos(x: Wire) -> Wire:
    # The difference cancels near a zero of the cosine, and the quotient does not.
    half = (x / 2).op("Sin")
    difference = 1 - 2 * half * half
    quotient = (2 * x).op("Sin") / (2 * x.op("Sin"))
    return (abs(difference) < 0.5).where((abs(x) < _HUGE).where(quotient, difference), difference)


def _cosh(x: Wire) -> Wire:
    root = (abs(x) / 2).op("Exp")  # exp(x) overflows before cosh(x) does.
    return root / 2 * root + 0.5 / root / root


def _asinh(x: Wire) -> Wire:
    size, square = abs(x), x * x
    near = log1p(size + square / (1 + (1 + square).op("Sqrt")))
    return (size > _LARGE).where(size.op("Log") + math.log(2), near) * x.op("Sign")


def _acosh(x: Wire) -> Wire:
    near = log1p((x - 1) + (x - 1).op("Sqrt") * (x + 1).op("Sqrt"))
    return (x > _LARGE).where(x.op("Log") + math.log(2), near)


_IN_FLOAT64: Final[dict[str, Callable[[Wire], Wire]]] = {
    "Acos": lambda x: 2 * _atan((1 - x).op("Sqrt") / (1 + x).op("Sqrt")),
    "Acosh": _acosh,
    "Asin": lambda x: _atan(x / ((1 - x) * (1 + x)).op("Sqrt")),
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": lambda x: (log1p(x) - log1p(-x)) / 2,
    "Cos": _cos,
    "Cosh": _cosh,
    "Erf": _erf,
    "Sinh": lambda x: (expm1(x / 2) - expm1(-x / 2)) * _cosh(x / 2),
    "Tan": lambda x: x.op("Sin") / _cos(x),
}
