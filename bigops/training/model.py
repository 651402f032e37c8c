"""The functions that training runs, made from a graph's loss and metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from bigops import functional as fn
from bigops.core.errors import GraphError
from bigops.core.function import Function, inline, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import PARAMETER, Parameter, constant, placeholder
from bigops.core.signature import Signature
from bigops.core.types import FLOAT, Array, TensorType
from bigops.functional import rows
from bigops.primitives.control.training import in_training, role_of
from bigops.training.frozen import Freeze, settle_dataset_values, split_frozen
from bigops.training.marks import RunningUpdate, StepMarks
from bigops.training.slots import Layout
from bigops.training.step_primitives import within_minibatch
from bigops.training.step_rewrites import quicken
from bigops.training.tables import TableRead, hoist_lookups, lift_lookups, tables_of
from bigops.training.trainable import Replace, Trainable, rebuilt, rules
from bigops.transforms.composites import expand_composites
from bigops.transforms.grad import grad, pooled_grad
from bigops.transforms.simplify import simplify

_EPOCH: Final = TensorType("int64", shared=True)
# All weights, then the running statistics, and then the means that nn.BatchNorm stores.
Trained = Sequence[Array]


@dataclass(frozen=True)
class Preparation:
    """What is cached of a DataFrame: the results of `frozen`, with ids where `lookups` say."""

    frozen: Function
    lookups: tuple[TableRead, ...]


@dataclass(frozen=True)
class Goal:
    """What is wanted of a row, as values of `inputs`.

    number: the input that tells rows apart.
    order: for minibatches, a hash of the row. In a step it has become the row's number.
    keys: for a model for each key, the hash of the keys and then the keys.
    """

    inputs: tuple[Value, ...]
    number: Value
    order: Value | None
    loss: Value
    weight: Value
    judged: tuple[Value, ...] = ()
    keys: tuple[Value, ...] = ()


@dataclass(frozen=True)
class LiveModel:
    """What epochs run. Each function takes the dense weights, further shared values, the cached
    columns and the looked-up rows.

    initial, running: the weights and an imported batch norm's buffers, before training.
    objective: also takes the epoch. Gives the loss, the row's weight, the dense weights' pooled
        gradients, the looked-up rows' gradients, their ids, and the moments for `updates`.
    statistics: also takes the buffers. Gives the means over the rows that nn.BatchNorm stores.
    validation: also takes the buffers and those means. Gives the goal's `judged` values.
    """

    layout: Layout
    initial: Sequence[Array]
    running: Sequence[Array]
    updates: Sequence[RunningUpdate]
    objective: Function
    statistics: Function
    validation: Function


class Learner:
    """Parts a goal into what is cached and the `live` rest, and puts the trained weights back."""

    def __init__(
        self, graph: Trainable, goal: Goal, seed: int, freeze: Freeze, sparse: bool = True
    ) -> None:
        self._graph, self._goal = graph, goal
        loss = Function(goal.inputs, (goal.loss,))
        read = rewrite(loss, rules(lambda node, xs: xs[0] if role_of(node) == "module" else None))
        self._parameters = [
            node for node in read.nodes if node.primitive is PARAMETER and node not in graph.frozen
        ]
        self._check_parameters()
        self._weights = {node: placeholder(node.outputs[0].type) for node in self._parameters}
        self._epoch, weights = placeholder(_EPOCH), list(self._weights.values())
        draws = (seed, goal.number if goal.order is None else goal.order, self._epoch)
        marks = StepMarks(loss, self._parameters, graph.counters, draws, goal.order is not None)
        step = [*self._open_weights([goal.loss, goal.weight], marks.replace), *marks.moments]
        self._buffers = {node: placeholder(node.outputs[0].type) for node in marks.buffers}
        stored = (node for node in loss.walk() if role_of(node) == "statistic")
        self._stored = {node: placeholder(node.outputs[0].type) for node in stored}
        training = [*step, *self._find_averages(loss)]
        judged = self._open_weights(
            goal.judged, lambda node, xs: self._stored.get(node, xs[0]), True
        )
        buffers = list(self._buffers.values())
        shared = (*weights, self._epoch, *buffers, *self._stored.values())
        # As one function, so that the validation rows get the training rows' bo.rows values.
        whole = settle_dataset_values(
            Function((*shared, *goal.inputs), (*training, *judged)), goal.inputs, freeze
        )
        whole = hoist_lookups(whole, weights) if sparse else whole
        tables = tables_of(whole, weights, shared) if sparse else set()
        initial = [node.attrs["value"] for node in self._parameters]
        eager = {weight.node for weight in graph.imported if weight.kind != "sparse"}
        held_whole = {i for i in tables if self._parameters[i] in eager}
        self.layout = Layout(initial, tables, not sparse, held_whole)
        self._dense = [weights[i] for i in self.layout.dense]
        first = [*([] if goal.order is None else [goal.order]), *goal.keys]
        self.training, live = self._split_cached(whole, whole.results[: len(training)], first)
        # Expanded, so that backward finds the inner values that forward has computed.
        self._step = expand_composites(live.returning(live.results[: len(step)]))
        self.forward = self._close_function(live, [self._epoch], live.results[:1])
        statistics = self._close_function(live, buffers, live.results[len(step) :])
        self.held_out, live = self._split_cached(whole, whole.results[len(training) :], goal.keys)
        validation = self._close_function(live, [*buffers, *self._stored.values()], live.results)
        running = [node.attrs["value"] for node in self._buffers]
        self.live = LiveModel(
            self.layout, initial, running, marks.updates, self._objective(), statistics, validation
        )

    def _check_parameters(self) -> None:
        if not self._parameters:
            raise GraphError(
                "The loss depends on no trainable parameter. Use nn layers or bo.Parameter. To "
                "train an imported model's weights, name some of graph.parameters as trainable=, "
                "or pass trainable=True for all. A plain freeze makes the weights constants, "
                "so train the graph as it was before."
            )
        for node in self._parameters:
            if node.attrs["dtype"] not in FLOAT:
                raise GraphError(
                    f"Only floats can be trained, but a Parameter is {node.outputs[0].type}. "
                    "Write 0.0 for 0, or give it a float dtype."
                )
        self._graph.check_faithful(set(self._parameters))

    def _open_weights(
        self, values: Sequence[Value], replace: Replace, scoring: bool = False
    ) -> list[Value]:
        """`values`, with `replace` for the marks and placeholders for the weights.

        In `scoring`, the running statistics are read, and so have placeholders too.
        """
        opened = {**self._weights, **(self._buffers if scoring else {})}

        def either(node: Node, inputs: Sequence[Value]) -> Value | None:
            return replace(node, inputs) if role_of(node) else opened.get(node)

        return inline(Function(self._goal.inputs, tuple(values)), self._goal.inputs, rules(either))

    def _find_averages(self, loss: Function) -> list[Value]:
        found: dict[Node, Value] = {}

        def replace(node: Node, inputs: Sequence[Value]) -> Value:
            if node not in self._stored:
                return inputs[0]
            found[node] = rows.mean(inputs[1])
            return found[node]

        self._open_weights(loss.results, replace, scoring=True)
        return [found[node] for node in self._stored]

    def _split_cached(
        self, whole: Function, results: Sequence[Value], first: Sequence[Value]
    ) -> tuple[Preparation, Function]:
        """The cached columns start with `first`, and then the ids of each lookup."""
        nodes = [self._parameters[i] for i in self.layout.tables]
        names = {self._weights[node]: self._graph.names.get(node, "a table") for node in nodes}
        numbers = {table: number for number, table in enumerate(names)}
        function, read = lift_lookups(whole.returning(results), names)
        both = split_frozen(function, self._goal.inputs, [*first, *(ids for _, ids in read)])
        lookups = []
        for column, (table, _) in enumerate(read, len(first)):
            array = nodes[numbers[table]].attrs["value"]
            lookups.append(TableRead(numbers[table], column, array.shape[1:], array.dtype))
        return Preparation(both.frozen, tuple(lookups)), both.live

    def _close_function(
        self, live: Function, shared: Sequence[Value], results: Sequence[Value]
    ) -> Function:
        return simplify(Function((*self._dense, *shared, *_per_row(live)), tuple(results)))

    def _objective(self) -> Function:
        live, lookups = self._step, self.training.lookups
        (loss, weight, *moments), columns = live.results, _per_row(live)
        looked_up = columns[len(columns) - len(lookups) :]
        gradients = pooled_grad(_weigh_loss(loss, weight), [*self._dense, *looked_up])
        ids = [columns[lookup.column] for lookup in lookups]
        results = [loss, weight, *gradients, *ids, *moments]
        function = self._close_function(live, [self._epoch], results)
        if all(not value.node.inputs for value in function.results[2 : 2 + len(gradients)]):
            raise GraphError(
                "No gradient reaches a parameter from the loss, as with argmax, a comparison or "
                "bo.stop_gradient. Train on an output that changes smoothly."
            )
        if self._goal.order is None:
            return function
        function = rewrite(function, lambda: within_minibatch)
        return function if has_convolution(function) else quicken(function)

    def row_objective(self) -> Function:
        """The objective of a model without tables, where each row has weights of its own."""
        own = [placeholder(TensorType(weight.dtype, weight.shape)) for weight in self._dense]
        rest = (self._epoch, *_per_row(self._step))
        loss, weight = inline(
            Function((*self._dense, *rest), self._step.results[:2]), [*own, *rest]
        )
        gradients = grad(_weigh_loss(loss, weight), own)
        return simplify(Function((*own, *rest), (loss, weight, *gradients)))

    def build_trained(self, trained: Trained, place: Value | None = None) -> Signature:
        """With a row's `place` among the keys, each array has a first axis for those."""
        nodes = [*self._parameters, *self._buffers, *self._stored]
        arrays = dict(zip(nodes, trained, strict=True))

        def replace(node: Node, inputs: Sequence[Value]) -> Value | None:
            if node not in arrays:  # The weights of many keys are no module's state.
                return inputs[0] if place is not None and role_of(node) == "module" else None
            leaf = Parameter if node.primitive is PARAMETER else constant
            value = leaf(arrays[node], node.outputs[0].dtype, self._graph.names.get(node))
            value = value if place is None else fn.take(value, place)
            return in_training(value, inputs[1], **node.attrs) if node in self._stored else value

        made: dict[Node, Value | None] = {}

        def once(node: Node, inputs: Sequence[Value]) -> Value | None:
            """A constant is met again in each body that holds it."""
            return replace(node, inputs) if inputs else made.setdefault(node, replace(node, inputs))

        return rebuilt(self._graph.signature, once)


def has_convolution(function: Function) -> bool:
    """Only then do the back ends of scoring make a minibatch's step quicker."""
    return any(node.primitive.name == "conv" for node in function.walk())


def _weigh_loss(loss: Value, weight: Value) -> Value:
    return loss if weight.type.shared else loss * fn.cast(weight, loss.dtype)


def _per_row(function: Function) -> list[Value]:
    return [param for param in function.params if not param.type.shared]
