"""Imported models beside ONNX Runtime on the same file, in memory and on Spark.

    python benchmarks/models.py [minilm] [resnet] [--where memory spark] [--scale 1.0]

The models come from the Hugging Face Hub, which needs huggingface_hub, and for ResNet also timm to
export it. Pass --minilm or --resnet with the path of an ONNX file to do without them.
"""

from __future__ import annotations

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import SCAN, Contenders, as_lists, race, report, session  # isort: skip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, FloatType

import bigops as bo

BATCH = 32  # The default of sentence-transformers.
IMAGE = (3, 224, 224)
IMAGE_BATCH = 8


def download_minilm(folder: Path) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def export_resnet(folder: Path) -> str:
    import timm
    import torch

    model, path = timm.create_model("resnet18.a1_in1k", pretrained=True), folder / "resnet.onnx"
    names = {"input_names": ["image"], "output_names": ["logits"]}
    axes = {"image": {0: "rows"}, "logits": {0: "rows"}}
    example = (torch.zeros(2, *IMAGE),)
    torch.onnx.export(model.eval(), example, path, dynamic_axes=axes, dynamo=False, **names)
    return str(path)


def runtime(path: str, threads: int = 1) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options)


def sentences(rng: np.random.Generator, count: int) -> list[np.ndarray]:
    """Random tokens. Lengths are log-normal, with a median of 20 and at most 128."""
    lengths = rng.lognormal(np.log(20), 0.5, count).astype(int).clip(4, 128)
    return [np.r_[101, rng.integers(1000, 30_000, length - 2), 102] for length in lengths]


def encode(model: Any, ids: np.ndarray) -> np.ndarray:
    """The mean of the tokens' states, where the token 0 is padding."""
    mask = (ids != 0).astype(np.int64)
    (states,) = model.run(
        None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    )
    weights = (mask / mask.sum(1, keepdims=True)).astype(np.float32)
    return (weights[:, None] @ states)[:, 0]


def padded(model: Any, rows: Any) -> np.ndarray:
    longest = max(map(len, rows))
    return encode(model, np.stack([np.pad(row, (0, longest - len(row))) for row in rows]))


def by_length(model: Any, rows: Any) -> np.ndarray:
    """The best way by hand: batches of sentences of one length."""
    groups, found = defaultdict(list), np.empty((len(rows), 384), np.float32)
    for i, row in enumerate(rows):
        groups[len(row)].append(i)
    for group in groups.values():
        for start in range(0, len(group), BATCH):
            some = group[start : start + BATCH]
            found[some] = encode(model, np.stack([rows[i] for i in some]))
    return found


def sentence_encoder(path: str) -> bo.Graph:
    ids = bo.Input("x", "int64", (None,))
    given = bo.T(input_ids=ids, attention_mask=bo.ones_like(ids), token_type_ids=bo.zeros_like(ids))
    return bo.Graph([ids], {"y": bo.mean(bo.import_onnx(path)(given), 0)})


def classifier(path: str) -> bo.Graph:
    image = bo.Input("x", "float32", IMAGE)
    return bo.Graph([image], {"y": bo.import_onnx(path)(image)})


def classify(model: Any, images: np.ndarray) -> np.ndarray:
    return model.run(None, {model.get_inputs()[0].name: images.astype(np.float32, copy=False)})[0]


def batched(fn: Callable[[Any, Any], np.ndarray], model: Any, rows: Any, size: int) -> np.ndarray:
    return np.concatenate([fn(model, rows[i : i + size]) for i in range(0, len(rows), size)])


def minilm_in_memory(path: str, rng: np.random.Generator, scale: float, threads: int) -> Contenders:
    rows, graph = sentences(rng, int(400 * scale)), sentence_encoder(path)
    model = runtime(path, threads)
    return {
        "ONNX Runtime, by length": lambda: by_length(model, rows),
        "ONNX Runtime, padded": lambda: batched(padded, model, rows, BATCH),
        "bigops": lambda: graph.run({"x": rows}, threads=threads)["y"],
    }


