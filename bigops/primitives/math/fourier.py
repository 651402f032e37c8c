"""The discrete Fourier transform. A complex number is a last axis of real and imaginary parts."""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import as_value
from bigops.core.types import FLOAT, Array, TensorType, same_dtype
from bigops.primitives.shape.layout import sizes


def _fft_type(x: TensorType, *, inverse: bool) -> TensorType:
    if x.ndim < 2 or x.shape[-1] != 2 or x.shape[-2] == 0:
        raise GraphError(f"takes [..., samples, 2] with at least one sample, but got {x}.")
    return TensorType(same_dtype(x, among=FLOAT), x.shape)


def _fft(x: Array, *, inverse: bool) -> Array:
    spectrum = (np.fft.ifft if inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1])
    return np.stack([spectrum.real, spectrum.imag], -1).astype(x.dtype, copy=False)


def _fft_gradient(g: Value, out: Value, x: Value, *, inverse: bool) -> tuple[Value]:
    back, count = fft(g, inverse=not inverse), as_value(sizes(x)[-2]).astype(g.dtype)
    return (back / count if inverse else back * count,)


# Along the last axis but one. The inverse divides by the number of samples.
fft: Final[Primitive] = Primitive("fft", _fft_type, _fft, _fft_gradient)
