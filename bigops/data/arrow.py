"""Arrow arrays to and from the interpreter's columns, without copying where the layout allows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigops.core.columns import NULL, Column, Pieces, expand, merge, pieces, split
from bigops.core.errors import GraphError
from bigops.core.interpreter import Batch
from bigops.core.types import FLOAT, TEXT, Array, Shape, TensorType, numpy_dtype
from bigops.data.conform import conform, fitted_shape, null_element_message, shape_message
from bigops.data.feeds import Feed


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
            while pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
                found.append(pc.max(pc.list_value_length(array)).as_py() or 0)
                array = array.flatten()
        return fitted_shape(tuple(found), shape) or shape

    def __call__(self, array: pa.Array, batch: Batch) -> Column:
        array = self._since_1970(array)
        if self.nan and not self.wanted.ndim:
            array = self._with_nan(array)
        if array.null_count == len(array):
            return NULL
        column = self._read_packed(array, batch) if self.packed else self._read_nested(array, batch)
        return conform(column, self.wanted, self.name, batch)

    def _since_1970(self, array: pa.Array) -> pa.Array:
        """Only a UDF gets dates, since `transform` has Spark convert them."""
        if pa.types.is_date32(array.type):
            return array.view(pa.int32())
        if not pa.types.is_timestamp(array.type):
            return array
        seconds = pc.divide(array.view(pa.int64()).cast(pa.float64(), safe=False), 1e6)
        return seconds if self.wanted.dtype in FLOAT else pc.floor(seconds)

    def _with_nan(self, array: pa.Array) -> pa.Array:
        if not array.null_count or pa.types.is_nested(array.type):
            return array
        exact = pa.float32() if self.wanted.dtype == "float32" else pa.float64()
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

        while pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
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
            array, bounds = self._since_1970(array), offsets[bounds] - offsets[0]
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


def reader_for_arrow(name: str, arrow_type: pa.DataType, wanted: TensorType, nan: bool) -> Reader:
    """The reader of a column that the driver never saw, as in a UDF."""
    element = arrow_type
    while pa.types.is_list(element) or pa.types.is_large_list(element):
        element = element.value_type
    binary = pa.types.is_binary(element) or pa.types.is_large_binary(element)
    text = binary or pa.types.is_string(element) or pa.types.is_large_string(element)
    if binary and element is arrow_type and wanted.dtype not in TEXT:
        return Reader(name, wanted, wanted)
    number = any(
        test(element)
        for test in (
            pa.types.is_integer,
            pa.types.is_floating,
            pa.types.is_decimal,
            pa.types.is_boolean,
            pa.types.is_date32,
            # pandas gives the session's local time without its zone.
            lambda kind: pa.types.is_timestamp(kind) and kind.unit == "us" and kind.tz,
        )
    )
    fits = (text and binary == (wanted.dtype == "bytes")) if wanted.dtype in TEXT else number
    if not fits and not pa.types.is_null(element):
        raise GraphError(
            f"Unsupported tensor type {arrow_type} for the input {name!r}, which takes {wanted}. "
            "Cast the column, or use transform, which reads vectors too."
        )
    return Reader(name, wanted, nan=nan and wanted.dtype in FLOAT)


def to_arrow(column: Column, like: TensorType, size: int, arrow_type: pa.DataType) -> pa.Array:
    """A column as nested lists, or packed if `arrow_type` is binary and the dtype is not."""
    if not isinstance(column, Pieces):
        return _dense(expand(column, size), like, arrow_type)
    if not column.parts:
        return pa.nulls(size, arrow_type)
    arrays = [_dense(expand(data, len(rows)), like, arrow_type) for rows, data in column.parts]
    held = np.concatenate([rows for rows, _ in column.parts])
    order = np.full(size, -1)
    order[held] = np.arange(len(held))
    return pa.concat_arrays(arrays).take(pa.array(order, mask=order < 0))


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
