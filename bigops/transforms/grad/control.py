"""Gradients of the primitives that treat rows differently: branches, loops and ``bo.rows``."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from bigops import functional as fn
from bigops.core.function import Function, ancestors, copy
from bigops.core.ir import Node, Primitive, Value, next_serial
from bigops.core.leaves import constant, constant_value, null
from bigops.core.types import FLOAT
from bigops.primitives.control.flow import branch_on, loop, switch, while_loop
from bigops.primitives.control.nulls import fill_null
from bigops.primitives.dataset.over_rows import over_rows, rows_gradient
from bigops.primitives.math import elementwise
from bigops.transforms.grad.terms import Term, null_with

if TYPE_CHECKING:
    from bigops.transforms.grad.sweep import Backward

# A loop that may run longer than this is undone in chunks.
_SHORT_LOOP: Final = 16


@dataclass(frozen=True)
class BackwardStep:
    """A node as the sweep meets it. `wanted` and `ends` say something of each operand."""

    node: Node
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    cotangents: Sequence[Term | None]
    wanted: Sequence[bool]
    ends: Sequence[bool]


def find_influenced(nodes: Iterable[Node], sources: Collection[Value]) -> set[Value]:
    """The float values that may change smoothly with `sources`."""
    active = set(sources)
    for node in nodes:
        if node.primitive.gradient is not elementwise.flat and not active.isdisjoint(node.inputs):
            active.update(value for value in node.outputs if value.dtype in FLOAT)
    return active


def replay(
    function: Function, args: Sequence[Value], results: Sequence[Value] = ()
) -> dict[Value, Value]:
    """Each value of `function` when it runs on `args`. Its `results` may be known already."""
    pairs = zip(function.results, results, strict=False)
    known = {old: new for old, new in pairs if old.type == new.type and old.node.inputs}
    env = dict(zip(function.params, args, strict=True))
    for node in function.nodes:
        made = copy(node, [env[value] for value in node.inputs])
        env.update((old, known.get(old, new)) for old, new in zip(node.outputs, made, strict=True))
    return env


def _switch(sweep: Backward, step: BackwardStep) -> Sequence[Term | None]:
    """A switch on the very index that forward computed."""
    (index, *args), wanted, ends = step.inputs, step.wanted[1:], step.ends[1:]
    mark = next_serial()
    found = [
        sweep.through(branch, args, step.cotangents, wanted, ends, step.outputs)
        for branch in step.node.attrs["branches"]
    ]
    reached = [i for i in range(len(args)) if any(terms[i] for terms in found)]
    if not reached:
        return [None] * len(step.inputs)

    def send_cotangent(term: Term | None, i: int) -> Term:
        if term:
            return term
        if ends[i] and args[i].type.static:
            return Term(fn.zeros_like(args[i]))
        return Term(null(args[i].type), partial=True)

    table = [[send_cotangent(terms[i], i) for i in reached] for terms in found]
    values = branch_on(index, mark, [[term.value for term in terms] for terms in table])
    results = {
        i: Term(value, any(term.partial for term in terms))
        for i, value, terms in zip(reached, values, zip(*table, strict=True), strict=True)
    }
    return [None, *map(results.get, range(len(args)))]


def _fill_null(sweep: Backward, step: BackwardStep) -> Sequence[Term | None]:
    (term,), (x, fill) = step.cotangents, step.inputs
    assert term
    sides = [[term.value, null(fill.type)], [null(x.type), term.value]]
    return [Term(v, partial=True) for v in branch_on(fn.is_null(x), next_serial(), sides)]


def _over_rows(sweep: Backward, step: BackwardStep) -> Sequence[Term | None]:
    """Every row that the reduction did not skip gets the sum of all rows' shares."""
    (term,), (out,), (x, *rest) = step.cotangents, step.outputs, step.inputs
    assert term
    g = rows_gradient(step.node, term.value, out, x, *rest)
    return [Term(null_with(g, x), partial=True), *[None] * len(rest)]


