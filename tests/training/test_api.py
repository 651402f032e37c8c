"""Training on real Spark. Each epoch is a job, so the runs are short."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

import bigops as bo
from bigops import nn
from bigops.core.leaves import constant
from bigops.optim import LBFGS, SGD, Adam
from bigops.training.checkpoints import CheckpointFile
from tests.storage.remote import mounted

X = bo.Input("x", "float64")


def line(start=0.0):
    return bo.Graph([X], {"y": bo.Parameter(start) * X})


def slope(graph):
    return graph.run({"x": [1.0]})["y"].item()


def table(spark, partitions=2, **columns):
    frame = pd.DataFrame({name: list(np.asarray(data).tolist()) for name, data in columns.items()})
    return spark.createDataFrame(frame).coalesce(partitions)


def points(spark, sizes=(2, 0, 1)):
    """(1, 2), (2, 4), (3, 6) and so on, in partitions of the given sizes."""
    ends = np.cumsum(sizes).tolist()
    offset = F.col("id") % 100
    first, last = (F.array(*map(F.lit, a))[F.spark_partition_id()] for a in ([0, *ends], ends))
    rows = spark.range(0, 100 * len(sizes), 1, len(sizes)).where(first + offset < last)
    x = (first + offset + 1).cast("double")
    return rows.select(x.alias("x"), (2 * x).alias("label"))


@pytest.mark.parametrize("sizes", [(2, 0, 1), (0,) * 15 + (1, 1, 1)], ids=["three", "many"])
def test_a_step_is_exact_over_uneven_partitions(spark, sizes):
    graph = line()
    trained = bo.fit(graph, points(spark, sizes), "mse", "label", SGD(0.1), epochs=1)
    assert slope(trained) == pytest.approx(28 / 15, rel=1e-12)
    assert trained.history == {"loss": [pytest.approx(56 / 3)]}
    assert slope(graph) == 0


def test_a_minibatch_of_all_rows_is_the_exact_step_over_uneven_partitions(spark):
    trained = bo.fit(line(), points(spark), optimizer=SGD(0.1), epochs=1, batch_size=1000)
    assert slope(trained) == pytest.approx(28 / 15)


def test_one_replica_gives_the_same_bits_on_any_partitioning_and_order(spark):
    options = {"optimizer": Adam(0.1), "epochs": 1, "batch_size": 4}
    whole = bo.fit(line(), points(spark, [40]), **options)
    shuffled = bo.fit(line(), points(spark, [40]).repartition(5), **options)
    assert (slope(shuffled), shuffled.history) == (slope(whole), whole.history)


def test_one_hidden_layer_reaches_96_percent_on_held_out_digits(spark):
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    order = np.random.default_rng(0).permutation(len(digits.data))
    train, test = order[:1400], order[1400:]
    x = bo.Input("pixels", "float32", 64)
    network = nn.Sequential(nn.Linear(64, 64, seed=1), nn.ReLU(), nn.Linear(64, 10, seed=2))
    logits = network(x / 16)
    graph = bo.Graph([x], {"logits": logits, "digit": bo.argmax(logits)})
    df = table(spark, pixels=digits.data[train], label=digits.target[train])
    trained = bo.fit(graph, df, "cross_entropy", optimizer=Adam(0.01), epochs=8, batch_size=16)
    found = trained.run({"pixels": digits.data[test]})["digit"]
    assert np.mean(found == digits.target[test]) >= 0.96


def test_experts_behind_a_per_row_if_each_learn_their_own_rows(spark):
    x = bo.Input("x", "float64", 2)
    data = np.random.default_rng(0).normal(size=(400, 2))
    label = np.where(data[:, 0] > 0, data @ [2, -1] + 1, data @ [-3, 0.5])
    experts = nn.Linear(2, 1, seed=1), nn.Linear(2, 1, seed=2)
    graph = bo.Graph([x], {"y": bo.cond(x[0] > 0, *experts, x)})
    df = table(spark, x=data, label=label)
    trained = bo.fit(graph, df, optimizer=SGD(0.1, momentum=0.5), epochs=5, batch_size=4)
    np.testing.assert_allclose(trained.run({"x": data})["y"][:, 0], label, atol=0.01)


def test_validation_stops_early_and_returns_the_best_weights(spark):
    # The slope goes 1, 1.5, 1.75 on its way to 2, and the validation rows want 1.
    held_out = points(spark, [2]).withColumn("label", F.col("x"))
    options = {"validation": held_out, "metrics": ["mae"], "patience": 2, "epochs": 50}
    trained = bo.fit(line(), points(spark, [1]), optimizer=SGD(0.25), **options)
    assert slope(trained) == 1
    assert trained.history == {
        "loss": [4, 1, 0.25],
        "validation_loss": [0, 0.625, 1.40625],
        "validation_mae": [0, 0.75, 1.125],
    }
    panels = trained.history.plot().axes
    assert [[curve.get_ydata()[-1] for curve in p.lines] for p in panels] == [
        [0.25, 1.40625],
        [1.125],
    ]


def test_batch_norm_uses_all_rows_and_stores_their_statistics(spark):
    x = bo.Input("x", "float64", 1)
    weight = bo.Parameter([2.0])
    graph = bo.Graph([x], {"y": nn.BatchNorm(1, eps=0)(x * weight)})
    df = points(spark).withColumn("x", F.array("x"))
    trained = bo.fit(graph, df, optimizer=SGD(0.5), epochs=1)
    # The step takes the scale and shift to their least-squares values, and leaves `weight`.
    found = trained.run({"x": [[1.0], [10.0]]})["y"]
    np.testing.assert_allclose(found, [[2], [20]], rtol=1e-6)


def test_minibatches_see_dataset_values_of_all_rows_and_skip_null_and_bad_rows(spark):
    rows = [(1.0, -2.0), (3.0, 2.0), (None, 5.0), (2.0, None), (2.0, 99.0)]
    df = spark.createDataFrame(rows, "x double, label double").coalesce(1)
    graph = bo.Graph([X], {"y": bo.Parameter(0.0) * (X - bo.rows.mean(X))})

    def loss(y, label):
        return (y - bo.check(label, label < 10, "too large")) ** 2

    options = {"optimizer": SGD(0.25), "epochs": 1, "batch_size": 1, "on_error": "null"}
    with pytest.warns(UserWarning, match="skips 3 of the 5 training rows"):
        trained = bo.fit(graph, df, loss, **options)
    assert trained.run({"x": [1, 3]})["y"].tolist() == [-1.5, 1.5]


def test_an_imported_models_weights_train_on_request(spark, tmp_path):
    x = bo.Input("x", "float32", 1)
    bo.Graph([x], {"y": x @ np.float32([[0.5]])}).export_onnx(tmp_path / "m.onnx")
    imported, df = bo.load(tmp_path / "m.onnx"), points(spark, [3]).withColumn("x", F.array("x"))
    with pytest.raises(bo.GraphError, match="trainable=True"):
        bo.fit(imported, df)
    trained = bo.fit(imported, df, optimizer=LBFGS(), trainable=True)
    assert trained.run({"x": [[1.0]]})["y"].item() == pytest.approx(2)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda df: df.where("x < 0"), {}, "training DataFrame is empty"),
        (lambda df: df.withColumn("label", F.lit(None)), {}, "Every training row has a null loss"),
        (lambda df: df.withColumn("x", F.lit(np.nan)), {}, "NaN in epoch 1: the column 'x' holds"),
        (lambda df: df, {"optimizer": SGD(1e200)}, "infinite in epoch 2.*Lower the learning rate"),
        (lambda df: df, {"loss": "binary_cross_entropy"}, "label is out of range"),
    ],
)
def test_training_stops_with_the_cause_and_leaves_nothing_cached(spark, change, options, message):
    def cached():
        return spark.sparkContext._jsc.getPersistentRDDs().size()

    before = cached()
    with pytest.raises(bo.BigOpsError, match=message):
        bo.fit(line(), change(points(spark, [3])), **options)
    assert cached() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": nn.Linear(1, 1)}, "fit trains a Graph"),
        ({"graph": bo.Graph([X], {"y": bo.cast(bo.Parameter(0), "float64") * X})}, "Only floats"),
        ({"graph": bo.Graph([X], {"y": bo.floor(bo.Parameter(0.0) * X)})}, "No gradient reaches"),
        ({"graph": bo.Graph([X], {"a": X, "b": X})}, "output="),
        ({"loss": "hinge"}, "Use one of: mse"),
        ({"loss": "cross_entropy"}, "a logit for each class"),
        ({"label": "target"}, "no column 'target'"),
        ({"batch_size": 0}, "positive integer"),
        ({"epochs": 1.5}, "positive integer"),
        ({"optimizer": Adam}, "is not one"),
        ({"optimizer": LBFGS(), "batch_size": 8}, "exact gradient"),
        ({"train_all": True}, "There is no option train_all. The options are: loss, "),
        ({"trainable": 3}, "trainable is True, or a list of names"),
        ({"trainable": ["head.*"]}, r"no weight matches 'head.*'.*\['parameter'\]"),
        ({"replicas": 2}, "Pass batch_size"),
        ({"epochs": True}, "positive integer"),
        ({"seed": "1"}, "seed is an integer"),
        ({"l2": "0.1"}, "l2 is a number"),
        ({"missing": "zero"}, "Use one of: null, nan"),
        ({"loss": "auc"}, "is a metric"),
        ({"class_weight": [1, 2]}, "dictionary by label"),
        ({"class_weight": {2: 1.0}}, r"the classes are \[0, 1\]"),
        ({"classes": ["a", "b", "c"]}, "tells 2 classes apart"),
        ({"metrics": ["mae"]}, "Pass validation"),
    ],
)
def test_bad_options_are_refused(spark, options, message):
    with pytest.raises(bo.GraphError, match=message):
        bo.fit(**{"graph": line(), "df": points(spark), **options})


def test_weights_count_like_repeated_rows_and_auc_matches_counting_pairs(spark):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=60).round(1), rng.integers(0, 4, 60)
    yes = rng.random(60) < 1 / (1 + np.exp(-x))
    df = table(spark, x=x, weight=weight, label=np.where(yes, "yes", "no"))
    options = {"optimizer": SGD(1.0), "epochs": 1, "metrics": ["auc", "log_loss"], "validation": df}
    given = {"weight": "weight", "class_weight": "balanced"}
    trained = bo.fit(line(), df, "binary_cross_entropy", **options, **given)
    counted = weight / np.where(yes, yes.mean(), 1 - yes.mean())
    assert slope(trained) == pytest.approx(np.average((yes - 0.5) * x, weights=counted))
    assert trained.classes == ["no", "yes"]
    z, positive = np.repeat(slope(trained) * x, weight), np.repeat(yes, weight)
    wins = (np.sign(z[positive, None] - z[~positive]) + 1) / 2
    assert trained.history["validation_auc"] == [pytest.approx(wins.mean())]
    log_loss = np.mean(np.logaddexp(0, z) - z * positive)
    assert trained.history["validation_log_loss"] == [pytest.approx(log_loss)]


def test_string_labels_are_numbered_and_saved_with_the_graph(spark, tmp_path):
    graph = bo.Graph([X], {"logits": bo.Parameter(np.zeros(3)) * X})
    df = spark.sql("VALUES (1D, 'owl'), (1D, 'cat'), (1D, 'owl'), (1D, 'dog') AS t(x, label)")
    trained = bo.fit(graph, df, "cross_entropy", optimizer=SGD(12.0), epochs=1)
    np.testing.assert_allclose(trained.parameters["parameter"], [-1, -1, 2])
    trained.save(tmp_path / "model")
    again = bo.load(tmp_path / "model")
    assert again.metadata["logits"] == {"labels": ["cat", "dog", "owl"]}
    found = again.run({"x": [1.0]})
    assert found["prediction"].tolist() == ["owl"]
    np.testing.assert_allclose(found["probability"][0], np.exp([-1, -1, 2]) / (2 / np.e + np.e**2))
    with pytest.raises(bo.BadRowError, match=r"not one of \['cat', 'dog', 'owl'\]"):
        bo.fit(again, df.withColumn("label", F.lit("elk")), "cross_entropy")
    with pytest.raises(bo.GraphError, match=r"3 classes apart, but the label column has 2"):
        bo.fit(graph, df.where("label < 'o'"), "cross_entropy")


def test_only_the_head_of_an_imported_model_is_tuned_and_the_rest_runs_once(spark, tmp_path):
    from onnx import helper, numpy_helper

    weights = {"body.weight": np.float32([[2, 0]]), "head.weight": np.float32([[0], [0]])}
    nodes = [("MatMul", ["x", "body.weight"], ["h"]), ("MatMul", ["h", "head.weight"], ["y"])]
    x, y = ([helper.make_tensor_value_info(name, 1, ["n", 1])] for name in "xy")
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    model = helper.make_graph([helper.make_node(*node) for node in nodes], "model", x, y, stored)
    imported = bo.import_onnx(helper.make_model(model, opset_imports=[helper.make_opsetid("", 17)]))

    def counted(rows):
        with open(tmp_path / "rows", "ab") as file:
            file.write(bytes(len(rows)))
        return rows

    seen = bo.cast(bo.numpy_function(counted, "float64")(X), "float32")
    graph = bo.Graph([X], {"y": imported(seen[None])})
    trained = bo.fit(graph, points(spark, [1]), optimizer=SGD(1 / 16), epochs=2, trainable="head")
    found = {name: array.tolist() for name, array in trained.parameters.items()}
    assert found == {"body.weight": [[2, 0]], "head.weight": [[0.75], [0]]}
    assert (tmp_path / "rows").stat().st_size == 1


def test_a_pattern_that_would_miss_a_matrix_that_an_exporter_renamed_is_refused(spark):
    weight, bias = constant(np.ones((1, 1)), name="onnx::MatMul_7"), constant([0.0], name="fc.bias")
    with pytest.raises(bo.GraphError, match=r"would miss 'fc\.weight'"):
        bo.fit(bo.Graph([X], {"y": X[None] @ weight + bias}), points(spark), trainable="fc.*")


def test_gathered_columns_and_a_map_feed_a_model(spark):
    pair, counts = bo.Input("pair", "float64", 2), bo.Input("counts", "float64", 2)
    y = bo.concat([pair, counts]) @ bo.Parameter(np.zeros(4), name="w")
    graph = bo.Graph([pair, counts], {"y": y}, keys={"counts": ["p", "q"]})
    df = spark.sql("SELECT 1D a, 2 b, map('q', 3D, 'r', 9D) counts, 1D label")
    options = {"optimizer": SGD(0.5), "epochs": 1, "batch_size": 1}
    trained = bo.fit(graph, df, inputs={"pair": ["a", "b"]}, **options)
    assert trained.parameters["w"].tolist() == [1, 2, 0, 3]


def test_validation_rows_get_the_dataset_values_of_the_training_rows(spark):
    graph = bo.Graph([X], {"y": bo.Parameter(1.0) * (X - bo.rows.mean(X))})
    held_out = spark.sql("SELECT 12D x, 10D label")
    trained = bo.fit(graph, points(spark, [3]), optimizer=SGD(0), epochs=1, validation=held_out)
    assert trained.history["validation_loss"] == [0]


def test_lbfgs_resumes_to_the_same_result(spark, tmp_path):
    graph = bo.Graph([X], {"y": bo.exp(bo.Parameter(0.0) * X)})
    options = {"df": points(spark, [3]), "optimizer": LBFGS()}
    whole = bo.fit(graph, epochs=3, **options)
    bo.fit(graph, epochs=2, checkpoint=tmp_path, **options)
    resumed = bo.fit(graph, epochs=3, checkpoint=tmp_path, **options)
    assert (slope(resumed), resumed.history) == (slope(whole), whole.history)
    assert whole.history.epochs == 3


def test_a_run_that_was_stopped_resumes_to_the_same_bits(spark, tmp_path, monkeypatch):
    layers = nn.Linear(1, 8, seed=0), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 1, seed=1)
    graph, save = bo.Graph([X], {"y": nn.Sequential(*layers)(X[None] / 40)}), CheckpointFile.save

    def fit(**options):
        return bo.fit(graph, points(spark, (25, 15)), epochs=2, batch_size=4, **options)

    def stop_after_saving(file, progress):
        save(file, progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointFile, "save", stop_after_saving)
        fit(checkpoint=tmp_path)
    resumed, whole = fit(checkpoint=tmp_path, replicas=1), fit()
    assert (slope(resumed), resumed.history) == (slope(whole), whole.history)


def test_a_checkpoint_goes_to_any_path_that_spark_reaches(spark, tmp_path):
    options = {"df": points(spark, [1]), "optimizer": SGD(0.25)}
    bo.fit(line(), epochs=1, checkpoint=f"{mounted(spark, tmp_path)}/run.npz", **options)
    assert (tmp_path / "run.npz").is_file()
    with pytest.raises(bo.ModelError, match="other starting weights"):
        bo.fit(line(9.0), epochs=2, checkpoint=f"{mounted(spark, tmp_path)}/run.npz", **options)
    resumed = bo.fit(line(), epochs=2, checkpoint=f"{mounted(spark, tmp_path)}/run.npz", **options)
    assert slope(resumed) == 1.5
