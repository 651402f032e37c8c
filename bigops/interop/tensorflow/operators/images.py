"""Convolution, pooling, normalisation and resizing, with the channels last or first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

from bigops import functional as fn
from bigops import ops
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.functional.windows import avg_pool, conv, conv_transpose, max_pool, patches
from bigops.interop.adapters import Rule, attribute, choice, fixed, flag
from bigops.interop.tensorflow.fields import channels_last, padding, sizes, spatial
from bigops.primitives.shape.indexing import window

# For each position on a resized axis: the positions that it reads, with their weights.
Taps = list[tuple[Value, Value]]


def _channels_first(operation: Callable[..., Value]) -> Callable[..., Value]:
    def in_layout(x: Value, *rest: Value, last: bool, **options: Any) -> Value:
        found = operation(fn.moveaxis(x, -1, 1) if last else x, *rest, **options)
        return fn.moveaxis(found, 1, -1) if last else found

    in_layout.__wrapped__ = operation  # type: ignore[attr-defined]
    return in_layout


def _filters(w: Value, channels: Any, depthwise: bool) -> tuple[Value, int]:
    """Weights ``[*kernel, inputs, outputs]`` in the order that `conv` takes, and the groups."""
    *kernel, inputs, outputs = fn.shape(w)
    groups = 1 if isinstance(channels, Value) else channels // inputs
    if depthwise:
        w, groups = fn.reshape(w, [*kernel, 1, inputs * outputs]), inputs
    return fn.permute_dims(w, [-1, -2, *range(len(kernel))]), groups


@_channels_first
def _conv(x: Value, w: Value, depthwise: bool, **options: Any) -> Value:
    w, groups = _filters(w, fn.shape(x)[1], depthwise)
    return conv(x, w, groups=groups, **options)


def _conv_input(
    shape: Value, w: Value, g: Value, last: bool, depthwise: bool, pads: Any, **steps: Any
) -> Value:
    """The gradient of a convolution with respect to an input of `shape`."""
    given, channels = sizes(shape), fn.shape(w)[-2]
    if len(given) == g.ndim:
        channels, given = (given[-1], given[1:-1]) if last else (given[1], given[2:])
    w, groups = _filters(w, channels, depthwise)
    x = conv_transpose(fn.moveaxis(g, -1, 1) if last else g, w, groups=groups, **steps)
    for i, (size, stride) in enumerate(zip(given, steps["strides"], strict=True)):
        spare = fn.shape(x)[i + 2] - size
        before = (
            0 if pads == "VALID" else (spare + abs(spare)) // 4 if pads == "SAME" else pads[i][0]
        )
        if isinstance(spare, Value) or before > spare:  # No window reached the last elements.
            x = fn.pad(x, [(0, (stride - 1) * (axis == i + 2)) for axis in range(x.ndim)])
        x = window(x, i + 2, before, size)
    return fn.moveaxis(x, 1, -1) if last else x


@_channels_first
def _patches(x: Value, kernel: Sequence[int], **options: Any) -> Value:
    found = fn.moveaxis(patches(x, kernel, **options), 1, len(kernel) + 1)
    (batch, channels, *_), counts = fn.shape(x), fn.shape(found)[-len(kernel) :]
    return fn.reshape(found, [batch, math.prod(kernel) * channels, *counts])


def _per_channel(vector: Value, ndim: int, last: bool) -> Value:
    return vector if last else fn.expand_dims(vector, range(1, ndim - 1))


def _batch_norm(
    x: Value, *stored: Value, last: bool, epsilon: float, training: bool, factor: float
) -> tuple[Value, ...]:
    """In training, the statistics are those of the row alone."""
    scale, offset, mean, variance = stored
    wide, running = fn.cast(x, scale.dtype), [mean, variance]
    if training:
        axes = [axis for axis in range(x.ndim) if axis != (x.ndim - 1 if last else 1)]
        mean, variance = fn.mean(wide, axes), fn.var(wide, axes)
        count = fn.cast(math.prod(fn.shape(x)[axis] for axis in axes), scale.dtype)
        fresh = [mean, variance * count / fn.maximum(count - 1, 1)]
        running = [
            new if factor == 1 else old + factor * (new - old)
            for old, new in zip(running, fresh, strict=True)
        ]
    gain = scale / fn.sqrt(variance + epsilon)
    gain, shift = (_per_channel(v, x.ndim, last) for v in (gain, offset - mean * gain))
    return fn.cast(wide * gain + shift, x.dtype), *running, mean, variance, mean


def _response_norm(x: Value, radius: int, bias: float, alpha: float, beta: float) -> Value:
    near = fn.sum(patches(x * x, [2 * radius + 1], pads=radius), -2)
    return x * (bias + alpha * near) ** -beta


def _nearest(at: Value, old: Value, corners: bool, centres: bool) -> Taps:
    return [(fn.floor(at + 0.5 * corners), at)]


def _linear(at: Value, old: Value, corners: bool, centres: bool) -> Taps:
    share = (at := at - 0.5 * centres) - fn.floor(at)
    return [(fn.floor(at), 1 - share), (fn.ceil(at), share)]


def _cubic(at: Value, old: Value, corners: bool, centres: bool) -> Taps:
    """TensorFlow reads the weights from a table of 1024. With centres, it leaves out the border."""
    first, a = fn.floor(at := at - 0.5 * centres), -0.5 if centres else -0.75
    share, taps = fn.round((at - first) * 1024) / 1024, []
    for step in (-1, 0, 1, 2):
        d, index = abs(share - step), first + step
        weight = (
            ((a + 2) * d - a - 3) * d * d + 1 if step in (0, 1) else a * (((d - 5) * d + 8) * d - 4)
        )
        taps.append(
            (index, fn.where((index >= 0) & (index < old), weight, 0) if centres else weight)
        )
    total = sum(weight for _, weight in taps)
    return [(index, weight / total) for index, weight in taps]


def _resize(
    sample: Callable[..., Taps], x: Value, size: Value, corners: bool, centres: bool
) -> Value:
    if corners and centres:
        raise ModelError("align_corners and half_pixel_centers cannot both be set")
    x = x if sample is _nearest else fn.cast(x, "float32")
    for axis, count in zip((1, 2), sizes(size), strict=True):
        # The positions are worked out in float32, as TensorFlow does, so that they round alike.
        old, new = (fn.cast(n, "float32") for n in (fn.shape(x)[axis], count))
        scale = fn.where((new > 1) & corners, (old - 1) / (new - 1), old / new)
        at = (fn.cast(fn.arange(count), "float32") + 0.5 * centres) * scale
        taps = [
            (fn.take(x, fn.cast(fn.clip(index, 0, old - 1), "int64"), axis), weight)
            for index, weight in sample(at, old, corners, centres)
        ]
        terms = (read * fn.expand_dims(weight, range(1, 4 - axis)) for read, weight in taps)
        x = taps[0][0] if sample is _nearest else sum(terms, next(terms))
    return x


def _resample_image(x: Value, matrices: Sequence[Value]) -> Value:
    """`matrices` hold the weights ``[new, old]`` of the height and the width."""
    return fn.einsum("bhwc,yh,xw->byxc", fn.cast(x, "float32"), *matrices)


def _lanczos(radius: int, d: Value) -> Value:
    angle = math.pi * d
    wave = radius * fn.sin(angle) * fn.sin(angle / radius) / (angle * angle)
    return fn.where(d > radius, 0, fn.where(d <= 1e-3, 1, wave))


def _piecewise(near: Sequence[float], far: Sequence[float], d: Value) -> Value:
    """Two cubics, by their coefficients: one up to a distance of 1, and one from there to 2."""
    inner, outer = (((a * d + b) * d + c) * d + e for a, b, c, e in (near, far))
    return fn.where(d >= 2, 0, fn.where(d >= 1, outer, inner))


# The weight of a pixel at each distance.
_KERNELS: Final[dict[str, Callable[[Value], Value]]] = {
    **{f"lanczos{radius}": partial(_lanczos, radius) for radius in (1, 3, 5)},
    "gaussian": lambda d: fn.where(d >= 1.5, 0, fn.exp(-2 * d * d)),
    "box": lambda d: (fn.sign(0.5 - d) + 1) / 2,
    "triangle": lambda d: fn.maximum(1 - d, 0),
    "keyscubic": partial(_piecewise, (1.5, -2.5, 0, 1), (-0.5, 2.5, -4, 2)),
    "mitchellcubic": partial(_piecewise, (7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9)),
}


def _scale_and_translate(
    x: Value, size: Value, scale: Value, shift: Value, kernel: Callable[..., Value], smooth: bool
) -> Value:
    def weights(i: int) -> Value:
        old, step = fn.shape(x)[i + 1], 1 / scale[i]
        at = ((fn.arange(sizes(size)[i], dtype="float32") + 0.5) * step - step * shift[i])[:, None]
        reach = fn.maximum(step, 1) if smooth else 1
        found = kernel(abs(fn.arange(old, dtype="float32") + 0.5 - at) / reach)
        total = fn.sum(found, 1, keepdims=True)
        inside = (at >= 0) & (at <= fn.cast(old, "float32")) & (total != 0)
        return fn.where(inside, found / total, 0)

    return _resample_image(x, [weights(0), weights(1)])


def _resize_area(x: Value, size: Value, corners: bool) -> Value:
    def weights(old: Any, new: Any) -> Value:
        step = fn.cast(old, "float32") / fn.cast(new, "float32")
        start, pixel = (
            fn.arange(new, dtype="float32")[:, None] * step,
            fn.arange(old, dtype="float32"),
        )
        return fn.maximum(fn.minimum(start + step, pixel + 1) - fn.maximum(start, pixel), 0) / step

    return _resample_image(x, list(map(weights, fn.shape(x)[1:3], sizes(size))))


def _convolution(operation: Callable[..., Value], depthwise: bool = False) -> Rule:
    return Rule(
        operation,
        ignore=["use_cudnn_on_gpu"],
        depthwise=fixed(depthwise),
        dilations=spatial("dilations"),
        **_WINDOW,
    )


_WINDOW: Final = {"last": channels_last, "strides": spatial("strides"), "pads": padding}
_MAX: Final = _channels_first(max_pool)
_MAX_POOL: Final = Rule(_MAX, kernel=spatial("ksize"), **_WINDOW)
_AVG_POOL: Final = Rule(_channels_first(avg_pool), kernel=spatial("ksize"), **_WINDOW)
_BATCH_NORM: Final = Rule(
    _batch_norm,
    last=channels_last,
    epsilon=attribute("epsilon", 1e-4),
    training=flag("is_training", True),
    factor=attribute("exponential_avg_factor", 1.0),
)
_SAMPLING: Final = {"corners": flag("align_corners"), "centres": flag("half_pixel_centers")}

RULES: Final = {
    "Conv2D": _convolution(_conv),
    "Conv3D": _convolution(_conv),
    "DepthwiseConv2dNative": _convolution(_conv, depthwise=True),
    "Conv2DBackpropInput": _convolution(_conv_input),
    "Conv3DBackpropInputV2": _convolution(_conv_input),
    "DepthwiseConv2dNativeBackpropInput": _convolution(_conv_input, depthwise=True),
    "MaxPool": _MAX_POOL,
    "MaxPool3D": _MAX_POOL,
    "MaxPoolV2": Rule(
        _MAX, kernel=spatial("ksize", 1), **{**_WINDOW, "strides": spatial("strides", 2)}
    ),
    "AvgPool": _AVG_POOL,
    "AvgPool3D": _AVG_POOL,
    "ExtractImagePatches": Rule(
        _patches, kernel=spatial("ksizes"), dilations=spatial("rates"), **_WINDOW
    ),
    "ExtractVolumePatches": Rule(_patches, kernel=spatial("ksizes"), **_WINDOW),
    "Dilation2D": Rule(
        ops.Dilation2D, **{name: attribute(name) for name in ("strides", "rates", "padding")}
    ),
    "BiasAdd": Rule(lambda x, b, last: x + _per_channel(b, x.ndim, last), last=channels_last),
    "BiasAddV1": Rule(fn.add),
    **{f"FusedBatchNorm{version}": _BATCH_NORM for version in ("", "V2", "V3")},
    "LRN": Rule(
        _response_norm,
        radius=attribute("depth_radius", 5),
        bias=attribute("bias", 1.0),
        alpha=attribute("alpha", 1.0),
        beta=attribute("beta", 0.5),
    ),
    "ResizeNearestNeighbor": Rule(partial(_resize, _nearest), **_SAMPLING),
    "ResizeBilinear": Rule(partial(_resize, _linear), **_SAMPLING),
    "ResizeArea": Rule(_resize_area, corners=choice("align_corners", [False], False)),
    "ScaleAndTranslate": Rule(
        _scale_and_translate,
        kernel=choice("kernel_type", _KERNELS, "lanczos3"),
        smooth=flag("antialias", True),
    ),
    "ResizeBicubic": Rule(partial(_resize, _cubic), **_SAMPLING),
}