def resnet_in_memory(path: str, rng: np.random.Generator, scale: float, threads: int) -> Contenders:
    images = rng.standard_normal((int(64 * scale), *IMAGE), dtype=np.float32)
    graph, model = classifier(path), runtime(path, threads)
    return {
        "ONNX Runtime": lambda: batched(classify, model, images, IMAGE_BATCH),
        "bigops": lambda: graph.run({"x": images}, threads=threads)["y"],
    }


def stored(spark: SparkSession, folder: Path, parts: list[pa.Array]) -> DataFrame:
    folder.mkdir()
    for i, x in enumerate(parts):
        table = pa.table({"id": np.arange(len(x)) + i * len(x), "x": x})
        pq.write_table(table, folder / f"{i}.parquet", use_dictionary=False)
    return spark.read.parquet(str(folder))


def batch_udf(path: str, fn: Callable[[Any, Any], np.ndarray], size: int, **options: Any) -> Any:
    def make() -> Callable[[np.ndarray], np.ndarray]:
        model = runtime(path)
        return lambda rows: fn(model, rows)

    return predict_batch_udf(make, return_type=ArrayType(FloatType()), batch_size=size, **options)


def minilm_on_spark(
    path: str, rng: np.random.Generator, scale: float, spark: SparkSession, folder: Path
) -> Contenders:
    df = stored(spark, folder, [pa.array(sentences(rng, int(500 * scale))) for _ in range(2)])
    # predict_batch_udf takes no ragged arrays, so the tokens reach it as text.
    text = F.array_join(F.col("x").cast("array<string>"), " ")

    def udf(fn: Callable[[Any, Any], np.ndarray], size: int) -> Any:
        def parsing(model: Any, rows: np.ndarray) -> np.ndarray:
            return fn(model, [np.array(row.split(), np.int64) for row in rows])

        return batch_udf(path, parsing, size)(text)

    graph, with_padding, grouped = sentence_encoder(path), udf(padded, BATCH), udf(by_length, 4096)
    return {
        "predict_batch_udf, padded": lambda: df.withColumn("y", with_padding),
        "predict_batch_udf, by length": lambda: df.withColumn("y", grouped),
        "bigops": lambda: graph.transform(df),
        SCAN: lambda: df.withColumn("y", F.size("x")),
    }


def resnet_on_spark(
    path: str, rng: np.random.Generator, scale: float, spark: SparkSession, folder: Path
) -> Contenders:
    shape = (int(64 * scale), int(np.prod(IMAGE)))
    df = stored(spark, folder, [as_lists(rng.standard_normal(shape, np.float32)) for _ in range(2)])
    graph = classifier(path)
    udf = batch_udf(path, classify, IMAGE_BATCH, input_tensor_shapes=[list(IMAGE)])
    return {
        "predict_batch_udf": lambda: df.withColumn("y", udf("x")),
        "bigops": lambda: graph.transform(df),
        SCAN: lambda: df.withColumn("y", F.size("x")),
    }


MODELS = {
    "minilm": (download_minilm, minilm_in_memory, minilm_on_spark),
    "resnet": (export_resnet, resnet_in_memory, resnet_on_spark),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="minilm|resnet")
    places = ["memory", "spark"]
    parser.add_argument("--where", nargs="+", choices=places, default=places)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="in memory")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    for name in MODELS:
        parser.add_argument(f"--{name}", metavar="PATH", help="its ONNX file")
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(unknown)}")

    rng = np.random.default_rng(args.seed)
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models:
            fetch, in_memory, on_spark = MODELS[name]
            path = str(Path(getattr(args, name) or fetch(Path(scratch))).absolute())
            for threads in args.threads if "memory" in args.where else ():
                contenders = in_memory(path, rng, args.scale, threads)
                report(f"{name} in memory, threads={threads}", race(contenders, args.repeats))
            if "spark" in args.where:
                contenders = on_spark(path, rng, args.scale, session(), Path(scratch, name))
                report(f"{name} on Spark", race(contenders, args.repeats, every=7))


if __name__ == "__main__":
    main()
