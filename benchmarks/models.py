"""Pretrained models on Spark, from raw text and JPEG files, beside the usual ways to run them.

    python benchmarks/models.py [embedding] [sentiment] [images] [--scale 1.0]

It needs the extra `models`, and downloads the models. Every contender computes in float32, with
one thread for each of two tasks. The peers run in predict_batch_udf.
"""

from __future__ import annotations

import argparse
import io
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Contenders, race, report, session  # isort: skip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import hf_hub_download
from PIL import Image
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, FloatType

import bigops as bo

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESNET = "microsoft/resnet-50"
BATCH = 32  # Texts for one call of a model: the default of sentence-transformers.
IMAGE_BATCH = 8
WHOLE = 10_000  # A whole Arrow batch, which gives a peer the most rows to sort.

Predict = Callable[[np.ndarray], np.ndarray]


def reviews(spark: SparkSession, folder: Path, rng: np.random.Generator, count: int) -> DataFrame:
    """Random words. Their number is log-normal, with a median of 24."""
    lines = Path(hf_hub_download(MINILM, "vocab.txt")).read_text("utf-8").split()
    words = [word for word in lines[2000:12_000] if word.isalpha()]
    lengths = rng.lognormal(np.log(24), 0.7, count).astype(int).clip(1, 250)
    texts = [" ".join(rng.choice(words, length)) + "." for length in lengths]
    for part in range(2):
        table = pa.table({"id": np.arange(part, count, 2), "text": texts[part::2]})
        pq.write_table(table, folder / f"{part}.parquet")
    return spark.read.parquet(str(folder))


def photos(spark: SparkSession, folder: Path, rng: np.random.Generator, count: int) -> DataFrame:
    """JPEG files of smooth noise, from 300 to 900 pixels on each side."""
    for i in range(count):
        noise = Image.fromarray(rng.integers(0, 256, (60, 60, 3), np.uint8))
        noise.resize(rng.integers(300, 900, 2).tolist()).save(folder / f"{i}.jpg", quality=90)
    files = spark.read.format("binaryFile").load(str(folder))
    return files.withColumn("id", F.regexp_extract("path", r"(\d+)\.jpg$", 1).cast("long"))


def exported(folder: Path, name: str, opener: str, example: dict[str, np.ndarray]) -> str:
    """The model as PyTorch's exporter writes it, kept in `folder`."""
    path = folder / f"{name.partition('/')[2]}.onnx"
    if not path.exists():
        import torch
        import transformers

        from bigops.interop.pytorch import by_argument, export_module

        model, free = getattr(transformers, opener).from_pretrained(name), torch.export.Dim.DYNAMIC
        rows = {key: torch.tensor(a[[0, -1]]) for key, a in by_argument(model, example).items()}
        rows = {key: x.float() if x.is_floating_point() else x for key, x in rows.items()}
        sizes = {key: {0: free, 1: free} if x.ndim == 2 else {0: free} for key, x in rows.items()}
        with torch.no_grad():
            names = {"input_names": list(rows), "output_names": list(model(**rows))}
            export_module(model, path, kwargs=rows, dynamic_shapes=sizes, **names)
    return str(path)


def runtime(path: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def unit_mean(states: np.ndarray, mask: np.ndarray) -> np.ndarray:
    total = (mask[:, None].astype(np.float32) @ states)[:, 0]
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def sorted_by_length(path: str, most: int, finish: Callable[..., np.ndarray]) -> Predict:
    """ONNX Runtime on batches of texts with nearly the same number of tokens."""
    from tokenizers import Tokenizer

    # Both text models have this vocabulary.
    model, tokenizer = runtime(path), Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(most)

    def predict(texts: np.ndarray) -> np.ndarray:
        rows = [tokenizer.encode(text).ids for text in texts]
        order, parts = np.argsort([len(row) for row in rows]), []
        for some in np.split(order, range(BATCH, len(rows), BATCH)):
            width = len(rows[some[-1]])
            ids = np.array([rows[i] + [0] * (width - len(rows[i])) for i in some])
            fed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
            found = model.run(None, {given.name: fed[given.name] for given in model.get_inputs()})
            parts.append(finish(found[0], ids > 0))
        return np.concatenate(parts)[np.argsort(order)]

    return predict


def sentence_transformer() -> Predict:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM)
    return lambda texts: model.encode(texts.tolist(), batch_size=BATCH)


