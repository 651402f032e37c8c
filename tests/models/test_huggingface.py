"""Tiny models with random weights, beside transformers and sentence-transformers."""

import io
import json
import os
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers as tr
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules as st

import bigops as bo
from bigops.interop.huggingface import images
from bigops.interop.huggingface.images import pixel_values
from tests.models.samples import TEXTS, opened, picture, pictures

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] <s> </s> a good bad film and what of two . , ##s".split()
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "initializer_range": 0.3,
}


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-4, rtol=1e-4)


def text_model(folder, model, config, **settings):
    torch.manual_seed(0)
    sizes = {"vocab_size": len(WORDS), "max_position_embeddings": 40, **SMALL}
    model(config(**{**sizes, **settings})).save_pretrained(folder)
    vocabulary = {word: i for i, word in enumerate(WORDS)}
    tr.BertTokenizer(vocabulary, model_max_length=32).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return text_model(tmp_path_factory.mktemp("bert"), tr.BertModel, tr.BertConfig)


def check_embeddings(folder, **options):
    found = bo.load(folder, **options).run({"text": TEXTS})["embedding"]
    close(found, SentenceTransformer(str(folder)).encode(TEXTS))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_mode_with_a_prompt(bert, tmp_path, include_prompt):
    steps = [st.Transformer(bert), st.Pooling(16, st.Pooling.POOLING_MODES[::-1], include_prompt)]
    prompts = {"prompts": {"query": "what of "}, "default_prompt_name": "query"}
    SentenceTransformer(modules=steps, **prompts).save(str(tmp_path), create_model_card=False)
    check_embeddings(tmp_path)


def test_the_modules_after_pooling(bert, tmp_path):
    steps = [st.Transformer(bert, max_seq_length=6), st.Pooling(16), st.Dense(16, 8), st.Dropout()]
    steps += [st.Dense(8, 5, False, torch.nn.GELU(), use_residual=True), st.LayerNorm(5)]
    model = SentenceTransformer(modules=[*steps, st.Normalize()], truncate_dim=4)
    model.save(str(tmp_path), create_model_card=False)
    check_embeddings(tmp_path)


