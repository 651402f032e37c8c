"""Computing a model's 16-bit floats in float32, as ONNX Runtime does on a CPU.

Exported float16 models rely on it: the squares in a layer normalisation overflow otherwise. Inputs,
outputs and weights keep their dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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
        self._cast_down: set[Value] = set()

    def apply(
        self, schema: Any, inputs: Sequence[Any], translate: Callable[[list[Any]], list[Any]]
    ) -> list[Any]:
        """The results of an operator, which `translate` makes of its inputs."""
        if schema and schema.name == "Cast":
            return [self._cast(inputs[0], translate)]
        narrow = [isinstance(x, Value) and x.dtype in _HALVES for x in inputs]
        if not (any(narrow) and schema and schema.inputs) or schema.name in _AS_THEY_ARE:
            return translate(list(inputs))
        dtypes = {_kind(schema.inputs, i): x.dtype for i, x in enumerate(inputs) if narrow[i]}
        if not _follows(
            schema, {_kind(schema.inputs, i) for i, x in enumerate(inputs) if x is not None}
        ):
            return translate(list(inputs))
        results = translate([self._wide(x) if narrow[i] else x for i, x in enumerate(inputs)])
        return [
            self._narrow(y, dtypes.get(_kind(schema.outputs, i))) for i, y in enumerate(results)
        ]

    def _cast(self, x: Any, translate: Callable[[list[Any]], list[Any]]) -> Any:
        """A Cast down and straight back up rounds, since that can have no other purpose."""
        computed = isinstance(x, Value) and x in self._unrounded and x not in self._cast_down
        (y,) = translate([self._unrounded[x] if computed else x])
        if y.dtype == x.dtype:
            return x
        if isinstance(x, Value) and x.dtype == "float32" and y.dtype in _HALVES:
            self._unrounded[y] = x
            self._cast_down.add(y)
        return y

    def rename(self, settled: Mapping[Value, Value]) -> None:
        """Follow the results, and the values `behind` them, that were folded into others."""
        for old, new in settled.items():
            if old in self._unrounded and new is not old:
                self._unrounded[new] = settled.get(self._unrounded[old], self._unrounded[old])
                if old in self._cast_down:
                    self._cast_down.add(new)

    def behind(self, results: Iterable[Value]) -> list[Value]:
        return [self._unrounded[y] for y in results if y in self._unrounded]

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
    return all(
        result.type_str in given
        or all(kind.startswith("tensor") and kind != "tensor(float16)" for kind in result.types)
        for result in schema.outputs
    )
