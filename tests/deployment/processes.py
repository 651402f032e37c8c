"""The processes of a real deployment, all on loopback."""

import multiprocessing
import os
import socket
import subprocess
import sysconfig
import time
import venv
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil

PROJECT = Path(__file__).parents[2]
PATIENCE = 180  # Seconds. Only a test that has failed waits this long.


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [bound.getsockname()[1] for bound in sockets]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return found


def site_packages(environment):
    return Path(sysconfig.get_path("purelib", vars={"base": str(environment)}))


def python_without(folder, *names):
    """A new environment's Python, with links to all that is installed here except `names`."""
    venv.create(folder, symlinks=True)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in entry.name for name in names):
            (site_packages(folder) / entry.name).symlink_to(entry)
    return str(folder / "bin" / "python")


def spark_without_zips(folder):
    """A Spark home whose workers import the installed PySpark. Each would compile pyspark.zip."""
    folder.mkdir()
    for name in ("bin", "jars"):
        (folder / name).symlink_to(Path(sysconfig.get_path("purelib"), "pyspark", name))
    return str(folder)


@dataclass
class Cluster:
    url: str
    folder: Path
    env: dict

    def settings(self, executors):
        """For an application that waits for its executors, which are on different workers."""
        return {
            "spark.master": self.url,
            "spark.cores.max": executors,
            "spark.executor.cores": 1,
            "spark.executor.memory": "600m",
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": f"{PATIENCE}s",
            "spark.driver.host": "127.0.0.1",
            "spark.locality.wait": 0,
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.warehouse.dir": self.folder / "warehouse",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }

    def daemons(self):
        return [psutil.Process(int(file.read_text())) for file in self.folder.glob("*.pid")]

    def executor_of(self, worker):
        """The executor that started a Python worker, which must be one of this cluster's."""
        daemons = self.daemons()
        (executor,) = (process for process in worker.parents() if process.parent() in daemons)
        return executor

    def submit(self, job, *arguments):
        settings = [f"--conf={key}={value}" for key, value in self.settings(executors=1).items()]
        env = {**self.env, "SPARK_CONF_DIR": str(PROJECT / "conf")}
        command = ["spark-submit", *settings, PROJECT / "spark_jobs" / job, *arguments]
        done = subprocess.run(
            command, env=env, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


class Driver(ProcessPoolExecutor):
    """Calls ``function(spark, ...)`` in another process, since each can hold only one session."""

    def __init__(self, env, settings):
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.submit(_start, env, settings).result(PATIENCE)

    def begin(self, function, *args):
        return self.submit(_with_session, function, *args)

    def __call__(self, function, *args):
        return self.begin(function, *args).result(PATIENCE)

    def __exit__(self, *error):
        self(_stop)
        return super().__exit__(*error)


def _start(env, settings):
    from pyspark.sql import SparkSession

    os.environ.clear()
    os.environ.update(env)
    SparkSession.builder.config(map={k: str(v) for k, v in settings.items()}).getOrCreate()


def _with_session(function, *args):
    from pyspark.sql import SparkSession

    try:
        return function(SparkSession.active(), *args)
    except Exception as error:  # Spark's own errors cannot be pickled.
        raise RuntimeError(f"{type(error).__name__}: {error}") from error


def _stop(spark):
    spark.stop()
