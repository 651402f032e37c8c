"""Named entities on Spark, beside transformers' pipeline in an iterator UDF.

    python benchmarks/entities.py [--rows 96]

It needs the extra `models`, and downloads the model. Each of two tasks has one thread. The pipeline
pads a batch to its longest text, so it also runs on texts sorted by length.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from harness import race, report, session  # isort: skip

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import bigops as bo

MODEL = "dslim/bert-base-NER"
SCHEMA = "array<struct<label: string, start: int, end: int>>"
NAMES = (
    ["Ingrid Dahl", "José Ortega", "Mei Lin", "Samuel Adeyemi"],
    ["Nokia", "the United Nations", "Lufthansa", "Harvard University"],
    ["Zürich", "Buenos Aires", "Ghana", "New Zealand"],
)
SENTENCES = [
    "{0} will speak for {1} at the autumn fair.",
    "Two crates were held at the border of {2} for a week.",
    "{1} has opened an office in {2}, which {0} is to run.",
    "It rained all day, and few of the guests stayed for dinner.",
]


def document(rng: np.random.Generator) -> str:
    """The number of sentences is log-normal, with a median of 2. All fit one window."""
    chosen = rng.choice(SENTENCES, int(np.clip(rng.lognormal(1, 0.9), 1, 25)))
    return " ".join(sentence.format(*map(rng.choice, NAMES)) for sentence in chosen)


def with_pipeline(df: DataFrame, batch_size: int, by_length: bool) -> DataFrame:
    def tag(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        import transformers

        kept = vars(sys)  # It outlives the task, as this closure does not.
        if "tagger" not in kept:
            kept["tagger"] = transformers.pipeline("ner", MODEL, aggregation_strategy="simple")
        for texts in batches:
            ordered = texts.sort_values(key=lambda t: t.str.len()) if by_length else texts
            found: Any = kept["tagger"](ordered.tolist(), batch_size=batch_size)
            rows = [
                [{"label": e["entity_group"], "start": e["start"], "end": e["end"]} for e in row]
                for row in found
            ]
            yield pd.Series(rows, ordered.index).loc[texts.index]

    return df.withColumn("y", F.to_json(F.pandas_udf(tag, SCHEMA)("text")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    spark = session(**{"spark.executorEnv.OMP_NUM_THREADS": "1"})
    rng, graph = np.random.default_rng(args.seed), bo.load(f"hf://{MODEL}")
    df = spark.createDataFrame(
        [(i, document(rng)) for i in range(args.rows)], "id long, text string"
    )
    spans = F.to_json(F.transform("entities", lambda e: e.dropFields("text", "score")))
    contenders = {
        "bigops": lambda: graph.transform(df).withColumn("y", spans),
        "transformers, batches of 32": lambda: with_pipeline(df, 32, by_length=False),
        "transformers, sorted batches of 4": lambda: with_pipeline(df, 4, by_length=True),
    }
    report(f"entities, {args.rows} rows", race(contenders, args.repeats, every=1))


if __name__ == "__main__":
    main()
