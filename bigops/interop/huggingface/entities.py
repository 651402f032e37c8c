"""Named entities, as transformers' pipeline finds them with ``aggregation_strategy="simple"``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from bigops import functional as fn
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.types import Array
from bigops.interop.huggingface.model import Model
from bigops.interop.huggingface.network import open_network, output_of
from bigops.interop.huggingface.options import Options
from bigops.interop.huggingface.text import open_text
from bigops.interop.huggingface.windows import Window, Windows
from bigops.modules import Graph
from bigops.primitives.text.spans import MOST_CHARACTERS

_MOST_OVERLAP: Final = 128


def build_tagger(model: Model, options: Options) -> Graph:
    options.allow("finds entities", "max_length", "overlap")
    text, (reader, file) = Input("text", "string"), open_text(model, {}, options)
    length = reader.window_length
    overlap = min(length // 4, _MOST_OVERLAP) if options.overlap is None else options.overlap
    windows = Windows(reader.locate([text]), length, overlap)
    network = open_network(
        model, "AutoModelForTokenClassification", reader.build_feed([text]), file
    )
    labels = model.list_labels()

    def tag_window(window: Window) -> Sequence[Value]:
        logits = output_of(network(reader.name_tokens(window.ids, window.kinds)), 2, "logits")
        chances = fn.softmax(fn.ensure_shape(logits, (None, len(labels))))
        return _group_tokens(chances[window.inside], window.offsets[window.inside], labels)

    found, count = windows.map(tag_window, ["int64", "float32", "int64", "int64"])
    label, score, start, end = fn.cond(count > 1, _drop_overlaps, lambda *found: found, *found)
    entities = fn.records(
        text=fn.slice_text(text, start, end),
        label=fn.take(_name_entities(labels), label),
        score=score,
        start=fn.cast(start, "int32"),
        end=fn.cast(end, "int32"),
    )
    return Graph([text], {"entities": entities})


def _name_entities(labels: Sequence[str]) -> Array:
    return np.array([label.split("-", 1)[-1] for label in labels], object)


def _group_tokens(chances: Value, offsets: Value, labels: Sequence[str]) -> Sequence[Value]:
    """The label, mean score, start and end of each run of tokens of one kind. A B- starts a run."""
    bare = [label[2:] if label.startswith(("B-", "I-")) else label for label in labels]
    best = fn.argmax(chances, 1)
    kind = fn.take([bare.index(name) for name in bare], best)
    begins = fn.take([label.startswith("B-") for label in labels], best)
    (first,) = fn.nonzero(begins | (fn.diff(kind, prepend=-1) != 0))
    sizes = fn.diff(first, append=fn.shape(best)[0])
    named = fn.take(_name_entities(labels) != "O", best[first])
    first, sizes = first[named], sizes[named]
    sums = fn.cumulative_sum(fn.max(chances, 1), dtype="float64", include_initial=True)
    score = fn.cast((sums[first + sizes] - sums[first]) / fn.cast(sizes, "float64"), "float32")
    return best[first], score, offsets[:, 0][first], offsets[:, 1][first + sizes - 1]


def _drop_overlaps(label: Value, score: Value, start: Value, end: Value) -> tuple[Value, ...]:
    """In order of their starts. Of two that overlap, the longer stays, or else the likelier."""
    order, size, count = fn.argsort(start), end - start, fn.shape(start)[0]

    def compare(i: Value, held: Value, kept: Value) -> tuple[Value, ...]:
        new = order[i]
        apart = start[new] >= end[held]
        wins = fn.where(size[new] == size[held], score[new] > score[held], size[new] > size[held])
        held = fn.where(apart | wins, new, held)
        return i + 1, held, fn.concat([fn.cond(apart, lambda: kept, lambda: kept[:-1]), held[None]])

    first = (1, fn.sum(order[:1]), order[:1])
    *_, kept = fn.while_loop(lambda i, *_: i < count, compare, first, MOST_CHARACTERS)
    return label[kept], score[kept], start[kept], end[kept]
