"""Convolution and pooling, channels first, over any number of spatial axes.

A row is ``[channels, *spatial]`` or ``[batch, channels, *spatial]``, and spatial sizes may be
ragged. `strides` and `dilations` are one integer, or one for each spatial axis. `pads` is one
integer, one for each axis, a ``(before, after)`` pair for each, ONNX's list of all the widths
before and then all those after, or ``"VALID"``, ``"SAME_UPPER"`` (``"SAME"``) or ``"SAME_LOWER"``.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import as_value, as_values
from bigops.core.options import check_flags
from bigops.functional.manipulation import expand_dims, pad, squeeze
from bigops.primitives.math import windows
from bigops.primitives.math.windows import SAME, Ints, Window
from bigops.primitives.shape import indexing

__all__ = ["avg_pool", "conv", "conv_transpose", "max_pool", "patches"]

Steps = int | Sequence[int]
Pads = int | str | Sequence[int] | Sequence[Sequence[int]]


def _each(given: Any, rank: int) -> Ints:
    return tuple(np.ravel(given).tolist()) * (1 if np.ndim(given) else rank)


def _pads(pads: Pads, rank: int) -> Ints | str:
    if isinstance(pads, str):
        name = "SAME_UPPER" if pads.upper() == "SAME" else pads.upper()
        check_choice("pads", name, ("VALID", *SAME))
        return (0,) * 2 * rank if name == "VALID" else name
    widths = _each(np.transpose(pads), rank)
    return widths * 2 if len(widths) == rank else widths


def _attrs(x: Value, kernel: Any, strides: Steps, pads: Pads, dilations: Steps) -> dict[str, Any]:
    """A primitive's attributes. SAME padding becomes widths where the sizes are fixed."""
    rank = len(kernel)
    attrs: dict[str, Any] = {
        "strides": _each(strides, rank),
        "pads": _pads(pads, rank),
        "dilations": _each(dilations, rank),
    }
    window, spatial = Window(tuple(kernel), **attrs), x.shape[-rank:]
    if None not in spatial and len(spatial) == rank:
        pairs = [window.padding(axis, size or 0) for axis, size in enumerate(spatial)]
        attrs["pads"] = _pads(pairs, rank)
    return attrs


def _apply(primitive: Primitive, rank: int, x: Value, *rest: Value, **attrs: Any) -> Value:
    if x.ndim != rank + 1:
        return primitive(x, *rest, **attrs)
    return squeeze(primitive(expand_dims(x, 0), *rest, **attrs), 0)


def conv(
    x: Any, w: Any, strides: Steps = 1, pads: Pads = 0, dilations: Steps = 1, groups: int = 1
) -> Value:
    """The cross-correlation of `x` with weights ``[filters, channels / groups, *kernel]``.

    >>> import numpy as np, bigops as bo
    >>> x = bo.Input("x", "float64", (1, None))
    >>> steps = bo.Graph([x], {"y": conv(x, np.array([[[-1.0, 1.0]]]))})
    >>> steps.run({"x": [[[1, 4, 9, 16]]]})["y"].tolist()
    [[[3.0, 5.0, 7.0]]]
    """
    x, w = as_values(x, w)
    attrs = _attrs(x, w.shape[2:], strides, pads, dilations)
    return _apply(windows.conv, w.ndim - 2, x, w, groups=groups, **attrs)


