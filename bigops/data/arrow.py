"""Arrow arrays to and from the interpreter's columns, without copying where the layout allows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigops.core.columns import (
    NULL,
    Column,
    Pieces,
    Ragged,
    expand,
    merge,
    pieces,
    select_runs,
    split,
)
from bigops.core.errors import GraphError
from bigops.core.interpreter import Batch
from bigops.core.types import FLOAT, TEXT, Array, Shape, TensorType, numpy_dtype
from bigops.data.conform import (
    check_convertible,
    conform,
    fitted_shape,
    null_element_message,
    shape_message,
)
from bigops.data.feeds import Feed

_VECTOR_FIELDS: Final = ["type", "size", "indices", "values"]


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def is_vector(kind: pa.DataType) -> bool:
    """Whether it is the struct behind Spark ML's vector."""
    return pa.types.is_struct(kind) and [field.name for field in kind] == _VECTOR_FIELDS


def unnest(kind: pa.DataType) -> tuple[pa.DataType, int]:
    """The type of the elements of nested lists, and their depth."""
    if pa.types.is_dictionary(kind):
        return unnest(kind.value_type)
    if not (is_list(kind) or pa.types.is_fixed_size_list(kind)):
        return kind, 0
    element, depth = unnest(kind.value_type)
    return element, depth + 1


def find_dtype(element: pa.DataType) -> str | None:
    """The dtype that elements are read as, ``"decimal"``, ``"void"``, or None if they cannot be."""
    types = pa.types
    if types.is_integer(element) or types.is_floating(element) or types.is_boolean(element):
        return str(np.dtype(element.to_pandas_dtype()).name)
    if types.is_date(element) or types.is_timestamp(element):
        return "int32" if types.is_date(element) else "float64"
    if types.is_decimal(element) or types.is_null(element):
        return "decimal" if types.is_decimal(element) else "void"
    name = str(element).removeprefix("large_").removesuffix("_view")
    return {"string": "string", "binary": "bytes"}.get(name)


def check_dtype(element: pa.DataType, name: str, shown: str = "") -> str:
    if (found := find_dtype(element)) is None:
        raise GraphError(
            f"Unsupported tensor type {shown or element} in column {name!r}. "
            "Cast it to a number, boolean, string or binary, or name one field of a struct."
        )
    return found


def reader_for(
    name: str,
    kind: pa.DataType,
    wanted: TensorType,
    nan: bool,
    declared: TensorType | None = None,
    shown: str = "",
) -> Reader:
    """The one rule for which column may feed which input, whichever way its rows come in.

    declared: the tensors in a column of bytes, if it says.
    shown: what to call a type that is refused.
    """
    wanted, (element, depth), packed = TensorType(wanted.dtype, wanted.shape), unnest(kind), None
    vector = is_vector(kind)
    found = "vector" if vector else check_dtype(element, name, shown)
    if found == "bytes" and not depth and wanted.dtype not in TEXT:
        packed = declared or wanted
    elif found != "void":
        check_convertible(name, "float64" if vector else found, wanted.dtype)
    nan = (
        nan and wanted.dtype in FLOAT and not (packed or vector) and bool(depth or not wanted.ndim)
    )
    return Reader(name, wanted, packed, nan, found, depth + vector)


