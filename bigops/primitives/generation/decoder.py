"""A transformer's decoder as functions of one token, between which its attentions lie."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

from bigops.core.errors import GraphError
from bigops.core.function import Function
from bigops.core.ir import Value, fit_types
from bigops.core.types import TensorType

INDEX: Final = TensorType("int64")
TOKENS: Final = TensorType("int64", (None,))


@dataclass(frozen=True)
class Attention:
    """The shapes of one token's query, key and value: the heads, and their width."""

    query: tuple[int, int]
    key: tuple[int, int]
    value: tuple[int, int]
    is_cross: bool


@dataclass(frozen=True)
class Decoder:
    """The attributes of a `generate` node.

    stages: the first takes a token and its position. Each but the last ends at an attention. It
        gives the query, then for self-attention the key, the value and a bias for each head, and
        then what later stages need. The next takes the attention's result and those. The last
        gives the logits. The bias of the token at position p is added to every score of a key
        that lies p tokens back, which is how relative positions and sliding windows work.
    crosses: for each attention, whether it is over the encoder's states.
    softcaps: for each attention, the bound c of ``c * tanh(score / c)``, or 0 for none.
    choose: takes the logits, the tokens so far, how many of them are new, and how many may be. It
        gives the next token, whether that is the last, and anything else to keep of the step.
    encoder: takes the prompt, and gives a state for each of its tokens.
    projection: takes one such state, and gives the key and the value of each cross-attention.
    """

    stages: tuple[Function, ...]
    crosses: tuple[bool, ...]
    softcaps: tuple[float, ...]
    choose: Function
    encoder: Function | None = None
    projection: Function | None = None

    @cached_property
    def attentions(self) -> list[Attention]:
        projected = iter(self.projection.results if self.projection else ())
        return [
            _read_attention(stage.results, projected if is_cross else None)
            for stage, is_cross in zip(self.stages, self.crosses, strict=False)
        ]

    def count_bytes(self, capacity: int, prompt: int) -> int:
        """The size of one row's caches."""
        return 4 * sum(
            (math.prod(a.key) + math.prod(a.value) + a.query[0])
            * (prompt if a.is_cross else capacity)
            for a in self.attentions
        )

    def check(self) -> None:
        """Refuse functions that do not fit together."""
        if not len(self.stages) - 1 == len(self.crosses) == len(self.softcaps):
            raise GraphError("there must be one attention between each two stages.")
        if not all(v.type.static for stage in self.stages for v in stage.results):
            raise GraphError("a stage's results must have fixed shapes.")
        if bool(self.encoder) != bool(self.projection) or any(self.crosses) != bool(self.encoder):
            raise GraphError("cross-attention, an encoder and a projection go together.")
        if self.encoder and self.projection:
            _check_types(self.encoder.params, [TOKENS])
            states = [TensorType(x.dtype, (None, *x.shape)) for x in self.projection.params]
            _check_types(self.encoder.results, states)
        given = [INDEX, INDEX]
        for stage, attention in zip(self.stages, self.attentions, strict=False):
            _check_types(stage.params, given)
            carried = stage.results[1 if attention.is_cross else 4 :]
            attended = TensorType("float32", (attention.query[0], attention.value[1]))
            given = [attended, *(value.type for value in carried)]
        _check_types(self.stages[-1].params, given)
        logits = [value.type for value in self.stages[-1].results]
        _check_types(self.choose.params, [*logits, TOKENS, INDEX, INDEX])
        _check_types(self.choose.results[:2], [INDEX, TensorType("bool")])
        if not all(value.type.static for value in self.choose.results):
            raise GraphError("what is kept of a step must have a fixed shape.")


def _read_attention(results: Sequence[Value], projected: Iterator[Value] | None) -> Attention:
    found = [*results[:1], *(v for _, v in zip(range(2), projected or results[1:], strict=False))]
    _check_types(found, [TensorType("float32", (None, None))] * 3)
    shapes: Any = [value.shape for value in found]
    query, key, value = shapes
    if not all((*query, *key, *value)) or query[0] % key[0] or key != (value[0], query[1]):
        raise GraphError(f"a query {query} cannot attend to keys {key} and values {value}.")
    if not projected:
        _check_types(results[3:4], [TensorType("float32", query[:1])])
    return Attention(query, key, value, bool(projected))


def _check_types(values: Sequence[Value], types: Sequence[TensorType]) -> None:
    if not fit_types(values, types):
        found, wanted = (", ".join(map(str, side)) for side in ([x.type for x in values], types))
        raise GraphError(f"a function has {found} where {wanted} belongs.")
