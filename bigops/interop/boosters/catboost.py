"""CatBoost's models, from its binary or its JSON file."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.ir import Value
from bigops.interop.boosters import common
from bigops.interop.boosters.catboost_features import Splits, splits_of
from bigops.interop.boosters.catboost_files import Contents, Nodes, describe, loss_of
from bigops.interop.boosters.common import CategoryLists, Link
from bigops.interop.classical.answers import Answers, as_labels, best, decide, two_classes
from bigops.interop.classical.features import Feature, is_missing
from bigops.interop.classical.splits import forest
from bigops.interop.classical.trees import Tree
from bigops.modules import Graph

_PLAIN: Final = (
    "RMSE RMSPE MAE MAPE Quantile MultiQuantile Expectile LogLinQuantile Lq Huber LogCosh Cox "
    "SurvivalAft MultiRMSE MultiRMSEWithMissingValues PairLogit PairLogitPairwise YetiRank "
    "YetiRankPairwise QueryRMSE QuerySoftMax QueryCrossEntropy GroupQuantile LambdaMart "
    "StochasticFilter StochasticRank PythonUserDefinedPerObject PythonUserDefinedMultiTarget"
)
_REGRESSING: Final[Mapping[str, Link]] = {
    **dict.fromkeys(_PLAIN.split(), lambda score: score),
    **dict.fromkeys(("Poisson", "Tweedie"), fn.exp),
    "RMSEWithUncertainty": lambda score: fn.stack([score[0], fn.exp(2 * score[1])]),
}
_SEVERAL_LABELS: Final = ("MultiLogloss", "MultiCrossEntropy")
_CLASSIFYING: Final = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")


def _features(model: Contents) -> tuple[list[str] | None, int]:
    """Their names, unless those are only their positions, and their number."""
    every = [*model.floats, *model.categories]
    count = max(about["flat_feature_index"] for about in every) + 1
    common.check_sizes(count, model.trees[0].value.shape[1])
    known = {about["flat_feature_index"]: about.get("feature_id") for about in every}
    names = [known.get(i) or str(i) for i in range(count)]
    return None if names == list(map(str, range(count))) else names, count


def _tree(nodes: Nodes, splits: Splits, scale: float, weighed: bool) -> Tree:
    inner = nodes.left >= 0
    if not inner.any():
        nothing = np.zeros(len(inner), np.int64)
        return Tree(nodes.left, nodes.right, nothing, nothing, nodes.value * scale, cover=nothing)
    split = np.where(inner, nodes.split, 0)
    equality = splits.equality[split] & inner  # A row that is equal goes right.
    return Tree(
        left=np.where(equality, nodes.right, nodes.left),
        right=np.where(equality, nodes.left, nodes.right),
        feature=splits.column[split],
        threshold=splits.border[split],
        value=nodes.value * scale,
        missing_left=~splits.missing_right[split],
        equality=equality,
        cover=nodes.weight.clip(0) if weighed else None,
    )


def _read_labels(model: Contents) -> Mapping[str, Any]:
    """A classifier's. With a loss of the user's own, only its options of training name them."""
    if stored := model.notes.get("class_params") or model.notes.get("multiclass_params"):
        return dict(stored)
    options = model.notes.get("params", {}).get("data_processing_options", {})
    return {"class_names": options["class_names"]} if options.get("class_names") else {}


def _answers(
    model: Contents, features: Sequence[Feature], names: Mapping[int, Sequence[Any]]
) -> Answers:
    loss, labels = loss_of(model.notes), _read_labels(model)
    width, problems = model.trees[0].value.shape[1], list(model.unsupported)
    if loss not in (*_REGRESSING, *_CLASSIFYING, *_SEVERAL_LABELS):
        problems.append(f"the loss {loss}")
    common.check_supported(problems)
    common.check_count(features, _features(model)[1])

    splits, weighed = splits_of(model, features, names), model.trees[0].weight[0] > 0
    trees = [_tree(nodes, splits, model.scale, weighed) for nodes in model.trees]
    scores = forest(splits.columns, trees, width, "float64", rounded="float32")
    score = common.scalar_if_one(scores + np.broadcast_to(model.bias, width))
    if loss in _SEVERAL_LABELS:
        return common.label_each(fn.sigmoid(score), score)
    if loss not in _CLASSIFYING and not labels:
        return Answers(_REGRESSING[loss](score), score=score)
    common.check_sizes(1, count := max(2, width, labels.get("classes_count", 0)))
    classes = labels.get("class_names") or range(count)
    if labels.get("class_label_type") == "Float":
        classes = np.array(classes, np.float64)
    if width == 1:
        threshold = float(model.notes.get("binclass_probability_threshold", 0.5))
        return _binary(classes, score, threshold)
    probability = fn.sigmoid(score) if loss == "MultiClassOneVsAll" else fn.softmax(score)
    if len(classes) == width:
        return decide(classes, score, probability)
    # The classes that its training rows lacked have no score, and no chance.
    seen, places = np.array(labels["class_to_label"], np.int64), np.full(len(classes), width)
    places[seen] = np.arange(width)
    probability = fn.take(fn.concat([probability, np.zeros(1)]), places)
    return Answers(best(as_labels(classes)[seen], score), probability, score, as_labels(classes))


def _binary(classes: Any, score: Value, threshold: float) -> Answers:
    with np.errstate(divide="ignore"):
        border = float(np.log(threshold) - np.log1p(-threshold))
    label = best(classes, score - border if threshold != 0.5 else score)
    return Answers(label, two_classes(fn.sigmoid(score)), score, as_labels(classes))


def _graph(model: Contents, given: Sequence[str] | None, categories: CategoryLists | None) -> Graph:
    common.check_supported(model.unsupported)
    names, count = _features(model)
    inputs = common.inputs_for(names, count, given)
    placed = common.by_position(categories, given or names, count)
    return inputs.graph(_answers(model, inputs.features, placed))


def _described(model: Any) -> Contents:
    if not model.is_fitted():
        raise ValueError("it has no trees")
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.cbm")))
        return describe(path.read_bytes())


def as_step(model: Any, features: Sequence[Feature]) -> Answers:
    """The answers of a fitted object, on the features that a pipeline gives it."""
    with common.importing(model):
        return _answers(_described(model), features, {})


def from_path(
    path: Path,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
    ignore_keys: Collection[str] = (),
) -> Graph:
    """The model in a file. `categories` may be in any order, and need not be complete."""
    with common.importing(path):
        model = describe(common.read_file(path))
        common.check_supported(model.unsupported)
        common.check_keys(model.unknown_keys, ignore_keys)
        return _graph(model, feature_names, categories)


def from_object(
    model: Any,
    example: Any,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
) -> Graph:
    """One of CatBoost's estimators."""
    with common.importing(model):
        known = common.categories_in(example)
        for at in model.get_cat_feature_indices() if example is not None else ():
            cells = example.iloc[:, at] if hasattr(example, "iloc") else [r[at] for r in example]
            known.setdefault(at, [cell for cell in dict.fromkeys(cells) if not is_missing(cell)])
        graph = _graph(_described(model), feature_names, {**known, **(categories or {})})

    def own() -> dict[str, Any]:
        if type(model).__name__ == "CatBoost":  # The plain class predicts raw scores.
            return {"score": model.predict(example)}
        return common.estimator_answers(model, example, graph)

    common.checked(
        graph.select("score") if type(model).__name__ == "CatBoost" else graph, example, own
    )
    return graph
