"""The feature stages. Each reads some columns, and adds others."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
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
    refusing,
)
from bigops.interop.classical.linear import linear, monomials
from bigops.interop.classical.terms import bag_of_terms, normalised, weighted
from bigops.interop.sparkml.columns import StageColumns, Words
from bigops.interop.sparkml.folders import SavedStage, as_array, checked_size

StageRule = Callable[[SavedStage, StageColumns], Any]
_WHOLE: Final = ("tinyint", "smallint", "int", "bigint")
_NUMBER: Final = re.compile(r"-?(0|[1-9]\d*)(\.\d+(E-?\d+)?)?|NaN|true|false")


def _valid(stage: SavedStage, name: str, code: ft.CaseIndex, invalid: Array) -> ft.CaseIndex:
    """The code under the stage's handleInvalid. A row that Spark would skip is null."""
    if stage["handleInvalid"] == "skip":
        skipped = ft.null_where(fn.take(invalid, code.value), code.value.astype("float64"))
        return ft.CaseIndex(skipped.astype("int64"), code.size)
    if stage["handleInvalid"] == "keep":
        return code
    message = (
        f"Column {name!r} is missing, or has a value that the {stage.kind} has never seen. "
        'Its handleInvalid is "error".'
    )
    return refusing(code, invalid, message)


def _indexed(
    stage: SavedStage, name: str, feature: ft.Feature, keys: Any
) -> tuple[ft.CaseIndex, Array]:
    code, places = categorise(feature, keys)
    invalid = places == UNSEEN
    return _valid(stage, name, code, invalid), np.where(invalid, len(keys), places)


def _as_number(label: str) -> float:
    if label in ("true", "false"):
        return label == "true"
    return int(label) if label.lstrip("-").isdigit() else float(label)


def _index_strings(stage: SavedStage, columns: StageColumns) -> None:
    every = stage.data.get("labelsArray") or [stage.data["labels"]]
    for (name, output), labels in zip(stage.pairs(), every, strict=True):
        # It writes numbers as text, and does not record that they were numbers.
        kind = columns.types.get(name)
        if not (kind == "string" if kind else not all(map(_NUMBER.fullmatch, labels))):
            labels = [np.float32(x) if kind == "float" else _as_number(x) for x in labels]
        columns[output] = ft.Coded.of(*_indexed(stage, name, columns.scalar(name), labels))


def _one_hot(stage: SavedStage, columns: StageColumns) -> None:
    for (name, output), size in zip(stage.pairs(), stage.data["categorySizes"], strict=True):
        code, places = _indexed(stage, name, columns.scalar(name), range(checked_size(size)))
        width = size + (stage["handleInvalid"] == "keep") - stage["dropLast"]
        columns[output] = indicators(code, np.where(places < width, places, UNSEEN), width)