def test_an_older_folder_needs_trust_for_its_pickle_and_gets_a_tokenizer(bert, tmp_path):
    shutil.copy(f"{bert}/config.json", tmp_path)
    torch.save(tr.AutoModel.from_pretrained(bert).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    with pytest.raises(bo.ModelError, match="trust=True"):
        bo.load(tmp_path)
    check_embeddings(tmp_path, trust=True)


def test_the_tokenizers_settings_overrule_its_file(bert, tmp_path):
    shutil.copytree(bert, tmp_path, dirs_exist_ok=True)
    file = tmp_path / "tokenizer_config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "do_lower_case": False}))
    check_embeddings(tmp_path)


def test_weights_that_would_be_random_are_refused(bert, tmp_path):
    shutil.copytree(bert, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    config["architectures"] = ["BertForSequenceClassification"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(bo.ModelError, match=r"lacks 2 of the weights .* classifier"):
        bo.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(bo.ModelError, match="damaged"):
        bo.load(tmp_path)


@pytest.mark.parametrize(
    ("model", "config", "settings"),
    [
        (tr.MPNetForMaskedLM, tr.MPNetConfig, {}),
        (tr.XLMRobertaModel, tr.XLMRobertaConfig, {"type_vocab_size": 1}),
        (tr.T5EncoderModel, tr.T5Config, {"d_kv": 8, "d_ff": 24}),
    ],
    ids=["mpnet", "xlm-roberta", "t5"],
)
def test_other_encoders(tmp_path, model, config, settings):
    check_embeddings(text_model(tmp_path, model, config, **settings))


def test_a_lora_adapter_is_applied_to_the_base_that_it_names(bert, tmp_path):
    model = SentenceTransformer(bert)
    model.add_adapter(peft.LoraConfig(r=2, target_modules=["key"], init_lora_weights=False))
    model.save(str(tmp_path), create_model_card=False)
    check_embeddings(tmp_path)


def test_an_adapter_brings_its_own_head(bert, tmp_path):
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    model = peft.get_peft_model(tr.BertForSequenceClassification.from_pretrained(bert), settings)
    model.eval().save_pretrained(tmp_path)
    tensors = tr.AutoTokenizer.from_pretrained(bert)(TEXTS[0], return_tensors="pt")
    found = bo.load(tmp_path).run({"text": TEXTS[:1]}, "logits")["logits"]
    close(found, model(**tensors).logits.detach())


def test_a_classifier_reads_as_much_of_a_text_as_the_pipeline(tmp_path):
    folder = text_model(tmp_path, tr.BertForSequenceClassification, tr.BertConfig)
    classify, texts = tr.pipeline("text-classification", folder), ["a good film " * 12, TEXTS[-1]]
    answers = classify(texts[0]) + classify(texts[1], truncation=True)
    found = bo.load(folder).run({"text": texts})["probability"]
    close(found.max(1), [answer["score"] for answer in answers])


def test_a_cross_encoder(tmp_path):
    plain = text_model(
        tmp_path / "plain", tr.BertForSequenceClassification, tr.BertConfig, num_labels=1
    )
    model = CrossEncoder(plain, activation_fn=torch.nn.Tanh())
    model.save(str(tmp_path / "crossed"), create_model_card=False)
    first, second = [*TEXTS, TEXTS[-1]], [*TEXTS[::-1], TEXTS[-1][2:]]
    rows, pairs = {"text": first, "text_pair": second}, list(zip(first, second, strict=True))
    close(bo.load(tmp_path / "crossed").run(rows)["prediction"], model.predict(pairs))
    close(bo.load(plain, pair=True).run(rows)["prediction"], CrossEncoder(plain).predict(pairs))


PROCESSORS = """Beit Bit CLIP ConvNext DeiT EfficientNet Levit MobileNetV1 MobileNetV2 MobileViT
    PoolFormer Segformer Siglip ViT""".split()
OTHER_SETTINGS = {
    "size": 50,
    "crop_size": {"height": 45, "width": 64},
    "do_center_crop": True,
    "resample": 1,
    "image_mean": [0.1, 0.2, 0.3],
    "rescale_factor": 0.01,
}


@pytest.mark.parametrize("name", PROCESSORS)
@pytest.mark.parametrize("settings", [{}, OTHER_SETTINGS], ids=["defaults", "other"])
def test_pixels_match_each_image_processor(name, settings):
    content, files = bo.Input("content", "bytes"), pictures()
    given = {"image_processor_type": f"{name}ImageProcessor", **settings}
    graph = bo.Graph([content], {"pixels": pixel_values(content, given, {})})
    expected = getattr(tr, f"{name}ImageProcessorPil")(**settings)(opened(files))["pixel_values"]
    close(graph.run({"content": files})["pixels"], expected)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("CLIP", {"use_square_size": True}),
        ("CLIP", {"do_convert_rgb": False}),
        ("ViT", {"do_convert_rgb": True}),
        ("ViT", {"include_top": True, "do_flip_channel_order": True, "use_square_size": True}),
        ("Beit", {"do_reduce_labels": True}),
    ],
)
def test_rarer_settings_and_transparent_colours(name, settings):
    content, files = bo.Input("content", "bytes"), pictures()
    for mode in ("P", "L", "RGB"):
        image = Image.open(io.BytesIO(picture(9, 12))).convert(mode)
        image.save(file := io.BytesIO(), "PNG", transparency=image.getpixel((4, 4)))
        files.append(file.getvalue())
    given = {"image_processor_type": f"{name}ImageProcessor", **settings}
    graph = bo.Graph([content], {"pixels": pixel_values(content, given, {})})
    expected = getattr(tr, f"{name}ImageProcessorPil")(**settings)(opened(files))["pixel_values"]
    close(graph.run({"content": files})["pixels"], expected)


def test_an_export_that_differs_from_transformers_is_refused_and_not_kept(tmp_path, monkeypatch):
    config = tr.ViTConfig(image_size=8, patch_size=8, **SMALL)
    tr.ViTModel(config).save_pretrained(tmp_path)
    tr.ViTImageProcessorPil(size=8).save_pretrained(tmp_path)
    monkeypatch.setenv("BIGOPS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(images, "METHODS", images.METHODS[::-1])
    with pytest.raises(bo.ModelError, match="transformers' own answer"):
        bo.load(tmp_path)
    assert not list(tmp_path.rglob("*.onnx"))


def image_model(folder, model, processor):
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    with torch.no_grad():
        expected = model(**processor(opened(pictures()), return_tensors="pt"))
    graph = bo.load(folder)
    return graph.run({"content": pictures()}, [*graph.outputs, "embedding"]), expected


def test_vit_labels_and_the_embedding_behind_them(tmp_path):
    config = tr.ViTConfig(image_size=32, patch_size=8, id2label=dict(enumerate("abcde")), **SMALL)
    processor = tr.ViTImageProcessorPil(size=32)
    found, expected = image_model(
        tmp_path, model := tr.ViTForImageClassification(config), processor
    )
    pixels = processor(opened(pictures()), return_tensors="pt")
    close(found["embedding"], model.vit(**pixels).last_hidden_state[:, 0].detach())
    close(found["probability"], expected.logits.softmax(1))
    assert found["prediction"].tolist() == ["abcde"[i] for i in expected.logits.argmax(1)]


def test_dinov2_embeddings_at_another_size_than_it_was_trained_on(tmp_path):
    model = tr.Dinov2Model(tr.Dinov2Config(image_size=70, patch_size=14, **SMALL))
    found, expected = image_model(tmp_path, model, tr.BitImageProcessorPil(size=32, crop_size=28))
    close(found["embedding"], expected.pooler_output)


def test_without_a_trained_pooler_the_embedding_is_the_class_tokens(tmp_path):
    model = tr.ViTModel(tr.ViTConfig(image_size=16, patch_size=8, **SMALL), add_pooling_layer=False)
    found, expected = image_model(tmp_path, model, tr.ViTImageProcessorPil(size=16))
    close(found["embedding"], expected.last_hidden_state[:, 0])


def test_a_timm_classifier_with_its_own_crop_and_an_export_that_says_so(tmp_path, caplog):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    model = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    graph, files = bo.load(tmp_path), [*pictures(), *(picture(168, 169 + i) for i in range(4))]
    assert "exporting the model to" in caplog.text and os.environ["BIGOPS_CACHE_DIR"] in caplog.text
    found = graph.run({"content": files}, ["pixel_values", "embedding", *graph.outputs])
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    close(found["pixel_values"], pixels := torch.stack(list(map(prepare, opened(files)))))
    close(found["embedding"], model.forward_head(model.forward_features(pixels), True).detach())
    names = timm.data.ImageNetInfo().label_descriptions()
    assert found["prediction"].tolist() == [names[i] for i in model(pixels).argmax(1)]
    close(found["probability"], model(pixels).softmax(1).detach())
    caplog.clear()
    bo.load(tmp_path)
    assert "exporting" not in caplog.text
