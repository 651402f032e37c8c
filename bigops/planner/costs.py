"""The cost model: nanoseconds of one core for one row, on each engine.

`benchmarks/costs.py` measures the rates. What a job pays once is spread over a million rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Final

from bigops.backends.jvm import has_batch_kernel
from bigops.backends.sql import Query
from bigops.backends.sql.tables import MOST_FUSED_NODES
from bigops.core.function import Function, bodies
from bigops.core.ir import Node
from bigops.core.leaves import constant_value
from bigops.core.types import TEXT, TensorType, numpy_dtype
from bigops.data.feeds import Feed
from bigops.primitives.control.flow import switch, while_loop
from bigops.primitives.math.matmul import matmul
from bigops.primitives.shape.indexing import gather
from bigops.primitives.shape.lookup import position_in
from bigops.primitives.trees.ensemble import tree_ensemble


@dataclass(frozen=True)
class Rates:
    stage: float  # For entering the engine at all.
    node: float
    element: float
    transcendental: float
    text: float
    product: float  # One multiplication and addition of a matrix product.
    tree: float
    spill: float  # A forest n times as large as the cache takes n to this power times as long.
    # A product with constant weights, up to each size in bytes: the nearer the cache, the quicker.
    weights: tuple[tuple[float, float], ...] = ()
    # Of Java with batches: the rates of the nodes that get none, and whether it has the Vector API.
    by_row: Rates | None = None
    vector_api: bool = False


PYTHON: Final = Rates(
    stage=950, node=1, element=0.5, transcendental=8, text=80, product=0.045, tree=7, spill=0.5
)
JVM: Final = Rates(
    stage=30, node=1, element=0.4, transcendental=12, text=40, product=1, tree=7, spill=1
)
_JVM_WEIGHTS: Final = ((1 << 19, 0.085), (1 << 24, 0.1), (math.inf, 0.4))
_WITHOUT_VECTOR_API: Final = 2
_BATCH_STAGE: Final = 150
_BATCH_PRODUCT: Final = 0.05
_BATCH_TREE: Final = 4
_CACHED_TREE_NODES: Final = 50_000
_MOST_SPILL: Final = 40  # By then every step misses the cache.
_SQL_NODE: Final = 5
_SQL_LEVEL: Final = 10
_SQL_ELEMENT: Final = 8
_SQL_CHECK: Final = 4
_SQL_LOOKUP: Final = 100
_SQL_CONSTANT: Final = 0.008  # This and the next are for planning and compiling.
_SQL_TREE_NODE: Final = 0.5
_SQL_TREE: Final = 25
_SQL_UNFUSED: Final = 150
# Between the JVM and Python, in either direction.
_CROSS_COLUMN: Final = 25
_CROSS_TEXT: Final = 100
_CROSS_ELEMENT: Final = 30
_CROSS_BYTE: Final = 2
_READ_ELEMENT: Final = 1

_RAGGED: Final = 32  # Guesses at what only the data can tell.
_TURNS: Final = 16


def java_rates(vector_api: bool, batches: bool) -> Rates:
    factor = 1 if vector_api else _WITHOUT_VECTOR_API
    by_row = replace(JVM, weights=tuple((most, factor * rate) for most, rate in _JVM_WEIGHTS))
    in_batches = replace(
        by_row,
        stage=_BATCH_STAGE,
        tree=_BATCH_TREE,
        spill=PYTHON.spill,
        weights=((math.inf, _BATCH_PRODUCT),),
        by_row=by_row,
        vector_api=vector_api,
    )
    return in_batches if batches else by_row


def elements(of: TensorType) -> int:
    return math.prod(_RAGGED if size is None else size for size in of.shape)


def compute_cost(function: Function, rates: Rates) -> float:
    return sum(node_cost(node, rates) for node in function.nodes)


def node_cost(node: Node, rates: Rates) -> float:
    if rates.by_row and not has_batch_kernel(node, rates.vector_api):
        rates = rates.by_row
    if inner := [compute_cost(body, rates) for body in bodies(node)]:
        share = {switch: 1 / len(inner), while_loop: _TURNS}.get(node.primitive, 1)
        return rates.node + share * sum(inner)
    if not node.inputs or node.primitive.cost == "none":
        return 0
    made = elements(node.outputs[0].type)
    if node.primitive is tree_ensemble:
        size = min(max(len(node.attrs["feature"]) / _CACHED_TREE_NODES, 1), _MOST_SPILL)
        trees = len(node.attrs["roots"]) * made / max(node.attrs["width"], 1)
        return float(rates.tree * trees * size**rates.spill)
    if node.primitive is matmul:
        return rates.node + made * (node.inputs[0].shape[-1] or _RAGGED) * _product(node, rates)
    if node.primitive is not gather:
        made = max(made, *(elements(value.type) for value in node.inputs))
    if any(value.dtype in TEXT for value in node.inputs):
        return rates.node + made * rates.text
    slow = node.primitive.cost == "transcendental"
    return rates.node + made * (rates.transcendental if slow else rates.element)


def _product(node: Node, rates: Rates) -> float:
    weights = constant_value(node.inputs[1])
    if weights is None and node.inputs[1].ndim == 1:
        weights = constant_value(node.inputs[0])
    if not rates.weights or weights is None or weights.ndim != 2 or weights.dtype.kind != "f":
        return rates.product
    rate = next(rate for most, rate in rates.weights if weights.nbytes <= most)
    return rate * weights.itemsize / 4


def in_sql(function: Function, query: Query, feeds: Sequence[Feed]) -> float:
    checked = sum(elements(feed.wanted) for feed in feeds if feed.depth and not feed.trusted)
    values = (value for node in function.walk() for value in (*node.inputs, *node.outputs))
    widest = max((elements(value.type) for value in values), default=1)
    return (
        sum(map(_node_in_sql, function.walk()))
        + _SQL_NODE * query.repeats
        + _SQL_CONSTANT * query.constants
        + _SQL_LEVEL * max(len(query.levels) - 1, 0)
        + _SQL_ELEMENT * query.element_operations * widest
        + _SQL_CHECK * checked
    )


def _node_in_sql(node: Node) -> float:
    if node.primitive is position_in:
        return _SQL_LOOKUP * elements(node.inputs[0].type)
    if node.primitive is not tree_ensemble:
        return _SQL_NODE * bool(node.inputs)
    columns, attrs = node.attrs["values"].shape[1], node.attrs
    trees, nodes = columns * len(attrs["roots"]), columns * len(attrs["feature"])
    unfused = attrs["width"] * (nodes > MOST_FUSED_NODES)
    return float(_SQL_TREE * trees + _SQL_TREE_NODE * nodes + _SQL_UNFUSED * unfused)


def read_cost(feed: Feed) -> float:
    """For the JVM to take a column, or to hand one back."""
    return _READ_ELEMENT * elements(feed.wanted)


def crossing_cost(feed: Feed) -> float:
    """For a column to pass between the JVM and Python."""
    count = elements(feed.wanted)
    if feed.packed:
        return _CROSS_COLUMN + _CROSS_BYTE * count * numpy_dtype(feed.packed.dtype).itemsize
    each = _CROSS_TEXT if feed.wanted.dtype in TEXT else _CROSS_ELEMENT * bool(feed.wanted.ndim)
    return _CROSS_COLUMN + each * count * (1 + (feed.found == "vector"))
