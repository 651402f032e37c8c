"""A graph with its weights taken out as one vector, and put back in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Final

import numpy as np

from bigops import functional as F
from bigops.core.errors import GraphError
from bigops.core.function import Function, Rule, inline, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, PARAMETER, Parameter, constant, placeholder
from bigops.core.signature import Signature
from bigops.core.types import FLOAT, Array, TensorType
from bigops.functional import rows
from bigops.functional.random import random_uniform
from bigops.modules.graph import Graph
from bigops.primitives.training import in_training
from bigops.transforms.grad import pooled_grad
from bigops.transforms.simplify import simplify

Replace = Callable[[Node, Sequence[Value]], Value | None]
_EPOCH: Final = TensorType("int64", shared=True)


def _rules(replace: Replace) -> Callable[[], Rule]:
    return lambda: lambda node, inputs: None if (v := replace(node, inputs)) is None else (v,)


def _rebuilt(graph: Graph, replace: Replace) -> Graph:
    function, names = graph._signature.to_parts()
    return Graph._of(Signature.from_parts(rewrite(function, _rules(replace)), names))


def with_trainable_constants(graph: Graph) -> Graph:
    """`graph`, with a Parameter for each finite float constant that is not a scalar."""
    made: dict[int, Value] = {}

    def replace(node: Node, inputs: Sequence[Value]) -> Value | None:
        if node.primitive is not CONSTANT or node.attrs["dtype"] not in FLOAT:
            return None
        array = node.attrs["value"]
        if id(array) not in made and array.ndim and np.isfinite(array).all():
            made[id(array)] = Parameter(array)
        return made.get(id(array))

    return _rebuilt(graph, replace)


class Layout:
    """Where each parameter lies in the vector of all weights."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.types = [(array.shape, array.dtype) for array in arrays]
        self.ends = np.cumsum([array.size for array in arrays]).tolist()
        self.dtype = np.result_type(np.float32, *arrays)

    def split(self, weights: Array) -> list[Array]:
        spans = zip([0, *self.ends], self.ends, self.types, strict=False)
        return [weights[a:b].reshape(s).astype(t, copy=False) for a, b, (s, t) in spans]

    def join(self, arrays: Sequence[Array | None]) -> Array:
        """``None`` stands for zeros."""
        pairs = zip(arrays, self.types, strict=True)
        filled = [np.zeros(*like) if array is None else array for array, like in pairs]
        return np.concatenate(filled, axis=None)


class Model:
    """The functions that training runs. Each takes shared arguments, and then a row's columns.

    `measures` gives a row's loss, and then its metrics. Its last parameter numbers the rows.
    """

    def __init__(self, graph: Graph, measures: Function, l2: float, seed: int) -> None:
        self.graph, self._measures, self._seed = graph, measures, seed
        loss = measures.returning(measures.results[:1])
        self._parameters = [node for node in loss.nodes if node.primitive is PARAMETER]
        self._check_parameters()
        self._marked = list(dict.fromkeys(n for n in loss.walk() if n.primitive is in_training))
        self._stored = [node for node in self._marked if node.attrs["role"] == "statistic"]
        self.layout = Layout([node.attrs["value"] for node in self._parameters])
        self.start = self.layout.join([node.attrs["value"] for node in self._parameters])
        self._weights = {node: placeholder(node.outputs[0].type) for node in self._parameters}
        self.objective = self._objective(loss, l2)
        self.statistics = self._statistics(loss)
        self.validation = self._validation()

    def _check_parameters(self) -> None:
        if not self._parameters:
            raise GraphError(
                "The loss depends on no trainable parameter. Use nn layers or bo.Parameter, or "
                "pass train_constants=True to train an imported model's weights."
            )
        for node in self._parameters:
            if node.attrs["dtype"] not in FLOAT:
                raise GraphError(
                    f"Only floats can be trained, but a Parameter is {node.outputs[0].type}. "
                    "Write 0.0 for 0, or give it a float dtype."
                )

    def _opened(self, function: Function, replace: Replace) -> list[Value]:
        """The results of `function`, with placeholders for weights and `replace` for marks."""

        def either(node: Node, inputs: Sequence[Value]) -> Value | None:
            return replace(node, inputs) if node in self._marked else self._weights.get(node)

        return inline(function, function.params, _rules(either))

    def _closed(self, shared: Sequence[Value], results: Sequence[Value]) -> Function:
        params = (*self._weights.values(), *shared, *self._measures.params)
        return simplify(Function(params, tuple(results)))

    def _objective(self, loss: Function, l2: float) -> Function:
        """From the weights and the epoch, to the loss and the weights' pooled gradients."""
        epoch, weights = placeholder(_EPOCH), list(self._weights.values())

        def replace(node: Node, inputs: Sequence[Value]) -> Value:
            if node in self._stored:
                return rows.mean(inputs[1])
            x, rate = inputs[0], node.attrs["rate"]
            key = (self._marked.index(node), epoch, loss.params[-1])
            kept = random_uniform(key, F.shape(x), seed=self._seed) >= rate
            return F.where(kept, x / (1 - rate), 0)

        (y,) = self._opened(loss, replace)
        if l2:
            y = y + l2 / 2 * sum(F.cast(F.sum(w * w), y.dtype) for w in weights)
        function = self._closed([epoch], [y, *pooled_grad(y, weights)])
        if all(not value.node.inputs for value in function.results[1:]):
            raise GraphError(
                "No gradient reaches a parameter from the loss, as with argmax, a comparison or "
                "bo.stop_gradient. Train on an output that changes smoothly."
            )
        return function

    def _statistics(self, loss: Function) -> Function:
        """From the weights, to the values whose means over the rows batch normalisation stores."""
        found: dict[Node, Value] = {}

        def replace(node: Node, inputs: Sequence[Value]) -> Value:
            if node not in self._stored:
                return inputs[0]
            found[node] = inputs[1]
            return rows.mean(inputs[1])

        self._opened(loss, replace)
        return self._closed([], [found[node] for node in self._stored])

    def _validation(self) -> Function:
        """From the weights and the stored statistics, to the loss and the metrics."""
        stored = {node: placeholder(node.outputs[0].type) for node in self._stored}
        results = self._opened(self._measures, lambda node, inputs: stored.get(node))
        return self._closed(list(stored.values()), results)

    def trained(self, weights: Array, statistics: Sequence[Array]) -> Graph:
        arrays: Mapping[Node, Array] = dict(
            zip(
                [*self._parameters, *self._stored],
                [*self.layout.split(weights), *statistics],
                strict=True,
            )
        )

        def replace(node: Node, inputs: Sequence[Value]) -> Value | None:
            if node not in arrays:
                return None
            if node.primitive is PARAMETER:
                return Parameter(arrays[node])
            return in_training(constant(arrays[node]), inputs[1], **node.attrs)

        return _rebuilt(self.graph, replace)
