"""Tiny models with random weights that write text, beside transformers' own greedy search."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as tr
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import bigops as bo
from bigops.primitives.generation import generate
from tests.cli.conftest import CommandLine

SPECIAL = ["<pad>", "</s>", "<s>", "<unk>"]
WORDS = [*SPECIAL, *"user bot a good bad film and what of two it was plot long . , ? ! ' s".split()]
SIZES = {
    "vocab_size": len(WORDS) + 2,
    "pad_token_id": 0,
    "eos_token_id": 1,
    "bos_token_id": 2,
    "hidden_size": 16,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
}
TEMPLATE = (
    "{% for m in messages %}<s> {{ m.role }} {{ m.content | trim }},</s>{% endfor %}"
    "{% if add_generation_prompt %}<s> bot{% endif %}"
)
rng = np.random.default_rng(0)
TEXTS = [
    "",
    " What a film! ",
    *(" ".join(rng.choice(WORDS[4:], n)) for n in rng.integers(1, 20, 14)),
]


def save_model(folder, kind, config, ends=False, template=None):
    torch.manual_seed(0)
    model = kind.from_config(config)
    for weight in model.parameters():  # The usual ones would write one token over and over.
        weight.data += 0.25 * torch.randn_like(weight)
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    if ends:
        words.post_processor = processors.TemplateProcessing(
            "$A </s>", special_tokens=[("</s>", 1)]
        )
    tr.PreTrainedTokenizerFast(
        tokenizer_object=words,
        chat_template=template,
        clean_up_tokenization_spaces=ends,
        **dict(zip(("pad_token", "eos_token", "bos_token", "unk_token"), SPECIAL, strict=True)),
    ).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    config = tr.T5Config(**SIZES, d_kv=4, d_ff=24, num_decoder_layers=2, decoder_start_token_id=0)
    return save_model(tmp_path_factory.mktemp("t5"), tr.AutoModelForSeq2SeqLM, config, ends=True)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    config = tr.GPT2Config(**SIZES, n_positions=40)
    return save_model(tmp_path_factory.mktemp("gpt2"), tr.AutoModelForCausalLM, config)


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """Rotary positions, heads that share keys, a sliding window, and a cap on the scores."""
    sizes = {"num_key_value_heads": 2, "head_dim": 4, "intermediate_size": 24, "sliding_window": 5}
    config = tr.Gemma2Config(
        **SIZES,
        **sizes,
        attn_logit_softcapping=1.0,
        query_pre_attn_scalar=2,
        tie_word_embeddings=False,
    )
    folder = tmp_path_factory.mktemp("chat")
    return save_model(folder, tr.AutoModelForCausalLM, config, ends=True, template=TEMPLATE)


class Library:
    def __init__(self, folder):
        self.has_encoder = tr.AutoConfig.from_pretrained(folder).is_encoder_decoder
        kind = tr.AutoModelForSeq2SeqLM if self.has_encoder else tr.AutoModelForCausalLM
        self.model = kind.from_pretrained(folder, attn_implementation="eager")
        self.tokenizer = tr.AutoTokenizer.from_pretrained(folder)

    def encode(self, text, system=None):
        if not self.tokenizer.chat_template:
            return self.tokenizer(text).input_ids or [self.tokenizer.bos_token_id]
        messages = [{"role": "system", "content": system}] * bool(system)
        messages.append({"role": "user", "content": text})
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids

    def generate(self, prompt, **options):
        ids = torch.tensor([prompt])
        (found,) = self.model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, **options
        )
        return found[1 if self.has_encoder else len(prompt) :].tolist()

    def answer(self, texts, **options):
        tokens = [self.generate(self.encode(text), **options) for text in texts]
        return self.tokenizer.batch_decode(tokens, skip_special_tokens=True), tokens


def with_settings(folder, target, **settings):
    shutil.copytree(folder, target, dirs_exist_ok=True)
    file = target / "generation_config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **settings}))
    return target


def run_for(graph, name, texts):
    rows = bo.Graph(graph.inputs, {name: graph.layers[name]}).run({"text": texts})[name]
    return [row.tolist() for row in rows]


@pytest.mark.parametrize("name", ["t5", "gpt2", "chat"])
def test_the_text_is_transformers_own_in_any_batch(name, request):
    folder = request.getfixturevalue(name)
    texts, tokens = Library(folder).answer(TEXTS, max_new_tokens=12)
    graph = bo.load(folder, max_new_tokens=12)
    found = graph.run({"text": TEXTS})
    assert len(set(texts)) > 3
    assert found["generated"].tolist() == texts
    assert found["finished"].tolist() == [row[-1] == 1 for row in tokens]
    assert [graph.run({"text": [text]})["generated"][0] for text in TEXTS] == texts


def test_positions_from_a_table_and_a_forced_first_token(tmp_path):
    sizes = {"decoder_layers": 1, "encoder_layers": 1, "decoder_attention_heads": 2}
    sizes |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "decoder_start_token_id": 1}
    config = tr.BartConfig(**{**SIZES, "num_hidden_layers": 1}, **sizes, max_position_embeddings=30)
    folder = save_model(tmp_path / "bart", tr.AutoModelForSeq2SeqLM, config, ends=True)
    settings = {"forced_bos_token_id": 2, "forced_eos_token_id": 1, "no_repeat_ngram_size": 2}
    folder = with_settings(folder, tmp_path / "forced", **settings, begin_suppress_tokens=[5, 6, 7])
    assert (
        run_for(bo.load(folder, max_new_tokens=9), "generated_ids", TEXTS)
        == (Library(folder).answer(TEXTS, max_new_tokens=9)[1])
    )


@pytest.mark.parametrize("name", ["t5", "gpt2"])
@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.7},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 3, "do_sample": True, "temperature": 0.7},
        {"bad_words_ids": [[1], [7], *([a, a] for a in range(26)), [8, 9, 10]]},
        {"eos_token_id": [1, *range(10, 26)]},
        {"eos_token_id": [1, *range(10, 26)], "min_new_tokens": 4, "min_length": 30},
        {"eos_token_id": [1, *range(10, 26)], "min_length": 7},
        {"suppress_tokens": list(range(12)), "begin_suppress_tokens": list(range(12, 20))},
        {"forced_bos_token_id": 9, "forced_eos_token_id": 1},
    ],
    ids=" ".join,
)
def test_each_setting_is_followed(name, settings, request, tmp_path):
    plain, texts = request.getfixturevalue(name), TEXTS[:8]
    folder = with_settings(plain, tmp_path, **settings)
    _, expected = Library(folder).answer(texts, max_new_tokens=10)
    assert run_for(bo.load(folder, max_new_tokens=10), "generated_ids", texts) == expected
    assert run_for(bo.load(plain, max_new_tokens=10), "generated_ids", texts) != expected


def test_an_end_that_is_forced_is_not_finished(t5, tmp_path):
    graph = bo.load(with_settings(t5, tmp_path, forced_eos_token_id=1), max_new_tokens=3)
    _, tokens = Library(t5).answer(TEXTS, max_new_tokens=3)
    assert graph.run({"text": TEXTS})["finished"].tolist() == [row[-1] == 1 for row in tokens]


@pytest.mark.parametrize("settings", [{"max_length": 22}, {"max_new_tokens": 4, "max_length": 22}])
def test_the_models_own_limit_is_the_default(gpt2, tmp_path, settings):
    folder = with_settings(gpt2, tmp_path, **settings)
    assert run_for(bo.load(folder), "generated_ids", TEXTS) == Library(folder).answer(TEXTS)[1]


@pytest.mark.parametrize(("key", "value"), [("num_beams", 4), ("stop_strings", ["."]), ("odd", 1)])
def test_a_setting_that_is_not_followed_is_refused_by_name(t5, tmp_path, key, value):
    folder = with_settings(t5, tmp_path, **{key: value})
    with pytest.raises(bo.ModelError, match=rf'{key} in its generation_config.*=\["{key}"\]'):
        bo.load(folder)
    found = bo.load(folder, max_new_tokens=5, ignore_keys=[key]).run({"text": TEXTS[:3]})
    assert found["generated"].tolist() == Library(t5).answer(TEXTS[:3], max_new_tokens=5)[0]


def test_an_older_model_has_its_settings_in_its_config(gpt2, tmp_path):
    shutil.copytree(gpt2, tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").unlink()
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "num_beams": 2}))
    with pytest.raises(bo.ModelError, match=r"num_beams in its config\.json"):
        bo.load(tmp_path)


@pytest.mark.parametrize("name", ["t5", "gpt2", "chat"])
def test_choices_are_those_of_a_constrained_search(name, request):
    folder = request.getfixturevalue(name)
    choices = ["good", "good film", "good plot of two", "bad film", "bad plot", "long", "it was"]
    library, expected = Library(folder), []
    paths = [[*map(WORDS.index, choice.split()), 1] for choice in choices]
    for prompt in map(library.encode, TEXTS):

        def allow(_, ids, skipped=1 if library.has_encoder else len(prompt)):  # noqa: B008
            new = ids[skipped:].tolist()
            return [path[len(new)] for path in paths if path[: len(new)] == new]

        found = library.generate(prompt, max_new_tokens=9, prefix_allowed_tokens_fn=allow)
        expected.append(choices[paths.index(found)])
    found = bo.load(folder, choices=choices).run({"text": TEXTS})
    assert found["generated"].tolist() == expected and found["finished"].all()


def test_a_system_message_a_prompt_and_a_cut_keep_the_template(chat):
    library = Library(chat)
    graph = bo.load(chat, system="a good bot", prompt="what of ", max_length=16)
    assert run_for(graph, "input_ids", ["it", "a film " * 5000]) == [
        library.encode(text, "a good bot") for text in ("what of it", "what of a")
    ]
    plain = bo.load(chat, ignore_keys=["chat_template"])
    assert run_for(plain, "input_ids", ["a film"]) == [library.tokenizer("a film").input_ids]


def test_null_and_long_prompts(gpt2):
    texts = [None, "a " * 41, "a film " * 19, "a film", "a " * 40]
    graph = bo.load(gpt2, max_new_tokens=12)
    found = graph.run({"text": texts}, on_error="null")
    # The model has 40 positions, and the last token that it writes takes none.
    library = Library(gpt2)
    expected = [
        library.answer([t], max_new_tokens=n)[0][0]
        for t, n in zip(texts[2:], (3, 12, 1), strict=True)
    ]
    assert found["generated"].tolist() == [None, None, *expected]
    assert [bool(error) for error in found["_error"]] == [False, True, False, False, False]
    with pytest.raises(bo.BadRowError, match=r"over 40 tokens.*max_length="):
        graph.run({"text": texts})
    assert run_for(bo.load(gpt2, max_length=3), "input_ids", texts[1:2]) == [[WORDS.index("a")] * 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_new_tokens": 0}, "max_new_tokens is an integer above 0"),
        ({"max_new_tokens": True}, "max_new_tokens is an integer above 0"),
        ({"max_length": 41}, "past the 40 tokens"),
        ({"choices": "good"}, "choices is a list"),
        ({"choices": ["good", ""]}, "choices is a list"),
        ({"choices": ["cat", "dog"]}, "cannot tell the choices 'cat' and 'dog' apart"),
        ({"system": "a bot"}, "no chat template"),
        ({"pooling": "cls"}, "pooling does not apply"),
    ],
)
def test_bad_options(gpt2, options, message):
    with pytest.raises(bo.ModelError, match=message):
        bo.load(gpt2, **options)


def test_a_model_with_its_own_attention_is_refused(tmp_path):
    folder = save_model(tmp_path, tr.AutoModelForCausalLM, tr.BloomConfig(**SIZES))
    with pytest.raises(bo.ModelError, match="cannot keep the cache of a BloomForCausalLM"):
        bo.load(folder)


def test_an_export_that_differs_is_refused(tmp_path, monkeypatch):
    config = tr.GPT2Config(**{**SIZES, "num_hidden_layers": 1}, n_positions=30)
    folder = save_model(tmp_path, tr.AutoModelForCausalLM, config)
    attend = generate.attend
    monkeypatch.setattr(generate, "attend", lambda *args: 1.05 * attend(*args))
    with pytest.raises(bo.ModelError, match="The scores differ"):
        bo.load(folder)


def test_a_saved_graph_runs_without_pytorch(chat, tmp_path):
    bo.load(chat, max_new_tokens=8).save(path := tmp_path / "chat.bigops")
    script = (
        "import json, sys; sys.modules.update(torch=None, transformers=None); import bigops as bo;"
        "print(json.dumps(list(bo.load(sys.argv[1]).run({'text': sys.argv[2:]})['generated'])))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path, *TEXTS])
    assert json.loads(printed) == Library(chat).answer(TEXTS, max_new_tokens=8)[0]


def test_in_a_stream_and_from_the_command_line(t5, spark, tmp_path):
    expected = dict(enumerate([*Library(t5).answer(TEXTS, max_new_tokens=6)[0], None]))
    df = spark.createDataFrame(list(enumerate([*TEXTS, None])), "id long, text string")
    df.write.parquet(source := str(tmp_path / "in.parquet"))
    graph = bo.load(t5, max_new_tokens=6)
    stream = graph.transform(spark.readStream.schema(df.schema).parquet(source)).writeStream
    stream = stream.trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "state"))
    stream.start(streamed := str(tmp_path / "streamed")).awaitTermination()
    written = str(tmp_path / "out.parquet")
    CommandLine()(f"run {t5} {source} {written} --model-option max_new_tokens=6")
    for path in (streamed, written):
        assert dict(spark.read.parquet(path).select("id", "generated").collect()) == expected


def test_the_pages_examples_give_the_real_models_text(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "generation.md").read_text()
    (example,) = re.findall(r"^```py\n(.*?)^```", page, re.M | re.S)
    exec(compile(example, "generation.md", "exec"), {"spark": spark})
    texts = ["A fine film.", "We missed the train, so we walked home along the river."]
    prompts = [f"Translate to German: {text}" for text in texts]
    expected, _ = Library("google/flan-t5-small").answer(prompts, max_new_tokens=32)
    assert bo.load("translate.bigops").run({"text": texts})["generated"].tolist() == expected
