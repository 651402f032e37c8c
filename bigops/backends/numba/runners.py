"""Running a region: in tiles through the interpreter, or as one compiled kernel."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from bigops.backends.numba.kernels import Kernel, kernel_for, worth_planning
from bigops.backends.numba.loops import Program
from bigops.backends.numba.lowering import EmptyTensor, elements, lower
from bigops.core.columns import Pieces
from bigops.core.errors import BadRowError, GraphError
from bigops.core.function import Function
from bigops.core.interpreter import Batch
from bigops.core.types import Array, numpy_dtype
from bigops.primitives.trees.ensemble import tree_ensemble

Results = Sequence[Array] | None

# Of the widest tensor. Smaller tiles lose more to Python than they gain from a nearer cache.
_TILE_BYTES: Final = 1 << 21
_FEWEST_TILES: Final = 4  # Fewer do not pay for copying their results together.
_THREAD_SECONDS: Final = 2e-4  # Quicker tiles spend their time waiting for Python's lock.
_MOST_PLANS: Final = 1024


def widest(function: Function) -> int:
    """The bytes in one row of the largest temporary that NumPy would make."""
    sizes = [1]
    for node in function.walk():
        types = [value.type for value in node.outputs if not value.type.shared]
        sizes += [elements(found) * numpy_dtype(found.dtype).itemsize for found in types]
        if node.primitive is tree_ensemble:
            sizes.append(node.attrs["roots"].nbytes)
    return max(sizes)


class Tiled:
    """Runs a function on so few rows at a time that its temporaries stay in the cache."""

    def __init__(self, function: Function, row_bytes: int, threads: int | None = 1) -> None:
        self._function, self._row_bytes = function, row_bytes
        self._threads = threads or os.cpu_count() or 1

    def __call__(self, *arrays: Array) -> Results:
        rows = max(map(len, arrays))
        row_bytes = max(self._row_bytes, *(array.nbytes // rows for array in arrays))
        size = max(1, _TILE_BYTES // row_bytes)
        if rows < _FEWEST_TILES * size:
            return self._run(arrays, rows)
        outputs: list[Array] = []

        def fill(first: int) -> bool:
            tile = [a if len(a) == 1 else a[first : first + size] for a in arrays]
            results = self._run(tile, min(size, rows - first))
            if results and not outputs:
                outputs.extend(np.empty((rows, *r.shape[1:]), r.dtype) for r in results)
            for output, result in zip(outputs, results or (), strict=False):
                output[first : first + size] = result
            return bool(results)

        start, rest = time.perf_counter(), range(size, rows, size)
        if not fill(0):
            return None
        if self._threads == 1 or time.perf_counter() - start < _THREAD_SECONDS:
            return outputs if all(map(fill, rest)) else None
        with ThreadPoolExecutor(self._threads) as pool:
            return outputs if all(pool.map(fill, rest)) else None

    def _run(self, arrays: Sequence[Array], rows: int) -> Results:
        try:
            results: Any = Batch(rows).run(self._function, arrays)
        except BadRowError:
            return None
        return None if any(isinstance(result, Pieces) for result in results) else results


@dataclass(frozen=True)
class Launch:
    """A kernel, and how to call it: ``call(function, rows, arrays)``."""

    kernel: Kernel
    call: Callable[[Callable[..., Any], int, Sequence[Array]], Results]


# Given each operand's shape, and whether one row of it stands for all.
Launcher = Callable[[Function, Sequence[tuple[tuple[int, ...], bool]]], Launch | None]


class Compiled:
    """Runs a function with NumPy until that has paid for a kernel, and then with the kernel."""

    def __init__(self, function: Function, planner: Launcher) -> None:
        self._function, self._planner = function, planner
        self._numpy = Tiled(function, widest(function))
        self._plans: dict[Hashable, Launch | None] = {}
        self._spent = self._unpaid = 0.0

    def __call__(self, *arrays: Array) -> Results:
        rows = max(map(len, arrays))
        key = tuple([(array.shape[1:], len(array) < rows) for array in arrays])
        plan = self._plans.get(key)
        if not (plan and plan.kernel.function):
            plan = self._plan(key)
        if plan and plan.kernel.function:
            return plan.call(plan.kernel.function, rows, arrays)
        start = time.perf_counter()
        results = self._numpy(*arrays)
        if results:  # A kernel would not have helped with bad rows.
            seconds = time.perf_counter() - start
            self._spent += seconds
            self._unpaid += seconds
        return results

    def _plan(self, key: Any) -> Launch | None:
        if (
            key not in self._plans
            and worth_planning(self._spent)
            and len(self._plans) < _MOST_PLANS
        ):
            self._plans[key] = self._planner(self._function, key)
        if plan := self._plans.get(key):
            seconds, self._unpaid = self._unpaid, 0.0
            plan.kernel.pay(seconds)
        return plan


def plan_loops(
    function: Function, operands: Sequence[tuple[tuple[int, ...], bool]]
) -> Launch | None:
    """The Launcher of elementwise work and reductions."""
    if not all(math.prod(shape) for shape, _ in operands):
        return None
    program = Program(fixed=all(param.type.static for param in function.params))
    pairs = list(zip(function.params, operands, strict=True))
    args = [program.input(p.dtype, shape, one or p.type.shared) for p, (shape, one) in pairs]
    try:
        results = lower(program, function, args)
    except (GraphError, EmptyTensor):
        return None
    for result in results:
        program.output(result)
    source, constants = program.finish()
    dtypes = [numpy_dtype(param.dtype) for param in function.params]
    kinds = [(result.shape, numpy_dtype(result.dtype)) for result in results]
    signature = [(result.dtype, len(result.shape) + 1) for result in results]
    signature += [(param.dtype, len(shape) + 1) for param, (shape, _) in pairs]
    signature += [(array.dtype.name, 1) for array in constants]

    def call(kernel: Callable[..., Any], rows: int, arrays: Sequence[Array]) -> Results:
        outputs = [np.empty((rows, *shape), dtype) for shape, dtype in kinds]
        bad = kernel(rows, *outputs, *map(np.ascontiguousarray, arrays, dtypes), *constants)
        return None if bad else outputs

    return Launch(kernel_for(source, (("int64", None), *signature)), call)
