"""Sliding windows: convolution, pooling, and the pair of primitives behind their gradients.

A row is ``[batch, channels, *spatial]``. Attributes are as in ONNX: `pads` holds all the widths
before and then all those after, or is ``"SAME_UPPER"`` or ``"SAME_LOWER"``.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive, Value
from bigops.core.types import FLOAT, NUMBER, Array, Shape, TensorType, compatible, same_dtype
from bigops.primitives.math import reductions
from bigops.primitives.math.elementwise import select
from bigops.primitives.math.matmul import matmul, matrix_transpose
from bigops.primitives.shape.indexing import positions
from bigops.primitives.shape.layout import Size, apply_shape, expand_dims, full_like, reshape, sizes

Ints = tuple[int, ...]
SAME: Final = ("SAME_UPPER", "SAME_LOWER")
# A convolution copies out this many elements of its windows at a time, which stay in cache.
_BLOCK: Final = 1 << 20


@dataclass(frozen=True)
class Window:
    """Where the windows lie on the last ``len(kernel)`` axes of a tensor."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    pads: Ints | str = ()
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        if not self.kernel:
            raise GraphError("a window needs at least one spatial axis.")
        lists = [(name, 1, self.rank) for name in ("kernel", "strides", "dilations")]
        if isinstance(self.pads, str):
            check_choice("pads", self.pads, SAME)
        elif self.pads:
            lists.append(("pads", 0, 2 * self.rank))
        for name, least, count in lists:
            given = getattr(self, name)
            if len(given) != count or not all(isinstance(n, int) and n >= least for n in given):
                raise GraphError(
                    f"{name}={list(given)} must be {count} fixed integers of at least {least}."
                )

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> Ints:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def padding(self, axis: int, size: Any) -> tuple[Any, Any]:
        """The widths before and after a spatial axis of that size, an integer or a value."""
        if not isinstance(self.pads, str):
            return (self.pads[axis], self.pads[axis + self.rank]) if self.pads else (0, 0)
        stride = self.strides[axis]
        excess = (size - 1) // stride * stride + self.spans[axis] - size
        total = _choose(excess > 0, excess, 0)
        before = (total + int(self.pads == "SAME_LOWER")) // 2
        return before, total - before

    def count(self, axis: int, size: Any) -> Any:
        """How many windows fit along a spatial axis of that size."""
        (before, after), stride = self.padding(axis, size), self.strides[axis]
        room = size + before + after - self.spans[axis]
        if not self.ceil_mode:
            return room // stride + 1
        # A last window may hang over the end, unless it would start in the padding.
        last = -(-room // stride)
        return _choose(last * stride >= size + before, last, last + 1)

    def counts(self, shape: Shape) -> Shape:
        """For type rules: the number of windows along each spatial axis."""
        if len(shape) < self.rank:
            raise GraphError(f"windows on {self.rank} axes need a tensor of at least that rank.")
        spatial = shape[-self.rank :]
        counts = tuple(n if n is None else self.count(i, n) for i, n in enumerate(spatial))
        for count, span, size in zip(counts, self.spans, spatial, strict=True):
            if count is not None and count < 1:
                raise GraphError(
                    f"a window of {span} does not fit an axis of size {size}. "
                    "Pad the input, or use a smaller kernel."
                )
        return counts

    def fitted(self, shape: Ints) -> Ints:
        """`counts` for kernels, where a misfit makes a bad row."""
        counts = tuple(self.count(i, n) for i, n in enumerate(shape[-self.rank :]))
        if min(counts) < 1:
            raise ValueError  # The interpreter asks the type rule what went wrong.
        return counts

    def frame(self, shape: Ints) -> tuple[Ints, tuple[Any, ...]]:
        """The shape with padding and overhang, and where the original lies within it."""
        padded, inner = [], []
        for axis, size in enumerate(shape[-self.rank :]):
            before, after = self.padding(axis, size)
            reach = (self.count(axis, size) - 1) * self.strides[axis] + self.spans[axis]
            padded.append(max(before + size + after, reach))
            inner.append(slice(before, before + size))
        return (*shape[: -self.rank], *padded), (..., *inner)

    def view(self, padded: Array, shape: Ints, writeable: bool = False) -> Array:
        """``[..., *kernel, *counts]`` over the framed copy of an array of `shape`."""
        spatial = tuple(range(padded.ndim - self.rank, padded.ndim))
        every = sliding_window_view(padded, self.spans, spatial, writeable=writeable)
        counts = self.fitted(shape)
        starts = (slice(0, n * s, s) for n, s in zip(counts, self.strides, strict=True))
        taken: Any = (..., *starts, *(slice(None, None, d) for d in self.dilations))
        return np.moveaxis(every[taken], spatial, range(-self.rank, 0))

    def gather(self, x: Array, fill: Any = 0) -> Array:
        """Every window of `x`, as a view ``[..., *kernel, *counts]``."""
        shape, inner = self.frame(x.shape)
        padded = x
        if shape != x.shape:
            padded = np.full(shape, fill, x.dtype)
            padded[inner] = x
        return self.view(padded, x.shape)

    def taps(self, windows: Array) -> Iterator[Array]:
        """For each position in the kernel, that element of every window."""
        return (windows[(..., *at, *[slice(None)] * self.rank)] for at in np.ndindex(self.kernel))

    def scatter(self, windows: Array, spatial: Ints) -> Array:
        """The sum of `windows` at the places that `gather` reads."""
        shape = (*windows.shape[: -2 * self.rank], *spatial)
        framed, inner = self.frame(shape)
        total = np.zeros(framed, windows.dtype)
        places = self.view(total, shape, writeable=True)
        for place, tap in zip(self.taps(places), self.taps(windows), strict=True):
            place += tap
        return total[inner]

    def divisor(self, spatial: Ints, with_padding: bool) -> Array:
        """How many elements each window averages. Overhang never counts."""
        counted = []
        for axis, size in enumerate(spatial):
            before, after = self.padding(axis, size)
            starts = np.arange(self.count(axis, size)) * self.strides[axis] - before
            at = starts[:, None] + np.arange(self.kernel[axis]) * self.dilations[axis]
            counted.append((at < size + after if with_padding else (at >= 0) & (at < size)).sum(1))
        return reduce(np.multiply.outer, counted)


def _choose(test: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(test, Value):
        return select(test, then, otherwise)
    return then if test else otherwise


def lowest(dtype: Any) -> Any:
    """The padding that never wins a maximum."""
    return -np.inf if np.dtype(dtype).kind == "f" else np.iinfo(dtype).min


def _patches_type(x: TensorType, *, fill: str, **attrs: Any) -> TensorType:
    check_choice("fill", fill, ("zero", "lowest"))
    window = Window(**attrs)
    shape = (*x.shape[: -window.rank], *window.kernel, *window.counts(x.shape))
    return TensorType(same_dtype(x, among=NUMBER), shape)


def _unpatch_type(windows: TensorType, like: TensorType, **attrs: Any) -> TensorType:
    expected = _patches_type(TensorType(windows.dtype, like.shape), fill="zero", **attrs)
    if not compatible(windows.shape, expected.shape):
        raise GraphError(f"the windows of {like} are {expected}, not {windows}.")
    return TensorType(windows.dtype, like.shape)


# [..., *spatial] to [..., *kernel, *counts]. Padding holds zero or the dtype's lowest value.
patches: Final[Primitive] = Primitive(
    "patches",
    _patches_type,
    lambda x, *, fill, **attrs: Window(**attrs).gather(x, 0 if fill == "zero" else lowest(x.dtype)),
    lambda g, out, x, *, fill, **attrs: (unpatch(g, x, **attrs),),
)
# The transpose of `patches`: adds windows up into a tensor with the shape of `like`.
unpatch: Final[Primitive] = Primitive(
    "unpatch",
    _unpatch_type,
    lambda windows, like, **attrs: Window(**attrs).scatter(
        windows, like.shape[-len(attrs["kernel"]) :]
    ),
    lambda g, out, windows, like, **attrs: (patches(g, fill="zero", **attrs), None),
)


def _filter_window(x: TensorType, w: TensorType, groups: int, attrs: dict[str, Any]) -> Window:
    if x.ndim < 3 or w.ndim != x.ndim or not w.static:
        raise GraphError(
            f"needs [batch, channels, *spatial] and weights of that rank and a fixed shape, "
            f"but got {x} and {w}."
        )
    filters, _, *kernel = (size or 0 for size in w.shape)
    if not isinstance(groups, int) or groups < 1 or filters % groups:
        raise GraphError(f"groups={groups} must divide the first axis of the weights {w}.")
    return Window(tuple(kernel), **attrs)


def _check_channels(x: TensorType, w: TensorType, channels: int | None) -> None:
    if x.shape[1] not in (None, channels):
        raise GraphError(f"the weights {w} take {channels} channels, but {x} has {x.shape[1]}.")


def _conv_type(
    x: TensorType, w: TensorType, *, strides: Ints, pads: Ints | str, dilations: Ints, groups: int
) -> TensorType:
    window = _filter_window(
        x, w, groups, {"strides": strides, "pads": pads, "dilations": dilations}
    )
    _check_channels(x, w, (w.shape[1] or 0) * groups)
    shape = (x.shape[0], w.shape[0], *window.counts(x.shape))
    return TensorType(same_dtype(x, w, among=NUMBER), shape)


def _wide(x: Array) -> Array:
    """NumPy has no fast float16 product, and its sums would round at each step."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _blocks(count: int, each: int) -> Iterator[slice]:
    step = max(_BLOCK // max(each, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _rows(x: Array, rows: slice) -> Array:
    return x if len(x) == 1 else x[rows]


def _conv(x: Array, w: Array, *, groups: int, **attrs: Any) -> Array:
    window, (batch, channels) = Window(w.shape[3:], **attrs), x.shape[1:3]
    if channels != w.shape[2] * groups:
        raise ValueError  # The interpreter asks the type rule what went wrong.
    counts = window.fitted(x.shape)
    depth = math.prod(w.shape[2:])
    filters = _wide(w).reshape(len(w), 1, groups, w.shape[1] // groups, depth)
    out = np.empty((max(len(x), len(w)), batch, w.shape[1], *counts), x.dtype)
    line = batch * groups * depth * math.prod(counts[1:])
    for rows in _blocks(len(out), line * counts[0]):
        windows = window.gather(_wide(_rows(x, rows)))
        # One large image is cut along its first axis, in pieces that still make a sizeable product.
        for lines in _blocks(counts[0], line // 8):
            at: Any = (..., lines, *[slice(None)] * (window.rank - 1))
            target = out[rows][at]
            width = math.prod(target.shape[3:])
            columns = windows[at].reshape(len(windows), batch, groups, depth, width)
            target[...] = (_rows(filters, rows) @ columns).reshape(target.shape)
    return out


def _product(shape: Sequence[Size]) -> Any:
    return reduce(lambda a, b: a * b, shape)


def split_groups(x: Value, groups: int, depth: int, rank: int) -> Value:
    """``[batch, ..., *spatial]`` as ``[batch, groups, depth, positions]``."""
    return apply_shape(reshape, x, (sizes(x)[0], groups, depth, _product(sizes(x)[-rank:])))


def _conv_gradient(
    g: Value, out: Value, x: Value, w: Value, *, groups: int, **attrs: Any
) -> tuple[Value, Value]:
    shape: Any = w.shape
    rank, filters, depth = w.ndim - 2, shape[0] // groups, math.prod(shape[1:])
    windows = patches(x, kernel=shape[2:], fill="zero", **attrs)
    g = split_groups(g, groups, filters, rank)
    spread = matmul(matrix_transpose(reshape(w, shape=(groups, filters, depth))), g)
    spread = apply_shape(reshape, spread, (*sizes(x)[:2], *shape[2:], *sizes(out)[2:]))
    dw = matmul(g, matrix_transpose(split_groups(windows, groups, depth, rank)))
    return (
        unpatch(spread, x, kernel=shape[2:], **attrs),
        reshape(reductions.total(dw, axes=(0,)), shape=shape),
    )


# Cross-correlation with weights [filters, channels / groups, *kernel].
conv: Final[Primitive] = Primitive("conv", _conv_type, _conv, _conv_gradient)


def spread_sizes(window: Window, spatial: Sequence[Any]) -> Any:
    return tuple(
        None if size is None else (size - 1) * stride + span
        for size, stride, span in zip(spatial, window.strides, window.spans, strict=True)
    )


def _transpose_type(
    x: TensorType, w: TensorType, *, strides: Ints, dilations: Ints, groups: int
) -> TensorType:
    window = _filter_window(x, w, groups, {"strides": strides, "dilations": dilations})
    _check_channels(x, w, w.shape[0])
    if 0 in x.shape[2:]:
        raise GraphError(f"{x} has an empty spatial axis.")
    shape = (x.shape[0], (w.shape[1] or 0) * groups, *spread_sizes(window, x.shape[2:]))
    return TensorType(same_dtype(x, w, among=NUMBER), shape)


def _conv_transpose(x: Array, w: Array, *, groups: int, **attrs: Any) -> Array:
    window, batch, spatial = Window(w.shape[3:], **attrs), x.shape[1], x.shape[3:]
    depth, width = math.prod(w.shape[2:]), math.prod(spatial)
    filters = _wide(w).reshape(len(w), 1, groups, w.shape[1] // groups, depth).swapaxes(-1, -2)
    columns = x.reshape(len(x), batch, groups, w.shape[1] // groups, width)
    shape = (max(len(x), len(w)), batch, w.shape[2] * groups, *spread_sizes(window, spatial))
    out = np.empty(shape, x.dtype)
    for rows in _blocks(len(out), batch * groups * depth * width):
        windows = _rows(filters, rows) @ _wide(_rows(columns, rows))
        windows = windows.reshape(len(windows), *shape[1:3], *window.kernel, *spatial)
        out[rows] = window.scatter(windows, shape[3:])
    return out


def _transpose_gradient(
    g: Value, out: Value, x: Value, w: Value, **attrs: Any
) -> tuple[Value, Value]:
    dx = conv(g, w, pads=(0,) * 2 * (x.ndim - 2), **attrs)
    return dx, _conv_gradient(x, dx, g, w, **attrs)[1]


# The transpose of an unpadded `conv` with the same weights. Padding is a slice of its result.
conv_transpose: Final = Primitive(
    "conv_transpose", _transpose_type, _conv_transpose, _transpose_gradient
)


def _pool_type(x: TensorType, among: Sequence[str], window: Window) -> TensorType:
    if x.ndim != window.rank + 2:
        raise GraphError(
            f"the kernel {list(window.kernel)} needs [batch, channels] and {window.rank} "
            f"spatial axes, but got {x}."
        )
    return TensorType(same_dtype(x, among=among), (*x.shape[:2], *window.counts(x.shape)))


def _fold(combine: np.ufunc, window: Window, x: Array, fill: Any) -> Array:
    """One pass for each position in the kernel beats a reduction over short strided axes."""
    windows = window.gather(x, fill)
    if math.prod(window.kernel) > math.prod(windows.shape[-window.rank :]):
        return np.asarray(combine.reduce(windows, tuple(range(3, 3 + window.rank))))
    taps = window.taps(windows)
    result = next(taps).copy()
    for tap in taps:
        combine(result, tap, out=result)
    return result


def _max_pool_gradient(g: Value, out: Value, x: Value, **attrs: Any) -> tuple[Value]:
    # The first largest element of a window takes it all, as in TensorFlow and PyTorch.
    windows, count = patches(x, fill="lowest", **attrs), math.prod(attrs["kernel"])
    listed = apply_shape(reshape, windows, (*sizes(g)[:2], count, *sizes(g)[2:]))
    first = expand_dims(reductions.argmax(listed, axis=2), axes=(2,))
    won = first == expand_dims(positions(count), axes=tuple(range(1, g.ndim - 1)))
    spread = select(won, expand_dims(g, axes=(2,)), 0)
    shape = (*sizes(g)[:2], *attrs["kernel"], *sizes(g)[2:])
    return (unpatch(apply_shape(reshape, spread, shape), x, **attrs),)


max_pool: Final = Primitive(
    "max_pool",
    lambda x, **attrs: _pool_type(x, NUMBER, Window(**attrs)),
    lambda x, **attrs: _fold(np.maximum, Window(**attrs), x, lowest(x.dtype)),
    _max_pool_gradient,
)


def _avg_pool(x: Array, *, count_include_pad: bool, **attrs: Any) -> Array:
    window = Window(**attrs)
    total = _fold(np.add, window, _wide(x), 0)
    total /= window.divisor(x.shape[3:], count_include_pad).astype(total.dtype)
    return total.astype(x.dtype, copy=False)


def _avg_pool_gradient(
    g: Value, out: Value, x: Value, *, count_include_pad: bool, **attrs: Any
) -> tuple[Value]:
    # The mean of ones, over their sum, is one over the divisor.
    ones, axes = full_like(x, 1), tuple(range(2, x.ndim))
    windows = patches(ones, fill="zero", **attrs)
    mean = avg_pool(ones, count_include_pad=count_include_pad, **attrs)
    share = g * mean / reductions.total(windows, axes=axes)
    return (unpatch(expand_dims(share, axes=axes) * windows, x, **attrs),)


avg_pool: Final[Primitive] = Primitive(
    "avg_pool",
    lambda x, *, count_include_pad, **attrs: _pool_type(x, FLOAT, Window(**attrs)),
    _avg_pool,
    _avg_pool_gradient,
)
