"""Marking the work on selected elements: from an `argwhere` to the `scatter` that puts them back.

Each row selects its own number of elements, as it sends tokens to an expert. That number is gone
after the scatter, so a back end that gets the whole stretch need not group the rows by it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from bigops.core.function import Function, ancestors, close_over, descend
from bigops.core.ir import Node, Primitive
from bigops.primitives.control.composite import composite
from bigops.primitives.math.matmul import matmul
from bigops.primitives.shape.indexing import argwhere, scatter

selection: Final = Primitive(
    "selection",
    lambda *types, body: tuple(value.type for value in body.results),
    evaluate=lambda batch, *args, body: batch.run(body, args),
    pure=False,
    sets_level=True,
)


def with_selections(function: Function, accepts: Callable[[Node], bool]) -> Function:
    """`function`, with one node for each such stretch that a back end `accepts`."""
    if not any(node.primitive is argwhere for node in function.walk()):
        return function
    env = {param: param for param in function.params}
    selected: set[Node] = set()
    for node in function.nodes:
        inputs = [env[value] for value in node.inputs]
        results = descend(node, inputs, lambda body: with_selections(body, accepts))
        reads = [value.node in selected for value in node.inputs]
        if not _scatters(node):
            if any(reads) or (node.primitive is argwhere and not node.outputs[0].type.shared):
                selected.add(node)
        elif any(reads) and not reads[0]:
            members = {node, *ancestors(node.inputs, lambda value: value.node not in selected)}
            (body,), captured = close_over([node.outputs], members.__contains__)
            whole = selection.bind(*(env[value] for value in captured), body=body)
            if not _repeats_a_product(function, members - {node}, node) and accepts(whole[0].node):
                results = whole
        env.update(zip(node.outputs, results, strict=True))
    return function.returning(env[value] for value in function.results)


def _scatters(node: Node) -> bool:
    """Whether `node` writes into its first operand."""
    whole = node.primitive is composite and node.attrs["op"] == "ScatterElements"
    return whole or node.primitive is scatter


def _repeats_a_product(function: Function, before: set[Node], end: Node) -> bool:
    """Whether one would run twice. What others need of the nodes `before` is run for them too."""
    needed = function.leaving(before, {*before, end})
    again = ancestors(needed, lambda value: value.node not in before)
    return any(node.primitive is matmul for node in again)
