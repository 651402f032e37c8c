"""ONNX's element types and tensors, and the things other than tensors that its edges carry."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, numpy_helper

from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import constant
from bigops.core.types import DTYPES, Array, Shape
from bigops.interop.allowance import Allowance

MAX_MADE_ELEMENTS: Final = 1 << 28  # In a tensor that the file describes but does not hold.

_RENAMED: Final = {"float": "float32", "double": "float64"}
TYPE_NAMES: Final = {
    code: _RENAMED.get(name.lower(), name.lower()) for name, code in TensorProto.DataType.items()
}
TYPE_CODES: Final = {name: code for code, name in TYPE_NAMES.items()}
# The integer types that bigops lacks, and the dtypes that hold all their values.
CARRIERS: Final = {
    "int2": "int8",
    "uint2": "int8",
    "int4": "int8",
    "uint4": "int8",
}


@dataclass(frozen=True)
class Carried:
    """A tensor of a type that bigops lacks, held in a wider one. Quantisation and Cast read it."""

    value: Value
    dtype: str


@dataclass(frozen=True)
class WithMetadata:
    """A rule's result, with the JSON that its column carries if it is an output of the model."""

    value: Value
    metadata: Mapping[str, Any]


class Refusal(ModelError):
    """Raised by a rule for a node that must not fall back to another way of importing it."""


def unsupported_type(name: str) -> ModelError:
    return ModelError(f"Unsupported tensor type {name}. Export the model with another type")


def type_name(code: int) -> str:
    return TYPE_NAMES.get(code, f"number {code}")


def dtype_of(code: int) -> str:
    """The bigops dtype of one of ONNX's element types."""
    if type_name(code) not in DTYPES:
        raise unsupported_type(type_name(code))
    return type_name(code)


def declared_shape(declared: TypeProto) -> Shape | None:
    """A tensor's shape as the file gives it, or ``None`` if it leaves even the rank open."""
    if not declared.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
        for dim in declared.tensor_type.shape.dim
    )


def show_type(declared: TypeProto) -> str:
    if declared.HasField("sequence_type"):
        return f"sequence of {show_type(declared.sequence_type.elem_type)}"
    if declared.HasField("optional_type"):
        return f"optional {show_type(declared.optional_type.elem_type)}"
    if declared.HasField("map_type"):
        entry = declared.map_type
        return f"map from {type_name(entry.key_type)} to {show_type(entry.value_type)}"
    name, shape = type_name(declared.tensor_type.elem_type), declared_shape(declared)
    if shape is None:
        return name
    sizes = zip(shape, declared.tensor_type.shape.dim, strict=True)
    return f"{name}[{', '.join(str(d.dim_param or '?' if s is None else s) for s, d in sizes)}]"


def as_constant(array: Array, weight: str | None = None) -> Value | Carried:
    """An array from the file as a constant, without a copy. `weight` is its name, if it has one."""
    name = array.dtype.name
    if name in DTYPES or array.dtype == object:
        array.flags.writeable = False
        return constant(array, name=weight)
    if name in CARRIERS or "float" in name:
        return Carried(constant(array.astype(CARRIERS.get(name, "float32"))), name)
    raise unsupported_type(name)


class TensorReader:
    """Reads the tensors of a model that came from `path`, within a bound on their total size."""

    def __init__(self, path: Path | None, allowance: Allowance) -> None:
        self._path, self._allowance = path, allowance

    def read(self, tensor: TensorProto | SparseTensorProto) -> Array:
        if min(tensor.dims, default=0) < 0:
            raise ModelError(f"its shape {list(tensor.dims)} has a negative size")
        if isinstance(tensor, SparseTensorProto):
            return self._dense(self.read(tensor.values), self.read(tensor.indices), tensor.dims)
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external({entry.key: entry.value for entry in tensor.external_data})
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        return numpy_helper.to_array(tensor)

    def _dense(self, values: Array, indices: Array, shape: Sequence[int]) -> Array:
        self._allowance.spend(shape, values.dtype)
        dense = np.full(tuple(shape), "" if values.dtype == object else 0, values.dtype)
        at = np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)
        dense[at] = values
        return dense

    def _external(self, entries: Mapping[str, str]) -> bytes:
        location = entries.get("location", "")
        file = _weights_file(location, self._path)
        size, offset = file.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise ModelError(f"its weights file {location!r} is truncated. Copy it again")
        self._allowance.add_file(file, size)
        self._allowance.spend([length], np.uint8)  # Many tensors may name the same bytes.
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_MADE_ELEMENTS:
        raise Refusal(
            f"a tensor of shape {list(shape)} is past the limit of {MAX_MADE_ELEMENTS:,} elements"
        )


def _weights_file(location: str, path: Path | None) -> Path:
    if path is None:
        raise ModelError(f"its data is in the file {location!r}. Import the model from its path")
    file = (path.parent / location).resolve()
    # A download cache links both the model and its weights into one other folder.
    folders = (path.parent.resolve(), path.resolve().parent)
    relative = not Path(location).is_absolute() and ".." not in Path(location).parts
    if not relative or not any(map(file.is_relative_to, folders)):
        raise ModelError(
            f"its weights path {location!r} leaves the model's folder. Put it beside the model"
        )
    if not file.is_file():
        raise ModelError(f"its weights file {location!r} is missing. Put it beside the model")
    return file
