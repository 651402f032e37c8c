"""The names of categories, which XGBoost stores since version 3.1.

Up to 3.3 it counts their characters but stores that many bytes. So of names that are not ASCII,
the last ones are cut short or lost, and only their lengths remain.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.boosters.adapters import find_codes
from bigops.interop.boosters.common import encode_categories
from bigops.interop.classical.encoders import position
from bigops.interop.classical.features import CaseIndex, Coded, Feature, note, text
from bigops.primitives.text.strings import code_points

_UNSIGNED: Final = {12: np.uint16, 14: np.uint32, 16: np.uint64}  # These are stored as signed.


@dataclass(frozen=True)
class StoredCategories:
    """`whole` are the first categories. `cut` has the start and the length of each of the rest.

    data, spans: the stored bytes of names that were cut, and the span that stands for each.
    """

    whole: list[Any]
    cut: list[tuple[str, int]]
    data: bytes = b""
    spans: Sequence[tuple[int, int]] = ()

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
            data,
            spans,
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

    @cached_property
    def stand_ins(self) -> list[Any]:
        """Categories that XGBoost cannot tell from those of its training."""
        if not self.cut:
            return self.whole
        # The last bytes may begin a character, which the rest of one such completes.
        endings = (end + b"\x80" * more for end in (b"", b"\x80", b"\xa0") for more in range(3))
        for ending in endings:
            with suppress(UnicodeDecodeError):
                kept = (self.data + ending).decode()
                break
        return [kept[start:end].ljust(end - start, "?") for start, end in self.spans]

    def find_codes(self, column: Any) -> Array:
        """As `encode`, for a pandas column. An unseen category has the code -1."""
        codes, names = find_codes(self.whole, column), column.astype("string")
        for i, (start, size) in enumerate(self.cut, len(self.whole)):
            fits = (names.str.len() == size) & names.str.startswith(start)
            codes = np.where((codes < 0) & fits.to_numpy(bool, na_value=False), i, codes)
        return codes

    def encode(self, feature: Feature, given: Sequence[Any]) -> Feature:
        """The category's code. Unless `given`, a cut name is known by its start and its length."""
        if not self.cut:
            return encode_categories(feature, self.whole)
        count = len(self.spans)
        code = position(feature, given) if given else self._recognise(feature)
        # XGBoost itself takes a name for the first one whose span holds the same bytes.
        first: dict[bytes, int] = {}
        codes = [first.setdefault(self.data[a:b], i) for i, (a, b) in enumerate(self.spans)]
        return Coded.of(CaseIndex(code, count + 1), np.append(codes, np.nan))

    def _recognise(self, feature: Feature) -> Value:
        note(feature, "categories", self.stand_ins)
        points, length = code_points.bind(text(feature))
        code = fn.asarray(count := len(self.spans))
        for i, (start, size) in enumerate(self.cut, len(self.whole)):
            fits = length == size
            if len(first := np.array(list(map(ord, start)), np.int32)):
                head = fn.take(fn.concat([points, np.zeros_like(first)]), np.arange(len(first)))
                fits &= fn.all(head == first)
            code = fn.where(fits, i, code)
        known = position(feature, self.whole) if self.whole else fn.asarray(0)
        return fn.where(known < len(self.whole), known, fn.fill_null(code, count))
