"""The rule for Resize: along each axis in turn, a weighted sum of a few gathered neighbours."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Final

import numpy as np

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import FLOAT, normalise_axis
from bigops.interop.adapters import Rule, attribute, choice, fixed, flag
from bigops.interop.onnx.common import are_known, list_argument
from bigops.interop.onnx.tensors import check_size
from bigops.interop.operators import along, as_size
from bigops.primitives.shape.indexing import positions

_MOST_TAPS: Final = 256


def _real(number: Any) -> Any:
    """ONNX Runtime places samples in float32, which decides the nearest pixel at a tie."""
    return bo.cast(number, "float32") if isinstance(number, Value) else np.float32(number)


@dataclass(frozen=True)
class _Axis:
    """One resized axis: its length before and after, its scale, and the part of it to read."""

    old: Any
    new: Any
    scale: Any
    start: Any
    end: Any


def _half_pixel(x: Value, axis: _Axis) -> Value:
    return (x + 0.5) / axis.scale - 0.5


def _symmetric(x: Value, axis: _Axis) -> Value:
    return axis.old / 2 * (1 - axis.new / (axis.scale * axis.old)) + _half_pixel(x, axis)


def _crop_coordinates(x: Value, axis: _Axis) -> Value:
    last, centre = axis.old - 1, (axis.start + axis.end) / 2
    spread = axis.start * last + x * (axis.end - axis.start) * last / (axis.new - 1)
    return bo.where(axis.new > 1, spread, centre * last)


# Where in the input each position of the output lies.
_COORDINATES: Final[dict[str, Callable[[Value, _Axis], Value]]] = {
    "align_corners": lambda x, a: bo.where(a.new > 1, x * (a.old - 1) / (a.new - 1), 0),
    "asymmetric": lambda x, a: x / a.scale,
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, a: bo.where(a.new > 1, _half_pixel(x, a), 0),
    "tf_crop_and_resize": _crop_coordinates,
    "tf_half_pixel_for_nn": lambda x, a: (x + 0.5) / a.scale,
}
_NEAREST: Final = {
    "ceil": bo.ceil,
    "floor": bo.floor,
    "round_prefer_ceil": lambda x: bo.floor(x + 0.5),
    "round_prefer_floor": lambda x: bo.ceil(x - 0.5),
}


@dataclass(frozen=True)
class _Method:
    mode: str
    coordinates: Callable[[Value, _Axis], Value]
    nearest: Callable[[Value], Value]
    cubic: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    outside: float = 0.0

    def resample(self, x: Value, index: int, size: Any, axis: _Axis) -> Value:
        at = self.coordinates(bo.cast(positions(size), "float32"), axis)

        def read(place: Value) -> Value:
            return bo.take(x, bo.cast(bo.clip(place, 0, axis.old - 1), "int64"), index)

        if self.mode == "nearest":
            y = read(self.nearest(at))
        else:
            taps = self._taps(at, axis)
            terms = (read(p) * along(bo.cast(w, x.dtype), index, x.ndim) for p, w in taps)
            y = reduce(bo.add, terms)
        if self.coordinates is _crop_coordinates:
            inside = along((at >= 0) & (at <= axis.old - 1), index, x.ndim)
            y = bo.where(inside, y, bo.cast(self.outside, x.dtype))
        return y

    def _taps(self, at: Value, axis: _Axis) -> list[tuple[Value, Value]]:
        """The places around each sample, and their weights."""
        if self.antialias and not are_known([axis.scale]):
            raise ModelError("antialias needs a scale that is the same for every row")
        squash = min(float(axis.scale), 1.0) if self.antialias else 1.0
        reach = math.ceil((1 if self.mode == "linear" else 2) / squash)
        if 2 * reach > _MOST_TAPS:
            raise ModelError(f"its filter is wider than {_MOST_TAPS} pixels")
        places = [bo.floor(at) + i for i in range(1 - reach, reach + 1)]
        weights = [self._weight(bo.abs(place - at) * squash) for place in places]
        if self.exclude_outside:
            pairs = zip(places, weights, strict=True)
            weights = [bo.where((p >= 0) & (p < axis.old), w, 0) for p, w in pairs]
        total = reduce(bo.add, weights)
        return [(place, weight / total) for place, weight in zip(places, weights, strict=True)]

    def _weight(self, distance: Value) -> Value:
        d, a = distance, self.cubic
        if self.mode == "linear":
            return bo.relu(1 - d)
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return bo.where(d <= 1, near, bo.where(d < 2, far, 0))


def _targets(
    olds: Sequence[Any], scales: Any, sizes: Any, policy: str
) -> tuple[list[Any], list[Any]]:
    """The scale and the new size of each axis."""
    if not sizes:
        scales = list(map(_real, scales))
        return scales, [as_size(scale * old) for scale, old in zip(scales, olds, strict=True)]
    scales = [_real(size) / old for size, old in zip(sizes, olds, strict=True)]
    if policy == "stretch":
        return scales, sizes
    plain, symbolic = (min, bo.minimum) if policy == "not_larger" else (max, bo.maximum)
    scale = plain(scales) if are_known(scales) else reduce(symbolic, scales)
    return [scale] * len(olds), [as_size(scale * old + np.float32(0.5)) for old in olds]


def _resize(
    x: Value, *, roi: Any, scales: Any, sizes: Any, axes: Any, policy: str, **options: Any
) -> Value:
    method = _Method(**options)
    if method.mode != "nearest" and x.dtype not in FLOAT:
        raise ModelError("only floats are interpolated")
    axes = [normalise_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    olds = [_real(bo.shape(x)[axis]) for axis in axes]
    cropping = method.coordinates is _crop_coordinates
    bounds = list(map(_real, roi if cropping else [0] * len(axes) + [1] * len(axes)))
    for i, (scale, size) in enumerate(zip(*_targets(olds, scales, sizes, policy), strict=True)):
        check_size([size] if are_known([size]) else [])
        if cropping or not are_known([scale]) or scale != 1:
            axis = _Axis(olds[i], _real(size), scale, bounds[i], bounds[i + len(axes)])
            x = method.resample(x, axes[i], size, axis)
    return x


_OLD: Final = Rule(
    _resize,
    scales=list_argument(1, "scales"),
    mode=choice("mode", ["nearest", "linear"], "nearest"),
    coordinates=fixed(_COORDINATES["asymmetric"]),
    nearest=fixed(bo.floor),
    policy=fixed("stretch"),
    roi=fixed(None),
    sizes=fixed(None),
    axes=fixed(None),
)

RULES: Final = {
    "Resize": {
        11: Rule(
            _resize,
            roi=list_argument(1),
            scales=list_argument(2),
            sizes=list_argument(3),
            axes=attribute("axes", None),
            policy=choice(
                "keep_aspect_ratio_policy", ["stretch", "not_larger", "not_smaller"], "stretch"
            ),
            mode=choice("mode", ["nearest", "linear", "cubic"], "nearest"),
            coordinates=choice("coordinate_transformation_mode", _COORDINATES, "half_pixel"),
            nearest=choice("nearest_mode", _NEAREST, "round_prefer_floor"),
            cubic=attribute("cubic_coeff_a", -0.75),
            antialias=flag("antialias"),
            exclude_outside=flag("exclude_outside"),
            outside=attribute("extrapolation_value", 0.0),
        )
    },
    "Upsample": _OLD,
}
