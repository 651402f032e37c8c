"""Keeping ONNX Runtime's integer products exact on every processor.

On x86 without VNNI, it adds pairs of products of a uint8 and an int8 in 16 bits, which saturate.
Products of two uint8 are exact, so int8 weights and their zero points are shifted up by 128. Its
own `session.x64quantprecision` does that only for initializers, and for some operators' versions.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np

# By operator: the positions of each operand of weights, and of its zero point.
WEIGHTS: Final = {
    "ConvInteger": ((1, 3),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
    "DynamicQuantizeMatMul": ((1, 3),),
    "MatMulInteger": ((1, 3),),
    "MatMulIntegerToFloat": ((1, 5),),
    "QAttention": ((1, 7),),
    "QGemm": ((3, 5),),
    "QLinearConv": ((3, 5),),
    "QLinearMatMul": ((3, 5),),
}


def unsign_weights(graph: Any) -> None:
    """Give uint8 weights to the one node of an ONNX GraphProto, in place, if it could saturate."""
    from onnx import TensorProto, helper, numpy_helper

    (node,) = graph.node
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    signed = {i for i, name in enumerate(node.input) if types.get(name) == TensorProto.INT8}
    pairs = [pair for pair in WEIGHTS.get(node.op_type, ()) if pair[0] in signed]
    if not pairs or 0 in signed:  # Products of two int8 are exact too.
        return
    shift = numpy_helper.from_array(np.array(128, np.int32), "shift")
    graph.initializer.append(shift)
    nodes = []
    for position in (position for pair in pairs for position in pair):
        node.input.extend([""] * (position + 1 - len(node.input)))
        total = shift.name  # An omitted zero point is 0.
        if given := node.input[position]:
            wide, total = f"wide{position}", f"shifted{position}"
            nodes.append(helper.make_node("Cast", [given], [wide], to=TensorProto.INT32))
            nodes.append(helper.make_node("Add", [wide, shift.name], [total]))
        node.input[position] = unsigned = f"unsigned{position}"
        nodes.append(helper.make_node("Cast", [total], [unsigned], to=TensorProto.UINT8))
    graph.node.extend([*nodes, node])
    del graph.node[0]
