"""The per-row state of a loop that the driver runs, kept to a graph of bounded size.

Each iteration leaves a step: the body with that iteration's ``bo.rows`` values as constants.
Chaining the steps would lengthen the graph every time. Steps that differ in their constants alone
become one per-row loop instead, which reads those constants from tables.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from bigops.core.function import Function, flatten, inline
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, constant
from bigops.primitives.control.flow import loop
from bigops.primitives.shape.indexing import gather
from bigops.primitives.shape.lookup import position_in

MOST_CHAINED: Final = 8  # A short chain is faster than a loop, and Catalyst can run it.


@dataclass
class Iterations:
    """The steps so far. Each takes the state and then `outer`, and returns the state."""

    start: Sequence[Value]
    outer: Sequence[Value]
    runs: list[list[Function]] = field(default_factory=list)

    def add(self, step: Function) -> None:
        if step.used.isdisjoint(step.params[: len(self.start)]):
            self.runs.clear()  # It overwrites the state, so the earlier steps no longer matter.
        if self.runs and _outline(self.runs[-1][0]) == _outline(step):
            self.runs[-1].append(step)
        else:
            self.runs.append([step])

    def state(self) -> list[Value]:
        state = list(self.start)
        for steps in self.runs:
            if len(steps) > MOST_CHAINED:
                state = _roll_into_loop(steps, state, self.outer)
            else:
                for step in steps:
                    state = inline(step, [*state, *self.outer])
        return state


def _outline(step: Function) -> Any:
    """All of a step but the values of its constants."""

    def summary(name: str, attr: Any) -> Any:
        if not isinstance(attr, np.ndarray):
            return attr
        if name == position_in.name:  # Each iteration makes its table's keys anew.
            return attr.tolist()
        return attr.shape if name == CONSTANT.name else id(attr)

    records, top = flatten(step)
    return top, [
        (n, inputs, [summary(n, a) for a in attrs.values()]) for n, inputs, attrs in records
    ]


def _roll_into_loop(
    steps: Sequence[Function], state: list[Value], outer: Sequence[Value]
) -> list[Value]:
    tables: dict[Node, Value] = {}
    for nodes in zip(
        *([n for n in s.walk() if n.primitive is CONSTANT] for s in steps), strict=True
    ):
        first, *rest = arrays = [node.attrs["value"] for node in nodes]
        if any(array is not first and array.tobytes() != first.tobytes() for array in rest):
            tables[nodes[0]] = constant(np.stack(arrays), nodes[0].attrs["dtype"])

    def body(values: list[Value]) -> list[Value]:
        turn, *current = values

        def from_table(node: Node, _: Sequence[Value]) -> Sequence[Value] | None:
            return [gather(tables[node], turn, axis=0)] if node in tables else None

        return [turn + 1, *inline(steps[0], [*current, *outer], lambda: from_table)]

    count = len(steps)
    _, *final = loop(lambda values: values[0] < count, body, [constant(0, "int64"), *state], count)
    return final
