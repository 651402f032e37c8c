"""Which of TensorFlow's strings are text, and which are encoded bytes.

TensorFlow has one dtype for both. An input or a feature of a tf.Example is taken for text, until
an operator that decodes bytes is seen to read it. The import is then repeated with it as bytes.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from bigops import functional as fn
from bigops.core.function import ancestors
from bigops.core.ir import Value
from bigops.core.types import TEXT
from bigops.interop.tensorflow.operators import encoded, text


def _as(dtype: str, x: Any) -> Any:
    return fn.cast(x, dtype) if isinstance(x, Value) and x.dtype in TEXT else x


class Binary:
    """`keys` names the inputs and features that are known to be bytes."""

    def __init__(self) -> None:
        self.keys: set[Hashable] = set()
        self._sources: dict[Value, Hashable] = {}

    def source(self, key: Hashable, value: Value) -> Value:
        """An input or a feature, as text unless it is known to be bytes."""
        if value.dtype in TEXT and key not in self.keys:
            self._sources[value := fn.cast(value, "string")] = key
        return value

    def operands(self, op: str, inputs: Sequence[Any]) -> list[Any]:
        """`inputs`, with their strings and bytes as `op` takes them."""
        if op in encoded.RULES:
            for node in ancestors(inputs[:1], lambda value: value.dtype != "string"):
                self.keys.update(self._sources[v] for v in node.outputs if v in self._sources)
            return [_as("bytes", inputs[0]), *inputs[1:]]
        if op in text.RULES and op not in text.TAKE_BYTES:
            return [_as("string", x) for x in inputs]
        mixed = any(isinstance(x, Value) and x.dtype == "bytes" for x in inputs)
        return [_as("bytes", x) if mixed else x for x in inputs]
