"""Dynamic quantisation in ONNX Runtime, with a scale for each row.

Its own operators give a whole batch one scale, so that a row's answer depends on its neighbours.
"""

from __future__ import annotations

from typing import Final

import numpy as np

from bigops.analysis.sizes import RealShapes
from bigops.backends.onnx.builder import Wire, ints
from bigops.backends.onnx.elementwise import isnan
from bigops.backends.onnx.table import Site
from bigops.backends.onnx.tensors import Tensor
from bigops.core.ir import Node
from bigops.primitives.control.composite import composite
from bigops.transforms.quantize import LEVELS, SMALLEST_SCALE

LAYER: Final = "com.microsoft.DynamicQuantizeMatMul"
FEWEST_VECTORS: Final = 12  # In a row that is worth a call of its own.


def has_long_rows(node: Node, real: RealShapes) -> bool:
    """Whether `node` is a quantised layer that is quicker row by row than on all rows together."""
    if node.primitive is not composite or node.attrs["op"] != LAYER:
        return False
    x, weights, *_ = node.inputs
    return real.elements(x) >= FEWEST_VECTORS * (weights.shape[0] or 0)


def layer_by_row(site: Site, x: Tensor, *weights: Tensor) -> Tensor:
    """The fused operator. It writes its result once, and the definition five times."""
    builder, x = site.builder, x.along()
    builder.fail_if(isnan(x.wire.op("ReduceSum", keepdims=0) * 0), f"{LAYER} would drop NaN.")
    placed = dict(enumerate((w.wire for w in weights), 1))
    if builder.quirks.saturates:
        without_saturation(placed, 1, 3)
    step = builder.subgraph(
        ["float32"], lambda row: builder.add(LAYER, [row, *placed.values()], ["float32"])
    )
    step.inputs[0].dims, step.outputs[0].dims = x.shape[1 - x.lead :], site.shape[1 - x.lead :]
    return x.holding(builder.add("Scan", [x.wire], ["float32"], body=step, num_scan_inputs=1)[0])


def multiply_in_int8(x: Wire, weights: Wire, scales: Wire) -> Wire:
    """A layer of `bo.quantize`. Layers with one input share its rounding, as ONNX Runtime sees."""
    builder, flat = x.builder, x.op("Flatten", axis=-1)
    high, low, total = (flat.op(f"Reduce{kind}", ints(1)) for kind in ("Max", "Min", "Sum"))
    # The extremes skip NaN, which the sum brings back.
    scale = (high.op("Max", -low) / LEVELS).op("Max", SMALLEST_SCALE) + total * 0
    middle = builder.constant(128, "uint8")
    rounding = [flat, scale.squeeze(1), middle.op("Expand", flat.size(0))]
    (codes,) = builder.add("QuantizeLinear", rounding, ["uint8"], axis=0)
    placed = {1: weights, 2: builder.constant(1, "float32"), 3: scales, 4: middle}
    if builder.quirks.saturates:
        without_saturation(placed, 1, 5)
    (y,) = builder.add("com.microsoft.MatMulIntegerToFloat", [codes, *placed.values()], ["float32"])
    return (y * scale).reshape(x.op("Shape", end=-1), scales.size(0))


def quantised_by_row(x: Wire, rank: int) -> list[Wire]:
    """ONNX's own operator would give all the rows one scale."""
    low, high = (
        (x.op(f"Reduce{kind}", ints(*range(1, rank)), keepdims=0) if rank > 1 else x).op(kind, 0)
        for kind in ("Min", "Max")
    )
    scale = high.equals(low).where(1, (high - low) / 255)
    zero = (-low / scale).op("Clip", 0, 255).op("Round").cast("uint8")
    return [*x.builder.add("QuantizeLinear", [x, scale, zero], ["uint8"], axis=0), scale, zero]


def without_saturation(inputs: dict[int, Wire], weights: int, zero: int) -> None:
    """Two products of a uint8 and an int8 may be added in 16 bits. Those of two uint8 are not."""
    builder, array = inputs[weights].builder, inputs[weights].array
    small = array is not None and max(-int(array.min(initial=0)), int(array.max(initial=0))) <= 64
    if inputs[weights].dtype == "int8" and not small:
        for position in (weights, zero):
            signed = inputs.get(position) or builder.constant(0, "int8")
            inputs[position] = (
                (signed.cast("int32") + 128).cast("uint8")
                if signed.array is None
                else builder.constant(np.asarray(signed.array.view(np.uint8) ^ np.uint8(128)))
            )
