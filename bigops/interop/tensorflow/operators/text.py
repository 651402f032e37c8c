"""Strings, lookup tables, and the ragged tensors that splitting gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import INTEGER, Array
from bigops.interop.adapters import Rule, attribute, choice, constant_input, fixed, flag
from bigops.interop.tensorflow.fields import FLOAT32, dtype_of, or_else, owners, sizes
from bigops.primitives import strings
from bigops.primitives.indexing import scatter
from bigops.primitives.lookup import position_in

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
        distinct, first = np.unique(keys, return_index=True)
        return LookupTable(distinct, values[first])


def _find(table: LookupTable, keys: Value, default: Value) -> Value:
    if not len(table.keys):
        return bo.broadcast_to(default, bo.shape(keys))
    at, count = position_in(keys, keys=table.keys), len(table.keys)
    return bo.where(at < count, bo.take(table.values, at % count), default)


def _mapped(x: Value, function: str, **options: Any) -> Value:
    return strings.map_text(x, function=function, options=tuple(options.items()))


def _case(name: str) -> Rule:
    functions = {"": f"ascii_{name}", "utf-8": f"utf8_{name}"}
    return Rule(_mapped, function=choice("encoding", functions, ""))


def _replace(x: Value, pattern: str, rewrite: str, everywhere: bool) -> Value:
    limit = None if everywhere else 1
    options = {"pattern": pattern, "replacement": rewrite, "max_replacements": limit}
    return _mapped(x, "replace_substring_regex", **options)


def _matches(x: Value, pattern: str) -> Value:
    return _mapped(x, "match_substring_regex", pattern=rf"\A(?:{pattern})\z")


def _join(*parts: Value, separator: str) -> Value:
    shape = bo.shape(max(parts, key=lambda part: part.ndim))
    return bo.join_text(bo.stack([bo.broadcast_to(part, shape) for part in parts], -1), separator)


def _as_string(x: Value, **plain: Any) -> Value:
    if x.dtype not in (*INTEGER, "bool", "string"):
        raise ModelError("floats cannot be written as text here. Cast them to integers")
    return bo.cast(x, "string")


def _split(x: Value, separator: str, most: int) -> tuple[Value, Value, Value]:
    """A sparse tensor: indices, values and shape."""
    tokens, counts = strings.split_text.bind(x, separator=separator, most=most if most > 0 else -1)
    ends, total = bo.cumulative_sum(counts), bo.shape(tokens)[0]
    rows = owners(ends, total)
    indices = bo.stack([rows, bo.arange(total) - (ends - counts)[rows]], 1)
    return indices, tokens, bo.stack([bo.shape(x)[0], _longest(counts)])


def _ngrams(
    tokens: Value, splits: Value, separator: str, widths: Sequence[int], **unpadded: Any
) -> tuple[Value, Value]:
    """Each run's n-grams of the first width, then of the next."""
    rows, grams, sources = owners(splits[1:], bo.shape(tokens)[0]), [], []
    for width in widths:
        if not 0 < width <= _MOST_WORDS:
            raise ModelError(f"an n-gram has from 1 to {_MOST_WORDS} words, and not {width}")
        starts = bo.argwhere(rows[: 1 - width or None] == rows[width - 1 :])
        grams.append(bo.join_text(tokens[starts + np.arange(width)], separator))
        sources.append(rows[starts[:, 0]])
    owner = bo.concat(sources)
    ends = bo.sum(owner < bo.arange(bo.shape(splits)[0])[:, None], 1)
    return bo.concat(grams)[bo.argsort(owner)], bo.cast(ends, splits.dtype)


def _longest(lengths: Value) -> Value:
    return bo.max(bo.concat([[0], lengths]))


def _ragged_to_dense(
    shape: Value, values: Value, default: Value, *partition: Value, by_splits: bool
) -> Value:
    """A size of -1 in `shape`, or a scalar `shape`, takes what the rows need."""
    at, marks = bo.arange(bo.shape(values)[0]), bo.cast(partition[-1], "int64")
    if by_splits:
        count, rows = bo.shape(marks)[0] - 1, owners(marks[1:], bo.shape(values)[0])
    else:
        count, rows = sizes(partition[0])[0], marks
    columns = at - bo.sum(rows < bo.arange(count)[:, None], 1)[rows]
    needed = [count, _longest(columns + 1), *bo.shape(values)[1:]]
    given = sizes(shape) if shape.ndim else [-1] * len(needed)
    height, width, *rest = (or_else(*pair) for pair in zip(given, needed, strict=True))
    # What does not fit goes to one more row and column, which are then cut off.
    blank = bo.full([height + 1, width + 1, *rest], default)
    rows, columns = bo.minimum(rows, height), bo.minimum(columns, width)
    return scatter(blank, values, rows, columns, axis=0, mode="set")[:-1, :-1]


_LAYOUTS: Final = {("ROW_SPLITS",): True, ("FIRST_DIM_SIZE", "VALUE_ROWIDS"): False}
_PLAIN: Final = {"precision": -1, "scientific": False, "shortest": False, "width": -1, "fill": ""}
_EVERYWHERE: Final = flag("replace_global", True)
_UNITS: Final = {"BYTE": "binary_length", "UTF8_CHAR": "utf8_length"}

RULES: Final = {
    "LookupTableFindV2": Rule(_find, ["Tout"]),
    "LookupTableSizeV2": Rule(lambda table: bo.asarray(len(table.keys), "int64")),
    "StringLower": _case("lower"),
    "StringUpper": _case("upper"),
    "StringStrip": Rule(_mapped, function=fixed("ascii_trim_whitespace")),
    "StringLength": Rule(_mapped, function=choice("unit", _UNITS, "BYTE")),
    "StaticRegexReplace": Rule(
        _replace, pattern=attribute("pattern"), rewrite=attribute("rewrite"), everywhere=_EVERYWHERE
    ),
    "RegexReplace": Rule(
        _replace, pattern=constant_input(1), rewrite=constant_input(2), everywhere=_EVERYWHERE
    ),
    "StaticRegexFullMatch": Rule(_matches, pattern=attribute("pattern")),
    "RegexFullMatch": Rule(_matches, pattern=constant_input(1)),
    "StringJoin": Rule(_join, separator=attribute("separator", "")),
    "StringSplitV2": Rule(_split, separator=constant_input(1), most=attribute("maxsplit", -1)),
    "StringNGrams": Rule(
        _ngrams,
        ["left_pad", "right_pad"],
        separator=attribute("separator"),
        widths=attribute("ngram_widths"),
        padding=choice("pad_width", [0]),
        short=choice("preserve_short_sequences", [False]),
    ),
    "StringToHashBucketFast": Rule(strings.fingerprint_bucket, buckets=attribute("num_buckets")),
    "StringToNumber": Rule(bo.cast, dtype=dtype_of("out_type", FLOAT32)),
    "AsString": Rule(_as_string, **{n: choice(n, [plain], plain) for n, plain in _PLAIN.items()}),
    "RaggedTensorToTensor": Rule(
        _ragged_to_dense,
        ["num_row_partition_tensors"],
        by_splits=choice("row_partition_types", _LAYOUTS),
    ),
}
