"""Cutting a function into regions, each of which a faster back end runs as one node."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import starmap
from typing import Any, Final

import numpy as np

from bigops.analysis.sizes import coarse, row_bytes
from bigops.core.columns import (
    Column,
    Ragged,
    groups,
    merge_results,
    pick,
    pieces,
    take,
)
from bigops.core.function import Function, close_over, descend
from bigops.core.interpreter import Batch
from bigops.core.ir import Node, Primitive
from bigops.core.items import gather_items, is_itemwise, reduces_items, spread_items
from bigops.core.leaves import CONSTANT
from bigops.core.types import Array
from bigops.primitives.shape.indexing import argwhere

_INTERPRETED_BYTES: Final = 64 << 20  # The most for one value of the rows that are handed back.


@dataclass(frozen=True)
class Rejected:
    """A runner's answer when some rows are bad: to try again with this many `rows` at a time."""

    rows: int

    def __bool__(self) -> bool:
        return False


# Maps a region's arrays to its results, like a kernel. It returns None to have the interpreter
# run these rows: when one of them is bad, or the job is too small to be worth compiling. One that
# gains by seeing rows of many shapes together has `run_groups`, from such arrays to such answers.
Runner = Callable[..., Sequence[Array] | Rejected | None]


@dataclass(frozen=True)
class Options:
    """What the back ends may use."""

    threads: int | None = None  # None: as many as the machine has.
    device: str = "cpu"
    eager: bool = False  # Everything is compiled before the first row, and nothing after it.


@dataclass(frozen=True)
class Backend:
    """A faster way to run some nodes.

    accepts: whether it can run the node, with the interpreter's results.
    reason: why it should run this connected group of accepted nodes, or None if it should not.
    runner: makes the Runner of a region. It must be quick: compile on the first call.
    joins: whether connected nodes share a region. Otherwise each has its own.
    """

    name: str
    accepts: Callable[[Node, Options], bool]
    reason: Callable[[Sequence[Node], Options], str | None]
    runner: Callable[[Function, Options], Runner]
    joins: bool = True


def _run_region(
    batch: Batch,
    *args: Column,
    body: Function,
    run: Runner,
    recut: Callable[[], Function | None],
    prepared: dict[Any, int],
    **_: str,
) -> Any:
    if batch.meter and any(node.primitive.name in ("switch", "while") for node in body.nodes):
        return batch.run(body, args)  # Only the interpreter counts the rows of each branch.
    if Ragged in map(type, args) and (for_items := recut()):
        if for_items is not body:
            return replace(batch, meter=None).run(for_items, args)
        if spread := spread_items(body.params, args, any(node.can_fail for node in body.nodes)):
            return gather_items(run(*spread[1]), spread[0]) or batch.run(body, args)
    done: list[tuple[Array, Sequence[Column]]] = []
    left = np.ones(batch.size, bool)
    tries = list(groups(args, batch.size))
    run_groups = getattr(run, "run_groups", partial(starmap, run))
    while tries:
        tried, tries = tries, []
        for (rows, arrays), results in zip(tried, run_groups([a for _, a in tried]), strict=True):
            if isinstance(results, Rejected):
                slices = _slices(len(rows), results.rows)
                tries += [(rows[some], [pick(array, some) for array in arrays]) for some in slices]
            elif results and len(rows) == batch.size:
                return results
            elif results:
                left[rows] = False
                done.append((rows, results))
    # The interpreter gets the rest, and the rows with a null, which may have some of the results.
    rest = np.flatnonzero(left)
    most = _most_rows(body, args, prepared) if len(rest) > 1 else 1
    if len(rest) == batch.size <= most:
        return batch.run(body, args)
    for rows in (rest[some] for some in _slices(len(rest), most)):
        done.append((rows, batch.subset(rows).run(body, [take(arg, rows) for arg in args])))
    return merge_results(done, len(body.results), batch.size)