def _find_carried(step: BackwardStep) -> list[int]:
    """The operands of a loop that lie between a source and a cotangent, in some iteration."""
    body: Function = step.node.attrs["body"]
    state = range(len(body.results))
    moved = {i for i, want in enumerate(step.wanted) if want}
    needed = {i for i in state if step.cotangents[i]}
    for _ in range(len(state) + 1):
        active = find_influenced(body.nodes, [body.params[i] for i in moved])
        moved.update(i for i in state if body.results[i] in active)
        read = ancestors(
            (body.results[i] for i in state if i in needed), lambda v: v.dtype not in FLOAT
        )
        needed.update(i for i, param in enumerate(body.params) if param.node in read)
    return sorted(moved & needed)


def _iterations(step: BackwardStep) -> Value:
    """How often the body ran: from the loop's own counter, or else by running it with one."""
    test, body, limit = (step.node.attrs[name] for name in ("test", "body", "max_iterations"))

    def equals(value: Value, number: int) -> bool:
        return value.ndim == 0 and value.dtype == "int64" and constant_value(value) == number

    for start, param, result, final in zip(
        step.inputs, body.params, body.results, step.outputs, strict=False
    ):
        if equals(start, 0) and result.node.primitive is elementwise.add:
            left, right = result.node.inputs
            if left is param and equals(right, 1):
                return final
    size = len(body.results)
    outer = step.inputs[size:]
    return loop(
        lambda state: test.interpret([*state[1:], *outer], copy)[0],
        lambda state: [state[0] + 1, *body.interpret([*state[1:], *outer], copy)],
        [constant(0), *step.inputs[:size]],
        limit,
    )[0]


def _while(sweep: Backward, step: BackwardStep) -> Sequence[Term | None]:
    """Undo the iterations from last to first.

    States are computed again rather than stored, so they may be ragged or null, and memory does
    not grow with the count n. Restarting from every sqrt(n)-th state costs n**1.5 runs of the body.
    """
    body, limit = step.node.attrs["body"], step.node.attrs["max_iterations"]
    size, carried = len(body.results), _find_carried(step)
    if not carried:
        return [None] * len(step.inputs)
    outer = step.inputs[size:]

    def advance(start: Sequence[Value], count: Value) -> Sequence[Value]:
        return loop(
            lambda state: state[0] < count,
            lambda state: [state[0] + 1, *body.interpret([*state[1:], *outer], copy)],
            [constant(0), *start],
            limit,
        )[1:]

    def undo_one(state: Sequence[Value], values: Sequence[Value]) -> list[Value]:
        """The state's cotangents go back one iteration, and the outer values' add up."""
        held = {i: Term(value, partial=True) for i, value in zip(carried, values, strict=True)}
        wanted = [i in held for i in range(len(body.params))]
        found = sweep.through(body, [*state, *outer], [*map(held.get, range(size))], wanted)
        sums = {i: [t for t in (found[i], held[i] if i >= size else None) if t] for i in carried}
        return [
            sweep.add(terms, body.params[i]).value if terms else null(body.params[i].type)
            for i, terms in sums.items()
        ]

    def undo(
        start: Sequence[Value], count: Value, values: Sequence[Value], chunked: bool
    ) -> Sequence[Value]:
        stride = fn.cast(fn.sqrt(fn.cast(count, "float64")), "int64") + 1

        def undo_last(state: Sequence[Value]) -> list[Value]:
            end, *held = state
            begin = (end - 1) // stride * stride if chunked else end - 1
            at = advance(start, begin)
            return [begin, *(undo(at, end - begin, held, False) if chunked else undo_one(at, held))]

        return loop(lambda state: state[0] > 0, undo_last, [count, *values], limit)[1:]

    given = dict(enumerate(step.cotangents))
    first = [t.value if (t := given.get(i)) else null(body.params[i].type) for i in carried]
    final = undo(step.inputs[:size], _iterations(step), first, limit > _SHORT_LOOP)
    results = {i: Term(value, partial=True) for i, value in zip(carried, final, strict=True)}
    return [results.get(i) for i in range(len(step.inputs))]


RULES: Final[Mapping[Primitive, Callable[[Backward, BackwardStep], Sequence[Term | None]]]] = {
    switch: _switch,
    while_loop: _while,
    over_rows: _over_rows,
    fill_null: _fill_null,
}
