"""A bound on the tensors that a model file describes but does not hold.

A sparse weight, a range or one repeated value takes a few bytes in a file, whatever its shape.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.function import ancestors
from bigops.core.ir import Value

FREE_BYTES: Final = 256 << 20
PER_FILE_BYTE: Final = 32  # A pruned model's sparse weights are a few percent of the dense ones.


class Overdrawn(ModelError):
    """It ends an import at once, since looking for further problems would allocate more."""


class Allowance:
    """What one import may still allocate, for a model of `file_bytes`."""

    def __init__(self, file_bytes: int) -> None:
        self._limit = self._left = FREE_BYTES + PER_FILE_BYTE * file_bytes
        self._files: set[object] = set()

    def add_file(self, name: object, file_bytes: int) -> None:
        """Count a further file of the model, such as one of weights, however often it is read."""
        if name not in self._files:
            self._files.add(name)
            self._limit += PER_FILE_BYTE * file_bytes
            self._left += PER_FILE_BYTE * file_bytes

    def spend(self, shape: Sequence[int], dtype: Any) -> None:
        """Call before making an array of this shape and NumPy dtype."""
        wanted = math.prod(abs(int(size)) for size in shape) * np.dtype(dtype).itemsize
        if wanted > self._left:
            raise Overdrawn(
                f"A tensor of shape {list(shape)} takes what the model describes but does not hold "
                f"past the limit of {self._limit >> 20:,} MiB. Export it with its weights in full."
            )
        self._left -= wanted

    def count(self, results: Iterable[Value], mark: int) -> None:
        """Call after a rule, for the arrays in the nodes made since the serial number `mark`."""
        for node in ancestors(results, lambda value: value.node.serial < mark):
            for attr in node.attrs.values():
                if isinstance(attr, np.ndarray):
                    self.spend(attr.shape, attr.dtype)
                    if attr.dtype == object:
                        self.spend([sum(map(len, attr.flat))], np.uint8)
