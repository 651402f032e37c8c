"""What runs in a Python worker: a block of the queries against a share of the items."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import pyarrow as pa

from bigops.core.columns import pieces, split
from bigops.core.interpreter import Batch
from bigops.core.types import Array
from bigops.data.arrow import Reader
from bigops.data.conform import shape_message
from bigops.spark.engines.worker import task_options
from bigops.spark.search.ranking import Ranking

_LARGEST_SQUARE: Final = 1e300  # Up to this squared norm, no score overflows.
_SENT_ROWS: Final = 10_000


@dataclass(frozen=True)
class Search:
    """A task. It gets each cell's queries, and then its items in the order that breaks ties.

    It gives a row for each of a query's best items. The cell that was sent the query's own columns
    adds a row of those, with the message to show if the query ends without a match.
    """

    queries: Reader
    items: Reader
    k: int
    metric: str
    on_error: str
    most_rows: int  # That are read as vectors at once.

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task_options()
        for _, runs in itertools.groupby(self._split_runs(batches), lambda run: run[0]):
            yield from self._search_cell((are_items, rows) for _, are_items, rows in runs)

    def _split_runs(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, int, Any]]:
        for batch in batches:
            steps = batch["step"].to_numpy()
            for run in split(steps):
                for start in run[:: self.most_rows].tolist():
                    rows = batch.slice(start, min(self.most_rows, run[-1] + 1 - start))
                    yield (*divmod(int(steps[start]), 2), rows)

    def _search_cell(self, runs: Iterable[tuple[int, Any]]) -> Iterator[pa.RecordBatch]:
        waiting: dict[int, list[tuple[Array, Array]]] = defaultdict(list)
        found: dict[int, _Matches] = {}
        for are_items, rows in runs:
            if not are_items:
                yield self._take_queries(rows, waiting)
                continue
            while waiting:
                size, parts = waiting.popitem()
                ids, vectors = map(np.concatenate, zip(*parts, strict=True))
                found[size] = _Matches(ids, Ranking(vectors, self.k, self.metric), rows.slice(0, 0))
            if found:
                self._take_items(rows, found)
        for matches in found.values():
            yield from matches.list_rows()

    def _take_queries(self, rows: Any, waiting: dict[int, Any]) -> pa.RecordBatch:
        batch, messages = Batch.of(len(rows), self.on_error), np.full(len(rows), None, object)
        for at, vectors in _read_vectors(self.queries, rows["query_vector"], batch):
            waiting[vectors.shape[1]].append((rows["id"].to_numpy()[at], vectors))
            messages[at] = f"No item has a usable vector of shape [{vectors.shape[1]}]."
        for row, message in (batch.errors or {}).items():
            messages[row] = message
        made = _make_rows(rows, id=rows["id"], query=rows["query"], error=messages)
        return made.filter(rows["query"].is_valid())

    def _take_items(self, rows: Any, found: dict[int, _Matches]) -> None:
        batch = Batch.of(len(rows), self.on_error)
        for at, vectors in _read_vectors(self.items, rows["item_vector"], batch):
            size = vectors.shape[1]
            if self.on_error == "raise" and (others := found.keys() - {size}):
                asked = f"[{min(others)}] in column {self.queries.name!r}"
                batch.fail(at, shape_message(self.items.name, (size,), asked))
            if size in found:
                found[size].add(vectors, rows["item"].take(at))


class _Matches:
    """The queries of one size, and the columns of the items that are among their best."""

    def __init__(self, ids: Array, ranking: Ranking, like: pa.RecordBatch) -> None:
        self._ids, self._ranking, self._like = ids, ranking, like
        self._items = like["item"]

    def add(self, vectors: Array, items: pa.Array) -> None:
        ranking = self._ranking
        ranking.add(vectors, len(self._items))
        kept, positions = np.unique(ranking.positions, return_inverse=True)
        self._items = pa.concat_arrays([self._items, items]).take(kept)
        ranking.positions = positions.reshape(ranking.positions.shape)

    def list_rows(self) -> Iterator[pa.RecordBatch]:
        scores, positions = self._ranking.scores.ravel(), self._ranking.positions.ravel()
        ids = self._ids.repeat(self._ranking.positions.shape[1])
        for start in range(0, len(ids), _SENT_ROWS):
            some = slice(start, start + _SENT_ROWS)
            items = self._items.take(positions[some])
            yield _make_rows(self._like, id=ids[some], item=items, score=scores[some])


def _read_vectors(read: Reader, array: pa.Array, batch: Batch) -> Iterator[tuple[Array, Array]]:
    """The rows that have a score and their vectors, by size. The others are null or bad."""
    for rows, vectors in pieces(read(array, batch), batch.size):
        if not vectors.shape[1]:
            batch.fail(rows, f"Column {read.name!r}: expected a vector, found an empty array.")
            continue
        with np.errstate(all="ignore"):
            good = np.einsum("ij,ij->i", vectors, vectors) < _LARGEST_SQUARE
        message = "expected finite numbers, found NaN, infinity or a norm past 1e150."
        batch.fail(rows[~good], f"Column {read.name!r}: {message}")
        if good.any():
            yield (rows, vectors) if good.all() else (rows[good], vectors[good])


def _make_rows(like: pa.RecordBatch, **given: Any) -> pa.RecordBatch:
    types = {name: like[name].type for name in ("id", "query", "item")}
    types |= {"score": pa.float64(), "error": pa.string()}
    count = len(given["id"])
    arrays = [
        pa.array(given[name], kind) if name in given else pa.nulls(count, kind)
        for name, kind in types.items()
    ]
    return pa.RecordBatch.from_arrays(arrays, list(types))
