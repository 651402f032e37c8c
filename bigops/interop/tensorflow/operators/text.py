"""Strings and lookup tables."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import constant_value
from bigops.core.types import FLOAT, INTEGER, Array, normalise_axis
from bigops.interop.adapters import Rule, SourceNode, attribute, choice, constant_input, fixed, flag
from bigops.interop.tensorflow.fields import FLOAT32, INT64, dtype_of, sizes
from bigops.interop.tensorflow.operators.sparse import Runs, Sparse
from bigops.primitives.shape.lookup import position_in
from bigops.primitives.text import strings

_MOST_WORDS: Final = 1024


@dataclass(frozen=True, eq=False)
class LookupTable:
    """Of a key that repeats, the first value counts."""

    keys: Array
    values: Array

    @staticmethod
    def of(keys: Array, values: Array) -> LookupTable:
        if keys.ndim != 1 or values.shape != keys.shape:
            raise ModelError("a lookup table needs one value for each key")
        if keys.size and isinstance(keys[0], bytes):
            texts = np.array([key.decode(errors="ignore") for key in keys], object)
            sound = np.array([text.encode() for text in texts], object) == keys
            warnings.warn(
                f"{np.sum(~sound)} of a vocabulary's words can never match, since they are not "
                f"UTF-8: {str(keys[~sound][:5].tolist())[1:-1]}.",
                stacklevel=2,
            )
            keys, values = texts[sound], values[sound]
        distinct, first = np.unique(keys, return_index=True)
        return LookupTable(distinct, values[first])


def _find(table: LookupTable, keys: Value, default: Value) -> Value:
    if not len(table.keys):
        return fn.broadcast_to(default, fn.shape(keys))
    at, count = position_in(keys, keys=table.keys), len(table.keys)
    return fn.where(at < count, fn.take(table.values, at % count), default)


def _map_strings(x: Value, function: str, **options: Any) -> Value:
    return strings.map_text(x, function=function, options=tuple(options.items()))


def _case(name: str) -> Rule:
    return Rule(
        _map_strings, function=choice("encoding", {"": f"ascii_{name}", "utf-8": f"icu_{name}"}, "")
    )


def _replace(x: Value, pattern: str, rewrite: str, everywhere: bool) -> Value:
    def shift_group(escape: re.Match[str]) -> str:
        if escape[1] in "89":
            raise ModelError("replacing one match can refer to its first 7 groups only")
        return rf"\{int(escape[1]) + 2}" if escape[1].isdigit() else escape[0]

    if not everywhere:
        # Told to replace once, Arrow matches again without the text around. An anchor matches once.
        pattern, rewrite = (
            rf"\A((?s:.*?))({pattern})",
            r"\1" + re.sub(r"\\(.)", shift_group, rewrite),
        )
    options = {"pattern": pattern, "replacement": rewrite, "max_replacements": None}
    return _map_strings(x, "replace_substring_regex", **options)


def _matches(x: Value, pattern: str) -> Value:
    return _map_strings(x, "match_substring_regex", pattern=rf"\A(?:{pattern})\z")


def _length(x: Value, characters: bool) -> Value:
    if characters:
        return _map_strings(fn.cast(x, "string"), "utf8_length")
    return _map_strings(x, "count_bytes" if x.dtype == "bytes" else "binary_length")


def _substring(x: Value, start: Value, length: Value, characters: bool) -> Value:
    """A negative `start` counts from the end, and a negative `length` of bytes runs to it."""
    size = fn.cast(_length(x, characters), start.dtype)
    x = fn.check(x, abs(start) <= size, "Substr: a position is outside its string.")
    if not characters:
        first = fn.where(start < 0, start + size, start)
        return fn.substring(x, first, fn.where(length < 0, size, length))
    bounds: list[Any] = [constant_value(bound) for bound in (start, length)]
    if any(bound is None or bound.ndim for bound in bounds):
        raise ModelError("a position and a length in characters must be constant scalars")
    return _map_strings(
        fn.cast(x, "string"), "characters", start=int(bounds[0]), length=int(bounds[1])
    )


def _join(*parts: Value, separator: str) -> Value:
    return fn.join_text(fn.stack(fn.broadcast_arrays(*parts), -1), separator)


def _reduce_join(x: Value, axes: Any, keep: bool, separator: str) -> Value:
    """The first of `axes` is joined first."""
    for axis in (order := [normalise_axis(axis, x.ndim) for axis in np.ravel(axes).tolist()]):
        x = fn.expand_dims(fn.join_text(fn.moveaxis(x, axis, -1), separator), axis)
    return x if keep else fn.squeeze(x, order)


def _segment_join(x: Value, ids: Value, count: Value, separator: str) -> Value:
    if x.ndim != 1:
        raise ModelError("only the segments of a vector can be joined")
    return Runs.of_rows(x[fn.argsort(ids)], ids, sizes(count)[0]).joined(separator)


def _printf(node: SourceNode) -> str:
    """How AsString writes a number, or nothing where that is as a cast does."""
    width, precision = (node.attribute(name, -1) for name in ("width", "precision"))
    scientific, shortest = (node.attribute(name, False) for name in ("scientific", "shortest"))
    found = "%" + node.attribute("fill", "") + (str(width) if width > 0 else "")
    if node.inputs[0].dtype in FLOAT:
        kind = "g" if shortest else "e" if scientific else "f"
        return f"{found}.{precision}{kind}" if precision >= 0 else f"{found}{kind}"
    return "" if found == "%" else f"{found}d"


def _as_string(x: Value, format: str) -> Value:
    return strings.format_number(x, format=format) if format else fn.cast(x, "string")


def _to_number(x: Value, dtype: str) -> Value:
    if dtype not in INTEGER:
        return fn.cast(_map_strings(x, "read_float"), dtype)
    # Python would also read 1_000, and other scripts' digits.
    plain = _matches(x, r"[[:space:]]*[-+]?[0-9]+[[:space:]]*")
    return fn.cast(fn.check(x, plain, "StringToNumber: a string is not an integer."), dtype)


def _bucket(x: Value, buckets: int, method: str, key: tuple[int, ...] = ()) -> Value:
    if method == "farmhash" and x.dtype == "string":
        return strings.fingerprint_bucket(x, buckets=buckets)
    return fn.cast(strings.hash_text(x, method=method, key=key) % buckets, "int64")


def _to_base64(x: Value, padded: bool) -> Value:
    text = _map_strings(fn.cast(x, "bytes"), "to_base64")
    return text if padded else _replace(text, "=", "", everywhere=True)


def _split(x: Value, separator: str, most: int) -> Sparse:
    return Runs(*strings.split_text.bind(x, separator=separator, most=max(most, -1))).as_sparse()


def _split_at_any(x: Value, delimiters: str, skip_empty: bool) -> Sparse:
    """Version 1's split: at any one of some characters. An empty string has no tokens."""
    if not delimiters or not delimiters.isascii():
        raise ModelError("it would cut characters into bytes. Use tf.strings.split")
    first = delimiters[0]
    if len(delimiters) > 1:
        pattern = "|".join(rf"\x{ord(delimiter):02x}" for delimiter in delimiters)
        x = _replace(x, pattern, first.replace("\\", r"\\"), everywhere=True)
    every = Runs(*strings.split_text.bind(x, separator=first, most=-1))
    kept = (every.values if skip_empty else x[every.rows]) != ""
    return Runs.of_rows(every.values[kept], every.rows[kept], fn.shape(x)[0]).as_sparse()


