"""A master and two workers, whose Python has the dependencies but not bigops."""

import ipaddress
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigops as bo
from bigops.spark.session import own_errors
from tests.deployment.processes import PROJECT, python_without, site_packages


def whereabouts(spark):
    def where(k):
        import os

        return np.array([[bo.__file__, str(os.getpid())]] * len(k), object)

    k = bo.Input("id", "int64")
    graph = bo.Graph([k], {"where": bo.numpy_function(where, "string", (2,))(k)})
    return [row.where for row in graph.transform(spark.range(8, numPartitions=8)).collect()]


def test_bigops_ships_itself_to_both_executors(cluster, driver):
    probe = [cluster.env["PYSPARK_PYTHON"], "-c", "import numba, bigops"]
    lacking = subprocess.run(probe, cwd=cluster.folder, capture_output=True, text=True)
    assert "No module named 'bigops'" in lacking.stderr
    found = driver(whereabouts)
    assert all(file.endswith(".zip/bigops/__init__.pyc") for file, _ in found)
    assert len({cluster.executor_of(psutil.Process(int(pid))) for _, pid in found}) == 2


def test_the_cluster_listens_on_loopback_only_and_starts_once(cluster):
    sockets = [found for daemon in cluster.daemons() for found in daemon.net_connections()]
    hosts = {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts)
    command = [PROJECT / "scripts" / "cluster", "start"]
    again = subprocess.run(command, env=cluster.env, capture_output=True, text=True)
    assert again.returncode and "running already" in again.stderr


def test_spark_submit_trains_and_scores(cluster, tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 2))
    labels = rows @ [2.0, -3.0] + 1
    table = pa.table({"x": rows.tolist(), "label": labels, "i": range(len(rows))})
    pq.write_table(table, data := tmp_path / "rows.parquet")
    model, trained, scored = (tmp_path / name for name in ("model", "trained", "scored.parquet"))
    x = bo.Input("x", "float64", (2,))
    bo.Graph([x], {"y": x @ bo.Parameter(np.ones(2)) + bo.Parameter(0.0)}).save(model)
    options = ["--loss=mse", "--epochs=3", "--batch-size=4", "--learning-rate=0.1"]
    with ThreadPoolExecutor() as pool:
        training = pool.submit(cluster.submit, "train.py", model, data, trained, *options)
        cluster.submit("score.py", model, data, scored, "--engine=arrow")
    assert "epoch 3: loss" in training.result()
    np.testing.assert_allclose(bo.load(trained).run({"x": rows})["y"], labels, atol=0.5)
    np.testing.assert_allclose(pq.read_table(scored).sort_by("i")["y"], rows.sum(axis=1))


def run_with_python(spark, python, how):
    k = bo.Input("id", "int64")
    rows, context = spark.range(1, numPartitions=1), spark.sparkContext
    usual, context.pythonExec = context.pythonExec, python
    try:
        if how == "pass":
            return bo.Graph([k], {"y": bo.rows.sum(k)}).transform(rows, engine="arrow")
        return bo.Graph([k], {"y": k + 1}).transform(rows, engine=how).collect()
    finally:
        context.pythonExec = usual


def test_executors_say_what_to_install(driver, tmp_path):
    python = python_without(tmp_path, "bigops", "threadpoolctl", "onnxruntime-", "numba")
    (older := site_packages(tmp_path) / "onnxruntime-1.2.0.dist-info").mkdir()
    (older / "METADATA").write_text("Name: onnxruntime\nVersion: 1.2.0\n")
    wanted = (
        r"executors' Python .* lacks numba and has onnxruntime 1.2.0, older than 1.20 and lacks "
        r"threadpoolctl. Run `pip install numba==\S+ onnxruntime==\S+ threadpoolctl==\S+`"
    )
    with pytest.raises(RuntimeError, match=wanted):
        driver(run_with_python, python, "arrow")
    with pytest.raises(RuntimeError, match=f"^BigOpsError: The {wanted}"):
        driver(run_with_python, python, "pass")


def decode_with_python(spark, python):
    content = bo.Input("content", "bytes")
    graph = bo.Graph([content], {"y": bo.decode_image(content)})
    context = spark.sparkContext
    usual, context.pythonExec = context.pythonExec, python
    try:
        with own_errors():
            graph.transform(spark.sql("SELECT X'00' AS content"), on_error="null").collect()
    finally:
        context.pythonExec = usual


def test_executors_name_the_extra_that_a_graph_needs(driver, tmp_path):
    with pytest.raises(RuntimeError, match=r"^BigOpsError: .*lacks the module PIL.*install pillow"):
        driver(decode_with_python, python_without(tmp_path, "bigops", "PIL"))


def test_executors_without_arrow_name_the_setting_that_picks_their_python(driver, tmp_path):
    with pytest.raises(RuntimeError, match=r"^BigOpsError: .*lacks pyarrow. Point PYSPARK_PYTHON"):
        driver(decode_with_python, python_without(tmp_path, "bigops", "pyarrow"))


def call_a_module_of_the_drivers(spark, folder):
    sys.path.append(folder)
    from house_rules import rule

    k = bo.Input("id", "int64")
    graph = bo.Graph([k], {"y": bo.numpy_function(rule, "int64")(k)})
    graph.transform(spark.range(1, numPartitions=1)).collect()


def test_executors_name_a_module_of_the_users(driver, tmp_path):
    (tmp_path / "house_rules.py").write_text("def rule(k): return k")
    with pytest.raises(RuntimeError, match=r"lacks the module house_rules.*--py-files"):
        driver(call_a_module_of_the_drivers, str(tmp_path))
