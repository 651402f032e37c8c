"""Processes are killed in the middle of their work."""

import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from pyspark.sql import functions as F

import bigops as bo
from tests.deployment.processes import PATIENCE, wait_for
from tests.spark.helpers import configured

ROWS = 400


def tripwire(x, folder, stops):
    """`x` itself. The batches numbered in `stops` leave their process's id, and wait there."""

    def passing(x):
        with open(folder / "batches", "ab", buffering=0) as counter:
            counter.write(b".")
            number = counter.tell()
        if number in stops:
            (folder / f"stop-{stops.index(number)}").symlink_to(str(os.getpid()))
            time.sleep(PATIENCE)
        return x

    return bo.numpy_function(passing, "float64", gradient=lambda g, y, x: g)(x)


def rows_of(spark):
    x = F.col("id") / ROWS
    return spark.range(ROWS, numPartitions=2).select("id", x.alias("x"), (3 * x + 1).alias("label"))


def scored(spark, graph, df):
    with configured(spark, {"spark.sql.execution.arrow.maxRecordsPerBatch": 20}):
        return [(row.id, row.y) for row in graph.transform(df).collect()]


def transform(spark, folder, stops):
    """The executor that takes over has to fetch generated Java too."""
    x = bo.Input("x", "float64")
    doubled = bo.Graph([x], {"x": 2 * x}).transform(rows_of(spark), engine="jvm")
    return scored(spark, bo.Graph([x], {"y": tripwire(x, folder, stops)}), doubled)


def dataset_branch(spark, folder, stops):
    x = bo.Input("x", "float64")
    seen = tripwire(x, folder, stops)
    total = bo.rows.sum(seen)
    y = bo.cond(bo.rows.count(seen) == ROWS, lambda: x / total, lambda: -x)
    return scored(spark, bo.Graph([x], {"y": y}), rows_of(spark))


def training(spark, folder, stops):
    x = bo.Input("x", "float64")
    centred = 4 * x - 2  # So that three epochs come close.
    y = tripwire(bo.Parameter(0.0) * centred + bo.Parameter(0.0), folder, stops)
    graph = bo.Graph([x], {"y": y})
    trained = bo.fit(graph, rows_of(spark), optimizer=bo.optim.SGD(0.3), epochs=3, batch_size=50)
    stops.clear()
    return trained.run({"x": [0.0, 1.0]})["y"].tolist()


@pytest.mark.parametrize("work", [transform, dataset_branch, training])
def test_killing_a_worker_and_then_an_executor_changes_nothing(cluster, driver, tmp_path, work):
    undisturbed = driver(work, tmp_path, [])
    (tmp_path / "batches").unlink()
    running = driver.begin(work, tmp_path, [7, 18])

    def stopped_worker(number):
        link = tmp_path / f"stop-{number}"
        wait_for(lambda: link.is_symlink() or running.done())
        assert not running.done(), running.result()
        return psutil.Process(int(os.readlink(link)))

    worker = stopped_worker(0)
    assert cluster.executor_of(worker)
    worker.kill()
    cluster.executor_of(stopped_worker(1)).kill()
    assert running.result(PATIENCE) == undisturbed
    x = np.arange(ROWS) / ROWS
    if work is training:
        np.testing.assert_allclose(undisturbed, [1, 4], atol=0.3)
    else:
        wanted = 2 * x if work is transform else x / x.sum()
        np.testing.assert_allclose(undisturbed, np.c_[np.arange(ROWS), wanted])


SAVING = """
import sys, numpy as np, bigops as bo
graph = bo.Graph([], {"later": bo.asarray(np.ones(1 << 24))})
print(flush=True)
graph.save(sys.argv[1])
"""


def test_killing_save_leaves_the_earlier_model_whole(tmp_path):
    bo.Graph([], {"earlier": bo.asarray(7)}).save(path := tmp_path / "model")
    with subprocess.Popen([sys.executable, "-c", SAVING, path], stdout=subprocess.PIPE) as saving:
        saving.stdout.readline()
        wait_for(lambda: sum(file.stat().st_size for file in tmp_path.iterdir()) > 1 << 20)
        saving.kill()
    assert len(list(tmp_path.iterdir())) == 2, "It was killed while it wrote."
    assert bo.load(path).run({})["earlier"].tolist() == [7]
