"""Scala's ``MurmurHash3.stringHash``, which BigDL's feature columns use, on Arrow's buffers."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Final

import numpy as np

from bigops.core.types import Array

STRING_SEED: Final = 0xF7CA7FD2
_WORTH_COMPILING: Final = 512  # Bytes plus strings. Python is done with fewer before numba loads.


def string_hashes(data: Array, starts: Array, ends: Array, seeds: Array) -> Array:
    """The int32 hash of each ``data[start:end]``, which is valid UTF-8."""
    hashes = np.empty(len(starts), np.int64)
    small = len(starts) < _WORTH_COMPILING and (ends - starts + 1).sum() < _WORTH_COMPILING
    (_hash_all if small else _compile_hash())(data, starts, ends, seeds.astype(np.int64), hashes)
    return hashes.astype(np.int32)


@cache
def _compile_hash() -> Callable[..., None]:
    import numba

    text, numbers = (
        numba.types.Array(t, 1, "C", readonly=True) for t in (numba.uint8, numba.int64)
    )
    signature = numba.void(text, numbers, numbers, numbers, numba.int64[::1])
    try:
        return numba.njit(signature, cache=True, nogil=True)(_hash_all)
    except (RuntimeError, OSError):  # There is no folder for the cache.
        return numba.njit(signature, nogil=True)(_hash_all)


def _hash_all(data: Array, starts: Array, ends: Array, seeds: Array, hashes: Array) -> None:
    # Words are masked to 32 bits and multipliers are signed, so no product overflows an int64.
    word = 0xFFFFFFFF

    def rotate_bits(x: int, bits: int) -> int:
        return (x << bits | x >> (32 - bits)) & word

    def scramble_block(block: int) -> int:
        return rotate_bits(block * -0x3361D2AF & word, 15) * 0x1B873593 & word

    for i in range(len(starts)):
        state, at, end = int(seeds[i]) & word, int(starts[i]), int(ends[i])
        units = block = waiting = 0
        while at < end or waiting:
            # The hash is of UTF-16 code units, so each character is decoded first.
            if waiting:
                unit, waiting = waiting, 0
            else:
                unit = int(data[at]) & 0xFF
                at += 1
                if unit >= 0x80:
                    more = 1 if unit < 0xE0 else 2 if unit < 0xF0 else 3
                    unit &= 0x3F >> more
                    for _ in range(more):
                        unit = unit << 6 | int(data[at]) & 0x3F
                        at += 1
                    if unit > 0xFFFF:
                        unit, waiting = 0xD7C0 + (unit >> 10), 0xDC00 | unit & 0x3FF
            units += 1
            if units & 1:
                block = unit
            else:
                state = (
                    rotate_bits(state ^ scramble_block(block << 16 | unit), 13) * 5 + 0xE6546B64
                    & word
                )
        if units & 1:
            state ^= scramble_block(block)
        state ^= units
        state = (state ^ state >> 16) * -0x7A143595 & word
        state = (state ^ state >> 13) * -0x3D4D51CB & word
        hashes[i] = state ^ state >> 16
