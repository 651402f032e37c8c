"""The constants of a generated class, as the bytes that `Data.java` reads.

Names, strings and weights all go this way, so that no text of a user's becomes source.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

# Java has no unsigned numbers, so uint8 is held in shorts.
_NUMBERS: Final = {
    "bool": (b"z", "?"),
    "int8": (b"b", "i1"),
    "uint8": (b"h", "<i2"),
    "int16": (b"h", "<i2"),
    "int32": (b"i", "<i4"),
    "int64": (b"l", "<i8"),
    "float32": (b"f", "<f4"),
    "float64": (b"d", "<f8"),
}


@dataclass(frozen=True)
class Texts:
    """An array of ``UTF8String``, ``String`` or ``byte[]``."""

    java_type: str
    items: Sequence[Any]


@dataclass(frozen=True)
class Built:
    """What the static method `of` of a library class makes of `items`. All threads share it."""

    java_class: str
    items: Sequence[Any]


def encode_item(item: Any) -> Iterator[bytes]:
    """A NumPy array of numbers, bytes, `Texts`, `Built` or a list of those."""
    if isinstance(item, np.ndarray):
        kind, layout = _NUMBERS[item.dtype.name]
        yield _head(kind, item.size)
        yield np.ascontiguousarray(item, layout).tobytes()
    elif isinstance(item, bytes | str):
        raw = item.encode(errors="replace") if isinstance(item, str) else item
        yield _head(b"b", len(raw)) + raw
    else:
        kind, items = b"L", item
        if isinstance(item, Texts):
            kind = {"UTF8String": b"u", "String": b"s", "byte[]": b"y"}[item.java_type]
            items = item.items
        elif isinstance(item, Built):
            kind, items = b"o", [Texts("String", [item.java_class]), item.items]
        yield _head(kind, len(items))
        for inner in items:
            yield from encode_item(inner)


def _head(kind: bytes, count: int) -> bytes:
    return kind + struct.pack("<i", count)
