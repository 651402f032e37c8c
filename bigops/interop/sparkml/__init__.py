"""Importing fitted Spark ML models. Their folders are read with pyarrow, without a JVM."""

from bigops.interop.sparkml.importer import from_mlflow, from_object, from_path
from bigops.interop.sparkml.staged import StagedGraph

__all__ = ["StagedGraph", "from_mlflow", "from_object", "from_path"]
