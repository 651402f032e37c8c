"""What a model file holds, as `bigops inspect` prints it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Description:
    """A model's interface and operators. It can be had for a model that does not import.

    inputs, outputs: each type as the file declares it, such as ``"float32[batch, 3]"``.
    operators: the number of nodes of each operator, those in subgraphs too.
    opaque: the same count, of the nodes that ONNX Runtime would run row by row.
    unsupported: one line for each thing that stops the import, with its node. Empty if none does.
    """

    format: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    operators: Mapping[str, int]
    opaque: Mapping[str, int] = field(default_factory=dict)
    unsupported: tuple[str, ...] = ()
