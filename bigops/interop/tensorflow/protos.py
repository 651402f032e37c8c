"""The parts of TensorFlow's protobuf messages that an import reads, and their values in NumPy."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Final

import numpy as np
from google.protobuf.message import DecodeError

from bigops.core.errors import ModelError
from bigops.core.types import Array, Shape, numpy_dtype
from bigops.interop.allowance import Allowance
from bigops.primitives.text.protobuf import declare

_MESSAGES: Final = {
    "Dim": "size:1:int64",
    "Shape": "dim:2:Dim* unknown_rank:3:bool",
    "Tensor": """dtype:1:int32 shape:2:Shape content:4:bytes floats:5:float* doubles:6:double*
        ints:7:int32* strings:8:bytes* longs:10:int64* bools:11:bool* halves:13:int32*
        words:16:uint32* unsigned:17:uint64*""",
    "Name": "name:1:string",
    "List": "s:2:bytes* i:3:int64* f:4:float* b:5:bool* type:6:int32* shape:7:Shape* "
    "tensor:8:Tensor* func:9:Name*",
    "Attr": "list:1:List s:2:bytes i:3:int64 f:4:float b:5:bool type:6:int32 shape:7:Shape "
    "tensor:8:Tensor func:10:Name",
    "AttrEntry": "key:1:string value:2:Attr",
    "NodeDef": "name:1:string op:2:string input:3:string* attr:5:AttrEntry*",
    "OpDef": "name:1:string input_arg:2:Name* output_arg:3:Name*",
    "TextEntry": "key:1:string value:2:string",
    "FunctionDef": "signature:1:OpDef node:3:NodeDef* ret:4:TextEntry* control_ret:6:TextEntry*",
    "Library": "function:1:FunctionDef*",
    "GraphDef": "node:1:NodeDef* library:2:Library",
    "TensorInfo": "name:1:string dtype:2:int32 shape:3:Shape",
    "InfoEntry": "key:1:string value:2:TensorInfo",
    "Signature": "inputs:1:InfoEntry* outputs:2:InfoEntry*",
    "SignatureEntry": "key:1:string value:2:Signature",
    "Names": "value:1:string*",
    "Collection": "node_list:1:Names any_list:5:Packed",
    "Packed": "value:1:Any*",
    "Any": "type:1:string value:2:bytes",
    "CollectionEntry": "key:1:string value:2:Collection",
    "MetaInfo": "tags:4:string*",
    "Saver": "filename_tensor_name:1:string restore_op_name:3:string",
    "Asset": "tensor:1:TensorInfo filename:2:string",
    "MetaGraph": "info:1:MetaInfo graph:2:GraphDef saver:3:Saver collection:4:CollectionEntry* "
    "signature:5:SignatureEntry* asset:6:Asset*",
    "SavedModel": "schema_version:1:int64 meta_graph:2:MetaGraph*",
    "BundleHeader": "num_shards:1:int32 endianness:2:int32",
    "BundleEntry": "dtype:1:int32 shape:2:Shape shard:3:int32 offset:4:int64 size:5:int64 "
    "crc:6:fixed32 slices:7:Slice*",
    "Slice": "extent:1:Extent*",
    "Extent": "start:1:int64 length:2:int64",
}

# By TensorFlow's code: the dtype, and the field of a Tensor that lists its values.
_TYPES: Final = {
    1: ("float32", "floats"),
    2: ("float64", "doubles"),
    3: ("int32", "ints"),
    4: ("uint8", "ints"),
    5: ("int16", "ints"),
    6: ("int8", "ints"),
    7: ("string", "strings"),
    9: ("int64", "longs"),
    10: ("bool", "bools"),
    14: ("bfloat16", "halves"),
    17: ("uint16", "ints"),
    19: ("float16", "halves"),
    22: ("uint32", "words"),
    23: ("uint64", "unsigned"),
}
DTYPES: Final = {code: dtype for code, (dtype, _) in _TYPES.items()}
_OTHERS: Final = {
    8: "complex64",
    11: "qint8",
    12: "quint8",
    13: "qint32",
    18: "complex128",
    20: "resource",
    21: "variant",
}
_CLASSES: Final = declare(_MESSAGES)


def message(kind: str) -> Any:
    """The class of one of the messages above."""
    return _CLASSES[kind]


def parse(kind: str, data: bytes) -> Any:
    try:
        return message(kind).FromString(data)
    except DecodeError:
        raise ModelError(f"it is not a binary {kind}, or is cut short.") from None


def text(found: str | bytes) -> str:
    """A string field. The parser hands back bytes for one that is not UTF-8."""
    return found if isinstance(found, str) else found.decode(errors="replace")


def entries(listed: Any) -> dict[str, Any]:
    """A map field. Its order in a file is arbitrary, so it is sorted."""
    return dict(sorted(((text(e.key), e.value) for e in listed), key=lambda pair: pair[0]))


def dtype_name(code: int) -> str:
    """The name of any dtype. Codes above 100 are references to variables."""
    return {**DTYPES, **_OTHERS}.get(code % 100, f"number {code}")


def to_dtype(code: int) -> str:
    if code % 100 not in DTYPES:
        raise ModelError(f"Unsupported tensor type {dtype_name(code)}")
    return DTYPES[code % 100]


def to_shape(shape: Any) -> Shape | None:
    """``None`` if even the rank is unknown."""
    return None if shape.unknown_rank else tuple(d.size if d.size >= 0 else None for d in shape.dim)


def fixed_shape(shape: Any) -> tuple[int, ...]:
    sizes = tuple(dim.size for dim in shape.dim)
    if min(sizes, default=0) < 0 or len(sizes) > 30 or math.prod(filter(None, sizes)) >> 48:
        raise ModelError(f"a stored tensor cannot have the shape {list(sizes[:30])}")
    return sizes


def to_strings(items: Iterable[bytes]) -> Array:
    """TensorFlow's strings are bytes. They stay so unless all of them are UTF-8."""
    listed = list(items)
    try:
        return np.array([item.decode() for item in listed], object)
    except UnicodeDecodeError:
        return np.array(listed, object)


def from_bytes(content: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    """A read-only array over little-endian `content`."""
    if dtype == "string" or len(content) != math.prod(shape) * numpy_dtype(dtype).itemsize:
        raise ModelError(f"{len(content)} bytes do not make a {dtype}{list(shape)} tensor")
    return np.frombuffer(content, numpy_dtype(dtype)).reshape(shape)


def to_array(tensor: Any, allowance: Allowance) -> Array:
    dtype, shape = to_dtype(tensor.dtype), fixed_shape(tensor.shape)
    if content := tensor.content:
        return from_bytes(content, dtype, shape)
    listed, count = getattr(tensor, _TYPES[tensor.dtype % 100][1]), math.prod(shape)
    if len(listed) > count:
        raise ModelError(f"{len(listed)} values cannot fill the shape {list(shape)}")
    allowance.spend(shape, numpy_dtype(dtype))  # The last value listed repeats.
    if dtype == "string":
        values = to_strings(listed or [b""])
    elif _TYPES[tensor.dtype % 100][1] == "halves":
        values = np.array(listed or [0]).astype(np.uint16).view(numpy_dtype(dtype))
    else:
        values = np.array(listed or [0], np.uint64 if dtype == "uint64" else None).astype(dtype)
    if len(values) == 1:
        return np.broadcast_to(values[0, ...], shape)
    whole = np.pad(values, (0, count - len(values)), "edge").reshape(shape)
    whole.flags.writeable = False  # Saves a copy.
    return whole
