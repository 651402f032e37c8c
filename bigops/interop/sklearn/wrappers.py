"""The steps that hold other steps. Each reads all of them, even after one has failed."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.interop.classical import features as ft
from bigops.interop.classical.answers import (
    Answers,
    as_labels,
    best,
    classify,
    decide,
    shares,
    two_classes,
)
from bigops.interop.classical.encoders import interpolate
from bigops.interop.problems import FAILED
from bigops.interop.sklearn.columns import Columns, as_frame
from bigops.interop.sklearn.frames import Frame, NotFittedError, join_frames, rules_by_name
from bigops.interop.sklearn.preprocessing import in_place

if TYPE_CHECKING:
    from bigops.interop.sklearn.reader import StepReader

_SEARCHES: Final = "GridSearchCV RandomizedSearchCV HalvingGridSearchCV HalvingRandomSearchCV"


def _get_fitted(step: Any, name: str) -> Any:
    if not hasattr(step, name):
        raise NotFittedError(step)
    return getattr(step, name)


def _any_failed(results: Iterable[Any]) -> bool:
    return any(result is FAILED for result in results)


def _take(frame: Any, positions: Any) -> Any:
    return FAILED if frame is FAILED else frame.take(np.asarray(positions).tolist())


def _through(reader: StepReader, steps: Sequence[tuple[str, Any]], frame: Any) -> Any:
    for name, step in steps:
        if not hasattr(step, "fit_resample"):  # A sampler works in training alone.
            frame = reader.transform(name, step, frame)
    return frame


def _pipeline(reader: StepReader, step: Any, frame: Any) -> Any:
    *before, (name, last) = step.steps
    return reader.predict(name, last, _through(reader, before, frame))


def _side_by_side(step: Any, parts: dict[str, Any], sparse: bool | None = None) -> Any:
    if _any_failed(parts.values()):
        return FAILED
    for name, weight in (step.transformer_weights or {}).items():
        if name in parts:
            parts[name] = in_place(parts[name], parts[name].precision(), (operator.mul, weight))
    frames = list(parts.values())
    return join_frames(frames, any(frame.sparse for frame in frames) if sparse is None else sparse)


def _by_column(reader: StepReader, step: Any, frame: Any) -> Any:
    parts = {}
    for name, part, key in _get_fitted(step, "transformers_"):
        if part != "drop" and len(columns := step._transformer_to_input_indices[name]):
            own = _take(frame, columns)
            if own is not FAILED and frame.route:
                own = replace(own, route=frame.route.take(list(map(int, columns)), key))
            parts[name] = reader.transform(name, part, own)
    return _side_by_side(step, parts, step.sparse_output_)


def _union(reader: StepReader, step: Any, frame: Any) -> Any:
    listed = step.transformer_list
    return _side_by_side(step, {n: reader.transform(n, s, frame) for n, s in listed if s != "drop"})


def _inner(attribute: str, predicts: bool = True) -> Callable[..., Any]:
    def rule(reader: StepReader, step: Any, frame: Any) -> Any:
        return (reader.predict if predicts else reader.transform)(
            None, _get_fitted(step, attribute), frame
        )

    return rule


def _read_elimination(reader: StepReader, step: Any, frame: Any) -> Any:
    kept = np.flatnonzero(_get_fitted(step, "support_"))
    return reader.predict("estimator", step.estimator_, _take(frame, kept))


def _mean(values: Sequence[Value], weights: Any = None) -> Value:
    terms = [fn.cast(value, "float64") for value in values]
    if weights is not None:
        terms = [term * float(weight) for term, weight in zip(terms, weights, strict=True)]
    total: Value = functools.reduce(operator.add, terms)
    return total / (len(terms) if weights is None else float(np.sum(weights)))


def _members(reader: StepReader, step: Any, frame: Any) -> list[Any]:
    """The answers of the estimators that vote or are stacked."""
    found = _get_fitted(step, "named_estimators_").items()
    return [reader.predict(name, member, frame) for name, member in found if member != "drop"]


def _vote(reader: StepReader, step: Any, frame: Any) -> Any:
    if _any_failed(members := _members(reader, step, frame)):
        return FAILED
    weights = step._weights_not_none
    if not hasattr(step, "classes_"):
        score = _mean([member.prediction for member in members], weights)
        return Answers(score, score=score)
    if step.voting == "soft":
        return classify(step.classes_, _mean([m.probability for m in members], weights))
    ballots = [fn.one_hot(member.prediction, len(step.classes_)) for member in members]
    return Answers(best(step.classes_, _mean(ballots, weights)), classes=as_labels(step.classes_))


def _stack(reader: StepReader, step: Any, frame: Any) -> Any:
    members, stacked = _members(reader, step, frame), FAILED
    if not _any_failed(members):
        parts = []
        for member, method in zip(members, step.stack_method_, strict=True):
            value = {"predict_proba": member.probability, "predict": member.prediction}.get(
                method, member.score
            )
            pair = method == "predict_proba" and len(step.classes_) == 2
            parts.append(Frame.of(ft.elements(value[1] if pair else value), np.float64))
        through = step.passthrough
        stacked = join_frames([*parts, frame] if through else parts, through and frame.sparse)
    final = reader.predict("final_estimator", step.final_estimator_, stacked)
    if final is FAILED or not hasattr(step, "classes_"):
        return final
    labels = as_labels(step.classes_)
    return replace(
        final, prediction=fn.take(labels, final.prediction.astype("int64")), classes=labels
    )


def _response(estimator: Any, answers: Answers, by_score: bool) -> Value:
    """Its scores or else its probabilities: of two classes, only the second's."""
    found = answers.score if by_score else answers.probability
    assert found is not None
    pair = not by_score and len(estimator.classes_) == 2
    return fn.cast(found[1] if pair else found, "float64")


