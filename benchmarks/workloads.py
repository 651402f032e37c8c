"""The suite's workloads: each as users write it today, as an expert would, and in bigops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from harness import SCAN, Contenders, as_block, as_lists, joined
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as st

import bigops as bo

PANDAS, BATCH, HAND, OURS = "pandas UDF", "predict_batch_udf", "hand-tuned", "bigops"
Model = Callable[[Any, Any], Any]  # Of a namespace (NumPy or bigops) and its tensor.


@dataclass
class Bench:
    """The session, and seeded data in `folder`."""

    spark: SparkSession
    folder: Path
    scale: float = 1.0
    width: int = 128
    seed: int = 0

    def parquet(self, name: str, rows: int, make: Callable[[Any, int], dict[str, Any]]) -> str:
        """Four files, in row groups of at most 150,000 rows."""
        path, rng = self.folder / f"{name}-{self.scale}", np.random.default_rng(self.seed)
        if not path.exists():
            path.mkdir()
            for number, ids in enumerate(np.array_split(np.arange(int(rows * self.scale)), 4)):
                table = pa.table({"id": ids, **make(rng, len(ids))})
                pq.write_table(table, path / f"{number}.parquet", 150_000, use_dictionary=False)
        return str(path)

    def read(self, path: str) -> DataFrame:
        return joined(self.spark.read.parquet(path))

    def vectors(self, rows: int) -> str:
        def make(rng: Any, count: int) -> dict[str, Any]:
            return {"x": as_lists(rng.standard_normal((count, self.width), np.float32))}

        return self.parquet(f"vectors{rows}", rows, make)

    def network(self, *sizes: int) -> Model:
        rng, layers = np.random.default_rng([self.seed, *sizes]), []
        for fan_in, size in zip((self.width, *sizes), sizes, strict=False):
            weights = rng.standard_normal((fan_in + 1, size), np.float32) * fan_in**-0.5
            layers.append((weights[1:], weights[0]))

        def model(xp: Any, x: Any) -> Any:
            for i, (weights, bias) in enumerate(layers):
                x = (xp.maximum(x, 0) if i else x) @ weights + bias
            return x

        return model

    def graph(self, model: Model) -> bo.Graph:
        x = bo.Input("x", "float32", (self.width,))
        return bo.Graph([x], {"y": model(bo, x)})

    def usual(self, model: Model) -> dict[str, Column]:
        """The model as the two kinds of UDF that Spark's documentation suggests."""
        returns = st.ArrayType(st.FloatType())

        @F.pandas_udf(returns)
        def by_pandas(x: pd.Series) -> pd.Series:
            return pd.Series(list(model(np, np.stack(x.to_numpy()))))

        by_batch = predict_batch_udf(
            lambda: lambda x: model(np, x),
            return_type=returns,
            batch_size=1024,
            input_tensor_shapes=[[self.width]],
        )
        return {PANDAS: by_pandas("x"), BATCH: by_batch("x")}


def adding(df: DataFrame, columns: dict[str, Column]) -> dict[str, Callable[[], DataFrame]]:
    return {name: lambda y=y: df.withColumn("y", y) for name, y in columns.items()}


