"""Counting the words and n-grams of a text, as bag-of-words models do. Patterns are Python's."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, from_lengths
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive
from bigops.core.types import Array, TensorType
from bigops.primitives.elementwise import flat

MAX_NGRAM: Final = 1000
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


def _count_type(
    x: TensorType,
    *,
    vocabulary: Array,
    unit: str,
    pattern: str,
    lowercase: bool,
    accents: str,
    stop_words: Array,
    ngrams: tuple[int, int],
) -> tuple[TensorType, TensorType]:
    if (x.dtype, x.shape) != ("string", ()):
        raise GraphError(f"takes one string, but got {x}.")
    check_choice("unit", unit, _UNITS)
    check_choice("accents", accents, tuple(_ACCENTS))
    for words in (vocabulary, stop_words):
        if not isinstance(words, np.ndarray) or (words.dtype, words.ndim) != (object, 1):
            raise GraphError("the vocabulary and the stop words are lists of strings.")
    if not 1 <= ngrams[0] <= ngrams[1] <= MAX_NGRAM:
        raise GraphError(f"n-grams have 1 to {MAX_NGRAM} items, but got the range {ngrams}.")
    try:
        re.compile(pattern)
    except re.error as error:
        raise GraphError(f"cannot read the pattern {pattern!r}: {error}.") from None
    return TensorType("int64", (None,)), TensorType("int64", (None,))


def _runs(items: Sequence[str], sizes: range) -> Iterable[Any]:
    return (items[i : i + n] for n in sizes for i in range(len(items) - n + 1))


def _counter(
    *,
    vocabulary: Array,
    unit: str,
    pattern: str,
    lowercase: bool,
    accents: str,
    stop_words: Array,
    ngrams: tuple[int, int],
) -> Callable[[str], Counter[Any]]:
    places = {term: i for i, term in enumerate(vocabulary.tolist())}
    stop, compiled = frozenset(stop_words.tolist()), re.compile(pattern)
    sizes, plain = range(ngrams[0], ngrams[1] + 1), _ACCENTS[accents]

    def terms(text: str) -> Iterable[str]:
        if unit == "char":
            return _runs(_SPACES.sub(" ", text), sizes)
        if unit == "char_wb":
            # A word that is shorter than the smallest n-gram counts as one.
            padded = (f" {word} " for word in text.split())
            return (t for w in padded for t in ([w] if len(w) < sizes[0] else _runs(w, sizes)))
        words = compiled.findall(text) if unit == "word" else _java_split(compiled, text)
        if stop:
            words = [word for word in words if word not in stop]
        return words if sizes[-1] == 1 else map(" ".join, _runs(words, sizes))

    def count(text: str) -> Counter[Any]:
        counts = Counter(map(places.get, terms(plain(text.lower() if lowercase else text))))
        del counts[None]
        return counts

    return count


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
# A "word" matches the pattern, and a "gap" is what lies between matches. "char" takes n-grams of
# characters, and "char_wb" those within a word and the spaces around it.
count_terms: Final = Primitive("count_terms", _count_type, _count, flat, prepare=_counter)
