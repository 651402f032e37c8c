"""Hashing, joining and cutting strings, a whole batch at a time through Arrow."""

from __future__ import annotations

import math
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.interpreter import fail_where
from bigops.core.ir import Primitive, always
from bigops.core.types import BOOL, INTEGER, NUMBER, TEXT, Array, TensorType, broadcast, same_dtype
from bigops.primitives.math.elementwise import align, flat
from bigops.primitives.text.murmur import STRING_SEED, string_hashes

NEGATIVE_BOUND: Final = "substring: a position or length cannot be {}."
CUT_CHARACTER: Final = "substring: it cuts a character in two. Cast to bytes to allow that."


def to_arrow(x: Array, dtype: str = "string") -> Any:
    """All the strings or bytes of `x` as one Arrow array, with 64-bit offsets."""
    import pyarrow as pa

    return pa.array(x.ravel(), pa.large_string() if dtype == "string" else pa.large_binary())


def offsets_of(texts: Any) -> Array:
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)


def _from_arrow(texts: Any, shape: tuple[int, ...]) -> Array:
    objects: Array = texts.to_numpy(zero_copy_only=False)
    return objects.reshape(shape)


def hashes_of(texts: Any, seeds: Array | None = None, at: Array | None = None) -> Array:
    """Scala's hash of each Arrow string, or of those `at` the given positions."""
    offsets = offsets_of(texts)
    starts, ends = (offsets[:-1], offsets[1:]) if at is None else (offsets[at], offsets[at + 1])
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    seeds = np.full(len(starts), STRING_SEED, np.int64) if seeds is None else seeds
    return string_hashes(data, starts, ends, seeds)


def check_delimiter(delimiter: Any, may_be_empty: bool) -> None:
    if not isinstance(delimiter, str) or not (delimiter or may_be_empty):
        raise GraphError(f'a delimiter is a string such as ",", but got {delimiter!r}.')


def _hash_type(x: TensorType, seed: TensorType) -> TensorType:
    same_dtype(x, among=["string"])
    same_dtype(seed, among=INTEGER)
    return TensorType("int32", broadcast(x.shape, seed.shape))


def _hash(x: Array, seed: Array) -> Array:
    x, seed = np.broadcast_arrays(*align(x, seed))
    return hashes_of(to_arrow(x), seed.ravel()).reshape(x.shape)


string_hash: Final = Primitive("string_hash", _hash_type, _hash, flat, elementwise=True)


def _concatenate_texts(*parts: Any) -> Any:
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(*parts, "")


def _scientific(texts: Any) -> Any:
    """Arrow's text of finite, non-zero floats, rewritten in the JVM's style: -1.25E-7."""
    import pyarrow.compute as pc

    pattern = r"^(?P<sign>-?)(?P<whole>\d+)\.?(?P<fraction>\d*)e?\+?(?P<power>.*)$"
    sign, whole, fraction, power = pc.extract_regex(texts, pattern).flatten()
    digits = pc.ascii_ltrim(_concatenate_texts(whole, fraction), "0")
    shift = pc.binary_length(digits).to_numpy() - pc.binary_length(fraction).to_numpy() - 1
    exponent = pc.add(pc.ascii_lpad(power, 1, "0").cast("int32"), shift).cast("string")
    digits = pc.ascii_rpad(pc.ascii_rtrim(digits, "0"), 2, "0")
    return _concatenate_texts(sign, pc.utf8_replace_slice(digits, 1, 1, "."), "E", exponent)


def _jvm_text(x: Array) -> Any:
    """Numbers or booleans as Arrow strings, written as the JVM writes them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    x = x.astype(np.float32) if x.dtype == np.float16 else x
    texts = pa.array(x).cast("string")
    if x.dtype.kind != "f":
        return texts
    size = np.abs(x)
    plain = (size < 1e7) & ((size >= 1e-3) | (size == 0))
    for chosen, rewrite in (
        (plain & (x == np.trunc(x)), lambda some: _concatenate_texts(some, ".0")),
        (~plain & np.isfinite(x), _scientific),
        (np.isinf(x), lambda some: pc.replace_substring(some, "inf", "Infinity")),
        (np.isnan(x), lambda some: pa.repeat("NaN", len(some))),
    ):
        if chosen.any():
            mask = pa.array(chosen)
            texts = pc.replace_with_mask(texts, mask, rewrite(texts.filter(mask)))
    return texts


def _join_type(x: TensorType, *, delimiter: str) -> TensorType:
    check_delimiter(delimiter, may_be_empty=True)
    same_dtype(x, among=(*BOOL, *NUMBER, "string"))
    if not x.ndim:
        raise GraphError(f"joins along the last axis, but {x} has none. Use bo.stack.")
    return TensorType("string", x.shape[:-1])


def _join(x: Array, *, delimiter: str) -> Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = to_arrow(x) if x.dtype == object else _jvm_text(x.ravel())
    bounds = np.arange(math.prod(x.shape[:-1]) + 1, dtype=np.int64) * x.shape[-1]
    lists = pa.LargeListArray.from_arrays(bounds, texts)
    return _from_arrow(pc.binary_join(lists, pa.scalar(delimiter, texts.type)), x.shape[:-1])


join_text: Final = Primitive("join_text", _join_type, _join, flat)


def _substring_type(x: TensorType, start: TensorType, length: TensorType) -> TensorType:
    same_dtype(x, among=TEXT)
    same_dtype(start, length, among=["int64"])
    return TensorType(x.dtype, broadcast(x.shape, start.shape, length.shape))


def _substring(x: Array, start: Array, length: Array) -> Array:
    import pyarrow as pa

    for bound in (start, length):
        fail_where(bound < 0, NEGATIVE_BOUND, bound)
    x, start, length = np.broadcast_arrays(*align(x, start, length))
    texts = to_arrow(x, "bytes" if x.size and isinstance(x.flat[0], bytes) else "string")
    offsets = offsets_of(texts)
    first = offsets[:-1] + np.minimum(start.ravel(), np.diff(offsets))
    last = first + np.minimum(length.ravel(), offsets[1:] - first)
    # The same bytes under new offsets, where the wanted parts alternate with the gaps.
    bounds = np.append(np.stack([first, last], 1), offsets[-1])
    data = texts.buffers()[2]
    if texts.type == pa.large_string():
        following = np.append(np.frombuffer(data or b"", np.uint8), np.uint8(0))[bounds[:-1]]
        inside = (following & 0xC0 == 0x80).reshape(*x.shape, 2) & (length > 0)[..., None]
        fail_where(inside, CUT_CHARACTER)
    parts = pa.Array.from_buffers(texts.type, 2 * x.size, [None, pa.py_buffer(bounds), data])
    return _from_arrow(parts.take(np.arange(0, len(parts), 2)), x.shape)


# Counts in bytes of UTF-8, and stops at the text's end.
substring: Final = Primitive(
    "substring", _substring_type, _substring, flat, elementwise=True, can_fail=always
)
