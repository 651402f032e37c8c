"""Train a recommender on raw columns, and save it as one file for `bigops run`.

spark-submit spark_jobs/recommender.py INPUT OUTPUT --user COLUMN --item COLUMN --label COLUMN
"""

from __future__ import annotations

from collections.abc import Sequence

import click
import numpy as np
from pyspark.sql import DataFrame

import bigops as bo
from bigops import nn
from bigops.cli.errors import brief_errors
from bigops.cli.session import spark_session


def recommender(
    df: DataFrame, keys: Sequence[str], numbers: Sequence[str], size: int, most_keys: int
) -> bo.Graph:
    """The chance of a click: a factorisation machine on the keys, plus a network on everything."""
    rng, kinds = np.random.default_rng(0), dict(df.select(*keys).dtypes)
    inputs = [bo.Input(key, "string" if kinds[key] == "string" else "int64") for key in keys]
    vectors, biases = [], []
    for key in inputs:
        rows = min(most_keys, df.select(key.name).distinct().count()) + 1
        # Keys that occur once share a row, and so it is trained for those that are never seen.
        number = bo.rows.encode(key, size=rows - 1, min_count=2)
        start = 0.05 * rng.standard_normal((rows, size), np.float32)
        vectors.append(nn.Embedding(rows, size, weight=start, name=key.name)(number))
        biases.append(bo.Parameter(np.zeros(rows, np.float32), name=f"{key.name}.bias")[number])
    pairs = [bo.sum(a * b) for i, a in enumerate(vectors) for b in vectors[:i]]
    measured = [bo.Input(name, "float32") for name in numbers]
    scaled = [bo.fill_null(bo.rows.standardize(value), 0)[None] for value in measured]
    features = bo.concat([*vectors, *scaled])
    width = size * len(vectors) + len(scaled)
    hidden = bo.relu(nn.Linear(width, 32, seed=0, name="hidden")(features))
    logit = sum([*biases, *pairs], nn.Linear(32, 1, seed=1, name="head")(hidden)[0])
    return bo.Graph([*inputs, *measured], {"score": bo.sigmoid(logit)})


@click.command()
@click.argument("source", metavar="INPUT")
@click.argument("target", metavar="OUTPUT")
@click.option("--user", default="user", show_default=True, help="A column of strings or integers.")
@click.option("--item", default="item", show_default=True, help="A column of strings or integers.")
@click.option("--category", multiple=True, help="A further column of strings or integers.")
@click.option("--number", multiple=True, help="A column of numbers.")
@click.option("--label", default="label", show_default=True, help="1 for a click, and else 0.")
@click.option("--size", default=16, show_default=True, help="Of each key's vector.")
@click.option("--most-keys", default=2_000_000, show_default=True, help="For each column.")
@click.option("--epochs", default=5, show_default=True, help="At most.")
@click.option("--batch-size", default=256, show_default=True)
@click.option("--learning-rate", default=0.01, show_default=True, help="Adam's.")
@click.option("--checkpoint", help="A path or URI, to resume from if the job is run again.")
@click.option("--verbose", is_flag=True, help="Show Spark's log and whole tracebacks.")
def train(
    source: str,
    target: str,
    user: str,
    item: str,
    category: tuple[str, ...],
    number: tuple[str, ...],
    label: str,
    size: int,
    most_keys: int,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    checkpoint: str | None,
    verbose: bool,
) -> None:
    """Train on the Parquet files INPUT, with a tenth held out, and save the model as OUTPUT."""
    with brief_errors(verbose), spark_session({}, verbose) as spark:
        rows, held_out = spark.read.parquet(source).randomSplit([0.9, 0.1], seed=0)
        trained = bo.fit(
            recommender(rows, [user, item, *category], number, size, most_keys),
            rows,
            "binary_cross_entropy",
            label,
            bo.optim.Adam(learning_rate),
            epochs,
            batch_size=batch_size,
            validation=held_out,
            metrics=["auc"],
            patience=1,
            checkpoint=checkpoint,
        )
        trained.save(target)  # With its vocabularies and scales.
    for epoch, auc in enumerate(trained.history["validation_auc"], 1):
        click.echo(f"epoch {epoch}: held-out AUC {auc:.4f}")


if __name__ == "__main__":
    train()