def conv_transpose(
    x: Any,
    w: Any,
    strides: Steps = 1,
    pads: Pads = 0,
    dilations: Steps = 1,
    groups: int = 1,
    output_padding: Steps = 0,
) -> Value:
    """The transpose of `conv`, with weights ``[channels, filters / groups, *kernel]``.

    `pads` are cut from the result, and may be negative. `output_padding` lengthens it at the end.
    SAME padding multiplies each size by its stride.

    >>> import bigops as bo
    >>> bo.evaluate(bo.conv_transpose([[1.0, 2.0]], [[[1.0, 10.0]]], strides=2)).tolist()
    [[1.0, 10.0, 2.0, 20.0]]
    """
    x, w = as_values(x, w)
    rank = w.ndim - 2
    steps: dict[str, Any] = {"strides": _each(strides, rank), "dilations": _each(dilations, rank)}
    full = _apply(windows.conv_transpose, rank, x, w, groups=groups, **steps)
    window, cut = Window(w.shape[2:], **steps), _pads(pads, rank)
    extra = _each(output_padding, rank)
    if len(extra) != rank or not (isinstance(cut, str) or len(cut) == 2 * rank):
        raise GraphError(f"conv_transpose: give pads and output_padding for {rank} spatial axes.")
    for i, axis in enumerate(range(full.ndim - rank, full.ndim)):
        if isinstance(cut, str):
            total = window.spans[i] + extra[i] - window.strides[i]
            before = max(total + (cut == "SAME_LOWER"), 0) // 2
            after = total - before - extra[i]
        else:
            before, after = cut[i], cut[i + rank] - extra[i]
        grow = (max(-before, 0), max(-after, 0))
        full = pad(full, [grow if other == axis else (0, 0) for other in range(full.ndim)])
        if before > 0 or after > 0:
            stop = -after if after > 0 else None
            full = indexing.strided(full, axis=axis, start=max(before, 0), stop=stop, step=1)
    return full


def _pool_attrs(
    x: Value, kernel: Sequence[int], strides: Steps | None, pads: Pads, dilations: Steps, ceil: bool
) -> dict[str, Any]:
    if not np.ndim(kernel):
        raise GraphError(f"Give the kernel a size for each spatial axis, as ({kernel}, {kernel}).")
    check_flags(ceil_mode=ceil)
    sizes = _each(kernel, 1)
    attrs = _attrs(x, sizes, sizes if strides is None else strides, pads, dilations)
    # As in ONNX, named padding decides the number of windows by itself.
    return {**attrs, "kernel": sizes, "ceil_mode": bool(ceil) and not isinstance(pads, str)}


def max_pool(
    x: Any,
    kernel: Sequence[int],
    strides: Steps | None = None,
    pads: Pads = 0,
    dilations: Steps = 1,
    *,
    ceil_mode: bool = False,
) -> Value:
    """The largest element of each window. `strides` default to `kernel`.

    With `ceil_mode`, a last window may hang over the end.

    >>> import bigops as bo
    >>> bo.evaluate(bo.max_pool([[1.0, 3, 2, 0]], (2,))).tolist()
    [[3.0, 2.0]]
    """
    x = as_value(x)
    attrs = _pool_attrs(x, kernel, strides, pads, dilations, ceil_mode)
    return _apply(windows.max_pool, len(kernel), x, **attrs)


def avg_pool(
    x: Any,
    kernel: Sequence[int],
    strides: Steps | None = None,
    pads: Pads = 0,
    dilations: Steps = 1,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Value:
    """The mean of each window, as `max_pool`. Padding counts as zeros with `count_include_pad`.

    >>> import bigops as bo
    >>> bo.evaluate(bo.avg_pool([[1.0, 3, 2, 0]], (2,))).tolist()
    [[2.0, 1.0]]
    """
    x = as_value(x)
    attrs = _pool_attrs(x, kernel, strides, pads, dilations, ceil_mode)
    check_flags(count_include_pad=count_include_pad)
    counted = bool(count_include_pad)
    return _apply(windows.avg_pool, len(kernel), x, count_include_pad=counted, **attrs)


def patches(
    x: Any,
    kernel: Sequence[int],
    strides: Steps = 1,
    pads: Pads = 0,
    dilations: Steps = 1,
    *,
    ceil_mode: bool = False,
    fill: str = "zero",
) -> Value:
    """Every window over the last ``len(kernel)`` axes, as ``[..., *kernel, *window counts]``.

    Padding holds ``"zero"``, or with ``fill="lowest"`` the dtype's lowest value.

    >>> import bigops as bo
    >>> bo.evaluate(bo.patches([1, 2, 3, 4], (2,))).tolist()
    [[1, 2, 3], [2, 3, 4]]
    """
    x = as_value(x)
    return windows.patches(
        x, fill=fill, **_pool_attrs(x, kernel, strides, pads, dilations, ceil_mode)
    )
