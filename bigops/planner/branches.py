"""The pass that lets a branch's cheap side run apart from its heavy side."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from bigops.core.function import Function, inline
from bigops.core.ir import Node, Value, next_serial
from bigops.core.leaves import NULL_CONSTANT, null
from bigops.primitives.control.flow import branch_on, switch
from bigops.primitives.control.nulls import fill_null


def share_held(value: Value) -> float:
    """A guess at the share of the rows for which `value` is not null."""
    if value.node.primitive is not switch:
        return 1
    place = next(i for i, output in enumerate(value.node.outputs) if output is value)
    results = [branch.results[place] for branch in value.node.attrs["branches"]]
    return sum(result.node.primitive is not NULL_CONSTANT for result in results) / len(results)


def split_switch(
    node: Node, inputs: Sequence[Value], heavy: Callable[[Function], bool]
) -> list[Value] | None:
    """A switch as two, and the `fill_null` nodes that join their results.

    The first runs the cheap branches. For the other rows it passes on what the second needs, which
    is null for the rest, so that only those rows' values have to reach the second.
    """
    branches: Sequence[Function] = node.attrs["branches"]
    apart = [heavy(branch) for branch in branches]
    if all(apart) or not any(apart):
        return None
    index, *args = inputs
    needed = [
        i
        for i, arg in enumerate(args)
        if not arg.type.shared
        and any(far and b.params[i] in b.used for b, far in zip(branches, apart, strict=True))
    ]
    passed = [index, *(args[i] for i in needed)]

    def nulls(like: Sequence[Value]) -> list[Value]:
        return [null(value.type) for value in like]

    mark = next_serial()
    first = branch_on(
        index,
        mark,
        [
            [*passed, *nulls(node.outputs)] if far else [*nulls(passed), *inline(branch, args)]
            for branch, far in zip(branches, apart, strict=True)
        ],
    )
    for i, value in zip(needed, first[1:], strict=False):
        args[i] = value
    mark = next_serial()
    second = branch_on(
        first[0],
        mark,
        [
            inline(branch, args) if far else nulls(node.outputs)
            for branch, far in zip(branches, apart, strict=True)
        ],
    )
    return [fill_null(*pair) for pair in zip(first[len(passed) :], second, strict=True)]