@dataclass(frozen=True)
class Reader(Feed):
    """Reads a column's Arrow arrays."""

    def longest(self, array: pa.Array) -> Shape:
        """A shape that no row of `array` exceeds, as far as that is quick to tell."""
        shape = self.wanted.shape
        if self.wanted.static:
            return shape
        if self.packed:
            size = pc.max(pc.binary_length(array)).as_py() or 0
            found = [size // numpy_dtype(self.packed.dtype).itemsize]
        else:
            found = []
            while is_list(array.type):
                found.append(pc.max(pc.list_value_length(array)).as_py() or 0)
                array = array.flatten()
        return fitted_shape(tuple(found), shape) or shape

    def __call__(self, array: pa.Array, batch: Batch) -> Column:
        array = self._simplify(array)
        if self.nan and not self.wanted.ndim:
            array = self._with_nan(array)
        if array.null_count == len(array):
            return NULL
        column = self._read_packed(array, batch) if self.packed else self._read_nested(array, batch)
        return conform(column, self.wanted, self.name, batch)

    def _simplify(self, array: pa.Array) -> pa.Array:
        """Lists, numbers, strings or bytes. Dates count days from 1970, and times seconds."""
        kind = array.type
        if pa.types.is_dictionary(kind):
            return self._simplify(array.dictionary_decode())
        if pa.types.is_fixed_size_list(kind):
            return array.cast(pa.large_list(kind.value_type))
        if str(kind) in ("string_view", "binary_view"):
            return array.cast(pa.type_for_alias(f"large_{str(kind)[:6]}"))
        if is_vector(kind):
            return _densify_vectors(array)
        if pa.types.is_date(kind):
            return array.cast(pa.date32(), safe=False).view(pa.int32())
        if not pa.types.is_timestamp(kind):
            return array
        ticks, each = array.view(pa.int64()), np.timedelta64(1, "s") // np.timedelta64(1, kind.unit)
        ticks = _values(ticks) / each if self.wanted.dtype in FLOAT else _values(ticks) // each
        return pa.array(ticks, mask=_nulls(array))

    def _with_nan(self, array: pa.Array) -> pa.Array:
        if not array.null_count or pa.types.is_nested(array.type):
            return array
        exact = pa.float32() if self.wanted.dtype == "float32" else pa.float64()
        if pa.types.is_float16(array.type):
            return pa.array(array.to_numpy(zero_copy_only=False).astype(np.float32))
        return array.cast(exact, safe=False).fill_null(math.nan)

    def _read_nested(self, array: pa.Array, batch: Batch) -> Column:
        """Go down the levels, keeping each row's range of items. Null rows may own any range."""
        live = ~_nulls(array)
        bounds = np.arange(len(array) + 1)
        sizes: list[Array] = []

        def drop(bad_items: Array, message: str) -> None:
            bad = live & (np.diff(np.concatenate([[0], np.cumsum(bad_items)])[bounds]) > 0)
            batch.fail(np.flatnonzero(bad), message)
            live[bad] = False

        while is_list(array.type):
            offsets = array.offsets.to_numpy().astype(np.int64)
            lengths, counts = np.diff(offsets), np.diff(bounds)
            # Below an empty array there is nothing to measure, so any size fits.
            fixed = self.wanted.shape[len(sizes) : len(sizes) + 1] or (0,)
            size = np.where(counts > 0, np.append(lengths, 0)[bounds[:-1]], fixed[0] or 0)
            if sizes:
                message = shape_message(self.name, self.wanted.shape, "arrays of different lengths")
                drop((lengths != np.repeat(size, counts)) & ~_nulls(array), message)
            sizes.append(size)
            array = array.values[offsets[0] : offsets[-1]]
            array, bounds = self._simplify(array), offsets[bounds] - offsets[0]
            if self.nan:
                array = self._with_nan(array)
            if array.null_count:
                drop(_nulls(array), null_element_message(self.name))
        flat = _values(array)
        if sizes:
            return _group_by_shape(flat, bounds[:-1], np.stack(sizes, axis=1), live)
        return flat if live.all() else merge([(np.flatnonzero(live), flat[live])], len(live))

    def _read_packed(self, array: pa.Array, batch: Batch) -> Column:
        assert self.packed
        dtype, live = numpy_dtype(self.packed.dtype), ~_nulls(array)
        width = np.int64 if pa.types.is_large_binary(array.type) else np.int32
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, width, len(array) + 1, array.offset * width().itemsize)
        lengths = np.diff(bounds)
        column = _group_by_shape(
            np.frombuffer(data or b"", np.uint8), bounds[:-1], lengths[:, None], live
        )
        parts = []
        for rows, raw in pieces(column, len(array)):
            count, spare = divmod(raw.shape[1], dtype.itemsize)
            shape = fitted_shape((count,), self.packed.shape or (1,))
            if spare or shape is None:
                found = f"{raw.shape[1]} bytes of packed {self.packed.dtype}"
                batch.fail(rows, shape_message(self.name, self.packed.shape, found))
            else:
                bits = raw.view(f"<u{dtype.itemsize}").astype(f"u{dtype.itemsize}", copy=False)
                tensors = bits.view(dtype).reshape(len(raw), *shape[: self.packed.ndim])
                parts.append((rows, np.require(tensors, requirements="A")))
        return merge(parts, len(array))


def _densify_vectors(array: pa.Array) -> pa.Array:
    kind, size, places, values = array.flatten()
    counts, is_dense = _values(pc.list_value_length(values)), _values(kind) == 1
    bounds = np.append(0, np.cumsum(np.where(is_dense, counts, _values(size))))
    at = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    at[np.repeat(~is_dense, counts)] = _values(places.filter(pa.array(~is_dense)).flatten())
    flat = np.zeros(bounds[-1])
    flat[at + np.repeat(bounds[:-1], counts)] = _values(values.flatten())
    return pa.LargeListArray.from_arrays(bounds, flat, mask=pa.array(_nulls(array)))


def _nulls(array: pa.Array) -> Array:
    if not array.null_count:
        return np.zeros(len(array), bool)
    mask: Array = array.is_null().to_numpy(zero_copy_only=False)
    return mask


def _values(array: pa.Array) -> Array:
    # Arrow would turn integers with nulls into floats. The nulls' rows are left out later.
    if array.null_count and (
        pa.types.is_primitive(array.type) and not pa.types.is_null(array.type)
    ):
        array = array.fill_null(pa.scalar(0).cast(array.type))
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        return _strings(array)
    values: Array = array.to_numpy(zero_copy_only=False)
    return values


