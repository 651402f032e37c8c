"""The ids of long texts, against the tokenizer's own for the whole of them."""

import json

import numpy as np
import pytest

import bigops as bo
from bigops.primitives.text import subwords

tokenizers = pytest.importorskip("tokenizers")

FIRST, SECOND = bo.Input("first", "string"), bo.Input("second", "string")
LETTERS = list("abcd12,東")
MERGES = [["a", "a"], ["aa", "aa"], ["a", "b"], ["ab", "ab"], ["c", "d"], ["1", "2"], [" ", " "]]
PIECES = ["?", "<m>", " ", *LETTERS, *map("".join, MERGES)]
MASK = {"id": 1, "content": "<m>", "special": True, "lstrip": True, "rstrip": False}
SPLIT = {"type": "Split", "behavior": "Isolated", "invert": False}
BPE = {"type": "BPE", "vocab": {piece: i for i, piece in enumerate(PIECES)}, "merges": MERGES}
KINDS = {
    "wordpiece": {
        "normalizer": {
            "type": "BertNormalizer",
            "strip_accents": None,
            **dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": "?",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {w: i for i, w in enumerate([*PIECES, *(f"##{c}" for c in LETTERS)])},
        },
    },
    "bpe": {"model": BPE},
    "bpe by words": {
        "pre_tokenizer": {**SPLIT, "pattern": {"Regex": r"\d{1,3}| ?\p{L}+|\s+"}},
        "model": BPE,
    },
    "unigram": {
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -2.0] for piece in PIECES]},
    },
}


def document(kind):
    added = [{**MASK, "single_word": False, "normalized": False}]
    return {"version": "1.0", "added_tokens": added, **KINDS[kind]}


def scramble(letters, size):
    return "".join(np.random.default_rng(size).choice(list(letters), size))


def check(kind, side, max_length, rows):
    rule = {"strategy": "LongestFirst", "stride": 0, "direction": side.title()}
    own = {**document(kind), "truncation": {"max_length": max_length, **rule}}
    library, inputs = tokenizers.Tokenizer.from_str(json.dumps(own)), [FIRST, SECOND]
    inputs = inputs[: len(rows[0])]
    if hasattr(library, "compile"):
        expected = [library.compile().encode(row if len(row) > 1 else row[0]) for row in rows]
    else:
        expected = [library.encode(*row) for row in rows]
    graph = bo.Graph(inputs, {"ids": bo.tokenize(inputs, own, max_length, truncate=side)})
    found = graph.run({x.name: [row[i] for row in rows] for i, x in enumerate(inputs)})["ids"]
    assert [ids.tolist() for ids in found] == [list(encoding.ids) for encoding in expected]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_gets_the_tokenizers_own_ids(kind, side):
    gap, words = " " * 9001, scramble([*LETTERS, " "], 9000)
    texts = [words, scramble("abcd", 9000), scramble("12", 9001), "a" * 9001, "ab" * 4501]
    texts += [f"ab{gap}cd", f"{gap}<m>{words}", "ab" + "\0" * 4500 + " " + "\0" * 4500 + "cd"]
    texts += [("cd" + " " * 700) * 14, "c " + "d" * 9000 + " a", "東" * 9000, "é" * 9000 + "ab"]
    check(kind, side, 7, [(text,) for text in texts])


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_longer_text_of_a_pair_keeps_the_odd_token(side):
    many, more, sparse = "c " * 4200, "d " * 4201, "d" + " , " * 2000 + "\0" * 6000
    pairs = [(many, more), (more, many), (many, "d " * 4200), (sparse, many), (many, sparse)]
    check("wordpiece", side, 255, [*pairs, (many, "d " * 900), ("d " * 900, many), ("d", many)])


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(
    "kind, start, middle",
    [
        ("wordpiece", "", "ab cd "),
        ("wordpiece", "ab", " "),
        ("wordpiece", "", "abcd"),
        ("unigram", "", "東"),
        ("bpe", "", "abcd1"),
    ],
)
def test_the_tokenizer_sees_little_of_a_long_text(kind, start, middle, side, monkeypatch):
    seen, cut = [], subwords.cut_excerpts

    def watch(texts, encode, *settings):
        excerpts = cut(texts, lambda text: seen.append(len(text)) or encode(text), *settings)
        seen.extend(map(len, excerpts))
        return excerpts

    monkeypatch.setattr(subwords, "cut_excerpts", watch)
    graph = bo.Graph([FIRST], {"ids": bo.tokenize(FIRST, document(kind), 8, truncate=side)})
    graph.run({"first": [start + middle * (2_000_000 // len(middle)) + start]})
    assert max(seen) < 100_000 and sum(seen) < 1_000_000
