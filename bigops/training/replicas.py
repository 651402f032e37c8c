"""How many replicas take minibatch steps together, and running their jobs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Final

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from bigops.core.errors import BigOpsError
from bigops.core.function import Function
from bigops.spark.tasks import count_slots, read_setting, run_together
from bigops.storage.hadoop import describe_error
from bigops.training.frozen import elements
from bigops.training.team import ReplicaLost, import_gloo, join_team

_ATTEMPTS: Final = 4  # As many as Spark gives a task.
_ENCRYPTION: Final = ("spark.network.crypto.enabled", "spark.ssl.rpc.enabled")

# Rough seconds. They are not measured, so that every run is planned alike.
_PER_NODE: Final = 1e-5
_PER_ELEMENT: Final = 1e-9
_PER_PRODUCT: Final = 2e-11
_TO_MEET: Final = 1.5  # Spark's barrier alone takes a second.
_PER_HOP: Final = 1e-4
_PER_BYTE: Final = 1e-9


def estimate_seconds(function: Function, rows: int, calls: float) -> float:
    """The time that the interpreter takes for `rows` rows, in so many `calls`."""
    total = 0.0
    for node in (node for node in function.walk() if node.inputs):
        made = sum(map(elements, node.outputs)) * _PER_ELEMENT
        if node.primitive.name in ("matmul", "conv"):
            sizes = map(elements, (*node.inputs[:2], node.outputs[0]))
            made += math.sqrt(math.prod(sizes)) * _PER_PRODUCT
        total += calls * _PER_NODE + made * (calls if node.outputs[0].type.shared else rows)
    return total


@dataclass(frozen=True)
class EpochCost:
    """work: the seconds that replicas share out. exchanges, nbytes: of one step."""

    work: float
    steps: float
    jobs: int
    exchanges: int
    nbytes: int

    def seconds(self, replicas: int) -> float:
        if replicas == 1:
            return self.work
        # A ring passes each byte on twice, in twice as many hops as there are other replicas.
        step = 2 * (replicas - 1) * (self.exchanges * _PER_HOP + self.nbytes / replicas * _PER_BYTE)
        return self.work / replicas + self.steps * step + self.jobs * _TO_MEET

    def best_count(self, most: int) -> int:
        """The fewest replicas that come within a tenth of the shortest time."""
        times = [self.seconds(count) for count in range(1, most + 1)]
        return next(i for i, time in enumerate(times, 1) if time <= 1.1 * min(times))


def choose_replicas(
    spark: SparkSession, cost: EpochCost, asked: int | None, batch_rows: int
) -> tuple[int, str]:
    """Their number, and the reason for it."""
    count = min(asked or cost.best_count(min(batch_rows, 1024)), batch_rows)
    if count == 1:
        return 1, "as asked" if asked == 1 else "more would not be quicker"
    if not asked and any(str(read_setting(spark, key)).lower() == "true" for key in _ENCRYPTION):
        return 1, "this Spark encrypts its traffic, and replicas would not"
    slots, reason = count_slots(spark) or asked or 1, "as asked" if asked else "the quickest number"
    if slots < count:
        count = slots if asked else cost.best_count(slots)
        reason = f"Spark is known to run {slots} tasks at once"
    if count > 1:
        try:
            run_together(spark.range(0, count, 1, count), _check_executor)
        except Exception as error:  # Each platform words its refusal in its own way.
            return 1, f"Spark cannot run replicas: {describe_error(error)[:300]}"
    return count, reason


def _check_executor(batches: Iterator[pa.RecordBatch]) -> None:
    list(batches)
    try:
        import_gloo()
    except ImportError as error:
        raise BigOpsError(f"the executors lack xoscar, whose Gloo joins them ({error}).") from None


def run_replicas(df: DataFrame, task: Callable[[Iterator[pa.RecordBatch]], Any]) -> Any:
    """The first replica's result of `task`. After a lost worker or executor, all start again."""
    for _ in range(_ATTEMPTS):
        try:
            results = run_together(df, functools.partial(_run_replica, task))
        except BigOpsError:
            raise
        except Exception as error:
            if "failed barrier" not in str(error):  # Such as a job that the user has cancelled.
                raise
            failure: BaseException = error
        else:
            if not (lost := [result for result in results if isinstance(result, ReplicaLost)]):
                return next(result for result in results if result is not None)
            failure = lost[0]
    raise BigOpsError(
        f"The replicas failed {_ATTEMPTS} times in one epoch. Let the executors reach one another "
        "on any port, or pass replicas=1."
    ) from failure


def _run_replica(
    task: Callable[[Iterator[pa.RecordBatch]], Any], batches: Iterator[pa.RecordBatch]
) -> Any:
    try:
        with join_team():
            return task(batches)
    except ReplicaLost as lost:  # Returned, so that Spark reports the replica that failed first.
        for _ in batches:
            pass
        return lost