def _decode(x: Value, dtype: str, **_: Any) -> tuple[Value, Value, Value]:
    """The splits, the code points, and the byte at which each starts in its string."""
    runs = Runs(*strings.code_points.bind(fn.reshape(x, -1)))
    widths = 1 + fn.sum(runs.values[:, None] >= [0x80, 0x800, 0x10000], 1)
    offsets = fn.cumulative_sum(widths, include_initial=True)
    return fn.cast(runs.splits, dtype), runs.values, offsets[:-1] - offsets[runs.starts[runs.rows]]


def _encode(points: Value, splits: Value, errors: str, replacement: int, **_: Any) -> Value:
    sound = (points >= 0) & (points <= 0x10FFFF) & ((points < 0xD800) | (points > 0xDFFF))
    if errors == "strict":
        points = fn.check(points, sound, "UnicodeEncode: a number is not a code point.")
    characters = strings.format_number(fn.where(sound, points, replacement), format="%c")
    characters = fn.where(sound, characters, "") if errors == "ignore" else characters
    return Runs.of_splits(characters, splits).joined("")


def _ngrams(
    tokens: Value,
    splits: Value,
    separator: str,
    widths: Sequence[int],
    padding: int,
    ends: Sequence[str],
    keep_short: bool,
) -> tuple[Value, Value]:
    """Each run's n-grams of the first width, then of the next. A `padding` of -1 fills them."""
    if not all(0 < width <= _MOST_WORDS for width in widths) or padding > _MOST_WORDS:
        raise ModelError(f"an n-gram has from 1 to {_MOST_WORDS} words, and not {widths}")
    runs, words = Runs.of_splits(tokens, splits), fn.concat([list(ends), tokens])
    grams, sources, total = [], [], fn.zeros_like(runs.counts)
    for width in widths:
        pad = width - 1 if padding < 0 else min(padding, width - 1)
        each = Runs.of_counts(fn.maximum(runs.counts + (2 * pad - width + 1), 0))
        at = each.columns[:, None] + (np.arange(width) - pad)
        start, count = (part[each.rows][:, None] for part in (runs.starts, runs.counts))
        index = fn.where(at < 0, 0, fn.where(at >= count, 1, at + start + 2))
        grams.append(fn.join_text(words[index], separator))
        sources.append(each.rows)
        total += each.counts
    if keep_short:  # A run that gave none is one n-gram.
        short = (total == 0) & (runs.counts > 0)
        left, right = (fn.asarray(end)[None] for end in ends)
        parts = [*[left] * padding, runs.joined(separator)[short], *[right] * padding]
        grams.append(_join(*parts, separator=separator))
        sources.append(fn.argwhere(short)[:, 0])
        total += fn.cast(short, "int64")
    found = Runs(fn.concat(grams)[fn.argsort(fn.concat(sources))], total)
    return found.values, fn.cast(found.splits, splits.dtype)


