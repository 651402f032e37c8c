"""Rules for casts and for quantised arithmetic."""

from __future__ import annotations

from typing import Any, Final

import ml_dtypes

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value, next_serial
from bigops.core.leaves import constant_value
from bigops.core.types import DTYPES, FLOAT, INTEGER, normalise_axis
from bigops.interop.adapters import Rule, attribute
from bigops.interop.constant_folding import settle
from bigops.interop.onnx.casts import whole_numbers
from bigops.interop.onnx.common import accepting, element_type, widen_float
from bigops.interop.onnx.tensors import CARRIERS, Carried, type_name, unsupported_type
from bigops.interop.onnx.whole import Form, kept_whole, lead
from bigops.interop.onnx.windows import CONVOLUTION, conv
from bigops.interop.operators import along
from bigops.primitives.shape.indexing import positions

Operand = Value | Carried


def _unwrap_carried(x: Operand) -> Value:
    return x.value if isinstance(x, Carried) else x


def _limits(dtype: str) -> tuple[int, int]:
    if dtype not in (*INTEGER, *CARRIERS):
        raise unsupported_type(dtype)
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


def _as_type(x: Value, dtype: str) -> Operand:
    """Whole numbers that are within the range of `dtype`, as that."""
    return Carried(bo.cast(x, CARRIERS[dtype]), dtype) if dtype in CARRIERS else bo.cast(x, dtype)


@accepting(Carried)
def _cast(x: Operand, *, to: str) -> Operand:
    value = _unwrap_carried(x)
    if to == x.dtype:
        return x
    if "string" in (to, x.dtype) and {to, x.dtype} & {"bool", *FLOAT} and to not in FLOAT:
        raise ModelError("bigops writes floats and booleans as other text than ONNX Runtime does")
    if to in (*INTEGER, *CARRIERS) and value.dtype != "string":
        whole = whole_numbers(value, to) if value.dtype in FLOAT else value
        if to in INTEGER:  # Integers keep their low bits.
            return bo.cast(whole, to, wrap=True)
        (low, high), whole = _limits(to), bo.cast(whole, "int64", wrap=True)
        return _as_type((whole - low) % (high - low + 1) + low, to)
    if to not in DTYPES:
        raise unsupported_type(to)
    return bo.cast(value, to)


