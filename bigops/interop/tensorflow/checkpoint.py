"""A SavedModel's variables: an index in LevelDB's table format, and shards of raw tensors."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO, Final

import numpy as np

from bigops.core.errors import ModelError
from bigops.core.types import Array, numpy_dtype
from bigops.interop.allowance import Allowance
from bigops.interop.tensorflow import protos

_MAGIC: Final = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER: Final = 48
# On one axis: where a part starts, and its length, or -1 for the whole axis.
Extent = tuple[int, int]


def open_inside(folder: Path, name: str) -> BinaryIO:
    """A file of a model, which no link or ``..`` may take out of the model's folder."""
    try:
        file = (folder / name).resolve()
        if not file.is_relative_to(folder.resolve()):
            raise ModelError(f"{name!r} leaves the model's folder. Copy the file itself into it.")
        if not file.is_file():
            raise ModelError(f"{name!r} is missing. Copy the model's whole folder.")
        return file.open("rb")
    except (OSError, ValueError, RuntimeError) as error:
        raise ModelError(f"{name!r} cannot be opened: {error}.") from None


@cache
def _advance(level: int) -> Array:
    """For each byte of a CRC-32C register, the register after ``2**level`` more words of zeros."""
    table = np.arange(256, dtype="<u4") << np.array([[0], [8], [16], [24]], "<u4")
    if level:
        return _apply(level - 1, _apply(level - 1, table))
    for _ in range(32):
        table = (table >> 1) ^ (table & 1) * np.uint32(0x82F63B78)
    return table


def _apply(level: int, words: Array) -> Array:
    table, parts = _advance(level), words[..., None].view(np.uint8)
    found: Array = table[0][parts[..., 0]]
    for byte in (1, 2, 3):
        found ^= table[byte][parts[..., byte]]
    return found


def checksum(data: bytes) -> int:
    """TensorFlow's masked CRC-32C. A CRC is linear, so NumPy can fold its words in pairs."""
    # These four bytes take a register of zeros to the ones that CRC-32C starts from.
    words = np.frombuffer(b"".join([bytes(-len(data) % 4), b"\x54\x64\x1f\x64", data]), "<u4")
    level = 0
    while len(words) > 1:
        words = np.pad(words, (1, 0)) if len(words) % 2 else words
        words, level = _apply(level, words[::2]) ^ words[1::2], level + 1
    crc = int(_apply(0, words)[0]) ^ 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _damage_error(what: str) -> ModelError:
    return ModelError(f"{what} is cut short or damaged. Copy or export the model again.")


