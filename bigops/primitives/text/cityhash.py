"""The first version of CityHash64, by which CatBoost knows a category."""

from __future__ import annotations

import struct
from typing import Final

import numpy as np

from bigops.core.ir import Primitive
from bigops.core.types import Array, TensorType, same_dtype
from bigops.primitives.math.elementwise import flat
from bigops.primitives.text.cells import to_arrow
from bigops.primitives.text.farmhash import (
    _K0,
    _K1,
    _K2,
    _mix_bits,
    _pair,
    _rotate_bits,
    _weak,
    _words,
)

_K3: Final = 0xC949D7C7509E6557


def _two(u: int, v: int) -> int:
    return _pair(u, v, 0x9DDFEA08EB382D69)


def _short(data: bytes) -> int:
    size = len(data)
    if size > 16:
        a, b, d, c = _words(data[:16] + data[-16:])
        a, c, d = a * _K1, c * _K2, d * _K0
        return _two(
            _rotate_bits(a - b, 43) + _rotate_bits(c, 30) + d,
            a + _rotate_bits(b ^ _K3, 20) - c + size,
        )
    if size > 8:
        a, b = _words(data[:8] + data[-8:])
        return _two(a, _rotate_bits(b + size, size)) ^ b
    if size >= 4:
        head, tail = struct.unpack("<2I", data[:4] + data[-4:])
        return _two(size + (head << 3), tail)
    if not size:
        return _K2
    y, z = data[0] + (data[size >> 1] << 8), size + (data[-1] << 2)
    return _mix_bits(y * _K2 ^ z * _K3) * _K2


def _hash_medium(data: bytes) -> int:
    def half(start: int, second: int, third: int, last: int) -> tuple[int, int]:
        total = start + second + third
        turned = (
            _rotate_bits(start + last, 52)
            + _rotate_bits(start, 37)
            + _rotate_bits(start + second, 7)
        )
        return total + last, turned + _rotate_bits(total, 31)

    head, tail = _words(data[:32]), _words(data[-32:])
    v = half(head[0] + (len(data) + tail[2]) * _K0, *head[1:])
    w = half(head[2] + tail[0], *tail[1:])
    return _mix_bits(_mix_bits((v[0] + w[1]) * _K2 + (w[0] + v[1]) * _K0) * _K0 + v[1]) * _K2


def _long(data: bytes) -> int:
    size, tail = len(data), _words(data[-64:])
    y = tail[6] ^ _K1
    v, w = _weak(tail[:4], size, y), _weak(tail[4:], size * _K1, _K0)
    z = (tail[1] ^ _K0) + _mix_bits(v[1]) * _K1
    x, y = _rotate_bits(z + _words(data[:8])[0], 39) * _K1, _rotate_bits(y, 33) * _K1
    for start in range(0, size - 64, 64):
        words = _words(data[start : start + 64])
        x = _rotate_bits(x + y + v[0] + words[2], 37) * _K1 ^ w[1]
        y = _rotate_bits(y + v[1] + words[6], 42) * _K1 ^ v[0]
        z = _rotate_bits(z ^ w[0], 33)
        v, w = _weak(words[:4], v[1] * _K1, x + w[0]), _weak(words[4:], z + w[1], y)
        x, z = z, x
    return _two(_two(v[0], w[0]) + _mix_bits(y) * _K1 + z, _two(v[1], w[1]) + x)


def hash_of(data: bytes) -> int:
    """The hash's low 32 bits, with a sign."""
    whole = (_short if len(data) <= 32 else _hash_medium if len(data) <= 64 else _long)(data)
    return (whole + 2**31) % 2**32 - 2**31


def _hash_type(x: TensorType) -> TensorType:
    same_dtype(x, among=("string", "int64"))
    return TensorType("int64", x.shape)


def _hash(x: Array) -> Array:
    import pyarrow as pa

    coded = (to_arrow(x) if x.dtype == object else pa.array(x.ravel())).dictionary_encode()
    hashes = [hash_of(str(item).encode()) for item in coded.dictionary.to_pylist()]
    return np.array(hashes, np.int64)[coded.indices.to_numpy()].reshape(x.shape)


# Of each string, or of each integer's decimal digits.
category_hash: Final = Primitive("category_hash", _hash_type, _hash, flat)
