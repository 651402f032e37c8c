"""An embedder after bo.quantize, beside the same graph in float32 and sentence-transformers.

    python benchmarks/quantized.py [--rows N] [--min-cosine 0.99]

The bound is measured on other texts than those that are timed. It prints what these reach.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from harness import report, seconds, session  # Sets the thread counts, so it comes first.

# isort: split
import numpy as np
from models import MINILM, WHOLE, reviews, sentence_transformer
from pyspark import cloudpickle
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql.types import ArrayType, FloatType

import bigops as bo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1600)
    parser.add_argument("--min-cosine", type=float, default=0.99)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args, spark = parser.parse_args(), session()
    cloudpickle.register_pickle_by_value(sys.modules["models"])  # The workers cannot import it.
    graph, rng = bo.load(f"hf://{MINILM}"), np.random.default_rng(args.seed)
    with tempfile.TemporaryDirectory() as sample, tempfile.TemporaryDirectory() as timed:
        quick = bo.quantize(
            graph, reviews(spark, Path(sample), rng, args.rows // 4), args.min_cosine
        )
        print(quick.report, flush=True)
        df = reviews(spark, Path(timed), rng, args.rows)
        peer = predict_batch_udf(
            sentence_transformer, return_type=ArrayType(FloatType()), batch_size=WHOLE
        )
        contenders = {
            "bigops": lambda: quick.transform(df, outputs={"embedding": "y"}),
            "bigops in float32": lambda: graph.transform(df, outputs={"embedding": "y"}),
            "sentence-transformers": lambda: df.withColumn("y", peer("text")),
        }
        ours, plain, theirs = (
            np.array([y for _, y in sorted(run().select("id", "y").collect())])
            for run in contenders.values()
        )
        np.testing.assert_allclose(plain, theirs, atol=1e-4)
        least = (ours * theirs).sum(axis=1).min()  # The vectors have length 1.
        assert 1 - least <= 2 * (1 - args.min_cosine), least
        rounds = [
            {who: seconds(run) for who, run in contenders.items()} for _ in range(args.repeats)
        ]
        times = {who: min(found[who] for found in rounds) for who in contenders}
        report(f"embedding in int8, {args.rows} rows, least cosine {least:.4f}", times)


if __name__ == "__main__":
    main()
