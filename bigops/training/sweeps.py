"""Passes over the cached rows at fixed weights."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Final

from bigops.analysis.sizes import row_bytes
from bigops.core.aggregator import Aggregator, Rows
from bigops.core.errors import BigOpsError
from bigops.core.function import Function, inline
from bigops.core.leaves import constant, constant_value
from bigops.core.types import Array
from bigops.primitives.dataset.over_rows import reduces_rows
from bigops.runtime.driver import Driver
from bigops.runtime.freeze import fix_marked
from bigops.runtime.reductions import Dataset
from bigops.training.model import LiveModel
from bigops.training.rows import TrainingRows
from bigops.training.slots import Slot
from bigops.training.sums import places
from bigops.training.tasks import Evaluation, LiveCall

_TILE_BYTES: Final = 4 << 20  # The most that one value of a pass should take at a time.


@dataclass(frozen=True)
class Snapshot(Dataset):
    """The rows as the weights in `slots` see them. It is a dataset for the driver.

    reference: the training rows, which give these the model's own ``bo.rows`` values.
    """

    rows: TrainingRows
    model: LiveModel
    slots: Sequence[Slot]
    accelerated: bool
    reference: Snapshot | None = None

    def reduce(
        self, function: Function, aggregator: Aggregator[Rows, Any, Any], *further: Array
    ) -> Any:
        """Reduce a live function's results, after the passes that its ``bo.rows`` values need."""
        shared = [*self.model.layout.split(self.slots), *further]
        if not any(map(reduces_rows, function.nodes)):
            call = self.rows.live_call(function, self.accelerated)
            return self._swept(function, call, aggregator, shared)
        return self.aggregate(self._resolve_function(function, shared), aggregator)

    def dataset_values(self, function: Function, *further: Array) -> list[Array]:
        """The results of a live function that all rows share."""
        shared = [*self.model.layout.split(self.slots), *further]
        results = self._resolve_function(function, shared).results
        arrays = [array for array in map(constant_value, results) if array is not None]
        if len(arrays) < len(results):
            raise BigOpsError("Batch normalisation has no statistics: its input is always null.")
        return arrays

    def _resolve_function(self, function: Function, shared: Sequence[Array]) -> Function:
        columns = function.params[len(shared) :]
        function = Function(columns, tuple(inline(function, [*map(constant, shared), *columns])))
        if self.reference:
            function = fix_marked(function, Driver(self.reference))
        return Driver(self).resolve(function)

    def aggregate(self, function: Function, aggregator: Aggregator[Rows, Any, Any]) -> Any:
        settings = self.rows.settings
        call = LiveCall(function, self.rows.lookups, settings.on_error, settings.threads)
        return self._swept(function, call, aggregator, ())

    def cache_rows(self) -> AbstractContextManager[object]:
        return nullcontext()

    def _swept(
        self,
        function: Function,
        call: LiveCall,
        aggregator: Aggregator[Rows, Any, Any],
        shared: Sequence[Array],
    ) -> Any:
        # Judged by the first result, since a pooled gradient takes its size once for all rows.
        first = function.returning(function.results[:1])
        most = max(1, _TILE_BYTES // row_bytes(first, [param.shape for param in first.params]))

        def task(ids: Sequence[Array]) -> Evaluation:
            tables = [self._table(number, rows) for number, rows in enumerate(ids)]
            return Evaluation(call, aggregator, most, shared, tables)

        states = (self.rows.run(part, task, aggregator.merge) for part in self.rows.rounds)
        return aggregator.finish(functools.reduce(aggregator.merge, states))

    def _table(self, number: int, ids: Array) -> Slot:
        """These rows of a table. Validation may read some that training never does."""
        layout = self.model.layout
        held = self.slots[len(layout.vectors) + number]
        if held.ids is None:
            return Slot(held.weights[ids], ids=ids)
        table = layout.table(number, self.model.initial, ids)
        at, trained = places(held.ids, ids)
        table.weights[trained] = held.weights[at[trained]]
        return table
