"""Rules for matrix products and normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import FLOAT, normalise_axis
from bigops.functional.einsum import einsum
from bigops.interop.adapters import Rule, attribute, choice, flag
from bigops.interop.onnx.common import output_count, widen_float
from bigops.interop.onnx.tensors import dtype_of
from bigops.interop.operators import along
from bigops.primitives.shape.indexing import window


def _gemm(
    a: Value, b: Value, c: Value | None = None, *, alpha: float, beta: float, **swap: bool
) -> Value:
    a = bo.matrix_transpose(a) if swap["trans_a"] and a.ndim > 1 else a
    y = _scale_by(a @ (b.T if swap["trans_b"] else b), alpha)
    if c is not None and beta:
        c = _scale_by(c, beta)
        y = y + c if y.dtype == c.dtype else bo.cast(y, "float64") + bo.cast(c, "float64")
    return bo.cast(y, a.dtype)


def _scale_by(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return (x if x.dtype in FLOAT else bo.cast(x, "float64")) * factor


def _standardise_axes(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1, its mean, and its deviation.

    ONNX Runtime recognises these steps, in this order, as a layer normalisation.
    """
    mean = bo.mean(x, axes, keepdims=True)
    centred = x - mean
    deviation = bo.sqrt(bo.mean(centred**2, axes, keepdims=True) + epsilon)
    return centred / deviation, mean, deviation


def _layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, stash: str
) -> tuple[Value, ...]:
    axes = range(normalise_axis(axis, x.ndim), x.ndim)
    y, mean, deviation = _standardise_axes(widen_float(x, stash), axes, epsilon)
    y = bo.cast(y, x.dtype) * scale
    return y if bias is None else y + bias, bo.cast(mean, stash), bo.cast(1 / deviation, stash)


def _per_channel(x: Value, scale: Value, bias: Value) -> Value:
    scale, bias = (along(bo.cast(v, x.dtype), 1, max(x.ndim, 2)) for v in (scale, bias))
    return x * scale + bias


def _instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    y, _, _ = _standardise_axes(widen_float(x), range(2, x.ndim), epsilon)
    return bo.cast(_per_channel(y, scale, bias), x.dtype)


def _batch_norm(
    x: Value, *weights: Value, epsilon: float, momentum: float, training: bool, count: int
) -> tuple[Value, ...]:
    wide = widen_float(x)
    scale, bias, mean, variance = (bo.cast(weight, wide.dtype) for weight in weights)
    running = []
    if training:
        axes = [i for i in range(x.ndim) if i != 1]
        olds, (mean, variance) = weights[2:], (bo.mean(wide, axes), bo.var(wide, axes))
        pairs = zip(olds, (mean, variance), strict=True)
        running = [old * momentum + bo.cast(new, old.dtype) * (1 - momentum) for old, new in pairs]
    elif count > 1:
        raise ModelError("it gives the statistics of training. Export the model for inference")
    factor = scale / bo.sqrt(variance + epsilon)
    return bo.cast(_per_channel(wide, factor, bias - mean * factor), x.dtype), *running


def _lp_normalise(x: Value, *, axis: int, p: int) -> Value:
    total = bo.sum(bo.abs(x) if p == 1 else x * x, axis, keepdims=True)
    norm = total if p == 1 else bo.sqrt(total)
    return x / bo.where(norm == 0, 1, norm)


def _local_response(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    if not 0 < size <= 1024:
        raise ModelError(f"size={size} is not from 1 to 1024")
    widths = [((size - 1) // 2, size // 2) if i == 1 else (0, 0) for i in range(x.ndim)]
    wide = widen_float(x)
    squares = bo.pad(wide * wide, widths)
    first, *rest = (window(squares, 1, i, bo.shape(x)[1]) for i in range(size))
    return bo.cast(wide / (bias + alpha / size * sum(rest, first)) ** beta, x.dtype)


_EPSILON: Final = attribute("epsilon", 1e-5)

RULES: Final = {
    "BatchNormalization": Rule(
        _batch_norm,
        epsilon=_EPSILON,
        momentum=attribute("momentum", 0.9),
        training=flag("training_mode"),
        count=output_count,
    ),
    "Einsum": Rule(lambda *xs, equation: einsum(equation, *xs), equation=attribute("equation")),
    "Gemm": Rule(
        _gemm,
        alpha=attribute("alpha", 1.0),
        beta=attribute("beta", 1.0),
        trans_a=flag("transA"),
        trans_b=flag("transB"),
    ),
    "InstanceNormalization": Rule(_instance_norm, epsilon=_EPSILON),
    "LRN": Rule(
        _local_response,
        size=attribute("size"),
        alpha=attribute("alpha", 1e-4),
        beta=attribute("beta", 0.75),
        bias=attribute("bias", 1.0),
    ),
    "LayerNormalization": Rule(
        _layer_norm,
        axis=attribute("axis", -1),
        epsilon=_EPSILON,
        stash=attribute("stash_type", 1, dtype_of),
    ),
    "LpNormalization": Rule(_lp_normalise, axis=attribute("axis", -1), p=choice("p", [1, 2], 2)),
    "MatMul": Rule(bo.matmul),
}
