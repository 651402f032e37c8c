"""The nodes that run a step in its own library, and the features or answers that they give."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, NoReturn

import numpy as np
import pandas as pd

from bigops.core.errors import ModelError
from bigops.core.ir import Node, Value
from bigops.core.table import Table
from bigops.interop.classical import features as ft
from bigops.interop.classical.answers import Answers, as_labels
from bigops.interop.classical.inputs import Inputs
from bigops.interop.classical.probes import storage_dtype
from bigops.interop.sklearn import layouts
from bigops.interop.sklearn.calls import LibraryCall
from bigops.interop.sklearn.frames import Frame
from bigops.interop.sklearn.layouts import (
    Layout,
    RecordLayout,
    SparseLayout,
    TableLayout,
    TensorLayout,
)
from bigops.interop.sklearn.routes import Cells, Route, TableColumn, count_rows, take_rows
from bigops.primitives.control.library import library_step
from bigops.storage.pickles import pickle_code
from bigops.transforms.specialise import element_type

_USUAL_ROWS: Final = 3


def call_library(step: Any, method: str, route: Route, cells: Cells) -> Any:
    try:
        return route.call(step, method, cells)
    except Exception as error:
        raise ModelError(f"its {method} raises {type(error).__name__}: {error}") from None


@dataclass
class Fallback:
    """Each node runs all the steps from the table's columns to its own, as the library would.

    probes: rows that the model answers, or None if there are none.
    """

    inputs: Inputs
    probes: Cells | None
    calls: dict[Node, LibraryCall] = field(default_factory=dict)

    def transform(self, title: str, reason: str, step: Any, route: Route) -> Frame:
        assert self.probes is not None
        sample = call_library(step, "transform", route, self.probes)
        if not layouts.is_sparse(sample) and len(sample) != count_rows(self.probes):
            raise ModelError(f"{title} drops or adds rows, so a row may have no one answer.")
        layout = layouts.transformer_layout(sample)
        first, *others = self.add_node(title, reason, step, "transform", route, layout)
        if isinstance(layout, SparseLayout):
            bag = ft.Bag(first, others[0], layout.width)
            return Frame.of(ft.elements(bag), sample.dtype, sparse=True)
        table = layouts.to_table(sample)
        made = dict(zip(layout.numbers, ft.elements(first), strict=True))
        made.update(zip(layout.texts, map(ft.Computed, others), strict=True))
        features = [made.get(i) or _unreadable(label) for i, label in enumerate(layout.labels)]
        named = isinstance(sample, pd.DataFrame) and all(isinstance(n, str) for n in layout.labels)
        names = list(layout.labels) if named else None
        dtypes = [plain_dtype(dtype) for dtype in table.dtypes]
        return Frame(features, dtypes, names, layouts.is_sparse(sample))

    def predict(self, title: str, reason: str, step: Any, route: Route) -> Answers:
        add = partial(self.add_node, title, reason, step, route=route)
        classes = getattr(step, "classes_", None)
        has_labels = classes is not None and len(classes) and not np.ndim(classes[0])
        labels = as_labels(classes) if has_labels else None
        if self.probes is not None:
            sample = call_library(step, "predict", route, self.probes)
        elif (sample := getattr(step, "bigops_sample", None)) is None:  # An adapter may know one.
            return _guess_answers(add, step, labels)
        if _is_record(sample):
            fields = add("predict", layout=RecordLayout.of(sample))
            prediction: Any = Table(dict(zip(map(str, sample.columns), fields, strict=True)))
        else:
            (prediction,) = add("predict", layout=TensorLayout.of(sample))
        probability, score = (
            self._add_optional(title, reason, step, method, route)
            for method in ("predict_proba", "decision_function")
        )
        if score is None and isinstance(prediction, Value) and prediction.dtype.startswith("float"):
            score = prediction if labels is None else None
        return Answers(prediction, probability, score, labels)

    def _add_optional(
        self, title: str, reason: str, step: Any, method: str, route: Route
    ) -> Value | None:
        """The result of a method, if the step has it and it gives one tensor for each row."""
        with suppress(ModelError):
            sample = self.probes and call_library(step, method, route, self.probes)
            if not isinstance(sample, list | None):  # Several targets give one array each.
                return self.add_node(title, reason, step, method, route, TensorLayout.of(sample))[0]
        return None

    def add_node(
        self, title: str, reason: str, step: Any, method: str, route: Route, layout: Layout
    ) -> tuple[Value, ...]:
        usual = None
        if self.probes is not None:
            own = {column.name: self.probes[column.name] for column in route.columns}
            # The user's own rows come first, and should not end up in a saved graph.
            usual = take_rows(own, np.arange(count_rows(own))[-_USUAL_ROWS:])
        call = LibraryCall(title, route, step, method, layout, usual)
        results = library_step.bind(
            *map(self._read, route.columns),
            call=np.frombuffer(pickle_code(call), np.uint8),
            results=layout.results,
            step=title,
            reason=reason,
        )
        self.calls[results[0].node] = call
        return results

    def _read(self, column: TableColumn) -> Value:
        if column.width:
            return self.inputs.read(column.name, storage_dtype(element_type(column.type)))
        if column.type.startswith(("json", "array")):
            return self.inputs.read_json(column.name)
        return self.inputs.read(column.name, storage_dtype(column.type))


def plain_dtype(dtype: Any) -> np.dtype[Any]:
    found = getattr(dtype, "numpy_dtype", dtype)
    return found if isinstance(found, np.dtype) and found.kind in "biuf" else np.dtype(object)


def _unreadable(label: Any) -> ft.Raw:
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise ModelError(f"its column {label!r} holds neither plain numbers nor texts")

    return ft.Raw(str(label), refuse)


def _is_record(sample: Any) -> bool:
    """Whether it has several columns that no vector holds exactly."""
    if not isinstance(sample, pd.DataFrame) or sample.shape[1] < 2:
        return False
    mixed = len(set(sample.dtypes)) > 1 and layouts.has_long_integers(sample)
    return mixed or bool(TableLayout.of(sample).texts)


def _guess_answers(add: Any, step: Any, labels: Any) -> Answers:
    """Those of a model that has not been seen to answer. Others would make its rows bad."""
    if labels is None:
        (prediction,) = add("predict", layout=TensorLayout("float64", ()))
        return Answers(prediction, score=prediction)
    (prediction,) = add("predict", layout=TensorLayout.of(labels))
    if not hasattr(step, "predict_proba"):
        return Answers(prediction, classes=labels)
    (probability,) = add("predict_proba", layout=TensorLayout("float64", (len(labels),)))
    return Answers(prediction, probability, classes=labels)
