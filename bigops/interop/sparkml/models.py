"""The predictors. As in Spark, a class is its number, as a float."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Final

import numpy as np
import pyarrow as pa

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.classical import features as ft
from bigops.interop.classical.answers import Answers, best, decide, logistic, shares
from bigops.interop.classical.linear import affine, linear
from bigops.interop.classical.splits import find_tested_features, forest
from bigops.interop.classical.trees import Tree
from bigops.interop.sparkml.columns import StageColumns
from bigops.interop.sparkml.folders import SavedStage, as_array, checked_size

_LINKS: Final[dict[str, Callable[[Value], Value]]] = {
    "identity": lambda x: x,
    "log": fn.exp,
    "inverse": fn.reciprocal,
    "sqrt": fn.square,
    "logit": fn.sigmoid,
    "probit": lambda x: fn.erfc(-x / math.sqrt(2)) / 2,
    "cloglog": lambda x: -fn.expm1(-fn.exp(x)),
}
_LEAST_MEAN: Final = 1e-16
_LARGEST: Final = float(np.finfo(np.float64).max)
_USUAL_LINKS: Final = {"gaussian": "identity", "binomial": "logit", "poisson": "log"}


def _guard(stage: SavedStage, columns: StageColumns, score: Value) -> Value:
    """A NaN gives null where Spark would have refused the row, and stays where Spark takes it."""
    return score if columns.may_hold_nan(stage["featuresCol"]) else ft.complete(score)


def _score(
    stage: SavedStage, columns: StageColumns, weights: Array, bias: Any, dense: bool = True
) -> Value:
    """`dense`: Spark stores the weights that are 0, so a NaN spreads through them too."""
    features = columns.vector(stage["featuresCol"], len(weights))
    score = linear(features, weights, bias)
    if dense and columns.may_hold_nan(stage["featuresCol"]):
        unweighted = np.flatnonzero(~weights.reshape(len(weights), -1).any(1)).tolist()
        if unread := [features[i] for i in unweighted if ft.may_be_missing(features[i])]:
            score += fn.sum(0 * ft.vector(unread, "float64"))
    return _guard(stage, columns, score)


def _own_score(stage: SavedStage, columns: StageColumns) -> Value:
    dense = stage.data["coefficients"]["type"] == 1
    return _score(stage, columns, stage.array("coefficients"), stage.data["intercept"], dense)


def _gather_amounts(stage: SavedStage, columns: StageColumns) -> Value:
    """The elements of the model's vector, in any order, without the terms that a text lacks."""
    bags, others = {}, []
    for feature in columns.vector(stage["featuresCol"]):
        if isinstance(feature, ft.Computed) and isinstance(feature.source, ft.Bag):
            bags[id(feature.source)] = feature.source.amounts
        else:
            others.append(feature)
    return fn.concat([*bags.values(), ft.vector(others, "float64") if others else np.zeros(1)])


def _pick_class(probability: Value, score: Value, thresholds: Any) -> Answers:
    classes = np.arange(probability.shape[0] or 0, dtype=np.float64)
    ranking = probability / np.array(thresholds, np.float64) if thresholds else probability
    return Answers(best(classes, ranking), probability, score, classes)


def _logistic(stage: SavedStage, columns: StageColumns) -> Answers:
    weights, bias = stage.array("coefficientMatrix").T, stage.array("interceptVector")
    thresholds = stage.get("thresholds")
    if not stage.data["isMultinomial"]:
        weights, bias = weights[:, 0], bias[0]
        thresholds = thresholds or [1 - stage["threshold"], stage["threshold"]]
    score = _score(stage, columns, weights, bias, stage.data["coefficientMatrix"]["type"] == 1)
    return _pick_class(logistic(score), score, thresholds)


def _svc(stage: SavedStage, columns: StageColumns) -> Answers:
    score = _own_score(stage, columns)
    return Answers(fn.cast(score > stage["threshold"], "float64"), score=score)


def _regression(stage: SavedStage, columns: StageColumns) -> Answers:
    score = _own_score(stage, columns)
    return Answers(score, score=score)


