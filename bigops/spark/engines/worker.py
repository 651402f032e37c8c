"""What runs in a Python worker: one function, on batches of Arrow arrays."""

from __future__ import annotations

import functools
import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql import types as st
from pyspark.sql.pandas.types import to_arrow_schema

from bigops.analysis.sizes import coarse, row_bytes
from bigops.backends import accelerate
from bigops.core.columns import Column
from bigops.core.function import Function
from bigops.core.interpreter import Batch, Meter, without_bad_rows
from bigops.core.signature import Signature
from bigops.core.types import Shape
from bigops.data.arrow import Reader, to_arrow
from bigops.planner.settings import Settings
from bigops.runtime.driver import per_row
from bigops.spark.columns.schema import spark_type
from bigops.spark.shipping import Shipment, ship
from bigops.transforms.regions import Options

ERROR_FIELD: Final = "error"
BATCH_BYTES: Final = 64 << 20  # The most that one value of one batch should take.
_KEPT_SHIPMENTS: Final = 8

# A closure is unpickled for every task, but this lasts as long as the worker.
_opened: Final[OrderedDict[str, Any]] = OrderedDict()


@dataclass(frozen=True)
class Job:
    """All that a task needs to know. It has one reader for each parameter of the function.

    A UDF ships a whole graph in place of a function, and fits it to its columns' `types`.
    """

    shipment: Shipment
    readers: tuple[Reader, ...]
    on_error: str = "raise"
    device: str = "cpu"
    threads: int | None = None
    accelerated: bool = True
    types: tuple[tuple[str, str], ...] | None = None

    def _open(self) -> Any:
        if (key := self.shipment.digest) not in _opened:
            _opened[key] = self.shipment.open()
            if len(_opened) > _KEPT_SHIPMENTS:
                _opened.popitem(last=False)
        _opened.move_to_end(key)
        return _opened[key]

    def open_graph(self) -> Signature:
        graph: Signature = self._open()
        if self.types is None or not (specialiser := graph.specialiser):
            return graph
        return graph.once(self.types, lambda: specialiser(dict(self.types or ())))

    def function(self) -> Function:
        """The function, cut into regions once for each worker."""
        options, opened = task_options(self.device, self.threads), self._open()
        plain: Function = opened if isinstance(opened, Function) else per_row(self.open_graph())
        return (
            plain.once(options, lambda: accelerate(plain, options)) if self.accelerated else plain
        )

    def results(
        self, batches: Iterable[Sequence[pa.Array]], meter: Meter | None = None
    ) -> Iterator[tuple[Batch, list[Column]]]:
        """The results for each slice of the batches. Arrays past the readers only count rows."""
        function, on_error = self.function(), "raise" if self.on_error == "raise" else "null"
        for arrays in batches:
            fed = list(zip(self.readers, arrays, strict=False))
            most = most_rows(function, [read.longest(array) for read, array in fed])
            for start in range(0, count := len(arrays[0]), most):
                batch = Batch.of(min(most, count - start), on_error, meter)
                columns = [read(array.slice(start, batch.size), batch) for read, array in fed]
                yield batch, batch.run(function, columns)

    def outputs(
        self, batches: Iterable[Sequence[pa.Array]], fields: st.StructType
    ) -> Iterator[list[pa.Array]]:
        """The arrays of `fields`, which `result_fields` made, for each slice of the batches."""
        values, types = self.function().results, to_arrow_schema(fields).types
        for batch, columns in self.results(batches):
            if self.on_error == "null":
                columns = without_bad_rows(columns, batch)
            results = zip(columns, values, types, strict=False)
            arrays = [to_arrow(column, value.type, batch.size, t) for column, value, t in results]
            if self.on_error == "null" and batch.errors is not None:
                messages = list(map(batch.errors.get, range(batch.size))) if batch.errors else None
                arrays.append(
                    pa.array(messages, types[-1]) if messages else pa.nulls(batch.size, types[-1])
                )
            yield arrays


def job_for(
    spark: SparkSession,
    function: Function | Signature,
    readers: Iterable[Reader],
    settings: Settings,
) -> Job:
    shipment = ship(spark, function)
    return Job(shipment, tuple(readers), settings.error_mode, settings.device, settings.threads)


def result_fields(function: Function, on_error: str, packed: Sequence[bool]) -> st.StructType:
    """The flat results as they leave a stage."""
    fields = [
        st.StructField(f"r{i}", spark_type(value.type, form))
        for i, (value, form) in enumerate(zip(function.results, packed, strict=True))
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


def most_rows(function: Function, shapes: Sequence[Shape]) -> int:
    """How many rows of these shapes to run at a time."""
    size = function.once(("row bytes", coarse(shapes)), lambda: row_bytes(function, shapes))
    return max(1, BATCH_BYTES // size)
