"""A function of one row as a Java class, which Spark calls from inside its own query.

`table` says what can be lowered, `entry` writes the class, and `java/` is its library. `phases`
cuts the class at its heavy nodes, so that those get whole batches of rows.
"""

from bigops.backends.jvm.entry import JavaClass, can_read, generate
from bigops.backends.jvm.library import library_source
from bigops.backends.jvm.phases import has_batch_kernel, list_batch_nodes
from bigops.backends.jvm.table import obstacle, supports
from bigops.backends.jvm.tensors import JAVA_TYPES

__all__ = [
    "JAVA_TYPES",
    "JavaClass",
    "can_read",
    "generate",
    "has_batch_kernel",
    "library_source",
    "list_batch_nodes",
    "obstacle",
    "supports",
]
