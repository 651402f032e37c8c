"""Graphs as stages of a Spark ML pipeline."""

import bigops.spark  # noqa: F401  # It says what to install, if PySpark is missing.
from bigops.ml.estimators import (
    GraphClassificationModel,
    GraphClassifier,
    GraphEstimator,
    GraphModel,
)
from bigops.ml.transformer import GraphTransformer

__all__ = [
    "GraphClassificationModel",
    "GraphClassifier",
    "GraphEstimator",
    "GraphModel",
    "GraphTransformer",
]
