"""Compiling a run of stages, and naming the outputs of the whole pipeline."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

import numpy as np

from bigops.core.errors import BigOpsError, ModelError
from bigops.core.ir import Value
from bigops.core.signature import Signature
from bigops.core.types import TensorType
from bigops.interop.classical import features as ft
from bigops.interop.classical.answers import Answers
from bigops.interop.problems import MALFORMED
from bigops.interop.sparkml import models, stages
from bigops.interop.sparkml.columns import StageColumns, UnfitColumn
from bigops.interop.sparkml.folders import SavedStage
from bigops.interop.sparkml.params import check_params
from bigops.modules import Graph
from bigops.transforms.specialise import derive

KINDS: Final = frozenset({*models.RULES, *stages.RULES, "RFormulaModel"})
_ROLES: Final = ("prediction", "probability")
_LEFT_OUT: Final = ("rawPredictionCol", "leafCol", "varianceCol", "linkPredictionCol")
_TOKENIZERS: Final = ("Tokenizer", "RegexTokenizer")


class NotCompiled(ModelError):
    """The stage at `position` among those that were to be compiled must run in Spark."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(reason)
        self.position = position


@dataclass
class OutputColumns:
    """Which of a pipeline's columns are its outputs.

    unread: what no later stage has read. A model leaves only the answers of other models there.
    last: the columns of the last model's prediction and probability.
    """

    unread: dict[str, None] = field(default_factory=dict)
    answers: dict[str, None] = field(default_factory=dict)
    last: Mapping[str, str] = field(default_factory=dict)

    def add_stage(self, reads: Collection[str], made: Sequence[str], params: Any) -> None:
        unread = [name for name in self.unread if name not in reads]
        if params.get("predictionCol") is not None:
            named = {role: params.get(f"{role}Col") for role in _ROLES}
            self.last = {role: name for role, name in named.items() if name in made}
            unread, made = [name for name in unread if name in self.answers], [*self.last.values()]
            self.answers |= dict.fromkeys(made)
        self.unread = dict.fromkeys([*unread, *made])

    def drop(self, names: Collection[str]) -> None:
        self.unread = {name: None for name in self.unread if name not in names}
        self.answers = {name: None for name in self.answers if name not in names}
        self.last = {role: name for role, name in self.last.items() if name not in names}

    def name_outputs(self) -> dict[str, str]:
        """Each output's column. One that Spark calls prediction or probability keeps that name."""
        taken = {*self.answers, *self.unread}
        named: dict[str, str] = {role: role for role in _ROLES if role in self.answers}
        named |= {name if role in taken else role: name for role, name in self.last.items()}
        return named | {name: name for name in self.unread if name not in named.values()}


@dataclass(frozen=True)
class Compiled:
    """makers: the position of the stage that made each column."""

    columns: StageColumns
    makers: Mapping[str, int]
    outputs: OutputColumns

    def compute(self, name: str) -> Value:
        """A column's value. A model's prediction keeps its dtype."""
        if name in self.columns.answers:
            return self.columns.answers[name].prediction
        with blame_stage(self.makers[name], self.makers):
            return self.columns.compute(name)

    def build_graph(self, outputs: Mapping[str, str]) -> Graph:
        """The models' columns are its layers, under the names that Spark gives them."""
        layers = {name: self.compute(name) for name in self.outputs.answers if name in self.makers}
        last = self.columns.answers.get(outputs.get("prediction", ""))
        if last and last.score is not None:
            layers["score"] = last.score
        owners = {n: self.columns.probabilities.get(column) for n, column in outputs.items()}
        labels = {n: {"labels": np.asarray(m.classes).tolist()} for n, m in owners.items() if m}
        values = layers | {name: self.compute(column) for name, column in outputs.items()}
        with blame_stage(max(self.makers.values()), self.makers):
            whole = self.columns.inputs.graph(None, values)._signature
        return Graph._of(
            derive(whole, partial(_keep_outputs, names=list(outputs), metadata=labels))
        )


def _keep_outputs(signature: Signature, names: Sequence[str], metadata: Any) -> Signature:
    """The other outputs become layers."""
    layers = dict(signature.outputs)
    outputs = {name: layers.pop(name) for name in names}
    return replace(signature, outputs=outputs, layers=layers, metadata=metadata)


@contextmanager
def blame_stage(position: int, makers: Mapping[str, int]) -> Iterator[None]:
    try:
        yield
    except UnfitColumn as error:
        raise NotCompiled(makers.get(error.name, position), str(error)) from None
    except BigOpsError as error:
        raise NotCompiled(position, str(error)) from None
    except MALFORMED as error:
        raise NotCompiled(position, f"it is malformed ({type(error).__name__}: {error})") from None


def compile_stages(
    steps: Sequence[Sequence[SavedStage]],
    types: Mapping[str, TensorType | None],
    labels: Collection[str],
    before: OutputColumns,
    from_spark: Collection[str],
) -> Compiled:
    """Each of the `steps` is one stage, or a formula's parts. `before` is of the earlier stages."""
    reads: dict[str, set[str]] = {"numbers": set(), "texts": set()}
    for stage in (s for parts in steps for s in parts if s.kind != "StringIndexerModel"):
        names = (*stage.get("inputCols", ()), stage.get("inputCol"), stage.get("offsetCol"))
        reads["texts" if stage.kind in _TOKENIZERS else "numbers"].update(names)
    columns = StageColumns(types, from_spark, reads["numbers"], reads["texts"])
    makers: dict[str, int] = {}
    outputs = replace(before, answers=dict(before.answers))
    for position, parts in enumerate(steps):
        for stage in parts:
            if stage.kind == "StringIndexerModel" and stage.get("outputCol") in labels:
                continue  # New rows have no label.
            columns.reads, columns.made = [], []
            with blame_stage(position, makers):
                _apply_rule(stage, columns)
                check_params(stage)
            makers |= dict.fromkeys(columns.made, position)
            outputs.add_stage(columns.reads, columns.made, stage)
    return Compiled(columns, makers, outputs)


def _apply_rule(stage: SavedStage, columns: StageColumns) -> None:
    if stage.kind in stages.RULES:
        stages.RULES[stage.kind](stage, columns)
    elif stage.kind in models.RULES:
        _add_answers(stage, models.RULES[stage.kind](stage, columns), columns)
    else:
        raise ModelError(f"bigops has no rule for its {stage.kind}")


def _add_answers(stage: SavedStage, answers: Answers, columns: StageColumns) -> None:
    columns.left_out.update(filter(None, map(stage.get, _LEFT_OUT)))
    if name := stage.get("predictionCol"):
        columns[name], columns.answers[name] = ft.Computed(answers.prediction), answers
    if answers.probability is not None and (name := stage.get("probabilityCol")):
        columns[name], columns.probabilities[name] = ft.elements(answers.probability), answers
