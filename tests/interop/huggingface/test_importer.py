"""Folders with a small ONNX model, against NumPy. tests/models compares with transformers."""

import io
import json
import os
import re
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import bigops as bo

Image = pytest.importorskip("PIL.Image")
pytest.importorskip("tokenizers")

WORDS = "[UNK] [CLS] [SEP] a good bad film query".split()
TABLE, KINDS = (np.random.default_rng(n).standard_normal((n, 3), np.float32) for n in (8, 2))
TOKENIZER = {
    "version": "1.0",
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 2], "cls": ["[CLS]", 1]},
    "model": {
        "type": "WordLevel",
        "unk_token": "[UNK]",
        "vocab": {w: i for i, w in enumerate(WORDS)},
    },
}
TOKENS = "int64[n, t] input_ids, int64[n, t] attention_mask, int32[n, t] token_type_ids"
STATES = "a = Gather(table, input_ids) b = Gather(kinds, token_type_ids)"
ENCODER = f"""g ({TOKENS}) => (float[n, t, 3] last_hidden_state)
    {{{STATES} last_hidden_state = Add(a, b)}}"""
CLASSIFIER = f"""g ({TOKENS}) => (float[n, k] logits)
    {{{STATES} c = Add(a, b) logits = ReduceMean<axes=[1], keepdims=0>(c)}}"""
COLOURS = """g (float[n, 3, h, w] pixel_values) => (float[n, 3] logits)
    {logits = ReduceMean<axes=[2, 3], keepdims=0>(pixel_values)}"""
LABELS = {"id2label": {"2": "z", "0": "x", "1": "y"}}


def write(folder, **files):
    for name, content in files.items():
        (file := folder / f"{name}.json").parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(content))
    return folder


def model_folder(folder, source, architecture, width=3, **config):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {source}')
    for name, array in {"table": TABLE, "kinds": KINDS}.items():
        model.graph.initializer.append(numpy_helper.from_array(array[:, :width], name))
    (folder / "onnx").mkdir()
    onnx.save(model, folder / "onnx" / "model.onnx")
    config = {"model_type": "bert", "architectures": [architecture], **config}
    return write(folder, config=config, tokenizer=TOKENIZER)


def modules(*kinds):
    return [
        {"type": f"sentence_transformers.models.{kind}", "path": f"{i}_{kind}" if i else ""}
        for i, kind in enumerate(("Transformer", *kinds))
    ]


@pytest.fixture
def encoder(tmp_path):
    return model_folder(tmp_path, ENCODER, "BertModel")


def embedding(folder, text, **options):
    return bo.load(folder, **options).run({"text": [text]})["embedding"][0]


def states(*ids):
    return TABLE[list(ids)] + KINDS[0]


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_plain_encoder_gives_the_mean_of_its_tokens(encoder):
    close(embedding(encoder, "good film"), states(1, 4, 6, 2).mean(0))
    first = states(1)[0]
    close(embedding(encoder, "a", pooling="cls", normalize=True), first / np.linalg.norm(first))


def test_the_folder_says_where_to_cut_and_what_to_put_first(encoder):
    write(encoder, tokenizer_config={"model_max_length": 4, "truncation_side": "left"})
    close(embedding(encoder, "a good film"), states(1, 4, 6, 2).mean(0))
    write(encoder, sentence_bert_config={"max_seq_length": 3, "do_lower_case": True})
    close(embedding(encoder, "a good FILM"), states(1, 6, 2).mean(0))
    prompts = {"prompts": {"q": "query "}, "default_prompt_name": "q"}
    write(encoder, config_sentence_transformers=prompts)
    close(embedding(encoder, "bad", max_length=9), states(1, 7, 5, 2).mean(0))
    close(embedding(encoder, "bad", max_length=9, prompt=""), states(1, 5, 2).mean(0))


def test_modules_pool_project_and_normalise(encoder):
    weight = np.arange(12, dtype=np.float32).reshape(2, 6) / 20
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}
    write(encoder, modules=modules("Pooling", "Dense", "Normalize"))
    write(encoder, **{"1_Pooling/config": flags, "2_Dense/config": {}})
    save = pytest.importorskip("safetensors.numpy").save_file
    save({"linear.weight": weight}, encoder / "2_Dense" / "model.safetensors")
    tokens = states(1, 5, 2)
    expected = np.tanh(weight @ np.r_[tokens.max(0), tokens.mean(0)])
    close(embedding(encoder, "bad"), expected / np.linalg.norm(expected))
    close(embedding(encoder, "bad", normalize=False), expected)