def _strings(array: pa.Array) -> Array:
    """Equal strings become one object, since making an object costs several times a hash."""
    encoded = array.dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary
    try:
        distinct.validate(full=True)
    except pa.ArrowInvalid:  # Spark's strings may hold any bytes, and it shows them so too.
        cells = distinct.cast(pa.large_binary()).to_pylist()
        distinct = pa.array([(cell and cell.decode(errors="replace")) or "" for cell in cells])
    values: Array = distinct.to_numpy(zero_copy_only=False).take(encoded.indices.to_numpy())
    return values


def _group_by_shape(flat: Array, starts: Array, shapes: Array, live: Array) -> Column:
    """The live rows, each of which is a run of `flat`, in one piece for each shape."""
    parts, kept = [], np.flatnonzero(live)
    inner = shapes[kept, 1:]
    step = math.prod(inner[0].tolist()) if len(kept) and (inner == inner[0]).all() else 0
    if step and not (starts[kept] % step).any() and not len(flat) % step:
        items = flat.reshape(-1, *inner[0])
        return select_runs(items, starts[kept] // step, shapes[kept, 0], kept, len(live))
    for positions in split(shapes[kept]):
        rows = kept[positions]
        shape, first = shapes[rows[0]].tolist(), starts[rows[0]]
        size = math.prod(shape)
        if not size or starts[rows[-1]] - first == size * (len(rows) - 1):
            data = flat[first : first + size * len(rows)]
        else:
            data = np.lib.stride_tricks.sliding_window_view(flat, size)[starts[rows]]
        parts.append((rows, data.reshape(len(rows), *shape)))
    return merge(parts, len(live))


def to_arrow(column: Column, like: TensorType, size: int, arrow_type: pa.DataType) -> pa.Array:
    """A column as nested lists, or packed if `arrow_type` is binary and the dtype is not."""
    if not isinstance(column, Pieces):
        return _dense(expand(column, size), like, arrow_type)
    if isinstance(column, Ragged) and pa.types.is_list(arrow_type):
        items, held = _dense(column.values, like, arrow_type.value_type), column.offsets.rows
        arrays = [
            pa.ListArray.from_arrays(pa.array(column.offsets.bounds, pa.int32()), items, arrow_type)
        ]
        if len(held) == size:
            return arrays[0]
    elif column.parts:
        arrays = [_dense(expand(data, len(rows)), like, arrow_type) for rows, data in column.parts]
        held = np.concatenate([rows for rows, _ in column.parts])
    else:
        return pa.nulls(size, arrow_type)
    order = np.full(size, -1)
    order[held] = np.arange(len(held))
    return pa.concat_arrays(arrays).take(pa.array(order, mask=order < 0))


def zip_arrays(fields: Sequence[pa.Array], arrow_type: pa.DataType) -> pa.Array:
    """Lists of structs, from each field's lists. A row is null where any field is."""
    nulls = np.logical_or.reduce([_nulls(field) for field in fields])
    kept, lengths = [field.filter(pa.array(~nulls)) for field in fields], np.zeros(len(nulls), int)
    lengths[~nulls] = _values(pc.list_value_length(kept[0]))
    items = pa.StructArray.from_arrays(
        [field.flatten() for field in kept], fields=list(arrow_type.value_type)
    )
    bounds = pa.array(np.append(0, lengths.cumsum()), pa.int32(), mask=np.append(nulls, False))
    return pa.ListArray.from_arrays(bounds, items, arrow_type)


def _offsets(count: int, step: int) -> Array:
    if count * step >= 2**31:
        raise GraphError("One batch's output is past Arrow's 2 GiB. Make the rows smaller.")
    return np.arange(count + 1, dtype=np.int32) * np.int32(step)


def _dense(data: Array, like: TensorType, arrow_type: pa.DataType) -> pa.Array:
    if pa.types.is_list(arrow_type):
        items = data.reshape(len(data) * data.shape[1], *data.shape[2:])
        values = _dense(items, like, arrow_type.value_type)
        return pa.ListArray.from_arrays(_offsets(*data.shape[:2]), values, arrow_type)
    if like.dtype in TEXT:
        return pa.array(data, arrow_type)
    if pa.types.is_binary(arrow_type):
        raw = np.ascontiguousarray(data.view(f"u{data.itemsize}"), f"<u{data.itemsize}")
        offsets = _offsets(len(raw), raw.itemsize * math.prod(raw.shape[1:]))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(raw.reshape(-1).view(np.uint8))]
        return pa.Array.from_buffers(arrow_type, len(raw), buffers)
    held = np.float32 if pa.types.is_float32(arrow_type) else data.dtype
    array = pa.array(np.ascontiguousarray(data, held))
    return array if array.type == arrow_type else array.cast(arrow_type)
