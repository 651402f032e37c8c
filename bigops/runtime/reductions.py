"""One pass: the reductions that are ready become one aggregator, and then their results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from bigops.analysis.constants import as_constant
from bigops.core.aggregator import Aggregator, Rows, Together
from bigops.core.errors import GraphError, list_items
from bigops.core.function import Function, ancestors, inline
from bigops.core.ir import Node, Value
from bigops.core.leaves import Input, constant_value
from bigops.core.types import TensorType
from bigops.primitives.dataset.keyed import ByKey, KeyTable
from bigops.primitives.dataset.over_rows import keys_of, over_rows, reduction_of
from bigops.primitives.dataset.quantiles import Narrowing
from bigops.primitives.math.pooled import pool_at_source
from bigops.runtime.key_tables import Joined, looked_up, place_in


class Dataset(Protocol):
    """Rows that the driver can reduce, in memory or on Spark."""

    def aggregate(self, function: Function, aggregator: Together) -> list[Any]:
        """One pass: what `aggregator` makes of the results of `function` on all rows.

        `function` takes the graph's inputs. A `Joined` may stand for a `KeyTable`.
        """

    def row_ids(self, function: Function) -> Value:
        """A further parameter: each row's first result, plus its rank among the rows that have it.

        They rank by the second result. The dataset feeds the parameter from then on.
        """
        raise GraphError(
            "bo.rows.target_encode cannot be computed inside a loop over the dataset, or in a "
            "loss. Compute it outside, and pass it in."
        )

    def cache_rows(self) -> AbstractContextManager[object]:
        """Keep the rows at hand for many passes."""


def run_pass(dataset: Dataset, function: Function, nodes: Sequence[Node]) -> tuple[Function, str]:
    """`function` with the results of `nodes` in their place, and those results in words."""
    groups = _by_keys(nodes)
    terms: dict[Value, int] = {}
    parts: list[Aggregator[Rows, Any, Any]] = []
    positions = []
    for group in groups:
        keys, read = keys_of(group[0]), [node.inputs[0] for node in group]
        if keys:
            types = tuple(TensorType(key.dtype) for key in keys)
            parts.append(ByKey(types, tuple(map(reduction_of, group))))
        else:
            parts.append(reduction_of(group[0]).alone())
            read = [pool_at_source(read[0])] if group[0].attrs["kind"] == "sum" else read
        positions.append(tuple(terms.setdefault(value, len(terms)) for value in (*keys, *read)))
    results = dataset.aggregate(function.returning(terms), Together(tuple(parts), tuple(positions)))
    found = {
        node: (result, i)
        for group, result in zip(groups, results, strict=True)
        for i, node in enumerate(group)
    }
    places: dict[int, Value] = {}

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if node not in found:
            return None
        (result, i), count = found[node], node.attrs.get("keys", 0)
        keys, default = inputs[1 : 1 + count], [*inputs[1 + count :], None][0]
        if isinstance(result, Narrowing):
            return over_rows.bind(*inputs, **{**node.attrs, "known": result})
        if isinstance(result, Joined):
            return [result.value(i, keys)]
        if isinstance(result, KeyTable):
            if id(result) not in places:
                places[id(result)] = place_in(result, keys)
            like, size = node.outputs[0].type, len(result.keys[0])
            return [looked_up(result.columns[i], size, places[id(result)], like, default)]
        return [as_constant(result, node.outputs[0])]

    joined = [param for result in results if isinstance(result, Joined) for param in result.params]
    outputs = inline(function, function.params, lambda: rule)
    words = (
        f"rows.{node.attrs['kind']}({_list_inputs(node)}) {_describe_result(node, found[node][0])}"
        for node in nodes
    )
    return Function((*function.params, *joined), tuple(outputs)), list_items(list(words), 12)


def _by_keys(nodes: Sequence[Node]) -> list[list[Node]]:
    """The nodes that share their keys, and each node without keys on its own."""
    groups: dict[object, list[Node]] = defaultdict(list)
    for node in nodes:
        groups[tuple(map(id, keys_of(node))) or node].append(node)
    return list(groups.values())


def _list_inputs(node: Node) -> str:
    values = (value for each in ancestors(node.inputs[:1]) for value in each.outputs)
    return list_items([value.name for value in values if isinstance(value, Input)], 3)


def _describe_result(node: Node, result: Any) -> str:
    if isinstance(result, Narrowing):
        return "narrowed down"
    if isinstance(result, Joined):
        return "by key, too large to look up, so Spark shuffles the rows to it"
    if isinstance(result, KeyTable):
        return f"by key = a table of {len(result.keys[0]):,} keys"
    return f"= {show_constant(as_constant(result, node.outputs[0]))}"


def show_constant(value: Value) -> str:
    """A constant or null, in a few characters."""
    array = constant_value(value)
    if array is None:
        return "null"
    if array.ndim:
        return str(value.type)
    return f"{array:.6g}" if array.dtype.kind == "f" else str(array)