def _spread(parameter: Operand, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or zero point for the whole tensor, an axis or blocks of one, to broadcast to `x`."""
    value = _unwrap_carried(parameter)
    if block:
        return bo.take(value, positions(bo.shape(x)[axis]) // block, axis)
    if set(value.shape) <= {1}:
        return bo.reshape(value, ())
    return along(value, normalise_axis(axis, x.ndim), x.ndim) if value.ndim == 1 else value


def _subtract_zero(
    x: Operand, zero: Operand | None, dtype: str, axis: int, block: int = 0
) -> Value:
    wide = bo.cast(_unwrap_carried(x), dtype)
    return wide if zero is None else wide - bo.cast(_spread(zero, wide, axis, block), dtype)


def _saturate(x: Value, zero: Value | None, dtype: str) -> Operand:
    whole = widen_float(bo.round(x))
    whole = bo.where(bo.isnan(whole), -float("inf"), whole)
    shifted = whole if zero is None else whole + bo.cast(zero, whole.dtype)
    return _as_type(bo.clip(shifted, *_limits(dtype)), dtype)


@accepting(Carried)
def _quantize(
    x: Value,
    scale: Operand,
    zero: Operand | None = None,
    *,
    axis: int,
    block: int,
    output: int,
    precision: str | None,
) -> Operand:
    step = _spread(scale, x, axis, block)
    precision = precision or (step.dtype if step.dtype in FLOAT else "float32")
    ratio = bo.cast(x, precision) / bo.cast(step, precision)
    if zero is None:
        return _saturate(ratio, None, type_name(output) if output else "uint8")
    return _saturate(ratio, _spread(zero, x, axis, block), zero.dtype)


@accepting(Carried)
def _dequantize(
    x: Operand, scale: Operand, zero: Operand | None = None, *, axis: int, block: int, output: Any
) -> Value:
    if (dtype := output or scale.dtype) not in FLOAT:
        raise unsupported_type(dtype)
    centred = _subtract_zero(x, zero, "float32", axis, block)
    return bo.cast(centred * bo.cast(_spread(scale, centred, axis, block), "float32"), dtype)


def _dynamic_quantize(x: Value) -> tuple[Operand, ...]:
    low, high = bo.minimum(bo.min(x), 0), bo.maximum(bo.max(x), 0)
    scale = bo.where(high == low, 1, (high - low) / 255)
    zero = bo.round(bo.clip(-low / scale, 0, 255))
    return _saturate(x / scale, zero, "uint8"), scale, bo.cast(zero, "uint8")


def _exact_float(terms: int | None) -> str:
    """Integer products have no fast kernel, but a float that holds every partial sum is exact."""
    return "float32" if terms is not None and terms * 255 * 255 <= 1 << 24 else "float64"


def _int32(total: Value) -> Value:
    return bo.cast(bo.cast(total, "int64"), "int32", wrap=True)


def _integer_matmul(a: Value, b: Value, a_zero: Any = None, b_zero: Any = None) -> Value:
    dtype = _exact_float(b.shape[-2:][0])
    return _int32(_subtract_zero(a, a_zero, dtype, -2) @ _subtract_zero(b, b_zero, dtype, -1))


def _integer_product(a: Value, b: Value, a_zero: Any = None, b_zero: Any = None) -> Value:
    """ONNX Runtime takes one `a_zero` for a batch, so each row's is taken off afterwards."""
    one_zero = a_zero is None or set(a_zero.shape) <= {1}
    fixed = all(x is None or constant_value(x) is not None for x in (b, b_zero))
    if not (one_zero and fixed and a.dtype == "uint8" and b.ndim == 2 <= a.ndim):
        return _integer_matmul(a, b, a_zero, b_zero)
    batch, mark = lead(a, axis=-2), next_serial()
    form = Form("MatMulInteger", [(a, batch), (b, None), (None, None), (b_zero, None)], [batch])
    (y,) = kept_whole(form, settle([_integer_matmul(a, b, None, b_zero)], mark), mark)
    if a_zero is None:
        return y
    sums = bo.cast(bo.sum(_subtract_zero(b, b_zero, "int16", -1), 0), "int32", wrap=True)
    return y - bo.cast(bo.reshape(a_zero, ()), "int32") * sums


def _integer_conv(
    x: Value, w: Value, x_zero: Any = None, w_zero: Any = None, **geometry: Any
) -> Value:
    terms = bo.reshape(w, (w.shape[0] or 1, -1)).shape[1]
    dtype = _exact_float(terms)
    return _int32(
        conv(_subtract_zero(x, x_zero, dtype, 1), _subtract_zero(w, w_zero, dtype, 0), **geometry)
    )


def _requantize_sum(total: Value, *scales: Value, zero: Value) -> Operand:
    left, right, out = (bo.cast(scale, "float32") for scale in scales)
    return _saturate(bo.cast(total, "float32") * (left * right / out), zero, zero.dtype)


def _quantized_matmul(*operands: Value) -> Operand:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    y = _integer_matmul(a, b, a_zero, b_zero)
    scales = _spread(a_scale, y, -2), _spread(b_scale, y, -1), _spread(y_scale, y, -2)
    return _requantize_sum(y, *scales, zero=_spread(y_zero, y, -2))


def _quantized_conv(*operands: Value, **geometry: Any) -> Operand:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = operands
    y = _integer_conv(x, w, x_zero, w_zero, **geometry)
    y = y + along(bias[0], 1, y.ndim) if bias else y
    scales = (_spread(scale, y, 1) for scale in (x_scale, w_scale, y_scale))
    return _requantize_sum(y, *scales, zero=_spread(y_zero, y, 1))


_FLOAT8_ONLY: Final = ["saturate", "round_mode"]
_GRANULARITY: Final[dict[str, Any]] = {
    "axis": attribute("axis", 1),
    "block": attribute("block_size", 0),
}

RULES: Final = {
    "Cast": Rule(_cast, ignore=_FLOAT8_ONLY, to=attribute("to", convert=type_name)),
    "CastLike": Rule(
        accepting(Carried)(lambda x, like: _cast(x, to=like.dtype)), ignore=_FLOAT8_ONLY
    ),
    "ConvInteger": Rule(_integer_conv, **CONVOLUTION),
    "DequantizeLinear": Rule(_dequantize, output=element_type("output_dtype"), **_GRANULARITY),
    "DynamicQuantizeLinear": Rule(_dynamic_quantize),
    "MatMulInteger": Rule(_integer_product),
    "QLinearConv": Rule(_quantized_conv, **CONVOLUTION),
    "QLinearMatMul": Rule(_quantized_matmul),
    "QuantizeLinear": Rule(
        _quantize,
        ignore=_FLOAT8_ONLY,
        output=attribute("output_dtype", 0),
        precision=element_type("precision"),
        **_GRANULARITY,
    ),
}
