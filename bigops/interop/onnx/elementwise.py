"""Rules for arithmetic, logic and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any, Final

import numpy as np

from bigops import functional as bo
from bigops import nn, ops
from bigops.core.errors import ModelError
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import constant_value
from bigops.core.types import FLOAT
from bigops.interop.adapters import Rule, attribute, choice, equals, flag
from bigops.interop.onnx.common import output_count
from bigops.primitives.math import elementwise as p
from bigops.primitives.math.reductions import largest, total
from bigops.primitives.shape.layout import expand_dims


def _variadic(operation: Any) -> Rule:
    """An operation of two operands, applied from left to right to any number of them."""

    @wraps(operation, updated=())
    def apply(*operands: Value) -> Value:
        return reduce(operation() if isinstance(operation, type) else operation, operands)

    return Rule(apply)


def _operand(value: Value, *primitives: Primitive) -> Value | None:
    """The first operand of a chain of nodes of these primitives that ends in `value`."""
    for primitive in primitives:
        if value.node.primitive is not primitive:
            return None
        value = value.node.inputs[0]
    return value


@wraps(bo.subtract)
def _subtract(x: Value, y: Value) -> Value:
    """``x - y``. A log-softmax that is spelled out becomes one again, which is exact near 0."""
    if x.node.primitive is p.subtract and _operand(y, p.log, expand_dims, total, p.exp) is x:
        (logits, peak), axes = x.node.inputs, y.node.inputs[0].node.attrs["axes"]
        if len(axes) == 1 and _operand(peak, expand_dims, largest) is logits:
            steps = (peak, peak.node.inputs[0], y.node.inputs[0].node.inputs[0])
            if all(step.node.attrs["axes"] == axes for step in steps):
                return bo.log_softmax(logits, axes[0])
    return x - y


@wraps(bo.divide)
def _divide(x: Value, y: Value) -> Value:
    if x.dtype in FLOAT:
        return x / y
    return (x - bo.fmod(x, y)) // y  # ONNX rounds towards zero.


@wraps(ops.Pow, updated=())
def _power(x: Value, y: Value) -> Value:
    if x.dtype in FLOAT:
        return x ** bo.cast(y, x.dtype)
    exponent = constant_value(y)
    if y.dtype in FLOAT:
        return bo.cast(bo.cast(x, "float64") ** bo.cast(y, "float64"), x.dtype)
    y = bo.cast(y, x.dtype)
    if exponent is not None and (exponent >= 0).all():
        return x**y
    # A negative power is cut towards zero, which leaves something of 1 and -1 only.
    return bo.where((y < 0) & (bo.abs(x) != 1), 0, x ** bo.abs(y))


@wraps(ops.Erf, updated=())
def _erf(x: Value) -> Value:
    return bo.erf(x) if x.dtype in FLOAT else bo.cast(bo.erf(bo.cast(x, "float64")), x.dtype)


@wraps(ops.IsInf, updated=())
def _is_inf(x: Value, *, positive: bool, negative: bool) -> Value:
    return bo.isinf(x) & ((x > 0) & positive | (x < 0) & negative)


def _clip(x: Value, low: Value | None = None, high: Value | None = None, **old: Any) -> Value:
    return bo.clip(x, old["min"] if low is None else low, old["max"] if high is None else high)


def _gelu(x: Value, *, tanh: bool) -> Value:
    if not tanh:
        return nn.GELU()(x)
    return x * 0.5 * (1 + bo.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return bo.clip(x * alpha + beta, 0, 1)


def _shrink(x: Value, *, bias: float, lambd: float) -> Value:
    real = x if x.dtype in FLOAT else bo.cast(x, "float64")
    shrunk = bo.where(real < -lambd, real + bias, bo.where(real > lambd, real - bias, 0))
    return bo.cast(shrunk, x.dtype)


def _dropout(
    x: Value, ratio: Value | None = None, training: Value | None = None, *, count: int
) -> list[Value]:
    if training is not None:
        idle = ~training if ratio is None else ~training | (ratio == 0)
        reason = "Dropout in training mode is random. Export the model for inference."
        if constant_value(training) is None:
            x = bo.check(x, idle, reason)
        elif np.any(constant_value(training)) and (
            ratio is None or (known := constant_value(ratio)) is None or known.any()
        ):
            raise ModelError(reason)
    return [x, bo.full(bo.shape(x), True)][:count]


def _alpha(default: float) -> Any:
    return attribute("alpha", default)


_SAME_NAME: Final = "Ceil Equal Exp Expm1 Floor Greater Less Round Sign".split()
_LOWER_CASE: Final = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Cos Cosh Log Log1p Reciprocal Sin Sinh Sqrt Tan Where
""".split()
_PLAIN: Final[dict[str, Callable[..., Any]]] = {
    **{name: getattr(ops, name) for name in _SAME_NAME},
    **{name: getattr(bo, name.lower()) for name in _LOWER_CASE},
    "And": ops.LogicalAnd,
    "BitwiseAnd": bo.bitwise_and,
    "BitwiseNot": bo.bitwise_invert,
    "BitwiseOr": bo.bitwise_or,
    "BitwiseXor": bo.bitwise_xor,
    "Div": _divide,
    "Erf": _erf,
    "GreaterOrEqual": ops.GreaterEqual,
    "HardSwish": lambda x: x * hard_sigmoid(x, 1 / 6),
    "IsNaN": ops.IsNan,
    "LessOrEqual": ops.LessEqual,
    "Mean": lambda *parts: reduce(bo.add, parts) / len(parts),
    "Mish": lambda x: x * bo.tanh(bo.softplus(x)),
    "Mul": bo.multiply,
    "Neg": bo.negative,
    "Not": ops.LogicalNot,
    "Or": ops.LogicalOr,
    "PRelu": lambda x, slope: bo.where(x < 0, x * slope, x),
    "Pow": _power,
    "Relu": nn.ReLU,
    "Sigmoid": nn.Sigmoid,
    "Softplus": nn.SoftPlus,
    "Softsign": lambda x: x / (1 + bo.abs(x)),
    "Sub": _subtract,
    "Tanh": nn.Tanh,
    "Xor": bo.logical_xor,
}

