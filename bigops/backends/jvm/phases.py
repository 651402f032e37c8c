"""A function cut at its heavy nodes, each of which then runs once for a batch of rows.

Between two such nodes lies a phase of ordinary code for one row. What a later phase needs is saved
in an array with an entry for each row. `Worker.java` has the fields that the code refers to.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from bigops.backends.jvm import forest, products
from bigops.backends.jvm.code import Code
from bigops.backends.jvm.table import lower_nodes
from bigops.backends.jvm.tensors import (
    JAVA_TYPES,
    BatchKernel,
    RowTensor,
    count,
    dense,
    fill,
    scalar,
)
from bigops.core.function import Function
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, constant_value
from bigops.core.types import TEXT, numpy_dtype
from bigops.primitives.math.matmul import matmul
from bigops.primitives.trees.ensemble import tree_ensemble

_BATCH_BYTES: Final = 4 << 20
_MOST_NODE_BYTES: Final = 96 << 20  # An executor's heap holds about three copies of a model.
_ARRAY_BYTES: Final = 24  # For an array's header, and the reference to it.
_KERNELS: Final = {tree_ensemble: forest, matmul: products}


def has_batch_kernel(node: Node, vector_api: bool) -> bool:
    kernel = _KERNELS.get(node.primitive)
    if not kernel or node.outputs[0].type.shared or not all(v.type.static for v in node.inputs):
        return False
    arrays = [*node.attrs.values(), *map(constant_value, node.inputs)]
    if sum(getattr(array, "nbytes", 0) for array in arrays) > _MOST_NODE_BYTES:
        return False
    return bool(kernel.gains_from_batches(node, vector_api))


def list_batch_nodes(function: Function, vector_api: bool) -> list[Node]:
    """The nodes to run for whole batches. There are none if a value could not wait for them."""
    nodes = [node for node in function.nodes if has_batch_kernel(node, vector_api)]
    waiting = _find_waiting(function, nodes)
    can_wait = all(v.type.static and not (v.ndim and v.dtype in TEXT) for v in waiting)
    return nodes if can_wait else []


def _find_waiting(function: Function, heavy: Sequence[Node]) -> set[Value]:
    """The values that a heavy node reads or makes, or that are read after the next one."""
    cuts, earlier, waiting = set(heavy), set[Value](), set[Value]()
    recent = set(function.params)
    for node in function.nodes:
        if node in cuts:
            earlier |= {*recent, *node.outputs}
            recent.clear()
        elif node.primitive is not CONSTANT:
            recent.update(node.outputs)
        waiting |= earlier.intersection(node.inputs)
    return waiting | earlier.intersection(function.results)


@dataclass(frozen=True)
class Phases:
    """`first` reads a row, and `middle` runs the batch. The last phase is left in the code."""

    first: list[str]
    middle: list[str]
    results: list[RowTensor]
    rows: int


@dataclass(frozen=True)
class _Saved:
    """A value of all the rows: the variables of its elements, and of its null flags if any."""

    value: Value
    items: str
    flags: str | None

    @staticmethod
    def allocate(code: Code, value: Value, flags: str | None, spare: int = 0) -> _Saved:
        kind = JAVA_TYPES[value.dtype]
        if not value.ndim:
            return _Saved(value, code.keep(f"{kind}[]", f"S.sized(({kind}[]) null, rows)"), flags)
        size = math.prod(_sizes(value)) + spare
        return _Saved(value, code.keep(f"{kind}[][]", f"new {kind}[rows][{size}]"), flags)

    @staticmethod
    def save(code: Code, value: Value, x: RowTensor) -> _Saved:
        flags = code.keep("boolean[]", "new boolean[rows]") if x.nulls else None
        saved = _Saved.allocate(code, value, flags)
        if flags:
            code.emit(f"{flags}[row] = {code.any_of(x.nulls)};")
        with code.unless(x.nulls):
            if x.shape:
                fill(code, saved.load(code), x)
            else:  # Spark reuses the memory behind a string for the next row.
                copy = ".clone()" * (x.dtype == "string")
                code.emit(f"{saved.items}[row] = ({x.java_type}) {x.item}{copy};")
        return saved

    def load(self, code: Code) -> RowTensor:
        dtype, kind = self.value.dtype, JAVA_TYPES[self.value.dtype] + "[]" * bool(self.value.ndim)
        own = code.variable(kind, f"{self.items}[row]")
        x = dense(dtype, _sizes(self.value), own) if self.value.ndim else scalar(dtype, own)
        return replace(x, nulls=frozenset([f"{self.flags}[row]"] * bool(self.flags)))


def _sizes(value: Value) -> list[int]:
    return [size or 0 for size in value.shape]


def lower_phases(
    code: Code, function: Function, args: Sequence[RowTensor], heavy: Sequence[Node]
) -> Phases:
    env, waiting = dict(zip(function.params, args, strict=True)), _find_waiting(function, heavy)
    places = {node: i for i, node in enumerate(function.nodes)}
    saved: dict[Value, _Saved] = {}
    kernels: list[BatchKernel] = []
    first, middle, start = list[str](), list[str](), 0

    def lower_phase(end: int | None, results: Sequence[Value]) -> None:
        nodes = function.nodes[start:end]
        read = dict.fromkeys([*(value for node in nodes for value in node.inputs), *results])
        env.update({value: saved[value].load(code) for value in read if value in saved})
        lower_nodes(code, function, nodes, env)

    for node in heavy:
        lower_phase(places[node], ())
        made = (value for each in function.nodes[start : places[node]] for value in each.outputs)
        for value in (*made, *function.params):
            if value in waiting and value not in saved:
                saved[value] = _Saved.save(code, value, env[value])
        if not kernels:
            first = code.take_statements()
        elif statements := code.take_statements():
            middle.append(
                "for (row = 0; row < count; row++) if (failures[row] == null) try { "
                f"{code.add_method(statements)} }} catch (BadRowError e) {{ failures[row] = e; }}"
            )
        kernels.append(kernel := _KERNELS[node.primitive].batch_kernel(code, node))
        x, (result,) = saved[kernel.operand], node.outputs
        y = saved[result] = _Saved.allocate(code, result, x.flags, kernel.spare)
        middle.append(
            f"for (int i = 0; i < {count(_sizes(result)[:-1])}; i++) {kernel.call}"
            f"({x.items}, i * {x.value.shape[-1]}, {y.items}, i * {result.shape[-1]}, count);"
        )
        start = places[node] + 1
    lower_phase(None, function.results)
    nbytes = sum(kernel.row_bytes for kernel in kernels) + sum(
        math.prod(_sizes(value)) * numpy_dtype(value.dtype).itemsize + _ARRAY_BYTES
        for value in saved
    )
    rows = min(max(kernel.rows for kernel in kernels), max(_BATCH_BYTES // nbytes, 1))
    return Phases(first, code.shorten(middle), [env[value] for value in function.results], rows)
