"""A score as a function of its terms: the results of trees, and values of one feature each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from bigops.core.errors import GraphError
from bigops.core.function import ancestors, copy, walk
from bigops.core.ir import Node, Value
from bigops.core.leaves import PLACEHOLDER
from bigops.core.types import FLOAT
from bigops.primitives.math.elementwise import flat
from bigops.primitives.shape.layout import concat
from bigops.primitives.trees.ensemble import tree_ensemble
from bigops.transforms.attribution.owners import Owners

_SUMS: Final = frozenset(["add", "subtract", "negative", "cast", "sum", "mean"])


@dataclass(frozen=True)
class Decomposition:
    """`nodes` compute `score` from `terms`, and `linear` says whether they only scale and add."""

    score: Value
    terms: list[Value]
    nodes: list[Node]
    linear: bool

    def at(self, points: Sequence[Value]) -> Value:
        """The score with other values in place of the terms."""
        env = dict(zip(self.terms, points, strict=True))
        for node in self.nodes:
            made = copy(node, [env.get(value, value) for value in node.inputs])
            for old, new in zip(node.outputs, made, strict=True):
                env.setdefault(old, new)
        return env.get(self.score, self.score)


def is_trees(value: Value) -> bool:
    return value.node.primitive is tree_ensemble


def cut(score: Value, owners: Owners) -> Decomposition:
    """Cut as late as possible if the rest is then linear, and else as early as a gradient reaches.

    So a network is explained along the straight line to its inputs, or to their embeddings.
    """

    def smooth(value: Value) -> bool:
        operands = [v for v in value.node.inputs if not owners.constant(v)]
        floats = all(v.dtype in FLOAT and v.type.static for v in operands)
        return value.node.primitive.gradient not in (None, flat) and floats

    late = _cut(score, owners, lambda value: True)
    found = late if late.linear else _cut(score, owners, lambda value: not smooth(value))
    if ragged := [term for term in found.terms if not term.type.static]:
        raise GraphError(
            f"attributions: a ragged value ({ragged[0].type}) meets other features before it is "
            "pooled, so it has no baseline. Give the input a fixed shape."
        )
    if any(node.primitive is tree_ensemble for node in walk(found.nodes)):
        raise GraphError(
            "attributions: the graph has trees inside a branch or a loop. Explain the model that "
            "holds the trees by itself."
        )
    return found


def _cut(score: Value, owners: Owners, may_end: Callable[[Value], bool]) -> Decomposition:
    def is_term(value: Value) -> bool:
        if owners.constant(value) or value.dtype not in FLOAT:
            return False
        return is_trees(value) or (owners.separate(value) and may_end(value))

    def stop(value: Value) -> bool:
        return owners.constant(value) or value.node.primitive is PLACEHOLDER or is_term(value)

    nodes = ancestors([score], stop)
    read = dict.fromkeys([score, *(value for node in nodes for value in node.inputs)])
    linear = all(_linear(node, owners) for node in nodes)
    return Decomposition(score, list(filter(is_term, read)), nodes, linear)


def _linear(node: Node, owners: Owners) -> bool:
    varying = [i for i, value in enumerate(node.inputs) if not owners.constant(value)]
    if any(v.dtype not in FLOAT for v in (*node.outputs, *(node.inputs[i] for i in varying))):
        return False
    name = node.primitive.name
    if name in _SUMS or node.primitive is concat:
        return True
    if name in ("multiply", "matmul"):
        return len(varying) == 1
    return varying == [0] and (name == "divide" or bool(node.primitive.moves))
