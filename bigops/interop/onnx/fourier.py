"""Rules for Fourier transforms."""

from __future__ import annotations

from functools import partial
from typing import Any, Final

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import normalise_axis
from bigops.interop.adapters import Rule, attribute, flag
from bigops.interop.onnx.common import are_known, single
from bigops.interop.operators import as_size
from bigops.primitives.math.fourier import fft
from bigops.primitives.shape.indexing import positions


def _fit_signal(x: Value, length: Any) -> Value:
    """``[..., samples, 1 or 2]`` as complex numbers, cut or filled up with zeros to `length`."""
    if x.shape[-1] not in (1, 2):
        raise ModelError(f"the last axis of {x.type} must have size 1 or 2")
    x = x[..., :length, :]
    spare = (0, length - bo.shape(x)[-2]), (0, int(x.shape[-1] == 1))
    return bo.pad(x, [*[(0, 0)] * (x.ndim - 2), *spare])


def _transform(x: Value, length: Any, inverse: bool, onesided: bool) -> Value:
    half = length // 2 + 1
    if inverse and onesided:  # The missing terms are the conjugates of their mirror images.
        x = _fit_signal(x, half)
        mirrored = bo.flip(x[..., 1 : (length + 1) // 2, :], -2) * [1, -1]
        return fft(bo.concat([x, mirrored], -2), inverse=True)[..., :1]
    y = fft(_fit_signal(x, length), inverse=inverse)
    return y[..., :half, :] if onesided else y


def _dft(x: Value, *, length: Any, axis: Any, inverse: bool, onesided: bool) -> Value:
    def on(axis: int) -> Value:
        size = bo.shape(x)[axis]
        natural = 2 * (size - 1) if inverse and onesided else size
        count = natural if length is None else as_size(length)
        return bo.moveaxis(_transform(bo.moveaxis(x, axis, -2), count, inverse, onesided), -2, axis)

    if are_known([axis]):
        return on(normalise_axis(axis, x.ndim))

    def branch(axis: int) -> Value:
        # An axis of size 1, such as the batch's, is too short to hold a one-sided spectrum.
        short = inverse and onesided and length is None and x.shape[axis] == 1
        y = bo.check(x, False, "DFT: the axis is too short.") if short else on(axis)
        return bo.ensure_shape(y, (None,) * x.ndim)

    chosen: Value = bo.switch(
        positions(x.ndim)[axis], [partial(branch, i) for i in range(x.ndim - 1)]
    )
    return chosen


def _stft(
    x: Value, window: Value | None = None, *, step: Any, length: Any, onesided: bool
) -> Value:
    x = x[..., None] if x.ndim == 2 else x  # PyTorch leaves out the axis of a real signal.
    if length is None:
        length = bo.shape(x)[1] if window is None else bo.shape(window)[0]
    step, length = as_size(step), as_size(length)
    starts = positions((bo.shape(x)[1] - length) // step + 1) * step
    frames = bo.take(x, starts[:, None] + positions(length), 1)
    weighted = frames if window is None else frames * window[:, None]
    return _transform(weighted, length, False, onesided)


_DFT: Final[dict[str, Any]] = {
    "length": single(1),
    "inverse": flag("inverse"),
    "onesided": flag("onesided"),
}

RULES: Final = {
    "DFT": {
        17: Rule(_dft, axis=attribute("axis", 1), **_DFT),
        20: Rule(_dft, axis=single(2, -2), **_DFT),
    },
    "STFT": Rule(_stft, step=single(1), length=single(3), onesided=flag("onesided", True)),
}
