"""Projective transforms of images, which Keras's rotations, zooms and shifts are made of."""

from __future__ import annotations

from typing import Any, Final

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.interop.adapters import Rule, choice
from bigops.interop.tensorflow.fields import sizes


def _inside(at: Value, count: Any, mode: str) -> Value:
    """A coordinate, brought onto an axis of `count` pixels as `mode` says."""
    if mode == "CONSTANT":
        return at
    size = fn.cast(count, "float32") if isinstance(count, Value) else float(count)
    if mode == "REFLECT":
        left = at + 2 * size * fn.trunc(-at / (2 * size))
        right = at - 2 * size * fn.trunc(at / (2 * size))
        before = fn.where(left < -size, left + 2 * size, -left - 1)
        at = fn.where(at < 0, before, fn.where(right >= size, 2 * size - right - 1, right))
    elif mode == "WRAP":
        turns = fn.trunc(fn.abs(at) / fn.where(size + 0 * at > 1, size - 1, 1 + 0 * at))
        after = fn.where(at > size - 1, at - size * turns, at)
        at = fn.where(at < 0, at + size * (turns + 1), after)
    return fn.clip(at, 0, size - 1)


def _warp(
    x: Value, transforms: Value, shape: Value, fill: Any = 0, *, interpolation: str, mode: str
) -> Value:
    """Each transform's eight numbers take a place in the result to the place that it reads."""
    count, height, width, _ = fn.shape(x)
    down, across = (fn.cast(fn.arange(size), "float32") for size in sizes(shape))
    a = [transforms[:, i, None, None] for i in range(8)]
    scale = a[6] * across + a[7] * down[:, None] + 1
    column, row = (
        _inside(fn.where(scale == 0, 0, (p * across + q * down[:, None] + r) / scale), size, mode)
        for (p, q, r), size in ((a[:3], width), (a[3:6], height))
    )
    pixels = fn.reshape(fn.cast(x, "float32"), [-1, fn.shape(x)[3]])
    first = fn.arange(count)[:, None, None] * height

    def read(at_row: Value, at_column: Value) -> Value:
        i, j = (fn.cast(fn.clip(at, -1, 2**30), "int64") for at in (at_row, at_column))
        known = (i >= 0) & (i < height) & (j >= 0) & (j < width) & (scale != 0)
        return fn.where(known[..., None], pixels[fn.where(known, (first + i) * width + j, 0)], fill)

    if interpolation == "NEAREST":
        found = read(*(fn.trunc(at + fn.sign(at) / 2) for at in (row, column)))
    else:
        top, left = fn.floor(row), fn.floor(column)
        lower, right = (row - top)[..., None], (column - left)[..., None]
        above, below = (
            (1 - right) * read(at, left) + right * read(at, left + 1) for at in (top, top + 1)
        )
        found = (1 - lower) * above + lower * below
    return fn.cast(found, x.dtype)


_WARP: Final = Rule(
    _warp,
    ["dtype"],
    interpolation=choice("interpolation", ["NEAREST", "BILINEAR"], "NEAREST"),
    mode=choice("fill_mode", ["CONSTANT", "NEAREST", "REFLECT", "WRAP"], "CONSTANT"),
)
RULES: Final = dict.fromkeys(["ImageProjectiveTransformV2", "ImageProjectiveTransformV3"], _WARP)