def in_tiles(model: Model, x: np.ndarray) -> pa.Array:
    return as_lists(
        np.concatenate([model(np, tile) for tile in np.array_split(x, len(x) // 512 + 1)])
    )


def zero_copy(model: Model, read: Callable[[pa.Array], np.ndarray] = as_block) -> Column:
    @F.arrow_udf("array<float>")
    def udf(x: pa.Array) -> pa.Array:
        return in_tiles(model, read(x))

    return udf("x")


def rules(bench: Bench) -> Contenders:
    """If, Maximum and NotEqual on 10,000,000 scalar rows"""

    def make(rng: Any, count: int) -> dict[str, Any]:
        return {
            "bid": rng.random(count),
            "floor": rng.random(count),
            "tier": rng.integers(0, 3, count),
        }

    df, names = bench.read(bench.parquet("bids", 10_000_000, make)), ["bid", "floor", "tier"]

    def price(bid: Any, floor: Any, tier: Any) -> np.ndarray:
        return np.where(tier != 0, np.maximum(bid, floor) * 2, bid - floor)

    @F.pandas_udf("double")
    def by_pandas(bid: pd.Series, floor: pd.Series, tier: pd.Series) -> pd.Series:
        return pd.Series(price(bid, floor, tier))

    def ours() -> DataFrame:
        bid, floor, tier = map(bo.Input, names, ["float64", "float64", "int64"])
        y = bo.cond(tier != 0, lambda: bo.maximum(bid, floor) * 2, lambda: bid - floor)
        return bo.Graph([bid, floor, tier], {"y": y}).transform(df)

    by_batch = predict_batch_udf(lambda: price, return_type=st.DoubleType(), batch_size=10_000)
    columns = {
        PANDAS: by_pandas(*names),
        BATCH: by_batch(*names),
        HAND: F.expr("IF(tier != 0, greatest(bid, floor) * 2, bid - floor)"),
        SCAN: F.expr("bid + floor + tier"),
    }
    return {**adding(df, columns), OURS: ours}


def on_vectors(bench: Bench, rows: int, model: Model, by_hand: Column) -> dict[str, Any]:
    df = bench.read(bench.vectors(rows))
    columns = {**bench.usual(model), HAND: by_hand, SCAN: F.col("x")[0]}
    return {**adding(df, columns), OURS: lambda: bench.graph(model).transform(df)}


def chain(bench: Bench) -> Contenders:
    """Nine elementwise operations on 600,000 vectors"""

    def model(xp: Any, x: Any) -> Any:
        return xp.where(x != 0, xp.maximum(x * x, x * 2 + 0.5) - xp.abs(x) * 0.125, x)

    sql = "transform(x, v -> IF(v != 0F, greatest(v * v, v * 2F + 0.5F) - abs(v) * 0.125F, v))"
    return on_vectors(bench, 600_000, model, F.expr(sql))


def mlp(bench: Bench) -> Contenders:
    """A network with 256 hidden units on the same vectors"""
    model = bench.network(256, 10)
    return on_vectors(bench, 600_000, model, zero_copy(model))


def packed(bench: Bench) -> Contenders:
    """That network on vectors stored as binary; the usual UDFs read the arrays"""
    model, width, path = bench.network(256, 10), bench.width, str(bench.folder / "packed")
    arrays = bench.spark.read.parquet(bench.vectors(600_000))
    bo.pack(arrays, "x", "float32", (width,)).write.parquet(path, mode="overwrite")
    df, arrays = bench.read(path), joined(arrays)

    def view(x: pa.Array) -> np.ndarray:
        return np.frombuffer(x.buffers()[2], np.float32).reshape(-1, width)[x.offset :][: len(x)]

    return {
        **adding(arrays, bench.usual(model)),
        **adding(df, {HAND: zero_copy(model, view), SCAN: F.length("x")}),
        OURS: lambda: bench.graph(model).transform(df),
    }


def cascade(bench: Bench) -> Contenders:
    """5% of 200,000 vectors go to a large network, and the others to a small one"""
    small, big, limit = bench.network(10), bench.network(1024, 1024, 10), 1.625
    df, hard = bench.read(bench.vectors(200_000)), F.col("x")[0] > limit
    quick, slow = bench.usual(small), bench.usual(big)

    @F.arrow_udf("array<float>")
    def masked(column: pa.Array) -> pa.Array:
        x = as_block(column)
        y, rows = small(np, x), x[:, 0] > limit
        y[rows] = big(np, x[rows])
        return as_lists(y)

    def split() -> DataFrame:
        easy = df.where(~hard).withColumn("y", zero_copy(small))
        return easy.unionByName(df.where(hard).withColumn("y", zero_copy(big)))

    def model(bo: Any, x: Any) -> Any:
        return bo.cond(x[0] > limit, lambda: big(bo, x), lambda: small(bo, x))

    columns = {name: F.when(hard, slow[name]).otherwise(quick[name]) for name in quick}
    return {
        **adding(df, {**columns, HAND: masked("x"), SCAN: F.col("x")[0]}),
        "filter and union": split,
        OURS: lambda: bench.graph(model).transform(df),
    }


def pipeline(bench: Bench) -> Contenders:
    """scikit-learn's imputer, scaler, one-hot and logistic regression on 1,000,000 rows of 40"""
    from sklearn import compose, impute, linear_model, preprocessing
    from sklearn.pipeline import make_pipeline

    numbers, texts = [f"n{i}" for i in range(32)], [f"s{i}" for i in range(8)]
    words = np.array([f"kind {i}" for i in range(40)])

    def make(rng: Any, count: int) -> dict[str, Any]:
        made = {n: pa.array(rng.normal(size=count), mask=rng.random(count) < 0.03) for n in numbers}
        return made | {name: rng.choice(words, count) for name in texts}

    df, rng = bench.read(bench.parquet("mixed", 1_000_000, make)), np.random.default_rng(bench.seed)
    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), numbers),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), texts),
    )
    model = make_pipeline(columns, linear_model.LogisticRegression())
    model.fit(pa.table(make(rng, 5000)).to_pandas(), rng.random(5000) < 0.4)
    graph = bo.import_model(model)

    @F.pandas_udf("double")
    def by_pandas(rows: pd.DataFrame) -> pd.Series:
        return pd.Series(model.predict_proba(rows)[:, 1])

    return {
        **adding(
            df, {PANDAS: by_pandas(F.struct(*numbers, *texts)), SCAN: F.hash(*numbers, *texts)}
        ),
        OURS: lambda: graph.transform(df).withColumn("y", F.col("probability")[1]),
    }


WORKLOADS = {fn.__name__: fn for fn in (pipeline, rules, chain, mlp, packed, cascade)}
