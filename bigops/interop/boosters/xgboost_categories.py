"""The names of categories, which XGBoost stores since version 3.1.

Up to 3.3 it counts their characters but stores that many bytes. So of names that are not ASCII,
the last ones are cut short or lost, and only their lengths remain.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.interop.boosters.common import encode_categories
from bigops.interop.classical.encoders import position
from bigops.interop.classical.features import CaseIndex, Coded, Feature, text
from bigops.primitives.strings import code_points

_UNSIGNED: Final = {12: np.uint16, 14: np.uint32, 16: np.uint64}  # These are stored as signed.


@dataclass(frozen=True)
class StoredCategories:
    """`whole` are the first categories. `cut` has the start and the length of each of the rest."""

    whole: list[Any]
    cut: list[tuple[str, int]]

    @staticmethod
    def read(stored: Mapping[str, Any], version: tuple[int, ...]) -> StoredCategories:
        values = np.asarray(stored["values"])
        if "offsets" not in stored:
            numbers = values.astype(_UNSIGNED.get(stored["type"], values.dtype))
            return StoredCategories(numbers.tolist(), [])
        data = values.astype(np.uint8).tobytes()
        spans = list(itertools.pairwise(map(int, stored["offsets"])))
        if version >= (3, 4):
            with suppress(UnicodeDecodeError):  # An earlier version's model may be saved again.
                return StoredCategories([data[start:end].decode() for start, end in spans], [])
        kept = data.decode(errors="ignore")
        return StoredCategories(
            [kept[start:end] for start, end in spans if end <= len(kept)],
            [(kept[start:], end - start) for start, end in spans if end > len(kept)],
        )

    def agrees_with(self, names: Sequence[Any]) -> bool:
        """Whether these could be the categories, in this order."""
        rest = names[len(self.whole) :]
        return (
            list(names[: len(self.whole)]) == self.whole
            and len(rest) == len(self.cut)
            and all(
                isinstance(name, str) and name.startswith(start) and len(name) == length
                for name, (start, length) in zip(rest, self.cut, strict=True)
            )
        )

    @property
    def is_ambiguous(self) -> bool:
        """Whether what is left of two names could be taken for each other."""
        return len({length for _, length in self.cut}) < len(self.cut)

    def encode(self, feature: Feature) -> Feature:
        """The category's code. A name that was cut is recognised by its start and its length."""
        if not self.cut:
            return encode_categories(feature, self.whole)
        name, count = text(feature), len(self.whole) + len(self.cut)
        points, length = code_points.bind(name)
        code = fn.asarray(count)
        for i, (start, size) in enumerate(self.cut, len(self.whole)):
            fits = length == size
            if len(first := np.array(list(map(ord, start)), np.int32)):
                head = fn.take(fn.concat([points, np.zeros_like(first)]), np.arange(len(first)))
                fits &= fn.all(head == first)
            code = fn.where(fits, i, code)
        known = position(feature, self.whole)
        code = fn.where(known < len(self.whole), known, fn.fill_null(code, count))
        return Coded.of(CaseIndex(code, count + 1), np.append(np.arange(count), np.nan))
