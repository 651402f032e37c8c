"""Linear models, support-vector machines, networks, naive Bayes and k-means."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.interop.classical import features as ft
from bigops.interop.classical import svm
from bigops.interop.classical.answers import (
    Answers,
    as_labels,
    best,
    classify,
    decide,
    logistic,
    shares,
    two_classes,
)
from bigops.interop.classical.linear import affine, linear
from bigops.interop.sklearn.frames import Frame, dense, require, rules_by_name

_LINKS: Final[dict[str, Callable[[Value], Value]]] = {
    "IdentityLink": lambda score: score,
    "LogLink": fn.exp,
    "LogitLink": logistic,
    "HalfLogitLink": lambda score: logistic(2 * score),
    "MultinomialLogit": logistic,
}
_ACTIVATIONS: Final[dict[str, Callable[[Value], Value]]] = {
    "identity": lambda x: x,
    "logistic": fn.sigmoid,
    "tanh": fn.tanh,
    "relu": fn.relu,
    "exp": fn.exp,
}


def apply_link(loss: Any, score: Value) -> Value:
    """The mean, or the probabilities, that a raw score stands for under one of the losses."""
    if (name := type(loss.link).__name__) not in _LINKS:
        raise ModelError(f"the link {name} is not supported")
    return _LINKS[name](score)


def _score(step: Any, frame: Frame, lone: bool = False) -> Value:
    """With `lone`, a single row of coefficients gives a scalar."""
    weights = dense(step.coef_).T
    if lone and weights.shape[1:] == (1,):
        weights = weights[:, 0]
    bias = np.reshape(step.intercept_, () if weights.ndim == 1 else -1)
    return ft.complete(linear(frame.features, weights, bias))


def _regressor(step: Any, frame: Frame) -> Answers:
    score = _score(step, frame, lone=hasattr(step.coef_, "toarray"))
    return Answers(score, score=score)


def _read_generalised_linear(step: Any, frame: Frame) -> Answers:
    score = _score(step, frame)
    return Answers(apply_link(step._base_loss, score), score=score)


def _single_label(step: Any) -> None:
    binariser = getattr(step, "_label_binarizer", None)
    if binariser is not None and binariser.y_type_.startswith("multilabel"):
        raise ModelError("several labels for a row are not supported")


def _margins(step: Any, frame: Frame) -> Answers:
    _single_label(step)
    return decide(step.classes_, _score(step, frame, lone=True))


def _each_against_the_rest(chances: Value) -> Value:
    return shares(chances) if chances.ndim else two_classes(chances)


def _logistic(step: Any, frame: Frame) -> Answers:
    score, manner = _score(step, frame, lone=True), getattr(step, "multi_class", None)
    if manner == "ovr" or getattr(step, "solver", None) == "liblinear":
        return decide(step.classes_, score, _each_against_the_rest(fn.sigmoid(score)))
    doubled = manner == "multinomial" and not score.ndim
    return decide(step.classes_, score, logistic(2 * score if doubled else score))


def _stochastic(step: Any, frame: Frame) -> Answers:
    score = _score(step, frame, lone=True)
    if step.loss not in ("log_loss", "modified_huber"):
        return decide(step.classes_, score)
    chances = fn.sigmoid(score) if step.loss == "log_loss" else (fn.clip(score, -1, 1) + 1) / 2
    return decide(step.classes_, score, _each_against_the_rest(chances))


def _decisions(step: Any, frame: Frame, weights: Any) -> Value:
    require(step, kernel=["linear", "poly", "rbf", "sigmoid"])
    vectors = dense(step.support_vectors_).astype(np.float64)
    bias = step._intercept_.reshape(weights.shape[1:])
    if step.kernel == "linear":
        return ft.complete(linear(frame.features, vectors.T @ weights, bias))
    x, kernel = ft.vector(frame.features, "float64"), svm.KERNELS[step.kernel.upper()]
    similar = kernel(x, vectors, float(step._gamma), float(step.coef0), int(step.degree))
    return ft.complete(affine(similar, weights, bias))


def _svr(step: Any, frame: Frame) -> Answers:
    score = _decisions(step, frame, dense(step._dual_coef_)[0])
    return Answers(score, score=score)


def _one_class(step: Any, frame: Frame) -> Answers:
    score = _decisions(step, frame, dense(step._dual_coef_)[0])
    return Answers(best([-1, 1], score), score=score)


def _svc(step: Any, frame: Frame) -> Answers:
    count, labels = len(step.classes_), as_labels(step.classes_)
    pairs = _decisions(step, frame, svm.pair_weights(dense(step._dual_coef_), step._n_support))
    ranking, score = svm.votes(pairs > 0, count), -pairs[0] if count == 2 else pairs
    if count > 2 and step.decision_function_shape == "ovr":
        confidence = pairs @ svm.pair_signs(count)
        score = svm.votes(pairs >= 0, count).astype("float64")
        score += confidence / (3 * (fn.abs(confidence) + 1))
        ranking = score if step.break_ties else ranking
    probability = None
    if hasattr(step, "predict_proba"):
        probability = svm.couple_pairs(pairs[None], step._probA, step._probB, count)[0]
    return Answers(best(labels, ranking), probability, score, labels)


def _network(step: Any, frame: Frame) -> Value:
    x = linear(frame.features, step.coefs_[0], step.intercepts_[0]).astype(step.coefs_[0].dtype)
    for weights, bias in zip(step.coefs_[1:], step.intercepts_[1:], strict=True):
        x = affine(_ACTIVATIONS[step.activation](x), weights, bias)
    return ft.complete(x[0] if step.n_outputs_ == 1 else x)


def _network_classifier(step: Any, frame: Frame) -> Answers:
    _single_label(step)
    score = _network(step, frame)
    return decide(step.classes_, score, logistic(score))


def _network_regressor(step: Any, frame: Frame) -> Answers:
    score = _network(step, frame)
    return Answers(_ACTIVATIONS[step.out_activation_](score), score=score)


def _bayes(step: Any, likelihoods: Value) -> Answers:
    score = ft.complete(likelihoods)
    return decide(step.classes_, score, fn.softmax(score))


def _multinomial(step: Any, frame: Frame) -> Answers:
    return _bayes(step, linear(frame.features, step.feature_log_prob_.T, step.class_log_prior_))


def _complement(step: Any, frame: Frame) -> Answers:
    return _bayes(step, linear(frame.features, step.feature_log_prob_.T))


def _gaussian(step: Any, frame: Frame) -> Answers:
    x, variance = ft.vector(frame.features, "float64"), step.var_.astype(np.float64)
    bias = np.log(step.class_prior_) - np.log(2 * np.pi * variance).sum(1) / 2
    return _bayes(step, bias - fn.sum(fn.square(x - step.theta_.astype(float)) / variance, -1) / 2)


def _k_means(step: Any, frame: Frame) -> Answers:
    centres = step.cluster_centers_.astype(np.float64)
    # A row's own length is the same for every centre, so the nearest is found by a linear map.
    nearness = linear(frame.features, 2 * centres.T, -np.square(centres).sum(1))
    return Answers(fn.argmax(ft.complete(nearness), -1))


def _constant_classifier(step: Any, frame: Frame) -> Answers:
    require(step, strategy=["prior", "most_frequent", "constant"])
    return classify(step.classes_, fn.asarray(step.predict_proba([[0]])[0].astype(np.float64)))


RULES: Final[dict[str, Callable[[Any, Frame], Answers]]] = {
    **rules_by_name(
        "LinearRegression Ridge RidgeCV Lasso LassoCV ElasticNet ElasticNetCV Lars LarsCV "
        "LassoLars LassoLarsCV LassoLarsIC MultiTaskLasso MultiTaskLassoCV MultiTaskElasticNet "
        "MultiTaskElasticNetCV OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV BayesianRidge "
        "ARDRegression HuberRegressor QuantileRegressor TheilSenRegressor SGDRegressor "
        "PassiveAggressiveRegressor LinearSVR",
        _regressor,
    ),
    **rules_by_name("PoissonRegressor GammaRegressor TweedieRegressor", _read_generalised_linear),
    **rules_by_name(
        "RidgeClassifier RidgeClassifierCV LinearSVC Perceptron PassiveAggressiveClassifier",
        _margins,
    ),
    **rules_by_name(
        "LogisticRegression LogisticRegressionCV LinearDiscriminantAnalysis", _logistic
    ),
    "SGDClassifier": _stochastic,
    **rules_by_name("SVC NuSVC", _svc),
    **rules_by_name("SVR NuSVR", _svr),
    "OneClassSVM": _one_class,
    "MLPClassifier": _network_classifier,
    "MLPRegressor": _network_regressor,
    "MultinomialNB": _multinomial,
    "ComplementNB": _complement,
    "GaussianNB": _gaussian,
    **rules_by_name("KMeans MiniBatchKMeans", _k_means),
    "DummyClassifier": _constant_classifier,
}
