"""A number that stands for some bytes, such as an image file in the key of random numbers."""

from __future__ import annotations

import zlib
from typing import Final

import numpy as np

from bigops.core.ir import Primitive
from bigops.core.types import TensorType, same_dtype
from bigops.primitives.math.elementwise import flat


def _checksum_type(x: TensorType) -> TensorType:
    same_dtype(x, among=["bytes"])
    return TensorType("int64", x.shape)


checksum: Final = Primitive(
    "checksum",
    _checksum_type,
    lambda x: np.fromiter(map(zlib.crc32, x.flat), np.int64, x.size).reshape(x.shape),
    flat,
    elementwise=True,
)
