"""A transformer on rows of many lengths, whose token-wise layers take their tokens end to end.

Reading the weights takes as long as some twenty tokens do, and few rows share a length. So a
region is cut into stages. Those with the weights run once for a tile of rows, as if it were one
long row. The others, such as attention, run once for each length in the tile. Nothing is padded.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from bigops.core.columns import expand
from bigops.core.function import Function, copy, rewrite, walk
from bigops.core.ir import Node, Value
from bigops.core.items import keeps_items
from bigops.core.leaves import CONSTANT, constant_value
from bigops.core.types import Array
from bigops.primitives.math.elementwise import check
from bigops.primitives.math.matmul import matmul
from bigops.primitives.shape.indexing import gather
from bigops.primitives.shape.layout import ensure_shape
from bigops.transforms.regions import Backend, Options, Rejected, partition, region

if TYPE_CHECKING:
    from bigops.backends.onnx.session import Session

_FEWEST_WEIGHTS: Final = 1 << 18  # Fewer stay in the cache from one length to the next.
_PACKED_SHARE: Final = 0.9  # Of the weights. A model with many others is better left whole.
_TOKENS: Final = 512  # In a tile. Many more would not fit the cache.
_BY_TOKEN, _BY_LENGTH = "by token", "by length"

Group = Sequence[Array]  # An array for each parameter or result, of rows that share their shapes.


def _has_tokens(value: Value) -> bool:
    """Whether its one ragged axis comes first, but for axes of size 1."""
    shape = value.shape
    return shape.count(None) == 1 and set(shape[: shape.index(None)]) <= {1}


def _is_tokenwise(node: Node, _: Options) -> bool:
    if node.primitive is check or (node.primitive is gather and node.inputs[0].type.static):
        return False  # Neither a check nor a lookup gains by more tokens at a time.
    data = [value for value in node.inputs if value.node.primitive is not CONSTANT]
    return all(map(_has_tokens, (*data, *node.outputs))) and keeps_items(node)


def _count_weights(nodes: Iterable[Node]) -> int:
    arrays = (constant_value(x) for n in nodes if n.primitive is not gather for x in n.inputs)
    return sum(array.size for array in arrays if array is not None)


def _holds_product(nodes: Sequence[Node], options: Options) -> str | None:
    return "it has weights" if any(n.primitive is matmul for n in walk(nodes)) else None


def _declare_width(node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    """Exporters merge the heads with a reshape to -1, but the weights tell the width."""
    if node.primitive is not matmul or inputs[0].shape[-1] or not inputs[1].type.static:
        return None
    x, weights = inputs
    return copy(node, [ensure_shape(x, shape=(*x.shape[:-1], weights.shape[-2:][0])), weights])


def cut_stages(function: Function, options: Options) -> Function | None:
    """`function` with a region for each stage, or None if it would not gain by that."""
    weights = _count_weights(function.walk())
    if weights < _FEWEST_WEIGHTS or all(param.type.static for param in function.params):
        return None
    by_token = Backend(_BY_TOKEN, _is_tokenwise, _holds_product, _no_runner)
    function = partition(rewrite(function, lambda: _declare_width), by_token, options)
    stages = (node.attrs["body"] for node in function.nodes if node.primitive is region)
    if sum(_count_weights(body.walk()) for body in stages) < _PACKED_SHARE * weights:
        return None
    by_length = Backend(_BY_LENGTH, lambda *_: True, lambda *_: "it is left", _no_runner)
    return partition(function, by_length, options)


def _no_runner(*_: Any) -> Any:
    """`Stages` runs these regions, and the interpreter never does."""


@dataclass(frozen=True)
class _Tokens:
    """A value for the rows of a tile, whose tokens lie end to end on the first axis of `joined`."""

    joined: Array
    lengths: list[int]
    groups: list[Array]  # Views of it.

    def __getitem__(self, group: int) -> Array:
        return self.groups[group]


class Stages:
    """The sessions of what `cut_stages` gave."""

    def __init__(self, staged: Function, options: Options) -> None:
        from bigops.backends.onnx.session import Session

        self._staged, self._sessions = staged, dict[Node, Session]()
        varies = {param: not param.type.shared for param in staged.params}
        for node in staged.nodes:
            by_token = node.attrs["backend"] == _BY_TOKEN
            given = [varies[value] and not by_token for value in node.inputs]
            self._sessions[node] = session = Session(
                node.attrs["body"], options, given, is_stage=True
            )
            made = (by_token or differs for differs in session.results_vary)
            varies.update(zip(node.outputs, made, strict=True))

    def run(self, groups: Sequence[Group]) -> list[Group | Rejected | None]:
        """For each group, what a Runner would answer."""
        parts: list[list[Group | None]] = [[] for _ in groups]
        for tile in self._fill_tiles(groups):
            found = self._run_tile([arrays for _, arrays in tile])
            for i, (at, arrays) in enumerate(tile):
                alone = None if found or len(tile) == 1 else self._run_tile([arrays])
                parts[at].append(found[i] if found else alone[0] if alone else None)
        return [
            _join_parts(some) or (Rejected(1) if some and _count_rows(group) > 1 else None)
            for group, some in zip(groups, parts, strict=True)
        ]

    def _fill_tiles(self, groups: Sequence[Group]) -> Iterator[list[tuple[int, Group]]]:
        """Parts of groups, with their groups' numbers. A row counts as its longest ragged axis."""
        shapes = [param.shape for param in self._staged.params]
        axes = [(i, at) for i, shape in enumerate(shapes) for at, n in enumerate(shape, 1) if not n]
        tile: list[tuple[int, Group]] = []
        room = _TOKENS
        for at, arrays in enumerate(groups):
            length = max(arrays[i].shape[axis] for i, axis in axes)
            start, count = 0, _count_rows(arrays) if all(array.size for array in arrays) else 0
            while start < count:
                stop = min(count, start + math.ceil(room / length))
                tile.append((at, [expand(array, count)[start:stop] for array in arrays]))
                start, room = stop, room - (stop - start) * length
                if room <= 0:
                    yield tile
                    tile, room = [], _TOKENS
        if tile:
            yield tile

    def _run_tile(self, groups: Sequence[Group]) -> list[Group] | None:
        counts, staged = list(map(_count_rows, groups)), self._staged
        env: dict[Value, Any] = dict(zip(staged.params, zip(*groups, strict=True), strict=True))
        for node, dead in staged.schedule:
            run = _run_by_token if node.attrs["backend"] == _BY_TOKEN else _run_by_length
            found = run(self._sessions[node], node, [env[value] for value in node.inputs], counts)
            if found is None:
                return None
            env.update(zip(node.outputs, found, strict=True))
            for value in dead:
                del env[value]
        return [[expand(env[y][i], n) for y in staged.results] for i, n in enumerate(counts)]


