"""The table from primitive to Java, and the walk over a function that applies it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final

import bigops.primitives  # noqa: F401 (They register themselves by name.)
from bigops.analysis.names import name_node
from bigops.backends.jvm import control, elementwise, forest, reductions, shapes, text
from bigops.backends.jvm.code import Code
from bigops.backends.jvm.products import matmul
from bigops.backends.jvm.tensors import JAVA_TYPES, RowTensor, constant, store_tensor
from bigops.core.function import Function
from bigops.core.ir import PRIMITIVES, Node, Primitive, Value
from bigops.core.types import TEXT

_MOST_FUSED: Final = 16  # Operations in one loop's expression.
_MOST_ELEMENTS: Final = 1 << 27
_MOST_NODES: Final = 20_000  # A class holds 65,535 names and numbers.

_Lowering = Callable[..., RowTensor]
_BY_NAME: Final[dict[str, _Lowering]] = {
    "constant": lambda code, node: constant(code, node.attrs["value"], node.attrs["dtype"]),
    "cast": elementwise.cast,
    "check": elementwise.check,
    "reshape": shapes.reshape,
    "expand_dims": shapes.expand_dims,
    "squeeze": shapes.squeeze,
    "ensure_shape": shapes.ensure_shape,
    "broadcast_to": shapes.broadcast_to,
    "permute": shapes.permute,
    "slice": shapes.slice_axis,
    "concat": shapes.concat,
    "dim": shapes.dim,
    "iota": shapes.iota,
    "gather": shapes.gather,
    "scatter": shapes.scatter,
    "argmax": reductions.position,
    "argmin": reductions.position,
    "cumsum": reductions.cumsum,
    "top_k": reductions.top_k,
    "matmul": matmul,
    "tree_ensemble": forest.tree_ensemble,
    "position_in": text.position_in,
    "string_hash": text.string_hash,
    "substring": text.substring,
    "join_text": text.join_text,
    "hash_buckets": text.ids,
    "lookup_tokens": text.ids,
    "parse_pairs": text.parse_pairs,
}
# These run only where no operand is null, and give one result.
_STRICT: Final[dict[Primitive, _Lowering]] = {
    **dict.fromkeys(elementwise.PRIMITIVES, elementwise.lower),
    **dict.fromkeys(reductions.PRIMITIVES, reductions.reduce),
    **{PRIMITIVES[name]: lowering for name, lowering in _BY_NAME.items()},
}
_CONTROL: Final[dict[Primitive, Callable[..., list[RowTensor]]]] = {
    PRIMITIVES["null"]: control.null,
    PRIMITIVES["is_null"]: control.is_null,
    PRIMITIVES["fill_null"]: control.fill_null,
    PRIMITIVES["switch"]: control.switch,
    PRIMITIVES["while"]: control.while_loop,
}
_ONLY_IF: Final = {
    PRIMITIVES["cast"]: elementwise.casts,
    PRIMITIVES["scatter"]: shapes.scatters,
    PRIMITIVES["top_k"]: reductions.inserts_top_k,
    PRIMITIVES["tree_ensemble"]: forest.takes,
}


def has_lowering(primitive: Primitive) -> bool:
    declared = primitive.formulas.java or primitive.decomposition
    return primitive in _STRICT or primitive in _CONTROL or bool(declared)


def supports(node: Node) -> bool:
    """Whether the node itself can be lowered, whatever its bodies hold."""
    return (
        has_lowering(node.primitive)
        and all(
            v.dtype in JAVA_TYPES and math.prod(s or 1 for s in v.shape) <= _MOST_ELEMENTS
            for v in (*node.inputs, *node.outputs)
        )
        and (node.primitive not in _ONLY_IF or _ONLY_IF[node.primitive](node))
    )


def obstacle(function: Function) -> str | None:
    """What the JVM cannot express of `function`, if anything."""
    nodes = list(function.walk())
    if len(nodes) > _MOST_NODES:
        return f"a graph of more than {_MOST_NODES:,} nodes"
    ends = (v for v in (*function.results, *function.params) if v in function.used)
    return next((_describe(node) for node in nodes if not supports(node)), None) or next(
        (f"the dtype {value.dtype}" for value in ends if value.dtype not in JAVA_TYPES), None
    )


def _describe(node: Node) -> str:
    """The types are shown where they are the obstacle."""
    return repr(node) if has_lowering(node.primitive) else name_node(node)


def lower(code: Code, function: Function, args: Sequence[RowTensor]) -> list[RowTensor]:
    env = dict(zip(function.params, args, strict=True))
    lower_nodes(code, function, function.nodes, env)
    return [env[value] for value in function.results]


def lower_nodes(
    code: Code, function: Function, nodes: Sequence[Node], env: dict[Value, RowTensor]
) -> None:
    """Add the results of some of the function's nodes to `env`."""
    for node in nodes:
        operands = [env[value] for value in node.inputs]
        with code.catch_failures() as failed:
            if node.primitive in _CONTROL:
                results = _CONTROL[node.primitive](code, lower, node, *operands)
            else:
                results = [_strict(code, node, operands, function.count_uses(node.outputs[0]))]
        results = [replace(x, nulls=x.nulls | failed) for x in results]
        env.update(zip(node.outputs, results, strict=True))


def _strict(code: Code, node: Node, operands: Sequence[RowTensor], uses: int) -> RowTensor:
    nulls = frozenset(flag for x in operands for flag in x.nulls)
    nulls = frozenset([code.any_of(nulls)]) if len(nulls) > 2 else nulls
    # Arithmetic on what a null leaves in a variable does no harm, and needs no branch.
    harmless = not (
        any(x.shape or x.dtype in TEXT for x in operands) or node.outputs[0].ndim or node.can_fail
    )
    declared: _Lowering = (
        reductions.decompose if node.primitive.decomposition else elementwise.lower
    )
    with code.unless(() if harmless else nulls):
        x = _STRICT.get(node.primitive, declared)(code, node, *operands)
        if node.inputs and (not x.shape or x.work > (_MOST_FUSED if uses == 1 else 0)):
            x = store_tensor(code, x)
        return replace(_declare_sizes(code, x, node), nulls=nulls)


def _declare_sizes(code: Code, x: RowTensor, node: Node) -> RowTensor:
    """`x` with numbers for the sizes that its type fixes, and variables for the others."""
    shape = [
        fixed if fixed is not None else own if isinstance(own, str) else code.variable("int", own)
        for own, fixed in zip(x.shape, node.outputs[0].shape, strict=True)
    ]
    return replace(x, shape=tuple(shape))
