"""Delimited cells to ids and numbers. Tokens stay in Arrow's buffers, and never become objects.

Cells of shape S give ids of shape [*S, longest cell], padded with -1. One cell has no padding.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, from_lengths, merge, split
from bigops.core.errors import GraphError
from bigops.core.interpreter import RowFailure, fail_where
from bigops.core.ir import Primitive, always
from bigops.core.types import FLOAT, Array, TensorType, as_array, broadcast, same_dtype
from bigops.primitives.math.elementwise import align, flat
from bigops.primitives.text.cells import check_delimiter, hashes_of, offsets_of, to_arrow
from bigops.primitives.text.murmur import STRING_SEED

MAX_BUCKETS: Final = 2**31 - 1
MAX_COMBINATIONS: Final = 1 << 20
_KEY: Final = r"^(-?\d{1,18}|0x[0-9a-f]{1,15})$"
_NUMBER: Final = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"


@dataclass(frozen=True)
class _Tokens:
    """Cell i has `counts[i]` tokens, which begin at `starts[i]` in the Arrow array `texts`."""

    texts: Any
    starts: Array
    counts: Array


def _tokens(cells: Array, delimiter: str) -> _Tokens:
    """Java's split: empty tokens at a cell's end vanish, but an empty cell is one empty token."""
    import pyarrow as pa
    import pyarrow.compute as pc

    lists = pc.split_pattern(to_arrow(cells), delimiter)
    bounds = lists.offsets.to_numpy().astype(np.int64)
    texts, starts, counts = lists.values, bounds[:-1], np.diff(bounds)
    filled = np.diff(offsets_of(texts)) > 0
    if filled.all():
        return _Tokens(texts, starts, counts)
    last_filled = np.maximum.accumulate(np.where(filled, np.arange(len(filled)), -1))
    kept = np.where(counts == 1, 1, np.maximum(last_filled[bounds[1:] - 1] + 1 - starts, 0))
    texts = texts.filter(pa.array(_ranks(counts) < np.repeat(kept, counts)))
    return _Tokens(texts, np.cumsum(kept) - kept, kept)


def _ranks(counts: Array) -> Array:
    """0, 1, ..., count - 1 for each count, joined."""
    ranks: Array = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def _owners(counts: Array) -> Array:
    return np.repeat(np.arange(len(counts)), counts)


def _pad_ids(ids: Array, counts: Array) -> Column:
    """The column of ids, where `counts` has the shape of the batch of cells."""
    ids = ids.astype(np.int32, copy=False)
    if counts.ndim == 1:
        return from_lengths(ids, counts)
    starts = (np.cumsum(counts).reshape(counts.shape) - counts)[..., None]
    widths = counts.max(axis=tuple(range(1, counts.ndim)), initial=0)
    parts = []
    for rows in split(widths):
        places = np.arange(widths[rows[0]])
        found = ids.take(starts[rows] + places, mode="clip")
        parts.append((rows, np.where(places < counts[rows][..., None], found, np.int32(-1))))
    return merge(parts, len(counts))


def _ids_type(cells: tuple[TensorType, ...], delimiter: str) -> TensorType:
    check_delimiter(delimiter, may_be_empty=False)
    if not cells or {cell.dtype for cell in cells} != {"string"}:
        found = " and ".join(map(str, cells)) or "nothing"
        raise GraphError(f'takes strings, but got {found}. Use bo.cast(x, "string").')
    return TensorType("int32", (*broadcast(*(cell.shape for cell in cells)), None))


def check_buckets(count: Any, least: int, most: int = MAX_BUCKETS) -> None:
    if not isinstance(count, int | np.integer) or not least <= count <= most:
        raise GraphError(
            f"the number of buckets is an integer from {least} to {most}, but got {count!r}."
        )


def _buckets_type(*cells: TensorType, size: int, delimiter: str) -> TensorType:
    check_buckets(size, 1)
    return _ids_type(cells, delimiter)


def _buckets(*columns: Array, size: int, delimiter: str) -> Column:
    cells = np.broadcast_arrays(*align(*columns))
    every = [_tokens(column, delimiter) for column in cells]
    if len(every) == 1:
        (only,) = every
        return _pad_ids(hashes_of(only.texts) % size, only.counts.reshape(cells[0].shape))
    totals = np.prod([tokens.counts for tokens in every], axis=0, dtype=float)
    totals = totals.reshape(cells[0].shape)
    message = f"A cross has more than {MAX_COMBINATIONS:,} combinations in one cell."
    fail_where(totals > MAX_COMBINATIONS, message)
    owners = np.flatnonzero(totals)
    hashes = np.full(len(owners), STRING_SEED, np.int64)
    for tokens in every:
        counts = tokens.counts[owners]
        owners, ranks = np.repeat(owners, counts), _ranks(counts)
        if tokens is not every[-1]:  # BigDL pops these from a stack, so they run backwards.
            ranks = tokens.counts[owners] - 1 - ranks
        hashes = hashes_of(tokens.texts, np.repeat(hashes, counts), tokens.starts[owners] + ranks)
    return _pad_ids(hashes % size, totals.astype(np.int64))


# The bucket of each combination of one token from every operand. Each hash seeds the next.
hash_buckets: Final = Primitive(
    "hash_buckets", _buckets_type, _buckets, flat, can_fail=lambda *cells, **_: len(cells) > 1
)


def _positions(*, vocabulary: Array, **_: Any) -> dict[str, int]:
    return {word: i for i, word in enumerate(vocabulary.tolist())}


def check_vocabulary(vocabulary: Array) -> None:
    if vocabulary.ndim != 1 or not len(vocabulary) or as_array(vocabulary)[1] != "string":
        raise GraphError("the vocabulary is a list of at least one string.")
    positions = _positions(vocabulary=vocabulary)
    if len(positions) < len(vocabulary):
        repeated = next(word for i, word in enumerate(vocabulary) if positions[word] != i)
        raise GraphError(f"the vocabulary repeats {repeated!r}. List each word once.")


def _lookup_type(x: TensorType, *, vocabulary: Array, buckets: int, delimiter: str) -> TensorType:
    check_vocabulary(vocabulary)
    check_buckets(buckets, 0, MAX_BUCKETS - len(vocabulary))
    return _ids_type((x,), delimiter)


def _lookup(
    cells: Array, *, vocabulary: Array, buckets: int, delimiter: str, prepared: dict[str, int]
) -> Column:
    tokens = _tokens(cells, delimiter)
    encoded, counts = tokens.texts.dictionary_encode(), tokens.counts
    words = encoded.dictionary.to_numpy(zero_copy_only=False)
    known = np.array([prepared.get(word, -1) for word in words], np.int32)
    if buckets:
        unknown = np.flatnonzero(known < 0)
        known[unknown] = len(vocabulary) + hashes_of(encoded.dictionary.take(unknown)) % buckets
    ids = known[encoded.indices.to_numpy()]
    if (known < 0).any():
        kept = ids >= 0
        ids, counts = ids[kept], np.bincount(_owners(counts)[kept], minlength=len(counts))
    return _pad_ids(ids, counts.reshape(cells.shape))


# Each token's position. Unknown ones go to hash `buckets` past the end, or with none are dropped.
lookup_tokens: Final = Primitive("lookup_tokens", _lookup_type, _lookup, flat, prepare=_positions)


def _pairs_type(
    x: TensorType, size: TensorType, *, delimiter: str, separator: str, dtype: str
) -> TensorType:
    check_delimiter(separator, may_be_empty=False)
    if separator == delimiter:
        raise GraphError(f"the two delimiters must differ, but both are {delimiter!r}.")
    if (size.dtype, size.shape) != ("int64", ()):
        raise GraphError(f"the length is one integer, but got {size}.")
    return TensorType(same_dtype(TensorType(dtype), among=FLOAT), _ids_type((x,), delimiter).shape)


def _pairs(cells: Array, size: Array, *, delimiter: str, separator: str, dtype: str) -> Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    tokens, width = _tokens(cells, delimiter), int(size[0])
    filled = np.diff(offsets_of(tokens.texts)) > 0
    pairs, owners = tokens.texts.filter(pa.array(filled)), _owners(tokens.counts)[filled]

    def refuse(wrong: Array, problem: str) -> None:
        if wrong.any():
            culprits = np.full(len(cells), -1)
            culprits[owners[wrong] // (cells.size // len(cells))] = np.flatnonzero(wrong)
            raise RowFailure(
                culprits >= 0, lambda i: f"The pair {pairs[culprits[i]].as_py()!r} {problem}."
            )

    halves = pc.split_pattern(pairs, separator)
    refuse(np.diff(halves.offsets.to_numpy()) != 2, f"is not a key, {separator!r} and a value")
    texts = pc.ascii_trim_whitespace(halves.values)
    sides = [texts.take(np.arange(half, len(texts), 2)) for half in (0, 1)]
    kinds = ("int64", "float64" if dtype == "float64" else "float32")
    try:
        keys, values = (side.cast(kind).to_numpy() for side, kind in zip(sides, kinds, strict=True))
    except ValueError:
        key, value = (
            pc.match_substring_regex(side, form, ignore_case=True).to_numpy(zero_copy_only=False)
            for side, form in zip(sides, (_KEY, _NUMBER), strict=True)
        )
        refuse(~(key & value), "does not hold an integer and a number")
        raise
    refuse((keys < 0) | (keys >= width), f"has a key outside 0 to {width - 1}")
    dense = np.zeros(cells.size * width, dtype)
    dense[(owners * width + keys)[::-1]] = values[::-1]  # The first of a repeated key stays.
    return dense.reshape(*cells.shape, width)


# Cells such as "3:0.5,0:2" as dense vectors of the given size.
parse_pairs: Final = Primitive(
    "parse_pairs", _pairs_type, _pairs, flat, uniform=slice(1, 2), can_fail=always
)
