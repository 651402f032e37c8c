"""Convolution and pooling in ONNX.

ONNX Runtime's operators cover the usual dtypes and windows. For export, the others are composed
of gathers, products and reductions.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from bigops.backends.onnx.builder import Unsupported, Wire
from bigops.backends.onnx.table import Site, lower_composition, lowers
from bigops.backends.onnx.tensors import Tensor, stack_rows
from bigops.core.ir import Value
from bigops.core.types import numpy_dtype
from bigops.functional import statistics
from bigops.functional.arithmetic import cast, where
from bigops.functional.control import check
from bigops.functional.manipulation import (
    arange,
    expand_dims,
    full,
    matrix_transpose,
    pad,
    permute_dims,
    reshape,
    take,
)
from bigops.primitives.math.windows import (
    Window,
    lowest,
    patches,
    split_groups,
    spread_sizes,
    unpatch,
)
from bigops.primitives.shape.indexing import scatter
from bigops.primitives.shape.layout import sizes

_NATIVE: Final = ("float16", "float32")


def _taps(window: Window, axis: int, size: Any) -> tuple[Value, Any]:
    """The positions ``[kernel, count]`` that are read on an axis, and where its padding ends."""
    (before, after), count = window.padding(axis, size), window.count(axis, size)
    if isinstance(count, Value):
        count = check(count, count > 0, "The window does not fit the input.")
    offsets = np.arange(window.kernel[axis], dtype=np.int64)[:, None] * window.dilations[axis]
    return arange(count) * window.strides[axis] - before + offsets, size + after


def _gather_windows(x: Value, window: Window, fill: Any) -> Value:
    """``[..., *kernel, *counts]``. All padding reads one `fill`, added to each axis."""
    first, spatial = x.ndim - window.rank, sizes(x)[-window.rank :]
    x = pad(x, [(0, 0)] * first + [(0, 1)] * window.rank, fill)
    for axis in reversed(range(window.rank)):
        at, _ = _taps(window, axis, spatial[axis])
        x = take(x, where((at >= 0) & (at < spatial[axis]), at, -1), first + axis)
    order = [*range(first), *range(first, x.ndim, 2), *range(first + 1, x.ndim, 2)]
    return permute_dims(x, order)


def _in_export(site: Site, build: Callable[..., Value], *operands: Tensor) -> Tensor:
    if not site.builder.portable:
        raise Unsupported("ONNX Runtime has no fast kernel for it.")
    return lower_composition(build, *operands)


@lowers("patches")
def _patches(site: Site, x: Tensor, *, fill: str, **attrs: Any) -> Tensor:
    padding = 0 if fill == "zero" else lowest(numpy_dtype(x.wire.dtype))
    return _in_export(site, lambda x: _gather_windows(x, Window(**attrs), padding), x)


@lowers("unpatch")
def _unpatch(site: Site, windows: Tensor, like: Tensor, **attrs: Any) -> Tensor:
    window = Window(**attrs)

    def build(windows: Value, like: Value) -> Value:
        outer, spatial = sizes(like)[: -window.rank], sizes(like)[-window.rank :]
        count: Any = math.prod(spatial)
        places = _gather_windows(reshape(arange(count), spatial), window, -1)
        zeros = full((*outer, count + 1), 0, windows.dtype)
        total = scatter(zeros, windows, places, axis=len(outer), mode="add")
        return reshape(total[..., :-1], sizes(like))

    return _in_export(site, build, windows, like)


def _on_images(site: Site, x: Tensor, apply: Callable[[Wire], Wire]) -> Tensor:
    """Work on ``[batch, channels, *spatial]``, with the rows merged into that batch."""
    x = x.along()
    if not x.lead:
        return x.holding(apply(x.wire))
    merged = apply(x.wire.op("Reshape", site.builder.vector(-1, x.wire.op("Shape", start=2))))
    return stack_rows(merged.reshape(x.wire.op("Shape", end=2), merged.op("Shape", start=1)))


def _native(window: Window, x: Tensor) -> dict[str, Any] | None:
    """The attributes of ONNX's operator, if it puts its windows in the same places."""
    spatial, attrs = x.shape[2:], {"strides": window.strides, "dilations": window.dilations}
    if x.wire.dtype not in _NATIVE or window.rank > 3:
        return None
    if isinstance(window.pads, str):
        overlaps = all(k >= s for k, s in zip(window.kernel, window.strides, strict=True))
        plain = overlaps and window.spans == window.kernel and not window.ceil_mode
        return {**attrs, "auto_pad": window.pads} if plain else None
    pads = list(window.pads or [0] * 2 * window.rank)
    for axis, size in enumerate(spatial):
        if size is None and window.ceil_mode:
            return None
        if size is None:
            least = window.spans[axis] - sum(window.padding(axis, 0))
            short = x.builder.vector(x.size(2 + axis)) < least
            if not x.builder.windows_fit:
                x.builder.fail_if(short, "The window does not fit the input.")
        else:  # Opsets disagree on ceil_mode, so its overhang becomes padding.
            reach = (window.count(axis, size) - 1) * window.strides[axis] + window.spans[axis]
            pads[window.rank + axis] = max(pads[window.rank + axis], reach - size - pads[axis])
    return {**attrs, "pads": pads}


