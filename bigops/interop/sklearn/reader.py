"""Reading a model step by step: by its rule where that agrees, and else through its library."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.interop.classical.answers import Answers, as_labels
from bigops.interop.classical.features import Raw, each
from bigops.interop.classical.inputs import Inputs
from bigops.interop.importers import comes_from
from bigops.interop.problems import FAILED, NoFallbackError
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
from bigops.interop.sklearn.fallback import Fallback
from bigops.interop.sklearn.frames import Frame, NotFittedError
from bigops.interop.sklearn.routes import Route
from bigops.interop.sklearn.self_check import Checker

Rule = Callable[[Any, Frame], Any]

_BOOSTERS: Final = ("xgboost", "lightgbm", "catboost")
_MOST_SURVEYED: Final = 2000  # Columns behind a failure. More are hardly the table's own.
_TRANSFORMERS: Final[dict[str, Callable[..., Frame]]] = {
    **preprocessing.RULES,
    **categories.RULES,
    **imputers.RULES,
    **text.RULES,
}
_PREDICTORS: Final[dict[str, Callable[..., Answers]]] = {**models.RULES, **trees.RULES}
_REGISTERED: Final[dict[type, Callable[[Any, Columns], Any]]] = {}


def register(kind: type, rule: Callable[[Any, Columns], Any]) -> None:
    """Compile a step of your own, which otherwise runs in Python, by ``rule(step, columns)``.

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


@dataclass
class Survey:
    """What a reading without the library finds. It goes on after a failure, for the hints' sake.

    steps: each compiled step, with the route to it and its result.
    stacked: the groups of columns that a step makes one array of. "" is a computed one.
    """

    problems: dict[str, None] = field(default_factory=dict)
    steps: list[tuple[Any, Route | None, Any]] = field(default_factory=list)
    stacked: dict[tuple[str, ...], None] = field(default_factory=dict)


