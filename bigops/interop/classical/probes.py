"""Probe rows: both sides of thresholds, each category and an unseen one, zeros, nulls and more."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Final

import numpy as np

from bigops.core.types import Array
from bigops.interop.classical.features import is_missing
from bigops.interop.classical.hints import Hints
from bigops.transforms.specialise import NAT, is_timestamp

_USUAL_ROWS, _MOST_ROWS = 96, 512
_FEW: Final = 16
_WORDS: Final = ("Alpha", "beta", "GAMMA delta", "7", "é")
_UNSEEN: Final = "never seen"
_NOW: Final = np.datetime64(datetime.date(2024, 1, 1))


def make_probes(types: Sequence[str], hints: Sequence[Hints]) -> list[list[np.ma.MaskedArray]]:
    """Some batches of rows, each as its columns, of which a model may refuse any one.

    A timestamp comes as its ticks, a date as its days, and JSON as its text.
    """
    rng, pairs = np.random.default_rng(0), list(zip(types, hints, strict=True))
    most = max((len(own.categories) for own in hints), default=0)
    count, few = min(max(_USUAL_ROWS, most), _MOST_ROWS), min(max(len(pairs), _FEW), _USUAL_ROWS)
    usual = [_draw(kind, own, count, rng) for kind, own in pairs]
    mild = [_draw(kind, own, few, rng, positive=True) for kind, own in pairs]
    zeros, nulls, unseen, large = ([column.copy() for column in mild] for _ in range(4))
    for i, (kind, own) in enumerate(pairs):
        row = np.arange(few) == i % few
        if kind == "string":
            unseen[i][row] = _UNSEEN
        elif own.categories and mild[i].dtype.kind in "if":
            unseen[i][row] = mild[i].data.max() + 1
        elif kind.startswith(("int", "uint", "float")):
            zeros[i][row | (rng.random(few) < 0.3)] = 0
            large[i][row] = {"int64": 2**60 + 7, "int32": 2**24 + 1}.get(kind, mild[i].data[0])
        # pandas gives a column of integers or booleans another dtype when it has a null.
        if is_timestamp(kind):
            nulls[i][row] = NAT
        elif not kind.startswith(("int", "uint", "bool")):
            nulls[i][row] = np.ma.masked
    return [usual, mild, zeros, nulls, unseen, large]


def storage_dtype(kind: str) -> str:
    """The dtype that holds a column of this type."""
    if kind in ("string", "bytes") or kind.startswith("float"):
        return "float32" if kind == "float16" else kind
    if kind.startswith(("json", "array")):
        return "string"
    return "float64" if kind.startswith("decimal") else "int64"


def _draw(
    kind: str, hints: Hints, count: int, rng: np.random.Generator, positive: bool = False
) -> np.ma.MaskedArray:
    dtype = storage_dtype(kind)
    known = [item for item in hints.categories if not is_missing(item)]
    values: Any
    if kind.startswith(("json", "array")):
        values = [json.dumps(_draw_record(hints.keys, rng)) for _ in range(count)]
    elif dtype in ("string", "bytes"):
        texts = [item for item in known if isinstance(item, str)]
        values = _cycle(texts, count, rng) if texts else _draw_texts(hints.terms, count, rng)
        values = [text.encode() for text in values] if dtype == "bytes" else values
    elif kind == "date" or is_timestamp(kind):
        hours = _NOW + rng.integers(0, 9000, count).astype("timedelta64[h]")
        values = hours.astype("datetime64[D]" if kind == "date" else kind).view(np.int64)
    elif kind == "bool":
        values = rng.integers(0, 2, count)
    elif numbers := [item for item in known if isinstance(item, int | float | np.number | Decimal)]:
        values = _cycle(numbers, count, rng)
    else:
        values = _draw_numbers(hints, count, rng, "float32" if kind == "float32" else "float64")
        values = np.abs(values) + 0.5 if positive else values
        if dtype == "int64":
            limits = np.iinfo(kind)
            values = np.ceil(values).clip(limits.min / 2, limits.max / 2)
    with np.errstate(all="ignore"):
        array = np.array(values, object if dtype in ("string", "bytes") else dtype)
    return np.ma.masked_array(array, np.zeros(count, bool))


def _cycle(items: Sequence[Any], count: int, rng: np.random.Generator) -> list[Any]:
    return [items[i % len(items)] for i in rng.permutation(max(count, len(items)))[:count]]


def _draw_numbers(hints: Hints, count: int, rng: np.random.Generator, dtype: str) -> Array:
    whole = rng.random(count) < 0.3
    values = np.where(whole, rng.integers(0, 5, count), rng.normal(size=count))
    thresholds, typical = (_keep_finite(pool) for pool in (hints.thresholds, hints.typical))
    if len(both := np.append(thresholds, typical)):
        values = rng.uniform(both.min(), both.max(), count)
        values = np.where(whole, rng.choice(both, count), values)
    if len(thresholds):
        # The neighbours in both precisions, since a model may round a column to float32.
        on, side = rng.choice(thresholds, count), rng.integers(-1, 2, count)
        narrow = on.astype(np.float32)
        near = np.where(
            rng.random(count) < 0.5,
            narrow + side.astype(np.float32) * np.spacing(narrow),
            on + side * np.spacing(on.astype(dtype)),
        )
        # Some libraries are built to flush the tiniest numbers to zero.
        values = np.where((rng.random(count) < 0.5) & (np.abs(near) > 1e-30), near, values)
    return values


def _keep_finite(values: Sequence[float]) -> Array:
    array = np.asarray(values, np.float64)
    return array[np.abs(array) < 1e30]


def _draw_texts(terms: Sequence[str], count: int, rng: np.random.Generator) -> list[str]:
    if not terms:
        return _cycle(_WORDS, count, rng)
    texts = []
    for _ in range(count):
        words = [terms[i] for i in rng.integers(0, len(terms), rng.integers(0, 7))]
        words += [words[0].upper(), f"{words[0]}s,"] if words and rng.random() < 0.5 else []
        texts.append(" ".join(words + [_WORDS[rng.integers(len(_WORDS))]] * rng.integers(2)))
    return texts


def _draw_record(keys: Sequence[Any], rng: np.random.Generator) -> Mapping[Any, Any]:
    """Some of the keys. One that is a pair stands for a key and its text."""
    picked = (keys[i] for i in rng.integers(0, len(keys), 6)) if keys else ()
    amounts = (0.0, 1.0, 2.0, float(rng.normal()))
    return dict(k if isinstance(k, tuple) else (k, amounts[rng.integers(4)]) for k in picked)
