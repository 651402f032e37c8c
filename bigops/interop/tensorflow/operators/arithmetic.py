"""Elementwise operators, reductions, scans and products."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Final

import numpy as np

from bigops import functional as bo
from bigops import nn, ops
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import FLOAT, INTEGER, normalise_axis
from bigops.functional.einsum import einsum
from bigops.interop.adapters import Rule, attribute, choice, constant_input, fixed, flag
from bigops.interop.tensorflow.fields import INT64, along, dtype_of, number
from bigops.interop.tensorflow.protos import MAX_REPEATED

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
    shape = bo.shape(x == y)
    return bo.join_text(bo.stack([bo.broadcast_to(part, shape) for part in (x, y)], -1), "")


def _divide(x: Value, y: Value) -> Value:
    return x / y if x.dtype in FLOAT else ops.TruncateDiv().build(x, y)


def _shift(direction: Callable[[Value, Value], Value], x: Value, by: Value) -> Value:
    return direction(x, bo.clip(by, 0, int(x.dtype.lstrip("uint")) - 1))


def _cast(x: Value, dtype: str, truncate: bool) -> Value:
    return bo.cast(x, dtype, wrap=x.dtype in INTEGER and dtype in INTEGER)


def _select(condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions picks along the first axis, and not the last."""
    return bo.where(bo.expand_dims(condition, range(condition.ndim, x.ndim)), x, y)


def _mean(x: Value, axis: Any, keepdims: bool) -> Value:
    if x.dtype in FLOAT:
        return bo.mean(x, axis, keepdims=keepdims)
    return _divide(*(bo.sum(part, axis, keepdims=keepdims) for part in (x, bo.ones_like(x))))


def _norm(x: Value, axis: Any, keepdims: bool) -> Value:
    total = bo.sum(x * x, axis, keepdims=keepdims)
    return bo.sqrt(total if x.dtype in FLOAT else bo.cast(total, "float64"))


def _extreme(largest: bool, x: Value, axis: Any, keepdims: bool) -> Value:
    """Of no elements, it is the dtype's other extreme."""
    for each in axis:
        if not x.shape[each]:
            widths = [(0, int(i == each)) for i in range(x.ndim)]
            x = bo.pad(x, widths, limit(x.dtype, highest=not largest))
    return (bo.max if largest else bo.min)(x, axis, keepdims=keepdims)


def limit(dtype: str, highest: bool) -> Any:
    if dtype in FLOAT:
        return math.inf if highest else -math.inf
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


def _reduction(reducer: Callable[..., Value]) -> Rule:
    def operation(x: Value, axes: Any, keepdims: bool) -> Value:
        axis = sorted({normalise_axis(a, x.ndim) for a in np.ravel(axes).tolist()})
        return _cast(reducer(x, axis, keepdims=keepdims), x.dtype, False) if axis else x

    operation.__wrapped__ = reducer  # type: ignore[attr-defined]
    return Rule(operation, axes=constant_input(1), keepdims=flag("keep_dims"))


def _position(finder: Callable[..., Value]) -> Rule:
    def operation(x: Value, axis: int, dtype: str) -> Value:
        return bo.cast(finder(x, axis), dtype, wrap=True)

    operation.__wrapped__ = finder  # type: ignore[attr-defined]
    return Rule(operation, axis=constant_input(1), dtype=dtype_of("output_type", INT64))


def _running_product(x: Value, axis: int) -> Value:
    """Each round doubles the stretch that an element covers."""

    def spread(reach: Any, x: Value) -> tuple[Any, Value]:
        at = bo.expand_dims(bo.arange(size) - reach, range(1, x.ndim - axis))
        earlier = bo.take(x, bo.maximum(bo.arange(size) - reach, 0), axis)
        return 2 * reach, bo.ensure_shape(bo.where(at >= 0, x * earlier, x), x.shape)

    size, reach = bo.shape(x)[axis], 1
    if isinstance(size, Value):
        found: Value = bo.while_loop(lambda reach, x: reach < size, spread, (1, x))[1]
        return found
    while reach < size:
        reach, x = spread(reach, x)
    return x


