"""What to call a node, in a plan or a message."""

from __future__ import annotations

from bigops.core.ir import Node
from bigops.primitives.control.composite import composite
from bigops.primitives.control.library import library_step
from bigops.primitives.dataset.over_rows import over_rows


def name_node(node: Node) -> str:
    """The primitive, and for a general one what it stands for."""
    if node.primitive is over_rows:
        return f"rows.{node.attrs['kind']}"
    if node.primitive is composite:
        return str(node.attrs["op"]).rpartition(".")[2]
    if node.primitive is library_step:
        return str(node.attrs["step"])
    if node.primitive.name == "selection":
        return "work on selected items"
    detail = node.attrs.get("op") or node.attrs.get("kind")
    return f"{node.primitive} {detail}" if isinstance(detail, str) else node.primitive.name
