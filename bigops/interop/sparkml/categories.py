"""The stages that give values a code, and those that read a code."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.types import Array
from bigops.interop.classical import features as ft
from bigops.interop.classical.encoders import (
    UNSEEN,
    categorise,
    count_up_to,
    indicators,
    refuse_cases,
)
from bigops.interop.sparkml.columns import StageColumns
from bigops.interop.sparkml.folders import SavedStage, checked_size
from bigops.primitives.shape.lookup import position_in

# How Spark writes the values of each dtype. NaN and -0.0 are left to be looked up as texts.
_SPELLINGS: Final = {
    "int64": re.compile(r"0|-?[1-9]\d{0,17}", re.A),
    "float64": re.compile(
        r"0\.0|-?(?:[1-9]\d{0,6}\.(?:0|\d*[1-9])|0\.0{0,2}[1-9](?:\d*[1-9])?|[1-9]\.\d+E-?[1-9]\d*)",
        re.A,
    ),
}


def _skip(code: ft.CaseIndex, rows: Any) -> ft.CaseIndex:
    return ft.CaseIndex(
        ft.null_where(rows, code.value.astype("float64")).astype("int64"), code.size
    )


def _validate(stage: SavedStage, name: str, code: ft.CaseIndex, invalid: Array) -> ft.CaseIndex:
    """The code under the stage's handleInvalid. A row that Spark would skip is null."""
    if stage["handleInvalid"] == "skip":
        return _skip(code, fn.take(invalid, code.value))
    if stage["handleInvalid"] == "keep":
        return code
    message = (
        f"Column {name!r} is missing, or has a value that the {stage.kind} has never seen. "
        'Its handleInvalid is "error".'
    )
    return refuse_cases(code, invalid, message)


def _index(stage: SavedStage, name: str, code: ft.CaseIndex, places: Array, count: int) -> ft.Coded:
    invalid = places == UNSEEN
    return ft.Coded.of(_validate(stage, name, code, invalid), np.where(invalid, count, places))


def _as_number(feature: ft.Feature) -> ft.Feature:
    """An Imputer's result, whose fill is not known until the column's type is."""
    return ft.numeric(feature, "float64") if isinstance(feature, ft.Replaced) else feature


def index_strings(stage: SavedStage, columns: StageColumns) -> None:
    """Spark casts any column to text, and does not record what it was."""
    every = stage.data.get("labelsArray") or [stage.data["labels"]]
    for (name, output), labels in zip(stage.pairs(), every, strict=True):
        feature = columns.scalar(name)
        spelt = (kind for kind, rule in _SPELLINGS.items() if all(map(rule.fullmatch, labels)))
        dtype, known = next(spelt, "string"), columns.types.get(name)
        if ft.is_text(feature):
            code, places = categorise(feature, labels)
        elif isinstance(feature, ft.Raw) and name not in columns.numbers:
            is_text = name in columns.texts or (known and known.dtype == "string")
            code, places = _look_up(feature, labels, "string" if is_text else dtype, columns)
        else:
            code, places = _look_up_number(name, labels, dtype, columns)
        columns[output] = _index(stage, name, code, places, len(labels))


def _look_up(
    column: ft.Raw, labels: Sequence[str], dtype: str, columns: StageColumns
) -> tuple[ft.CaseIndex, Array]:
    """The code of an input that no other stage needs as a number, so that it can be encoded."""
    if columns.inputs.encodings.setdefault(column.name, dtype) != dtype:
        raise ModelError(f"another StringIndexer's labels for {column.name!r} have another type")
    if dtype != "int64":
        return categorise(column, labels if dtype == "string" else _parse(labels))
    keys = np.array(list(map(int, labels)), np.int64)
    ft.note(column, "categories", keys.tolist())
    code = fn.fill_null(position_in(column.read("int64"), keys=keys), len(keys))
    return ft.CaseIndex(code, len(keys) + 1), np.append(np.arange(len(keys)), UNSEEN)


def _parse(labels: Sequence[str]) -> list[float]:
    numbers = list(map(float, labels))
    if len(set(numbers)) < len(numbers) or {"NaN", "-0.0"} & set(labels):
        raise ModelError("its labels tell apart numbers that compare alike, such as 0.0 and -0.0")
    return numbers


