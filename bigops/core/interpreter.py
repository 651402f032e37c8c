"""The NumPy interpreter, which defines what every graph means.

Nulls, ragged shapes and bad rows are handled here, once, so that kernels see plain arrays.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from bigops.core.columns import (
    NULL,
    Column,
    Pieces,
    Ragged,
    groups,
    merge,
    merge_results,
    pick,
    split,
    take,
)
from bigops.core.errors import BadRowError, BigOpsError, GraphError, check_choice
from bigops.core.function import Function
from bigops.core.ir import Node, Value
from bigops.core.items import gather_items, is_itemwise, reduces_items, spread_items
from bigops.core.types import BFLOAT16, Array, TensorType, show_number, widen_bfloat16

RAISE_ADVICE: Final = ' Pass on_error="null" to get nulls for such rows.'
SLICE_BYTES: Final = 32 << 20
Message = str | Callable[[int], str]


class RowFailure(Exception):
    """Raised by a kernel to mark rows as bad. It is then run again without them.

    `bad` is a boolean array with a leading row axis. `message` may be a function of the row's
    position on that axis.
    """

    def __init__(self, bad: Array, message: Message) -> None:
        self.bad: Array = np.asarray(bad.any(axis=tuple(range(1, bad.ndim))))
        self.message = message


def fail_where(bad: Array, message: str, found: Array | None = None) -> None:
    """In a kernel: rows with any `bad` element fail. ``{}`` becomes their first such `found`."""
    if not bad.any():
        return
    if found is None:
        raise RowFailure(bad, message)
    mask, values = np.broadcast_arrays(bad, found)
    raise RowFailure(
        mask, lambda i: message.replace("{}", show_number(values[i, ...][mask[i, ...]][0]), 1)
    )


@dataclass
class Meter:
    """What a profiled run records: seconds by node, and calls' rows by function."""

    seconds: defaultdict[Node, float] = field(default_factory=lambda: defaultdict(float))
    rows: Counter[Function] = field(default_factory=Counter)


