"""The steps that take numbers and give numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.interop.classical import features as ft
from bigops.interop.classical.encoders import interpolate
from bigops.interop.classical.linear import linear, monomials, squared_distances
from bigops.interop.classical.terms import normalise_features
from bigops.interop.sklearn.columns import Columns, as_frame
from bigops.interop.sklearn.frames import Frame, dense, rules_by_name

NORMS: Final = {"l1": 1, "l2": 2, "max": math.inf}
_TAIL: Final = 1e-7  # Of QuantileTransformer's normal distribution, which is cut off there.
# Each operator with a constant, as a factor and an offset.
_AS_AFFINE: Final[dict[Any, Callable[[Any], tuple[Any, Any]]]] = {
    operator.add: lambda c: (1, c),
    operator.sub: lambda c: (1, -c),
    operator.mul: lambda c: (c, 0),
    operator.truediv: lambda c: (1 / c, 0),
}


def in_place(frame: Frame, dtype: str, *operations: tuple[Any, Any]) -> Frame:
    """Such as ``X -= constants`` on an array of `dtype`, rounded as NumPy rounds it."""
    features = frame.features
    for operation, constants in operations:
        if constants is None:
            continue
        if operation is operator.truediv and frame.sparse:
            operation, constants = operator.mul, 1 / constants
        wide = np.result_type(dtype, constants).name
        factor, offset = _AS_AFFINE[operation](np.asarray(constants, np.float64))

        def formula(library: Any, x: Any, constant: Any, operation: Any = operation) -> Any:
            return operation(x, constant)

        features = ft.scale_features(features, wide, formula, factor, offset, constants)
        if wide != dtype:
            features = ft.scale_features(features, dtype, lambda library, x: x, 1, 0)
    return Frame.of(features, dtype, frame.sparse)


def note_typical(frame: Frame, values: Any) -> None:
    for feature, own in zip(frame.features, values, strict=True):
        ft.note(feature, "typical", own)


def _map_features(frame: Frame, dtype: str, formula: ft.Formula, *parameters: Any) -> Frame:
    return Frame.of(ft.each(frame.features, dtype, formula, *parameters), dtype, frame.sparse)


def _clip_features(frame: Frame, low: float, high: float) -> Frame:
    return _map_features(frame, frame.precision(), lambda xp, x, a, b: xp.clip(x, a, b), low, high)


def _standard(step: Any, frame: Frame) -> Frame:
    dtype = frame.precision()
    if step.mean_ is not None:
        spread = np.outer(1 if step.scale_ is None else step.scale_, [-2, 0, 2])
        note_typical(frame, step.mean_[:, None] + spread)
    mean = step.mean_.astype(dtype) if step.with_mean else None
    scale = step.scale_.astype("float64" if frame.sparse else dtype) if step.with_std else None
    return in_place(frame, dtype, (operator.sub, mean), (operator.truediv, scale))


def _min_max(step: Any, frame: Frame) -> Frame:
    dtype = frame.precision()
    note_typical(frame, np.stack([step.data_min_, step.data_max_], 1))
    result = in_place(frame, dtype, (operator.mul, step.scale_), (operator.add, step.min_))
    return _clip_features(result, *step.feature_range) if step.clip else result


def _max_abs(step: Any, frame: Frame) -> Frame:
    result = in_place(frame, frame.precision(), (operator.truediv, step.scale_))
    return _clip_features(result, -1, 1) if getattr(step, "clip", False) else result


def _robust(step: Any, frame: Frame) -> Frame:
    dtype = frame.precision()
    return in_place(frame, dtype, (operator.sub, step.center_), (operator.truediv, step.scale_))


def _binarise(step: Any, frame: Frame) -> Frame:
    def formula(xp: Any, x: Any, threshold: Any) -> Any:
        return xp.where(xp.isnan(x), x, (x > threshold).astype(x.dtype))

    return _map_features(frame, frame.precision(), formula, step.threshold)


def _normalise(step: Any, frame: Frame) -> Frame:
    dtype = frame.precision()
    return Frame.of(
        normalise_features(frame.features, NORMS[step.norm], dtype), dtype, frame.sparse
    )


def _box_cox(xp: Any, logarithm: Any, power: Any) -> Any:
    flat = np.abs(power) < 1e-15
    curved = xp.expm1(power * logarithm) / np.where(flat, 1, power).astype(power.dtype)
    return xp.where(flat, logarithm, curved)


def _power(step: Any, frame: Frame) -> Frame:
    def formula(xp: Any, x: Any, power: Any) -> Any:
        if step.method == "box-cox":
            return xp.where(x > 0, _box_cox(xp, xp.log(x), power), np.nan)
        size, mirrored = xp.log1p(abs(x)), np.asarray(2 - power, power.dtype)
        return xp.where(x >= 0, _box_cox(xp, size, power), -_box_cox(xp, size, mirrored))

    result = _map_features(frame, frame.precision(), formula, step.lambdas_)
    return _standard(step._scaler, result) if step.standardize else result


def _normal_quantile(p: Value) -> Value:
    least = _TAIL - float(np.spacing(1))
    inside = fn.clip(p, least, 1 - least)
    tail = fn.minimum(inside, 1 - inside)
    t = fn.sqrt(-2 * fn.log(tail))
    # Hastings' estimate, then Newton's method.
    z = t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))
    for _ in range(3):
        z += (fn.erfc(z / math.sqrt(2)) / 2 - tail) * fn.exp(z * z / 2) * math.sqrt(2 * math.pi)
    return fn.where(p == 0.5, 0, fn.where(p < 0.5, -z, z))


def _quantiles(step: Any, frame: Frame) -> Frame:
    if frame.sparse:
        raise ModelError("it is not supported on a sparse matrix")
    normal, ranks, dtype = step.output_distribution == "normal", step.references_, frame.precision()
    note_typical(frame, step.quantiles_.T)
    results = []
    for feature, marks in zip(frame.features, step.quantiles_.T.astype(np.float64), strict=True):
        x = ft.number(feature, "float64")
        # From both sides, so that a repeated quantile gives the middle of its ranks.
        p = (interpolate(x, marks, ranks) - interpolate(-x, -marks[::-1], -ranks[::-1])) / 2
        low = x - _TAIL < marks[0] if normal else x == marks[0]
        high = x + _TAIL > marks[-1] if normal else x == marks[-1]
        p = fn.where(low, 0, fn.where(high, 1, p))
        results.append(ft.Computed(fn.cast(_normal_quantile(p) if normal else p, dtype)))
    return Frame.of(results, dtype)


def _polynomial(step: Any, frame: Frame) -> Frame:
    dtype = frame.precision()
    x = ft.require_features(frame.features, ft.vector(frame.features, dtype))
    return Frame.of(ft.elements(monomials(x, step.powers_)), dtype, frame.sparse)


def _select(step: Any, frame: Frame) -> Frame:
    return replace(frame.take(step.get_support(indices=True).tolist()), names=None)


def _project(step: Any, frame: Frame) -> Frame:
    weights = dense(step.components_).T.astype(np.float64)
    if getattr(step, "whiten", False):
        spread = np.sqrt(step.explained_variance_)
        weights = weights / np.maximum(spread, np.finfo(spread.dtype).eps)
    bias = -step.mean_ @ weights if hasattr(step, "mean_") else 0
    projected = ft.complete(linear(frame.features, weights, bias))
    return Frame.of(ft.elements(projected), frame.precision())


def _distances(step: Any, frame: Frame) -> Frame:
    x = ft.require_features(frame.features, ft.vector(frame.features, "float64"))
    squares = squared_distances(x, step.cluster_centers_.astype(np.float64))
    return Frame.of(ft.elements(fn.sqrt(fn.maximum(squares, 0))), frame.precision())


def _function(step: Any, frame: Frame) -> Frame:
    if step.func is None:
        return frame
    if isinstance(step.func, type) and step.func.__module__.startswith("scipy.sparse"):
        return replace(frame, names=None, sparse=True)
    if not isinstance(step.func, np.ufunc) or step.kw_args:
        raise ModelError(f"it calls the function {getattr(step.func, '__name__', step.func)}")
    if step.func in (np.square, np.reciprocal):
        raise ModelError(f"numpy.{step.func.__name__} gives a column of integers other answers")
    return as_frame(step.func(Columns(frame)))


_SELECTORS: Final = (
    "VarianceThreshold SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe "
    "GenericUnivariateSelect SelectFromModel SequentialFeatureSelector RFE RFECV"
)
RULES: Final[dict[str, Callable[[Any, Frame], Frame]]] = {
    "StandardScaler": _standard,
    "MinMaxScaler": _min_max,
    "MaxAbsScaler": _max_abs,
    "RobustScaler": _robust,
    "Binarizer": _binarise,
    "Normalizer": _normalise,
    "PowerTransformer": _power,
    "QuantileTransformer": _quantiles,
    "PolynomialFeatures": _polynomial,
    "FunctionTransformer": _function,
    **rules_by_name(_SELECTORS, _select),
    **rules_by_name("PCA IncrementalPCA TruncatedSVD GaussianRandomProjection", _project),
    **rules_by_name("KMeans MiniBatchKMeans", _distances),
}
