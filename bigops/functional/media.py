"""Raw text and images. These need the libraries `tokenizers` and Pillow."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError, check_choice
from bigops.core.ir import Primitive, Value
from bigops.core.leaves import as_value
from bigops.core.options import check_flags
from bigops.core.table import Records
from bigops.core.types import INTEGER, Array
from bigops.functional.arithmetic import cast
from bigops.primitives.image import images
from bigops.primitives.text import spans, subwords

__all__ = ["center_crop", "decode_image", "detokenize", "resize_image", "split_text", "tokenize"]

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


def bind_tokenizer(
    primitive: Primitive,
    texts: Sequence[Any],
    tokenizer: TokenizerSource,
    max_length: int | None,
    truncate: str = "right",
    split_special: bool = False,
    strategy: str = "LongestFirst",
) -> tuple[Value, ...]:
    """All the results of `tokenize` or `locate_tokens`. `strategy` says how a pair is cut."""
    check_choice("truncate", truncate, ("right", "left"))
    truncation = None
    if max_length is not None:
        if not isinstance(max_length, int | np.integer) or not 0 < max_length < 2**31:
            raise GraphError(f"max_length is an integer above 0, or None, but got {max_length!r}.")
        rule = {"strategy": strategy, "stride": 0, "direction": truncate.title()}
        truncation = {"max_length": int(max_length), **rule}
    results = primitive.bind(
        *map(as_value, texts),
        tokenizer=_serialise_tokenizer(tokenizer, truncation),
        split_special=bool(split_special),
    )
    special = _count_special(results[0], primitive is not subwords.tokenize)
    if max_length is not None and max_length <= special:
        raise GraphError(
            f"max_length={max_length} leaves no room beside the {special} special tokens. Raise it."
        )
    return results


def _count_special(made: Value, locates: bool) -> int:
    """How many tokens the tokenizer of `made` adds. A faulty one is refused here, on the driver."""
    encoder, empty = made.node.arguments["prepared"], [""] * len(made.node.inputs)
    return len(encoder.locate(empty)[0] if locates else encoder.encode(empty))


def tokenize(
    text: Any,
    tokenizer: TokenizerSource,
    max_length: int | None = None,
    *,
    truncate: str = "right",
    split_special: bool = False,
    type_ids: bool = False,
    offsets: bool = False,
) -> Any:
    """The ragged int64 ids of a string, or of a pair of them, with special tokens and no padding.

    tokenizer: the path of a ``tokenizer.json``, or its content. It is saved inside the graph.
    max_length: the most ids to give, special tokens included. A pair's longer text is cut first.
    truncate: the end that is cut, ``"right"`` or ``"left"``.
    split_special: read a special token that a text holds, such as ``[SEP]``, as ordinary text.
    type_ids: return the ids and their token types, which tell the texts of a pair apart.
    offsets: also return, last, each token's start and end in its text, as ``[tokens, 2]``. They
        count characters, as `slice_text` does. A token that the tokenizer adds has (0, 0).

    >>> import bigops as bo
    >>> words = {"type": "WordLevel", "vocab": {"?": 0, "good": 1, "film": 2}, "unk_token": "?"}
    >>> tokenizer = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "Whitespace"}}
    >>> text = bo.Input("text", "string")
    >>> graph = bo.Graph([text], {"ids": bo.tokenize(text, tokenizer)})
    >>> graph.run({"text": ["good old film"]})["ids"][0].tolist()
    [1, 0, 2]
    """
    check_flags(split_special=split_special, type_ids=type_ids, offsets=offsets)
    texts = text if isinstance(text, tuple | list) else [text]
    primitive = spans.locate_tokens if offsets else subwords.tokenize
    ids, *others = bind_tokenizer(primitive, texts, tokenizer, max_length, truncate, split_special)
    asked = tuple(itertools.compress(others, (type_ids, offsets)))
    return (ids, *asked) if asked else ids


def split_text(text: Any, tokenizer: TokenizerSource, max_length: int, overlap: int = 0) -> Records:
    """A long text in windows: records of their `text`, and its `start` and `end` in the original.

    A window has at most `max_length` tokens, special ones included, so a model reads it whole. It
    ends between words where it can, and repeats up to `overlap` tokens of the one before. Only the
    white space around windows is left out, so an empty text has none.

    >>> import bigops as bo
    >>> words = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    >>> tokenizer = {"version": "1.0", "model": words, "pre_tokenizer": {"type": "Whitespace"}}
    >>> text = bo.Input("text", "string")
    >>> graph = bo.Graph([text], {"parts": bo.split_text(text, tokenizer, 2)})
    >>> graph.run({"text": ["good old film"]})["parts"][0]
    [{'text': 'good old', 'start': 0, 'end': 8}, {'text': 'film', 'start': 9, 'end': 13}]
    """
    sizes = {"max_length": _size(max_length), "overlap": _size(overlap)}
    whole, packed = as_value(text), _serialise_tokenizer(tokenizer, None)
    found = spans.token_windows(whole, tokenizer=packed, **sizes)
    if max_length <= overlap + (special := _count_special(found, locates=True)):
        raise GraphError(
            f"max_length={max_length} leaves no room beside the {special} special tokens and an "
            f"overlap of {overlap}. Raise it."
        )
    start, end = found[:, 0], found[:, 1]
    parts = spans.slice_text(whole, start, end)
    return Records({"text": parts, "start": cast(start, "int32"), "end": cast(end, "int32")})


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


def center_crop(image: Any, size: int | Sequence[int], *, torchvision: bool = False) -> Value:
    """The middle ``(height, width)`` of an image, or a square. Zeros surround a smaller image.

    Where the margins cannot be equal, the window lies nearer to the top and the left, as in
    transformers. With `torchvision` it lies as in that library and timm, which round to even.

    >>> import bigops as bo
    >>> bo.center_crop(bo.Input("image", "uint8", (None, None, 3)), 224).shape
    (224, 224, 3)
    """
    sides = _size(size)
    pair = sides if isinstance(sides, tuple) else (sides, sides)
    check_flags(torchvision=torchvision)
    rounding = {"torchvision": True} if torchvision else {}
    return images.center_crop(as_value(image), size=pair, **rounding)
