"""Importing TensorFlow models, without TensorFlow."""

from bigops.interop.tensorflow.fields import dtype_of, spatial
from bigops.interop.tensorflow.importer import describe, import_tensorflow
from bigops.interop.tensorflow.registry import (
    operation_for,
    operator_names,
    register,
    tensorflow_name,
)

__all__ = [
    "describe",
    "dtype_of",
    "import_tensorflow",
    "operation_for",
    "operator_names",
    "register",
    "spatial",
    "tensorflow_name",
]
