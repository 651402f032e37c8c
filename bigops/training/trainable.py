"""Which of a graph's weights ``bo.fit`` trains, and putting the trained ones back."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Final

import numpy as np

from bigops.core.errors import GraphError
from bigops.core.function import Rewrite, rewrite
from bigops.core.ir import Node, Value
from bigops.core.leaves import CONSTANT, PARAMETER, Parameter
from bigops.core.signature import Signature
from bigops.core.types import FLOAT
from bigops.core.weights import weight_names
from bigops.primitives.control.training import ModuleWeight, module_weights

Replace = Callable[[Node, Sequence[Value]], Value | None]
_RENAMED: Final = re.compile(r"(onnx::\w+|val)_\d+")  # By PyTorch's exporters.


def rules(replace: Replace) -> Callable[[], Rewrite]:
    return lambda: lambda node, inputs: None if (v := replace(node, inputs)) is None else (v,)


def rebuilt(signature: Signature, replace: Replace) -> Signature:
    function, names = signature.to_parts()
    return Signature.from_parts(rewrite(function, rules(replace)), names)


@dataclass(frozen=True)
class Trainable:
    """A graph in which all that is to be trained is a Parameter. Those in `frozen` are not.

    imported: the entries of the PyTorch modules in it.
    """

    signature: Signature
    names: Mapping[Node, str]
    frozen: frozenset[Node]
    imported: Sequence[ModuleWeight] = ()

    @staticmethod
    def of(signature: Signature, trainable: Any) -> Trainable:
        function = signature.to_parts()[0]
        names, imported = weight_names(function), list(module_weights(function))
        kinds = {weight.node: weight.kind for weight in imported}
        weights = {name: node for node, name in names.items()}
        weights = {weight.name: weight.node for weight in imported} | weights
        weights = {name: node for name, node in weights.items() if kinds.get(node) != "buffer"}
        if trainable is None:
            picked = _pick_by_default(weights.values(), kinds)
        elif trainable is True:
            picked = {node for node in weights.values() if _is_weight(node)}
        else:
            picked = _match_patterns(weights, trainable)
        # A module's other constants, such as masks, are not among its weights.
        constants, made = trainable is True and not imported, dict[int, Value]()

        def replace(node: Node, inputs: Sequence[Value]) -> Value | None:
            if node.primitive is not CONSTANT:
                return None
            array = node.attrs["value"]
            if node not in picked and not (constants and _is_weight(node)):
                return None
            if id(array) not in made:
                made[id(array)] = Parameter(array, node.attrs["dtype"], names.get(node))
            return made[id(array)]

        if constants or any(node.primitive is CONSTANT for node in picked):
            signature = rebuilt(signature, replace)
        frozen = frozenset(
            names.keys() - picked if trainable is not True else kinds.keys() - picked
        )
        names = {**weight_names(signature.to_parts()[0]), **names}
        return Trainable(signature, names, frozen, imported)

    @property
    def counters(self) -> dict[Node, Node]:
        """For a batch norm's running variance, the count of its batches."""
        pairs = itertools.pairwise(self.imported)
        return {a.node: b.node for a, b in pairs if b.name.endswith("num_batches_tracked")}

    def check_faithful(self, trained: Collection[Node]) -> None:
        for weight in self.imported:
            if weight.problem and weight.node in trained:
                raise GraphError(
                    f"fit cannot train {weight.name!r} as PyTorch would, since in its module "
                    f"{weight.problem}. Call module.train(), set training = False on the parts "
                    "that cause this, and import it with bo.import_model. Or train only layers "
                    "that you add, with trainable=."
                )


def _is_weight(node: Node) -> bool:
    array = node.attrs["value"]
    finite = node.attrs["dtype"] in FLOAT and bool(np.isfinite(array).all())
    return node.primitive is PARAMETER or (finite and bool(array.ndim))


def _pick_by_default(weights: Iterable[Node], kinds: Mapping[Node, str]) -> set[Node]:
    """A pretrained model is trained only if nothing else would be."""
    free = {node for node in weights if node.primitive is PARAMETER and kinds.get(node) != "frozen"}
    return {node for node in free if kinds.get(node) != "pretrained"} or free


def _match_patterns(weights: Mapping[str, Node], patterns: Any) -> set[Node]:
    listed = [patterns] if isinstance(patterns, str) else patterns
    if not isinstance(listed, list | tuple | set) or {type(p) for p in listed} != {str}:
        raise GraphError(
            f'trainable is True, or a list of names or patterns such as ["head.*"], '
            f"not {patterns!r}."
        )
    renamed = [n for n, w in weights.items() if _RENAMED.fullmatch(n) and w.outputs[0].ndim > 1]
    picked: set[str] = set()
    for pattern in listed:
        if not (found := [name for name in weights if _matches(name, pattern)]):
            shown = list(weights)
            shown = shown if len(shown) <= 12 else [*shown[:6], "...", *shown[-6:]]
            raise GraphError(
                f"trainable: no weight matches {pattern!r}. graph.parameters has {shown}."
            )
        picked.update(found)
        biases = (name.removesuffix("bias") for name in found if name.endswith(".bias"))
        lost = [f"{layer}weight" for layer in biases if f"{layer}weight" not in weights]
        if renamed and lost and _matches(lost[0], pattern) and not _matches(renamed[0], pattern):
            raise GraphError(
                f"trainable: {pattern!r} would miss {lost[0]!r}, which this ONNX file holds under "
                f"a name like {renamed[0]!r}. Import the PyTorch module itself, or load a Hugging "
                "Face folder with onnx=False."
            )
    return {weights[name] for name in picked}


def _matches(name: str, pattern: str) -> bool:
    """A name may hold brackets, and a layer's name stands for all its weights."""
    layer = name.startswith((f"{pattern}.", f"{pattern}/"))
    return name == pattern or layer or fnmatchcase(name, pattern)