@lowers("conv")
def _conv(site: Site, x: Tensor, w: Tensor, *, groups: int, **attrs: Any) -> Tensor:
    shape: Any = w.shape
    window = Window(shape[2:], **attrs)
    if not w.varies and (native := _native(window, x)):
        return _on_images(site, x, lambda images: images.op("Conv", w.wire, group=groups, **native))

    def build(x: Value, w: Value) -> Value:
        windows, depth = (
            patches(x, kernel=window.kernel, fill="zero", **attrs),
            math.prod(shape[1:]),
        )
        product = reshape(w, (groups, -1, depth)) @ split_groups(
            windows, groups, depth, window.rank
        )
        return reshape(product, (sizes(x)[0], shape[0], *sizes(windows)[-window.rank :]))

    return _in_export(site, build, x, w)


@lowers("conv_transpose")
def _conv_transpose(site: Site, x: Tensor, w: Tensor, *, groups: int, **attrs: Any) -> Tensor:
    shape: Any = w.shape
    window = Window(shape[2:], **attrs)
    if not w.varies and x.wire.dtype in _NATIVE and window.rank <= 3:
        return _on_images(site, x, lambda x: x.op("ConvTranspose", w.wire, group=groups, **attrs))

    def build(x: Value, w: Value) -> Value:
        (batch, _, *spatial), depth = sizes(x), shape[0] // groups
        filters = matrix_transpose(reshape(w, (groups, depth, -1)))
        outer = (batch, shape[1] * groups)
        product = filters @ split_groups(x, groups, depth, window.rank)
        like = full((*outer, *spread_sizes(window, spatial)), 0, x.dtype)
        windows = reshape(product, (*outer, *window.kernel, *spatial))
        return unpatch(windows, like, kernel=window.kernel, **attrs)

    return _in_export(site, build, x, w)


def _native_pool(window: Window, x: Tensor) -> dict[str, Any] | None:
    native = _native(window, x) if window.spans == window.kernel else None
    if not native or any(
        p >= k for p, k in zip(native.get("pads", ()), window.kernel * 2, strict=False)
    ):
        return None
    return {**native, "kernel_shape": window.kernel}


@lowers("max_pool")
def _max_pool(site: Site, x: Tensor, **attrs: Any) -> Tensor:
    window = Window(**attrs)

    def build(x: Value) -> Value:
        return statistics.max(patches(x, fill="lowest", **attrs), range(2, x.ndim))

    def pool(images: Wire) -> Wire:
        # MaxPool loses NaN and -inf. Their trace in a mean is found in any memory layout.
        means = images.cast("float32").op("GlobalAveragePool")
        unusual = ~(abs(means) < np.inf)
        if not site.builder.portable:
            site.builder.fail_if(unusual, "MaxPool needs finite numbers.")
            return images.op("MaxPool", **native)
        batch = Tensor(images, (None, *x.shape[1:]))
        return site.builder.branch(
            unusual.any(),
            lambda: [lower_composition(build, batch).wire],
            lambda: [images.op("MaxPool", **native)],
        )[0]

    native = _native_pool(window, x) or {}
    return _on_images(site, x, pool) if native else _in_export(site, build, x)


@lowers("avg_pool")
def _avg_pool(site: Site, x: Tensor, *, count_include_pad: bool, **attrs: Any) -> Tensor:
    window = Window(**attrs)
    if not (count_include_pad and window.ceil_mode) and (native := _native_pool(window, x)):
        native["count_include_pad"] = int(count_include_pad)
        return _on_images(site, x, lambda images: images.op("AveragePool", **native))

    def build(x: Value) -> Value:
        mean = statistics.sum(patches(x, fill="zero", **attrs), range(2, x.ndim))
        for axis, size in enumerate(sizes(x)[2:]):
            at, end = _taps(window, axis, size)
            counted = statistics.sum(at < end if count_include_pad else (at >= 0) & (at < size), 0)
            mean /= expand_dims(cast(counted, x.dtype), range(1, window.rank - axis))
        return mean

    return _in_export(site, build, x)
