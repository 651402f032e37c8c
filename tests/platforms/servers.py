"""Fetching the platforms' programs, and running them on loopback."""

import hashlib
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pyspark

DOWNLOADS = Path(tempfile.gettempdir(), "bigops-platforms")
SPARK = pyspark.__version__
SERIES = SPARK.rpartition(".")[0]
# S3A asks for the whole AWS SDK, which is 640 MB. These parts of it are all that it calls.
AWS_PARTS = ("s3", "s3-transfer-manager", "sts", "kms", "apache-client", "netty-nio-client")
SPARK_JARS = (
    f"io.delta:delta-spark_{SERIES}_2.13:4.4.1",
    f"org.apache.iceberg:iceberg-spark-runtime-{SERIES}_2.13:1.12.0",
    f"org.apache.spark:spark-sql-kafka-0-10_2.13:{SPARK}",
    "org.apache.hadoop:hadoop-aws:3.4.2",
    *(f"software.amazon.awssdk:{part}:2.29.52" for part in AWS_PARTS),
)
KAFKA_JARS = ("org.apache.kafka:kafka_2.13:4.4.0",)
_UNUSED = (
    "software.amazon.awssdk:bundle",
    "io.netty:*",
    "org.apache.hadoop:hadoop-client-api",
    "org.apache.hadoop:hadoop-client-runtime",
)


def _as_xml(tag, coordinate, rest=""):
    parts = zip(("groupId", "artifactId", "version"), coordinate.split(":"), strict=False)
    return f"<{tag}>{''.join(f'<{key}>{value}</{key}>' for key, value in parts)}{rest}</{tag}>"


def fetch_jars(coordinates):
    """These Maven artifacts and their dependencies, as entries of a class path."""
    unused = f"<exclusions>{''.join(_as_xml('exclusion', one) for one in _UNUSED)}</exclusions>"
    needs = "".join(_as_xml("dependency", one, unused) for one in coordinates)
    rest = f"<modelVersion>4.0.0</modelVersion><dependencies>{needs}</dependencies>"
    pom = _as_xml("project", "bigops:tests:1", rest)
    folder = DOWNLOADS / hashlib.sha256(pom.encode()).hexdigest()[:12]
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "pom.xml").write_text(pom)
        goal = ["dependency:copy-dependencies", "-DoutputDirectory=.", "-DincludeScope=runtime"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", *goal], cwd=folder, check=True)
        (folder / "complete").touch()
    return [str(jar) for jar in sorted(folder.glob("*.jar"))]


def fetch_seaweedfs():
    program = DOWNLOADS / "seaweedfs/bin/weed"
    if not program.exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", program.parents[1]]
        subprocess.run([*create, "--channel", "conda-forge", "seaweedfs"], check=True)
    return program


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def run_server(command, port, log, **options):
    """Run `command` for the block, and give its address once it listens on `port`.

    Its output goes to the file `log`, and `options` go to `Popen`.
    """
    with open(log, "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        deadline = time.monotonic() + 300
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{Path(log).read_text()[-3000:]}")
            time.sleep(0.2)
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
