"""Lowering graphs to Spark SQL, with NumPy's results whether ANSI mode is on or off."""

from bigops.backends.sql.lowering import lower, survey
from bigops.backends.sql.query import Query, literal

__all__ = ["Query", "literal", "lower", "survey"]
