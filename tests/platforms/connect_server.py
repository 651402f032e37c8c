"""A Spark Connect server on loopback, and a client that has neither Java nor py4j."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pyspark

from tests.deployment.processes import PROJECT, spark_without_zips
from tests.platforms.servers import find_free_port, run_server

JARS = Path(pyspark.__file__).parent / "jars"
SERVICE = "org.apache.spark.sql.connect.service.SparkConnectServer"


@contextmanager
def connect_server(folder, settings=None, python=sys.executable):
    """Yields its ``sc://`` address. It runs in `folder`, and its workers run `python`."""
    port = find_free_port()
    settings = {
        "spark.master": "local[2]",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": "false",
        **(settings or {}),
    }
    options = [f"--conf={key}={value}" for key, value in settings.items()]
    home = spark_without_zips(Path(folder, "spark"))
    command = [f"{home}/bin/spark-submit", *options, "--class", SERVICE, "spark-internal"]
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    env |= {"SPARK_HOME": home, "SPARK_LOCAL_DIRS": str(folder), "PYSPARK_PYTHON": python}
    with run_server(command, port, Path(folder, "server.log"), cwd=folder, env=env) as address:
        yield f"sc://{address}"


def compile_restrictions(folder):
    """The settings of a server that refuses what `Restrictions.java` finds in the user's name."""
    path, source = os.pathsep.join(map(str, JARS.glob("*.jar"))), PROJECT / "tests/platforms"
    janino = [
        "org.codehaus.commons.compiler.samples.CompilerDemo",
        "-classpath",
        path,
        "-d",
        folder,
    ]
    subprocess.run(["java", "-cp", path, *janino, source / "Restrictions.java"], check=True)
    return {
        "spark.driver.extraClassPath": folder,
        "spark.connect.grpc.interceptor.classes": "Restrictions",
    }


def run_client(*arguments, cwd=None):
    """Run the Python that BIGOPS_CLIENT_PYTHON names. It has pyspark-client, and finds no Java."""
    python = Path(os.environ["BIGOPS_CLIENT_PYTHON"])
    kept = ("HOME", "TMPDIR", "BIGOPS_CACHE_DIR")
    env = {name: os.environ[name] for name in kept if name in os.environ}
    env |= {"PATH": str(python.parent), "PYTHONPATH": str(PROJECT), "ORT_DISABLE_TELEMETRY": "1"}
    command = [python, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
