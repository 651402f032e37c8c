"""Strings. Delimiters are literal text, and hashes are BigDL's.

A cell splits as in Java: empty tokens at its end vanish, but an empty cell is one empty token.
One cell gives a ragged vector of int32 ids. A tensor of cells gets a new last axis, padded with -1.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.ir import Value
from bigops.core.leaves import as_value
from bigops.core.types import INTEGER, as_dtype, same_dtype
from bigops.functional.arithmetic import cast
from bigops.functional.manipulation import ensure_shape
from bigops.primitives import text, tokens
from bigops.primitives.murmur import STRING_SEED

__all__ = ["hash_buckets", "join_text", "lookup_tokens", "parse_pairs", "string_hash", "substring"]


def _integers(x: Any) -> Value:
    value = as_value(x)
    same_dtype(value.type, among=INTEGER)
    return cast(value, "int64")


def string_hash(x: Any, seed: Any = STRING_SEED) -> Value:
    """Scala's ``MurmurHash3.stringHash`` of each string, as int32."""
    return text.string_hash(as_value(x), as_value(seed))


def hash_buckets(*cells: Any, size: int, delimiter: str = ",") -> Value:
    """The hash of each token modulo `size`. Several cells give each combination of tokens."""
    return tokens.hash_buckets(*map(as_value, cells), size=size, delimiter=delimiter)


def lookup_tokens(
    cells: Any, vocabulary: Iterable[str], buckets: int = 0, delimiter: str = ","
) -> Value:
    """Each token's position. Others hash into `buckets` more ids, or with none are dropped."""
    if isinstance(vocabulary, str | set | frozenset):
        raise GraphError("the vocabulary's order gives the ids, so pass it as a list of strings.")
    words = np.array(list(vocabulary), object)
    return tokens.lookup_tokens(
        as_value(cells), vocabulary=words, buckets=buckets, delimiter=delimiter
    )


def parse_pairs(
    cells: Any, size: Any, delimiter: str = ",", separator: str = ":", dtype: Any = "float32"
) -> Value:
    """Cells such as ``"3:0.5,0:2"`` as vectors of `size`. The first of a repeated key counts."""
    options = {"delimiter": delimiter, "separator": separator, "dtype": as_dtype(dtype)}
    dense = tokens.parse_pairs(as_value(cells), _integers(size), **options)
    return dense if isinstance(size, Value) else ensure_shape(dense, (*dense.shape[:-1], size))


def join_text(x: Any, delimiter: str = ",") -> Value:
    """The last axis as one string, with numbers written as the JVM writes them."""
    return text.join_text(as_value(x), delimiter=delimiter)


def substring(x: Any, start: Any, length: Any) -> Value:
    """At most `length` bytes from `start`, which counts from 0. A string is cut as UTF-8."""
    return text.substring(as_value(x), _integers(start), _integers(length))
