"""Elementwise operators, reductions, scans and products."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops import nn, ops
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import FLOAT, INTEGER, normalise_axis
from bigops.functional.einsum import einsum
from bigops.interop.adapters import Rule, attribute, choice, constant_input, fixed, flag
from bigops.interop.operators import reduce_extreme, scan
from bigops.interop.tensorflow.fields import INT64, dtype_of, number
from bigops.primitives.shape.indexing import positions

_LONGEST_RANGE: Final = 1 << 27
_SAME_NAME: Final = """
    Ceil Digamma Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Inv IsFinite IsInf
    IsNan Less LessEqual Lgamma LogicalAnd LogicalNot LogicalOr Mod Pow Rint Round Sign
    SquaredDifference TruncateDiv
""".split()
_LOWER_CASE: Final = """
    Abs Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Log Log1p Sin Sinh Sqrt Square Tan
""".split()


def _add(x: Value, y: Value) -> Value:
    if x.dtype != "string":
        return x + y
    shape = fn.shape(x == y)
    return fn.join_text(fn.stack([fn.broadcast_to(part, shape) for part in (x, y)], -1), "")


def _divide(x: Value, y: Value) -> Value:
    return x / y if x.dtype in FLOAT else ops.TruncateDiv().build(x, y)


def _shift(direction: Callable[[Value, Value], Value], x: Value, by: Value) -> Value:
    return direction(x, fn.clip(by, 0, int(x.dtype.lstrip("uint")) - 1))


def _cast(x: Value, dtype: str, truncate: bool) -> Value:
    return fn.cast(x, dtype, wrap=x.dtype in INTEGER and dtype in INTEGER)


def _bitcast(x: Value, dtype: str) -> Value:
    if not {x.dtype, dtype} <= {*INTEGER} or x.dtype.lstrip("u") != dtype.lstrip("u"):
        raise ModelError("only integers of one width can be bitcast")
    return fn.cast(x, dtype, wrap=True)


def _select(condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions picks along the first axis, and not the last."""
    return fn.where(fn.expand_dims(condition, range(condition.ndim, x.ndim)), x, y)


def _mean(x: Value, axis: Any, keepdims: bool) -> Value:
    if x.dtype in FLOAT:
        return fn.mean(x, axis, keepdims=keepdims)
    return _divide(*(fn.sum(part, axis, keepdims=keepdims) for part in (x, fn.ones_like(x))))


def _norm(x: Value, axis: Any, keepdims: bool) -> Value:
    total = fn.sum(x * x, axis, keepdims=keepdims)
    return fn.sqrt(total if x.dtype in FLOAT else fn.cast(total, "float64"))


def _reduction(reducer: Callable[..., Value]) -> Rule:
    def operation(x: Value, axes: Any, keepdims: bool) -> Value:
        axis = sorted({normalise_axis(a, x.ndim) for a in np.ravel(axes).tolist()})
        return _cast(reducer(x, axis, keepdims=keepdims), x.dtype, False) if axis else x

    operation.__wrapped__ = reducer  # type: ignore[attr-defined]
    return Rule(operation, axes=constant_input(1), keepdims=flag("keep_dims"))


def _position(finder: Callable[..., Value]) -> Rule:
    def operation(x: Value, axis: int, dtype: str) -> Value:
        return fn.cast(finder(x, axis), dtype, wrap=True)

    operation.__wrapped__ = finder  # type: ignore[attr-defined]
    return Rule(operation, axis=constant_input(1), dtype=dtype_of("output_type", INT64))


def _mixed_product(x: Value, y: Value, dtype: str, **flips: bool) -> Value:
    return ops.BatchMatMul(**flips).build(fn.cast(x, dtype), fn.cast(y, dtype))


