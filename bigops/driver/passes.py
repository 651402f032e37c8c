"""Turning a graph with ``bo.rows`` values into one that each row can run alone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from bigops.core.errors import BadRowError
from bigops.core.function import Function, ancestors, inline, substitute
from bigops.core.interpreter import Batch
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, NULL_CONSTANT, constant_value, null
from bigops.driver.summaries import Summary
from bigops.primitives.control import limit_message, switch, while_loop
from bigops.primitives.dataset import over_rows, reduces_rows
from bigops.transforms.simplify import as_constant, simplify


class Dataset(Protocol):
    """Rows that the driver can reduce, in memory or on Spark."""

    def summarise(self, function: Function, kinds: Sequence[str]) -> list[Summary]:
        """One pass: reduce each result of `function`, which takes the graph's inputs."""

    def cached(self) -> AbstractContextManager[object]:
        """Keep the rows at hand for many passes."""


@dataclass
class Driver:
    """Runs the passes over `dataset`, and keeps a line in `log` for each pass and decision."""

    dataset: Dataset
    log: list[str] = field(default_factory=list)
    passes: int = 0

    def resolve(self, function: Function) -> Function:
        """`function`, simplified, with every dataset value computed and its branches decided."""
        function = simplify(function)
        while ready := _ready(function):
            reductions = [node for node in ready if node.primitive is over_rows]
            if reductions:
                known = self._reduce(function, reductions)
            elif ready[0].primitive is while_loop:
                known = self._iterate(function, ready[0])
            else:
                known = self._decide(ready[0])
            if not known:
                break  # Running it will name the reduction that is out of reach.
            self._log_decisions(function, known)
            function = simplify(substitute(function, known))
        return function

    def _reduce(self, function: Function, nodes: Sequence[Node]) -> dict[Value, Value]:
        kinds = [node.attrs["kind"] for node in nodes]
        summaries = self.dataset.summarise(function.returning(n.inputs[0] for n in nodes), kinds)
        known = {
            n.outputs[0]: s.result(n.outputs[0].type) for n, s in zip(nodes, summaries, strict=True)
        }
        self.passes += 1
        found = (f"rows.{k} = {_show(v)}" for k, v in zip(kinds, known.values(), strict=True))
        self.log.append(f"Pass {self.passes} over the data: {', '.join(found)}")
        return known

    def _decide(self, node: Node) -> dict[Value, Value]:
        """Run a shared predicate that did not fold: it calls a user's function, or it fails."""
        index = node.inputs[0]
        if node.primitive is not switch or not index.type.shared:
            return {}
        if constant_value(index) is not None:
            raise BadRowError(f"switch: the dataset's index {_show(index)} is out of range.")
        return {index: _evaluate([index])[0]}

    def _iterate(self, function: Function, node: Node) -> dict[Value, Value]:
        """Run a loop whose condition is shared, one iteration at a time."""
        test, body, limit = (node.attrs[name] for name in ("test", "body", "max_iterations"))
        state, outer = list(node.inputs[: len(body.results)]), node.inputs[len(body.results) :]
        if not test.results[0].type.shared:
            return {}
        with self.dataset.cached():
            for iteration in range(limit + 1):
                going = self.resolve(function.returning(inline(test, [*state, *outer])))
                verdict = constant_value(_evaluate(going.results)[0])
                if verdict is None or not verdict:
                    self.log.append(f"The driver ran a loop for {iteration} iterations")
                    final = [null(value.type) for value in state] if verdict is None else state
                    return dict(zip(node.outputs, final, strict=True))
                if iteration < limit:
                    after = self.resolve(function.returning(inline(body, [*state, *outer])))
                    state = [_evaluate([v])[0] if v.type.shared else v for v in after.results]
        raise BadRowError(limit_message(limit))

    def _log_decisions(self, function: Function, known: dict[Value, Value]) -> None:
        for node in function.nodes:
            if node.primitive is switch and node.inputs[0].type.shared:
                (index,) = simplify(substitute(function.returning(node.inputs[:1]), known)).results
                if index.node.primitive in (CONSTANT, NULL_CONSTANT):
                    taken = {
                        "True": "the then branch",
                        "False": "the else branch",
                        "null": "no branch",
                    }
                    shown = taken.get(_show(index), f"branch {_show(index)}")
                    self.log.append(f"The driver takes {shown} of a dataset-level branch")


def _ready(function: Function) -> list[Node]:
    """The nodes that need the driver, and wait for no other such node."""
    waiting: set[Node] = set()
    ready = []
    for node in function.nodes:
        if any(value.node in waiting for value in node.inputs):
            waiting.add(node)
        elif reduces_rows(node):
            waiting.add(node)
            ready.append(node)
    return ready


def _evaluate(shared: Sequence[Value]) -> list[Value]:
    if all(node.primitive is CONSTANT for node in ancestors(shared)):
        return list(shared)
    columns = Batch(1).run(Function((), tuple(shared)), [])
    return [as_constant(column, value) for column, value in zip(columns, shared, strict=True)]


def _show(value: Value) -> str:
    array = constant_value(value)
    if array is None:
        return "null"
    return (
        str(value.type) if array.ndim else f"{array:.6g}" if array.dtype.kind == "f" else str(array)
    )
