"""A function of one row as a Java class, which Spark calls from inside its own query.

`table` says what can be lowered, `entry` writes the class, and `java/` is its library.
"""

from bigops.backends.jvm.entry import JavaClass, generate
from bigops.backends.jvm.library import library_sources
from bigops.backends.jvm.table import obstacle, supports
from bigops.backends.jvm.tensors import JAVA_TYPES

__all__ = ["JAVA_TYPES", "JavaClass", "generate", "library_sources", "obstacle", "supports"]