def _range(start: Value, stop: Value, step: Value) -> Value:
    bounds = [number(bound) for bound in (start, stop, step)]
    if any(isinstance(bound, Value) for bound in bounds):
        leads = (step != 0) & (fn.sign(stop - start) != -fn.sign(step))
        return fn.arange(start, stop, fn.check(step, leads, "Range: the step misses the limit."))
    count = math.ceil((bounds[1] - bounds[0]) / bounds[2])
    if not 0 <= count <= _LONGEST_RANGE:
        raise ModelError(f"a range of {count} elements is not from 0 to {_LONGEST_RANGE}")
    return fn.cast(positions(count), start.dtype, wrap=True) * step + start


def _check_numerics(x: Value, message: str) -> Value:
    return fn.check(x, fn.isfinite(x), f"{message}: a tensor holds NaN or an infinity.")


def _assert(condition: Value, name: str) -> Value:
    return fn.check(True, condition, f"The model's assertion {name!r} failed.")


def _fake_quantise(x: Value, low: Any, high: Any, bits: int, narrow: bool) -> Value:
    """The range is nudged so that it holds 0 exactly. Halves round up."""
    low, high = fn.asarray(low, x.dtype), fn.asarray(high, x.dtype)
    first, last = int(narrow), 2**bits - 1
    scale = (high - low) / (last - first)
    origin = fn.floor(fn.clip(first - low / scale, first, last) + 0.5)
    least, most = (first - origin) * scale, (last - origin) * scale
    steps = fn.floor((fn.clip(x, least, most) - least) * ((last - first) / (high - low)) + 0.5)
    return fn.where((low == 0) & (high == 0), 0, steps * scale + least)


def _sparse_cross_entropy(logits: Value, labels: Value) -> Any:
    hot = fn.one_hot(labels, fn.shape(logits)[-1], "bool")
    hot = fn.check(hot, fn.any(hot, -1), "A label is not one of the classes.")
    return ops.CrossEntropy().build(logits, fn.cast(hot, logits.dtype))


def _selu(x: Value) -> Value:
    return 1.0507009873554805 * nn.ELU(1.6732632423543772).build(x)


_SCAN: Final = {"axis": constant_input(1), **{key: flag(key) for key in ("exclusive", "reverse")}}
_FLIPS: Final = {"adj_x": flag("adj_x"), "adj_y": flag("adj_y")}
_HINTS: Final = ("grad_a", "grad_b", "grad_x", "grad_y")
_BITS: Final = {"bits": choice("num_bits", range(2, 17), 8), "narrow": flag("narrow_range")}
# With shapes that do not broadcast, the import fails instead of giving one false.
_STRICT: Final = ["incompatible_shape_error"]

