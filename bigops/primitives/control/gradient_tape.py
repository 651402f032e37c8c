"""Branches and loops that keep what a gradient could not compute again.

Backward repeats a body's pure nodes, which give the same answer. A user's function may not, so its
results leave a branch as extra results, and a loop that asks one counts its iterations.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from bigops.core.function import ancestors, walk
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant, null
from bigops.primitives.control.flow import branch_on, loop
from bigops.primitives.dataset.over_rows import over_rows
from bigops.primitives.math.elementwise import add


def _unrepeatable(node: Node) -> bool:
    return any(
        n.inputs and not n.primitive.pure and n.primitive is not over_rows for n in walk([node])
    )


def recorded_branch(index: Value, mark: int, results: Sequence[Sequence[Value]]) -> Sequence[Value]:
    """`branch_on`, for a node that may be differentiated."""
    records = [
        (i, value)
        for i, branch in enumerate(results)
        for node in ancestors(branch, lambda value: value.node.serial < mark)
        if _unrepeatable(node)
        for value in node.outputs
    ]
    extended = [
        [*branch, *(value if owner == i else null(value.type) for owner, value in records)]
        for i, branch in enumerate(results)
    ]
    return branch_on(index, mark, extended)[: len(results[0])]


def recorded_loop(
    test: Callable[[list[Value]], Value],
    body: Callable[[list[Value]], Sequence[Value]],
    init: Sequence[Value],
    max_iterations: int,
) -> Sequence[Value]:
    """`loop`, for a node that may be differentiated."""
    final = loop(test, body, init, max_iterations)
    if not final or not _unrepeatable(final[0].node):
        return final
    return loop(
        lambda state: test(state[:-1]),
        lambda state: [*body(state[:-1]), add(state[-1], constant(1))],
        [*init, constant(0)],
        max_iterations,
    )[:-1]