def _look_up_number(
    name: str, labels: Sequence[str], dtype: str, columns: StageColumns
) -> tuple[ft.CaseIndex, Array]:
    feature, numbers = columns.scalar(name), _parse(labels)
    source = feature if isinstance(feature, ft.Raw) else columns.sources.get(name)
    if source and dtype == "int64":
        columns.dtypes[source.name] = dtype
    if dtype != "float64" and any(abs(number) >= 2**53 for number in numbers):
        raise ModelError(f"the integers in {name!r} are too large to be read as floats as well")
    # A float column's 0.1 is written as a double column's is.
    places = {
        float(np.float32(x)): i for i, x in enumerate(numbers) if repr(x) == str(np.float32(x))
    }
    places = (places if source else {}) | {x: i for i, x in enumerate(numbers)}
    ft.note(feature, "categories", numbers)
    code, found = categorise(ft.numeric(feature, "float64"), list(places))
    return code, np.array([*places.values(), UNSEEN])[found]


def encode_one_hot(stage: SavedStage, columns: StageColumns) -> None:
    for (name, output), size in zip(stage.pairs(), stage.data["categorySizes"], strict=True):
        feature, nulls = columns.scalar(name), columns.find_nulls(name)
        ft.note(feature, "categories", range(min(checked_size(size), 1000)))
        # Spark drops the fraction.
        (whole,) = ft.each([feature], "float64", lambda xp, x: xp.floor(x))
        code, places = categorise(whole, range(size))
        code = code if nulls is None else _skip(code, nulls)
        code = _validate(stage, name, code, places == UNSEEN)
        width = size + (stage["handleInvalid"] == "keep") - stage["dropLast"]
        places = np.where(places == UNSEEN, size, places)
        columns[output] = indicators(code, np.where(places < width, places, UNSEEN), width)
        if nulls is not None:
            columns.nulls[output] = nulls


def index_vector(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    features = list(columns.vector(name, stage.data["numFeatures"]))
    for i, entries in stage.data["categoryMaps"]:
        keys = [key for key, _ in sorted(entries, key=lambda entry: entry[1])]
        if stage["handleInvalid"] == "keep" and 0 not in keys:
            raise ModelError(
                f"it never saw 0 in feature {i}, whose code then depends on whether Spark stores "
                "the vector as dense or as sparse"
            )
        ft.note(features[i], "categories", keys)
        code, places = categorise(_as_number(features[i]), keys)
        features[i] = _index(stage, name, code, places, len(keys))
    columns[output] = features
    if name in columns.complete:
        columns.complete.add(output)


def bucketise(stage: SavedStage, columns: StageColumns) -> None:
    every = stage["splitsArray"] if stage.get("inputCols") else [stage["splits"]]
    for (name, output), listed in zip(stage.pairs(), every, strict=True):
        splits, feature = np.array(listed, np.float64), columns.scalar(name)
        ft.note(feature, "thresholds", splits)
        x = ft.number(feature, "float64")
        if ((splits == 0) & ~np.signbit(splits)).any():  # Java's search puts -0.0 below 0.0.
            x = fn.where((x == 0) & (1 / x < 0), -np.finfo(np.float64).tiny, x)
        if np.isfinite(splits[[0, -1]]).any():
            outside = (x < splits[0]) | (x > splits[-1])
            x = fn.check(x, ~outside, f"Column {name!r} lies outside the Bucketizer's splits.")
        extra = len(splits) - 1
        case, buckets = fn.where(fn.isnan(x), extra, count_up_to(x, splits[1:-1])), range(extra + 1)
        nulls = None if stage["handleInvalid"] == "skip" else columns.find_nulls(name)
        table = np.array([*buckets] if nulls is None else [*buckets, np.nan])
        code = ft.CaseIndex(case if nulls is None else fn.where(nulls, extra + 1, case), len(table))
        columns[output] = ft.Coded.of(_validate(stage, name, code, table == extra), table)
        if nulls is not None:
            columns.nulls[output] = nulls


def name_labels(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    if not (labels := stage.get("labels")):
        raise ModelError("its labels are not set, so it reads them from the column's metadata")
    feature, nulls = columns.scalar(name), columns.find_nulls(name)
    ft.note(feature, "categories", range(len(labels)))
    x = ft.number(feature, "float64")
    x = x if nulls is None else ft.null_where(nulls, x)
    x = fn.where(fn.isnan(x), 0, x)  # As Java casts it.
    x = fn.check(x, (x > -1) & (x < len(labels)), f"Column {name!r} is the index of no label.")
    columns[output] = ft.Computed(fn.take(np.array(labels, object), x.astype("int64")))
    if nulls is not None:
        columns.nulls[output] = nulls
