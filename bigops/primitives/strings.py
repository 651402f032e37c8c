"""Editing, splitting and hashing strings, as imported text models do. Patterns are RE2's."""

from __future__ import annotations

import math
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, from_lengths
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive
from bigops.core.types import Array, TensorType, numpy_dtype, same_dtype
from bigops.primitives.elementwise import flat
from bigops.primitives.farmhash import fingerprint
from bigops.primitives.text import to_arrow

# Arrow's functions of one string, with the dtype that each gives.
_FUNCTIONS: Final = {
    **dict.fromkeys(("ascii_lower", "ascii_upper", "utf8_lower", "utf8_upper"), "string"),
    **dict.fromkeys(("ascii_trim_whitespace", "replace_substring_regex"), "string"),
    **dict.fromkeys(("binary_length", "utf8_length"), "int32"),
    "match_substring_regex": "bool",
}


def _map_type(x: TensorType, *, function: str, options: tuple[Any, ...]) -> TensorType:
    same_dtype(x, among=["string"])
    check_choice("function", function, tuple(_FUNCTIONS))
    try:
        _map(np.array([""], object), function=function, options=options)
    except (TypeError, ValueError) as error:
        raise GraphError(f"{function} cannot take {options}: {error}") from None
    return TensorType(_FUNCTIONS[function], x.shape)


def _map(x: Array, *, function: str, options: tuple[Any, ...]) -> Array:
    import pyarrow.compute as pc

    found = getattr(pc, function)(to_arrow(x), **dict(options)).to_numpy(zero_copy_only=False)
    return np.asarray(found, numpy_dtype(_FUNCTIONS[function])).reshape(x.shape)


# `options` are (name, value) pairs for that function of Arrow's.
map_text: Final = Primitive("map_text", _map_type, _map, flat, elementwise=True)


def _split_type(x: TensorType, *, separator: str, most: int) -> tuple[TensorType, TensorType]:
    same_dtype(x, among=["string"])
    if not isinstance(separator, str) or not isinstance(most, int):
        raise GraphError("the separator is a string, and the most splits an integer.")
    return TensorType("string", (None,)), TensorType("int64", x.shape)


def _split(x: Array, *, separator: str, most: int) -> tuple[Column, Array]:
    # Bytes split at ASCII white space only, where strings would at Unicode's too.
    cells = [cell.encode().split(separator.encode() or None, most) for cell in x.flat]
    counts = np.array(list(map(len, cells)), np.int64).reshape(x.shape)
    tokens = np.array([token.decode() for cell in cells for token in cell], object)
    return from_lengths(tokens, counts.reshape(len(x), math.prod(x.shape[1:])).sum(1)), counts


# Python's split: a row's tokens in one vector, and how many each of its strings gave.
split_text: Final = Primitive("split_text", _split_type, _split, flat)


def _bucket_type(x: TensorType, *, buckets: int) -> TensorType:
    same_dtype(x, among=["string"])
    if not isinstance(buckets, int) or not 0 < buckets < 2**63:
        raise GraphError(f"the number of buckets must be a positive int64, but got {buckets!r}.")
    return TensorType("int64", x.shape)


def _bucket(x: Array, *, buckets: int) -> Array:
    coded = to_arrow(x).dictionary_encode()  # Each distinct string is hashed once.
    hashes = [fingerprint(text.encode()) % buckets for text in coded.dictionary.to_pylist()]
    return np.array(hashes, np.int64)[coded.indices.to_numpy()].reshape(x.shape)


fingerprint_bucket: Final = Primitive(
    "fingerprint_bucket", _bucket_type, _bucket, flat, elementwise=True
)
