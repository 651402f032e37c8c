"""FarmHash's Fingerprint64, which TensorFlow hashes strings into buckets with."""

from __future__ import annotations

import struct
from typing import Final

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
# Sums and products wrap by themselves. Only what is shifted right has to be cut to 64 bits first.
_MASK: Final = (1 << 64) - 1


def _rotate_bits(x: int, bits: int) -> int:
    return (x & _MASK) >> bits | (x << 64 - bits) & _MASK


def _mix_bits(x: int) -> int:
    return (x ^ (x & _MASK) >> 47) & _MASK


def _pair(u: int, v: int, factor: int) -> int:
    return _mix_bits((v ^ _mix_bits((u ^ v) * factor)) * factor) * factor & _MASK


def _words(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 8}Q", data)


def _short(data: bytes) -> int:
    size, factor = len(data), _K2 + 2 * len(data)
    if size < 4:
        if not size:
            return _K2
        y, z = data[0] + (data[size >> 1] << 8), size + (data[-1] << 2)
        return _mix_bits(y * _K2 ^ z * _K0) * _K2 & _MASK
    if size < 8:
        head, tail = struct.unpack("<2I", data[:4] + data[-4:])
        return _pair(size + (head << 3), tail, factor)
    if size <= 16:
        a, b = _words(data[:8] + data[-8:])
        a += _K2
        return _pair(_rotate_bits(b, 37) * factor + a, (_rotate_bits(a, 25) + b) * factor, factor)
    a, b, d, c = _words(data[:16] + data[-16:])
    a, c, d = a * (_K1 if size <= 32 else _K2), c * factor, d * _K2
    y = _rotate_bits(a + b, 43) + _rotate_bits(c, 30) + d
    z = _pair(y, a + _rotate_bits(b + _K2, 18) + c, factor)
    if size <= 32:
        return z
    e, f, g, h = _words(data[16:32] + data[-32:-16])
    e, g, h = e * factor, (y + g) * factor, (z + h) * factor
    return _pair(
        _rotate_bits(e + f, 43) + _rotate_bits(g, 30) + h, e + _rotate_bits(f + a, 18) + g, factor
    )


def _weak(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    a += words[0]
    total = a + words[1] + words[2]
    b = _rotate_bits(b + a + words[3], 21) + _rotate_bits(total, 44) + a
    return (total + words[3]) & _MASK, b & _MASK


def fingerprint(data: bytes) -> int:
    """An unsigned 64-bit hash."""
    if len(data) <= 64:
        return _short(data)
    y = 81 * _K1 + 113
    x, z = 81 * _K2 + _words(data[:8])[0], _mix_bits(y * _K2 + 113) * _K2
    v = w = (0, 0)
    factor, times = _K1, 1
    for start in range(0, len(data), 64):
        if start + 64 >= len(data):  # The last round takes the last 64 bytes, with other constants.
            start, factor, times = len(data) - 64, _K1 + ((z & 0xFF) << 1), 9
            first = w[0] + ((len(data) - 1) & 63)
            v, w = (v[0] + first, v[1]), (v[0] + 2 * first, w[1])
        words = _words(data[start : start + 64])
        x = _rotate_bits(x + y + v[0] + words[1], 37) * factor ^ w[1] * times
        y = _rotate_bits(y + v[1] + words[6], 42) * factor + v[0] * times + words[5]
        z = _rotate_bits(z + w[0], 33) * factor
        v, w = _weak(words[:4], v[1] * factor, x + w[0]), _weak(words[4:], z + w[1], y + words[2])
        x, z = z, x
    u = _pair(v[0], w[0], factor) + _mix_bits(y) * _K0 + z
    return _pair(u, _pair(v[1], w[1], factor) + x, factor)
