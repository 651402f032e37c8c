"""From a Spark ML model, or its folder, to a Graph."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.interop.classical import features as ft
from bigops.interop.classical.answers import Answers
from bigops.interop.classical.checking import compare
from bigops.interop.problems import FAILED, Problems
from bigops.interop.sparkml import models, stages
from bigops.interop.sparkml.columns import StageColumns, Words
from bigops.interop.sparkml.folders import SavedStage, stages_in
from bigops.modules import Graph
from bigops.storage import fetched

_CHECKED_ROWS: Final = 1000


def from_path(path: Path, example: Any = None) -> Graph:
    """The graph of a saved model. The DataFrame `example` gives the types that it leaves out."""
    return _import(path, example, str(path))[0]


def from_object(model: Any, example: Any = None, via: str | None = None) -> Graph:
    """The graph of a fitted model, which is saved and read back.

    via: a new folder to save it in, which the executors and the driver both reach. It is needed on
        a cluster, and is left there.
    """
    subject = f"the {type(model).__name__}"
    if hasattr(model, "fit") or not hasattr(model, "save"):
        raise ModelError(f"Cannot import {subject}: it must be a fitted model that Spark can save.")
    with tempfile.TemporaryDirectory() as scratch:
        local = Path(scratch, "model")
        model.save(via or local.as_uri())
        if via is None and not any(local.glob("metadata/part-*")):
            raise ModelError(
                f"Cannot import {subject}: Spark saved it on other machines. "
                "Pass via= a new folder that the executors and the driver both reach."
            )
        with fetched(via or local) as folder:
            graph, sources = _import(folder, example, subject)
    if example is not None:
        _check(graph, sources, model.transform(example.limit(_CHECKED_ROWS)))
    return graph


def _import(folder: Path, example: Any, subject: str) -> tuple[Graph, dict[str, str]]:
    """The graph, and Spark's column for each of its outputs."""
    problems, columns = Problems(), _columns_of(example)
    found = problems.attempt("The folder", lambda: list(stages_in(folder)))
    listed: list[SavedStage] = [] if found is FAILED else found
    labels = {stage.get("labelCol") for stage in listed if stage.kind in models.RULES}
    answers, sources = None, {}
    for stage in listed:
        title = f"{stage.kind} {stage.metadata.get('uid')!r}"
        if stage.kind in models.RULES:
            answers = problems.attempt(title, partial(_predict, stage, columns))
            sources = {name: stage.get(f"{name}Col") for name in ("prediction", "probability")}
        elif stage.kind not in stages.RULES:
            problems.add(title, "unsupported stage")
        elif stage.kind != "StringIndexerModel" or stage.get("outputCol") not in labels - {None}:
            problems.attempt(title, partial(stages.RULES[stage.kind], stage, columns))
    made = problems.attempt("Its output", partial(_outputs, columns))
    if problems:
        raise ModelError("\n".join([f"Cannot import {subject}:", *(f"- {p}" for p in problems)]))
    graph = columns.inputs.graph(answers, made)
    return graph, {name: sources.get(name) or name for name in graph.outputs}


def _predict(stage: SavedStage, columns: StageColumns) -> Answers:
    answers = models.RULES[stage.kind](stage, columns)
    columns.unread.clear()
    columns.known[stage.get("predictionCol")] = ft.Computed(answers.prediction)
    if answers.probability is not None:
        columns.known[stage.get("probabilityCol")] = ft.elements(answers.probability)
    return answers


def _outputs(columns: StageColumns) -> dict[str, Value]:
    """The columns that were made after the last predictor, and that no stage read."""
    made = {}
    for name in columns.unread:
        column = columns.known[name]
        if isinstance(column, Words):
            raise ModelError(f"the tokens in {name!r} must go on to a CountVectorizer or HashingTF")
        if isinstance(column, list):
            made[name] = ft.vector(column, "float64")
        else:
            made[name] = ft.text(column) if ft.is_text(column) else ft.number(column, "float64")
    return made


def _columns_of(example: Any) -> StageColumns:
    if example is None:
        return StageColumns()
    if not hasattr(example, "sparkSession"):
        raise ModelError("The example of a Spark ML model is a Spark DataFrame.")
    types = dict(example.dtypes)
    sizes: dict[str, int] = {}
    if "vector" in types.values():
        for row in example.head(_CHECKED_ROWS):
            sizes |= {k: len(row[k]) for k in types if types[k] == "vector" and row[k] is not None}
    return StageColumns(types, sizes)


def _check(graph: Graph, sources: dict[str, str], scored: Any) -> None:
    names = [value.name for value in graph.inputs if value in graph._function.used]
    rows = scored.collect()

    def cells(name: str) -> list[Any]:
        found = (row[name] for row in rows)
        return [cell.toArray() if hasattr(cell, "toArray") else cell for cell in found]

    expected = {name: np.array(cells(column)) for name, column in sources.items()}
    compare(graph.run({name: cells(name) for name in names}), expected)