def _scan(running: Callable[[Value, int], Value], start: int) -> Rule:
    def operation(x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
        axis = normalise_axis(axis, x.ndim)
        x = bo.flip(x, axis) if reverse else x
        if exclusive:
            x = along(
                bo.pad(x, [(int(i == axis), 0) for i in range(x.ndim)], start), axis, slice(-1)
            )
        found = _cast(running(x, axis), x.dtype, False)
        return bo.flip(found, axis) if reverse else found

    return Rule(
        operation, axis=constant_input(1), exclusive=flag("exclusive"), reverse=flag("reverse")
    )


def _mixed_product(x: Value, y: Value, dtype: str, **flips: bool) -> Value:
    return ops.BatchMatMul(**flips).build(bo.cast(x, dtype), bo.cast(y, dtype))


def _linspace(start: Value, stop: Value, count: Value) -> Value:
    steps = bo.cast(bo.arange(number(count)), start.dtype)
    last = bo.cast(bo.maximum(count - 1, 1), start.dtype)
    return bo.where(steps == last, stop, start + (stop - start) / last * steps)


def _range(start: Value, stop: Value, step: Value) -> Value:
    bounds = [number(bound) for bound in (start, stop, step)]
    if any(isinstance(bound, Value) for bound in bounds):
        leads = (step != 0) & (bo.sign(stop - start) != -bo.sign(step))
        return bo.arange(start, stop, bo.check(step, leads, "Range: the step misses the limit."))
    count = math.ceil((bounds[1] - bounds[0]) / bounds[2])
    if not 0 <= count <= MAX_REPEATED:
        raise ModelError(f"a range of {count} elements is not from 0 to {MAX_REPEATED}")
    return bo.asarray(np.arange(count), start.dtype) * step + start


def _check_numerics(x: Value, message: str) -> Value:
    return bo.check(x, bo.isfinite(x), f"{message}: a tensor holds NaN or an infinity.")


def _assert(condition: Value, name: str) -> Value:
    return bo.check(True, condition, f"The model's assertion {name!r} failed.")


def _fake_quantise(x: Value, low: Any, high: Any, bits: int, narrow: bool) -> Value:
    """The range is nudged so that it holds 0 exactly. Halves round up."""
    low, high = bo.asarray(low, x.dtype), bo.asarray(high, x.dtype)
    first, last = int(narrow), 2**bits - 1
    scale = (high - low) / (last - first)
    origin = bo.floor(bo.clip(first - low / scale, first, last) + 0.5)
    least, most = (first - origin) * scale, (last - origin) * scale
    steps = bo.floor((bo.clip(x, least, most) - least) * ((last - first) / (high - low)) + 0.5)
    return bo.where((low == 0) & (high == 0), 0, steps * scale + least)


def _sparse_cross_entropy(logits: Value, labels: Value) -> Any:
    hot = bo.one_hot(labels, bo.shape(logits)[-1], "bool")
    hot = bo.check(hot, bo.any(hot, -1), "A label is not one of the classes.")
    return ops.CrossEntropy().build(logits, bo.cast(hot, logits.dtype))


def _selu(x: Value) -> Value:
    return 1.0507009873554805 * nn.ELU(1.6732632423543772).build(x)


_FLIPS: Final = {"adj_x": flag("adj_x"), "adj_y": flag("adj_y")}
_HINTS: Final = ("grad_a", "grad_b", "grad_x", "grad_y")
_BITS: Final = {"bits": choice("num_bits", range(2, 17), 8), "narrow": flag("narrow_range")}
# With shapes that do not broadcast, the import fails instead of giving one false.
_STRICT: Final = ["incompatible_shape_error"]

RULES: Final = {
    **{name: Rule(getattr(ops, name)) for name in _SAME_NAME},
    **{name: Rule(getattr(bo, name.lower())) for name in _LOWER_CASE},
    "AddV2": Rule(bo.add),
    "Add": Rule(_add),
    "AddN": Rule(lambda *terms: reduce(operator.add, terms)),
    "Sub": Rule(bo.subtract),
    "Mul": Rule(bo.multiply),
    "Div": Rule(_divide),
    "RealDiv": Rule(_divide),
    "TruncateMod": Rule(ops.Mod),
    "DivNoNan": Rule(lambda x, y: bo.where(y == 0, 0, x / y)),
    "MulNoNan": Rule(lambda x, y: bo.where(y == 0, 0, x * y)),
    "Xdivy": Rule(lambda x, y: bo.where(x == 0, 0, x / y)),
    "Xlogy": Rule(lambda x, y: bo.where(x == 0, 0, x * bo.log(y))),
    "Xlog1py": Rule(lambda x, y: bo.where(x == 0, 0, x * bo.log1p(y))),
    "Neg": Rule(bo.negative),
    "Reciprocal": Rule(ops.Inv),
    "Rsqrt": Rule(lambda x: 1 / bo.sqrt(x)),
    "Maximum": Rule(ops.Maximum, ties=fixed("first")),
    "Minimum": Rule(ops.Minimum, ties=fixed("first")),
    "ClipByValue": Rule(lambda x, low, high: bo.maximum(bo.clip(x, max=high), low, ties="first")),
    "Equal": Rule(ops.Equal, ignore=_STRICT),
    "NotEqual": Rule(ops.NotEqual, ignore=_STRICT),
    "ApproximateEqual": Rule(ops.ApproximateEqual, tolerance=attribute("tolerance", 1e-5)),
    "BitwiseAnd": Rule(bo.bitwise_and),
    "BitwiseOr": Rule(bo.bitwise_or),
    "BitwiseXor": Rule(bo.bitwise_xor),
    "Invert": Rule(bo.bitwise_invert),
    "LeftShift": Rule(partial(_shift, bo.bitwise_left_shift)),
    "RightShift": Rule(partial(_shift, bo.bitwise_right_shift)),
    "Select": Rule(_select),
    "SelectV2": Rule(bo.where),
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
    "L2Loss": Rule(lambda x: bo.sum(x * x) / 2),
    "SoftmaxCrossEntropyWithLogits": Rule(ops.CrossEntropy),
    "SparseSoftmaxCrossEntropyWithLogits": Rule(_sparse_cross_entropy),
    "Sum": _reduction(bo.sum),
    "Prod": _reduction(bo.prod),
    "Mean": _reduction(_mean),
    "Max": _reduction(partial(_extreme, True)),
    "Min": _reduction(partial(_extreme, False)),
    "All": _reduction(bo.all),
    "Any": _reduction(bo.any),
    "EuclideanNorm": _reduction(_norm),
    "ArgMax": _position(bo.argmax),
    "ArgMin": _position(bo.argmin),
    "Cumsum": _scan(bo.cumulative_sum, 0),
    "Cumprod": _scan(_running_product, 1),
    "BatchMatMulV2": Rule(ops.BatchMatMul, ignore=_HINTS, **_FLIPS),
    "BatchMatMul": Rule(ops.BatchMatMul, ignore=_HINTS, **_FLIPS),
    "BatchMatMulV3": Rule(_mixed_product, ignore=_HINTS, dtype=dtype_of("Tout"), **_FLIPS),
    "MatMul": Rule(
        ops.BatchMatMul, ignore=_HINTS, adj_x=flag("transpose_a"), adj_y=flag("transpose_b")
    ),
    "Einsum": Rule(lambda *xs, equation: einsum(equation, *xs), equation=attribute("equation")),
    "Range": Rule(_range),
    "LinSpace": Rule(_linspace),
    "CheckNumerics": Rule(_check_numerics, message=attribute("message")),
    "Assert": Rule(_assert, ignore=["summarize"], name=lambda node: node.name),
    "FakeQuantWithMinMaxVars": Rule(_fake_quantise, **_BITS),
    "FakeQuantWithMinMaxVarsPerChannel": Rule(_fake_quantise, **_BITS),
    "FakeQuantWithMinMaxArgs": Rule(
        _fake_quantise, low=attribute("min", -6.0), high=attribute("max", 6.0), **_BITS
    ),
}
