"""The one way to reduce a DataFrame in Python. Workers send states, never rows."""

from __future__ import annotations

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from bigops.core.aggregator import Aggregator, Item, Result
from bigops.core.errors import BigOpsError
from bigops.spark.session import own_errors
from bigops.spark.shipping import portable

BRANCHES: Final = 16  # After a tree merge, the driver gets no more states than this.
# A state stands for `covers` partitions. One row has no state, and says how many there are.
_STATES: Final = "place int, covers int, state binary"
_COUNTER: Final = -1  # That row's place.


def fold(
    df: DataFrame,
    aggregator: Aggregator[Item, Any, Result],
    read: Callable[[Iterator[pa.RecordBatch]], Iterable[Item]],
    *,
    tree: bool = False,
) -> Result:
    """One pass over `df`. In each partition, `read` turns the Arrow batches into items.

    The states merge in a fixed order, so the same partitions give the same bits. With `tree`,
    executors merge them first, which costs a shuffle and pays if states are large and many.
    A pass that lacks the state of a partition raises.
    """
    spark = df.sparkSession
    task = portable(spark, functools.partial(_partition_state, aggregator, read))
    states = _count_partitions(df.mapInArrow(task, _STATES))
    if tree:
        branch = F.when(F.col("place") != _COUNTER, F.col("place") % BRANCHES).otherwise(_COUNTER)
        # With no number of partitions given, adaptive execution can make few tasks of little data.
        states = states.withColumn("branch", branch).repartition("branch").coalesce(BRANCHES)
        task = portable(spark, functools.partial(_branch_states, aggregator))
        states = states.sortWithinPartitions("branch", "place").mapInArrow(task, _STATES)
    with own_errors():
        rows = sorted(states.collect(), key=lambda row: row.place)
    expected = [row.covers for row in rows if row.place == _COUNTER]
    found = [row for row in rows if row.place != _COUNTER]
    if expected != [covered := sum(row.covers for row in found)]:
        raise BigOpsError(
            f"A pass over the data got results for {covered} of "
            f"{expected[0] if expected else 'an unknown number of'} partitions, so its answer "
            "would be wrong. Look in the executors' logs for a Python worker that ended early, "
            "and run it again."
        )
    parts = (pickle.loads(row.state) for row in found)
    return aggregator.finish(functools.reduce(aggregator.merge, parts, aggregator.start()))


def _count_partitions(states: DataFrame) -> DataFrame:
    """`states`, and a row that covers as many partitions as they have.

    Adaptive execution settles that number while the query runs, and a Spark Connect client cannot
    ask for it. But a union numbers its partitions in order, so the one that follows knows.
    """
    last = states.sparkSession.sql(f"VALUES ({_COUNTER}, 0, CAST(NULL AS BINARY))")
    covers = F.when(F.col("place") == _COUNTER, F.spark_partition_id()).otherwise(F.col("covers"))
    return states.union(last).withColumn("covers", covers)


def _record(place: int, covers: int, state: Any) -> pa.RecordBatch:
    numbers = (pa.array([number], pa.int32()) for number in (place, covers))
    cell = pa.array([pickle.dumps(state, protocol=5)], pa.binary())
    return pa.RecordBatch.from_arrays([*numbers, cell], ["place", "covers", "state"])


def _partition_state(
    aggregator: Aggregator[Item, Any, Any],
    read: Callable[[Iterator[pa.RecordBatch]], Iterable[Item]],
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    assert context
    yield _record(context.partitionId(), 1, aggregator.over(read(batches)))


def _branch_states(
    aggregator: Aggregator[Any, Any, Any], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    rows = (batch.slice(i, 1).to_pylist()[0] for batch in batches for i in range(len(batch)))
    for branch, members in itertools.groupby(rows, lambda row: row["branch"]):
        covers, state = 0, aggregator.start()
        for row in members:
            covers += row["covers"]
            if branch != _COUNTER:
                state = aggregator.merge(state, pickle.loads(row["state"]))
        yield _record(branch, covers, aggregator.pack_state(state))
