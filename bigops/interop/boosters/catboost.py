"""CatBoost's models, from its binary or its JSON file."""

from __future__ import annotations

import copy
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import numpy as np

import bigops.functional as fn
import bigops.interop.sklearn as sklearn
from bigops.core.ir import Value
from bigops.interop.boosters import adapters, common
from bigops.interop.boosters.catboost_features import Splits, splits_of
from bigops.interop.boosters.catboost_files import Contents, Nodes, describe, loss_of
from bigops.interop.boosters.common import CategoryLists, Link
from bigops.interop.classical.answers import Answers, as_labels, best, decide, two_classes
from bigops.interop.classical.features import Feature
from bigops.interop.classical.splits import forest
from bigops.interop.classical.trees import Tree
from bigops.interop.problems import NoFallbackError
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
_LOST_DICTIONARY: Final = rb"MMapDictionary\0\0.{8}\0{8}"  # Its description has no bytes.
_NEVER_SEEN: Final = "\x01 no category"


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


def _classifies(model: Contents) -> bool:
    return loss_of(model.notes) in (*_CLASSIFYING, *_SEVERAL_LABELS) or bool(_read_labels(model))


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
    if not _classifies(model):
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


def _predict_raw(answers: Answers) -> Answers:
    """CatBoost's plain class and its ranker apply no link function."""
    assert answers.score is not None
    return replace(answers, prediction=answers.score)


@dataclass
class _Adapter(adapters.Adapter):
    def predict(self, rows: Any) -> Any:
        model = self.bigops_wraps
        plain = self.classes_ is not None and not hasattr(model, "predict_proba")
        return model.predict(self._convert(rows), *["Class"] * plain)

    def _predict_proba(self, rows: Any) -> Any:
        if hasattr(model := self.bigops_wraps, "predict_proba"):
            return model.predict_proba(self._convert(rows))
        return model.predict(self._convert(rows), "Probability")

    def _convert(self, rows: Any) -> Any:
        places = self.bigops_wraps.get_cat_feature_indices()
        return adapters.convert_columns(rows, dict.fromkeys(places, _fill_categories))

    def __deepcopy__(self, memo: dict[int, Any]) -> adapters.Adapter:
        if self.bigops_wraps.get_text_feature_indices():  # It survives only one copy, the workers'.
            return self
        result = super().__deepcopy__(memo)
        vars(result.bigops_wraps).update(copy.deepcopy(self._find_attributes(), memo))
        return result

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return vars(self), self._find_attributes()

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        vars(self.bigops_wraps).update(state[1])

    def _find_attributes(self) -> dict[str, Any]:
        """Those that a user has set, which CatBoost's own pickles leave out."""
        return {name: item for name, item in vars(self.bigops_wraps).items() if name[0] != "_"}


def _fill_categories(column: Any) -> Any:
    """A null is an unseen category. It, or an array of floats, makes floats of the integers."""
    nulls = column.isna()
    if column.dtype.kind == "f":
        column = column.fillna(0).astype(np.int64)
    return column.astype(object).mask(nulls, _NEVER_SEEN) if nulls.any() else column


def _read_object(model: Any) -> Contents:
    if not model.is_fitted():
        raise ValueError("it has no trees")
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.cbm")))
        data = path.read_bytes()
    if model.get_text_feature_indices() and re.search(_LOST_DICTIONARY, data, re.DOTALL):
        raise NoFallbackError(
            "it has text features, and once such a model has been unpickled or copied, CatBoost "
            "cannot send it to the workers. Import the fitted model alone, or open the file of "
            "its save_model with load_model"
        )
    return describe(data)


def as_step(step: Any, features: Sequence[Feature]) -> Answers:
    """The answers of a fitted object or its adapter, on the features that a pipeline gives it."""
    from catboost import CatBoostRegressor

    own = step if isinstance(step, _Adapter) else _Adapter(step)
    answers = _answers(_read_object(own.bigops_wraps), features, own.categories)
    linked = isinstance(own.bigops_wraps, CatBoostRegressor) or answers.probability is not None
    return answers if linked else _predict_raw(answers)


def from_object(
    model: Any,
    example: Any,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
    fallback: bool = True,
) -> Graph:
    """One of CatBoost's estimators."""
    import pandas as pd

    with common.name_model_in_errors(model):
        classifies, trained = _classifies(_read_object(model)), list(model.feature_names_)
        named = None if trained == list(map(str, range(count := len(trained)))) else trained
        names, known = feature_names or named, {}
        for at in model.get_cat_feature_indices() if example is not None else ():
            if (cells := common.columns_in(pd.DataFrame(example), names).get(at)) is not None:
                known[at] = list(getattr(cells.dtype, "categories", cells.dropna().unique()))
        given = known | common.by_position(categories, names, count)
        adapter = _Adapter(model, named, count, model.classes_ if classifies else None, given)
    return sklearn.from_object(adapter, example, feature_names, fallback=fallback)


def from_path(
    path: Path,
    saved: common.SavedByMlflow | None = None,
    /,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
    ignore_keys: Collection[str] = (),
) -> Graph:
    """The model in a file. With `saved`, it answers as in MLflow.

    `categories` may be in any order, and need not be complete.
    """
    with common.name_model_in_errors(path):
        model = describe(common.read_file(path))
        common.check_supported(model.unsupported)
        common.check_keys(model.unknown_keys, ignore_keys)
        names, count = _features(model)
        if saved:
            feature_names = feature_names or saved.choose_names(names)
            # One category is enough to tell a column of texts from one of integers.
            samples = {n: [""] if kind == "string" else [0] for n, kind in saved.columns.items()}
            known = {name: samples[name] for name in feature_names or () if name in samples}
            categories = {**known, **(categories or {})}
        inputs = common.inputs_for(names, count, feature_names)
        given = common.by_position(categories, feature_names or names, count)
        answers = _answers(model, inputs.features, given)
        linked = not saved or saved.model_class in ("CatBoostClassifier", "CatBoostRegressor")
        return inputs.graph(answers if linked else _predict_raw(answers))