RULES: Final = {
    **{op: Rule(operation) for op, operation in _PLAIN.items()},
    "BitShift": Rule(
        lambda x, y, shift: shift(x, y),
        shift=choice("direction", {"LEFT": bo.bitwise_left_shift, "RIGHT": bo.bitwise_right_shift}),
    ),
    "Celu": Rule(lambda x, alpha: alpha * nn.ELU()(x / alpha), alpha=_alpha(1.0)),
    "Clip": Rule(_clip, min=attribute("min", None), max=attribute("max", None)),
    "Dropout": Rule(_dropout, ignore=["ratio", "seed"], count=output_count),
    "Elu": Rule(nn.ELU, alpha=_alpha(1.0)),
    "Gelu": Rule(_gelu, tanh=choice("approximate", {"none": False, "tanh": True}, "none")),
    "HardSigmoid": Rule(hard_sigmoid, alpha=_alpha(0.2), beta=attribute("beta", 0.5)),
    "IsInf": Rule(
        _is_inf, positive=flag("detect_positive", True), negative=flag("detect_negative", True)
    ),
    "LeakyRelu": Rule(nn.LeakyReLU, negative_slope=_alpha(0.01)),
    "Max": _variadic(ops.Maximum),
    "Min": _variadic(ops.Minimum),
    "Mod": Rule(lambda x, y, cut: bo.fmod(x, y) if cut else x % y, cut=equals("fmod", 1, 0)),
    "Selu": Rule(
        lambda x, alpha, gamma: gamma * nn.ELU(alpha)(x),
        alpha=_alpha(1.67326319217681884765625),
        gamma=attribute("gamma", 1.05070102214813232421875),
    ),
    "Shrink": Rule(_shrink, bias=attribute("bias", 0.0), lambd=attribute("lambd", 0.5)),
    "Sum": _variadic(bo.add),
    "ThresholdedRelu": Rule(lambda x, alpha: bo.where(x > alpha, x, 0), alpha=_alpha(1.0)),
}
