"""A reader of Universal Binary JSON, in which XGBoost saves its models."""

from __future__ import annotations

import struct
from typing import Any, Final

import numpy as np

_NUMBERS: Final = {
    marker: struct.Struct(f">{code}") for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)
}
_CONSTANTS: Final = {"Z": None, "T": True, "F": False}
_DEEPEST: Final = 32


def parse(data: bytes) -> Any:
    """The document, with arrays of one kind of number as NumPy arrays."""
    return _Reader(data).value(0)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def _take(self, size: int) -> bytes:
        self._at += size
        if size < 0 or self._at > len(self._data):
            raise ValueError("the file ends too soon")
        return self._data[self._at - size : self._at]

    def _skips(self, marker: bytes) -> bool:
        found = self._data.startswith(marker, self._at)
        self._at += found
        return found

    def _number(self, marker: str | None = None) -> Any:
        layout = _NUMBERS[marker or self._take(1).decode()]
        return layout.unpack(self._take(layout.size))[0]

    def _text(self) -> str:
        return self._take(self._number()).decode()

    def value(self, depth: int) -> Any:
        if depth > _DEEPEST:
            raise ValueError(f"it nests more than {_DEEPEST} levels")
        marker = self._take(1).decode()
        if marker == "{":
            entries = {}
            while not self._skips(b"}"):
                key = self._text()
                entries[key] = self.value(depth + 1)
            return entries
        if marker == "[":
            return self._list(depth + 1)
        if marker == "S":
            return self._text()
        return _CONSTANTS[marker] if marker in _CONSTANTS else self._number(marker)

    def _list(self, depth: int) -> Any:
        kind = _NUMBERS[self._take(1).decode()] if self._skips(b"$") else None
        if self._skips(b"#"):
            count = self._number()
            if kind:
                return np.frombuffer(self._take(count * kind.size), kind.format)
            return [self.value(depth) for _ in range(count)]
        items = []
        while not self._skips(b"]"):
            items.append(self.value(depth))
        return items
