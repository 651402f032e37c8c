"""What CatBoost's trees test: numbers, one-hot categories, and counters of categories.

A model knows a category only by its hash. Where the names are known too, a lookup gives the hash,
which every engine can do. Otherwise each row's category is hashed.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.boosters.catboost_files import Contents, Counts
from bigops.interop.classical.encoders import position
from bigops.interop.classical.features import Computed, Feature, Raw, is_text, note, number, text
from bigops.primitives.shape.lookup import position_in
from bigops.primitives.text.cityhash import category_hash, hash_of

_FACTOR: Final = 0x4906BA494954CB65
_UNSEEN: Final = 1 << 40  # No category's hash, since those have 32 bits.
_SMALL: Final = range(-100, 10_000)  # The integers that are tried as categories.


@dataclass(frozen=True)
class Splits:
    """By a split's number: the column that it tests, its border, and how it tests."""

    columns: list[Feature]
    column: Array
    border: Array
    equality: Array
    missing_right: Array


def _combine_hashes(hashes: Any, more: Any) -> Any:
    """Integers wrap, in NumPy as in a graph."""
    return (hashes + more * _FACTOR) * _FACTOR


def _hashes(names: Sequence[Any]) -> Array:
    return np.array([hash_of(str(name).encode()) for name in names], np.int64)


@functools.cache
def _small_hashes() -> Array:
    return _hashes(_SMALL)


def _all_seen(model: Contents, about: Mapping[str, Any]) -> Array:
    """The combined hashes of all the categories that matter, or none if the model does not tell."""
    alone = [
        {"combination_element": "cat_feature_value", "cat_feature_index": about["feature_index"]}
    ]
    tables = [
        model.tables[c["identifier"]].hashes for c in model.counters if c["elements"] == alone
    ]
    options = model.notes.get("params", {}).get("cat_feature_params", {})
    counted = any(alone[0] in counter["elements"] for counter in model.counters)
    pruned = any(len(table) >= options.get("ctr_leaf_count_limit", np.inf) for table in tables)
    if counted and (pruned or not tables):
        return np.zeros(0, np.int64)
    return np.concatenate(
        [_combine_hashes(0, np.array(about.get("values", ()), np.int64)), *tables]
    )


def _hash_category(feature: Feature, seen: Array, names: Sequence[Any] | None) -> Value:
    """The category's hash. `names` are some categories, which also tell text from integers."""
    trials = [(names, _hashes(names))] if names else []
    textual = is_text(feature) or any(isinstance(name, str) for name in names or ())
    if len(seen) and not textual:
        trials.append((_SMALL, _small_hashes()))
    for tried, hashes in trials:
        combined = _combine_hashes(0, hashes)
        if len(seen) and np.isin(seen, combined).all():
            kept = np.flatnonzero(np.isin(combined, seen))
            code = position(feature, [tried[i] for i in kept.tolist()])
            return fn.take(np.append(hashes[kept], _UNSEEN), code)
    note(feature, "categories", names or ())
    if textual or (isinstance(feature, Raw) and feature.index is None and not names):
        return fn.fill_null(category_hash(text(feature)), _UNSEEN)
    if isinstance(feature, Raw) and feature.index is None:
        return fn.fill_null(category_hash(feature.read("int64")), _UNSEEN)
    x = number(feature, "float64")
    whole = fn.cast(fn.where(fn.isnan(x), 0, x), "int64")
    return fn.where(fn.isnan(x), _UNSEEN, category_hash(whole))


def _rates(counter: Mapping[str, Any], table: Counts) -> Array:
    """The counter's value for each of the table's hashes, and then for any other."""
    kind, border = counter["ctr_type"], counter["target_border_idx"]
    counts = np.vstack([table.counts, np.zeros(table.counts.shape[1])])
    if kind in ("Counter", "FeatureFreq"):
        good, total = counts[:, 0], np.full(len(counts), table.denominator)
    elif kind in ("BinarizedTargetMeanValue", "FloatTargetMeanValue"):
        good, total = counts.T
    elif kind in ("Borders", "Buckets"):
        good = counts[:, border] if kind == "Buckets" else counts[:, border + 1 :].sum(1)
        total = counts.sum(1)
    else:
        raise ModelError(f"its counters of type {kind} are not supported")
    names = "prior_numerator", "prior_denomerator", "shift", "scale"
    above, below, shift, scale = (np.float32(counter[name]) for name in names)
    with np.errstate(all="ignore"):
        rates: Array = (good.astype(np.float32) + above) / (total.astype(np.float32) + below)
        return (rates + shift) * scale


def _nan_is_large(about: Mapping[str, Any]) -> bool:
    return bool(about["has_nans"]) and about["nan_value_treatment"] == "AsTrue"


def splits_of(
    model: Contents, features: Sequence[Feature], names: Mapping[int, Sequence[Any]]
) -> Splits:
    """`names` has, by a feature's position, categories that it is known to have."""
    floats = {about["feature_index"]: about for about in model.floats}
    categories = {about["feature_index"]: about for about in model.categories}

    @functools.cache
    def hash_feature(index: int) -> Value:
        at = categories[index]["flat_feature_index"]
        return _hash_category(features[at], _all_seen(model, categories[index]), names.get(at))

    def part(element: Mapping[str, Any]) -> Value:
        if element["combination_element"] == "float_feature":
            about = floats[element["float_feature_index"]]
            x = number(features[about["flat_feature_index"]], "float32")
            met = ~(x <= element["border"]) if _nan_is_large(about) else x > element["border"]
            return fn.cast(met, "int64")
        found = hash_feature(element["cat_feature_index"])
        return fn.cast(found == element["value"], "int64") if "value" in element else found

    @functools.cache
    def combination(elements: str) -> Value:
        first, *rest = map(part, json.loads(elements))
        combined: Value = functools.reduce(_combine_hashes, rest, _combine_hashes(0, first))
        return combined

    @functools.cache
    def bucket(identifier: str, elements: str) -> Value:
        return position_in(combination(elements), keys=model.tables[identifier].hashes)

    # Each column, its borders, whether they are tested for equality, and whether NaN is above them.
    found: list[tuple[Feature, Any, bool, bool]] = [
        (features[about["flat_feature_index"]], about["borders"] or (), False, _nan_is_large(about))
        for about in model.floats
    ]
    for index, about in categories.items():
        if values := about.get("values"):
            code = position_in(hash_feature(index), keys=np.array(values, np.int64))
            found.append((Computed(code), range(len(values)), True, False))
    for counter in model.counters:
        rates = _rates(counter, model.tables[counter["identifier"]])
        at = bucket(counter["identifier"], json.dumps(counter["elements"]))
        found.append((Computed(fn.take(rates, at)), counter["borders"], False, False))
    columns, borders, equality, missing_right = zip(*found, strict=True)
    column = np.repeat(np.arange(len(found)), list(map(len, borders)))
    return Splits(
        list(columns),
        column,
        np.array([border for some in borders for border in some], np.float32),
        np.array(equality)[column],
        np.array(missing_right)[column],
    )
