"""Imported operators that were kept whole, run by ONNX Runtime on all the rows at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

from bigops.backends.onnx.builder import Wire
from bigops.backends.onnx.elementwise import isnan
from bigops.backends.onnx.quantised import (
    layer_by_row,
    multiply_in_int8,
    quantised_by_row,
    without_saturation,
)
from bigops.backends.onnx.table import Site, lower, lowers
from bigops.backends.onnx.tensors import Tensor, row_count, stack_rows
from bigops.core.function import Function
from bigops.core.types import FLOAT
from bigops.primitives.control.composite import NEW_AXIS, BatchAxis
from bigops.primitives.math.integer_products import WEIGHTS
from bigops.transforms.quantize import INT8_PRODUCT

# A saved graph may name any operator. For one that is not here, the definition is lowered.
OPERATORS: Final = frozenset(
    """BatchNormalization DepthToSpace DequantizeLinear DynamicQuantizeLinear Elu GatherElements
    Gelu GlobalAveragePool GRU HardSigmoid HardSwish InstanceNormalization LayerNormalization
    LeakyRelu LSTM MatMulInteger Pad PRelu QLinearConv QLinearMatMul QuantizeLinear Resize RNN
    ScatterElements Selu TopK""".split()
)
# ONNX Runtime's kernels for these drop NaN, so the interpreter gets the rows that hold one.
_LOSE_NAN: Final = frozenset("DynamicQuantizeLinear GRU LSTM RNN TopK".split())


def on_batch(
    site: Site,
    operands: Sequence[Tensor],
    axes: Sequence[BatchAxis],
    result_axes: Sequence[int],
    apply: Callable[[list[Wire]], Sequence[Wire]],
) -> list[Tensor]:
    """Give `apply` the operands with the rows on their batch axes, and take its results' off."""
    pairs = list(zip(operands, axes, strict=True))
    count = row_count(*(x for x, axis in pairs if axis is not None))
    made = apply(
        [x.uniform() if axis is None else _merge_rows(x, axis, count) for x, axis in pairs]
    )
    results = zip(made, result_axes, site.node.outputs, strict=False)
    if count is None:
        return [Tensor(y.squeeze(0) if at == NEW_AXIS else y, v.shape) for y, at, v in results]
    return [_split(y, at, value.shape) for y, at, value in results]


def _merge_rows(x: Tensor, axis: int, count: Wire | None) -> Wire:
    if count is None:
        return x.wire.unsqueeze(0) if axis == NEW_AXIS else x.wire
    x = x if x.varies else x.for_rows(count)
    if axis in (0, NEW_AXIS):
        return (x.along() if axis == 0 else x.stacked()).wire
    order = [*range(1, axis + 1), 0, *range(axis + 1, x.ndim)]
    return x.stacked().wire.squeeze(axis + 1).transpose(order)


def _split(y: Wire, axis: int, shape: Any) -> Tensor:
    if axis in (0, NEW_AXIS):
        return Tensor(y, shape, varies=True, lead=int(axis == NEW_AXIS))
    order = [axis, *range(axis), *range(axis + 1, len(shape))]
    return stack_rows(y.transpose(order).unsqueeze(axis + 1), shape)


@lowers("composite")
def _composite(
    site: Site,
    *operands: Tensor,
    body: Function,
    op: str,
    attributes: tuple[tuple[str, Any], ...],
    inputs: tuple[tuple[int, BatchAxis], ...],
    outputs: tuple[int, ...],
) -> Sequence[Tensor]:
    builder, given, axes = site.builder, operands[: len(inputs)], [axis for _, axis in inputs]
    if site.node in builder.long_layers and given[0].varies and not builder.quirks.fuses_inexactly:
        return [layer_by_row(site, *given)]
    if op == INT8_PRODUCT and not builder.portable:
        return on_batch(site, given, axes, outputs, lambda wires: [multiply_in_int8(*wires)])
    mixed = any(x.varies for x, axis in zip(given, axes, strict=True) if axis is None)
    # An exported model has no interpreter to hand rows to. The loop of an LSTM is too slow for it.
    inexact = op in _LOSE_NAN and not body.depth
    if op not in OPERATORS or (builder.portable and (mixed or inexact)):
        return lower(builder, body, operands)

    def apply(wires: list[Wire]) -> Sequence[Wire]:
        placed = dict(zip((position for position, _ in inputs), wires, strict=True))
        if op in _LOSE_NAN and wires[0].dtype in FLOAT and not builder.portable:
            builder.fail_if(isnan(wires[0].op("ReduceSum", keepdims=0)), f"{op} would drop NaN.")
        if op == "DynamicQuantizeLinear":
            return quantised_by_row(wires[0], given[0].ndim + (axes[0] == NEW_AXIS))
        for positions in WEIGHTS.get(op, ()) if builder.quirks.saturates else ():
            without_saturation(placed, *positions)
        dtypes = [value.dtype for value in site.node.outputs]
        return builder.add(
            op, [*map(placed.get, range(max(placed) + 1))], dtypes, **dict(attributes)
        )

    return on_batch(site, given, axes, outputs, apply)
