"""The answer in a context, as the question-answering pipeline of transformers 4.57 finds it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from bigops import functional as fn
from bigops.core.errors import ModelError
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.interop.huggingface.model import Model
from bigops.interop.huggingface.network import open_network, output_of
from bigops.interop.huggingface.options import Options
from bigops.interop.huggingface.text import open_text
from bigops.interop.huggingface.windows import Window, Windows
from bigops.modules import Graph
from bigops.primitives.shape.indexing import scatter
from bigops.primitives.text.strings import map_text

# The pipeline's defaults, in tokens, and the spans that it takes from each window.
_WINDOW: Final = 384
_MOST_OVERLAP: Final = 128
_LONGEST_ANSWER: Final = 15
_CANDIDATES: Final = 12


def build_answerer(model: Model, options: Options) -> Graph:
    options.allow("answers questions", "max_length", "overlap")
    question, context = inputs = [Input("question", "string"), Input("context", "string")]
    reader, file = open_text(model, {}, options)
    if reader.tokenizer.padding_side == "left":
        raise ModelError("its tokenizer pads on the left, which is not covered for questions.")
    length = options.max_length or min(reader.window_length, _WINDOW)
    overlap = min(length // 2, _MOST_OVERLAP) if options.overlap is None else options.overlap
    windows = Windows(reader.locate(inputs), length, overlap)
    network = open_network(model, "AutoModelForQuestionAnswering", reader.build_feed(inputs), file)

    def read_window(window: Window) -> Sequence[Value]:
        outputs = network(reader.name_tokens(window.ids, window.kinds))
        # The class token stands for no answer. It takes its share, and is never chosen.
        counted = window.inside | (window.ids == reader.tokenizer.cls_id)
        first, last = (
            fn.softmax(fn.where(counted, output_of(outputs, 1, name), -1e4))[window.inside]
            for name in ("start_logits", "end_logits")
        )
        return _find_spans(first, last, window.offsets[window.inside], window.words[window.inside])

    (score, start, end), count = windows.map(read_window, ["float32", "int64", "int64"])
    score = fn.check(score, (count > 0) & (question != ""), "The question or its context is empty.")
    # Spans with the same text are one answer, which lies where it was first found.
    texts = fn.slice_text(context, start, end)
    _, same = fn.unique_inverse(map_text(texts, function="icu_lower", options=()))
    totals = scatter(fn.zeros_like(score), score, same, axis=0, mode="add")[same]
    best = fn.argmax(totals)
    places = {"start": fn.cast(start[best], "int32"), "end": fn.cast(end[best], "int32")}
    return Graph(inputs, {"answer": texts[best], "score": totals[best], **places})


def _find_spans(first: Value, last: Value, offsets: Value, words: Value) -> Sequence[Value]:
    """The score, start and end of the likeliest spans, widened to whole words.

    `first` and `last` are each token's chances to start and to end the answer.
    """
    at = fn.arange(fn.shape(first)[0])
    ends = fn.pad(last, [(0, _LONGEST_ANSWER)])[at[:, None] + np.arange(_LONGEST_ANSWER)]
    score, chosen = fn.top_k(fn.reshape(first[:, None] * ends, -1), _CANDIDATES)
    head = chosen // _LONGEST_ANSWER
    tail = fn.minimum(head + chosen % _LONGEST_ANSWER, at[-1])  # Past the end, the score is 0.
    head = fn.argmax(words[head][:, None] == words, 1)
    tail = at[-1] - fn.argmax(words[tail][:, None] == words[::-1], 1)
    return score, offsets[:, 0][head], offsets[:, 1][tail]