def _calibrated_score(calibrator: Any, x: Value) -> Value:
    if hasattr(calibrator, "X_thresholds_"):
        return interpolate(x, calibrator.X_thresholds_, calibrator.y_thresholds_)
    return fn.sigmoid(-(float(calibrator.a_) * x + float(calibrator.b_)))


def _calibrated_fold(fold: Any, answers: Answers) -> Value:
    from sklearn import calibration

    # Since version 1.10 probabilities come before scores, and most calibrators get their logits.
    logits = hasattr(calibration, "_get_calibration_logits")
    by_score = hasattr(fold.estimator, "decision_function")
    by_score &= not (logits and hasattr(fold.estimator, "predict_proba"))
    x = _response(fold.estimator, answers, by_score)
    if logits and not by_score and fold.method != "isotonic":
        assert answers.probability is not None
        least = float(np.finfo(answers.probability.dtype).eps)
        x = fn.clip(x, least, 1 - least)
        if fold.method == "temperature":
            x, by_score = fn.log(x if x.ndim else two_classes(x)), True
        else:
            x = fn.log(x / (1 - x))
    if fold.method == "temperature":
        if not x.ndim:
            x = fn.stack([-x, x]) if by_score else two_classes(x)
        return fn.softmax(float(fold.calibrators[0].beta_) * (x if by_score else fn.log(x + 1e-12)))
    if not x.ndim:
        return two_classes(_calibrated_score(fold.calibrators[0], x))
    # A fold may have lacked a class.
    chances = [fn.asarray(0.0)] * len(fold.classes)
    for i, place in enumerate(np.searchsorted(fold.classes, fold.estimator.classes_).tolist()):
        chances[place] = _calibrated_score(fold.calibrators[i], x[i])
    return shares(fn.stack(chances))


def _calibrate(reader: StepReader, step: Any, frame: Any) -> Any:
    folds = _get_fitted(step, "calibrated_classifiers_")
    found = [reader.predict("estimator", fold.estimator, frame) for fold in folds]
    if _any_failed(found):
        return FAILED
    return classify(step.classes_, _mean(list(map(_calibrated_fold, folds, found))))


def _read_threshold(reader: StepReader, step: Any, frame: Any) -> Any:
    estimator = getattr(step, "estimator_", step.estimator)
    if (answers := reader.predict("estimator", estimator, frame)) is FAILED:
        return FAILED
    method, labels = step.response_method, as_labels(estimator.classes_)
    by_score = method == "decision_function" or not hasattr(estimator, "predict_proba")
    threshold = getattr(step, "best_threshold_", None)
    if threshold is None:
        threshold = (0 if by_score else 0.5) if step.threshold == "auto" else step.threshold
    scorer = getattr(step, "_curve_scorer", None)
    positive = scorer._get_pos_label() if scorer else step.pos_label
    x = _response(estimator, answers, by_score)
    if positive is not None and positive == labels[0]:
        x, labels = -x if by_score else answers.probability[0].astype("float64"), labels[::-1]
    return replace(answers, prediction=fn.take(labels, (x >= float(threshold)).astype("int64")))


def _read_bagging(reader: StepReader, step: Any, frame: Any) -> Any:
    members = list(zip(_get_fitted(step, "estimators_"), step.estimators_features_, strict=True))
    found = [reader.predict("estimator", one, _take(frame, columns)) for one, columns in members]
    if _any_failed(found):
        return FAILED
    if not hasattr(step, "classes_"):
        score = _mean([answers.prediction for answers in found])
        return Answers(score, score=score)
    every = np.eye(len(step.classes_))
    scores = [one.score for one in found] if hasattr(step, "decision_function") else None
    ballots = [
        fn.one_hot(answers.prediction, len(every))
        if answers.probability is None
        else answers.probability.astype("float64") @ every[one.classes_]
        for answers, (one, _) in zip(found, members, strict=True)
    ]
    return classify(step.classes_, _mean(ballots), _mean(scores) if scores else None)


