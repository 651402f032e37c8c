"""Raw text and images. These need the libraries `tokenizers` and Pillow."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Literal, overload

import numpy as np

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Value
from bigops.core.leaves import as_value
from bigops.core.options import check_flags
from bigops.core.types import INTEGER, Array
from bigops.functional.arithmetic import cast
from bigops.primitives.image import images
from bigops.primitives.text import subwords

__all__ = ["center_crop", "decode_image", "detokenize", "resize_image", "tokenize"]

_MAX_TOKENIZER_BYTES: Final = 256 << 20

TokenizerSource = str | os.PathLike[str] | Mapping[str, Any]


def _serialise_tokenizer(tokenizer: TokenizerSource, truncation: Mapping[str, Any] | None) -> Array:
    """The tokenizer's JSON, with this truncation and no padding."""
    document: Any = tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        file = Path(tokenizer)
        try:
            file = file / "tokenizer.json" if file.is_dir() else file
            if file.stat().st_size > _MAX_TOKENIZER_BYTES:
                raise GraphError(f"The tokenizer {file} is past {_MAX_TOKENIZER_BYTES >> 20} MiB.")
            document = json.loads(file.read_bytes())
        except OSError as error:
            raise GraphError(f"Cannot open {file}: {error.strerror}. Check the path.") from None
        except (ValueError, RecursionError) as error:
            raise GraphError(f"{file} is damaged, or not a tokenizer.json: {error}.") from None
    if not isinstance(document, Mapping) or not isinstance(document.get("model"), Mapping):
        raise GraphError(
            "A tokenizer is the path of a tokenizer.json, or that file's content as a dictionary, "
            f"but got {str(tokenizer)[:100]}."
        )
    # Dropout makes BPE random, which is for training.
    model = {key: item for key, item in document["model"].items() if key != "dropout"}
    fixed = {**document, "model": model, "truncation": truncation, "padding": None}
    text = json.dumps(fixed, ensure_ascii=False, separators=(",", ":"))
    return np.frombuffer(text.encode(), np.uint8)


@overload
def tokenize(
    text: Any,
    tokenizer: TokenizerSource,
    max_length: int | None = ...,
    *,
    truncate: str = ...,
    split_special: bool = ...,
    type_ids: Literal[False] = ...,
) -> Value: ...
@overload
def tokenize(
    text: Any,
    tokenizer: TokenizerSource,
    max_length: int | None = ...,
    *,
    truncate: str = ...,
    split_special: bool = ...,
    type_ids: Literal[True],
) -> tuple[Value, Value]: ...
def tokenize(
    text: Any,
    tokenizer: TokenizerSource,
    max_length: int | None = None,
    *,
    truncate: str = "right",
    split_special: bool = False,
    type_ids: bool = False,
) -> Value | tuple[Value, Value]:
    """The ragged int64 ids of a string, or of a pair of them, with special tokens and no padding.

    tokenizer: the path of a ``tokenizer.json``, or its content. It is saved inside the graph.
    max_length: the most ids to give, special tokens included. A pair's longer text is cut first.
    truncate: the end that is cut, ``"right"`` or ``"left"``.
    split_special: read a special token that a text holds, such as ``[SEP]``, as ordinary text.
    type_ids: return the ids and their token types, which tell the texts of a pair apart.

    >>> import bigops as bo
    >>> words = {"type": "WordLevel", "vocab": {"?": 0, "good": 1, "film": 2}, "unk_token": "?"}
    >>> tokenizer = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "Whitespace"}}
    >>> text = bo.Input("text", "string")
    >>> graph = bo.Graph([text], {"ids": bo.tokenize(text, tokenizer)})
    >>> graph.run({"text": ["good old film"]})["ids"][0].tolist()
    [1, 0, 2]
    """
    check_flags(split_special=split_special, type_ids=type_ids)
    check_choice("truncate", truncate, ("right", "left"))
    texts = [as_value(part) for part in (text if isinstance(text, tuple | list) else [text])]
    truncation = None
    if max_length is not None:
        if not isinstance(max_length, int | np.integer) or not 0 < max_length < 2**31:
            raise GraphError(f"max_length is an integer above 0, or None, but got {max_length!r}.")
        rule = {"strategy": "LongestFirst", "stride": 0, "direction": truncate.title()}
        truncation = {"max_length": int(max_length), **rule}
    ids, kinds = subwords.tokenize.bind(
        *texts,
        tokenizer=_serialise_tokenizer(tokenizer, truncation),
        split_special=bool(split_special),
    )
    special = len(ids.node.arguments["prepared"].encode([""] * len(texts)))
    if max_length is not None and max_length <= special:
        raise GraphError(
            f"max_length={max_length} leaves no room beside the {special} special tokens. Raise it."
        )
    return (ids, kinds) if type_ids else ids


