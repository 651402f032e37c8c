"""Fixing a graph's dataset values: they are marked, and then replaced by their results.

That simplifies nothing else, so weights can still be trained, and a reduction that stays live is
not merged with an equal one that is fixed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, Final

from bigops.analysis.constants import compute_constants
from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.function import Function, ancestors, rewrite, substitute, walk
from bigops.core.ir import Node, Value
from bigops.core.leaves import constant, constant_value
from bigops.core.signature import Signature
from bigops.primitives.control.flow import switch
from bigops.primitives.control.nulls import is_null
from bigops.primitives.dataset.over_rows import LIVE, is_row_id, over_rows, reduces_rows
from bigops.runtime.driver import Driver, raise_failed_checks, with_known_keys
from bigops.runtime.gates import watched_by_gates
from bigops.runtime.reductions import Dataset
from bigops.transforms.simplify import simplify

_MARKED: Final = "marked"  # The role of a reduction that is yet to be fixed.


def fixed_by(signature: Signature, only: Any) -> Signature:
    """The graph whose outputs are the dataset values behind `only`."""
    named = {**signature.layers, **signature.outputs}
    inside, values = set(signature.to_parts()[0].nodes), {}
    for given in only if isinstance(only, list | tuple | set) else [only]:
        if isinstance(given, str) and given not in named:
            raise GraphError(f"freeze: there is no output or layer {given!r}, only {list(named)}.")
        leaves = tree.leaves(named[given] if isinstance(given, str) else given)
        if not all(isinstance(leaf, Value) and leaf.node in inside for leaf in leaves):
            raise GraphError(
                f"freeze: only= takes values of this graph, or the names of its outputs and "
                f"layers, but got {given!r}. Training, loading and nesting copy a graph's values, "
                "so name this one in layers= and pass its name."
            )
        if not (nodes := list(filter(reduces_rows, ancestors(leaves)))):
            raise GraphError(f"freeze: {given!r} depends on no bo.rows value. Leave it out.")
        values.update(dict.fromkeys(value for node in nodes for value in node.outputs))
    outputs = {str(i): value for i, value in enumerate(values)}
    return replace(signature, outputs=outputs, layers={}, metadata={})


def freeze_values(
    signature: Signature, dataset: Dataset, fixed: Signature | None = None
) -> Signature:
    """The graph with the values of `fixed`, or else all but its gates', computed on `dataset`.

    Without `fixed`, its weights become constants too.
    """
    if fixed is None:
        used = signature.function.used
        signature = replace(
            signature, layers={n: v for n, v in signature.layers.items() if v in used}
        )
    function = mark(signature.to_parts()[0], None if fixed is None else set(fixed.function.walk()))
    function = without_folds(function, lambda row: is_row_id(row.node) and is_marked(row.node))
    function = fix_marked(function, Driver(dataset))
    return with_function(signature, simplify(function) if fixed is None else function)


def with_function(signature: Signature, function: Function) -> Signature:
    """The graph whose outputs, and then layers, are the results of `function`."""
    values, inputs = iter(function.results), tuple[Any, ...](function.params)
    outputs = tree.refill(dict(signature.outputs), values)
    layers = dict(zip(signature.layers, values, strict=True))
    return replace(signature, inputs=inputs, outputs=outputs, layers=layers)


def freezable(function: Function) -> set[Node]:
    """The reductions that a plain freeze fixes."""
    found = {n for n in function.walk() if n.primitive is over_rows and n.attrs.get("role") != LIVE}
    return found and found - watched_by_gates(function)


def mark(function: Function, nodes: Collection[Node] | None = None) -> Function:
    """`function`, with these reductions marked for `fix_marked`. A drift score's never are."""
    chosen = freezable(function) if nodes is None else nodes

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if node.primitive is not over_rows or node not in chosen or node.attrs.get("role") == LIVE:
            return None
        return over_rows.bind(*inputs, **{**node.attrs, "role": _MARKED})

    return rewrite(function, lambda: rule)


def is_marked(node: Node) -> bool:
    """Whether it is, or holds, a marked reduction."""
    return _MARKED in _roles(node)


def _roles(node: Node) -> set[str | None]:
    return {found.attrs.get("role") for found in walk([node]) if found.primitive is over_rows}


def without_folds(function: Function, is_id: Callable[[Value], bool]) -> Function:
    """`function` for new rows. They have no id, so a target encoding gives them all its folds."""

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        return [constant(True)] if node.primitive is is_null and is_id(inputs[0]) else None

    return rewrite(function, lambda: rule)


def fix_marked(
    function: Function, driver: Driver, changes: Callable[[Node], bool] | None = None
) -> Function:
    """`function` with its marked reductions computed, and the branches on them decided.

    Those that depend on a node that `changes` stay marked, for a later call.
    """
    while due := list(dict.fromkeys(_due(function, changes))):
        known = driver.resolve(function.returning(due))
        if any(map(reduces_rows, known.nodes)):
            raise _out_of_reach()
        values = [compute_constants([v])[0] if v.type.shared else v for v in known.results]
        function = substitute(function, dict(zip(due, values, strict=True)))
    raise_failed_checks(function)
    return with_known_keys(function)


def _due(function: Function, changes: Callable[[Node], bool] | None) -> Iterator[Value]:
    """The marked values that can be fixed now, and the branches' indices that they decide."""
    waiting, live, fixed = set[Node](), set[Node](), set[Node]()

    def reads(values: Sequence[Value], nodes: set[Node]) -> bool:
        return any(value.node in nodes for value in values)

    for node in function.nodes:
        roles = _roles(node)
        marked, branches = _MARKED in roles, node.primitive is switch and node.inputs[0].type.shared
        # What is reduced vanishes into the result, but a key is read again for each new row.
        kept = node.inputs[1:] if node.primitive is over_rows else node.inputs
        if roles - {_MARKED} or reads(kept, live):
            live.add(node)
        if marked or reads(node.inputs, fixed):
            fixed.add(node)
        if reads(node.inputs, waiting) or (changes and changes(node)) or (marked and branches):
            waiting.add(node)
        decider = node.inputs[0].node if branches else node
        if marked and decider in live:
            raise _out_of_reach()
        if decider in waiting or decider in live:
            continue
        if branches and (marked or decider in fixed) and constant_value(node.inputs[0]) is None:
            yield node.inputs[0]
        elif marked and not branches:
            yield from (value for value in node.outputs if value in function.used)


def _out_of_reach() -> GraphError:
    return GraphError(
        "A bo.rows value cannot be fixed: it lies in a branch or loop that is decided anew for the "
        "rows that are scored, or its key has passed a gate. Compute it outside the branch or "
        "loop, and from the key before the gate."
    )