def _recut_for_items(body: Function, backend: Backend, options: Options) -> Function | None:
    """A region's body for rows of many lengths, or None if those have to be grouped by length.

    Its itemwise nodes become regions of their own, and the interpreter reduces between them.
    """
    work = [node for node in body.nodes if node.primitive is not CONSTANT]
    if all(map(is_itemwise, work)):
        return body
    if options.eager or not all(n.static or is_itemwise(n) or reduces_items(n) for n in work):
        return None
    for kind in (is_itemwise, lambda node: node.static):
        body = partition(body, replace(backend, accepts=lambda node, _: kind(node)), options)  # noqa: B023
    return body


def _slices(count: int, most: int) -> list[Array]:
    return [np.arange(start, min(start + most, count)) for start in range(0, count, most)]


def _most_rows(body: Function, args: Sequence[Column], known: dict[Any, int]) -> int:
    """How many rows the interpreter may take at once, if all were as large as the largest."""
    shapes = [
        max((data.shape[1:] for _, data in pieces(arg, 1)), key=math.prod, default=param.shape)
        for param, arg in zip(body.params, args, strict=True)
    ]
    if (key := coarse(shapes)) not in known:
        known[key] = max(1, _INTERPRETED_BYTES // row_bytes(body, shapes))
    return known[key]


region: Final = Primitive(
    "region",
    lambda *types, body, **_: tuple(value.type for value in body.results),
    evaluate=_run_region,
    pure=False,
    sets_level=True,
    prepare=lambda **_: {},
)


def partition(function: Function, backend: Backend, options: Options) -> Function:
    """`function`, with what `backend` runs well replaced by regions, in branches and loops too."""
    stage, clusters = _clusters(
        function, lambda node: backend.accepts(node, options), backend.joins
    )
    reasons = {id(cluster): backend.reason(cluster, options) for cluster in _distinct(clusters)}
    env = {param: param for param in function.params}
    for node in sorted(function.nodes, key=stage.__getitem__):
        cluster = clusters.get(node)
        if cluster is None or not reasons[id(cluster)]:
            inputs = [env[value] for value in node.inputs]
            results = descend(node, inputs, lambda body: partition(body, backend, options))
            env.update(zip(node.outputs, results, strict=True))
        elif node is cluster[0]:
            members = set(cluster)
            leaving = function.leaving(cluster, members)
            (body,), captured = close_over([leaving], members.__contains__)
            attrs = {"backend": backend.name, "reason": reasons[id(cluster)]}
            run = backend.runner(body, options)
            recut = cache(partial(_recut_for_items, body, backend, options))
            operands = (env[value] for value in captured)
            results = region.bind(*operands, body=body, run=run, recut=recut, **attrs)
            env.update(zip(leaving, results, strict=True))
    return function.returning(env[value] for value in function.results)


def _distinct(clusters: dict[Node, list[Node]]) -> list[list[Node]]:
    return list({id(cluster): cluster for cluster in clusters.values()}.values())


def _clusters(
    function: Function, accepts: Callable[[Node], bool], joins: bool
) -> tuple[dict[Node, int], dict[Node, list[Node]]]:
    """Each node's stage, and each accepted node's connected group within its stage.

    Accepted nodes have odd stages and the others even ones. A stage never reads a later one, so
    no path leaves a group and comes back into it.

    Each `argwhere` has a stage of its own. A region runs once for each combination of shapes, so
    one that read the rows of four experts would see hardly two rows alike.
    """
    last_count = -2
    stage: dict[Node, int] = {}
    clusters: dict[Node, list[Node]] = {}
    for node in function.nodes:
        accepted = node.primitive not in (CONSTANT, region) and accepts(node)
        earliest = max((stage.get(value.node, 0) for value in node.inputs), default=0)
        if node.primitive is argwhere:
            earliest = last_count = max(earliest + earliest % 2, last_count + 2)
        stage[node] = earliest + (earliest % 2 != accepted)
        if accepted:
            before = [value.node for value in node.inputs] if joins else []
            near = {other: clusters[other] for other in before if stage.get(other) == stage[node]}
            joined, *others = sorted(_distinct(near), key=len, reverse=True) or [[]]
            for member in [*(member for other in others for member in other), node]:
                joined.append(member)
                clusters[member] = joined
    for cluster in _distinct(clusters):
        cluster.sort(key=lambda node: node.serial)
    return stage, clusters
