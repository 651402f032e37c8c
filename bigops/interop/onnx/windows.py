"""Rules for convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import compatible
from bigops.functional import windows
from bigops.interop.adapters import Rule, SourceNode, attribute, choice, flag
from bigops.interop.onnx.common import output_count
from bigops.interop.onnx.tensors import Refusal
from bigops.interop.operators import along
from bigops.interop.sizes import product
from bigops.primitives.shape.indexing import positions


def _pads(node: SourceNode) -> Any:
    mode = choice("auto_pad", ["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"], "NOTSET")(node)
    widths = node.attribute("pads", 0)
    return widths if mode in ("NOTSET", "") else mode


def _add_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + along(bias, 1, y.ndim)


def _check_kernel(w: Value, kernel: Sequence[int] | None) -> None:
    if kernel and not compatible(tuple(kernel), w.shape[2:]):
        raise ModelError(f"kernel_shape={kernel} does not match the weights, {w.type}")


def conv(x: Value, w: Value, bias: Value | None = None, *, kernel: Any, **geometry: Any) -> Value:
    _check_kernel(w, kernel)
    return _add_bias(windows.conv(x, w, **geometry), bias)


def _conv_transpose(
    x: Value, w: Value, bias: Value | None = None, *, kernel: Any, sizes: Any, **geometry: Any
) -> Value:
    _check_kernel(w, kernel)
    if sizes:  # The padding is whatever gives these sizes.
        full: Any = windows.conv_transpose(x, w, **{**geometry, "pads": 0}).shape[2:]
        if None in full:
            raise ModelError("output_shape needs an input of fixed spatial sizes")
        totals = [have - want for have, want in zip(full, sizes[-len(full) :], strict=True)]
        starts = [max(total + (geometry["pads"] != "SAME_UPPER"), 0) // 2 for total in totals]
        geometry["pads"] = [(s, total - s) for s, total in zip(starts, totals, strict=True)]
    return _add_bias(windows.conv_transpose(x, w, **geometry), bias)


def _max_pool(x: Value, *, count: int, column_major: bool, **geometry: Any) -> list[Value]:
    y = windows.max_pool(x, **geometry)
    if count == 1:
        return [y]
    # Each element's position in the flat input, from 1, so that padding has position 0.
    n, c, *spatial = bo.shape(x)
    flat = positions(product(bo.shape(x))) + 1
    index = bo.reshape(flat, [n, c, *(spatial[::-1] if column_major else spatial)])
    index = bo.permute_dims(index, [0, 1, *range(x.ndim - 1, 1, -1)]) if column_major else index
    merged = [n, c, product(geometry["kernel"]), *bo.shape(y)[2:]]
    values, places = (bo.reshape(windows.patches(v, **geometry), merged) for v in (x, index))
    wins = ((values == y[:, :, None]) | bo.isnan(values)) & (places > 0)
    return [y, bo.take_along_axis(places, bo.argmax(wins, 2, keepdims=True), 2)[:, :, 0] - 1]


def _average_pool(x: Value, **options: Any) -> Value:
    y = windows.avg_pool(x, **options)
    if options["ceil_mode"] and options["count_include_pad"] and np.max(options["dilations"]) > 1:
        whole = windows.avg_pool(x, **{**options, "ceil_mode": False})
        if y.shape != whole.shape or None in y.shape[2:]:
            raise Refusal(
                "ONNX's reference and ONNX Runtime disagree on the divisor of a dilated window "
                "that hangs over the end. Export it with explicit pads instead of ceil_mode"
            )
    return y


def _lp_pool(x: Value, *, p: int, **geometry: Any) -> Value:
    powers = windows.patches(bo.abs(x) ** p, **geometry)
    return bo.sum(powers, range(2, x.ndim)) ** (1 / p)


_STEPS: Final[dict[str, Any]] = {
    "strides": attribute("strides", 1),
    "dilations": attribute("dilations", 1),
    "pads": _pads,
}
CONVOLUTION: Final[dict[str, Any]] = {
    **_STEPS,
    "kernel": attribute("kernel_shape", None),
    "groups": attribute("group", 1),
}
_POOLING: Final[dict[str, Any]] = {
    **_STEPS,
    "kernel": attribute("kernel_shape"),
    "ceil_mode": flag("ceil_mode"),
}

RULES: Final = {
    "AveragePool": Rule(_average_pool, count_include_pad=flag("count_include_pad"), **_POOLING),
    "Conv": Rule(conv, **CONVOLUTION),
    "ConvTranspose": Rule(
        _conv_transpose,
        sizes=attribute("output_shape", None),
        output_padding=attribute("output_padding", 0),
        **CONVOLUTION,
    ),
    "GlobalAveragePool": Rule(lambda x: bo.mean(x, range(2, x.ndim), keepdims=True)),
    "GlobalLpPool": Rule(
        lambda x, p: bo.sum(bo.abs(x) ** p, range(2, x.ndim), keepdims=True) ** (1 / p),
        p=attribute("p", 2),
    ),
    "GlobalMaxPool": Rule(lambda x: bo.max(x, range(2, x.ndim), keepdims=True)),
    "LpPool": Rule(_lp_pool, p=attribute("p", 2), **_POOLING),
    "MaxPool": Rule(_max_pool, count=output_count, column_major=flag("storage_order"), **_POOLING),
}