@pytest.mark.parametrize("problem", [None, "multi_label_classification", "regression"])
def test_a_classifier_follows_its_problem_type(tmp_path, problem):
    model_folder(
        tmp_path, CLASSIFIER, "BertForSequenceClassification", problem_type=problem, **LABELS
    )
    graph, logits = bo.load(tmp_path), states(1, 5, 2).mean(0)
    found = graph.run({"text": ["bad"]})
    close(graph.run({"text": ["bad"]}, "logits")["logits"][0], logits)
    if problem == "regression":
        assert list(found) == ["prediction"]
        close(found["prediction"][0], logits)
    else:
        odds = np.exp(logits)
        close(found["probability"][0], odds / (1 + odds if problem else odds.sum()))
        assert found["prediction"][0] == "xyz"[logits.argmax()]
        assert graph.metadata["probability"]["labels"] == ["x", "y", "z"]


def test_a_cross_encoder_scores_a_pair(tmp_path):
    mark = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    model_folder(
        tmp_path, CLASSIFIER, "BertForSequenceClassification", 1, id2label={0: "l"}, **mark
    )
    found = bo.load(tmp_path).run({"text": ["a"], "text_pair": ["film"]})
    score = (TABLE[[1, 3, 2, 6, 2], 0] + KINDS[[0, 0, 0, 1, 1], 0]).mean()
    close(found["prediction"], [score])
    close(found["probability"], [[1 / (1 + np.exp(-score))]])


def test_images_are_labelled_on_spark_by_the_saved_graph(spark, tmp_path):
    model_folder(tmp_path, COLOURS, "ResNetForImageClassification", model_type="resnet", **LABELS)
    write(tmp_path, preprocessor_config={"size": 8, "image_mean": [0, 0.5, 0], "image_std": 2})
    bo.load(tmp_path).save(tmp_path / "model.bigops")
    Image.new("RGB", (30, 20), (51, 255, 204)).save(file := io.BytesIO(), "PNG")
    df = spark.createDataFrame([(file.getvalue(),), (b"junk",)], "content binary").coalesce(1)
    graph = bo.load(tmp_path / "model.bigops")
    good, bad = graph.transform(df, on_error="null", layout="map").collect()
    odds = np.exp([0.1, 0.25, 0.4])
    assert (good.prediction, bad.prediction) == ("z", None) and "decode_image" in bad._error
    assert good.probability == pytest.approx(dict(zip("xyz", odds / odds.sum(), strict=True)))


def classify(folder, *texts, **options):
    rows = dict(zip(("text", "text_pair"), ([text] for text in texts), strict=False))
    return bo.load(folder, **options).run(rows, "logits")["logits"][0]


def test_a_classifier_cuts_only_a_text_that_it_cannot_take(tmp_path):
    model_folder(tmp_path, CLASSIFIER, "BertForSequenceClassification", max_position_embeddings=5)
    write(tmp_path, tokenizer_config={"model_max_length": 3})
    close(classify(tmp_path, "a good film"), states(1, 3, 4, 6, 2).mean(0))
    close(classify(tmp_path, "a good bad film"), states(1, 3, 2).mean(0))
    relative = {"max_position_embeddings": 5, "position_biased_input": False}
    write(tmp_path, **changed(architectures=["BertForSequenceClassification"], **relative))
    close(classify(tmp_path, "a good bad film"), states(1, 3, 4, 5, 6, 2).mean(0))
    close(classify(tmp_path, "a " * 5000, max_length=6), states(1, 3, 3, 3, 3, 2).mean(0))
    with pytest.raises(bo.BadRowError, match="max_length="):
        classify(tmp_path, "a " * 5000)


def test_the_tokenizers_settings_are_followed(tmp_path):
    model_folder(tmp_path, CLASSIFIER, "BertForSequenceClassification")
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": 2, "content": "[SEP]", "special": True, **flags}]
    cut = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
    write(tmp_path, tokenizer={**TOKENIZER, "added_tokens": added, "truncation": cut})
    close(classify(tmp_path, "a [SEP]", max_length=3), states(1, 2, 2).mean(0))
    settings = {"split_special_tokens": True, "model_input_names": ["input_ids"]}
    write(tmp_path, tokenizer_config={**settings, "sep_token": "[SEP]"})
    close(classify(tmp_path, "[SEP]", "a", pair=True), states(1, 0, 0, 0, 2, 3, 2).mean(0))


