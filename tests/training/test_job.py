import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

import bigops as bo
from bigops.cli import main
from tests.training.test_api import line, points, slope

JOB = Path(__file__).parents[2] / "spark_jobs" / "train.py"


def test_the_job_trains_a_saved_graph_on_parquet(spark, tmp_path):
    model, data, target = (str(tmp_path / name) for name in ("model", "data", "trained"))
    line().save(model)
    points(spark, [3]).withColumnRenamed("x", "size").write.parquet(data)
    options = "--features size --loss mse --epochs 1 --learning-rate 0.5".split()
    result = CliRunner().invoke(runpy.run_path(JOB)["train"], [model, data, target, *options])
    assert result.output == "epoch 1: loss 18.67\n"
    assert slope(bo.load(target)) == pytest.approx(0.5)  # Adam's first step is its rate.


def test_the_recommender_job_goes_from_raw_columns_to_a_file_that_bigops_run_scores(
    spark, tmp_path
):
    data, model, scores = (str(tmp_path / name) for name in ("data", "model", "scores.parquet"))
    rows = spark.range(0, 1200, 1, 1).selectExpr(
        "concat('u', id % 7) user", "id % 5 item", "id price", "int(id % 7 % 2 = id % 5 % 2) label"
    )
    rows.write.parquet(data)
    job = runpy.run_path(JOB.with_name("recommender.py"))["train"]
    options = "--number price --epochs 1 --batch-size 8".split()
    result = CliRunner().invoke(job, [data, model, *options], catch_exceptions=False)
    assert result.output == "epoch 1: held-out AUC 1.0000\n"
    (tmp_path / "new.csv").write_text("user,item,price\nu6,4,1\nu6,3,1\nnobody,99,1\n")
    CliRunner().invoke(main, ["run", model, str(tmp_path / "new.csv"), scores])
    found = {int(row.item): row.score for row in spark.read.parquet(scores).collect()}
    assert found[4] > 0.9 > found[99] > 0.1 > found[3]
