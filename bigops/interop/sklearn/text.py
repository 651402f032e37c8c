"""The vectorisers of texts and of dictionaries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.interop.classical import features as ft
from bigops.interop.classical.terms import bag_of_terms, normalise_features, weigh_counts
from bigops.interop.sklearn.frames import Frame, require
from bigops.interop.sklearn.preprocessing import NORMS


def _count(step: Any, frame: Frame) -> Frame:
    require(
        step,
        input=["content"],
        analyzer=["word", "char", "char_wb"],
        preprocessor=[None],
        tokenizer=[None, str.split],
        strip_accents=[None, "ascii", "unicode"],
    )
    ft.note(frame.only(), "terms", terms := step.get_feature_names_out().tolist())
    bag = bag_of_terms(
        ft.text(frame.only()),
        terms,
        step.get_stop_words() or (),
        unit=step.analyzer,
        pattern=r"\S+" if step.tokenizer else step.token_pattern or "",
        lowercase=bool(step.lowercase),
        accents=step.strip_accents or "keep",
        ngrams=tuple(map(int, step.ngram_range)),
    )
    if step.binary:
        bag = replace(bag, amounts=fn.minimum(bag.amounts, 1))
    return Frame.of(ft.elements(bag), step.dtype, sparse=True)


def _weigh(step: Any, frame: Frame) -> Frame:
    features = weigh_counts(frame.features, step.idf_ if step.use_idf else 1, step.sublinear_tf)
    if step.norm is not None:
        features = normalise_features(features, NORMS[step.norm])
    return Frame.of(features, frame.precision(), sparse=True)


def _dictionary(step: Any, frame: Frame) -> Frame:
    column = frame.only()
    if not isinstance(column, ft.Raw) or column.index is not None or frame.as_map is None:
        raise ModelError("it must read a column of the table, and not another step's output")
    keys = np.array(step.feature_names_, object).tolist()
    parts = [k.partition(step.separator) if isinstance(k, str) else (k, "", "") for k in keys]
    ft.note(column, "keys", [(key, text) if sign else key for key, sign, text in parts])
    # A graph reads the entry of a text as "key=text", whatever the step's own separator is.
    joined = [f"{key}={text}" if sign else key for key, sign, text in parts]
    every = list(dict.fromkeys([*keys, *joined]))
    read = dict(zip(every, frame.as_map(column.name, every), strict=True))
    features = [
        read[key]
        if key == other
        else ft.Computed(ft.number(read[key], "float64") + ft.number(read[other], "float64"))
        for key, other in zip(keys, joined, strict=True)
    ]
    return Frame.of(features, step.dtype, step.sparse)


RULES: Final[dict[str, Callable[[Any, Frame], Frame]]] = {
    "CountVectorizer": _count,
    "TfidfTransformer": _weigh,
    "TfidfVectorizer": lambda step, frame: _weigh(step._tfidf, _count(step, frame)),
    "DictVectorizer": _dictionary,
}
