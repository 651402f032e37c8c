"""A process that outlives a cancelled job, a full disk and a cleaner of temporary files."""

import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest
from pyspark import SparkFiles
from pyspark.sql import SparkSession

import bigops as bo
from tests.deployment.processes import PATIENCE, Driver, wait_for

n = bo.Input("id", "int64")
ENGINES = ["jvm", "pandas"]


@pytest.fixture(scope="module")
def own_process(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("long") / "with a space").mkdir()
    settings = {"spark.master": "local[1]", "spark.ui.enabled": "false", "spark.local.dir": folder}
    with Driver({**os.environ, "TMPDIR": str(folder)}, settings) as driver:
        yield driver


def picking(first):
    return bo.Graph([n], {"y": bo.take(np.arange(first, first + 50_000), n)})


def scores(spark, graph):
    return [graph.transform(spark.range(1, 2), engine=engine).first().y for engine in ENGINES]


def after_a_full_disk(spark):
    scores(spark, picking(0))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits, graph = resource.getrlimit(resource.RLIMIT_FSIZE), picking(10)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        for engine in ENGINES:
            with pytest.raises(bo.BigOpsError, match="Make room there"):
                graph.transform(spark.range(1), engine=engine)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    return scores(spark, graph)


def test_a_full_disk_fails_only_the_calls_that_meet_it(own_process):
    assert own_process(after_a_full_disk) == [11, 11]


def clean_files():
    for path in Path(SparkFiles.getRootDirectory()).rglob("*"):
        if path.is_file():
            path.unlink()


def after_cleaning(spark):
    graph = picking(20)
    found = scores(spark, graph)
    clean_files()
    found += scores(spark, graph) + scores(spark.newSession(), picking(30))
    settings = dict(spark.sparkContext.getConf().getAll())
    spark.stop()
    return found + scores(SparkSession.builder.config(map=settings).getOrCreate(), graph)


def test_files_that_were_cleaned_away_come_back(own_process):
    assert own_process(after_cleaning) == [21, 21, 21, 21, 31, 31, 21, 21]


def after_cancelling(spark, engine):
    endless = bo.while_loop(lambda n: n >= 0, lambda n: (n + 1) % 5, n, max_iterations=2**60)
    scored = bo.Graph([n], {"y": endless}).transform(spark.range(1), engine=engine)
    tracker, pool = spark.sparkContext.statusTracker(), ThreadPoolExecutor(2)

    def has_running_task():
        stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
        return any(stage.numActiveTasks for stage in stages)

    job = pool.submit(scored.collect)
    wait_for(has_running_task)
    assert not wait([job], 2).done  # By then the task is inside the loop.
    spark.sparkContext.cancelAllJobs()
    return pool.submit(spark.range(3).count).result(PATIENCE / 2)


@pytest.mark.parametrize("engine", ENGINES)
def test_cancelling_an_endless_loop_frees_the_only_core(own_process, engine):
    assert own_process(after_cancelling, engine) == 3
