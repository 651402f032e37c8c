"""Joining small batches into large ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import inf
from typing import Protocol, TypeVar


class _Weighed(Protocol):
    @property
    def nbytes(self) -> int: ...

    def __len__(self) -> int: ...


Part = TypeVar("Part", bound=_Weighed)
Whole = TypeVar("Whole")


def join_batches(
    parts: Iterable[Part], join: Callable[[list[Part]], Whole], nbytes: int, rows: float = inf
) -> Iterator[Whole]:
    """The parts joined, until they have that many bytes or rows."""
    held: list[Part] = []
    weight = size = 0
    for part in parts:
        held.append(part)
        weight, size = weight + part.nbytes, size + len(part)
        if weight >= nbytes or size >= rows:
            whole, held, weight, size = join(held), [], 0, 0
            yield whole
    if held:
        yield join(held)