def _read_generalised_linear(stage: SavedStage, columns: StageColumns) -> Answers:
    score, family = _own_score(stage, columns), stage["family"].lower()
    if stage.get("offsetCol"):
        offset = ft.number(columns.scalar(stage["offsetCol"]), "float64")
        nulls = columns.find_nulls(stage["offsetCol"])
        score += offset if nulls is None else ft.null_where(nulls, offset)
    if family == "tweedie":
        power = stage.get("linkPower", 1 - stage["variancePower"])
        mean = score ** (1 / power) if power else fn.exp(score)
    else:
        mean = _LINKS[(stage.get("link") or _USUAL_LINKS.get(family, "inverse")).lower()](score)
    # Spark keeps the mean finite, and within the family's range.
    signed = family == "gaussian" or (family == "tweedie" and not stage["variancePower"])
    most = 1 - _LEAST_MEAN if family == "binomial" else _LARGEST
    mean = fn.clip(mean, -_LARGEST if signed else _LEAST_MEAN, most)
    return Answers(mean, score=score)


def _network(stage: SavedStage, columns: StageColumns) -> Answers:
    rest, layers = stage.array("weights"), []
    for before, after in pairwise(stage.get("layers") or stage.data["layers"]):
        weights, bias, rest = np.split(rest, [before * after, (before + 1) * after])
        layers.append((weights.reshape(before, after), bias))
    score = _score(stage, columns, *layers[0])
    for weights, bias in layers[1:]:
        score = affine(fn.sigmoid(score), weights, bias)
    return _pick_class(fn.softmax(score), score, stage.get("thresholds"))


def _bayes(stage: SavedStage, columns: StageColumns) -> Answers:
    prior, theta, kind = stage.array("pi"), stage.array("theta").T, stage["modelType"]
    if kind == "gaussian":
        x = ft.vector(columns.vector(stage["featuresCol"], len(theta)), "float64")
        variance = stage.array("sigma")
        spread = fn.sum(fn.square(x - theta.T) / variance, -1) + np.log(variance).sum(1)
        score = _guard(stage, columns, prior - spread / 2)
    elif kind == "bernoulli":
        absent = np.log1p(-np.exp(theta))
        score = _score(stage, columns, theta - absent, prior + absent.sum(0))
        for feature in columns.vector(stage["featuresCol"]):
            ft.note(feature, "categories", [0, 1])
        x = _gather_amounts(stage, columns)
        score = fn.check(score, (x == 0) | (x == 1), "A Bernoulli NaiveBayes takes only 0 and 1.")
    else:
        score = _score(stage, columns, theta, prior * (kind != "complement"))
        message = f"A {kind} NaiveBayes takes no negative feature, and no NaN."
        score = fn.check(score, _gather_amounts(stage, columns) >= 0, message)
    return _pick_class(fn.softmax(score), score, stage.get("thresholds"))


def _k_means(stage: SavedStage, columns: StageColumns) -> Answers:
    rows = sorted(stage.table().to_pylist(), key=lambda row: row["clusterIdx"])
    centres = np.stack([as_array(row["clusterCenter"]) for row in rows], 1)
    squares = np.square(centres).sum(0)
    cosine = stage.get("distanceMeasure") == "cosine"
    weights, bias = (centres / np.sqrt(squares), 0) if cosine else (2 * centres, -squares)
    score = ft.complete(_score(stage, columns, weights, bias))  # Spark's distances take no NaN.
    if cosine:
        has_length = fn.any(_gather_amounts(stage, columns) != 0)
        score = fn.check(score, has_length, "A vector of zeros has no cosine distance.")
    return Answers(fn.argmax(score, -1).astype("int32"), score=score)


