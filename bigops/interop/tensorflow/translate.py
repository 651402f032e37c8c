"""Building values from a plan: operators by their rules, and calls, branches and loops."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value, next_serial
from bigops.core.leaves import constant, constant_value, placeholder
from bigops.core.table import Table
from bigops.core.types import FLOAT, TensorType, generalise
from bigops.interop.adapters import Rule, SourceNode
from bigops.interop.allowance import Allowance
from bigops.interop.constant_folding import settle
from bigops.interop.missing_values import checks_feature_for_nan
from bigops.interop.problems import FAILED, Problems
from bigops.interop.tensorflow.binary import Binary
from bigops.interop.tensorflow.fields import INFERRED
from bigops.interop.tensorflow.frames import origin
from bigops.interop.tensorflow.graphs import OUTPUTS, Endpoint, NodeDef
from bigops.interop.tensorflow.lists import TensorList
from bigops.interop.tensorflow.operators import random
from bigops.interop.tensorflow.operators.encoded import PARSERS
from bigops.interop.tensorflow.operators.random import Chance
from bigops.interop.tensorflow.plans import MAX_NODES, FunctionPlan, PlannedNode
from bigops.interop.tensorflow.registry import RULES
from bigops.interop.tensorflow.state import REFUSAL
from bigops.primitives.control import flow

# A loop whose trip count is known is unrolled, so that a back end sees one straight region and a
# tensor list is not copied on each trip. These limit the trips, and the nodes for a whole model.
_MOST_TRIPS: Final = 256
_MOST_UNROLLED: Final = 20_000


@dataclass
class FunctionScope:
    """What a function and its calls collect.

    checks: a value for each Assert, which is true unless it makes the row bad.
    layers: the tensors by name, outside branches and loops.
    """

    checks: list[Value] = field(default_factory=list)
    layers: dict[str, Any] = field(default_factory=dict)

    def passed(self) -> Value:
        return reduce(fn.logical_and, self.checks) if self.checks else constant(True)


class _Abandoned(Exception):
    """Leaves a loop in which something failed to import."""


class FunctionTranslator:
    """An argument or result is a Value, a TensorList, a lookup table, FAILED, or None if unused."""

    def __init__(
        self,
        rules: Mapping[str, Rule],
        max_iterations: int,
        allowance: Allowance,
        weights: Collection[str] = (),
    ) -> None:
        """`rules` come before the registry's. The constants in `weights` keep their name."""
        self.max_iterations, self.problems = max_iterations, Problems()
        self.binary, self.chance = Binary(), Chance()
        self.takes_missing = False  # Whether NaN is a missing value to the model.
        self._rules, self._allowance, self._weights = rules, allowance, weights
        self._constants: dict[NodeDef, Any] = {}
        self._spare, self._steps = _MOST_UNROLLED, 0

    def run(self, plan: FunctionPlan, args: Sequence[Any], scope: FunctionScope) -> list[Any]:
        self._steps += len(plan.steps)
        if self._steps > 2 * MAX_NODES:  # The plan's size is a guess where types keep widening.
            raise ModelError(f"its loops expand to more than {MAX_NODES} nodes")
        given = dict(zip(plan.body.params, args, strict=True))
        made: dict[str, Any] = {}

        def read(tensor: Endpoint) -> Any:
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
                scope.layers.setdefault(str(Endpoint(node.name, slot)), value)
        return [read(t) if i in plan.wanted else None for i, t in enumerate(plan.body.results)]

    def _step(self, step: PlannedNode, inputs: list[Any], scope: FunctionScope) -> Any:
        node = step.node
        if node.op == "IdentityN":
            return inputs
        if node.kind == "Call":
            return self.run(step.plans[0], inputs, scope)
        if node.kind in ("If", "Case"):
            return self._branch(node, step.plans, inputs, scope)
        if node.kind == "While":
            return self._loop(step.plans, inputs, scope)
        if (rule := self._rules.get(node.op) or RULES.find(node.op)) is None:
            self._unknown(node)
            return FAILED
        if any(value is FAILED for value in inputs):
            return FAILED
        outputs = self._constants.get(node) or self._apply(rule, node, inputs)
        if node.op == "Const":
            self._constants[node] = outputs
        if node.op == "Assert" and constant_value(outputs[0]) is None:
            scope.checks.append(outputs[0])
        return outputs

    def _unknown(self, node: NodeDef) -> None:
        if node.op == "Placeholder":
            self.problems.add(str(node), "the outputs need it, so list it among the inputs")
        elif node.op in ("Switch", "RefSwitch", "_SwitchN"):
            self.problems.add(
                str(node), "a tensor behind it has no value in some rows. Use its Merge"
            )
        elif "Assign" in node.op:
            self.problems.add(str(node), REFUSAL)
        else:
            self.problems.add(str(node))

    def _apply(self, rule: Rule, node: NodeDef, inputs: list[Any]) -> list[Any]:
        attributes, mark = node.attributes(self._allowance), next_serial()
        inputs = self.chance.operands(node.op, self.binary.operands(node.op, inputs))
        self.takes_missing = self.takes_missing or checks_feature_for_nan(node.op, inputs)
        source = SourceNode(node.op, node.name, attributes, inputs, constant_value)
        source.read.update(INFERRED)
        found = rule(source)
        outputs = list(found) if isinstance(found, tuple | list | Table) else [found]
        if len(outputs) > 1 and node.op not in OUTPUTS:
            raise ModelError("its rule gives several outputs, so register it with their names")
        values = settle([value for value in outputs if isinstance(value, Value)], mark)
        if node.op != "Const":  # That was counted as it was read.
            self._allowance.count(values, mark)
        elif node.name in self._weights and values[0].dtype in FLOAT and values[0].ndim:
            values = [constant(constant_value(values[0]), name=node.name)]
        if node.op in PARSERS:
            values = [self.binary.source((node.name, i), v) for i, v in enumerate(values)]
        settled = iter(values)
        return [next(settled) if isinstance(value, Value) else value for value in outputs]

    def _branch(
        self, node: NodeDef, plans: Sequence[FunctionPlan], inputs: list[Any], scope: FunctionScope
    ) -> Any:
        chooser, *args = inputs
        index = FAILED if chooser is FAILED else _index(node, chooser, len(plans))
        if index is not FAILED and (known := constant_value(index)) is not None:
            return self.run(plans[int(known)], args, scope)
        mark, scopes = next_serial(), [FunctionScope() for _ in plans]
        results = [self.run(plan, args, own) for plan, own in zip(plans, scopes, strict=True)]
        if index is FAILED or any(value is FAILED for found in results for value in found):
            return FAILED
        groups = list(zip(*results, strict=True))
        # What every branch hands back unchanged need not go through them.
        chosen = [i for i, group in enumerate(groups) if any(v is not group[0] for v in group)]
        tensors = [_as_tensors(groups[i]) for i in chosen]
        if checked := any(own.checks for own in scopes):
            tensors.append([own.passed() for own in scopes])
        joined = flow.branch_on(index, mark, list(zip(*tensors, strict=True))) if tensors else ()
        scope.checks += joined[-1:] if checked else ()
        return _replace_tensors(results[0], chosen, joined)

    def _loop(self, plans: Sequence[FunctionPlan], args: list[Any], scope: FunctionScope) -> Any:
        test, body, counter = plans
        trips = self._trips(test, counter, args)
        if trips is not None and trips * body.size <= self._spare:
            self._spare -= trips * body.size
            for _ in range(trips):
                args = self.run(body, args, FunctionScope(scope.checks))
            return args
        try:
            return self._while(test, body, args, scope)
        except _Abandoned:
            for plan in (test, body):  # To list what else is unsupported in them.
                self.run(plan, args, FunctionScope())
            return FAILED

    def _trips(self, test: FunctionPlan, counter: FunctionPlan, args: list[Any]) -> int | None:
        """How often a loop runs, if that is the same for every row."""
        for trips in range(_MOST_TRIPS + 1):
            if self._spare <= 0 or test.has_effects:
                break
            going = self.run(test, args, FunctionScope())[0]
            if going is FAILED or (known := constant_value(_truth(going))) is None:
                break
            if not known:
                return trips
            self._spare -= counter.size + test.size
            args = self.run(counter, args, FunctionScope())
        return None

    def _while(
        self, test: FunctionPlan, body: FunctionPlan, args: list[Any], scope: FunctionScope
    ) -> list[Any]:
        params, nodes, results = body.body.params, body.body.nodes, body.body.results
        changing = [
            i for i in sorted(body.wanted) if origin(results[i], nodes, params) != params[i]
        ]

        def call(plan: FunctionPlan, state: Sequence[Any], own: FunctionScope) -> list[Any]:
            found = self.run(plan, state, own)
            if any(value is FAILED for value in (*state, *found)):
                raise _Abandoned
            return found

        def should_continue(state: list[Value]) -> Value:
            verdict = _truth(
                call(test, _replace_tensors(args, changing, state), own := FunctionScope())[0]
            )
            return verdict & own.passed() if own.checks else verdict

        def step(state: list[Value]) -> list[Value]:
            trip, outer = state[len(state) - draws :], self.chance.key
            own = FunctionScope(state[len(changing) : len(state) - draws])
            self.chance.key = [*outer, *trip]
            try:
                after = call(body, _replace_tensors(args, changing, state), own)
            finally:
                self.chance.key = outer
            tensors = [_as_tensors([after[i], samples[i]])[0] for i in changing]
            return [*tensors, *[own.passed()] * body.has_effects, *(count + 1 for count in trip)]

        # A body that draws random numbers counts its trips, so that each draws other ones.
        samples, draws = args, not body.ops.isdisjoint(random.RULES)
        if not all(isinstance(args[i], Value) for i in changing):
            # A new list learns the shape of its elements from one trip through the body.
            vague = [_unknown_like(v) if i in changing else v for i, v in enumerate(args)]
            samples = call(body, vague, FunctionScope())
            changing = [
                i for i in changing if isinstance(args[i], Value) or samples[i] is not args[i]
            ]
        if any(value is FAILED for value in args):
            raise _Abandoned
        start = [_as_tensors([args[i], samples[i]])[0] for i in changing]
        start += [constant(True)] * body.has_effects + [constant(0)] * draws
        final = flow.loop(should_continue, step, start, self.max_iterations) if start else ()
        scope.checks += final[len(changing) : len(final) - draws]
        return _replace_tensors(args, changing, final)


