"""Spark Connect, on a server whose Python lacks bigops, and which can be told what to refuse."""

import os
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from sklearn.metrics import f1_score, r2_score, roc_auc_score

import bigops as bo
from tests.deployment.processes import PROJECT, Driver, python_without, spark_without_zips
from tests.deployment.test_connect import column, numbers
from tests.platforms.connect_server import compile_restrictions, connect_server, run_client

SERVERLESS = "no_jars no_persist no_settings unseen"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connect")
    settings = compile_restrictions(tmp_path_factory.mktemp("classes"))
    with connect_server(folder, settings, python_without(folder / "python", "bigops")) as address:
        yield address


@pytest.fixture(scope="module")
def client(server):
    with Driver(dict(os.environ), {"spark.remote": server}) as client:
        yield client
        client(stop_sessions)


_sessions = {}


def stop_sessions(_):
    for session in _sessions.values():
        session.stop()


def in_session(_, address, function, *args):
    if address not in _sessions:
        _sessions[address] = SparkSession.builder.remote(address).create()
    return function(_sessions[address], *args)


@pytest.fixture
def restricted(server, client):
    """A client whose session is refused these things. `Restrictions.java` has their names."""
    return lambda names: partial(client, in_session, f"{server}/;user_id={names.replace(' ', '-')}")


@pytest.fixture(scope="module")
def churn():
    """A table, and a pipeline with lookups and small trees."""
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder
    from xgboost import XGBClassifier

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(size=300), "plan": rng.choice(list("abcd"), 300)})
    label = (table.age > 0).astype(int) + (table.plan == "b")
    table.loc[::7, "age"] = np.nan
    encoder = make_column_transformer((OrdinalEncoder(), ["plan"]), remainder="passthrough")
    return table, make_pipeline(encoder, XGBClassifier(n_estimators=3, max_depth=3)).fit(
        table, label
    )


CLIENT = """
import importlib.util, shutil, sys
import bigops as bo, bigops.ml
from pyspark.sql import SparkSession

assert not importlib.util.find_spec("py4j") and not shutil.which("java")
spark = SparkSession.builder.remote(sys.argv[1]).getOrCreate()
print(bo.load("model.bigops").explain(spark.read.parquet(sys.argv[2])))
"""


