"""PyTorch modules, which come in through PyTorch's own ONNX exporter."""

from bigops.interop.pytorch.export import export_module, write_onnx
from bigops.interop.pytorch.importer import agrees, from_object, from_program
from bigops.interop.pytorch.tensors import by_argument

__all__ = ["agrees", "by_argument", "export_module", "from_object", "from_program", "write_onnx"]
