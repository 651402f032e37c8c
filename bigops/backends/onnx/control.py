"""Branches and loops in ONNX. Its If and Loop decide once, so each gets only its own rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from bigops.backends.onnx.builder import RowByRow, Wire
from bigops.backends.onnx.shapes import positions
from bigops.backends.onnx.table import Site, lower, lowers
from bigops.backends.onnx.tensors import Tensor, row_count, stack_rows
from bigops.core.function import Function
from bigops.primitives.control.flow import limit_message


def _run_on(site: Site, rows: Wire, function: Function, args: Sequence[Tensor]) -> list[Wire]:
    """The stacked results of `function` on the rows with the given numbers."""
    taken = [x.holding(x.wire.op("Gather", rows)) if x.varies else x for x in args]
    return [x.for_rows(rows.size(0)).wire for x in lower(site.builder, function, taken)]


def _update_rows(wires: Sequence[Wire], rows: Wire, updates: Sequence[Wire]) -> list[Wire]:
    pairs = zip(wires, updates, strict=True)
    return [old.op("ScatterND", rows.unsqueeze(1), new) for old, new in pairs]


def _need_fixed_shapes(site: Site) -> None:
    if not all(value.type.static for value in site.node.outputs):
        raise RowByRow("the rows may leave it with different shapes.")


@lowers("switch")
def _switch(
    site: Site, index: Tensor, *args: Tensor, branches: tuple[Function, ...]
) -> list[Tensor]:
    builder, chosen, count = site.builder, index.wire.cast("int64"), row_count(index, *args)
    if index.wire.dtype != "bool":
        bad = (chosen < 0) | (chosen >= len(branches))
        builder.fail_if(bad, f"switch: an index is out of range for {len(branches)} branches.")

    def bisect(low: int, high: int) -> list[Wire]:
        if high - low == 1:
            results = lower(builder, branches[low], args)
            return [(x.for_rows(count) if count else x).wire for x in results]
        middle = (low + high) // 2
        return builder.branch(
            chosen < middle, lambda: bisect(low, middle), lambda: bisect(middle, high)
        )

    def fill_branch(wires: Sequence[Wire], i: int) -> list[Wire]:
        rows = chosen.equals(i).op("NonZero").squeeze(0)
        return builder.branch(
            rows.op("Size") > 0,
            lambda: _update_rows(wires, rows, _run_on(site, rows, branches[i], args)),
            lambda: wires,
        )

    if count and index.varies:
        _need_fixed_shapes(site)
        blanks = [
            builder.constant("" if value.dtype == "string" else 0, value.dtype).op(
                "Expand", builder.vector(count, *(size or 0 for size in value.shape))
            )
            for value in site.node.outputs
        ]
        wires = functools.reduce(fill_branch, range(len(branches)), blanks)
    else:
        wires = bisect(0, len(branches))
    return [stack_rows(wire) if count else Tensor(wire, ()) for wire in wires]


@lowers("while")
def _while(
    site: Site, *args: Tensor, test: Function, body: Function, max_iterations: int
) -> list[Tensor]:
    builder, count, size = site.builder, row_count(*args), len(body.results)
    limit = builder.constant(min(max_iterations, 2**63 - 1), "int64")

    def operands(state: Sequence[Wire]) -> list[Tensor]:
        pairs = zip(state, site.node.outputs, strict=True)
        held = [stack_rows(wire, v.shape) if count else Tensor(wire, v.shape) for wire, v in pairs]
        return [*held, *args[size:]]

    def step_alone(i: Wire, going: Wire, _: Wire, *state: Wire) -> Any:
        after = [x.wire for x in lower(builder, body, operands(state))]
        (verdict,) = lower(builder, test, operands(after))
        return verdict.wire, verdict.wire, *after

    def still_going(live: Wire, state: Sequence[Wire]) -> Wire:
        return live.op("Compress", *_run_on(site, live, test, operands(state)), axis=0)

    def step_together(i: Wire, going: Wire, live: Wire, *state: Wire) -> Any:
        after = _update_rows(state, live, _run_on(site, live, body, operands(state)))
        live = still_going(live, after)
        return live.op("Size") > 0, live, *after

    if count:
        _need_fixed_shapes(site)
        start = [x.for_rows(count).wire for x in args[:size]]
        live = still_going(positions(count.squeeze(0)), start)
        live, *end = builder.loop(limit, live.op("Size") > 0, [live, *start], step_together)
        unfinished = live.op("Size") > 0
    else:
        start = [x.wire for x in args[:size]]
        going = lower(builder, test, operands(start))[0].wire
        unfinished, *end = builder.loop(limit, going, [going, *start], step_alone)
    builder.fail_if(unfinished, limit_message(max_iterations))
    return operands(end)[:size]
