"""An imported operator kept whole, together with its definition in other primitives.

The definition is what the node means: the interpreter runs it, and gradients go through it. A back
end that has the operator itself may run that instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from bigops.core.columns import Column
from bigops.core.errors import GraphError
from bigops.core.function import Call, Function
from bigops.core.interpreter import Batch
from bigops.core.ir import Primitive, Value, fit_types
from bigops.core.items import keeps_items
from bigops.core.leaves import placeholder
from bigops.core.types import TensorType

# Where an operator takes a batch: on an axis of size 1, on one more leading axis, or not at all
# (None), for an operand that all rows must share.
BatchAxis = int | None
NEW_AXIS: Final = -1


def _composite_type(
    *operands: TensorType,
    body: Function,
    op: str,
    attributes: tuple[tuple[str, Any], ...],
    inputs: tuple[tuple[int, BatchAxis], ...],
    outputs: tuple[int, ...],
) -> tuple[TensorType, ...]:
    fits = fit_types(body.params, operands) and len(operands) >= len(inputs)
    if not fits or len(outputs) != len(body.results):
        raise GraphError(f"the operands or results of {op} do not match its definition.")
    return tuple(value.type for value in body.results)


def _run(batch: Batch, *args: Column, body: Function, **_: Any) -> list[Column]:
    return batch.run(body, args)


def _keeps_items(*operands: TensorType, body: Function, **_: Any) -> bool:
    one_ragged = sum(not x.static for x in operands) == 1
    return one_ragged and all(node.static or keeps_items(node) for node in body.nodes)


def _retrace(
    call: Call, wanted: Sequence[bool], *args: Value, body: Function, **form: Any
) -> Sequence[Value]:
    params = tuple(placeholder(arg.type) for arg in args)
    return composite.bind(*args, body=Function(params, tuple(call(body, params))), **form)


# `body` takes all the operands. The first of them are also the inputs of `op`, an operator of
# ONNX's opset 20 with these `attributes`: `inputs` has the position and the batch axis of each, and
# `outputs` the batch axis of each result.
composite: Final[Primitive] = Primitive(
    "composite",
    _composite_type,
    gradient=lambda *_, body, **__: body,
    evaluate=_run,
    retrace=_retrace,
    itemwise=_keeps_items,
)
