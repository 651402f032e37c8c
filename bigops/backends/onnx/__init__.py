"""Primitives lowered to ONNX with the rows as a leading axis, for ONNX Runtime and for export."""

# Each of these adds its rules to the table.
from bigops.backends.onnx import (  # noqa: F401
    composite,
    control,
    elementwise,
    lookups,
    opaque,
    reductions,
    selections,
    shapes,
    trees,
    windows,
)
from bigops.backends.onnx.backend import BACKEND
from bigops.backends.onnx.devices import check_device, gpu_index

__all__ = ["BACKEND", "check_device", "gpu_index"]