@dataclass
class Batch:
    """The rows being computed. `errors` collects a message by row, or is ``None`` to raise."""

    size: int
    errors: dict[int, str] | None = None
    meter: Meter | None = None
    origin: Array | None = None  # In a branch: the rows' numbers in the outermost batch.

    @staticmethod
    def of(size: int, on_error: str, meter: Meter | None = None) -> Batch:
        check_choice("on_error", on_error, ("raise", "null"))
        return Batch(size, {} if on_error == "null" else None, meter)

    def subset(self, rows: Array) -> Batch:
        origin = rows if self.origin is None else self.origin[rows]
        return Batch(len(rows), self.errors, self.meter, origin)

    def fail(self, rows: Array, message: Message) -> None:
        """Record bad rows. A callable `message` gets each one's position in `rows`."""
        for i, row in enumerate((rows if self.origin is None else self.origin[rows]).tolist()):
            text = message if isinstance(message, str) else message(i)
            if self.errors is None:
                raise BadRowError(text + RAISE_ADVICE)
            self.errors.setdefault(row, text)

    def run(self, function: Function, args: Sequence[Column]) -> list[Column]:
        """The results of `function`. A bad row is null in the results that need what failed."""
        if not self.size:
            return [NULL] * len(function.results)
        if self.meter:
            self.meter.rows[function] += self.size
        with np.errstate(all="ignore"):
            return self._finish(function, dict(zip(function.params, args, strict=True)))

    def _finish(
        self, function: Function, env: dict[Value, Column], first: int | None = None
    ) -> list[Column]:
        """Run the function's nodes, or those from `first`, for which these rows were sliced."""
        for at, (node, dead) in enumerate(function.schedule[first:], first or 0):
            operands = [env[value] for value in node.inputs]
            if node.primitive.row_bytes and at != first and (cuts := self._cuts(node, operands)):
                done = []
                for rows in np.split(np.arange(self.size), cuts):
                    theirs = {value: take(column, rows) for value, column in env.items()}
                    done.append((rows, self.subset(rows)._finish(function, theirs, at)))
                return merge_results(done, len(function.results), self.size)
            start = time.perf_counter() if self.meter else 0
            env.update(zip(node.outputs, self.apply(node, operands), strict=True))
            if self.meter:
                self.meter.seconds[node] += time.perf_counter() - start
            for value in dead:
                del env[value]
        return [env[value] for value in function.results]

    def _cuts(self, node: Node, columns: Sequence[Column]) -> list[int]:
        """Where to cut the batch, so that the node's results for each slice fit SLICE_BYTES."""
        assert node.primitive.row_bytes
        if self.size == 1 or node.outputs[0].type.shared:
            return []
        sizes = np.zeros(self.size)
        for rows, arrays in groups(columns, self.size):
            sizes[rows] = node.primitive.row_bytes(*arrays, **node.arguments)
        return (np.flatnonzero(np.diff(np.cumsum(sizes) // SLICE_BYTES)) + 1).tolist()

    def apply(self, node: Node, columns: Sequence[Column]) -> Sequence[Column]:
        primitive = node.primitive
        if primitive.evaluate:
            return primitive.evaluate(self, *columns, **node.arguments)
        kinds = set(map(type, columns))
        if Ragged in kinds and (at_once := self._apply_to_items(node, columns)):
            return at_once
        if not primitive.uniform and kinds.isdisjoint((Pieces, Ragged)):
            outcome = _attempt(node, columns)
            if isinstance(outcome, tuple):
                return outcome
            done = self._recover(node, np.arange(self.size), columns, outcome)
        else:
            done = (
                result
                for group in groups(columns, self.size)
                for rows, arrays in _by_uniform(primitive.uniform, *group)
                for result in self._run(node, rows, arrays)
            )
        return merge_results(done, len(node.outputs), self.size)

    def _apply_to_items(self, node: Node, columns: Sequence[Any]) -> Sequence[Column] | None:
        """None if the rows must be grouped by length after all, as when one of them is bad."""
        primitive = node.primitive
        if is_itemwise(node):
            spread = spread_items(node.inputs, columns, node.can_fail)
            return spread and gather_items(_attempt(node, spread[1]), spread[0])
        if not (primitive.segments and reduces_items(node)):
            return None
        (x,) = columns
        if (result := primitive.segments(x, **node.attrs)) is None:
            return None
        if not node.outputs[0].type.static:
            return [Ragged(result, x.offsets)]
        return [merge([(x.offsets.rows, result)], self.size)]

    def _run(self, node: Node, rows: Array, arrays: Sequence[Any]) -> Iterator[tuple[Array, Any]]:
        outcome = _attempt(node, arrays)
        if isinstance(outcome, tuple):
            yield rows, outcome
        else:
            yield from self._recover(node, rows, arrays, outcome)

    def _recover(
        self, node: Node, rows: Array, arrays: Sequence[Any], error: Exception
    ) -> Iterator[tuple[Array, Any]]:
        """Find the rows that made a kernel fail, and run it on the others."""
        name, positions = node.primitive.name, np.arange(len(rows))
        retry: Sequence[Array] = ()
        if isinstance(error, RowFailure):
            bad, message = np.broadcast_to(error.bad, len(rows)), error.message
            at = np.flatnonzero(bad) % len(error.bad)
            self.fail(rows[bad], message if isinstance(message, str) else lambda i: message(at[i]))
            retry = [positions[~bad]]
        elif mismatch := _shape_error(node, arrays):
            self.fail(rows, mismatch)
        elif max(map(len, arrays), default=1) == 1:
            self.fail(rows, f"{name} failed with {type(error).__name__}: {error}.")
        else:
            retry = np.array_split(positions, 2)
        for some in retry:
            if len(some):
                yield from self._run(node, rows[some], [pick(array, some) for array in arrays])


def _attempt(node: Node, arrays: Sequence[Any]) -> tuple[Column, ...] | Exception:
    assert node.primitive.kernel
    # No kernel sees bfloat16: each computes in float32, and its results are rounded.
    halved = any(value.type.dtype == "bfloat16" for value in node.inputs)
    try:
        found = node.primitive.kernel(
            *map(widen_bfloat16, arrays) if halved else arrays, **node.arguments
        )
    except (BigOpsError, MemoryError, ImportError):  # No row is to blame for these.
        raise
    except Exception as error:
        return error
    results = found if isinstance(found, tuple) else (found,)
    return tuple(map(_round_to_bfloat16, results, node.outputs)) if halved else results


def _round_to_bfloat16(column: Column, like: Value) -> Column:
    if like.dtype != "bfloat16":
        return column
    if isinstance(column, Pieces):
        return Pieces(tuple((rows, data.astype(BFLOAT16)) for rows, data in column.parts))
    return column.astype(BFLOAT16)


def _shape_error(node: Node, arrays: Sequence[Array]) -> str | None:
    """What the type rule says now that the ragged axes are known."""
    types = [TensorType(v.dtype, a.shape[1:]) for v, a in zip(node.inputs, arrays, strict=True)]
    try:
        node.primitive.infer(types, node.attrs)
    except GraphError as error:
        return str(error)
    return None


def _by_uniform(
    uniform: slice | None, rows: Array, arrays: list[Array]
) -> Iterator[tuple[Array, list[Array]]]:
    keys = [a.reshape(len(a), -1) for a in arrays[uniform] if len(a) > 1] if uniform else []
    if not (keys and uniform):
        yield rows, arrays
        return
    for some in split(np.hstack(keys)):
        picked = [pick(array, some) for array in arrays]
        picked[uniform] = [array[:1] for array in picked[uniform]]
        yield (rows if len(some) == len(rows) else rows[some]), picked


def without_bad_rows(columns: Sequence[Column], batch: Batch) -> list[Column]:
    """`columns`, with every bad row null in all of them."""
    if not batch.errors:
        return list(columns)
    good = np.ones(batch.size, bool)
    good[list(batch.errors)] = False
    keep = Pieces(((np.flatnonzero(good), np.zeros(1)),))
    return [
        merge(((rows, data) for rows, (data, _) in groups([column, keep], batch.size)), batch.size)
        for column in columns
    ]
