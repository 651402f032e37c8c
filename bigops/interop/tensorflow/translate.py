"""Building values from a plan: operators by their rules, and calls, branches and loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Final

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value, next_serial
from bigops.core.leaves import constant, constant_value, placeholder
from bigops.core.table import Table
from bigops.core.types import TensorType, generalise
from bigops.interop.adapters import Rule, SourceNode
from bigops.interop.folding import settle
from bigops.interop.problems import FAILED, Problems
from bigops.interop.tensorflow.fields import INFERRED
from bigops.interop.tensorflow.frames import origin
from bigops.interop.tensorflow.graphs import OUTPUTS, Node, Tensor
from bigops.interop.tensorflow.lists import TensorList
from bigops.interop.tensorflow.plans import MAX_NODES, Plan, Step
from bigops.primitives import control

# A loop whose trip count is known is unrolled, so that a back end sees one straight region and a
# tensor list is not copied on each trip. These limit the trips, and the nodes for a whole model.
_MOST_TRIPS: Final = 256
_MOST_UNROLLED: Final = 20_000


@dataclass
class Scope:
    """What a function and its calls collect.

    checks: a value for each Assert, which is true unless it makes the row bad.
    layers: the tensors by name, outside branches and loops.
    """

    checks: list[Value] = field(default_factory=list)
    layers: dict[str, Any] = field(default_factory=dict)

    def passed(self) -> Value:
        return reduce(bo.logical_and, self.checks) if self.checks else constant(True)


class _Abandoned(Exception):
    """Leaves a loop in which something failed to import."""


class Translator:
    """An argument or result is a Value, a TensorList, a lookup table, FAILED, or None if unused."""

    def __init__(self, rules: Mapping[str, Rule], max_iterations: int) -> None:
        self.rules, self.max_iterations, self.problems = rules, max_iterations, Problems()
        self._constants: dict[Node, Any] = {}
        self._spare, self._steps = _MOST_UNROLLED, 0

    def run(self, plan: Plan, args: Sequence[Any], scope: Scope) -> list[Any]:
        self._steps += len(plan.steps)
        if self._steps > 2 * MAX_NODES:  # The plan's size is a guess where types keep widening.
            raise ModelError(f"its loops expand to more than {MAX_NODES} nodes")
        given = dict(zip(plan.body.params, args, strict=True))
        made: dict[str, Any] = {}

        def read(tensor: Tensor) -> Any:
            if tensor in given:
                return given[tensor]
            outputs = made.get(tensor.node, ())
            if outputs is not FAILED and tensor.slot < len(outputs):
                return outputs[tensor.slot]
            if outputs is not FAILED:
                self.problems.add(f"Tensor {str(tensor)!r}", "its node has no such output")
            return FAILED

        for step in plan.steps:
            node = step.node
            inputs = [read(t) if i in step.needs else None for i, t in enumerate(node.inputs)]
            outputs = self.problems.attempt(str(node), partial(self._step, step, inputs, scope))
            made[node.name] = outputs
            for slot, value in enumerate(() if outputs is FAILED else outputs):
                scope.layers.setdefault(str(Tensor(node.name, slot)), value)
        return [read(t) if i in plan.wanted else None for i, t in enumerate(plan.body.results)]

    def _step(self, step: Step, inputs: list[Any], scope: Scope) -> Any:
        node = step.node
        if node.op == "IdentityN":
            return inputs
        if node.kind == "Call":
            return self.run(step.plans[0], inputs, scope)
        if node.kind in ("If", "Case"):
            return self._branch(node, step.plans, inputs, scope)
        if node.kind == "While":
            return self._loop(step.plans, inputs, scope)
        if node.op not in self.rules:
            self._unknown(node)
            return FAILED
        if any(value is FAILED for value in inputs):
            return FAILED
        outputs = self._constants.get(node) or self._apply(node, inputs)
        if node.op == "Const":
            self._constants[node] = outputs
        if node.op == "Assert" and constant_value(outputs[0]) is None:
            scope.checks.append(outputs[0])
        return outputs

    def _unknown(self, node: Node) -> None:
        if node.op == "Placeholder":
            self.problems.add(str(node), "the outputs need it, so list it among the inputs")
        elif node.op in ("Switch", "RefSwitch", "_SwitchN"):
            self.problems.add(
                str(node), "a tensor behind it has no value in some rows. Use its Merge"
            )
        elif "Assign" in node.op or "Random" in node.op:
            what = "a row's answer cannot depend on state or chance. Export it for inference"
            self.problems.add(str(node), f"unsupported operator, since {what}")
        else:
            self.problems.add(str(node))

    def _apply(self, node: Node, inputs: list[Any]) -> list[Any]:
        source = SourceNode(node.op, node.name, node.attributes(), inputs, constant_value)
        source.read.update(INFERRED)
        mark, found = next_serial(), self.rules[node.op](source)
        outputs = list(found) if isinstance(found, tuple | list | Table) else [found]
        if len(outputs) > 1 and node.op not in OUTPUTS:
            raise ModelError("its rule gives several outputs, so register it with their names")
        settled = iter(settle([value for value in outputs if isinstance(value, Value)], mark))
        return [next(settled) if isinstance(value, Value) else value for value in outputs]

    def _branch(self, node: Node, plans: Sequence[Plan], inputs: list[Any], scope: Scope) -> Any:
        chooser, *args = inputs
        index = FAILED if chooser is FAILED else _index(node, chooser, len(plans))
        if index is not FAILED and (known := constant_value(index)) is not None:
            return self.run(plans[int(known)], args, scope)
        mark, scopes = next_serial(), [Scope() for _ in plans]
        results = [self.run(plan, args, own) for plan, own in zip(plans, scopes, strict=True)]
        if index is FAILED or any(value is FAILED for found in results for value in found):
            return FAILED
        groups = list(zip(*results, strict=True))
        # What every branch hands back unchanged need not go through them.
        chosen = [i for i, group in enumerate(groups) if any(v is not group[0] for v in group)]
        tensors = [_as_tensors(groups[i]) for i in chosen]
        if checked := any(own.checks for own in scopes):
            tensors.append([own.passed() for own in scopes])
        joined = control.branch_on(index, mark, list(zip(*tensors, strict=True))) if tensors else ()
        scope.checks += joined[-1:] if checked else ()
        return _replaced(results[0], chosen, joined)

    def _loop(self, plans: Sequence[Plan], args: list[Any], scope: Scope) -> Any:
        test, body, counter = plans
        trips = self._trips(test, counter, args)
        if trips is not None and trips * body.size <= self._spare:
            self._spare -= trips * body.size
            for _ in range(trips):
                args = self.run(body, args, Scope(scope.checks))
            return args
        try:
            return self._while(test, body, args, scope)
        except _Abandoned:
            for plan in (test, body):  # To list what else is unsupported in them.
                self.run(plan, args, Scope())
            return FAILED

    def _trips(self, test: Plan, counter: Plan, args: list[Any]) -> int | None:
        """How often a loop runs, if that is the same for every row."""
        for trips in range(_MOST_TRIPS + 1):
            if self._spare <= 0 or test.has_effects:
                break
            going = self.run(test, args, Scope())[0]
            if going is FAILED or (known := constant_value(_truth(going))) is None:
                break
            if not known:
                return trips
            self._spare -= counter.size + test.size
            args = self.run(counter, args, Scope())
        return None

    def _while(self, test: Plan, body: Plan, args: list[Any], scope: Scope) -> list[Any]:
        params, nodes, results = body.body.params, body.body.nodes, body.body.results
        changing = [
            i for i in sorted(body.wanted) if origin(results[i], nodes, params) != params[i]
        ]

        def call(plan: Plan, state: Sequence[Any], own: Scope) -> list[Any]:
            found = self.run(plan, state, own)
            if any(value is FAILED for value in (*state, *found)):
                raise _Abandoned
            return found

        def going(state: list[Value]) -> Value:
            verdict = _truth(call(test, _replaced(args, changing, state), own := Scope())[0])
            return verdict & own.passed() if own.checks else verdict

        def step(state: list[Value]) -> list[Value]:
            own = Scope(state[len(changing) :])
            after = call(body, _replaced(args, changing, state), own)
            tensors = [_as_tensors([after[i], samples[i]])[0] for i in changing]
            return [*tensors, own.passed()] if body.has_effects else tensors

        samples = args
        if not all(isinstance(args[i], Value) for i in changing):
            # A new list learns the shape of its elements from one trip through the body.
            vague = [_unknown_like(v) if i in changing else v for i, v in enumerate(args)]
            samples = call(body, vague, Scope())
            changing = [
                i for i in changing if isinstance(args[i], Value) or samples[i] is not args[i]
            ]
        if any(value is FAILED for value in args):
            raise _Abandoned
        start = [_as_tensors([args[i], samples[i]])[0] for i in changing]
        start += [constant(True)] * body.has_effects
        final = control.loop(going, step, start, self.max_iterations) if start else ()
        scope.checks += final[len(changing) :]
        return _replaced(args, changing, final)


def _truth(x: Value) -> Value:
    """As TensorFlow reads a condition: a scalar by its value, and a tensor by having elements."""
    mark = next_serial()
    if x.ndim:
        x = bo.asarray(reduce(lambda a, b: a * b, bo.shape(x)))
    return settle([x != "" if x.dtype == "string" else bo.cast(x, "bool")], mark)[0]


def _index(node: Node, chooser: Value, count: int) -> Value:
    """The branch to take. A Case takes its last one for any index out of range."""
    if node.kind == "If":
        return _truth(chooser)
    mark, index = next_serial(), bo.reshape(chooser, ()) if chooser.ndim else chooser
    if index.dtype != "bool":
        index = bo.where((index < 0) | (index >= count), count - 1, index)
    return settle([index], mark)[0]


def _unknown_like(value: Any) -> Any:
    return placeholder(TensorType(value.dtype, value.shape)) if isinstance(value, Value) else value


def _as_tensors(group: Sequence[Any]) -> list[Value]:
    """What one variable holds in several places. A blank list takes its shape from the others."""
    if all(isinstance(value, Value) for value in group):
        return list(group)
    if not all(isinstance(value, TensorList) for value in group):
        raise ModelError("a branch or a loop can only change tensors and tensor lists")
    shapes = [value.stacked().shape[1:] for value in group if not value.blank]
    return [value.stacked(generalise(*shapes) if shapes else None) for value in group]


def _replaced(
    values: Sequence[Any], positions: Sequence[int], tensors: Sequence[Value]
) -> list[Any]:
    """The inverse of `_as_tensors`: `values` with those at `positions` held in `tensors`."""
    found = list(values)
    for i, tensor in zip(positions, tensors, strict=False):
        found[i] = values[i].holding(tensor) if isinstance(values[i], TensorList) else tensor
    return found
