"""The stages that cut a text into terms and count them."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Final

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.interop.classical import features as ft
from bigops.interop.classical.terms import bag_of_terms
from bigops.interop.sparkml.columns import StageColumns, Words
from bigops.interop.sparkml.folders import SavedStage, checked_size

_ESCAPE: Final = r"\\(?:[sSwWdDtnrf]|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|[ -/:-@\[-`{-~])"
# The parts of a pattern that mean the same to Java and to Python's ASCII mode, or nearly.
_PART: Final = re.compile(
    rf"""{_ESCAPE}
    | \[\^?(?:{_ESCAPE}|(?!&&|--|~~|\|\|)[^\[\]\\])+\]
    | (?:[*+?]|\{{\d+(?:,\d*)?\}})\??(?![*+?{{])
    | \(\?: | \((?!\?) | [^\\\[\](){{}}*+?^$] | \)""",
    re.X,
)
_IN_PYTHON: Final = {"(": "(?:", ".": "[^\n\r\x85\u2028\u2029]"}
_AWKWARD: Final = ("", "\t", "a\nb", "x_1-2", "İÉß", "ΟΔΟΣ", "\xa0", "😀", "it's", "3.5")
_OWN_CASING: Final = ("tr", "az", "lt")
_NOTED_TERMS: Final = 100


def translate_pattern(pattern: str) -> str:
    """Java's pattern as Python's, if all of it is known to match alike."""
    parts = _PART.findall(pattern)
    translated = "(?a)" + "".join(_IN_PYTHON.get(part, part) for part in parts)
    try:
        # The two split a text differently at an empty match.
        if "".join(parts) == pattern and not re.fullmatch(translated, ""):
            return translated
    except re.error:
        pass
    raise ModelError(f"Python may read its pattern {pattern!r} differently from Java")


def tokenise(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    options = {
        "unit": "gap" if stage.get("gaps", True) else "word",
        "pattern": translate_pattern(stage.get("pattern", r"\s")),
        "lowercase": stage.get("toLowercase", True),
        "shortest": stage.get("minTokenLength", 0),
        "accents": "keep",
        "stop_words": (),
        "ngrams": (1, 1),
    }
    columns[output] = Words(source := columns.scalar(name), options)
    ft.note(source, "terms", _AWKWARD)


def _single_words(columns: StageColumns, name: str) -> Words:
    words = columns.words(name)
    if words.options["ngrams"] != (1, 1):
        raise ModelError("it comes after an NGram")
    return words


def remove_stop_words(stage: SavedStage, columns: StageColumns) -> None:
    locale = stage.get("locale", "en")
    for name, output in stage.pairs():
        words, stop = _single_words(columns, name), stage["stopWords"]
        if not stage["caseSensitive"]:
            if not words.options["lowercase"]:
                raise ModelError("it ignores the case of tokens that are not lowercased")
            if locale.partition("_")[0] in _OWN_CASING:
                raise ModelError(f"its locale {locale!r} has its own rules for case")
            stop = [word.lower() for word in stop]
        ft.note(words.source, "terms", stop[:10])
        every = (*words.options["stop_words"], *stop)
        columns[output] = replace(words, options={**words.options, "stop_words": every})


def join_ngrams(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    words = _single_words(columns, name)
    columns[output] = replace(words, options={**words.options, "ngrams": (stage["n"],) * 2})


def count_terms(stage: SavedStage, columns: StageColumns) -> None:
    ((name, output),) = stage.pairs()
    words, least = columns.words(name), stage.get("minTF", 1)
    if 0 < least < 1:
        raise ModelError(f"its minTF={least} is a share, not a count")
    if stage.kind != "HashingTF":
        ft.note(words.source, "terms", stage.data["vocabulary"][:_NOTED_TERMS])
        bag = bag_of_terms(ft.text(words.source), stage.data["vocabulary"], **words.options)
    elif int(stage.metadata["sparkVersion"].partition(".")[0]) < 3:
        raise ModelError("it was saved before Spark 3.0, which hashed differently")
    else:
        size = checked_size(stage["numFeatures"])
        bag = bag_of_terms(ft.text(words.source), (), buckets=size, **words.options)
    counts = fn.where(bag.amounts < least, 0, bag.amounts) if least > 1 else bag.amounts
    columns[output] = ft.elements(
        replace(bag, amounts=fn.minimum(counts, 1) if stage["binary"] else counts)
    )
