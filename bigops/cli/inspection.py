"""What ``bigops inspect`` prints."""

from __future__ import annotations

import importlib
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from bigops.analysis.names import name_node
from bigops.core.leaves import CONSTANT
from bigops.explain.picture import shown_types
from bigops.interop.description import Description
from bigops.interop.load import source_format
from bigops.interop.sparkml.staged import StagedGraph
from bigops.modules import Graph
from bigops.primitives.control.library import list_library_steps
from bigops.primitives.control.opaque import opaque

_OWN_TERMS: Final = ("onnx", "tensorflow")


def describe(path: str, opened: Callable[[], Graph]) -> tuple[Description, Sequence[str]]:
    """An ONNX or TensorFlow model in its own terms, and any other as the graph that it becomes.

    With it come the steps that run in their own library.
    """
    if (kind := source_format(path)) in _OWN_TERMS:
        return importlib.import_module(f"bigops.interop.{kind}").describe(path), []
    if isinstance(graph := opened(), StagedGraph):
        compiled, library_steps = graph.compiled, graph.stages.reasons
    else:
        compiled, library_steps = graph, list_library_steps(graph._function)
    every = compiled._function.walk() if compiled else ()
    nodes = [node for node in every if node.primitive is not CONSTANT]
    description = Description(
        f"{kind}, as a " * (kind != "saved") + "bigops graph, with the shapes of one row",
        {value.name: str(value.type) for value in graph.inputs},
        shown_types(graph.outputs),
        Counter(map(name_node, nodes)),
        Counter(node.attrs["op"] for node in nodes if node.primitive is opaque),
    )
    return description, library_steps


def report(description: Description, library_steps: Sequence[str]) -> str:
    sections = {
        "Inputs": [f"{name}: {found}" for name, found in description.inputs.items()],
        "Outputs": [f"{name}: {found}" for name, found in description.outputs.items()],
        f"Operators ({sum(description.operators.values())} nodes)": _counts(description.operators),
        "Opaque (ONNX Runtime runs them one row at a time)": _counts(description.opaque),
        **({"Steps that run in their own library": list(library_steps)} if library_steps else {}),
        "Unsupported": list(description.unsupported),
    }
    lines = [f"Format: {description.format}"]
    for title, entries in sections.items():
        lines += [f"{title}:{'' if entries else ' none'}", *(f"  {entry}" for entry in entries)]
    # A name in the file must not send control codes to the terminal.
    return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)


def _counts(counts: Mapping[str, int]) -> list[str]:
    """The commonest first, wrapped between entries."""
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    text = ", ".join(f"{name} {count}".replace(" ", "\xa0") for name, count in ranked)
    return [line.replace("\xa0", " ") for line in textwrap.wrap(text, 96)]
