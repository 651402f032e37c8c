"""Computing a model's 16-bit floats in float32, as ONNX Runtime does on a CPU.

Exported float16 models rely on it: the squares in a layer normalisation overflow otherwise. Inputs,
outputs and weights keep their dtype, and only a Cast from another dtype rounds on the way.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, Final

from bigops import functional as fn
from bigops.core.ir import Value

_HALVES: Final = ("bfloat16", "float16")
# Their results depend on an input's dtype in a way that their schemas do not state.
_AS_THEY_ARE: Final = frozenset(
    "BitCast CastLike DequantizeLinear Identity QLinearMatMul QuantizeLinear Shape Size".split()
)


class Halves:
    """Remembers the float32 value behind each 16-bit result, for the nodes that read it."""

    def __init__(self) -> None:
        self._unrounded: dict[Value, Value] = {}

    def apply(
        self, schema: Any, inputs: Sequence[Any], translate: Callable[[list[Any]], list[Any]]
    ) -> list[Any]:
        """The results of an operator, which `translate` makes of its inputs."""
        narrow = [isinstance(x, Value) and x.dtype in _HALVES for x in inputs]
        if not (any(narrow) and schema and schema.inputs) or schema.name in _AS_THEY_ARE:
            return translate(list(inputs))
        dtypes = {_kind(schema.inputs, i): x.dtype for i, x in enumerate(inputs) if narrow[i]}
        if not _follows(
            schema, {_kind(schema.inputs, i) for i, x in enumerate(inputs) if x is not None}
        ):
            return translate(list(inputs))
        results = translate([self._wide(x) if narrow[i] else x for i, x in enumerate(inputs)])
        if schema.name == "Cast" and results[0].dtype == inputs[0].dtype:
            return list(inputs)
        return [
            self._narrow(y, dtypes.get(_kind(schema.outputs, i))) for i, y in enumerate(results)
        ]

    def _wide(self, x: Value) -> Value:
        return self._unrounded[x] if x in self._unrounded else fn.cast(x, "float32")

    def _narrow(self, y: Any, dtype: str | None) -> Any:
        if not (dtype and isinstance(y, Value)) or y.dtype == dtype:
            return y
        self._unrounded[rounded := fn.cast(y, dtype)] = y
        return rounded


def _kind(params: Sequence[Any], position: int) -> str:
    """The type variable of an input or output. The last may stand for any number of them."""
    return str(params[min(position, len(params) - 1)].type_str)


def _follows(schema: Any, given: Collection[str]) -> bool:
    """Whether each result has the type variable of a `given` input, or cannot be float16."""
    if not all(param.is_homogeneous for param in (*schema.inputs, *schema.outputs)):
        return False
    return schema.name == "Cast" or all(
        result.type_str in given
        or all(kind.startswith("tensor") and kind != "tensor(float16)" for kind in result.types)
        for result in schema.outputs
    )
