"""An imported ONNX node that bigops has no mapping for, put back into a model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from bigops.backends.onnx.builder import OPSET, Builder, Unsupported, Wire
from bigops.backends.onnx.composite import on_batch
from bigops.backends.onnx.table import Site, lowers
from bigops.backends.onnx.tensors import Tensor, row_by_row
from bigops.primitives.control.opaque import Axes, Results
from bigops.primitives.math.integer_products import unsign_weights


@lowers("opaque")
def _opaque(
    site: Site, *operands: Tensor, op: str, model: bytes, results: Results, axes: Axes | None = None
) -> Sequence[Tensor]:
    import onnx.version_converter

    proto = onnx.ModelProto.FromString(model)
    opsets = {opset.domain: opset.version for opset in proto.opset_import}
    domain = proto.graph.node[0].domain
    if site.builder.quirks.saturates:
        unsign_weights(proto.graph)
    if not domain and opsets[""] < OPSET and onnx.defs.has(op):
        try:
            proto = onnx.version_converter.convert_version(proto, OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError):
            raise Unsupported(
                f"{op} of opset {opsets['']} has no form in opset {OPSET}. "
                "Import a model of a later opset."
            ) from None
    site.builder.opsets[domain] = max(opsets[domain], site.builder.opsets.get(domain, 0))
    dtypes = [dtype for dtype, _ in results]
    mixed = axes and any(x.varies for x, at in zip(operands, axes[0], strict=True) if at is None)
    if axes and not (mixed and site.builder.portable):
        return on_batch(
            site, operands, *axes, partial(_inline_graph, site.builder, proto.graph, dtypes)
        )

    def on_one_row(*args: Tensor) -> list[Tensor]:
        wires = _inline_graph(site.builder, proto.graph, dtypes, [x.wire for x in args])
        return [Tensor(wire, shape) for wire, (_, shape) in zip(wires, results, strict=True)]

    if any(None in shape for _, shape in results):  # Its rows may then differ in shape.
        operands = tuple(Tensor(x.uniform(), x.shape) for x in operands)
    return row_by_row(on_one_row, *operands)


def _inline_graph(
    builder: Builder, graph: Any, dtypes: list[str], args: Sequence[Wire]
) -> list[Wire]:
    from onnx import helper, numpy_helper

    wires = {t.name: builder.constant(numpy_helper.to_array(t)) for t in graph.initializer}
    inputs = [value.name for value in graph.input if value.name not in wires]
    wires.update(zip(inputs, args, strict=True))
    outputs = dict(zip((value.name for value in graph.output), dtypes, strict=True))
    for node in graph.node:
        made = builder.add(
            f"{node.domain}.{node.op_type}",
            [wires[name] if name else None for name in node.input],
            [outputs.get(name, "") for name in node.output],
            **{attr.name: helper.get_attribute_value(attr) for attr in node.attribute},
        )
        wires.update(zip(node.output, made, strict=True))
    return [wires[name] for name in outputs]
