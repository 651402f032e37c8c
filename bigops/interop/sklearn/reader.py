"""Finding each step's rule, and collecting everything that stops an import."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.interop.classical.answers import Answers, as_labels
from bigops.interop.classical.features import each
from bigops.interop.classical.inputs import Inputs
from bigops.interop.importers import comes_from
from bigops.interop.problems import FAILED, Problems
from bigops.interop.sklearn import (
    categories,
    imputers,
    models,
    preprocessing,
    text,
    trees,
    wrappers,
)
from bigops.interop.sklearn.columns import Columns, as_frame
from bigops.interop.sklearn.frames import Frame

UNKNOWN: Final = "unsupported step"
_BOOSTERS: Final = ("xgboost", "lightgbm", "catboost")
_METHODS: Final = {"transform", "predict", "predict_proba", "decision_function"}
_TRANSFORMERS: Final[dict[str, Callable[..., Frame]]] = {
    **preprocessing.RULES,
    **categories.RULES,
    **imputers.RULES,
    **text.RULES,
}
_PREDICTORS: Final[dict[str, Callable[..., Answers]]] = {**models.RULES, **trees.RULES}
_REGISTERED: Final[dict[type, Callable[[Any, Columns], Any]]] = {}


def register(kind: type, rule: Callable[[Any, Columns], Any]) -> None:
    """Teach ``bo.import_model`` a step of your own. It calls ``rule(step, columns)``.

    A transformer's rule returns `Columns`, a value, or a list or a dictionary of either. A
    predictor's returns a dictionary with ``prediction``, and perhaps ``probability`` and ``score``.

    >>> from bigops.interop.sklearn import register
    >>> class Ratio:
    ...     def transform(self, X):
    ...         return X[:, [0]] / X[:, [1]]
    >>> register(Ratio, Ratio.transform)
    """
    if not isinstance(kind, type) or not callable(rule):
        raise ModelError("register takes a class and a function of a step and its columns.")
    _REGISTERED[kind] = rule


@dataclass(frozen=True)
class StepReader:
    """Reads the step at `path`. What fails gives FAILED, and the steps after it are still tried."""

    problems: Problems = field(default_factory=Problems)
    path: tuple[str, ...] = ()

    def transform(self, name: Any, step: Any, frame: Any) -> Any:
        """The Frame that a transformer makes, or FAILED."""
        if step is None or (isinstance(step, str) and step == "passthrough"):
            return frame
        result = self._read(name, step, frame, predicts=False)
        if result is FAILED or result.names is not None:
            return result
        if _gives_dataframes(step):
            with suppress(AttributeError):  # A step inside it may not name its columns.
                return replace(result, names=list(step.get_feature_names_out()))
            return result
        if None in result.dtypes or not len(result):
            return result
        return replace(result, dtypes=[np.result_type(*set(result.dtypes))] * len(result))

    def predict(self, name: Any, step: Any, frame: Any) -> Any:
        """The Answers of a predictor, or FAILED."""
        return self._read(name, step, frame, predicts=True)

    def _read(self, name: Any, step: Any, frame: Any, predicts: bool) -> Any:
        inner = replace(self, path=self.path if name is None else (*self.path, str(name)))
        subject = type(step).__name__ + (f" at {'__'.join(inner.path)!r}" if inner.path else "")
        rule = inner._rule(step, predicts)
        if rule is None:
            self.problems.add(subject, UNKNOWN)
            return FAILED
        result = self.problems.attempt(subject, lambda: rule(step, _fitted_to(step, frame)))
        return FAILED if frame is FAILED else result

    def _rule(self, step: Any, predicts: bool) -> Callable[[Any, Any], Any] | None:
        plain = _PREDICTORS if predicts else _TRANSFORMERS
        nested = wrappers.PREDICTORS if predicts else wrappers.TRANSFORMERS
        for kind in type(step).__mro__:
            package, name = kind.__module__.partition(".")[0], kind.__name__
            if kind in _REGISTERED:
                return partial(_by_user, _REGISTERED[kind], predicts)
            if package in _BOOSTERS and predicts:
                return partial(_boosted, package)
            if package == "sklearn":
                if name in nested:
                    return partial(nested[name], self)
                return partial(_when_fitted, plain[name]) if name in plain else None
            if _METHODS & vars(kind).keys():  # A subclass that behaves in its own way.
                return None
        return None


def _when_fitted(rule: Callable[[Any, Frame], Any], step: Any, frame: Any) -> Any:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        if not hasattr(step, "vocabulary_"):
            check_is_fitted(step)
    except NotFittedError:
        raise ModelError("it is not fitted. Call fit first") from None
    return FAILED if frame is FAILED else rule(step, frame)


def _fitted_to(step: Any, frame: Any) -> Any:
    """The frame under the names that the step knows. After a failure, one like it."""
    names, count = getattr(step, "feature_names_in_", None), getattr(step, "n_features_in_", None)
    if frame is FAILED:
        if not count and not comes_from(step, "sklearn.feature_extraction"):
            return FAILED
        inputs = Inputs([f"x{i}" for i in range(count or 1)])
        frame = Frame(inputs.features, [None] * (count or 1), as_map=inputs.keyed)
    if names is not None and frame.names is not None and set(names) <= set(frame.names):
        places = {name: i for i, name in enumerate(frame.names)}
        return frame.take(places[name] for name in names)
    if count and count != len(frame):
        raise ModelError(f"it was fitted on {count} columns, but gets {len(frame)}")
    return frame if names is None else replace(frame, names=list(names))


def _gives_dataframes(step: Any) -> bool:
    from sklearn import get_config

    usual = get_config()["transform_output"]
    output = getattr(step, "_sklearn_output_config", {}).get("transform", usual)
    return output != "default" and hasattr(step, "get_feature_names_out")


def _by_user(rule: Callable[..., Any], predicts: bool, step: Any, frame: Any) -> Any:
    if frame is FAILED:
        return FAILED
    result = rule(step, Columns(frame))
    if not predicts:
        return as_frame(result)
    if not isinstance(result, Mapping) or "prediction" not in result:
        raise ModelError('its rule must return a dictionary such as {"prediction": value}')
    values = {key: v.number() if isinstance(v, Columns) else v for key, v in result.items()}
    classes = getattr(step, "classes_", None)
    return Answers(**values, classes=None if classes is None else as_labels(classes))


def _boosted(package: str, step: Any, frame: Any) -> Any:
    if frame is FAILED:
        return FAILED
    features = frame.features
    if frame.sparse and package == "xgboost":  # To it, what a sparse matrix leaves out is missing.
        features = each(features, "float32", lambda xp, x: xp.where(x == 0, np.nan, x))
    return pkgutil.resolve_name(f"bigops.interop.boosters.{package}:as_step")(step, list(features))
