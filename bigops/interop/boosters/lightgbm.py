"""LightGBM's models, from a file, an object or an MLflow folder."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import bigops.interop.sklearn as sklearn
from bigops.interop.boosters import adapters, common
from bigops.interop.boosters.common import CategoryLists
from bigops.interop.boosters.lightgbm_text import ModelText
from bigops.interop.classical.answers import Answers
from bigops.interop.classical.features import Feature
from bigops.modules import Graph


@dataclass
class _Adapter(adapters.Adapter):
    """stored: the model's own lists of categories, by the positions that were found for them."""

    stored: Mapping[int, Sequence[Any]] = field(default_factory=dict)

    def predict(self, rows: Any) -> Any:
        if self.classes_ is None or _is_estimator(self.bigops_wraps):
            return self.bigops_wraps.predict(self._convert(rows))
        return self._predict_proba(rows).argmax(1)

    def _predict_proba(self, rows: Any) -> Any:
        if _is_estimator(self.bigops_wraps):
            return self.bigops_wraps.predict_proba(self._convert(rows))
        return adapters.to_probabilities(self.bigops_wraps.predict(self._convert(rows)))

    def _convert(self, rows: Any) -> Any:
        coded = {i: partial(adapters.to_codes, own) for i, own in self.categories.items()}
        named = {i: partial(adapters.to_categorical, own) for i, own in self.stored.items()}
        return adapters.convert_columns(rows, coded | named)


def _is_estimator(model: Any) -> bool:
    return hasattr(model, "get_params")


def _read_object(model: Any) -> ModelText:
    """The text stops at the best iteration, as `predict` does."""
    if not _is_estimator(model):
        return ModelText.parse(model.model_to_string())
    text = ModelText.parse(model.booster_.model_to_string())
    if hasattr(model, "predict_proba"):
        return replace(text, classes=model.classes_)
    return replace(text, regressor=True)


def as_step(step: Any, features: Sequence[Feature]) -> Answers:
    """The answers of a fitted object or its adapter, on the features that a pipeline gives it."""
    adapted = isinstance(step, _Adapter)
    text = _read_object(model := step.bigops_wraps if adapted else step)
    named = {**step.categories, **step.stored} if adapted else text.place_categories({})
    answers = text.answers(features, named)  # First, since it tells what to probe the model with.
    early = _is_estimator(model) and model.get_params().get("pred_early_stop")
    common.check_supported(["the option pred_early_stop"] if early else [])
    return answers


def from_object(
    model: Any,
    example: Any,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
    fallback: bool = True,
) -> Graph:
    """A Booster, or one of the estimators."""
    with common.name_model_in_errors(model):
        text = _read_object(model)
        # LightGBM puts an underscore for each space of a name.
        columns = {
            str(name).replace(" ", "_"): str(name) for name in getattr(example, "columns", ())
        }
        trained = text.names and [columns.get(name, name) for name in text.names]
        names, lists = feature_names or trained, text.stored_categories()
        shown = common.categories_in(example, names)
        given = common.by_position(categories, names, text.count)
        if len(shown) == len(lists) > 0:
            stored = dict(zip(shown, lists, strict=True))
        else:
            stored = text.place_categories(given)
        adapter = _Adapter(model, trained, text.count, text.find_classes(), given, stored)
    return sklearn.from_object(adapter, example, feature_names, fallback=fallback)


def from_path(
    path: Path,
    saved: common.SavedByMlflow | None = None,
    /,
    feature_names: Sequence[str] | None = None,
    categories: CategoryLists | None = None,
    ignore_keys: Collection[str] = (),
) -> Graph:
    """The model in a file, whose classes count from 0. With `saved`, it answers as in MLflow."""
    with common.name_model_in_errors(path):
        if saved:
            usual = saved.model_class in (None, "lightgbm.basic.Booster")
            common.check_supported([] if usual else [f"the class {saved.model_class}"])
            feature_names = feature_names or saved.choose_names(None)  # It goes by position.
        text = ModelText.parse(common.read_file(path).decode())
        common.check_keys(text.find_unknown_keys(), ignore_keys)
        inputs = common.inputs_for(text.names, text.count, feature_names)
        given = common.by_position(categories, feature_names or text.names, text.count)
        answers = text.answers(inputs.features, given | text.place_categories(given))
        return inputs.graph(common.predict_as_booster(answers) if saved else answers)
