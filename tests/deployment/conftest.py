import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deployment.processes import (
    PROJECT,
    Cluster,
    Driver,
    free_ports,
    python_without,
    spark_without_zips,
)

# The JVMs are many and short-lived, so starting is most of their work.
QUICK_JAVA = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)


def pytest_collection_modifyitems(items):
    """The cluster's tests go last, so that it does not run beside the others.

    Spark Connect's go last of all: an executor that starts after them would fetch the files of
    every session for a classic job, and fail on those that Spark has deleted.
    """
    items.sort(key=lambda item: ("cluster" in item.fixturenames, "client" in item.fixturenames))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The standalone cluster of scripts/cluster. Its Python has every library but bigops."""
    folder = tmp_path_factory.mktemp("cluster")
    port, ui_port = free_ports(2)
    env = {
        **{k: v for k, v in os.environ.items() if k != "PYTHONPATH"},
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "PYSPARK_PYTHON": python_without(folder / "python", "bigops"),
        "SPARK_HOME": spark_without_zips(folder / "spark"),
        "SPARK_LOCAL_DIRS": str(folder / "local"),  # A killed executor leaves its files.
        "JAVA_TOOL_OPTIONS": QUICK_JAVA,
        "CLUSTER_DIR": str(folder),
        "CLUSTER_PORT": str(port),
        "CLUSTER_UI_PORT": str(ui_port),
        "CLUSTER_CORES": "2",  # One for the driver below, and one for spark-submit.
    }
    script = PROJECT / "scripts" / "cluster"
    url = subprocess.check_output([script, "start"], env=env, text=True).strip()
    cluster = Cluster(url, folder, env)
    daemons = cluster.daemons()
    try:
        yield cluster
    finally:
        subprocess.run([script, "stop"], env=env, check=True)
    assert not any(daemon.is_running() and daemon.status() != "zombie" for daemon in daemons)


@pytest.fixture(scope="session")
def connect_port():
    return free_ports(1)[0]


@pytest.fixture(scope="session")
def driver(cluster, connect_port):
    """An application on the cluster. It serves Spark Connect too, which saves three JVMs."""
    settings = {
        **cluster.settings(executors=2),
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": connect_port,
    }
    with Driver(cluster.env, settings) as driver:
        yield driver


@pytest.fixture(scope="session")
def client(driver, cluster, connect_port):
    """A Spark Connect client of that application."""
    with Driver(cluster.env, {"spark.remote": f"sc://127.0.0.1:{connect_port}"}) as client:
        yield client
