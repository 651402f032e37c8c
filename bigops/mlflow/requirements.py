"""The packages that serving a graph takes, in the versions that are installed."""

from __future__ import annotations

from importlib import metadata
from typing import Final

import bigops
from bigops.modules import Graph

# Those that may bear on an answer. pip finds the rest of what bigops needs.
_ALWAYS: Final = ("numpy", "onnx", "onnxruntime", "pandas", "pyarrow", "scipy")
# By the start of the name of the module that defines a primitive.
_EXTRAS: Final = {"bigops.primitives.text.subwords": "tokenizers", "bigops.primitives.image": "PIL"}


def list_requirements(graph: Graph) -> list[str]:
    nodes = graph._signature.to_parts()[0].walk()
    homes = {node.primitive.type_rule.__module__ for node in nodes}
    extras = [name for start, name in _EXTRAS.items() if any(h.startswith(start) for h in homes)]
    installed = metadata.packages_distributions()  # onnxruntime may be onnxruntime-gpu.
    packages = {name for module in (*_ALWAYS, *extras) for name in installed.get(module, ())}
    pinned = (f"{name}=={metadata.version(name)}" for name in sorted(packages))
    return [f"bigops=={bigops.__version__}", *pinned]