def _varint(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 63, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise _damage_error("the checkpoint")


def _block(table: bytes, handle: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of the block that `handle` points to. Keys share their prefixes."""
    start, size = _varint(handle), _varint(handle)
    # A zero byte, for no compression, and then the checksum follow each block.
    block, crc = table[start : start + size + 1], table[start + size + 1 : start + size + 5]
    if size < 4 or crc != struct.pack("<I", checksum(block)) or block[-1]:
        raise _damage_error("variables/variables.index")
    (restarts,) = struct.unpack("<I", block[-5:-1])
    stream, key = io.BytesIO(block), b""
    while stream.tell() < size - 4 * (restarts + 1):
        shared, fresh, length = (_varint(stream) for _ in range(3))
        key = key[:shared] + stream.read(fresh)
        yield key, stream.read(length)


def _strings(data: bytes, count: int, crc: int) -> Array:
    """All the lengths come first, then their checksum, and then the strings."""
    stream = io.BytesIO(data)
    lengths = [_varint(stream) for _ in range(count)]
    rest = data[stream.tell() :]
    if sum(lengths) != len(rest) - 4 or crc != checksum(np.array(lengths, "<u4").tobytes() + rest):
        raise _damage_error("the checkpoint")
    stream.read(4)
    return protos.to_strings(map(stream.read, lengths))


def _encode_ordered(number: int) -> bytes:
    """A signed number in the encoding that keeps keys sorted: its length in ones, then its bits."""
    if number < 0:
        return bytes(byte ^ 0xFF for byte in _encode_ordered(~number))
    size = number.bit_length() // 7 + 1
    return (((1 << size) - 1) << 7 * size | number).to_bytes(size, "big")


def _slice_key(name: str, extents: Sequence[Extent]) -> bytes:
    """Where one part of a variable is."""
    numbers = b"".join(_encode_ordered(number) for extent in extents for number in extent)
    return b"\0%b\0\1\1%c%b" % (name.encode(), len(extents), numbers)


def _extents(spec: str) -> list[Extent]:
    """From the like of ``"10 4 0,5:-"``, where the whole shape comes first."""
    try:
        axes = ("0,-1" if axis == "-" else axis for axis in spec.split()[-1].split(":"))
        return [(int(start), int(length)) for start, length in (axis.split(",") for axis in axes)]
    except (ValueError, IndexError):
        raise ModelError(f"{spec!r} is not a slice of a variable.") from None


def _box(extents: Sequence[Extent], shape: Sequence[int]) -> list[range]:
    box = [
        range(size) if length < 0 else range(start, start + length)
        for (start, length), size in zip(extents, shape, strict=True)
    ]
    if any(axis.start < 0 or axis.stop > size for axis, size in zip(box, shape, strict=True)):
        raise _damage_error("the checkpoint")
    return box


def _within(part: Sequence[range], box: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(p.start - b.start, p.stop - b.start) for p, b in zip(part, box, strict=True))


class TensorBundle:
    """The tensors under ``variables/`` in a SavedModel's folder, each read when asked for."""

    def __init__(self, folder: Path, allowance: Allowance) -> None:
        self.folder, self._allowance = folder, allowance

    @cached_property
    def _index(self) -> dict[bytes, bytes]:
        with open_inside(self.folder, "variables/variables.index") as stream:
            table = stream.read()
        if len(table) < _FOOTER or not table.endswith(_MAGIC):
            raise _damage_error("variables/variables.index")
        footer = io.BytesIO(table[-_FOOTER:])
        _varint(footer), _varint(footer)  # The block of filters, which is empty.
        handles = dict.fromkeys(handle for _, handle in _block(table, footer))
        return {key: entry for at in handles for key, entry in _block(table, io.BytesIO(at))}

    def read(self, name: str, part: str = "") -> Array:
        """A tensor, or a `part` of it. It may have been saved in other parts, in any shards."""
        entry = self._entry(name, name.encode())
        shape = protos.fixed_shape(entry.shape)
        wanted = _box(_extents(part) if part else [(0, -1)] * len(shape), shape)
        if not entry.slices:
            index: Any = (*_within(wanted, list(map(range, shape))), ...)
            return self._data(entry)[index]
        pieces = []
        for saved in entry.slices:
            extents = [(e.start, e.length if e.HasField("length") else -1) for e in saved.extent]
            box = _box(extents, shape)
            pairs = zip(box, wanted, strict=True)
            shared = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs]
            if all(shared):
                data = self._data(self._entry(name, _slice_key(name, extents)))
                pieces.append((shared, data.reshape(list(map(len, box)))[_within(shared, box)]))
        if sum(np.size(data) for _, data in pieces) != math.prod(map(len, wanted)):
            raise _damage_error(f"the tensor {name!r}")
        whole = np.zeros(list(map(len, wanted)), numpy_dtype(protos.to_dtype(entry.dtype)))
        for shared, data in pieces:
            whole[_within(shared, wanted)] = data
        whole.flags.writeable = False  # Saves a copy.
        return whole

    def _entry(self, name: str, key: bytes) -> Any:
        if key not in self._index:
            raise ModelError(f"the checkpoint has no tensor {name!r}. Export the model again.")
        return protos.parse("BundleEntry", self._index[key])

    def _data(self, entry: Any) -> Array:
        header = protos.parse("BundleHeader", self._index.get(b"", b""))
        if header.endianness:
            raise ModelError("the checkpoint is big-endian. Export it on a little-endian machine.")
        dtype, shape = protos.to_dtype(entry.dtype), protos.fixed_shape(entry.shape)
        shard = f"variables/variables.data-{entry.shard:05d}-of-{header.num_shards:05d}"
        with open_inside(self.folder, shard) as stream:
            size = stream.seek(0, io.SEEK_END)
            if not 0 <= entry.offset <= entry.offset + entry.size <= size:
                raise _damage_error(shard)
            self._allowance.add_file(shard, size)
            self._allowance.spend([entry.size], np.uint8)  # Many entries may name the same bytes.
            stream.seek(entry.offset)
            data = stream.read(entry.size)
        if dtype == "string":
            return _strings(data, math.prod(shape), entry.crc).reshape(shape)
        if checksum(data) != entry.crc:
            raise _damage_error(shard)
        return protos.from_bytes(data, dtype, shape)
