"""Comparing a compiled step with its library, on probe rows."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError, ModelError
from bigops.core.ir import Value
from bigops.core.types import Array
from bigops.data.rows import given_rows, to_array
from bigops.interop.classical import features as ft
from bigops.interop.classical.answers import Answers
from bigops.interop.classical.inputs import Inputs
from bigops.interop.classical.self_check import compare
from bigops.interop.sklearn import layouts
from bigops.interop.sklearn.fallback import call_library
from bigops.interop.sklearn.frames import Frame
from bigops.interop.sklearn.routes import Cells, Route, count_rows, take_rows
from bigops.runtime.memory import MemoryDataset

_MOST_FEATURES: Final = 1024
_TRIED_ALONE: Final = 12  # Of a batch that the model refuses.


def keep_answered(model: Any, method: str, route: Route, batches: Sequence[Cells]) -> Cells | None:
    """The rows that the model answers, as one batch."""
    answers, kept = partial(route.is_answered, model, method), []
    for cells in batches:
        if answers(cells):
            kept.append(cells)
        else:
            tried = range(min(count_rows(cells), _TRIED_ALONE))
            rows = [i for i in tried if answers(take_rows(cells, [i, i]))]
            kept.append(take_rows(cells, np.array(rows, np.int64)))
    whole = {c.name: np.ma.concatenate([cells[c.name] for cells in kept]) for c in route.columns}
    whole = {name: np.ma.masked_array(c, np.ma.getmaskarray(c)) for name, c in whole.items()}
    return whole if count_rows(whole) > 2 and answers(whole) else None


@dataclass(frozen=True)
class Checker:
    """Each method raises ModelError unless the step agrees.

    exact: trees follow, which may split at the very value that a transformer gave in training.
    """

    inputs: Inputs
    probes: Cells
    exact: bool

    def check(self, step: Any, route: Route, result: Frame | Answers) -> None:
        if isinstance(result, Frame):
            self._check_features(step, route, result)
            return
        ours = {"prediction": result.prediction, "probability": result.probability}
        methods = {"prediction": "predict", "probability": "predict_proba"}
        names = [name for name, method in methods.items() if hasattr(step, method)]
        theirs = {name: call_library(step, methods[name], route, self.probes) for name in names}
        compare(self._run({name: v for name, v in ours.items() if v is not None}), theirs)

    def _check_features(self, step: Any, route: Route, frame: Frame) -> None:
        sample = call_library(step, "transform", route, self.probes)
        sparse = layouts.is_sparse(sample)
        table = sample.tocsc() if sparse else layouts.to_table(sample)
        compare(
            {"number of columns": np.array([len(frame)])}, {"number of columns": table.shape[1:]}
        )
        # Texts and untouched columns are checked by the step that makes numbers of them.
        places = [i for i, f in enumerate(frame.features) if not isinstance(f, ft.Raw)]
        places = [i for i in places if not ft.is_text(frame.features[i])]
        if len(places) > _MOST_FEATURES:
            filled = np.diff(table.indptr)[places] if sparse else np.arange(len(places)) % 7
            places = sorted(np.take(places, np.argsort(-filled)[:_MOST_FEATURES]).tolist())
        if not sparse and any(dtype.kind not in "biuf" for dtype in table.dtypes):
            places = [i for i in places if layouts.find_kind(table.iloc[:, i]) == "number"]
        if not places:
            return
        part = table[:, places].toarray() if sparse else table.iloc[:, places]
        theirs = np.asarray(part if sparse else part.astype(object).fillna(np.nan), np.float64)
        ours = self._run({"result": ft.vector([frame.features[i] for i in places], "float64")})
        compare(ours, {"result": theirs}, self.exact)

    def _run(self, outputs: Mapping[str, Value]) -> dict[str, Array]:
        """By the interpreter alone, since nothing is worth compiling for so few rows."""
        signature = replace(self.inputs.signature(None, outputs), encodings={})
        rows = {
            value.name: _to_given(self.probes[value.name], value.name in signature.keys)
            for value in signature.inputs
            if value in signature.function.used
        }
        data, size = given_rows(signature, rows)[0], count_rows(self.probes)
        try:
            columns, _ = MemoryDataset(data, size, "null", nan=signature.missing == "nan").run(
                signature.function
            )
        except GraphError as error:
            raise ModelError(f"its compiled form refuses the columns: {error}") from None
        made = zip(outputs.items(), columns, strict=True)
        return {name: to_array(column, value.type, size, []) for (name, value), column in made}


def _to_given(cells: np.ma.MaskedArray, keyed: bool) -> Any:
    if cells.dtype.kind == "f":
        return cells.filled(np.nan)
    return [cell and json.loads(cell) for cell in cells.tolist()] if keyed else cells
