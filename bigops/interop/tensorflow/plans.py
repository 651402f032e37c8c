"""Which nodes of a function must be imported for some of its results.

Exported functions pass along much that inference never reads, such as what a gradient would need.
Leaving that out keeps loops small, and keeps its operators from stopping the import.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

from bigops.core.errors import ModelError
from bigops.interop.tensorflow import frames
from bigops.interop.tensorflow.graphs import FunctionDef, NodeDef, check_depth, read_function

MAX_NODES: Final = 1_000_000
_PASSES: Final = 3  # A loop's body is imported again until the types of its state settle.
_BODY_COUNTS: Final = {"Call": 1, "If": 2, "While": 2}
# Nodes that have no effect on the answer, even when a control edge asks for them.
IDLE: Final = ("NoOp", "PrintV2", "DisableCopyOnRead", "TensorArrayCloseV3")
Slots = frozenset[int]


@dataclass(frozen=True)
class PlannedNode:
    """A node, the inputs that it needs, and the plans of its functions.

    A While has its condition, its body, and that body cut down to what the condition reads.
    """

    node: NodeDef
    needs: Collection[int]
    plans: tuple[FunctionPlan, ...] = ()


@dataclass(frozen=True, eq=False)
class FunctionPlan:
    """How to get the results `wanted`. `used` are the parameters that this takes."""

    body: FunctionDef
    steps: tuple[PlannedNode, ...]
    wanted: Slots
    used: Slots
    has_effects: bool
    size: int  # Nodes, with those of every call counted.
    depth: int

    @cached_property
    def ops(self) -> frozenset[str]:
        """Its operators, with those of every call."""
        inner = (plan.ops for step in self.steps for plan in step.plans)
        return frozenset(step.node.op for step in self.steps).union(*inner)


class Scheduler:
    """`pure` names the operators that are known to do nothing but give their outputs."""

    def __init__(self, functions: Mapping[str, Any], pure: Collection[str]) -> None:
        self._functions = functions
        self._pure = {*pure, *IDLE, *frames.OPERATORS, "RefSwitch", "Placeholder"} - {"Assert"}
        self._bodies: dict[str, FunctionDef] = {}
        self._plans: dict[tuple[FunctionDef, Slots], FunctionPlan] = {}
        self._open: list[FunctionDef | str] = []

    def plan(self, function: FunctionDef | str, wanted: Collection[int]) -> FunctionPlan:
        if function in self._open:
            raise ModelError(f"the function {function!r} calls itself, which is a cycle.")
        body = self._body(function) if isinstance(function, str) else function
        if (key := (body, frozenset(wanted))) not in self._plans:
            check_depth(len(self._open))
            self._open.append(function)
            try:
                self._plans[key] = self._plan(*key)
            finally:
                self._open.pop()
        return self._plans[key]

    def _body(self, name: str) -> FunctionDef:
        if name not in self._functions:
            raise ModelError(f"it calls the function {name!r}, which is not in its library.")
        if name not in self._bodies:
            body = read_function(self._functions[name], self._functions)
            self._bodies[name] = frames.structure_body(body)
        return self._bodies[name]

    def _plan(self, body: FunctionDef, wanted: Slots) -> FunctionPlan:
        if max(wanted, default=-1) >= len(body.results):
            raise ModelError(f"it reads result {max(wanted)} of a function that has fewer.")
        params, read = set(body.params), {body.results[i] for i in wanted}
        slots: dict[str, set[int]] = defaultdict(set)
        for tensor in read - params:
            slots[tensor.node].add(tensor.slot)
        # Effects hang off any result, wanted or not, and off control edges.
        targets, steps, has_effects = set(body.targets), [], False
        reached = {*targets, *(t.node for t in body.results if t not in params)}
        for node in reversed(list(body.nodes.values())):
            if node.name not in reached:
                continue
            reached.update(t.node for t in node.inputs if t not in params)
            reached.update(node.after)
            targets.update(node.after)
            step = self._step(node, frozenset(slots[node.name]))
            acts = node.name in targets and node.op not in self._pure
            if step.plans:
                acts = any(plan.has_effects for plan in step.plans)
            if acts or slots[node.name]:
                has_effects |= acts
                steps.append(step)
                read.update(needed := [node.inputs[i] for i in step.needs])
                for tensor in set(needed) - params:
                    slots[tensor.node].add(tensor.slot)
        depth = max((plan.depth + 1 for step in steps for plan in step.plans), default=0)
        check_depth(depth)
        if (size := sum(map(_size, steps))) > MAX_NODES:
            raise ModelError(f"its functions expand to more than {MAX_NODES} nodes.")
        used = frozenset(i for i, param in enumerate(body.params) if param in read)
        return FunctionPlan(body, tuple(reversed(steps)), wanted, used, has_effects, size, depth)

    def _step(self, node: NodeDef, slots: Slots) -> PlannedNode:
        everything = range(len(node.inputs))
        if node.op == "IdentityN":
            return PlannedNode(node, slots.intersection(everything))
        if node.op in ("Assert", "Print"):  # The other inputs only make up a message.
            return PlannedNode(node, everything[:1])
        if not node.kind:
            return PlannedNode(node, everything)
        if not node.bodies or len(node.bodies) != _BODY_COUNTS.get(node.kind, len(node.bodies)):
            raise ModelError(f"{node} does not name its functions.")
        first = int(node.kind in ("If", "Case"))
        if node.kind == "While":
            test = self.plan(node.bodies[0], [0])
            plans = (
                test,
                *(self._loop(node.bodies[1], test.used | s) for s in (slots, frozenset())),
            )
            needs = plans[1].wanted
        else:
            plans = tuple(self.plan(body, slots) for body in node.bodies)
            needs = frozenset([*range(first), *(first + i for plan in plans for i in plan.used)])
        if any(first + len(plan.body.params) != len(node.inputs) for plan in plans):
            raise ModelError(f"the inputs of {node} do not match its function's.")
        if max(needs, default=-1) >= len(node.inputs):
            raise ModelError(f"it reads output {max(needs)} of {node}, which has fewer.")
        return PlannedNode(node, needs, plans)

    def _loop(self, body: FunctionDef | str, state: Slots) -> FunctionPlan:
        """The body for `state`, and for whatever other state that depends on."""
        while not (plan := self.plan(body, state)).used <= state:
            state |= plan.used
        return plan


def _size(step: PlannedNode) -> int:
    if step.node.kind == "While":
        return 1 + _PASSES * sum(plan.size for plan in step.plans[:2])
    return 1 + sum(plan.size for plan in step.plans)
