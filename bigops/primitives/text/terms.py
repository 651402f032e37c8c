"""Counting the words and n-grams of a text, as bag-of-words models do. Patterns are Python's."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, from_lengths
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive
from bigops.core.types import Array, TensorType
from bigops.primitives.math.elementwise import flat

MAX_NGRAM: Final = 1000
_REMEMBERED: Final = 1 << 18  # Hashes of terms.
_MASK: Final = 2**32 - 1
_UNITS: Final = ("word", "gap", "char", "char_wb")
_SPACES: Final = re.compile(r"\s\s+")


def _without_marks(text: str) -> str:
    if text.isascii():
        return text
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


_ACCENTS: Final[dict[str, Callable[[str], str]]] = {
    "keep": str,
    "unicode": _without_marks,
    "ascii": lambda text: unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode(),
}


@dataclass(frozen=True)
class _Terms:
    """The attributes of a `count_terms` node.

    unit: a "word" matches the pattern, and a "gap" is what lies between matches. "char" takes
        n-grams of characters, and "char_wb" those within a word and the spaces around it.
    shortest: the least length of a word, in UTF-16 units as Java counts them.
    buckets: if not 0, a term's hash gives its position, in place of the vocabulary.
    """

    vocabulary: Array
    unit: str
    pattern: str
    lowercase: bool
    accents: str
    stop_words: Array
    ngrams: tuple[int, int]
    shortest: int = 0
    buckets: int = 0

    def check(self) -> None:
        check_choice("unit", self.unit, _UNITS)
        check_choice("accents", self.accents, tuple(_ACCENTS))
        for words in (self.vocabulary, self.stop_words):
            if not isinstance(words, np.ndarray) or (words.dtype, words.ndim) != (object, 1):
                raise GraphError("the vocabulary and the stop words are lists of strings.")
        if not 1 <= self.ngrams[0] <= self.ngrams[1] <= MAX_NGRAM:
            raise GraphError(f"n-grams have 1 to {MAX_NGRAM} items, but got {self.ngrams}.")
        if not 0 <= self.buckets < 2**31:
            raise GraphError(f"the number of buckets must fit an int32, but got {self.buckets}.")
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise GraphError(f"cannot read the pattern {self.pattern!r}: {error}.") from None

    def counter(self) -> Callable[[str], Counter[Any]]:
        """A function from a text to the count of each term, by its position."""
        place: Callable[[str], Any] = {t: i for i, t in enumerate(self.vocabulary.tolist())}.get
        if self.buckets:
            place = lru_cache(_REMEMBERED)(lambda term: _murmur(term) % self.buckets)
        stop, pattern = frozenset(self.stop_words.tolist()), re.compile(self.pattern)
        sizes, plain = range(self.ngrams[0], self.ngrams[1] + 1), _ACCENTS[self.accents]

        def is_long(word: str) -> bool:
            return len(word) >= self.shortest or len(word.encode("utf-16-le")) >= 2 * self.shortest

        def terms(text: str) -> Iterable[str]:
            if self.unit == "char":
                return _runs(_SPACES.sub(" ", text), sizes)
            if self.unit == "char_wb":
                # A word that is shorter than the smallest n-gram counts as one.
                padded = (f" {word} " for word in text.split())
                return (t for w in padded for t in ([w] if len(w) < sizes[0] else _runs(w, sizes)))
            words = pattern.findall(text) if self.unit == "word" else _java_split(pattern, text)
            if stop or self.shortest:
                words = [word for word in words if word not in stop and is_long(word)]
            return words if sizes[-1] == 1 else map(" ".join, _runs(words, sizes))

        def count(text: str) -> Counter[Any]:
            counts = Counter(map(place, terms(plain(text.lower() if self.lowercase else text))))
            del counts[None]
            return counts

        return count


def _count_type(x: TensorType, **attrs: Any) -> tuple[TensorType, TensorType]:
    if (x.dtype, x.shape) != ("string", ()):
        raise GraphError(f"takes one string, but got {x}.")
    _Terms(**attrs).check()
    return TensorType("int64", (None,)), TensorType("int64", (None,))


def _runs(items: Sequence[str], sizes: range) -> Iterable[Any]:
    return (items[i : i + n] for n in sizes for i in range(len(items) - n + 1))


def _murmur(term: str) -> int:
    """MurmurHash3 of the UTF-8 bytes with Spark's seed, as a signed 32-bit integer."""

    def rotate_bits(x: int, bits: int) -> int:
        x &= _MASK
        return (x << bits | x >> (32 - bits)) & _MASK

    data, state = term.encode(), 42
    for start in range(0, len(data), 4):
        block = data[start : start + 4]
        state ^= rotate_bits(int.from_bytes(block, "little") * 0xCC9E2D51, 15) * 0x1B873593 & _MASK
        if len(block) == 4:
            state = (rotate_bits(state, 13) * 5 + 0xE6546B64) & _MASK
    state ^= len(data)
    state = (state ^ state >> 16) * 0x85EBCA6B & _MASK
    state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK
    state ^= state >> 16
    return state - (state >> 31 << 32)


def _java_split(pattern: re.Pattern[str], text: str) -> list[str]:
    words = pattern.split(text)[:: pattern.groups + 1]
    while text and words and not words[-1]:
        words.pop()
    return words


def _count(texts: Array, *, prepared: Any, **_: Any) -> tuple[Column, Column]:
    found = [prepared(text) for text in texts.tolist()]
    lengths = np.array([len(counts) for counts in found], np.int64)
    ids = np.array([i for counts in found for i in counts], np.int64)
    totals = np.array([n for counts in found for n in counts.values()], np.int64)
    return from_lengths(ids, lengths), from_lengths(totals, lengths)


# The distinct terms of a text that are in the vocabulary, by position, and how often each occurs.
count_terms: Final = Primitive(
    "count_terms", _count_type, _count, flat, prepare=lambda **attrs: _Terms(**attrs).counter()
)
