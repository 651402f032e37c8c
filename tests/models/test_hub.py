"""Real models from the hub, beside transformers and sentence-transformers."""

import subprocess
import sys

import numpy as np
import pytest
import transformers
from sentence_transformers import SentenceTransformer

import bigops as bo
from tests.models.samples import TEXTS, opened, pictures

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESNET = "microsoft/resnet-50"


@pytest.fixture(scope="module")
def embeddings():
    return SentenceTransformer(MINILM).encode(TEXTS)


def test_minilm_on_spark(spark, embeddings):
    df = spark.createDataFrame([(text,) for text in [*TEXTS, None]], "text string").coalesce(1)
    *found, null = (row.embedding for row in bo.load(f"hf://{MINILM}").transform(df).collect())
    np.testing.assert_allclose(found, embeddings, atol=1e-5)
    assert null is None


def test_a_second_load_needs_neither_pytorch_nor_the_network(monkeypatch):
    expected = repr(bo.load(f"hf://{MINILM}"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = f"import sys, bigops; sys.modules['torch'] = None; print(bigops.load('hf://{MINILM}'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == expected


def test_a_folder_of_onnx_files(embeddings):
    graph = bo.load("hf://Xenova/all-MiniLM-L6-v2@main", normalize=True, max_length=256)
    np.testing.assert_allclose(graph.run({"text": TEXTS})["embedding"], embeddings, atol=1e-5)


def check_labels(graph, rows, ranked):
    found, labels = graph.run(rows), graph.metadata["probability"]["labels"]
    assert found["prediction"].tolist() == [best["label"] for best, *_ in ranked]
    expected = [[entry["score"] for entry in row] for row in ranked]
    np.testing.assert_allclose(np.sort(found["probability"])[:, :-3:-1], expected, atol=1e-4)
    assert [labels[i] for i in found["probability"].argmax(1)] == found["prediction"].tolist()


def test_distilbert_sentiment():
    ranked = transformers.pipeline("text-classification", SENTIMENT)(
        TEXTS, top_k=2, truncation=True
    )
    check_labels(bo.load(f"hf://{SENTIMENT}"), {"text": TEXTS}, ranked)


def test_resnet_labels():
    pillow = transformers.ConvNextImageProcessorPil.from_pretrained(RESNET)
    classify = transformers.pipeline("image-classification", RESNET, image_processor=pillow)
    ranked = classify(opened(pictures()), top_k=2)
    check_labels(bo.load(f"hf://{RESNET}"), {"content": pictures()}, ranked)


def test_another_task_and_a_malformed_name_are_refused():
    with pytest.raises(bo.ModelError, match="task of DetrForObjectDetection is not covered"):
        bo.load("hf://facebook/detr-resnet-50")
    with pytest.raises(bo.ModelError, match="hf://owner/name"):
        bo.load("hf://too/many/parts")
