"""A function as an ONNX ModelProto. Importing this module imports onnx."""

from __future__ import annotations

from typing import Any, Final

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bigops.backends.onnx.builder import Builder, NodeList, Operator, Wire
from bigops.core.types import Array, numpy_dtype

_LARGE: Final = 1 << 14  # Bytes. Shape inference reads the constants that are smaller.


class Model:
    """The nodes that a graph's outputs and checks need, as a model without its large constants.

    `weights` has those by name, and the model declares them as external data.
    """

    def __init__(self, builder: Builder) -> None:
        self._needed: dict[
            Wire, None
        ] = {}  # An ordered set, so that equal graphs give equal files.
        self.weights: dict[str, Array] = {}
        graph = self._graph(builder.scope)
        graph.initializer.extend(
            self._initializer(wire.name, wire.array)
            for wire in self._needed
            if wire.array is not None
        )
        opsets = [helper.make_opsetid(*opset) for opset in builder.opsets.items()]
        self.proto = helper.make_model(
            graph,
            producer_name="bigops",
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            opset_imports=opsets,
        )

    def _graph(self, scope: NodeList) -> onnx.GraphProto:
        self._needed.update(dict.fromkeys((*scope.inputs, *scope.outputs)))
        nodes = [
            self._node(operator)
            for operator in reversed(scope.operators)
            if operator.acts or any(wire in self._needed for wire in operator.outputs)
        ]
        inputs, outputs = (list(map(self._declare_wire, w)) for w in (scope.inputs, scope.outputs))
        return helper.make_graph(nodes[::-1], "bigops", inputs, outputs)

    def _node(self, operator: Operator) -> onnx.NodeProto:
        self._needed.update(dict.fromkeys(filter(None, operator.inputs)))
        return helper.make_node(
            operator.kind,
            [wire.name if wire else "" for wire in operator.inputs],
            [wire.name for wire in operator.outputs],
            # ONNX Runtime's errors quote the name.
            name=f"{operator.failure} {operator.outputs[0].name}".strip(),
            domain=operator.domain or None,
            **{name: self._attribute(attr) for name, attr in operator.attrs.items()},
        )

    def _attribute(self, attr: Any) -> Any:
        if isinstance(attr, np.dtype):
            return helper.np_dtype_to_tensor_dtype(attr)
        if isinstance(attr, np.ndarray):
            return numpy_helper.from_array(attr)
        return self._graph(attr) if isinstance(attr, NodeList) else attr

    def _declare_wire(self, wire: Wire) -> onnx.ValueInfoProto:
        element = self._attribute(numpy_dtype(wire.dtype))
        return helper.make_tensor_value_info(wire.name, element, wire.dims)

    def _initializer(self, name: str, array: Array) -> onnx.TensorProto:
        if array.nbytes < _LARGE or array.dtype == object:
            return numpy_helper.from_array(array, name)
        self.weights[name] = array
        return onnx.TensorProto(
            name=name,
            dims=array.shape,
            data_type=self._attribute(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key="location", value="weights")],
        )
