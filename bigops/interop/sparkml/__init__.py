"""Importing fitted Spark ML models. Their folders are read with pyarrow, without a JVM."""

from bigops.interop.sparkml.importer import from_object, from_path

__all__ = ["from_object", "from_path"]
