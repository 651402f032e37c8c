"""Rules for the operators on text and on encoded images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.interop.adapters import Rule, attribute, choice, flag
from bigops.primitives.text.strings import map_text


def _change_case(x: Value, function: str | None) -> Value:
    return map_text(x, function=function, options=()) if function else x


def _normalise(
    x: Value, *, case: str | None, exact: bool, stop_words: Sequence[str], locale: str
) -> Value:
    """Case follows Unicode alone, so no locale need be installed."""
    if locale.lower().startswith(("tr", "az")):
        raise ModelError(f"the locale {locale!r} has its own case for the letter I. Install it")
    if x.ndim not in (1, 2) or x.shape[:-1] not in ((), (1,), (None,)):
        raise ModelError(f"it takes strings of shape [count] or [1, count], not {x.type}")
    if not stop_words:
        return _change_case(x, case)
    words, fold = fn.reshape(x, -1), None if exact else "utf8_lower"
    stops = _change_case(fn.asarray(np.array(stop_words, object)), fold)
    kept = ~fn.any(_change_case(words, fold)[:, None] == stops, 1)
    # If no word is left, the result is one empty string.
    if words.shape == (1,):
        left = fn.where(kept, words, "")
    else:
        left = fn.pad(words, [(0, 1)], "")[fn.concat([kept, ~fn.any(kept)[None]])]
    return _change_case(left[None] if x.ndim == 2 else left, case)


def _decode(content: Value, *, pixels: str) -> Value:
    image = fn.decode_image(content, "L" if pixels == "Grayscale" else "RGB")
    return fn.flip(image, 2) if pixels == "BGR" else image


RULES: Final = {
    "ImageDecoder": Rule(
        _decode, pixels=choice("pixel_format", ["RGB", "BGR", "Grayscale"], "RGB")
    ),
    "StringNormalizer": Rule(
        _normalise,
        locale=attribute("locale", ""),
        case=choice(
            "case_change_action",
            {"NONE": None, "LOWER": "utf8_lower", "UPPER": "utf8_upper"},
            "NONE",
        ),
        exact=flag("is_case_sensitive"),
        stop_words=attribute("stopwords", ()),
    ),
}
