"""Importing ONNX models."""

from bigops.interop.onnx.importer import describe, import_onnx
from bigops.interop.onnx.registry import onnx_name, operation_for, register

__all__ = ["describe", "import_onnx", "onnx_name", "operation_for", "register"]
