"""The feature stages. Each reads some columns, and adds others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import INTEGER, Array
from bigops.interop.classical import features as ft
from bigops.interop.classical.linear import linear, monomials
from bigops.interop.classical.terms import normalise_features, weigh_counts
from bigops.interop.sparkml import categories, text
from bigops.interop.sparkml.columns import StageColumns
from bigops.interop.sparkml.folders import SavedStage, as_array, checked_size
from bigops.primitives.control.column_types import column_is

StageRule = Callable[[SavedStage, StageColumns], Any]
_FINEST_SCALE: Final = 12  # A decimal with more places holds a fill all but exactly.


def _assemble(stage: SavedStage, columns: StageColumns) -> None:
    parts = {name: columns.get(name) for name in stage["inputCols"]}
    vectors = [name for name, part in parts.items() if isinstance(part, list)]
    strict = stage.get("handleInvalid") != "keep"
    # Spark refuses a NaN that is a column's value, and lets one within a vector through.
    complete = strict and not any(map(columns.may_hold_nan, vectors))
    for name, part in parts.items():
        if name not in vectors:
            guarded = strict and not complete and ft.may_be_missing(part)
            parts[name] = [
                ft.Computed(ft.complete(ft.number(part, "float64"))) if guarded else part
            ]
        elif not strict and (nulls := columns.find_nulls(name)) is not None:
            x, nan = ft.vector(part, "float64"), np.full(len(part), np.nan)
            parts[name] = ft.elements(fn.cond(nulls, lambda x, nan: nan, lambda x, nan: x, x, nan))
    columns[stage["outputCol"]] = [
        feature for name in stage["inputCols"] for feature in parts[name]
    ]
    if complete:
        columns.complete.add(stage["outputCol"])
    elif not strict or columns.with_nan.intersection(vectors):
        columns.with_nan.add(stage["outputCol"])


def _hint(stage: SavedStage, columns: StageColumns) -> None:
    columns.sizes[stage["inputCol"]] = stage["size"]


def _cast_fill(fill: float, source: ft.Raw | None, columns: StageColumns) -> Value:
    """Spark casts the fill to the column's type. The example's holds until the graph meets one."""
    if source is None or not math.isfinite(fill):
        return fn.asarray(fill, "float64")
    casts = dict.fromkeys(INTEGER, float(math.trunc(fill))) | {"float32": float(np.float32(fill))}
    for scale in range(_FINEST_SCALE + 1):
        unit, context = Decimal(10) ** -scale, Context(400, ROUND_HALF_UP)
        casts[f"decimal({scale})"] = float(context.quantize(Decimal(repr(fill)), unit))
    usual = casts.get(getattr(columns.types.get(source.name), "dtype", ""), fill)
    others: dict[float, list[str]] = {}
    for kind, value in {**casts, "float64": fill}.items():
        if value != usual:
            others.setdefault(value, []).append(kind)
    result = fn.asarray(usual, "float64")
    for value, kinds in others.items():
        result = fn.where(column_is(source.read("float64"), types=tuple(kinds)), value, result)
    return result


def _impute(stage: SavedStage, columns: StageColumns) -> None:
    old = float(stage["missingValue"])
    for name, output in stage.pairs():
        feature, fill = columns.scalar(name), stage.data[name]
        source = feature if isinstance(feature, ft.Raw) else columns.sources.get(name)
        x = ft.number(feature, "float64")
        if math.isnan(old):
            absent = fn.isnan(x)
        else:  # A null is filled too, and a NaN is not.
            ft.note(feature, "typical", [old, fill])
            nulls = columns.find_nulls(name)
            absent = x == old if nulls is None else nulls | (x == old)
        filled = ft.Computed(fn.where(absent, _cast_fill(fill, source, columns), x))
        columns[output] = ft.Replaced(feature, None if math.isnan(old) else old, fill, filled)
        if source:
            columns.sources[output] = source


def _binarise(stage: SavedStage, columns: StageColumns) -> None:
    every = stage.get("thresholds") or [stage["threshold"]] * len(stage.pairs())
    for (name, output), threshold in zip(stage.pairs(), every, strict=True):
        found = columns.get(name)
        features = found if isinstance(found, list) else [found]
        for feature in features:
            ft.note(feature, "thresholds", [threshold])
        if name in columns.complete and any(map(ft.may_be_missing, features)):
            features = ft.elements(columns.compute(name))
        flags = ft.each(features, "float64", lambda xp, x, least: x > least, threshold)
        columns[output] = flags if isinstance(found, list) else flags[0]
        columns.complete.add(output)


def _on_vector(rule: Callable[..., Sequence[ft.Feature]], takes_nan: bool = True) -> StageRule:
    """`rule` gets the stage, and a function that gives its vector, perhaps of a stated size.

    takes_nan: False where Spark spreads a NaN differently in dense and in sparse vectors.
    """

    def apply(stage: SavedStage, columns: StageColumns) -> None:
        ((name, output),) = stage.pairs()

        def read(size: int | None = None) -> Sequence[ft.Feature]:
            features = columns.vector(name, size)
            if takes_nan or not columns.may_hold_nan(name):
                return features
            cause = "its result for a NaN depends on whether the vector is dense or sparse"
            if name in columns.with_nan:
                raise ModelError(cause)
            x = ft.vector(features, "float64")
            return ft.elements(fn.check(x, ~fn.isnan(x), f"{stage.kind} of {name!r}: {cause}."))

        columns[output] = list(rule(stage, read))
        if not takes_nan or not columns.may_hold_nan(name):
            columns.complete.add(output)
        elif name in columns.with_nan:
            columns.with_nan.add(output)

    return apply


def _rescale_features(read: Any, centre: Any, factor: Array, offset: Any = 0) -> list[ft.Feature]:
    def formula(xp: Any, x: Any, centre: Any, factor: Any, offset: Any) -> Any:
        return (x - centre) * factor + offset

    shift = offset - centre * factor
    return ft.scale_features(
        read(len(factor)), "float64", formula, factor, shift, centre, factor, offset
    )


def _over(numerator: float, spread: Array) -> Array:
    return np.divide(numerator, spread, out=np.zeros(len(spread)), where=spread != 0)


def _scaler_rule(centre: str, spread: str, centring: str, scaling: str) -> StageRule:
    def rule(stage: SavedStage, read: Any) -> list[ft.Feature]:
        spreads = stage.array(spread)
        factor = _over(1, spreads) if stage[scaling] else np.ones(len(spreads))
        return _rescale_features(read, stage.array(centre) * stage[centring], factor)

    return _on_vector(rule)


def _min_max(stage: SavedStage, read: Any) -> list[ft.Feature]:
    low, reach = stage.array("originalMin"), stage["max"] - stage["min"]
    spread = stage.array("originalMax") - low
    return _rescale_features(
        read, low, _over(reach, spread), stage["min"] + (spread == 0) * reach / 2
    )


def _max_abs(stage: SavedStage, read: Any) -> list[ft.Feature]:
    largest = stage.array("maxAbs")
    return _rescale_features(read, 0, 1 / np.where(largest == 0, 1, largest))


def _project(stage: SavedStage, read: Any) -> list[ft.Feature]:
    axes = stage.array("pc")
    return ft.elements(linear(read(len(axes)), axes))


def _pick_features(features: Sequence[ft.Feature], positions: Sequence[int]) -> list[ft.Feature]:
    return [features[i] for i in positions]


def _slice(stage: SavedStage, read: Any) -> list[ft.Feature]:
    if stage.get("names"):
        raise ModelError("it picks features by their names")
    return _pick_features(read(), stage["indices"])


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
    return weigh_counts(read(len(weights)), weights)


_SELECT: Final = _on_vector(
    lambda stage, read: _pick_features(read(), stage.data["selectedFeatures"])
)
RULES: Final[dict[str, StageRule]] = {
    "StringIndexerModel": categories.index_strings,
    "OneHotEncoderModel": categories.encode_one_hot,
    "VectorIndexerModel": categories.index_vector,
    "VectorAssembler": _assemble,
    "VectorSizeHint": _hint,
    "ImputerModel": _impute,
    "Bucketizer": categories.bucketise,
    "Binarizer": _binarise,
    "StandardScalerModel": _scaler_rule("mean", "std", "withMean", "withStd"),
    "RobustScalerModel": _scaler_rule("median", "range", "withCentering", "withScaling"),
    "MinMaxScalerModel": _on_vector(_min_max),
    "MaxAbsScalerModel": _on_vector(_max_abs),
    "ElementwiseProduct": _on_vector(
        lambda s, read: _rescale_features(read, 0, as_array(s["scalingVec"]))
    ),
    "Normalizer": _on_vector(
        lambda s, read: normalise_features(read(), float(s["p"])), takes_nan=False
    ),
    "PCAModel": _on_vector(_project),
    "PolynomialExpansion": _on_vector(_expand, takes_nan=False),
    "VectorSlicer": _on_vector(_slice),
    "ChiSqSelectorModel": _SELECT,
    "UnivariateFeatureSelectorModel": _SELECT,
    "VarianceThresholdSelectorModel": _SELECT,
    "Tokenizer": text.tokenise,
    "RegexTokenizer": text.tokenise,
    "StopWordsRemover": text.remove_stop_words,
    "NGram": text.join_ngrams,
    "CountVectorizerModel": text.count_terms,
    "HashingTF": text.count_terms,
    "IDFModel": _on_vector(_idf),
    "IndexToString": categories.name_labels,
    # Parts of an RFormula that only tidy the DataFrame.
    "ColumnPruner": lambda stage, columns: None,
    "VectorAttributeRewriter": lambda stage, columns: None,
}