def text_pipeline() -> Predict:
    from transformers import pipeline

    classify = pipeline("text-classification", SENTIMENT, top_k=None)

    def predict(texts: np.ndarray) -> np.ndarray:
        rows = classify(texts.tolist(), batch_size=BATCH, truncation=True)
        return np.array([[e["score"] for e in sorted(r, key=lambda e: e["label"])] for r in rows])

    return predict


def image_model() -> Predict:
    import torch
    from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil

    model = AutoModelForImageClassification.from_pretrained(RESNET)
    processor = ConvNextImageProcessorPil.from_pretrained(RESNET)

    @torch.inference_mode()
    def predict(files: np.ndarray) -> np.ndarray:
        images = [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
        return model(**processor(images, return_tensors="pt")).logits.softmax(1).numpy()

    return predict


def image_runtime(path: str) -> Predict:
    model = runtime(path)
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]) * 255

    def pixels(file: bytes) -> np.ndarray:
        image = Image.open(io.BytesIO(file))
        width, height = (256 * side // min(image.size) for side in image.size)
        resized = np.asarray(image.resize((width, height), Image.BICUBIC))
        return resized[(height - 224) // 2 :, (width - 224) // 2 :][:224, :224]

    def predict(files: np.ndarray) -> np.ndarray:
        batch = (np.stack([pixels(file) for file in files]) - mean) / deviation
        return softmax(model.run(None, {"pixel_values": batch.transpose(0, 3, 1, 2)})[0])

    return predict


Peers = dict[str, tuple[Callable[[], Predict], int]]  # With the rows that each gets at once.


def embedding_peers(folder: Path) -> Peers:
    path = hf_hub_download(MINILM_ONNX, "onnx/model.onnx")
    return {
        "sentence-transformers, 32 rows a call": (sentence_transformer, BATCH),
        "sentence-transformers, all rows a call": (sentence_transformer, WHOLE),
        "ONNX Runtime, sorted": (lambda: sorted_by_length(path, 256, unit_mean), WHOLE),
    }


def sentiment_peers(folder: Path) -> Peers:
    example = dict.fromkeys(("input_ids", "attention_mask"), np.ones((2, 5), np.int64))
    path = exported(folder, SENTIMENT, "AutoModelForSequenceClassification", example)

    def finish(logits: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return softmax(logits)

    return {
        "transformers": (text_pipeline, WHOLE),
        "ONNX Runtime, sorted": (lambda: sorted_by_length(path, 512, finish), WHOLE),
    }


def image_peers(folder: Path) -> Peers:
    example = {"pixel_values": np.zeros((2, 3, 224, 224), np.float32)}
    path = exported(folder, RESNET, "AutoModelForImageClassification", example)
    return {
        "transformers": (image_model, IMAGE_BATCH),
        "ONNX Runtime": (lambda: image_runtime(path), IMAGE_BATCH),
    }


@dataclass(frozen=True)
class Workload:
    model: str
    output: str
    data: Callable[..., DataFrame]
    rows: int
    peers: Callable[[Path], Peers]

    def contenders(self, df: DataFrame, exports: Path) -> Contenders:
        graph, floats = bo.load(f"hf://{self.model}"), ArrayType(FloatType())
        found = {"bigops": lambda: graph.transform(df, outputs={self.output: "y"})}
        for name, (make, size) in self.peers(exports).items():
            column = predict_batch_udf(make, return_type=floats, batch_size=size)(
                graph.inputs[0].name
            )
            found[name] = lambda column=column: df.withColumn("y", column)
        return found


WORKLOADS = {
    "embedding": Workload(MINILM, "embedding", reviews, 1200, embedding_peers),
    "sentiment": Workload(SENTIMENT, "probability", reviews, 400, sentiment_peers),
    "images": Workload(RESNET, "probability", photos, 80, image_peers),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), metavar="|".join(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--exports", type=Path, help="a folder that keeps the peers' ONNX files")
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")

    spark, rng = session(), np.random.default_rng(args.seed)
    for name in args.names:
        workload = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as rows, tempfile.TemporaryDirectory() as exports:
            count = int(workload.rows * args.scale)
            df = workload.data(spark, Path(rows), rng, count)
            contenders = workload.contenders(df, args.exports or Path(exports))
            report(f"{name}, {count} rows", race(contenders, args.repeats, every=13))


if __name__ == "__main__":
    main()
