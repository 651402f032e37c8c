"""``bigops demo``: train, explain, score and time a cascade."""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Final

import click
import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import bigops as bo
from bigops.cli import digits
from bigops.cli.digits import GAMMA, WHITE
from bigops.core.types import Array
from bigops.explain.steps import Step

_ITERATIONS: Final = 12
_ROUNDS: Final = 2


def demonstrate(spark: SparkSession, timed_rows: int) -> bo.Graph:
    train, validation, test = digits.splits()
    _print_heading(f"Data: {digits.CREDIT}")
    click.echo(
        f"{len(train):,} rows to train on, {len(validation)} to choose a threshold on, "
        f"and {len(test)} held out."
    )

    _print_heading("Training on Spark: a linear model, a kernel model, and a cascade of the two")
    centres, rows = train[:, :-1], digits.as_frame(spark, train).coalesce(1)
    linear, kernel = (
        bo.fit(model, rows, "cross_entropy", "label", bo.optim.LBFGS(), _ITERATIONS, l2=l2)
        for model, l2 in ((digits.linear_model(), 1e-3), (digits.kernel_model(centres), 1e-5))
    )
    cascade = bo.cascade(
        linear, kernel, digits.as_frame(spark, validation), max_accuracy_drop=0.005
    )
    graph = digits.with_rescaling(cascade)
    click.echo(f"The linear model answers where its confidence is {cascade.threshold:.3f} or more.")

    held_out = digits.as_frame(spark, test)
    _print_heading("Plan")
    click.echo(graph.explain(held_out))

    _print_heading("Held-out rows")
    drifted = held_out.withColumn("pixels", F.transform("pixels", lambda p: p * (255 / WHITE)))
    for name, model, df in (
        ("linear model alone", linear, held_out),
        ("kernel model alone", kernel, held_out),
        ("cascade", graph, held_out),
        ("cascade, pixels from 0 to 255", graph, drifted),
    ):
        right = (F.col("digit") == F.col("label")).cast("int")
        click.echo(f"Accuracy, {name}: {model.transform(df).agg(F.avg(right)).collect()[0][0]:.1%}")
    sure, unsure = _branches(graph.profile(held_out).whole)
    click.echo(f"Rows on each branch: linear {sure:.1%}, kernel {unsure:.1%}")

    _print_heading(f"Time for {timed_rows:,} repeated rows from Parquet, best of {_ROUNDS}")
    plain = _with_pandas_udfs(linear, kernel, centres, cascade.threshold)
    with tempfile.TemporaryDirectory() as folder:
        repeated = spark.range(timed_rows).withColumn("image", F.col("id") % len(test))
        images = F.broadcast(held_out.select(F.col("id").alias("image"), "pixels"))
        repeated.join(images, "image").write.parquet(path := str(Path(folder, "digits")))
        df = spark.read.parquet(path)
        _race(
            {
                "pandas UDFs under when": lambda: plain(df),
                "bigops transform": lambda: graph.transform(df),
            }
        )
    return graph


def _print_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _branches(profile: Step) -> list[float]:
    """The share of the rows on each side of the per-row If."""
    # If the plan splits the If between two stages, the first sees all the rows.
    branching = next(step for step in profile.walk() if step.label == "if")
    return [(side.rows or 0) / (profile.rows or 1) for side in branching.steps]


def _race(contenders: Mapping[str, Callable[[], DataFrame]]) -> None:
    """Print each one's best time to plan, score and count the digits of each image."""
    seconds: dict[str, float] = {}
    answers: list[set[Any]] = []
    for _ in range(_ROUNDS):
        for name, scored in contenders.items():
            start = time.perf_counter()
            answers.append(set(scored().groupBy("image", "digit").count().collect()))
            seconds[name] = min(seconds.get(name, np.inf), time.perf_counter() - start)
    (peer, usual), *others = seconds.items()
    click.echo(f"{peer}: {usual:.2f} s")
    for name, time_taken in others:
        click.echo(f"{name}: {time_taken:.2f} s ({usual / time_taken:.1f} times as fast)")
    if any(found != answers[0] for found in answers):
        raise bo.BigOpsError("They did not all give the same digits, so the times mean nothing.")
    click.echo("All gave the same digit for every row.")


def _with_pandas_udfs(
    linear: bo.Graph, kernel: bo.Graph, centres: Array, threshold: float
) -> Callable[[DataFrame], DataFrame]:
    """The same job without bigops. Spark runs a UDF under `when` on every row."""
    pandas_udf: Any = F.pandas_udf  # Its stubs know only the form without type hints.
    row = {"pixels": centres[:1]}
    weights, bias = (found[0] for found in linear.run(row, ["weights", "bias"]).values())
    kernel_weights, norms = kernel.run(row, "weights")["weights"][0], (centres**2).sum(axis=1)

    def quick(pixels: pd.Series) -> pd.Series:
        """The linear model's digit, or -1 where it is unsure."""
        logits = (np.stack(pixels.tolist()) - WHITE / 2) @ weights + bias
        confidence = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        return pd.Series(np.where(confidence >= threshold, logits.argmax(axis=1), -1))

    def careful(pixels: pd.Series) -> pd.Series:
        x = np.stack(pixels.tolist())
        distances = (x * x).sum(axis=1, keepdims=True) - 2 * (x @ centres.T) + norms
        return pd.Series((np.exp(-GAMMA * distances) @ kernel_weights).argmax(axis=1))

    def score_by_hand(df: DataFrame) -> DataFrame:
        pixels, peak = F.col("pixels"), df.agg(F.max(F.array_max("pixels"))).collect()[0][0]
        if not 0.75 * WHITE <= peak <= 1.25 * WHITE:
            pixels = F.transform(pixels, lambda p: (p * (WHITE / peak)).cast("float"))
        first, second = (pandas_udf(udf, "long")(pixels) for udf in (quick, careful))
        return df.withColumn("digit", F.when(first >= 0, first).otherwise(second))

    return score_by_hand
