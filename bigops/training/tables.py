"""Finding the parameters that are only ever looked up, and taking those lookups out of a function.

A looked-up row then comes in like a column, and its gradient goes out like one. So neither the
table nor a gradient of its size is needed where the function runs.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bigops import functional as fn
from bigops.core.function import Function, Rewrite, inline, rewrite
from bigops.core.ir import Node, Value, next_serial
from bigops.core.leaves import null, placeholder
from bigops.primitives.control.flow import branch_on, switch
from bigops.primitives.shape.indexing import gather


@dataclass(frozen=True)
class TableRead:
    """A block's `column` holds ids into the table of this `number`, whose rows have that type."""

    number: int
    column: int
    shape: tuple[int, ...]
    dtype: Any


def dependents(function: Function, sources: Collection[Value]) -> set[Value]:
    """`sources`, and every value of `function` that is computed from one of them."""
    found = set(sources)
    for node in function.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _is_lookup(node: Node) -> bool:
    if node.primitive is not gather or node.attrs["axis"] or len(node.inputs) != 2:
        return False
    return not node.inputs[1].type.shared


def _replacement_rule(found: Mapping[Node, Value]) -> Rewrite:
    return lambda node, inputs: (found[node],) if node in found else None


def hoist_lookups(function: Function, weights: Collection[Value]) -> Function:
    """`function`, with the lookups into `weights` moved out of its branches.

    The ids are still computed inside a branch, and are null for the rows that don't take it.
    """
    held = set(weights)

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if node.primitive is not switch or held.isdisjoint(inputs):
            return None
        index, *args = inputs
        bodies: list[tuple[Function, Rewrite]] = []
        for number, branch in enumerate(node.attrs["branches"]):
            given = {p: arg for p, arg in zip(branch.params, args, strict=True) if arg in held}
            body, found = hoist_lookups(branch, given), {}
            for lookup in (n for n in body.nodes if _is_lookup(n) and n.inputs[0] in given):
                mark = next_serial()
                (ids,) = inline(body.returning(lookup.inputs[1:]), args)
                sides = [[null(ids.type)] for _ in node.attrs["branches"]]
                sides[number] = [ids]
                outside = branch_on(index, mark, sides)
                found[lookup] = gather(given[lookup.inputs[0]], *outside, axis=0)
            bodies.append((body, _replacement_rule(found)))
        mark = next_serial()
        results = [inline(body, args, lambda: swap) for body, swap in bodies]  # noqa: B023
        return branch_on(index, mark, results)

    return rewrite(function, lambda: rule)


def tables_of(
    function: Function, weights: Sequence[Value], changing: Collection[Value]
) -> set[int]:
    """The positions of the `weights` that are read only by lookups whose ids never change."""
    moving, otherwise = dependents(function, changing), set(function.results)
    for node in function.nodes:
        if not (_is_lookup(node) and node.inputs[1] not in moving):
            otherwise.update(node.inputs)
    return {i for i, w in enumerate(weights) if w not in otherwise and w.shape and all(w.shape)}


def lift_lookups(
    function: Function, tables: Mapping[Value, str]
) -> tuple[Function, list[tuple[Value, Value]]]:
    """`function` with a further parameter for each lookup, and the table and ids of each.

    The ids are checked and count from 0. `tables` gives each table's name, for that check's error.
    """
    found = {
        node: placeholder(node.outputs[0].type)
        for node in function.nodes
        if _is_lookup(node) and node.inputs[0] in tables
    }
    given = [node.inputs[1] for node in found]
    both = function.returning([*given, *function.results])
    results = inline(both, function.params, lambda: _replacement_rule(found))
    read = []
    for node, index in zip(found, results, strict=False):
        table, ids = node.inputs[0], fn.cast(index, "int64")
        count = table.shape[0] or 0
        message = f"An index is out of range for {tables[table]!r}, which has {count} rows."
        read.append((table, fn.check(ids, (ids >= -count) & (ids < count), message) % count))
    params = (*(p for p in function.params if p not in tables), *found.values())
    return Function(params, tuple(results[len(given) :])), read
