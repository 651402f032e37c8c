"""Reducing many items to one result, in parts that can be computed apart and merged."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Generic, TypeVar

from bigops.core.columns import Column

Item = TypeVar("Item")
State = TypeVar("State")
Result = TypeVar("Result")
Chunk = TypeVar("Chunk")

# A function's results for a batch, and how many rows the batch has.
Rows = tuple[Sequence[Column], int]

_LEAST_WEIGHT: Final = 1 << 16  # Chunks that wait longer fall out of the processor's cache.
_MOST_WAITING: Final = 256


class Aggregator(ABC, Generic[Item, State, Result]):
    """A reduction. Each partition makes a state from its items, and the states merge.

    An aggregator holds its settings only, so one serves any number of passes. It and its states
    are pickled. `update` and `merge` may change the state that they get first, and return it.
    """

    @abstractmethod
    def start(self) -> State:
        """The state of no items."""

    @abstractmethod
    def update(self, state: State, item: Item) -> State:
        """The state with one more item."""

    @abstractmethod
    def merge(self, state: State, other: State) -> State:
        """The state of the items of both."""

    @abstractmethod
    def finish(self, state: State) -> Result:
        """The answer, from the state of all items."""

    def pack_state(self, state: State) -> State:
        """The same state, made small before it travels."""
        return state

    def over(self, items: Iterable[Item]) -> State:
        """The state of one partition."""
        return self.pack_state(functools.reduce(self.update, items, self.start()))


@dataclass(frozen=True)
class Merging(Aggregator[Item, Item | None, Item | None]):
    """For items that are partial results already. It gives None if there are none.

    >>> Merging(max).over([3, 8, 5])
    8
    """

    combine: Callable[[Item, Item], Item]

    def start(self) -> None:
        return None

    def update(self, state: Item | None, item: Item) -> Item | None:
        return self.merge(state, item)

    def merge(self, state: Item | None, other: Item | None) -> Item | None:
        if state is None or other is None:
            return other if state is None else state
        return self.combine(state, other)

    def finish(self, state: Item | None) -> Item | None:
        return state


@dataclass(frozen=True)
class Together(Aggregator[Rows, list[Any], list[Any]]):
    """Several aggregators in one pass. Each reads the columns at its own `positions`."""

    parts: tuple[Aggregator[Rows, Any, Any], ...]
    positions: tuple[tuple[int, ...], ...]

    def start(self) -> list[Any]:
        return [part.start() for part in self.parts]

    def update(self, state: list[Any], item: Rows) -> list[Any]:
        columns, size = item
        return [
            part.update(held, ([columns[i] for i in read], size))
            for part, read, held in zip(self.parts, self.positions, state, strict=True)
        ]

    def merge(self, state: list[Any], other: list[Any]) -> list[Any]:
        return [part.merge(a, b) for part, a, b in zip(self.parts, state, other, strict=True)]

    def pack_state(self, state: list[Any]) -> list[Any]:
        return [part.pack_state(held) for part, held in zip(self.parts, state, strict=True)]

    def finish(self, state: list[Any]) -> list[Any]:
        return [part.finish(held) for part, held in zip(self.parts, state, strict=True)]


class Compacting(Aggregator[Rows, list[Chunk], Result]):
    """An aggregator whose state may grow, such as a table of counts.

    Merging each small batch into a large table would take quadratic time. So chunks wait behind
    the first one until they weigh as much as it does.
    """

    @abstractmethod
    def chunks(self, rows: Rows) -> Iterable[Chunk]:
        """A batch as chunks, with as little work as can be."""

    @abstractmethod
    def compact(self, chunks: Sequence[Chunk]) -> Chunk:
        """One small chunk that stands for the same rows as `chunks`."""

    @abstractmethod
    def weight(self, chunk: Chunk) -> int:
        """How many numbers or strings the chunk holds."""

    def start(self) -> list[Chunk]:
        return []

    def update(self, state: list[Chunk], item: Rows) -> list[Chunk]:
        for chunk in self.chunks(item):
            state = self.merge(state, [chunk]) if state else [self.compact([chunk])]
        return state

    def merge(self, state: list[Chunk], other: list[Chunk]) -> list[Chunk]:
        state = state + other
        first, *waiting = [*map(self.weight, state)] or [0]
        due = sum(waiting) >= max(first, _LEAST_WEIGHT) or len(waiting) >= _MOST_WAITING
        return self.pack_state(state) if due else state

    def pack_state(self, state: list[Chunk]) -> list[Chunk]:
        return [self.compact([state[0], self.compact(state[1:])])] if len(state) > 1 else state


@dataclass(frozen=True)
class Bounded(Aggregator[Rows, list[Any] | None, Result | None]):
    """`inner`, which gives up with None once its compacted state weighs more than `most`."""

    inner: Compacting[Any, Result]
    most: int

    def _check_weight(self, state: list[Any]) -> list[Any] | None:
        return None if state and self.inner.weight(state[0]) > self.most else state

    def start(self) -> list[Any]:
        return self.inner.start()

    def update(self, state: list[Any] | None, item: Rows) -> list[Any] | None:
        return None if state is None else self._check_weight(self.inner.update(state, item))

    def merge(self, state: list[Any] | None, other: list[Any] | None) -> list[Any] | None:
        if state is None or other is None:
            return None
        return self._check_weight(self.inner.merge(state, other))

    def pack_state(self, state: list[Any] | None) -> list[Any] | None:
        return None if state is None else self._check_weight(self.inner.pack_state(state))

    def finish(self, state: list[Any] | None) -> Result | None:
        whole = self.pack_state(state)
        return None if whole is None else self.inner.finish(whole)
