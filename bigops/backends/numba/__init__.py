"""Elementwise work, reductions and tree ensembles, as loops that numba compiles.

A region may also hold operations that NumPy does better. It then runs in tiles that fit the cache,
with a kernel for each stretch between them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from bigops.backends.numba.forest import plan_forest
from bigops.backends.numba.lowering import compilable, is_view
from bigops.backends.numba.runners import Compiled, Tiled, plan_loops, widest
from bigops.core.function import Function
from bigops.core.ir import Node
from bigops.core.types import TEXT
from bigops.primitives.trees.ensemble import tree_ensemble
from bigops.transforms.regions import Backend, Options, Runner, partition

__all__ = ["BACKEND"]


def _per_row(node: Node) -> bool:
    return bool(node.inputs) and not any(value.type.shared for value in node.outputs)


def _accepts(node: Node, options: Options) -> bool:
    if not _per_row(node) or any(v.dtype in TEXT for v in (*node.inputs, *node.outputs)):
        return False
    return node.primitive.elementwise or node.primitive is tree_ensemble or compilable(node)


def _reason(nodes: Sequence[Node], options: Options) -> str | None:
    work = [node for node in nodes if not is_view(node)]
    if any(node.primitive is tree_ensemble for node in work):
        return "a tree ensemble, compiled once the job is large enough"
    # NumPy does one elementwise operation, or one copy, as well as a kernel would.
    simple = all(n.primitive.elementwise or n.primitive.name in ("concat", "check") for n in work)
    if simple and len(work) < 2 and not any(node.primitive.name == "sigmoid" for node in work):
        return None
    if all(map(compilable, work)):
        return "one kernel without temporaries, compiled once the job is large enough"
    left = sorted({node.primitive.name for node in work if not compilable(node)})
    return f"tiles that fit the cache, with NumPy for {', '.join(left)}"


def _runner(function: Function, options: Options) -> Runner:
    if all(map(compilable, function.nodes)):
        return _LOOPS.runner(function, options)
    cut = partition(partition(function, _FORESTS, options), _LOOPS, options)
    return Tiled(cut, widest(function), options.threads)


_FORESTS: Final = Backend(
    "forests",
    lambda node, options: node.primitive is tree_ensemble,
    _reason,
    lambda function, options: Compiled(function, plan_forest),
    joins=False,
)
_LOOPS: Final = Backend(
    "loops",
    lambda node, options: _per_row(node) and compilable(node),
    _reason,
    lambda function, options: Compiled(function, plan_loops),
)
BACKEND: Final = Backend("numba", _accepts, _reason, _runner)
