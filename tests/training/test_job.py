import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

import bigops as bo
from tests.training.test_fitting import line, points, slope

JOB = Path(__file__).parents[2] / "spark_jobs" / "train.py"


def test_the_job_trains_a_saved_graph_on_parquet(spark, tmp_path):
    model, data, target = (str(tmp_path / name) for name in ("model", "data", "trained"))
    line().save(model)
    points(spark, [3]).withColumnRenamed("x", "size").write.parquet(data)
    options = "--features size --loss mse --epochs 1 --learning-rate 0.5".split()
    result = CliRunner().invoke(runpy.run_path(JOB)["train"], [model, data, target, *options])
    assert result.output == "epoch 1: loss 18.67\n"
    assert slope(bo.load(target)) == pytest.approx(0.5)  # Adam's first step is its rate.
