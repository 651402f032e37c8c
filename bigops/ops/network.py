"""Parts of networks: products, losses, and operations on images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bigops import functional as f
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Value
from bigops.core.leaves import as_values
from bigops.core.table import T, Table
from bigops.core.types import FLOAT, same_dtype
from bigops.functional.windows import conv, patches
from bigops.modules import Operation
from bigops.nn.tables import MM
from bigops.ops.arguments import fold_if_constant, require, sizes, whole
from bigops.primitives.shape.indexing import positions
from bigops.primitives.shape.layout import Size

__all__ = [
    "BatchMatMul",
    "CrossEntropy",
    "DepthwiseConv2D",
    "Dilation2D",
    "L2Loss",
    "ResizeBilinearOps",
]


@dataclass(frozen=True)
class BatchMatMul(Operation):
    """The matrix product over the last two axes. `adj_x` and `adj_y` transpose them first."""

    adj_x: bool = False
    adj_y: bool = False

    def build(self, x: Value, y: Value) -> Value:
        return MM(self.adj_x, self.adj_y).build(x, y)


@dataclass(frozen=True)
class L2Loss(Operation):
    """``sum(x ** 2) / 2``, of shape [1]."""

    def build(self, x: Value) -> Value:
        return f.expand_dims(f.sum(x * x) / 2)


@dataclass(frozen=True)
class CrossEntropy(Operation):
    """``T(loss, softmax(logits) - labels)`` along the last axis. `labels` is a distribution."""

    def build(self, logits: Value, labels: Value) -> Table:
        logits, labels = as_values(logits, labels)
        labels = f.ensure_shape(labels, logits.shape)
        logs = f.log_softmax(logits)
        # A class that is ruled out has the logit -inf, and 0 times that is NaN.
        logs = f.where((labels == 0) & f.isinf(logs), 0, logs)
        return T(-f.sum(labels * logs, -1), f.softmax(logits) - labels)


def _image(x: Value) -> Value:
    if x.ndim not in (3, 4):
        raise GraphError(f"takes an image of rank 3, or a batch of rank 4, but got {x.type}.")
    return x


def _filter(w: Value, rank: int, layout: str) -> tuple[int, ...]:
    if w.ndim != rank or not w.type.static:
        raise GraphError(f"the filter must have a fixed shape {layout}, but got {w.type}.")
    return tuple(size or 0 for size in w.shape)


@dataclass(frozen=True)
class DepthwiseConv2D(Operation):
    """Each of C channels convolved with its own M filters: `filter` is [height, width, C, M].

    A padding of -1 on both axes means "same".
    """

    stride_w: int = 1
    stride_h: int = 1
    pad_w: int = 0
    pad_h: int = 0
    data_format: str = "NHWC"

    def build(self, x: Value, filter: Value) -> Value:
        check_choice("data_format", self.data_format, ("NHWC", "NCHW"))
        x, w = as_values(_image(x), filter)
        height, width, channels, times = _filter(w, 4, "[height, width, channels, multiplier]")
        w = f.permute_dims(w, (2, 3, 0, 1)).reshape(channels * times, 1, height, width)
        last, pads = self.data_format == "NHWC", (self.pad_h, self.pad_w)
        x = f.moveaxis(x, -1, -3) if last else x
        y = conv(
            x,
            w,
            (self.stride_h, self.stride_w),
            "SAME" if pads == (-1, -1) else pads,
            groups=channels,
        )
        return f.moveaxis(y, -3, -1) if last else y


@dataclass(frozen=True)
class Dilation2D(Operation):
    """The largest ``x + filter`` in each window of an NHWC image. `filter` is [height, width, C].

    `strides` and `rates` are ``(1, height, width, 1)``, and `padding` is "SAME" or "VALID".
    """

    strides: Sequence[int] = (1, 1, 1, 1)
    rates: Sequence[int] = (1, 1, 1, 1)
    padding: str = "VALID"

    def build(self, x: Value, filter: Value) -> Value:
        check_choice("padding", self.padding.upper(), ("SAME", "VALID"))
        x, w = as_values(_image(x), filter)
        same_dtype(x.type, w.type, among=FLOAT)
        *kernel, channels = _filter(w, 3, "[height, width, channels]")
        x = f.moveaxis(f.ensure_shape(x, (*x.shape[:-1], channels)), -1, -3)
        strides, rates = _spatial("strides", self.strides), _spatial("rates", self.rates)
        windows = patches(x, kernel, strides, self.padding, rates, fill="lowest")
        return f.moveaxis(f.max(windows + f.moveaxis(w, -1, 0)[..., None, None], (-4, -3)), -3, -1)


def _spatial(option: str, steps: Sequence[int]) -> list[int]:
    if len(steps) != 4 or (steps[0], steps[3]) != (1, 1):
        raise GraphError(f"{option} must be (1, height, width, 1), but got {steps}.")
    return [whole(f"each of {option}", step, 1) for step in steps[1:3]]


@dataclass(frozen=True)
class ResizeBilinearOps(Operation):
    """An NHWC image resampled to `size`, which is (height, width). Integers give float32.

    Pixel i is read at ``i * old / new``, or with `align_corner` at ``i * (old - 1) / (new - 1)``.
    """

    align_corner: bool = False

    def build(self, x: Value, size: Value) -> Value:
        height, width = sizes(size, "the size", 2)
        x = require(self, _image(x), size > 0, "the height and width must be at least 1.")
        x = x if x.dtype in FLOAT else f.cast(x, "float32")
        return self._resize_axis(self._resize_axis(x, -3, height), -2, width)

    def _resize_axis(self, x: Value, axis: int, new: Size) -> Value:
        old, shrink = f.shape(x)[axis], int(self.align_corner)
        # Whole numbers keep a sample that falls on a pixel exactly there.
        scaled, steps = positions(new) * (old - shrink), f.maximum(new - shrink, 1)
        before, rest = scaled // steps, scaled % steps
        after = f.minimum(before + f.sign(rest), old - 1)
        share = f.expand_dims(f.cast(rest / steps, x.dtype), range(1, -axis))
        low, high = (f.take(x, fold_if_constant(index), axis) for index in (before, after))
        return f.where(share == 0, low, low + (high - low) * share)
