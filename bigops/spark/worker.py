"""What runs in a Python worker: one function, on batches of Arrow arrays."""

from __future__ import annotations

import functools
import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_schema

from bigops.backends import accelerate
from bigops.core.columns import Column
from bigops.core.function import Function
from bigops.core.interpreter import Batch, Meter, without_bad_rows
from bigops.core.types import numpy_dtype
from bigops.planner.settings import Settings
from bigops.spark.codec import Reader, to_arrow
from bigops.spark.schema import spark_type
from bigops.spark.shipping import Shipment, ship
from bigops.transforms.regions import Options

ERROR_FIELD: Final = "error"
BATCH_BYTES: Final = 64 << 20  # The most that one value of one batch should take.
_RAGGED_SIZE: Final = 64  # A guess at a ragged axis, for that bound.
_KEPT_PROGRAMS: Final = 8

# A closure is unpickled for every task, but this lasts as long as the worker.
_programs: Final[OrderedDict[tuple[str, Options], Program]] = OrderedDict()


@dataclass(frozen=True)
class Program:
    """A function cut into regions, and how many rows to give it at a time."""

    function: Function
    most_rows: int


@dataclass(frozen=True)
class Job:
    """All that a task needs to know. It has one reader for each parameter of the function."""

    shipment: Shipment
    readers: tuple[Reader, ...]
    on_error: str = "raise"
    device: str = "cpu"
    threads: int | None = None

    def program(self) -> Program:
        options = task_options(self.device, self.threads)
        key = (self.shipment.digest, options)
        if key not in _programs:
            function = accelerate(self.shipment.open(), options)
            _programs[key] = Program(function, max(1, BATCH_BYTES // widest_row(function)))
            if len(_programs) > _KEPT_PROGRAMS:
                _programs.popitem(last=False)
        _programs.move_to_end(key)
        return _programs[key]

    def results(
        self, batches: Iterable[Sequence[pa.Array]], meter: Meter | None = None
    ) -> Iterator[tuple[Batch, list[Column]]]:
        """The results for each slice of the batches. Arrays past the readers only count rows."""
        program = self.program()
        for arrays in batches:
            while left := len(arrays[0]):
                fed = list(zip(self.readers, arrays, strict=False))
                size = min(left, program.most_rows, *(read.leading(array) for read, array in fed))
                batch = Batch.of(size, self.on_error, meter)
                columns = [read(array[:size], batch) for read, array in fed]
                yield batch, batch.run(program.function, columns)
                arrays = [array[size:] for array in arrays]

    def outputs(
        self, batches: Iterable[Sequence[pa.Array]], fields: st.StructType
    ) -> Iterator[list[pa.Array]]:
        """The arrays of `fields`, which `result_fields` made, for each slice of the batches."""
        values, types = self.program().function.results, to_arrow_schema(fields).types
        for batch, columns in self.results(batches):
            results = zip(without_bad_rows(columns, batch), values, types, strict=False)
            arrays = [to_arrow(column, value.type, batch.size, t) for column, value, t in results]
            if batch.errors is not None:
                messages = list(map(batch.errors.get, range(batch.size))) if batch.errors else None
                arrays.append(
                    pa.array(messages, types[-1]) if messages else pa.nulls(batch.size, types[-1])
                )
            yield arrays


def job_for(
    spark: SparkSession, function: Function, readers: Iterable[Reader], settings: Settings
) -> Job:
    shipment = ship(spark, function)
    return Job(shipment, tuple(readers), settings.on_error, settings.device, settings.threads)


def result_fields(function: Function, on_error: str, layout: str) -> st.StructType:
    """The flat results as they leave Python."""
    fields = [
        st.StructField(f"r{i}", spark_type(v.type, layout)) for i, v in enumerate(function.results)
    ]
    return st.StructType(
        fields + [st.StructField(ERROR_FIELD, st.StringType())] * (on_error == "null")
    )


def task_options(device: str = "cpu", threads: int | None = None) -> Options:
    """The cores and the GPU that Spark gave this task. Limits NumPy's threads to match."""
    context = TaskContext.get()
    if context is None:
        return Options(threads, device)
    threads = threads or max(1, math.ceil(context.cpus()))
    _limit_threads(threads)
    if device == "cuda" and "gpu" in context.resources():
        device = f"cuda:{context.resources()['gpu'].addresses[0]}"
    return Options(threads, device)


@functools.lru_cache(maxsize=1)
def _limit_threads(threads: int) -> None:
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads)
    pa.set_cpu_count(threads)


def widest_row(function: Function) -> int:
    """The bytes of the largest value of one row."""
    values = [*function.params, *(value for node in function.walk() for value in node.outputs)]
    sizes = (
        numpy_dtype(v.dtype).itemsize * math.prod(_RAGGED_SIZE if s is None else s for s in v.shape)
        for v in values
        if not v.type.shared
    )
    return max([1, *sizes])
