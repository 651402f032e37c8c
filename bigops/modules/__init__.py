"""Module, Operation and Graph: the objects that users hold."""

from bigops.modules.graph import Graph
from bigops.modules.module import Module, Operation

__all__ = ["Graph", "Module", "Operation"]
