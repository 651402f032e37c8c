"""A plan: the stages that compute a function, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from bigops.core.function import Function
from bigops.data.feeds import Feed
from bigops.planner.engine import Engine


@dataclass(frozen=True)
class Stage:
    """One function on one engine, which reads the plan's columns at the positions `operands`.

    Its results become the plan's next columns, as bytes where they are `packed`.
    """

    engine: Engine
    reason: str
    function: Function
    operands: tuple[int, ...]
    packed: tuple[bool, ...]
    cost: float

    @property
    def in_python(self) -> bool:
        return self.engine.in_python


@dataclass(frozen=True)
class Plan:
    """`columns` are the sources, and then what each stage makes. `results` are places in them."""

    stages: tuple[Stage, ...]
    columns: tuple[Feed, ...]
    results: tuple[int, ...]

    @property
    def cost(self) -> float:
        return sum(stage.cost for stage in self.stages)

    @property
    def in_python(self) -> bool:
        return any(stage.in_python for stage in self.stages)

    def feeds(self, stage: Stage) -> list[Feed]:
        return [self.columns[i] for i in stage.operands]

    def made_by(self, stage: Stage) -> range:
        """The places of a stage's results among the columns."""
        later: Sequence[Stage] = self.stages[self.stages.index(stage) :]
        first = len(self.columns) - sum(len(each.packed) for each in later)
        return range(first, first + len(stage.packed))
