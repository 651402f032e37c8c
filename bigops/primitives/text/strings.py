"""Editing, splitting and hashing strings, as imported text models do. Patterns are RE2's."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, from_lengths
from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive
from bigops.core.types import NUMBER, TEXT, Array, TensorType, numpy_dtype, same_dtype
from bigops.primitives.math.elementwise import flat
from bigops.primitives.text.cells import to_arrow
from bigops.primitives.text.farmhash import fingerprint
from bigops.primitives.text.siphash import murmur64, siphash

_MOST_ADDED: Final = 1 << 28  # Characters that replacing may add to the strings of one call.


def _from_base64(text: str) -> bytes:
    if not re.fullmatch(r"[\w-]*={0,2}", text, re.ASCII):
        raise ValueError("the text is not base64 with - and _ for + and /")
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def _read_float(text: str) -> float:
    if not text.isascii() or "_" in text:
        raise ValueError(f"{text[:50]!r} is not a number")
    return float.fromhex(text) if "x" in text.lower() else float(text)


def _characters(text: str, start: int, length: int) -> str:
    return text[start:][: max(length, 0)]


# Arrow's functions of one string, with the dtype that each gives.
_ARROW: Final = {
    **dict.fromkeys(("ascii_lower", "ascii_upper", "utf8_lower", "utf8_upper"), "string"),
    **dict.fromkeys(("ascii_trim_whitespace", "replace_substring_regex"), "string"),
    **dict.fromkeys(("binary_length", "utf8_length"), "int32"),
    "match_substring_regex": "bool",
}
# Those that Arrow lacks: the function, the dtype that it takes and the one that it gives.
_PYTHON: Final[dict[str, tuple[Callable[..., Any], str, str]]] = {
    # As TensorFlow's calls of ICU: in context, to any length, and up to the first NUL.
    "icu_lower": (lambda text: text.partition("\0")[0].lower(), "string", "string"),
    "icu_upper": (lambda text: text.partition("\0")[0].upper(), "string", "string"),
    "characters": (_characters, "string", "string"),
    "from_base64": (_from_base64, "string", "bytes"),
    "to_base64": (lambda data: base64.urlsafe_b64encode(data).decode(), "bytes", "string"),
    "read_float": (_read_float, "string", "float64"),
    "count_bytes": (len, "bytes", "int32"),
}


def _map_type(x: TensorType, *, function: str, options: tuple[Any, ...]) -> TensorType:
    check_choice("function", function, (*_ARROW, *_PYTHON))
    takes, gives = _PYTHON[function][1:] if function in _PYTHON else ("string", _ARROW[function])
    same_dtype(x, among=[takes])
    try:
        sample = np.array(["00" if takes == "string" else b"00"], object)
        _map(sample, function=function, options=options)
    except (TypeError, ValueError) as error:
        raise GraphError(f"{function} cannot take {options}: {error}") from None
    return TensorType(gives, x.shape)


def _map(x: Array, *, function: str, options: tuple[Any, ...]) -> Array:
    import pyarrow.compute as pc

    given = dict(options)
    if function in _PYTHON:
        apply, _, dtype = _PYTHON[function]
        return _each(partial(apply, **given), x, dtype)
    texts = to_arrow(x)
    if (texts.nbytes + 1) * (len(given.get("replacement", "")) - 1) > _MOST_ADDED:
        raise ValueError(f"replacing could add more than {_MOST_ADDED:,} characters")
    found = getattr(pc, function)(texts, **given).to_numpy(zero_copy_only=False)
    return np.asarray(found, numpy_dtype(_ARROW[function])).reshape(x.shape)


def _each(apply: Callable[[Any], Any], x: Array, dtype: str) -> Array:
    return np.array(list(map(apply, x.ravel().tolist())), numpy_dtype(dtype)).reshape(x.shape)


# `options` are (name, value) pairs for the function.
map_text: Final = Primitive(
    "map_text",
    _map_type,
    _map,
    flat,
    elementwise=True,
    can_fail=lambda x, *, function, options: function in ("from_base64", "read_float"),
)


def _format_type(x: TensorType, *, format: str) -> TensorType:
    same_dtype(x, among=NUMBER)
    if not re.fullmatch(r"%[-+ 0#]?\d{0,3}(\.\d{1,3})?[cdefg]", format):
        raise GraphError(f"{format!r} is not one of printf's conversions, under 1,000 wide.")
    return TensorType("string", x.shape)


def _format(x: Array, *, format: str) -> Array:
    spaced = format.replace("%0", "%")  # C pads only digits with zeros.
    return _each(lambda n: (format if math.isfinite(n) else spaced) % n, x, "string")


# As C's printf writes a number, or with ``%c`` the character of a code point.
format_number: Final = Primitive("format_number", _format_type, _format, flat, elementwise=True)


def by_row(items: Array, counts: Array) -> Column:
    """The column of each row's `items`, given how many each of its cells has."""
    return from_lengths(items, counts.reshape(len(counts), math.prod(counts.shape[1:])).sum(1))


