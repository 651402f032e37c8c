"""A function with names: all that the layers below `Graph` know of one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final

from bigops.core import tree
from bigops.core.errors import GraphError, check_choice
from bigops.core.function import Function, Made, Rewrite, inline
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.table import Table

ERROR_COLUMN: Final = "_error"
MISSING: Final = ("null", "nan")


@dataclass(frozen=True, eq=False)
class Signature:
    """Named inputs and outputs. `Graph` documents the fields."""

    inputs: tuple[Input, ...]
    outputs: Mapping[str, Any]
    layers: Mapping[str, Value] = field(default_factory=dict)
    metadata: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    missing: str | None = None
    keys: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.missing is not None:
            check_choice("missing", self.missing, MISSING)
        shapes = {value.name: value.shape for value in self.inputs}
        for name, keys in self.keys.items():
            if shapes.get(name) != (len(keys),) or {type(key) for key in keys} not in (
                {str},
                {int},
            ):
                raise GraphError(
                    f"keys[{name!r}] must give a string, or an integer, for each element of the "
                    "input of that name, which must be a vector."
                )

    @cached_property
    def function(self) -> Function:
        """The outputs' tensors, in order, as a function of the inputs."""
        return Function(self.inputs, tuple(tree.leaves(dict(self.outputs))))

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        return self.function.once(key, make)

    def to_parts(self) -> tuple[Function, dict[str, Any]]:
        """One function, of the outputs and then the layers, and a description in JSON."""
        names: dict[str, Any] = {
            "inputs": [value.name for value in self.inputs],
            "outputs": _nesting(self.outputs),
            "layers": list(self.layers),
            "metadata": {name: dict(entries) for name, entries in self.metadata.items()},
        }
        optional = {"missing": self.missing, "keys": {k: list(v) for k, v in self.keys.items()}}
        names |= {name: entry for name, entry in optional.items() if entry}
        return self.function.returning([*self.function.results, *self.layers.values()]), names

    @staticmethod
    def from_parts(
        function: Function, names: Mapping[str, Any], rules: Callable[[], Rewrite] | None = None
    ) -> Signature:
        """The inverse of `to_parts`. `rules` are as in `inline`."""
        pairs = zip(names["inputs"], function.params, strict=True)
        inputs = tuple(Input(name, param.dtype, param.shape) for name, param in pairs)
        results = iter(inline(function, inputs, rules))

        def filled(nesting: Any) -> Any:
            return next(results) if nesting is None else Table({k: filled(v) for k, v in nesting})

        return Signature(
            inputs,
            dict(filled(names["outputs"]).items()),
            dict(zip(names["layers"], results, strict=True)),
            {name: {**entries} for name, entries in names["metadata"].items()},
            names.get("missing"),
            {name: list(keys) for name, keys in names.get("keys", {}).items()},
        )


def _nesting(output: Any) -> Any:
    return None if isinstance(output, Value) else [[k, _nesting(v)] for k, v in output.items()]
