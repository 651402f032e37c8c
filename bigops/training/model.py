"""The functions that training runs, made from a graph's loss and metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from bigops import functional as fn
from bigops.core.errors import GraphError
from bigops.core.function import Function, inline
from bigops.core.ir import Node, Value
from bigops.core.leaves import PARAMETER, Parameter, constant, placeholder
from bigops.core.signature import Signature
from bigops.core.types import FLOAT, Array, TensorType
from bigops.functional import rows
from bigops.functional.random import random_uniform
from bigops.primitives.control.training import in_training
from bigops.training.frozen import Freeze, settle_dataset_values, split_frozen
from bigops.training.slots import Layout, Slot
from bigops.training.tables import TableRead, hoist_lookups, lift_lookups, tables_of
from bigops.training.trainable import Replace, Trainable, rebuilt, rules
from bigops.transforms.grad import pooled_grad
from bigops.transforms.simplify import simplify

_EPOCH: Final = TensorType("int64", shared=True)


@dataclass(frozen=True)
class Preparation:
    """What is cached of a DataFrame: the results of `frozen`, with ids where `lookups` say."""

    frozen: Function
    lookups: tuple[TableRead, ...]


@dataclass(frozen=True)
class Goal:
    """What is wanted of a row, as values of `inputs`.

    number, order: the inputs that tell rows apart, and that sort them whatever their partition.
    """

    inputs: tuple[Value, ...]
    number: Value
    order: Value | None
    loss: Value
    weight: Value
    judged: tuple[Value, ...] = ()


class Learner:
    """The live functions. Each takes the dense weights, further shared values, the cached columns
    and the looked-up rows.

    objective: also takes the epoch. Gives the loss, the row's weight, the dense weights' pooled
        gradients, the looked-up rows' gradients, and their ids.
    statistics: gives the means over the rows that batch normalisation stores.
    validation: also takes those means. Gives the goal's `judged` values.
    """

    def __init__(
        self, graph: Trainable, goal: Goal, seed: int, freeze: Freeze, sparse: bool = True
    ) -> None:
        self._graph, self._goal, self._seed = graph, goal, seed
        loss = Function(goal.inputs, (goal.loss,))
        self._parameters = [
            node for node in loss.nodes if node.primitive is PARAMETER and node not in graph.frozen
        ]
        self._check_parameters()
        self.initial: list[Array] = [node.attrs["value"] for node in self._parameters]
        self._marked = list(dict.fromkeys(n for n in loss.walk() if n.primitive is in_training))
        self._stored = {
            node: placeholder(node.outputs[0].type)
            for node in self._marked
            if node.attrs["role"] == "statistic"
        }
        self._weights = {node: placeholder(node.outputs[0].type) for node in self._parameters}
        self._epoch, weights = placeholder(_EPOCH), list(self._weights.values())
        shared = (*weights, self._epoch, *self._stored.values())
        training = [*self._in_a_step(), *self._find_averages(loss)]
        judged = self._open_weights(goal.judged, lambda node, inputs: self._stored.get(node))
        # As one function, so that the validation rows get the training rows' bo.rows values.
        whole = settle_dataset_values(
            Function((*shared, *goal.inputs), (*training, *judged)), goal.inputs, freeze
        )
        whole = hoist_lookups(whole, weights) if sparse else whole
        tables = tables_of(whole, weights, shared) if sparse else set()
        self.layout = Layout(self.initial, tables, one_vector=not sparse)
        self._dense = [weights[i] for i in self.layout.dense]
        order = [] if goal.order is None else [goal.order]
        self.training, live = self._split_cached(whole, whole.results[: len(training)], order)
        self.forward = self._close_function(live, [self._epoch], live.results[:1])
        self.objective = self._objective(live)
        self.statistics = self._close_function(live, [], live.results[2:])
        self.held_out, live = self._split_cached(whole, whole.results[len(training) :], [])
        self.validation = self._close_function(live, list(self._stored.values()), live.results)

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

    def _open_weights(self, values: Sequence[Value], replace: Replace) -> list[Value]:
        """`values`, with placeholders for the weights and `replace` for the marks."""

        def either(node: Node, inputs: Sequence[Value]) -> Value | None:
            return replace(node, inputs) if node in self._marked else self._weights.get(node)

        return inline(Function(self._goal.inputs, tuple(values)), self._goal.inputs, rules(either))

    def _in_a_step(self) -> list[Value]:
        def replace(node: Node, inputs: Sequence[Value]) -> Value:
            if node in self._stored:
                return rows.mean(inputs[1])
            x, rate = inputs[0], node.attrs["rate"]
            key = (self._marked.index(node), self._epoch, self._goal.number)
            kept = random_uniform(key, fn.shape(x), seed=self._seed) >= rate
            return fn.where(kept, x / (1 - rate), 0)

        return self._open_weights([self._goal.loss, self._goal.weight], replace)

    def _find_averages(self, loss: Function) -> list[Value]:
        found: dict[Node, Value] = {}

        def replace(node: Node, inputs: Sequence[Value]) -> Value:
            if node not in self._stored:
                return inputs[0]
            found[node] = rows.mean(inputs[1])
            return found[node]

        self._open_weights(loss.results, replace)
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

    def _objective(self, live: Function) -> Function:
        (loss, weight, *_), lookups, columns = live.results, self.training.lookups, _per_row(live)
        looked_up = columns[len(columns) - len(lookups) :]
        y = loss if weight.type.shared else loss * fn.cast(weight, loss.dtype)
        gradients = pooled_grad(y, [*self._dense, *looked_up])
        ids = [columns[lookup.column] for lookup in lookups]
        function = self._close_function(live, [self._epoch], [loss, weight, *gradients, *ids])
        if all(not value.node.inputs for value in function.results[2 : 2 + len(gradients)]):
            raise GraphError(
                "No gradient reaches a parameter from the loss, as with argmax, a comparison or "
                "bo.stop_gradient. Train on an output that changes smoothly."
            )
        return function

    def build_trained(self, slots: Sequence[Slot], statistics: Sequence[Array]) -> Signature:
        weights = self.layout.arrays(slots, self.initial)
        arrays = dict(zip([*self._parameters, *self._stored], [*weights, *statistics], strict=True))

        def replace(node: Node, inputs: Sequence[Value]) -> Value | None:
            if node not in arrays:
                return None
            if node.primitive is PARAMETER:
                return Parameter(arrays[node], node.attrs["dtype"], self._graph.names.get(node))
            return in_training(constant(arrays[node]), inputs[1], **node.attrs)

        return rebuilt(self._graph.signature, replace)


def _per_row(function: Function) -> list[Value]:
    return [param for param in function.params if not param.type.shared]