def _truth(x: Value) -> Value:
    """As TensorFlow reads a condition: a scalar by its value, and a tensor by having elements."""
    mark = next_serial()
    if x.ndim:
        x = fn.asarray(reduce(lambda a, b: a * b, fn.shape(x)))
    return settle([x != "" if x.dtype == "string" else fn.cast(x, "bool")], mark)[0]


def _index(node: NodeDef, chooser: Value, count: int) -> Value:
    """The branch to take. A Case takes its last one for any index out of range."""
    if node.kind == "If":
        return _truth(chooser)
    mark, index = next_serial(), fn.reshape(chooser, ()) if chooser.ndim else chooser
    if index.dtype != "bool":
        index = fn.where((index < 0) | (index >= count), count - 1, index)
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
    dtype = min(group, key=lambda value: value.blank).dtype
    like = generalise(*shapes) if shapes else None
    return [replace(value, dtype=dtype).stacked(like) for value in group]


def _replace_tensors(
    values: Sequence[Any], positions: Sequence[int], tensors: Sequence[Value]
) -> list[Any]:
    """The inverse of `_as_tensors`: `values` with those at `positions` held in `tensors`."""
    found = list(values)
    for i, tensor in zip(positions, tensors, strict=False):
        found[i] = values[i].holding(tensor) if isinstance(values[i], TensorList) else tensor
    return found
