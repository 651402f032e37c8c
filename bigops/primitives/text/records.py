"""Tensors from encoded bytes: tf.Example records, and raw arrays."""

from __future__ import annotations

from functools import cache
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, from_rows
from bigops.core.errors import GraphError, check_choice
from bigops.core.interpreter import RowFailure
from bigops.core.ir import Primitive, always
from bigops.core.types import NUMBER, Array, TensorType, numpy_dtype, same_dtype
from bigops.primitives.math.elementwise import flat
from bigops.primitives.text.protobuf import declare
from bigops.primitives.text.strings import by_row

MISSING: Final = -1
# A Feature's fields are named after their dtypes.
_MESSAGES: Final = {
    "Bytes": "value:1:bytes*",
    "Floats": "value:1:float*",
    "Longs": "value:1:int64*",
    "Feature": "bytes:1:Bytes float32:2:Floats int64:3:Longs",
    "Entry": "key:1:bytes value:2:Feature",
    "Features": "feature:1:Entry*",
    "Example": "features:1:Features",
}


@cache
def _example() -> Any:
    return declare(_MESSAGES)["Example"]


def _examples_type(
    x: TensorType, *, keys: tuple[str, ...], dtypes: tuple[str, ...]
) -> tuple[TensorType, ...]:
    same_dtype(x, among=["bytes"])
    if len(keys) != len(dtypes) or not all(isinstance(key, str) for key in keys):
        raise GraphError("each feature has a name and a dtype.")
    for dtype in dtypes:
        check_choice("dtype", dtype, ("bytes", "float32", "int64"))
    counts = TensorType("int64", x.shape)
    return tuple(part for dtype in dtypes for part in (TensorType(dtype, (None,)), counts))


def _parse_examples(
    x: Array, *, keys: tuple[str, ...], dtypes: tuple[str, ...]
) -> tuple[Column, ...]:
    from google.protobuf.message import DecodeError

    values: list[list[Any]] = [[] for _ in keys]
    counts = np.full((len(keys), x.size), MISSING, np.int64)
    wanted = list(enumerate(zip(map(str.encode, keys), dtypes, strict=True)))
    parse, problems, each = _example().FromString, {}, x.size // len(x)
    for cell, record in enumerate(x.flat):
        try:
            features = {entry.key: entry.value for entry in parse(record).features.feature}
        except DecodeError:
            problems[cell // each] = "The bytes are not a serialized tf.Example."
            continue
        for i, (key, dtype) in wanted:
            if (feature := features.get(key)) is None:
                continue
            if feature.HasField(dtype):
                values[i] += (listed := getattr(feature, dtype).value)
                counts[i, cell] = len(listed)
            elif kinds := feature.ListFields():
                found = kinds[0][0].name
                problems[cell // each] = f"The feature {keys[i]!r} must be {dtype}, not {found}."
    if problems:
        raise RowFailure(np.isin(np.arange(len(x)), list(problems)), problems.__getitem__)
    return tuple(
        part
        for items, dtype, held in zip(values, dtypes, counts.reshape(-1, *x.shape), strict=True)
        for part in (by_row(np.array(items, numpy_dtype(dtype)), np.maximum(held, 0)), held)
    )


# For each key: its values in all of a row's records, and how many each record has, or MISSING.
parse_examples: Final = Primitive(
    "parse_examples", _examples_type, _parse_examples, flat, can_fail=always
)


def _raw_type(x: TensorType, *, dtype: str, little_endian: bool) -> TensorType:
    same_dtype(x, among=["bytes"])
    check_choice("dtype", dtype, NUMBER)
    return TensorType(dtype, (*x.shape, None))


def _decode_raw(x: Array, *, dtype: str, little_endian: bool) -> Column:
    kind, rows = numpy_dtype(dtype), x.reshape(len(x), x.size // len(x))
    sizes = [set(map(len, cells)) or {0} for cells in rows]
    if (bad := np.array([len(s) > 1 or min(s) % kind.itemsize > 0 for s in sizes])).any():
        raise RowFailure(bad, f"decode_raw: the bytes must be whole {dtype} values, equally many.")
    arrays = (
        np.frombuffer(b"".join(cells), kind).reshape(*x.shape[1:], min(size) // kind.itemsize)
        for cells, size in zip(rows, sizes, strict=True)
    )
    return from_rows([array if little_endian else array.byteswap() for array in arrays])


# Each element's bytes as the numbers along a new last axis.
decode_raw: Final = Primitive("decode_raw", _raw_type, _decode_raw, flat, can_fail=always)