def _each(reader: StepReader, step: Any, frame: Any) -> list[Any]:
    return [reader.predict("estimator", one, frame) for one in _get_fitted(step, "estimators_")]


def _adaptive(reader: StepReader, step: Any, frame: Any) -> Any:
    if getattr(step, "algorithm", None) == "SAMME.R":
        raise ModelError("algorithm='SAMME.R' is not supported, only 'SAMME'")
    if _any_failed(found := _each(reader, step, frame)):
        return FAILED
    labels, weights = as_labels(step.classes_), step.estimator_weights_[: len(found)]
    others = len(labels) - 1
    ballots = [fn.where(answers.prediction == labels, 1.0, -1 / others) for answers in found]
    score = _mean(ballots, weights)
    if others == 1:
        return decide(labels, score[1] - score[0], fn.softmax(score))
    return decide(labels, score, fn.softmax(score / others))


def _one_against_the_rest(reader: StepReader, step: Any, frame: Any) -> Any:
    if _any_failed(found := _each(reader, step, frame)):
        return FAILED
    if step.multilabel_:
        raise ModelError("several labels for a row are not supported")
    labels, first = as_labels(step.classes_), step.estimators_[0]
    by_score = hasattr(first, "decision_function")
    scores = fn.stack([_response(first, answers, by_score) for answers in found])
    probability = None
    if hasattr(first, "predict_proba"):
        chances = fn.stack([_response(first, answers, False) for answers in found])
        probability = shares(chances) if len(found) > 1 else two_classes(chances[0])
    if len(found) == 1:
        margin = scores[0] if by_score else scores[0] - 0.5
        return Answers(best(labels, margin), probability, scores[0], labels)
    return Answers(best(labels, scores), probability, scores, labels)


def _several_targets(reader: StepReader, step: Any, frame: Any) -> Any:
    if _any_failed(found := _each(reader, step, frame)):
        return FAILED
    score = fn.stack([answers.prediction.astype("float64") for answers in found])
    return Answers(score, score=score)


def _transformed_target(reader: StepReader, step: Any, frame: Any) -> Any:
    if (answers := reader.predict("regressor", _get_fitted(step, "regressor_"), frame)) is FAILED:
        return FAILED
    y, transformer = Columns(as_frame(answers.prediction.astype("float64"))), step.transformer_
    if (kind := type(transformer).__name__) == "FunctionTransformer":
        if not isinstance(undo := transformer.inverse_func or np.positive, np.ufunc):
            raise ModelError("its inverse_func is a Python function")
        y = undo(y, **(transformer.inv_kw_args or {}))
    elif kind in ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"):
        zero, one = transformer.inverse_transform(np.outer([0, 1.0], np.ones(y.shape[1] or 0)))
        y = y * (one - zero) + zero
    else:
        raise ModelError(f"transformer={kind} is not supported, only a function or a scaler")
    prediction = y.number()
    return replace(answers, prediction=prediction[0] if step._training_dim == 1 else prediction)


# The steps whose parts run one after another.
CHAINS: Final = ("Pipeline", "FrozenEstimator", *_SEARCHES.split())
TRANSFORMERS: Final[dict[str, Callable[..., Any]]] = {
    "Pipeline": lambda reader, step, frame: _through(reader, step.steps, frame),
    "ColumnTransformer": _by_column,
    "FeatureUnion": _union,
    "FrozenEstimator": _inner("estimator", predicts=False),
    **rules_by_name(_SEARCHES, _inner("best_estimator_", predicts=False)),
}
PREDICTORS: Final[dict[str, Callable[..., Any]]] = {
    "Pipeline": _pipeline,
    "FrozenEstimator": _inner("estimator"),
    "RANSACRegressor": _inner("estimator_"),
    **rules_by_name(_SEARCHES, _inner("best_estimator_")),
    **rules_by_name("RFE RFECV", _read_elimination),
    **rules_by_name("VotingClassifier VotingRegressor", _vote),
    **rules_by_name("StackingClassifier StackingRegressor", _stack),
    **rules_by_name("BaggingClassifier BaggingRegressor", _read_bagging),
    **rules_by_name("FixedThresholdClassifier TunedThresholdClassifierCV", _read_threshold),
    "AdaBoostClassifier": _adaptive,
    "CalibratedClassifierCV": _calibrate,
    "OneVsRestClassifier": _one_against_the_rest,
    "MultiOutputRegressor": _several_targets,
    "TransformedTargetRegressor": _transformed_target,
}
