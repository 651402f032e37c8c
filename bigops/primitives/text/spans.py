"""Where tokens lie in their text, and the text between such places.

Positions count code points from 0, as Python's strings do, and an end is not part of its span.
"""

from __future__ import annotations

import itertools
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, expand_all, join_rows
from bigops.core.errors import GraphError
from bigops.core.interpreter import fail_where
from bigops.core.ir import Primitive, always
from bigops.core.types import Array, TensorType, broadcast, same_dtype
from bigops.primitives.math.elementwise import align, flat
from bigops.primitives.text.subwords import Encoder, tokenize

MOST_CHARACTERS: Final = 5_000_000  # A tokenizer takes some 200 bytes for each.


def _slice_type(text: TensorType, start: TensorType, end: TensorType) -> TensorType:
    same_dtype(text, among=["string"])
    same_dtype(start, end, among=["int64"])
    return TensorType("string", broadcast(text.shape, start.shape, end.shape))


_slice_each: Final = np.frompyfunc(lambda text, start, end: text[start:end], 3, 1)

slice_text: Final = Primitive(
    "slice_text", _slice_type, lambda *parts: _slice_each(*align(*parts)), flat, elementwise=True
)


def _count_characters(texts: Array) -> Array:
    return np.fromiter(map(len, texts), np.int64, len(texts))


def _refuse_long(texts: Array) -> None:
    counts = _count_characters(texts)
    message = f"A text of {{}} characters is past the limit of {MOST_CHARACTERS:,}. Cut it up."
    fail_where(counts > MOST_CHARACTERS, message, counts)


def _locate_type(*texts: TensorType, **attrs: Any) -> tuple[TensorType, ...]:
    ids, _ = tokenize.infer(texts, attrs)
    return ids, ids, TensorType("int64", (None, 2)), ids, ids


def _locate(*texts: Array, prepared: Encoder, **_: Any) -> tuple[Column, ...]:
    for column in texts:
        _refuse_long(column)
    rows = [prepared.locate(row) for row in zip(*expand_all(*texts), strict=True)]
    return tuple(map(join_rows, zip(*rows, strict=True)))


# The results of `tokenize`, and for each token its span, the number of its word, and which of a
# pair's texts it is from. A token that the tokenizer adds has the span (0, 0), and -1 for both.
locate_tokens: Final = Primitive(
    "locate_tokens",
    _locate_type,
    _locate,
    flat,
    can_fail=always,
    prepare=Encoder,
    row_bytes=lambda *texts, **_: 16 * np.sum(list(map(_count_characters, expand_all(*texts))), 0),
)


def _windows_type(
    text: TensorType, *, tokenizer: Array, max_length: int, overlap: int
) -> TensorType:
    tokenize.infer([text], {"tokenizer": tokenizer})
    if {type(max_length), type(overlap)} != {int} or not 0 <= overlap < max_length:
        raise GraphError(
            "max_length and overlap are integers, and overlap is from 0 and the smaller, but got "
            f"{max_length!r} and {overlap!r}."
        )
    return TensorType("int64", (None, 2))


def _cut_windows(text: str, encoder: Encoder, max_length: int, overlap: int) -> Array | None:
    """None if some character does not fit a window."""
    _, _, offsets, numbers, sources = encoder.locate([text])
    words = numbers[sources == 0].tolist()
    # A window reaches up to the next token, and so keeps what the tokenizer drops, such as accents.
    cuts = [0, *offsets[sources == 0, 0].tolist()[1:], len(text)]
    count, room = len(cuts) - 1, max_length - int(np.count_nonzero(sources))

    def find_gap(tokens: range) -> int:
        """The first of these that follows white space, or else starts a word, or else the first."""
        gaps = (i for i in tokens if any(map(str.isspace, text[max(cuts[i] - 1, 0) : cuts[i] + 1])))
        starts = (i for i in tokens if words[i : i + 1] != words[i - 1 : i])
        return next(itertools.chain(gaps, starts), tokens.start)

    spans: list[tuple[int, int]] = []
    first = reached = 0
    while reached < count:
        last = min(first + room, count)
        while True:
            if last < count:
                last = find_gap(range(last, max((first + last) // 2, reached), -1))
            part = text[cuts[first] : cuts[last]]
            # Alone, a text may take more tokens than it did among its neighbours.
            if len(encoder.encode([part.strip()]).ids) <= max_length:
                break
            if last > reached + 1:
                last -= 1
            elif (first := first + 1) > reached:
                return None
        end = cuts[first] + len(part.rstrip())
        if part.strip() and not (spans and end <= spans[-1][1]):
            spans.append((end - len(part.strip()), end))
        first, reached = find_gap(range(max(last - overlap, first + 1), last + 1)), last
    return np.array(spans, np.int64).reshape(-1, 2)


def _windows(texts: Array, *, prepared: Encoder, max_length: int, overlap: int, **_: Any) -> Column:
    _refuse_long(texts)
    rows: list[Any] = [_cut_windows(text, prepared, max_length, overlap) for text in texts]
    message = f"split_text: one token or character needs more than max_length={max_length}."
    fail_where(np.array([row is None for row in rows]), f"{message} Raise that.")
    return join_rows(rows)


# The spans of a text's windows. Each has at most `max_length` tokens when it is tokenized alone.
token_windows: Final = Primitive(
    "token_windows",
    _windows_type,
    _windows,
    flat,
    can_fail=always,
    prepare=lambda *, tokenizer, **_: Encoder(tokenizer=tokenizer),
)
