"""The loop that writes each row's tokens, for many rows at a time.

In a pass through the decoder, every token is a row of the batch: the next one of each row that is
writing, and pieces of new rows' prompts. So the weights are read once for all, and nothing is
padded. A row that finishes frees its caches for a row that waits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from bigops.core.columns import (
    NULL,
    Column,
    Pieces,
    expand,
    from_rows,
    groups,
    join_rows,
    present,
)
from bigops.core.errors import GraphError
from bigops.core.function import Call, Function, map_bodies
from bigops.core.interpreter import Batch
from bigops.core.ir import Primitive, Value, always
from bigops.core.leaves import placeholder
from bigops.core.types import Array, TensorType, numpy_dtype
from bigops.primitives.generation.attention import (
    Cache,
    Span,
    allocate_cache,
    attend,
    extend_caches,
    group_heads,
)
from bigops.primitives.generation.decoder import Decoder

CACHE_BYTES: Final = 512 << 20  # For the rows in progress. One that needs more runs alone.
MOST_ROWS: Final = 128
_PASS_TOKENS: Final = 512
_ROW_TOKENS: Final = 128  # In one pass. Their scores take this times the row's length.


@dataclass(eq=False)
class _Row:
    """`tokens` are the decoder's, of which the first `cached` have been through it."""

    number: int
    prompt: Array
    tokens: list[int]
    most: int
    cached: int = 0
    caches: list[Cache] = field(default_factory=list)
    steps: list[list[Array]] = field(default_factory=list)  # What `choose` gave.
    done: bool = False
    failed: bool = False

    @property
    def capacity(self) -> int:
        return len(self.tokens) - len(self.steps) + self.most - 1  # The last token is not fed.


def _generate(batch: Batch, *operands: Column, prepared: Decoder, **_: Any) -> list[Column]:
    rows = _read_rows(batch, operands)
    # The longest first. Rows of one length then share a call of the encoder.
    waiting = sorted(rows, key=lambda row: len(row.prompt))
    live: list[_Row] = []
    while waiting:
        live += _admit_rows(batch, prepared, waiting, live)
        # Rows are let in several at a time, since each call of the encoder reads its weights.
        fewest = len(live) * 3 // 4 if waiting else 0
        while len(live) > fewest:
            _run_pass(batch, prepared, live)
            for row in live:
                if row.done or row.failed:
                    row.caches.clear()
            live = [row for row in live if not (row.done or row.failed)]
    steps = {row.number: row.steps for row in rows if not row.failed}
    return [
        from_rows(
            [np.array([s[i] for s in steps[n]]) if n in steps else None for n in range(batch.size)]
        )
        for i in range(len(prepared.choose.results))
    ]


def _read_rows(batch: Batch, operands: Sequence[Column]) -> list[_Row]:
    rows = []
    for numbers, arrays in groups(operands, batch.size):
        prompts, starts, limits = (expand(array, len(numbers)) for array in arrays)
        bad = (limits < 1) | (not prompts.size) | (not starts.size)
        batch.fail(numbers[bad], "generate needs a token to start from, and room for one more.")
        good = (array[~bad] for array in (numbers, prompts, starts, limits))
        rows += [
            _Row(int(n), p, s.tolist(), int(most)) for n, p, s, most in zip(*good, strict=True)
        ]
    return rows


def _admit_rows(
    batch: Batch, decoder: Decoder, waiting: list[_Row], live: Sequence[_Row]
) -> list[_Row]:
    """Take the rows that there is room for off the end of `waiting`, and give them caches."""

    def count_bytes(row: _Row) -> int:
        return decoder.count_bytes(row.capacity, len(row.prompt))

    free, rows = CACHE_BYTES - sum(map(count_bytes, live)), list[_Row]()
    while waiting and len(live) + len(rows) < MOST_ROWS:
        free -= count_bytes(waiting[-1])
        if free < 0 and (live or rows):
            break
        rows.append(waiting.pop())
    encoded = _encode_prompts(batch, decoder, rows)
    for row in rows:
        crossed = iter(encoded.get(row, ()))
        if not row.failed:
            row.caches = [
                next(crossed)
                if a.is_cross
                else allocate_cache(a.query[0], a.key, a.value, row.capacity)
                for a in decoder.attentions
            ]
    return [row for row in rows if not row.failed]


