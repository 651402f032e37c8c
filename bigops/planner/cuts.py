"""Cutting a function in three: before Python, in Python, and after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bigops.backends import jvm
from bigops.core.function import Function, bodies, copy
from bigops.core.ir import Node, Value
from bigops.planner import costs
from bigops.planner.branches import split_switch
from bigops.primitives.control.flow import switch
from bigops.transforms.composites import expand_composites


@dataclass(frozen=True)
class Cut:
    """The per-row nodes of `function` that run before and after Python. The rest run in it."""

    function: Function
    before: frozenset[Node]
    after: frozenset[Node]


class Cutter:
    """`crossing` is what it costs to hand a value to Python."""

    def __init__(self, java: costs.Rates, crossing: Callable[[Value], float]) -> None:
        self._java, self._crossing = java, crossing

    def _gain(self, node: Node) -> float:
        """What running the node in Python saves."""
        return costs.node_cost(node, self._java) - costs.node_cost(node, costs.PYTHON)

    def heavy(self, node: Node) -> bool:
        """Whether the node alone is a reason to go to Python."""
        inner = (expand_composites(body) for body in bodies(node))
        lowered = jvm.supports(node) and not any(map(jvm.obstacle, inner))
        return not lowered or self._gain(node) > costs.PYTHON.stage

    def _is_heavy_branch(self, branch: Function) -> bool:
        by_row = Cutter(self._java.by_row or self._java, self._crossing)  # It gets no batches.
        return any(map(by_row.heavy, branch.nodes))

    def cut(self, function: Function, unreadable: set[Value]) -> Cut:
        """`unreadable` are the parameters whose columns only Python can read."""
        function, joins = self._with_split_branches(function, unreadable)
        late, heavy = set(unreadable), set()
        for node in function.nodes:
            # A shared value is computed by each stage that reads it.
            needs = any(v in late and (v.type.shared or v in unreadable) for v in node.inputs)
            if needs or self.heavy(node):
                heavy.add(node)
            if node in heavy or not late.isdisjoint(node.inputs):
                late.update(node.outputs)
        early = set(heavy)
        for node in reversed(function.nodes):
            if node in early:
                early.update(value.node for value in node.inputs)
        after: set[Node] = set()
        for node in function.nodes:
            if node not in early and (node in joins or any(v.node in after for v in node.inputs)):
                after.add(node)
        before = {n for n in function.nodes if _per_row(n) and late.isdisjoint(n.outputs)}
        return Cut(function, self._narrow_crossing(function, before, after), frozenset(after))

    def _with_split_branches(
        self, function: Function, unreadable: set[Value]
    ) -> tuple[Function, set[Node]]:
        env, late = {param: param for param in function.params}, set(unreadable)
        joins: set[Node] = set()
        for node in function.nodes:
            inputs, ready = [env[value] for value in node.inputs], late.isdisjoint(node.inputs)
            results: Sequence[Value] | None = None
            if not ready or self.heavy(node):
                late.update(node.outputs)
                if ready and node.primitive is switch and _per_row(node):
                    results = split_switch(node, inputs, self._is_heavy_branch)
                    joins.update(value.node for value in results or ())
            env.update(zip(node.outputs, results or copy(node, inputs), strict=True))
        return function.returning(env[value] for value in function.results), joins

    def _narrow_crossing(
        self, function: Function, before: set[Node], after: set[Node]
    ) -> frozenset[Node]:
        """Leave to Python what only it reads, where the operands are cheaper to send."""

        def crosses(value: Value) -> bool:
            readers = filter(None, function.readers(value))
            return any(node not in before and node not in after for node in readers)

        for node in reversed(function.nodes):
            readers = {reader for value in node.outputs for reader in function.readers(value)}
            if node not in before or None in readers or readers & before or readers & after:
                continue
            now = sum(self._crossing(value) for value in node.outputs if crosses(value))
            sent = {value for value in node.inputs if not value.type.shared and not crosses(value)}
            if sum(map(self._crossing, sent)) <= now + self._gain(node):
                before.remove(node)
        return frozenset(before)


def _per_row(node: Node) -> bool:
    return not all(value.type.shared for value in node.outputs)
