"""The imputers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.interop.classical import features as ft
from bigops.interop.sklearn.frames import Frame, join_frames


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
    return Frame.of(flags, bool, frame.sparse if step.sparse == "auto" else step.sparse)


def _with_indicators(step: Any, filled: Sequence[ft.Feature], dtype: Any, frame: Frame) -> Frame:
    result = Frame.of(filled, dtype, frame.sparse)
    if not step.add_indicator:
        return result
    return join_frames([result, _indicate(step.indicator_, frame)], frame.sparse)


def _simple(step: Any, frame: Frame) -> Frame:
    fills, dtype = step.statistics_.tolist(), frame.precision()
    if not ft.is_missing(sought := step.missing_values):
        for feature in frame.features:
            ft.note(feature, "categories" if isinstance(sought, str) else "typical", [sought])
    kept = [
        i for i, fill in enumerate(fills) if step.keep_empty_features or not ft.is_missing(fill)
    ]
    columns = frame.take(kept).features
    filled = ft.impute_features(columns, dtype, [fills[i] for i in kept], step.missing_values)
    typed = replace(
        frame, dtypes=[np.dtype(object if isinstance(f, str) else dtype) for f in fills]
    )
    return _with_indicators(step, filled, object if step._fit_dtype.kind == "O" else dtype, typed)


RULES: Final[dict[str, Callable[[Any, Frame], Frame]]] = {
    "SimpleImputer": _simple,
    "MissingIndicator": _indicate,
}
