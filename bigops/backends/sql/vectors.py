"""Short vectors as one expression for each element, which needs neither arrays nor lambdas."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Final

from bigops.backends.sql import scalars
from bigops.backends.sql.query import Expr, Inexpressible, Query, constant, join_nulls
from bigops.core.ir import Node, Primitive, Value

Unrolled = tuple[Expr, ...]  # Each element has the whole vector's conditions for being null.

MOST_UNROLLED: Final = 16  # Elements that an operation is repeated for.
_FOLDS: Final = {"sum": "add", "max": "maximum"}


def join_elements(items: Iterable[Expr]) -> Unrolled:
    items = list(items)
    nulls, level = join_nulls(items), max(item.level for item in items)
    return tuple(replace(item, nulls=nulls, level=level) if nulls else item for item in items)


def pack(q: Query, x: Expr | Unrolled) -> Expr:
    """A vector as an array. Anything else as it is."""
    if isinstance(x, Expr):
        return x
    slots = ", ".join(f"{{{i}}}" for i in range(len(x)))
    array = q.reread(q.whole(q(f"array({slots})", x[0].dtype, *x)), vector=True)
    return array if x[0].nulls else replace(array, nulls=frozenset())


def unroll(q: Query, x: Expr | Unrolled, like: Value, most: int = MOST_UNROLLED) -> Unrolled:
    if not (size := like.shape[0]) or size > most:
        raise Inexpressible(f"the elements of {like.type} one by one")
    if not isinstance(x, Expr):
        return x
    array = q.shared(q.array(x))
    return tuple(q(f"get({{0}}, {i})", x.dtype, array) for i in range(size))


def lower_unrolled(q: Query, node: Node, *operands: Expr | Unrolled) -> Expr | Unrolled | None:
    """The node's result, if its vectors are all unrolled and it can keep them so."""
    name, attrs = node.primitive.name, node.attrs
    vectors = [x for x in operands if not isinstance(x, Expr)]
    if not vectors or len(vectors) < sum(value.ndim for value in node.inputs):
        return None
    if name == "concat":
        return join_elements(item for vector in vectors for item in vector)
    if name == "slice":
        return vectors[0][attrs["start"] : attrs["stop"] : attrs["step"]] or None
    if name == "squeeze" and not node.outputs[0].ndim:
        return vectors[0][0]
    if not node.primitive.elementwise or (size := max(map(len, vectors))) > MOST_UNROLLED:
        return None
    q.repeats += size - 1
    wide = [(q.shared(x),) if isinstance(x, Expr) else x for x in operands]
    return join_elements(scalars.elementwise(q, name, *each, **attrs) for each in _broadcast(wide))


def decompose(q: Query, node: Node, x: Expr | Unrolled) -> Unrolled:
    def compute(name: str, *operands: Expr) -> Expr:
        q.repeats += 1
        return scalars.elementwise(q, name, *operands)

    def apply(primitive: Primitive, *operands: Any) -> Unrolled:
        if fold := _FOLDS.get(primitive.name):
            return (q.shared(functools.reduce(functools.partial(compute, fold), operands[0])),)
        wide = [y if isinstance(y, tuple) else (constant(y, like.dtype),) for y in operands]
        items = (compute(primitive.name, *each) for each in _broadcast(wide))
        return tuple(map(q.shared, items) if primitive.cost == "transcendental" else items)

    assert node.primitive.decomposition
    (like,) = node.inputs
    return node.primitive.decomposition(apply, tuple(map(q.shared, unroll(q, x, like))))


def _broadcast(vectors: Sequence[Unrolled]) -> list[list[Expr]]:
    """The operands of each element."""
    return [[x[i % len(x)] for x in vectors] for i in range(max(map(len, vectors)))]
