"""Gates: checks on the whole dataset, which must go on looking at new rows after a freeze."""

from __future__ import annotations

from collections.abc import Sequence

from bigops.core.errors import GraphError
from bigops.core.function import Function, ancestors, copy, inline, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import PLACEHOLDER, placeholder
from bigops.primitives.dataset.over_rows import over_rows
from bigops.primitives.math.elementwise import check
from bigops.transforms.simplify import simplify


def watched_by_gates(function: Function) -> set[Node]:
    """The reductions that gates test, other than a drift score's, which have their roles.

    Raises if fixing one and leaving it live could both be meant.
    """
    originals: dict[Node, Node] = {}
    gates: list[tuple[Value, Value, str]] = []

    # In a copy, the checks inside branches read the outer values themselves.
    def note(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if _is_gate(node, inputs):
            gates.append((inputs[0], inputs[1], node.attrs["message"]))
        if node.primitive is not over_rows:
            return None
        (value,) = copy(node, inputs)
        originals[value.node] = node
        return [value]

    rewrite(function, lambda: note)
    watched = set()
    for checked, condition, message in gates:
        between = ancestors([condition], lambda value: value.node in originals)
        read = {condition, *(value for node in between for value in node.inputs)}
        tested = [v for v in read if v.node in originals and "role" not in v.node.attrs]
        if _has_equal_values(tested):
            raise GraphError(
                f"The check {message!r} has the same bo.rows value twice, so it is not clear which "
                "is the reference. Fix that one first, with graph.freeze(df, only=reference). "
                "If neither is, build the value once."
            )
        for node in (value.node for value in tested):
            if not _feeds_rows(function, originals[node]):
                watched.add(originals[node])
            elif not _validates(checked, node):
                raise GraphError(
                    f"The check {message!r} tests a bo.rows.{node.attrs['kind']} that the rows' "
                    "results use too, so fixing it would switch the check off. Give the check a "
                    "value of its own, which stays live, or fix this one on purpose, with "
                    "graph.freeze(df, only=value)."
                )
    return watched


def _is_gate(node: Node, inputs: Sequence[Value]) -> bool:
    return node.primitive is check and inputs[1].type.shared


def _validates(checked: Value, reduction: Node) -> bool:
    """Whether a check is about the statistic itself, as that of a histogram's edges is."""
    about = checked.type.shared or reduction.attrs["kind"] == "vocabulary"
    return about and reduction in ancestors([checked])


def _has_equal_values(values: Sequence[Value]) -> bool:
    params = (node.outputs[0] for node in ancestors(values) if node.primitive is PLACEHOLDER)
    return len(set(simplify(Function(tuple(params), tuple(values))).results)) < len(values)


def _feeds_rows(function: Function, reduction: Node) -> bool:
    """Whether a row's own value depends on `reduction`, other than through a gate."""
    stand_in = placeholder(reduction.outputs[0].type)

    def rule(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
        if node is reduction:
            return [stand_in]
        return inputs[:1] if _is_gate(node, inputs) else None

    made = ancestors(inline(function, function.params, lambda: rule))
    own = (value for node in made for value in node.outputs if not value.type.shared)
    return stand_in.node in ancestors(own)
