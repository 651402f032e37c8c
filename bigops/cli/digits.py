"""The demo's data and graph: a cascade of two classifiers of handwritten digits."""

from __future__ import annotations

from importlib import resources
from typing import Final

import numpy as np
from pyspark.sql import DataFrame, SparkSession

import bigops as bo
from bigops.core.types import Array

CREDIT: Final = "UCI handwritten digits, by E. Alpaydin and C. Kaynak, from scikit-learn's copy"
WHITE: Final = 16.0  # The largest pixel value.
GAMMA: Final = 0.001  # The kernel is exp(-GAMMA * squared distance).
CLASSES: Final = 10
_PIXELS: Final = 64


def splits() -> list[Array]:
    """Rows to train on, to choose the threshold on, and to test on: 64 pixels, then the digit."""
    with resources.as_file(resources.files("bigops.cli") / "data/digits.csv.gz") as path:
        rows = np.loadtxt(path, np.float32, delimiter=",")
    return np.split(np.random.default_rng(0).permutation(rows), [1077, 1437])


def as_frame(spark: SparkSession, rows: Array) -> DataFrame:
    listed = [(i, row[:-1], int(row[-1])) for i, row in enumerate(rows.tolist())]
    return spark.createDataFrame(listed, "id long, pixels array<float>, label long")


def linear_model() -> bo.Graph:
    x = bo.Input("pixels", "float32", (_PIXELS,))
    weights = bo.Parameter(np.zeros((_PIXELS, CLASSES), np.float32))
    bias = bo.Parameter(np.zeros(CLASSES, np.float32))
    scaled = weights / (WHITE / 4)
    return _classifier(x, (x - WHITE / 2) @ scaled + bias, weights=scaled, bias=bias)


def kernel_model(centres: Array) -> bo.Graph:
    """Logistic regression on an image's Gaussian similarity to each of the `centres`."""

    def similarity(x: bo.Value) -> bo.Value:
        distances = bo.sum(x * x) - 2 * (x @ centres.T) + (centres * centres).sum(axis=1)
        return bo.exp(-GAMMA * distances)

    x = bo.Input("pixels", "float32", (_PIXELS,))
    # In these coordinates the features are uncorrelated, so training needs few steps. The product
    # with the weights is the same for every row, and is folded before any is scored.
    gram = bo.Graph([x], {"k": similarity(x)}).run({"pixels": centres})["k"]
    values, vectors = np.linalg.eigh(gram)
    whitening = 10 * vectors / np.sqrt(values + 0.01 * values * values)
    weights = whitening @ bo.Parameter(np.zeros((len(centres), CLASSES), np.float32))
    return _classifier(x, similarity(x) @ weights, weights=weights)


def _classifier(x: bo.Input, logits: bo.Value, **layers: bo.Value) -> bo.Graph:
    return bo.Graph([x], {"logits": logits, "digit": bo.argmax(logits)}, layers=layers)


def with_rescaling(classifier: bo.Graph) -> bo.Graph:
    """`classifier` behind a dataset-level branch, for images that come on another scale."""
    x = bo.Input("pixels", "float32", (_PIXELS,))
    peak = bo.rows.max(bo.max(x))
    drifted = (peak > 1.25 * WHITE) | (peak < 0.75 * WHITE)
    pixels = bo.cond(drifted, lambda x: x * (WHITE / peak), lambda x: x, x)
    return bo.Graph([x], {"digit": classifier.select("digit")(pixels)})
