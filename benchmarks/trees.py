"""Imported tree models beside the other ways to score and to explain them.

    python benchmarks/trees.py [spark] [memory] [shap] [--models xgboost ...] [--scale 0.01]

spark: on Parquet joined to a small table, beside a pandas UDF, MLflow's spark_udf, and the model's
    own Spark ML stage if it has one. It needs mlflow-skinny.
memory: on one thread, beside the library and TL2cgen. It needs tl2cgen and gcc.
shap: on one thread, beside the library's own contributions.

The model `own` is a pipeline with a class of this script's before XGBoost.
All are regressors, so that every contender gives one number for each row.
"""

from __future__ import annotations

import argparse
import copy
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

# First, since it sets the environment.
from harness import SCAN, Contenders, joined, race, report, session

# isort: split
import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline

import bigops as bo

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

NUMBERS = [f"x{i}" for i in range(30)]
CATEGORIES = {f"c{size}": [f"kind {i}" for i in range(size)] for size in (4, 12, 50, 200)}


def table(seed: int, rows: int, model: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Features with a few missing, and a noisy target that no shallow tree fits."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, len(NUMBERS)), dtype=np.float32)
    target = np.sin(x * np.roll(x, 1, axis=1)).sum(axis=1) + x[:, 0] + rng.standard_normal(rows)
    if model != "sparkml":  # Its trees take no missing value.
        x[rng.random(x.shape) < 0.03] = np.nan
    frame = pd.DataFrame(x, columns=NUMBERS)
    for name, kinds in CATEGORIES.items() if model == "lightgbm" else ():
        codes = rng.integers(len(kinds), size=rows)
        frame[name], target = pd.Categorical.from_codes(codes, kinds), target + np.sin(codes)
    return frame, target


class Ratios(TransformerMixin, BaseEstimator):
    """A step of a team's own, which bigops has no rule for."""

    def fit(self, x: pd.DataFrame, y: Any = None) -> Ratios:
        self.feature_names_in_, self.typical_ = np.array(x.columns), x["x0"].median()
        return self

    def transform(self, x: pd.DataFrame) -> pd.DataFrame:
        return x.assign(ratio=x["x1"] / (1 + x["x2"].abs()), high=x["x0"] > self.typical_)


def fitted(model: str, seed: int, scale: float, spark: SparkSession | None = None) -> Any:
    """Below a scale of 0.1 the model shrinks too."""
    share = min(1, 10 * scale)
    x, y = table(seed, max(500, int(30_000 * share)), model)
    trees = max(2, int(200 * share))
    if model == "xgboost":
        from xgboost import XGBRegressor

        return XGBRegressor(n_estimators=trees, max_depth=6).fit(x, y).set_params(n_jobs=1)
    if model == "own":
        from xgboost import XGBRegressor

        pipeline = make_pipeline(Ratios(), XGBRegressor(n_estimators=trees, max_depth=6))
        return pipeline.fit(x, y).set_params(xgbregressor__n_jobs=1)
    if model == "lightgbm":
        from lightgbm import LGBMRegressor

        booster = LGBMRegressor(n_estimators=trees, num_leaves=63, verbose=-1)
        return booster.fit(x, y).set_params(n_jobs=1)
    if model == "forest":
        from sklearn.ensemble import RandomForestRegressor

        forest = RandomForestRegressor(trees // 2, max_depth=20, max_features="sqrt", n_jobs=-1)
        return forest.set_params(random_state=seed).fit(x, y).set_params(n_jobs=1)
    from pyspark.ml import Pipeline, feature, regression

    assert spark
    gather = feature.VectorAssembler(inputCols=NUMBERS, outputCol="features")
    forest = regression.RandomForestRegressor(numTrees=trees // 2, maxDepth=10, seed=seed)
    return Pipeline(stages=[gather, forest]).fit(spark.createDataFrame(x.assign(label=y)))


def stored(spark: SparkSession, folder: Path, model: str, seed: int, rows: int) -> DataFrame:
    (data := folder / "rows").mkdir()
    for i, ids in enumerate(np.array_split(np.arange(rows), 4)):
        part = table(seed + 1 + i, len(ids), model)[0].assign(id=ids)
        part.to_parquet(data / f"{i}.parquet", index=False)
    return joined(spark.read.parquet(str(data)))


def on_spark(spark: SparkSession, folder: Path, name: str, seed: int, scale: float) -> Contenders:
    model = fitted(name, seed, scale, spark)
    df = stored(spark, folder, name, seed, int(1_000_000 * scale))
    graph, columns = bo.import_model(model), [c for c in df.columns if c not in ("id", "shop")]
    ours = {
        "bigops": lambda: graph.transform(df, outputs={"prediction": "y"}),
        SCAN: lambda: df.withColumn("y", F.hash(*columns)),
    }
    if name == "sparkml":
        return {
            "Spark ML": lambda: model.transform(df).withColumnRenamed("prediction", "y"),
            **ours,
        }
    shipped = spark.sparkContext.broadcast(model if name != "own" else None)
    inline = model if name == "own" else None  # A broadcast cannot carry a class of the script.
    kinds = {column: pd.CategoricalDtype(CATEGORIES[column]) for column in columns[len(NUMBERS) :]}

    def predict(batches: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        opened = shipped.value if inline is None else inline
        for batch in batches:
            yield pd.Series(opened.predict(batch.astype(kinds)))

    by_hand, by_mlflow = F.pandas_udf(predict, "double"), mlflow_udf(spark, folder, model, kinds)
    peers = {
        "pandas UDF": lambda: df.withColumn("y", by_hand(F.struct(*columns))),
        "MLflow": lambda: df.withColumn("y", by_mlflow(F.struct(*columns))),
    }
    if name == "xgboost":
        from xgboost.spark import SparkXGBRegressor, SparkXGBRegressorModel

        # This is the stage that the estimator's fit returns, around the model that was fitted here.
        estimator = SparkXGBRegressor(features_col="features", prediction_col="y")
        stage = estimator._copyValues(SparkXGBRegressorModel(unnamed := copy.deepcopy(model)))
        unnamed.get_booster().feature_names = None
        cells = F.array(*(F.coalesce(column, F.lit(np.nan).cast("float")) for column in columns))
        peers["Spark ML"] = lambda: stage.transform(df.withColumn("features", cells))
    return {**peers, **ours}


def mlflow_udf(spark: SparkSession, folder: Path, model: Any, kinds: dict[str, Any]) -> Any:
    """Through a function, since MLflow's flavours do not turn strings back into categories."""
    import mlflow.pyfunc

    def predict(model_input: Any) -> Any:
        return model.predict(model_input.astype(kinds))

    mlflow.set_tracking_uri((folder / "runs").as_uri())
    mlflow.pyfunc.save_model(path := str(folder / "m"), python_model=predict, pip_requirements=[])
    return mlflow.pyfunc.spark_udf(spark, path, "double", env_manager="local")


def by_column(x: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: np.asarray(column) for name, column in x.items()}


def in_memory(folder: Path, name: str, seed: int, scale: float) -> Contenders:
    import tl2cgen
    import treelite

    model, x = fitted(name, seed, scale), table(seed + 1, int(200_000 * scale), name)[0]
    graph, columns = bo.import_model(model), by_column(x)
    trees = {
        "xgboost": lambda: treelite.frontend.from_xgboost(model.get_booster()),
        "lightgbm": lambda: treelite.frontend.from_lightgbm(model.booster_),
        "forest": lambda: treelite.sklearn.import_model(model),
    }[name]()
    tl2cgen.export_lib(trees, "gcc", library := folder / "trees.so", {"parallel_comp": 16})
    compiled = tl2cgen.Predictor(library, nthread=1)
    # TL2cgen gets a matrix of codes, ready made. The others start from the columns.
    codes = x.assign(**{column: x[column].cat.codes for column in CATEGORIES if column in x})
    matrix = tl2cgen.DMatrix(np.ascontiguousarray(codes, compiled.threshold_type))
    return {
        "its library": lambda: model.predict(x),
        "TL2cgen": lambda: compiled.predict(matrix).reshape(-1),
        "bigops": lambda: graph.run(columns, threads=1)["prediction"],
    }


def shap(folder: Path, name: str, seed: int, scale: float) -> Contenders:
    import xgboost

    model, x = fitted(name, seed, scale), table(seed + 1, int(2_000 * scale), name)[0]
    graph, columns = bo.attributions(bo.import_model(model)).select("contributions"), by_column(x)
    own: dict[str, Callable[[], Any]] = {
        "xgboost": lambda: model.get_booster().predict(xgboost.DMatrix(x), pred_contribs=True),
        "lightgbm": lambda: model.predict(x, pred_contrib=True),
    }

    def ours() -> Any:
        return graph.run(columns, threads=1)["contributions"]

    start = time.perf_counter()
    ours()
    print(f"shap {name}: bigops' first call, {time.perf_counter() - start:.2f} s")
    return {"its library": own[name], "bigops": ours}


MODELS = {
    "spark": ("xgboost", "lightgbm", "forest", "sparkml", "own"),
    "memory": ("xgboost", "lightgbm", "forest"),
    "shap": ("xgboost", "lightgbm"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("races", nargs="*", default=list(MODELS))
    parser.add_argument("--models", nargs="+", choices=MODELS["spark"], default=MODELS["spark"])
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    races: dict[str, Callable[..., Contenders]] = {
        "spark": lambda *given: on_spark(session(), *given),
        "memory": in_memory,
        "shap": shap,
    }
    for kind in args.races:
        for name in (name for name in MODELS[kind] if name in args.models):
            with tempfile.TemporaryDirectory() as folder:
                contenders = races[kind](Path(folder), name, args.seed, args.scale)
                report(f"{kind} {name}", race(contenders, args.repeats))


if __name__ == "__main__":
    main()
