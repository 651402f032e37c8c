"""Lookups and decision trees, for a Spark that runs no generated Java."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from typing import Final

import numpy as np

from bigops.backends.sql.query import Expr, Inexpressible, Query, literal
from bigops.backends.sql.vectors import Unrolled, unroll
from bigops.core.ir import Node
from bigops.core.types import FLOAT, Array
from bigops.primitives.trees.ensemble import Forest

_MOST_SEARCHED: Final = 64  # Of more keys, only those in one bucket are compared.
_MOST_FLOAT_KEYS: Final = 256
_MOST_TREE_NODES: Final = 5000
_MOST_DEPTH: Final = 40
# HotSpot does not compile a long method, and Spark's fused code is one. This zero has no generated
# code, and so its projection is left out of that, and is cut into short methods.
_UNFUSED_ZERO: Final = "zip_with(array({0}), array({0}), (a, b) -> a)[0]"
MOST_FUSED_NODES: Final = 60


def count_operations(node: Node) -> int:
    """The size of its share of Spark's fused code, in plain operations."""
    if node.primitive.name == "position_in" and len(node.attrs["keys"]) > _MOST_SEARCHED:
        return 25
    if node.primitive.name == "tree_ensemble" and len(node.attrs["feature"]) <= MOST_FUSED_NODES:
        return len(node.attrs["feature"]) // 2
    return bool(node.inputs) and node.primitive.cost != "none"


def find_position(q: Query, node: Node, x: Expr) -> Expr:
    keys: Array = node.attrs["keys"]
    if not (absent := len(keys)):
        return q("IF({0} IS NULL, 0L, 0L)", "int64", x)
    if x.dtype in FLOAT and absent > _MOST_FLOAT_KEYS:
        raise Inexpressible(f"a lookup among {absent} floats")
    if absent <= _MOST_SEARCHED or x.dtype in FLOAT:  # Backwards, as the last of equal keys counts.
        found = q("array_position({0}, {1})", "int64", q.table(keys[::-1], x.dtype), x)
        return q(f"{absent}L - {{0}}", "int64", found)
    count, x = _next_prime(absent), q.shared(x)
    if x.dtype == "string":
        buckets = np.array([zlib.crc32(key.encode()) for key in keys.tolist()]) % count
        bucket = q(f"CAST(crc32(CAST({{0}} AS BINARY)) % {count} AS INT)", "int64", x)
    else:
        buckets = keys.astype(np.int64) % count
        bucket = q(f"CAST(pmod({{0}}, {count}L) AS INT)", "int64", x)
    order = np.lexsort((-np.arange(absent), buckets))
    starts = q.table(np.searchsorted(buckets[order], np.arange(count + 1)), "int64")
    bucket = q.shared(bucket)
    start = q.shared(q("CAST(get({0}, {1}) AS INT)", "int64", starts, bucket))
    size = q("CAST(get({0}, {1} + 1) AS INT) - {2}", "int64", starts, bucket, start)
    search = "CAST(array_position(slice({0}, {1} + 1, {2}), {3}) AS INT)"
    found = q(search, "int64", q.table(keys[order], x.dtype), start, size, x)
    position = f"IF({{0}} = 0, {absent}L, get({{1}}, {{2}} + {{0}} - 1))"
    return q(position, "int64", found, q.table(order, "int64"), start)


def _next_prime(least: int) -> int:
    """Keys in even steps would share few buckets of any other count."""
    while any(least % factor == 0 for factor in range(2, math.isqrt(least) + 1)):
        least += 1
    return least


def walk_trees(q: Query, node: Node, x: Expr | Unrolled) -> Unrolled:
    """Each tree is nested CASEs, once for each column that its leaves add to."""
    forest, dtype = Forest(**node.attrs), node.inputs[0].dtype
    size = max(len(forest.feature) * forest.values.shape[1], forest.width)
    if forest.combine != "sum" or size > _MOST_TREE_NODES or not forest.proper:
        raise Inexpressible("such trees" if size <= _MOST_TREE_NODES else "so many tree nodes")
    features = unroll(q, x, node.inputs[0], most=_MOST_TREE_NODES)
    used = [features[0]]

    def read_feature(position: int, template: str = "") -> str:
        item = features[position]
        used.append(q.shared(q(template, dtype, item) if template else item))
        return used[-1].sql

    def write_tree(at: int, column: int, depth: int = 0) -> str:
        if forest.feature[at] < 0:  # A sum that starts at 0.0 cannot tell it from -0.0.
            return literal(forest.values[forest.children[at, 0], column] + 0, dtype)
        if depth > _MOST_DEPTH:
            raise Inexpressible("so deep a tree")
        passed, failed = (write_tree(child, column, depth + 1) for child in forest.children[at])
        return f"CASE WHEN {_write_test(forest, at, read_feature)} THEN {passed} ELSE {failed} END"

    zero = literal(0, dtype)
    terms = [[_UNFUSED_ZERO.format(zero) if size > MOST_FUSED_NODES else zero]] * forest.width
    for root, first in zip(forest.roots, forest.column, strict=True):
        for column in range(forest.values.shape[1]):
            terms[first + column] = [*terms[first + column], write_tree(root, column)]
    nulls, level = features[0].nulls, max(item.level for item in used)
    return tuple(q.shared(Expr(f"({' + '.join(each)})", dtype, nulls, 1, level)) for each in terms)


def _write_test(forest: Forest, at: int, read_feature: Callable[..., str]) -> str:
    """Spark's NaN is above every number, so it fails each of these unless it is asked for."""
    feature, dtype = forest.feature[at], forest.threshold.dtype.name
    threshold = literal(forest.threshold[at] + 0, dtype)
    if forest.sets is not None and forest.members is not None and forest.sets[at, 1]:
        start, count = forest.sets[at]
        members = ", ".join(map(str, [-2, *np.flatnonzero(forest.members[start : start + count])]))
        test = f"floor(greatest(least({read_feature(feature)}, {count}D), -1D)) IN ({members})"
    elif forest.equality[at]:
        test = f"{read_feature(feature)} = {threshold}"
    else:
        lowest = f"nanvl({{0}}, {literal(-math.inf, dtype)})" if forest.missing[at] else ""
        return f"{read_feature(feature, lowest)} <= {threshold}"
    return f"{test} OR isnan({read_feature(feature)})" if forest.missing[at] else test
