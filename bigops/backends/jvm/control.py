"""The primitives that look at nulls or run other functions. Each returns all its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from bigops.backends.jvm.code import Code
from bigops.backends.jvm.tensors import (
    JAVA_TYPES,
    RowTensor,
    cheap,
    copy_tensor,
    dense,
    scalar,
    store_tensor,
)
from bigops.core.function import Function
from bigops.core.ir import Node
from bigops.core.types import TensorType
from bigops.primitives.control.flow import branch_message, limit_message

Call = Callable[[Code, Function, Sequence[RowTensor]], list[RowTensor]]


@dataclass
class _Slot:
    """Variables that stand for one of several tensors."""

    tensor: RowTensor
    flag: str
    nullable: bool = False

    @staticmethod
    def of(code: Code, like: TensorType) -> _Slot:
        """A slot that is null until it is assigned."""
        kind, flag = JAVA_TYPES[like.dtype], code.variable("boolean", "true")
        if not like.ndim:
            return _Slot(scalar(like.dtype, code.variable(kind)), flag)
        shape = [code.variable("int") if size is None else size for size in like.shape]
        return _Slot(dense(like.dtype, shape, code.variable(f"{kind}[]")), flag)

    def assign(self, code: Code, x: RowTensor) -> None:
        """The slot shares the array of `x`, which does not change again in this row or turn."""
        self.nullable |= bool(x.nulls)
        with code.unless(x.nulls):
            value = store_tensor(code, x).array if x.shape else x.item
            code.emit(f"{self.tensor.array or self.tensor.item} = {value};")
            for own, size in zip(self.tensor.shape, x.shape, strict=True):
                if isinstance(own, str):
                    code.emit(f"{own} = {size};")
        code.emit(f"{self.flag} = {code.any_of(x.nulls)};")

    def read(self, nullable: bool = False) -> RowTensor:
        return replace(self.tensor, nulls=frozenset([self.flag] * (nullable or self.nullable)))


def null(code: Code, call: Call, node: Node) -> list[RowTensor]:
    slot = _Slot.of(code, node.outputs[0].type)
    return [slot.read(nullable=True)]


def is_null(code: Code, call: Call, node: Node, x: RowTensor) -> list[RowTensor]:
    return [scalar("bool", code.variable("boolean", code.any_of(x.nulls)))]


def fill_null(code: Code, call: Call, node: Node, x: RowTensor, fill: RowTensor) -> list[RowTensor]:
    if not x.nulls:
        return [x]
    missing = code.any_of(x.nulls)
    if not x.shape and not fill.nulls:
        return [scalar(x.dtype, code.variable(x.java_type, f"{missing} ? {fill.item} : {x.item}"))]
    slot = _Slot.of(code, node.outputs[0].type)
    with code.block(f"if ({missing})"):
        slot.assign(code, fill)
    with code.block(f"if (!{missing})"):
        slot.assign(code, replace(x, nulls=frozenset()))
    return [slot.read()]


def _store_operands(code: Code, operands: Sequence[RowTensor]) -> list[RowTensor]:
    """What a body reads is computed before it, and not at each use inside."""
    found = []
    for x in operands:
        with code.unless(x.nulls if x.work else ()):
            found.append(replace(cheap(code, x), nulls=x.nulls))
    return found


def switch(
    code: Code, call: Call, node: Node, index: RowTensor, *args: RowTensor
) -> list[RowTensor]:
    branches, operands = node.attrs["branches"], _store_operands(code, args)
    slots = [_Slot.of(code, value.type) for value in node.outputs]
    with code.unless(index.nulls):
        chosen = code.variable(
            "long", f"{index.item} ? 1 : 0" if index.dtype == "bool" else index.item
        )
        if index.dtype != "bool":
            outside = f"{chosen} < 0 || {chosen} >= {len(branches)}"
            code.fail_if(outside, branch_message(len(branches)), chosen)
        for i, branch in enumerate(branches):
            with code.block(f"if ({chosen} == {i})"):
                for slot, result in zip(slots, call(code, branch, operands), strict=True):
                    slot.assign(code, result)
    return [slot.read(nullable=bool(index.nulls) or len(branches) < 2) for slot in slots]


def while_loop(code: Code, call: Call, node: Node, *args: RowTensor) -> list[RowTensor]:
    test, body, limit = (node.attrs[name] for name in ("test", "body", "max_iterations"))
    slots = [_Slot.of(code, value.type) for value in node.outputs]
    outer = _store_operands(code, args[len(slots) :])
    for slot, start in zip(slots, args, strict=False):
        slot.assign(code, start)
    state = [*(slot.read(nullable=True) for slot in slots), *outer]
    turn, going = code.variable("long", 0), code.variable("boolean", "true")
    unknown = code.variable("boolean", "false")
    task = code.variable("org.apache.spark.TaskContext", "org.apache.spark.TaskContext.get()")
    with code.block(f"while ({going})"):
        code.emit(f"if ({task} != null) {task}.killTaskIfInterrupted();")
        (verdict,) = call(code, test, state)
        code.emit(f"{unknown} = {code.any_of(verdict.nulls)};")
        code.emit(f"{going} = !{unknown} && {verdict.item};")
        with code.block(f"if ({going})"):
            code.fail_if(f"{turn}++ == {min(int(limit), 2**62)}L", limit_message(limit))
            # The results may be views of the state, so all are copied before any is assigned.
            results = [_detach_tensor(code, result) for result in call(code, body, state)]
            for slot, result in zip(slots, results, strict=True):
                with code.unless(result.nulls):
                    own = copy_tensor(code, result)
                slot.assign(code, own)
    return [replace(x, nulls=x.nulls | {unknown}) for x in state[: len(slots)]]


def _detach_tensor(code: Code, x: RowTensor) -> RowTensor:
    """`x` in variables and an array of its own."""
    flag = code.variable("boolean", code.any_of(x.nulls))
    with code.unless(x.nulls):
        shape = tuple(code.variable("int", s) if isinstance(s, str) else s for s in x.shape)
        own = copy_tensor(code, replace(x, shape=shape))
    return replace(own, nulls=frozenset([flag]))
