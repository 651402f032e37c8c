"""Metrics by key beside scikit-learn in ``applyInPandas``, and a drift report beside pandas.

python benchmarks/monitoring.py [ROWS]
"""

from __future__ import annotations

import sys
import tempfile

import numpy as np
import pandas as pd
from harness import race, report, session
from pyspark.sql import DataFrame
from sklearn import metrics

import bigops as bo

FEATURES = [f"x{i}" for i in range(10)]
WORKLOADS = {
    "errors": {"rmse": metrics.root_mean_squared_error, "r2": metrics.r2_score},
    "classes": {
        "auc": metrics.roc_auc_score,
        "log_loss": lambda y, p: metrics.log_loss(y, p, labels=[0, 1]),
        "f1": lambda y, p: metrics.f1_score(y, p > 0.5),
    },
}


def in_order(table: DataFrame) -> np.ndarray:
    return np.array(sorted(table.collect()), float)


def race_metrics(df: DataFrame, oracles: dict) -> dict[str, float]:
    def measure(rows: pd.DataFrame) -> pd.DataFrame:
        found = {name: oracle(rows.label, rows.p) for name, oracle in oracles.items()}
        return pd.DataFrame([{"key": rows.key.iloc[0], **found}])

    schema = ", ".join(["key long", *(f"{name} double" for name in oracles)])
    grouped = df.select("key", "p", "label").groupBy("key")
    contenders = {
        "bigops": lambda: in_order(bo.metrics(df, "p", "label", list(oracles), by="key")),
        "applyInPandas": lambda: in_order(grouped.applyInPandas(measure, schema)),
    }
    return race(contenders, repeats=1, tolerance=1e-6)


def psi_in_pandas(reference: DataFrame, df: DataFrame) -> list[float]:
    tables, found = [table.select(FEATURES).toPandas() for table in (reference, df)], []
    for name in FEATURES:
        cuts = np.quantile(tables[0][name], np.arange(1, 10) / 10)
        before, now = (
            np.bincount(np.digitize(t[name], cuts), minlength=10) / len(t) for t in tables
        )
        found.append(np.sum((now - before) * np.log(now / before)))
    return found


def main(rows: int) -> None:
    spark = session(**{"spark.sql.execution.arrow.pyspark.enabled": "true"})
    columns = ["id", "rand(0) AS p", *(f"randn({i}) + id / {rows} AS x{i}" for i in range(10))]
    with tempfile.TemporaryDirectory() as folder:
        table = spark.range(rows).selectExpr(*columns).selectExpr("*", "int(rand(99) < p) AS label")
        table.write.parquet(f"{folder}/rows")
        df = spark.read.parquet(f"{folder}/rows")
        for keys in (1, max(2, rows // 2000)):
            keyed = df.withColumn("key", df.id % keys)
            for name, oracles in WORKLOADS.items():
                report(f"{name}, {keys:,} keys", race_metrics(keyed, oracles))
        halves = df.where(df.id < rows / 2), df.where(df.id >= rows / 2)
        contenders = {
            "bigops": lambda: bo.drift_report(*halves, FEATURES).psi,
            "toPandas": lambda: psi_in_pandas(*halves),
        }
        report("drift of 10 columns", race(contenders, repeats=1))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000)