def _run_by_length(session: Session, _: Node, operands: list[Any], counts: list[int]) -> Any:
    found = []
    for i, count in enumerate(counts):
        results = session.run([x[i] for x in operands], count)
        if results is None or not all(y.size for y in results):
            return None
        found.append(results)
    return zip(*found, strict=True)


def _run_by_token(session: Session, node: Node, operands: list[Any], counts: list[int]) -> Any:
    given = [_join_tokens(x, value, counts) for x, value in zip(operands, node.inputs, strict=True)]
    lengths = given[0].lengths
    if any(x.lengths != lengths for x in given):  # One token is broadcast against many.
        return None
    row = [_shape_rows(x.joined, value, 1) for x, value in zip(given, node.inputs, strict=True)]
    if (results := session.run(row, 1)) is None:
        return None
    bounds = [0, *itertools.accumulate(map(operator.mul, counts, lengths))]
    spans, found = list(zip(bounds, bounds[1:], counts, strict=False)), []
    for y, value in zip(results, node.outputs, strict=True):
        joined = y.reshape(bounds[-1], -1)
        groups = [_shape_rows(joined[start:stop], value, count) for start, stop, count in spans]
        found.append(_Tokens(joined, lengths, groups))
    return found


def _join_tokens(groups: Any, like: Value, counts: Sequence[int]) -> _Tokens:
    if isinstance(groups, _Tokens):
        return groups
    lengths = [array.shape[like.shape.index(None) + 1] for array in groups]
    parts = zip(groups, counts, lengths, strict=True)
    flat = [expand(array, count).reshape(count * length, -1) for array, count, length in parts]
    return _Tokens(np.concatenate(flat) if flat[1:] else flat[0], lengths, groups)


def _shape_rows(tokens: Array, like: Value, count: int) -> Array:
    return tokens.reshape(count, *(size or -1 for size in like.shape))


def _count_rows(group: Group) -> int:
    return max(map(len, group))


def _join_parts(parts: Sequence[Any]) -> Group | None:
    """None unless all ran, and agree on the sizes that come from the data."""
    if None in parts or len({tuple(y.shape[1:] for y in part) for part in parts}) != 1:
        return None
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
