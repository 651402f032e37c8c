"""An imported XGBoost model on Spark, beside XGBoost's own transformer and ONNX Runtime in a UDF.

    python benchmarks/trees.py [--rows 1000000] [--trees 200] [--depth 6]

It needs xgboost and onnxmltools, which bigops does not depend on.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import SCAN, Contenders, as_block, as_lists, race, report, session
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import bigops as bo


def samples(rng: np.random.Generator, rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Features with a few missing, and a noisy target that no shallow tree fits."""
    x = rng.standard_normal((rows, features), dtype=np.float32)
    target = np.sin(x * np.roll(x, 1, axis=1)).sum(axis=1) + x[:, 0] + rng.standard_normal(rows)
    x[rng.random(x.shape) < 0.02] = np.nan
    return x, target


def contenders(spark: SparkSession, folder: Path, args: argparse.Namespace) -> Contenders:
    """A regressor, so that every contender sends one number for each row back to the JVM."""
    import onnxmltools
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from xgboost.spark import SparkXGBRegressor, SparkXGBRegressorModel

    rng, data, part = np.random.default_rng(args.seed), folder / "rows", args.rows // 4
    model = xgboost.XGBRegressor(n_estimators=args.trees, max_depth=args.depth, n_jobs=2)
    model.fit(*samples(rng, 30_000, args.features))
    types = [("x", FloatTensorType([None, args.features]))]
    exported = onnxmltools.convert_xgboost(model, initial_types=types).SerializeToString()
    (folder / "model.onnx").write_bytes(exported)
    data.mkdir()
    for i in range(4):
        x = as_lists(samples(rng, part, args.features)[0])
        table = pa.table({"id": np.arange(i * part, (i + 1) * part), "x": x})
        pq.write_table(table, data / f"{i}.parquet", use_dictionary=False)
    df, path = spark.read.parquet(str(data)), str(folder / "model.onnx")

    # This is the stage that the estimator's fit returns, around the model that was trained here.
    estimator = SparkXGBRegressor(features_col="x", prediction_col="y")
    native = estimator._copyValues(SparkXGBRegressorModel(model.set_params(n_jobs=1)))

    @F.arrow_udf("float")
    def by_runtime(x: pa.Array) -> pa.Array:
        (y,) = runtime_session(path).run(None, {"x": as_block(x)})
        return pa.array(y[:, 0])

    graph = bo.load(path)
    return {
        "XGBoost's transformer": lambda: native.transform(df),
        "ONNX Runtime in a UDF": lambda: df.withColumn("y", by_runtime("x")),
        "bigops": lambda: graph.transform(df).withColumn("y", F.col("variable")[0]),
        "bigops on the files": lambda: graph.transform_files(spark, data, ["id"]).withColumn(
            "y", F.col("variable")[0]
        ),
        SCAN: lambda: df.withColumn("y", F.col("x")[0]),
    }


def runtime_session(path: str) -> Any:
    """One for each worker. This script is pickled by value, so its own globals do not last."""
    import onnxruntime

    sessions = vars(onnxruntime).setdefault("benchmark_sessions", {})
    if path not in sessions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        sessions[path] = onnxruntime.InferenceSession(path, options)
    return sessions[path]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    defaults = {
        "rows": 1_000_000,
        "features": 30,
        "trees": 200,
        "depth": 6,
        "seed": 0,
        "repeats": 3,
    }
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report("trees", race(contenders(session(), Path(folder), args), args.repeats))


if __name__ == "__main__":
    main()
