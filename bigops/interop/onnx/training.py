"""What the export of a PyTorch module adds to ONNX: its ``state_dict``, and marks for training.

Each mark gives its first input back, unless ``bo.fit`` is running.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from onnx import ModelProto

from bigops import functional as fn
from bigops.core.function import Function, inline
from bigops.core.ir import Value
from bigops.core.leaves import Parameter, constant
from bigops.core.signature import Signature
from bigops.core.types import Array, is_float
from bigops.interop.adapters import Rule, attribute, constant_input
from bigops.primitives.control.training import in_training
from bigops.runtime.freeze import with_function

DOMAIN: Final = "bigops"
STATE_KEY: Final = "bigops.state_dict"  # Among a model's metadata.
_MOST_RATE: Final = 1 - 2**-24  # Drops everything, as PyTorch's rate of 1 does.


def _dropout(x: Value, *, rate: float | None, ratio: float, axes: int | None, **_: Any) -> Any:
    """The exporter's own have the rate as an input, and the mask as a second output."""
    rate, channels = (
        min(ratio if rate is None else rate, _MOST_RATE),
        {"axes": axes} if axes else {},
    )
    y = in_training(x, role="dropout", rate=rate, **channels) if rate else x
    return y, fn.full(fn.shape(x), True)


def _batch_norm(
    y: Value,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    **numbers: float,
) -> Value:
    scale = fn.ones_like(mean) if scale is None else scale
    bias = fn.zeros_like(mean) if bias is None else bias
    return in_training(y, x, scale, bias, mean, variance, role="batch_norm", **numbers)


RULES: Final = {
    "BatchNorm": Rule(_batch_norm, momentum=attribute("momentum"), epsilon=attribute("epsilon")),
    "Detach": Rule(fn.stop_gradient),
    "Dropout": Rule(
        _dropout,
        ignore=["number"],
        rate=attribute("rate", None),
        axes=attribute("axes", None),
        ratio=constant_input(1, 0.0),
        training=constant_input(2, True),
    ),
    "Padding": Rule(lambda y, is_padding: in_training(y, is_padding, role="padding")),
}


@dataclass(frozen=True)
class ModuleState:
    """entries: each key of the ``state_dict``, with its initializer's name and its kind."""

    entries: list[list[str]]
    problem: str

    @staticmethod
    def read(model: ModelProto) -> ModuleState | None:
        notes = (json.loads(p.value) for p in model.metadata_props if p.key == STATE_KEY)
        return next((ModuleState(note["weights"], note["problem"]) for note in notes), None)

    def weight(self, initializer: str, array: Array) -> Value | None:
        """Floats are Parameters, which no import folds. A tied one has the first of its names."""
        name = next((key for key, held, _ in self.entries if held == initializer), None)
        if name is None:
            return None
        array.flags.writeable = False
        return (Parameter if is_float(array) else constant)(array, name=name)

    def attach(self, graph: Signature, values: Mapping[str, Any]) -> Signature:
        """The graph with the state on each input, so that any part of it has all the weights."""
        if not self.entries:
            return graph
        names, held, kinds = zip(*self.entries, strict=True)
        noted = {"role": "module", "names": names, "kinds": kinds, "problem": self.problem}
        marked = [in_training(x, *(values[name] for name in held), **noted) for x in graph.inputs]
        results = inline(graph.to_parts()[0], marked)
        return with_function(graph, Function(graph.inputs, tuple(results)))
