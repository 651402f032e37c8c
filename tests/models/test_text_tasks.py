"""Entities, answers and zero-shot labels of tiny random models, beside transformers."""

import collections

import numpy as np
import pytest
import tokenizers
import torch
import transformers as tr

import bigops as bo

PROSE = [
    "Anna Weber paid $1,200.50 in São Paulo.",
    "  🙂 𠮷nna went to 東京,\tthen Zoe\u0308's café 👩‍👩‍👧 [SEP] </s> closed.\n",
    "a",
    "Unbelievably, Tom Okafor joined the World Bank in Kenya last spring. " * 6,
]
PROSE.append(" ".join(PROSE))
SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
SMALL |= {"num_hidden_layers": 1, "initializer_range": 0.2, "max_position_embeddings": 66}


def word_pieces():
    letters = sorted(set("".join(PROSE)) - set(" \t\n🙂"))
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] Anna the in ##ed ##er Bank".split()
    words = dict.fromkeys([*words, *letters, *(f"##{letter}" for letter in letters)])
    vocabulary = {word: i for i, word in enumerate(words)}
    return tr.BertTokenizer(vocabulary, do_lower_case=False, model_max_length=64)


def byte_pairs():
    merges = [("Ġ", "t"), ("Ġt", "h"), ("i", "n"), ("Ġ", "in"), ("a", "n"), ("e", "r")]
    merges += [("Ġ", letter) for letter in "ABKOPSTUWZcjlpsw$[<ð"]
    words = [*"<s> <pad> </s> <unk> <mask>".split(), *map("".join, merges)]
    words += sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    return tr.RobertaTokenizer({w: i for i, w in enumerate(words)}, merges, model_max_length=64)


def save_model(folder, model, tokenizer, labels=("a", "b"), **settings):
    torch.manual_seed(0)
    names = {"id2label": dict(enumerate(labels)), "label2id": {x: i for i, x in enumerate(labels)}}
    config = model.config_class(vocab_size=len(tokenizer), **names, **(settings or SMALL))
    model(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_entities_are_the_pipelines_in_one_window_and_in_many(tmp_path):
    labels = ["O", "B-PER", "I-PER", "I-LOC", "S-LOC", "MISC"]
    folder = save_model(tmp_path, tr.BertForTokenClassification, word_pieces(), labels)
    tag = tr.pipeline("token-classification", folder, aggregation_strategy="simple")
    texts = [*PROSE, "", " "]
    for options in ({}, {"overlap": 0}, {"overlap": 50}):
        *found, null = bo.load(folder, **options).run({"text": [*texts, None]})["entities"]
        assert null is None and len(found[-3]) > 30
        for text, ours in zip(texts, found, strict=True):
            theirs = tag(text, stride=options.get("overlap", 16))
            assert ours == [
                {
                    "text": text[e["start"] : e["end"]],
                    "label": e["entity_group"],
                    "score": pytest.approx(e["score"], abs=1e-4),
                    "start": e["start"],
                    "end": e["end"],
                }
                for e in theirs
            ]


def find_answer(model, tokenizer, question, context):
    """The rule of transformers 4.57, whose pipeline version 5 lacks."""
    cut = {"truncation": "only_second", "stride": 32, "return_overflowing_tokens": True}
    scores, places = collections.Counter(), {}
    for window in tokenizer(question, context, **cut).encodings:
        with torch.no_grad():
            found = model(torch.tensor([window.ids]))
        inside = [i for i, source in enumerate(window.sequence_ids) if source == 1]
        first, last = (logits[0, [0, *inside]].softmax(0)[1:].tolist() for logits in found[:2])
        spans = [
            (p * q, i, j)
            for i, p in zip(inside, first, strict=True)
            for j, q in zip(inside, last, strict=True)
            if i <= j < i + 15
        ]
        for score, i, j in sorted(spans, reverse=True)[:12]:
            start = window.word_to_chars(window.word_ids[i], 1)[0]
            end = window.word_to_chars(window.word_ids[j], 1)[1]
            scores[key := context[start:end].lower()] += score
            places.setdefault(key, (start, end))
    ((key, score),) = scores.most_common(1)
    return context[slice(*places[key])], pytest.approx(score, abs=1e-4), *places[key]


def test_answers_are_spans_of_a_context_of_any_length(tmp_path):
    folder = save_model(tmp_path, tr.RobertaForQuestionAnswering, tokenizer := byte_pairs())
    model, graph = tr.AutoModelForQuestionAnswering.from_pretrained(folder), bo.load(folder)
    rows = [{"question": q, "context": c} for q in ("Who paid?", "Where 🙂?") for c in PROSE]
    found = graph.run(rows)
    assert list(found) == ["answer", "score", "start", "end"]
    ours = list(zip(*(column.tolist() for column in found.values()), strict=True))
    assert ours == [find_answer(model, tokenizer, **row) for row in rows]
    rough = {"question": ["Who?", "", "Who?", PROSE[3]], "context": [None, "a", "", PROSE[3]]}
    found = graph.run(rough, on_error="null")
    assert found["answer"].tolist() == [None] * 4 and found["_error"][0] is None
    assert ["is empty" in error for error in found["_error"][1:]] == [True, True, False]
    assert "Raise max_length" in found["_error"][3]


BART = {"d_model": 16, "max_position_embeddings": 64, "init_std": 0.5}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 24}


