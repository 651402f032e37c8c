"""The weights of a function, by name: its Parameters, and its constants that have a name."""

from __future__ import annotations

from collections import Counter
from typing import Final

from bigops.core.function import Function
from bigops.core.ir import Node
from bigops.core.leaves import PARAMETER, weight_name

_UNNAMED: Final = "parameter"


def weight_names(function: Function) -> dict[Node, str]:
    """A name for each weight. Those that repeat are numbered in the order of their first use.

    The number follows the layer's part of the name, as in ``linear_1.bias``, and is the same for
    all weights of one layer.
    """
    read = [*(value for node in function.walk() for value in node.inputs), *function.results]
    given = {
        value.node: weight_name(value) or _UNNAMED
        for value in read
        if value.node.primitive is PARAMETER or weight_name(value)
    }
    reserved, taken, numbers = set(given.values()), set(), Counter[str]()
    names: dict[Node, str] = {}
    for node, wanted in given.items():
        layer, dot, role = wanted.rpartition(".") if "." in wanted else (wanted, "", "")
        while True:
            name = f"{layer}_{numbers[layer]}{dot}{role}" if numbers[layer] else wanted
            if name not in taken and (name == wanted or name not in reserved):
                break
            numbers[layer] += 1
        taken.add(name)
        names[node] = name
    return names
