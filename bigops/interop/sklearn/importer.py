"""From a fitted scikit-learn model to a Graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bigops.core.errors import ModelError
from bigops.interop.classical.checking import check_example
from bigops.interop.classical.features import vector
from bigops.interop.classical.inputs import UNNAMED, Inputs
from bigops.interop.importers import comes_from
from bigops.interop.problems import FAILED
from bigops.interop.sklearn.frames import Frame
from bigops.interop.sklearn.reader import UNKNOWN, StepReader
from bigops.modules import Graph


def from_object(
    model: Any,
    example: Any = None,
    feature_names: Sequence[str] | None = None,
    dtype: str | None = None,
) -> Graph:
    """The graph of a fitted estimator, pipeline or transformer.

    feature_names: the columns, for a model that was fitted without their names.
    dtype: ``"float32"`` if the model gets float32 numbers, which its scalers then compute in.
        With `example`, its dtypes say so.
    """
    if dtype not in (None, "float32", "float64"):
        raise ModelError(f'dtype is "float32" or "float64", but got {dtype!r}.')
    if hasattr(example, "sparkSession"):
        raise ModelError("The example is a Spark DataFrame. Pass df.limit(100).toPandas().")
    inputs, frame = _start(model, example, feature_names, dtype)
    reader, predicts = StepReader(), hasattr(model, "predict")
    result = (reader.predict if predicts else reader.transform)(None, model, frame or FAILED)
    if not frame and not reader.problems:
        raise ModelError(
            f"The {type(model).__name__} does not know its columns. Fit it first, or pass "
            "example rows or feature_names=[...]."
        )
    if not predicts and not reader.problems:
        result = reader.problems.attempt("Its output", partial(vector, result.features, "float64"))
    if reader.problems:
        lines = [f"Cannot import the {type(model).__name__}:", *(f"- {p}" for p in reader.problems)]
        if any(UNKNOWN in line for line in lines):
            lines.append("To add a step, give bigops.interop.sklearn.register a rule for it.")
        raise ModelError("\n".join(lines))
    graph = inputs.graph(result) if predicts else inputs.graph(None, {"transformed": result})
    if example is not None:
        _refuse_dates(graph, example)
        check_example(graph, example, _own_answers(model, example, graph))
    return graph


def _refuse_dates(graph: Graph, example: Any) -> None:
    used = {value.name for value in graph.inputs if value in graph._function.used}
    kinds = getattr(example, "dtypes", {}) if hasattr(example, "columns") else {}
    if dates := [name for name, kind in kinds.items() if kind.kind in "mM" and name in used]:
        raise ModelError(
            f"The model reads the columns {dates} in pandas' own ticks, but bigops reads a date as "
            "days and a timestamp as seconds since 1970. Fit it on those numbers."
        )


def _first_step(model: Any) -> Any:
    """The step that sees the user's data."""
    for name in ("steps", "transformer_list"):
        steps = [step for _, step in getattr(model, name, ()) if not isinstance(step, str | None)]
        if steps:
            return _first_step(steps[0])
    for name in ("best_estimator_", "regressor_", "estimator_"):
        if hasattr(model, name) and not hasattr(model, "n_features_in_"):
            return _first_step(getattr(model, name))
    for name in ("calibrated_classifiers_", "estimators_"):
        if len(getattr(model, name, ())) and not hasattr(model, "n_features_in_"):
            first = getattr(model, name)[0]
            return _first_step(first.estimator if hasattr(first, "calibrators") else first)
    return model


def _start(model: Any, example: Any, names: Any, dtype: str | None) -> tuple[Inputs, Frame]:
    first = _first_step(model)
    count = getattr(first, "n_features_in_", None)
    trained = getattr(first, "feature_names_in_", None)
    if names is not None:
        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise ModelError(f"feature_names is a list of strings, but got {names!r}.")
        if count and len(names) != count:
            raise ModelError(f"The model has {count} features, but got {len(names)} names.")
    elif trained is not None:
        names = trained
    elif not count and comes_from(first, "sklearn.feature_extraction"):
        names = [UNNAMED]
    elif not count and hasattr(example, "columns"):
        names = list(map(str, example.columns))
    elif not count and np.ndim(example) == 2:
        count = np.shape(example)[1]
    inputs = Inputs(names, count or 0)
    dtypes = _dtypes(example, trained, len(inputs.features), dtype)
    known = trained if trained is not None else names
    sparse = hasattr(example, "toarray")
    return inputs, Frame(
        inputs.features, dtypes, None if known is None else list(known), sparse, inputs.keyed
    )


def _dtypes(example: Any, names: Any, count: int, given: str | None) -> list[Any]:
    def plain(dtype: Any) -> Any:
        found = getattr(dtype, "numpy_dtype", dtype)
        return found if isinstance(found, np.dtype) and found.kind in "biuf" else np.dtype(object)

    if given is None and hasattr(example, "columns") and hasattr(example, "dtypes"):
        found = dict(zip(example.columns, map(plain, example.dtypes), strict=True))
        listed = list(found.values()) if names is None else [found.get(name) for name in names]
        return listed if len(listed) == count else [None] * count
    if given is None and hasattr(example, "dtype"):
        return [plain(example.dtype)] * count
    return [None if given is None else np.dtype(given)] * count


def _own_answers(model: Any, example: Any, graph: Graph) -> dict[str, Any]:
    methods = {"prediction": "predict", "probability": "predict_proba", "transformed": "transform"}
    try:
        return {name: getattr(model, methods[name])(example) for name in graph.outputs}
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(f"The model itself refuses the example rows: {error}") from None
