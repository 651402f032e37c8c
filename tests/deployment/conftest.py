import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deployment.processes import PROJECT, Cluster, Driver, free_ports, python_without


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The standalone cluster of scripts/cluster. Its Python has every library but bigops."""
    folder = tmp_path_factory.mktemp("cluster")
    port, ui_port = free_ports(2)
    env = {
        **{k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "SPARK_HOME")},
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "PYSPARK_PYTHON": python_without(folder / "python", "bigops"),
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # They start sooner.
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
        **cluster.settings(),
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