@pytest.mark.parametrize(
    ("model", "tokenizer", "own", "settings"),
    [
        (tr.BertForSequenceClassification, word_pieces, ["ENTAILMENT", "neutral", "no"], {}),
        (tr.BartForSequenceClassification, byte_pairs, ["no", "neutral", "entailment"], BART),
    ],
    ids=["bert", "bart"],
)
def test_zero_shot_labels_are_the_pipelines(tmp_path, model, tokenizer, own, settings):
    folder = save_model(tmp_path, model, tokenizer(), own, **settings)
    classify = tr.pipeline("zero-shot-classification", folder)
    for labels, options in [
        (["money", "São {Paulo}", "travel to the World Bank in Kenya"], {}),
        ("money, a café", {"multi_label": True, "hypothesis_template": "It is on {}"}),
        (["money"], {}),
    ]:
        graph = bo.load(folder, labels=labels, **options)
        found, expected = graph.run({"text": [*PROSE, None]}), classify(PROSE, labels, **options)
        assert found["prediction"].tolist() == [*(row["labels"][0] for row in expected), None]
        names = graph.metadata["probability"]["labels"]
        scores = [[row["scores"][row["labels"].index(x)] for x in names] for row in expected]
        np.testing.assert_allclose(found["probability"][:-1], scores, atol=1e-4)


@pytest.mark.parametrize("make", [word_pieces, byte_pairs])
def test_offsets_and_windows_of_both_kinds_of_tokenizer(make, tmp_path):
    (tokenizer := make()).save_pretrained(tmp_path)
    text, texts = bo.Input("text", "string"), [*PROSE, PROSE[-1] * 30]
    ids, offsets = bo.tokenize(text, tmp_path, 30, truncate="left", offsets=True)
    outputs = {"ids": ids, "offsets": offsets, "parts": bo.split_text(text, tmp_path, 12, 3)}
    found, tokenizer.truncation_side = bo.Graph([text], outputs).run({"text": texts}), "left"
    for text, ids, offsets, parts in zip(texts, *found.values(), strict=True):
        theirs = tokenizer(text, truncation=True, max_length=30, return_offsets_mapping=True)
        assert ids.tolist() == theirs.input_ids
        assert list(map(tuple, offsets.tolist())) == theirs.offset_mapping
        assert max(map(len, tokenizer([part["text"] for part in parts]).input_ids)) <= 12
        covered = {i for part in parts for i in range(part["start"], part["end"])}
        assert all(i in covered or letter.isspace() for i, letter in enumerate(text))
