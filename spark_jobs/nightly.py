"""Score what is new in a Delta table, with reasons, unless it has drifted. Run it every night.

spark-submit spark_jobs/nightly.py models:/churn@champion s3a://lake/visits s3a://lake/scores \\
    --reference s3a://lake/training --partition-by day

The session needs Delta's settings, and MLflow its MLFLOW_TRACKING_URI. After a kill or a drift, run
the job again: each row is written once.
"""

from __future__ import annotations

import click
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

import bigops as bo

FEWEST_ROWS = 500  # A smaller batch looks drifted by chance.


def exists(spark: SparkSession, folder: str) -> bool:
    try:
        return bool(spark.read.text(folder).schema)
    except AnalysisException:
        return False


@click.command()
@click.argument("model")
@click.argument("source", metavar="INPUT")
@click.argument("target", metavar="OUTPUT")
@click.option("--reference", required=True, help="A Delta table of rows like the training rows.")
@click.option("--partition-by", multiple=True, help="A column that partitions OUTPUT.")
@click.option("--max-psi", default=0.25, show_default=True, help="Stop at a larger drift.")
@click.option("--batch-files", default=1000, show_default=True, help="Files in one commit.")
def nightly(
    model: str,
    source: str,
    target: str,
    reference: str,
    partition_by: tuple[str, ...],
    max_psi: float,
    batch_files: int,
) -> None:
    """Append MODEL's scores for the new rows of the Delta table INPUT to the Delta table OUTPUT."""
    spark = SparkSession.builder.getOrCreate()
    # The batches' numbers belong to this checkpoint, so it lives and goes with the table.
    checkpoint = f"{target}/_checkpoint"
    if exists(spark, f"{target}/_delta_log") and not exists(spark, checkpoint):
        raise click.ClickException(f"{target} has lost {checkpoint}. Score into a new table.")
    graph = bo.attributions(bo.load(model), top=3)
    features = [x.name for x in graph.inputs if not x.shape]

    def score(batch: DataFrame, number: int) -> None:
        if batch.count() >= FEWEST_ROWS:
            before = batch.sparkSession.read.format("delta").load(reference)
            report = bo.drift_report(before, batch, features)
            if (report.psi > max_psi).any():
                raise RuntimeError(f"The new rows have drifted:\n{report.to_string()}")
        # Delta skips a batch that it has already, as after a kill just before the checkpoint.
        writer = graph.transform(batch).write.options(txnAppId=source, txnVersion=number)
        writer.format("delta").partitionBy(*partition_by).mode("append").save(target)

    rows = spark.readStream.format("delta").option("maxFilesPerTrigger", batch_files).load(source)
    stream = rows.writeStream.option("checkpointLocation", checkpoint)
    stream.foreachBatch(score).trigger(availableNow=True).start().awaitTermination()


if __name__ == "__main__":
    nightly()
