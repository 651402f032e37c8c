"""The Spark session of a command, and a bar for its progress."""

from __future__ import annotations

import importlib.util
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import IO, Any, Final

import pyspark
from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import SparkSession
from tqdm import tqdm

from bigops.core.errors import BigOpsError
from bigops.spark.session import is_connect, own_errors
from bigops.storage.hadoop import describe_error

_LOCAL: Final = {
    "spark.master": "local[*]",
    "spark.app.name": "bigops",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "4g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
# The default catalog forgets its tables when the command ends.
_METASTORE: Final = {"spark.sql.catalogImplementation": "hive"}
_INSTALL_JAVA: Final = {
    "darwin": "brew install --cask temurin@17",
    "win32": "winget install EclipseAdoptium.Temurin.17.JDK",
}.get(sys.platform, "sudo apt-get install default-jre-headless")


@contextmanager
def spark_session(
    conf: Mapping[str, str], verbose: bool = False, tables: bool = False, remote: str | None = None
) -> Iterator[SparkSession]:
    """A session with settings of its own: on a server, in the running application or a new one."""
    running = None if remote else SparkSession.getActiveSession()
    if remote or running:
        spark = running.newSession() if running else _connect(str(remote))
        for key, value in conf.items():
            spark.conf.set(key, value)
    elif "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit has chosen the master and the rest.
        spark = SparkSession.builder.config(map=dict(conf)).getOrCreate()
    else:
        # Hadoop has a umask of its own, by which everyone could read a new output.
        umask = {"spark.hadoop.fs.permissions.umask-mode": f"{_read_umask():03o}"}
        spark = _start_local({**_LOCAL, **umask, **(_METASTORE if tables else {}), **conf}, verbose)
    with nullcontext() if running else _own_session(spark), own_errors():
        yield spark


def _connect(url: str) -> SparkSession:
    if not url.startswith("sc://"):
        raise BigOpsError("--remote and SPARK_REMOTE take an address such as sc://HOST:15002.")
    if pyspark.__version__.startswith("3."):
        raise BigOpsError("--remote needs PySpark 4. Install it, or pyspark-client.")
    spark = SparkSession.builder.remote(url).create()
    # The client would try a wrong address for ten minutes.
    policies = spark.client.get_retry_policies()
    spark.client.set_retry_policies([])
    try:
        _ = spark.version
    except PySparkException as error:
        address = url.partition(";")[0]  # A token may follow.
        cause = describe_error(error)
        raise BigOpsError(f"Cannot reach {address}: {cause}. Check the address.") from None
    spark.client.set_retry_policies(policies)
    return spark


def _read_umask() -> int:
    os.umask(found := os.umask(0o077))
    return found


@contextmanager
def _own_session(spark: SparkSession) -> Iterator[None]:
    """Stop the session at the end. SIGTERM does what Ctrl-C does."""
    # PySpark cancels its jobs on Ctrl-C, after which a half-written output is cleared away.
    interrupt: Any = signal.getsignal(signal.SIGINT)
    asked = threading.Event()

    def terminate(*details: object) -> None:
        asked.set()
        interrupt(*details)

    signal.signal(signal.SIGTERM, terminate)
    try:
        with ExitStack() as stack:
            stack.callback(spark.stop)
            yield
    except Exception:
        if asked.is_set():  # `timeout` signals the JVM too, and then every call to it fails.
            raise KeyboardInterrupt from None
        raise


def _start_local(conf: Mapping[str, str], verbose: bool) -> SparkSession:
    if not importlib.util.find_spec("py4j"):
        raise BigOpsError("This PySpark is only a client. Use bigops run --remote sc://HOST.")
    home = os.environ.get("JAVA_HOME")
    if home and not shutil.which("java", path=os.path.join(home, "bin")):
        raise BigOpsError(f"JAVA_HOME is {home}, which has no bin/java. Correct it or unset it.")
    if not home and not shutil.which("java"):
        raise BigOpsError(f"Spark needs Java 17 or later, and there is none. Run:\n{_INSTALL_JAVA}")
    if not conf["spark.master"].startswith("local") or "SPARK_REMOTE" in os.environ:
        raise BigOpsError(
            "This command starts a local Spark only. Leave out spark.master, and unset "
            "SPARK_REMOTE. For a cluster, use bigops run --remote, or spark_jobs/score.py."
        )
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.config(map=dict(conf))
    if verbose:
        return builder.getOrCreate()
    with tempfile.TemporaryFile() as log:
        try:
            with _children_write_to(log):
                spark = builder.getOrCreate()
        except PySparkRuntimeError:
            log.seek(0)
            said = [line for line in log.read().decode(errors="replace").splitlines() if line]
            cause = [line.strip() for line in said if not line.startswith(("\tat ", "WARNING"))]
            advice = f"It needs version 17 or later. If yours is older, run:\n{_INSTALL_JAVA}"
            raise BigOpsError("\n".join(["Java did not start.", *cause[:3], advice])) from None
    spark.sparkContext.setLogLevel("OFF")
    return spark


@contextmanager
def _children_write_to(log: IO[bytes]) -> Iterator[None]:
    """The JVM inherits standard error, and warns on it before any setting can silence it."""
    saved = os.dup(2)
    os.dup2(log.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def progress(spark: SparkSession, label: str, show: bool | None) -> Iterator[None]:
    """A bar of the tasks of the stages that run meanwhile. By default, only on a terminal."""
    with tqdm(desc=label, total=1, unit="task", disable=None if show is None else not show) as bar:
        tasks: dict[int, tuple[int, int]] = {}

        def update(stages: Iterable[tuple[int, int, int]]) -> None:
            tasks.update((stage, (done, total)) for stage, done, total in stages)
            bar.n = sum(done for done, _ in tasks.values())
            bar.total = sum(total for _, total in tasks.values()) or 1
            bar.refresh()

        def receive(stages: Any, **_: object) -> None:
            update((s.stage_id, s.num_completed_tasks, s.num_tasks) for s in stages or ())

        def follow() -> None:
            tracker = spark.sparkContext.statusTracker()
            with suppress(Exception):  # The job itself reports a lost JVM.
                while not finished.wait(0.1):
                    found = map(tracker.getStageInfo, {*tasks, *tracker.getActiveStageIds()})
                    update((s.stageId, s.numCompletedTasks, s.numTasks) for s in found if s)

        finished, thread = threading.Event(), threading.Thread(target=follow, daemon=True)
        if not bar.disable and is_connect(spark):
            spark.registerProgressHandler(receive)  # type: ignore[arg-type]
        elif not bar.disable:
            thread.start()
        try:
            yield
        finally:
            finished.set()
            if thread.is_alive():
                thread.join()
        bar.n = bar.total
