"""Trees, forests and the two gradient boosters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.interop.classical.answers import Answers, as_labels, best, classify, decide
from bigops.interop.classical.features import require_features
from bigops.interop.classical.splits import find_tested_features, forest
from bigops.interop.classical.trees import Tree
from bigops.interop.sklearn.categories import ordinal
from bigops.interop.sklearn.frames import Frame, join_frames, rules_by_name
from bigops.interop.sklearn.models import apply_link


def _tree(estimator: Any, value: Array, column: int = 0) -> Tree:
    nodes = estimator.tree_
    return Tree(
        nodes.children_left,
        nodes.children_right,
        nodes.feature,
        nodes.threshold,
        value,
        missing_left=nodes.missing_go_to_left.astype(bool),
        cover=nodes.weighted_n_node_samples,
        column=column,
    )


def _total(frame: Frame, trees: Sequence[Tree], width: int) -> Value:
    """These trees round a row to float32, and add their leaves in float64."""
    return forest(frame.features, trees, width, "float64", rounded="float32")


def _average_trees(step: Any, frame: Frame, leaves: Callable[[Array], Array]) -> Value:
    trees = [_tree(one, leaves(one.tree_.value)) for one in getattr(step, "estimators_", [step])]
    return _total(frame, trees, trees[0].value.shape[1]) / len(trees)


def _classifier(step: Any, frame: Frame) -> Answers:
    if step.n_outputs_ != 1:
        raise ModelError("several labels for a row are not supported")

    def leaves(value: Array) -> Array:
        # Before version 1.4, a node holds counts.
        totals = value[:, 0].sum(1, keepdims=True)
        return value[:, 0] / np.where(np.isclose(totals, 1) | (totals == 0), 1, totals)

    probability = _average_trees(step, frame, leaves)
    return classify(step.classes_, probability, probability)


def _regressor(step: Any, frame: Frame) -> Answers:
    means = _average_trees(step, frame, lambda value: value[:, :, 0])
    score = means[0] if step.n_outputs_ == 1 else means
    return Answers(score, score=score)


def _decide_boosted(step: Any, scores: Value) -> Answers:
    if not hasattr(step, "classes_"):
        return Answers(apply_link(step._loss, scores), score=scores)
    return decide(step.classes_, scores, apply_link(step._loss, scores))


def _gradient_boosting(step: Any, frame: Frame) -> Answers:
    if step.init not in (None, "zero"):
        raise ModelError(f"init={step.init!r} is not supported, only None or 'zero'")
    trees = [
        _tree(one, step.learning_rate * one.tree_.value[:, 0, 0], column)
        for (_, column), one in np.ndenumerate(step.estimators_)
    ]
    zeros = np.zeros((1, len(frame)), np.float32)
    scores = _total(frame, trees, step.estimators_.shape[1]) + step._raw_predict_init(zeros)[0]
    used = frame.take(find_tested_features(trees, len(frame)).tolist()).features
    score = require_features(used, scores[0] if scores.shape == (1,) else scores)
    answers = _decide_boosted(step, score)
    if answers.classes is None or score.ndim:
        return answers
    # Unlike the other classifiers, it gives a score of 0 to the second class.
    return replace(answers, prediction=best(as_labels(step.classes_)[::-1], -score))


def _histogram_tree(predictor: Any, column: int) -> Tree:
    nodes, leaf = predictor.nodes, predictor.nodes["is_leaf"].astype(bool)
    words = predictor.raw_left_cat_bitsets.astype("<u4")
    members = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
    sets = np.flatnonzero(nodes["is_categorical"].astype(bool) & ~leaf).tolist()
    return Tree(
        np.where(leaf, -1, nodes["left"].astype(np.int64)),
        nodes["right"],
        nodes["feature_idx"],
        nodes["num_threshold"],
        nodes["value"],
        missing_left=nodes["missing_go_to_left"].astype(bool),
        categories={node: np.flatnonzero(members[nodes["bitset_idx"][node]]) for node in sets},
        cover=nodes["count"],
        column=column,
    )


def _histogram_boosting(step: Any, frame: Frame) -> Answers:
    if step._preprocessor is not None:  # It numbers the categories, and moves them to the front.
        words, numbers = (
            np.flatnonzero(step.is_categorical_ == is_one) for is_one in (True, False)
        )
        codes = ordinal(step._preprocessor.named_transformers_["encoder"], frame.take(words))
        frame = join_frames([codes, frame.take(numbers)], sparse=False)
    trees = [_histogram_tree(one, k) for group in step._predictors for k, one in enumerate(group)]
    scores = forest(frame.features, trees, step.n_trees_per_iteration_, "float64")
    scores += np.ravel(step._baseline_prediction).astype(np.float64)
    return _decide_boosted(step, scores[0] if scores.shape == (1,) else scores)


def _isolation(step: Any, frame: Frame) -> Answers:
    from sklearn.ensemble._iforest import _average_path_length

    trees = []
    for i, one in enumerate(step.estimators_):
        tree = _tree(
            one, step._decision_path_lengths[i] + step._average_path_length_per_tree[i] - 1
        )
        if step._max_features != len(frame):
            tree = replace(tree, feature=step.estimators_features_[i][tree.feature.clip(0)])
        trees.append(tree)
    usual = len(trees) * float(_average_path_length([step._max_samples])[0])
    depth = _total(frame, trees, 1)[0] / usual if usual else fn.asarray(1.0)
    score = -(2**-depth) - float(step.offset_)
    return Answers(best([1, -1], -score), score=score)


RULES: Final[dict[str, Callable[[Any, Frame], Answers]]] = {
    **rules_by_name(
        "DecisionTreeClassifier ExtraTreeClassifier RandomForestClassifier ExtraTreesClassifier",
        _classifier,
    ),
    **rules_by_name(
        "DecisionTreeRegressor ExtraTreeRegressor RandomForestRegressor ExtraTreesRegressor",
        _regressor,
    ),
    **rules_by_name("GradientBoostingClassifier GradientBoostingRegressor", _gradient_boosting),
    **rules_by_name(
        "HistGradientBoostingClassifier HistGradientBoostingRegressor", _histogram_boosting
    ),
    "IsolationForest": _isolation,
}
