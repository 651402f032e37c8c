"""TensorFlow's other hashes of strings: SipHash-2-4, and its original MurmurHash64A."""

from __future__ import annotations

import struct
from typing import Final

MURMUR: Final = 0xC6A4A7935BD1E995
_MASK: Final = (1 << 64) - 1
_START: Final = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")


def _rotate_bits(x: int, bits: int) -> int:
    return (x << bits | x >> 64 - bits) & _MASK


def _rounds(count: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    for _ in range(count):
        a, c = (a + b) & _MASK, (c + d) & _MASK
        b, d = _rotate_bits(b, 13) ^ a, _rotate_bits(d, 16) ^ c
        a, c = (_rotate_bits(a, 32) + d) & _MASK, (c + b) & _MASK
        b, c, d = _rotate_bits(b, 17) ^ c, _rotate_bits(c, 32), _rotate_bits(d, 21) ^ a
    return a, b, c, d


def siphash(data: bytes, first: int, second: int) -> int:
    """An unsigned 64-bit hash, under a key of two words."""
    a, b, c, d = (s ^ k & _MASK for s, k in zip(_START, (first, second) * 2, strict=True))
    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        a, b, c, d = _rounds(2, a, b, c, d ^ word)
        a ^= word
    a, b, c, d = _rounds(4, a, b, c ^ 0xFF, d)
    return a ^ b ^ c ^ d


def murmur64(data: bytes) -> int:
    """An unsigned 64-bit hash, with TensorFlow's seed."""
    found, whole = 0xDECAFCAFFE ^ len(data) * MURMUR & _MASK, len(data) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", data[:whole]):
        word = word * MURMUR & _MASK
        found = (found ^ (word ^ word >> 47) * MURMUR) * MURMUR & _MASK
    if whole < len(data):
        found = (found ^ int.from_bytes(data[whole:], "little")) * MURMUR & _MASK
    found = (found ^ found >> 47) * MURMUR & _MASK
    return found ^ found >> 47
