"""Fixing a graph's dataset values, all of them or some."""

from __future__ import annotations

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
                f"layers, but got {given!r}. Name a value of a loaded or nested graph in layers=."
            )
        if not (nodes := list(filter(reduces_rows, ancestors(leaves)))):
            raise GraphError(f"freeze: {given!r} depends on no bo.rows value. Leave it out.")
        values.update(dict.fromkeys(value for node in nodes for value in node.outputs))
    outputs = {str(i): value for i, value in enumerate(values)}
    return replace(signature, outputs=outputs, layers={}, metadata={})


def frozen(signature: Signature, dataset: Dataset, fixed: Signature | None = None) -> Signature:
    """The graph with the values of `fixed`, or else all dataset values, computed on `dataset`."""
    results = per_row(fixed or signature, Driver(dataset)).results
    if fixed is None:
        return replace(signature, outputs=tree.refill(dict(signature.outputs), results), layers={})
    # Simplifying first would merge a reference with the equal reduction that is to stay live.
    known = dict(zip(fixed.function.results, results, strict=True))
    values = iter(with_known_keys(substitute(signature.to_parts()[0], known)).results)
    outputs = tree.refill(dict(signature.outputs), values)
    return replace(
        signature, outputs=outputs, layers=dict(zip(signature.layers, values, strict=True))
    )