def detokenize(ids: Any, tokenizer: TokenizerSource, skip_special: bool = True) -> Value:
    """The text of a vector of ids. An id that is not in the vocabulary makes a bad row.

    >>> import bigops as bo
    >>> words = {"type": "WordLevel", "vocab": {"?": 0, "good": 1, "film": 2}, "unk_token": "?"}
    >>> ids = bo.Input("ids", "int64", (None,))
    >>> graph = bo.Graph([ids], {"text": bo.detokenize(ids, {"version": "1.0", "model": words})})
    >>> graph.run({"ids": [[1, 2]]})["text"].tolist()
    ['good film']
    """
    check_flags(skip_special=skip_special)
    given = as_value(ids)
    given = cast(given, "int64") if given.dtype in INTEGER else given
    packed = _serialise_tokenizer(tokenizer, None)
    subwords.parse(tokenizer=packed)  # A faulty tokenizer is refused here, not on the executors.
    return subwords.detokenize(given, tokenizer=packed, skip_special=bool(skip_special))


def _size(size: Any) -> Any:
    plain = size.tolist() if isinstance(size, np.ndarray | np.generic) else size
    return tuple(map(_size, plain)) if isinstance(plain, list | tuple) else plain


def decode_image(
    content: Any,
    mode: str | None = "RGB",
    *,
    upright: bool = False,
    max_pixels: int = images.MAX_PIXELS,
) -> Value:
    """A file's bytes as uint8 ``[height, width, channels]``, as Pillow's ``convert`` gives.

    content: a ``bytes`` value, or a vector of uint8.
    mode: ``"RGB"``, ``"RGBA"``, ``"L"`` (grey), ``"LA"``, or None for the nearest to the file's.
    upright: turn a photo as its EXIF orientation says.
    max_pixels: a larger image is a bad row, as is a damaged one. Only its header is read.

    >>> import bigops as bo
    >>> content = bo.Input("content", "bytes")
    >>> graph = bo.Graph([content], {"image": bo.decode_image(content)})
    >>> graph.run({"content": [b"P2 2 1 255 0 200"]})["image"][0].tolist()
    [[[0, 0, 0], [200, 200, 200]]]
    """
    check_flags(upright=upright)
    options = {"mode": mode, "upright": bool(upright), "max_pixels": _size(max_pixels)}
    return images.decode_image(as_value(content), **options, size=None, method="bilinear")


def resize_image(image: Any, size: int | Sequence[int], method: str = "bilinear") -> Value:
    """Pillow's ``resize`` of a uint8 or float32 image to ``(height, width)``.

    One number sets the shorter side, and the longer is rounded down. `method` is ``"nearest"``,
    ``"box"``, ``"bilinear"``, ``"hamming"``, ``"bicubic"`` or ``"lanczos"``. In a uint8 image of
    two or four channels, the last is opacity.

    >>> import bigops as bo
    >>> bo.resize_image(bo.Input("image", "uint8", (480, 640, 3)), 240).shape
    (240, 320, 3)
    """
    given, options = as_value(image), {"size": _size(size), "method": method}
    resized = images.resize_image(given, **options)
    source = given.node
    if source.primitive is images.decode_image and source.attrs["size"] is None:
        # The full image then never leaves Pillow, which saves copying it out and in again.
        return images.decode_image(*source.inputs, **{**source.attrs, **options})
    return resized


def center_crop(image: Any, size: int | Sequence[int]) -> Value:
    """The middle ``(height, width)`` of an image, or a square. Zeros surround a smaller image.

    Where the margins cannot be equal, the window lies nearer to the top and the left.

    >>> import bigops as bo
    >>> bo.center_crop(bo.Input("image", "uint8", (None, None, 3)), 224).shape
    (224, 224, 3)
    """
    sides = _size(size)
    pair = sides if isinstance(sides, tuple) else (sides, sides)
    return images.center_crop(as_value(image), size=pair)
