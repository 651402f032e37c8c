"""A signature of tensors. They reach a ``pyfunc`` as one vector, which it then splits again."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

import bigops.functional as fn
from bigops.core.function import Function, inline
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.signature import Signature
from bigops.core.types import Array
from bigops.interop.classical.inputs import UNNAMED
from bigops.modules import Graph

_EXACT: Final = 2**53


@dataclass(frozen=True)
class Tensors:
    """The dtype and a row's shape of each, by its name. A lone one may have None for that."""

    types: Mapping[str | None, tuple[str, tuple[int, ...]]]

    @staticmethod
    def read(inputs: Sequence[Mapping[str, Any]]) -> Tensors | None:
        """None unless all the inputs are tensors of numbers, with rows of a fixed shape."""
        types = {}
        for spec in inputs:
            tensor = spec.get("tensor-spec", {"dtype": "", "shape": ()})
            numbers = tensor["dtype"].startswith(("bool", "int", "uint", "float"))
            if not numbers or min(shape := tuple(tensor["shape"][1:]), default=1) < 1:
                return None
            types[spec.get("name")] = tensor["dtype"], shape
        return Tensors(types) if types else None

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for _, shape in self.types.values()]

    @property
    def dtype(self) -> str:
        return str(np.result_type(*(dtype for dtype, _ in self.types.values())).name)

    def join(self, rows: Any) -> Array:
        arrays = [rows[name] if name else rows for name in self.types]
        return np.hstack([np.reshape(a, (len(a), -1)) for a in arrays]).astype(self.dtype)

    def split(self, matrix: Array) -> Any:
        parts = np.split(matrix, np.cumsum(self.sizes)[:-1], 1)
        named = {
            name: part.reshape(len(part), *shape).astype(dtype)
            for (name, (dtype, shape)), part in zip(self.types.items(), parts, strict=True)
        }
        return named.get(None, named)

    def feed(self, graph: Graph) -> Graph:
        """The graph of the one vector, with an input for each tensor in its place."""
        function, parts = graph._signature.to_parts()
        inputs = tuple(Input(name or UNNAMED, *kind) for name, kind in self.types.items())
        vector = fn.concat([_flatten(value, function.params[0].dtype) for value in inputs])
        joined = Function(inputs, tuple(inline(function, [vector])))
        names = [value.name for value in inputs]
        return Graph._of(Signature.from_parts(joined, {**parts, "inputs": names}))


def _flatten(value: Input, dtype: str) -> Value:
    flat = fn.cast(fn.reshape(value, (-1,)), dtype)
    if value.dtype.endswith("int64") and dtype.startswith("float"):
        message = f"{value.name!r} has an integer too large to go beside the model's floats."
        return fn.check(flat, fn.abs(flat) < _EXACT, message)
    return flat