@dataclass(frozen=True)
class StepReader:
    """Reads the step at `path`.

    Without `library` it surveys, and what fails gives FAILED. With it, each step that has a route
    is checked, and falls back. A failure elsewhere is that of the step around it.
    """

    inputs: Inputs
    library: tuple[Checker, Fallback] | None = None
    survey: Survey = field(default_factory=Survey)
    path: tuple[str, ...] = ()

    def transform(self, name: Any, step: Any, frame: Any) -> Any:
        """The Frame that a transformer makes, or FAILED."""
        if step is None or (isinstance(step, str) and step == "passthrough"):
            return frame
        if (result := self._read(name, step, frame, predicts=False)) is FAILED:
            return FAILED
        return replace(result, route=frame.route and frame.route.then(step))

    def predict(self, name: Any, step: Any, frame: Any) -> Any:
        """The Answers of a predictor, or FAILED."""
        return self._read(name, step, frame, predicts=True)

    def _read(self, name: Any, step: Any, frame: Any, predicts: bool) -> Any:
        path = self.path if name is None else (*self.path, str(name))
        inner, route = replace(self, path=path), getattr(frame, "route", None)
        title = type(unwrap(step)).__name__ + (f" at {'__'.join(path)!r}" if path else "")
        try:
            rule, doubt = inner._find(unwrap(step), predicts)
            if rule is None or (doubt and self.library):
                raise ModelError(doubt)
            if doubt:  # Its base's rule still tells which rows to probe it with.
                self.survey.problems[f"{title}: {doubt}"] = None
            result = rule(step, self._fit_frame(step, frame))
            if result is FAILED:
                return FAILED
            result = result if predicts else _as_returned(step, result)
            if self.library and route:
                self.library[0].check(step, route, result)
            self.survey.steps.append((step, route, result))
            return FAILED if frame is FAILED or doubt else result
        except NoFallbackError:
            raise
        except Exception as error:  # A rule may trip on anything in a version that it never saw.
            said = str(error) if isinstance(error, ModelError) else repr(error)
            reason = said.strip().rstrip(".")[:500]
        if not self.library:
            self.survey.problems[f"{title}: {reason}"] = None
            return FAILED
        if not route:
            raise ModelError(f"{title}: {reason}")
        fallback = self.library[1]
        return (fallback.predict if predicts else fallback.transform)(title, reason, step, route)

    def _find(self, step: Any, predicts: bool) -> tuple[Rule | None, str]:
        """The rule of the step's nearest class that has one, and why it does not apply."""
        for kind in type(step).__mro__:
            if rule := self._rule_of(kind, predicts):
                if kind is not type(step):
                    return rule, f"it is a subclass of {kind.__name__}"
                own = getattr(step, "__dict__", ())
                methods = [n for n in own if _is_method(inspect.getattr_static(kind, n, None))]
                return rule, f"its {methods[0]} was replaced" if methods else ""
        return None, "bigops has no rule for it"

    def _rule_of(self, kind: type, predicts: bool) -> Rule | None:
        package, name = kind.__module__.partition(".")[0], kind.__name__
        plain = _PREDICTORS if predicts else _TRANSFORMERS
        nested = wrappers.PREDICTORS if predicts else wrappers.TRANSFORMERS
        if kind in _REGISTERED:
            return partial(_by_user, _REGISTERED[kind], predicts)
        if package in _BOOSTERS and predicts:
            return partial(_read_booster, package)
        if (package == "sklearn" and name in nested) or (package, name) == ("imblearn", "Pipeline"):
            return partial(self._read_parts, nested[name], name in wrappers.CHAINS)
        if package == "sklearn" and name in plain:
            return partial(self._read_plain, plain[name])
        return None

    def _read_parts(self, rule: Callable[..., Any], chain: bool, step: Any, frame: Any) -> Any:
        # Parts that fell back one by one would each run the steps before them again.
        if not chain and frame is not FAILED and frame.route and frame.route.steps:
            frame = replace(frame, route=None)
        return rule(self, step, frame)

    def _read_plain(self, rule: Rule, step: Any, frame: Any) -> Any:
        from sklearn import exceptions
        from sklearn.utils.validation import check_is_fitted

        try:
            if not hasattr(step, "vocabulary_"):
                check_is_fitted(step)
        except exceptions.NotFittedError:
            raise NotFittedError(step) from None
        if frame is FAILED:
            return FAILED
        names = (f.name if isinstance(f, Raw) else "" for f in frame.features)
        self.survey.stacked[tuple(dict.fromkeys(names))] = None
        return rule(step, frame)

    def _fit_frame(self, step: Any, frame: Any) -> Any:
        """The frame under the names that the step knows. After a failure, one like it."""
        names = getattr(step, "feature_names_in_", None)
        count = getattr(step, "n_features_in_", None)
        if frame is FAILED:
            if not count and not comes_from(step, "sklearn.feature_extraction"):
                return FAILED
            if (count or 0) > _MOST_SURVEYED:
                return FAILED
            # A column often keeps its name and its values through a step of the user's own.
            unnamed = [f"\0{i}" for i in range(count or 1)]
            inputs = Inputs(unnamed if names is None else names, hints=self.inputs.hints)
            frame = Frame(inputs.features, [None] * (count or 1), as_map=inputs.read_keys)
        if names is not None and frame.names is not None and set(names) <= set(frame.names):
            places = {name: i for i, name in enumerate(frame.names)}
            same = list(names) == list(frame.names)
            return frame if same else frame.take(places[name] for name in names)
        if count and count != len(frame):
            raise ModelError(f"it was fitted on {count} columns, but gets {len(frame)}")
        return frame if names is None else replace(frame, names=list(names))


def unwrap(step: Any) -> Any:
    """The library's own object, if `step` is an adapter that gives it scikit-learn's methods."""
    return getattr(step, "bigops_wraps", step)


def _is_method(attribute: Any) -> bool:
    return inspect.isfunction(attribute) or hasattr(attribute, "fn")  # That is `available_if`'s.


def _as_returned(step: Any, frame: Frame) -> Frame:
    """With a DataFrame's names, or with an array's one dtype."""
    if frame.names is not None:
        return frame
    if _gives_dataframes(step):
        with suppress(AttributeError):  # A step inside it may not name its columns.
            return replace(frame, names=list(step.get_feature_names_out()))
        return frame
    if None in frame.dtypes or not len(frame):
        return frame
    frame.note_rounding()
    return replace(frame, dtypes=[np.result_type(*set(frame.dtypes))] * len(frame))


def _gives_dataframes(step: Any) -> bool:
    if not hasattr(step, "set_output") or not hasattr(step, "get_feature_names_out"):
        return False
    from sklearn import get_config

    usual = get_config()["transform_output"]
    return getattr(step, "_sklearn_output_config", {}).get("transform", usual) != "default"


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


def _read_booster(package: str, step: Any, frame: Any) -> Any:
    if frame is FAILED:
        return FAILED
    features = frame.features
    if frame.sparse and package == "xgboost":  # To it, what a sparse matrix leaves out is missing.
        features = each(features, "float32", lambda xp, x: xp.where(x == 0, np.nan, x))
    return pkgutil.resolve_name(f"bigops.interop.boosters.{package}:as_step")(step, list(features))
