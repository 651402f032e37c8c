"""MLflow's tracking server and scoring server, on loopback, and the nightly job that uses them."""

import json
import os
import re
import runpy
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import numpy as np
import pandas as pd
import psutil
import pyspark
import pytest
import xgboost
from pyspark.errors import StreamingQueryException

import bigops as bo
from tests.deployment.processes import python_without
from tests.platforms import servers

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
pytestmark = pytest.mark.filterwarnings("ignore")

ROOT = Path(__file__).parents[2]
NIGHTLY = ROOT / "spark_jobs" / "nightly.py"
FEATURES = ["visits", "spend", "age", "calls"]


def make_rows(day, count=600, shift=0):
    numbers = np.random.default_rng(day).normal(size=(count, 4)) + np.array([0, shift, 0, 0])
    return pd.DataFrame(numbers, columns=FEATURES).assign(id=day * 1000 + np.arange(count), day=day)


def fit(sign):
    rows = make_rows(0)[FEATURES]
    model = xgboost.XGBClassifier(n_estimators=8, max_depth=3, n_jobs=1)
    return model.fit(rows, sign * (rows @ [1, 2, -1, 0.5]) > 0)


@contextmanager
def run_mlflow(words, log, **environment):
    """The URL of one of MLflow's servers. Each has a process of its own behind the command's."""
    port, earlier = servers.find_free_port(), set(psutil.Process().children(recursive=True))
    command = [
        "python",
        "-m",
        "mlflow",
        *words,
        "--host=127.0.0.1",
        f"--port={port}",
        "--workers=1",
    ]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    with servers.run_server(command, port, log, cwd=log.parent, env=env | environment) as address:
        started = set(psutil.Process().children(recursive=True)) - earlier
        try:
            yield f"http://{address}"
        finally:
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """A client of a server whose model `churn` has two versions. The first is the champion."""
    import mlflow

    log = tmp_path_factory.mktemp("mlflow") / "log"
    words = ["server", "--backend-store-uri=sqlite:///runs.db", "--artifacts-destination=files"]
    server = run_mlflow(words, log, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    with server as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", url)
        signature = mlflow.models.infer_signature(
            make_rows(0)[FEATURES], params={"output_margin": False}
        )
        options = {"signature": signature, "pip_requirements": [], "registered_model_name": "churn"}
        for sign in (1, -1):
            with mlflow.start_run():
                mlflow.xgboost.log_model(fit(sign), name="model", **options)
        (client := mlflow.MlflowClient()).set_registered_model_alias("churn", "champion", "1")
        yield client


def test_each_kind_of_address_gives_mlflows_answers(registry):
    import mlflow

    rows, run = make_rows(1, 20)[FEATURES], registry.get_model_version("churn", "2").run_id
    for address in "models:/churn@champion", "models:/churn/2", f"runs:/{run}/model":
        for params in None, {"output_margin": True}:
            expected = mlflow.pyfunc.load_model(address).predict(rows, params=params)
            found = bo.load(address, params=params).run(rows)["prediction"]
            np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(bo.ModelError, match="models:/churn@gone"):
        bo.load("models:/churn@gone")


def test_the_command_line_takes_a_model_by_its_alias(registry, spark, bigops):
    (rows := make_rows(1, 20)).to_parquet("in.parquet")
    bigops("run models:/churn@champion in.parquet out")
    found = pd.read_parquet("out").sort_values("id")
    assert found.prediction.tolist() == fit(1).predict(rows[FEATURES]).tolist()


def test_a_logged_graph_is_served_where_there_is_no_spark(registry, tmp_path):
    import mlflow

    model, rows = fit(1), make_rows(1, 5)[FEATURES]
    rows.iloc[0, 1] = np.nan
    bo.mlflow.log_model(bo.import_model(model), name="graph", registered_model_name="served")
    python = Path(python_without(tmp_path / "python", "pyspark", "py4j", "xgboost", "bigops"))
    folder = mlflow.artifacts.download_artifacts("models:/served/1", dst_path=tmp_path / "model")
    install = [python, "-I", "-m", "pip", "install", "--no-index", "--no-compile", "--quiet"]
    install += ["--disable-pip-version-check", "-r", "requirements.txt"]
    subprocess.run(install, cwd=folder, check=True)
    # MLflow runs the command uvicorn through bash. Nothing else is on the path, so no Java is.
    (python.parent / "bash").symlink_to("/bin/bash")
    (uvicorn := python.parent / "uvicorn").write_text(f'#!/bin/sh\nexec {python} -m uvicorn "$@"')
    uvicorn.chmod(0o755)
    words = ["models", "serve", "--model-uri=models:/served/1", "--env-manager=local"]
    with run_mlflow(
        words, tmp_path / "log", PATH=str(python.parent), JAVA_HOME="", PYTHONPATH=""
    ) as url:
        body = f'{{"dataframe_records": {rows.to_json(orient="records")}}}'.encode()
        request = urllib.request.Request(
            f"{url}/invocations", body, {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request) as answer:
            found = pd.DataFrame(json.load(answer)["predictions"])
    assert found.prediction.tolist() == model.predict(rows).tolist()
    np.testing.assert_allclose(found.probability.tolist(), model.predict_proba(rows), atol=1e-6)


def test_the_pages_examples_run(registry, spark):
    page = (ROOT / "docs" / "mlflow.md").read_text()
    examples, namespace = re.findall(r"^```py\n(.*?)^```", page, re.M | re.S), {"spark": spark}
    assert examples
    for example in examples:
        exec(compile(example, "mlflow.md", "exec"), namespace)


def test_the_nightly_job_writes_each_row_once_through_a_kill_and_a_drift(
    registry, spark, lake_settings, name, tmp_path
):
    source, target, reference = (f"s3a://lake/{name}/{part}" for part in ("in", "out", "usual"))
    words = ["models:/churn@champion", source, target, f"--reference={reference}"]
    words += ["--partition-by=day", "--batch-files=1"]
    days = [make_rows(1, 50), make_rows(2), make_rows(3, shift=2)]
    path = spark._jvm.org.apache.hadoop.fs.Path
    bucket = path(target).getFileSystem(spark._jsc.hadoopConfiguration())

    def append(rows, table):
        spark.createDataFrame(rows).coalesce(1).write.format("delta").mode("append").save(table)

    def run_job(*more):
        runpy.run_path(str(NIGHTLY))["nightly"]([*words, *more], standalone_mode=False)

    def read_scores():
        return spark.read.format("delta").load(target).toPandas().sort_values("id")

    append(make_rows(0), reference)
    for rows in days[:2]:
        append(rows, source)
    conf = [f"--conf={key}={value}" for key, value in lake_settings.items()]
    submit = [Path(pyspark.__file__).parent / "bin/spark-submit", "--master=local[2]", *conf]
    with (tmp_path / "log").open("w") as log:
        job = subprocess.Popen(
            [*submit, NIGHTLY, *words], stdout=log, stderr=log, start_new_session=True
        )
    try:
        while not bucket.exists(path(f"{target}/_delta_log/{0:020}.json")):
            assert job.poll() is None, (tmp_path / "log").read_text()[-3000:]
            time.sleep(0.2)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    # The worst moment for a kill is after the table's commit and before the checkpoint's.
    for file in "commits/1", "offsets/1", "commits/0":
        bucket.delete(path(f"{target}/_checkpoint/{file}"), False)

    append(days[2], source)
    with pytest.raises(StreamingQueryException, match=r"(?s)have drifted.*spend +[1-9]"):
        run_job()
    assert read_scores().id.tolist() == pd.concat(days[:2]).id.tolist()
    run_job("--max-psi=99")

    rows, found, model = pd.concat(days), read_scores(), fit(1)
    assert found.id.tolist() == rows.id.tolist()
    assert found.prediction.tolist() == model.predict(rows[FEATURES]).tolist()
    parts = model.get_booster().predict(xgboost.DMatrix(rows[FEATURES]), pred_contribs=True)
    for reasons, expected in zip(found.reasons, parts[:, :-1], strict=True):
        named = [expected[FEATURES.index(reason["feature"])] for reason in reasons]
        assert [reason["contribution"] for reason in reasons] == pytest.approx(named, abs=1e-4)
        assert np.abs(named) == pytest.approx(np.sort(abs(expected))[:0:-1], abs=1e-4)
    assert spark.sql(f"DESCRIBE DETAIL delta.`{target}`").first().partitionColumns == ["day"]

    bucket.delete(path(f"{target}/_checkpoint"), True)
    with pytest.raises(click.ClickException, match="has lost"):
        run_job()