RULES: Final = {
    **{name: Rule(getattr(ops, name)) for name in _SAME_NAME},
    **{name: Rule(getattr(fn, name.lower())) for name in _LOWER_CASE},
    "AddV2": Rule(fn.add),
    "Add": Rule(_add),
    "Bitcast": Rule(_bitcast, dtype=dtype_of("type")),
    "AddN": Rule(lambda *terms: reduce(operator.add, terms)),
    "Sub": Rule(fn.subtract),
    "Mul": Rule(fn.multiply),
    "Div": Rule(_divide),
    "RealDiv": Rule(_divide),
    "TruncateMod": Rule(ops.Mod),
    "DivNoNan": Rule(lambda x, y: fn.where(y == 0, 0, x / y)),
    "MulNoNan": Rule(lambda x, y: fn.where(y == 0, 0, x * y)),
    "Xdivy": Rule(lambda x, y: fn.where(x == 0, 0, x / y)),
    "Xlogy": Rule(lambda x, y: fn.where(x == 0, 0, x * fn.log(y))),
    "Xlog1py": Rule(lambda x, y: fn.where(x == 0, 0, x * fn.log1p(y))),
    "Neg": Rule(fn.negative),
    "Reciprocal": Rule(ops.Inv),
    "Rsqrt": Rule(lambda x: 1 / fn.sqrt(x)),
    "Maximum": Rule(ops.Maximum, ties=fixed("first")),
    "Minimum": Rule(ops.Minimum, ties=fixed("first")),
    "ClipByValue": Rule(lambda x, low, high: fn.maximum(fn.clip(x, max=high), low, ties="first")),
    "Equal": Rule(ops.Equal, ignore=_STRICT),
    "NotEqual": Rule(ops.NotEqual, ignore=_STRICT),
    "ApproximateEqual": Rule(ops.ApproximateEqual, tolerance=attribute("tolerance", 1e-5)),
    "BitwiseAnd": Rule(fn.bitwise_and),
    "BitwiseOr": Rule(fn.bitwise_or),
    "BitwiseXor": Rule(fn.bitwise_xor),
    "Invert": Rule(fn.bitwise_invert),
    "LeftShift": Rule(partial(_shift, fn.bitwise_left_shift)),
    "RightShift": Rule(partial(_shift, fn.bitwise_right_shift)),
    "Select": Rule(_select),
    "SelectV2": Rule(fn.where),
    "Cast": Rule(_cast, dtype=dtype_of("DstT"), truncate=choice("Truncate", [False], False)),
    "Relu": Rule(nn.ReLU),
    "Relu6": Rule(nn.ReLU6),
    "LeakyRelu": Rule(nn.LeakyReLU, negative_slope=attribute("alpha", 0.2)),
    "Elu": Rule(nn.ELU),
    "Selu": Rule(_selu),
    "Sigmoid": Rule(nn.Sigmoid),
    "Tanh": Rule(nn.Tanh),
    "Softplus": Rule(nn.SoftPlus),
    "Softsign": Rule(lambda x: x / (1 + abs(x))),
    "Softmax": Rule(nn.SoftMax),
    "LogSoftmax": Rule(nn.LogSoftMax),
    "L2Loss": Rule(lambda x: fn.sum(x * x) / 2),
    "SoftmaxCrossEntropyWithLogits": Rule(ops.CrossEntropy),
    "SparseSoftmaxCrossEntropyWithLogits": Rule(_sparse_cross_entropy),
    "Sum": _reduction(fn.sum),
    "Prod": _reduction(fn.prod),
    "Mean": _reduction(_mean),
    "Max": _reduction(partial(reduce_extreme, True)),
    "Min": _reduction(partial(reduce_extreme, False)),
    "All": _reduction(fn.all),
    "Any": _reduction(fn.any),
    "EuclideanNorm": _reduction(_norm),
    "ArgMax": _position(fn.argmax),
    "ArgMin": _position(fn.argmin),
    "Cumsum": Rule(partial(scan, fn.cumulative_sum, 0), **_SCAN),
    "Cumprod": Rule(partial(scan, fn.cumulative_prod, 1), **_SCAN),
    "BatchMatMulV2": Rule(ops.BatchMatMul, ignore=_HINTS, **_FLIPS),
    "BatchMatMul": Rule(ops.BatchMatMul, ignore=_HINTS, **_FLIPS),
    "BatchMatMulV3": Rule(_mixed_product, ignore=_HINTS, dtype=dtype_of("Tout"), **_FLIPS),
    "MatMul": Rule(
        ops.BatchMatMul, ignore=_HINTS, adj_x=flag("transpose_a"), adj_y=flag("transpose_b")
    ),
    "Einsum": Rule(lambda *xs, equation: einsum(equation, *xs), equation=attribute("equation")),
    "Range": Rule(_range),
    "LinSpace": Rule(lambda start, stop, count: fn.linspace(start, stop, number(count))),
    "CheckNumerics": Rule(_check_numerics, message=attribute("message")),
    "Assert": Rule(_assert, ignore=["summarize"], name=lambda node: node.name),
    "FakeQuantWithMinMaxVars": Rule(_fake_quantise, **_BITS),
    "FakeQuantWithMinMaxVarsPerChannel": Rule(_fake_quantise, **_BITS),
    "FakeQuantWithMinMaxArgs": Rule(
        _fake_quantise, low=attribute("min", -6.0), high=attribute("max", 6.0), **_BITS
    ),
}
