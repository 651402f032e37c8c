"""Which of a graph's weights ``bo.fit`` trains, and putting the trained ones back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.function import Rewrite, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, Parameter
from bigops.core.signature import Signature
from bigops.core.types import FLOAT
from bigops.core.weights import weight_names

Replace = Callable[[Node, Sequence[Value]], Value | None]


def rules(replace: Replace) -> Callable[[], Rewrite]:
    return lambda: lambda node, inputs: None if (v := replace(node, inputs)) is None else (v,)


def rebuilt(signature: Signature, replace: Replace) -> Signature:
    function, names = signature.to_parts()
    return Signature.from_parts(rewrite(function, rules(replace)), names)


@dataclass(frozen=True)
class Trainable:
    """A graph in which all that is to be trained is a Parameter. Those in `frozen` are not."""

    signature: Signature
    names: Mapping[Node, str]
    frozen: frozenset[Node]

    @staticmethod
    def of(signature: Signature, trainable: Any) -> Trainable:
        constants, patterns = trainable is True, None if trainable is True else trainable
        names = weight_names(signature.to_parts()[0])
        picked = set() if patterns is None else _match_patterns(names, patterns)
        made: dict[int, Value] = {}

        def replace(node: Node, inputs: Sequence[Value]) -> Value | None:
            if node.primitive is not CONSTANT or not (constants or node in picked):
                return None
            array = node.attrs["value"]
            weight = node.attrs["dtype"] in FLOAT and array.ndim and np.isfinite(array).all()
            if id(array) not in made and (weight or node in picked):
                made[id(array)] = Parameter(array, node.attrs["dtype"], names.get(node))
            return made.get(id(array))

        if constants or picked:
            signature = rebuilt(signature, replace)
        frozen = frozenset() if patterns is None else frozenset(names.keys() - picked)
        return Trainable(signature, {**weight_names(signature.to_parts()[0]), **names}, frozen)


def _match_patterns(names: Mapping[Node, str], patterns: Any) -> set[Node]:
    listed = [patterns] if isinstance(patterns, str) else patterns
    if not isinstance(listed, list | tuple | set) or {type(p) for p in listed} != {str}:
        raise GraphError(
            f'trainable is True, or a list of names or patterns such as ["head.*"], '
            f"not {patterns!r}."
        )
    picked: set[Node] = set()
    for pattern in listed:
        found = {node for node, name in names.items() if _matches(name, pattern)}
        if not found:
            shown = list(names.values())
            shown = shown if len(shown) <= 12 else [*shown[:6], "...", *shown[-6:]]
            raise GraphError(
                f"trainable: no weight matches {pattern!r}. graph.parameters has {shown}."
            )
        picked |= found
    return picked


def _matches(name: str, pattern: str) -> bool:
    """A name may hold brackets, and a layer's name stands for all its weights."""
    layer = name.startswith((f"{pattern}.", f"{pattern}/"))
    return name == pattern or layer or fnmatchcase(name, pattern)
