"""Lowering graphs to Spark SQL, with NumPy's results whether ANSI mode is on or off."""

from bigops.spark.catalyst.frames import aggregate, project
from bigops.spark.catalyst.lowering import lower
from bigops.spark.catalyst.query import Inexpressible

__all__ = ["Inexpressible", "aggregate", "lower", "project"]