def test_truncated_tells_which_texts_were_cut(encoder):
    graph, texts = bo.load(encoder, max_length=5, prompt="query "), ["a film", "a bad film", None]
    assert list(graph.outputs) == ["embedding"]
    assert graph.run({"text": texts}, "truncated")["truncated"].tolist() == [False, True, None]


def test_a_saved_tagger_finds_entities_of_a_long_text_on_spark(spark, tmp_path):
    source = ENCODER.replace("last_hidden_state", "logits")
    chances = np.exp(TABLE + KINDS[0]) / np.exp(TABLE + KINDS[0]).sum(1, keepdims=True)
    labels = dict.fromkeys(range(3), "O") | {int(chances[0].argmax()): "B-ODD"}
    model_folder(tmp_path, source, "BertForTokenClassification", id2label=labels)
    bo.load(tmp_path, max_length=8).save(tmp_path / "saved")
    texts = ["a good 𠮷nna, bad film é " * 9, "", None]
    df = spark.createDataFrame([(text,) for text in texts], "text string").coalesce(1)
    found, *others = (row.entities for row in bo.load(tmp_path / "saved").transform(df).collect())
    ids = {m: WORDS.index(m[0]) if m[0] in WORDS else 0 for m in re.finditer(r"\w+|,", texts[0])}
    assert others == [[], None] and len(found) >= 27
    assert list(map(tuple, found)) == [
        (m[0], "ODD", pytest.approx(chances[i].max()), *m.span())
        for m, i in ids.items()
        if chances[i].argmax() == chances[0].argmax()
    ]


def test_labels_that_repeat_get_keys_of_their_own(tmp_path):
    labels = dict(enumerate(["bat", "owl", "bat"]))
    graph = bo.load(
        model_folder(tmp_path, CLASSIFIER, "ForSequenceClassification", id2label=labels)
    )
    assert graph.metadata["probability"]["labels"] == ["bat (0)", "owl", "bat (2)"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tokenizer_config", {"src_lang": "deu_Latn"}),
        ("tokenizer_config", {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}),
        ("tokenizer_config", {"additional_special_tokens": ["<new>"]}),
        ("tokenizer_config", {"chat_template": "{{ messages }}"}),
        ("added_tokens", {"<new>": 8}),
        ("special_tokens_map", {"mask_token": {"content": "<new>"}}),
        ("sentence_bert_config", {"tokenizer_args": {"truncation_side": "left"}}),
        ("sentence_bert_config", {"transformer_task": "fill-mask"}),
        ("config_sentence_transformers", {"model_type": "ColBERT"}),
        ("config_sentence_transformers", {"query_prefix": "[Q] "}),
        ("1_Pooling/config", {"pooling_mode_median": True}),
        ("1_Pooling/config", {"module_input_name": "layers"}),
    ],
)
def test_a_key_that_is_not_followed_is_refused_until_it_is_ignored(encoder, name, settings):
    (key,) = settings
    write(encoder, **{name: settings}, **({"modules": modules("Pooling")} if "/" in name else {}))
    with pytest.raises(bo.ModelError, match=re.escape(f'ignore_keys=["{key}"]')):
        bo.load(encoder)
    close(embedding(encoder, "bad", ignore_keys=[key]), states(1, 5, 2).mean(0))


def test_an_image_setting_that_is_not_known_is_refused(tmp_path):
    model_folder(tmp_path, COLOURS, "ViTForImageClassification", model_type="vit")
    write(tmp_path, processor_config={"image_processor": {"size": 4, "do_sharpen": True}})
    with pytest.raises(bo.ModelError, match=r"do_sharpen in its processor_config\.json"):
        bo.load(tmp_path)
    assert bo.load(tmp_path, ignore_keys="do_sharpen").inputs[0].name == "content"


