"""Generated text on Spark, beside transformers' generate in predict_batch_udf.

    python benchmarks/generation.py [t5] [chat] [gpt2] [--scale 1.0]

It needs the extra `models`, and downloads the models. Both sides compute in float32, with one
thread for each of two tasks, and must write the same texts. The peer sorts a task's prompts by
length, and pads them in batches of 32. Most answers of t5 are one word, and those of gpt2 all run
to the limit, so the two are the best and the worst case for a loop that drops finished rows.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

from harness import race, report, session  # isort: skip

import numpy as np
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import SparkSession
from pyspark.sql.types import StringType

import bigops as bo

# The model, the rows, and the most new tokens.
WORKLOADS = {
    "t5": ("google/flan-t5-small", 128, 48),
    "chat": ("HuggingFaceTB/SmolLM2-135M-Instruct", 32, 24),
    "gpt2": ("distilbert/distilgpt2", 64, 24),
}
BATCH, WHOLE = 32, 10_000
CLAUSES = (
    ("The kettle", "My new bicycle", "This lamp", "The second order", "Our office printer"),
    ("arrived a week late", "works well", "broke on the first day", "looks like the picture"),
    ("and nobody answers the phone.", "but the price was fair.", "so I told all my friends."),
)
TASKS = ("{} Is the customer happy? Answer yes or no.", "Translate to French: {}")


def write_prompt(rng: np.random.Generator) -> str:
    sentences = (" ".join(map(rng.choice, CLAUSES)) for _ in range(rng.integers(1, 5)))
    return TASKS[rng.random() < 0.25].format(" ".join(sentences))


def open_peer(name: str, most: int) -> Callable[[np.ndarray], np.ndarray]:
    import torch
    import transformers as tr

    torch.set_num_threads(1)
    tr.logging.disable_progress_bar()
    tr.logging.set_verbosity_error()
    has_encoder = tr.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = tr.AutoModelForSeq2SeqLM if has_encoder else tr.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    side = "right" if has_encoder else "left"
    tokenizer = tr.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def answer(texts: list[str]) -> Any:
        options = {"padding": True, "return_tensors": "pt"}
        if tokenizer.chat_template:
            chats = [[{"role": "user", "content": text}] for text in texts]
            given = tokenizer.apply_chat_template(chats, add_generation_prompt=True, **options)
        else:
            given = tokenizer(texts, **options)
        ids = model.generate(**given, max_new_tokens=most, do_sample=False)
        new = ids if has_encoder else ids[:, given["input_ids"].shape[1] :]
        return tokenizer.batch_decode(new, skip_special_tokens=True)

    def predict(texts: np.ndarray) -> np.ndarray:
        order, answers = np.argsort(list(map(len, texts))), np.empty(len(texts), object)
        for start in range(0, len(texts), BATCH):
            rows = order[start : start + BATCH]
            answers[rows] = answer(texts[rows].tolist())
        return answers

    return predict


def run(spark: SparkSession, workload: str, scale: float, repeats: int) -> None:
    (name, rows, most), rng = WORKLOADS[workload], np.random.default_rng(0)
    texts = [write_prompt(rng) for _ in range(max(2, int(rows * scale)))]
    df = spark.createDataFrame(list(enumerate(texts)), "id long, text string").cache()
    graph = bo.load(f"hf://{name}", max_new_tokens=most)
    opener = partial(open_peer, name, most)
    peer = predict_batch_udf(opener, return_type=StringType(), batch_size=WHOLE)
    contenders = {
        "transformers": lambda: df.withColumn("y", peer("text")),
        "bigops": lambda: graph.transform(df).withColumnRenamed("generated", "y"),
    }
    report(f"{workload}, {len(texts)} prompts", race(contenders, repeats, every=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the rows.")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    spark = session()
    for workload in args.workloads:
        run(spark, workload, args.scale, args.repeats)


if __name__ == "__main__":
    main()
