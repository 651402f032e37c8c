"""The encoders, and the discretiser."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final

import numpy as np

from bigops.core.types import Array
from bigops.interop.classical import features as ft
from bigops.interop.classical.encoders import (
    UNSEEN,
    categorise,
    count_up_to,
    indicators,
    label_of,
    refuse_cases,
)
from bigops.interop.sklearn.frames import Frame


def _codes(step: Any, frame: Frame) -> Iterator[tuple[ft.CaseIndex, Array]]:
    """Each column's code, and each case's position among its categories."""
    for feature, categories in zip(frame.features, step.categories_, strict=True):
        code, places = categorise(feature, categories)
        if getattr(step, "handle_unknown", None) == "error":
            message = (
                f"{label_of(feature)} is missing, or has a category that the {type(step).__name__} "
                'has never seen. It was fitted with handle_unknown="error".'
            )
            code = refuse_cases(code, places == UNSEEN, message)
        yield code, places


def _groups(step: Any, column: int) -> Array | None:
    """Each category's number, once the infrequent ones are merged into the last."""
    return step._default_to_infrequent_mappings[column] if step._infrequent_enabled else None


def _one_hot(step: Any, frame: Frame) -> Frame:
    features: list[ft.Feature] = []
    for i, (code, places) in enumerate(_codes(step, frame)):
        if (groups := _groups(step, i)) is not None:
            merged = step.handle_unknown in ("infrequent_if_exist", "warn")
            places = np.append(groups, groups.max() if merged else UNSEEN)[places]
        dropped = step._drop_idx_after_grouping
        if dropped is not None and dropped[i] is not None:
            places = np.where(places == dropped[i], UNSEEN, places - (places > dropped[i]))
        features += indicators(code, places, step._n_features_outs[i])
    return Frame.of(features, step.dtype, step.sparse_output)


def ordinal(step: Any, frame: Frame) -> Frame:
    features = []
    for i, (code, places) in enumerate(_codes(step, frame)):
        numbers = np.arange(len(step.categories_[i]) + 1.0)
        if (groups := _groups(step, i)) is not None:
            numbers[: len(groups)] = groups
        if i in step._missing_indices:
            numbers[step._missing_indices[i]] = step.encoded_missing_value
        numbers[UNSEEN] = step.unknown_value or 0
        features.append(ft.Coded.of(code, numbers[places]))
    return Frame.of(features, step.dtype)


def _target(step: Any, frame: Frame) -> Frame:
    means, encodings = np.ravel(step.target_mean_), iter(step.encodings_)
    features = [
        ft.Coded.of(code, np.append(next(encodings), mean)[places])
        for code, places in _codes(step, frame)
        for mean in means
    ]
    return Frame.of(features, np.float64)


def _bins(step: Any, frame: Frame) -> Frame:
    dtype = frame.precision() if step.dtype is None else np.dtype(step.dtype).name
    features: list[ft.Feature] = []
    for feature, edges in zip(frame.features, step.bin_edges_, strict=True):
        x = ft.require_features([feature], ft.number(feature, dtype).astype("float64"))
        ft.note(feature, "thresholds", edges)
        bins = np.arange(max(len(edges) - 1, 1))
        code = ft.CaseIndex(count_up_to(x, edges[1:-1]), len(bins))
        hot = step.encode != "ordinal"
        features += indicators(code, bins, len(bins)) if hot else [ft.Coded.of(code, bins)]
    return Frame.of(features, dtype, sparse=step.encode == "onehot")


RULES: Final[dict[str, Callable[[Any, Frame], Frame]]] = {
    "OneHotEncoder": _one_hot,
    "OrdinalEncoder": ordinal,
    "TargetEncoder": _target,
    "KBinsDiscretizer": _bins,
}