def test_an_onnx_file_counts_only_if_it_holds_the_folders_weights(encoder, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    save, expected = pytest.importorskip("safetensors.numpy").save_file, states(1, 5, 2).mean(0)
    save({"words": TABLE.T.copy(), "types": KINDS, "head": -TABLE}, encoder / "model.safetensors")
    close(embedding(encoder, "bad"), expected)
    save({"words": TABLE + 1, "types": KINDS}, encoder / "model.safetensors")
    (encoder / "onnx" / "model.onnx").touch()
    with pytest.raises(bo.ModelError, match=r'pass onnx="onnx/model\.onnx"'):
        bo.load(encoder)
    close(embedding(encoder, "bad", onnx="onnx/model.onnx"), expected)
    (encoder / "model.safetensors").rename(encoder / "pytorch_model.bin")
    os.utime(encoder / "onnx" / "model.onnx", (0, 0))
    with pytest.raises(bo.ModelError, match="from before the weights"):
        bo.load(encoder)


def changed(**config):
    return {"config": {"model_type": "bert", **config}}


NLI = changed(architectures=["BertForSequenceClassification"], label2id={"entailment": 0})


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (changed(architectures=["GPT2DoubleHeadsModel"]), {}, "DoubleHeadsModel is not covered"),
        (changed(architectures=["GPT2LMHeadModel"]), {"onnx": "model.onnx"}, "always exported"),
        (changed(architectures=["BertForMultipleChoice"]), {}, "not covered"),
        (changed(architectures=["BertForQuestionAnswering"]), {}, "where start_logits is needed"),
        (changed(architectures=["BertForTokenClassification"]), {"overlap": -1}, "from 0"),
        (changed(architectures=["BertForTokenClassification"]), {"prompt": "a"}, "not apply"),
        (changed(architectures=["BertForSequenceClassification"]), {"labels": "a"}, "entailment"),
        (NLI, {"labels": ["a", "a"]}, "different strings"),
        (NLI, {"labels": []}, "different strings"),
        (NLI, {"labels": "a", "hypothesis_template": "It is {label}"}, "needs one {}"),
        (NLI, {"labels": "a", "max_length": 8}, "Shorten it"),
        (NLI, {"multi_label": True}, "multi_label does not apply"),
        (changed(architectures=["CLIPModel"], vision_config={}), {}, "not covered"),
        (changed(architectures=["WhisperModel"], is_encoder_decoder=True), {}, "not covered"),
        (changed(architectures=["BertForSequenceClassification"]), {}, "where logits is needed"),
        (changed(architectures=["ViTForImageClassification"]), {}, "no preprocessor_config.json"),
        (changed(pretrained_cfg={"crop_mode": "border"}), {}, "crop_mode border"),
        (changed(pretrained_cfg={}, architecture="hf-hub:a/b"), {"onnx": False}, "timm's own"),
        (changed(auto_map={"AutoModel": "own.Model"}), {"onnx": False, "trust": True}, "code of"),
        ({"config": {}}, {}, "model_type"),
        ({"config": [1]}, {}, "model_type"),
        ({"tokenizer_config": {"model_max_length": "long"}}, {}, "damaged"),
        ({"preprocessor_config": {"feature_extractor_type": "Wav2Vec2"}}, {}, "how Wav2Vec2"),
        ({"preprocessor_config": {"image_processor_type": "ViT"}}, {}, "takes input_ids"),
        ({"modules": modules("Pooling", "CNN")}, {}, "module 2, .*CNN, is not covered"),
        ({"modules": [{"type": "own.Transformer"}]}, {}, "own.Transformer, is not covered"),
        ({"modules": [{**modules()[0], "path": "../other"}]}, {}, "leads out"),
        ({"model.safetensors.index": {"weight_map": {"w": "w.bin"}}}, {"onnx": False}, "pickles"),
        ({}, {"onnx": False}, "trust=True"),
        ({"modules": modules("Pooling")}, {}, "no 1_Pooling/config.json"),
        ({"adapter_config": {"r": 2}}, {"trust": True}, "no adapter_model.safetensors"),
        ({}, {"onnx": "onnx/small.onnx"}, "no file onnx/small.onnx"),
        (changed(max_position_embeddings=8), {"max_length": 9}, "past the 8 tokens"),
        ({}, {"pair": True}, "pair does not apply"),
        ({}, {"pooling": "median"}, "pooling='median' is not known"),
        ({}, {"normalize": "no"}, "normalize"),
        ({}, {"colour": 1}, "no option colour"),
    ],
)
def test_what_is_not_covered_is_refused(encoder, files, options, message):
    (encoder / "pytorch_model.bin").write_bytes(b"never opened")
    os.utime(encoder / "pytorch_model.bin", (0, 0))
    with pytest.raises(bo.ModelError, match=f"Cannot load .*{message}"):
        bo.load(write(encoder, **files), **options)


def test_a_missing_or_damaged_file_is_named(encoder):
    (encoder / "tokenizer.json").unlink()
    with pytest.raises(bo.ModelError, match=r"neither a tokenizer\.json"):
        bo.load(encoder)
    (encoder / "config.json").write_text("{")
    with pytest.raises(bo.ModelError, match=r"config\.json is damaged"):
        bo.load(encoder)
