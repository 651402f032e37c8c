"""Fixing a graph's dataset values, all of them or some."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

from bigops.core import tree
from bigops.core.errors import GraphError
from bigops.core.function import ancestors, substitute
from bigops.core.ir import Value
from bigops.core.signature import Signature
from bigops.driver.passes import Driver, per_row, with_known_keys
from bigops.driver.reducing import Dataset
from bigops.primitives.dataset import reduces_rows
from bigops.primitives.elementwise import check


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


def frozen(signature: Signature, dataset: Dataset, fixed: Signature | None = None) -> Signature:
    """The graph with the values of `fixed`, or else all dataset values, computed on `dataset`."""
    if fixed is None:
        _warn_of_gates(signature)
        used = signature.function.used
        layers = {name: value for name, value in signature.layers.items() if value in used}
        both = signature.function.returning([*signature.function.results, *layers.values()])
        values = iter(Driver(dataset).resolve(both).results)
        outputs = tree.refill(dict(signature.outputs), values)
        return replace(signature, outputs=outputs, layers=dict(zip(layers, values, strict=True)))
    results = per_row(fixed, Driver(dataset)).results
    # Simplifying first would merge a reference with the equal reduction that is to stay live.
    known = dict(zip(fixed.function.results, results, strict=True))
    values = iter(with_known_keys(substitute(signature.to_parts()[0], known)).results)
    outputs = tree.refill(dict(signature.outputs), values)
    return replace(
        signature, outputs=outputs, layers=dict(zip(signature.layers, values, strict=True))
    )


def _warn_of_gates(signature: Signature) -> None:
    for node in (node for node in signature.function.nodes if node.primitive is check):
        if node.inputs[1].type.shared and any(map(reduces_rows, ancestors(node.inputs[1:2]))):
            warnings.warn(
                f"freeze decides the check {node.attrs['message']!r} on these rows, so it will "
                "never look at new ones. To keep it live, name what to fix with only=.",
                stacklevel=5,
            )
