"""Text to token ids and back, by Hugging Face's `tokenizers`.

The attribute `tokenizer` holds the bytes of a ``tokenizer.json``, truncation included. With
`split_special`, a special token that is written in a text is read as any other characters.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Final

import numpy as np

from bigops.core.columns import Column, expand_all, from_lengths
from bigops.core.errors import BigOpsError, GraphError
from bigops.core.interpreter import fail_where
from bigops.core.ir import Primitive, always
from bigops.core.types import Array, TensorType
from bigops.primitives.extras import extra
from bigops.primitives.math.elementwise import flat
from bigops.primitives.text.excerpts import SHORT, cut_excerpts


def parse(*, tokenizer: Array, **_: Any) -> Any:
    library = extra("tokenizers")
    try:
        parsed = library.Tokenizer.from_str(tokenizer.tobytes().decode())
        # Since version 1.0, only the compiled form encodes.
        return parsed.compile() if hasattr(parsed, "compile") else parsed
    except Exception as error:  # Before version 1.0, its errors have no narrower class.
        raise GraphError(
            f"tokenizers {library.__version__} cannot read the tokenizer: {str(error)[:200]}. "
            "Use the model's own tokenizer.json, or upgrade tokenizers."
        ) from None


def _check_tokenizer(tokenizer: Array) -> None:
    if not isinstance(tokenizer, np.ndarray) or (tokenizer.dtype, tokenizer.ndim) != (np.uint8, 1):
        raise GraphError("the tokenizer must be the bytes of a tokenizer.json.")


def _tokenize_type(
    *texts: TensorType, tokenizer: Array, split_special: bool = False
) -> tuple[TensorType, TensorType]:
    _check_tokenizer(tokenizer)
    if len(texts) not in (1, 2) or any((t.dtype, t.shape) != ("string", ()) for t in texts):
        found = " and ".join(map(str, texts)) or "nothing"
        raise GraphError(f"takes one string or a pair of them, but got {found}.")
    return TensorType("int64", (None,)), TensorType("int64", (None,))


class Encoder:
    """A tokenizer that reads no more of a long text than its truncation keeps."""

    def __init__(self, *, tokenizer: Array, split_special: bool = False) -> None:
        self._tokenizer, self._split_special = tokenizer, split_special
        self._parsed = parse(tokenizer=tokenizer)

    def encode(self, texts: Sequence[str]) -> Any:
        if max(map(len, texts)) > SHORT and self._untruncated:
            parsed, truncation = self._untruncated
            texts = cut_excerpts(
                texts,
                lambda text: list(self._apply(parsed, [text], add_special_tokens=False).ids),
                truncation["max_length"],
                truncation.get("direction") == "Left",
            )
        return self._apply(self._parsed, texts)

    def locate(self, texts: Sequence[str]) -> tuple[Array, ...]:
        """The ids, types, spans, words and texts of the tokens, as in `spans.locate_tokens`."""
        encoding = self.encode(texts)
        if not hasattr(encoding, "offsets"):
            raise BigOpsError(
                f"tokenizers {extra('tokenizers').__version__} gives no character offsets. "
                "Run `pip install 'tokenizers<1'` on the driver and the executors."
            )
        sources, (offsets, words) = _number(encoding.sequence_ids), _find_places(encoding)
        if max(map(len, texts)) > SHORT and self._untruncated:  # Those were the excerpts' places.
            parsed, truncation = self._untruncated
            for i, text in enumerate(texts):
                whole = _find_places(self._apply(parsed, [text], add_special_tokens=False))
                count = np.count_nonzero(own := sources == i)
                skipped = len(whole[0]) - count if truncation.get("direction") == "Left" else 0
                offsets[own], words[own] = (part[skipped : skipped + count] for part in whole)
        return _number(encoding.ids), _number(encoding.type_ids), offsets, words, sources

    def _apply(self, parsed: Any, texts: Sequence[str], **options: bool) -> Any:
        # Version 1.0, which added decode_tokens, takes a pair as one argument, and the flag too.
        if hasattr(parsed, "decode_tokens"):
            given = tuple(texts) if len(texts) > 1 else texts[0]
            return parsed.encode(given, encode_special_tokens=self._split_special, **options)
        parsed.encode_special_tokens = self._split_special
        return parsed.encode(*texts, **options)

    @cached_property
    def _untruncated(self) -> tuple[Any, dict[str, Any]] | None:
        """The tokenizer without its truncation, and that truncation, if it has one."""
        document = json.loads(self._tokenizer.tobytes())
        if not (truncation := document.get("truncation")):
            return None
        plain = np.frombuffer(json.dumps({**document, "truncation": None}).encode(), np.uint8)
        return parse(tokenizer=plain), truncation


def _number(items: Sequence[int | None]) -> Array:
    return np.array([-1 if item is None else item for item in items], np.int64)


def _find_places(encoding: Any) -> tuple[Array, Array]:
    return np.array(encoding.offsets, np.int64).reshape(-1, 2), _number(encoding.word_ids)


def _tokenize(*texts: Array, prepared: Encoder, **_: Any) -> tuple[Column, Column]:
    ids: list[int] = []
    kinds: list[int] = []
    ends = []
    # Row by row, since encode_batch starts a thread for each core of the machine, in each task.
    for row in zip(*expand_all(*texts), strict=True):
        encoding = prepared.encode(row)
        ids += encoding.ids
        kinds += encoding.type_ids
        ends.append(len(ids))
    lengths = np.diff(ends, prepend=0)
    first, second = (from_lengths(np.array(found, np.int64), lengths) for found in (ids, kinds))
    return first, second


# The ids of a text or a pair, and for each id the token type, which tells a pair's texts apart.
tokenize: Final = Primitive(
    "tokenize", _tokenize_type, _tokenize, flat, can_fail=always, prepare=Encoder
)


def _detokenize_type(ids: TensorType, *, tokenizer: Array, skip_special: bool) -> TensorType:
    _check_tokenizer(tokenizer)
    if (ids.dtype, ids.ndim) != ("int64", 1):
        raise GraphError(f"takes a vector of integer ids, but got {ids}.")
    return TensorType("string")


def _detokenize(ids: Array, *, prepared: Any, skip_special: bool, **_: Any) -> Array:
    # The library would drop an unknown id without a word.
    distinct = np.unique(ids).tolist()
    unknown = [i for i in distinct if not 0 <= i < 2**32 or prepared.id_to_token(i) is None]
    fail_where(np.isin(ids, unknown), "detokenize: the id {} is not in the vocabulary.", ids)
    texts = [prepared.decode(row, skip_special_tokens=skip_special) for row in ids.tolist()]
    return np.array(texts, object)


detokenize: Final = Primitive(
    "detokenize", _detokenize_type, _detokenize, flat, can_fail=always, prepare=parse
)
