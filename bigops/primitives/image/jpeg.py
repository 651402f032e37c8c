"""A JPEG's pixels as TensorFlow decodes them, which may be many levels from Pillow's.

Both use libjpeg, but TensorFlow takes its fast inverse DCT and interpolates the colours. Pillow
offers the fast one only with colours that are repeated, so they are interpolated here.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bigops.core.types import Array
from bigops.primitives.extras import extra


def _upsample_axis(plane: Array, axis: int, biases: tuple[int, int], shift: int) -> Array:
    """Two samples for each: three parts of it, and one part of the neighbour on that side."""
    x = np.moveaxis(plane, axis, 0)
    padded, found = np.concatenate([x[:1], x, x[-1:]]), np.empty((2 * len(x), x.shape[1]), x.dtype)
    found[0::2] = (3 * x + padded[:-2] + biases[0]) >> shift
    found[1::2] = (3 * x + padded[2:] + biases[1]) >> shift
    return np.moveaxis(found, 0, axis)


def _interpolate_chroma(repeated: Array, across: int, down: int) -> Array:
    plane = repeated[::down, ::across].astype(np.int16)
    if (across, down) == (2, 2):
        plane = _upsample_axis(_upsample_axis(plane, 0, (0, 0), 0), 1, (8, 7), 4)
    else:
        plane = _upsample_axis(plane, int(across == 2), (1, 2), 2)
    return plane[: len(repeated), : repeated.shape[1]].astype(np.int32) - 128


def as_tensorflow(image: Any, grey: bool, fast: bool) -> Any:
    """`image` is a JPEG that Pillow has opened and not yet loaded."""
    (_, across, down, _), *colours = image.layer
    smooth = (
        fast
        and not grey
        and [layer[1:3] for layer in colours] == [(1, 1)] * 2
        and ((across, down) == (1, 2) or (across == 2 and down <= 2 and image.width > 4))
    )
    image.draft("L" if grey else "YCbCr" if smooth else None, None)
    image.decoderconfig = (1, int(fast))
    if not smooth:
        return image
    light, *planes = (np.asarray(band) for band in image.split())
    blue, red = (_interpolate_chroma(plane, across, down) for plane in planes)
    # libjpeg's coefficients, in 65,536ths.
    shifts = (91881 * red, -22554 * blue - 46802 * red, 116130 * blue)
    bands = [(light + ((shift + 32768) >> 16)).clip(0, 255).astype(np.uint8) for shift in shifts]
    return extra("PIL.Image").fromarray(np.stack(bands, 2))