def _encode_prompts(
    batch: Batch, decoder: Decoder, rows: Sequence[_Row]
) -> dict[_Row, list[Cache]]:
    """Each row's caches for cross-attention."""
    if not (decoder.encoder and decoder.projection and rows):
        return {}
    (column,) = _select(batch, rows).run(decoder.encoder, [join_rows([row.prompt for row in rows])])
    states = {
        rows[i]: own
        for places, (data,) in groups([column], len(rows))
        for i, own in zip(places, expand(data, len(places)), strict=True)
    }
    caches = {}
    for row in rows:
        row.failed = row not in states
    while states:
        some: dict[_Row, Array] = {}
        while states and sum(map(len, some.values())) < _PASS_TOKENS:
            some.update([states.popitem()])
        owners = [row for row, own in some.items() for _ in own]
        found = _run(batch, owners, decoder.projection, [np.concatenate(list(some.values()))])
        bounds = np.cumsum([len(own) for own in some.values()])[:-1]
        for row, *parts in zip(some, *(np.split(x, bounds) for x in found), strict=True):
            own_parts = [group_heads(part, part.shape[1]).copy() for part in parts]
            caches[row] = list(map(Cache, own_parts[::2], own_parts[1::2]))
    return caches


def _run_pass(batch: Batch, decoder: Decoder, live: Sequence[_Row]) -> None:
    """Feed the decoder tokens that it has not seen. A row that has no more gets its next."""
    spans: dict[_Row, Span] = {}
    owners: list[_Row] = []
    for row in live:
        if count := min(len(row.tokens) - row.cached, _ROW_TOKENS, _PASS_TOKENS - len(owners)):
            spans[row] = Span.of(len(owners), row.cached, count)
            owners += [row] * count
            row.cached += count
    placed = list(spans.values())
    values = [
        np.concatenate([row.tokens[span.in_row] for row, span in spans.items()]),
        np.concatenate([span.distances[:, 0] for span in placed]),  # The positions.
    ]
    for i, stage in enumerate(decoder.stages[:-1]):
        query, *values = _run(batch, owners, stage, values)
        caches = [row.caches[i] for row in spans]
        if not decoder.crosses[i]:
            key, value, bias, *values = values
            extend_caches(caches, placed, key, value, bias)
        values.insert(0, attend(caches, placed, query, decoder.softcaps[i]))
    if ready := [row for row in spans if row.cached == len(row.tokens)]:
        last = [spans[row].in_batch.stop - 1 for row in ready]
        logits = _run(batch, ready, decoder.stages[-1], [value[last] for value in values])
        _choose_tokens(batch, decoder.choose, ready, logits)


def _choose_tokens(
    batch: Batch, choose: Function, rows: Sequence[_Row], logits: Sequence[Array]
) -> None:
    tokens = join_rows([row.tokens for row in rows]) if choose.params[-3] in choose.used else NULL
    counts, limits = np.array([(len(row.steps), row.most) for row in rows], np.int64).T
    found = _run(batch, rows, choose, [*logits, tokens, counts, limits])
    for row, *step in zip(rows, *found, strict=True):
        row.steps.append(step)
        row.tokens.append(int(step[0]))
        row.done = bool(step[1]) or len(row.steps) == row.most


def _select(batch: Batch, owners: Sequence[_Row]) -> Batch:
    """A batch whose failures count against these rows, which may repeat."""
    return batch.subset(np.array([row.number for row in owners]))


def _run(
    batch: Batch, owners: Sequence[_Row], function: Function, args: Sequence[Column]
) -> list[Array]:
    """Results of fixed shapes, as whole arrays. Where one is missing, its owner has failed."""
    arrays, size = [], len(owners)
    columns = _select(batch, owners).run(function, args)
    for column, value in zip(columns, function.results, strict=True):
        if isinstance(column, Pieces):
            shape: Any = (size, *value.shape)
            arrays.append(np.zeros(shape, numpy_dtype(value.dtype)))
            for places, data in column.parts:
                arrays[-1][places] = data
            for place in np.flatnonzero(~present(column, size)).tolist():
                owners[place].failed = True
        else:
            arrays.append(expand(column, size))
    return arrays


def _generate_type(*operands: TensorType, **attrs: Any) -> tuple[TensorType, ...]:
    if [(x.dtype, x.ndim) for x in operands] != [("int64", 1), ("int64", 1), ("int64", 0)]:
        raise GraphError("takes two vectors of int64 tokens and an int64 count.")
    (decoder := Decoder(**attrs)).check()
    return tuple(TensorType(v.dtype, (None, *v.shape)) for v in decoder.choose.results)


def _retrace(call: Call, wanted: Sequence[bool], *operands: Value, **attrs: Any) -> Sequence[Value]:
    def trace(body: Function) -> Function:
        params = tuple(placeholder(param.type) for param in body.params)
        return Function(params, tuple(call(body, params)))

    return generate.bind(*operands, **map_bodies(attrs, trace))


# The operands are the encoder's prompt, the decoder's first tokens, and the most tokens to add.
# The attributes are a `Decoder`'s. Each result holds one of `choose`'s, for all of the row's steps.
generate: Final[Primitive] = Primitive(
    "generate",
    _generate_type,
    evaluate=_generate,
    retrace=_retrace,
    can_fail=always,
    passes_operands=False,
    prepare=Decoder,
)
