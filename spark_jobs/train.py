"""Train a model on Parquet files, as a Spark application.

spark-submit spark_jobs/train.py MODEL INPUT OUTPUT
"""

from __future__ import annotations

from typing import Any

import click

import bigops as bo
from bigops.cli.errors import brief_errors
from bigops.cli.session import spark_session

LOSSES = ["cross_entropy", "binary_cross_entropy", "mse", "huber"]


@click.command()
@click.argument("model")
@click.argument("source", metavar="INPUT")
@click.argument("target", metavar="OUTPUT")
@click.option("--features", multiple=True, help="The column for each input. Default: its name.")
@click.option("--label", default="label", show_default=True)
@click.option("--output", help="The output that predicts, if the model has several.")
@click.option("--loss", type=click.Choice(LOSSES), default=LOSSES[0], show_default=True)
@click.option("--epochs", default=10, show_default=True)
@click.option("--batch-size", default=128, show_default=True)
@click.option("--learning-rate", default=0.001, show_default=True, help="Adam's.")
@click.option("--validation", help="Parquet files to measure the loss on after each epoch.")
@click.option("--patience", type=int, help="Stop after this many epochs without a lower loss.")
@click.option("--checkpoint", help="A path or URI, to resume from if the job is run again.")
@click.option("--train-constants", is_flag=True, help="Train an imported model's weights.")
@click.option("--verbose", is_flag=True, help="Show Spark's log and whole tracebacks.")
def train(
    model: str,
    source: str,
    target: str,
    features: tuple[str, ...],
    learning_rate: float,
    validation: str | None,
    train_constants: bool,
    verbose: bool,
    **options: Any,
) -> None:
    """Train MODEL on the Parquet files INPUT, and save the trained graph as OUTPUT."""
    with brief_errors(verbose), spark_session({}, verbose) as spark:
        trained = bo.fit(
            bo.load(model),
            spark.read.parquet(source),
            optimizer=bo.optim.Adam(learning_rate),
            inputs=features or None,
            validation=spark.read.parquet(validation) if validation else None,
            trainable=train_constants or None,
            **options,
        )
        trained.save(target)
    for epoch, values in enumerate(zip(*trained.history.values(), strict=True), 1):
        found = (f"{name} {value:.4g}" for name, value in zip(trained.history, values, strict=True))
        click.echo(f"epoch {epoch}: {', '.join(found)}")


if __name__ == "__main__":
    train()
