"""XGBoost's models, from a file, an object or an MLflow folder."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np

import bigops.interop.sklearn as sklearn
from bigops.core.errors import ModelError
from bigops.interop.boosters import adapters, common
from bigops.interop.boosters.common import CategoryLists
from bigops.interop.boosters.xgboost_categories import StoredCategories
from bigops.interop.boosters.xgboost_files import KEYS, parse_document
from bigops.interop.boosters.xgboost_learner import Learner
from bigops.interop.classical.answers import Answers
from bigops.interop.classical.features import Feature
from bigops.modules import Graph

_PARAMS: Final = ("output_margin", "iteration_range")  # Those of MLflow's that are followed.
# The kind of each class that MLflow may name.
_KINDS: Final = {
    "xgboost.core.Booster": None,
    **{f"xgboost.sklearn.XGB{name}": "classifier" for name in ("Classifier", "RFClassifier")},
    **{f"xgboost.sklearn.XGB{n}": "regressor" for n in ("Regressor", "RFRegressor", "Ranker")},
}


@dataclass
class _Adapter(adapters.Adapter):
    missing_value: float | None = None
    iterations: int | None = None
    objective: str = ""
    stored: Mapping[int, StoredCategories] = field(default_factory=dict)

    def predict(self, rows: Any) -> Any:
        found = self._call("predict", rows)
        if self.classes_ is None or _is_estimator(self.bigops_wraps):
            return found
        if self.objective == "multi:softprob":
            return found.argmax(1)
        return (found if self.objective == "multi:softmax" else found > 0.5).astype(np.int64)

    def _predict_proba(self, rows: Any) -> Any:
        if _is_estimator(self.bigops_wraps):
            return self._call("predict_proba", rows)
        if self.objective != "multi:softmax":
            return adapters.to_probabilities(self._call("predict", rows))
        from scipy.special import softmax

        return softmax(self._call("predict", rows, output_margin=True), 1)

    def _call(self, method: str, rows: Any, **options: Any) -> Any:
        import xgboost

        places = {*self.stored, *self.categories}
        rows = adapters.convert_columns(rows, {i: partial(self._convert, i) for i in places})
        if not _is_estimator(self.bigops_wraps):
            mark = math.nan if self.missing_value is None else self.missing_value
            rows = xgboost.DMatrix(rows, missing=mark, enable_categorical=True)
        options |= {"iteration_range": (0, self.iterations)} if self.iterations else {}
        return getattr(self.bigops_wraps, method)(rows, **options)

    def _convert(self, at: int, column: Any) -> Any:
        import pandas as pd

        if (own := self.stored.get(at)) is None:
            return adapters.to_codes(self.categories[at], column)
        if own.cut and at in self.categories:
            return adapters.to_categorical(self.categories[at], column)
        return pd.Categorical.from_codes(own.find_codes(column), own.stand_ins)


def _is_estimator(model: Any) -> bool:
    return hasattr(model, "get_booster")


def _read_object(model: Any) -> Learner:
    if not _is_estimator(model):
        return Learner(parse_document(bytes(model.save_raw("ubj"))))
    document = parse_document(bytes(model.get_booster().save_raw("ubj")))
    kind = "classifier" if hasattr(model, "predict_proba") else "regressor"
    return Learner(document, kind, math.nan if model.missing is None else float(model.missing))


def _read_file(path: Path, ignore_keys: Collection[str]) -> Learner:
    """An estimator of version 1 saved all its attributes. Later ones save only their kind."""
    document = parse_document(common.read_file(path))
    common.check_keys(KEYS.find_unknown(document), ignore_keys)
    saved = json.loads(document["learner"]["attributes"].get("scikit_learn", "{}"))
    kind = saved.get("_estimator_type")
    if "type" in saved:  # The name of its class, before version 1.4.
        kind = "classifier" if "classes_" in saved else "regressor"
    mark = math.nan if saved.get("missing") is None else float(saved["missing"])
    return Learner(document, kind, mark, classes=saved.get("_le", {}).get("classes_"))


def _apply_options(
    learner: Learner, categories: CategoryLists, missing_value: float | None, iterations: int | None
) -> Learner:
    mark = learner.missing_value if missing_value is None else float(missing_value)
    return replace(learner, categories=categories, missing_value=mark).stop_at(iterations)


def as_step(step: Any, features: Sequence[Feature]) -> Answers:
    """The answers of a fitted object or its adapter, on the features that a pipeline gives it."""
    own = step if isinstance(step, _Adapter) else _Adapter(step)
    learner = _read_object(own.bigops_wraps)
    learner = _apply_options(learner, own.categories, own.missing_value, own.iterations)
    learner.check_categories(strict=False)
    return learner.answers(features)


def from_object(
    model: Any,
    example: Any,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
    missing_value: float | None = None,
    iterations: int | None = None,
    fallback: bool = True,
) -> Graph:
    """A Booster, or one of the estimators."""
    with common.name_model_in_errors(model):
        learner = _read_object(model)
        names, (count, width) = feature_names or learner.names, learner.sizes
        given = common.categories_in(example, names) | common.by_position(categories, names, count)
        _apply_options(learner, given, missing_value, iterations).check_categories(strict=False)
        classes = getattr(model, "classes_", range(max(2, width))) if learner.classifies else None
        if missing_value is not None and _is_estimator(model):
            (model := copy.copy(model)).missing = missing_value
        adapter = _Adapter(
            *(model, learner.names, count, classes, given),
            *(missing_value, iterations, learner.objective, learner.read_categories()),
        )
    return sklearn.from_object(adapter, example, feature_names, fallback=fallback)


def from_path(
    path: Path,
    saved: common.SavedByMlflow | None = None,
    /,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
    missing_value: float | None = None,
    iterations: int | None = None,
    ignore_keys: Collection[str] = (),
) -> Graph:
    """The model in a file. It answers as the estimator that wrote it, or with `saved` as MLflow."""
    with common.name_model_in_errors(path):
        learner = _read_file(path, ignore_keys)
        if saved:
            learner = replace(learner, kind=_find_mlflow_kind(saved))
            feature_names = feature_names or saved.choose_names(learner.names)
        count = learner.sizes[0]
        given = common.by_position(categories, feature_names or learner.names, count)
        learner = _apply_options(learner, given, missing_value, iterations)
        learner.check_categories(strict=True)
        inputs = common.inputs_for(learner.names, count, feature_names)
        if saved:
            return inputs.graph(_answer_as_mlflow(learner, inputs.features, saved.params))
        return inputs.graph(learner.answers(inputs.features))


def _find_mlflow_kind(saved: common.SavedByMlflow) -> str | None:
    name = saved.model_class or "xgboost.core.Booster"
    problems = [f"the param {key}" for key, on in saved.params.items() if on and key not in _PARAMS]
    common.check_supported(problems + [f"the class {name}"] * (name not in _KINDS))
    return _KINDS[name]


def _answer_as_mlflow(
    learner: Learner, features: Sequence[Feature], params: Mapping[str, Any]
) -> Answers:
    first, last = params.get("iteration_range") or (0, 0)
    if (last or (first and not (learner.kind and learner.rounds))) and "trees" in learner.model:
        if not 0 <= first < (last := last or learner.round_count) <= learner.round_count:
            raise ModelError(f"iteration_range must lie within its {learner.round_count} rounds")
        learner = replace(learner, rounds=range(first, last))
    answers = learner.answers(features)
    if params.get("output_margin") and answers.score is not None:
        return replace(answers, prediction=answers.score)
    gives_chances = not learner.kind and learner.objective != "multi:softmax"
    return common.predict_as_booster(answers) if gives_chances else answers
