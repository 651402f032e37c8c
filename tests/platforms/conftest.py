"""Delta, Iceberg, S3 and Kafka, on loopback. The first run needs Maven and micromamba."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pyspark
import pytest

from tests.cli.conftest import bigops as bigops  # The command line, in this process.
from tests.platforms import servers

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
S3_KEY = "bigops-tests"


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The URL of an S3 server, which has the bucket `lake`."""
    import boto3

    folder, port = tmp_path_factory.mktemp("s3"), servers.find_free_port()
    keys = [{"accessKey": S3_KEY, "secretKey": S3_KEY}]
    users = {"identities": [{"name": "tests", "credentials": keys, "actions": ["Admin"]}]}
    (folder / "users.json").write_text(json.dumps(users))
    flags = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false"}
    flags |= {"master.volumeSizeLimitMB": 64, "volume.max": 64}
    for part in ("master", "volume", "filer", "s3"):
        flags |= {f"{part}.{kind}": servers.find_free_port() for kind in ("port", "port.grpc")}
    flags |= {"s3": "true", "s3.port": port, "s3.port.iceberg": 0, "s3.config": "users.json"}
    command = [servers.fetch_seaweedfs(), "server", *(f"-{k}={v}" for k, v in flags.items())]
    with servers.run_server(command, port, folder / "log", cwd=folder) as address:
        client = boto3.client(
            "s3",
            endpoint_url=f"http://{address}",
            region_name="us-east-1",
            aws_access_key_id=S3_KEY,
            aws_secret_access_key=S3_KEY,
        )
        client.create_bucket(Bucket="lake")
        yield f"http://{address}"


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The address of a Kafka broker."""
    folder = tmp_path_factory.mktemp("kafka")
    port, quorum = servers.find_free_port(), f"127.0.0.1:{servers.find_free_port()}"
    settings = {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{quorum}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{quorum}",
        "offsets.topic.replication.factor": 1,
        "log.dirs": folder / "topics",
    }
    (file := folder / "properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    path = os.pathsep.join(servers.fetch_jars(servers.KAFKA_JARS))
    java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", path]
    storage = ["kafka.tools.StorageTool", "format", "--cluster-id", "bigops-tests-cluster-A"]
    subprocess.run([*java, *storage, "--config", file], check=True, stdout=subprocess.DEVNULL)
    with servers.run_server([*java, "kafka.Kafka", file], port, folder / "log") as address:
        yield address


@pytest.fixture(scope="session")
def lake_settings(s3, tmp_path_factory):
    """Spark's settings for Delta, the Iceberg catalog `ice`, Kafka, and ``s3a://lake``."""
    # Spark's own jars come first, as the others bring older copies of some.
    jars = [str(Path(pyspark.__file__).parent / "jars/*"), *servers.fetch_jars(servers.SPARK_JARS)]
    extensions = [
        "io.delta.sql.DeltaSparkSessionExtension",
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    ]
    s3a = {
        "endpoint": s3,
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        # The default chain of providers would go on to a cloud's metadata service.
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": S3_KEY,
        "secret.key": S3_KEY,
    }
    return {
        "spark.driver.extraClassPath": os.pathsep.join(jars),
        "spark.sql.extensions": ",".join(extensions),
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": str(tmp_path_factory.mktemp("ice")),
        "spark.sql.catalog.ice.cache-enabled": "false",  # Other processes commit too.
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        **{f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()},
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.shuffle.partitions": "2",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }


@pytest.fixture(scope="session")
def spark(lake_settings):
    """The one classic session of these tests, as a JVM takes its class path only at its start."""
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "2g")
    session = builder.config(map=lake_settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture
def name():
    """A new name for a table, a topic or a folder in the bucket."""
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def lake_command(lake_settings):
    """The words of ``bigops run ARGS`` with these settings, for a process of its own."""
    conf = [f"--conf={key}={value}" for key, value in lake_settings.items()]
    return lambda *args: [sys.executable, "-m", "bigops", "run", *map(str, args), *conf]
