"""Graphs as stages of a Spark ML pipeline."""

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
