import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

import bigops as bo
from bigops import nn
from bigops.ml import GraphClassifier, GraphEstimator, GraphModel, GraphTransformer

V = bo.Input("v", "float64", 2)
ASSEMBLER = {"inputCols": ["a", "b"], "outputCol": "features"}

NEW_PROCESS = """
import sys
from pathlib import Path
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession

builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = builder.config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1").getOrCreate()
df = spark.sql("select * from values (1d, 2d), (3d, 4d) as t(a, b)")
print([row.dot for row in PipelineModel.load(sys.argv[1]).transform(df).collect()])
"""


def network(outputs):
    return bo.Graph([V], {"y": nn.Linear(2, outputs, seed=0)(V)})


def corners(spark):
    """Three classes, around (4, 0), (0, 4) and (-4, -4)."""
    label = np.arange(90) % 3
    data = np.array([[4, 0], [0, 4], [-4, -4]])[label] + np.random.default_rng(0).random((90, 2))
    rows = [(a, b, float(c)) for (a, b), c in zip(data.tolist(), label, strict=True)]
    return spark.createDataFrame(rows, "a double, b double, label double").coalesce(1)


def test_a_saved_pipeline_outlives_its_model_file_and_its_process(spark, tmp_path):
    bo.Graph([V], {"y": V @ np.array([1.0, 10.0])}).save(file := tmp_path / "dot.bigops")
    stage = GraphTransformer(file, inputCol="features", outputCol="dot")
    df = spark.createDataFrame([(1.0, 2.0), (3.0, 4.0)], "a double, b double")
    model = Pipeline(stages=[VectorAssembler(**ASSEMBLER), stage]).fit(df)
    assert [row.dot for row in model.transform(df).collect()] == [21, 43]
    model.save(str(tmp_path / "pipeline"))
    file.unlink()
    command = [sys.executable, "-c", NEW_PROCESS, str(tmp_path / "pipeline")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout.strip().endswith("[21.0, 43.0]"), done.stderr


def test_a_classifier_is_tuned_saved_and_loaded_inside_a_pipeline(spark, tmp_path):
    classifier = GraphClassifier(network(3), optimizer=bo.optim.SGD(), maxIter=1, batchSize=4)
    tuner = CrossValidator(
        estimator=Pipeline(stages=[VectorAssembler(**ASSEMBLER), classifier]),
        estimatorParamMaps=ParamGridBuilder().addGrid(classifier.learningRate, [0, 0.3]).build(),
        evaluator=MulticlassClassificationEvaluator(metricName="accuracy"),
        numFolds=2,
        parallelism=2,
        seed=0,
    )
    df = corners(spark)
    tuned = tuner.fit(df)
    assert tuned.avgMetrics[0] < tuned.avgMetrics[1] == 1
    tuned.save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    again = loaded.getEstimator().getStages()[1]
    assert (again.uid, again.getOptimizer()) == (classifier.uid, bo.optim.SGD())
    assert isinstance(loaded.bestModel, PipelineModel)
    for row in loaded.transform(df).take(3):
        powers = np.exp(row.rawPrediction)
        np.testing.assert_allclose(row.probability, powers / powers.sum())
        assert row.prediction == row.label


def test_a_single_logit_classifies_two_classes(spark):
    df = VectorAssembler(**ASSEMBLER).transform(corners(spark).where("label < 2"))
    model = GraphClassifier(network(1), learningRate=0.3, maxIter=1, batchSize=4).fit(df)
    found = model.setPredictionCol("guess").transform(df)
    assert BinaryClassificationEvaluator().evaluate(found) == pytest.approx(1)
    assert all(row.guess == row.label == row.probability[1].round() for row in found.collect())


def test_an_estimator_predicts_a_double_and_holds_out_marked_rows(spark):
    rows = [(Vectors.dense(1, 0), 3.0, False), (Vectors.sparse(2, {1: 1}), 5.0, None)]
    rows.append((Vectors.dense(1, 1), 10.0, True))
    df = spark.createDataFrame(rows, ["features", "label", "held"]).coalesce(1)
    graph = bo.Graph([V], {"y": V @ bo.Parameter(np.zeros(2))})
    estimator = GraphEstimator(graph, optimizer="sgd", maxIter=1, validationIndicatorCol="held")
    model = estimator.fit(df, {estimator.learningRate: 1.0})
    assert [row.prediction for row in model.transform(df).collect()] == [3, 5, 8]
    assert model.history == {"loss": [17], "validation_loss": [4]}
    assert not estimator.isSet("learningRate")


def test_a_fitted_model_keeps_the_dataset_values_of_its_training_rows(spark, tmp_path):
    x = bo.Input("x", "float64")
    graph = bo.Graph([x], {"y": x - bo.rows.mean(x) + bo.Parameter(0.0)})
    rows = "(1D, 0D, false), (3D, 0D, false), (50D, 0D, true) AS t(features, label, held)"
    df = spark.sql(f"SELECT * FROM VALUES {rows}").coalesce(1)
    fitted = GraphEstimator(graph, maxIter=1, learningRate=0, validationIndicatorCol="held").fit(df)
    fitted.save(path := str(tmp_path / "model"))
    assert GraphModel.load(path).transform(df.where("held")).first().prediction == 48
    with pytest.raises(bo.GraphError, match="values anew"):
        GraphModel(graph).transform(df)


def test_a_pipeline_saved_by_the_first_release_gives_its_answers(spark):
    model = PipelineModel.load(str(Path(__file__).parent / "version1-pipeline"))
    row = model.transform(spark.sql("SELECT -2D AS x")).first()
    assert (row.features, row._error, row.guess) == ([-2, -4], None, 1)
    assert row.probability[1] == pytest.approx(1 / (1 + np.exp(-2)))


def test_misuse_is_refused_before_anything_is_written(spark, tmp_path):
    with pytest.raises(bo.GraphError, match=r"no 'epochs'\. It takes: .*maxIter"):
        GraphEstimator(epochs=3)
    with pytest.raises(bo.GraphError, match="no graph yet"):
        GraphTransformer().transform(spark.range(1))
    with pytest.raises(bo.GraphError, match="'ID' already exists"):
        GraphTransformer(network(1), outputCol="ID").transform(spark.range(1))
    with pytest.raises(bo.ModelError, match="loss is Python code"):
        GraphEstimator(network(1), loss=lambda y, label: y).save(str(tmp_path / "stage"))
    assert not (tmp_path / "stage").exists()


def test_a_stage_keeps_its_engine_and_its_rule_for_nulls_also_on_the_oldest_spark(spark, tmp_path):
    x = bo.Input("x", "float64")
    stage = GraphTransformer(bo.Graph([x], {"y": bo.isnan(x)}), engine="jvm", missing="nan")
    stage.save(path := str(tmp_path / "stage"))
    loaded = GraphTransformer.load(path)
    assert (loaded.getEngine(), loaded.getMissing()) == ("jvm", "nan")
