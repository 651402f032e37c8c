"""Branches and loops, which each row takes on its own.

A body is traced by calling a Python function on real values. The nodes made during that call are
then cut out into a Function, and the outer values that they read become the node's operands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from bigops.core.columns import (
    NULL,
    Column,
    expand,
    merge_results,
    pieces,
    take,
)
from bigops.core.errors import GraphError
from bigops.core.function import Call, Function, ancestors, close_over
from bigops.core.interpreter import Batch
from bigops.core.ir import Node, Primitive, Value, fit_types, next_serial
from bigops.core.leaves import (
    NULL_CONSTANT,
    PARAMETER,
    PLACEHOLDER,
    constant_value,
    null,
    placeholder,
)
from bigops.core.types import BOOL, INTEGER, Array, TensorType, generalise
from bigops.primitives.dataset.over_rows import over_rows


def _made_since(mark: int, stays_outside: Callable[[Node], bool]) -> Callable[[Node], bool]:
    # Trainable parameters are always operands, so that gradients reach them.
    return lambda node: (
        node.serial > mark
        and node.primitive not in (PARAMETER, PLACEHOLDER)
        and not stays_outside(node)
    )


def _run_on(batch: Batch, rows: Array, function: Function, args: Sequence[Column]) -> list[Column]:
    if len(rows) == batch.size:
        return batch.run(function, args)
    pairs = zip(function.params, args, strict=True)
    taken = [take(arg, rows) if param in function.used else NULL for param, arg in pairs]
    return batch.subset(rows).run(function, taken)


def _check_operands(functions: Sequence[Function], operands: Sequence[TensorType]) -> None:
    if not all(fit_types(function.params, operands) for function in functions):
        raise GraphError("the operands do not match the body's parameters.")


def _join_types(types: Sequence[TensorType], shared: bool, what: str) -> TensorType:
    if len({(found.dtype, found.ndim) for found in types}) > 1:
        raise GraphError(
            f"{what} must have one type, but got {' and '.join(map(str, types))}. "
            "Cast or reshape to make them agree."
        )
    shape = generalise(*(found.shape for found in types))
    return TensorType(types[0].dtype, shape, shared and all(found.shared for found in types))


def _switch_type(
    index: TensorType, *operands: TensorType, branches: tuple[Function, ...]
) -> tuple[TensorType, ...]:
    if index.shape or index.dtype not in BOOL + INTEGER:
        raise GraphError(f"a branch is chosen by one boolean or integer, but got {index}.")
    _check_operands(branches, operands)
    results = zip(*(branch.results for branch in branches), strict=True)
    return tuple(
        _join_types([v.type for v in r], index.shared, "the branches' results") for r in results
    )


def branch_message(count: int) -> str:
    return f"switch: index {{}} is out of range for {count} branches."


def _switch(batch: Batch, index: Column, *args: Column, branches: tuple[Function, ...]) -> Any:
    done = []
    for rows, data in pieces(index, batch.size):
        chosen = expand(data, len(rows))
        if chosen.dtype != bool:
            found = chosen[bad := (chosen < 0) | (chosen >= len(branches))]
            text = branch_message(len(branches))
            batch.fail(rows[bad], lambda i: text.format(found[i]))  # noqa: B023
        for i, branch in enumerate(branches):
            if len(mine := rows[chosen == i]):
                done.append((mine, _run_on(batch, mine, branch, args)))
    return merge_results(done, len(branches[0].results), batch.size)


def branch_on(index: Value, mark: int, results: Sequence[Sequence[Value]]) -> tuple[Value, ...]:
    """A switch node, from each branch's results as traced since the serial number `mark`."""
    # bo.rows spans all rows, so it cannot live in a branch that only some rows take.
    inside = _made_since(mark, lambda node: node.primitive is over_rows and not index.type.shared)
    branches, captured = close_over(results, inside)
    return switch.bind(index, *captured, branches=tuple(branches))


def _retrace_switch(
    call: Call, wanted: Sequence[bool], index: Value, *args: Value, branches: tuple[Function, ...]
) -> Sequence[Value | None]:
    def trace_branch(branch: Function) -> list[Value]:
        if not all(wanted):
            branch = branch.returning(v for v, w in zip(branch.results, wanted, strict=True) if w)
        return call(branch, args)

    known = constant_value(index)
    if index.node.primitive is NULL_CONSTANT:
        return [
            null(t) for t in _switch_type(index.type, *(a.type for a in args), branches=branches)
        ]
    if known is not None and 0 <= int(known) < len(branches):
        found = iter(trace_branch(branches[int(known)]))
    else:
        mark = next_serial()
        found = iter(branch_on(index, mark, [trace_branch(branch) for branch in branches]))
    return [next(found) if want else None for want in wanted]