def _tree(nodes: pa.Table, leaves: Callable[[Array, Array], Array]) -> Tree:
    """`leaves` makes the values from the nodes' predictions and their statistics."""
    columns = nodes.sort_by("id").flatten().to_pydict()
    left, right = np.array(columns["leftChild"]), np.array(columns["rightChild"])
    tests, sets = columns["split.leftCategoriesOrThreshold"], {}
    for node, count in enumerate(columns["split.numCategories"]):
        if count > 0 and left[node] >= 0:
            sets[node] = np.array(tests[node], np.int64)
            # Spark tests the smaller set, and what is in neither goes the other way.
            if len(sets[node]) > count // 2:
                sets[node] = np.setdiff1d(np.arange(checked_size(count)), sets[node])
                left[node], right[node] = right[node], left[node]
    return Tree(
        left,
        right,
        np.array(columns["split.featureIndex"]),
        np.array([test[0] if test else 0 for test in tests], np.float64),
        leaves(np.array(columns["prediction"]), np.array(columns["impurityStats"])),
        categories=sets,
        cover=np.array(columns["rawCount"]) if "rawCount" in columns else None,
    )


def _trees(stage: SavedStage, leaves: Callable[[Array, Array], Array]) -> list[Tree]:
    table = stage.table()
    if "nodeData" not in table.column_names:
        return [_tree(table, leaves)]
    table = table.sort_by("treeID")
    nodes = pa.Table.from_struct_array(table["nodeData"])
    _, starts, sizes = np.unique(table["treeID"].to_numpy(), return_index=True, return_counts=True)
    return [_tree(nodes.slice(at, size), leaves) for at, size in zip(starts, sizes, strict=True)]


def _total(stage: SavedStage, columns: StageColumns, trees: Sequence[Tree], width: int) -> Value:
    features = columns.vector(stage["featuresCol"], stage.metadata["numFeatures"])
    total = forest(features, trees, width, "float64")
    strict = stage["featuresCol"] in columns.complete
    used = [features[i] for i in find_tested_features(trees, len(features))] if strict else []
    return ft.require_features(used, total if width > 1 else total[0])


def _forest_classifier(stage: SavedStage, columns: StageColumns) -> Answers:
    def leaves(predictions: Array, counts: Array) -> Array:
        totals = counts.sum(1, keepdims=True)
        return counts / np.where(totals == 0, 1, totals)

    if stage.metadata["numClasses"] < 2:
        raise ModelError("it has only one class")
    votes = _total(stage, columns, _trees(stage, leaves), stage.metadata["numClasses"])
    return _pick_class(shares(votes), votes, stage.get("thresholds"))


def _forest_regressor(stage: SavedStage, columns: StageColumns) -> Answers:
    trees = _trees(stage, lambda predictions, _: predictions)
    score = _total(stage, columns, trees, 1) / len(trees)
    return Answers(score, score=score)


def _read_boosted_trees(stage: SavedStage, columns: StageColumns) -> Answers:
    # Some versions give these columns no names. They are the tree, its metadata and its weight.
    rows = sorted(tuple(row.values()) for row in stage.table("treesMetadata").to_pylist())
    weights = (row[-1] for row in rows)
    trees = _trees(stage, lambda predictions, _: predictions * next(weights))
    score = _total(stage, columns, trees, 1)
    if stage.kind == "GBTRegressionModel":
        return Answers(score, score=score)
    if stage["lossType"].lower() != "logistic":
        raise ModelError(f"its lossType is {stage['lossType']!r}")
    if stage.get("thresholds"):
        return _pick_class(logistic(2 * score), score, stage["thresholds"])
    return decide([0.0, 1.0], score, logistic(2 * score))


RULES: Final[dict[str, Callable[[SavedStage, StageColumns], Answers]]] = {
    "LogisticRegressionModel": _logistic,
    "LinearSVCModel": _svc,
    "LinearRegressionModel": _regression,
    "GeneralizedLinearRegressionModel": _read_generalised_linear,
    "MultilayerPerceptronClassificationModel": _network,
    "NaiveBayesModel": _bayes,
    "KMeansModel": _k_means,
    "DecisionTreeClassificationModel": _forest_classifier,
    "RandomForestClassificationModel": _forest_classifier,
    "DecisionTreeRegressionModel": _forest_regressor,
    "RandomForestRegressionModel": _forest_regressor,
    "GBTClassificationModel": _read_boosted_trees,
    "GBTRegressionModel": _read_boosted_trees,
}
