"""Rows held in memory: NumPy arrays in and out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigops.backends import accelerate
from bigops.core.aggregator import Together
from bigops.core.columns import NULL, Column
from bigops.core.function import Function
from bigops.core.interpreter import Batch, without_bad_rows
from bigops.core.ir import Value
from bigops.core.leaves import Input
from bigops.core.signature import ERROR_COLUMN, Signature
from bigops.core.table import Records, Table
from bigops.core.types import Array
from bigops.data.missing import null_is_nan
from bigops.data.records import to_records
from bigops.data.rows import given_rows, to_array, to_column
from bigops.runtime.driver import Driver, needs_dataset, per_row
from bigops.transforms.regions import Options


@dataclass
class MemoryDataset:
    """`size` rows, as users give them, by the name of the input that they feed."""

    data: Mapping[str, Any]
    size: int = 1
    on_error: str = "raise"
    options: Options = field(default_factory=Options)
    nan: bool = False

    @staticmethod
    def of(
        signature: Signature, inputs: Any, on_error: str, options: Options, missing: str | None
    ) -> MemoryDataset:
        data, size = given_rows(signature, inputs)
        return MemoryDataset(data, size, on_error, options, null_is_nan(signature, missing))

    def run(self, program: Function) -> tuple[list[Column], Batch]:
        """The results of a function of Inputs. As on Spark, only what it uses is read."""
        batch = Batch.of(self.size, self.on_error)
        inputs: Any = program.params
        columns = [
            to_column(self.data[p.name], p.type, p.name, batch, self.nan)
            if p in program.used
            else NULL
            for p in inputs
        ]
        return batch.run(program, columns), batch

    def aggregate(self, function: Function, aggregator: Together) -> list[Any]:
        results, _ = self.run(accelerate(function, self.options))
        return aggregator.finish(aggregator.over([(results, self.size)]))

    def row_ids(self, function: Function) -> Value:
        columns, _ = self.run(accelerate(function, self.options))
        keys, order = (
            to_array(c, v.type, self.size, [])
            for c, v in zip(columns, function.results, strict=True)
        )
        rows = np.lexsort((np.ma.filled(order, 0), np.ma.filled(keys, 0)))
        ascending, ids = np.ma.filled(keys, 0)[rows], keys.copy()
        ids[rows] += np.arange(self.size) - ascending.searchsorted(ascending)
        name = max(self.data, key=len, default="") + " id"
        self.data = {**self.data, name: ids}
        return Input(name, "int64")

    def cache_rows(self) -> AbstractContextManager[object]:
        return nullcontext()


def run_graph(
    signature: Signature, inputs: Any, on_error: str, options: Options, missing: str | None
) -> dict[str, Any]:
    dataset = MemoryDataset.of(signature, inputs, on_error, options, missing)

    def prepare_program() -> Function:
        return accelerate(per_row(signature, Driver(dataset)), options)

    program = (
        prepare_program() if needs_dataset(signature) else signature.once(options, prepare_program)
    )
    return run_program(signature, program, dataset)


def run_program(signature: Signature, program: Function, dataset: MemoryDataset) -> dict[str, Any]:
    """The outputs by name. `program` computes the signature's function for each row."""
    (results, batch), data, size = dataset.run(program), dataset.data, dataset.size
    arrays = list(data.values())
    for column, value in zip(without_bad_rows(results, batch), program.results, strict=True):
        arrays.append(to_array(column, value.type, size, arrays))
    found = name_outputs(signature, arrays[len(data) :])
    if batch.errors is not None:
        found[ERROR_COLUMN] = np.array([batch.errors.get(i) for i in range(size)], object)
    return found


def name_outputs(signature: Signature, arrays: Sequence[Array]) -> dict[str, Any]:
    made = iter(arrays)
    return {name: _fill_output(output, made) for name, output in signature.outputs.items()}


def _fill_output(output: Any, arrays: Iterator[Array]) -> Any:
    if isinstance(output, Value):
        return next(arrays)
    filled = {key: _fill_output(item, arrays) for key, item in output.items()}
    return to_records(filled) if isinstance(output, Records) else Table(filled)