# A boolean index picks branch 0 when false and branch 1 when true.
switch: Final[Primitive] = Primitive(
    "switch", _switch_type, evaluate=_switch, retrace=_retrace_switch, sets_level=True
)


def _while_type(
    *operands: TensorType, test: Function, body: Function, max_iterations: int
) -> tuple[TensorType, ...]:
    _check_operands((test, body), operands)
    (going,) = test.results
    if (going.dtype, going.shape) != ("bool", ()):
        raise GraphError(
            f"the condition must be one boolean, but got {going.type}. Use bo.all or bo.any."
        )
    if max_iterations < 0:
        raise GraphError(f"max_iterations cannot be negative, but got {max_iterations}.")
    return tuple(param.type for param in body.params[: len(body.results)])


def limit_message(max_iterations: int) -> str:
    return (
        f"while_loop: the condition still holds after max_iterations={max_iterations}. "
        "Raise that limit, or check the condition."
    )


def _while(batch: Batch, *args: Column, test: Function, body: Function, max_iterations: int) -> Any:
    done, count = [], len(body.results)
    state, live, current = list(args), np.arange(batch.size), batch
    for iteration in range(max_iterations + 1):
        (verdict,) = current.run(test, state)
        going, stopping = np.zeros((2, len(live)), bool)  # A null verdict is neither.
        for rows, data in pieces(verdict, len(live)):
            going[rows], stopping[rows] = data, ~data
        if len(ending := np.flatnonzero(stopping)):
            done.append((live[ending], [take(column, ending) for column in state[:count]]))
        if not going.all():
            rest = np.flatnonzero(going)
            live, current = live[rest], current.subset(rest)
            state = [take(column, rest) for column in state]
        if not len(live):
            break
        if iteration == max_iterations:
            batch.fail(live, limit_message(max_iterations))
        else:
            state[:count] = current.run(body, state)
    return merge_results(done, count, batch.size)


def loop(
    test: Callable[[list[Value]], Value],
    body: Callable[[list[Value]], Sequence[Value]],
    init: Sequence[Value],
    max_iterations: int,
) -> tuple[Value, ...]:
    """A while node. The functions are traced again until the state's types stop widening."""
    types = [value.type for value in init]
    while True:
        state, mark = [placeholder(found) for found in types], next_serial()
        going, after = test(state), body(state)
        widened = [
            _join_types(
                [old, new.type], going.type.shared, "a loop's state before and after its body"
            )
            for old, new in zip(types, after, strict=True)
        ]
        if widened == types:
            break
        types = widened
    varying = {value.node for value in state}
    for node in ancestors([going, *after], lambda value: value.node.serial < mark):
        if any(value.node in varying for value in node.inputs):
            varying.add(node)
    if not going.type.shared and any(node.primitive is over_rows for node in varying):
        raise GraphError(
            "while_loop: bo.rows reads the loop's state, but each row stops on its own. "
            "Make the condition depend on bo.rows values and constants only."
        )
    inside = _made_since(mark, lambda node: node.primitive is over_rows and node not in varying)
    (tester, stepper), captured = close_over([[going], after], inside, state)
    return while_loop.bind(
        *init, *captured, test=tester, body=stepper, max_iterations=max_iterations
    )


def _retrace_while(
    call: Call,
    wanted: Sequence[bool],
    *args: Value,
    test: Function,
    body: Function,
    max_iterations: int,
) -> Sequence[Value | None]:
    # State that nothing reads is dropped, such as a recurrent layer's growing list of outputs.
    slots = range(len(body.results))
    kept = [i for i in slots if wanted[i] or test.params[i] in test.used]
    while True:
        step = body.returning(body.results[i] for i in kept)
        if not (fed := [i for i in slots if i not in kept and body.params[i] in step.used]):
            break
        kept = sorted(kept + fed)

    def operands(state: Sequence[Value]) -> list[Value]:
        current = dict(zip(kept, state, strict=True))
        return [current.get(i, arg) for i, arg in enumerate(args)]

    final = operands(
        loop(
            lambda state: call(test, operands(state))[0],
            lambda state: call(step, operands(state)),
            [args[i] for i in kept],
            max_iterations,
        )
    )
    return [final[i] if i in kept else None for i in slots]


# The operands are the state and then the outer values. Both functions take them all.
while_loop: Final[Primitive] = Primitive(
    "while", _while_type, evaluate=_while, retrace=_retrace_while, sets_level=True
)
