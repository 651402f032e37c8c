"""Rules for If, Loop and Scan. A subgraph arrives as a function from its inputs to its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

from bigops import functional as bo
from bigops.core.errors import ModelError
from bigops.core.ir import Value, next_serial
from bigops.core.leaves import placeholder
from bigops.core.types import TensorType, normalise_axis
from bigops.interop.adapters import Rule, attribute
from bigops.interop.constant_folding import entries
from bigops.interop.onnx.common import are_known
from bigops.interop.onnx.sequences import (
    Items,
    Stacked,
    any_edge,
    append_item,
    no_items,
    stack_sequence,
)
from bigops.primitives.control.flow import branch_on, loop

MAX_ITERATIONS: Final = 100_000  # Of a Loop that only its condition ends.
_UNBOUNDED: Final = 2**31 - 1  # Exporters write a `while` as a loop with a huge trip count.

Subgraph = Callable[..., list[Any]]


def _scalar(x: Value) -> Any:
    """The only element of `x`: a number if it is known."""
    return entries(x if x.type.static and set(x.shape) <= {1} else bo.reshape(x, ()))[0]


def _tensor(edge: Any, like: Any = None) -> Value:
    """What a branch or a loop hands on, as one tensor. An empty sequence has the type of `like`."""
    if isinstance(edge, Items) and not edge.values and like is not None:
        return no_items(_tensor(like)[0] if isinstance(like, Stacked) else like.values[0])
    if not isinstance(edge, Value | Items | Stacked):
        raise ModelError("a branch or loop that rows decide hands on tensors and sequences only")
    return edge if isinstance(edge, Value) else stack_sequence(edge)


def _edge(value: Value, like: Any) -> Any:
    return value if isinstance(like, Value) else Stacked(value)


def _if(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Any]:
    taken = _scalar(condition)
    if are_known([taken]):  # The other branch need not even make sense for these shapes.
        return then_branch() if taken else else_branch()
    mark = next_serial()
    pairs = list(zip(else_branch(), then_branch(), strict=True))
    results = [[_tensor(pair[i], pair[1 - i]) for pair in pairs] for i in (0, 1)]
    return [_edge(v, p[0]) for v, p in zip(branch_on(taken, mark, results), pairs, strict=True)]


def iterate(
    step: Callable[[Value, list[Any]], tuple[list[Any], Sequence[Value]]],
    init: Sequence[Any],
    trips: Any,
    guarded: bool = False,
) -> tuple[list[Any], list[Value]]:
    """The last state, and the stacks of what each step emits.

    ``step(i, state)`` gives the next state and what it emits. It runs `trips` times. If `guarded`,
    it runs only while the first item of the state is true, and `trips` may be ``None``.
    """
    # A trial step tells the types of what is emitted, and of the items of an empty sequence.
    after, emitted = step(placeholder(TensorType("int64")), list(init))
    start = [_tensor(edge, like) for edge, like in zip(init, after, strict=True)]
    count = len(start)

    def edges(values: Sequence[Value]) -> list[Any]:
        return [_edge(value, like) for value, like in zip(values, init, strict=False)]

    def test(state: list[Value]) -> Value:
        if trips is None:
            return state[0]
        return state[0] & (state[-1] < trips) if guarded else state[-1] < trips

    def body(state: list[Value]) -> list[Value]:
        after, items = step(state[-1], edges(state))
        stacks = [append_item(*pair) for pair in zip(state[count:-1], items, strict=True)]
        return [*map(_tensor, after, edges(state)), *stacks, state[-1] + 1]

    limit = MAX_ITERATIONS if trips is None else max(trips, 0) if are_known([trips]) else _UNBOUNDED
    last = loop(test, body, [*start, *map(no_items, emitted), bo.asarray(0, "int64")], limit)
    stacks = list(last[count:-1])
    if trips is not None and are_known([trips]) and not guarded:
        stacks = [bo.ensure_shape(stack, (limit, *stack.shape[1:])) for stack in stacks]
    return edges(last), stacks


@any_edge
def _loop(
    count: Value | None = None, going: Value | None = None, *init: Any, body: Subgraph
) -> Any:
    trips = None if count is None else _scalar(count)
    trips = None if are_known([trips]) and (trips or 0) >= _UNBOUNDED else trips
    first = True if going is None else _scalar(going)

    def step(i: Value, state: list[Any]) -> tuple[list[Any], Sequence[Value]]:
        # A step runs only while the condition holds, and a counted loop just hands it on.
        again, *results = body(i, bo.asarray(True), *state[1:])
        endless.append(are_known([verdict := _scalar(again)]) and bool(verdict))
        return [bo.asarray(verdict, "bool"), *results[: len(init)]], results[len(init) :]

    # The body's condition counts even if the node has none, as in ONNX Runtime. Exporters write
    # `break` that way.
    endless: list[bool] = []
    state, stacks = iterate(step, [bo.asarray(first, "bool"), *init], trips, guarded=True)
    if trips is not None and are_known([trips, first]) and first and all(endless):
        stacks = [bo.ensure_shape(stack, (max(trips, 0), *stack.shape[1:])) for stack in stacks]
    return [*state[1:], *stacks]


def _scan(*operands: Value, body: Subgraph, scanned: int, **layout: Sequence[int]) -> list[Value]:
    def option(name: str, i: int) -> int:
        return layout[name][i] if layout[name] else 0

    init, inputs = operands[:-scanned], []
    for i, x in enumerate(operands[-scanned:]):
        x = bo.moveaxis(x, option("input_axes", i), 0)
        inputs.append(bo.flip(x, 0) if option("input_directions", i) else x)

    def step(i: Value, state: list[Any]) -> tuple[list[Any], Sequence[Value]]:
        results = body(*state, *(x[i] for x in inputs))
        return results[: len(init)], results[len(init) :]

    state, stacks = iterate(step, init, bo.shape(inputs[0])[0])
    for i, stack in enumerate(stacks):
        stack = bo.flip(stack, 0) if option("output_directions", i) else stack
        state.append(bo.moveaxis(stack, 0, normalise_axis(option("output_axes", i), stack.ndim)))
    return state


RULES: Final = {
    "If": Rule(_if, then_branch=attribute("then_branch"), else_branch=attribute("else_branch")),
    "Loop": Rule(_loop, body=attribute("body")),
    "Scan": {
        9: Rule(
            _scan,
            body=attribute("body"),
            scanned=attribute("num_scan_inputs"),
            input_axes=attribute("scan_input_axes", ()),
            input_directions=attribute("scan_input_directions", ()),
            output_axes=attribute("scan_output_axes", ()),
            output_directions=attribute("scan_output_directions", ()),
        )
    },
}