def _points_type(x: TensorType) -> tuple[TensorType, TensorType]:
    same_dtype(x, among=["string"])
    return TensorType("int32", (None,)), TensorType("int64", x.shape)


def _points(x: Array) -> tuple[Column, Array]:
    counts = _each(len, x, "int64")
    return by_row(np.frombuffer("".join(x.flat).encode("utf-32-le"), np.int32), counts), counts


# A row's characters in one vector, and how many each of its strings has.
code_points: Final = Primitive("code_points", _points_type, _points, flat)


def _split_type(x: TensorType, *, separator: str, most: int) -> tuple[TensorType, TensorType]:
    same_dtype(x, among=["string"])
    if not isinstance(separator, str) or not isinstance(most, int):
        raise GraphError("the separator is a string, and the most splits an integer.")
    return TensorType("string", (None,)), TensorType("int64", x.shape)


def _split(x: Array, *, separator: str, most: int) -> tuple[Column, Array]:
    # Bytes split at ASCII white space only, where strings would at Unicode's too.
    cells = [cell.encode().split(separator.encode() or None, most) for cell in x.flat]
    if not most:
        cells = [[cell.encode()] for cell in x.flat]
    elif not separator:  # What follows the last split is a token, even if it is empty.
        cells = [[*cell, b""] if len(cell) == most else cell for cell in cells]
    counts = np.array(list(map(len, cells)), np.int64).reshape(x.shape)
    tokens = np.array([token.decode() for cell in cells for token in cell], object)
    return by_row(tokens, counts), counts


# TensorFlow's split: a row's tokens in one vector, and how many each of its strings gave.
split_text: Final = Primitive("split_text", _split_type, _split, flat)


def _bucket_type(x: TensorType, *, buckets: int) -> TensorType:
    same_dtype(x, among=["string"])
    if not isinstance(buckets, int) or not 0 < buckets < 2**63:
        raise GraphError(f"the number of buckets must be a positive int64, but got {buckets!r}.")
    return TensorType("int64", x.shape)


def _hashes(x: Array, hashed: Callable[[bytes], int]) -> Array:
    coded = to_arrow(x, "bytes").dictionary_encode()  # Each distinct string is hashed once.
    hashes = np.array(list(map(hashed, coded.dictionary.to_pylist())), np.uint64)
    return hashes[coded.indices.to_numpy()].reshape(x.shape)


def _bucket(x: Array, *, buckets: int) -> Array:
    return (_hashes(x, fingerprint) % np.uint64(buckets)).astype(np.int64)


fingerprint_bucket: Final = Primitive(
    "fingerprint_bucket", _bucket_type, _bucket, flat, elementwise=True
)

_HASHES: Final[dict[str, Callable[..., int]]] = {
    "farmhash": fingerprint,
    "murmur": murmur64,
    "siphash": siphash,
}


def _hash_type(x: TensorType, *, method: str, key: tuple[int, ...]) -> TensorType:
    same_dtype(x, among=TEXT)
    check_choice("method", method, tuple(_HASHES))
    if [type(word) for word in key] != [int, int] * (method == "siphash"):
        raise GraphError(f"only siphash has a key, which is two integers, but got {key}.")
    return TensorType("uint64", x.shape)


def _hash(x: Array, *, method: str, key: tuple[int, ...]) -> Array:
    return _hashes(x, lambda data: _HASHES[method](data, *key))


hash_text: Final = Primitive("hash_text", _hash_type, _hash, flat, elementwise=True)
