"""A function with names: all that the layers below `Graph` know of one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final, Protocol

from bigops.core import tree
from bigops.core.errors import GraphError, Option, check_choice
from bigops.core.function import Function, Made, Rewrite, inline
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.table import Records, Table

ERROR_COLUMN: Final = "_error"
MISSING: Final = ("null", "nan")


class Specialiser(Protocol):
    """Makes an imported graph for a table's column types. `transforms.specialise` names those."""

    def __call__(self, types: Mapping[str, str]) -> Signature: ...

    def tabulate(self) -> Any:
        """The same as a `TypeTable`, which has no Python code, or None if that cannot be."""


@dataclass(frozen=True, eq=False)
class Signature:
    """Named inputs and outputs. `Graph` documents the fields, all but two.

    encodings: how a column is changed before it feeds the input of that name. ``"string"`` and
        ``"json"`` make a text of it, and ``"datetime64[us]"`` or another unit counts its ticks.
        ``"int64"`` and ``"float64"`` give the number that Spark writes as it writes the
        cell, or else null.
    specialiser: of an imported graph. `replace` leaves it out, as it would make the old graph.
    """

    inputs: tuple[Input, ...]
    outputs: Mapping[str, Any]
    layers: Mapping[str, Value] = field(default_factory=dict)
    metadata: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    missing: str = "null"
    keys: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    encodings: Mapping[str, str] = field(default_factory=dict)
    specialiser: Specialiser | None = field(default=None, init=False)

    def __post_init__(self) -> None:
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

    def __reduce__(self) -> tuple[Any, ...]:
        portable = self.specialiser and (self.specialiser.tabulate() or self.specialiser)
        return _from_pickle, (*self.to_parts(), portable)

    def with_specialiser(self, specialiser: Specialiser | None) -> Signature:
        result = replace(self)
        object.__setattr__(result, "specialiser", specialiser)
        return result

    def select(self, renames: Mapping[str, str]) -> Signature:
        """With these outputs or layers only, under their new names."""
        known = {**self.layers, **self.outputs}
        if unknown := [name for name in renames if name not in known]:
            raise GraphError(
                f"The graph has no output {unknown[0]!r}. Its outputs are {list(self.outputs)}. "
                "To rename one, pass ",
                Option("outputs", {"old name": "new name"}),
                ".",
            )
        if len(set(renames.values())) < len(renames):
            raise GraphError(f"The output names {list(renames.values())} repeat.")
        outputs = {new: known[old] for old, new in renames.items()}
        metadata = {new: self.metadata[old] for old, new in renames.items() if old in self.metadata}
        return replace(self, outputs=outputs, metadata=metadata)

    def to_parts(self) -> tuple[Function, dict[str, Any]]:
        """One function, of the outputs and then the layers, and a description in JSON."""
        names: dict[str, Any] = {
            "inputs": [value.name for value in self.inputs],
            "outputs": _describe_nesting(self.outputs),
            "layers": list(self.layers),
            "metadata": {name: dict(entries) for name, entries in self.metadata.items()},
        }
        optional = {
            "missing": self.missing == "nan" and self.missing,
            "keys": {name: list(keys) for name, keys in self.keys.items()},
            "encodings": dict(self.encodings),
        }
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

        def fill_nesting(nesting: Any) -> Any:
            if isinstance(nesting, Mapping):
                return Records({name: next(results) for name in nesting["records"]})
            return (
                next(results)
                if nesting is None
                else Table({k: fill_nesting(v) for k, v in nesting})
            )

        return Signature(
            inputs,
            dict(fill_nesting(names["outputs"]).items()),
            dict(zip(names["layers"], results, strict=True)),
            {name: {**entries} for name, entries in names["metadata"].items()},
            names.get("missing", "null"),
            {name: list(keys) for name, keys in names.get("keys", {}).items()},
            dict(names.get("encodings", {})),
        )


def _from_pickle(function: Function, names: Any, specialiser: Specialiser | None) -> Signature:
    return Signature.from_parts(function, names).with_specialiser(specialiser)


def _describe_nesting(output: Any) -> Any:
    if isinstance(output, Records):
        return {"records": output.keys()}
    return (
        None
        if isinstance(output, Value)
        else [[k, _describe_nesting(v)] for k, v in output.items()]
    )
