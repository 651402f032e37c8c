"""Importing TensorFlow models, without TensorFlow."""

from bigops.interop.tensorflow.importer import describe, import_tensorflow
from bigops.interop.tensorflow.registry import (
    operation_for,
    operator_names,
    register,
    tensorflow_name,
)

__all__ = [
    "describe",
    "import_tensorflow",
    "operation_for",
    "operator_names",
    "register",
    "tensorflow_name",
]
