"""Shuffling the cached rows."""

import pickle

import numpy as np

import bigops as bo
from bigops.optim import SGD
from bigops.training import tasks
from bigops.training.rows import PackedRows
from tests.training.test_api import line


def test_rows_that_overflow_a_window_are_mixed_in_every_block_and_alike_in_every_run(
    spark, monkeypatch
):
    runs, close = [], PackedRows.close

    def read_and_close(rows):
        cells = rows._blocks.orderBy("position").select("block").collect()
        runs.append([pickle.loads(cell).columns[-1].tolist() for (cell,) in cells])
        close(rows)

    monkeypatch.setattr(PackedRows, "close", read_and_close)
    monkeypatch.setattr(tasks, "SHUFFLE_BYTES", 30_000)
    df = spark.range(0, 2048, 1, 1).selectExpr("double(id) x", "double(id) label")
    for _ in range(2):
        bo.fit(line(), df, optimizer=SGD(0), epochs=1, batch_size=16)
    assert runs[0] == runs[1]
    assert sorted(np.concatenate(runs[0])) == list(range(2048))
    assert all(len({label // 256 for label in block}) == 8 for block in runs[0])
