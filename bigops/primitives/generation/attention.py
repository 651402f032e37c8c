"""A decoder's attention, over the keys and values that each row has cached.

Arrays here are ``[key heads, heads that share a key, tokens, width]``.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigops.core.types import Array


@dataclass(frozen=True)
class Cache:
    """What one row keeps for one attention. Only self-attention has `biases`, by distance."""

    keys: Array
    values: Array
    biases: Array | None = None


@dataclass(frozen=True)
class Span:
    """One row's tokens in a pass: where they lie in the batch, and their positions in the row.

    distances: from each of them back to each position, and -1 to a later one.
    """

    in_batch: slice
    in_row: slice
    distances: Array

    @staticmethod
    def of(offset: int, start: int, count: int) -> Span:
        end = start + count
        distances = np.maximum(np.arange(start, end)[:, None] - np.arange(end), -1)
        return Span(slice(offset, offset + count), slice(start, end), distances)


def allocate_cache(heads: int, key: Sequence[int], value: Sequence[int], capacity: int) -> Cache:
    """An empty cache, for tokens whose `key` and `value` have these shapes."""
    keys, values = (np.empty((n, 1, capacity, width), np.float32) for n, width in (key, value))
    biases = np.empty((key[0], heads // key[0], capacity + 1), np.float32)
    biases[..., -1] = -np.inf  # At the distance -1, so that no token sees a later one.
    return Cache(keys, values, biases)


def group_heads(x: Array, key_heads: int) -> Array:
    """``[tokens, heads, width]`` in this module's layout."""
    return x.reshape(len(x), key_heads, -1, x.shape[-1]).transpose(1, 2, 0, 3)


def extend_caches(
    caches: Sequence[Cache], spans: Sequence[Span], key: Array, value: Array, bias: Array
) -> None:
    """Write the tokens of a pass into their rows' caches."""
    keys, values, biases = (group_heads(x, key.shape[1]) for x in (key, value, bias[..., None]))
    for cache, span in zip(caches, spans, strict=True):
        assert cache.biases is not None
        cache.keys[:, :, span.in_row] = keys[:, :, span.in_batch]
        cache.values[:, :, span.in_row] = values[:, :, span.in_batch]
        cache.biases[:, :, span.in_row] = biases[:, :, span.in_batch, 0]


def attend(caches: Sequence[Cache], spans: Sequence[Span], query: Array, softcap: float) -> Array:
    """``softmax(query @ keys.T + bias) @ values`` for the tokens of a pass, each in its own row.

    No row is padded, so what it costs and what it gives do not depend on the others.
    """
    key_heads, *_, width = caches[0].values.shape
    result = np.empty((*query.shape[:2], width), np.float32)
    queries, results = group_heads(query, key_heads), group_heads(result, key_heads)
    for cache, span in zip(caches, spans, strict=True):
        seen = slice(None if cache.biases is None else span.in_row.stop)
        scores = queries[:, :, span.in_batch] @ cache.keys[:, :, seen].swapaxes(2, 3)
        if softcap:
            scores = softcap * np.tanh(scores / softcap)
        if cache.biases is not None:
            scores += cache.biases.take(span.distances, 2)
        scores -= np.maximum.reduce(scores, 3, keepdims=True)
        totals = np.add.reduce(np.exp(scores, out=scores), 3, keepdims=True)
        np.divide(scores @ cache.values[:, :, seen], totals, out=results[:, :, span.in_batch])
    return result