_EVERYWHERE: Final = flag("replace_global", True)
_CHARACTERS: Final = choice("unit", {"BYTE": False, "UTF8_CHAR": True}, "BYTE")
_SEPARATOR: Final = attribute("separator", "")
_BUCKETS: Final = attribute("num_buckets")
_FIND: Final = Rule(_find, ["Tout"])
_SIZE: Final = Rule(lambda table: fn.asarray(len(table.keys), "int64"))
_DECODE: Final = Rule(
    _decode,
    ["errors", "replacement_char"],  # A string is sound UTF-8 already.
    dtype=dtype_of("Tsplits", INT64),
    encoding=choice("input_encoding", ["UTF-8", "utf-8", "utf8"]),
    controls=choice("replace_control_characters", [False], False),
)

TAKE_BYTES: Final = {
    "StringLength": Rule(_length, characters=_CHARACTERS),
    "Substr": Rule(_substring, characters=_CHARACTERS),
    "EncodeBase64": Rule(_to_base64, padded=flag("pad")),
    "StringToHashBucket": Rule(_bucket, buckets=_BUCKETS, method=fixed("murmur")),
    "StringToHashBucketFast": Rule(_bucket, buckets=_BUCKETS, method=fixed("farmhash")),
    "StringToHashBucketStrong": Rule(
        _bucket, buckets=_BUCKETS, method=fixed("siphash"), key=attribute("key")
    ),
}
RULES: Final = {
    **TAKE_BYTES,
    "LookupTableFind": _FIND,
    "LookupTableFindV2": _FIND,
    "LookupTableSize": _SIZE,
    "LookupTableSizeV2": _SIZE,
    "StringLower": _case("lower"),
    "StringUpper": _case("upper"),
    "StringStrip": Rule(_map_strings, function=fixed("ascii_trim_whitespace")),
    "DecodeBase64": Rule(_map_strings, function=fixed("from_base64")),
    "StaticRegexReplace": Rule(
        _replace, pattern=attribute("pattern"), rewrite=attribute("rewrite"), everywhere=_EVERYWHERE
    ),
    "RegexReplace": Rule(
        _replace, pattern=constant_input(1), rewrite=constant_input(2), everywhere=_EVERYWHERE
    ),
    "StaticRegexFullMatch": Rule(_matches, pattern=attribute("pattern")),
    "RegexFullMatch": Rule(_matches, pattern=constant_input(1)),
    "StringJoin": Rule(_join, separator=_SEPARATOR),
    "ReduceJoin": Rule(
        _reduce_join, axes=constant_input(1), keep=flag("keep_dims"), separator=_SEPARATOR
    ),
    "UnsortedSegmentJoin": Rule(_segment_join, separator=_SEPARATOR),
    "StringSplit": Rule(
        _split_at_any, delimiters=constant_input(1), skip_empty=flag("skip_empty", True)
    ),
    "StringSplitV2": Rule(_split, separator=constant_input(1), most=attribute("maxsplit", -1)),
    "StringNGrams": Rule(
        _ngrams,
        separator=_SEPARATOR,
        widths=attribute("ngram_widths"),
        padding=attribute("pad_width"),
        ends=lambda node: [node.attribute(f"{side}_pad") for side in ("left", "right")],
        keep_short=flag("preserve_short_sequences"),
    ),
    "UnicodeDecode": _DECODE,
    "UnicodeDecodeWithOffsets": _DECODE,
    "UnicodeEncode": Rule(
        _encode,
        errors=attribute("errors", "replace"),
        replacement=attribute("replacement_char", 0xFFFD),
        encoding=choice("output_encoding", ["UTF-8"]),
    ),
    "StringToNumber": Rule(_to_number, dtype=dtype_of("out_type", FLOAT32)),
    "AsString": Rule(_as_string, format=_printf),
}
