"""Two replicas train an embedding on the standalone cluster, while an executor is killed."""

import os

import numpy as np
import psutil

import bigops as bo
from bigops import nn
from tests.deployment.processes import PATIENCE, wait_for
from tests.deployment.test_faults import tripwire


def embedding(spark, folder, stops, count=100_000, words=200, rows=1200, batch_size=20):
    """The first epoch's loss, the last one's, the rows that changed, and their sum."""
    word, table = bo.Input("word", "int64"), nn.Embedding(count, 32, seed=0)
    y = bo.cast(nn.Linear(32, 1, seed=0)(table(word * (count // words)))[0], "float64")
    graph = bo.Graph([word], {"y": y + 0 * tripwire(bo.stop_gradient(y), folder, stops)})
    df = spark.range(0, rows, 1, 2).selectExpr(f"id % {words} word", f"id % {words} % 3 label")
    options = {"epochs": 2, "batch_size": batch_size, "replicas": 2}
    trained = bo.fit(graph, df, optimizer=bo.optim.Adam(0.02), **options)
    assert trained.history.replicas == 2, trained.history.reason
    change = trained.parameters["embedding.weight"] - table.weight.value
    return [*trained.history["loss"], int(change.any(1).sum()), float(abs(change).sum())]


def with_an_executor_killed(cluster, driver, folder, stop, *sizes):
    running, link = driver.begin(embedding, folder, [stop], *sizes), folder / "stop-0"
    wait_for(lambda: link.is_symlink() or running.done())
    assert not running.done(), running.result()
    cluster.executor_of(psutil.Process(int(os.readlink(link)))).kill()
    return running.result(5 * PATIENCE)


def test_killing_an_executor_leaves_an_embeddings_training_unchanged(cluster, driver, tmp_path):
    first, last, changed, _ = undisturbed = driver(embedding, tmp_path, [])
    assert last < first / 4 and changed == 200
    (tmp_path / "batches").unlink()
    np.testing.assert_array_equal(
        with_an_executor_killed(cluster, driver, tmp_path, 40), undisturbed
    )


def test_replicas_train_over_spark_connect_too(driver, client, tmp_path):
    sizes = (1000, 10, 40, 20)
    np.testing.assert_allclose(
        *(on(embedding, tmp_path, [], *sizes) for on in (client, driver)), 1e-5
    )
