"""What the marks of `in_training` become in a step, and the running statistics that follow."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigops import functional as fn
from bigops.core.columns import Column, Pieces
from bigops.core.function import Function
from bigops.core.ir import Node, Value
from bigops.core.leaves import PARAMETER, weight_name
from bigops.core.types import Array
from bigops.functional import rows
from bigops.primitives.control.training import CUMULATIVE, role_of
from bigops.training.step_primitives import dropout_mask, normalise_minibatch
from bigops.training.tables import dependents
from bigops.transforms.grad.terms import null_with


@dataclass(frozen=True)
class RunningUpdate:
    """One use of a batch norm: the places of its buffers among the running statistics."""

    momentum: float
    mean: int
    variance: int
    counter: int | None = None


def update_running(
    running: list[Array], updates: Sequence[RunningUpdate], moments: Sequence[Column]
) -> None:
    """Move the buffers towards a batch's `moments`, as PyTorch does."""
    for update, mean, variance in zip(updates, moments[::2], moments[1::2], strict=True):
        if isinstance(mean, Pieces) or isinstance(variance, Pieces):
            continue  # The batch had only nulls.
        share = update.momentum
        if update.counter is not None:
            running[update.counter] = np.asarray(running[update.counter] + 1)
            share = 1 / int(running[update.counter]) if share == CUMULATIVE else share
        for at, found in ((update.mean, mean), (update.variance, variance)):
            running[at] = (running[at] + share * (found[0] - running[at])).astype(running[at].dtype)


def find_idle_dropouts(loss: Function, trained: Collection[Node]) -> set[Node]:
    """Those between the layers of a frozen body. They stay off, so that the body runs only once."""
    norms = [node for node in loss.nodes if role_of(node) in ("batch_norm", "statistic")]
    weights = {v for node in loss.nodes for v in node.outputs if weight_name(v)}
    moving = {v for node in (*trained, *norms) for v in node.outputs}
    after_weights, before_weights = set(weights), set[Value]()

    def operands(node: Node) -> Sequence[Value]:
        return node.inputs[:1] if role_of(node) == "module" else node.inputs

    for node in loss.nodes:
        for reached in (moving, after_weights):
            if not reached.isdisjoint(operands(node)):
                reached.update(node.outputs)
    shared_weights = {v for v in dependents(loss, weights) if v.type.shared}
    for node in reversed(loss.nodes):
        weighs = not shared_weights.isdisjoint(operands(node))
        if node.outputs[0] not in moving and (weighs or before_weights & {*node.outputs}):
            before_weights.update(operands(node))
    inside = after_weights & before_weights
    return {node for node in loss.nodes if role_of(node) == "dropout" and node.outputs[0] in inside}


class StepMarks:
    """Replaces the marks as a loss is copied, and notes the batch norms on the way.

    buffers: the leaves that hold running statistics. moments: two values for each of `updates`.
    """

    def __init__(
        self,
        loss: Function,
        trained: Collection[Node],
        counters: Mapping[Node, Node],
        draws: tuple[int, Value, Value],
        minibatches: bool,
    ) -> None:
        """`draws` are what dropout depends on: the seed, the row's number and the epoch."""
        self._idle, self._counters = find_idle_dropouts(loss, trained), counters
        self._seed, self._number, self._epoch = draws
        self._dropouts = [node for node in loss.walk() if role_of(node) == "dropout"]
        # A replica may have no row in a branch, and so would miss an exchange there.
        self._fused = set(loss.nodes) if minibatches else set()
        self.buffers: dict[Node, int] = {}
        self.updates: list[RunningUpdate] = []
        self.moments: list[Value] = []

    def replace(self, node: Node, inputs: Sequence[Value]) -> Value:
        role, x = role_of(node), inputs[0]
        if role == "statistic":
            return rows.mean(inputs[1])
        if role == "batch_norm":
            return fn.cast(self._normalise(node, *inputs[1:]), x.dtype)
        if role == "padding":
            return fn.where(inputs[1][..., None], fn.stop_gradient(x), x)
        if role == "dropout" and node not in self._idle and node.attrs["rate"]:
            entropy = np.random.SeedSequence([self._seed % 2**64, self._dropouts.index(node)])
            key = int(entropy.generate_state(1, np.uint64)[0])
            options = {"rate": node.attrs["rate"], "axes": node.attrs.get("axes", x.ndim)}
            return x * dropout_mask(x, self._number, self._epoch, key=key, **options)
        return x

    def _normalise(self, node: Node, x: Value, scale: Value, bias: Value, *stored: Value) -> Value:
        dtype, epsilon = "float64" if x.dtype == "float64" else "float32", node.attrs["epsilon"]
        x, scale, bias = (fn.cast(value, dtype) for value in (x, scale, bias))
        if node in self._fused and scale.type.shared and bias.type.shared:
            found = normalise_minibatch.bind(x, scale, bias, self._epoch, epsilon=epsilon)
        else:
            found = _normalise_rows(x, scale, bias, epsilon)
        y, mean, variance, count = found
        if all(value.node.primitive is PARAMETER for value in stored):
            leaves = [value.node for value in stored]
            leaves += [self._counters[leaves[1]]] if leaves[1] in self._counters else []
            places = [self.buffers.setdefault(leaf, len(self.buffers)) for leaf in leaves]
            self.updates.append(RunningUpdate(node.attrs["momentum"], *places))
            self.moments += [mean, variance * fn.cast(count / fn.maximum(count - 1, 1), dtype)]
        return y


def _normalise_rows(x: Value, scale: Value, bias: Value, epsilon: float) -> tuple[Value, ...]:
    """What `normalise_minibatch` gives, for any dataset."""
    x = fn.moveaxis(x, 1, -1)
    own = fn.sum(x, axes := range(x.ndim - 1))
    size: Any = fn.asarray(1, "int64")
    for length in fn.shape(x)[:-1]:
        size = size * length
    count = rows.sum(null_with(fn.cast(size, "float64"), fn.stop_gradient(own[0])))
    mean = rows.sum(own) / fn.cast(count, x.dtype)
    variance = rows.sum(fn.sum(fn.square(x - mean), axes)) / fn.cast(count, x.dtype)
    y = (x - mean) * (scale / fn.sqrt(variance + epsilon)) + bias
    return fn.moveaxis(y, -1, 1), mean, variance, count
