"""A number that stands for some bytes, such as an image file in the key of random numbers."""

from __future__ import annotations

import zlib
from typing import Final

import numpy as np

from bigops.primitives.math.elementwise import elementwise, flat

checksum: Final = elementwise(
    "checksum",
    lambda x: np.fromiter(map(zlib.crc32, x.flat), np.int64, x.size).reshape(x.shape),
    ["bytes"],
    flat,
    result=lambda _: "int64",
)
