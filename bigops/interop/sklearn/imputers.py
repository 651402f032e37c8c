"""The imputers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.interop.classical import features as ft
from bigops.interop.problems import FAILED
from bigops.interop.sklearn.frames import Frame, joined, require

if TYPE_CHECKING:
    from bigops.interop.sklearn.reader import StepReader


def _absent(step: Any, x: Value) -> Value:
    sought = step.missing_values
    absent: Value = fn.isnan(x) if ft.is_missing(sought) else x == float(sought)
    return absent


def _indicate(step: Any, frame: Frame) -> Frame:
    sought, flags = step.missing_values, []
    for i in step.features_.tolist():
        feature, kind = frame.features[i], frame.dtypes[i]
        if isinstance(sought, str):
            flag = fn.fill_null(ft.text(feature) == sought, False)
        elif ft.is_text(feature) or (kind is not None and kind.kind == "O"):
            flag = fn.is_null(ft.text(feature))
        else:
            flag = _absent(step, ft.number(feature, frame.precision()))
        flags.append(ft.Computed(flag))
    return Frame.of(flags, bool)


def _with_indicators(step: Any, filled: Sequence[ft.Feature], dtype: Any, frame: Frame) -> Frame:
    result = Frame.of(filled, dtype, frame.sparse)
    if not step.add_indicator:
        return result
    return joined([result, _indicate(step.indicator_, frame)], frame.sparse)


def _simple(step: Any, frame: Frame) -> Frame:
    fills, dtype = step.statistics_.tolist(), frame.precision()
    kept = [
        i for i, fill in enumerate(fills) if step.keep_empty_features or not ft.is_missing(fill)
    ]
    columns = frame.take(kept).features
    filled = ft.imputed(columns, dtype, [fills[i] for i in kept], step.missing_values)
    typed = replace(
        frame, dtypes=[np.dtype(object if isinstance(f, str) else dtype) for f in fills]
    )
    return _with_indicators(step, filled, object if step._fit_dtype.kind == "O" else dtype, typed)


def _neighbours(step: Any, frame: Frame) -> Frame:
    require(step, metric=["nan_euclidean"], weights=["uniform", "distance"])
    seen, dtype = ~step._mask_fit_X, frame.precision()
    known = np.where(seen, step._fit_X, 0).astype(np.float64)
    x = ft.vector(frame.features, "float64")
    absent = _absent(step, x)
    tables = [fn.asarray(t.T.astype(np.float64)) for t in (seen, known, np.square(known))]

    def from_donors(column: int) -> Value:
        own, present = fn.where(absent, 0, x), (~absent).astype("float64")
        squares = (own * own) @ tables[0] - 2 * (own @ tables[1]) + present @ tables[2]
        shared = present @ tables[0]
        # A row is no donor if it lacks the column, or shares no other.
        usable = (shared > 0) & (tables[0][column] > 0)
        distance = fn.where(usable, fn.sqrt(fn.maximum(squares, 0) / shared), np.inf)
        nearest = fn.argsort(distance)[: step.n_neighbors]
        near = fn.take(distance, nearest)
        weight = (near < np.inf).astype("float64")
        if step.weights == "distance":
            weight = fn.where(near[0] == 0, (near == 0).astype("float64"), 1 / near)
        mean = fn.sum(weight * fn.take(tables[1][column], nearest)) / fn.sum(weight)
        return fn.where(near[0] < np.inf, mean, known[seen[:, column], column].mean())

    filled = []
    for i, valid in enumerate(step._valid_mask.tolist()):
        if valid:
            y = fn.cond(absent[i], partial(from_donors, i), partial(fn.take, x, i))
            filled.append(ft.Computed(y.astype(dtype)))
        elif step.keep_empty_features:
            filled.append(ft.Computed(fn.asarray(0, dtype)))
    return _with_indicators(step, filled, dtype, frame)


def iterative(reader: StepReader, step: Any, frame: Any) -> Any:
    """Each estimator in turn predicts one column's missing values from the others."""
    require(step, sample_posterior=[False])
    if (start := reader.transform("initial_imputer", step.initial_imputer_, frame)) is FAILED:
        return FAILED
    dtype, empty, features = start.precision(), step._is_empty_feature, list(start.features)
    kept = np.arange(len(frame)) if step.keep_empty_features else np.flatnonzero(~empty)
    for i, others, estimator in step.imputation_sequence_:
        if empty[kept[i]]:
            continue
        answers = reader.predict("estimator", estimator, Frame.of(features, dtype).take(others))
        if answers is FAILED:
            return FAILED
        guess = ft.unguarded(answers.prediction).astype("float64")
        guess = fn.clip(guess, float(step._min_value[i]), float(step._max_value[i]))
        x = ft.number(frame.features[kept[i]], dtype)
        features[i] = ft.Computed(fn.where(_absent(step, x), guess.astype(dtype), x))
    return _with_indicators(step, features, dtype, frame)


RULES: Final[dict[str, Callable[[Any, Frame], Frame]]] = {
    "SimpleImputer": _simple,
    "KNNImputer": _neighbours,
    "MissingIndicator": _indicate,
}
