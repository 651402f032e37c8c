"""Decoding, resizing and cropping images, by Pillow. An image is [height, width, channels]."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, Piece, merge, pieces
from bigops.core.errors import GraphError, check_choice
from bigops.core.interpreter import Batch
from bigops.core.ir import Primitive, always
from bigops.core.types import BOOL, NUMBER, Array, Shape, TensorType, same_dtype
from bigops.primitives.extras import extra
from bigops.primitives.image.jpeg import as_tensorflow
from bigops.primitives.math.elementwise import flat

MAX_PIXELS: Final = 80_000_000
METHODS: Final = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # By number.
_CHANNELS: Final = {"RGB": 3, "RGBA": 4, "L": 1, "LA": 2}
# Not all of Pillow's: for EPS it would start Ghostscript on the file.
_FORMATS: Final = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")

Size = int | tuple[int, int]  # The shorter side, or the height and the width.


class _BadImage(Exception):
    """One row's image cannot be made."""


def _check_size(size: Any, may_be_one: bool = True) -> None:
    pair = isinstance(size, tuple) and len(size) == 2
    sides = size if pair else (size, size)
    if not (pair or may_be_one) or not all(type(side) is int and side > 0 for side in sides):
        raise GraphError(f"a size is (height, width) or one integer, above 0, but got {size!r}.")
    if sides[0] * sides[1] > MAX_PIXELS:
        raise GraphError(f"the size {size} is past the limit of {MAX_PIXELS:,} pixels.")


def _sides(size: Size, height: int, width: int) -> tuple[int, int]:
    """The size after resizing. The longer side is rounded down, as in torchvision."""
    if isinstance(size, tuple):
        return size
    if height <= width:
        return size, size * width // max(height, 1)
    return size * height // max(width, 1), size


def _resized_shape(old: Shape, size: Size, method: str) -> Shape:
    _check_size(size)
    check_choice("method", method, METHODS)
    height, width = old
    if height is None or width is None:
        return size if isinstance(size, tuple) else (None, None)
    return _sides(size, height, width)


def _resize_with_pillow(image: Any, size: Size, method: str) -> Any:
    height, width = _sides(size, image.height, image.width)
    if height * width > MAX_PIXELS:
        raise _BadImage(
            f"resize_image: {image.height} by {image.width} pixels would become {height} by "
            f"{width}, which is past the limit of {MAX_PIXELS:,}."
        )
    return image.resize((width, height), METHODS.index(method))


def _each_row(batch: Batch, column: Column, make: Callable[[Any], Array]) -> tuple[Column]:
    """Unlike a kernel, this does not work on the good rows again after meeting a bad one."""
    parts: list[Piece] = []
    for rows, data in pieces(column, batch.size):
        for item, some in zip(data, [rows] if len(data) == 1 else rows[:, None], strict=True):
            try:
                parts.append((some, make(item)[None]))
            except _BadImage as error:
                batch.fail(some, str(error))
    return (merge(parts, batch.size),)


def _decode_type(
    content: TensorType,
    *,
    mode: str | None,
    upright: bool,
    max_pixels: int,
    size: Size | None,
    method: str,
    dct: str | None = None,
    whiten: bool = False,
) -> TensorType:
    if dct is not None:
        check_choice("dct", dct, ("fast", "accurate"))
    if (content.dtype, content.ndim) not in (("bytes", 0), ("uint8", 1)):
        raise GraphError(f"takes the bytes of one file, but got {content}.")
    if mode is not None:
        check_choice("mode", mode, tuple(_CHANNELS))
    if type(max_pixels) is not int or max_pixels < 1:
        raise GraphError(f"max_pixels is an integer above 0, but got {max_pixels!r}.")
    sides = (None, None) if size is None else _resized_shape((None, None), size, method)
    return TensorType("uint8", (*sides, _CHANNELS[mode] if mode else None))


def _opener(*, max_pixels: int, **_: Any) -> Callable[[bytes], Any]:
    """A function that reads a file's header alone."""
    library = extra("PIL.Image")
    library.init()
    formats = [name for name in _FORMATS if name in library.OPEN]

    def open_image(content: bytes) -> Any:
        try:
            image = library.open(io.BytesIO(bytes(content)), formats=formats)
        except library.UnidentifiedImageError:
            raise _BadImage(
                f"decode_image: these {len(content):,} bytes are damaged, or in none of the "
                f"formats {', '.join(formats)}."
            ) from None
        except Exception as error:  # Each format's reader has errors of its own.
            raise _undecodable(error) from None
        if image.height * image.width > max_pixels:
            raise _BadImage(
                f"decode_image: {image.height} by {image.width} pixels is past "
                f"max_pixels={max_pixels:,}. Shrink the image, or raise that limit."
            )
        return image

    return open_image


