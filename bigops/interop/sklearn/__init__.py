"""Importing scikit-learn's models, and any other object with `predict` or `transform`."""

from bigops.interop.sklearn.columns import Columns
from bigops.interop.sklearn.importer import from_object
from bigops.interop.sklearn.reader import register

__all__ = ["Columns", "from_object", "register"]
