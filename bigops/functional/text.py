"""Strings. Delimiters are literal text, and hashes are BigDL's.

A cell splits as in Java: empty tokens at its end vanish, but an empty cell is one empty token.
One cell gives a ragged vector of int32 ids. A tensor of cells gets a new last axis, padded with -1.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_value
from bigops.core.types import INTEGER, as_dtype, same_dtype
from bigops.functional.arithmetic import cast
from bigops.functional.manipulation import ensure_shape
from bigops.primitives.text import cells as kernels
from bigops.primitives.text import spans, tokens
from bigops.primitives.text.murmur import STRING_SEED

__all__ = [
    "hash_buckets", "join_text", "lookup_tokens", "parse_pairs", "slice_text", "string_hash",
    "substring",
]  # fmt: skip


def _integers(x: Any) -> Value:
    value = as_value(x)
    same_dtype(value.type, among=INTEGER)
    return cast(value, "int64")


def string_hash(x: Any, seed: Any = STRING_SEED) -> Value:
    """A 32-bit hash of each string: Scala's ``MurmurHash3.stringHash``, as BigDL uses.

    >>> import bigops as bo
    >>> bo.evaluate(bo.string_hash(["a", "b", "a"]) == bo.string_hash("a")).tolist()
    [True, False, True]
    """
    return kernels.string_hash(as_value(x), as_value(seed))


def hash_buckets(*cells: Any, size: int, delimiter: str = ",") -> Value:
    """An id below `size` for each token of a cell, from its hash. `delimiter` separates the tokens.

    With several cells, there is an id for each combination of one token from every cell.

    >>> import bigops as bo
    >>> bo.evaluate(bo.hash_buckets("red,blue", size=1000)).tolist()
    [106, 222]
    """
    return tokens.hash_buckets(*map(as_value, cells), size=size, delimiter=delimiter)


def lookup_tokens(
    cells: Any, vocabulary: Iterable[str], buckets: int = 0, delimiter: str = ","
) -> Value:
    """The position in `vocabulary` of each token of a cell. `delimiter` separates the tokens.

    An unknown token is dropped, or with `buckets` hashed into that many further ids. A word that
    holds the delimiter can never match, and gets a warning.

    >>> import bigops as bo
    >>> bo.evaluate(bo.lookup_tokens("dog,eel,cat", ["cat", "dog"])).tolist()
    [1, 0]
    """
    if isinstance(vocabulary, str | set | frozenset):
        raise GraphError("the vocabulary's order gives the ids, so pass it as a list of strings.")
    words = np.array(list(vocabulary), object)
    ids = tokens.lookup_tokens(
        as_value(cells), vocabulary=words, buckets=buckets, delimiter=delimiter
    )
    if cut := [word for word in words if delimiter in word]:
        warnings.warn(
            f"{len(cut)} of the vocabulary's words can never match, since cells are split at "
            f"{delimiter!r}: {str(cut[:5])[1:-1]}. Choose a delimiter that no word holds, or look "
            "whole cells up with bo.lookup.",
            stacklevel=2,
        )
    return ids


def parse_pairs(
    cells: Any, size: Any, delimiter: str = ",", separator: str = ":", dtype: Any = "float32"
) -> Value:
    """Cells that list ``position:number`` pairs, as vectors of `size` with zeros elsewhere.

    Of a position that repeats, the first number counts.

    >>> import bigops as bo
    >>> bo.evaluate(bo.parse_pairs("3:0.5,0:2", 4)).tolist()
    [2.0, 0.0, 0.0, 0.5]
    """
    options = {"delimiter": delimiter, "separator": separator, "dtype": as_dtype(dtype)}
    dense = tokens.parse_pairs(as_value(cells), _integers(size), **options)
    return dense if isinstance(size, Value) else ensure_shape(dense, (*dense.shape[:-1], size))


def join_text(x: Any, delimiter: str = ",") -> Value:
    """The last axis as one string, with numbers written as the JVM writes them.

    >>> import bigops as bo
    >>> bo.evaluate(bo.join_text([1, 2, 3], "-")).tolist()
    '1-2-3'
    """
    return kernels.join_text(as_value(x), delimiter=delimiter)


def substring(x: Any, start: Any, length: Any) -> Value:
    """At most `length` bytes from `start`, which counts from 0. A string is cut as UTF-8.

    >>> import bigops as bo
    >>> bo.evaluate(bo.substring("sparkle", 1, 4)).tolist()
    'park'
    """
    return kernels.substring(as_value(x), _integers(start), _integers(length))


def slice_text(x: Any, start: Any, end: Any) -> Value:
    """Python's ``x[start:end]`` of each string. It counts characters, as `tokenize`'s offsets do.

    >>> import bigops as bo
    >>> bo.evaluate(bo.slice_text("São Paulo", [0, 4], [3, 9])).tolist()
    ['São', 'Paulo']
    """
    return spans.slice_text(as_value(x), _integers(start), _integers(end))