def _index_vector(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    features = list(columns.vector(name, stage.data["numFeatures"]))
    for i, entries in stage.data["categoryMaps"]:
        keys = [key for key, _ in sorted(entries, key=lambda entry: entry[1])]
        features[i] = ft.Coded.of(*_indexed(stage, name, features[i], keys))
    columns[output] = features


def _assemble(stage: SavedStage, columns: StageColumns) -> None:
    parts = [columns.get(name) for name in stage["inputCols"]]
    columns.strict |= stage.get("handleInvalid") != "keep"
    columns[stage["outputCol"]] = [f for p in parts for f in (p if isinstance(p, list) else [p])]


def _hint(stage: SavedStage, columns: StageColumns) -> None:
    columns.sizes[stage["inputCol"]] = stage["size"]


def _impute(stage: SavedStage, columns: StageColumns) -> None:
    old = float(stage["missingValue"])
    for name, output in stage.pairs():
        fill, kind = stage.data[name], columns.types.get(name)
        # Spark casts the result back to the column's type.
        fill = math.trunc(fill) if kind in _WHOLE else np.float32(fill) if kind == "float" else fill
        filled = ft.imputed([columns.scalar(name)], "float64", [fill])
        (columns[output],) = (
            filled if math.isnan(old) else ft.imputed(filled, "float64", [fill], old)
        )


def _bucketise(stage: SavedStage, columns: StageColumns) -> None:
    every = stage["splitsArray"] if stage.get("inputCols") else [stage["splits"]]
    for (name, output), listed in zip(stage.pairs(), every, strict=True):
        splits, x = np.array(listed, np.float64), ft.number(columns.scalar(name), "float64")
        if np.isfinite(splits[[0, -1]]).any():
            outside = (x < splits[0]) | (x > splits[-1])
            x = fn.check(x, ~outside, f"Column {name!r} lies outside the Bucketizer's splits.")
        buckets = np.arange(len(splits))
        code = ft.CaseIndex(
            fn.where(fn.isnan(x), buckets[-1], count_up_to(x, splits[1:-1])), len(splits)
        )
        columns[output] = ft.Coded.of(_valid(stage, name, code, buckets == buckets[-1]), buckets)


def _binarise(stage: SavedStage, columns: StageColumns) -> None:
    every = stage.get("thresholds") or [stage["threshold"]] * len(stage.pairs())
    for (name, output), threshold in zip(stage.pairs(), every, strict=True):
        found = columns.get(name)
        features = found if isinstance(found, list) else [found]
        flags = ft.each(features, "float64", lambda xp, x, least: x > least, threshold)
        columns[output] = flags if isinstance(found, list) else flags[0]


def _on_vector(rule: Callable[..., Sequence[ft.Feature]]) -> StageRule:
    """`rule` gets the stage, and a function that gives its vector, perhaps of a stated size."""

    def apply(stage: SavedStage, columns: StageColumns) -> None:
        ((name, output),) = stage.pairs()
        columns[output] = list(rule(stage, lambda size=None: columns.vector(name, size)))

    return apply


def _rescaled(read: Any, centre: Any, factor: Array, offset: Any = 0) -> list[ft.Feature]:
    def formula(xp: Any, x: Any, centre: Any, factor: Any, offset: Any) -> Any:
        return (x - centre) * factor + offset

    shift = offset - centre * factor
    return ft.scaled(read(len(factor)), "float64", formula, factor, shift, centre, factor, offset)


def _over(numerator: float, spread: Array) -> Array:
    return np.divide(numerator, spread, out=np.zeros(len(spread)), where=spread != 0)


def _centred(centre: str, spread: str, centring: str, scaling: str) -> StageRule:
    def rule(stage: SavedStage, read: Any) -> list[ft.Feature]:
        spreads = stage.array(spread)
        factor = _over(1, spreads) if stage[scaling] else np.ones(len(spreads))
        return _rescaled(read, stage.array(centre) * stage[centring], factor)

    return _on_vector(rule)


def _min_max(stage: SavedStage, read: Any) -> list[ft.Feature]:
    low, reach = stage.array("originalMin"), stage["max"] - stage["min"]
    spread = stage.array("originalMax") - low
    return _rescaled(read, low, _over(reach, spread), stage["min"] + (spread == 0) * reach / 2)


def _max_abs(stage: SavedStage, read: Any) -> list[ft.Feature]:
    largest = stage.array("maxAbs")
    return _rescaled(read, 0, 1 / np.where(largest == 0, 1, largest))


def _project(stage: SavedStage, read: Any) -> list[ft.Feature]:
    axes = stage.array("pc")
    return ft.elements(linear(read(len(axes)), axes))


def _picked(features: Sequence[ft.Feature], positions: Sequence[int]) -> list[ft.Feature]:
    return [features[i] for i in positions]


def _slice(stage: SavedStage, read: Any) -> list[ft.Feature]:
    if stage.get("names"):
        raise ModelError("names is not supported, only indices")
    return _picked(read(), stage["indices"])


def _expand(stage: SavedStage, read: Any) -> list[ft.Feature]:
    features, degree = read(), stage["degree"]
    checked_size(math.comb(len(features) + degree, degree) * len(features))
    # The last feature's power changes slowest.
    powers: list[tuple[int, ...]] = [()]
    for _ in features:
        powers = [(*p, n) for n in range(degree + 1) for p in powers if sum(p) + n <= degree]
    return ft.elements(monomials(ft.vector(features, "float64"), np.array(powers[1:])))


def _idf(stage: SavedStage, read: Any) -> list[ft.Feature]:
    weights = stage.array("idf")
    return weighted(read(len(weights)), weights)


def _tokenise(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    pattern, gaps = "(?a)" + stage.get("pattern", r"\s"), stage.get("gaps", True)
    if re.search(r"\\[pPQhRz]|&&", pattern) or (not gaps and re.search(r"\((?!\?)", pattern)):
        raise ModelError(f"the pattern {stage['pattern']!r} has a group, or Java's own syntax")
    options = {
        "unit": "gap" if gaps else "word",
        "pattern": pattern,
        "lowercase": stage.get("toLowercase", True),
        "shortest": stage.get("minTokenLength", 0),
        "accents": "keep",
        "stop_words": (),
        "ngrams": (1, 1),
    }
    columns[output] = Words(ft.text(columns.scalar(name)), options)


def _single_words(columns: StageColumns, name: str) -> Words:
    words = columns.words(name)
    if words.options["ngrams"] != (1, 1):
        raise ModelError("it is not supported after an NGram")
    return words


def _remove_words(stage: SavedStage, columns: StageColumns) -> None:
    for name, output in stage.pairs():
        words, stop = _single_words(columns, name), stage["stopWords"]
        if not stage["caseSensitive"]:
            if not words.options["lowercase"]:
                raise ModelError("caseSensitive=False is supported only on lowercased tokens")
            stop = [word.lower() for word in stop]
        every = (*words.options["stop_words"], *stop)
        columns[output] = replace(words, options={**words.options, "stop_words": every})


def _ngrams(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    words = _single_words(columns, name)
    columns[output] = replace(words, options={**words.options, "ngrams": (stage["n"],) * 2})


def _count(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    words, least = columns.words(name), stage.get("minTF", 1)
    if 0 < least < 1:
        raise ModelError(f"minTF={least} is not supported, only a count")
    if stage.kind != "HashingTF":
        bag = bag_of_terms(words.document, stage.data["vocabulary"], **words.options)
    elif int(stage.metadata["sparkVersion"].partition(".")[0]) < 3:
        raise ModelError("it was saved before Spark 3.0, which hashed differently")
    else:
        size = checked_size(stage["numFeatures"])
        bag = bag_of_terms(words.document, (), buckets=size, **words.options)
    counts = fn.where(bag.amounts < least, 0, bag.amounts) if least > 1 else bag.amounts
    columns[output] = ft.elements(
        replace(bag, amounts=fn.minimum(counts, 1) if stage["binary"] else counts)
    )


def _label(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    if not stage.get("labels"):
        raise ModelError("its labels are not set. Give it those of the StringIndexerModel")
    index = ft.number(columns.scalar(name), "float64").astype("int64")
    columns[output] = ft.Computed(fn.take(np.array(stage["labels"], object), index))


_SELECT: Final = _on_vector(lambda stage, read: _picked(read(), stage.data["selectedFeatures"]))
RULES: Final[dict[str, StageRule]] = {
    "StringIndexerModel": _index_strings,
    "OneHotEncoderModel": _one_hot,
    "VectorIndexerModel": _index_vector,
    "VectorAssembler": _assemble,
    "VectorSizeHint": _hint,
    "ImputerModel": _impute,
    "Bucketizer": _bucketise,
    "Binarizer": _binarise,
    "StandardScalerModel": _centred("mean", "std", "withMean", "withStd"),
    "RobustScalerModel": _centred("median", "range", "withCentering", "withScaling"),
    "MinMaxScalerModel": _on_vector(_min_max),
    "MaxAbsScalerModel": _on_vector(_max_abs),
    "ElementwiseProduct": _on_vector(lambda s, read: _rescaled(read, 0, as_array(s["scalingVec"]))),
    "Normalizer": _on_vector(lambda stage, read: normalised(read(), float(stage["p"]))),
    "PCAModel": _on_vector(_project),
    "PolynomialExpansion": _on_vector(_expand),
    "VectorSlicer": _on_vector(_slice),
    "ChiSqSelectorModel": _SELECT,
    "UnivariateFeatureSelectorModel": _SELECT,
    "VarianceThresholdSelectorModel": _SELECT,
    "Tokenizer": _tokenise,
    "RegexTokenizer": _tokenise,
    "StopWordsRemover": _remove_words,
    "NGram": _ngrams,
    "CountVectorizerModel": _count,
    "HashingTF": _count,
    "IDFModel": _on_vector(_idf),
    "IndexToString": _label,
    # Parts of an RFormula that only tidy the DataFrame.
    "ColumnPruner": lambda stage, columns: None,
    "VectorAttributeRewriter": lambda stage, columns: None,
}