def test_the_main_job_runs_from_a_client_without_java_or_py4j(server, churn, tmp_path):
    (table, model), rows, scored = churn, tmp_path / "rows.parquet", tmp_path / "scored"
    table.to_parquet(rows)
    bo.import_model(model).save(tmp_path / "model.bigops")
    job = [PROJECT / "spark_jobs" / "score.py", "model.bigops", rows, scored, "--remote", server]
    done = run_client(*job, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found = np.stack(pd.read_parquet(scored).probability)
    np.testing.assert_allclose(found, model.predict_proba(table), atol=1e-6)
    done = run_client("-c", CLIENT, server, rows, cwd=tmp_path)
    assert "as generated Java" in done.stdout, done.stdout + done.stderr


def picking(first, size=5000):
    n = bo.Input("id", "int64")
    return bo.Graph([n], {"y": bo.take(np.arange(first, first + size), n)})


def in_java(spark):
    from bigops.spark.jvm import application

    def count_jars():
        return spark.sql("LIST JARS").count()

    early = picking(10).transform(spark.range(2), engine="jvm")  # Its graph is gone when it runs.
    before = count_jars()
    found = [column(picking(n).transform(spark.range(2), engine="jvm")) for n in (20, 30, 20)]
    added = count_jars() - before
    picking(40).register(spark, "pick")
    called = spark.sql("SELECT pick(id) AS y FROM range(2)")
    udf = spark.range(2).select(picking(50).udf()("id").alias("y"))
    spark.sql("SELECT reflect('java.lang.System', 'gc')").collect()
    assert not any("Python" in df._explain_string() for df in (called, udf))
    assert not application._application(spark).lacking
    return [column(early), *found, column(called), column(udf)], added


def test_new_weights_add_no_class_and_udfs_are_java_too(client):
    found, added = client(in_java)
    assert found == [[n, n + 1] for n in (10, 20, 30, 20, 40, 50)] and added == 0


def scored_by(spark, pickled, table):
    graph, df = bo.import_model(pickle.loads(pickled)), spark.createDataFrame(table)
    graph.register(spark, "churn")
    called = df.selectExpr("churn(age, plan).probability AS y")
    return column(graph.transform(df), "probability"), column(called), graph.explain(df)


@pytest.mark.parametrize(
    ("names", "how"), [("nothing", "as generated Java"), (SERVERLESS, "as SQL expressions")]
)
def test_lookups_and_small_trees_stay_in_the_query(restricted, churn, names, how):
    table, model = churn
    *found, plan = restricted(names)(scored_by, pickle.dumps(model), table)
    np.testing.assert_allclose(found, [model.predict_proba(table)] * 2, atol=1e-6)
    assert how in plan and "Python workers" not in plan


def without_java(spark):
    x, df = bo.Input("x", "float64"), numbers(spark)
    graph = bo.Graph([x], {"y": bo.take(np.arange(200_000), bo.cast(x, "int64")), "z": x + 1})
    with pytest.raises(bo.GraphError, match="JVM engine cannot be used"):
        graph.transform(df, engine="jvm")
    return list(map(tuple, graph.transform(df).select("y", "z").collect())), graph.explain(df)


@pytest.mark.parametrize(
    ("names", "why"),
    [(SERVERLESS, "jars are not supported"), ("no_artifacts", "artifacts are not")],
)
def test_without_artifacts_the_tasks_bring_bigops_and_the_weights(restricted, names, why):
    found, plan = restricted(names)(without_java)
    assert found == [(1, 2), (2, 3)]
    assert "Output z: catalyst" in plan and "Output y: arrow" in plan and why in plan


def test_weights_too_large_for_a_task_are_refused(restricted, tmp_path):
    with pytest.raises(RuntimeError, match=r"136 MiB of weights.*do not see the session's artif"):
        restricted(SERVERLESS)(past_the_closure_limit, str(tmp_path / "loads"))


def by_case(spark):
    from pyspark.errors import PySparkException

    with pytest.raises(PySparkException, match="not available"):
        spark.conf.get("spark.sql.caseSensitive")
    x = bo.Input("x", "float64")
    graph = bo.Graph([x], {"y": x + 1})
    found = column(graph.transform(spark.sql("SELECT 1D AS X")))
    spark.conf.set("spark.sql.caseSensitive", "true")
    try:
        return found + column(graph.transform(spark.sql("SELECT 5D AS X, 2D AS x")))
    finally:
        spark.conf.unset("spark.sql.caseSensitive")


def test_names_follow_a_setting_that_may_not_be_read(restricted):
    assert restricted(SERVERLESS)(by_case) == [2, 3]


def halved_until_small(spark):
    from pyspark.errors import PySparkException

    with pytest.raises(PySparkException, match="PERSIST"):
        spark.range(1).persist()
    x = bo.Input("x", "float64")
    y = bo.while_loop(lambda y: bo.rows.max(y) > 1, lambda y: y / 2, x)
    return column(bo.Graph([x], {"y": y}).transform(numbers(spark, 3)))


def test_a_loop_over_the_dataset_needs_no_cache(restricted):
    assert restricted(SERVERLESS)(halved_until_small) == [0.25, 0.5, 0.75]


def quantize_a_layer(spark):
    rng = np.random.default_rng(0)
    x, weights = bo.Input("x", "float32", 128), rng.standard_normal((128, 128), np.float32)
    df = spark.createDataFrame([(row,) for row in rng.normal(size=(4, 128)).tolist()], ["x"])
    return bo.quantize(bo.Graph([x], {"y": x @ weights}), df).report.int8_layers


def test_quantize_needs_no_cache(restricted):
    assert restricted(SERVERLESS)(quantize_a_layer) == 1


def past_the_closure_limit(spark, log):
    class Noted:
        def __call__(self, x):
            return x

        def __getstate__(self):
            return log

        def __setstate__(self, path):
            with open(path, "a") as file:
                print(os.getpid(), file=file)

    x, table = bo.Input("x", "int64"), np.arange(17 << 20)  # 136 MiB.
    graph = bo.Graph([x], {"y": bo.take(table, -bo.numpy_function(Noted(), "int64")(x))})
    df = numbers(spark, 4, partitions=4)
    return [column(graph.transform(df)) for _ in range(2)]


def test_a_large_model_is_loaded_once_per_worker(client, tmp_path):
    wanted = [(17 << 20) - n for n in (1, 2, 3, 4)]
    assert client(past_the_closure_limit, str(tmp_path / "loads")) == [wanted, wanted]
    loads = (tmp_path / "loads").read_text().split()
    assert 0 < len(loads) == len(set(loads)) < 8


def dataset_values(spark):
    x = bo.Input("x", "float64")
    graph = bo.Graph(
        [x], {"y": bo.cond(bo.rows.max(x) > 2, lambda: x - bo.rows.mean(x), lambda: x)}
    )
    return [column(graph.transform(numbers(spark, 3), engine=e)) for e in ("catalyst", "arrow")]


def test_dataset_values(client):
    assert client(dataset_values) == [[-1, 0, 1]] * 2


def long_chain(spark):
    y = x = bo.Input("x", "float64")
    for step in range(60):
        y = bo.cond(y > step, lambda y: y + 1, lambda y: y - 1, y)
    return column(bo.Graph([x], {"y": y}).transform(numbers(spark), engine="catalyst"))


def test_a_deep_graph_stays_within_the_limit_on_nested_messages(client):
    assert client(long_chain) == [61, 62]


def bad_row_in_a_pass(spark):
    x = bo.Input("x", "int64")
    bo.Graph([x], {"y": bo.rows.sum(1 // (x - 1))}).transform(numbers(spark), engine="arrow")


def test_errors_come_back_as_bigops_own(client):
    with pytest.raises(RuntimeError, match=r"^BadRowError: [^\n]*zero[^\n]*$"):
        client(bad_row_in_a_pass)


def files(spark, path):
    v = bo.Input("v", "float32", (2,))
    scored = bo.Graph([v], {"y": bo.sum(v)}).transform_files(spark, path, keep=["id"])
    return sorted(map(tuple, scored.collect()))


def test_transform_files(client, tmp_path):
    pq.write_table(pa.table({"id": [1, 2], "v": [[1.0, 2.0], None]}), tmp_path / "rows.parquet")
    assert client(files, tmp_path) == [(1, 3), (2, None)]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "0.json").write_text("{}")
    with pytest.raises(RuntimeError, match="not set up for Delta tables"):
        client(files, tmp_path)


def by_every_route(spark):
    from unittest import mock

    from bigops.spark.reduce import tables

    i, x = bo.Input("id", "int64"), bo.Input("x", "float64")
    outputs = {
        "median": bo.rows.quantile(x, 0.5),
        "small": bo.rows.sum(x, by=i % 2),
        "window": bo.rows.max(x, by=i % 5),
        "joined": bo.rows.quantile(x, 0.5, by=i % 4),
    }
    df = spark.range(20).repartition("id").withColumn("x", F.col("id") * F.col("id") / 1)
    with mock.patch.object(tables, "MOST_LOOKED_UP", 2):
        rows = bo.Graph([i, x], outputs).transform(df).collect()
    return [row[2:] for row in sorted(rows)]


def test_a_tree_merge_a_lookup_a_window_and_a_join(client):
    x = np.arange(20.0) ** 2
    expected = [
        (np.median(x), x[i % 2 :: 2].sum(), x[i % 5 :: 5].max(), np.median(x[i % 4 :: 4]))
        for i in range(20)
    ]
    assert client(by_every_route) == expected


def one_step(spark):
    x = bo.Input("x", "float64")
    df = numbers(spark, 3, partitions=2).withColumn("label", 2 * F.col("x"))
    trained = bo.fit(
        bo.Graph([x], {"y": bo.Parameter(0.0) * x}), df, "mse", "label", bo.optim.SGD(0.1), 1
    )
    return trained.run({"x": [1.0]})["y"][0]


@pytest.mark.parametrize("names", ["nothing", SERVERLESS])
def test_fit(restricted, names):
    assert restricted(names)(one_step) == pytest.approx(28 / 15)


def in_a_pipeline(spark, path):
    from pyspark.ml import Pipeline, PipelineModel
    from pyspark.ml.feature import VectorAssembler

    from bigops.ml import GraphClassifier, GraphTransformer

    x, v = bo.Input("x", "float64"), bo.Input("v", "float64", 2)
    square = GraphTransformer(bo.Graph([x], {"square": x * x}))
    for _ in range(2):
        square.write().overwrite().save(f"{path}/stage")
    stages = [
        GraphTransformer.load(f"{path}/stage"),
        VectorAssembler(inputCols=["x", "square"], outputCol="features"),
        GraphClassifier(bo.Graph([v], {"logit": v @ bo.Parameter(np.zeros(2))}), maxIter=1),
    ]
    df = spark.sql("VALUES (-2D, 0), (2D, 1) AS t(x, label)").coalesce(1)
    Pipeline(stages=stages).fit(df).write().overwrite().save(f"{path}/pipeline")
    rows = PipelineModel.load(f"{path}/pipeline").transform(df).collect()
    return [(row.square, row.prediction, row.probability.toArray().argmax()) for row in rows]


def test_a_spark_ml_pipeline_is_fitted_saved_and_loaded(client, tmp_path):
    assert client(in_a_pipeline, tmp_path) == [(4, 0, 0), (4, 1, 1)]


def search_and_quantize(spark):
    from pyspark.ml.functions import array_to_vector

    x, angles = bo.Input("x", "float32", 128), "transform(sequence(1, 128), i -> sin(i * id))"
    graph = bo.Graph([x], {"embedding": x @ np.eye(128, dtype=np.float32)})
    df = spark.range(1, 9).selectExpr("id", f"{angles} AS x")
    quick = bo.quantize(graph, df)
    items = df.select("id", array_to_vector("x").alias("embedding"))
    found = bo.nearest(quick.transform(df), items, 1).select("id", "item.id").collect()
    return quick.report.int8_layers, sorted(map(tuple, found))


def test_nearest_and_quantize(client):
    assert client(search_and_quantize) == (1, [(i, i) for i in range(1, 9)])


def monitor(spark, table):
    x = bo.Input("x", "float64")
    graph = bo.Graph([x], {"p": bo.softmax(bo.stack([x, -x, x * x]))})
    df = spark.createDataFrame(table)
    scored = bo.attributions(bo.Graph([x], {"z": 2 * x}), top=1).transform(graph.transform(df))
    classes = bo.metrics(scored, "p", df.y, ["auc", "f1"], by=df.k).collect()
    (errors,) = bo.metrics(scored, "z", "y", "r2").collect()
    report = bo.drift_report(df, df.selectExpr("x + 9 AS x", "upper(k) AS k", "y"))
    return sorted(map(tuple, classes)), errors.r2, scored.first().reasons[0].asDict(), report


def test_metrics_drift_and_reasons(client):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=90), "y": np.arange(90) % 3, "k": ["a", "b"] * 45})
    classes, r2, reason, report = client(monitor, table)
    for (key, *found), (name, rows) in zip(classes, table.groupby("k"), strict=True):
        p = np.exp(np.stack([rows.x, -rows.x, rows.x**2], 1))
        p /= p.sum(1, keepdims=True)
        auc, f1 = (
            roc_auc_score(rows.y, p, multi_class="ovr"),
            f1_score(rows.y, p.argmax(1), average="macro"),
        )
        assert key == name and found == pytest.approx([auc, f1])
    assert r2 == pytest.approx(r2_score(table.y, 2 * table.x))
    assert reason == {"feature": "x", "contribution": pytest.approx(2 * table.x[0])}
    assert (report.psi > 1).to_dict() == {"x": True, "y": False, "k": True}
    assert report.new_categories["k"] == ["A", "B"]


def beside_own_files(spark, folder):
    def scores(graph):
        engines = ("arrow", "jvm")
        return [column(graph.transform(spark.range(1), engine=engine))[0] for engine in engines]

    graph = picking(10, 50_000)
    graph.transform(spark.newSession().range(1), engine="arrow")  # It goes to the context first.
    (folder / "own.txt").write_text("The session's tasks now get only its own files.")
    spark.sql(f"ADD FILE '{folder}/own.txt'")
    return scores(graph) + scores(picking(20, 50_000))


def test_a_classic_session_with_isolated_artifacts(tmp_path):
    settings = {
        "spark.master": "local[1]",
        "spark.ui.enabled": "false",
        "spark.sql.artifact.isolation.enabled": "true",
    }
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    env["SPARK_HOME"] = spark_without_zips(tmp_path / "spark")
    with Driver(env, settings) as driver:
        assert driver(beside_own_files, tmp_path) == [10, 10, 20, 20]
