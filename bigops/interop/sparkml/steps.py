"""A model or its folder as a flat list of stages, each saved for its rule or live for Spark."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from bigops.core.errors import ModelError, NoSessionError
from bigops.interop.sparkml.compiler import KINDS
from bigops.interop.sparkml.folders import SEARCHES, SavedStage, read_stage, stages_in
from bigops.storage import fetch_local

_NO_RULE: Final = "bigops has no rule for it"


@dataclass
class Step:
    """One stage.

    saved: its folder, if it has one. stage: the stage itself, if Spark has it.
    reason: why it is not compiled, if that is known.
    """

    title: str
    label: str | None
    saved: SavedStage | None = None
    stage: Any = None
    reason: str | None = None

    def list_parts(self) -> list[SavedStage]:
        """The stages that a formula consists of, or else the stage itself."""
        assert self.saved
        if self.saved.kind == "RFormulaModel":
            return list(stages_in(self.saved.folder / "pipelineModel"))
        return [self.saved]


def is_sparks_own(stage: Any) -> bool:
    """Whether its class is one of Spark's, and no method of it is replaced."""
    kind = type(stage)
    replaced = any(callable(item) and hasattr(kind, name) for name, item in vars(stage).items())
    return kind.__module__.startswith("pyspark.ml.") and not replaced


def _flatten(model: Any) -> Iterator[Any]:
    kind = type(model).__name__ if is_sparks_own(model) else None
    if kind == "PipelineModel":
        for stage in model.stages:
            yield from _flatten(stage)
    elif kind in SEARCHES:
        yield from _flatten(model.bestModel)
    elif hasattr(model, "fit") or not hasattr(model, "transform"):
        raise ModelError(f"Cannot import the {type(model).__name__}: it must be a fitted model.")
    else:
        yield model


def _find_label(params: Any) -> str | None:
    return params.get("labelCol") if params.get("predictionCol") is not None else None


@contextmanager
def open_model(model: Any, via: str | None, fallback: bool) -> Iterator[list[Step]]:
    """The steps of a fitted model. Those that may be compiled are saved while the block lasts."""
    from bigops.spark.ml_stages.probes import read_params
    from bigops.spark.ml_stages.stage_files import save_stages

    steps = []
    for stage in _flatten(model):
        name = type(stage).__name__
        steps.append(Step(f"{name} {stage.uid!r}", _find_label(read_params(stage)), stage=stage))
        if not is_sparks_own(stage) and KINDS & {kind.__name__ for kind in type(stage).__mro__}:
            steps[-1].reason = "it is a subclass of Spark's stage, or a method of it is replaced"
        elif name not in KINDS:
            steps[-1].reason = _NO_RULE
    # With no fallback, one error tells of all the stages that stand in the way.
    first = count_uncompiled(steps) if fallback else 0
    if not (rest := [step for step in steps[first:] if not step.reason]):
        yield steps
        return
    with tempfile.TemporaryDirectory() as scratch:
        local = Path(scratch, "model")
        save_stages([step.stage for step in rest], via or local.as_uri())
        if via is None and not any(local.glob("metadata/part-*")):
            raise ModelError(
                f"Cannot import the {type(model).__name__}: Spark saved it on other machines. "
                "Pass via= a new folder that the executors and the driver both reach."
            )
        with fetch_local(via or local) as folder:
            for step, saved in zip(rest, stages_in(folder), strict=True):
                step.saved = saved
            yield steps


def count_uncompiled(steps: Sequence[Step]) -> int:
    """How many steps run in Spark: the last that has a reason to, and all before it."""
    return max((i + 1 for i, step in enumerate(steps) if step.reason), default=0)


def read_steps(folder: Path) -> list[Step]:
    return [
        Step(
            saved.title, _find_label(saved), saved, reason=None if saved.kind in KINDS else _NO_RULE
        )
        for saved in stages_in(folder)
    ]


def load_steps(steps: Sequence[Step], trust: bool) -> None:
    """Have Spark load each step's stage from its folder."""
    folders = [step.saved.folder for step in steps if step.saved]
    for file in (file for folder in folders for file in folder.rglob("metadata/part-*")):
        saved = read_stage(file.parent.parent)
        # SQL can call any Java method, and start programs.
        if not trust and (saved.kind == "SQLTransformer" or "." in saved.kind):
            raise ModelError(
                f"Its {saved.title} runs code from the folder. If you trust its maker, pass "
                "trust=True, or --trust on the command line."
            )
    if "pyspark" not in sys.modules:  # Then no session runs, and it is slow to import.
        raise NoSessionError("Some stages run in Spark itself. Start a Spark session first.")
    from bigops.spark.ml_stages.stage_files import find_class, load_stage, read_files

    for step in steps:
        assert step.saved
        kind = find_class(step.saved.metadata["class"])
        step.stage = load_stage(kind, read_files(step.saved.folder))