def _undecodable(error: Exception) -> _BadImage:
    reason = str(error)[:200].rstrip(".") or type(error).__name__
    return _BadImage(f"decode_image: the file cannot be decoded: {reason}.")


def _own_mode(image: Any) -> str:
    grey = image.getbands()[0] in ("1", "L", "I", "F")
    return ("L" if grey else "RGB") + "A" * image.has_transparency_data


def _paint_white(image: Any) -> Any:
    library = extra("PIL.Image")
    white = library.new("RGBA", image.size, "white")
    return library.alpha_composite(white, image.convert("RGBA")).convert(image.mode)


def _decode(
    batch: Batch,
    content: Column,
    *,
    prepared: Callable[[bytes], Any],
    mode: str | None,
    upright: bool,
    size: Size | None,
    method: str,
    dct: str | None = None,
    whiten: bool = False,
    **_: Any,
) -> tuple[Column]:
    turn = extra("PIL.ImageOps").exif_transpose

    def decode_file(file: bytes) -> Array:
        image = prepared(file)
        try:
            if dct and image.format in ("JPEG", "MPO"):
                image = as_tensorflow(image, grey=mode == "L", fast=dct == "fast")
            image.load()
            if upright:
                turn(image, in_place=True)
            if image.mode != (wanted := mode or _own_mode(image)):
                image = image.convert(wanted)
            if whiten and image.info.get("transparency") is not None:
                image = _paint_white(image)
        except Exception as error:  # As when it is opened.
            raise _undecodable(error) from None
        return np.atleast_3d(image if size is None else _resize_with_pillow(image, size, method))

    return _each_row(batch, content, decode_file)


def _decoded_bytes(
    files: Array, *, prepared: Callable[[bytes], Any], mode: str | None, size: Size | None, **_: Any
) -> Array:
    def pixels(file: bytes) -> int:
        try:
            sides = prepared(file).size
        except _BadImage:
            return 0
        first, second = sides if size is None else _sides(size, *sides)
        return int(first * second)

    return np.array([pixels(file) for file in files]) * _CHANNELS[mode or "RGBA"]


# With a `size`, each image is also resized before the next is decoded. With a `dct`, a JPEG gets
# the pixels that TensorFlow gives it by that method. With `whiten`, a colour that the file
# declares transparent becomes white.
decode_image: Final = Primitive(
    "decode_image",
    _decode_type,
    gradient=flat,
    evaluate=_decode,
    can_fail=always,
    prepare=_opener,
    row_bytes=_decoded_bytes,
)


def _check_image(image: TensorType) -> None:
    if image.ndim not in (2, 3):
        raise GraphError(f"an image is [height, width] or [height, width, channels], not {image}.")


def _resize_type(image: TensorType, *, size: Size, method: str) -> TensorType:
    _check_image(image)
    dtype = same_dtype(image, among=("uint8", "float32"))
    return TensorType(dtype, (*_resized_shape(image.shape[:2], size, method), *image.shape[2:]))


def _resize(batch: Batch, images: Column, *, size: Size, method: str) -> tuple[Column]:
    from_array = extra("PIL.Image").fromarray

    def resize_one(image: Array) -> Array:
        if not image.size:
            raise _BadImage(f"resize_image: the image of shape {list(image.shape)} is empty.")
        if image.ndim == 2 or (image.dtype == np.uint8 and image.shape[2] in (2, 3, 4)):
            return np.asarray(_resize_with_pillow(from_array(image), size, method))
        return np.stack([resize_one(plane) for plane in np.moveaxis(image, 2, 0)], axis=2)

    return _each_row(batch, images, resize_one)


def _resized_bytes(images: Array, *, size: Size, **_: Any) -> Array:
    height, width = _sides(size, *images.shape[1:3])
    return np.array([height * width * images.itemsize * np.prod(images.shape[3:], dtype=int)])


resize_image: Final = Primitive(
    "resize_image", _resize_type, evaluate=_resize, can_fail=always, row_bytes=_resized_bytes
)


def _crop_type(
    image: TensorType, *, size: tuple[int, int], torchvision: bool = False
) -> TensorType:
    _check_image(image)
    _check_size(size, may_be_one=False)
    return TensorType(same_dtype(image, among=BOOL + NUMBER), (*size, *image.shape[2:]))


def _crop(images: Array, *, size: tuple[int, int], torchvision: bool = False) -> Array:
    cropped = np.zeros((len(images), *size, *images.shape[3:]), images.dtype)
    source, target = [slice(None)], [slice(None)]
    for old, new in zip(images.shape[1:3], size, strict=True):
        start = (old - new) // 2
        if torchvision:
            start = round((old - new) / 2) if old >= new else -((new - old) // 2)
        source.append(slice(max(start, 0), start + new))
        target.append(slice(max(-start, 0), old - start))
    cropped[tuple(target)] = images[tuple(source)]
    return cropped


center_crop: Final = Primitive("center_crop", _crop_type, _crop)
